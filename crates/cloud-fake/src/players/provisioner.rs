//! Plays a CSI provisioner for the drivers that the cloud's own nodes run.

use super::Scene;
use super::chores::{Chores, Write, meta};
use super::view::named;
use crate::machines::{Machine, OWN_LABEL};
use bellows_model::quantity::{format_bytes, parse_units};
use bellows_model::{Labels, keys};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::{CSIStorageCapacity, StorageClass};
use kube::ResourceExt;
use kube::runtime::reflector::ObjectRef;
use serde_json::{Value, json};

const CAPACITY_NAMESPACE: &str = "kube-system";
/// On a provisioned volume: the machine that it was made for.
const MADE_FOR: &str = "bellows.dev/made-for";

pub(super) fn plan(scene: &Scene, chores: &mut Chores) {
    for claim in scene.view.claims.state() {
        provision(&claim, scene, chores);
    }
    for volume in scene.view.volumes.state() {
        let is_own = volume.labels().contains_key(OWN_LABEL) && volume.annotations().contains_key(MADE_FOR);
        let policy = volume.spec.as_ref().and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref());
        if is_own && policy == Some("Delete") && is_released(&volume) {
            chores.now(format!("reclaim {}", volume.name_any()), || {
                vec![Write::delete::<PersistentVolume>(&volume.metadata)]
            });
        }
    }
    for machine in scene.all_running().filter(|it| it.has_been_up_for(it.config.delays.csi_drivers)) {
        publish_capacity(machine, scene, chores);
    }
}

pub(super) fn is_released(volume: &PersistentVolume) -> bool {
    volume.metadata.deletion_timestamp.is_none()
        && volume.status.as_ref().and_then(|it| it.phase.as_deref()) == Some("Released")
}

pub(super) fn affinity(labels: &Labels) -> Value {
    let expressions: Vec<Value> =
        labels.iter().map(|(key, value)| json!({"key": key, "operator": "In", "values": [value]})).collect();
    if expressions.is_empty() {
        Value::Null
    } else {
        json!({"required": {"nodeSelectorTerms": [{"matchExpressions": expressions}]}})
    }
}

fn provision(claim: &PersistentVolumeClaim, scene: &Scene, chores: &mut Chores) -> Option<()> {
    let spec = claim.spec.as_ref().filter(|spec| spec.volume_name.as_deref().unwrap_or_default().is_empty())?;
    let class = named(&scene.view.classes, spec.storage_class_name.as_ref()?)?;
    let name = format!("pvc-{}", claim.uid()?);
    let machine = machine_for(claim, &class, scene).filter(|_| named(&scene.view.volumes, &name).is_none())?;
    let driver = machine.config.machine.drivers().iter().find(|driver| driver.name == class.provisioner)?;
    let topology: Labels =
        machine.driver_labels().iter().filter(|(key, _)| driver.topology_keys.contains(key)).cloned().collect();
    let volume = json!({
        "metadata": {"name": name, "annotations": {"pv.kubernetes.io/provisioned-by": class.provisioner, MADE_FOR: machine.name}},
        "spec": {
            "storageClassName": class.name_any(),
            "capacity": spec.resources.as_ref()?.requests,
            "accessModes": spec.access_modes,
            "volumeMode": spec.volume_mode,
            "persistentVolumeReclaimPolicy": class.reclaim_policy,
            "csi": {"driver": class.provisioner, "volumeHandle": name},
            "nodeAffinity": affinity(&topology),
            "claimRef": {"kind": "PersistentVolumeClaim", "namespace": claim.namespace(), "name": claim.name_any(), "uid": claim.uid()},
        },
    });
    chores.after(machine.config.delays.provision.0, format!("provision {name}"), || {
        vec![Write::create::<PersistentVolume>(volume)]
    });
    Some(())
}

/// The machine whose topology the volume takes: the selected one, or for an `Immediate` class any that is allowed.
fn machine_for<'a>(claim: &PersistentVolumeClaim, class: &StorageClass, scene: &'a Scene) -> Option<&'a Machine> {
    let runs_driver = |machine: &&Machine| scene.view.runs_driver(&machine.name, &class.provisioner);
    if class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer") {
        return scene.running(claim.annotations().get(keys::SELECTED_NODE)?).filter(runs_driver);
    }
    let is_allowed = |machine: &&Machine| {
        let (terms, labels) = (class.allowed_topologies.as_deref().unwrap_or_default(), machine.driver_labels());
        terms.is_empty()
            || terms.iter().any(|term| {
                let mut expressions = term.match_label_expressions.iter().flatten();
                expressions
                    .all(|it| labels.get(&it.key).is_some_and(|value| it.values.iter().any(|allowed| allowed == value)))
            })
    };
    let machines: Vec<&Machine> = scene.all_running().filter(runs_driver).filter(is_allowed).collect();
    let turn: usize = claim.name_any().bytes().map(usize::from).sum();
    machines.get(turn.checked_rem(machines.len())?).copied()
}

fn capacity_name(machine: &Machine, index: usize) -> String {
    format!("{}-capacity-{index}", machine.name)
}

fn publish_capacity(machine: &Machine, scene: &Scene, chores: &mut Chores) {
    for (index, offered) in machine.config.machine.capacities().iter().enumerate() {
        let size_if_carved_here = |volume: &PersistentVolume| {
            let spec = volume
                .spec
                .as_ref()
                .filter(|spec| spec.storage_class_name.as_deref() == Some(&offered.storage_class))?;
            volume.annotations().get(MADE_FOR).filter(|node| **node == machine.name)?;
            parse_units(&spec.capacity.as_ref()?.get("storage")?.0).ok()
        };
        let used =
            scene.view.volumes.state().iter().filter_map(|it| size_if_carved_here(it)).fold(0, i64::saturating_add);
        let (name, free) = (capacity_name(machine, index), (offered.size - used).max(0));
        let published = scene.view.capacities.get(&ObjectRef::new(&name).within(CAPACITY_NAMESPACE));
        if published.and_then(|it| parse_units(&it.capacity.as_ref()?.0).ok()) == Some(free) {
            continue;
        }
        chores.now(format!("capacity {name} {free}"), || {
            let object = json!({
                "metadata": {"name": name, "namespace": CAPACITY_NAMESPACE},
                "storageClassName": offered.storage_class,
                "nodeTopology": {"matchLabels": {keys::HOSTNAME: machine.name}},
                "capacity": format_bytes(free),
            });
            let update = Write::merge::<CSIStorageCapacity>(
                &meta(Some(CAPACITY_NAMESPACE), &name),
                json!({"capacity": format_bytes(free)}),
            );
            vec![Write::create::<CSIStorageCapacity>(object), update]
        });
    }
}

pub(super) fn withdraw_capacity(machine: &Machine) -> impl Iterator<Item = Write> {
    let names = (0..machine.config.machine.capacities().len()).map(|index| capacity_name(machine, index));
    names.map(|name| Write::delete::<CSIStorageCapacity>(&meta(Some(CAPACITY_NAMESPACE), &name)))
}

//! Simulates the CSI provisioner of each driver that runs on the fake cloud's nodes.

use super::Context;
use super::cache::get;
use super::work_queue::{WorkQueue, Write, meta};
use crate::instances::{FakeInstance, OWN_LABEL};
use bellows_model::quantity::{format_bytes, parse_units};
use bellows_model::{Labels, keys};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, TopologySelectorLabelRequirement};
use k8s_openapi::api::storage::v1::{CSIStorageCapacity, StorageClass};
use kube::ResourceExt;
use kube::runtime::reflector::ObjectRef;
use serde_json::{Value, json};
use std::time::Duration;

const CAPACITY_NAMESPACE: &str = "kube-system";
/// An annotation on a provisioned volume: the name of the instance whose topology it took.
const MADE_FOR: &str = "bellows.dev/made-for";

pub(super) fn reconcile(ctx: &Context, queue: &mut WorkQueue) {
    for claim in ctx.cache.claims.state() {
        if let Some(volume) = volume_to_provision(&claim, ctx) {
            let create = || vec![Write::create::<PersistentVolume>(volume.object)];
            queue.after(volume.delay, format!("provision {}", volume.name), create);
        }
    }
    for volume in ctx.cache.volumes.state() {
        let is_own = volume.labels().contains_key(OWN_LABEL) && volume.annotations().contains_key(MADE_FOR);
        let policy = volume.spec.as_ref().and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref());
        if is_own && policy == Some("Delete") && is_released(&volume) {
            queue.now(format!("reclaim {}", volume.name_any()), || {
                vec![Write::delete::<PersistentVolume>(&volume.metadata)]
            });
        }
    }
    for instance in ctx.registered_instances() {
        if instance.has_been_registered_for(instance.config.delays.csi_drivers) {
            publish_capacity(instance, ctx, queue);
        }
    }
}

pub(super) fn is_released(volume: &PersistentVolume) -> bool {
    volume.metadata.deletion_timestamp.is_none()
        && volume.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Released")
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

struct NewVolume {
    name: String,
    object: Value,
    delay: Duration,
}

/// `None` if the claim has a volume, or if no instance runs its driver where it is needed.
fn volume_to_provision(claim: &PersistentVolumeClaim, ctx: &Context) -> Option<NewVolume> {
    let spec = claim.spec.as_ref().filter(|spec| spec.volume_name.as_deref().unwrap_or_default().is_empty())?;
    let class = get(&ctx.cache.classes, spec.storage_class_name.as_ref()?)?;
    let name = format!("pvc-{}", claim.uid()?);
    if get(&ctx.cache.volumes, &name).is_some() {
        return None;
    }
    let instance = instance_for(claim, &class, ctx)?;
    let driver = instance.config.actual.drivers().iter().find(|driver| driver.name == class.provisioner)?;
    let topology: Labels =
        instance.driver_labels().iter().filter(|(key, _)| driver.topology_keys.contains(key)).cloned().collect();
    let object = json!({
        "metadata": {"name": name, "annotations": {"pv.kubernetes.io/provisioned-by": class.provisioner, MADE_FOR: instance.name}},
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
    Some(NewVolume { name, object, delay: instance.config.delays.provision.0 })
}

/// The instance whose topology the volume takes: the selected one, or for an `Immediate` class any that is allowed.
fn instance_for<'a>(claim: &PersistentVolumeClaim, class: &StorageClass, ctx: &'a Context) -> Option<&'a FakeInstance> {
    let runs_driver = |instance: &&FakeInstance| ctx.cache.runs_driver(&instance.name, &class.provisioner);
    if class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer") {
        return ctx.registered_instance(claim.annotations().get(keys::SELECTED_NODE)?).filter(runs_driver);
    }
    let candidates: Vec<&FakeInstance> = ctx
        .registered_instances()
        .filter(runs_driver)
        .filter(|instance| allows_topology(class, &instance.driver_labels()))
        .collect();
    // Hashing the name spreads claims over the instances, and picks the same one in every tick.
    let hash: usize = claim.name_any().bytes().map(usize::from).sum();
    candidates.get(hash.checked_rem(candidates.len())?).copied()
}

fn allows_topology(class: &StorageClass, labels: &Labels) -> bool {
    let is_met = |requirement: &TopologySelectorLabelRequirement| {
        labels.get(&requirement.key).is_some_and(|value| requirement.values.iter().any(|allowed| allowed == value))
    };
    let terms = class.allowed_topologies.as_deref().unwrap_or_default();
    terms.is_empty() || terms.iter().any(|term| term.match_label_expressions.iter().flatten().all(is_met))
}

/// The total size of the volumes of a class that were provisioned on an instance.
fn provisioned_bytes(instance: &FakeInstance, storage_class: &str, ctx: &Context) -> i64 {
    let mut total: i64 = 0;
    for volume in ctx.cache.volumes.state() {
        if volume.annotations().get(MADE_FOR).is_some_and(|name| *name == instance.name)
            && let Some(spec) = &volume.spec
            && spec.storage_class_name.as_deref() == Some(storage_class)
            && let Some(size) = spec.capacity.as_ref().and_then(|capacity| capacity.get("storage"))
        {
            total = total.saturating_add(parse_units(&size.0).unwrap_or(0));
        }
    }
    total
}

fn capacity_name(instance: &FakeInstance, index: usize) -> String {
    format!("{}-capacity-{index}", instance.name)
}

fn publish_capacity(instance: &FakeInstance, ctx: &Context, queue: &mut WorkQueue) {
    for (index, offered) in instance.config.actual.capacities().iter().enumerate() {
        let name = capacity_name(instance, index);
        let free = (offered.size - provisioned_bytes(instance, &offered.storage_class, ctx)).max(0);
        let published = ctx.cache.capacities.get(&ObjectRef::new(&name).within(CAPACITY_NAMESPACE));
        if published.and_then(|published| parse_units(&published.capacity.as_ref()?.0).ok()) == Some(free) {
            continue;
        }
        queue.now(format!("capacity {name} {free}"), || {
            let object = json!({
                "metadata": {"name": name, "namespace": CAPACITY_NAMESPACE},
                "storageClassName": offered.storage_class,
                "nodeTopology": {"matchLabels": {keys::HOSTNAME: instance.name}},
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

pub(super) fn delete_capacity(instance: &FakeInstance) -> impl Iterator<Item = Write> {
    let names = (0..instance.config.actual.capacities().len()).map(|index| capacity_name(instance, index));
    names.map(|name| Write::delete::<CSIStorageCapacity>(&meta(Some(CAPACITY_NAMESPACE), &name)))
}

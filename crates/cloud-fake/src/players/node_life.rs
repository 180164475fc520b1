//! A machine's Node and CSINode, from registration to deletion.

use super::Scene;
use super::chores::{Chores, Write, meta};
use super::view::named;
use crate::machines::{Life, Machine, Machines};
use bellows_model::{NodeDriver, Resources, keys};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::storage::v1::{CSINode, VolumeAttachment};
use serde_json::{Value, json};
use std::time::{Duration, Instant};

const LEASE_NAMESPACE: &str = "kube-node-lease";
const HEARTBEAT: Duration = Duration::from_secs(10);

pub(super) fn plan(scene: &Scene, machines: &Machines, chores: &mut Chores) {
    for machine in scene.machines.values() {
        let (name, shared) = (machine.name.clone(), machines.clone());
        match machine.life {
            Life::Booting if machine.launched.elapsed() >= machine.config.delays.boot.0 => {
                chores.now_and_then(
                    format!("register {name}"),
                    || register(machine),
                    move || {
                        if let Some(machine) =
                            shared.lock().machines.get_mut(&name).filter(|it| it.life == Life::Booting)
                        {
                            machine.life = Life::Registered(Instant::now());
                        }
                    },
                );
            }
            Life::Ending => {
                chores.now_and_then(
                    format!("end {name}"),
                    || end(machine, scene),
                    move || drop(shared.lock().machines.remove(&name)),
                );
            }
            Life::Registered(_) => {
                named(&scene.view.nodes, &name).into_iter().for_each(|node| run(machine, &node, scene, chores))
            }
            Life::Booting | Life::NeverJoins | Life::NoCapacity => {}
        }
    }
}

fn register(machine: &Machine) -> Vec<Write> {
    let (template, delays) = (&machine.config.machine, &machine.config.delays);
    let has_drivers = delays.csi_drivers.0.is_zero();
    let mut labels = template.node_labels(machine.zone.as_ref()).with([(keys::HOSTNAME.into(), machine.name.clone())]);
    if has_drivers {
        labels = labels.with(machine.driver_labels().iter().cloned());
    }
    let node = json!({
        "metadata": {"name": machine.name, "labels": labels},
        "spec": {"providerID": machine.provider_id(), "taints": template.taints},
        "status": status(machine, delays.devices.0.is_zero()),
    });
    let drivers = if has_drivers { drivers(machine) } else { Vec::new() };
    // The CSINode goes first, so that without a delay the node is never seen without its limits.
    vec![
        Write::create::<CSINode>(json!({"metadata": {"name": machine.name}, "spec": {"drivers": drivers}})),
        Write::create::<Node>(node),
    ]
}

fn drivers(machine: &Machine) -> Vec<Value> {
    let labels = machine.driver_labels();
    let entry = |driver: &NodeDriver| {
        json!({
            "name": driver.name,
            "nodeID": machine.name,
            "topologyKeys": driver.topology_keys.iter().filter(|key| labels.get(key).is_some()).collect::<Vec<_>>(),
            "allocatable": driver.attach_limit.map(|count| json!({"count": count})),
        })
    };
    machine.config.machine.drivers().iter().map(entry).collect()
}

fn status(machine: &Machine, has_devices: bool) -> Value {
    let template = &machine.config.machine;
    let allocatable = template.allocatable.clone().unwrap_or_default();
    let mut capacity = template.capacity.clone().unwrap_or_default();
    capacity.raise_to(&allocatable);
    let amounts = |resources: &Resources| -> Value {
        let shown = resources.iter().filter(|(name, _)| has_devices || !name.contains('/'));
        shown.map(|(name, amount)| (name, Resources::format_amount(name, amount))).collect()
    };
    let now = jiff::Timestamp::now().strftime("%FT%TZ").to_string();
    let condition = |name: &str, status: &str| json!({"type": name, "status": status, "reason": "FakeKubelet", "message": "", "lastHeartbeatTime": now, "lastTransitionTime": now});
    let pressures = ["MemoryPressure", "DiskPressure", "PIDPressure"].map(|name| condition(name, "False"));
    let conditions: Vec<Value> = pressures.into_iter().chain([condition("Ready", "True")]).collect();
    json!({"allocatable": amounts(&allocatable), "capacity": amounts(&capacity), "conditions": conditions})
}

fn run(machine: &Machine, node: &Node, scene: &Scene, chores: &mut Chores) {
    let (name, template, delays) = (&machine.name, &machine.config.machine, &machine.config.delays);
    chores.every(HEARTBEAT, format!("heartbeat {name}"), || {
        let now = jiff::Timestamp::now().strftime("%FT%T%.6fZ").to_string();
        let spec = json!({"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": now});
        let lease = json!({"metadata": {"name": name, "namespace": LEASE_NAMESPACE}, "spec": spec});
        vec![
            Write::create::<Lease>(lease),
            Write::merge::<Lease>(&meta(Some(LEASE_NAMESPACE), name), json!({"spec": spec})),
        ]
    });

    let reported = node.status.clone().unwrap_or_default();
    let is_ready = reported.conditions.iter().flatten().any(|it| it.type_ == "Ready" && it.status == "True");
    let has_devices = machine.has_been_up_for(delays.devices);
    let mut devices = template.allocatable.iter().flat_map(Resources::extended);
    let lacks_a_device =
        devices.any(|(device, _)| reported.allocatable.as_ref().is_none_or(|it| !it.contains_key(device.as_str())));
    if !is_ready || (has_devices && lacks_a_device) {
        chores.now(format!("status {name}"), || {
            vec![Write::status::<Node>(&node.metadata, status(machine, has_devices))]
        });
    }

    if !machine.has_been_up_for(delays.csi_drivers) {
        return;
    }
    if !template.drivers().iter().all(|driver| scene.view.runs_driver(name, &driver.name)) {
        return chores.now(format!("drivers {name}"), || {
            let labels = Write::merge::<Node>(&node.metadata, json!({"metadata": {"labels": machine.driver_labels()}}));
            vec![labels, Write::merge::<CSINode>(&meta(None, name), json!({"spec": {"drivers": drivers(machine)}}))]
        });
    }
    let taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    let is_a_drivers =
        |key: &str| template.drivers().iter().any(|it| key.strip_suffix("/agent-not-ready") == Some(&it.name));
    let (lifted, lasting): (Vec<_>, Vec<_>) = taints.partition(|taint| is_a_drivers(&taint.key));
    if !lifted.is_empty() {
        let version = &node.metadata.resource_version;
        let patch = json!({"metadata": {"resourceVersion": version}, "spec": {"taints": lasting}});
        chores.now(format!("untaint {name} {version:?}"), || vec![Write::merge::<Node>(&node.metadata, patch)]);
    }
}

/// Local volumes stay behind, as they do when a real machine ends.
fn end(machine: &Machine, scene: &Scene) -> Vec<Write> {
    let name = machine.name.as_str();
    let mut writes = vec![
        Write::delete::<Node>(&meta(None, name)),
        Write::delete::<CSINode>(&meta(None, name)),
        Write::delete::<Lease>(&meta(Some(LEASE_NAMESPACE), name)),
    ];
    let pods = scene.view.pods.state().into_iter().filter(|pod| super::kubelet::node_of(pod) == name);
    writes.extend(pods.map(|pod| Write::delete::<Pod>(&pod.metadata)));
    let attachments = scene.view.attachments.state().into_iter().filter(|it| it.spec.node_name == name);
    writes.extend(attachments.map(|it| Write::delete::<VolumeAttachment>(&it.metadata)));
    writes.extend(super::provisioner::withdraw_capacity(machine));
    writes
}

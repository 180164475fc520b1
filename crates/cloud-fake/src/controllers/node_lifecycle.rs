//! An instance's Node and CSINode, from registration to deletion.

use super::Context;
use super::cache::get;
use super::work_queue::{WorkQueue, Write, meta};
use crate::instances::{FakeInstance, Phase, SharedState};
use bellows_model::{NodeDriver, Resources, keys};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::storage::v1::{CSINode, VolumeAttachment};
use serde_json::{Value, json};
use std::time::{Duration, Instant};

const LEASE_NAMESPACE: &str = "kube-node-lease";
/// How often a kubelet renews its node's Lease by default.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);

pub(super) fn reconcile(ctx: &Context, state: &SharedState, queue: &mut WorkQueue) {
    for instance in ctx.instances.values() {
        let name = instance.name.clone();
        let state = state.clone();
        match instance.phase {
            Phase::Booting if instance.launched.elapsed() >= instance.config.delays.boot.0 => {
                let key = format!("register {name}");
                queue.now_and_then(key, || register(instance), move || mark_registered(&state, &name));
            }
            Phase::Registered(_) if instance.has_live_kubelet() => {
                if let Some(node) = get(&ctx.cache.nodes, &name) {
                    renew_lease(instance, queue);
                    update_status(instance, &node, queue);
                    register_drivers(instance, &node, ctx, queue);
                }
            }
            Phase::Registered(_) => mark_unreachable(instance, ctx, queue),
            Phase::Terminated(since) if since.elapsed() < node_deletion_delay(instance) => {
                mark_unreachable(instance, ctx, queue)
            }
            Phase::Deleting | Phase::Terminated(_) => {
                let key = format!("delete {name}");
                let forget = move || {
                    state.lock().instances.remove(&name);
                };
                queue.now_and_then(key, || delete_objects(instance, ctx), forget);
            }
            Phase::Booting | Phase::NeverRegisters | Phase::NoCapacity => {}
        }
    }
}

/// A cloud controller is quicker. This leaves the time to see what becomes of a dead machine's pods.
fn node_deletion_delay(instance: &FakeInstance) -> Duration {
    instance.config.delays.node_deletion.map_or(Duration::from_mins(10), |delay| delay.0)
}

/// What the node controller does once the heartbeats have stopped for about a minute, without that wait.
fn mark_unreachable(instance: &FakeInstance, ctx: &Context, queue: &mut WorkQueue) {
    let Some(node) = get(&ctx.cache.nodes, &instance.name).filter(|node| is_ready(node)) else { return };
    queue.now(format!("unreachable {}", instance.name), || {
        let now = jiff::Timestamp::now().strftime("%FT%TZ").to_string();
        let ready =
            json!({"type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown", "lastTransitionTime": now});
        vec![Write::status::<Node>(&node.metadata, json!({"conditions": [ready]}))]
    });
}

fn is_ready(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

fn mark_registered(state: &SharedState, name: &str) {
    // The instance may have been deleted while its Node was being created.
    if let Some(instance) = state.lock().instances.get_mut(name)
        && instance.phase == Phase::Booting
    {
        instance.phase = Phase::Registered(Instant::now());
    }
}

fn register(instance: &FakeInstance) -> Vec<Write> {
    let template = &instance.config.actual;
    let delays = &instance.config.delays;
    let has_drivers = delays.csi_drivers.0.is_zero();
    let mut labels =
        template.node_labels(instance.zone.as_ref()).with([(keys::HOSTNAME.into(), instance.name.clone())]);
    if has_drivers {
        labels = labels.with(instance.driver_labels().iter().cloned());
    }
    let node = json!({
        "metadata": {"name": instance.name, "labels": labels},
        "spec": {"providerID": instance.provider_id(), "taints": template.taints},
        "status": status(instance, delays.devices.0.is_zero()),
    });
    let drivers = if has_drivers { drivers(instance) } else { Vec::new() };
    // The CSINode goes first, so that without a delay the node is never seen without its limits.
    vec![
        Write::create::<CSINode>(json!({"metadata": {"name": instance.name}, "spec": {"drivers": drivers}})),
        Write::create::<Node>(node),
    ]
}

fn drivers(instance: &FakeInstance) -> Vec<Value> {
    let labels = instance.driver_labels();
    let entry = |driver: &NodeDriver| {
        json!({
            "name": driver.name,
            "nodeID": instance.name,
            "topologyKeys": driver.topology_keys.iter().filter(|key| labels.get(key).is_some()).collect::<Vec<_>>(),
            "allocatable": driver.attach_limit.map(|count| json!({"count": count})),
        })
    };
    instance.config.actual.drivers().iter().map(entry).collect()
}

fn status(instance: &FakeInstance, has_devices: bool) -> Value {
    let template = &instance.config.actual;
    let allocatable = template.allocatable.clone().unwrap_or_default();
    let mut capacity = template.capacity.clone().unwrap_or_default();
    capacity.raise_to(&allocatable);
    let amounts = |resources: &Resources| -> Value {
        let shown = resources.iter().filter(|(name, _)| has_devices || !name.contains('/'));
        shown.map(|(name, amount)| (name, Resources::format_amount(name, amount))).collect()
    };
    let now = jiff::Timestamp::now().strftime("%FT%TZ").to_string();
    let condition = |name: &str, status: &str| {
        json!({
            "type": name, "status": status, "reason": "FakeKubelet", "message": "",
            "lastHeartbeatTime": now, "lastTransitionTime": now,
        })
    };
    let pressures = ["MemoryPressure", "DiskPressure", "PIDPressure"].map(|name| condition(name, "False"));
    let conditions: Vec<Value> = pressures.into_iter().chain([condition("Ready", "True")]).collect();
    json!({"allocatable": amounts(&allocatable), "capacity": amounts(&capacity), "conditions": conditions})
}

fn renew_lease(instance: &FakeInstance, queue: &mut WorkQueue) {
    let name = &instance.name;
    queue.every(HEARTBEAT_INTERVAL, format!("heartbeat {name}"), || {
        let now = jiff::Timestamp::now().strftime("%FT%T%.6fZ").to_string();
        let spec = json!({"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": now});
        let lease = json!({"metadata": {"name": name, "namespace": LEASE_NAMESPACE}, "spec": spec});
        vec![
            Write::create::<Lease>(lease),
            Write::merge::<Lease>(&meta(Some(LEASE_NAMESPACE), name), json!({"spec": spec})),
        ]
    });
}

/// Reports the node as Ready, and adds its extended resources once `delays.devices` has passed.
fn update_status(instance: &FakeInstance, node: &Node, queue: &mut WorkQueue) {
    let reported = node.status.clone().unwrap_or_default();

    let has_devices = instance.has_been_registered_for(instance.config.delays.devices);
    let allocatable = reported.allocatable.unwrap_or_default();
    let mut devices = instance.config.actual.allocatable.iter().flat_map(Resources::extended);
    let lacks_a_device = devices.any(|(device, _)| !allocatable.contains_key(device.as_str()));

    if !is_ready(node) || (has_devices && lacks_a_device) {
        queue.now(format!("status {}", instance.name), || {
            vec![Write::status::<Node>(&node.metadata, status(instance, has_devices))]
        });
    }
}

/// Once `delays.csiDrivers` has passed, adds the drivers to the CSINode, and then removes their startup taints.
fn register_drivers(instance: &FakeInstance, node: &Node, ctx: &Context, queue: &mut WorkQueue) {
    if !instance.has_been_registered_for(instance.config.delays.csi_drivers) {
        return;
    }
    let name = &instance.name;
    let expected = instance.config.actual.drivers();
    if !expected.iter().all(|driver| ctx.cache.runs_driver(name, &driver.name)) {
        queue.now(format!("drivers {name}"), || {
            let labels =
                Write::merge::<Node>(&node.metadata, json!({"metadata": {"labels": instance.driver_labels()}}));
            vec![labels, Write::merge::<CSINode>(&meta(None, name), json!({"spec": {"drivers": drivers(instance)}}))]
        });
        return;
    }

    let is_startup_taint =
        |key: &str| expected.iter().any(|driver| key.strip_suffix("/agent-not-ready") == Some(&driver.name));
    let taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    let (removed, kept): (Vec<_>, Vec<_>) = taints.partition(|taint| is_startup_taint(&taint.key));
    if !removed.is_empty() {
        // The patch replaces the whole list, so it must fail if someone else has added a taint meanwhile.
        let version = &node.metadata.resource_version;
        let patch = json!({"metadata": {"resourceVersion": version}, "spec": {"taints": kept}});
        queue.now(format!("untaint {name} {version:?}"), || vec![Write::merge::<Node>(&node.metadata, patch)]);
    }
}

/// Local PersistentVolumes are left behind, as they are when a real instance is deleted.
fn delete_objects(instance: &FakeInstance, ctx: &Context) -> Vec<Write> {
    let name = instance.name.as_str();
    let mut writes = vec![
        Write::delete::<Node>(&meta(None, name)),
        Write::delete::<CSINode>(&meta(None, name)),
        Write::delete::<Lease>(&meta(Some(LEASE_NAMESPACE), name)),
    ];
    let pods = ctx.cache.pods.state().into_iter().filter(|pod| super::kubelet::node_of(pod) == name);
    writes.extend(pods.map(|pod| Write::delete::<Pod>(&pod.metadata)));
    let attachments = ctx.cache.attachments.state().into_iter().filter(|attachment| attachment.spec.node_name == name);
    writes.extend(attachments.map(|attachment| Write::delete::<VolumeAttachment>(&attachment.metadata)));
    writes.extend(super::provisioner::delete_capacity(instance));
    writes
}

//! Simulates the drivers of dynamic resource allocation, which publish each node's devices in ResourceSlices.
//!
//! The slices are not watched, since a server before Kubernetes 1.34 does not have the kind. They are created again
//! from time to time instead. Their owner is the Node, so the garbage collector deletes them with it.

use super::Context;
use super::cache::get;
use super::work_queue::{WorkQueue, Write};
use bellows_model::quantity::format_milli;
use bellows_model::{Counters, Device, Milli, ResourceSlice, Str, TemplateDevices};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::core::{ApiResource, GroupVersionKind};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::time::Duration;

const REPUBLISH_INTERVAL: Duration = Duration::from_secs(10);
/// The API server's limit for a slice whose devices consume counters. It is twice this for others.
const MAX_DEVICES_PER_SLICE: usize = 64;

pub(super) fn reconcile(ctx: &Context, queue: &mut WorkQueue) {
    for instance in ctx.registered_instances() {
        if let Some(entries) = &instance.config.actual.devices
            && instance.has_live_kubelet()
            && instance.has_been_registered_for(instance.config.delays.devices)
            && let Some(node) = get(&ctx.cache.nodes, &instance.name)
        {
            queue.every(REPUBLISH_INTERVAL, format!("slices {}", instance.name), || {
                let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("resource.k8s.io", "v1", "ResourceSlice"));
                let pools = TemplateDevices::slices(entries, &instance.name);
                let slices = pools.iter().flat_map(|pool| slices_of(pool, &node));
                slices.map(|slice| Write::create_dynamic(&kind, slice)).collect()
            });
        }
    }
}

/// The counters go into the first slice, beside devices, as Kubernetes 1.34 wants them.
fn slices_of(pool: &ResourceSlice, node: &Node) -> Vec<Value> {
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": node.name_any(), "uid": node.uid()});
    let parts = pool.devices.chunks(MAX_DEVICES_PER_SLICE);
    let count = parts.len();
    let mut slices = Vec::new();
    for (index, devices) in parts.enumerate() {
        let mut spec = json!({
            "driver": pool.driver,
            "nodeName": node.name_any(),
            "pool": {"name": pool.pool, "generation": pool.generation, "resourceSliceCount": count},
            "devices": devices.iter().map(device).collect::<Vec<_>>(),
        });
        if index == 0 && !pool.shared_counters.is_empty() {
            spec["sharedCounters"] = counter_sets(&pool.shared_counters, "name");
        }
        let name = format!("{}-{index}", pool.name.to_lowercase());
        slices.push(json!({"metadata": {"name": name, "ownerReferences": [owner]}, "spec": spec}));
    }
    slices
}

fn device(device: &Device) -> Value {
    let capacity = device.capacity.iter().map(|(name, capacity)| (name.as_str(), quantity(capacity.value)));
    let mut json =
        json!({"name": device.name, "attributes": device.attributes, "capacity": Value::from_iter(capacity)});
    if device.allows_multiple_allocations {
        json["allowMultipleAllocations"] = json!(true);
    }
    if !device.consumes_counters.is_empty() {
        json["consumesCounters"] = counter_sets(&device.consumes_counters, "counterSet");
    }
    json
}

/// `name_field` is the field that holds a set's name.
fn counter_sets(sets: &Counters, name_field: &str) -> Value {
    let counters = |counters: &BTreeMap<Str, Milli>| -> Value {
        counters.iter().map(|(name, &amount)| (name.as_str(), quantity(amount))).collect()
    };
    sets.iter().map(|(name, set)| json!({name_field: name, "counters": counters(set)})).collect()
}

fn quantity(amount: Milli) -> Value {
    json!({"value": format_milli(amount)})
}

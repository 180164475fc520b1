//! What the snapshot's allocations say about removing a node.

use crate::scale_down::is_expendable;
use bellows_model::{Allocation, NodeAccess, ObjectKey, Pod, PodDeviceClaim, Snapshot, Str};

/// The node to which an allocation is tied by name.
pub(crate) fn named_node(allocation: &Allocation) -> Option<&Str> {
    allocation.nodes.as_ref()?.0.first()?.name.first()?.values.first()
}

fn allocation_of<'a>(snapshot: &'a Snapshot, pod: &Pod, claim: &PodDeviceClaim) -> Option<&'a Allocation> {
    let key = ObjectKey::new(pod.key.namespace.clone(), claim.claim_name()?.clone());
    snapshot.resource_claims.get(&key)?.allocation.as_ref()
}

/// The successor of such a pod cannot start until the other pods of its claim have been evicted too.
pub(crate) fn shares_devices_of_its_node(snapshot: &Snapshot, pod: &Pod) -> bool {
    let neighbours = snapshot.pods_on(pod.node.as_deref().unwrap_or_default());
    pod.device_claims.iter().any(|claim| {
        let is_other_user = |other: &Pod| {
            other.key != pod.key && other.key.namespace == pod.key.namespace && other.device_claims.contains(claim)
        };
        allocation_of(snapshot, pod, claim).and_then(named_node).is_some()
            && neighbours.iter().any(|other| is_other_user(other))
    })
}

/// Whether the node's pods hold more than half the devices of one of its pools. Partitions and shares count as free.
pub(crate) fn has_busy_pool(snapshot: &Snapshot, node: &Str) -> bool {
    let mut held = Vec::new();
    for pod in snapshot.pods_on(node).iter().filter(|pod| !is_expendable(pod) && pod.deletion.is_none()) {
        let allocations = pod.device_claims.iter().filter_map(|claim| allocation_of(snapshot, pod, claim));
        held.extend(allocations.flat_map(|allocation| &allocation.devices));
    }
    held.retain(|device| !device.admin_access && device.share.is_none());
    let own = || snapshot.resource_slices.values().filter(|slice| slice.nodes == NodeAccess::Named(node.clone()));
    own().any(|slice| {
        let pool = || own().filter(|other| other.driver == slice.driver && other.pool == slice.pool);
        let newest = pool().map(|other| other.generation).max();
        let devices: Vec<_> =
            pool().filter(|other| Some(other.generation) == newest).flat_map(|other| &other.devices).collect();
        let is_held = |name: &Str| {
            held.iter().any(|held| held.driver == slice.driver && held.pool == slice.pool && held.device == *name)
        };
        let taken = devices.iter().filter(|device| device.consumes_counters.is_empty() && is_held(&device.name));
        taken.count() * 2 > devices.len()
    })
}

//! Extended resources that devices serve, such as `nvidia.com/gpu` under NVIDIA's DRA driver.
//!
//! A node that has the resource allocatable serves it from there. On any other, a request for it is a claim for devices of
//! the resource's class. Such a node is given an amount of the resource all the same, so that a comparison of requests
//! with free resources does not rule it out. That amount is an upper bound, and the search has the last word.

use super::Devices;
use super::needs::ClaimNeed;
use super::selection::Verdict;
use crate::{NodeId, PodId, Simulation};
use bellows_model::{
    DeviceAlternative, DeviceCount, DeviceRequest, Node, ObjectKey, Pod, PodDeviceClaim, ResourceClaim,
    ResourceClaimSpec, Snapshot, Str, keys,
};
use std::collections::BTreeMap;
use std::sync::Arc;

/// What a device that allows multiple allocations counts for. How many it really allows depends on the requests.
const MANY_SHARES: i64 = 1000;

/// The API server cuts a `generateName` to this length.
const GENERATED_PREFIX_CHARS: usize = 58;

/// The extended resource that every class answers to.
pub(super) fn resource_of_class(class: &str) -> Str {
    format!("{}{class}", keys::DEVICE_CLASS_RESOURCE_PREFIX).into()
}

/// The class of each extended resource that devices serve.
pub(super) fn classes_by_resource(snapshot: &Snapshot) -> BTreeMap<Str, Str> {
    let mut by_resource = BTreeMap::new();
    for class in snapshot.device_classes.keys() {
        by_resource.insert(resource_of_class(class), class.clone());
    }
    for (resource, class) in snapshot.classes_by_extended_resource() {
        by_resource.insert(resource.clone(), class.name.clone());
    }
    by_resource
}

/// The claim that the scheduler has made for an unbound pod. It does so before it names the claim in the pod's status,
/// and the claim's name begins with the pod's.
pub(super) fn claim_of<'a>(snapshot: &'a Snapshot, pod: &Pod) -> Option<&'a Arc<ResourceClaim>> {
    if let Some(PodDeviceClaim::ExtendedResources(name)) = pod.device_claims.last() {
        return snapshot.resource_claims.get(&pod.key.sibling(name));
    }
    pod.shape.requests.extended().next()?;
    let prefix: Str = format!("{}-", pod.key.name).chars().take(GENERATED_PREFIX_CHARS).collect();
    let has_prefix = |key: &ObjectKey| key.namespace == pod.key.namespace && key.name.starts_with(prefix.as_str());
    let with_prefix = snapshot.resource_claims.range(pod.key.sibling(&prefix)..).take_while(|(key, _)| has_prefix(key));
    let mut claims = with_prefix.map(|(_, claim)| claim);
    claims.find(|claim| claim.is_for_extended_resources && claim.owner_pod.as_ref() == Some(&pod.key.name))
}

/// Which of a node's devices [`Devices::count_of_resource`] counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Counted {
    All,
    Free,
}

impl Devices {
    pub(super) fn needs_for_extended_resources(&mut self, pod: &Pod) -> Vec<ClaimNeed> {
        let mut needs = Vec::new();
        for (resource, amount) in pod.shape.requests.extended() {
            let Some(class) = self.classes_by_resource.get(resource) else { continue };
            let count = DeviceCount::Exactly(u32::try_from(amount).unwrap_or(u32::MAX));
            let alternatives = vec![DeviceAlternative { class: class.clone(), count, ..DeviceAlternative::default() }];
            let requests = vec![DeviceRequest { name: resource.clone(), alternatives }];
            let need = self.need_of_new(&Arc::new(ResourceClaimSpec { requests, ..ResourceClaimSpec::default() }));
            needs.push(ClaimNeed { extended_resource: Some(resource.clone()), ..need });
        }
        needs
    }

    /// How many allocations the node's devices allow of an extended resource. `None` if they do not serve it there.
    pub(super) fn count_of_resource(
        &mut self,
        resource: &str,
        id: NodeId,
        node: &Node,
        counted: Counted,
    ) -> Option<i64> {
        let class = self.classes_by_resource.get(resource)?.clone();
        if node.allocatable.get(resource) > 0 {
            return None;
        }
        let criteria = self.selection.criteria_of(&DeviceAlternative { class, ..DeviceAlternative::default() }).ok()?;
        let mut total = 0;
        for &device in &self.of_node(id, node).all {
            let usage = &self.pools[device.usage];
            self.selection.judge(criteria, usage);
            let is_taken = usage.is_taken_whole(device.position) || !usage.has_counters_for(device.position);
            let is_rejected = self.selection.verdicts(criteria, usage)[device.position] == Verdict::Rejected;
            if is_rejected || (counted == Counted::Free && is_taken) {
                continue;
            }
            total += if device.in_pools(&self.pools).device().allows_multiple_allocations { MANY_SHARES } else { 1 };
        }
        Some(total)
    }
}

impl Simulation {
    /// Gives every node its amount of each extended resource that the pod is the first to request.
    pub(super) fn serve_extended_resources(&mut self, pod: PodId) {
        for (resource, _) in self.pod(pod).clone().shape.requests.extended() {
            if self.devices.classes_by_resource.contains_key(resource)
                && !self.devices.served_resources.contains(resource)
            {
                self.devices.served_resources.push(resource.clone());
                for node in (0..self.nodes.len()).map(NodeId::at) {
                    self.serve_resource_on(resource, node);
                }
            }
        }
    }

    /// The same for a node that has just been added.
    pub(crate) fn serve_extended_resources_on(&mut self, node: NodeId) {
        for resource in self.devices.served_resources.clone() {
            self.serve_resource_on(&resource, node);
        }
    }

    fn serve_resource_on(&mut self, resource: &str, id: NodeId) {
        let node = self.node(id).clone();
        let Some(mut amount @ 1..) = self.devices.count_of_resource(resource, id, &node, Counted::All) else { return };
        // A pod that a device plugin served before the driver took over holds no device, but its request is subtracted.
        let has_claim = |pod: &Pod| matches!(pod.device_claims.last(), Some(PodDeviceClaim::ExtendedResources(_)));
        for pod in self.snapshot.pods_on(&node.name).iter().filter(|pod| !has_claim(pod)) {
            amount = amount.saturating_add(pod.shape.requests.get(resource));
        }
        let free = &mut self.free[id.index()];
        free.set(resource, free.get(resource).saturating_add(amount));
    }
}

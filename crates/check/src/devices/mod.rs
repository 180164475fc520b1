//! Dynamic resource allocation: which claims a pod has, and which devices are in use.
//!
//! An allocation is kept with each pod that uses it, so taking the last of them off its node frees the devices.

mod in_snapshot;
mod search;

pub(crate) use in_snapshot::{has_busy_pool, named_node, shares_devices_of_its_node};

use crate::cluster::{Cluster, NodeInfo};
use bellows_model::{
    AllocatedDevice, Allocation, ClaimConsumer, DeviceAlternative, DeviceClass, DeviceCount, DeviceRequest, Node,
    ObjectKey, Pod, PodDeviceClaim, ResourceClaim, ResourceClaimSpec, Str, keys,
};
use std::collections::BTreeMap;
use std::sync::Arc;

/// A claim that a pod on a node uses.
#[derive(Clone)]
pub(crate) struct HeldClaim {
    /// For a claim that does not exist yet, one that no real claim has.
    pub key: ObjectKey,
    pub allocation: Allocation,
}

/// A claim that a pod needs.
struct Need {
    key: ObjectKey,
    spec: Arc<ResourceClaimSpec>,
}

impl Cluster<'_> {
    /// The allocations that the snapshot shows for a pod.
    pub fn existing_allocations(&self, pod: &Pod) -> Vec<HeldClaim> {
        let mut held = Vec::new();
        for name in pod.device_claims.iter().filter_map(PodDeviceClaim::claim_name) {
            if let Some(ResourceClaim { key, allocation: Some(allocation), .. }) = self.resource_claim(pod, name) {
                held.push(HeldClaim { key: key.clone(), allocation: allocation.clone() });
            }
        }
        held
    }

    /// The nodes to which a claim that is reserved for this unbound pod ties it.
    pub fn device_binding_targets(&self, pod: &Pod) -> Vec<Str> {
        let is_this_pod = |user: &ClaimConsumer| matches!(user, ClaimConsumer::Pod { uid, .. } if *uid == pod.uid);
        let mut targets = Vec::new();
        for held in self.existing_allocations(pod) {
            if self.snapshot.resource_claims[&held.key].reserved_for.iter().any(is_this_pod) {
                targets.extend(named_node(&held.allocation).cloned());
            }
        }
        targets
    }

    /// The pod's claims as they would be allocated on a node, or `None` if they cannot all be.
    pub fn allocate(&self, pod: &Pod, info: &NodeInfo, is_moved: bool) -> Option<Vec<HeldClaim>> {
        let needs = self.needs(pod, &info.node, is_moved)?;
        if needs.is_empty() {
            return Some(Vec::new());
        }
        let allocations = self.allocations();
        let (allocated, unallocated): (Vec<Need>, Vec<Need>) =
            needs.into_iter().partition(|need| allocations.contains_key(&need.key));
        let mut held = Vec::new();
        for Need { key, .. } in allocated {
            let allocation = allocations[&key].clone();
            if allocation.nodes.as_ref().is_some_and(|nodes| !nodes.matches(&info.node.name, &info.node.labels)) {
                return None;
            }
            held.push(HeldClaim { key, allocation });
        }
        let in_use: Vec<&AllocatedDevice> = allocations.values().flat_map(|allocation| &allocation.devices).collect();
        let specs: Vec<&ResourceClaimSpec> = unallocated.iter().map(|need| &*need.spec).collect();
        let found = search::first_allocation(self.snapshot, info, &in_use, &specs)?;
        held.extend(
            unallocated.into_iter().zip(found).map(|(need, allocation)| HeldClaim { key: need.key, allocation }),
        );
        Some(held)
    }

    /// The class whose devices stand for an extended resource on a node that does not have it allocatable.
    pub fn class_serving(&self, resource: &str, node: &Node) -> Option<&DeviceClass> {
        if node.allocatable.get(resource) > 0 {
            return None;
        }
        let by_name = resource.strip_prefix(keys::DEVICE_CLASS_RESOURCE_PREFIX);
        let classes = self.snapshot.device_classes.values().map(|class| &**class);
        classes
            .filter(|class| class.extended_resource.as_deref() == Some(resource) || by_name == Some(&class.name))
            .max_by_key(|class| (class.created, std::cmp::Reverse(&class.name)))
    }

    fn resource_claim(&self, pod: &Pod, name: &Str) -> Option<&ResourceClaim> {
        let key = ObjectKey::new(pod.key.namespace.clone(), name.clone());
        self.snapshot.resource_claims.get(&key).map(|claim| &**claim)
    }

    /// `None` if a claim is missing or is being deleted.
    fn needs(&self, pod: &Pod, node: &Node, is_moved: bool) -> Option<Vec<Need>> {
        let fresh = |number: usize, spec: Arc<ResourceClaimSpec>| {
            // Each node's pod of a DaemonSet has the same key.
            let name = format!("{} on {} #{number}", pod.key.name, node.name);
            Need { key: ObjectKey::new(pod.key.namespace.clone(), name), spec }
        };
        let existing = |name: &Str| {
            let claim = self.resource_claim(pod, name).filter(|claim| !claim.deleting)?;
            Some(Need { key: claim.key.clone(), spec: claim.spec.clone() })
        };
        let mut needs = Vec::new();
        for claim in &pod.device_claims {
            match claim {
                PodDeviceClaim::Named(name) => needs.push(existing(name)?),
                PodDeviceClaim::Templated { generated: Some(name), .. } if is_moved => {
                    needs.push(fresh(needs.len(), existing(name)?.spec));
                }
                PodDeviceClaim::Templated { generated: Some(name), .. } => needs.push(existing(name)?),
                PodDeviceClaim::Templated { template, generated: None } => {
                    let key = ObjectKey::new(pod.key.namespace.clone(), template.clone());
                    needs.push(fresh(needs.len(), self.snapshot.resource_claim_templates.get(&key)?.spec.clone()));
                }
                PodDeviceClaim::ExtendedResources(_) => {}
            }
        }
        let mut requests = Vec::new();
        for (resource, amount) in pod.shape.requests.extended().filter(|(_, amount)| *amount > 0) {
            if let Some(class) = self.class_serving(resource, node) {
                let count = DeviceCount::Exactly(u32::try_from(amount).ok()?);
                let exactly = DeviceAlternative { class: class.name.clone(), count, ..DeviceAlternative::default() };
                requests.push(DeviceRequest { name: resource.clone(), alternatives: vec![exactly] });
            }
        }
        if !requests.is_empty() {
            needs.push(fresh(needs.len(), Arc::new(ResourceClaimSpec { requests, ..ResourceClaimSpec::default() })));
        }
        Some(needs)
    }

    /// Every allocation in force, by its claim.
    fn allocations(&self) -> BTreeMap<&ObjectKey, &Allocation> {
        let bound_pods = || self.snapshot.nodes.keys().flat_map(|node| self.snapshot.pods_on(node));
        let is_bound_pod = |user: &ClaimConsumer| match user {
            ClaimConsumer::Pod { uid, .. } => bound_pods().any(|pod| pod.uid == *uid),
            ClaimConsumer::Other => false,
        };
        let mut allocations = BTreeMap::new();
        for claim in self.snapshot.resource_claims.values() {
            let Some(allocation) = &claim.allocation else { continue };
            // No eviction frees such a claim.
            if claim.reserved_for.is_empty() || !claim.reserved_for.iter().all(is_bound_pod) {
                allocations.insert(&claim.key, allocation);
            }
        }
        let held = self.placed_pods().flat_map(|(_, placed)| &placed.claims);
        allocations.extend(held.map(|held| (&held.key, &held.allocation)));
        allocations
    }
}

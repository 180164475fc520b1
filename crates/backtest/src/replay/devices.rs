//! Device drivers, the resource claim controller, and the scheduler's writes to claims.
//!
//! A pod's own claims are made only as it is bound. Until then it names their templates, which the filters read as well.

use super::world::World;
use bellows_model::{
    Allocation, ClaimConsumer, Kind, NodeAccess, Object, ObjectKey, Pod, PodDeviceClaim, PodShape, ResourceClaim,
    ResourceSlice, Snapshot, Str,
};
use std::sync::Arc;

/// Whether the recording has all that it takes to allocate the pod's claims. Otherwise the replay ignores them.
pub(crate) fn can_replay_claims(pod: &Pod, cluster: &Snapshot) -> bool {
    let needs_template = pod.device_claims.iter().any(|claim| matches!(claim, PodDeviceClaim::Templated { .. }));
    bellows_fit::why_device_claims_are_unknown(cluster, pod).is_none()
        && !(needs_template && cluster.is_unavailable(Kind::ResourceClaimTemplate))
}

/// The pod that the scheduler places.
pub(super) fn without_unknown_claims(pod: &Arc<Pod>, cluster: &Snapshot) -> Arc<Pod> {
    if can_replay_claims(pod, cluster) {
        return pod.clone();
    }
    let shape = Arc::new(PodShape { claims_devices: false, ..PodShape::clone(&pod.shape) });
    Arc::new(Pod { shape, device_claims: Box::default(), ..Pod::clone(pod) })
}

/// What the spec of a recorded pod says, without the claims that were made for that pod, and with each name once.
pub(super) fn claims_of_new_pod(recorded: &Pod) -> Box<[PodDeviceClaim]> {
    let mut claims = Vec::new();
    for claim in recorded.device_claims_in_spec() {
        let is_named_again = matches!(claim, PodDeviceClaim::Named(_)) && claims.contains(&claim);
        if !is_named_again {
            claims.push(claim);
        }
    }
    claims.into()
}

impl World {
    pub fn publish_devices(&mut self, node: &Str, promised: &[ResourceSlice]) {
        if self.cluster().unavailable_device_kind().is_some() {
            return;
        }
        for slice in promised {
            self.put(Object::ResourceSlice(ResourceSlice {
                name: format!("{node}-{}", slice.driver).into(),
                pool: node.clone(),
                nodes: NodeAccess::Named(node.clone()),
                ..slice.clone()
            }));
        }
    }

    pub fn remove_devices(&mut self, node: &Str) {
        let on_node = NodeAccess::Named(node.clone());
        let slices = self.cluster().resource_slices.values().filter(|slice| slice.nodes == on_node);
        for name in slices.map(|slice| slice.name.clone()).collect::<Vec<_>>() {
            self.remove(Kind::ResourceSlice, &ObjectKey::global(name));
        }
    }

    /// The slices of a group's node go when the replay removes that node.
    pub fn follow_slice_removal(&mut self, key: &ObjectKey) {
        let nodes = self.cluster().resource_slices.get(&key.name).map(|slice| &slice.nodes);
        if !matches!(nodes, Some(NodeAccess::Named(node)) if self.cloud.instances.contains_key(node)) {
            self.remove(Kind::ResourceSlice, key);
        }
    }

    /// A claim that pods name. Its allocation is the replay's own.
    pub fn follow_device_claim(&mut self, recorded: ResourceClaim) {
        let known = self.cluster().resource_claims.get(&recorded.key).map(|known| ResourceClaim::clone(known));
        let claim = ResourceClaim { key: recorded.key, spec: recorded.spec, ..known.unwrap_or_default() };
        self.put(Object::ResourceClaim(claim));
    }

    /// Writes the scheduler's `allocations`, which are in the order of the pod's claims and then of its extended
    /// resources. Returns the pod with the names of its claims.
    pub fn allocate_claims(&mut self, pod: &Pod, allocations: Vec<Allocation>) -> Pod {
        if allocations.is_empty() {
            return pod.clone();
        }
        let mut allocations = allocations.into_iter();
        let mut references = pod.device_claims.to_vec();
        for (reference, allocation) in references.iter_mut().zip(&mut allocations) {
            let claim = match reference {
                PodDeviceClaim::Templated { template, generated } => {
                    let Some(template) = self.cluster().resource_claim_templates.get(&pod.key.sibling(template)) else {
                        continue;
                    };
                    let claim = ResourceClaim { spec: template.spec.clone(), ..self.new_claim_of(pod) };
                    *generated = Some(claim.key.name.clone());
                    claim
                }
                PodDeviceClaim::Named(name) | PodDeviceClaim::ExtendedResources(name) => {
                    let Some(claim) = self.cluster().resource_claims.get(&pod.key.sibling(name)) else { continue };
                    ResourceClaim::clone(claim)
                }
            };
            self.reserve(claim, allocation, pod);
        }
        // A resource that the node has allocatable gets an allocation with no devices.
        let for_resources = allocations.filter(|allocation| !allocation.devices.is_empty()).reduce(|mut all, next| {
            all.devices.extend(next.devices);
            all
        });
        if let Some(allocation) = for_resources {
            let claim = ResourceClaim { is_for_extended_resources: true, ..self.new_claim_of(pod) };
            references.push(PodDeviceClaim::ExtendedResources(claim.key.name.clone()));
            self.reserve(claim, allocation, pod);
        }
        Pod { device_claims: references.into(), ..pod.clone() }
    }

    fn new_claim_of(&mut self, pod: &Pod) -> ResourceClaim {
        let name = Str::from(format!("replayed-{}", self.next_serial()));
        ResourceClaim { key: pod.key.sibling(&name), owner_pod: Some(pod.key.name.clone()), ..ResourceClaim::default() }
    }

    fn reserve(&mut self, mut claim: ResourceClaim, allocation: Allocation, pod: &Pod) {
        claim.allocation.get_or_insert(allocation);
        claim.reserved_for.push(ClaimConsumer::Pod { name: pod.key.name.clone(), uid: pod.uid.clone() });
        self.put(Object::ResourceClaim(claim));
    }

    /// The pod's own claims go with it, and the others are freed if it was their last user.
    pub fn release_device_claims(&mut self, pod: &Pod) {
        for key in pod.device_claim_keys() {
            let Some(claim) = self.cluster().resource_claims.get(&key) else { continue };
            if claim.owner_pod.as_ref() == Some(&pod.key.name) {
                self.remove(Kind::ResourceClaim, &key);
            } else {
                self.put(Object::ResourceClaim(claim.without_user(pod)));
            }
        }
    }
}

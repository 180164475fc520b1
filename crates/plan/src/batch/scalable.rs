//! Finds the pod and the number of replicas behind a CapacityBuffer's `scalableRef`.
//!
//! It follows owner references, which the snapshot has for any kind. The `scale` subresource would take a call to the
//! API server for each buffer, and a permission for each kind.

use super::simulated_pods::admitted_pod;
use bellows_model::{
    CapacityBuffer, EphemeralVolume, Kind, ObjectKey, Owner, Pod, PodTemplate, ScalableRef, Snapshot, Str,
};
use rustc_hash::FxHashMap;
use std::sync::Arc;

pub(super) struct Workload {
    /// What its next pod would be.
    pub pod: Pod,
    /// The pods that it has now.
    pub replicas: u32,
}

/// The pods of one owner.
struct OwnedPods<'a> {
    newest: &'a Arc<Pod>,
    /// Without those that are terminating.
    count: u32,
}

/// The workloads of some namespaces.
pub(super) struct Workloads<'a> {
    snapshot: &'a Snapshot,
    /// By namespace and owner.
    pods: FxHashMap<Str, FxHashMap<&'a Owner, OwnedPods<'a>>>,
}

impl<'a> Workloads<'a> {
    /// Covers the namespaces of these buffers.
    pub fn new(snapshot: &'a Snapshot, buffers: impl Iterator<Item = &'a Arc<CapacityBuffer>>) -> Self {
        let mut pods: FxHashMap<Str, FxHashMap<&Owner, OwnedPods>> =
            buffers.map(|buffer| (buffer.key.namespace.clone(), FxHashMap::default())).collect();
        if pods.is_empty() {
            return Self { snapshot, pods };
        }
        for pod in snapshot.pods() {
            let (Some(by_owner), Some(owner)) = (pods.get_mut(&pod.key.namespace), &pod.shape.owner) else { continue };
            let owned = by_owner.entry(owner).or_insert(OwnedPods { newest: pod, count: 0 });
            owned.count += u32::from(pod.deletion.is_none());
            if pod.created > owned.newest.created {
                owned.newest = pod;
            }
        }
        Self { snapshot, pods }
    }

    /// The error is a clause in which "it" is the buffer.
    pub fn find(&self, namespace: &Str, reference: &ScalableRef) -> Result<Workload, String> {
        let api_version = format!("{}/", reference.api_group);
        let wanted = Owner::from_reference(&api_version, reference.kind.clone(), reference.name.clone());
        let by_owner = self.pods.get(namespace).into_iter().flat_map(FxHashMap::values);
        let pods: Vec<&OwnedPods> = by_owner.filter(|pods| self.belongs_to(pods.newest, &wanted)).collect();
        if let Some(newest) = pods.iter().map(|pods| pods.newest).max_by_key(|pod| (pod.created, &pod.key)) {
            return Ok(Workload {
                pod: self.next_pod_after(newest),
                replicas: pods.iter().map(|pods| pods.count).sum(),
            });
        }
        match self.template_at_zero(namespace, &wanted) {
            Some(template) => Ok(Workload { pod: admitted_pod(template, self.snapshot), replicas: 0 }),
            None => Err(format!("its {} {} does not exist, or has no pod to copy", reference.kind, reference.name)),
        }
    }

    fn belongs_to(&self, pod: &Pod, workload: &Owner) -> bool {
        if pod.shape.owner.as_ref() == Some(workload) {
            return true;
        }
        if workload.kind == "Deployment" && self.snapshot.deployment_of(pod) == Some(&workload.name) {
            return true;
        }
        // An operator's kind, such as an Argo Rollout, may also run its pods through built-in controllers.
        Kind::named(&workload.kind).is_none()
            && (workload.kind != "Deployment" || pod.shape.is_owned_by("ReplicaSet"))
            && self
                .snapshot
                .controller_of(pod)
                .is_some_and(|controller| controller.owner.as_ref() == Some(&workload.name))
    }

    fn template_at_zero(&self, namespace: &Str, workload: &Owner) -> Option<&'a PodTemplate> {
        if let Some(kind) = Kind::named(&workload.kind) {
            let key = ObjectKey::new(namespace.clone(), workload.name.clone());
            return Some(&self.snapshot.controllers.get(&kind)?.get(&key)?.scaled_to_zero.as_ref()?.template);
        }
        let sets = self.snapshot.controllers.get(&Kind::ReplicaSet)?.range(ObjectKey::new(namespace.clone(), "")..);
        let at_zero =
            sets.take_while(|(key, _)| key.namespace == *namespace).filter_map(|(_, set)| set.scaled_to_zero.as_ref());
        let of_deployment = at_zero.filter(|set| set.deployment.as_ref() == Some(&workload.name));
        Some(&of_deployment.max_by_key(|set| set.revision)?.template)
    }

    /// A further replica gets volumes and devices of its own, wherever it lands.
    fn next_pod_after(&self, pod: &Arc<Pod>) -> Pod {
        let mut next = Pod::clone(&self.snapshot.replacement_of(pod));
        let (own, shared): (Vec<Str>, Vec<Str>) =
            pod.claims.iter().cloned().partition(|name| pod.recreates_claim(name));
        next.claims = shared.into();
        for name in own {
            if let Some(claim) = self.snapshot.claims.get(&pod.key.sibling(&name)) {
                let volume = EphemeralVolume { name, claim: claim.spec.clone() };
                Arc::make_mut(&mut next.shape).ephemeral_volumes.push(volume);
            }
        }
        next.device_claims = pod.device_claims_in_spec().collect();
        next
    }
}

//! Recognizes, in a single watch event, that the scheduler has chosen a node that is being removed.
//!
//! Each event is examined because such evidence can appear and disappear again between two checks of the node.

use super::Removal;
use bellows_model::{
    Object, PersistentVolume, PersistentVolumeClaim, Phase, Pod, PodRole, ResourceClaim, Snapshot, Store,
};

impl Removal {
    /// How `update` shows that the scheduler has chosen this node, if it does. `before` must not hold `update` yet.
    pub fn binding_evidence(&self, update: &Object, before: &Snapshot) -> Option<String> {
        match update {
            Object::Pod(pod) => self.evidence_in_pod(pod, before),
            Object::Claim(claim) => self.evidence_in_claim(claim, before),
            Object::Volume(volume) => self.evidence_in_volume(volume, before),
            Object::ResourceClaim(claim) => self.evidence_in_resource_claim(claim, before),
            _ => None,
        }
    }

    /// [`Removal::binding_evidence`] for a caller that has a [`Store`].
    pub fn trace_in(&self, update: &Object, store: &Store) -> Option<String> {
        self.binding_evidence(update, store.snapshot())
    }

    fn evidence_in_pod(&self, pod: &Pod, before: &Snapshot) -> Option<String> {
        let this_node = Some(&self.node);
        if pod.node.as_ref() == this_node && pod.shape.role == PodRole::Workload {
            let was_here = previous_version(pod, before).is_some_and(|previous| previous.node.as_ref() == this_node);
            // A new leader's watch can be behind the one that the removal was planned from.
            let is_to_be_evicted = self.pods.get(&pod.key) == Some(&pod.uid);
            if was_here || is_to_be_evicted || pod.phase == Phase::Finished {
                return None;
            }
            return Some(format!("pod {} has landed on it", pod.key));
        }
        if pod.nominated_node.as_ref() != this_node {
            return None;
        }
        let is_new = previous_version(pod, before).is_none_or(|previous| previous.nominated_node.as_ref() != this_node);
        is_new.then(|| format!("pod {} nominated it", pod.key))
    }

    fn evidence_in_claim(&self, claim: &PersistentVolumeClaim, before: &Snapshot) -> Option<String> {
        let this_node = Some(&self.node);
        if claim.selected_node.as_ref() != this_node {
            return None;
        }
        let previous = before.claims.get(&claim.key).filter(|previous| previous.uid == claim.uid);
        let is_new = previous.is_none_or(|previous| previous.selected_node.as_ref() != this_node);
        is_new.then(|| format!("claim {} selected it", claim.key))
    }

    fn evidence_in_volume(&self, volume: &PersistentVolume, before: &Snapshot) -> Option<String> {
        let claim = volume.claim.as_ref()?;
        let is_new = before.volumes.get(&volume.name).is_none_or(|previous| previous.claim.as_ref() != Some(claim));
        if !is_new || !self.is_pinned_to_node(volume, before) {
            return None;
        }
        Some(format!("its volume {} was reserved for claim {}", volume.name, claim.key))
    }

    /// The scheduler allocates a claim, or adds a pod to those that it is reserved for, before it binds that pod.
    fn evidence_in_resource_claim(&self, claim: &ResourceClaim, before: &Snapshot) -> Option<String> {
        if claim.allocation.as_ref()?.only_node(before) != Some(&self.node) {
            return None;
        }
        let is_new = before.resource_claims.get(&claim.key).is_none_or(|previous| {
            previous.allocation != claim.allocation
                || claim.reserved_for.iter().any(|consumer| !previous.reserved_for.contains(consumer))
        });
        if !is_new {
            return None;
        }
        Some(format!("resource claim {} was allocated for it", claim.key))
    }

    fn is_pinned_to_node(&self, volume: &PersistentVolume, snapshot: &Snapshot) -> bool {
        let Some(node) = snapshot.nodes.get(&self.node) else { return false };
        let Some(affinity) = &volume.affinity else { return false };
        let mut requirements = affinity.0.iter().flat_map(|term| term.labels.in_requirements());
        requirements.any(|required| self.per_node_keys.contains(&required.key) && required.matches(&node.labels))
    }
}

/// A pod never changes its node, so its previous version is either unbound or on the node that it has now.
fn previous_version<'a>(pod: &Pod, before: &'a Snapshot) -> Option<&'a Pod> {
    let previous = match before.unbound_pods.get(&pod.key) {
        Some(unbound) => unbound,
        None => before.pods_on(pod.node.as_ref()?).iter().find(|bound| bound.key == pod.key)?,
    };
    (previous.uid == pod.uid).then_some(previous)
}

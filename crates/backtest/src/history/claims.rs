//! Finds the claims whose provisioner was slow or broken. No autoscaler would have started their pods sooner.

use super::History;
use super::timings::LONGEST_BINDING;
use bellows_model::{ObjectKey, PersistentVolumeClaim, Timestamp, elapsed};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub(super) struct ClaimReader {
    /// By claim that is not bound: when the scheduler first selected a node for it.
    selected_at: FxHashMap<ObjectKey, Timestamp>,
}

impl ClaimReader {
    pub fn note(&mut self, at: Timestamp, claim: &PersistentVolumeClaim, history: &mut History) {
        if claim.bound_volume().is_some() {
            self.end_wait(at, &claim.key, history);
        } else if claim.selected_node.is_some() {
            self.selected_at.entry(claim.key.clone()).or_insert(at);
        }
    }

    /// The claim has been bound or deleted.
    pub fn end_wait(&mut self, at: Timestamp, claim: &ObjectKey, history: &mut History) {
        if self.selected_at.remove(claim).is_some_and(|selected| elapsed(selected, at) > LONGEST_BINDING) {
            history.slow_claims.insert(claim.clone(), at);
        }
    }

    pub fn finish(mut self, at: Timestamp, history: &mut History) {
        for claim in self.selected_at.keys().cloned().collect::<Vec<_>>() {
            self.end_wait(at, &claim, history);
        }
    }
}

//! Pods that fit an existing node in the simulation, and that the scheduler keeps refusing.
//!
//! The scheduler may know a rule that Bellows does not. So after a timeout, one new node is tried.

use crate::PodOverride;
use bellows_model::{ObjectKey, Pod, Snapshot, Str, Timestamp, Warning, elapsed};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    /// The scheduler may only be slow to retry the pod.
    Waiting {
        since: Timestamp,
    },
    NeedsNewNode,
    /// It has had its one launch.
    NewNodeLaunched,
}

#[derive(Clone, Debug, PartialEq)]
struct Disagreement {
    pod: ObjectKey,
    uid: Str,
    stage: Stage,
}

/// By workload. One pod stands for all of its workload, so that one node is tried and not one for each pod.
///
/// Invariant: each entry's pod was pending in the latest round. Past `Waiting`, an entry lasts as long as that holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct SchedulerDisagreements(BTreeMap<ObjectKey, Disagreement>);

impl SchedulerDisagreements {
    /// `disputed` are the pods that the scheduler has refused and that seem to fit a ready node.
    pub fn observe(&mut self, disputed: &[Arc<Pod>], snapshot: &Snapshot, timeout: Duration, now: Timestamp) {
        let disputed_keys: BTreeSet<&ObjectKey> = disputed.iter().map(|pod| &pod.key).collect();
        self.0.retain(|_, entry| {
            let is_pending = snapshot.unbound_pods.get(&entry.pod).is_some_and(|pod| pod.uid == entry.uid);
            is_pending && (entry.has_timed_out() || disputed_keys.contains(&entry.pod))
        });
        for pod in disputed {
            let entry = self.0.entry(pod.workload()).or_insert_with(|| Disagreement {
                pod: pod.key.clone(),
                uid: pod.uid.clone(),
                stage: Stage::Waiting { since: now },
            });
            if let Stage::Waiting { since } = entry.stage
                && elapsed(since, now) >= timeout
            {
                entry.stage = Stage::NeedsNewNode;
            }
        }
    }

    pub fn record_launch(&mut self, pod: &Pod) {
        if let Some(entry) = self.0.get_mut(&pod.workload())
            && entry.stage == Stage::NeedsNewNode
        {
            entry.stage = Stage::NewNodeLaunched;
        }
    }

    pub fn overrides(&self) -> impl Iterator<Item = (ObjectKey, PodOverride)> {
        let needing_a_node = self.0.values().filter(|entry| entry.stage == Stage::NeedsNewNode);
        needing_a_node.map(|entry| (entry.pod.clone(), PodOverride::NewNodeOnly))
    }

    pub fn warnings(&self) -> impl Iterator<Item = Warning> {
        let timed_out = self.0.values().filter(|entry| entry.has_timed_out());
        timed_out.map(|entry| Warning::SchedulerDisagrees { pod: entry.pod.clone() })
    }
}

impl Disagreement {
    fn has_timed_out(&self) -> bool {
        !matches!(self.stage, Stage::Waiting { .. })
    }
}

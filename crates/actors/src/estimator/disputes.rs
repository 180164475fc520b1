//! Pods that Bellows finds room for and the scheduler goes on refusing. The scheduler is the judge.

use bellows_model::{ObjectKey, Pod, Snapshot, Timestamp, elapsed};
use bellows_plan::PodOverride;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

struct Dispute {
    pod: Arc<Pod>,
    since: Timestamp,
    is_overdue: bool,
    has_had_its_node: bool,
}

/// By workload. One pod stands for its siblings, so that one node is tried and not one for each.
#[derive(Default)]
pub(crate) struct Disputes(BTreeMap<ObjectKey, Dispute>);

impl Disputes {
    pub fn update(&mut self, doubted: &[Arc<Pod>], snapshot: &Snapshot, patience: Duration, now: Timestamp) {
        let doubted_keys: std::collections::BTreeSet<&ObjectKey> = doubted.iter().map(|pod| &pod.key).collect();
        self.0.retain(|_, it| {
            let is_pending = snapshot.unbound_pods.get(&it.pod.key).is_some_and(|pod| pod.uid == it.pod.uid);
            is_pending && (it.is_overdue || doubted_keys.contains(&it.pod.key))
        });
        for pod in doubted {
            let new = || Dispute { pod: pod.clone(), since: now, is_overdue: false, has_had_its_node: false };
            let dispute = self.0.entry(pod.workload()).or_insert_with(new);
            dispute.is_overdue |= elapsed(dispute.since, now) >= patience;
        }
    }

    pub fn record_purchase(&mut self, pod: &Pod) {
        self.0
            .get_mut(&pod.workload())
            .into_iter()
            .filter(|it| it.is_overdue)
            .for_each(|it| it.has_had_its_node = true);
    }

    pub fn treatments(&self) -> impl Iterator<Item = (ObjectKey, PodOverride)> {
        self.0
            .values()
            .filter(|it| it.is_overdue && !it.has_had_its_node)
            .map(|it| (it.pod.key.clone(), PodOverride::NewNodeOnly))
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.0.values().filter(|it| it.is_overdue).map(|it| {
            format!("the scheduler keeps refusing pod {}, though it seems to fit a node; one new node is tried, and no more", it.pod.key)
        })
    }
}

//! The scheduler's preemption, on which placeholder pods of low priority rely. Budgets are not considered, and the
//! victims stop at once.

use super::scheduler::Cache;
use bellows_fit::{NodeId, PodId};
use bellows_model::{Pod, PodRole, Snapshot};
use std::sync::Arc;

/// The scheduler, too, stops looking once it has this many candidates.
const MAX_CANDIDATES: usize = 100;

pub(super) struct Preemption {
    pub node: NodeId,
    /// Lowest priority first.
    pub victims: Vec<Arc<Pod>>,
}

impl Cache {
    /// The node whose most important victim is the least so, and then the one with the fewest victims.
    pub fn find_preemption(&mut self, pod: PodId, cluster: &Snapshot) -> Option<Preemption> {
        if self.simulation.pod(pod).shape.never_preempts {
            return None;
        }
        let nodes = self.nodes.clone();
        let candidates = nodes.into_iter().filter_map(|node| self.preemption_on(node, pod, cluster));
        candidates.take(MAX_CANDIDATES).min_by_key(|candidate| {
            (candidate.victims.last().map(|victim| victim.shape.priority), candidate.victims.len())
        })
    }

    fn preemption_on(&mut self, node: NodeId, pod: PodId, cluster: &Snapshot) -> Option<Preemption> {
        self.simulation.check_node_rules(pod, node).ok()?;
        let shape = self.simulation.pod(pod).shape.clone();
        let on_node = cluster.bound_pods.get(&self.simulation.node(node).name)?;
        if on_node.summary().lowest_priority? >= shape.priority {
            return None;
        }
        let is_lower =
            |other: &&Arc<Pod>| other.shape.role == PodRole::Workload && other.shape.priority < shape.priority;
        let mut lower: Vec<Arc<Pod>> = on_node.iter().filter(is_lower).cloned().collect();
        let mut most_free = self.simulation.free(node).clone();
        for other in &lower {
            most_free.add(&other.shape.requests);
        }
        if !most_free.covers(&shape.requests) {
            return None;
        }

        lower.sort_by_key(|other| other.shape.priority);
        let checkpoint = self.simulation.checkpoint();
        let last_victim = lower.iter().position(|victim| {
            self.take_off(node, &victim.key);
            self.simulation.check(pod, node).is_ok()
        });
        self.simulation.rollback(checkpoint);
        lower.truncate(last_victim? + 1);
        Some(Preemption { node, victims: lower })
    }
}

//! Lets a moved pod take the capacity of expendable pods, as the scheduler would by preempting them.

use super::Blockers;
use crate::context::PlanningContext;
use bellows_fit::{NodeId, PodId, Simulation};
use bellows_model::{Pod, Resources};
use std::sync::Arc;

/// The expendable pods of one node, lowest priority first.
#[derive(Debug)]
pub(super) struct Victims {
    pub node: NodeId,
    pods: Vec<Arc<Pod>>,
    /// Of all of them.
    requests: Resources,
}

impl Victims {
    /// `None` if the node has no expendable pod, or has one that may not be disrupted. The scheduler chooses its own
    /// victims, and would not spare that pod.
    pub fn on(node: NodeId, context: &PlanningContext, blockers: &Blockers) -> Option<Self> {
        let existing = &context.existing_nodes[node.index()];
        let lowest_priority = existing.pods.as_ref()?.summary().lowest_priority?;
        if lowest_priority >= context.options.expendable_priority_cutoff {
            return None;
        }
        let evictions = blockers.evictions(context, existing);
        let mut victims = Self { node, pods: Vec::new(), requests: Resources::default() };
        for pod in evictions.pods.iter().filter(|pod| context.options.is_expendable(pod)) {
            if evictions.protects(pod, &blockers.budgets) {
                return None;
            }
            victims.requests.add(&pod.shape.requests);
            victims.pods.push(pod.clone());
        }
        victims.pods.sort_by_key(|pod| pod.shape.priority);
        Some(victims)
    }

    /// Removes victims one by one until the pod fits, and places it. If it never does, nothing is changed.
    pub fn preempt_for(&self, pod: PodId, sim: &mut Simulation) -> bool {
        let mut most_free = sim.free(self.node).clone();
        most_free.add(&self.requests);
        if !most_free.covers(&sim.pod(pod).shape.requests) || sim.check_node_rules(pod, self.node).is_err() {
            return false;
        }
        // The scheduler preempts no pod for its devices.
        if sim.check_devices(pod, self.node).is_err() {
            return false;
        }
        let before = sim.checkpoint();
        // Those that an earlier pod has preempted are gone already, and evicting them again does nothing.
        let mut victims = self.pods.iter();
        while sim.try_place(pod, self.node).is_err() {
            let Some(victim) = victims.next() else {
                sim.rollback(before);
                return false;
            };
            sim.evict(self.node, victim);
        }
        true
    }
}

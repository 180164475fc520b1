//! Asks which new nodes it would take to do without some existing ones.

use super::Estimate;
use super::demand::{Demand, DemandPod, PodSet, PodSource, ScaleUpEligibility};
use super::pending::check_supported;
use super::provision::provision;
use super::reasons::unschedulable_pod;
use super::sim_node::SimNode;
use crate::context::PlanningContext;
use crate::down::{DrainSimulator, must_evict, prepare_replacements};
use bellows_fit::{NodeId, PodId};
use bellows_model::{Move, Pod, ScaleUp, Unschedulable, Warning};
use std::sync::Arc;

/// Where some nodes' pods would go. If `unschedulable` is not empty, `scale_up` and `moves` are.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Replacement {
    /// The nodes to add, with their pods, on top of the estimate's own scale-up.
    pub scale_up: Vec<ScaleUp>,
    /// The pods that fit other existing nodes, by name.
    pub moves: Vec<Move>,
    /// Why the nodes cannot be replaced, by pod.
    pub unschedulable: Vec<Unschedulable>,
    /// What the answer had to assume.
    pub warnings: Vec<Warning>,
}

impl Estimate {
    /// What it would take to give all the pods of these nodes another node. `None` if a name is not a node's.
    ///
    /// Pending pods that the estimate put on those nodes move too, and expendable pods are owed no node. The nodes
    /// still count against every limit, since their replacements would come first. Whether their pods may be evicted is
    /// not judged here. The estimate keeps its own nodes and placements, so each question is answered by itself.
    pub fn replacement_for(&mut self, node_names: &[&str]) -> Option<Replacement> {
        let context = &mut self.context;
        let mut nodes: Vec<NodeId> =
            node_names.iter().map(|&name| context.node_ids.get(name).copied()).collect::<Option<_>>()?;
        nodes.sort();
        nodes.dedup();

        let before = context.checkpoint();
        let mut drains = DrainSimulator::without_targets(context);
        let mut displaced = Vec::new();
        for &node in &nodes {
            displaced.extend(simulate_drain(context, &mut drains, node));
        }
        let replacement = provision_displaced(context, displaced, &nodes);
        context.rollback(before);
        Some(replacement)
    }
}

/// Taints the node and takes its workload pods off. Returns the pods that then need a node.
fn simulate_drain(context: &mut PlanningContext, drains: &mut DrainSimulator, node: NodeId) -> Vec<PodId> {
    let bound = context.snapshot.pods_on(&context.sim.node(node).name);
    let evicted: Vec<Arc<Pod>> = bound.iter().filter(|pod| must_evict(pod, context.now)).cloned().collect();
    let mut displaced = prepare_replacements(context, node, &evicted);
    let pending = context.sim.placed_on(node);
    displaced.extend(pending.filter(|&pod| !context.options.is_expendable(context.sim.pod(pod))));
    drains.empty_node(&mut context.sim, node, &evicted);
    displaced
}

fn provision_displaced(context: &mut PlanningContext, displaced: Vec<PodId>, drained: &[NodeId]) -> Replacement {
    let mut unsupported = Vec::new();
    for pod in displaced.iter().map(|&pod| context.sim.pod(pod)) {
        if let Err(failure) = check_supported(context, pod) {
            unsupported.push(unschedulable_pod(pod, failure));
        }
    }
    if !unsupported.is_empty() {
        return Replacement { unschedulable: unsupported, ..Replacement::default() };
    }

    let pods = displaced.iter().map(|&id| DemandPod { id, eligibility: ScaleUpEligibility::Eligible }).collect();
    let pod_set = PodSet { pods, source: PodSource::Displaced, all_or_nothing: true, ..PodSet::default() };
    let provisioning =
        provision(context, &Demand { pod_sets: vec![pod_set], excluded_nodes: drained, ..Demand::default() });

    let mut moves = Vec::new();
    for pod in displaced {
        if let Some(SimNode::Existing(existing)) = context.sim_node_of(pod) {
            moves.push(Move { pod: context.sim.pod(pod).key.clone(), to: existing.node.name.clone() });
        }
    }
    moves.sort_by(|a, b| a.pod.cmp(&b.pod));
    Replacement {
        scale_up: provisioning.scale_ups(context),
        moves,
        unschedulable: provisioning.unplaced.pods,
        warnings: provisioning.warnings,
    }
}

//! A simulated step as the plan shows it, and as carrying it out needs it.

use super::SimulatedStep;
use crate::context::PlanningContext;
use crate::{NodeRequest, Removal};
use bellows_fit::{NodeId, PodId};
use bellows_model::{AddedNode, DisruptionReason, LaunchId, Move, Replace, ReplacementId, Str};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

/// One entry of a plan's `replace`, with the facts that starting it rests on.
#[derive(Clone, Debug, PartialEq)]
pub struct PlannedReplacement {
    /// Set if it has started.
    pub id: Option<ReplacementId>,
    pub reason: DisruptionReason,
    pub removals: Vec<Removal>,
    pub launches: Vec<PlannedLaunch>,
    pub saves_per_hour: f64,
    /// Some of its pods move to nodes that an earlier step adds.
    pub needs_earlier_step: bool,
    /// The launches under way that no pending pod waits for, and whose nodes could take some of its pods.
    pub spare_launches: Vec<LaunchId>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PlannedLaunch {
    pub request: NodeRequest,
    /// The CSI drivers that the pods which move to it need.
    pub drivers: BTreeSet<Str>,
}

/// `removals` has one entry for each of the step's nodes. `move_ranks` has each moved pod's place in the order of placement,
/// which matters to affinity and spread.
pub(crate) fn describe_step(
    context: &mut PlanningContext,
    step: &SimulatedStep,
    removals: Vec<Removal>,
    move_ranks: &FxHashMap<PodId, usize>,
) -> (Replace, PlannedReplacement) {
    let spare_launches = spare_launches(context, step);
    let sim = &context.sim;
    let is_of_earlier_step =
        |node: NodeId| node.index() >= context.existing_nodes.len() && step.added.iter().all(|(own, _)| *own != node);
    let mut moves = Vec::new();
    let mut needs_earlier_step = false;
    let mut pods: Vec<PodId> = step.removed.iter().flat_map(|removed| &removed.replacements).copied().collect();
    pods.sort_by_key(|pod| move_ranks.get(pod));
    for pod in pods {
        if let Some(node) = sim.node_of(pod) {
            needs_earlier_step |= is_of_earlier_step(node);
            moves.push(Move { pod: sim.pod(pod).key.clone(), to: sim.node(node).name.clone() });
        }
    }
    let mut add = Vec::new();
    let mut launches = Vec::new();
    for (node, request) in &step.added {
        let name = sim.node(*node).name.clone();
        add.push(AddedNode { name, node_group: request.group.clone(), zone: request.zone.clone() });
        let drivers = sim.placed_on(*node).flat_map(|pod| sim.all_drivers_needed(pod)).cloned().collect();
        launches.push(PlannedLaunch { request: request.clone(), drivers });
    }
    let SimulatedStep { id, reason, saves_per_hour, .. } = *step;
    let remove = removals.iter().map(|removal| removal.node.clone()).collect();
    (
        Replace { reason, remove, add, moves, saves_per_hour, id },
        PlannedReplacement { id, reason, removals, launches, saves_per_hour, needs_earlier_step, spare_launches },
    )
}

fn spare_launches(context: &mut PlanningContext, step: &SimulatedStep) -> Vec<LaunchId> {
    let mut spare = Vec::new();
    for upcoming in &context.future_nodes.upcoming {
        let mut pods = step.removed.iter().flat_map(|removed| &removed.replacements);
        let is_unused = context.sim.placed_on(upcoming.id).next().is_none();
        if is_unused && pods.any(|&pod| context.sim.run_node_filters(pod, upcoming.id).is_ok()) {
            spare.extend(upcoming.launch);
        }
    }
    spare
}

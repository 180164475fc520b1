//! Puts the drains of a search's answer in order, and cuts them into steps that each pay.

use super::round::Round;
use super::state::{Target, TargetLaunch, TargetStep};
use super::step_simulator::StepSimulator;
use crate::context::PlanningContext;
use crate::disruption::most_evictions_an_hour;
use crate::down::{Candidate, DrainSimulator, Failure, OtherRemovals, Steering, load_of};
use bellows_fit::{FilterFailure, PodId};
use bellows_model::DisruptionReason;
use std::cmp::Reverse;

/// A drain that needs more new nodes than this beyond those that the search gave its pods is given up.
const MAX_EXTRA_LAUNCHES: usize = 2;

/// A search's answer, in the terms of the cluster.
#[derive(Default)]
pub(super) struct Choice<'a> {
    pub removals: Vec<ChosenRemoval<'a>>,
    pub launches: Vec<TargetLaunch>,
}

pub(super) struct ChosenRemoval<'a> {
    pub candidate: Candidate<'a>,
    /// The new nodes that the search puts its pods on, as positions in the choice's `launches`.
    pub launches: Vec<usize>,
}

/// One drain, and the nodes to launch just before it.
pub(super) struct Turn<'a> {
    candidate: Candidate<'a>,
    launches: Vec<usize>,
}

impl Choice<'_> {
    fn cost_of(&self, launches: impl IntoIterator<Item = usize>, round: &Round) -> f64 {
        let offers = launches.into_iter().filter_map(|launch| round.offers.find(&self.launches[launch].request));
        offers.map(|offer| offer.cost()).sum()
    }
}

/// For pods that land where the search put them. Next comes the drain that adds least to the bill, so that a step pays
/// after few of them.
pub(super) fn order_by_cost<'a>(choice: &Choice<'a>, round: &Round) -> Vec<Turn<'a>> {
    let mut unpaid: Vec<f64> = (0..choice.launches.len()).map(|launch| choice.cost_of([launch], round)).collect();
    let mut is_launched = vec![false; choice.launches.len()];
    let mut left: Vec<&ChosenRemoval> = choice.removals.iter().collect();
    let mut turns = Vec::new();
    loop {
        let cost = |removal: &ChosenRemoval| removal.launches.iter().map(|&launch| unpaid[launch]).sum::<f64>();
        let cheapest = (0..left.len()).min_by(|&a, &b| cost(left[a]).total_cmp(&cost(left[b])));
        let Some(removal) = cheapest.map(|position| left.remove(position)) else { return turns };
        let launches: Vec<usize> = removal.launches.iter().copied().filter(|&launch| !is_launched[launch]).collect();
        for &launch in &launches {
            is_launched[launch] = true;
            unpaid[launch] = 0.0;
        }
        turns.push(Turn { candidate: removal.candidate, launches });
    }
}

/// For pods that land where the scheduler's scores say. It fills nodes evenly, so the large gaps go first, and the nodes
/// with the largest pods must too. A node is launched only once a drain would fail without it, since an empty node
/// attracts the small pods that would have fitted elsewhere. A drain that fails all the same is left out.
pub(super) fn order_by_score<'a>(choice: &Choice<'a>, round: &Round, context: &mut PlanningContext) -> Vec<Turn<'a>> {
    let mut removals: Vec<&ChosenRemoval> = choice.removals.iter().collect();
    removals.sort_by_cached_key(|removal| {
        let largest_pod = removal.candidate.evictions.pods.iter().map(|pod| load_of(pod)).max();
        (largest_pod.is_some(), Reverse(largest_pod), Reverse((removal.candidate.price(context) * 1e6) as i64))
    });

    let before = context.sim.checkpoint();
    let leaving = removals.iter().map(|removal| removal.candidate.node).collect();
    round.simulate_soft_taints(context, &leaving);
    let all_nodes = context.existing_nodes.iter().map(|existing| existing.id);
    let drains = DrainSimulator::new(context, round.blockers, all_nodes).steered(Steering::by_score(leaving));
    let mut walk = ScoredWalk {
        simulator: StepSimulator::new(context, drains, OtherRemovals::none(context)),
        choice,
        round,
        is_launched: vec![false; choice.launches.len()],
    };
    let turns = removals.into_iter().filter_map(|removal| walk.take_turn(removal, context)).collect();
    context.sim.rollback(before);
    turns
}

struct ScoredWalk<'a, 'r> {
    simulator: StepSimulator,
    choice: &'r Choice<'a>,
    round: &'r Round<'r>,
    /// For each of the choice's launches.
    is_launched: Vec<bool>,
}

impl<'a> ScoredWalk<'a, '_> {
    fn take_turn(&mut self, removal: &ChosenRemoval<'a>, context: &mut PlanningContext) -> Option<Turn<'a>> {
        let before = self.simulator.savepoint(context);
        let mut launches = Vec::new();
        loop {
            let stuck = match self.simulator.drain(context, self.round.blockers, removal.candidate) {
                Ok(_) => return Some(Turn { candidate: removal.candidate, launches }),
                Err(Failure::Unplaced { pod, is_own: true }) => pod,
                Err(_) => break,
            };
            if launches.len() == removal.launches.len() + MAX_EXTRA_LAUNCHES {
                break;
            }
            let Some(launch) = self.launch_for(stuck, removal, context) else { break };
            self.is_launched[launch] = true;
            launches.push(launch);
        }
        self.simulator.rollback(context, before);
        for launch in launches {
            self.is_launched[launch] = false;
        }
        None
    }

    /// Launches one of the choice's nodes that the pod fits, if possible one that the search gave this drain.
    fn launch_for(&mut self, pod: PodId, removal: &ChosenRemoval, context: &mut PlanningContext) -> Option<usize> {
        let all = removal.launches.iter().copied().chain(0..self.choice.launches.len());
        for launch in all.filter(|&launch| !self.is_launched[launch]) {
            let offer = self.round.offers.find(&self.choice.launches[launch].request)?;
            let before = context.sim.checkpoint();
            let node = context.build_node(offer.templates[0]);
            // The pod's predecessor still runs at this point, and may hold its claim.
            let fits = matches!(context.sim.run_node_filters(pod, node), Ok(()) | Err(FilterFailure::ClaimInUse(_)));
            context.sim.rollback(before);
            if fits && self.simulator.launch(context, offer).is_some() {
                return Some(launch);
            }
        }
        None
    }
}

/// Adds the turns to the target. A step begins with a launch, and ends at the first launch by which it has paid. Turns
/// at the end that do not pay are left out.
pub(super) fn cut(turns: Vec<Turn>, choice: &Choice, round: &Round, context: &PlanningContext, target: &mut Target) {
    let mut step = OpenStep::default();
    let mut has_launched = false;
    for Turn { candidate, launches } in turns {
        let name = context.existing_nodes[candidate.node.index()].node.name.clone();
        has_launched |= !launches.is_empty();
        if !has_launched {
            target.deletions.push(name);
            continue;
        }
        let group = &context.groups[candidate.group].spec.name;
        let limit = most_evictions_an_hour(&context.provider_info, group, DisruptionReason::Cheaper);
        let evictions = candidate.evictions.pods.len();
        let is_full =
            step.eviction_limit.into_iter().chain(limit).any(|limit| step.evictions + evictions > limit as usize);
        if is_full || (step.gain > 0.0 && !launches.is_empty()) {
            std::mem::take(&mut step).close(target);
        }
        step.gain += round.gains[&candidate.node].net() - choice.cost_of(launches.iter().copied(), round);
        step.evictions += evictions;
        step.eviction_limit = step.eviction_limit.into_iter().chain(limit).min();
        step.step.add.extend(launches.into_iter().map(|launch| choice.launches[launch].clone()));
        step.step.remove.push(name);
    }
    step.close(target);
}

#[derive(Default)]
struct OpenStep {
    step: TargetStep,
    gain: f64,
    evictions: usize,
    /// A step starts only if the budgets allow all its evictions within the hour.
    eviction_limit: Option<u32>,
}

impl OpenStep {
    fn close(self, target: &mut Target) {
        if self.gain > 0.0 {
            target.steps.push(self.step);
        }
    }
}

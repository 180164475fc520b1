//! Cuts a sequence of drains into steps that each pay.

use super::round::Round;
use super::state::{Target, TargetLaunch, TargetStep};
use crate::context::PlanningContext;
use crate::disruption::most_evictions_an_hour;
use crate::down::Candidate;
use bellows_model::DisruptionReason;

/// A step that pays takes no more drains than this. Those after it are steps of their own, which launch nothing.
const ENOUGH_NODES: usize = 10;

/// One drain, and the nodes to launch just before it.
#[derive(Clone)]
pub(super) struct Turn<'a> {
    pub candidate: Candidate<'a>,
    pub launches: Vec<TargetLaunch>,
}

impl Turn<'_> {
    pub fn saving(&self, round: &Round) -> f64 {
        let offers = self.launches.iter().filter_map(|launch| round.offers.find(&launch.request));
        round.gains[&self.candidate.node].price.unwrap_or(0.0) - offers.map(|offer| offer.price).sum::<f64>()
    }

    pub fn gain(&self, round: &Round) -> f64 {
        let offers = self.launches.iter().filter_map(|launch| round.offers.find(&launch.request));
        round.gains[&self.candidate.node].net() - offers.map(|offer| offer.cost()).sum::<f64>()
    }
}

/// Adds the turns to the target. A step begins with a launch, and ends at the first launch by which it has paid. Turns
/// at the end that do not pay are left out.
pub(super) fn cut(turns: Vec<Turn>, round: &Round, context: &PlanningContext, target: &mut Target) {
    let mut open = OpenStep::default();
    let mut has_launched = false;
    for turn in turns {
        let name = context.existing_nodes[turn.candidate.node.index()].node.name.clone();
        has_launched |= !turn.launches.is_empty();
        if !has_launched {
            target.deletions.push(name);
            continue;
        }
        let group = &context.groups[turn.candidate.group].spec.name;
        let limit = most_evictions_an_hour(&context.provider_info, group, DisruptionReason::Cheaper);
        let evictions = turn.candidate.evictions.pods.len();
        let is_over_budget =
            open.eviction_limit.into_iter().chain(limit).any(|limit| open.evictions + evictions > limit as usize);
        let may_end = !turn.launches.is_empty() || open.step.remove.len() >= ENOUGH_NODES;
        if is_over_budget || (open.gain > 0.0 && may_end) {
            std::mem::take(&mut open).close(target);
        }
        open.gain += turn.gain(round);
        open.evictions += evictions;
        open.eviction_limit = open.eviction_limit.into_iter().chain(limit).min();
        open.step.add.extend(turn.launches);
        open.step.remove.push(name);
    }
    open.close(target);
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

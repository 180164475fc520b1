//! Scale-down under `--consolidate`: chooses the cluster that should be, and the steps that lead there.
//!
//! 1. `gains` says what removing each node is worth, and `offers` what may be launched.
//! 2. When a search is due (`choosing`), the cluster is split into `cells`. Each is described as a problem of numbers
//!    (`cell_problem`), and `search` picks the nodes to remove and to launch.
//! 3. `cutting` puts the drains in order and cuts them into steps that each pay. Those are the [`Target`].
//! 4. Every round simulates the target on the cluster as it is then (`simulation`), and drops what no longer works.
//!    The plan has what is left.

mod cell_problem;
mod cells;
mod choosing;
mod cutting;
mod dimensions;
mod gains;
mod offers;
mod output;
mod round;
mod search;
mod simulation;
mod state;
mod step_simulator;

pub use output::{PlannedLaunch, PlannedReplacement};
pub use state::{ConsolidationState, NodeRequest, StartedReplacement, Target};

pub(crate) use output::describe_step;
pub(crate) use simulation::SimulatedStep;

use crate::UnneededNodes;
use crate::context::PlanningContext;
use crate::down::{Blockers, Candidate, Outcome};
use bellows_model::{Str, Warning};
use round::Round;

pub(crate) struct Consolidation<'a> {
    /// The plan's scale-down, and why each of the other candidates is not in it.
    pub outcome: Outcome<'a>,
    /// What follows that.
    pub steps: Vec<SimulatedStep<'a>>,
    /// For the next round.
    pub target: Target,
}

/// Leaves the simulation as the last step would leave the cluster.
pub(crate) fn consolidate<'a>(
    context: &mut PlanningContext,
    blockers: &'a Blockers,
    candidates: &'a [Candidate<'a>],
    unneeded: &UnneededNodes,
) -> Consolidation<'a> {
    context.warnings.extend(missing_prices(context));
    let round = Round::new(context, blockers, candidates, unneeded);
    // A target is kept without its placements, so only the scores can simulate it again.
    let mut target = if context.mode.place_moved_pods_by_score { unneeded.target.clone() } else { Target::default() };
    let is_eligible =
        |name: &Str| round.candidate(name).is_some_and(|candidate| round.eligible.contains(&candidate.node));
    target.retain_nodes(|name| is_eligible(name) && !context.consolidation.removes(name));
    if !target.has_work() && context.consolidation.replacements.is_empty() {
        target.kept_empty.clear();
    }

    let chosen = choosing::choose(&target, &round, context);
    let has_searched = chosen.is_some();
    let mut target = chosen.unwrap_or(target);
    let simulated = simulation::simulate(&mut target, has_searched, &round, context);
    target.forget_placements();
    Consolidation { outcome: simulated.outcome, steps: simulated.steps, target }
}

fn missing_prices(context: &PlanningContext) -> Option<Warning> {
    let groups = || context.groups.iter().filter(|group| !group.is_proposed()).map(|group| &group.spec);
    let unpriced: Vec<Str> =
        groups().filter(|group| group.price_per_hour.is_none()).map(|group| group.name.clone()).collect();
    if unpriced.is_empty() {
        None
    } else if unpriced.len() == groups().count() {
        Some(Warning::ConsolidationWithoutPrices)
    } else {
        Some(Warning::GroupsNotReplaced(unpriced))
    }
}

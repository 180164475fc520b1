//! Scale-down under `--consolidate`: chooses the cluster that should be, and the steps that lead there.
//!
//! 1. `gains` says what removing each node is worth, `discount` how much of a saving counts, and `offers` what may be
//!    launched.
//! 2. When a search is due (`schedule`), `choosing` splits the cluster into `cells`. Each is described as a problem of
//!    numbers (`cell_problem`), and `search` picks the nodes to remove and to launch.
//! 3. The drains are put in order: by the scheduler's scores in a running cluster (`scored_order`), and as the search
//!    packed the pods in a plan from files (`packed_order`). `cutting` makes steps of them, which are the [`Target`].
//! 4. Every round simulates the target on the cluster as it is then (`simulation`), and the plan has what still works.
//!    Once pods have landed elsewhere than expected, `simulate_or_repair` first rehearses the drains again.

mod cell_problem;
mod cells;
mod choosing;
mod cutting;
mod dimensions;
mod discount;
mod gains;
mod kept;
mod offers;
mod packed_order;
mod round;
mod schedule;
mod scored_order;
mod search;
mod simulation;
mod state;

pub use state::{ConsolidationState, NodeRequest, StartedReplacement, Target};

use crate::UnneededNodes;
use crate::context::PlanningContext;
use crate::down::{Blockers, Candidate, Outcome};
use crate::steps::SimulatedStep;
use bellows_model::{Str, Warning};
use round::Round;
use scored_order::Draft;
use simulation::Simulated;

/// A new target restarts unneeded times, so it has to gain this many times as much as the one that it displaces.
const WORTH_SWITCHING: f64 = 1.1;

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
    let mut round = Round::new(context, blockers, candidates, unneeded);
    // A target is kept without its placements, so only the scores can simulate it again.
    let mut target = if context.mode.place_moved_pods_by_score { unneeded.target.clone() } else { Target::default() };
    target.retain_nodes(|name| round.candidate(name).is_some_and(|candidate| round.is_eligible(candidate.node)));

    let search = schedule::due_search(&target, &round, context);
    if let Some(record) = search {
        target = Target {
            last_search: search,
            rehearsed_for: Some(record.fingerprint),
            ..best_target(target, &mut round, context)
        };
    }
    // An empty node is not kept for pods that are not about to move.
    if !round.can_progress(&target) && context.consolidation.replacements.is_empty() {
        target.kept_empty.clear();
    }
    let simulated = simulate_or_repair(&mut target, search.is_some(), &round, context);
    target.forget_placements();
    Consolidation { outcome: simulated.outcome, steps: simulated.steps, target }
}

/// Nodes that a budget or a backoff holds are searched only if nothing can be done without them. Otherwise they would
/// hold up the steps after their own. The plan then shows what waits.
fn best_target(mut current: Target, round: &mut Round, context: &mut PlanningContext) -> Target {
    let current_gain = simulation::gain_of(&mut current, round, context);
    let (mut found, mut gain) = choosing::choose(round, context);
    if found.has_work() && !round.can_progress(&current) {
        return found;
    }
    if !found.has_work() && round.has_held_nodes() {
        round.searches_held_nodes = true;
        (found, gain) = choosing::choose(round, context);
    }
    if current.has_work() && gain <= current_gain * WORTH_SWITCHING { current } else { found }
}

/// Pods never land quite as simulated, so a drain that worked when it was chosen may come to need a new node, or another
/// one, or none after all. Rehearsing the same drains again finds that, where dropping them would let pods move onto their
/// nodes. No node is added to the target, since that would have to wait for its unneeded time.
fn simulate_or_repair<'a>(
    target: &mut Target,
    has_searched: bool,
    round: &Round<'a>,
    context: &mut PlanningContext,
) -> Simulated<'a> {
    if has_searched || !target.has_work() {
        return simulation::simulate(target, has_searched, round, context);
    }
    // A rehearsal would turn the drains that follow a launching step into deletions, which start at once and take the
    // capacity of its new nodes.
    if context.consolidation.replacements.iter().any(|started| !started.awaited.is_empty()) {
        return simulation::simulate(&mut target.clone(), false, round, context);
    }
    // Rehearsals take time, so they are made once a drain fails, or once a small cluster has changed.
    let fingerprint = Some(schedule::fingerprint(round, context));
    if !scored_order::is_small(context) || target.rehearsed_for == fingerprint {
        let before = context.sim.checkpoint();
        let mut remaining = target.clone();
        let simulated = simulation::simulate(&mut remaining, false, round, context);
        if remaining.node_count() >= target.node_count() {
            *target = remaining;
            return simulated;
        }
        context.sim.rollback(before);
    }
    let mut draft = Draft::of(target, round);
    draft.improve(&draft.drains.clone(), round, context);
    Target { deletions: target.deletions, steps: target.steps, .. } = draft.into_target(round, context);
    target.rehearsed_for = fingerprint;
    simulation::simulate(target, false, round, context)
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

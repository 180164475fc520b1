//! Runs the search over the whole cluster, and turns what it finds into a target.

use super::cell_problem::{CellProblem, describe_cell};
use super::cells::cells;
use super::cutting::cut;
use super::packed_order::order_as_packed;
use super::round::Round;
use super::scored_order::Draft;
use super::search::{Allowance, Answer, search};
use super::simulation::gain_of;
use super::state::Target;
use crate::context::PlanningContext;
use crate::down::OtherRemovals;
use crate::groups::GroupId;

/// The search's rounds for each node, and for the whole cluster. docs/performance.md says how long they take.
const ROUNDS_PER_NODE: usize = 600;
const MAX_ROUNDS: usize = 800_000;
/// If the filters leave less than this share of what the search expected, it has missed something, such as a limit on
/// the cluster's cores. A search that launches nothing may then do better.
const TRUSTED_SHARE: f64 = 0.8;

/// The best target that the search finds, and what it gains an hour.
pub(super) fn choose<'a>(round: &'a Round<'a>, context: &mut PlanningContext) -> (Target, f64) {
    let (mut target, expected) = search_cluster(round.offers.total_launches, round, context);
    let gain = gain_of(&mut target, round, context);
    if gain >= expected * TRUSTED_SHARE || round.offers.available().next().is_none() {
        return (target, gain);
    }
    let (mut deleting, _) = search_cluster(0, round, context);
    let deleting_gain = gain_of(&mut deleting, round, context);
    if deleting_gain > gain { (deleting, deleting_gain) } else { (target, gain) }
}

/// Returns the target, and what it would gain if the search's simplifications all held.
fn search_cluster<'a>(total_launches: u32, round: &'a Round<'a>, context: &mut PlanningContext) -> (Target, f64) {
    let remaining = OtherRemovals::none(context).remaining;
    let mut allowance = Allowance {
        removals: GroupId::all(context.groups.len()).map(|group| remaining.above_min_size(context, group)).collect(),
        launches: round.offers.launches_by_group.clone(),
        total_launches,
    };
    let rounds_per_node = ROUNDS_PER_NODE.min(MAX_ROUNDS / context.existing_nodes.len().max(1));
    let is_by_score = context.mode.place_moved_pods_by_score;

    let mut target = Target::default();
    let mut draft = Draft::default();
    let mut expected_gain = 0.0;
    for nodes in cells(context).iter().filter(|nodes| nodes.iter().any(|&node| round.is_searched(node))) {
        let cell = describe_cell(nodes, allowance, round, context);
        let answer = search(&cell.problem, rounds_per_node * nodes.len());
        if is_by_score {
            add_to_draft(&answer, &cell, round, context, &mut draft);
        } else {
            let turns = order_as_packed(&answer, &cell, round, context, &mut target);
            cut(turns, round, context, &mut target);
        }
        expected_gain += answer.gain;
        allowance = answer.allowance;
    }
    if is_by_score {
        draft.sort(context);
        draft.improve(round, context);
        target = draft.into_target(round, context);
    }
    target.keep_other_empty_nodes(round, context);
    (target, expected_gain)
}

fn add_to_draft<'a>(
    answer: &Answer,
    cell: &CellProblem<'a>,
    round: &Round<'a>,
    context: &PlanningContext,
    draft: &mut Draft<'a>,
) {
    let names = answer.removed.iter().map(|&node| &context.sim.node(cell.nodes[node]).name);
    draft.drains.extend(round.candidates_named(names));
    draft.launches.extend(answer.launched.iter().map(|&offer| cell.offers[offer]));
}

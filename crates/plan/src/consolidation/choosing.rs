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
/// An answer that the scheduler has to carry out gains little from tight packing, and its rehearsals take time too.
const ROUNDS_PER_NODE_BY_SCORE: usize = 350;
/// Each attempt has to be rehearsed, so a larger cluster gets fewer.
const MAX_ATTEMPTS: usize = 10;
const NODES_FOR_ALL_ATTEMPTS: usize = 1000;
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
    let (mut target, expected_gain) = if context.mode.place_moved_pods_by_score {
        search_for_scheduler(total_launches, round, context)
    } else {
        search_for_packing(total_launches, round, context)
    };
    target.keep_other_empty_nodes(round, context);
    (target, expected_gain)
}

fn search_for_packing<'a>(total_launches: u32, round: &'a Round<'a>, context: &mut PlanningContext) -> (Target, f64) {
    let mut target = Target::default();
    let mut expected_gain = 0.0;
    for (cell, answer) in search_cells(Attempt::ONLY, total_launches, round, context) {
        let turns = order_as_packed(&answer, &cell, round, context, &mut target);
        cut(turns, round, context, &mut target);
        expected_gain += answer.gain;
    }
    (target, expected_gain)
}

/// The scheduler does not pack as the search does, so the tightest answer is not the one that ends cheapest. Several
/// short searches are made instead, and the one whose drains rehearse best is kept.
fn search_for_scheduler<'a>(total_launches: u32, round: &'a Round<'a>, context: &mut PlanningContext) -> (Target, f64) {
    let attempts = (NODES_FOR_ALL_ATTEMPTS / context.existing_nodes.len().max(1)).clamp(1, MAX_ATTEMPTS);
    let mut best = Draft::default();
    let (mut best_gain, mut expected_gain) = (f64::NEG_INFINITY, 0.0);
    for number in 0..attempts {
        let answers = search_cells(Attempt { number, of: attempts }, total_launches, round, context);
        let mut draft = Draft::default();
        for (cell, answer) in &answers {
            add_to_draft(answer, cell, round, context, &mut draft);
        }
        draft.sort(context);
        let gain = draft.gain(round, context);
        if gain > best_gain {
            (best, best_gain) = (draft, gain);
            expected_gain = answers.iter().map(|(_, answer)| answer.gain).sum();
        }
    }
    best.improve(&round.searched().collect::<Vec<_>>(), round, context);
    (best.into_target(round, context), expected_gain)
}

/// One of several searches that share the rounds. Each has other random numbers, and leaves more headroom than the last.
#[derive(Clone, Copy)]
struct Attempt {
    number: usize,
    of: usize,
}

impl Attempt {
    const ONLY: Self = Self { number: 0, of: 1 };
}

fn search_cells<'a>(
    attempt: Attempt,
    total_launches: u32,
    round: &'a Round<'a>,
    context: &mut PlanningContext,
) -> Vec<(CellProblem<'a>, Answer)> {
    let remaining = OtherRemovals::none(context).remaining;
    let mut allowance = Allowance {
        removals: GroupId::all(context.groups.len()).map(|group| remaining.above_min_size(context, group)).collect(),
        launches: round.offers.launches_by_group.clone(),
        total_launches,
    };
    let wanted = if context.mode.place_moved_pods_by_score { ROUNDS_PER_NODE_BY_SCORE } else { ROUNDS_PER_NODE };
    let rounds_per_node = wanted.min(MAX_ROUNDS / context.existing_nodes.len().max(1));
    let mut answers = Vec::new();
    let mut cells = cells(context);
    cells.retain(|nodes| nodes.iter().any(|&node| round.is_searched(node)));
    let mut discount = round.discount;
    for (position, nodes) in cells.iter().enumerate() {
        let mut cell = describe_cell(nodes, allowance, round, context);
        // What a cell does not use of its share is left for the later ones.
        let nodes_left: usize = cells[position..].iter().map(Vec::len).sum();
        cell.problem.discount = discount.for_share(nodes.len() as f64 / nodes_left as f64);
        cell.problem.leave_headroom(attempt.number as f64 / attempt.of as f64);
        let answer = search(&cell.problem, rounds_per_node * nodes.len() / attempt.of, attempt.number as u64);
        allowance = answer.allowance.clone();
        discount = discount.after(answer.saving);
        answers.push((cell, answer));
    }
    answers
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

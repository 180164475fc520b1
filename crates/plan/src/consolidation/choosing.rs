//! Decides when to search, and turns what the search finds into a target.

use super::cell_problem::{CellProblem, describe_cell};
use super::cells::cells;
use super::cutting::{Choice, ChosenRemoval, cut, order_by_cost, order_by_score};
use super::gains::Gains;
use super::round::Round;
use super::search::{Allowance, Answer, Destination, search};
use super::simulation::gain_of;
use super::state::{SearchRecord, Target, TargetLaunch};
use crate::context::PlanningContext;
use crate::down::{OtherRemovals, must_evict};
use crate::groups::GroupId;
use bellows_fit::NodeId;
use bellows_model::{LaunchPurpose, elapsed};
use rustc_hash::FxHasher;
use std::hash::{Hash, Hasher};
use std::time::Duration;

/// The search's rounds for each node, and for the whole cluster. docs/performance.md says how long they take.
const ROUNDS_PER_NODE: usize = 400;
const MAX_ROUNDS: usize = 1_000_000;
/// Searches are at least this far apart, or `--consolidate-after` if that is shorter.
const SEARCH_INTERVAL: Duration = Duration::from_mins(1);
/// In a large cluster they are further apart, so that they take about a tenth of a core at most.
const SEARCH_INTERVAL_PER_NODE: Duration = Duration::from_millis(30);
/// After this long there is a search even if nothing seems to have changed, or the target has steps that are held.
const REFRESH_INTERVAL: Duration = Duration::from_mins(30);
/// A new target restarts unneeded times, so it has to gain this many times as much as the one that it displaces.
const WORTH_SWITCHING: f64 = 1.1;

/// The target that a search gives, if one is due.
pub(super) fn choose(current: &Target, round: &Round, context: &mut PlanningContext) -> Option<Target> {
    let record = SearchRecord { at: context.now, fingerprint: fingerprint(round, context) };
    if is_moving_pods(context) || !is_due(current, record, context) {
        return None;
    }
    let mut best = current.clone();
    let mut best_gain = gain_of(&mut best, round, context) * WORTH_SWITCHING;
    for variant in variants(context) {
        let (mut target, expected_gain) = search_cluster(variant, round, context);
        let gain = gain_of(&mut target, round, context);
        if std::env::var("DEBUG").is_ok() {
            eprintln!("{variant:?} expected {expected_gain:.3} got {gain:.3}");
        }
        if gain > best_gain || !best.has_work() {
            best = target;
            best_gain = gain;
        }
        if gain >= expected_gain * 0.98 {
            break;
        }
    }
    Some(Target { last_search: Some(record), ..best })
}

/// A search in the middle of a drain, or while the moved pods are young, would leave out the nodes concerned.
fn is_moving_pods(context: &PlanningContext) -> bool {
    let has_pods_to_evict = |name: &str| {
        context.snapshot.pods_on(name).iter().any(|pod| pod.deletion.is_none() && must_evict(pod, context.now))
    };
    !context.consolidation.replacements.is_empty()
        || !context.consolidation.evicted_workloads.is_empty()
        || context.launches.iter().any(|launch| launch.purpose == LaunchPurpose::Replacement && launch.is_upcoming())
        || context.existing_nodes.iter().any(|existing| existing.draining && has_pods_to_evict(&existing.node.name))
}

fn is_due(current: &Target, now: SearchRecord, context: &PlanningContext) -> bool {
    let Some(last) = current.last_search else { return true };
    let since = elapsed(last.at, now.at);
    let interval = SEARCH_INTERVAL
        .min(context.options.consolidation.quiet_time)
        .max(SEARCH_INTERVAL_PER_NODE * context.existing_nodes.len() as u32);
    since >= REFRESH_INTERVAL || (since >= interval && !current.has_work() && last.fingerprint != now.fingerprint)
}

/// It has 32 bits so that it survives JSON.
fn fingerprint(round: &Round, context: &PlanningContext) -> u32 {
    let mut hasher = FxHasher::default();
    for existing in &context.existing_nodes {
        (&existing.node.name, existing.phase, existing.node.cordoned, context.sim.free(existing.id)).hash(&mut hasher);
        round.eligible.contains(&existing.id).then(|| round.gains[&existing.id].net().to_bits()).hash(&mut hasher);
    }
    for offer in round.offers.available() {
        (&offer.request.group, &offer.request.zone, offer.price.to_bits()).hash(&mut hasher);
    }
    round.offers.launches_by_group.hash(&mut hasher);
    hasher.finish() as u32
}

/// One way to search.
#[derive(Clone, Copy, Debug)]
struct Variant {
    may_launch: bool,
    /// The percentage of each node's CPU and memory that is left out, since the scheduler packs less tightly.
    margin: i64,
}

/// The later ones are tried only if the simulation loses a part of what the first promised.
fn variants(context: &PlanningContext) -> Vec<Variant> {
    if let Ok(list) = std::env::var("MARGINS") {
        return list.split(',').map(|m| Variant { may_launch: m != "d", margin: m.parse().unwrap_or(0) }).collect();
    }
    vec![Variant { may_launch: true, margin: 0 }, Variant { may_launch: false, margin: 0 }]
}

/// Returns the target, and what it would gain if the search's simplifications all held.
fn search_cluster(variant: Variant, round: &Round, context: &mut PlanningContext) -> (Target, f64) {
    let remaining = OtherRemovals::none(context).remaining;
    let mut allowance = Allowance {
        removals: GroupId::all(context.groups.len()).map(|group| remaining.above_min_size(context, group)).collect(),
        launches: round.offers.launches_by_group.clone(),
        total_launches: if variant.may_launch { round.offers.total_launches } else { 0 },
    };
    let gains: Gains = round.eligible.iter().map(|node| (*node, round.gains[node])).collect();
    let rounds_per_node = std::env::var("ROUNDS")
        .ok()
        .and_then(|r| r.parse().ok())
        .unwrap_or(ROUNDS_PER_NODE)
        .min(MAX_ROUNDS / context.existing_nodes.len().max(1));

    let mut target = Target::default();
    let mut expected_gain = 0.0;
    let mut whole = Choice::default();
    for cell in cells(context).iter().filter(|cell| cell.iter().any(|node| gains.contains_key(node))) {
        let mut described = describe_cell(context, round.blockers, cell, &gains, &round.offers, allowance);
        if variant.margin > 0 {
            for (node, id) in described.problem.nodes.iter_mut().zip(cell) {
                let whole = &context.sim.node(*id).allocatable;
                node.free.0[0] = (node.free.0[0] - (whole.cpu * variant.margin / 100) as i32).max(0);
                node.free.0[1] = (node.free.0[1] - ((whole.memory >> 20) * variant.margin / 100) as i32).max(0);
            }
            for offer in &mut described.problem.offers {
                for d in 0..2 {
                    offer.free.0[d] -= (offer.free.0[d] as i64 * variant.margin / 100) as i32;
                }
            }
        }
        let answer = search(&described.problem, rounds_per_node * cell.len());
        expected_gain += answer.gain;
        if context.mode.place_moved_pods_by_score {
            add_to_choice(&answer, &described, cell, round, context, &mut whole, &mut target);
        } else {
            // No step spans two cells.
            let mut choice = Choice::default();
            add_to_choice(&answer, &described, cell, round, context, &mut choice, &mut target);
            cut(order_by_cost(&choice, round), &choice, round, context, &mut target);
        }
        allowance = answer.allowance;
    }
    if context.mode.place_moved_pods_by_score {
        let turns = order_by_score(&whole, round, context);
        cut(turns, &whole, round, context, &mut target);
    }
    (target, expected_gain)
}

/// Also notes in the target where the answer puts pods on existing nodes.
fn add_to_choice<'a>(
    answer: &Answer,
    described: &CellProblem,
    cell: &[NodeId],
    round: &Round<'a>,
    context: &PlanningContext,
    choice: &mut Choice<'a>,
    target: &mut Target,
) {
    let name_of = |node: usize| &context.existing_nodes[cell[node].index()].node.name;
    let first_launch = choice.launches.len();
    for &offer in &answer.launched {
        choice.launches.push(TargetLaunch { request: described.offers[offer].request.clone(), pods: Vec::new() });
    }
    for &node in &answer.removed {
        let mut launches = Vec::new();
        for pod in described.problem.nodes[node].pods.clone() {
            let key = context.sim.pod(described.pods[pod]).key.clone();
            match answer.destinations[pod] {
                Some(Destination::Launched(launch)) => {
                    choice.launches[first_launch + launch].pods.push(key);
                    if !launches.contains(&(first_launch + launch)) {
                        launches.push(first_launch + launch);
                    }
                }
                Some(Destination::Existing(other)) => {
                    if !context.runs_workload(cell[other]) {
                        target.kept_empty.insert(name_of(other).clone());
                    }
                    target.placements.insert(key, cell[other]);
                }
                None => {}
            }
        }
        choice.removals.extend(round.candidate(name_of(node)).map(|candidate| ChosenRemoval { candidate, launches }));
    }
}

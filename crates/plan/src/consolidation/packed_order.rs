//! Puts a search's drains in order for pods that land where the search put them, as a plan from files assumes.

use super::cell_problem::CellProblem;
use super::cutting::Turn;
use super::round::Round;
use super::search::{Answer, Destination};
use super::state::{Target, TargetLaunch};
use crate::context::PlanningContext;
use crate::down::Candidate;
use std::collections::BTreeSet;

/// Next comes the drain that needs the least spent on new nodes, so that a step pays after few of them. Where the answer
/// puts pods on existing nodes is noted in `target`.
pub(super) fn order_as_packed<'a>(
    answer: &Answer,
    cell: &CellProblem,
    round: &Round<'a>,
    context: &PlanningContext,
    target: &mut Target,
) -> Vec<Turn<'a>> {
    let launch = |&offer: &usize| Some(TargetLaunch { request: cell.offers[offer].request.clone(), pods: Vec::new() });
    // An entry is taken once a turn has launched it.
    let mut launches: Vec<Option<TargetLaunch>> = answer.launched.iter().map(launch).collect();
    // Each with the launches that take its pods.
    let mut drains: Vec<(Candidate, BTreeSet<usize>)> = Vec::new();
    for &node in &answer.removed {
        let mut needed = BTreeSet::new();
        for pod in cell.problem.nodes[node].pods.clone() {
            let key = context.sim.pod(cell.pods[pod]).key.clone();
            match answer.destinations[pod] {
                Some(Destination::Existing(other)) => target.placements.extend([(key, cell.nodes[other])]),
                Some(Destination::Launched(position)) => {
                    needed.insert(position);
                    if let Some(launch) = &mut launches[position] {
                        launch.pods.push(key);
                    }
                }
                None => {}
            }
        }
        drains.extend(round.candidate(&context.sim.node(cell.nodes[node]).name).map(|candidate| (candidate, needed)));
    }

    let mut turns = Vec::new();
    loop {
        let cost = |drain: usize| -> f64 {
            let unpaid = drains[drain].1.iter().filter(|&&position| launches[position].is_some());
            unpaid.map(|&position| cell.offers[answer.launched[position]].price).fold(0.0, |sum, price| sum + price)
        };
        let Some(cheapest) = (0..drains.len()).min_by(|&a, &b| cost(a).total_cmp(&cost(b))) else { return turns };
        let (candidate, needed) = drains.remove(cheapest);
        turns.push(Turn {
            candidate,
            launches: needed.into_iter().filter_map(|position| launches[position].take()).collect(),
        });
    }
}

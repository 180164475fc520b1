//! What a packing strategy returns, and the one comparison between packings.

use super::expanders::{compare_costs, expander_chain, waste};
use super::sim_node::FutureNode;
use super::state::PackingState;
use super::zero_or_max::nodes_to_fill;
use crate::Expander;
use bellows_fit::{NodeId, PodId};
use bellows_model::Resources;
use std::cmp::Ordering;

/// The nodes to add for some pods, and where those pods go.
#[derive(Debug, Default)]
pub(crate) struct Packing {
    pub layout: Layout,
    score: PackingScore,
}

/// A packing in a form that can be set up again.
#[derive(Debug, Default)]
pub(crate) struct Layout {
    /// Sorted by id.
    pub nodes: Vec<FutureNode>,
    /// In an order that the scheduler could follow once all the nodes exist. Each is on one of `nodes`, or on a node
    /// that was in the simulation before them.
    pub placements: Vec<PodPlacement>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct PodPlacement {
    pub pod: PodId,
    pub node: NodeId,
}

/// Lower is better, and earlier entries count for more.
#[derive(Debug, Default)]
struct PackingScore {
    /// The priorities of the pods that have no node, highest first.
    unplaced_priorities: Vec<i32>,
    /// One for each expander of the chain.
    costs: Vec<f64>,
}

impl Packing {
    /// The packing that the state holds now.
    pub(super) fn of(state: &PackingState) -> Self {
        let mut unplaced_priorities = Vec::new();
        for unplaced in state.unplaced_groups() {
            unplaced_priorities.extend(std::iter::repeat_n(unplaced.pod_group.shape.priority, unplaced.count));
        }
        unplaced_priorities.sort_by(|a, b| b.cmp(a));
        let costs = expander_chain(state.context()).map(|expander| packing_cost(state, expander)).collect();
        Self { layout: state.layout(), score: PackingScore { unplaced_priorities, costs } }
    }

    /// Placing pods comes first, by priority. Then the expanders decide in turn.
    pub(super) fn is_better_than(&self, other: &Self) -> bool {
        let by_pods = self.score.unplaced_priorities.cmp(&other.score.unplaced_priorities);
        let by_costs = self.score.costs.iter().zip(&other.score.costs).map(|(&a, &b)| compare_costs(a, b));
        by_costs.fold(by_pods, Ordering::then).is_lt()
    }
}

/// One expander's view of all the planned nodes together.
fn packing_cost(state: &PackingState, expander: Expander) -> f64 {
    let context = state.context();
    let to_fill = nodes_to_fill(state).into_iter();
    let empty: Vec<_> = to_fill.flat_map(|(template, count)| std::iter::repeat_n(template, count as usize)).collect();
    let templates = state.planned().iter().map(|node| node.template).chain(empty.iter().copied());
    let groups = templates.map(|template| context.template_nodes[template].group);
    match expander {
        Expander::LeastWaste => {
            let mut requests = Resources::default();
            let mut capacity = Resources::default();
            for node in state.planned() {
                capacity.add(&context.sim.node(node.id).capacity);
                for pod in context.sim.placed_on(node.id) {
                    requests.add(&context.sim.pod(pod).shape.requests);
                }
            }
            for &template in &empty {
                capacity.add(&context.template_nodes[template].node_spec.node.capacity);
            }
            waste(&requests, &capacity)
        }
        Expander::Price => groups.map(|group| context.groups[group].ranking_price.unwrap_or(f64::INFINITY)).sum(),
        Expander::LeastNodes => (state.planned().len() + empty.len()) as f64,
        Expander::Priority => groups.map(|group| state.problem().ranking.priority_cost(group)).fold(f64::MIN, f64::max),
        // These choose between groups, and have no view of a whole packing.
        Expander::MostPods | Expander::Random => 0.0,
    }
}

//! The cutting-stock strategy, which chooses the nodes for all the pods at once.
//!
//! Pods of similar size are one *item type*, and templates that hold them alike are one *bin type*. A *pattern* says
//! how many items of each type share one bin, and a *cover* is a list of patterns that together hold every item. The
//! search for the cheapest cover (`columns`) sees only sizes, so it merely proposes. Every placement still has to pass
//! the filters, and the greedy strategy takes the pods that are left.

mod average_pod;
mod batches;
mod columns;
mod cover_nodes;
mod item_types;
mod knapsack;
mod lower_bound;
mod objective;
mod simplex;

use super::greedy;
use super::ids::{ItemTypeId, TemplateId};
use super::packing::Packing;
use super::state::{PackingCheckpoint, PackingState};
use super::tuning::TUNING;
use columns::{BinType, cheapest_cover};
use item_types::ItemType;
use objective::Objective;

pub(super) struct Proposal {
    pub packing: Packing,
    pub standing: Standing,
    /// By template, in the measure that the search minimised.
    template_costs: Vec<f64>,
    /// In the same measure. Zero unless the standing is above [`Standing::Ordinary`].
    lower_bound: f64,
}

/// What is known in a proposal's favour, beyond its score.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Ordinary,
    /// The model fitted the pods, and there are so many nodes that another packing is unlikely to be better.
    Large,
    /// The model fitted the pods, and the nodes were chosen for a burst. A packing that is a little cheaper on paper
    /// would cost more once the scheduler had placed the pods its own way.
    Burst,
}

impl Proposal {
    /// False only if no packing of the same pods can be far cheaper.
    pub fn may_be_far_worse(&self) -> bool {
        self.cost(&self.packing) > self.lower_bound * TUNING.wide_margin
    }

    pub fn is_far_worse_than(&self, other: &Packing) -> bool {
        other.is_better_than(&self.packing) && self.cost(&self.packing) > self.cost(other) * TUNING.wide_margin
    }

    fn cost(&self, packing: &Packing) -> f64 {
        packing.layout.nodes.iter().map(|node| self.template_costs[node.template]).sum()
    }
}

/// Packs from `start`, which the state must be at, and leaves the result in the state. `None` if the search plans no
/// node, as where the expanders or the pods' rules cannot be expressed as costs and sizes.
pub(super) fn pack(state: &mut PackingState, start: &PackingCheckpoint) -> Option<Proposal> {
    let objective = Objective::of(state.context())?;
    let template_costs = objective.template_costs(state);
    let could_be_planned: Vec<bool> = state.context().template_ids().map(|template| state.may_plan(template)).collect();

    let first_search = search(state, objective)?;
    if first_search.made_progress {
        for _ in 1..TUNING.max_searches {
            if search(state, objective).is_none_or(|outcome| !outcome.made_progress) {
                break;
            }
        }
    }
    if state.planned().is_empty() {
        return None;
    }

    // Pods that no strategy could have helped say nothing about this one.
    let left_helpable_pods = state
        .unplaced_groups()
        .any(|unplaced| unplaced.pod_group.fitting_templates().any(|template| could_be_planned[template]));
    let packing = greedy::complete(state, start, None);
    let standing = if left_helpable_pods || !first_search.is_confirmed_by_simulation {
        Standing::Ordinary
    } else if first_search.is_for_burst {
        Standing::Burst
    } else if packing.layout.nodes.len() >= TUNING.large_scale_up_nodes {
        Standing::Large
    } else {
        Standing::Ordinary
    };

    let mut lower_bound = 0.0;
    if standing != Standing::Ordinary {
        let context = state.context();
        let is_usable = |template: TemplateId| could_be_planned[template] && objective.knows_cost(context, template);
        let usable: Vec<bool> = context.template_ids().map(is_usable).collect();
        lower_bound = lower_bound::cost_lower_bound(state, &template_costs, &usable);
    }
    Some(Proposal { packing, standing, template_costs, lower_bound })
}

struct SearchOutcome {
    made_progress: bool,
    /// Some pods were limited to the templates that suit the average pod.
    is_for_burst: bool,
    /// Nearly all the pods that the search was given could be placed as it proposed.
    is_confirmed_by_simulation: bool,
}

/// Finds one cover for the unplaced pods, and plans and fills its nodes. `None` if the model can take none of the pods.
fn search(state: &mut PackingState, objective: Objective) -> Option<SearchOutcome> {
    let template_costs = objective.template_costs(state);
    let mut batches = batches::pod_batches(state, objective);
    let is_for_burst = average_pod::narrow_for_burst(state, &template_costs, &mut batches);
    let item_types = item_types::item_types(state, batches);
    if item_types.is_empty() {
        return None;
    }
    let demand: Vec<u32> = item_types.iter().map(|item_type| item_type.demand).collect();
    let cover = cheapest_cover(&bin_types(state, &item_types, &template_costs), &demand);
    let placements = cover_nodes::plan_cover(state, cover, &item_types);

    let unplaced_before = state.unplaced_count();
    state.replay(&placements);
    let confirmed = (unplaced_before - state.unplaced_count()) as f64;
    let searched_for = f64::from(demand.iter().sum::<u32>());
    state.place_on_free_capacity();
    Some(SearchOutcome {
        made_progress: state.unplaced_count() < unplaced_before,
        is_for_burst,
        is_confirmed_by_simulation: confirmed > searched_for * TUNING.min_confirmed_fraction,
    })
}

/// The templates that hold some item type, cheapest first. Of those that hold every item type alike, only the cheapest
/// is listed.
fn bin_types(state: &PackingState, item_types: &[ItemType], template_costs: &[f64]) -> Vec<BinType> {
    let mut by_template: Vec<BinType> =
        template_costs.iter().map(|&cost| BinType { cost, items: Vec::new() }).collect();
    for id in ItemTypeId::all(item_types.len()) {
        for &template in item_types[id].templates() {
            by_template[template].items.push(item_types[id].item_on(id, &state.context().template_nodes[template]));
        }
    }
    by_template.sort_by(|a, b| a.cost.total_cmp(&b.cost));
    let mut distinct: Vec<BinType> = Vec::new();
    for bin_type in by_template {
        if !bin_type.items.is_empty() && distinct.iter().all(|cheaper| cheaper.items != bin_type.items) {
            distinct.push(bin_type);
        }
    }
    distinct
}

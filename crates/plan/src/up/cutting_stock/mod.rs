//! The cutting-stock strategy, which chooses the nodes for all the pods at once.
//!
//! Pods of similar size are one *item type*, and templates that hold them alike are one *bin type*. A *pattern* says how
//! many items of each type share one bin, and a *cover* is a list of patterns that together hold every item. The search
//! for the cheapest cover (`columns`) sees only sizes, so it merely proposes. Every placement still has to pass the
//! filters, and the greedy strategy takes the pods that are left.

mod average_pod;
mod batches;
mod columns;
mod cover_nodes;
mod item_types;
mod knapsack;
mod objective;
mod simplex;

use super::greedy;
use super::ids::ItemTypeId;
use super::packing::Packing;
use super::state::{PackingCheckpoint, PackingState};
use super::tuning::TUNING;
use average_pod::AveragePodCosts;
use columns::{BinType, cheapest_cover};
use item_types::ItemType;
use objective::Objective;

pub(super) struct Proposal {
    pub packing: Packing,
    /// Whether it is to be used without being compared with the greedy packing.
    pub is_trusted: bool,
}

/// Packs from `start`, which the state must be at, and leaves the result in the state. `None` if the search plans no
/// node, as where the expanders or the pods' rules cannot be expressed as costs and sizes.
pub(super) fn pack(state: &mut PackingState, start: &PackingCheckpoint) -> Option<Proposal> {
    let objective = Objective::of(state.context())?;
    let is_burst = state.context().mode.expect_scheduler_to_repack && state.problem().pods().len() >= TUNING.burst_pods;
    let mut is_confirmed_by_simulation = false;
    for search in 0..TUNING.max_searches {
        let unplaced_before = state.unplaced_count();
        let costs = objective.template_costs(state);
        let mut batches = batches::pod_batches(state, objective);
        if is_burst {
            AveragePodCosts::new(state, &costs).narrow(&mut batches);
        }
        let item_types = item_types::item_types(state, batches);
        if item_types.is_empty() {
            break;
        }
        let demand: Vec<u32> = item_types.iter().map(|item_type| item_type.demand).collect();
        let cover = cheapest_cover(&bin_types(state, &item_types, &costs), &demand);
        let placements = cover_nodes::plan_cover(state, cover, &item_types);
        state.replay(&placements);
        if search == 0 {
            let placed = unplaced_before - state.unplaced_count();
            is_confirmed_by_simulation = placed as f64 > unplaced_before as f64 * TUNING.min_confirmed_fraction;
        }
        state.place_on_free_capacity();
        if state.unplaced_count() == unplaced_before {
            break;
        }
    }
    if state.planned().is_empty() {
        return None;
    }

    let is_complete = state.unplaced_groups().all(|unplaced| !unplaced.pod_group.fits_some_template());
    let packing = greedy::complete(state, start, None);
    // In a burst, a packing that is cheaper on paper costs more once the scheduler has placed the pods its own way.
    let is_preferred = is_burst || packing.layout.nodes.len() >= TUNING.large_scale_up_nodes;
    Some(Proposal { packing, is_trusted: is_confirmed_by_simulation && is_complete && is_preferred })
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

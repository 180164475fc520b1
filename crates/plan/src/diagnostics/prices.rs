//! What a plan's scale-up costs, what its scale-down saves, and what the nodes cost that blockers keep.

use crate::cluster_price::cluster_price;
use crate::context::PlanningContext;
use crate::down::{Blockers, KeptNode};
use bellows_model::{BlockerCost, Plan, Prices, Str, UnremovableReason, total_price};
use std::collections::{BTreeMap, BTreeSet};

/// `None` where no group has a price.
pub(crate) fn price_plan(
    plan: &Plan,
    context: &PlanningContext,
    blockers: &Blockers,
    kept: &[KeptNode],
) -> Option<Prices> {
    let groups = context.groups.iter().map(|group| &group.spec);
    let prices: BTreeMap<&Str, f64> = groups.filter_map(|group| Some((&group.name, group.price_per_hour?))).collect();
    if prices.is_empty() {
        return None;
    }
    // Both give the group of each node.
    let launched = plan.scale_up.iter().flat_map(|entry| std::iter::repeat_n(&entry.node_group, entry.nodes.len()));
    let removed = plan.scale_down.iter().map(|entry| &entry.node_group);
    let unpriced: BTreeSet<&Str> =
        launched.clone().chain(removed.clone()).filter(|group| !prices.contains_key(group)).collect();
    let cluster = cluster_price(context);
    Some(Prices {
        scale_up_per_hour: total_price(launched.filter_map(|group| prices.get(group).copied())),
        scale_down_per_hour: total_price(removed.filter_map(|group| prices.get(group).copied())),
        blockers: blocker_costs(context, blockers, kept),
        unpriced_groups: unpriced.into_iter().cloned().collect(),
        replace_per_hour: total_price(plan.replace.iter().map(|entry| entry.saves_per_hour)),
        cluster_per_hour: cluster.actual,
        lower_bound_per_hour: cluster.lower_bound,
    })
}

/// The most costly first. An idle node counts only toward the blocker that the plan names, so the costs add up.
fn blocker_costs(context: &PlanningContext, blockers: &Blockers, kept: &[KeptNode]) -> Vec<BlockerCost> {
    let mut by_blocker: BTreeMap<(UnremovableReason, String), BlockerCost> = BTreeMap::new();
    for KeptNode { node, cause } in kept {
        let code = cause.code();
        let existing = &context.existing_nodes[node.index()];
        let Some(membership) = &existing.membership else { continue };
        let Some(price) = context.groups[membership.group].spec.price_per_hour else { continue };
        if !is_waste(code)
            || blockers.utilization(context, existing).is_some_and(|utilization| utilization.is_above_threshold())
        {
            continue;
        }
        let blocker = cause.subject(&existing.node.name);
        let cost = by_blocker.entry((code, blocker.clone())).or_insert_with(|| BlockerCost {
            code,
            blocker,
            nodes: Vec::new(),
            price_per_hour: 0.0,
        });
        cost.nodes.push(existing.node.name.clone());
        cost.price_per_hour += price;
    }
    let mut costs: Vec<BlockerCost> = by_blocker.into_values().collect();
    for cost in &mut costs {
        cost.price_per_hour = total_price([cost.price_per_hour]);
    }
    costs.sort_by(|a, b| b.price_per_hour.total_cmp(&a.price_per_hour));
    costs
}

/// False where pods need the node, it is not Bellows' to remove, or it stays only for a while.
fn is_waste(code: UnremovableReason) -> bool {
    use UnremovableReason::*;
    !matches!(
        code,
        NotManaged
            | Starting
            | InFlightPod
            | Utilization
            | RecentlyChanged
            | NoPlaceToMove
            | NeededAsTarget
            | Postponed
            | Replaced
    )
}

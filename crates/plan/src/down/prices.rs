//! Puts prices on a plan.

use super::blockers;
use super::budgets::{Budgets, Charges};
use super::utilization::utilization;
use crate::context::PlanningContext;
use bellows_model::{BlockerCost, Plan, Prices, Str, UnremovableReason, total_price};
use std::collections::{BTreeMap, BTreeSet};

pub(super) fn of(plan: &Plan, context: &PlanningContext) -> Option<Prices> {
    let specs = context.groups.iter().map(|group| &group.spec);
    let prices: BTreeMap<&Str, f64> = specs.filter_map(|it| Some((&it.name, it.price_per_hour?))).collect();
    if prices.is_empty() {
        return None;
    }
    let bought = plan.scale_up.iter().flat_map(|it| it.nodes.iter().map(|_| &it.node_group));
    let removed = plan.scale_down.iter().map(|it| &it.node_group);
    let unpriced: BTreeSet<&Str> =
        bought.clone().chain(removed.clone()).filter(|it| !prices.contains_key(it)).collect();
    Some(Prices {
        scale_up_per_hour: total_price(bought.filter_map(|group| prices.get(group).copied())),
        scale_down_per_hour: total_price(removed.filter_map(|group| prices.get(group).copied())),
        blockers: blocker_costs(plan, context),
        unpriced_groups: unpriced.into_iter().cloned().collect(),
    })
}

/// Each idle node is put down to the blocker that the plan names, so the costs can be added up.
fn blocker_costs(plan: &Plan, context: &PlanningContext) -> Vec<BlockerCost> {
    use UnremovableReason::{InFlightPod, NeededAsTarget, NoPlaceToMove, NotManaged, Starting, Utilization};
    let budgets = Budgets::new(&context.snapshot);
    let mut costs: BTreeMap<(UnremovableReason, String), (Vec<Str>, f64)> = BTreeMap::new();
    let is_needed =
        |code| matches!(code, NotManaged | Starting | InFlightPod | Utilization | NoPlaceToMove | NeededAsTarget);
    for kept in plan.kept.iter().filter(|kept| !is_needed(kept.code)) {
        let existing = &context.existing_nodes[context.node_ids[&kept.node].index()];
        let Some(group) = existing.membership.as_ref().map(|it| &context.groups[it.group].spec) else { continue };
        let is_idle = || utilization(&existing.node, context.rules_for_node(existing)).is_ok();
        let Some(price) = group.price_per_hour.filter(|_| is_idle()) else { continue };
        let named = || {
            // With every budget used up, those that other removals exhaust are found too.
            let pods = context.snapshot.pods_on(&kept.node).iter();
            let exhausted =
                pods.flat_map(|pod| budgets.covering(pod)).map(|id| (id, budgets.get(id).disruptions_allowed));
            [Charges::new(), exhausted.collect()].iter().find_map(|spent| {
                blockers::of_node(context, existing, &budgets, spent).into_iter().find(|it| it.code == kept.code)
            })
        };
        let blocker = match kept.code {
            UnremovableReason::MinSize => format!("group {}", group.name),
            UnremovableReason::ClusterLimit => "the cluster".into(),
            _ => named().map_or_else(|| format!("node {}", kept.node), |it| it.blocker),
        };
        let (nodes, total) = costs.entry((kept.code, blocker)).or_default();
        nodes.push(kept.node.clone());
        *total += price;
    }
    let cost =
        |((code, blocker), (nodes, total))| BlockerCost { code, blocker, nodes, price_per_hour: total_price([total]) };
    let mut costs: Vec<BlockerCost> = costs.into_iter().map(cost).collect();
    costs.sort_by(|a, b| b.price_per_hour.total_cmp(&a.price_per_hour));
    costs
}

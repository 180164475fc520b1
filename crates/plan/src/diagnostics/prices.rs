//! What the cluster costs before and after a plan, and what each part of the plan costs or saves.

use super::idle_nodes::idle_nodes;
use crate::Diagnostics;
use crate::cluster_price::cluster_price;
use crate::context::PlanningContext;
use bellows_model::{EstimatedSums, HourlyPrice, Plan, Prices, Replace, Str, total_price};
use std::collections::{BTreeMap, BTreeSet};
use std::iter::repeat_n;

pub(crate) fn price_plan(plan: &Plan, diagnostics: &mut Diagnostics) -> Prices {
    let idle = idle_nodes(diagnostics);
    let context = &diagnostics.context;
    let list = PriceList::new(context);
    // These three give the group of each new node.
    let launched = || plan.scale_up.iter().flat_map(|entry| repeat_n(&entry.node_group, entry.nodes.len()));
    let upcoming = context.groups.iter().flat_map(|group| repeat_n(&group.spec.name, group.upcoming as usize));
    // The nodes of a step that has started are upcoming already.
    let unstarted_steps = plan.replace.iter().filter(|entry| entry.id.is_none());
    let replacing = unstarted_steps.flat_map(|entry| &entry.add).map(|added| &added.node_group);
    let new_nodes: Vec<&Str> = launched().chain(upcoming).chain(replacing).collect();

    let scaled_down = || plan.scale_down.iter().map(|entry| &entry.node);
    let removed: BTreeSet<&Str> = scaled_down().chain(plan.replace.iter().flat_map(|entry| &entry.remove)).collect();
    let (mut now, mut after) = (Vec::new(), vec![list.of_new_nodes(new_nodes.iter().copied())]);
    for existing in context.existing_nodes.iter().filter(|existing| !existing.is_being_deleted()) {
        let price = context.price_of(existing);
        now.push(price);
        if !removed.contains(&existing.node.name) {
            after.push(price);
        }
    }
    let estimates: Vec<f64> = now.iter().filter(|price| price.is_estimate).map(|price| price.per_hour).collect();
    let unpriced: BTreeSet<&Str> = new_nodes.into_iter().filter(|group| !list.groups.contains_key(*group)).collect();

    let scale_up = list.of_new_nodes(launched());
    let scale_down = list.of_existing_nodes(scaled_down());
    let replace: HourlyPrice = plan.replace.iter().map(|entry| list.saving_of(entry)).sum();
    let cluster: HourlyPrice = now.into_iter().sum();
    let cluster_after: HourlyPrice = after.into_iter().sum();
    Prices {
        scale_up_per_hour: scale_up.per_hour,
        scale_down_per_hour: scale_down.per_hour,
        replace_per_hour: replace.per_hour,
        cluster_per_hour: cluster.per_hour,
        cluster_after_per_hour: cluster_after.per_hour,
        estimated: EstimatedSums {
            scale_up: scale_up.is_estimate,
            scale_down: scale_down.is_estimate,
            replace: replace.is_estimate,
            cluster: cluster.is_estimate,
            cluster_after: cluster_after.is_estimate,
        },
        estimated_nodes: estimates.len(),
        estimated_per_hour: total_price(estimates),
        lower_bound_per_hour: cluster_price(context).lower_bound,
        blockers: idle.costs,
        unexamined_idle_nodes: idle.unexamined,
        unpriced_groups: unpriced.into_iter().cloned().collect(),
        new_nodes: list.groups,
    }
}

struct PriceList<'a> {
    context: &'a PlanningContext,
    /// The price of a new node of each group that has a price or a known size.
    groups: BTreeMap<Str, HourlyPrice>,
}

impl<'a> PriceList<'a> {
    fn new(context: &'a PlanningContext) -> Self {
        let mut groups = BTreeMap::new();
        for template in &context.template_nodes {
            let group = &context.groups[template.group];
            if group.spec.price_per_hour.is_some() || !group.has_unknown_capacity() {
                let price = HourlyPrice::of_node(&template.node_spec.node, Some(&group.spec));
                groups.insert(group.spec.name.clone(), price);
            }
        }
        Self { context, groups }
    }

    /// `groups` has the group of each node.
    fn of_new_nodes<'n>(&self, groups: impl Iterator<Item = &'n Str>) -> HourlyPrice {
        groups.filter_map(|group| self.groups.get(group).copied()).sum()
    }

    fn of_existing_nodes<'n>(&self, names: impl Iterator<Item = &'n Str>) -> HourlyPrice {
        let ids = names.filter_map(|name| self.context.node_ids.get(name));
        ids.map(|id| self.context.price_of(&self.context.existing_nodes[id.index()])).sum()
    }

    /// A step's own figure is zero where a price is missing, so the estimates stand in there.
    fn saving_of(&self, step: &Replace) -> HourlyPrice {
        let added = self.of_new_nodes(step.add.iter().map(|added| &added.node_group));
        let saving: HourlyPrice = [self.of_existing_nodes(step.remove.iter()), -added].into_iter().sum();
        if saving.is_estimate { saving } else { HourlyPrice::real(step.saves_per_hour) }
    }
}

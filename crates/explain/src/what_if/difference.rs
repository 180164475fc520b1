//! Compares the plan for the changed cluster with the plan for the actual one.

use super::SimulatedCluster;
use crate::input::{find_group, members, new_node_price};
use bellows_model::{
    GroupDifference, HourlyPrice, ObjectKey, Plan, Reason, SharedReason, Str, StrandedPod, WhatIf, total_price,
};
use bellows_plan::PlanningInput;
use std::collections::{BTreeMap, BTreeSet};

/// One group's node counts in the what-if plan, minus those in the actual plan.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct CountDifference {
    pub added: i64,
    pub removed: i64,
    pub lost: i64,
}

type CountsByGroup = BTreeMap<Option<Str>, CountDifference>;

/// The nodes that a plan adds and removes. Every node that either plan removes is one of the actual cluster's.
fn planned_counts(plan: &Plan, actual: &PlanningInput) -> CountsByGroup {
    let members = members(actual);
    let mut counts = CountsByGroup::new();
    for scale_up in &plan.scale_up {
        counts.entry(Some(scale_up.node_group.clone())).or_default().added += i64::from(scale_up.delta);
    }
    for entry in &plan.replace {
        for added in &entry.add {
            counts.entry(Some(added.node_group.clone())).or_default().added += 1;
        }
        for member in entry.remove.iter().filter_map(|node| members.get(node)) {
            counts.entry(Some(member.group.name.clone())).or_default().removed += 1;
        }
    }
    for removal in &plan.scale_down {
        counts.entry(Some(removal.node_group.clone())).or_default().removed += 1;
    }
    counts
}

/// Of so many nodes of a group, at the plan's price.
fn cost(plan: &Plan, group: &str, nodes: i64) -> Option<HourlyPrice> {
    let price = new_node_price(plan, group)?;
    Some(HourlyPrice { per_hour: total_price([price.per_hour * nodes as f64]), ..price })
}

impl SimulatedCluster {
    pub(super) fn into_report(self, actual: &PlanningInput, actual_plan: &Plan, plan: &Plan) -> WhatIf {
        let groups = self.group_differences(actual, actual_plan, plan);
        let newly_unschedulable = self.newly_unschedulable(actual_plan, plan);

        let mut report = self.report;
        report.nodes = groups.iter().map(|group| group.nodes).sum();
        let is_replaced = |name: &Str| self.replaced_groups.contains(name);
        let changed_groups =
            || groups.iter().filter(|group| group.nodes != 0 || group.node_group.as_ref().is_some_and(is_replaced));
        let prices: Option<Vec<f64>> = changed_groups().map(|group| group.price_per_hour).collect();
        report.estimated = prices.is_some() && changed_groups().any(|group| group.estimated);
        report.price_per_hour = prices.map(total_price);
        report.groups = groups;
        report.stranded_pods.extend(newly_unschedulable);
        report.stranded_pods.sort_by(|a, b| a.pod.cmp(&b.pod));
        report
    }

    fn group_differences(&self, actual: &PlanningInput, actual_plan: &Plan, plan: &Plan) -> Vec<GroupDifference> {
        let actual_counts = planned_counts(actual_plan, actual);
        let mut counts = self.node_counts.clone();
        for (planned, sign) in [(&planned_counts(plan, actual), 1), (&actual_counts, -1)] {
            for (group, planned) in planned {
                let difference = counts.entry(group.clone()).or_default();
                difference.added += sign * planned.added;
                difference.removed += sign * planned.removed;
            }
        }

        let mut differences = Vec::new();
        for (node_group, difference) in counts {
            let replaced = node_group.as_ref().filter(|name| self.replaced_groups.contains(*name));
            if difference == CountDifference::default() && replaced.is_none() {
                continue;
            }
            let CountDifference { added, removed, lost } = difference;
            let nodes = added - removed - lost;
            let price = match replaced.and_then(|name| find_group(actual, name)) {
                // The nodes that the group would have had anyway change their price too.
                Some(old) => {
                    let planned = actual_counts.get(&node_group).copied().unwrap_or_default();
                    let old_size = i64::from(old.target_size) + planned.added - planned.removed;
                    let costs = [cost(plan, &old.name, old_size + nodes), cost(actual_plan, &old.name, -old_size)];
                    costs.into_iter().sum()
                }
                // Either plan may be the one that creates the group.
                None => node_group.as_ref().and_then(|name| cost(plan, name, nodes).or(cost(actual_plan, name, nodes))),
            };
            differences.push(GroupDifference {
                node_group,
                nodes,
                bought: added,
                removed,
                lost,
                price_per_hour: price.map(|price| price.per_hour),
                estimated: price.is_some_and(|price| price.is_estimate),
            });
        }
        differences
    }

    /// A pod that is unschedulable in the actual cluster too is left out, unless the manifests ask for it.
    fn newly_unschedulable(&self, actual_plan: &Plan, plan: &Plan) -> Vec<StrandedPod> {
        let unschedulable_before: BTreeSet<&ObjectKey> =
            actual_plan.unschedulable.iter().map(|entry| &entry.pod).collect();
        let mut stranded = Vec::new();
        for entry in &plan.unschedulable {
            if self.desired_pods.contains(&entry.pod) || !unschedulable_before.contains(&entry.pod) {
                stranded.push(StrandedPod { pod: entry.pod.clone(), message: most_relevant_message(&entry.reasons) });
            }
        }
        stranded
    }
}

/// That of the nearest group, which a plan lists first.
pub(super) fn most_relevant_message(reasons: &[Reason]) -> String {
    SharedReason::merge(reasons).first().map(ToString::to_string).unwrap_or_default()
}

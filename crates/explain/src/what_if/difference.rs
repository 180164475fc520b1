//! Compares the plan for the changed cluster with the plan for the actual one.

use super::SimulatedCluster;
use crate::input::{members, new_node_price};
use bellows_model::{
    GroupDifference, ObjectKey, Plan, Reason, Str, StrandedPod, UnschedulableReason, WhatIf, total_price,
};
use std::collections::{BTreeMap, BTreeSet};

/// One group's node counts in the what-if plan, minus those in the actual plan.
#[derive(Default, PartialEq)]
struct CountDifference {
    added: i64,
    removed: i64,
    lost: i64,
}

impl SimulatedCluster {
    pub(super) fn into_report(self, actual_plan: &Plan, plan: &Plan) -> WhatIf {
        let groups = self.group_differences(actual_plan, plan);
        let newly_unschedulable = self.newly_unschedulable(actual_plan, plan);

        let mut report = self.report;
        report.nodes = groups.iter().map(|group| group.nodes).sum();
        let changed_groups = || groups.iter().filter(|group| group.nodes != 0);
        let prices: Option<Vec<f64>> = changed_groups().map(|group| group.price_per_hour).collect();
        report.estimated = prices.is_some() && changed_groups().any(|group| group.estimated);
        report.price_per_hour = prices.map(total_price);
        report.groups = groups;
        report.stranded_pods.extend(newly_unschedulable);
        report.stranded_pods.sort_by(|a, b| a.pod.cmp(&b.pod));
        report
    }

    fn group_differences(&self, actual_plan: &Plan, plan: &Plan) -> Vec<GroupDifference> {
        let mut counts: BTreeMap<Option<Str>, CountDifference> = BTreeMap::new();
        for (group, &lost) in &self.lost_nodes_by_group {
            counts.entry(group.clone()).or_default().lost = lost;
        }
        let members = members(&self.input);
        for (plan, sign) in [(plan, 1), (actual_plan, -1)] {
            for scale_up in &plan.scale_up {
                counts.entry(Some(scale_up.node_group.clone())).or_default().added += sign * i64::from(scale_up.delta);
            }
            for entry in &plan.replace {
                for added in &entry.add {
                    counts.entry(Some(added.node_group.clone())).or_default().added += sign;
                }
                for node in &entry.remove {
                    // A lost node is no member any more, and is counted as lost.
                    if let Some(member) = members.get(node) {
                        counts.entry(Some(member.group.name.clone())).or_default().removed += sign;
                    }
                }
            }
            for removal in &plan.scale_down {
                counts.entry(Some(removal.node_group.clone())).or_default().removed += sign;
            }
        }
        counts.retain(|_, difference| *difference != CountDifference::default());

        let mut differences = Vec::new();
        for (node_group, CountDifference { added, removed, lost }) in counts {
            // Either plan may be the one that creates the group.
            let price = node_group
                .as_ref()
                .and_then(|group| new_node_price(plan, group).or_else(|| new_node_price(actual_plan, group)));
            let nodes = added - removed - lost;
            let price_per_hour = price.map(|price| total_price([price.per_hour * nodes as f64]));
            let estimated = price.is_some_and(|price| price.is_estimate);
            differences.push(GroupDifference {
                node_group,
                nodes,
                bought: added,
                removed,
                lost,
                price_per_hour,
                estimated,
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

/// A taint or a node affinity only says that a group is not meant for the pod, so any other reason is preferred.
/// Among those, the later codes mean that the pod came closer to getting a node. Of equals it is the first, as in the table.
fn most_relevant_message(reasons: &[Reason]) -> String {
    let is_specific = |code| !matches!(code, UnschedulableReason::Taint | UnschedulableReason::NodeAffinity);
    let Some(reason) = reasons.iter().rev().max_by_key(|reason| (is_specific(reason.code), reason.code)) else {
        return String::new();
    };
    match &reason.node_group {
        Some(group) => format!("group {group}: {}", reason.message),
        None => reason.message.clone(),
    }
}

use super::Draft;
use crate::situation::price_of;
use bellows_model::{GroupDifference, ObjectKey, Plan, Str, StrandedPod, UnschedulableReason, WhatIf, total_price};
use std::collections::{BTreeMap, BTreeSet};

impl Draft {
    pub(super) fn difference(self, baseline: &Plan, plan: &Plan) -> WhatIf {
        let mut counts: BTreeMap<Option<Str>, [i64; 3]> =
            self.lost.into_iter().map(|(group, lost)| (group, [0, 0, lost])).collect();
        for (plan, sign) in [(plan, 1), (baseline, -1)] {
            for entry in &plan.scale_up {
                counts.entry(Some(entry.node_group.clone())).or_default()[0] += sign * i64::from(entry.delta);
            }
            plan.scale_down.iter().for_each(|it| counts.entry(Some(it.node_group.clone())).or_default()[1] += sign);
        }
        let groups =
            counts.into_iter().filter(|(_, counts)| *counts != [0; 3]).map(|(node_group, [bought, removed, lost])| {
                let price = node_group
                    .as_ref()
                    .and_then(|group| [plan, baseline].iter().find_map(|it| price_of(&self.world, it, group)));
                let nodes = bought - removed - lost;
                let price_per_hour = price.map(|price| total_price([price * nodes as f64]));
                GroupDifference { node_group, nodes, bought, removed, lost, price_per_hour }
            });
        let mut report = WhatIf { groups: groups.collect(), ..self.report };
        report.nodes = report.groups.iter().map(|it| it.nodes).sum();
        let prices = report.groups.iter().filter(|it| it.nodes != 0).map(|it| it.price_per_hour);
        report.price_per_hour = prices.collect::<Option<Vec<f64>>>().filter(|_| plan.prices.is_some()).map(total_price);

        // A pod that cannot run today is not this change's doing, unless the change asks for it.
        let stuck_already: BTreeSet<&ObjectKey> = baseline.unschedulable.iter().map(|it| &it.pod).collect();
        let stuck =
            plan.unschedulable.iter().filter(|it| self.asked_for.contains(&it.pod) || !stuck_already.contains(&it.pod));
        report.stranded_pods.extend(stuck.map(|it| {
            // A group that is not meant for the pod says least about why it cannot run.
            let is_meant = |code| !matches!(code, UnschedulableReason::Taint | UnschedulableReason::NodeAffinity);
            let message =
                it.reasons.iter().max_by_key(|reason| (is_meant(reason.code), reason.code)).map(|reason| match &reason
                    .node_group
                {
                    Some(group) => format!("group {group}: {}", reason.message),
                    None => reason.message.clone(),
                });
            StrandedPod { pod: it.pod.clone(), message: message.unwrap_or_default() }
        }));
        report.stranded_pods.sort_by(|a, b| a.pod.cmp(&b.pod));
        report
    }
}

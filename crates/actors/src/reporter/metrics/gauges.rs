//! The metrics that describe the latest plan.

use super::{Metrics, NO_LABELS};
use crate::Settings;
use crate::reporter::{PlanReport, RoundTimings};
use bellows_model::text::some_of;
use bellows_model::{
    DisruptionReason, LimitReached, Plan, Prices, Reason, Snapshot, Str, Taint, UnremovableReason, Verdict, keys,
};
use bellows_plan::{ClusterStatus, Options};
use prometheus::GaugeVec;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::ops::RangeInclusive;

fn set(gauge: &GaugeVec, value: impl Into<f64>) {
    gauge.with_label_values(NO_LABELS).set(value.into());
}

/// Replaces every series of a gauge that has one label.
fn set_all<L: AsRef<str>>(gauge: &GaugeVec, values: impl IntoIterator<Item = (L, f64)>) {
    gauge.reset();
    for (label, value) in values {
        gauge.with_label_values(&[label.as_ref()]).set(value);
    }
}

/// Replaces every series of a gauge with how often each variant of an enum occurs.
fn set_by_variant<V: Debug + Ord>(gauge: &GaugeVec, variants: impl Iterator<Item = V>) {
    set_all(gauge, tally(variants).into_iter().map(|(variant, count)| (format!("{variant:?}"), count)));
}

fn tally<K: Ord>(keys: impl Iterator<Item = K>) -> BTreeMap<K, f64> {
    let mut counts = BTreeMap::new();
    for key in keys {
        *counts.entry(key).or_default() += 1.0;
    }
    counts
}

/// As upstream 1.36 numbers its reasons.
fn unremovable_reason(code: UnremovableReason) -> &'static str {
    use UnremovableReason::*;
    match code {
        Disabled => "1",
        NotManaged => "3",
        MinSize => "6",
        ClusterLimit => "9",
        Utilization => "11",
        Starting | InFlightPod | LocalVolume => "12",
        NoPlaceToMove | NeededAsTarget | RecentlyChanged | SavingTooSmall | Postponed | Replaced | ZeroOrMax => "14",
        DynamicResources | NotSafeToEvict | Gang | NotReplicated | SystemPod | LocalStorage | DisruptionBudget => "15",
    }
}

/// Users' keys are not passed on, so that the number of series stays small.
fn taint_type<'a>(taint: &'a Taint, options: &Options) -> &'a str {
    let key = taint.key.as_str();
    let is_well_known =
        ["node.kubernetes.io/", "node.cloudprovider.kubernetes.io/"].iter().any(|prefix| key.starts_with(prefix));
    if is_well_known || key == keys::DELETION_TAINT || key == keys::CANDIDATE_TAINT {
        key
    } else if key.starts_with("ignore-taint.cluster-autoscaler.kubernetes.io/") {
        "ignore-taint.cluster-autoscaler.kubernetes.io/"
    } else if bellows_plan::is_startup_taint(taint, options) {
        "startup-taint"
    } else if key.starts_with("status-taint.") || options.status_taints.contains(&taint.key) {
        "status-taint"
    } else {
        "other"
    }
}

impl Metrics {
    /// A standby shows no figure of the cluster, so that sums over replicas stay right.
    pub(in crate::reporter) fn set_leading(&self, is_leading: bool) {
        if !is_leading {
            for gauge in self.0.all.gauges() {
                gauge.reset();
            }
        }
        set(&self.0.all.leader, is_leading);
    }

    pub(in crate::reporter) fn record_round(
        &self,
        report: &PlanReport,
        settings: &Settings,
        timings: RoundTimings,
        is_cooling_down: bool,
    ) {
        self.record_duration("main", timings.total());
        self.record_duration("scaleUp", timings.scale_up);
        self.record_duration("scaleUp:estimate", timings.scale_up);
        self.record_duration("findUnneeded", timings.scale_down);
        self.record_duration("scaleDown", timings.scale_down);

        let _lock = self.0.gauges_lock.lock();
        let all = &self.0.all;
        set(&all.scale_down_in_cooldown, is_cooling_down);
        let activities = ["main", "mainSuccessful", "autoscaling", "scaleUp", "scaleDown"];
        set_all(&all.last_activity, activities.map(|activity| (activity, report.world.now.as_second() as f64)));
        self.record_limits(&settings.planning, &report.census);
        self.record_cluster(&report.census);
        self.record_snapshot(&report.world.snapshot, &settings.planning);
        self.record_plan(&report.plan);
        if self.0.per_group {
            self.record_groups(&report.census);
        }
    }

    fn record_limits(&self, options: &Options, cluster: &ClusterStatus) {
        let all = &self.0.all;
        let bounds =
            |range: &RangeInclusive<i64>| [("minimum", *range.start() as f64), ("maximum", *range.end() as f64)];
        let group_maximums = cluster.groups.iter().map(|group| group.max_size).fold(0, u32::saturating_add);
        set(&all.max_nodes_count, group_maximums.min(options.max_nodes_total.unwrap_or(u32::MAX)));
        set_all(&all.cpu_limits_cores, bounds(&options.cores_total));
        set_all(&all.memory_limits_bytes, bounds(&options.memory_total));
    }

    fn record_cluster(&self, cluster: &ClusterStatus) {
        let all = &self.0.all;
        set(&all.cluster_safe_to_autoscale, cluster.is_healthy);
        set(&all.cluster_cpu_current_cores, cluster.cores as f64);
        set(&all.cluster_memory_current_bytes, cluster.memory as f64);
        set(&all.pods_in_flight, cluster.pods_in_flight as f64);
        let nodes = &cluster.nodes;
        let states = [
            ("ready", nodes.ready),
            ("unready", nodes.unready),
            ("notStarted", nodes.not_started),
            ("suspended", 0),
            ("unregistered", nodes.unregistered),
            ("longUnregistered", nodes.long_unregistered),
        ];
        set_all(&all.nodes_count, states.map(|(state, count)| (state, count.into())));
        let created = cluster.groups.iter().filter(|group| group.is_autoprovisioned).count() as f64;
        let declared = cluster.groups.len() as f64 - created;
        set_all(&all.node_groups_count, [("autoscaled", declared), ("autoprovisioned", created)]);
    }

    fn record_snapshot(&self, snapshot: &Snapshot, options: &Options) {
        let all = &self.0.all;
        let unbound = || snapshot.unbound_pods.values().filter(|pod| pod.awaits_binding());
        let refused = unbound().filter(|pod| pod.marked_unschedulable).count() as f64;
        let unprocessed = unbound().count() as f64 - refused;
        set_all(&all.unschedulable_pods_count, [("unschedulable", refused), ("scheduler_unprocessed", unprocessed)]);
        let taints = snapshot.nodes.values().flat_map(|node| &node.taints);
        set_all(&all.node_taints_count, tally(taints.map(|taint| taint_type(taint, options))));
    }

    fn record_plan(&self, plan: &Plan) {
        /// Upstream's number for a node that has not been unneeded for long enough.
        const NOT_UNNEEDED_LONG_ENOUGH: &str = "4";
        let all = &self.0.all;
        set(&all.unneeded_nodes_count, plan.scale_down.len() as f64);
        set(&all.pending_node_deletions, plan.disruptions.len() as f64);
        set(&all.pods_waiting, plan.waiting.len() as f64);
        set(&all.plan_warnings, plan.warnings.len() as f64);

        let mut unremovable = tally(plan.kept.iter().map(|kept| unremovable_reason(kept.code)));
        let waiting = plan.scale_down.iter().filter(|entry| entry.not_before.is_some()).count();
        if waiting > 0 {
            unremovable.insert(NOT_UNNEEDED_LONG_ENOUGH, waiting as f64);
        }
        set_all(&all.unremovable_nodes_count, unremovable);
        set_by_variant(&all.nodes_kept, plan.kept.iter().map(|kept| kept.code));
        let distinct_codes = |reasons: &[Reason]| reasons.iter().map(|reason| reason.code).collect::<BTreeSet<_>>();
        set_by_variant(&all.pods_refused, plan.unschedulable.iter().flat_map(|entry| distinct_codes(&entry.reasons)));
        set_by_variant(&all.provisioning_requests, plan.provisioning_requests.iter().map(|request| request.state));
        all.capacity_buffer_pods.reset();
        for buffer in &plan.capacity_buffers {
            let rooms =
                [("Ready", buffer.ready_pods()), ("Upcoming", buffer.upcoming), ("None", buffer.pods_without_room())];
            for (room, pods) in rooms {
                all.capacity_buffer_pods.with_label_values(&[room]).add(pods.into());
            }
        }
        all.nodes_due.reset();
        for ((reason, action), count) in tally(plan.due.iter().map(|due| (due.reason, due.action))) {
            all.nodes_due.with_label_values(&[format!("{reason:?}"), format!("{action:?}")]).set(count);
        }
        set_by_variant(&all.holds, plan.holds.iter().map(|hold| hold.reason));
        set_by_variant(&all.disruptions, plan.disruptions.iter().map(|disruption| disruption.phase));
        set_by_variant(&all.replacements, plan.replacements.iter().map(|replacement| replacement.phase));
        self.record_replacements(plan);
        if let Some(prices) = &plan.prices {
            self.record_prices(prices);
        }

        if let Some(verdict) = &plan.verdict {
            self.record_verdict(verdict);
        }

        for limit in &plan.limits_reached {
            let labels = match limit {
                LimitReached::MaxCores => ["up", "CpuResourceLimit"],
                LimitReached::MaxMemory => ["up", "MemoryResourceLimit"],
                LimitReached::MinCores => ["down", "CpuResourceLimit"],
                LimitReached::MinMemory => ["down", "MemoryResourceLimit"],
                LimitReached::MaxNodes(_) | LimitReached::MaxGpus | LimitReached::MinGpus => continue,
            };
            all.skipped_scale_events_count.with_label_values(&labels).inc();
        }
    }

    fn record_replacements(&self, plan: &Plan) {
        /// The labels hold node names, so the series are kept few and short.
        const MAX_STEPS: usize = 20;
        const MAX_NAMES: usize = 3;
        let gauge = &self.0.all.replacement_saving_per_hour;
        let add = |reason: DisruptionReason, remove: &[Str], groups: &[Str], state: String, saving: f64| {
            let labels = [format!("{reason:?}"), some_of(remove, MAX_NAMES), some_of(groups, MAX_NAMES), state];
            gauge.with_label_values(&labels).add(saving);
        };
        gauge.reset();
        for status in &plan.replacements {
            add(status.reason, &status.remove, &status.launched, format!("{:?}", status.phase), status.saves_per_hour);
        }
        for entry in plan.replace.iter().filter(|entry| entry.id.is_none()).take(MAX_STEPS) {
            let hold =
                plan.holds.iter().find(|hold| hold.node.as_ref().is_some_and(|node| entry.remove.contains(node)));
            let state = hold.map_or("Planned".into(), |hold| format!("{:?}", hold.reason));
            let groups: Vec<Str> = entry.add.iter().map(|node| node.node_group.clone()).collect();
            add(entry.reason, &entry.remove, &groups, state, entry.saves_per_hour);
        }
    }

    fn record_prices(&self, prices: &Prices) {
        let all = &self.0.all;
        set(&all.cluster_price_per_hour, prices.cluster_per_hour);
        set(&all.cluster_price_after_plan_per_hour, prices.cluster_after_per_hour);
        set(&all.cluster_price_estimated_per_hour, prices.estimated_per_hour);
        set(&all.planned_saving_per_hour, prices.saving().per_hour);
        if prices.has_real_prices() {
            set(&all.cluster_price_lower_bound_per_hour, prices.lower_bound_per_hour);
        } else {
            // Zero would be wrong, so there is no such series.
            all.cluster_price_lower_bound_per_hour.reset();
        }
    }

    fn record_verdict(&self, verdict: &Verdict) {
        let all = &self.0.all;
        if let Some(seconds) = verdict.sooner_seconds {
            set(&all.shadow_sooner_seconds, seconds as f64);
        }
        let parts = [
            ("bellowsBought", verdict.bellows_bought),
            ("bellowsBoughtAlone", verdict.bellows_bought_alone),
            ("otherBought", verdict.other_bought),
            ("otherBoughtUnplanned", verdict.other_bought_unplanned),
            ("removable", verdict.removable),
            ("otherRemovedFirst", verdict.other_removed_first),
        ];
        set_all(&all.shadow_nodes, parts.map(|(part, priced)| (part, priced.nodes as f64)));
        all.shadow_price_per_hour.reset();
        for (part, priced) in parts {
            all.shadow_price_per_hour.with_label_values(&[part, &priced.estimated.to_string()]).set(priced.per_hour);
        }
        for (gauge, sum) in [(&all.shadow_saved, verdict.saved), (&all.shadow_cluster_cost, verdict.cluster_cost)] {
            set_all(gauge, [(sum.estimated.to_string(), sum.amount)]);
        }
    }

    fn record_groups(&self, cluster: &ClusterStatus) {
        let all = &self.0.all;
        let groups = || cluster.groups.iter();
        set_all(&all.node_group_min_count, groups().map(|group| (&group.name, group.min_size.into())));
        set_all(&all.node_group_max_count, groups().map(|group| (&group.name, group.max_size.into())));
        set_all(&all.node_group_target_count, groups().map(|group| (&group.name, group.target_size.into())));
        set_all(&all.node_group_healthiness, groups().map(|group| (&group.name, group.is_healthy.into())));
        all.node_group_backoff_status.reset();
        for group in groups() {
            let series = all.node_group_backoff_status.with_label_values(&[&group.name, "cloudProviderError"]);
            series.set(group.backoff.is_some().into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_without_prices_has_an_estimated_cost_and_no_lower_bound() {
        let metrics = Metrics::new(false);
        let prices =
            Prices { cluster_per_hour: 2.0, estimated_per_hour: 2.0, cluster_after_per_hour: 1.5, ..Prices::default() };
        metrics.record_prices(&prices);
        let text = metrics.render();
        let series: Vec<&str> = text.lines().filter_map(|line| line.strip_prefix("bellows_cluster_price_")).collect();
        assert_eq!(series, ["after_plan_per_hour 1.5", "estimated_per_hour 2", "per_hour 2"]);
    }
}

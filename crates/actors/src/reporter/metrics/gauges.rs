//! The metrics that describe the latest plan.

use super::{Metrics, NO_LABELS};
use crate::Settings;
use crate::reporter::PlanReport;
use bellows_model::{Taint, UnremovableReason, UnschedulableReason, keys};
use bellows_plan::Options;
use prometheus::GaugeVec;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

fn set(gauge: &GaugeVec, value: impl Into<f64>) {
    gauge.with_label_values(NO_LABELS).set(value.into());
}

/// Replaces every series of a gauge that has one label.
fn set_all<L: AsRef<str>>(gauge: &GaugeVec, values: impl IntoIterator<Item = (L, f64)>) {
    gauge.reset();
    values.into_iter().for_each(|(label, value)| gauge.with_label_values(&[label.as_ref()]).set(value));
}

fn tally<K: Ord>(keys: impl Iterator<Item = K>) -> BTreeMap<K, f64> {
    let mut counts = BTreeMap::new();
    keys.for_each(|key| *counts.entry(key).or_default() += 1.0);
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
        NoPlaceToMove | NeededAsTarget => "14",
        DynamicResources | NotSafeToEvict | NotReplicated | SystemPod | LocalStorage | DisruptionBudget => "15",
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
        self.0.all.gauges().into_iter().filter(|_| !is_leading).for_each(GaugeVec::reset);
        set(&self.0.all.leader, is_leading);
    }

    /// `timings` are those of growing and of shrinking.
    pub(in crate::reporter) fn record_round(
        &self,
        outlook: &PlanReport,
        settings: &Settings,
        [up, down]: [Duration; 2],
        draining: usize,
        is_cooling_down: bool,
    ) {
        for (function, took) in [
            ("main", up + down),
            ("scaleUp", up),
            ("scaleUp:estimate", up),
            ("findUnneeded", down),
            ("scaleDown", down),
        ] {
            self.time(function, took);
        }
        let (PlanReport { plan, world, census, .. }, all, options) = (outlook, &self.0.all, &settings.planning);
        let _whole = self.0.recent.lock();
        set(&all.cluster_safe_to_autoscale, census.is_healthy);
        set(&all.scale_down_in_cooldown, is_cooling_down);
        set(&all.max_nodes_count, options.max_nodes_total.unwrap_or(0));
        set(&all.unneeded_nodes_count, plan.scale_down.len() as f64);
        set(&all.pending_node_deletions, draining as f64);
        set(&all.cluster_cpu_current_cores, census.cores as f64);
        set(&all.cluster_memory_current_bytes, census.memory as f64);
        set(&all.pods_in_flight, census.pods_in_flight as f64);
        set(&all.pods_waiting, plan.waiting.len() as f64);
        set(&all.plan_warnings, plan.warnings.len() as f64);
        for (gauge, limits) in
            [(&all.cpu_limits_cores, &options.cores_total), (&all.memory_limits_bytes, &options.memory_total)]
        {
            set_all(gauge, [("minimum", *limits.start() as f64), ("maximum", *limits.end() as f64)]);
        }
        let activities = ["main", "mainSuccessful", "autoscaling", "scaleUp", "scaleDown"];
        set_all(&all.last_activity, activities.map(|activity| (activity, world.now.as_second() as f64)));

        let nodes = &census.nodes;
        let states = [
            ("ready", nodes.ready),
            ("unready", nodes.unready),
            ("notStarted", nodes.not_started),
            ("suspended", 0),
            ("unregistered", nodes.unregistered),
            ("longUnregistered", nodes.long_unregistered),
        ];
        set_all(&all.nodes_count, states.map(|(state, count)| (state, count.into())));
        let created = census.groups.iter().filter(|group| group.is_autoprovisioned).count() as f64;
        set_all(
            &all.node_groups_count,
            [("autoscaled", census.groups.len() as f64 - created), ("autoprovisioned", created)],
        );
        let pending = tally(
            world.snapshot.unbound_pods.values().filter(|pod| pod.awaits_binding()).map(|pod| pod.marked_unschedulable),
        );
        let types = [("unschedulable", true), ("scheduler_unprocessed", false)];
        set_all(
            &all.unschedulable_pods_count,
            types.map(|(name, is_marked)| (name, pending.get(&is_marked).copied().unwrap_or(0.0))),
        );
        set_all(
            &all.node_taints_count,
            tally(world.snapshot.nodes.values().flat_map(|node| &node.taints).map(|it| taint_type(it, options))),
        );

        let not_yet = plan.scale_down.iter().filter(|it| it.not_before.is_some()).map(|_| "4");
        set_all(
            &all.unremovable_nodes_count,
            tally(plan.kept.iter().map(|it| unremovable_reason(it.code)).chain(not_yet)),
        );
        set_all(
            &all.nodes_kept,
            tally(plan.kept.iter().map(|it| it.code)).into_iter().map(|(code, count)| (format!("{code:?}"), count)),
        );
        let codes = plan
            .unschedulable
            .iter()
            .flat_map(|it| it.reasons.iter().map(|reason| reason.code).collect::<BTreeSet<_>>());
        set_all(&all.pods_refused, tally(codes).into_iter().map(|(code, count)| (format!("{code:?}"), count)));
        self.count_skips(outlook);
        if self.0.per_group {
            self.record_groups(outlook);
        }
    }

    fn count_skips(&self, PlanReport { plan, .. }: &PlanReport) {
        for (flag, reason) in [("--cores-total", "CpuResourceLimit"), ("--memory-total", "MemoryResourceLimit")] {
            let up = plan
                .unschedulable
                .iter()
                .flat_map(|it| it.reasons.iter())
                .any(|it| it.code == UnschedulableReason::ClusterLimit && it.message.contains(flag));
            let down =
                plan.kept.iter().any(|it| it.code == UnremovableReason::ClusterLimit && it.message.contains(flag));
            for (direction, is_skipped) in [("up", up), ("down", down)] {
                self.0.all.skipped_scale_events_count.with_label_values(&[direction, reason]).inc_by(is_skipped.into());
            }
        }
    }

    fn record_groups(&self, PlanReport { census, .. }: &PlanReport) {
        let (all, groups) = (&self.0.all, || census.groups.iter());
        set_all(&all.node_group_min_count, groups().map(|it| (&it.name, it.min_size.into())));
        set_all(&all.node_group_max_count, groups().map(|it| (&it.name, it.max_size.into())));
        set_all(&all.node_group_target_count, groups().map(|it| (&it.name, it.target_size.into())));
        set_all(&all.node_group_healthiness, groups().map(|it| (&it.name, it.is_healthy.into())));
        all.node_group_backoff_status.reset();
        groups().for_each(|it| {
            all.node_group_backoff_status
                .with_label_values(&[&it.name, "cloudProviderError"])
                .set(it.backoff.is_some().into())
        });
    }
}

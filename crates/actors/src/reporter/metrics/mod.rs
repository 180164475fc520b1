//! Prometheus metrics: counters follow happenings, and gauges the latest plan.

mod catalog;
mod gauges;

use crate::happening::{Gpu, Happening, Setback};
use crate::messages::DrainOutcome;
use bellows_model::{Timestamp, elapsed};
use catalog::Catalog;
use prometheus::{IntCounterVec, Registry, TextEncoder};
use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

const NO_LABELS: &[&str] = &[];
const RECENT_DURATIONS: usize = 100;

struct Inner {
    registry: Registry,
    all: Catalog,
    per_group: bool,
    /// Also held while gauges are rewritten, so that no scrape sees half of a round.
    recent: Mutex<HashMap<&'static str, VecDeque<f64>>>,
}

#[derive(Clone)]
pub struct Metrics(Arc<Inner>);

impl Metrics {
    pub fn new(per_group: bool) -> Self {
        let registry = Registry::new();
        let all = Catalog::register(&registry).expect("the catalog's names are valid and distinct");
        // Alerts on a rate need the series to exist before its first event.
        let start = |counter: &IntCounterVec, labels: &[&str]| drop(counter.with_label_values(labels));
        for kind in ["cloudProviderError", "apiCallError", "internalError", "transientError", "configurationError"] {
            start(&all.errors_total, &[kind]);
        }
        ["cloudProviderError", "apiCallError", "timeout"]
            .iter()
            .for_each(|it| start(&all.failed_scale_ups_total, &["", "", "", it]));
        ["underutilized", "empty", "unready"]
            .iter()
            .for_each(|it| start(&all.scaled_down_nodes_total, &["", "", "", it]));
        ["succeeded", "failed"].iter().for_each(|it| start(&all.evicted_pods_total, &[it]));
        for direction in ["up", "down"] {
            ["CpuResourceLimit", "MemoryResourceLimit"]
                .iter()
                .for_each(|it| start(&all.skipped_scale_events_count, &[direction, it]));
        }
        start(&all.scaled_up_nodes_total, &["", "", ""]);
        [&all.old_unregistered_nodes_removed_count, &all.removals_undone_total, &all.machines_vanished_total]
            .iter()
            .for_each(|it| start(it, &[]));
        let metrics = Self(Arc::new(Inner { registry, all, per_group, recent: Mutex::default() }));
        metrics.set_leading(false);
        metrics
    }

    /// In Prometheus' text format, with the process's own.
    pub fn render(&self) -> String {
        let _whole = self.0.recent.lock();
        TextEncoder::new()
            .encode_to_string(&[self.0.registry.gather(), prometheus::gather()].concat())
            .unwrap_or_default()
    }

    /// A Markdown table of every metric.
    pub fn reference() -> String {
        let rows = Catalog::ROWS
            .iter()
            .map(|(name, kind, labels, help)| format!("| `{name}` | {kind} | {} | {help} |\n", labels.join(", ")));
        format!("| Metric | Type | Labels | Meaning |\n|---|---|---|---|\n{}", rows.collect::<String>())
    }

    pub fn observe_aws_call(&self, endpoint: &str, status: &str, took: Duration) {
        self.0.all.aws_request_duration_seconds.with_label_values(&[endpoint, status]).observe(took.as_secs_f64());
    }

    fn time(&self, function: &'static str, took: Duration) {
        self.0.all.function_duration_seconds.with_label_values(&[function]).observe(took.as_secs_f64());
        let mut recent = self.0.recent.lock().unwrap_or_else(PoisonError::into_inner);
        let durations = recent.entry(function).or_default();
        durations.truncate(RECENT_DURATIONS - 1);
        durations.push_front(took.as_secs_f64());
        let mut sorted = Vec::from(durations.clone());
        sorted.sort_by(f64::total_cmp);
        for (quantile, percent) in [("0.5", 50), ("0.9", 90), ("0.99", 99)] {
            self.0
                .all
                .function_duration_quantile_seconds
                .with_label_values(&[function, quantile])
                .set(sorted[sorted.len() * percent / 100]);
        }
    }

    pub(super) fn record(&self, happening: &Happening, now: Timestamp) {
        let all = &self.0.all;
        let count_nodes =
            |any: &IntCounterVec, gpus: &IntCounterVec, [resource, name]: &Gpu, reason: &[&str], nodes: u32| {
                any.with_label_values(&[&[resource, name, ""], reason].concat()).inc_by(nodes.into());
                if !resource.is_empty() {
                    gpus.with_label_values(&[&[resource.as_str(), name], reason].concat()).inc_by(nodes.into());
                }
            };
        let count_error = |kind: &str| all.errors_total.with_label_values(&[kind]).inc();
        match happening {
            Happening::GrowthAsked { pods, .. } => {
                let waits = pods.iter().filter_map(|pod| Some(elapsed(pod.created?, now).as_secs_f64()));
                waits.for_each(|wait| all.pending_to_request_seconds.with_label_values(NO_LABELS).observe(wait));
            }
            Happening::Grown { delta, gpu, .. } => {
                count_nodes(&all.scaled_up_nodes_total, &all.scaled_up_gpu_nodes_total, gpu, &[], *delta)
            }
            Happening::GrowthFailed { setback, gpu, .. } => {
                let reason = if *setback == Setback::TimedOut { "timeout" } else { "cloudProviderError" };
                count_nodes(&all.failed_scale_ups_total, &all.failed_gpu_scale_ups_total, gpu, &[reason], 1);
                match setback {
                    Setback::Refused => count_error(reason),
                    Setback::LaunchFailed => all.failed_node_creations_total.with_label_values(&[reason]).inc(),
                    Setback::TimedOut => {}
                }
            }
            Happening::UnregisteredDeleted { failure: None, .. } => {
                all.old_unregistered_nodes_removed_count.with_label_values(NO_LABELS).inc()
            }
            Happening::UnregisteredDeleted { .. } | Happening::WithdrawalFailed { .. } => {
                count_error("cloudProviderError")
            }
            Happening::Vanished { .. } => all.machines_vanished_total.with_label_values(NO_LABELS).inc(),
            Happening::GroupCreated => all.created_node_groups_total.with_label_values(&["autoprovisioned"]).inc(),
            Happening::GroupDeleted => all.deleted_node_groups_total.with_label_values(&["autoprovisioned"]).inc(),
            Happening::Evicted { refusal, .. } => all
                .evicted_pods_total
                .with_label_values(&[if refusal.is_some() { "failed" } else { "succeeded" }])
                .inc(),
            Happening::DrainEnded { node, was_empty, outcome, took } => {
                let is_deleted = *outcome == DrainOutcome::Deleted;
                all.node_removal_latency_seconds
                    .with_label_values(&[is_deleted.to_string()])
                    .observe(took.as_secs_f64());
                if is_deleted {
                    self.time("scaleDown:nodeDeletion", *took);
                    let reason = if !node.ready {
                        "unready"
                    } else if *was_empty {
                        "empty"
                    } else {
                        "underutilized"
                    };
                    let gpu = crate::happening::gpu_of(Some(&node.allocatable), &node.labels);
                    count_nodes(&all.scaled_down_nodes_total, &all.scaled_down_gpu_nodes_total, &gpu, &[reason], 1);
                } else {
                    all.removals_undone_total.with_label_values(NO_LABELS).inc();
                }
                if matches!(outcome, DrainOutcome::Failed(_)) {
                    count_error("apiCallError");
                }
            }
            Happening::CloudRead { took, has_failed } => {
                self.time("cloudProviderRefresh", *took);
                if *has_failed {
                    count_error("cloudProviderError");
                }
            }
            Happening::DrainStarted { .. } | Happening::StillAttached { .. } | Happening::TaintLifted { .. } => {}
        }
    }
}

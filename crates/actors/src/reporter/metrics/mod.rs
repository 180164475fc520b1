//! Prometheus metrics. Counters follow the actuation events, and gauges the latest plan.

mod catalog;
mod counters;
mod gauges;

use bellows_model::Str;
use catalog::Catalog;
use prometheus::{Registry, TextEncoder};
use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

const NO_LABELS: &[&str] = &[];
/// Upstream exports a summary, which the Prometheus crate lacks. Its quantiles are taken over this many durations.
const RECENT_DURATIONS: usize = 100;

struct Inner {
    registry: Registry,
    all: Catalog,
    /// `--emit-per-nodegroup-metrics`
    per_group: bool,
    /// By function, in seconds, the latest first.
    recent_durations: Mutex<HashMap<&'static str, VecDeque<f64>>>,
    /// The uids of the nodes that were last counted as removed, the latest first. The metrics outlast a term as leader,
    /// and a term that ends before it has stored a removal's end leaves that removal for the next one to report again.
    recent_removals: Mutex<VecDeque<Str>>,
    /// Held while the gauges are rewritten or rendered, so that no scrape sees half of a round.
    gauges_lock: Mutex<()>,
}

#[derive(Clone)]
pub struct Metrics(Arc<Inner>);

impl Metrics {
    pub fn new(per_group: bool) -> Self {
        let registry = Registry::new();
        let all = Catalog::register(&registry).expect("the catalog's names are valid and distinct");
        counters::start_at_zero(&all);
        let inner = Inner {
            registry,
            all,
            per_group,
            recent_durations: Mutex::default(),
            recent_removals: Mutex::default(),
            gauges_lock: Mutex::default(),
        };
        let metrics = Self(Arc::new(inner));
        metrics.set_leading(false);
        metrics
    }

    /// In Prometheus' text format, with the process's own metrics.
    pub fn render(&self) -> String {
        let _lock = self.0.gauges_lock.lock();
        let families = [self.0.registry.gather(), prometheus::gather()].concat();
        TextEncoder::new().encode_to_string(&families).unwrap_or_default()
    }

    /// A Markdown table of every metric.
    pub fn reference() -> String {
        let mut table = String::from("| Metric | Type | Labels | Meaning |\n|---|---|---|---|\n");
        for (name, kind, labels, help) in Catalog::ROWS {
            table += &format!("| `{name}` | {kind} | {} | {help} |\n", labels.join(", "));
        }
        table
    }

    pub fn observe_aws_call(&self, endpoint: &str, status: &str, took: Duration) {
        self.0.all.aws_request_duration_seconds.with_label_values(&[endpoint, status]).observe(took.as_secs_f64());
    }

    pub fn count_recording_failure(&self) {
        self.0.all.recording_failures_total.with_label_values(&[""; 0]).inc();
    }

    fn record_duration(&self, function: &'static str, took: Duration) {
        let all = &self.0.all;
        all.function_duration_seconds.with_label_values(&[function]).observe(took.as_secs_f64());
        let mut recent = self.0.recent_durations.lock().unwrap_or_else(PoisonError::into_inner);
        let durations = recent.entry(function).or_default();
        durations.truncate(RECENT_DURATIONS - 1);
        durations.push_front(took.as_secs_f64());
        let mut sorted = Vec::from(durations.clone());
        sorted.sort_by(f64::total_cmp);
        for (quantile, percent) in [("0.5", 50), ("0.9", 90), ("0.99", 99)] {
            let value = sorted[sorted.len() * percent / 100];
            all.function_duration_quantile_seconds.with_label_values(&[function, quantile]).set(value);
        }
    }
}

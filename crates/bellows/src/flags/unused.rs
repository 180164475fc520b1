//! Upstream's flags that Bellows accepts without acting on them.

use super::values::Switch;
use bellows_model::text::parse_duration;
use clap::{Arg, ArgAction, ArgMatches};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Category {
    /// It tunes a mechanism that Bellows does not have, or asks for what Bellows always does.
    Inert,
    /// It is for a cloud that Bellows does not support.
    OtherCloud,
    /// It is part of a feature that Bellows lacks.
    MissingFeature,
}

/// A value that upstream would refuse is refused here too.
#[derive(Clone, Copy, Debug)]
enum Type {
    Switch,
    Duration,
    Number,
    Text,
}

use Type::{Duration, Number, Text};

#[rustfmt::skip]
const INERT: &[(&str, Type)] = &[
    ("add-dir-header", Type::Switch), ("alsologtostderr", Type::Switch), ("alsologtostderrthreshold", Text),
    ("check-capacity-batch-processing", Type::Switch), ("check-capacity-provisioning-request-batch-timebox", Duration),
    ("check-capacity-provisioning-request-max-batch-size", Number),
    ("cluster-name", Text), ("cluster-snapshot-parallelism", Number),
    ("dynamic-node-delete-delay-after-taint-enabled", Type::Switch), ("enable-csi-node-aware-scheduling", Type::Switch),
    ("enable-graceful-degradation", Type::Switch), ("enable-inter-pod-affinity-hostname-fast-path", Type::Switch),
    ("estimator", Text), ("fastpath-binpacking-enabled", Type::Switch), ("feature-gates", Text),
    ("force-ds", Type::Switch), ("frequent-loops-enabled", Type::Switch), ("kube-api-content-type", Text),
    ("kube-client-burst", Number), ("kube-client-qps", Number), ("leader-elect-resource-lock", Text),
    ("leader-elect-resource-namespace", Text), ("legacy-stderr-threshold-behavior", Type::Switch),
    ("log-backtrace-at", Text), ("log-dir", Text), ("log-file-max-size", Number), ("log-flush-frequency", Duration),
    ("log-json-info-buffer-size", Text), ("log-json-split-stream", Type::Switch), ("log-text-info-buffer-size", Text),
    ("log-text-split-stream", Type::Switch), ("logtostderr", Type::Switch), ("max-binpacking-time", Duration),
    ("max-bulk-soft-taint-time", Duration), ("max-node-skip-eval-time-tracker-enabled", Type::Switch),
    ("max-nodegroup-binpacking-duration", Duration), ("node-deletion-batcher-interval", Duration),
    ("node-removal-latency-tracking-enabled", Type::Switch), ("one-output", Type::Switch),
    ("parallel-drain", Type::Switch), ("parallel-scale-up", Type::Switch), ("pending-pods-batching-timeout", Duration),
    ("predicate-parallelism", Number), ("profiling", Type::Switch),
    ("provisioning-request-initial-backoff-time", Duration), ("provisioning-request-max-backoff-cache-size", Number),
    ("provisioning-request-max-backoff-time", Duration), ("salvo-scale-up", Type::Switch),
    ("salvo-scale-up-budget", Duration), ("scale-down-candidates-pool-min-count", Number),
    ("scale-down-candidates-pool-ratio", Number), ("scale-down-non-empty-candidates-count", Number),
    ("scale-down-simulation-timeout", Duration), ("scaleup-simulation-for-skipped-node-groups-enabled", Type::Switch),
    ("scheduler-verbosity", Number), ("skip-headers", Type::Switch), ("skip-log-headers", Type::Switch),
    ("stderrthreshold", Text), ("unremovable-node-recheck-timeout", Duration), ("user-agent", Text), ("vmodule", Text),
];

#[rustfmt::skip]
const OTHER_CLOUD: &[(&str, Type)] = &[
    ("bulk-mig-instances-listing-enabled", Type::Switch), ("cloud-provider-gce-l7lb-src-cidrs", Text),
    ("cloud-provider-gce-lb-src-cidrs", Text), ("gce-concurrent-refreshes", Number),
    ("gce-expander-ephemeral-storage-support", Type::Switch), ("gce-mig-instances-min-refresh-wait-time", Duration),
    ("regional", Type::Switch),
];

/// Each with upstream's default, since giving the default switches nothing on.
#[rustfmt::skip]
const MISSING_FEATURE: &[(&str, Type, &str)] = &[
    ("async-node-groups", Type::Switch, "false"),
    ("capacity-buffer-pod-dry-run-enabled", Type::Switch, "true"),
    ("capacity-quotas-enabled", Type::Switch, "false"),
    ("clusterapi-cloud-config-authoritative", Type::Switch, "false"),
    ("debugging-snapshot-enabled", Type::Switch, "false"), ("enable-proactive-scaleup", Type::Switch, "false"),
    ("grpc-expander-cert", Text, ""), ("grpc-expander-url", Text, ""), ("log-file", Text, ""),
    ("node-deletion-candidate-ttl", Duration, "0s"),
    ("pod-injection-limit", Number, "5000"),
    ("record-duplicated-events", Type::Switch, "false"),
    ("scale-from-unschedulable", Type::Switch, "false"),
];

struct UnusedFlag {
    name: &'static str,
    value_type: Type,
    category: Category,
    /// Known only for the flags of missing features.
    upstream_default: Option<&'static str>,
}

fn all() -> Vec<UnusedFlag> {
    let mut flags = Vec::new();
    for &(name, value_type) in INERT {
        flags.push(UnusedFlag { name, value_type, category: Category::Inert, upstream_default: None });
    }
    for &(name, value_type) in OTHER_CLOUD {
        flags.push(UnusedFlag { name, value_type, category: Category::OtherCloud, upstream_default: None });
    }
    for &(name, value_type, default) in MISSING_FEATURE {
        flags.push(UnusedFlag {
            name,
            value_type,
            category: Category::MissingFeature,
            upstream_default: Some(default),
        });
    }
    flags
}

pub fn names(category: Category) -> impl Iterator<Item = &'static str> {
    all().into_iter().filter(move |flag| flag.category == category).map(|flag| flag.name)
}

pub fn args() -> impl Iterator<Item = Arg> {
    all().into_iter().map(|flag| {
        let arg = Arg::new(flag.name).long(flag.name).hide(true).action(ArgAction::Set);
        match flag.value_type {
            Type::Switch => arg.value_parser(clap::value_parser!(Switch)),
            // Go accepts negative durations, and these values are never used.
            Duration => arg.value_parser(|text: &str| parse_duration(text.trim_start_matches('-'))),
            Number => arg.value_parser(clap::value_parser!(f64)),
            Text => arg,
        }
    })
}

impl UnusedFlag {
    fn asks_for_missing_feature(&self, matches: &ArgMatches) -> bool {
        let Some(default) = self.upstream_default else { return false };
        match self.value_type {
            Type::Switch => matches.get_one::<Switch>(self.name).is_some_and(|switch| switch.is_on()),
            Duration => matches.get_one(self.name).is_some_and(|given| Ok(given) != parse_duration(default).as_ref()),
            Number | Text => matches.get_raw(self.name).into_iter().flatten().any(|given| given != default),
        }
    }
}

/// The names of the unused flags that the command line gave.
#[derive(Debug, Default)]
pub struct UnusedFlags {
    harmless: Vec<&'static str>,
    /// These ask for a feature that Bellows lacks.
    switched_on: Vec<&'static str>,
}

impl UnusedFlags {
    pub fn find(matches: &ArgMatches) -> Self {
        let mut given = Self::default();
        for flag in all() {
            if flag.asks_for_missing_feature(matches) {
                given.switched_on.push(flag.name);
            } else if matches.contains_id(flag.name) {
                given.harmless.push(flag.name);
            }
        }
        given
    }

    pub fn log(&self) {
        if !self.harmless.is_empty() {
            tracing::info!("these flags are accepted and have no effect: --{}", self.harmless.join(" --"));
        }
        for name in &self.switched_on {
            tracing::warn!("--{name} has no effect: Bellows does not have that feature");
        }
    }
}

//! Upstream's flags that Bellows accepts without acting on them.

use super::values::Switch;
use bellows_model::text::parse_duration;
use clap::{Arg, ArgAction, ArgMatches};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// It tunes a mechanism that Bellows does not have, or asks for what Bellows always does.
    Inert,
    /// It is for a cloud that Bellows does not drive.
    Foreign,
    /// It is part of a feature that Bellows lacks.
    Missing,
}

#[derive(Clone, Copy, Debug)]
enum Form {
    Switch,
    Duration,
    Number,
    Text,
}

use Form::{Duration, Number, Text};

#[rustfmt::skip]
const INERT: &[(&str, Form)] = &[
    ("add-dir-header", Form::Switch), ("alsologtostderr", Form::Switch), ("alsologtostderrthreshold", Text),
    ("cluster-name", Text), ("cluster-snapshot-parallelism", Number),
    ("dynamic-node-delete-delay-after-taint-enabled", Form::Switch), ("enable-csi-node-aware-scheduling", Form::Switch),
    ("enable-graceful-degradation", Form::Switch), ("enable-inter-pod-affinity-hostname-fast-path", Form::Switch),
    ("estimator", Text), ("fastpath-binpacking-enabled", Form::Switch), ("feature-gates", Text),
    ("force-ds", Form::Switch), ("frequent-loops-enabled", Form::Switch), ("kube-api-content-type", Text),
    ("kube-client-burst", Number), ("kube-client-qps", Number), ("leader-elect-resource-lock", Text),
    ("leader-elect-resource-namespace", Text), ("legacy-stderr-threshold-behavior", Form::Switch),
    ("log-backtrace-at", Text), ("log-dir", Text), ("log-file-max-size", Number), ("log-flush-frequency", Duration),
    ("log-json-info-buffer-size", Text), ("log-json-split-stream", Form::Switch), ("log-text-info-buffer-size", Text),
    ("log-text-split-stream", Form::Switch), ("logtostderr", Form::Switch), ("max-binpacking-time", Duration),
    ("max-bulk-soft-taint-time", Duration), ("max-node-skip-eval-time-tracker-enabled", Form::Switch),
    ("max-nodegroup-binpacking-duration", Duration), ("node-deletion-batcher-interval", Duration),
    ("node-removal-latency-tracking-enabled", Form::Switch), ("one-output", Form::Switch),
    ("parallel-drain", Form::Switch), ("parallel-scale-up", Form::Switch), ("pending-pods-batching-timeout", Duration),
    ("predicate-parallelism", Number), ("profiling", Form::Switch), ("salvo-scale-up", Form::Switch),
    ("salvo-scale-up-budget", Duration), ("scale-down-candidates-pool-min-count", Number),
    ("scale-down-candidates-pool-ratio", Number), ("scale-down-non-empty-candidates-count", Number),
    ("scale-down-simulation-timeout", Duration), ("scaleup-simulation-for-skipped-node-groups-enabled", Form::Switch),
    ("scheduler-verbosity", Number), ("skip-headers", Form::Switch), ("skip-log-headers", Form::Switch),
    ("stderrthreshold", Text), ("unremovable-node-recheck-timeout", Duration), ("user-agent", Text), ("vmodule", Text),
];

#[rustfmt::skip]
const FOREIGN: &[(&str, Form)] = &[
    ("bulk-mig-instances-listing-enabled", Form::Switch), ("cloud-provider-gce-l7lb-src-cidrs", Text),
    ("cloud-provider-gce-lb-src-cidrs", Text), ("gce-concurrent-refreshes", Number),
    ("gce-expander-ephemeral-storage-support", Form::Switch), ("gce-mig-instances-min-refresh-wait-time", Duration),
    ("regional", Form::Switch),
];

/// With upstream's defaults.
#[rustfmt::skip]
const MISSING: &[(&str, Form, &str)] = &[
    ("async-node-groups", Form::Switch, "false"), ("capacity-buffer-controller-enabled", Form::Switch, "false"),
    ("capacity-buffer-pod-dry-run-enabled", Form::Switch, "true"),
    ("capacity-buffer-pod-injection-enabled", Form::Switch, "false"),
    ("capacity-quotas-enabled", Form::Switch, "false"), ("check-capacity-batch-processing", Form::Switch, "false"),
    ("check-capacity-processor-instance", Text, ""),
    ("check-capacity-provisioning-request-batch-timebox", Duration, "10s"),
    ("check-capacity-provisioning-request-max-batch-size", Number, "10"),
    ("clusterapi-cloud-config-authoritative", Form::Switch, "false"),
    ("debugging-snapshot-enabled", Form::Switch, "false"), ("enable-dynamic-resource-allocation", Form::Switch, "true"),
    ("enable-proactive-scaleup", Form::Switch, "false"), ("enable-provisioning-requests", Form::Switch, "false"),
    ("force-delete-failed-nodes", Form::Switch, "false"), ("force-delete-unregistered-nodes", Form::Switch, "false"),
    ("grpc-expander-cert", Text, ""), ("grpc-expander-url", Text, ""), ("log-file", Text, ""),
    ("node-deletion-candidate-ttl", Duration, "0s"), ("node-info-cache-expire-time", Duration, "87600h"),
    ("pod-injection-limit", Number, "5000"), ("provisioning-request-initial-backoff-time", Duration, "1m"),
    ("provisioning-request-max-backoff-cache-size", Number, "1000"),
    ("provisioning-request-max-backoff-time", Duration, "10m"), ("record-duplicated-events", Form::Switch, "false"),
    ("scale-from-unschedulable", Form::Switch, "false"), ("scheduler-config-file", Text, ""),
];

fn all() -> impl Iterator<Item = (&'static str, Form, Class)> {
    let inert = INERT.iter().map(|&(name, form)| (name, form, Class::Inert));
    let foreign = FOREIGN.iter().map(|&(name, form)| (name, form, Class::Foreign));
    inert.chain(foreign).chain(MISSING.iter().map(|&(name, form, _)| (name, form, Class::Missing)))
}

pub fn names(class: Class) -> impl Iterator<Item = &'static str> {
    all().filter(move |flag| flag.2 == class).map(|flag| flag.0)
}

pub fn args() -> impl Iterator<Item = Arg> {
    all().map(|(name, form, _)| {
        let arg = Arg::new(name).long(name).hide(true).action(ArgAction::Set);
        match form {
            Form::Switch => arg.value_parser(clap::value_parser!(Switch)),
            Duration => arg.value_parser(|text: &str| parse_duration(text.trim_start_matches('-'))),
            Number => arg.value_parser(clap::value_parser!(f64)),
            Text => arg,
        }
    })
}

/// Those of the flags that were given.
#[derive(Debug, Default)]
pub struct Unused {
    harmless: Vec<&'static str>,
    switched_on: Vec<&'static str>,
}

impl Unused {
    pub fn find(matches: &ArgMatches) -> Self {
        let is_on = |&&(name, form, default): &&(&str, Form, &str)| match form {
            Form::Switch => matches.get_one::<Switch>(name).is_some_and(|it| it.0),
            Duration => matches.get_one(name).is_some_and(|given| Ok(given) != parse_duration(default).as_ref()),
            Number | Text => matches.get_raw(name).into_iter().flatten().any(|given| given != default),
        };
        let switched_on: Vec<&str> = MISSING.iter().filter(is_on).map(|flag| flag.0).collect();
        let harmless = all().map(|flag| flag.0).filter(|name| matches.contains_id(name) && !switched_on.contains(name));
        Self { harmless: harmless.collect(), switched_on }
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

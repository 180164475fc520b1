//! What a replay cannot know: of any recording, and of the one at hand.

use crate::history::{ASSUMED_BOOT_TIME, History};
use crate::ledger::Ledger;
use crate::replay::{Candidate, LONG_SCAN_INTERVAL, can_replay_claims};
use crate::report::{Totals, never_started};
use bellows_model::text::{count, duration, some_of};
use bellows_model::{ObjectKey, Pod, Str};
use bellows_plan::Expander;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// With the default timers, no node is removed in the first ten minutes.
const SHORT_RECORDING: Duration = Duration::from_mins(20);
const NAMES_SHOWN: usize = 3;

pub(crate) const LIMITS: [&str; 7] = [
    "Demand is as recorded. A HorizontalPodAutoscaler, a queue or a pipeline might have asked for other pods, had its \
     pods started sooner or later.",
    "The simulated cloud always has capacity. Failed launches, Spot warnings, drift and unhealthy nodes are not \
     replayed. What users and failures did to a node is done to it, or to another of its group and zone if there is one.",
    "The scheduler is simulated with its default scores. It breaks ties at random, so real runs differ from it \
     and from each other, in evictions more than in cost.",
    "A new node is like the recorded ones of its group, or else like the group's template. Volumes attach and detach \
     at once.",
    "A harmful removal counts as prevented because Bellows checks for it before each deletion. The replay does not test that.",
    "A PodDisruptionBudget allows what it did while its pods were healthy.",
    "A node costs its group's last recorded price from launch to deletion. Discounts, disks and traffic are left out.",
];

pub(crate) fn of_recording(history: &History, recorded: &Totals) -> Vec<String> {
    let mut warnings: Vec<String> =
        history.warnings.iter().map(|warning| format!("Part of the file cannot be read: {warning}.")).collect();
    if history.has_overlap {
        warnings.push(
            "The file has some time twice, or out of order. What is earlier than the part before it is left out."
                .into(),
        );
    }
    if history.periods.windows(2).any(|pair| pair[0].span.to < pair[1].span.from) {
        warnings.push(
            "The recording has gaps. After a long one, the replay starts again from the recorded cluster.".into(),
        );
    }
    if !history.bridged.is_zero() {
        let time = duration(history.bridged);
        warnings.push(format!(
            "Nothing was recorded for {time} in all. Both sides miss the waits and evictions of that time."
        ));
    }
    if history.sources.iter().any(|source| source.acts) {
        warnings.push(
            "Bellows itself was the recorded autoscaler. Under the same flags, any difference is the replay's error."
                .into(),
        );
    }
    if history.length() < SHORT_RECORDING {
        warnings.push(format!(
            "The recording is only {} long, which shows little of scale-down.",
            duration(history.length())
        ));
    }
    if history.sources.windows(2).any(|pair| pair[0].flags != pair[1].flags) {
        warnings.push("The flags changed during the recording. The replay starts from the last ones.".into());
    }
    if recorded.cost_is_estimate {
        warnings
            .push("Amounts with ~ include estimates from nodes' sizes, in US dollars, where there is no price.".into());
    }
    if history.timings.boots.is_empty() {
        warnings.push(format!(
            "No node booted in the recording, so the replay takes {} for that.",
            duration(ASSUMED_BOOT_TIME)
        ));
    }
    if history.ungrouped_nodes > 0 {
        let nodes = count(history.ungrouped_nodes, "node");
        warnings.push(format!("Nodes in no node group come, go and cost as recorded, on both sides: {nodes}."));
    }
    let workloads_with =
        |has: fn(&Pod) -> bool| workloads(history.demands.iter().map(|demand| &*demand.pod).filter(|pod| has(pod)));
    if let Some(names) = workloads_with(|pod| !pod.shape.is_scheduled_by_one_of(&["default-scheduler".into()])) {
        warnings.push(format!("The replay uses the default scheduler for pods that name another: {names}."));
    }
    if let Some(names) = workloads_with(|pod| pod.shape.consumes.is_some()) {
        warnings.push(format!(
            "The replay serves no ProvisioningRequests, and adds nodes only once their pods exist: {names}."
        ));
    }
    if let Some(names) = workloads_with(|pod| pod.shape.pod_group.is_some()) {
        warnings.push(format!(
            "The replay's scheduler binds the pods of a pod group one by one, and knows no queues or quotas: {names}."
        ));
    }
    warnings.extend(of_devices(history));
    warnings
}

fn of_devices(history: &History) -> Vec<String> {
    let mut warnings = Vec::new();
    let clusters = || history.periods.iter().map(|period| &period.snapshot);
    let pods = || history.demands.iter().map(|demand| &*demand.pod);
    if let Some(names) = workloads(pods().filter(|pod| clusters().any(|cluster| !can_replay_claims(pod, cluster)))) {
        warnings.push(format!(
            "The recording lacks devices, claims or their templates, so the replay ignores the resource claims of {names}."
        ));
    }
    let daemons = clusters().flat_map(|cluster| cluster.daemon_sets.values()).map(|set| &set.pod);
    if let Some(names) = workloads(daemons.filter(|pod| pod.shape.claims_devices)) {
        warnings.push(format!("On new nodes, the replay allocates no devices to DaemonSets: {names}."));
    }
    warnings
}

pub(crate) fn of_replay(
    history: &History,
    candidate: &Candidate,
    ledger: &Ledger,
    prices: &BTreeMap<Str, f64>,
) -> Vec<String> {
    let mut warnings = Vec::new();
    let name = &candidate.name;
    let only_in_replay = &never_started(ledger, history) - &never_started(&history.recorded, history);
    if let Some(names) = workloads(only_in_replay.iter().map(|&demand| &*history.demands[demand].pod)) {
        let pods = count(only_in_replay.len(), "pod");
        warnings.push(format!(
            "{name} never started {pods} that ran in the recording, so its cost is for less work. Their workloads: {names}."
        ));
    }
    if candidate.scans_less_often {
        let interval = duration(LONG_SCAN_INTERVAL);
        warnings.push(format!(
            "{name} scans only every {interval}, to replay this long a recording sooner. That delays its removals a little. --scan-interval overrides it."
        ));
    }
    let planning = &candidate.settings.planning;
    if planning.asks_for_prices() && prices.is_empty() {
        warnings.push(format!(
            "{name} has no prices, so it neither chooses groups by price nor replaces nodes. --config can give them."
        ));
    }
    let has_priorities = history.periods.iter().any(|period| !period.snapshot.priority_configs.is_empty());
    if planning.expanders.contains(&Expander::Priority) && !has_priorities {
        warnings.push(format!(
            "{name} starts without the priority ConfigMap, which is recorded only under --expander=priority."
        ));
    }
    let has_buffers = history.periods.iter().any(|period| !period.snapshot.capacity_buffers.is_empty());
    if planning.batch.injects_buffers && !has_buffers {
        warnings.push(format!("{name} starts without CapacityBuffers, which are recorded only under their own flags."));
    }
    if planning.max_autoprovisioned_groups.is_some() {
        warnings.push(format!("{name} creates no node groups in a replay. It has those of the recording."));
    }
    warnings
}

/// `None` if there are no pods.
fn workloads<'a>(pods: impl Iterator<Item = &'a Pod>) -> Option<String> {
    let names: BTreeSet<ObjectKey> = pods.map(Pod::workload).collect();
    let names: Vec<ObjectKey> = names.into_iter().collect();
    if names.is_empty() { None } else { Some(some_of(&names, NAMES_SHOWN)) }
}

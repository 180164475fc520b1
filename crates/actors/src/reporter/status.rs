//! The `status` key of the ConfigMap, in upstream's form.

use super::PlanReport;
use bellows_model::{CloudErrorKind, Plan, Str, Timestamp, elapsed};
use bellows_plan::{NodeCounts, NodeGroupStatus};
use serde_json::{Value, json};
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

/// An unchanged status is written this often, so that its age tells whether Bellows is alive.
const HEARTBEAT: Duration = Duration::from_secs(30);
/// Leaves space in the ConfigMap for the stored state.
const MAX_BYTES: usize = 350_000;
/// A cloud can send any amount of text.
const MAX_MESSAGE_CHARS: usize = 500;
/// The cluster and each group have these three, each with a status and two times.
const CONDITIONS: [&str; 3] = ["health", "scaleUp", "scaleDown"];

#[derive(Default)]
pub(super) struct StatusDocument {
    /// The last one that was written, without its times.
    written: Option<Dated>,
    /// By group and condition: its status. The whole cluster has the empty name.
    transitions: HashMap<(Str, &'static str), Dated>,
}

struct Dated {
    value: Value,
    since: Timestamp,
}

pub(super) fn initializing(now: Timestamp) -> String {
    to_yaml(json!({"autoscalerStatus": "Initializing"}), now)
}

impl StatusDocument {
    /// The text to store, if any is due.
    pub fn update(&mut self, report: &PlanReport, backoff_kinds: &BTreeMap<Str, CloudErrorKind>) -> Option<String> {
        let PlanReport { plan, census: cluster, .. } = report;
        let now = report.world.now;
        let groups: Vec<Value> =
            cluster.groups.iter().map(|group| group_entry(group, plan, backoff_kinds.get(&group.name))).collect();
        let scale_up = activity(cluster.groups.iter().any(|group| group.is_growing));
        let cluster_wide = conditions(&cluster.nodes, cluster.is_healthy, scale_up, plan.scale_down.len());
        let mut status = json!({"autoscalerStatus": "Running", "clusterWide": cluster_wide, "nodeGroups": groups});
        if self
            .written
            .as_ref()
            .is_some_and(|written| written.value == status && elapsed(written.since, now) < HEARTBEAT)
        {
            return None;
        }
        self.written = Some(Dated { value: status.clone(), since: now });

        let earlier = std::mem::take(&mut self.transitions);
        self.add_times(&mut status["clusterWide"], &earlier, now);
        for entry in status["nodeGroups"].as_array_mut().into_iter().flatten() {
            self.add_times(entry, &earlier, now);
        }
        Some(to_yaml(status, now))
    }

    fn add_times(&mut self, entry: &mut Value, earlier: &HashMap<(Str, &'static str), Dated>, now: Timestamp) {
        let name = Str::from(entry["name"].as_str().unwrap_or_default());
        for condition in CONDITIONS {
            let key = (name.clone(), condition);
            let value = entry[condition]["status"].clone();
            let since = earlier.get(&key).filter(|known| known.value == value).map_or(now, |known| known.since);
            self.transitions.insert(key, Dated { value, since });
            entry[condition]["lastProbeTime"] = now.strftime("%FT%TZ").to_string().into();
            entry[condition]["lastTransitionTime"] = since.strftime("%FT%TZ").to_string().into();
        }
    }
}

fn activity(is_scaling_up: bool) -> &'static str {
    if is_scaling_up { "InProgress" } else { "NoActivity" }
}

fn group_entry(group: &NodeGroupStatus, plan: &Plan, backoff_kind: Option<&CloudErrorKind>) -> Value {
    let scale_up = if group.backoff.is_some() {
        "Backoff"
    } else if group.is_healthy {
        activity(group.is_growing)
    } else {
        "Unhealthy"
    };
    let candidates = plan.scale_down.iter().filter(|entry| entry.node_group == group.name).count();
    let mut entry = conditions(&group.nodes, group.is_healthy, scale_up, candidates);
    entry["name"] = json!(group.name);
    entry["health"]["cloudProviderTarget"] = group.target_size.into();
    entry["health"]["minSize"] = group.min_size.into();
    entry["health"]["maxSize"] = group.max_size.into();
    if let Some(cause) = &group.backoff {
        let code = backoff_kind.map_or(json!("cloudProviderError"), |kind| json!(kind));
        let message: String = cause.chars().take(MAX_MESSAGE_CHARS).collect();
        entry["scaleUp"]["backoffInfo"] = json!({"errorCode": code, "errorMessage": message});
    }
    entry
}

fn conditions(nodes: &NodeCounts, is_healthy: bool, scale_up: &str, candidates: usize) -> Value {
    let mut registered = json!({
        "total": nodes.registered(),
        "ready": nodes.ready,
        "notStarted": nodes.not_started,
        "suspended": 0,
        "unready": {"total": nodes.unready, "resourceUnready": 0},
    });
    if nodes.being_deleted > 0 {
        registered["beingDeleted"] = nodes.being_deleted.into();
    }
    let scale_down = if candidates > 0 {
        json!({"status": "CandidatesPresent", "candidates": candidates})
    } else {
        json!({"status": "NoCandidates"})
    };
    json!({
        "health": {
            "status": if is_healthy { "Healthy" } else { "Unhealthy" },
            "nodeCounts": {
                "registered": registered,
                "unregistered": nodes.unregistered,
                "longUnregistered": nodes.long_unregistered,
            },
        },
        "scaleUp": {"status": scale_up},
        "scaleDown": scale_down,
    })
}

/// Leaves out groups until the text fits.
fn to_yaml(mut status: Value, now: Timestamp) -> String {
    status["time"] = bellows_model::text::go_time(now).into();
    loop {
        let text = serde_saphyr::to_string(&status).unwrap_or_default();
        if text.len() <= MAX_BYTES {
            return text;
        }
        let Some(groups) = status.get_mut("nodeGroups").and_then(Value::as_array_mut) else { return text };
        groups.truncate(groups.len() * MAX_BYTES / text.len());
        status["message"] = "there are too many node groups to list them all".into();
    }
}

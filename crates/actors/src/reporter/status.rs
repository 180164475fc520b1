//! The `status` key of the ConfigMap, in upstream's form.

use super::PlanReport;
use bellows_model::{Str, Timestamp, elapsed};
use bellows_plan::NodeCounts;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::time::Duration;

/// An unchanged status is written this often, so that its age tells whether Bellows is alive.
const HEARTBEAT: Duration = Duration::from_secs(30);
/// Leaves room in the ConfigMap for the stored state.
const MAX_BYTES: usize = 350_000;
const BLOCKS: [&str; 3] = ["health", "scaleUp", "scaleDown"];

#[derive(Default)]
pub(super) struct Status {
    /// Without its times.
    written: Option<(Value, Timestamp)>,
    /// By group and block: its status, and since when.
    transitions: HashMap<(Str, &'static str), (Value, Timestamp)>,
}

fn document(mut status: Value, now: Timestamp) -> String {
    status["time"] = bellows_model::text::go_time(now).into();
    loop {
        let text = serde_saphyr::to_string(&status).unwrap_or_default();
        match status.get_mut("nodeGroups").and_then(Value::as_array_mut).filter(|_| text.len() > MAX_BYTES) {
            Some(groups) => groups.truncate(groups.len() * MAX_BYTES / text.len()),
            None => return text,
        }
        status["message"] = "there are too many node groups to list them all".into();
    }
}

pub(super) fn initializing(now: Timestamp) -> String {
    document(json!({"autoscalerStatus": "Initializing"}), now)
}

fn blocks(nodes: &NodeCounts, is_healthy: bool, growth: &str, candidates: usize) -> Value {
    let mut registered = json!({
        "total": nodes.registered(), "ready": nodes.ready, "notStarted": nodes.not_started, "suspended": 0,
        "unready": {"total": nodes.unready, "resourceUnready": 0},
    });
    let mut scale_down = json!({"status": if candidates > 0 { "CandidatesPresent" } else { "NoCandidates" }});
    if nodes.being_deleted > 0 {
        registered["beingDeleted"] = nodes.being_deleted.into();
    }
    if candidates > 0 {
        scale_down["candidates"] = candidates.into();
    }
    let counts = json!({"registered": registered, "unregistered": nodes.unregistered, "longUnregistered": nodes.long_unregistered});
    json!({
        "health": {"status": if is_healthy { "Healthy" } else { "Unhealthy" }, "nodeCounts": counts},
        "scaleUp": {"status": growth},
        "scaleDown": scale_down,
    })
}

impl Status {
    /// The text to store, if any is due.
    pub fn update(&mut self, PlanReport { plan, world, census, .. }: &PlanReport) -> Option<String> {
        let activity = |is_growing: bool| if is_growing { "InProgress" } else { "NoActivity" };
        let groups = census.groups.iter().map(|group| {
            let growth = if group.backoff.is_some() { "Backoff" } else if group.is_healthy { activity(group.is_growing) } else { "Unhealthy" };
            let mut entry = blocks(&group.nodes, group.is_healthy, growth, plan.scale_down.iter().filter(|it| it.node_group == group.name).count());
            entry["name"] = json!(group.name);
            for (key, size) in [("cloudProviderTarget", group.target_size), ("minSize", group.min_size), ("maxSize", group.max_size)] {
                entry["health"][key] = size.into();
            }
            if let Some(cause) = &group.backoff {
                entry["scaleUp"]["backoffInfo"] = json!({"errorCode": "cloudProviderError", "errorMessage": cause.chars().take(500).collect::<String>()});
            }
            entry
        });
        let whole = blocks(
            &census.nodes,
            census.is_healthy,
            activity(census.groups.iter().any(|it| it.is_growing)),
            plan.scale_down.len(),
        );
        let mut status =
            json!({"autoscalerStatus": "Running", "clusterWide": whole, "nodeGroups": groups.collect::<Vec<_>>()});
        if self.written.as_ref().is_some_and(|(written, at)| *written == status && elapsed(*at, world.now) < HEARTBEAT)
        {
            return None;
        }
        self.written = Some((status.clone(), world.now));

        let mut before = std::mem::take(&mut self.transitions);
        let mut stamp = |entry: &mut Value| {
            let name = Str::from(entry["name"].as_str().unwrap_or_default());
            for block in BLOCKS {
                let (key, state) = ((name.clone(), block), entry[block]["status"].clone());
                let since =
                    before.remove(&key).filter(|(known, _)| *known == state).map_or(world.now, |(_, since)| since);
                self.transitions.insert(key, (state, since));
                entry[block]["lastProbeTime"] = world.now.strftime("%FT%TZ").to_string().into();
                entry[block]["lastTransitionTime"] = since.strftime("%FT%TZ").to_string().into();
            }
        };
        stamp(&mut status["clusterWide"]);
        status["nodeGroups"].as_array_mut().into_iter().flatten().for_each(stamp);
        Some(document(status, world.now))
    }
}

//! Reports the pods on the fake cloud's nodes as started, and deletes those that are terminating. No container runs.

use super::Context;
use super::work_queue::{WorkQueue, Write};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};
use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

pub(super) fn node_of(pod: &Pod) -> &str {
    pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).unwrap_or_default()
}

pub(super) fn is_finished(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"))
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

/// `mountable_pods` holds the uids of the pods whose volumes are all ready to be mounted.
pub(super) fn reconcile(ctx: &Context, mountable_pods: &HashSet<String>, queue: &mut WorkQueue) {
    for pod in ctx.cache.pods.state() {
        let Some(instance) = ctx.registered_instance(node_of(&pod)).filter(|instance| instance.has_live_kubelet())
        else {
            continue;
        };
        let uid = pod.uid().unwrap_or_default();
        let delays = &instance.config.delays;
        if pod.metadata.deletion_timestamp.is_some() {
            let grace =
                Duration::from_secs(pod.metadata.deletion_grace_period_seconds.unwrap_or(0).max(0).unsigned_abs());
            queue.after(delays.pod_stop.0.min(grace), format!("stop {uid}"), || {
                vec![Write::delete::<Pod>(&pod.metadata)]
            });
        } else if !is_finished(&pod) && !is_ready(&pod) && mountable_pods.contains(&uid) {
            queue.after(delays.pod_start.0, format!("start {uid}"), || {
                vec![Write::status::<Pod>(&pod.metadata, running_status(&pod))]
            });
        }
    }
}

fn running_status(pod: &Pod) -> Value {
    let now = jiff::Timestamp::now().strftime("%FT%TZ").to_string();
    let conditions = ["Initialized", "ContainersReady", "Ready"]
        .map(|name| json!({"type": name, "status": "True", "lastTransitionTime": now}));
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers).map(|container| {
        json!({
            "name": container.name, "image": container.image, "imageID": "", "restartCount": 0,
            "ready": true, "started": true, "state": {"running": {"startedAt": now}},
        })
    });
    json!({
        "phase": "Running", "startTime": now, "podIP": address_of(pod),
        "conditions": conditions, "containerStatuses": containers.collect::<Vec<_>>(),
    })
}

/// A pod is among a Service's endpoints only if it has an address. This one is in 198.18.0.0/15, which is set aside for tests.
fn address_of(pod: &Pod) -> String {
    let mut hasher = DefaultHasher::new();
    pod.uid().hash(&mut hasher);
    let [.., high, low] = hasher.finish().to_be_bytes();
    format!("198.18.{high}.{low}")
}

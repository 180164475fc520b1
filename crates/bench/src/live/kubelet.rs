//! Starts every bound pod at once, and stops a deleted one within a second. Makes the nodes of others Ready.

use bellows_cluster::live::{ListScope, WatchEvent, watch};
use bellows_e2e::Cluster;
use bellows_model::{Kind, Object, Phase, Pod, Str, Timestamp};
use futures::StreamExt;
use serde_json::json;
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// A pod with this label succeeds once it has run for that many seconds.
pub const RUN_SECONDS: &str = "run-seconds";

#[derive(Default)]
pub struct Kubelet(Mutex<Pods>);

#[derive(Default)]
struct Pods {
    /// By name.
    present: HashMap<Str, Pod>,
    /// The uids of the pods that this kubelet has stopped.
    stopped: HashSet<Str>,
    /// By uid: when a pod with [`RUN_SECONDS`] succeeds.
    completions: HashMap<Str, Instant>,
}

impl Pods {
    fn has_run_its_time(&self, pod: &Pod) -> bool {
        pod.phase == Phase::Running && self.completions.get(&pod.uid).is_some_and(|due| *due <= Instant::now())
    }
}

impl Kubelet {
    fn pods(&self) -> MutexGuard<'_, Pods> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn count(&self, counts: impl Fn(&Pod) -> bool) -> usize {
        self.pods().present.values().filter(|pod| counts(pod)).count()
    }

    pub fn running(&self) -> usize {
        self.count(|pod| pod.phase == Phase::Running && pod.deletion.is_none())
    }

    /// The pods that the scheduler has bound or marked unschedulable.
    pub fn attempted(&self) -> usize {
        self.count(|pod| pod.node.is_some() || pod.marked_unschedulable)
    }

    pub fn unbound(&self) -> usize {
        self.count(Pod::awaits_binding)
    }

    pub fn pods_on(&self, node: &str) -> usize {
        self.count(|pod| pod.node.as_deref() == Some(node))
    }

    pub fn owned(&self) -> usize {
        self.count(|pod| pod.shape.owner.is_some())
    }

    pub fn stopped(&self) -> usize {
        self.pods().stopped.len()
    }

    pub async fn run(self: Arc<Self>, cluster: Cluster) {
        let kubelet = self.clone();
        let watching =
            watch(cluster.client.clone(), ListScope::all(Kind::Pod), async move |changes: Vec<WatchEvent>| {
                for change in changes {
                    kubelet.apply(change);
                }
                true
            });
        tokio::join!(watching, self.sync_pods(&cluster));
    }

    fn apply(&self, change: WatchEvent) {
        match change {
            WatchEvent::Applied(key, object) => {
                let Object::Pod(pod) = *object else { return };
                let mut pods = self.pods();
                let run_seconds = pod.labels.get(RUN_SECONDS).and_then(|seconds| seconds.parse().ok());
                if let (Some(seconds), Phase::Running) = (run_seconds, pod.phase) {
                    pods.completions.entry(pod.uid.clone()).or_insert(Instant::now() + Duration::from_secs(seconds));
                }
                pods.present.insert(key.name, pod);
            }
            WatchEvent::Deleted(key) => {
                self.pods().present.remove(&key.name);
            }
            WatchEvent::Listed(keys) => self.pods().present.retain(|_, pod| keys.contains(&pod.key)),
            WatchEvent::Unreadable(..) | WatchEvent::Current | WatchEvent::Progress(..) | WatchEvent::Failed(_) => {}
        }
    }

    /// A write that fails is made again at the next tick.
    async fn sync_pods(&self, cluster: &Cluster) {
        loop {
            tokio::time::sleep(Duration::from_millis(250)).await;
            futures::stream::iter(self.due_pods()).for_each_concurrent(16, |pod| self.sync_pod(pod, cluster)).await;
        }
    }

    fn due_pods(&self) -> Vec<Pod> {
        let pods = self.pods();
        let is_due = |pod: &&Pod| pod.phase == Phase::Pending || pod.deletion.is_some() || pods.has_run_its_time(pod);
        pods.present.values().filter(|pod| pod.node.is_some()).filter(is_due).cloned().collect()
    }

    async fn sync_pod(&self, pod: Pod, cluster: &Cluster) {
        let set_status = async |status| {
            let _ = cluster.patch("Pod", &format!("{}/status", pod.key.name), json!({"status": status})).await;
        };
        if pod.deletion.is_none() {
            // A ReplicaSet that scales in goes by this time.
            let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": Timestamp::now()});
            let running = json!({"phase": "Running", "conditions": [ready]});
            return set_status(if pod.phase == Phase::Pending { running } else { json!({"phase": "Succeeded"}) }).await;
        }
        // A Job keeps its pod until that has ended.
        if pod.shape.is_owned_by("Job") && pod.phase != Phase::Finished {
            set_status(json!({"phase": "Failed"})).await;
        }
        if cluster.delete("Pod", &pod.key.name, 0).await.is_ok() {
            self.pods().stopped.insert(pod.uid);
        }
    }
}

/// For Nodes that register with no conditions. A write that fails is made again when the Node next changes.
pub async fn make_nodes_ready(cluster: Cluster) {
    let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
    watch(cluster.client.clone(), ListScope::all(Kind::Node), async move |changes: Vec<WatchEvent>| {
        for change in changes {
            if let WatchEvent::Applied(key, object) = change
                && matches!(*object, Object::Node(node) if !node.ready)
            {
                let _ = cluster.patch("Node", &format!("{}/status", key.name), ready.clone()).await;
            }
        }
        true
    })
    .await;
}

//! The DaemonSet and mirror pods that a new node starts with.

use bellows_model::{DaemonSet, Node, ObjectKey, Pod, PodRole, PodShape, Resources, Snapshot, Str};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::sync::Arc;

pub(crate) struct Daemons<'a> {
    snapshot: &'a Snapshot,
    /// One pod for each DaemonSet as admission would leave it, highest priority first.
    admitted: Vec<Arc<Pod>>,
}

impl<'a> Daemons<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        // A running pod shows what webhooks add, which the DaemonSet itself does not.
        let mut examples: FxHashMap<ObjectKey, &Pod> = FxHashMap::default();
        for pod in snapshot.bound_pods.values().flat_map(|pods| &pods.summary().agents) {
            if examples.len() >= snapshot.daemon_sets.len() {
                break;
            }
            if let Some(set) = daemon_set_of(pod).filter(|set| snapshot.daemon_sets.contains_key(set)) {
                examples.entry(set).or_insert(pod);
            }
        }
        let admit = |set: &Arc<DaemonSet>| admitted(set, examples.get(&set.pod.key).copied(), snapshot);
        let mut admitted: Vec<Arc<Pod>> = snapshot.daemon_sets.values().map(admit).collect();
        admitted.sort_by_key(|pod| Reverse(pod.shape.priority));
        Self { snapshot, admitted }
    }

    /// The pods that `node` will have: those in `present`, and those that are still to come and fit in `room`.
    /// `sample` is a node of the same group. Its mirror pods, and the pods of DaemonSets that the snapshot lacks,
    /// are copied from it.
    pub fn complete(&self, node: &Node, room: Resources, present: &[Arc<Pod>], sample: Option<&Str>) -> Vec<Arc<Pod>> {
        let sample_pods = sample.map_or(&[][..], |sample| self.snapshot.pods_on(sample));
        let is_copied = |pod: &&Arc<Pod>| {
            pod.shape.role != PodRole::Workload
                && pod.deletion.is_none()
                && daemon_set_of(pod).is_none_or(|set| !self.snapshot.daemon_sets.contains_key(&set))
        };
        let is_admitted = |pod: &&Arc<Pod>| pod.shape.node_rules.admits(node);
        let mut pods = present.to_vec();
        let mut free = room;
        for pod in present {
            free.subtract(&pod.shape.requests);
        }
        for pod in sample_pods.iter().filter(is_copied).chain(self.admitted.iter().filter(is_admitted)) {
            let is_present = present.iter().any(|other| is_same_daemon(pod, other));
            if !is_present && free.covers(&pod.shape.requests) && !pods.iter().any(|other| ports_clash(pod, other)) {
                free.subtract(&pod.shape.requests);
                pods.push(pod.clone());
            }
        }
        pods
    }
}

fn ports_clash(a: &Pod, b: &Pod) -> bool {
    a.shape.host_ports.iter().any(|port| b.shape.host_ports.iter().any(|other| other.clashes_with(port)))
}

/// Whether two pods belong to the same DaemonSet or static pod manifest.
fn is_same_daemon(a: &Pod, b: &Pod) -> bool {
    a.shape.role == b.shape.role
        && a.key.namespace == b.key.namespace
        && if a.shape.role == PodRole::Mirror { a.labels == b.labels } else { a.shape.owner == b.shape.owner }
}

fn daemon_set_of(pod: &Pod) -> Option<ObjectKey> {
    let owner = pod.shape.owner.as_ref()?;
    if pod.shape.role != PodRole::Daemon || owner.kind != "DaemonSet" {
        return None;
    }
    Some(ObjectKey::new(pod.key.namespace.clone(), owner.name.clone()))
}

/// A DaemonSet's pod after admission: with LimitRange defaults, RuntimeClass overhead, and what `example` shows.
fn admitted(set: &DaemonSet, example: Option<&Pod>, snapshot: &Snapshot) -> Arc<Pod> {
    let mut shape = PodShape::clone(&set.pod.shape);
    shape.set_requests(&snapshot.admitted_requests(&set.pod.key.namespace, &set.requests, set.runtime_class.as_ref()));
    if let Some(example) = example {
        shape.requests.raise_to(&example.shape.requests);
        shape.priority = example.shape.priority;
    }
    Arc::new(Pod { shape: Arc::new(shape), ..set.pod.clone() })
}

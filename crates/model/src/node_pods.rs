//! The pods bound to one node, and totals over them.

use crate::{Pod, PodRole, Resources};
use std::sync::{Arc, OnceLock};

/// Invariants: `pods` is sorted by key, and `summary` is either unset or true of `pods`.
#[derive(Clone, Debug, Default)]
pub struct NodePods {
    pods: Vec<Arc<Pod>>,
    /// Computed on first use, so that a planning round visits the pods only of nodes that have changed.
    summary: OnceLock<NodePodsSummary>,
}

#[derive(Clone, Debug, Default)]
pub struct NodePodsSummary {
    /// The sum over all the pods.
    pub requests: Resources,
    /// The DaemonSet and mirror pods.
    pub agents: Vec<Arc<Pod>>,
    /// The lowest priority among the pods that are neither. `None` if there are no such pods.
    pub lowest_priority: Option<i32>,
    /// Whether any pod has a `deletionTimestamp`.
    pub has_terminating: bool,
    /// Whether any pod [is released](Pod::is_released).
    pub has_released: bool,
}

impl NodePods {
    pub fn summary(&self) -> &NodePodsSummary {
        self.summary.get_or_init(|| {
            let mut summary = NodePodsSummary::default();
            for pod in &self.pods {
                summary.requests.add(&pod.shape.requests);
                summary.has_terminating |= pod.deletion.is_some();
                summary.has_released |= pod.is_released();
                if pod.shape.role == PodRole::Workload {
                    let lowest = summary.lowest_priority.unwrap_or(i32::MAX);
                    summary.lowest_priority = Some(lowest.min(pod.shape.priority));
                } else {
                    summary.agents.push(pod.clone());
                }
            }
            summary
        })
    }

    pub(crate) fn insert(&mut self, pod: Arc<Pod>) {
        self.summary.take();
        self.pods.insert(self.pods.partition_point(|other| other.key < pod.key), pod);
    }

    pub(crate) fn remove(&mut self, pod: &Arc<Pod>) {
        self.summary.take();
        self.pods.retain(|other| !Arc::ptr_eq(other, pod));
    }
}

impl std::ops::Deref for NodePods {
    type Target = [Arc<Pod>];

    fn deref(&self) -> &[Arc<Pod>] {
        &self.pods
    }
}

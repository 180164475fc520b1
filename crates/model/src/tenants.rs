use crate::{Pod, PodRole, Resources};
use std::sync::{Arc, OnceLock};

/// The pods of one node, sorted by key.
#[derive(Clone, Debug, Default)]
pub struct NodePods {
    pods: Vec<Arc<Pod>>,
    /// Worked out when first asked for, so a round reads the pods only of nodes that have changed.
    summary: OnceLock<NodePodsSummary>,
}

#[derive(Clone, Debug, Default)]
pub struct NodePodsSummary {
    pub requests: Resources,
    /// Its DaemonSet and mirror pods.
    pub agents: Vec<Arc<Pod>>,
    /// Of the other pods, if there are any.
    pub lowest_priority: Option<i32>,
    pub has_terminating: bool,
}

impl NodePods {
    pub fn summary(&self) -> &NodePodsSummary {
        self.summary.get_or_init(|| {
            let mut summary = NodePodsSummary::default();
            for pod in &self.pods {
                summary.requests.add(&pod.shape.requests);
                summary.has_terminating |= pod.deletion.is_some();
                if pod.shape.role == PodRole::Workload {
                    summary.lowest_priority = Some(pod.shape.priority.min(summary.lowest_priority.unwrap_or(i32::MAX)));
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

//! How much of a node its pods request, measured against the scale-down threshold.

use super::pool_usage::Allocated;
use crate::groups::RuleContext;
use bellows_model::{CPU, MEMORY, Node, Pod, PodRole, Resources, Str, keys};
use std::fmt;

/// Prefixes of what a working node with a GPU label may offer in place of whole GPUs, such as `nvidia.com/mig-1g.5gb`.
const OTHER_ACCELERATORS: [&str; 4] = ["nvidia.com/", "amd.com/", "gpu.intel.com/", "aws.amazon.com/neuron"];

/// By GPUs on a node that has them, and otherwise by whichever of CPU and memory is more used. A pool of devices
/// that is busier still takes their place.
#[derive(Clone, Debug)]
pub(crate) struct Utilization {
    resource: Str,
    /// Requested over allocatable.
    pub share: f64,
    threshold: f64,
}

impl Utilization {
    /// `None` for a node that the threshold never keeps: one with no workload pod that counts, or whose GPUs do not work.
    pub fn of(node: &Node, rules: RuleContext) -> Option<Self> {
        let pools = rules.pools.of(&node.name);
        if pools.is_empty() && lacks_its_gpus(node) {
            return None;
        }
        let load = Load::of(node, rules)?;
        let options = &rules.options.scale_down;
        let gpu_threshold = rules.overrides.gpu_utilization_threshold.unwrap_or(options.gpu_utilization_threshold);
        let mut utilization = if let Some((gpu, _)) = node.allocatable.gpu() {
            Self { resource: gpu.clone(), share: load.share(gpu), threshold: gpu_threshold }
        } else if let Some((gpu, _)) = pools.iter().find_map(|pool| pool.resources.gpu()) {
            // Its GPUs are devices, so their pool gives the share.
            Self { resource: gpu.clone(), share: 0.0, threshold: gpu_threshold }
        } else {
            let resource = if load.share(CPU) >= load.share(MEMORY) { CPU } else { MEMORY };
            let threshold = rules.overrides.utilization_threshold.unwrap_or(options.utilization_threshold);
            Self { resource: resource.into(), share: load.share(resource), threshold }
        };
        if !pools.is_empty() {
            utilization.raise_to_busiest_pool(node, rules);
        }
        Some(utilization)
    }

    fn raise_to_busiest_pool(&mut self, node: &Node, rules: RuleContext) {
        let pods = || rules.snapshot.pods_on(&node.name).iter().map(|pod| &**pod);
        let ignored = Allocated::to(pods().filter(|pod| is_ignored(pod, rules)), rules.snapshot);
        let all = Allocated::to(pods().filter(|pod| is_ignored(pod, rules) || counts(pod, rules)), rules.snapshot);
        for pool in rules.pools.of(&node.name) {
            // As with CPU and memory, what the ignored pods hold is not there for the others.
            let ignored_share = ignored.share_of(pool);
            if ignored_share >= 1.0 {
                continue;
            }
            let share = (all.share_of(pool) - ignored_share) / (1.0 - ignored_share);
            if share > self.share {
                self.resource = format!("{} devices", pool.driver).into();
                self.share = share;
            }
        }
    }

    pub fn is_above_threshold(&self) -> bool {
        self.share > self.threshold
    }
}

/// Whether a node is labelled as having GPUs and offers no accelerator, so that it is paid for in vain.
fn lacks_its_gpus(node: &Node) -> bool {
    let is_accelerator = |resource: &Str| {
        keys::GPU_RESOURCES.contains(&resource.as_str())
            || OTHER_ACCELERATORS.iter().any(|prefix| resource.starts_with(prefix))
    };
    keys::GPU_TYPES.iter().any(|key| node.labels.get(key).is_some())
        && !node.allocatable.extended().any(|(resource, _)| is_accelerator(resource))
}

impl fmt::Display for Utilization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Every round writes this for most nodes, and integers are formatted many times as fast as floats.
        let per_mille = (self.share * 1000.0).round_ties_even() as u64;
        let (percent, tenths) = (per_mille / 10, per_mille % 10);
        let threshold = (self.threshold * 100.0).round_ties_even() as u64;
        write!(f, "pods request {percent}.{tenths}% of its {}, above the threshold of {threshold}%", self.resource)
    }
}

/// Whether a flag leaves the pod, and the room that it takes, out of the measure.
fn is_ignored(pod: &Pod, rules: RuleContext) -> bool {
    let options = &rules.options.scale_down;
    match pod.shape.role {
        PodRole::Daemon => rules.overrides.ignore_daemon_utilization.unwrap_or(options.ignore_daemon_utilization),
        PodRole::Mirror => options.ignore_mirror_utilization,
        PodRole::Workload => false,
    }
}

/// The room of an expendable pod, or of one that is long past its grace period, counts as free.
fn counts(pod: &Pod, rules: RuleContext) -> bool {
    !rules.options.is_expendable(pod) && !pod.is_long_terminating(rules.now)
}

struct Load {
    /// Without expendable pods, pods that are long past their grace period, and pods that a flag ignores.
    requested: Resources,
    /// Less the requests of the pods that a flag ignores.
    allocatable: Resources,
}

impl Load {
    fn of(node: &Node, rules: RuleContext) -> Option<Self> {
        let pods = rules.snapshot.bound_pods.get(&node.name)?;
        let mut load = Self { requested: Resources::default(), allocatable: node.allocatable.clone() };

        // Usually every workload pod counts. Their total is then in the summary, and they need not be read one by one.
        let summary = pods.summary();
        let cutoff = rules.options.expendable_priority_cutoff;
        let all_workloads_count =
            !summary.has_terminating && summary.lowest_priority.is_some_and(|lowest| lowest >= cutoff);
        let mut uncounted = &pods[..];
        if all_workloads_count {
            uncounted = &summary.agents;
            load.requested.add(&summary.requests);
            for pod in uncounted {
                load.requested.subtract(&pod.shape.requests);
            }
        }

        let mut has_workload = all_workloads_count;
        for pod in uncounted {
            if is_ignored(pod, rules) {
                load.allocatable.subtract(&pod.shape.requests);
            } else if counts(pod, rules) {
                load.requested.add(&pod.shape.requests);
                has_workload |= pod.shape.role == PodRole::Workload;
            }
        }
        has_workload.then_some(load)
    }

    fn share(&self, resource: &str) -> f64 {
        self.requested.get(resource) as f64 / self.allocatable.get(resource).max(1) as f64
    }
}

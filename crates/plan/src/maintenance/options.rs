//! The flags that replace nodes for reasons other than money, and that keep workloads up meanwhile. All are off by default.

use bellows_model::{Node, NodeCondition, Str};
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct MaintenanceOptions {
    /// `--max-node-age`
    pub max_node_age: Option<Duration>,
    /// `--replace-drifted-nodes`
    pub replaces_drifted_nodes: bool,
    /// `--drift-backoff-duration`: how long a group's drifted nodes first stay after one of its new nodes has failed.
    pub drift_backoff: Duration,
    /// `None` without `--repair-nodes`.
    pub repair: Option<RepairOptions>,
    /// `--handle-interruptions`
    pub handles_interruptions: bool,
    /// `--interruption-backoff-duration`: how long a group's zone is the last choice after a Spot warning there.
    pub interruption_backoff: Duration,
    /// `--out-of-service-taint`
    pub taints_terminated_nodes: bool,
    /// `--surge-timeout`. `None` without `--surge-before-eviction`.
    pub surge_timeout: Option<Duration>,
}

impl Default for MaintenanceOptions {
    fn default() -> Self {
        Self {
            max_node_age: None,
            replaces_drifted_nodes: false,
            drift_backoff: Duration::from_hours(1),
            repair: None,
            handles_interruptions: false,
            interruption_backoff: Duration::from_mins(10),
            taints_terminated_nodes: false,
            surge_timeout: None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct RepairOptions {
    /// `--repair-after`
    pub after: Duration,
    /// `--repair-condition`. They count besides the built-in ones.
    pub conditions: Vec<FatalCondition>,
}

/// A node condition that calls for a repair.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FatalCondition {
    pub r#type: Str,
    pub status: Str,
}

/// The kubelet's, those of EKS's node monitoring agent, and those of node-problem-detector that no restart of a daemon cures.
const BUILT_IN_FATAL_CONDITIONS: [(&str, &str); 9] = [
    ("Ready", "False"),
    ("Ready", "Unknown"),
    ("AcceleratedHardwareReady", "False"),
    ("ContainerRuntimeReady", "False"),
    ("KernelReady", "False"),
    ("NetworkingReady", "False"),
    ("StorageReady", "False"),
    ("KernelDeadlock", "True"),
    ("ReadonlyFilesystem", "True"),
];

impl RepairOptions {
    pub(super) fn fatal_conditions<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a NodeCondition> {
        node.conditions.iter().filter(|condition| {
            let given = self.conditions.iter().map(|fatal| (fatal.r#type.as_str(), fatal.status.as_str()));
            let mut fatal = BUILT_IN_FATAL_CONDITIONS.into_iter().chain(given);
            fatal.any(|(name, status)| condition.r#type == name && condition.status.eq_ignore_ascii_case(status))
        })
    }
}

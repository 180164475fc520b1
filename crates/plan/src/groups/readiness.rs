//! Whether a node is ready, and which of its taints the group's next node will have too.

use crate::Options;
use bellows_model::{Node, Taint, keys};

/// Upstream's prefixes for taints that a node has only while it starts.
const STARTUP_PREFIXES: [&str; 2] =
    ["startup-taint.cluster-autoscaler.kubernetes.io/", "ignore-taint.cluster-autoscaler.kubernetes.io/"];
/// Upstream's prefix for taints that describe one node's state.
const STATUS_PREFIX: &str = "status-taint.cluster-autoscaler.kubernetes.io/";

/// Taints that mean the node is not ready, and that are lifted from a new node as it starts.
const NOT_READY: [&str; 4] = [
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/disk-pressure",
    "node.kubernetes.io/network-unavailable",
    "node.cloudprovider.kubernetes.io/uninitialized",
];

/// Taints that describe one node's state, and so say nothing about the next node.
const TRANSIENT: [&str; 9] = [
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/memory-pressure",
    "node.kubernetes.io/pid-pressure",
    "node.cloudprovider.kubernetes.io/shutdown",
    keys::OUT_OF_SERVICE_TAINT,
    "NodeWithImpairedVolumes",
    keys::UNSCHEDULABLE_TAINT,
    keys::DELETION_TAINT,
    keys::CANDIDATE_TAINT,
];

/// Whether a taint is lifted once the node has started.
pub fn is_startup_taint(taint: &Taint, options: &Options) -> bool {
    let configured = options.startup_taint_prefixes.iter().map(|prefix| prefix.as_str());
    let mut prefixes = STARTUP_PREFIXES.into_iter().chain(configured);
    NOT_READY.contains(&taint.key.as_str())
        || options.startup_taints.contains(&taint.key)
        || prefixes.any(|prefix| taint.key.starts_with(prefix))
        // CSI drivers lift `DRIVER/agent-not-ready` when they register.
        || taint.key.ends_with("/agent-not-ready")
}

/// Whether a started node of the same group would have this taint too.
pub(super) fn is_lasting_taint(taint: &Taint, options: &Options) -> bool {
    !(is_startup_taint(taint, options)
        || TRANSIENT.contains(&taint.key.as_str())
        || keys::TERMINATION_TAINTS.contains(&taint.key.as_str())
        || taint.key.starts_with(STATUS_PREFIX)
        || options.status_taints.contains(&taint.key))
}

pub(crate) fn why_not_ready(node: &Node, options: &Options) -> Option<String> {
    if !node.ready {
        return Some("it is not Ready".into());
    }
    let taint = node.taints.iter().find(|taint| is_startup_taint(taint, options))?;
    Some(format!("it has the taint {}", taint.key))
}

/// Ready, and with no startup taint.
pub fn is_ready(node: &Node, options: &Options) -> bool {
    why_not_ready(node, options).is_none()
}

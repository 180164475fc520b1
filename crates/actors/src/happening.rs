//! What was done and what came of it. Events and metrics both render these.

use crate::messages::DrainOutcome;
use bellows_model::{Labels, Node, Pod, Resources, Str, keys};
use std::sync::Arc;
use std::time::Duration;

/// Why a group did not grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Setback {
    /// The call failed.
    Refused,
    /// The cloud took the request and could not launch.
    LaunchFailed,
    /// Machines did not come, did not register or did not start in time.
    TimedOut,
}

/// A GPU's resource name and type. Both are empty for a plain node.
pub(crate) type Gpu = [Str; 2];

pub(crate) enum Happening {
    GrowthAsked { group: Str, from: u32, to: u32, max: u32, pods: Vec<Arc<Pod>> },
    Grown { group: Str, to: u32, delta: u32, gpu: Gpu },
    GrowthFailed { group: Str, setback: Setback, cause: String, gpu: Gpu },
    WithdrawalFailed { group: Str, cause: String },
    UnregisteredDeleted { machine: Str, failure: Option<String> },
    Vanished { group: Str, node: Str },
    GroupCreated,
    GroupDeleted,
    DrainStarted { node: Arc<Node>, pods: usize },
    Evicted { pod: Arc<Pod>, refusal: Option<String> },
    StillAttached { node: Str, uid: Str },
    DrainEnded { node: Arc<Node>, was_empty: bool, outcome: DrainOutcome, took: Duration },
    TaintLifted { node: Arc<Node> },
    CloudRead { took: Duration, has_failed: bool },
}

pub(crate) fn gpu_of(allocatable: Option<&Resources>, labels: &Labels) -> Gpu {
    let Some((resource, _)) = allocatable.and_then(Resources::gpu) else { return Gpu::default() };
    [resource.clone(), keys::GPU_TYPES.iter().find_map(|key| labels.get(key)).cloned().unwrap_or("generic".into())]
}

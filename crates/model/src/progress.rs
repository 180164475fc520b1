//! The parts of a plan that say what is under way and what has to wait. Their JSON form is a public format.

use crate::{Str, Timestamp};
use serde::{Deserialize, Serialize};
use std::fmt;

/// Something that the plan calls for and that does not start yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hold {
    pub node_group: Str,
    /// The node whose removal waits. `None` where launches wait.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<Str>,
    /// How many of the group's new nodes wait. `None` where a removal waits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub launches: Option<u32>,
    pub reason: HoldReason,
    /// A clause that says why, such as "it has been unneeded for less than 10m".
    pub message: String,
    /// `None` where it waits for other work to end, not for a time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    /// The flag that sets this hold, with its dashes. `None` where no flag may lift it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flag: Option<Str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum HoldReason {
    /// The node has not been unneeded for long enough.
    UnneededTime,
    /// A scale-up, a removal or a failed removal was too recent.
    Cooldown,
    /// The last removal of this node was rolled back.
    NodeBackoff,
    /// Evicting one of its workloads went badly before.
    WorkloadBackoff,
    /// As many nodes as are allowed are being removed or drained.
    Parallelism,
    /// Another drain moves pods whose placement bears on this one's.
    ConflictingDrain,
    /// With the removals under way, the group is at its minimum size.
    MinSize,
    /// A watch or the cloud is failing, or the plan is older than other work.
    StaleState,
    MaxNodesPerScaleUp,
    /// Many pods are still arriving, and are cheaper to pack together.
    Batching,
    /// The cloud could not take the last request for this group, which is made again shortly.
    Throttled,
    /// A budget in `--config` allows no more nodes at once, or no more evictions this hour.
    Budget,
    /// Every window of a budget in `--config` is closed.
    Window,
    /// A step of consolidation saved less than planned.
    ConsolidationBackoff,
    /// A step that comes before it in the plan has yet to start, or to get its nodes.
    EarlierStep,
    /// Other nodes that are to go have no soft taint yet, so evicted pods could land on them.
    SoftTaints,
    /// Another node of its group is being repaired, or is the first to be replaced for drift.
    OneAtATime,
}

/// Disruptions are numbered in the order in which they started. The counter is stored, so it outlasts a leader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DisruptionId(pub u64);

impl fmt::Display for DisruptionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "disruption-{}", self.0)
    }
}

/// Why a node is taken out of the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum DisruptionReason {
    /// It runs only DaemonSet and mirror pods.
    Empty,
    Underutilized,
    Unready,
    /// It is replaced by nodes that cost less.
    Cheaper,
    /// It is replaced by nodes of a group that the priority expander prefers.
    Preferred,
    /// It is older than `--max-node-age`.
    Expired,
    /// Its group would no longer launch an instance like it.
    Drifted,
    /// It has been unready, or has had a fatal condition, for `--repair-after`.
    Unhealthy,
    /// The cloud is going to take its instance away.
    Interrupted,
}

impl DisruptionReason {
    /// Whether the node has to go even if that saves nothing.
    pub fn is_maintenance(self) -> bool {
        matches!(self, Self::Expired | Self::Drifted | Self::Unhealthy | Self::Interrupted)
    }
}

/// How far a disruption has come. The phases follow each other in this order, and any can lead to `RollingBack`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum DisruptionPhase {
    /// The node is tainted and cordoned, and the scheduler gets time to see that.
    Tainting,
    Evicting,
    /// Volumes detach, load balancers deregister the node, and `delay-deletion` annotations go.
    Detaching,
    /// Live checks confirm that the node is empty, and DaemonSet pods are evicted.
    Verifying,
    /// The instance's deletion is queued or has been asked for, and no inventory shows it yet.
    Deleting,
    /// The taint and the cordon are being lifted.
    RollingBack,
}

/// A disruption that is under way, as a plan reports it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DisruptionStatus {
    pub id: DisruptionId,
    pub node: Str,
    pub node_group: Str,
    pub reason: DisruptionReason,
    pub phase: DisruptionPhase,
    /// When it entered this phase.
    pub since: Timestamp,
    /// What it waits for, as a noun phrase, such as "2 volumes to detach".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_for: Option<String>,
    /// When that wait ends at the latest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    /// The flag that sets that time, with its dashes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flag: Option<Str>,
}

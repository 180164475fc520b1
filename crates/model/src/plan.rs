//! The one value that every run produces and every output renders. Its JSON form is a public format.

use crate::{AtomicSetId, Kind, NodeGroupSpec, ObjectKey, Reservation, SimulatedOwner, Str, Timestamp};
use crate::{DisruptionStatus, DueNode, Hold, Launch, LimitReached, Replace, ReplacementStatus, Warning};
use serde::Serialize;
use std::collections::BTreeSet;
use std::sync::Arc;

/// Invariants: each pending pod is in exactly one of `scale_up`, `waiting` and `unschedulable`, and each node in
/// exactly one of `scale_down` and `kept`. No pod moves to a node that is in `scale_down`. A node that `replace` removes
/// is in `kept`, with the code `Replaced`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    #[serde(flatten)]
    pub format: PlanFormat,
    pub scale_up: Vec<ScaleUp>,
    pub waiting: Vec<Waiting>,
    pub unschedulable: Vec<Unschedulable>,
    /// Those that wait or are booked. Their simulated pods are in `scale_up`, and never in `waiting` or `unschedulable`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub provisioning_requests: Vec<Reservation>,
    /// The same holds for their simulated pods.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub capacity_buffers: Vec<Reservation>,
    pub scale_down: Vec<ScaleDown>,
    /// Its entries apply in order, after `scale_down`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub replace: Vec<Replace>,
    pub kept: Vec<Kept>,
    /// The nodes that are interrupted, unhealthy, drifted or too old. Each is in `scale_down` or `kept` too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub due: Vec<DueNode>,
    /// Autoprovisioned groups that are empty, and are to be deleted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub delete_groups: Vec<Str>,
    /// Set in every finished plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prices: Option<crate::Prices>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub what_if: Option<crate::WhatIf>,
    /// What `scale_up`, `scale_down` and `replace` call for and does not start yet.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub holds: Vec<Hold>,
    /// Instances that were requested before this plan and have not registered.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub launches: Vec<Launch>,
    /// Node removals that are in progress.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub disruptions: Vec<DisruptionStatus>,
    /// Replacements that are in progress.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub replacements: Vec<ReplacementStatus>,
    /// In a shadow: the nodes that the other autoscaler has tainted for deletion. Each is in `scale_down` or `kept` too.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub removals_by_other: BTreeSet<Str>,
    /// In a shadow: how it has compared with the other autoscaler so far.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<crate::Verdict>,
    /// The cluster-wide limits that left a pod pending or kept a node.
    #[serde(skip)]
    pub limits_reached: BTreeSet<LimitReached>,
    /// The text of each warning. Add to it with [`Plan::warn`].
    pub warnings: Vec<String>,
    /// The same warnings, for code that acts on them.
    #[serde(skip)]
    pub typed_warnings: Vec<Warning>,
    pub stats: Stats,
}

impl Plan {
    pub fn warn(&mut self, warning: Warning) {
        self.warnings.push(warning.to_string());
        self.typed_warnings.push(warning);
    }

    /// Its ProvisioningRequests, and then its CapacityBuffers.
    pub fn reservations(&self) -> impl Iterator<Item = (SimulatedOwner, &Reservation)> {
        let requests = self.provisioning_requests.iter().map(|entry| (Kind::ProvisioningRequest, entry));
        let buffers = self.capacity_buffers.iter().map(|entry| (Kind::CapacityBuffer, entry));
        requests.chain(buffers).map(|(kind, entry)| (SimulatedOwner { kind, key: entry.object.clone() }, entry))
    }

    /// The nodes whose removal or replacement has to wait.
    pub fn held_nodes(&self) -> BTreeSet<&Str> {
        self.holds.iter().filter_map(|hold| hold.node.as_ref()).collect()
    }

    /// The entries of `scale_down` that Bellows would start now or has started.
    pub fn unheld_removals(&self) -> Vec<&ScaleDown> {
        let held = self.held_nodes();
        let is_unheld = |entry: &&ScaleDown| {
            entry.not_before.is_none() && !held.contains(&entry.node) && !self.removals_by_other.contains(&entry.node)
        };
        self.scale_down.iter().filter(is_unheld).collect()
    }

    /// The same for `replace`.
    pub fn unheld_steps(&self) -> Vec<&Replace> {
        let held = self.held_nodes();
        let is_unheld = |node: &Str| !held.contains(node) && !self.removals_by_other.contains(node);
        self.replace.iter().filter(|entry| entry.remove.iter().all(is_unheld)).collect()
    }
}

/// The `apiVersion` and `kind` of the plan's JSON.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PlanFormat {
    api_version: &'static str,
    kind: &'static str,
}

impl Default for PlanFormat {
    fn default() -> Self {
        Self { api_version: "bellows.dev/v1", kind: "Plan" }
    }
}

/// An increase of one group's target size by `delta`, with an entry in `nodes` for each new node.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ScaleUp {
    pub node_group: Str,
    pub delta: u32,
    pub nodes: Vec<NewNode>,
    /// Set where the group has to be created first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub create: Option<NodeGroupSpec>,
}

/// A node to launch, and the pending pods that are expected to run on it.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NewNode {
    /// `None` where the cloud picks the zone.
    pub zone: Option<Str>,
    pub pods: Vec<ObjectKey>,
    /// The all-or-nothing sets that need it. The nodes of one set are launched together.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub atomic_sets: Vec<AtomicSetId>,
}

/// A pending pod that needs no new node: it fits an existing or upcoming one, or is being bound.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Waiting {
    pub pod: ObjectKey,
    /// `None` for an upcoming node that has not registered.
    pub node: Option<Str>,
}

/// A pending pod that no scale-up helps.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Unschedulable {
    pub pod: ObjectKey,
    /// The group that is nearest to taking the pod comes first. Shared by equivalent pods.
    pub reasons: Arc<[Reason]>,
}

/// Why one group cannot be scaled up for a pod.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reason {
    /// `None` where the cause lies with the pod, whatever the group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_group: Option<Str>,
    pub code: UnschedulableReason,
    pub message: String,
}

/// Why a pending pod gets no node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub enum UnschedulableReason {
    InsufficientResources,
    NodeAffinity,
    Taint,
    HostPort,
    PodAffinity,
    TopologySpread,
    NoDevice,
    VolumeZone,
    VolumeLimit,
    CsiDriverMissing,
    NoLocalVolume,
    StorageCapacity,
    ClaimMissing,
    ClaimUnbound,
    ClaimInUse,
    VolumeNodeGone,
    Expendable,
    ScaleUpDelayed,
    OtherScheduler,
    DynamicResources,
    /// Its pod group does not exist, or has too few pods that could be scheduled.
    GangIncomplete,
    NodesDidNotHelp,
    /// Its ProvisioningRequest gets nodes in its place, or allows it none.
    ProvisioningRequest,
    NoNodeGroup,
    TemplateUnknown,
    GroupAtMax,
    GroupBackedOff,
    GroupUnhealthy,
    ClusterLimit,
}

/// A node to remove, and where its evicted pods are expected to go.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ScaleDown {
    pub node: Str,
    pub node_group: Str,
    pub moves: Vec<Move>,
    /// Claims of disposable local data that are deleted with the node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub released_claims: Vec<ObjectKey>,
    /// When its unneeded time and the cooldowns will have passed, if they have not yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Timestamp>,
    /// Set where it is given back: it was launched for this set, which did not get all its nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub given_back_by: Option<AtomicSetId>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Move {
    pub pod: ObjectKey,
    pub to: Str,
}

/// A node that is not removed, and why.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Kept {
    pub node: Str,
    pub code: UnremovableReason,
    pub message: String,
}

/// Why a node stays. The first that applies is given, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub enum UnremovableReason {
    NotManaged,
    Disabled,
    Starting,
    InFlightPod,
    LocalVolume,
    Utilization,
    MinSize,
    ClusterLimit,
    DynamicResources,
    NotSafeToEvict,
    /// It runs a member of a gang, or a pod whose pod group is not known.
    Gang,
    NotReplicated,
    SystemPod,
    LocalStorage,
    DisruptionBudget,
    /// It waits for the pods of a replacement. Or, under `--consolidate`, it or its pods or their workloads have just changed.
    RecentlyChanged,
    NoPlaceToMove,
    NeededAsTarget,
    /// Its group has `zeroOrMaxNodeScaling`, and another of its nodes stays.
    ZeroOrMax,
    /// Under `--consolidate`: removing it would save less than its evictions cost.
    SavingTooSmall,
    /// A removal budget or a backoff would hold it, and the plan does not remove it.
    Postponed,
    /// An entry of the plan's `replace` removes it.
    Replaced,
}

/// How long it took to load the input and to plan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Stats {
    pub load_ms: f64,
    pub plan_ms: f64,
}

//! Every message that passes between two kinds of actor.

use crate::actuator::{CloudActuator, LedgerState, RemovalsState};
use crate::estimator::{Brake, ScaleUpEstimator};
use crate::happening::Happening;
use crate::reporter::PlanReport;
use actix::{Addr, Message};
use bellows_cloud::CloudError;
use bellows_cluster::live::WatchEvent;
use bellows_model::{Kind, ObjectKey, ScaleUp, Snapshot, Str, Timestamp};
use bellows_plan::{DrainGraph, Estimate, LearnedTemplate, NodeGroupsState, Nomination, PlanningInput, Removal};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

macro_rules! replies {
    ($($message:ty => $reply:ty,)*) => {
        $(impl Message for $message {
            type Result = $reply;
        })*
    };
}

replies! {
    // To the ClusterCache.
    Observed => bool,
    FleetView => (),
    GetView => View,
    GetStatus => Status,
    Attach => (),
    LeaseTrouble => (),
    Guard => (),
    Unguard => (),
    // To the planners.
    Round => (),
    Shrink => (),
    // To the CloudActuator.
    Refresh => (),
    Grow => Vec<ScaleUp>,
    Stalled => (),
    Remove => (),
    DeleteMachine => Result<(), CloudError>,
    DrainEnded => (),
    Lingering => (),
    Shutdown => (),
    IsCalling => bool,
    // To a Drain.
    Abort => (),
    // To the StateKeeper and the Reporter.
    Remember => (),
    Flush => (),
    Report => (),
    Happening => (),
    // To any.
    Abandon => (),
}

/// A batch from one watch. The reply says whether to keep watching.
pub(crate) struct Observed {
    pub kind: Kind,
    pub changes: Vec<WatchEvent>,
}

/// Counts what the actuator has begun, so that it can tell a plan that was made without knowing of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Epoch {
    pub growths: u64,
    pub removals: u64,
}

/// The actuator's knowledge of the cloud, and of its own work there.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct FleetView {
    /// `None` until the provider has answered once.
    pub fleet: Option<NodeGroupsState>,
    pub epoch: Epoch,
    /// Set while the provider does not answer.
    pub failure: Option<String>,
    /// By group: no removal starts before then.
    pub cooldowns: BTreeMap<Str, Timestamp>,
    /// By node: its removal failed, and is not tried again before then.
    pub deferred: BTreeMap<Str, Timestamp>,
    /// By workload: a node was bought back for it, and it is not moved again before then.
    pub settled: BTreeMap<ObjectKey, Timestamp>,
}

/// Asks for the cluster as the cache has it, and for what has been seen of a guarded node.
pub(crate) struct GetView(pub Option<Str>);

#[derive(actix::MessageResponse)]
pub(crate) struct View {
    pub snapshot: Snapshot,
    /// Whether every watch has completed a list.
    pub synced: bool,
    /// Why nothing may be removed on this view.
    pub doubt: Option<String>,
    /// A sign of a binding to the node, seen since it was guarded.
    pub trace: Option<String>,
}

pub(crate) struct GetStatus;

#[derive(Debug, Default, actix::MessageResponse)]
pub struct Status {
    pub objects_seen: u64,
    /// What keeps Bellows from planning.
    pub trouble: Option<String>,
    /// Why this replica could not do all its work, were it leading.
    pub unready: Option<String>,
    /// `None` on a standby.
    pub leading_for: Option<Duration>,
    pub since_attempt: Option<Duration>,
    pub since_plan: Option<Duration>,
}

/// The actors of the present term, or `None` on a standby.
pub(crate) struct Attach(pub Option<(Addr<ScaleUpEstimator>, Addr<CloudActuator>)>);

pub(crate) struct LeaseTrouble(pub Option<String>);

/// From now on, the cache remembers any trace of a binding to this node.
pub(crate) struct Guard(pub Removal);

pub(crate) struct Unguard(pub Str);

/// The input of one planning round.
pub(crate) struct Round {
    pub snapshot: Snapshot,
    pub fleet: Arc<FleetView>,
    pub now: Timestamp,
    pub doubt: Option<String>,
}

pub(crate) struct Shrink {
    pub round: Round,
    pub world: PlanningInput,
    pub estimate: Estimate,
    pub took: Duration,
}

/// Read the cloud's groups now.
pub(crate) struct Refresh;

/// Answered with the part of it that was asked of the cloud.
pub(crate) struct Grow {
    pub epoch: Epoch,
    pub snapshot: Snapshot,
    pub scale_ups: Vec<ScaleUp>,
}

/// A node registered but had not become ready when its time ran out.
pub(crate) struct Stalled {
    pub group: Str,
    pub cause: String,
}

pub(crate) struct Remove {
    pub epoch: Epoch,
    pub snapshot: Snapshot,
    pub unneeded: BTreeSet<Str>,
    pub steered: BTreeSet<Str>,
    /// The unneeded nodes whose timers have run out, in the order in which to start them.
    pub due: Vec<Removal>,
    pub graph: DrainGraph,
    pub spent_groups: Vec<Str>,
}

/// A drain has had its last clean look.
pub(crate) struct DeleteMachine(pub Removal);

pub(crate) struct DrainEnded {
    pub node: Str,
    pub outcome: DrainOutcome,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum DrainOutcome {
    Deleted,
    /// Called off from outside, through no fault of the node.
    Aborted(String),
    /// The node turned out to be in use, or its pods would not leave.
    Undone(String),
    /// The API server or the cloud would not do its part.
    Failed(String),
}

/// Start nothing more, and undo the drains under way. Answered when that is done.
pub(crate) struct Shutdown;

/// Whether a call that changes the cloud is under way.
pub(crate) struct IsCalling;

/// A drain has evicted everything, and only waits for pods that take long to stop.
pub(crate) struct Lingering(pub Str);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Abort {
    /// The latest plan keeps the node. This counts only while no pod has been evicted.
    NeededAgain,
    Shutdown,
}

/// One actor's part of what is stored.
pub(crate) enum Remember {
    Growth { groups: BTreeMap<Str, LearnedTemplate>, expected: Vec<Nomination>, brake: Brake },
    Cloud(LedgerState, RemovalsState),
    Unneeded(BTreeMap<Str, Timestamp>),
    Status(String),
}

/// Answered once what there is to remember has been written, or could not be.
pub(crate) struct Flush;

pub(crate) struct Report {
    pub outlook: PlanReport,
    /// Of growing and of shrinking.
    pub timings: [Duration; 2],
    pub draining: usize,
    pub is_cooling_down: bool,
}

/// Stop at once, and undo nothing: another may be leading by now.
pub(crate) struct Abandon;

//! The messages that go to an actor from one that it depends on, and the views that several actors share.
//!
//! Any other message is defined beside the actor that handles it. That way no two actors' modules import each other.

use actix::Message;
use bellows_model::{CloudErrorKind, Kind, LaunchId, Snapshot, Str, Timestamp};
use bellows_plan::disruption::ReplacementNode;
use bellows_plan::{NodeGroupsState, OpenBatch};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// The cluster as the cache has it.
#[derive(Clone, Debug, Default)]
pub(crate) struct ClusterView {
    pub snapshot: Snapshot,
    /// Whether every watch has completed a list.
    pub is_synced: bool,
    /// Why nothing may be removed on this view.
    pub stale_reason: Option<String>,
    /// By kind: the resource version up to which the snapshot has every change.
    pub versions: BTreeMap<Kind, String>,
    /// By node under disruption: the first sign that the scheduler has chosen it for a pod.
    pub binding_evidence: BTreeMap<Str, String>,
}

/// The cloud as the actuator knows it, with its own requests counted.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct CloudView {
    pub groups: NodeGroupsState,
    /// Set while the provider does not answer. The rest is then from the last inventory that worked.
    pub failure: Option<String>,
    /// Instances that `groups` shows as deleting only because Bellows has asked for that.
    pub pending_deletions: BTreeSet<Str>,
    /// By group, for those of `groups.backed_off` whose failure had a known kind.
    pub backoff_kinds: BTreeMap<Str, CloudErrorKind>,
    pub throttled_until: BTreeMap<Str, Timestamp>,
    /// By group: when the cloud last accepted a launch. In a shadow, that is the other autoscaler's.
    pub last_scale_up: BTreeMap<Str, Timestamp>,
    /// The id of the newest launch so far.
    pub last_launch: LaunchId,
    /// The nodes that were launched as replacements and registered within the last hour.
    pub replacement_nodes: Vec<ReplacementNode>,
}

/// Rounds are numbered from the start of the process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct RoundId(pub u64);

impl fmt::Display for RoundId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "round-{}", self.0)
    }
}

impl RoundId {
    pub fn span(self) -> tracing::Span {
        tracing::info_span!("round", id = %self)
    }
}

/// From the cache to the estimator: the start of a round. Answered once its launches have started.
#[derive(Message)]
#[rtype("RoundResult")]
pub(crate) struct PlanScaleUp {
    pub round: RoundId,
    pub snapshot: Snapshot,
    /// Why nothing may be removed on this snapshot.
    pub stale_reason: Option<String>,
    pub batch: Option<OpenBatch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RoundResult {
    Planned,
    /// The cloud has not been read yet, or cannot be.
    Skipped,
}

/// From the cache to the actuator: read the cloud's groups now.
#[derive(Message)]
#[rtype("()")]
pub(crate) struct RefreshInventory;

/// From a shadow's cache to the actuator: a Node has come, has gone or has been tainted for deletion.
#[derive(Message)]
#[rtype("()")]
pub(crate) struct NodesChanged;

/// To every actor of a leader's term: stop at once and undo nothing, since another replica may be leading by now.
#[derive(Message)]
#[rtype("()")]
pub(crate) struct LeadershipLost;

/// Implements [`LeadershipLost`] for an actor. Stopping drops all of its timers and unfinished futures.
macro_rules! stop_when_leadership_is_lost {
    ($actor:ty) => {
        impl actix::Handler<$crate::messages::LeadershipLost> for $actor {
            type Result = ();

            fn handle(&mut self, _: $crate::messages::LeadershipLost, ctx: &mut actix::Context<Self>) {
                actix::ActorContext::stop(ctx);
            }
        }
    };
}
pub(crate) use stop_when_leadership_is_lost;

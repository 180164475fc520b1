//! What the watches and the latest inventory say of a node under disruption.

use super::{BudgetTurns, Disruption};
use crate::NodeGroupsState;
use bellows_model::{InstanceState, InterruptionNotice, NoticeKind, Snapshot, keys};

/// The state of a node's instance in the cloud.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InstanceStatus {
    Running,
    /// Running, but the provider will not delete it, for this reason.
    Protected(String),
    /// Its deletion was asked for, and the cloud may yet show it.
    DeletionPending,
    /// Terminating, or no longer listed.
    Gone,
    /// The cloud or the group cannot be read, for this reason.
    Unknown(String),
}

impl InstanceStatus {
    /// `groups` shows a pending deletion as done, so that comes out as `Gone` here.
    pub fn of(group: &str, instance: &str, groups: &NodeGroupsState) -> Self {
        let Some(group) = groups.groups.iter().find(|listed| listed.name == group) else {
            return Self::Unknown(format!("the provider does not list group {group}"));
        };
        let state = group.instances.iter().find(|listed| listed.id == instance).map(|listed| &listed.state);
        let is_open_hook = |notice: &InterruptionNotice| notice.kind == NoticeKind::LifecycleHook && !notice.is_closed;
        let awaits_hook = group.notices.iter().any(|notice| notice.instance == instance && is_open_hook(notice));
        match (state, &group.read_failure, &group.no_removal) {
            // It runs until Bellows completes the hook, which is then the deletion.
            (Some(InstanceState::Deleting), ..) if awaits_hook => Self::Running,
            (Some(InstanceState::Deleting), ..) => Self::Gone,
            (_, Some(cause), _) => Self::Unknown(format!("group {} cannot be read: {cause}", group.name)),
            (None, ..) => Self::Gone,
            (Some(InstanceState::Protected(cause)), ..) | (_, _, Some(cause)) => Self::Protected(cause.to_string()),
            _ => Self::Running,
        }
    }
}

/// The input of [`next_step`](super::next_step). It comes from caches, which can lag without showing it.
/// That is good enough to wait by, but each eviction and deletion needs a live check too.
pub struct NodeObservation<'a> {
    pub snapshot: &'a Snapshot,
    /// Why the snapshot cannot be trusted, such as a failing watch.
    pub stale_reason: Option<&'a str>,
    /// A sign, seen since the disruption started, that the scheduler has chosen the node for a pod.
    pub binding_evidence: Option<&'a str>,
    pub instance: InstanceStatus,
    pub budget_turns: &'a BudgetTurns,
}

impl NodeObservation<'_> {
    pub(super) fn shows_taint(&self, disruption: &Disruption) -> bool {
        let node = self.snapshot.nodes.get(disruption.node());
        node.is_some_and(|node| node.uid == disruption.removal.uid && node.has_taint(keys::DELETION_TAINT))
    }
}

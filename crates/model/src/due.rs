//! The part of a plan that says which nodes are due to go for a reason other than money. Its JSON form is a public format.

use crate::{DisruptionReason, Str, Timestamp};
use serde::Serialize;

/// A node that is interrupted, unhealthy, drifted or too old, and what is done about that.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DueNode {
    pub node: Str,
    /// `None` for a node in no group.
    pub node_group: Option<Str>,
    pub reason: DisruptionReason,
    /// Why it is due, as a clause in which "it" is the node.
    pub cause: String,
    /// When the cloud takes it away, where that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Timestamp>,
    pub action: DueAction,
    /// What holds or blocks it and what to do about that, or which of its pods get no node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum DueAction {
    /// Bellows launches what its pods need and drains it at once.
    Drain,
    /// Bellows launches what its pods need, and another tool drains it.
    MakeRoom,
    /// The plan's `replace` or `scaleDown` removes it.
    Replace,
    /// It gets the soft taint and no moved pods, and nothing else happens.
    Avoid,
    /// It has to wait, such as for a removal budget or its window.
    Postponed,
    /// Replacing such nodes has been stopped for its whole group, since it might do harm.
    Stopped,
    /// Something on the node, or a limit, keeps it.
    Blocked,
}

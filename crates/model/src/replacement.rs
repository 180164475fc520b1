//! The parts of a plan that replace nodes with others. Their JSON form is a public format.

use crate::{DisruptionReason, Move, Str, Timestamp};
use serde::{Deserialize, Serialize};
use std::fmt;

/// One step that launches some nodes and then removes others. It is valid once the steps before it are done.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Replace {
    pub reason: DisruptionReason,
    /// In the order in which they are drained.
    pub remove: Vec<Str>,
    pub add: Vec<AddedNode>,
    /// To existing nodes, or to nodes that this step or an earlier one adds. An interrupted node's pods have no move if
    /// they wait for a node that is on its way or in `scaleUp`, or if they get no node at all.
    pub moves: Vec<Move>,
    /// The price of `remove` less that of `add`. Zero if one of these has no price.
    pub saves_per_hour: f64,
    /// Set once the step has started. The plan's `replacements` then say how far it has come.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<ReplacementId>,
}

/// A node that a replacement launches.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AddedNode {
    /// What the plan's moves call it, such as `new-1`. The real node gets another name.
    pub name: Str,
    pub node_group: Str,
    /// `None` where the cloud picks the zone.
    pub zone: Option<Str>,
}

/// Replacements are numbered in the order in which they started. The counter is stored, so it outlasts a leader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ReplacementId(pub u64);

impl fmt::Display for ReplacementId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "replacement-{}", self.0)
    }
}

/// How far a replacement has come. The phases follow each other in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ReplacementPhase {
    /// The new nodes are booting, or still lack a driver. Nothing has been evicted.
    Launching,
    /// The new nodes are ready. Each old node is in the plan's `scaleDown` until its disruption has ended.
    Draining,
    /// The old nodes have gone or stay. Once the evicted pods are bound, the real saving is known.
    Settling,
}

/// A replacement that is under way, as a plan reports it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReplacementStatus {
    pub id: ReplacementId,
    pub reason: DisruptionReason,
    pub phase: ReplacementPhase,
    /// When it entered this phase.
    pub since: Timestamp,
    /// The old nodes that have still to go.
    pub remove: Vec<Str>,
    /// The group of each new node.
    pub launched: Vec<Str>,
    /// As planned when it started.
    pub saves_per_hour: f64,
}

//! The limits that `removalBudgets` in `--config` puts on the removal of nodes.

use crate::text::matches_pattern;
use crate::{DisruptionReason, Schedule, Str};
use serde::{Deserialize, Serialize};

/// Limits on the removals that it covers, taken together. Where several budgets cover a removal, all of them hold.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RemovalBudget {
    /// For messages. One that has no name in the file is named by its place there, such as `#2`.
    pub name: Str,
    /// Patterns in which `*` stands for any text. Empty for every group.
    pub node_groups: Vec<String>,
    /// Empty for every reason.
    pub reasons: Vec<DisruptionReason>,
    pub max_nodes: Option<MaxNodes>,
    pub max_evictions_per_hour: Option<u32>,
    /// When removals that evict pods may start. `None` for any time.
    pub schedule: Option<Schedule>,
}

/// How many nodes may be under removal at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MaxNodes {
    Count(u32),
    /// Of the nodes of the budget's groups.
    Percent(u8),
}

impl RemovalBudget {
    pub fn covers_group(&self, group: &str) -> bool {
        self.node_groups.is_empty() || self.node_groups.iter().any(|pattern| matches_pattern(pattern, group))
    }

    pub fn covers(&self, group: &str, reason: DisruptionReason) -> bool {
        (self.reasons.is_empty() || self.reasons.contains(&reason)) && self.covers_group(group)
    }

    /// Whether it allows none of the removals that it covers.
    pub fn stops_removals(&self) -> bool {
        matches!(self.max_nodes, Some(MaxNodes::Count(0) | MaxNodes::Percent(0)))
    }
}

impl MaxNodes {
    /// The limit for groups that have `nodes` nodes. A percentage is rounded up.
    pub fn of(self, nodes: usize) -> usize {
        match self {
            Self::Count(count) => count as usize,
            Self::Percent(percent) => nodes.saturating_mul(percent.into()).div_ceil(100),
        }
    }
}

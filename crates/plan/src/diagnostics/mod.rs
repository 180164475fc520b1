//! Answers that go beyond a plan's one reason for each pod and node: everything that keeps a node, what would get a
//! pod a node, and what the blockers cost.

mod devices;
mod group;
mod idle_nodes;
mod node;
mod prices;
mod suggestions;

pub use devices::{DeviceUsage, PoolUsage};
pub use group::{GroupFindings, GroupZone};
pub use node::{Blocker, NodeFindings};
pub(crate) use prices::price_plan;
pub use suggestions::Suggestion;

use crate::context::PlanningContext;
use crate::down::{Blockers, DrainSimulator, KeptNode, OtherRemovals};

/// The simulated cluster as a plan leaves it.
///
/// Every question, like the search for what keeps idle nodes, rolls back the placements that it simulates. The affinity and
/// spread rules of the pods that it simulated stay known, so a later answer may find a node needed by a pending pod that
/// those rules select.
#[derive(Debug)]
pub struct Diagnostics {
    pub(crate) context: PlanningContext,
    pub(crate) blockers: Blockers,
    /// Sorted by node.
    pub(crate) kept: Vec<KeptNode>,
    /// The plan's removals.
    pub(crate) removals: OtherRemovals,
    pub(crate) drains: DrainSimulator,
}

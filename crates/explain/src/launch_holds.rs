//! Works out which of a plan's new nodes are held. A plan only says how many of each group's are, and why.
//!
//! It recovers the limits behind those holds and runs the actors' own admission again, so that the rules for which
//! nodes wait exist once.

use bellows_model::{Hold, HoldReason, Plan, Snapshot};
use bellows_plan::{LaunchLimits, NodePosition, admit_launches};
use std::collections::BTreeMap;

/// Finds the hold of each new node of one plan.
pub(crate) struct LaunchHolds<'a> {
    plan: &'a Plan,
    held: BTreeMap<NodePosition, HoldReason>,
}

impl<'a> LaunchHolds<'a> {
    pub fn new(plan: &'a Plan, snapshot: &Snapshot) -> Self {
        let limits = LaunchLimits::behind(&plan.holds, &plan.scale_up);
        Self { plan, held: admit_launches(&plan.scale_up, snapshot, &limits).held }
    }

    /// The hold on `plan.scale_up[scale_up_index].nodes[position]`, or `None` if that node is launched now.
    pub fn hold_on(&self, scale_up_index: usize, position: usize) -> Option<&'a Hold> {
        let reason = *self.held.get(&(scale_up_index, position))?;
        let group = &self.plan.scale_up[scale_up_index].node_group;
        self.plan.holds.iter().find(|hold| hold.node.is_none() && hold.node_group == *group && hold.reason == reason)
    }
}

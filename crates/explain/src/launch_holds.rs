//! Works out which of a plan's new nodes are held. A plan only says how many of each group's are, and why.
//!
//! It recovers the limits behind those holds and runs the actors' own admission again, so that the rules for which
//! nodes wait exist once.

use bellows_model::{Hold, HoldReason, Plan, ScaleUp, Snapshot};
use bellows_plan::{LaunchLimits, admit_launches};
use std::collections::BTreeSet;

/// Finds the hold of each new node of one plan.
pub(crate) struct LaunchHolds<'a> {
    plan: &'a Plan,
    snapshot: &'a Snapshot,
    limits: LaunchLimits,
    /// For each of the plan's scale-ups, the positions of the nodes that are launched now.
    admitted: Vec<BTreeSet<usize>>,
}

impl<'a> LaunchHolds<'a> {
    pub fn new(plan: &'a Plan, snapshot: &'a Snapshot) -> Self {
        let limits = LaunchLimits::behind(&plan.holds, &plan.scale_up);
        let admitted = admit_launches(&plan.scale_up, snapshot, &limits).admitted;
        Self { plan, snapshot, limits, admitted: admitted.into_iter().map(BTreeSet::from_iter).collect() }
    }

    /// The hold on `plan.scale_up[scale_up_index].nodes[position]`, or `None` if that node is launched now.
    pub fn hold_on(&self, scale_up_index: usize, position: usize) -> Option<&'a Hold> {
        if self.admitted[scale_up_index].contains(&position) {
            return None;
        }
        let scale_up = &self.plan.scale_up[scale_up_index];
        let group = &scale_up.node_group;
        // Every other limit judges a node by itself, so a node that would be launched alone is held by the cap.
        let nodes = vec![scale_up.nodes[position].clone()];
        let alone = [ScaleUp { node_group: group.clone(), delta: 1, nodes, create: None }];
        let holds_alone = admit_launches(&alone, self.snapshot, &self.limits).holds;
        let reason = holds_alone.first().map_or(HoldReason::MaxNodesPerScaleUp, |hold| hold.reason);
        self.plan.holds.iter().find(|hold| hold.node.is_none() && hold.node_group == *group && hold.reason == reason)
    }
}

//! Works out which of a plan's new nodes are held. A plan only says how many of each group's are, and why.
//!
//! It recovers the limits behind those holds and runs the actors' own admission again, so that the rules for which
//! nodes wait exist once.

use bellows_model::{Hold, HoldReason, NewNode, Plan, ScaleUp, Snapshot};
use bellows_plan::{LaunchLimits, OpenBatch, admit_launches};
use std::collections::BTreeSet;

/// The limits under which `scale_ups` get these holds.
pub(crate) fn limits_behind(holds: &[Hold], scale_ups: &[ScaleUp], snapshot: &Snapshot) -> LaunchLimits {
    let mut limits = LaunchLimits::default();
    for hold in holds {
        if let (HoldReason::Throttled, Some(until)) = (hold.reason, hold.until) {
            limits.throttled_until.insert(hold.node_group.clone(), until);
        }
    }
    let unthrottled = scale_ups.iter().filter(|scale_up| !limits.throttled_until.contains_key(&scale_up.node_group));
    limits.batch = open_batch(holds, unthrottled.flat_map(|scale_up| &scale_up.nodes), snapshot);
    if holds.iter().any(|hold| hold.reason == HoldReason::MaxNodesPerScaleUp) {
        // The cap was reached, so it equals the number of nodes that were not held.
        let planned = scale_ups.iter().map(|scale_up| scale_up.delta).sum();
        limits.max_nodes = Some(holds.iter().filter_map(|hold| hold.launches).fold(planned, u32::saturating_sub));
    }
    limits
}

/// A batch holds the nodes of the lowest priorities, so their number gives the highest priority that it holds.
fn open_batch<'a>(holds: &[Hold], nodes: impl Iterator<Item = &'a NewNode>, snapshot: &Snapshot) -> Option<OpenBatch> {
    let batching: Vec<&Hold> = holds.iter().filter(|hold| hold.reason == HoldReason::Batching).collect();
    let until = batching.first()?.until?;
    let held = batching.iter().filter_map(|hold| hold.launches).fold(0, u32::saturating_add);
    let mut priorities = Vec::new();
    for node in nodes {
        let pods = node.pods.iter().filter_map(|key| snapshot.unbound_pods.get(key));
        if let Some(highest) = pods.map(|pod| pod.shape.priority).max() {
            priorities.push(highest);
        }
    }
    priorities.sort_unstable();
    let priority = priorities.into_iter().take(held as usize).max()?;
    Some(OpenBatch { priority, until })
}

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
        let limits = limits_behind(&plan.holds, &plan.scale_up, snapshot);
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

//! What a plan says that an earlier one did not. The controller logs that, and a shadow prints it.

use crate::{
    DueNode, Hold, HoldReason, Kept, ObjectKey, Plan, Reason, Replace, ScaleDown, ScaleUp, Str, Unschedulable,
    UnschedulableReason,
};
use std::collections::{BTreeSet, HashMap, HashSet};

/// A message or a time that has changed by itself is no change. Each list is in the plan's order.
#[derive(Clone, Copy)]
pub struct PlanChanges<'a> {
    pub plan: &'a Plan,
    pub previous: &'a Plan,
}

impl<'a> PlanChanges<'a> {
    /// What the earlier plan said and the later one no longer does.
    pub fn reversed(self) -> Self {
        Self { plan: self.previous, previous: self.plan }
    }

    pub fn warnings(self) -> Vec<&'a String> {
        self.plan.warnings.iter().filter(|warning| !self.previous.warnings.contains(warning)).collect()
    }

    /// Those for another group or another number of nodes.
    pub fn scale_ups(self) -> Vec<&'a ScaleUp> {
        let before: HashSet<_> = self.previous.scale_up.iter().map(|entry| (&entry.node_group, entry.delta)).collect();
        self.plan.scale_up.iter().filter(|entry| !before.contains(&(&entry.node_group, entry.delta))).collect()
    }

    /// Pods that were not unschedulable, or were so with other codes.
    pub fn unschedulable(self) -> Vec<&'a Unschedulable> {
        fn codes(reasons: &[Reason]) -> Vec<UnschedulableReason> {
            reasons.iter().map(|reason| reason.code).collect()
        }
        let before: HashMap<&ObjectKey, &[Reason]> =
            self.previous.unschedulable.iter().map(|entry| (&entry.pod, &*entry.reasons)).collect();
        let is_new = |entry: &&Unschedulable| {
            before.get(&entry.pod).is_none_or(|earlier| codes(earlier) != codes(&entry.reasons))
        };
        self.plan.unschedulable.iter().filter(is_new).collect()
    }

    pub fn unneeded(self) -> Vec<&'a ScaleDown> {
        let before: HashSet<&Str> = self.previous.scale_down.iter().map(|entry| &entry.node).collect();
        self.plan.scale_down.iter().filter(|entry| !before.contains(&entry.node)).collect()
    }

    /// Those of [`Plan::unheld_removals`] that were held, or not planned.
    pub fn unheld_removals(self) -> Vec<&'a ScaleDown> {
        let before: HashSet<&Str> = self.previous.unheld_removals().into_iter().map(|entry| &entry.node).collect();
        self.plan.unheld_removals().into_iter().filter(|entry| !before.contains(&entry.node)).collect()
    }

    pub fn removals_by_other(self) -> Vec<&'a Str> {
        self.plan.removals_by_other.difference(&self.previous.removals_by_other).collect()
    }

    /// The steps that remove a node which no step did. Those for due nodes are left to [`Self::due`].
    pub fn replacements(self) -> Vec<&'a Replace> {
        let before: HashSet<&Str> = self.previous.replace.iter().flat_map(|entry| &entry.remove).collect();
        let is_new =
            |entry: &&Replace| !entry.reason.is_maintenance() && !entry.remove.iter().all(|node| before.contains(node));
        self.plan.replace.iter().filter(is_new).collect()
    }

    /// Those of [`Plan::unheld_steps`] that were held, or not planned.
    pub fn unheld_steps(self) -> Vec<&'a Replace> {
        let before: HashSet<&[Str]> = self.previous.unheld_steps().into_iter().map(|entry| &*entry.remove).collect();
        self.plan.unheld_steps().into_iter().filter(|entry| !before.contains(&*entry.remove)).collect()
    }

    /// Nodes that were not kept, or were kept with another code.
    pub fn kept(self) -> Vec<&'a Kept> {
        let before: HashMap<_, _> = self.previous.kept.iter().map(|entry| (&entry.node, entry.code)).collect();
        self.plan.kept.iter().filter(|entry| before.get(&entry.node) != Some(&entry.code)).collect()
    }

    pub fn due(self) -> Vec<&'a DueNode> {
        let before: BTreeSet<_> = self.previous.due.iter().map(|due| (&due.node, due.reason, due.action)).collect();
        self.plan.due.iter().filter(|due| !before.contains(&(&due.node, due.reason, due.action))).collect()
    }

    pub fn holds(self) -> Vec<&'a Hold> {
        fn identity(hold: &Hold) -> (&Str, &Option<Str>, HoldReason) {
            (&hold.node_group, &hold.node, hold.reason)
        }
        let before: HashSet<_> = self.previous.holds.iter().map(identity).collect();
        self.plan.holds.iter().filter(|hold| !before.contains(&identity(hold))).collect()
    }
}

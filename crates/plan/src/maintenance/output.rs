//! The due and interrupted nodes as the plan shows them, and as the actors need them.

use super::due::{DueEntry, DueNodes, Obstacle};
use crate::Removal;
use crate::context::PlanningContext;
use crate::down::Cause;
use crate::lifecycle::NodePhase;
use bellows_model::{DisruptionReason, DueAction, DueNode, Str, keys};
use std::collections::BTreeSet;

/// What a plan has found of the nodes, for the drains and replacements that maintenance has under way or is to start.
#[derive(Clone, Debug, Default)]
pub struct MaintenanceFindings {
    /// The interrupted nodes that Bellows is to drain now.
    pub interrupted: Vec<Removal>,
    /// The due nodes, less those whose group has been stopped. The replacement of any other node is given up.
    pub replaceable: BTreeSet<Str>,
    /// Those of the nodes that replacements launched lately which have drifted, and those which have turned unready.
    pub drifted_replacement_nodes: BTreeSet<Str>,
    pub unready_replacement_nodes: BTreeSet<Str>,
}

impl DueNodes {
    pub fn findings(&self, context: &PlanningContext, interrupted: Vec<Removal>) -> MaintenanceFindings {
        let mut findings = MaintenanceFindings {
            interrupted,
            replaceable: self.replaceable(context),
            ..MaintenanceFindings::default()
        };
        for name in &context.consolidation.replacement_nodes {
            let Some(existing) = context.node_ids.get(name).map(|id| &context.existing_nodes[id.index()]) else {
                continue;
            };
            if existing.membership.as_ref().is_some_and(|member| member.drift.is_some()) {
                findings.drifted_replacement_nodes.insert(name.clone());
            }
            if existing.phase == NodePhase::Unready && existing.interruption.is_none() {
                findings.unready_replacement_nodes.insert(name.clone());
            }
        }
        findings
    }

    /// `is_removed` says whether the plan's scale-down or one of its steps has a node.
    pub fn describe(&self, context: &PlanningContext, is_removed: impl Fn(&Str) -> bool) -> Vec<DueNode> {
        let mut described: Vec<DueNode> =
            self.entries.iter().map(|entry| entry.describe(context, &is_removed)).collect();
        for &node in self.at_risk.iter().filter(|node| self.entries.iter().all(|entry| entry.node != **node)) {
            let existing = &context.existing_nodes[node.index()];
            described.push(DueNode {
                node: existing.node.name.clone(),
                node_group: context.group_name_of(existing),
                reason: DisruptionReason::Interrupted,
                cause: "the cloud says that its Spot instance is at a raised risk of being taken back".into(),
                deadline: None,
                action: DueAction::Avoid,
                detail: None,
            });
        }
        described
    }
}

impl DueEntry {
    fn describe(&self, context: &PlanningContext, is_removed: impl Fn(&Str) -> bool) -> DueNode {
        let node = context.existing_nodes[self.node.index()].node.name.clone();
        let (action, detail) = match self.obstacle.as_ref().filter(|_| !is_removed(&node)) {
            None => (DueAction::Replace, None),
            Some(Obstacle::Stopped(why)) => (DueAction::Stopped, Some(why.clone())),
            Some(Obstacle::Postponed(why)) => (DueAction::Postponed, Some(why.clone())),
            Some(Obstacle::Blocked { cause, launch_refusal }) => {
                (DueAction::Blocked, Some(describe_blocker(cause, launch_refusal.as_deref())))
            }
        };
        DueNode {
            node,
            node_group: Some(context.groups[self.group].spec.name.clone()),
            reason: self.due.reason,
            cause: self.due.cause.clone(),
            deadline: self.due.deadline,
            action,
            detail,
        }
    }
}

fn describe_blocker(cause: &Cause, launch_refusal: Option<&str>) -> String {
    match (cause, launch_refusal) {
        (Cause::LocalVolume { claim, is_disposable: false, .. }, _) => format!(
            "{cause}; its owner has to copy or give up that data, cordon the node, and delete claim {claim} and its pod, or \
             else mark the StorageClass {}",
            keys::DISPOSABLE_DATA
        ),
        (_, Some(refusal)) => format!("{cause}, and its group can launch no node: {refusal}"),
        (_, None) => cause.to_string(),
    }
}

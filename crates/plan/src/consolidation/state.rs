//! What consolidation carries from one round to the next. The serde names are part of the snapshot format.

use super::round::Round;
use crate::context::{ExistingNode, PlanningContext};
use bellows_fit::NodeId;
use bellows_model::{DisruptionReason, ObjectKey, ReplacementId, Str, Timestamp};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// What the last search chose, less what has been done or has stopped being possible since.
///
/// A search is too slow for every round, and a small change in the cluster could make it choose other nodes, whose
/// unneeded time would then start anew. So rounds only simulate these steps again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Target {
    /// Nodes whose pods fit the nodes that exist, in the order in which to drain them.
    pub(super) deletions: Vec<Str>,
    /// The steps that follow those.
    pub(super) steps: Vec<TargetStep>,
    /// Empty nodes that stay, to take other nodes' pods.
    pub(super) kept_empty: BTreeSet<Str>,
    pub(super) last_search: Option<SearchRecord>,
    /// The cluster's fingerprint when these drains were last chosen or repaired.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) rehearsed_for: Option<u32>,
    /// By pod: the existing node that the search put it on. Like a launch's `pods`, it holds only in the search's round.
    #[serde(skip)]
    pub(super) placements: FxHashMap<ObjectKey, NodeId>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct TargetStep {
    pub add: Vec<TargetLaunch>,
    /// In the order in which to drain them.
    pub remove: Vec<Str>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct TargetLaunch {
    #[serde(flatten)]
    pub request: NodeRequest,
    /// Those that the search put on it.
    #[serde(skip)]
    pub pods: Vec<ObjectKey>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct SearchRecord {
    pub at: Timestamp,
    /// A hash of what the search read. While that stays the same, another would find nothing new.
    pub fingerprint: u32,
    /// How many nodes it could choose from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub eligible_nodes: Option<usize>,
}

impl Target {
    pub fn is_unset(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn has_work(&self) -> bool {
        !self.deletions.is_empty() || !self.steps.is_empty()
    }

    pub(super) fn nodes_in_steps(&self) -> impl Iterator<Item = &Str> {
        self.steps.iter().flat_map(|step| &step.remove)
    }

    pub(super) fn launch_count(&self) -> usize {
        self.steps.iter().map(|step| step.add.len()).sum()
    }

    /// Once the launches before them are done, steps that launch nothing are plain deletions.
    pub(super) fn delete_what_needs_no_launch(&mut self) {
        let leading = self.steps.iter().take_while(|step| step.add.is_empty()).count();
        self.deletions.extend(self.steps.drain(..leading).flat_map(|step| step.remove));
    }

    /// A search decides on every empty node that it may: those that it does not remove stay.
    pub(super) fn keep_other_empty_nodes(&mut self, round: &Round, context: &PlanningContext) {
        let empty = round.searched().filter(|candidate| candidate.evictions.pods.is_empty());
        let mut kept: BTreeSet<Str> = empty.map(|candidate| context.sim.node(candidate.node).name.clone()).collect();
        for removed in self.deletions.iter().chain(self.nodes_in_steps()) {
            kept.remove(removed);
        }
        self.kept_empty = kept;
    }

    pub(super) fn node_count(&self) -> usize {
        self.deletions.len() + self.nodes_in_steps().count()
    }

    pub(super) fn forget_placements(&mut self) {
        self.placements = FxHashMap::default();
        for launch in self.steps.iter_mut().flat_map(|step| &mut step.add) {
            launch.pods = Vec::new();
        }
    }

    /// Drops the other nodes, and the steps that then remove none.
    pub(super) fn retain_nodes(&mut self, is_kept: impl Fn(&Str) -> bool) {
        self.deletions.retain(&is_kept);
        for step in &mut self.steps {
            step.remove.retain(&is_kept);
        }
        self.steps.retain(|step| !step.remove.is_empty());
    }
}

/// One node to launch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeRequest {
    pub group: Str,
    /// `None` where the cloud picks the zone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<Str>,
}

/// What planning has to know of the replacements that are under way or have just happened, maintenance's too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ConsolidationState {
    /// The oldest first.
    pub replacements: Vec<StartedReplacement>,
    /// Nodes that were launched as replacements lately.
    pub replacement_nodes: BTreeSet<Str>,
    /// Workloads whose young pods stand for pods that Bellows evicted, and so are no sign of a scale-up.
    pub evicted_workloads: BTreeSet<ObjectKey>,
    pub backed_off_workloads: BTreeSet<ObjectKey>,
    /// By group: when it was last seen backed off, if that was lately.
    pub last_backed_off: BTreeMap<Str, Timestamp>,
    /// By group whose drifted nodes are not replaced: until when and why, as a clause that starts with "until".
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub drift_stops: BTreeMap<Str, String>,
    /// By node whose replacement has failed too often: when it may be tried again.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub not_replaced_until: BTreeMap<Str, Timestamp>,
}

impl ConsolidationState {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether the node is being drained, or nodes have been launched to replace it.
    pub(crate) fn is_removal_under_way(&self, existing: &ExistingNode) -> bool {
        existing.draining || self.replacement_of(&existing.node.name).is_some()
    }

    pub(crate) fn replacement_of(&self, node: &Str) -> Option<&StartedReplacement> {
        self.replacements.iter().find(|started| started.remove.contains(node))
    }
}

/// A replacement that has old nodes left. Consolidation's count only if they have launched nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StartedReplacement {
    pub id: ReplacementId,
    pub reason: DisruptionReason,
    /// The old nodes that are left, in the order in which to drain them.
    pub remove: Vec<Str>,
    /// The new nodes that are not ready yet. Once there is none, the old nodes may be drained.
    pub awaited: Vec<NodeRequest>,
    /// The new nodes that have registered.
    pub registered: Vec<Str>,
}

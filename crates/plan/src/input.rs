//! What a plan is made from.

use crate::{ConsolidationState, LearnedTemplate, Nomination};
use bellows_model::{
    AtomicLaunch, AtomicSetId, Kind, Launch, Node, NodeGroup, ObjectKey, ProviderInfo, Snapshot, Str, Table, Timestamp,
    keys,
};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// Everything that a plan is made from, besides the options. The same input gives the same plan.
#[derive(Clone, Debug, Default)]
pub struct PlanningInput {
    pub snapshot: Snapshot,
    /// The node groups.
    pub fleet: NodeGroupsState,
    pub now: Timestamp,
    /// Whether the snapshot is of a running cluster, with a scheduler at work and further rounds to follow.
    /// A pod is then pending only once the scheduler has refused it or a pod of the same shape.
    pub live: bool,
    /// For the random expander.
    pub seed: u64,
    /// What earlier rounds learned of each group's nodes, by group.
    pub memory: BTreeMap<Str, LearnedTemplate>,
    /// Where the previous plan put pods, if it counted on new nodes.
    pub expected: Vec<Nomination>,
    /// Pending pods that earlier rounds have shown to need different handling.
    pub treatments: BTreeMap<ObjectKey, PodOverride>,
}

impl PlanningInput {
    /// As it would be if Bellows could watch none of the kinds of dynamic resource allocation.
    pub(crate) fn without_devices(&self) -> Self {
        let mut input = self.clone();
        let snapshot = &mut input.snapshot;
        Arc::make_mut(&mut snapshot.unavailable).extend(Kind::FOR_DEVICES);
        snapshot.device_classes = Table::default();
        snapshot.resource_slices = Table::default();
        snapshot.resource_claims = Table::default();
        input
    }
}

/// The separate behaviours that [`PlanningInput::live`] switches on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PlanningMode {
    /// An unbound pod is pending only once the scheduler has refused it or a pod of the same shape.
    pub wait_for_scheduler_refusal: bool,
    /// A burst of pods is packed for a scheduler that binds them in its own order, not in the plan's.
    pub expect_scheduler_to_repack: bool,
    /// A ready node's CPU and memory correct its group's template even while the node is still starting.
    pub learn_size_from_starting_nodes: bool,
    /// New nodes' labels and taints are compared with their group's template. A lone snapshot cannot tell
    /// whether a node was launched from the template as it is now.
    pub detect_template_mismatches: bool,
    /// A kubelet creates its CSINode before it turns ready. So a ready node without one has been deleted, and the watch of
    /// nodes does not show that yet. Files may simply leave a CSINode out.
    pub missing_csi_node_means_deleted: bool,
    /// A missing ResourceClaimTemplate or pod group does not exist. Files may simply leave those kinds out.
    pub absent_object_does_not_exist: bool,
    /// Consolidation expects each evicted pod on the node that the scheduler scores highest, not where it packs best.
    pub place_moved_pods_by_score: bool,
}

impl PlanningMode {
    pub fn of(input: &PlanningInput) -> Self {
        Self {
            wait_for_scheduler_refusal: input.live,
            expect_scheduler_to_repack: input.live,
            learn_size_from_starting_nodes: input.live,
            detect_template_mismatches: input.live,
            missing_csi_node_means_deleted: input.live,
            absent_object_does_not_exist: input.live,
            place_moved_pods_by_score: input.live,
        }
    }
}

/// How earlier rounds change the handling of a pending pod.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PodOverride {
    /// Nodes were launched for it and did not help, so it causes no scale-up for now. The text says why.
    NoMoreNodes(String),
    /// The scheduler refuses it the existing nodes, whatever the simulation finds.
    NewNodeOnly,
    /// In a what-if, no node can reach one of its volumes. The text says which.
    VolumeLost(String),
}

/// The cloud's node groups, and the work on them that is under way. Its serde names are part of the snapshot format.
///
/// Invariant: a group's target size includes its launches, its failed instances and its count in `abandoned`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeGroupsState {
    pub groups: Vec<NodeGroup>,
    /// What the provider says beyond its groups: limits, machine types and warnings.
    pub terms: ProviderInfo,
    /// Groups that may not scale up for now, and why.
    pub backed_off: BTreeMap<Str, String>,
    /// By group, the part of its target size that has no instance and has timed out or failed.
    pub abandoned: BTreeMap<Str, u32>,
    /// Groups whose last instances did not become nodes. They get one launch at a time until one does.
    pub on_trial: BTreeSet<Str>,
    /// Nodes that are being drained. They still count toward their group's target size.
    pub draining: BTreeSet<Str>,
    /// Instances that were asked for and have not registered, oldest first. Their groups' target sizes include them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub launches: Vec<Launch>,
    /// The launches of all-or-nothing sets whose nodes are still to start, or are being given back.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub atomic_launches: Vec<AtomicLaunch>,
    /// Gangs that their scheduler refused though they had their nodes, and that get none for now. The text says so.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub backed_off_gangs: BTreeMap<AtomicSetId, String>,
    /// Budgets that Bellows' own recent evictions have used up. They are expected to allow a disruption again.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub refilling_budgets: BTreeSet<ObjectKey>,
    /// The uids of Nodes within their startup time that an earlier round saw ready and lacking nothing.
    /// If such a Node turns NotReady it is unready, not starting.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub initialized: BTreeSet<Str>,
    #[serde(skip_serializing_if = "ConsolidationState::is_empty")]
    pub consolidation: ConsolidationState,
    /// Set in a shadow: another autoscaler scales the groups, so a deletion taint is a drain of its own.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_other_autoscaler: bool,
}

impl NodeGroupsState {
    pub fn is_removed_by_other(&self, node: &Node) -> bool {
        self.has_other_autoscaler && node.has_taint(keys::DELETION_TAINT)
    }

    pub(crate) fn revision_of(&self, group: &str) -> Option<&Str> {
        self.groups.iter().find(|listed| listed.name == group)?.revision.as_ref()
    }

    /// The hourly price of one of a group's nodes.
    pub fn price_of(&self, group: &str) -> Option<f64> {
        self.groups.iter().find(|listed| listed.name == group)?.price_per_hour
    }
}

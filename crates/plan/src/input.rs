use crate::{LearnedTemplate, Nomination};
use bellows_model::{NodeGroup, ObjectKey, ProviderInfo, Snapshot, Str, Timestamp};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// Everything that a plan is made from.
#[derive(Clone, Debug, Default)]
pub struct PlanningInput {
    pub snapshot: Snapshot,
    pub fleet: NodeGroupsState,
    pub now: Timestamp,
    /// In a live cluster a pod is pending only once the scheduler has refused it or a sibling.
    pub live: bool,
    /// For the random expander.
    pub seed: u64,
    /// What earlier plans learned of each group.
    pub memory: BTreeMap<Str, LearnedTemplate>,
    /// Where the previous plan put pods, if it counted on new nodes.
    pub expected: Vec<Nomination>,
    pub treatments: BTreeMap<ObjectKey, PodOverride>,
}

/// What experience says of a pending pod.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PodOverride {
    /// Nodes were bought for it and did not help, as the text tells.
    NoMoreNodes(String),
    /// The scheduler refuses it the nodes that there are, whatever the simulation finds.
    NewNodeOnly,
}

/// The cloud's groups, and the work on them that is under way.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeGroupsState {
    pub groups: Vec<NodeGroup>,
    pub terms: ProviderInfo,
    /// Groups that may not grow for now, and why.
    pub backed_off: BTreeMap<Str, String>,
    /// Per group, the part of its target size that has no machine and has been given up on.
    pub abandoned: BTreeMap<Str, u32>,
    /// Groups whose last machines did not come up. They get one at a time until one does.
    pub on_trial: BTreeSet<Str>,
    /// Nodes that are being drained. They still count toward their group's target size.
    pub draining: BTreeSet<Str>,
    /// Instances that were asked for and have not registered, oldest first. Their groups' target sizes include them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub launches: Vec<bellows_model::Launch>,
    /// Budgets that Bellows' own recent evictions have used up. They are expected to allow a disruption again.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub refilling_budgets: BTreeSet<ObjectKey>,
}

use crate::{Expected, GroupMemory};
use bellows_model::{CloudTerms, NodeGroup, ObjectKey, Snapshot, Str, Timestamp};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// Everything that a plan is made from.
#[derive(Clone, Debug, Default)]
pub struct World {
    pub snapshot: Snapshot,
    pub fleet: Fleet,
    pub now: Timestamp,
    /// In a live cluster a pod is pending only once the scheduler has refused it or a sibling.
    pub live: bool,
    /// For the random expander.
    pub seed: u64,
    /// What earlier plans learned of each group.
    pub memory: BTreeMap<Str, GroupMemory>,
    /// Where the previous plan put pods, if it counted on new nodes.
    pub expected: Vec<Expected>,
    pub treatments: BTreeMap<ObjectKey, Treatment>,
}

/// What experience says of a pending pod.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Treatment {
    /// Nodes were bought for it and did not help, as the text tells.
    NoMoreNodes(String),
    /// The scheduler refuses it the nodes that there are, whatever the simulation finds.
    NewNodeOnly,
}

/// The cloud's groups, and the work on them that is under way.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Fleet {
    pub groups: Vec<NodeGroup>,
    pub terms: CloudTerms,
    /// Groups that may not grow for now, and why.
    pub backed_off: BTreeMap<Str, String>,
    /// Per group, the part of its target size that has no machine and has been given up on.
    pub abandoned: BTreeMap<Str, u32>,
    /// Groups whose last machines did not come up. They get one at a time until one does.
    pub on_trial: BTreeSet<Str>,
    /// Nodes that are being drained. They still count toward their group's target size.
    pub draining: BTreeSet<Str>,
}

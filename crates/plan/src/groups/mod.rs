//! What each node group is now, and what its next node will be.

mod capabilities;
mod daemons;
mod device_learning;
mod device_resources;
mod group;
mod implied_labels;
mod learning;
mod merging;
mod mismatches;
mod pools;
mod proposals;
mod readiness;
mod resolved;
mod template_node;
mod variants;
mod zones;

pub(crate) use daemons::Daemons;
pub use device_learning::PER_NODE_VALUE;
pub(crate) use group::{Group, GroupId};
pub(crate) use implied_labels::ImpliedLabels;
pub(crate) use learning::FailedTrial;
pub use learning::LearnedTemplate;
pub(crate) use mismatches::{PendingPodConstraints, is_within_label_grace};
pub(crate) use pools::{NodePools, Pool};
pub(crate) use proposals::proposals;
pub(crate) use readiness::why_not_ready;
pub use readiness::{is_ready, is_startup_taint};
pub(crate) use resolved::ResolvedTemplate;
pub(crate) use template_node::{TemplateNodeBuilder, TemplateNodeInfo};
pub(crate) use zones::impaired_zones;

use crate::Options;
use bellows_fit::VolumeIndex;
use bellows_model::{GroupOptions, Node, NodeGroup, Snapshot, Timestamp, younger_than};
use std::time::Duration;

/// What the rules about a node read: the cluster, the options and the time.
#[derive(Clone, Copy)]
pub(crate) struct RuleContext<'a> {
    pub snapshot: &'a Snapshot,
    pub volumes: &'a VolumeIndex,
    pub pools: &'a NodePools,
    pub options: &'a Options,
    pub now: Timestamp,
    /// What the node's group sets differently from `options`.
    pub overrides: GroupOptions,
}

impl<'a> RuleContext<'a> {
    pub fn new(
        snapshot: &'a Snapshot,
        volumes: &'a VolumeIndex,
        pools: &'a NodePools,
        options: &'a Options,
        now: Timestamp,
    ) -> Self {
        Self { snapshot, volumes, pools, options, now, overrides: GroupOptions::default() }
    }

    pub fn for_group(self, group: &NodeGroup) -> Self {
        Self { overrides: group.options, ..self }
    }

    pub fn is_within_startup_time(&self, node: &Node) -> bool {
        younger_than(node.created, self.startup_time(), self.now)
    }

    fn startup_time(&self) -> Duration {
        self.overrides.max_startup_time.unwrap_or(self.options.max_node_startup_time)
    }
}

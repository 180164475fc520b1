//! What each group is now, and what its next node will be.

mod blueprint;
mod daemons;
mod features;
mod learning;
mod readiness;

pub(crate) use blueprint::Blueprint;
pub(crate) use daemons::Daemons;
pub use learning::GroupMemory;
pub(crate) use learning::Knowledge;
pub(crate) use readiness::is_ready;

use crate::{Options, World};
use bellows_fit::VolumeIndex;
use bellows_model::{InstanceState, Node, NodeFinder, NodeGroup, PodCode, Snapshot, Str, Timestamp, younger_than};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// An index into the fleet's groups.
pub(crate) type GroupId = usize;

/// The parts of a world that judging a node needs.
#[derive(Clone, Copy)]
pub(crate) struct Surroundings<'a> {
    pub snapshot: &'a Snapshot,
    pub volumes: &'a VolumeIndex,
    pub options: &'a Options,
    pub now: Timestamp,
}

impl Surroundings<'_> {
    pub fn is_young(&self, node: &Node) -> bool {
        younger_than(node.created, self.options.max_node_startup_time, self.now)
    }
}

/// How a registered node stands with the cloud.
#[derive(Clone, Debug)]
pub(crate) struct Membership {
    pub group: GroupId,
    pub state: InstanceState,
}

/// Which nodes belong to which groups.
pub(crate) struct Roster {
    pub by_node: FxHashMap<Str, Membership>,
    /// Per group, without nodes whose machines are being deleted.
    pub members: Vec<Vec<Arc<Node>>>,
    /// Per group, the nodes that are paid for but have not registered.
    pub upcoming: Vec<u32>,
}

impl Roster {
    pub fn new(world: &World, warnings: &mut Vec<String>) -> Self {
        let finder = NodeFinder::new(world.snapshot.nodes.values());
        let groups = &world.fleet.groups;
        let mut roster = Self { by_node: FxHashMap::default(), members: Vec::new(), upcoming: Vec::new() };
        for (id, group) in groups.iter().enumerate() {
            let mut members = Vec::new();
            let mut not_coming = world.fleet.abandoned.get(&group.name).copied().unwrap_or(0);
            for instance in &group.instances {
                let Some(node) = finder.node_of(instance) else {
                    not_coming += u32::from(matches!(instance.state, InstanceState::Failed(_)));
                    continue;
                };
                if let Some(first) = roster.by_node.get_mut(&node.name) {
                    let rival = &groups[first.group].name;
                    let doubt = format!("node {} is claimed by both {rival} and {}", node.name, group.name);
                    first.state = InstanceState::Protected(doubt.as_str().into());
                    warnings.push(doubt);
                    not_coming += 1;
                    continue;
                }
                roster.by_node.insert(node.name.clone(), Membership { group: id, state: instance.state.clone() });
                if instance.state != InstanceState::Deleting {
                    members.push(node.clone());
                }
            }
            members.sort_by(|a, b| a.name.cmp(&b.name));
            roster.upcoming.push(group.target_size.saturating_sub(not_coming).saturating_sub(members.len() as u32));
            roster.members.push(members);
        }
        roster
    }
}

/// A group as planning sees it.
#[derive(Debug)]
pub(crate) struct Group {
    pub spec: NodeGroup,
    pub members: Vec<Arc<Node>>,
    pub upcoming: u32,
    pub knowledge: Knowledge,
    /// Why it may not grow, whatever its size.
    pub barred: Option<(PodCode, String)>,
}

impl Group {
    /// The machines that count against its maximum.
    pub fn size(&self) -> u32 {
        self.spec.target_size.max(self.members.len() as u32)
    }

    /// Whether the cloud, not Bellows, picks a new node's zone.
    pub fn spans_zones(&self) -> bool {
        self.knowledge.zones.len() > 1
    }
}

/// Members that are not ready though they have had time to start.
pub(crate) fn count_unready(members: &[Arc<Node>], around: Surroundings) -> usize {
    members.iter().filter(|node| !is_ready(node, around.options) && !around.is_young(node)).count()
}

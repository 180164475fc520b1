//! What each group is now, and what its next node will be.

mod daemons;
mod features;
mod learning;
mod proposals;
mod readiness;
mod surprises;
mod template_node;
mod zones;

pub(crate) use daemons::Daemons;
pub use learning::LearnedTemplate;
pub(crate) use learning::ResolvedTemplate;
pub(crate) use proposals::proposals;
pub(crate) use readiness::is_ready;
pub use readiness::is_startup_taint;
pub(crate) use surprises::Wants;
pub(crate) use template_node::TemplateNodeInfo;
pub(crate) use zones::impaired_zones;

use crate::{Options, PlanningInput};
use bellows_fit::VolumeIndex;
use bellows_model::{
    GroupOptions, InstanceState, Node, NodeGroup, NodesByInstance, Snapshot, Str, Timestamp, UnschedulableReason,
    Warning, younger_than,
};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// An index into the fleet's groups.
pub(crate) type GroupId = usize;

/// The parts of a world that judging a node needs.
#[derive(Clone, Copy)]
pub(crate) struct RuleContext<'a> {
    pub snapshot: &'a Snapshot,
    pub volumes: &'a VolumeIndex,
    pub options: &'a Options,
    pub now: Timestamp,
    /// Of the group in question.
    pub overrides: GroupOptions,
    /// `None` in a snapshot.
    pub wants: Option<&'a Wants>,
}

impl<'a> RuleContext<'a> {
    pub fn new(snapshot: &'a Snapshot, volumes: &'a VolumeIndex, options: &'a Options, now: Timestamp) -> Self {
        Self { snapshot, volumes, options, now, overrides: GroupOptions::default(), wants: None }
    }

    pub fn of(self, group: &NodeGroup) -> Self {
        Self { overrides: group.options, ..self }
    }

    pub fn is_within_startup_time(&self, node: &Node) -> bool {
        younger_than(node.created, self.startup_time(), self.now)
    }

    fn startup_time(&self) -> std::time::Duration {
        self.overrides.max_startup_time.unwrap_or(self.options.max_node_startup_time)
    }
}

/// How a registered node stands with the cloud.
#[derive(Clone, Debug)]
pub(crate) struct Membership {
    pub group: GroupId,
    pub state: InstanceState,
}

/// Which nodes belong to which groups.
pub(crate) struct GroupMembership {
    pub by_node: FxHashMap<Str, Membership>,
    /// Per group, without nodes whose machines are being deleted.
    pub members: Vec<Vec<Arc<Node>>>,
    /// Per group, the nodes that are paid for but have not registered.
    pub upcoming: Vec<u32>,
    /// Per group, the zones of as many of those as the cloud has placed.
    pub upcoming_zones: Vec<Vec<Str>>,
}

impl GroupMembership {
    pub fn new(world: &PlanningInput, groups: &[NodeGroup], warnings: &mut Vec<Warning>) -> Self {
        let finder = NodesByInstance::new(world.snapshot.nodes.values());

        let mut roster = Self {
            by_node: FxHashMap::default(),
            members: Vec::new(),
            upcoming: Vec::new(),
            upcoming_zones: Vec::new(),
        };
        for (id, group) in groups.iter().enumerate() {
            let (mut members, mut zones) = (Vec::new(), Vec::new());
            let mut not_coming = world.fleet.abandoned.get(&group.name).copied().unwrap_or(0);
            for instance in &group.instances {
                let Some(node) = finder.node_of(instance) else {
                    not_coming += u32::from(matches!(instance.state, InstanceState::Failed(_)));
                    zones.extend(instance.zone.clone().filter(|_| instance.state == InstanceState::Alive));
                    continue;
                };
                if let Some(first) = roster.by_node.get_mut(&node.name) {
                    let rival = &groups[first.group].name;
                    let doubt = Warning::NodeInTwoGroups {
                        node: node.name.clone(),
                        first: rival.clone(),
                        second: group.name.clone(),
                    };
                    first.state = InstanceState::Protected(doubt.to_string().into());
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
            roster.upcoming_zones.push(zones);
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
    pub upcoming_zones: Vec<Str>,
    /// Machines that were given up on, but that the cloud may launch yet.
    pub uncancellable_unfulfilled: u32,
    /// While it is on trial: how many machines it may add.
    pub probe_allowance: Option<u32>,
    pub resolved: ResolvedTemplate,
    /// Why it may not grow, whatever its size.
    pub scale_up_blocked: Option<(UnschedulableReason, String)>,
}

impl Group {
    /// The machines that count against its maximum.
    pub fn size(&self) -> u32 {
        self.spec.target_size.max(self.members.len() as u32)
    }

    /// Whether the cloud, not Bellows, picks a new node's zone.
    pub fn spans_zones(&self) -> bool {
        self.resolved.zones.len() > 1 && !self.spec.zone_is_choosable
    }

    pub fn is_proposed(&self) -> bool {
        matches!(self.spec.origin, bellows_model::Origin::Proposed(_))
    }

    /// With no size for its nodes, one is bought to learn from.
    pub fn has_unknown_capacity(&self) -> bool {
        self.resolved.template.allocatable.is_none()
    }
}

/// Members that are not ready though they have had time to start.
pub(crate) fn count_unready(members: &[Arc<Node>], rules: RuleContext) -> usize {
    members.iter().filter(|node| !is_ready(node, rules.options) && !rules.is_within_startup_time(node)).count()
}

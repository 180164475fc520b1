//! One lifecycle for instances and Nodes.
//!
//! Each round joins the cloud's instances to the cluster's Nodes once. The planning context, the status counts and
//! the counts of upcoming nodes all read the resulting [`NodeState`]s.

use crate::groups::GroupId;
use crate::{Estimate, Options, PlanningInput};
use bellows_model::{
    Instance, InstanceState, InterruptionNotice, Node, NodeGroup, NodesByInstance, NoticeKind, Str, Timestamp, Warning,
};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// How far an instance or a Node has come.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub enum NodePhase {
    /// The group's target size includes it, and the cloud lists no instance for it yet.
    Requested,
    /// The instance exists and has no Node yet.
    Launched,
    /// Starting: the Node is within its startup time, and has not turned ready yet or lacks something that its
    /// group promises, such as a CSI driver, a GPU or a local volume.
    Registered,
    /// The Node is ready, and either lacks nothing or is past its startup time.
    Initialized,
    /// The Node is not ready, and either was initialized before or is past its startup time.
    Unready,
    /// Bellows is draining the Node, or the autoscaler beside a shadow is.
    Disrupting,
    /// The cloud is deleting the instance. Its Node may still exist.
    Deleting,
    /// It will never become a Node, though the group's target size still includes it.
    Failed,
}

/// An instance, a Node, or the pair that they make.
///
/// Invariants: each Node is in exactly one state. `node` is `None` in the phases `Requested`, `Launched` and `Failed`,
/// may be in `Deleting`, and is set in the others. `group` is `None` only for a Node that no group claims.
#[derive(Clone, Debug)]
pub struct NodeState {
    pub group: Option<Str>,
    pub instance: Option<Instance>,
    pub node: Option<Arc<Node>>,
    pub phase: NodePhase,
    /// One, unless it has neither instance nor Node. Such parts of a target size are all alike and a provider
    /// can report any number of them, so one state stands for all of a group's in one phase.
    pub count: u32,
}

/// An instance with its group, and its Node if it has registered.
#[derive(Clone, Copy, Debug)]
pub struct JoinedInstance<'a> {
    pub group: &'a NodeGroup,
    pub instance: &'a Instance,
    pub node: Option<&'a Arc<Node>>,
}

impl PlanningInput {
    /// Every instance of every group, in the provider's order. A Node that two groups claim appears under both.
    pub fn joined_instances(&self) -> Vec<JoinedInstance<'_>> {
        let nodes = NodesByInstance::new(self.snapshot.nodes.values());
        let mut joined = Vec::new();
        for group in &self.fleet.groups {
            for instance in &group.instances {
                joined.push(JoinedInstance { group, instance, node: nodes.node_of(instance) });
            }
        }
        joined
    }
}

impl Estimate {
    /// The phase of every instance and Node before this plan.
    pub fn node_states(&self) -> &[NodeState] {
        &self.context.node_states
    }
}

/// The group that a Node belongs to, and what the cloud says of its instance.
#[derive(Clone, Debug)]
pub(crate) struct Membership {
    pub group: GroupId,
    pub state: InstanceState,
    /// How it differs from what its group would launch now.
    pub drift: Option<Str>,
    notices: Vec<InterruptionNotice>,
}

impl Membership {
    /// The one with the earliest deadline, if there are several. Notices count only under `--handle-interruptions`.
    pub fn open_notice(&self, kind: NoticeKind, options: &Options, now: Timestamp) -> Option<&InterruptionNotice> {
        let notices = self.notices.iter().filter(|_| options.maintenance.handles_interruptions);
        notices.filter(|notice| notice.kind == kind && notice.is_open(now)).min_by_key(|notice| notice.deadline)
    }
}

/// A Node's instance.
pub(crate) struct RegisteredInstance<'a> {
    pub membership: Membership,
    pub instance: &'a Instance,
}

/// One group's part of the join.
#[derive(Default)]
pub(crate) struct GroupInstances {
    /// Its Nodes by name, without those whose instances are being deleted.
    pub members: Vec<Arc<Node>>,
    /// How much of its target size has not registered and still may.
    pub upcoming: u32,
    /// The states that have no Node.
    pub unregistered: Vec<NodeState>,
}

impl GroupInstances {
    fn count(&self, phase: NodePhase) -> u32 {
        self.unregistered.iter().filter(|state| state.phase == phase).map(|state| state.count).sum()
    }

    fn add_without_instance(&mut self, group: &NodeGroup, phase: NodePhase, count: u32) {
        if count > 0 {
            let group = Some(group.name.clone());
            self.unregistered.push(NodeState { group, instance: None, node: None, phase, count });
        }
    }
}

/// The join, before Nodes have their phases. Those depend on what a group promises, which is learned from its members.
pub(crate) struct InstanceJoin<'a> {
    pub by_node: FxHashMap<&'a Str, RegisteredInstance<'a>>,
    /// In the order of the input's groups.
    pub by_group: Vec<GroupInstances>,
}

impl<'a> InstanceJoin<'a> {
    pub fn new(input: &'a PlanningInput, warnings: &mut Vec<Warning>) -> Self {
        let mut join = Self { by_node: FxHashMap::default(), by_group: Vec::new() };
        let joined = input.joined_instances();
        let mut remaining = joined.as_slice();
        for group in &input.fleet.groups {
            let (of_group, rest) = remaining.split_at(group.instances.len());
            join.add_group(input, group, of_group, warnings);
            remaining = rest;
        }
        join
    }

    fn add_group(
        &mut self,
        input: &PlanningInput,
        group: &NodeGroup,
        joined: &[JoinedInstance<'a>],
        warnings: &mut Vec<Warning>,
    ) {
        let id = GroupId(self.by_group.len());
        let mut instances = GroupInstances::default();
        let mut claimed_twice = 0;
        for &JoinedInstance { instance, node, .. } in joined {
            let Some(node) = node else {
                instances.unregistered.push(NodeState {
                    group: Some(group.name.clone()),
                    instance: Some(instance.clone()),
                    node: None,
                    phase: phase_without_node(instance),
                    count: 1,
                });
                continue;
            };
            if let Some(first) = self.by_node.get_mut(&node.name) {
                // The first group keeps the Node. It is never deleted, since either group may be the wrong one.
                let warning = Warning::NodeInTwoGroups {
                    node: node.name.clone(),
                    first: input.fleet.groups[first.membership.group].name.clone(),
                    second: group.name.clone(),
                };
                first.membership.state = InstanceState::Protected(warning.to_string().into());
                warnings.push(warning);
                claimed_twice += 1;
                continue;
            }
            let membership = Membership {
                group: id,
                state: instance.state.clone(),
                drift: group.drifted.get(&instance.id).cloned(),
                notices: group.notices.iter().filter(|notice| notice.instance == instance.id).cloned().collect(),
            };
            self.by_node.insert(&node.name, RegisteredInstance { membership, instance });
            if instance.state != InstanceState::Deleting {
                instances.members.push(node.clone());
            }
        }
        instances.members.sort_by(|a, b| a.name.cmp(&b.name));

        // The count comes from the target size and not from the launches, which only an acting Bellows knows.
        let timed_out = input.fleet.abandoned.get(&group.name).copied().unwrap_or(0);
        let not_upcoming =
            [instances.members.len() as u32, instances.count(NodePhase::Failed), timed_out, claimed_twice];
        instances.upcoming = not_upcoming.into_iter().fold(group.target_size, u32::saturating_sub);
        // With Capacity Rebalancing, AWS launches a warned instance's successor ahead of time, beyond the target size.
        let is_warning =
            |notice: &&InterruptionNotice| notice.kind == NoticeKind::SpotWarning && notice.is_open(input.now);
        let warned = group.notices.iter().filter(is_warning).count() as u32;
        instances.upcoming += instances.count(NodePhase::Launched).saturating_sub(instances.upcoming).min(warned);
        let requested = instances.upcoming.saturating_sub(instances.count(NodePhase::Launched));
        instances.add_without_instance(group, NodePhase::Requested, requested);
        instances.add_without_instance(group, NodePhase::Failed, timed_out);
        self.by_group.push(instances);
    }
}

fn phase_without_node(instance: &Instance) -> NodePhase {
    match instance.state {
        InstanceState::Alive | InstanceState::Protected(_) => NodePhase::Launched,
        InstanceState::Failed(_) => NodePhase::Failed,
        InstanceState::Deleting => NodePhase::Deleting,
    }
}

/// What decides the phase of a Node.
pub(crate) struct NodeFacts {
    pub is_being_deleted: bool,
    pub is_draining: bool,
    pub is_ready: bool,
    pub is_within_startup_time: bool,
    /// An earlier round saw it ready and lacking nothing.
    pub was_initialized: bool,
    /// It lacks something that its group promises.
    pub is_incomplete: bool,
}

impl NodeFacts {
    pub fn phase(&self) -> NodePhase {
        if self.is_being_deleted {
            NodePhase::Deleting
        } else if self.is_draining {
            NodePhase::Disrupting
        } else if self.is_ready {
            // This holds even for a node that was initialized: a group's promise grows when another member shows a
            // driver or a disk first, and unless this node is expected to follow, its pods cause a second scale-up.
            if self.is_within_startup_time && self.is_incomplete {
                NodePhase::Registered
            } else {
                NodePhase::Initialized
            }
        } else if self.is_within_startup_time && !self.was_initialized {
            NodePhase::Registered
        } else {
            NodePhase::Unready
        }
    }
}

//! Counts for the status and the metrics.

use crate::context::{ExistingNode, PlanningContext, cores_and_memory};
use bellows_model::{InstanceState, NodesByInstance, Origin, Phase, Str, UnschedulableReason, Warning, younger_than};
use std::time::Duration;

/// Attaching a volume takes seconds, so a pod that has waited this long on a full node is stuck.
const ATTACH_PATIENCE: Duration = Duration::from_mins(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NodeCounts {
    pub ready: u32,
    pub not_started: u32,
    pub unready: u32,
    pub being_deleted: u32,
    pub unregistered: u32,
    pub long_unregistered: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeGroupStatus {
    pub name: Str,
    pub min_size: u32,
    pub max_size: u32,
    pub target_size: u32,
    pub nodes: NodeCounts,
    pub is_healthy: bool,
    pub is_growing: bool,
    pub is_autoprovisioned: bool,
    pub backoff: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterStatus {
    /// Unmanaged ones too.
    pub nodes: NodeCounts,
    pub groups: Vec<NodeGroupStatus>,
    pub is_healthy: bool,
    pub cores: i64,
    pub memory: i64,
    pub pods_in_flight: usize,
}

impl NodeCounts {
    pub fn registered(&self) -> u32 {
        self.ready + self.not_started + self.unready + self.being_deleted
    }

    fn count(&mut self, existing: &ExistingNode, context: &PlanningContext) {
        *if existing.is_being_deleted() {
            &mut self.being_deleted
        } else if existing.starting.is_some()
            || (!existing.ready && context.rules_for_node(existing).is_within_startup_time(&existing.node))
        {
            &mut self.not_started
        } else if existing.ready {
            &mut self.ready
        } else {
            &mut self.unready
        } += 1;
    }
}

impl ClusterStatus {
    pub(crate) fn take(context: &PlanningContext, pods_in_flight: usize) -> Self {
        let mut census = Self { pods_in_flight, ..Self::default() };
        for group in context.groups.iter().filter(|group| !group.is_proposed()) {
            let spec = &group.spec;
            let mut nodes = NodeCounts::default();
            if spec.instances.len() > group.members.len() {
                let finder = NodesByInstance::new(group.members.iter());
                let unseen = || spec.instances.iter().filter(|it| finder.node_of(it).is_none());
                nodes.unregistered = unseen().filter(|it| it.state == InstanceState::Alive).count() as u32;
                nodes.long_unregistered =
                    unseen().filter(|it| matches!(it.state, InstanceState::Failed(_))).count() as u32;
            }
            census.nodes.unregistered += nodes.unregistered;
            census.nodes.long_unregistered += nodes.long_unregistered;
            let barred_as = |code: UnschedulableReason| {
                group.scale_up_blocked.as_ref().filter(|it| it.0 == code).map(|it| it.1.clone())
            };
            census.groups.push(NodeGroupStatus {
                name: spec.name.clone(),
                min_size: spec.min_size,
                max_size: spec.max_size,
                target_size: spec.target_size,
                nodes,
                is_healthy: barred_as(UnschedulableReason::GroupUnhealthy).is_none(),
                is_growing: group.upcoming > 0,
                is_autoprovisioned: spec.origin == Origin::Autoprovisioned,
                backoff: barred_as(UnschedulableReason::GroupBackedOff),
            });
        }
        for existing in &context.existing_nodes {
            census.nodes.count(existing, context);
            existing.membership.iter().for_each(|it| census.groups[it.group].nodes.count(existing, context));
            let (cores, memory) = cores_and_memory(&existing.node);
            (census.cores, census.memory) = (census.cores.saturating_add(cores), census.memory.saturating_add(memory));
        }
        census.groups.iter_mut().for_each(|group| group.is_growing |= group.nodes.not_started > 0);
        let managed = |of: fn(&NodeCounts) -> u32| census.groups.iter().map(|group| of(&group.nodes) as usize).sum();
        census.is_healthy =
            !context.options.too_many_unready(managed(|it| it.unready), managed(NodeCounts::registered));
        census
    }
}

/// Pods that were bound before their node reported its attach limit, and so can never start.
pub(crate) fn stuck_on_attachment(context: &PlanningContext) -> Vec<Warning> {
    let mut warnings = Vec::new();
    for ExistingNode { id, node, .. } in
        context.existing_nodes.iter().filter(|_| !context.snapshot.attachments.is_empty())
    {
        let (id, node) = (*id, &node.name);
        let mut waiting =
            context.snapshot.pods_on(node).iter().filter(|pod| pod.phase == Phase::Pending && pod.has_claims());
        if let Some(pod) = waiting.find(|pod| !younger_than(pod.created, ATTACH_PATIENCE, context.now))
            && let Some((driver, used, limit)) = context.sim.past_attach_limit(id)
        {
            warnings.push(Warning::AttachLimitExceeded {
                pod: pod.key.clone(),
                node: node.clone(),
                driver,
                used,
                limit,
            });
        }
    }
    warnings
}

//! Counts of nodes by phase, for the status ConfigMap and the metrics.

use crate::Options;
use crate::context::PlanningContext;
use crate::groups::{Group, is_ready};
use crate::lifecycle::{NodePhase, NodeState};
use crate::limits::{ClusterTotals, NodeSize};
use bellows_model::{Origin, Phase, Pod, Str, UnschedulableReason, Warning, younger_than};
use rustc_hash::FxHashMap;
use std::time::Duration;

/// Attaching a volume takes seconds, so a pod that has waited this long on a node past its attach limit is stuck.
const ATTACH_TIMEOUT: Duration = Duration::from_mins(1);

/// Upstream's categories. Each Node, and each instance without one, is in at most one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NodeCounts {
    pub ready: u32,
    pub not_started: u32,
    pub unready: u32,
    pub being_deleted: u32,
    /// Instances that have no Node yet.
    pub unregistered: u32,
    /// Instances that have failed and will never have one.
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
    /// It has upcoming or starting nodes.
    pub is_growing: bool,
    pub is_autoprovisioned: bool,
    /// Why it is backed off, if it is.
    pub backoff: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterStatus {
    /// Nodes that are in no group count here too.
    pub nodes: NodeCounts,
    pub groups: Vec<NodeGroupStatus>,
    /// Judged on the nodes that are in a group.
    pub is_healthy: bool,
    pub cores: i64,
    /// In bytes.
    pub memory: i64,
    /// Pods that the scheduler is binding.
    pub pods_in_flight: usize,
}

impl NodeCounts {
    pub fn registered(&self) -> u32 {
        self.ready + self.not_started + self.unready + self.being_deleted
    }

    fn add(&mut self, state: &NodeState, options: &Options) {
        match (state.phase, &state.node) {
            (NodePhase::Launched, _) => self.unregistered += 1,
            (NodePhase::Failed, _) if state.instance.is_some() => self.long_unregistered += 1,
            (NodePhase::Registered, _) => self.not_started += 1,
            (NodePhase::Initialized, _) => self.ready += 1,
            (NodePhase::Disrupting, Some(node)) if is_ready(node, options) => self.ready += 1,
            (NodePhase::Unready | NodePhase::Disrupting, _) => self.unready += 1,
            (NodePhase::Deleting, Some(_)) => self.being_deleted += 1,
            // Upstream has no category for these.
            (NodePhase::Requested | NodePhase::Failed, _) | (NodePhase::Deleting, None) => {}
        }
    }
}

impl NodeGroupStatus {
    fn new(group: &Group, nodes: NodeCounts) -> Self {
        let blocked_as = |wanted: UnschedulableReason| match &group.scale_up_blocked {
            Some((code, message)) if *code == wanted => Some(message.clone()),
            _ => None,
        };
        Self {
            name: group.spec.name.clone(),
            min_size: group.spec.min_size,
            max_size: group.spec.max_size,
            target_size: group.spec.target_size,
            nodes,
            is_healthy: blocked_as(UnschedulableReason::GroupUnhealthy).is_none(),
            is_growing: group.upcoming > 0 || nodes.not_started > 0,
            is_autoprovisioned: group.spec.origin == Origin::Autoprovisioned,
            backoff: blocked_as(UnschedulableReason::GroupBackedOff),
        }
    }
}

impl ClusterStatus {
    pub(crate) fn take(context: &PlanningContext, pods_in_flight: usize) -> Self {
        let options = &context.options;
        let mut all = NodeCounts::default();
        let mut managed = NodeCounts::default();
        let mut by_group: FxHashMap<&Str, NodeCounts> = FxHashMap::default();
        let mut totals = ClusterTotals::default();
        for state in &context.node_states {
            all.add(state, options);
            if let Some(group) = &state.group {
                managed.add(state, options);
                by_group.entry(group).or_default().add(state, options);
            }
            if let Some(node) = &state.node {
                totals.add(&NodeSize::of(node, context.rules()), 1);
            }
        }
        let mut groups = Vec::new();
        for group in context.groups.iter().filter(|group| !group.is_proposed()) {
            groups.push(NodeGroupStatus::new(group, by_group.get(&group.spec.name).copied().unwrap_or_default()));
        }
        Self {
            nodes: all,
            groups,
            is_healthy: !options.too_many_unready(managed.unready as usize, managed.registered() as usize),
            cores: totals.cores,
            memory: totals.memory,
            pods_in_flight,
        }
    }
}

/// Warns of pods that were bound before their node reported its attach limit, and so can never start.
pub(crate) fn stuck_on_attachment(context: &PlanningContext) -> Vec<Warning> {
    let mut warnings = Vec::new();
    if context.snapshot.attachments.is_empty() {
        return warnings;
    }
    let has_waited_too_long = |pod: &Pod| {
        pod.phase == Phase::Pending && pod.has_claims() && !younger_than(pod.created, ATTACH_TIMEOUT, context.now)
    };
    for existing in &context.existing_nodes {
        let node = &existing.node.name;
        if let Some(pod) = context.snapshot.pods_on(node).iter().find(|pod| has_waited_too_long(pod))
            && let Some((driver, used, limit)) = context.sim.past_attach_limit(existing.id)
        {
            let pod = pod.key.clone();
            warnings.push(Warning::AttachLimitExceeded { pod, node: node.clone(), driver, used, limit });
        }
    }
    warnings
}

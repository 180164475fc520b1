//! Which nodes a packing may put pods on, and in what order.

use super::demand::{PodSource, ScaleUpEligibility};
use super::equivalence::PodEquivalenceGroup;
use super::fractions::{idleness, sort_key};
use super::sim_node::{SimNode, find_node};
use super::state::PackingState;
use crate::context::{ExistingNode, PlanningContext};
use bellows_fit::NodeId;

/// Ready nodes come first, and among those the fullest, so that idle nodes stay free for scale-down.
/// Of the nodes that run no workload the cheapest come first, since a pod that waits for one keeps it.
pub(super) fn existing_targets(context: &PlanningContext, excluded_nodes: &[NodeId]) -> Vec<NodeId> {
    let is_target = |existing: &&ExistingNode| {
        !existing.draining
            && !existing.is_being_deleted()
            && existing.interruption.is_none()
            && !excluded_nodes.contains(&existing.id)
    };
    let mut existing: Vec<&ExistingNode> = context.existing_nodes.iter().filter(is_target).collect();
    existing.sort_by_cached_key(|node| {
        (node.starting.is_some(), !node.ready, cost_of_keeping(context, node), idleness(&context.sim, node.id))
    });
    existing.into_iter().map(|node| node.id).collect()
}

/// A sort key. It is zero for a node that runs a workload, and where the price is unknown.
fn cost_of_keeping(context: &PlanningContext, existing: &ExistingNode) -> i64 {
    if let Some(membership) = &existing.membership
        && let Some(price) = context.groups[membership.group].ranking_price
        && !context.runs_workload(existing.id)
    {
        sort_key(price)
    } else {
        0
    }
}

/// Whether a scale-up's own rules let these pods use the node. The scheduler's filters are a separate matter.
pub(super) fn may_use_node(state: &PackingState, pod_group: &PodEquivalenceGroup, id: NodeId) -> bool {
    let Some(node) = state.context().sim_node(id) else { return false };
    let eligibility_allows = match (&pod_group.eligibility, node) {
        (ScaleUpEligibility::Eligible, _) => true,
        (ScaleUpEligibility::ExistingCapacityOnly { .. }, _) => !matches!(node, SimNode::Planned(_)),
        (ScaleUpEligibility::NewNodeOnly, SimNode::Existing(existing)) => existing.starting.is_some(),
        (ScaleUpEligibility::NewNodeOnly, _) => true,
        (ScaleUpEligibility::FirstCsiNode { .. }, _) => matches!(node, SimNode::Planned(_)),
    };
    let source_allows = match (pod_group.source, node) {
        // A real pod that tolerates a dead node's taints is bound there. Room on such a node is of no use to anyone.
        (PodSource::Pending, SimNode::Existing(existing)) if !existing.ready && existing.starting.is_none() => {
            !state.context().sim.pod(pod_group.pods[0]).is_simulated()
        }
        (PodSource::Pending, _) => true,
        (PodSource::Displaced, SimNode::Existing(existing)) => existing.ready && existing.starting.is_none(),
        (PodSource::Displaced, _) => find_node(state.planned(), id).is_some(),
    };
    let template_allows = match node {
        SimNode::Existing(_) => true,
        SimNode::Upcoming(future) | SimNode::Planned(future) => {
            let group = state.context().template_nodes[future.template].group;
            pod_group.accepts_zone(group, future.zone)
                && !(pod_group.needs_known_size() && state.context().groups[group].has_unknown_capacity())
        }
    };
    let is_given_back = state.context().given_back_nodes.rules_out(node, pod_group.set_id.as_ref());
    eligibility_allows && source_allows && template_allows && !is_given_back
}

//! Makes room for the pods of interrupted nodes, as if those pods were pending already.
//!
//! Nothing is remembered of this but the nominations. Each round counts the pods that are still on such a node, and the
//! nodes that are on their way, so the room is bought once.

use super::demand::{Demand, DemandPod, PodSet, PodSource, ScaleUpEligibility};
use super::pending::check_supported;
use super::provision::provision;
use super::reasons::unschedulable_pod;
use super::{Nomination, SimNode};
use crate::context::PlanningContext;
use crate::down::{must_evict, prepare_replacements};
use bellows_fit::{NodeId, PodId};
use bellows_model::{Pod, ScaleUp, Unschedulable};
use std::sync::Arc;

/// Where the pods of the interrupted nodes are to go. The simulation has them there.
#[derive(Debug, Default)]
pub(crate) struct RoomForInterrupted {
    /// Each such node, with the pods that will replace its own.
    pub nodes: Vec<(NodeId, Vec<PodId>)>,
    /// The nodes to launch for them, on top of those for pending pods.
    pub scale_up: Vec<ScaleUp>,
    /// The same nodes in the simulation.
    pub added: Vec<NodeId>,
    /// The pods that have a node, in an order that the scheduler could follow.
    pub placed: Vec<PodId>,
    pub unplaced: Vec<Unschedulable>,
}

pub(super) fn make_room(context: &mut PlanningContext, nominations: &[Nomination]) -> RoomForInterrupted {
    let interrupted = context.existing_nodes.iter().filter(|existing| existing.interruption.is_some());
    let interrupted: Vec<NodeId> = interrupted.map(|existing| existing.id).collect();
    let mut room = RoomForInterrupted::default();
    let mut pods = Vec::new();
    for node in interrupted {
        let replacements = evict_all(context, node);
        for &id in &replacements {
            match check_supported(context, context.sim.pod(id)) {
                Ok(()) => pods.push(DemandPod { id, eligibility: ScaleUpEligibility::Eligible }),
                Err(failure) => room.unplaced.push(unschedulable_pod(context.sim.pod(id), failure)),
            }
        }
        room.nodes.push((node, replacements));
    }
    if pods.is_empty() {
        return room;
    }
    // These pods go down in any case, so like pending ones they may wait for any node that is to come.
    let pod_set = PodSet { pods, source: PodSource::Pending, ..PodSet::default() };
    let provisioning = provision(context, &Demand { pod_sets: vec![pod_set], nominations, ..Demand::default() });
    room.scale_up = provisioning.scale_ups(context);
    room.added = provisioning.packing.layout.nodes.iter().map(|node| node.id).collect();
    room.placed = [provisioning.on_free_capacity.as_slice(), &provisioning.after_scale_up()].concat();
    room.unplaced.extend(provisioning.unplaced.pods);
    context.warn_once(provisioning.warnings);
    room
}

/// Takes the node's workload pods off it, and returns the successors that have yet to be created.
fn evict_all(context: &mut PlanningContext, node: NodeId) -> Vec<PodId> {
    let on_node = context.snapshot.pods_on(&context.existing_nodes[node.index()].node.name).to_vec();
    for pod in on_node.iter().rev().filter(|pod| must_evict(pod, context.now)) {
        context.sim.evict(node, pod);
    }
    let to_replace: Vec<Arc<Pod>> = on_node.into_iter().filter(|pod| awaits_successor(pod)).collect();
    prepare_replacements(context, node, &to_replace)
}

/// Of the controllers, only a StatefulSet is sure to wait for a terminating pod to go before it creates the next.
fn awaits_successor(pod: &Pod) -> bool {
    pod.shape.role == bellows_model::PodRole::Workload
        && pod.shape.owner.is_some()
        && !pod.is_released()
        && (pod.deletion.is_none() || pod.shape.has_owner_kind_named("StatefulSet"))
}

impl RoomForInterrupted {
    /// The group and zone of one of [`Self::added`].
    pub fn request_for(&self, context: &PlanningContext, node: NodeId) -> Option<crate::NodeRequest> {
        match context.sim_node(node)? {
            SimNode::Planned(planned) if self.added.contains(&node) => Some(context.node_request(planned.template)),
            _ => None,
        }
    }
}

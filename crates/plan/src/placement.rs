//! The one pod placer: it puts pods on simulated nodes for scale-up, scale-down and explanations.
//!
//! The caller says which nodes each pod may take, in order of preference. A list of nodes gives first fit. The one
//! node that a pod had before replays an earlier placement.

use bellows_fit::{FilterFailure, NodeId, PodId, Simulation};
use bellows_model::Pod;
use rustc_hash::FxHashSet;

/// What [`place_pods`] does when a pod fits none of its nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OnFailure {
    /// For a caller that needs all the pods placed, and rolls back otherwise.
    Stop,
    /// Place as many of the others as fit.
    Continue,
}

#[derive(Debug, Default)]
pub(crate) struct Placement {
    /// In the order in which they were placed, which is an order that the scheduler could follow.
    pub placed: Vec<PodId>,
    /// The pods that fit none of their nodes. Under [`OnFailure::Stop`], pods that were not tried are in neither list.
    pub unplaced: Vec<PodId>,
}

/// Why a pod was not placed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rejection {
    /// Placing more pods cannot help it.
    Final,
    /// Its affinity or spread constraints may be met once other pods are placed.
    UntilOthersArePlaced,
}

/// Puts each pod on the first of `nodes_for(pod)` that passes the scheduler's filters. Nothing is rolled back.
///
/// Pods are tried in the order given. One that only affinity or spread keeps off a node is tried again after the
/// others, as the scheduler would requeue it.
pub(crate) fn place_pods<Nodes: IntoIterator<Item = NodeId>>(
    sim: &mut Simulation,
    pods: impl IntoIterator<Item = PodId>,
    on_failure: OnFailure,
    mut nodes_for: impl FnMut(PodId, &Pod) -> Nodes,
) -> Placement {
    let mut placement = Placement::default();
    let mut queue: Vec<PodId> = pods.into_iter().collect();
    while !queue.is_empty() {
        let placed_before = placement.placed.len();
        let mut requeued = Vec::new();
        for pod in queue {
            let nodes = nodes_for(pod, sim.pod(pod));
            match place_on_first_fit(sim, pod, nodes) {
                Ok(_) => placement.placed.push(pod),
                Err(Rejection::UntilOthersArePlaced) => requeued.push(pod),
                Err(Rejection::Final) => {
                    placement.unplaced.push(pod);
                    if on_failure == OnFailure::Stop {
                        return placement;
                    }
                }
            }
        }
        if placement.placed.len() == placed_before {
            placement.unplaced.extend(requeued);
            break;
        }
        queue = requeued;
    }
    placement
}

/// Puts one pod on the first of `nodes` that passes the scheduler's filters, and returns that node.
#[inline]
pub(crate) fn place_on_first_fit(
    sim: &mut Simulation,
    pod: PodId,
    nodes: impl IntoIterator<Item = NodeId>,
) -> Result<NodeId, Rejection> {
    let mut rejection = Rejection::Final;
    let mut nodes = nodes.into_iter();
    loop {
        // Most nodes are simply full, and comparing requests is far cheaper than running the filters.
        let requests = &sim.pod(pod).shape.requests;
        let Some(node) = nodes.find(|&node| sim.free(node).covers(requests)) else { return Err(rejection) };
        match sim.try_place(pod, node) {
            Ok(()) => return Ok(node),
            Err(FilterFailure::Skew(_) | FilterFailure::Affinity(_)) => rejection = Rejection::UntilOthersArePlaced,
            Err(_) => {}
        }
    }
}

/// Reduces a log of placements, in which a pod that was moved appears again, to each pod's last placement.
pub(crate) fn placement_order(log: &[PodId]) -> Vec<PodId> {
    let mut seen = FxHashSet::default();
    let mut order: Vec<PodId> = log.iter().rev().copied().filter(|&pod| seen.insert(pod)).collect();
    order.reverse();
    order
}

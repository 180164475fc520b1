//! The one pod placer: it puts pods on simulated nodes for scale-up, scale-down and explanations.
//!
//! The caller says which nodes each pod may take, in order of preference. A list of nodes gives first fit. The one
//! node that a pod had before replays an earlier placement. A [`ScoredPlacer`] chooses as kube-scheduler would.

use bellows_fit::{FilterFailure, NodeId, PodId, Scorer, Simulation, nodes_to_score};
use bellows_model::Pod;
use rustc_hash::{FxBuildHasher, FxHashSet};
use std::hash::BuildHasher;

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
    place_each(sim, pods, on_failure, |sim, pod| {
        let nodes = nodes_for(pod, sim.pod(pod));
        place_on_first_fit(sim, pod, nodes)
    })
}

/// Like [`place_pods`], with any way to place one pod.
pub(crate) fn place_each(
    sim: &mut Simulation,
    pods: impl IntoIterator<Item = PodId>,
    on_failure: OnFailure,
    mut place: impl FnMut(&mut Simulation, PodId) -> Result<NodeId, Rejection>,
) -> Placement {
    let mut placement = Placement::default();
    let mut queue: Vec<PodId> = pods.into_iter().collect();
    while !queue.is_empty() {
        let placed_before = placement.placed.len();
        let mut requeued = Vec::new();
        for pod in queue {
            match place(sim, pod) {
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

/// The scheduler scores up to a tenth of a large cluster. Which part cannot be known, so a smaller sample does as well.
const MAX_NODES_SCORED: usize = 100;

/// Finds the node that kube-scheduler would bind a pod to.
#[derive(Debug)]
pub(crate) struct ScoredPlacer {
    scorer: Scorer,
    feasible: Vec<NodeId>,
}

impl ScoredPlacer {
    pub fn new(sim: &mut Simulation) -> Self {
        Self { scorer: Scorer::new(sim), feasible: Vec::new() }
    }

    /// Does not place the pod. In a large cluster the scheduler scores only some of the nodes, from wherever it left off,
    /// and it breaks a tie at random. Here the pod's name and `draw` decide both.
    pub fn choose(
        &mut self,
        sim: &mut Simulation,
        pod: PodId,
        nodes: &[NodeId],
        draw: u8,
        is_open: impl Fn(NodeId) -> bool,
    ) -> Result<NodeId, Rejection> {
        let wanted = nodes_to_score(nodes.len()).min(MAX_NODES_SCORED);
        let start = FxBuildHasher.hash_one((draw, &sim.pod(pod).key)) as usize % nodes.len().max(1);
        let requests = sim.pod(pod).shape.requests.clone();
        let mut rejection = Rejection::Final;
        self.feasible.clear();
        for &node in nodes[start..].iter().chain(&nodes[..start]) {
            if !is_open(node) || !sim.free(node).covers(&requests) {
                continue;
            }
            match sim.check(pod, node) {
                Ok(()) => self.feasible.push(node),
                Err(FilterFailure::Skew(_) | FilterFailure::Affinity(_)) => rejection = Rejection::UntilOthersArePlaced,
                Err(_) => {}
            }
            if self.feasible.len() == wanted {
                break;
            }
        }
        let scores = self.scorer.scores(sim, pod, &self.feasible);
        self.feasible.iter().zip(scores).max_by_key(|(_, score)| **score).map(|(node, _)| *node).ok_or(rejection)
    }
}

/// Reduces a log of placements, in which a pod that was moved appears again, to each pod's last placement.
pub(crate) fn placement_order(log: &[PodId]) -> Vec<PodId> {
    let mut seen = FxHashSet::default();
    let mut order: Vec<PodId> = log.iter().rev().copied().filter(|&pod| seen.insert(pod)).collect();
    order.reverse();
    order
}

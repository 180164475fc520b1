//! Drops the planned nodes that a packing can do without.

use super::fractions::idleness;
use super::min_size::is_needed_for_min_size;
use super::sim_node::FutureNode;
use super::state::{AlternativeNodes, PackingCheckpoint, PackingState};
use super::tuning::TUNING;
use bellows_fit::{NodeId, PodId};
use std::cmp::Reverse;
use std::collections::VecDeque;

#[derive(PartialEq, Eq)]
enum Scan {
    Finished,
    /// A replay gave the nodes new ids, so the scan has to start again.
    Renumbered,
}

/// Drops each planned node whose pods fit on the other nodes, emptiest first.
pub(super) fn drop_spare_nodes(state: &mut PackingState, start: &PackingCheckpoint) {
    // A replay costs about one filter check for each placement.
    let mut replays_left = TUNING.search_budget / (state.placement_count() as u64 + 1);
    while scan(state, start, &mut replays_left) == Scan::Renumbered {}
    state.restart_searches();
}

fn scan(state: &mut PackingState, start: &PackingCheckpoint, replays_left: &mut u64) -> Scan {
    // Among equally empty nodes, the last to be planned goes first.
    let mut candidates: Vec<FutureNode> = state.planned().iter().rev().copied().collect();
    candidates.sort_by_cached_key(|node| Reverse(idleness(state.sim(), node.id)));
    // Dropping a node only fills the others, so within a scan these lists can only shrink, and are made once.
    let mut alternatives = AlternativeNodes::default();
    for candidate in candidates {
        if is_needed_for_min_size(state, candidate) {
            continue;
        }
        let pods: Vec<PodId> = state.sim().placed_on(candidate.id).collect();
        // Other placements may depend on where these pods are, so the whole layout would have to be checked again.
        let needs_replay = pods.iter().any(|&pod| state.sim().is_order_dependent(pod));
        if needs_replay && *replays_left == 0 {
            continue;
        }
        if !pods.iter().all(|&pod| has_alternative(state, pod, candidate.id, &mut alternatives)) {
            continue;
        }
        if !needs_replay {
            state.drop_node(candidate, &alternatives);
            continue;
        }

        let Some(without_node) = state.layout_without(candidate, &alternatives) else { continue };
        *replays_left -= 1;
        let with_node = state.layout();
        let unplaced_before = state.unplaced_count();
        state.restore(start, &without_node);
        if state.unplaced_count() > unplaced_before {
            state.restore(start, &with_node);
        }
        let ids_before = with_node.nodes.iter().map(|node| node.id);
        if !state.planned().iter().map(|node| node.id).eq(ids_before) {
            return Scan::Renumbered;
        }
    }
    Scan::Finished
}

/// A quick test that rules most nodes out: whether any node but `current` might take the pod.
fn has_alternative(state: &mut PackingState, pod: PodId, current: NodeId, alternatives: &mut AlternativeNodes) -> bool {
    let pod_group = state.problem().pod_group_id(pod);
    let requests = &state.pod_group(pod_group).shape.requests;
    let might_take = |state: &mut PackingState, node: NodeId| {
        state.sim().free(node).covers(requests) && state.context_mut().sim.might_take(pod, node)
    };
    let nodes = alternatives.entry(pod_group).or_insert_with(|| {
        let mut nodes = VecDeque::new();
        for position in 0..state.targets().len() {
            let node = state.targets()[position];
            if might_take(state, node) {
                nodes.push_back(node);
            }
        }
        nodes
    });
    while nodes.front().is_some_and(|&node| !might_take(state, node)) {
        nodes.pop_front();
    }
    nodes.iter().any(|&node| node != current)
}

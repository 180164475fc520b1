//! Places pods on the nodes that exist or are upcoming, keeping them where the previous plan had them.

use super::nomination::{NewNodeRef, Nomination, Place};
use super::packing::PodPlacement;
use super::sim_node::SimNode;
use super::state::{PackingCheckpoint, PackingState};
use super::targets::may_use_node;
use super::tuning::TUNING;
use super::upcoming::add_upcoming_nodes;
use bellows_fit::{NodeId, PodId};
use bellows_model::{LaunchId, ObjectKey, Str};
use rustc_hash::{FxHashMap, FxHashSet};

/// A nomination whose pod is part of this packing.
struct NominatedPod<'n> {
    pod: PodId,
    nomination: &'n Nomination,
}

/// Also adds the upcoming nodes to the simulation.
///
/// As the scheduler works through a burst it departs from the previous plan, and what is left of that plan can pack
/// worse than a fresh start. So then both are tried.
pub(super) fn use_free_capacity(state: &mut PackingState, nominations: &[Nomination]) {
    let is_burst = state.context().mode.expect_scheduler_to_repack && state.problem().pods().len() >= TUNING.burst_pods;
    // While more pods keep arriving, a fresh start would leave over only those that pack worst.
    let is_shrinking_burst = is_burst && count_helpable_pods(state) < nominations.len();
    let start = state.checkpoint();

    place_from(state, &start, nominations);
    let shortfall_with_nominations = shortfall(state);
    if is_shrinking_burst && shortfall_with_nominations > 0.0 {
        place_from(state, &start, &[]);
        if shortfall(state) >= shortfall_with_nominations {
            place_from(state, &start, nominations);
        }
    }
}

/// The unplaced pods that some new node would fit.
fn count_helpable_pods(state: &PackingState) -> usize {
    let helpable = state.unplaced_groups().filter(|unplaced| unplaced.pod_group.fits_some_template());
    helpable.map(|unplaced| unplaced.count).sum()
}

/// The least that new nodes for the unplaced pods would cost.
fn shortfall(state: &PackingState) -> f64 {
    let helpable = state.unplaced_groups().filter(|unplaced| unplaced.pod_group.fits_some_template());
    helpable.map(|unplaced| unplaced.pod_group.min_cost * unplaced.count as f64).sum()
}

fn place_from(state: &mut PackingState, start: &PackingCheckpoint, nominations: &[Nomination]) {
    state.reset(start);
    let nominated = nominated_pods(state, nominations);

    // The scheduler gets to these pods before the upcoming nodes register, and so before those count as domains.
    let mut on_existing_nodes = Vec::new();
    for NominatedPod { pod, nomination } in &nominated {
        if let Place::Existing(name) = &nomination.place
            && let Some(&node) = state.context().node_ids.get(name)
        {
            on_existing_nodes.push(PodPlacement { pod: *pod, node });
        }
    }
    state.replay(&on_existing_nodes);

    add_upcoming_nodes(state);
    if !nominated.is_empty() {
        let placements = remaining_placements(state, &nominated);
        state.replay(&placements);
    }
    state.place_on_free_capacity();
}

fn nominated_pods<'n>(state: &PackingState, nominations: &'n [Nomination]) -> Vec<NominatedPod<'n>> {
    if nominations.is_empty() {
        return Vec::new();
    }
    let pods: FxHashMap<&ObjectKey, PodId> =
        state.problem().pods().map(|pod| (&state.sim().pod(pod).key, pod)).collect();
    let with_pod = |nomination: &'n Nomination| Some(NominatedPod { pod: *pods.get(&nomination.pod)?, nomination });
    nominations.iter().filter_map(with_pod).collect()
}

/// A node for each nominated pod that is still unplaced. The order is the previous plan's, since a spread pod may fit
/// only at its turn.
///
/// Pods go back to their own launch. Failing that, they take any vacant node of the same group.
fn remaining_placements(state: &mut PackingState, nominated: &[NominatedPod]) -> Vec<PodPlacement> {
    let on_own_launch = nodes_of_own_launches(state, nominated);
    let mut vacant = vacant_nodes(state, &on_own_launch.values().copied().collect());
    // Pods that shared a new node share one again. `None` records that no node was found for them.
    let mut chosen: FxHashMap<&NewNodeRef, Option<NodeId>> =
        on_own_launch.into_iter().map(|(new_node, node)| (new_node, Some(node))).collect();
    let mut placements = Vec::new();
    for &NominatedPod { pod, nomination } in nominated {
        if state.sim().node_of(pod).is_some() {
            continue;
        }
        let node = match &nomination.place {
            Place::Existing(name) => state.context().node_ids.get(name).copied(),
            Place::New(new_node) => *chosen.entry(new_node).or_insert_with(|| {
                let nodes = vacant.get_mut(new_node.group())?;
                take_first_fitting(state, nodes, pod)
            }),
        };
        if let Some(node) = node {
            placements.push(PodPlacement { pod, node });
        }
    }
    placements
}

/// For the previous plan's new nodes, the upcoming nodes that their launches have become. A launch is passed over if it
/// has registered, is unknown, or is in a zone that does not suit its pods.
fn nodes_of_own_launches<'n>(
    state: &mut PackingState,
    nominated: &[NominatedPod<'n>],
) -> FxHashMap<&'n NewNodeRef, NodeId> {
    let upcoming = state.context().future_nodes.upcoming.iter();
    let mut unclaimed: FxHashMap<LaunchId, NodeId> =
        upcoming.filter_map(|node| Some((node.launch?, node.id))).collect();
    let mut nodes = FxHashMap::default();
    for &NominatedPod { pod, nomination } in nominated {
        let Place::New(new_node) = &nomination.place else { continue };
        let Some(node) = nomination.launch.and_then(|launch| unclaimed.remove(&launch)) else { continue };
        let pod_group = state.pod_group(state.problem().pod_group_id(pod));
        if may_use_node(state, pod_group, node) && state.context_mut().sim.run_node_filters(pod, node).is_ok() {
            nodes.insert(new_node, node);
        }
    }
    nodes
}

fn take_first_fitting(state: &mut PackingState, nodes: &mut Vec<NodeId>, pod: PodId) -> Option<NodeId> {
    let sim = &mut state.context_mut().sim;
    let position = nodes.iter().position(|&node| sim.run_node_filters(pod, node).is_ok())?;
    Some(nodes.remove(position))
}

/// By the name of their group, the upcoming and newly registered nodes that have no workload pod yet.
fn vacant_nodes(state: &PackingState, claimed: &FxHashSet<NodeId>) -> FxHashMap<Str, Vec<NodeId>> {
    let context = state.context();
    let mut vacant: FxHashMap<Str, Vec<NodeId>> = FxHashMap::default();
    for &node in state.targets().iter().filter(|node| !claimed.contains(node)) {
        if !context.is_recent_node(node) || context.runs_workload(node) {
            continue;
        }
        let group = match context.sim_node(node) {
            Some(SimNode::Existing(existing)) => existing.membership.as_ref().map(|membership| membership.group),
            Some(SimNode::Upcoming(future) | SimNode::Planned(future)) => {
                Some(context.template_nodes[future.template].group)
            }
            None => None,
        };
        if let Some(group) = group {
            vacant.entry(context.groups[group].spec.name.clone()).or_default().push(node);
        }
    }
    vacant
}

//! The greedy strategy, which plans one node at a time.
//!
//! The first pod group with an unplaced pod is the seed. A trial node of each template that it fits is filled, and the
//! expanders choose among those. This handles every scheduling rule, but cannot look ahead.

use super::demand::ScaleUpEligibility;
use super::expanders::{BalanceKey, best_options};
use super::ids::{PodGroupId, TemplateId};
use super::node_options::{NodeOption, node_options};
use super::packing::Packing;
use super::spare_nodes::drop_spare_nodes;
use super::state::{PackingCheckpoint, PackingState};
use super::tuning::TUNING;
use crate::groups::GroupId;
use bellows_model::Str;
use rustc_hash::FxHashMap;

/// Packs from `start`, and leaves the result in the state. `forced_group` wins wherever cost would decide.
pub(super) fn pack(state: &mut PackingState, start: &PackingCheckpoint, forced_group: Option<GroupId>) -> Packing {
    state.reset(start);
    complete(state, start, forced_group)
}

/// Finishes whatever packing the state has begun since `start`. The result is valid with all its nodes present at once,
/// and has no node that it can do without.
pub(super) fn complete(state: &mut PackingState, start: &PackingCheckpoint, forced_group: Option<GroupId>) -> Packing {
    let has_spread_pods = start.unplaced_groups().any(|id| state.pod_group(id).has_spread_constraints());
    for _ in 0..TUNING.max_greedy_rounds {
        plan_nodes(state, forced_group);
        let unplaced_before = state.unplaced_count();
        let nodes_before = state.planned().len();
        if has_spread_pods && state.has_new_spread_domain() {
            // The new nodes come up together, so each is a domain even for the pods that were placed before it.
            state.restore(start, &state.layout());
        }
        drop_spare_nodes(state, start);
        let is_unchanged = state.unplaced_count() == unplaced_before && state.planned().len() == nodes_before;
        if is_unchanged || state.unplaced_count() == 0 {
            break;
        }
    }
    Packing::of(state)
}

/// Plans nodes until no further node would help.
fn plan_nodes(state: &mut PackingState, forced_group: Option<GroupId>) {
    loop {
        let placements_before = state.placement_count();
        for seed in state.problem().pod_group_ids() {
            plan_nodes_for(state, seed, forced_group);
        }
        // Only affinity and spread can turn a rejection into a fit as other pods are placed.
        let may_fit_now = state.unplaced_groups().any(|unplaced| unplaced.pod_group.shape.has_topology_rules());
        if state.placement_count() == placements_before || !may_fit_now {
            return;
        }
    }
}

/// The outcome of choosing one node.
struct Choice {
    winner: NodeOption,
    /// The winner's template, and those that were as good.
    best_templates: Vec<TemplateId>,
}

fn plan_nodes_for(state: &mut PackingState, seed: PodGroupId, forced_group: Option<GroupId>) {
    let pod_group = state.pod_group(seed);
    let mut previous: Option<Choice> = None;
    // Counted when the first node is needed, and only for pods that rotate over the zones.
    let mut siblings: Option<SiblingsByZone> = None;
    loop {
        state.place_group_on_free_capacity(seed);
        if state.unplaced(seed).is_empty() || has_first_csi_node(state, seed) {
            return;
        }
        let options = options_for_next_node(state, seed, previous.take());
        let best = best_options(state, &options, pod_group, forced_group);
        if pod_group.prefers_zone_spread && siblings.is_none() {
            siblings = Some(count_siblings(state, seed));
        }

        let zone_of = |option: &NodeOption| &state.context().template_nodes[option.template].zone;
        let winner = best.iter().min_by_key(|option| {
            let siblings_in_zone = siblings.as_ref().and_then(|counts| counts.get(zone_of(option)));
            (siblings_in_zone.copied().unwrap_or(0), BalanceKey::of(state, option.template))
        });
        let Some(&winner) = winner else { return };
        if let Some(counts) = &mut siblings {
            *counts.entry(zone_of(winner).clone()).or_default() += winner.pod_counts[0].count;
        }

        let node = state.plan_node(winner.template, winner.zone);
        for pods in &winner.pod_counts {
            state.place_unchecked(pods.pod_group, pods.count, node);
        }
        let best_templates = best.iter().map(|option| option.template).collect();
        previous = Some(Choice { winner: winner.clone(), best_templates });
    }
}

/// While one of the last best templates still holds what the last winner held, no other can have overtaken them, so
/// the others are not tried.
fn options_for_next_node(state: &mut PackingState, seed: PodGroupId, previous: Option<Choice>) -> Vec<NodeOption> {
    if let Some(Choice { winner, best_templates }) = previous {
        let options = node_options(state, best_templates, seed);
        if options.iter().any(|option| option.pod_counts == winner.pod_counts && option.requests == winner.requests) {
            return options;
        }
    }
    node_options(state, state.context().template_ids(), seed)
}

/// Whether these pods wait for a first node with their CSI drivers, and one is planned.
pub(super) fn has_first_csi_node(state: &PackingState, pod_group: PodGroupId) -> bool {
    let ScaleUpEligibility::FirstCsiNode { drivers } = &state.pod_group(pod_group).eligibility else { return false };
    state.planned().iter().any(|node| match &state.context().template_nodes[node.template].node_spec.csi {
        Some(csi) => drivers.iter().all(|driver| csi.driver(driver).is_some()),
        // Where a template's drivers are unknown, it is assumed to have them all.
        None => true,
    })
}

/// How many pods of one controller each zone has.
type SiblingsByZone = FxHashMap<Option<Str>, usize>;

fn count_siblings(state: &PackingState, pod_group: PodGroupId) -> SiblingsByZone {
    let sim = state.sim();
    let pod = sim.pod(state.pod_group(pod_group).pods[0]);
    let mut counts = SiblingsByZone::default();
    for &node in state.targets() {
        let siblings = sim
            .pods_on(node)
            .filter(|other| other.shape.owner == pod.shape.owner && other.key.namespace == pod.key.namespace);
        *counts.entry(sim.node(node).zone().cloned()).or_default() += siblings.count();
    }
    counts
}

//! Turns a cover into planned nodes, and assigns pods to them.

use super::columns::Cover;
use super::item_types::ItemType;
use super::knapsack::{DIMENSIONS, ItemCount};
use crate::up::expanders::{BalanceKey, best_options};
use crate::up::ids::{ItemTypeId, PodGroupId, TemplateId};
use crate::up::node_options::{NodeOption, PodCount};
use crate::up::packing::PodPlacement;
use crate::up::state::PackingState;
use bellows_fit::NodeId;
use bellows_model::{Resources, Str};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// A whole node, with a margin so that rounding does not reject a pattern that the search accepted.
const FULL_NODE: f64 = 1.0 + 1e-9;

/// A place for one pod of an item type.
#[derive(Clone, Copy)]
struct Slot {
    node: NodeId,
    /// How many pods of the same item type come before it on that node.
    position: u32,
}

/// What this cover has put in each zone so far.
#[derive(Default)]
struct ZoneLoads {
    /// Set where some pods have spread constraints. Unless each zone has its part of the other pods' capacity, the
    /// scheduler gives those pods the capacity that was meant for the spread pods.
    balance_cpu: bool,
    cpu: FxHashMap<Option<Str>, i64>,
    pods: FxHashMap<(ItemTypeId, Option<Str>), u32>,
}

/// Plans the cover's nodes, as far as limits allow, and returns the placements that it proposes for them.
pub(super) fn plan_cover(state: &mut PackingState, mut cover: Cover, item_types: &[ItemType]) -> Vec<PodPlacement> {
    // Patterns with a choice of zone come last, so that they can even the zones out.
    cover.sort_by_key(|used| {
        used.pattern.counts.iter().map(|items| item_types[items.item_type].templates().len()).min()
    });
    let balance_cpu = state.problem().pod_groups.iter().any(|pod_group| pod_group.has_spread_constraints());
    let mut zones = ZoneLoads { balance_cpu, ..ZoneLoads::default() };
    let mut slots: Vec<Vec<Slot>> = vec![Vec::new(); item_types.len()];
    for used in cover {
        for node in plan_pattern(state, &used.pattern.counts, used.bins, item_types, &mut zones) {
            for items in &used.pattern.counts {
                slots[items.item_type].extend((0..items.count).map(|position| Slot { node, position }));
            }
        }
    }
    assign_pods(state, item_types, slots)
}

/// Plans up to `count` nodes, from the groups that the expanders prefer among those that can hold the pattern.
fn plan_pattern(
    state: &mut PackingState,
    pattern: &[ItemCount],
    count: u32,
    item_types: &[ItemType],
    zones: &mut ZoneLoads,
) -> Vec<NodeId> {
    let Some(first) = pattern.first() else { return Vec::new() };
    let pod_group_of = |item_type: ItemTypeId| state.pod_group(item_types[item_type].main_pod_group());
    let options = options_holding(state, pattern, item_types, item_types[first.item_type].templates());
    let best = best_options(state, &options, pod_group_of(first.item_type), None);
    let rotating_type = pattern.iter().map(|items| items.item_type).find(|&id| pod_group_of(id).prefers_zone_spread);

    let mut nodes = Vec::new();
    for _ in 0..count {
        let zone_of = |option: &NodeOption| &state.context().template_nodes[option.template].zone;
        let winner = best.iter().filter(|option| state.may_plan(option.template)).min_by_key(|option| {
            let zone = zone_of(option);
            let siblings_in_zone = rotating_type.and_then(|item_type| zones.pods.get(&(item_type, zone.clone())));
            let cpu_in_zone = if zones.balance_cpu { zones.cpu.get(zone) } else { None };
            (siblings_in_zone, BalanceKey::of(state, option.template), cpu_in_zone)
        });
        let Some(winner) = winner else { break };
        let zone = zone_of(winner);
        let cpu = zones.cpu.entry(zone.clone()).or_default();
        *cpu = cpu.saturating_add(winner.requests.cpu);
        for items in pattern {
            *zones.pods.entry((items.item_type, zone.clone())).or_default() += items.count;
        }
        nodes.push(state.plan_node(winner.template, winner.zone));
    }
    nodes
}

/// An option for each of `templates` that can hold the pattern. A bin type may stand for several.
fn options_holding(
    state: &PackingState,
    pattern: &[ItemCount],
    item_types: &[ItemType],
    templates: &[TemplateId],
) -> Vec<NodeOption> {
    let mut requests = Resources::default();
    let mut pod_counts = Vec::new();
    for items in pattern {
        let item_type = &item_types[items.item_type];
        pod_counts.push(PodCount { pod_group: item_type.main_pod_group(), count: items.count as usize });
        for _ in 0..items.count {
            requests.add(&item_type.mean_requests);
        }
    }
    let mut options = Vec::new();
    for &template in templates {
        if holds_pattern(state, template, pattern, item_types) {
            options.push(NodeOption {
                template,
                zone: state.context().zone_certainty(template),
                pod_counts: pod_counts.clone(),
                requests: requests.clone(),
                // All the options hold the same pods, so any one value ranks them by price.
                pods_min_cost: 1.0,
            });
        }
    }
    options
}

fn holds_pattern(state: &PackingState, template: TemplateId, pattern: &[ItemCount], item_types: &[ItemType]) -> bool {
    let mut used = [0.0; DIMENSIONS];
    for items in pattern {
        let item_type = &item_types[items.item_type];
        if item_type.templates().binary_search(&template).is_err() {
            return false;
        }
        let shares = item_type.shares_of(&state.context().template_nodes[template]);
        for (used, share) in used.iter_mut().zip(shares) {
            *used += share * f64::from(items.count);
        }
    }
    used.iter().all(|&used| used < FULL_NODE)
}

/// A placement, with its place in the order in which they are tried.
struct Assignment {
    /// Spread pods fit only if their zones take turns, so each batch's first pods go before any second pod.
    turn: usize,
    pod_group: PodGroupId,
    placement: PodPlacement,
}

/// Gives each item type's pods its slots.
fn assign_pods(state: &PackingState, item_types: &[ItemType], slots: Vec<Vec<Slot>>) -> Vec<PodPlacement> {
    let mut assignments = Vec::new();
    for (index, (item_type, mut slots)) in item_types.iter().zip(slots).enumerate() {
        // Filling each node's first slot before any second slot keeps the pods of one group apart. Pods of an item type
        // differ a little in size, so the direction alternates: otherwise one node would get the largest of every type.
        if index % 2 == 0 {
            slots.sort_by_key(|slot| (slot.position, slot.node));
        } else {
            slots.sort_by_key(|slot| (slot.position, Reverse(slot.node)));
        }
        let mut slots = slots.into_iter();
        for batch in &item_type.batches {
            let takes_turns = state.pod_group(batch.pod_group).has_spread_constraints();
            for (position, (&pod, slot)) in batch.pods.iter().zip(&mut slots).enumerate() {
                assignments.push(Assignment {
                    turn: if takes_turns { position } else { 0 },
                    pod_group: batch.pod_group,
                    placement: PodPlacement { pod, node: slot.node },
                });
            }
        }
    }
    assignments.sort_by_key(|assignment| (assignment.turn, assignment.pod_group));
    assignments.into_iter().map(|assignment| assignment.placement).collect()
}

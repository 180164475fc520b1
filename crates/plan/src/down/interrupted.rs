//! The interrupted nodes as the plan shows them, and the drains that Bellows is to start for them.

use super::output::removal_of;
use super::{Blockers, Removal};
use crate::context::{ExistingNode, PlanningContext};
use crate::maintenance::Interruption;
use crate::up::RoomForInterrupted;
use bellows_fit::{NodeId, PodId};
use bellows_model::text::count;
use bellows_model::{AddedNode, DisruptionReason, DueAction, DueNode, Move, Plan, Replace, Str, keys, total_price};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::sync::Arc;

/// Adds an entry to the plan's `replace` and `due` for each interrupted node. A new node is in the first entry that uses it.
pub(super) fn describe_interruptions(plan: &mut Plan, context: &PlanningContext, room: &RoomForInterrupted) {
    let taken: BTreeSet<Str> =
        plan.replace.iter().flat_map(|entry| &entry.add).map(|added| added.name.clone()).collect();
    let numbered = (1..).map(|number: usize| Str::from(format!("new-{number}")));
    let mut free_names = numbered.filter(|name| !taken.contains(name) && !context.node_ids.contains_key(name));
    let mut names: FxHashMap<NodeId, Str> = FxHashMap::default();

    for (node, pods) in &room.nodes {
        let existing = &context.existing_nodes[node.index()];
        let Some(interruption) = &existing.interruption else { continue };
        let (mut add, mut moves) = (Vec::new(), Vec::new());
        for (pod, target) in pods.iter().filter_map(|&pod| Some((pod, context.sim.node_of(pod)?))) {
            if !names.contains_key(&target)
                && let Some(request) = room.request_for(context, target)
                && let Some(name) = free_names.next()
            {
                names.insert(target, name.clone());
                add.push(AddedNode { name, node_group: request.group, zone: request.zone });
            }
            let existing_name = context.existing_nodes.get(target.index()).map(|existing| &existing.node.name);
            if let Some(to) = existing_name.or(names.get(&target)) {
                moves.push(Move { pod: context.sim.pod(pod).key.clone(), to: to.clone() });
            }
        }
        let node_group = context.group_name_of(existing);
        let price_of = |name: &Str| context.groups.iter().find(|group| group.spec.name == *name)?.spec.price_per_hour;
        let launched = add.iter().map(|added| price_of(&added.node_group).map(|price| -price));
        let prices: Option<Vec<f64>> = launched.chain([node_group.as_ref().and_then(price_of)]).collect();
        plan.due.push(DueNode {
            node: existing.node.name.clone(),
            node_group,
            reason: DisruptionReason::Interrupted,
            cause: interruption.cause.clone(),
            deadline: interruption.deadline,
            action: if interruption.drain_until.is_some() { DueAction::Drain } else { DueAction::MakeRoom },
            detail: describe_pods_without_moves(context, room, existing, pods, moves.len()),
        });
        plan.replace.push(Replace {
            reason: DisruptionReason::Interrupted,
            remove: vec![existing.node.name.clone()],
            add,
            moves,
            saves_per_hour: prices.map_or(0.0, total_price),
            id: None,
        });
    }
}

fn describe_pods_without_moves(
    context: &PlanningContext,
    room: &RoomForInterrupted,
    existing: &ExistingNode,
    pods: &[PodId],
    move_count: usize,
) -> Option<String> {
    let unplaced: Vec<PodId> = pods.iter().copied().filter(|&pod| context.sim.node_of(pod).is_none()).collect();
    let mut clauses = Vec::new();
    if let Some(&first) = unplaced.first() {
        let key = &context.sim.pod(first).key;
        let reasons = room.unplaced.iter().find(|entry| entry.pod == *key).map_or(&[][..], |entry| &entry.reasons);
        // The pod has run in its own group, so that group's reason is the one to act on.
        let own_group = context.group_name_of(existing);
        let reason = reasons.iter().find(|reason| reason.node_group == own_group).or(reasons.first());
        let why = reason.map(|reason| format!(" ({})", reason.message)).unwrap_or_default();
        clauses.push(format!("no node can be had for {}, such as {key}{why}", count(unplaced.len(), "pod")));
    }
    let waiting = pods.len() - unplaced.len() - move_count;
    if waiting > 0 {
        clauses.push(format!("the room for {} is on its way", count(waiting, "pod")));
    }
    (!clauses.is_empty()).then(|| clauses.join("; "))
}

/// One for each interrupted node that Bellows drains, while there is something left to do.
pub(super) fn forced_removals(
    context: &PlanningContext,
    blockers: &Blockers,
    per_node_keys: &Arc<BTreeSet<Str>>,
) -> Vec<Removal> {
    let mut removals = Vec::new();
    for existing in &context.existing_nodes {
        if let Some(interruption) = &existing.interruption
            && let Some(member) = &existing.membership
            && interruption.drain_until.is_some()
            && needs_drain(context, blockers, existing, interruption)
        {
            removals.push(Removal {
                replaced_as: Some(DisruptionReason::Interrupted),
                forced_until: interruption.drain_until,
                ignores_budgets: true,
                under_consolidation: false,
                ..removal_of(context, blockers, existing, member.group, per_node_keys)
            });
        }
    }
    removals
}

/// An instance that is terminating already needs a drain only for its pods' sake, and only once.
fn needs_drain(
    context: &PlanningContext,
    blockers: &Blockers,
    existing: &ExistingNode,
    interruption: &Interruption,
) -> bool {
    let has_running_pods = || blockers.evictions(context, existing).pods.iter().any(|pod| pod.deletion.is_none());
    let is_drained = existing.node.has_taint(keys::DELETION_TAINT) && !existing.draining;
    !existing.is_being_deleted() || interruption.awaits_hook || (!is_drained && has_running_pods())
}

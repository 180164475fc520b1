//! The page's cards for pending pods: one for each set of pods that the plan treats alike.

use bellows_model::text::some_of;
use bellows_model::{ObjectKey, Plan, SharedReason, SimulatedOwner};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

/// A line on a card names this many groups and counts the rest, since the cards are narrow.
const GROUPS_PER_LINE: usize = 4;

#[derive(Serialize)]
pub(super) struct PendingPods<'a> {
    title: String,
    /// Why the pods are unschedulable. Empty if they are not.
    details: Vec<String>,
    pods: Vec<&'a ObjectKey>,
}

/// The unschedulable pods come first, the largest set of them at the top.
pub(super) fn by_cause(plan: &Plan) -> Vec<PendingPods<'_>> {
    let mut pods_by_reasons: BTreeMap<Vec<SharedReason>, Vec<&ObjectKey>> = BTreeMap::new();
    // Equivalent pods share one allocation of reasons, so those of neighbours are merged once.
    for same in plan.unschedulable.chunk_by(|a, b| Arc::ptr_eq(&a.reasons, &b.reasons)) {
        let pods = same.iter().map(|entry| &entry.pod);
        pods_by_reasons.entry(SharedReason::merge(&same[0].reasons)).or_default().extend(pods);
    }
    let mut cards = Vec::new();
    for (reasons, pods) in pods_by_reasons {
        cards.push(unschedulable_card(&reasons, pods));
    }
    cards.sort_by_key(|card| Reverse(card.pods.len()));

    let new_nodes = plan.scale_up.iter().flat_map(|scale_up| &scale_up.nodes);
    let real_pods = new_nodes.flat_map(|node| &node.pods).filter(|pod| SimulatedOwner::of(pod).is_none());
    cards.push(schedulable_card("Getting a new node", real_pods.collect()));
    let waiting = plan.waiting.iter().map(|waiting| &waiting.pod);
    cards.push(schedulable_card("Have room on an existing or upcoming node", waiting.collect()));
    cards.retain(|card| !card.pods.is_empty());
    cards
}

fn schedulable_card<'a>(title: &str, pods: Vec<&'a ObjectKey>) -> PendingPods<'a> {
    PendingPods { title: title.into(), details: Vec::new(), pods }
}

fn unschedulable_card<'a>(reasons: &[SharedReason], pods: Vec<&'a ObjectKey>) -> PendingPods<'a> {
    let mut codes = Vec::new();
    let mut details = Vec::new();
    for SharedReason { code, message, node_groups } in reasons {
        let code = format!("{code:?}");
        if !codes.contains(&code) {
            codes.push(code);
        }
        if node_groups.is_empty() {
            details.push(message.clone());
        } else {
            details.push(format!("{}: {message}", some_of(node_groups, GROUPS_PER_LINE)));
        }
    }
    PendingPods { title: codes.join(", "), details, pods }
}

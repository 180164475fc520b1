//! The page's cards for pending pods: one for each set of pods that the plan treats alike.

use bellows_model::text::some_of;
use bellows_model::{ObjectKey, Plan, Str, UnschedulableReason};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// A line on a card names this many groups and counts the rest, since the cards are narrow.
const GROUPS_PER_LINE: usize = 4;

#[derive(Serialize)]
pub(super) struct PendingPods<'a> {
    title: String,
    /// Why the pods are unschedulable. Empty if they are not.
    details: Vec<String>,
    pods: Vec<&'a ObjectKey>,
}

/// A plan's `Reason`, with its fields in the order in which a card sorts them.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SortedReason<'a> {
    code: UnschedulableReason,
    message: &'a str,
    group: Option<&'a Str>,
}

/// The unschedulable pods come first, the largest set of them at the top.
pub(super) fn by_cause(plan: &Plan) -> Vec<PendingPods<'_>> {
    let mut pods_by_reasons: BTreeMap<BTreeSet<SortedReason>, Vec<&ObjectKey>> = BTreeMap::new();
    for entry in &plan.unschedulable {
        let reasons = entry.reasons.iter().map(|reason| SortedReason {
            code: reason.code,
            message: &reason.message,
            group: reason.node_group.as_ref(),
        });
        pods_by_reasons.entry(reasons.collect()).or_default().push(&entry.pod);
    }
    let mut cards = Vec::new();
    for (reasons, pods) in pods_by_reasons {
        cards.push(unschedulable_card(&Vec::from_iter(reasons), pods));
    }
    cards.sort_by_key(|card| Reverse(card.pods.len()));

    let new_nodes = plan.scale_up.iter().flat_map(|scale_up| &scale_up.nodes);
    cards.push(schedulable_card("Getting a new node", new_nodes.flat_map(|node| &node.pods).collect()));
    let waiting = plan.waiting.iter().map(|waiting| &waiting.pod);
    cards.push(schedulable_card("Fit an existing or upcoming node", waiting.collect()));
    cards.retain(|card| !card.pods.is_empty());
    cards
}

fn schedulable_card<'a>(title: &str, pods: Vec<&'a ObjectKey>) -> PendingPods<'a> {
    PendingPods { title: title.into(), details: Vec::new(), pods }
}

fn unschedulable_card<'a>(reasons: &[SortedReason], pods: Vec<&'a ObjectKey>) -> PendingPods<'a> {
    let mut codes: Vec<String> = reasons.iter().map(|reason| format!("{:?}", reason.code)).collect();
    codes.dedup();
    let mut details = Vec::new();
    for same_message in reasons.chunk_by(|a, b| a.message == b.message) {
        let message = same_message[0].message;
        let groups: Vec<&Str> = same_message.iter().filter_map(|reason| reason.group).collect();
        if groups.is_empty() {
            details.push(message.into());
        } else {
            details.push(format!("{}: {message}", some_of(&groups, GROUPS_PER_LINE)));
        }
    }
    PendingPods { title: codes.join(", "), details, pods }
}

//! Turns each part of a plan into the rows of a table. Similar pods and nodes share a row, so a large cluster's plan
//! stays readable.

use super::{price_sections, progress_sections, what_if_sections};
use bellows_explain::consolidation::describe_added;
use bellows_explain::maintenance::describe_why_due;
use bellows_explain::progress::format_time;
use bellows_model::text::hourly;
use bellows_model::{Hold, HoldReason, Kept, Plan, Reservation, SharedReason, Str, UnremovableReason};
use comfy_table::Color;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

/// A cell names this many pods, nodes or groups and counts the rest, so that a row fits a terminal's width.
const MAX_NAMES: usize = 3;

pub(super) struct Section {
    pub title: &'static str,
    /// The colour of the first column.
    pub colour: Color,
    pub header: &'static [&'static str],
    /// Not yet escaped for the terminal.
    pub rows: Vec<Vec<String>>,
}

/// In the order of printing, empty ones included.
pub(super) fn all(plan: &Plan) -> Vec<Section> {
    let mut sections = vec![
        scale_up(plan),
        waiting(plan),
        unschedulable(plan),
        reservations("Provisioning requests", &plan.provisioning_requests),
        reservations("Capacity buffers", &plan.capacity_buffers),
        scale_down(plan),
        replace(plan),
        due(plan),
        progress_sections::holds(plan),
        progress_sections::launches(plan),
        progress_sections::replacements(plan),
        progress_sections::disruptions(plan),
        kept(plan),
    ];
    if let Some(prices) = &plan.prices {
        sections.push(price_sections::blockers(prices));
    }
    if let Some(what_if) = &plan.what_if {
        sections.extend(what_if_sections::all(what_if));
    }
    sections
}

pub(super) fn some_of<T: Display>(names: &[T]) -> String {
    bellows_model::text::some_of(names, MAX_NAMES)
}

pub(super) fn list<T: Display>(names: impl IntoIterator<Item = T>) -> String {
    some_of(&Vec::from_iter(names))
}

/// No list in the result is empty, and each keeps the order of `items`.
pub(super) fn group_by<'a, T, K: Ord>(items: &'a [T], key: impl Fn(&'a T) -> K) -> BTreeMap<K, Vec<&'a T>> {
    let mut groups: BTreeMap<K, Vec<&T>> = BTreeMap::new();
    for item in items {
        groups.entry(key(item)).or_default().push(item);
    }
    groups
}

fn scale_up(plan: &Plan) -> Section {
    let mut rows = Vec::new();
    for entry in &plan.scale_up {
        let group = match &entry.create {
            Some(spec) => format!("{} (new, {})", entry.node_group, spec.machine_type),
            None => entry.node_group.to_string(),
        };
        let zones: BTreeSet<&str> = entry.nodes.iter().map(|node| node.zone.as_deref().unwrap_or("any")).collect();
        let pods = entry.nodes.iter().flat_map(|node| &node.pods);
        let mut purpose = list(pods);
        let sets: BTreeSet<_> = entry.nodes.iter().flat_map(|node| &node.atomic_sets).collect();
        if !sets.is_empty() {
            purpose += &format!("; all or nothing for {}", list(sets));
        }
        rows.push(vec![group, format!("+{}", entry.delta), list(zones), purpose]);
    }
    Section { title: "Scale up", colour: Color::Green, header: &["GROUP", "NODES", "ZONE", "FOR PODS"], rows }
}

fn waiting(plan: &Plan) -> Section {
    let mut rows = Vec::new();
    for (node, entries) in group_by(&plan.waiting, |entry| entry.node.as_deref()) {
        rows.push(vec![node.unwrap_or("(upcoming)").into(), list(entries.iter().map(|entry| &entry.pod))]);
    }
    Section { title: "Have room, and wait to be scheduled", colour: Color::Cyan, header: &["NODE", "PODS"], rows }
}

fn unschedulable(plan: &Plan) -> Section {
    // Equivalent pods share one allocation of reasons, so its address groups them without comparing messages.
    let by_reasons = group_by(&plan.unschedulable, |entry| entry.reasons.as_ptr());
    let mut pod_groups: Vec<_> = by_reasons.into_values().collect();
    pod_groups.sort_by_key(|entries| &entries[0].pod);
    let mut rows = Vec::new();
    for entries in pod_groups {
        let mut pods = list(entries.iter().map(|entry| &entry.pod));
        for reason in SharedReason::summarize(&entries[0].reasons) {
            rows.push(vec![pods, format!("{:?}", reason.code), some_of(&reason.node_groups), reason.message]);
            // Only the first of their rows names the pods.
            pods = String::new();
        }
    }
    Section { title: "Unschedulable", colour: Color::Red, header: &["PODS", "CODE", "GROUPS", "WHY"], rows }
}

fn reservations(title: &'static str, reservations: &[Reservation]) -> Section {
    let row = |entry: &Reservation| vec![entry.object.to_string(), format!("{:?}", entry.state), entry.message.clone()];
    let rows = reservations.iter().map(row).collect();
    Section { title, colour: Color::Cyan, header: &["NAME", "STATE", "ROOM"], rows }
}

fn scale_down(plan: &Plan) -> Section {
    let held = plan.held_nodes();
    let under_way: BTreeSet<&Str> = plan.disruptions.iter().map(|disruption| &disruption.node).collect();
    let mut rows = Vec::new();
    for removal in &plan.scale_down {
        let mut moves = list(removal.moves.iter().map(|pod_move| format!("{} to {}", pod_move.pod, pod_move.to)));
        if removal.moves.is_empty() {
            moves = "none".into();
        }
        if !removal.released_claims.is_empty() {
            moves += &format!("; releases {}", some_of(&removal.released_claims));
        }
        if let Some(set) = &removal.given_back_by {
            moves += &format!("; given back by {set}");
        }
        let when = match removal.not_before {
            _ if under_way.contains(&removal.node) => "under way".into(),
            _ if plan.removals_by_other.contains(&removal.node) => "under way, by the other autoscaler".into(),
            Some(time) => format_time(time),
            None if held.contains(&removal.node) => "held".into(),
            None => "now".into(),
        };
        rows.push(vec![removal.node.to_string(), removal.node_group.to_string(), when, moves]);
    }
    Section { title: "Scale down", colour: Color::Yellow, header: &["NODE", "GROUP", "WHEN", "MOVES"], rows }
}

fn replace(plan: &Plan) -> Section {
    let mut rows = Vec::new();
    for (number, entry) in (1..).zip(&plan.replace) {
        let is_own = |hold: &&Hold| hold.node.as_ref().is_some_and(|node| entry.remove.contains(node));
        let holds: BTreeSet<HoldReason> = plan.holds.iter().filter(is_own).map(|hold| hold.reason).collect();
        let when = match entry.id {
            Some(id) => format!("under way as {id}"),
            None if plan.disruptions.iter().any(|disruption| entry.remove.contains(&disruption.node)) => {
                "under way".into()
            }
            None if holds.is_empty() => "now".into(),
            None => format!("held: {}", list(holds.iter().map(|reason| format!("{reason:?}")))),
        };
        rows.push(vec![
            format!("{number}"),
            format!("{:?}", entry.reason),
            some_of(&entry.remove),
            describe_added(entry),
            entry.moves.len().to_string(),
            hourly(entry.saves_per_hour),
            when,
        ]);
    }
    let header = &["STEP", "REASON", "REMOVE", "LAUNCH", "EVICTIONS", "SAVES", "WHEN"];
    Section { title: "Replace", colour: Color::Yellow, header, rows }
}

/// Nodes share a row if only their names differ.
fn due(plan: &Plan) -> Section {
    let mut rows = Vec::new();
    for same in group_by(&plan.due, |due| (due.action, due.reason, &due.cause, due.deadline, &due.detail)).into_values()
    {
        let first = same[0];
        let nodes = list(same.iter().map(|due| &due.node));
        rows.push(vec![nodes, format!("{:?}", first.reason), format!("{:?}", first.action), describe_why_due(first)]);
    }
    Section { title: "Due", colour: Color::Magenta, header: &["NODES", "REASON", "ACTION", "WHY"], rows }
}

fn kept(plan: &Plan) -> Section {
    let mut rows = Vec::new();
    let mut by_code = group_by(&plan.kept, |kept| kept.code);
    // They have a section of their own.
    by_code.remove(&UnremovableReason::Replaced);
    for same_code in by_code.into_values() {
        // While only a few nodes have a code, each gets a row with its own message.
        if same_code.len() <= MAX_NAMES {
            rows.extend(same_code.iter().map(|&kept| kept_row(&[kept])));
        } else {
            rows.push(kept_row(&same_code));
        }
    }
    Section { title: "Kept", colour: Color::Blue, header: &["NODES", "CODE", "WHY"], rows }
}

fn kept_row(same_code: &[&Kept]) -> Vec<String> {
    let first = same_code[0];
    let mut why = first.message.clone();
    if same_code.iter().any(|other| other.message != first.message) {
        why = format!("for the first, {why}");
    }
    vec![list(same_code.iter().map(|kept| &kept.node)), format!("{:?}", first.code), why]
}

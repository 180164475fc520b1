//! The table's sections for what has to wait and what is under way.

use super::sections::{Section, group_by, list};
use bellows_explain::consolidation::describe_phase;
use bellows_explain::progress::{describe_launch_state, describe_wait, format_time};
use bellows_model::text::{count, hourly};
use bellows_model::{Hold, HoldReason, Plan, Str, Timestamp};
use comfy_table::Color;

/// Holds that differ only in their node or group and in their time share a row. Those on launches come first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct HoldRow<'a> {
    is_on_removal: bool,
    reason: HoldReason,
    message: &'a str,
    flag: Option<&'a Str>,
}

impl<'a> HoldRow<'a> {
    fn of(hold: &'a Hold) -> Self {
        Self {
            is_on_removal: hold.node.is_some(),
            reason: hold.reason,
            message: &hold.message,
            flag: hold.flag.as_ref(),
        }
    }
}

pub(super) fn holds(plan: &Plan) -> Section {
    let mut rows = Vec::new();
    for (row, holds) in group_by(&plan.holds, HoldRow::of) {
        rows.push(vec![
            list(holds.iter().map(|hold| what_waits(hold))),
            format!("{:?}", row.reason),
            time_range(holds.iter().filter_map(|hold| hold.until).collect()),
            row.flag.map(ToString::to_string).unwrap_or_default(),
            row.message.into(),
        ]);
    }
    Section { title: "Held", colour: Color::Yellow, header: &["NODES", "REASON", "UNTIL", "FLAG", "WHY"], rows }
}

pub(super) fn what_waits(hold: &Hold) -> String {
    match &hold.node {
        Some(node) => node.to_string(),
        None => format!("{} new in {}", hold.launches.unwrap_or(0), hold.node_group),
    }
}

/// One time, "EARLIEST to LATEST", or nothing.
pub(super) fn time_range(times: Vec<Timestamp>) -> String {
    let earliest = times.iter().min().copied().map(format_time).unwrap_or_default();
    let latest = times.iter().max().copied().map(format_time).unwrap_or_default();
    if earliest == latest { earliest } else { format!("{earliest} to {latest}") }
}

pub(super) fn launches(plan: &Plan) -> Section {
    let mut rows = Vec::new();
    for ((group, state), launches) in
        group_by(&plan.launches, |launch| (&launch.group, describe_launch_state(&launch.state)))
    {
        let ids = list(launches.iter().map(|launch| launch.id));
        let since = time_range(launches.iter().map(|launch| launch.since).collect());
        rows.push(vec![group.to_string(), ids, since, state]);
    }
    Section {
        title: "Launches under way",
        colour: Color::Green,
        header: &["GROUP", "LAUNCHES", "SINCE", "STATE"],
        rows,
    }
}

pub(super) fn replacements(plan: &Plan) -> Section {
    let mut rows = Vec::new();
    for replacement in &plan.replacements {
        rows.push(vec![
            replacement.id.to_string(),
            list(&replacement.remove),
            list(&replacement.launched),
            hourly(replacement.saves_per_hour),
            format!("{:?}", replacement.phase),
            format_time(replacement.since),
            describe_phase(replacement.phase).into(),
        ]);
    }
    let header = &["ID", "STILL TO GO", "LAUNCHED IN", "SAVES", "PHASE", "SINCE", "WAITING FOR"];
    Section { title: "Replacements under way", colour: Color::Yellow, header, rows }
}

pub(super) fn disruptions(plan: &Plan) -> Section {
    let mut rows = Vec::new();
    for disruption in &plan.disruptions {
        rows.push(vec![
            disruption.node.to_string(),
            disruption.id.to_string(),
            format!("{:?}", disruption.reason),
            format!("{:?}", disruption.phase),
            format_time(disruption.since),
            describe_wait(disruption).unwrap_or_default(),
        ]);
    }
    let header = &["NODE", "ID", "REASON", "PHASE", "SINCE", "WAITING FOR"];
    Section { title: "Removals under way", colour: Color::Yellow, header, rows }
}

/// "15 new nodes and 1 removal", or `None` if nothing is held.
pub(super) fn held_totals(plan: &Plan) -> Option<String> {
    let launches: usize = plan.holds.iter().filter_map(|hold| hold.launches).map(|launches| launches as usize).sum();
    // A node with several holds counts once.
    let removals = plan.held_nodes().len();
    match (launches, removals) {
        (0, 0) => None,
        (_, 0) => Some(count(launches, "new node")),
        (0, _) => Some(count(removals, "removal")),
        _ => Some(format!("{} and {}", count(launches, "new node"), count(removals, "removal"))),
    }
}

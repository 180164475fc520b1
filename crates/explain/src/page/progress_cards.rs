//! The page's cards for what has to wait and what is under way.

use crate::consolidation::{describe_replacement, describe_step};
use crate::maintenance::{describe_action, describe_why_due};
use crate::progress::{describe_disruption, describe_hold, describe_launch_state, describe_wait, format_time};
use bellows_model::text::count;
use bellows_model::{DisruptionStatus, Hold, Plan, ReplacementStatus, Str};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Serialize)]
pub(super) struct ProgressCard {
    title: String,
    lines: Vec<String>,
    /// The nodes or launches that it stands for, if the title does not name them.
    names: Vec<String>,
}

/// A shadow's one card.
pub(super) fn verdict(plan: &Plan) -> Vec<ProgressCard> {
    let Some(verdict) = &plan.verdict else { return Vec::new() };
    let title = format!("Since {}", format_time(verdict.since));
    vec![ProgressCard { title, lines: verdict.sentences(), names: Vec::new() }]
}

/// One card for each ProvisioningRequest and CapacityBuffer, with the ready nodes on which it has room.
pub(super) fn reservations(plan: &Plan) -> Vec<ProgressCard> {
    let cards = plan.reservations().map(|(owner, reservation)| ProgressCard {
        title: format!("{owner}: {:?}", reservation.state),
        lines: vec![reservation.message.clone()],
        names: reservation.ready.keys().map(ToString::to_string).collect(),
    });
    cards.collect()
}

/// One card for each entry of `replace`, with what holds it.
pub(super) fn steps(plan: &Plan) -> Vec<ProgressCard> {
    let mut cards = Vec::new();
    for (number, entry) in (1..).zip(&plan.replace) {
        let own_holds =
            plan.holds.iter().filter(|hold| hold.node.as_ref().is_some_and(|node| entry.remove.contains(node)));
        let holds: BTreeSet<String> = own_holds.map(describe_hold).collect();
        cards.push(ProgressCard {
            title: format!("Step {number}: {:?}", entry.reason),
            lines: std::iter::once(describe_step(entry)).chain(holds).collect(),
            names: Vec::new(),
        });
    }
    cards
}

/// One card for each set of due nodes that read the same.
pub(super) fn due(plan: &Plan) -> Vec<ProgressCard> {
    let mut nodes_by_text: BTreeMap<_, Vec<String>> = BTreeMap::new();
    for due in &plan.due {
        nodes_by_text.entry((due.action, due.reason, describe_why_due(due))).or_default().push(due.node.to_string());
    }
    let cards = nodes_by_text.into_iter().map(|((action, reason, why), nodes)| ProgressCard {
        title: format!("{reason:?}: {}", count(nodes.len(), "node")),
        lines: vec![why, describe_action(action).into()],
        names: nodes,
    });
    cards.collect()
}

pub(super) fn replacements(plan: &Plan) -> Vec<ProgressCard> {
    let card = |status: &ReplacementStatus| ProgressCard {
        title: match status.launched.as_slice() {
            [] => "No new nodes".into(),
            groups => format!("New nodes in {}", groups.join(", ")),
        },
        lines: vec![describe_replacement(status)],
        names: status.remove.iter().map(ToString::to_string).collect(),
    };
    plan.replacements.iter().map(card).collect()
}

/// One card for each hold on launches, and one for each set of nodes whose holds read the same.
pub(super) fn holds(plan: &Plan) -> Vec<ProgressCard> {
    let mut cards = Vec::new();
    let mut nodes_by_description: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for hold in &plan.holds {
        match &hold.node {
            Some(node) => nodes_by_description.entry(describe_hold(hold)).or_default().push(node.to_string()),
            None => cards.push(launch_hold(hold)),
        }
    }
    for (description, nodes) in nodes_by_description {
        let title = format!("Removal of {}", count(nodes.len(), "node"));
        cards.push(ProgressCard { title, lines: vec![description], names: nodes });
    }
    cards
}

fn launch_hold(hold: &Hold) -> ProgressCard {
    let nodes = count(hold.launches.unwrap_or(0) as usize, "node");
    let title = format!("Launch of {nodes} in {}", hold.node_group);
    ProgressCard { title, lines: vec![describe_hold(hold)], names: Vec::new() }
}

/// One card for each group and state.
pub(super) fn launches(plan: &Plan) -> Vec<ProgressCard> {
    let mut by_group: BTreeMap<&Str, BTreeMap<String, Vec<String>>> = BTreeMap::new();
    for launch in &plan.launches {
        let by_state = by_group.entry(&launch.group).or_default();
        by_state.entry(describe_launch_state(&launch.state)).or_default().push(launch.id.to_string());
    }
    let mut cards = Vec::new();
    for (group, by_state) in by_group {
        for (state, ids) in by_state {
            let title = format!("{} in {group}", count(ids.len(), "node"));
            cards.push(ProgressCard { title, lines: vec![state], names: ids });
        }
    }
    cards
}

pub(super) fn disruptions(plan: &Plan) -> Vec<ProgressCard> {
    let card = |disruption: &DisruptionStatus| ProgressCard {
        title: disruption.node.to_string(),
        lines: disruption_lines(disruption),
        names: Vec::new(),
    };
    plan.disruptions.iter().map(card).collect()
}

pub(super) fn disruption_lines(disruption: &DisruptionStatus) -> Vec<String> {
    let mut lines = vec![describe_disruption(disruption)];
    if let Some(wait) = describe_wait(disruption) {
        lines.push(format!("Waiting for {wait}"));
    }
    lines
}

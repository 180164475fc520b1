//! The table's sections that answer a what-if.

use super::sections::{Section, group_by, list};
use bellows_model::text::hourly;
use bellows_model::{StrandedPod, WhatIf, WhileNodesExist};
use comfy_table::Color;

pub(super) fn all(what_if: &WhatIf) -> Vec<Section> {
    let delayed = what_if.while_nodes_exist.iter().flat_map(WhileNodesExist::pods);
    vec![
        changes(what_if),
        difference(what_if),
        stranded_pods("Could not run", what_if.stranded_pods.iter()),
        stranded_pods("Could not run until the lost Nodes are deleted", delayed),
        stranded_volumes(what_if),
        left_out(what_if),
    ]
}

fn changes(what_if: &WhatIf) -> Section {
    let rows = what_if.changes.iter().map(|change| vec![change.clone()]).collect();
    Section { title: "What if", colour: Color::Reset, header: &[], rows }
}

fn difference(what_if: &WhatIf) -> Section {
    let mut rows = Vec::new();
    for group in &what_if.groups {
        let mark = if group.estimated { "~" } else { "" };
        rows.push(vec![
            group.node_group.as_deref().unwrap_or("(none)").to_owned(),
            format!("{:+}", group.nodes),
            format!("{:+}", group.bought),
            format!("{:+}", group.removed),
            group.lost.to_string(),
            group.price_per_hour.map_or("unknown".into(), |price| format!("{mark}{}", hourly(price))),
        ]);
    }
    let header = &["GROUP", "NODES", "ADDED", "REMOVED", "LOST", "PRICE"];
    Section { title: "Difference", colour: Color::Green, header, rows }
}

fn stranded_pods<'a>(title: &'static str, pods: impl Iterator<Item = &'a StrandedPod>) -> Section {
    let pods: Vec<StrandedPod> = pods.cloned().collect();
    let mut rows = Vec::new();
    for (why, same_message) in group_by(&pods, |stranded| &stranded.message) {
        rows.push(vec![list(same_message.iter().map(|stranded| &stranded.pod)), why.clone()]);
    }
    Section { title, colour: Color::Red, header: &["PODS", "WHY"], rows }
}

fn stranded_volumes(what_if: &WhatIf) -> Section {
    let mut rows = Vec::new();
    for stranded in &what_if.stranded_volumes {
        rows.push(vec![stranded.volume.to_string(), stranded.claim.to_string()]);
    }
    Section { title: "Stranded volumes", colour: Color::Red, header: &["VOLUME", "CLAIM"], rows }
}

fn left_out(what_if: &WhatIf) -> Section {
    let mut rows = Vec::new();
    for (why, same_message) in group_by(&what_if.left_out, |entry| &entry.message) {
        rows.push(vec![list(same_message.iter().map(|entry| &entry.object)), why.clone()]);
    }
    Section { title: "Left out", colour: Color::Red, header: &["OBJECTS", "WHY"], rows }
}

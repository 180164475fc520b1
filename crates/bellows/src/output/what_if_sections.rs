//! The table's sections that answer a what-if.

use super::sections::{Section, group_by, list};
use bellows_model::WhatIf;
use bellows_model::text::hourly;
use comfy_table::Color;

pub(super) fn all(what_if: &WhatIf) -> Vec<Section> {
    vec![changes(what_if), difference(what_if), stranded_pods(what_if), stranded_volumes(what_if)]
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

fn stranded_pods(what_if: &WhatIf) -> Section {
    let mut rows = Vec::new();
    for (why, same_message) in group_by(&what_if.stranded_pods, |stranded| &stranded.message) {
        rows.push(vec![list(same_message.iter().map(|stranded| &stranded.pod)), why.clone()]);
    }
    Section { title: "Could not run", colour: Color::Red, header: &["PODS", "WHY"], rows }
}

fn stranded_volumes(what_if: &WhatIf) -> Section {
    let mut rows = Vec::new();
    for stranded in &what_if.stranded_volumes {
        rows.push(vec![stranded.volume.to_string(), stranded.claim.to_string()]);
    }
    Section { title: "Stranded volumes", colour: Color::Red, header: &["VOLUME", "CLAIM"], rows }
}

//! The plan for a person: like things are folded into one row, so a large cluster stays readable.

use bellows_model::text::{count, hourly, printable};
use bellows_model::{Plan, Prices, Reason, WhatIf};
use comfy_table::{Attribute, Cell, Color, ContentArrangement, Table, presets};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, Write};

const MAX_NAMES: usize = 3;
const MAX_ROWS: usize = 40;

struct Section {
    title: &'static str,
    colour: Color,
    header: &'static [&'static str],
    rows: Vec<Vec<String>>,
}

pub(super) fn render(plan: &Plan, colour: bool, out: &mut impl Write) -> io::Result<()> {
    let sections = [scale_up(plan), waiting(plan), unschedulable(plan), scale_down(plan), kept(plan)];
    let additions = plan.prices.iter().map(blockers).chain(plan.what_if.iter().flat_map(what_if));
    for section in sections.into_iter().chain(additions).filter(|section| !section.rows.is_empty()) {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
        if !section.header.is_empty() {
            table.set_header(section.header.iter().map(|name| Cell::new(name).add_attribute(Attribute::Dim)));
        }
        for row in section.rows.iter().take(MAX_ROWS) {
            let cells = row.iter().map(|text| Cell::new(printable(text))).enumerate();
            table.add_row(cells.map(|(column, cell)| if column == 0 { cell.fg(section.colour) } else { cell }));
        }
        if !colour {
            table.force_no_tty();
        }
        table.column_iter_mut().for_each(|column| _ = column.set_padding((2, 0)));
        let (bold, plain) = if colour { ("\x1b[1m", "\x1b[0m") } else { ("", "") };
        writeln!(out, "{bold}{}{plain}\n{}", section.title, table.trim_fmt())?;
        if section.rows.len() > MAX_ROWS {
            writeln!(out, "  and {} more; --output json has them all", count(section.rows.len() - MAX_ROWS, "row"))?;
        }
        writeln!(out)?;
    }
    if !plan.delete_groups.is_empty() {
        writeln!(out, "Empty groups to delete: {}", printable(&some_of(&plan.delete_groups)))?;
    }
    for warning in &plan.warnings {
        writeln!(out, "Warning: {}", printable(warning))?;
    }
    writeln!(
        out,
        "{} to add, {} to remove, {} kept; {} waiting, {} unschedulable.",
        count(plan.scale_up.iter().map(|it| it.nodes.len()).sum(), "node"),
        plan.scale_down.len(),
        plan.kept.len(),
        count(plan.waiting.len(), "pod"),
        plan.unschedulable.len(),
    )?;
    if let Some(prices) = plan.prices.as_ref().filter(|_| !plan.scale_up.is_empty() || !plan.scale_down.is_empty()) {
        let (cost, saving) = (hourly(prices.scale_up_per_hour), hourly(prices.scale_down_per_hour));
        let unpriced = match prices.unpriced_groups.as_slice() {
            [] => String::new(),
            groups => format!(", leaving out {}, for want of a price", printable(&some_of(groups))),
        };
        writeln!(out, "The scale-up costs {cost} and the scale-down saves {saving}{unpriced}.")?;
    }
    plan.what_if.iter().try_for_each(|it| writeln!(out, "Against the plan for the cluster as it is: {}.", it.summary()))
}

fn some_of<T: Display>(names: &[T]) -> String {
    bellows_model::text::some_of(names, MAX_NAMES)
}

fn grouped<K: Ord, V>(pairs: impl Iterator<Item = (K, V)>) -> BTreeMap<K, Vec<V>> {
    let mut groups: BTreeMap<K, Vec<V>> = BTreeMap::new();
    pairs.for_each(|(key, value)| groups.entry(key).or_default().push(value));
    groups
}

fn scale_up(plan: &Plan) -> Section {
    let rows = plan.scale_up.iter().map(|entry| {
        let pods: Vec<_> = entry.nodes.iter().flat_map(|node| &node.pods).collect();
        let zones: Vec<_> =
            grouped(entry.nodes.iter().map(|node| (node.zone.as_deref().unwrap_or("any"), ()))).into_keys().collect();
        let new = entry.create.as_ref().map(|recipe| format!(" (new, {})", recipe.machine_type)).unwrap_or_default();
        vec![format!("{}{new}", entry.node_group), format!("+{}", entry.delta), some_of(&zones), some_of(&pods)]
    });
    Section {
        title: "Scale up",
        colour: Color::Green,
        header: &["GROUP", "NODES", "ZONE", "FOR PODS"],
        rows: rows.collect(),
    }
}

fn waiting(plan: &Plan) -> Section {
    let by_node = grouped(plan.waiting.iter().map(|entry| (entry.node.as_deref(), &entry.pod)));
    let rows = by_node.iter().map(|(node, pods)| vec![node.unwrap_or("(on its way)").into(), some_of(pods)]);
    Section { title: "Waiting", colour: Color::Cyan, header: &["NODE", "PODS"], rows: rows.collect() }
}

fn unschedulable(plan: &Plan) -> Section {
    // Like pods share their reasons.
    let mut alike: Vec<_> =
        grouped(plan.unschedulable.iter().map(|it| (it.reasons.as_ptr(), it))).into_values().collect();
    alike.sort_by_key(|pods| &pods[0].pod);
    let mut rows = Vec::new();
    for entries in alike {
        let mut pods = Some(some_of(&entries.iter().map(|entry| &entry.pod).collect::<Vec<_>>()));
        for (code, reasons) in grouped(entries[0].reasons.iter().map(|reason: &Reason| (reason.code, reason))) {
            let groups: Vec<_> = reasons.iter().filter_map(|reason| reason.node_group.as_ref()).collect();
            let why = example(reasons[0].node_group.as_deref(), reasons.iter().map(|it| it.message.as_str()));
            rows.push(vec![pods.take().unwrap_or_default(), format!("{code:?}"), some_of(&groups), why]);
        }
    }
    Section { title: "Unschedulable", colour: Color::Red, header: &["PODS", "CODE", "GROUPS", "WHY"], rows }
}

/// The first message, which is put down to `first` unless all are the same.
fn example<'a>(first: Option<&str>, mut messages: impl Iterator<Item = &'a str>) -> String {
    let message = messages.next().unwrap_or_default();
    match first.filter(|_| messages.any(|other| other != message)) {
        Some(name) => format!("{name}: {message}"),
        None => message.into(),
    }
}

fn scale_down(plan: &Plan) -> Section {
    let rows = plan.scale_down.iter().map(|entry| {
        let moves: Vec<String> = entry.moves.iter().map(|it| format!("{} to {}", it.pod, it.to)).collect();
        let mut what = if moves.is_empty() { "none".into() } else { some_of(&moves) };
        if !entry.released_claims.is_empty() {
            what += &format!("; releases {}", some_of(&entry.released_claims));
        }
        let when = entry.not_before.map_or("now".into(), |time| time.strftime("%FT%TZ").to_string());
        vec![entry.node.to_string(), entry.node_group.to_string(), when, what]
    });
    Section {
        title: "Scale down",
        colour: Color::Yellow,
        header: &["NODE", "GROUP", "WHEN", "MOVES"],
        rows: rows.collect(),
    }
}

fn kept(plan: &Plan) -> Section {
    let by_code = grouped(plan.kept.iter().map(|entry| (entry.code, entry)));
    // A few nodes of a kind each get their own words.
    let rows = by_code
        .values()
        .flat_map(|entries| entries.chunks(if entries.len() > MAX_NAMES { entries.len() } else { 1 }))
        .map(|entries| {
            let nodes: Vec<_> = entries.iter().map(|entry| &entry.node).collect();
            let why = example(Some(&entries[0].node), entries.iter().map(|entry| entry.message.as_str()));
            vec![some_of(&nodes), format!("{:?}", entries[0].code), why]
        });
    Section { title: "Kept", colour: Color::Blue, header: &["NODES", "CODE", "WHY"], rows: rows.collect() }
}

fn blockers(prices: &Prices) -> Section {
    let rows = prices
        .blockers
        .iter()
        .map(|it| vec![hourly(it.price_per_hour), format!("{:?}", it.code), it.blocker.clone(), some_of(&it.nodes)]);
    Section {
        title: "What keeps idle nodes",
        colour: Color::Magenta,
        header: &["COST", "CODE", "BLOCKER", "NODES"],
        rows: rows.collect(),
    }
}

fn what_if(report: &WhatIf) -> [Section; 4] {
    let changes = report.changes.iter().map(|change| vec![change.clone()]);
    let groups = report.groups.iter().map(|it| {
        let price = it.price_per_hour.map_or("unknown".into(), hourly);
        let name = it.node_group.as_deref().unwrap_or("(none)").to_owned();
        vec![
            name,
            format!("{:+}", it.nodes),
            format!("{:+}", it.bought),
            format!("{:+}", it.removed),
            it.lost.to_string(),
            price,
        ]
    });
    let pods = grouped(report.stranded_pods.iter().map(|it| (&it.message, &it.pod)));
    let pods = pods.into_iter().map(|(why, pods)| vec![some_of(&pods), why.clone()]);
    let volumes = report.stranded_volumes.iter().map(|it| vec![it.volume.to_string(), it.claim.to_string()]);
    [
        Section { title: "What if", colour: Color::Reset, header: &[], rows: changes.collect() },
        Section {
            title: "Difference",
            colour: Color::Green,
            header: &["GROUP", "NODES", "BOUGHT", "REMOVED", "LOST", "PRICE"],
            rows: groups.collect(),
        },
        Section { title: "Could not run", colour: Color::Red, header: &["PODS", "WHY"], rows: pods.collect() },
        Section {
            title: "Stranded volumes",
            colour: Color::Red,
            header: &["VOLUME", "CLAIM"],
            rows: volumes.collect(),
        },
    ]
}

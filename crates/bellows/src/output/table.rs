//! The plan for a person: like things are folded into one row, so a large cluster stays readable.

use bellows_model::text::{count, printable};
use bellows_model::{Plan, Reason};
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
    for section in sections.into_iter().filter(|section| !section.rows.is_empty()) {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
        table.set_header(section.header.iter().map(|name| Cell::new(name).add_attribute(Attribute::Dim)));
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
    )
}

/// "a, b, c and 4 more".
fn some_of<T: Display>(names: &[T]) -> String {
    let shown: Vec<String> = names.iter().take(MAX_NAMES).map(ToString::to_string).collect();
    let rest = if names.len() > MAX_NAMES { format!(" and {} more", names.len() - MAX_NAMES) } else { String::new() };
    shown.join(", ") + &rest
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

//! Prints a plan for a terminal: its sections as tables, then its warnings and totals.

use super::price_sections;
use super::progress_sections::held_totals;
use super::sections::{self, Section, some_of};
use bellows_model::text::{count, printable};
use bellows_model::{Plan, UnremovableReason};
use comfy_table::{Attribute, Cell, ContentArrangement, Table, presets};
use std::io::{self, Write};

/// A section shows this many rows, about one screen, and counts the rest.
const MAX_ROWS: usize = 40;

pub(super) fn render(plan: &Plan, use_colour: bool, out: &mut impl Write) -> io::Result<()> {
    for section in sections::all(plan) {
        if !section.rows.is_empty() {
            write_section(&section, use_colour, out)?;
        }
    }
    if !plan.delete_groups.is_empty() {
        writeln!(out, "Empty groups to delete: {}", printable(&some_of(&plan.delete_groups)))?;
    }
    for warning in &plan.warnings {
        writeln!(out, "Warning: {}", printable(warning))?;
    }
    write_totals(plan, out)?;
    if let Some(held) = held_totals(plan) {
        writeln!(out, "Held for now: {held}.")?;
    }
    if let Some(prices) = &plan.prices {
        for line in price_sections::totals(plan, prices) {
            writeln!(out, "{}", printable(&line))?;
        }
    }
    if let Some(what_if) = &plan.what_if {
        writeln!(out, "Against the plan for the cluster as it is: {}.", what_if.summary())?;
    }
    Ok(())
}

/// Every cell is escaped here, so no name from the cluster can send control sequences to the terminal.
fn write_section(section: &Section, use_colour: bool, out: &mut impl Write) -> io::Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
    if !section.header.is_empty() {
        table.set_header(section.header.iter().map(|name| Cell::new(name).add_attribute(Attribute::Dim)));
    }
    for row in section.rows.iter().take(MAX_ROWS) {
        table.add_row(row.iter().enumerate().map(|(column, text)| {
            let cell = Cell::new(printable(text));
            if column == 0 { cell.fg(section.colour) } else { cell }
        }));
    }
    for column in table.column_iter_mut() {
        column.set_padding((2, 0));
    }
    if use_colour {
        writeln!(out, "\x1b[1m{}\x1b[0m", section.title)?;
    } else {
        table.force_no_tty();
        writeln!(out, "{}", section.title)?;
    }
    writeln!(out, "{}", table.trim_fmt())?;
    if section.rows.len() > MAX_ROWS {
        writeln!(out, "  and {} more; --output json has them all", count(section.rows.len() - MAX_ROWS, "row"))?;
    }
    writeln!(out)
}

fn write_totals(plan: &Plan, out: &mut impl Write) -> io::Result<()> {
    writeln!(
        out,
        "{} to add, {} to remove, {} kept; {} waiting{}, {} unschedulable.",
        count(plan.scale_up.iter().map(|scale_up| scale_up.nodes.len()).sum(), "node"),
        plan.scale_down.len(),
        plan.kept.iter().filter(|kept| kept.code != UnremovableReason::Replaced).count(),
        count(plan.waiting.len(), "pod"),
        if plan.waiting.is_empty() { "" } else { " with room" },
        plan.unschedulable.len(),
    )
}

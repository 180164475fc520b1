//! Prints a plan for a terminal: its sections as tables, then its warnings and totals.

use super::price_sections;
use super::progress_sections::held_totals;
use super::sections::{self, Section, some_of};
use bellows_explain::GroupNames;
use bellows_model::text::{count, printable};
use bellows_model::{Plan, UnremovableReason};
use comfy_table::{Attribute, Cell, ColumnConstraint, ContentArrangement, Table, Width, presets};
use std::io::{self, Write};

/// A section shows this many rows, about one screen, and counts the rest.
pub(super) const MAX_ROWS: usize = 40;
/// Where there is neither a terminal nor `COLUMNS`, as in a pod's log.
const DEFAULT_WIDTH: u16 = 140;
const COLUMN_GAP: u16 = 2;

pub(super) fn render(plan: &Plan, names: &GroupNames, use_colour: bool, out: &mut impl Write) -> io::Result<()> {
    for section in sections::all(plan) {
        if !section.rows.is_empty() {
            write_section(&section, names, use_colour, out)?;
        }
    }
    if !plan.delete_groups.is_empty() {
        writeln!(out, "Empty groups to delete: {}", printable(&some_of(&plan.delete_groups)))?;
    }
    for warning in &plan.warnings {
        writeln!(out, "Warning: {}", printable(&names.shorten(warning)))?;
    }
    write_totals(plan, out)?;
    if let Some(held) = held_totals(plan) {
        writeln!(out, "Held for now: {held}.")?;
    }
    if let Some(prices) = &plan.prices {
        for line in price_sections::totals(plan, prices) {
            writeln!(out, "{}", printable(&names.shorten(&line)))?;
        }
    }
    if let Some(what_if) = &plan.what_if {
        writeln!(out, "Against the plan for the cluster as it is: {}.", what_if.summary())?;
    }
    Ok(())
}

/// Every cell is escaped here, so no name from the cluster can send control sequences to the terminal.
fn write_section(section: &Section, names: &GroupNames, use_colour: bool, out: &mut impl Write) -> io::Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
    if !section.header.is_empty() {
        table.set_header(section.header.iter().map(|name| Cell::new(name).add_attribute(Attribute::Dim)));
    }
    for row in section.rows.iter().take(MAX_ROWS) {
        table.add_row(row.iter().enumerate().map(|(column, text)| {
            let cell = Cell::new(printable(&names.shorten(text)));
            if column == 0 { cell.fg(section.colour) } else { cell }
        }));
    }
    wrap_between_words(&mut table);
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

/// A name is never broken, so that it can be searched for and copied. A row of long names may therefore be too wide.
pub(super) fn wrap_between_words(table: &mut Table) {
    let from_environment = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    let width = table.width().or(from_environment).filter(|width| *width > 0);
    table.set_width(width.unwrap_or(DEFAULT_WIDTH));
    let mut constraints = Vec::new();
    for column in 0..table.column_count() {
        let cells = table.header().into_iter().chain(table.row_iter()).filter_map(|row| row.cell_iter().nth(column));
        let longest_word = |cell: &Cell| cell.content().split(' ').map(|word| word.chars().count()).max();
        let longest = u16::try_from(cells.filter_map(longest_word).max().unwrap_or(0)).unwrap_or(u16::MAX);
        constraints.push(ColumnConstraint::LowerBoundary(Width::Fixed(longest.saturating_add(COLUMN_GAP))));
    }
    table.set_constraints(constraints);
    for column in table.column_iter_mut() {
        column.set_padding((COLUMN_GAP, 0));
    }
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

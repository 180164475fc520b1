//! Prints a backtest for a terminal: its limits first, so that the figures and the verdict are what stays on the screen.

use super::table::{MAX_ROWS, wrap_between_words};
use bellows_backtest::Report;
use bellows_explain::progress::format_time;
use bellows_model::text::printable;
use comfy_table::{ContentArrangement, Table, presets};
use std::io::{self, Write};

pub(super) fn render(report: &Report, out: &mut impl Write) -> io::Result<()> {
    write_list("What a replay cannot know", &report.limits, out)?;
    write_list("About this recording", &report.warnings, out)?;
    let incidents =
        report.storage_incidents.iter().map(|incident| format!("{} {}", format_time(incident.at), incident.message));
    write_list("Storage incidents in the recording", &incidents.collect::<Vec<_>>(), out)?;

    let flags = &report.simulated.flags;
    let flags = if flags.is_empty() { "the default flags".into() } else { flags.join(" ") };
    writeln!(out, "From {} to {}, under {}", format_time(report.from), format_time(report.to), printable(&flags))?;
    let header = std::iter::once("").chain(report.columns()).map(String::from).collect();
    let rows = report.rows().into_iter().map(|row| [vec![row.name.to_owned()], row.cells].concat());
    write_rows(std::iter::once(header).chain(rows), out)?;
    for simulated in report.simulations() {
        writeln!(out, "{}", printable(&report.verdict(simulated)))?;
    }
    Ok(())
}

fn write_list(title: &str, items: &[impl ToString], out: &mut impl Write) -> io::Result<()> {
    if items.is_empty() {
        return Ok(());
    }
    writeln!(out, "{title}")?;
    let mut lines: Vec<String> = items.iter().take(MAX_ROWS).map(ToString::to_string).collect();
    if items.len() > MAX_ROWS {
        lines.push(format!("and {} more; --output json has them all", items.len() - MAX_ROWS));
    }
    write_rows(lines.into_iter().map(|line| vec!["-".into(), line]), out)
}

fn write_rows(rows: impl Iterator<Item = Vec<String>>, out: &mut impl Write) -> io::Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
    for row in rows {
        table.add_row(row.iter().map(|text| printable(text)));
    }
    wrap_between_words(&mut table);
    writeln!(out, "{}\n", table.trim_fmt())
}

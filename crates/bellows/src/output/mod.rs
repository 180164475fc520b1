//! Prints plans. Standard output holds nothing else.

mod backtest;
mod change_lines;
mod price_sections;
mod progress_sections;
mod sections;
mod series;
mod table;
mod what_if_sections;

pub use series::PlanSeries;

use crate::failure::Failure;
use bellows_explain::{ExplainInput, GroupNames, consolidation};
use bellows_model::Plan;
use bellows_plan::PlanningInput;
use std::io::{self, BufWriter, ErrorKind, Write};

/// Standard output is line-buffered by itself, and a large cluster's plan has many lines.
const BUFFER_BYTES: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[value(alias = "wide")]
    Table,
    Json,
    Yaml,
    Html,
    Dot,
}

impl Format {
    /// Whether the output can hold only one plan, so that it does not suit a live dry run's series.
    pub fn is_single_document(self) -> bool {
        matches!(self, Self::Html | Self::Dot)
    }
}

/// Prints a single plan. A table or page ends with what `--consolidate` would save, unless it is of a what-if.
pub fn print(plan: &Plan, input: &ExplainInput, format: Format) -> Result<(), Failure> {
    let preview = || plan.what_if.is_none().then(|| consolidation::preview(input, plan)).flatten();
    write_stdout(|out| match format {
        Format::Table => {
            render(plan, &input.world, format, out)?;
            // In a large cluster the preview takes seconds, which the rest need not wait for.
            out.flush()?;
            preview().map_or(Ok(()), |preview| writeln!(out, "{preview}"))
        }
        Format::Html => bellows_explain::page::write_with_preview(plan, &input.world, preview().as_deref(), out),
        Format::Json | Format::Yaml | Format::Dot => render(plan, &input.world, format, out),
    })
}

pub fn print_backtest(report: &bellows_backtest::Report, format: Format) -> Result<(), Failure> {
    write_stdout(|out| match format {
        Format::Json => json(report, out),
        Format::Yaml => yaml(report, out),
        Format::Html => bellows_backtest::page::write(report, out),
        Format::Table | Format::Dot => backtest::render(report, out),
    })
}

pub fn print_text(text: &str) -> Result<(), Failure> {
    write_stdout(|out| out.write_all(text.as_bytes()))
}

fn render(plan: &Plan, input: &PlanningInput, format: Format, out: &mut impl Write) -> io::Result<()> {
    match format {
        Format::Table => {
            let names = GroupNames::new(&input.fleet.groups);
            table::render(plan, &names, crate::logging::wants_colour(&io::stdout()), out)
        }
        Format::Json => json(plan, out),
        Format::Yaml => yaml(plan, out),
        Format::Html => bellows_explain::page::write(plan, input, out),
        Format::Dot => bellows_explain::dot::write(plan, out),
    }
}

pub fn json(value: &impl serde::Serialize, out: &mut impl Write) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}

pub fn yaml(value: &impl serde::Serialize, out: &mut impl Write) -> io::Result<()> {
    out.write_all(serde_saphyr::to_string(value).map_err(io::Error::other)?.as_bytes())
}

pub fn write_stdout(write: impl FnOnce(&mut BufWriter<io::StdoutLock>) -> io::Result<()>) -> Result<(), Failure> {
    let mut out = BufWriter::with_capacity(BUFFER_BYTES, io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        // The reader, such as `head`, has all that it wants.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => std::process::exit(0),
        outcome => outcome.map_err(|error| Failure::Other(format!("cannot write to standard output: {error}"))),
    }
}

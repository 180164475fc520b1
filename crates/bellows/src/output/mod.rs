//! Prints plans. Standard output holds nothing else.

mod table;

use crate::failure::Failure;
use bellows_model::Plan;
use std::io::{self, BufWriter, ErrorKind, Write};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
    Yaml,
}

pub fn print(plan: &Plan, format: Format) -> Result<(), Failure> {
    write_out(|out| render(plan, format, out))
}

pub fn print_text(text: &str) -> Result<(), Failure> {
    write_out(|out| out.write_all(text.as_bytes()))
}

/// Prints one plan of a series, in a form that a reader can split again.
pub fn print_next(plan: &Plan, format: Format) -> Result<(), Failure> {
    write_out(|out| match format {
        Format::Json => writeln!(out, "{}", serde_json::to_string(plan)?),
        Format::Yaml => writeln!(out, "---").and_then(|()| render(plan, format, out)),
        Format::Table => writeln!(out, "\n=== {} ===", jiff::Timestamp::now().strftime("%FT%TZ"))
            .and_then(|()| render(plan, format, out)),
    })
}

fn render(plan: &Plan, format: Format, out: &mut impl Write) -> io::Result<()> {
    match format {
        Format::Table => table::render(plan, crate::logging::wants_colour(&io::stdout()), out),
        Format::Json => {
            serde_json::to_writer_pretty(&mut *out, plan).map_err(io::Error::from).and_then(|()| writeln!(out))
        }
        Format::Yaml => out.write_all(serde_saphyr::to_string(plan).map_err(io::Error::other)?.as_bytes()),
    }
}

fn write_out(write: impl FnOnce(&mut BufWriter<io::StdoutLock>) -> io::Result<()>) -> Result<(), Failure> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        // The reader, such as `head`, has all that it wants.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => std::process::exit(0),
        outcome => outcome.map_err(|error| Failure::Other(format!("cannot write the plan: {error}"))),
    }
}

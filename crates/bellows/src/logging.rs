use crate::flags::Flags;
use std::io::IsTerminal;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;

/// Logs to standard error. `RUST_LOG` outranks `--v`.
pub fn init(flags: &Flags) {
    // Upstream's chart passes --v=4, so that must still be quiet enough to leave on.
    let level = match flags.verbosity {
        ..=4 => "info",
        5 => "debug",
        6.. => "trace",
    };
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(format!("warn,bellows={level}")));
    // kube logs whole response bodies, and a pod's spec can hold secrets.
    let no_bodies = filter_fn(|event| !event.target().starts_with("kube_client"));
    let text = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .with_ansi(wants_colour(&std::io::stderr()));
    tracing_subscriber::registry().with(filter).with(text.with_filter(no_bodies)).init();
}

pub fn wants_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

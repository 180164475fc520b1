//! Sets up the log, which goes to standard error.

use crate::flags::LogFormat;
use std::io::IsTerminal;
use tracing::{Level, Metadata};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;

/// These libraries log whole requests and responses, which can hold secrets. Not even `RUST_LOG` turns them on.
const SILENCED_TARGETS: [&str; 5] = ["kube_client", "h2", "hyper", "tonic", "rustls"];

/// `RUST_LOG` takes precedence over `--v`.
pub fn init(verbosity: u8, format: LogFormat) {
    // Upstream's chart passes --v=4, so that must still be quiet enough to leave on.
    let level = match verbosity {
        ..=4 => "info",
        5 => "debug",
        6.. => "trace",
    };
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(format!("warn,bellows={level}")));
    let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let layer = match format {
        LogFormat::Text => layer.with_ansi(wants_colour(&std::io::stderr())).boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(filter).with(layer.with_filter(filter_fn(is_safe_to_log))).init();
}

fn is_safe_to_log(event: &Metadata<'_>) -> bool {
    // The AWS SDK's details include requests and responses too, but its warnings and errors are worth keeping.
    let is_aws_detail = event.target().starts_with("aws_") && *event.level() > Level::WARN;
    !is_aws_detail && !SILENCED_TARGETS.iter().any(|target| event.target().starts_with(target))
}

pub fn wants_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

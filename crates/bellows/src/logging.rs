use crate::flags::LogFormat;
use std::io::IsTerminal;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;

/// Logs to standard error. `RUST_LOG` outranks `--v`.
pub fn init(verbosity: u8, format: LogFormat) {
    // Upstream's chart passes --v=4, so that must still be quiet enough to leave on.
    let level = match verbosity {
        ..=4 => "info",
        5 => "debug",
        6.. => "trace",
    };
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(format!("warn,bellows={level}")));
    // These log whole requests and answers, which can hold secrets.
    let no_bodies = filter_fn(|event| {
        let is_aws = event.target().starts_with("aws_") && *event.level() > tracing::Level::WARN;
        !is_aws && !["kube_client", "h2", "hyper", "tonic", "rustls"].iter().any(|it| event.target().starts_with(it))
    });
    let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let layer = match format {
        LogFormat::Text => layer.with_ansi(wants_colour(&std::io::stderr())).boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(filter).with(layer.with_filter(no_bodies)).init();
}

pub fn wants_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

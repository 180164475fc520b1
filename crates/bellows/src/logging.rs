//! Sets up the log, which goes to standard error.

use crate::flags::LogFormat;
use std::io::IsTerminal;
use tracing::{Level, Metadata, Subscriber};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::{FilterExt, filter_fn};
use tracing_subscriber::fmt::MakeWriter;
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
    subscriber(filter, format, wants_colour(&std::io::stderr()), std::io::stderr).init();
}

fn subscriber(
    level_filter: EnvFilter,
    format: LogFormat,
    use_colour: bool,
    writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static,
) -> impl Subscriber + Send + Sync {
    let layer = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false);
    let layer = match format {
        LogFormat::Text => layer.with_ansi(use_colour).boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    let filter = level_filter.or(filter_fn(is_own_span)).and(filter_fn(is_safe_to_log));
    tracing_subscriber::registry().with(layer.with_filter(filter))
}

/// Bellows' spans are kept at any level, so that a warning names its round, launch or disruption under
/// `RUST_LOG=warn` too.
fn is_own_span(metadata: &Metadata<'_>) -> bool {
    metadata.is_span() && metadata.target().starts_with("bellows")
}

fn is_safe_to_log(event: &Metadata<'_>) -> bool {
    // The AWS SDK's details include requests and responses too, but its warnings and errors are worth keeping.
    let is_aws_detail = event.target().starts_with("aws_") && *event.level() > Level::WARN;
    !is_aws_detail && !SILENCED_TARGETS.iter().any(|target| event.target().starts_with(target))
}

pub fn wants_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use bellows_model::{DisruptionId, LaunchId};
    use serde_json::{Value, json};

    /// Logs one warning within a round, a launch and a disruption, and two events that must not show.
    fn log_of(filter: &str, format: LogFormat) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        let subscriber = subscriber(EnvFilter::new(filter), format, false, file.reopen().unwrap());
        tracing::subscriber::with_default(subscriber, || {
            let _round = tracing::info_span!("round", id = 7).entered();
            let _launch = tracing::info_span!("launch", id = %LaunchId(8)).entered();
            let _disruption = tracing::info_span!("disruption", id = %DisruptionId(9)).entered();
            tracing::warn!("something happened");
            tracing::debug!("a detail");
            tracing::error!(target: "kube_client::client", "a response body");
        });
        std::fs::read_to_string(file.path()).unwrap()
    }

    #[test]
    fn both_formats_name_the_round_the_launch_and_the_disruption_at_any_level() {
        for filter in ["warn,bellows=info", "warn"] {
            let text = log_of(filter, LogFormat::Text);
            let expected = "WARN round{id=7}:launch{id=launch-8}:disruption{id=disruption-9}: something happened\n";
            assert!(text.ends_with(expected) && text.lines().count() == 1, "{filter}: {text}");

            let event: Value = serde_json::from_str(&log_of(filter, LogFormat::Json)).unwrap();
            let spans = json!([
                {"name": "round", "id": 7},
                {"name": "launch", "id": "launch-8"},
                {"name": "disruption", "id": "disruption-9"},
            ]);
            assert_eq!(event["spans"], spans, "{filter}");
            assert_eq!(event["message"], "something happened");
        }
    }
}

//! The planning flags, which are saved with a snapshot. None of them names a file, an address or a credential.

use super::{Flags, headings, with_flags};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};

/// Every flag under these headings is a planning flag.
const PLANNING_HEADINGS: [&str; 6] = [
    headings::SCALE_UP,
    headings::SCALE_DOWN,
    headings::CONSOLIDATION,
    headings::MAINTENANCE,
    headings::HOLDS,
    headings::WORKLOADS,
];
/// The planning flags under other headings.
const OTHER_PLANNING_FLAGS: [&str; 3] =
    ["namespace", "node-autoprovisioning-enabled", "max-autoprovisioned-node-group-count"];

fn command() -> Command {
    with_flags(Command::new("bellows")).no_binary_name(true)
}

/// The flag's name, if it is a planning flag.
fn planning_flag_name(flag: &Arg) -> Option<&str> {
    let name = flag.get_long()?;
    let has_planning_heading = flag.get_help_heading().is_some_and(|heading| PLANNING_HEADINGS.contains(&heading));
    (has_planning_heading || OTHER_PLANNING_FLAGS.contains(&name)).then_some(name)
}

/// `--name` of `--name=value`.
fn flag_of(arg: &str) -> &str {
    arg.split_once('=').map_or(arg, |(flag, _value)| flag)
}

/// The planning flags that the command line gave, each as `--name=value`.
pub(super) fn planning_args(matches: &ArgMatches) -> Vec<String> {
    let mut args = Vec::new();
    for flag in command().get_arguments() {
        let Some(name) = planning_flag_name(flag) else { continue };
        let id = flag.get_id().as_str();
        if matches.value_source(id) != Some(ValueSource::CommandLine) {
            continue;
        }
        for value in matches.get_raw(id).into_iter().flatten() {
            args.push(format!("--{name}={}", value.to_string_lossy()));
        }
    }
    args
}

impl Flags {
    /// The planning flags of a snapshot, with this command line's in place of those of the same name.
    pub fn over_saved(&self, saved_args: &[String]) -> Result<Self, String> {
        let command = command();
        let planning_flags: Vec<&str> = command.get_arguments().filter_map(planning_flag_name).collect();
        let mut args = Vec::new();
        for saved in saved_args {
            let flag = flag_of(saved);
            // A snapshot may come from someone else, and must not be able to set `--kubeconfig` or the like.
            if !flag.strip_prefix("--").is_some_and(|name| planning_flags.contains(&name)) {
                return Err(format!("it was saved with {flag}, which this release does not know as a planning flag"));
            }
            let is_overridden = self.planning_args.iter().any(|given| flag_of(given) == flag);
            if !is_overridden {
                args.push(saved.as_str());
            }
        }
        args.extend(self.planning_args.iter().map(String::as_str));
        // The parser requires a provider or a snapshot. This one is never read.
        args.push("--snapshot=-");
        let flags = command.try_get_matches_from(args).and_then(|matches| Self::from_matches(&matches));
        flags.map_err(|error| {
            // The lines after the first are clap's usage text, which does not apply to a file.
            let message = error.to_string();
            format!("its flags: {}", message.lines().next().unwrap_or_default().trim_start_matches("error: "))
        })
    }
}

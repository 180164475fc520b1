//! The planning flags, which are saved with a snapshot or a recording. None of them names a file, an address or a credential.

use super::scheduler::SAVED_PROFILES;
use super::{Flags, go_style, headings, with_flags};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};
use std::ffi::OsString;

/// Every flag under these headings is a planning flag.
const PLANNING_HEADINGS: [&str; 7] = [
    headings::SCALE_UP,
    headings::SCALE_DOWN,
    headings::CONSOLIDATION,
    headings::MAINTENANCE,
    headings::HOLDS,
    headings::WORKLOADS,
    headings::BATCH,
];
/// The planning flags under other headings.
const OTHER_PLANNING_FLAGS: [&str; 5] = [
    SAVED_PROFILES,
    "namespace",
    "scan-interval",
    "node-autoprovisioning-enabled",
    "max-autoprovisioned-node-group-count",
];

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

pub(super) fn is_planning_flag(name: &str) -> bool {
    command().get_arguments().any(|flag| planning_flag_name(flag) == Some(name))
}

fn is_planning_arg(arg: &str) -> bool {
    flag_of(arg).strip_prefix("--").is_some_and(is_planning_flag)
}

/// Reads planning flags that are separated by spaces, and returns each as `--name=value`.
pub(super) fn parse_planning_args(text: &str) -> Result<Vec<String>, String> {
    let args = go_style::normalize(&command(), text.split_whitespace().map(OsString::from));
    let args: Vec<String> = args.iter().map(|arg| arg.to_string_lossy().into_owned()).collect();
    let flags = parse(&args)?;
    let other_flag = args.iter().find(|arg| arg.starts_with("--") && !is_planning_arg(arg));
    match other_flag.or(flags.positional_args.first()) {
        Some(other) => Err(format!("{} is no scaling flag, so it cannot differ between replays", flag_of(other))),
        None if flags.planning_args.is_empty() => Err("it names no flag".into()),
        None => Ok(flags.planning_args),
    }
}

fn parse(args: &[String]) -> Result<Flags, String> {
    // The parser requires a provider or a snapshot. This one is never read.
    let args = std::iter::once("--snapshot=-").chain(args.iter().map(String::as_str));
    let flags = command().try_get_matches_from(args).and_then(|matches| Flags::from_matches(&matches));
    let flags = flags.map_err(|error| {
        // The lines after the first are clap's usage text, which is for a whole command line.
        error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: ").to_owned()
    })?;
    flags.validate_planning()?;
    Ok(flags)
}

/// `overrides` take the place of those of `base` that have the same name.
fn parse_over(base: &[String], overrides: &[String]) -> Result<Flags, String> {
    let is_overridden = |arg: &String| overrides.iter().any(|given| flag_of(given) == flag_of(arg));
    let args: Vec<String> = base.iter().filter(|arg| !is_overridden(arg)).chain(overrides).cloned().collect();
    parse(&args)
}

impl Flags {
    /// The planning flags of a snapshot or a recording, with this command line's laid over them.
    pub fn over_saved(&self, saved_args: &[String]) -> Result<Self, String> {
        // Releases that ignored this flag saved its path.
        let mut saved_args = saved_args.to_vec();
        saved_args.retain(|saved| flag_of(saved) != "--scheduler-config-file");
        // The file may come from someone else, and must not be able to set `--kubeconfig` or the like.
        if let Some(other) = saved_args.iter().find(|saved| !is_planning_arg(saved)) {
            let flag = flag_of(other);
            return Err(format!("it was saved with {flag}, which this release does not know as a planning flag"));
        }
        parse_over(&saved_args, &self.planning_args).map_err(|cause| format!("its flags: {cause}"))
    }

    /// These planning flags, with `args` laid over them.
    pub fn with_planning_args(&self, args: &[String]) -> Result<Self, String> {
        parse_over(&self.planning_args, args)
    }
}

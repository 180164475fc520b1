//! The subcommand `backtest`. It takes the controller's flags, and replays a recording under those that plan.

use super::{Flags, POSITIONAL_ARGS, planning, with_flags};
use crate::output::Format;
use clap::builder::Resettable;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};
use std::path::PathBuf;

pub(super) const BACKTEST: &str = "backtest";
const COMPARE: &str = "compare";
const REPLAYS: &str = "replays";
/// Besides the planning flags.
const USED_FLAGS: [&str; 8] =
    ["scheduler-config-file", COMPARE, REPLAYS, "config", "output", "v", "logging-format", "interruption-queue"];
const SHOWN_FLAGS: [&str; 5] = ["config", "output", "consolidate", "expander", "scale-down-unneeded-time"];

pub struct BacktestArgs {
    pub recording: PathBuf,
    /// Each `--compare`, as it was typed and as planning flags.
    pub compared: Vec<(String, Vec<String>)>,
    pub replays: Option<u32>,
    /// The flags that were given and mean nothing to a replay, such as `--kubeconfig`.
    pub ignored: Vec<String>,
}

pub(super) fn command() -> Command {
    let compare = Arg::new(COMPARE)
        .long(COMPARE)
        .value_name("FLAGS")
        .action(ArgAction::Append)
        .allow_hyphen_values(true)
        .help_heading(None)
        .help("Replay once more with these flags added, as in --compare='--consolidate' (repeatable)");
    let replays =
        Arg::new(REPLAYS).long(REPLAYS).value_name("COUNT").value_parser(clap::value_parser!(u32).range(1..=100)).help(
            "Replay this often with other ties, and report the most typical [default: 8, or 1 above 500 node hours]",
        );
    let is_shown = |flag: &Arg| flag.get_long().is_some_and(|name| SHOWN_FLAGS.contains(&name));
    with_flags(Command::new(BACKTEST))
        .mut_args(|flag| if is_shown(&flag) { flag.help_heading(None) } else { flag.hide(true) })
        .about("Replay a recording, and set what Bellows would have done beside what happened")
        .after_help("It takes every scaling flag. Those that you leave out are as they were in the recording.")
        .mut_arg(POSITIONAL_ARGS, |arg| {
            arg.hide(false)
                .required(true)
                .help_heading(None)
                .value_name("PATH")
                .help("What --record wrote, or - for standard input")
        })
        .mut_arg("cloud_provider", |arg| arg.required_unless_present(POSITIONAL_ARGS))
        .mut_arg("config", |arg| {
            arg.help("Bellows' own file of removal budgets, and of prices that override the recorded ones")
        })
        .mut_arg("output", |arg| {
            arg.help("How to print the result: table, json, yaml or html").hide_possible_values(true)
        })
        .next_help_heading(Resettable::Reset)
        .args([compare, replays])
}

impl BacktestArgs {
    pub(super) fn from_matches(matches: &ArgMatches, flags: &mut Flags) -> Result<Self, String> {
        let [recording] = <[String; 1]>::try_from(std::mem::take(&mut flags.positional_args)).map_err(
            |_| "backtest takes one recording; join several with cat, and give a switch its value as --name=false",
        )?;
        if flags.dry_run.output == Format::Dot {
            return Err("backtest prints table, json, yaml or html".into());
        }
        flags.validate_planning()?;
        let mut compared = Vec::new();
        for text in matches.get_many::<String>(COMPARE).into_iter().flatten() {
            let args = planning::parse_planning_args(text).map_err(|cause| format!("--compare='{text}': {cause}"))?;
            compared.push((text.trim().to_owned(), args));
        }
        let mut ignored = Vec::new();
        for flag in command().get_arguments() {
            let Some(name) = flag.get_long() else { continue };
            let is_given = matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine);
            if is_given && !USED_FLAGS.contains(&name) && !planning::is_planning_flag(name) {
                ignored.push(format!("--{name}"));
            }
        }
        Ok(Self { recording: recording.into(), compared, replays: matches.get_one(REPLAYS).copied(), ignored })
    }
}

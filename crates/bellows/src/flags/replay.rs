//! The flags that travel in a saved snapshot. None of them names a file, an address or a credential.

use super::{Flags, with_flags};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};

fn command() -> Command {
    with_flags(Command::new("bellows")).no_binary_name(true)
}

fn bears_on_planning(arg: &Arg) -> bool {
    const OTHERS: [&str; 3] = ["namespace", "node-autoprovisioning-enabled", "max-autoprovisioned-node-group-count"];
    let is_scaling = matches!(arg.get_help_heading(), Some("Scale-up" | "Scale-down" | "Holds" | "Nodes and pods"));
    arg.get_long().is_some_and(|long| is_scaling || OTHERS.contains(&long))
}

fn name_of(word: &str) -> &str {
    word.split_once('=').map_or(word, |(name, _)| name)
}

pub(super) fn planning_words(matches: &ArgMatches) -> Vec<String> {
    let is_given = |arg: &&Arg| matches.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine);
    let words = |arg: &Arg| {
        let values = matches.get_raw(arg.get_id().as_str()).into_iter().flatten();
        Vec::from_iter(
            values.map(|value| format!("--{}={}", arg.get_long().unwrap_or_default(), value.to_string_lossy())),
        )
    };
    command().get_arguments().filter(|arg| bears_on_planning(arg)).filter(is_given).flat_map(words).collect()
}

impl Flags {
    /// The planning flags of a snapshot, with those of this command line in place of their namesakes.
    pub fn over_saved(&self, saved: &[String]) -> Result<Self, String> {
        let command = command();
        let is_known = |word: &&String| {
            command
                .get_arguments()
                .any(|arg| bears_on_planning(arg) && name_of(word).strip_prefix("--") == arg.get_long())
        };
        if let Some(word) = saved.iter().find(|word| !is_known(word)) {
            return Err(format!(
                "it was saved with {}, which this release does not know as a planning flag",
                name_of(word)
            ));
        }
        let standing = saved.iter().filter(|word| self.planning_words.iter().all(|own| name_of(own) != name_of(word)));
        // A command line must name a provider or a snapshot.
        let words = standing.chain(&self.planning_words).map(String::as_str).chain(["--snapshot=-"]);
        let flags = command.try_get_matches_from(words).and_then(|matches| Self::read(&matches));
        flags.map_err(|error| {
            format!("its flags: {}", error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: "))
        })
    }
}

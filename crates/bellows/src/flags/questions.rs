//! `explain` and `snapshot`. They take the controller's flags, since the answer depends on them.

use super::values::{Switch, name};
use super::{Flags, reference, with_flags};
use crate::output::Format;
use bellows_explain::Subject;
use clap::{Arg, ArgMatches, Command};

pub(super) const EXPLAIN: &str = "explain";
pub(super) const SNAPSHOT: &str = "snapshot";
const POD_NAMESPACE: &str = "pod_namespace";

pub enum Question {
    Explain { words: Vec<String>, namespace: Option<String> },
    Snapshot,
}

pub(super) fn commands() -> [Command; 2] {
    let command = |name: &'static str, shown: &'static [&str]| {
        let is_shown = |arg: &Arg| arg.get_long().is_some_and(|long| shown.contains(&long) || SOURCES.contains(&long));
        with_flags(Command::new(name))
            .mut_args(|arg| if is_shown(&arg) { reference::hide_unless_common(arg) } else { arg.hide(true) })
            .after_help("Give it the scaling flags that the controller has. A saved snapshot carries its own.")
    };
    const SOURCES: [&str; 8] = [
        "cloud-provider",
        "cloud-config",
        "config",
        "nodes",
        "node-group-auto-discovery",
        "kubeconfig",
        "context",
        "snapshot",
    ];
    let namespace = Arg::new(POD_NAMESPACE).long("namespace").short('n').value_name("NAME").value_parser(name);
    let explain = command(EXPLAIN, &["output", "what-if", "what-if-lose"])
        .about("Say why a pod is pending, or why a node stays")
        .mut_arg("stray_words", |arg| {
            arg.hide(false)
                .required(true)
                .help_heading(None)
                .value_name("SUBJECT")
                .help("pod/NAME, pod/NAMESPACE/NAME or node/NAME")
        })
        .mut_arg("output", |arg| arg.help("How to print the answer: table, json or yaml").hide_possible_values(true))
        // As in kubectl, --namespace is the pod's.
        .mut_arg("namespace", |arg| arg.long("autoscaler-namespace").hide(false))
        .arg(namespace.help_heading(None).help("The pod's namespace [default: the context's, or default]"));
    let snapshot = command(SNAPSHOT, &["namespace"])
        .about("Print the cluster and its groups as one file that replays without credentials");
    [explain, snapshot]
}

impl Question {
    pub(super) fn read(command: &str, matches: &ArgMatches) -> Result<(Self, Flags), clap::Error> {
        let mut flags = Flags::read(matches)?;
        (flags.dry.dry_run, flags.dry.once) = (Switch(true), Switch(true));
        let question = match command {
            EXPLAIN => Self::Explain {
                words: std::mem::take(&mut flags.stray_words),
                namespace: matches.get_one(POD_NAMESPACE).cloned(),
            },
            _ => Self::Snapshot,
        };
        Ok((question, flags))
    }

    pub(super) fn conflict(&self, flags: &Flags) -> Option<&'static str> {
        let dry = &flags.dry;
        match self {
            _ if dry.fail_on_unschedulable.0 => Some("--fail-on-unschedulable is for --dry-run"),
            Self::Explain { .. } if dry.output.is_document() => Some("explain prints table, json or yaml"),
            Self::Explain { words, .. } => Subject::parse(words, "").err(),
            Self::Snapshot if dry.supposes() => {
                Some("a snapshot saves the cluster as it is; give --what-if when you replay it")
            }
            Self::Snapshot if !flags.stray_words.is_empty() || !matches!(dry.output, Format::Table | Format::Json) => {
                Some("a snapshot is JSON on standard output: bellows snapshot [flags] > FILE")
            }
            Self::Snapshot => None,
        }
    }
}

//! The subcommands `explain` and `snapshot`. They take the controller's flags, since their output depends on them.

use super::values::{Switch, name};
use super::{Flags, POSITIONAL_ARGS, reference, with_flags};
use crate::output::Format;
use bellows_explain::Subject;
use clap::{Arg, ArgMatches, Command};

pub(super) const EXPLAIN: &str = "explain";
pub(super) const SNAPSHOT: &str = "snapshot";
const POD_NAMESPACE: &str = "pod_namespace";

/// The flags that say where the cluster and its groups are. The help of both subcommands shows them.
const SOURCE_FLAGS: [&str; 8] = [
    "cloud-provider",
    "cloud-config",
    "config",
    "nodes",
    "node-group-auto-discovery",
    "kubeconfig",
    "context",
    "snapshot",
];

pub enum Query {
    Explain {
        /// As typed: `pod/NAME` or `pod NAME`. It is parsed once the default namespace is known.
        subject: Vec<String>,
        namespace: Option<String>,
    },
    Snapshot,
}

/// A subcommand that takes every flag, and whose help shows only the source flags and `also_shown`.
fn subcommand(name: &'static str, also_shown: &[&str]) -> Command {
    let is_shown = |long: &str| also_shown.contains(&long) || SOURCE_FLAGS.contains(&long);
    let command = with_flags(Command::new(name)).mut_args(|flag| {
        if flag.get_long().is_some_and(is_shown) { reference::hide_unless_common(flag) } else { flag.hide(true) }
    });
    command.after_help("Give it the scaling flags that the controller has. A saved snapshot carries its own.")
}

pub(super) fn explain_command() -> Command {
    let pod_namespace = Arg::new(POD_NAMESPACE)
        .long("namespace")
        .short('n')
        .value_name("NAME")
        .value_parser(name)
        .help_heading(None)
        .help("The namespace of the pod or workload [default: the context's, or default]");
    subcommand(EXPLAIN, &["output", "what-if", "what-if-lose"])
        .about("Say why a pod is pending, why a node stays, or what the plan means for a workload or a group")
        .mut_arg(POSITIONAL_ARGS, |arg| {
            arg.hide(false)
                .required(true)
                .help_heading(None)
                .value_name("SUBJECT")
                .help("pod/NAME, pod/NAMESPACE/NAME, node/NAME, group/NAME, provreq/NAME, cb/NAME, or a workload such as deploy/NAME")
        })
        .mut_arg("output", |arg| arg.help("How to print the answer: table, json or yaml").hide_possible_values(true))
        // As in kubectl, --namespace is the pod's, so the controller's flag of that name gets another.
        .mut_arg("namespace", |arg| arg.long("autoscaler-namespace").hide(false))
        .arg(pod_namespace)
}

pub(super) fn snapshot_command() -> Command {
    subcommand(SNAPSHOT, &["namespace"])
        .about("Print the cluster and its groups as one file that replays without credentials")
}

impl Query {
    /// Also makes `flags` those of a dry run that plans once, which is how both queries read the cluster.
    pub(super) fn from_matches(subcommand: &str, matches: &ArgMatches, flags: &mut Flags) -> Self {
        flags.dry_run.enabled = Switch::ON;
        flags.dry_run.once = Switch::ON;
        if subcommand == SNAPSHOT {
            return Self::Snapshot;
        }
        Self::Explain {
            subject: std::mem::take(&mut flags.positional_args),
            namespace: matches.get_one(POD_NAMESPACE).cloned(),
        }
    }

    pub(super) fn validate(&self, flags: &Flags) -> Result<(), &'static str> {
        let dry_run = &flags.dry_run;
        if dry_run.fail_on_unschedulable.is_on() {
            return Err("--fail-on-unschedulable is for --dry-run");
        }
        match self {
            Self::Explain { subject, .. } => {
                if dry_run.output.is_single_document() {
                    return Err("explain prints table, json or yaml");
                }
                Subject::parse(subject, "")?;
            }
            Self::Snapshot => {
                if dry_run.is_what_if() {
                    return Err("a snapshot saves the cluster as it is; give --what-if when you replay it");
                }
                if !flags.positional_args.is_empty() || !matches!(dry_run.output, Format::Table | Format::Json) {
                    return Err("a snapshot is JSON on standard output: bellows snapshot [flags] > FILE");
                }
            }
        }
        Ok(())
    }
}

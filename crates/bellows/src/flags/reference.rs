//! The flag reference, which `bellows flags` prints and docs/flags.md must equal.

use super::unused::{self, Class};
use clap::{Arg, Command};
use std::fmt::Write;

/// What `--help` shows. The rest is tuning, and is in the reference.
const COMMON: [&str; 32] = [
    "cloud-provider",
    "cloud-config",
    "config",
    "nodes",
    "node-group-auto-discovery",
    "node-autoprovisioning-enabled",
    "kubeconfig",
    "context",
    "namespace",
    "address",
    "leader-elect",
    "logging-format",
    "v",
    "dry-run",
    "snapshot",
    "once",
    "output",
    "what-if",
    "what-if-lose",
    "fail-on-unschedulable",
    "report-address",
    "expander",
    "max-nodes-total",
    "cores-total",
    "memory-total",
    "balance-similar-node-groups",
    "max-node-provision-time",
    "scale-down-enabled",
    "scale-down-utilization-threshold",
    "scale-down-unneeded-time",
    "scale-down-delay-after-add",
    "max-drain-parallelism",
];

pub fn hide_unless_common(arg: Arg) -> Arg {
    let is_rare = arg.get_help_heading().is_some() && arg.get_long().is_some_and(|name| !COMMON.contains(&name));
    if is_rare { arg.hide(true) } else { arg }
}

pub fn markdown(command: &Command) -> String {
    let mut page = String::from(
        "# Flags\n\n`bellows flags` prints this page. Flags follow Go's syntax: `--name=value` or `--name value`, a bare switch is\n\
         true, and `_` in a name equals `-`. Durations are written `90s` or `1h30m`.\n",
    );
    let flags = || command.get_arguments().filter(|arg| arg.get_help().is_some() && arg.get_long().is_some());
    let mut headings: Vec<&str> = Vec::new();
    for heading in flags().filter_map(Arg::get_help_heading) {
        headings.extend((!headings.contains(&heading)).then_some(heading));
    }
    for heading in headings {
        let _ = write!(page, "\n## {heading}\n\n| Flag | Default | Meaning |\n|---|---|---|\n");
        flags().filter(|arg| arg.get_help_heading() == Some(heading)).for_each(|arg| page += &row(arg));
    }
    page += "\n## Accepted without effect\n";
    for (class, why) in [
        (
            Class::Inert,
            "These tune what Bellows does not have, or ask for what it always does. One note at start lists those given.",
        ),
        (Class::Foreign, "These are for other clouds, and join that note."),
        (Class::Missing, "These belong to features that Bellows lacks. Each that is switched on gets a warning."),
    ] {
        let _ = write!(
            page,
            "\n{why}\n\n{}\n",
            unused::names(class).map(|name| format!("`--{name}`")).collect::<Vec<_>>().join("\n")
        );
    }
    page
}

fn row(arg: &Arg) -> String {
    let names = arg.get_long().into_iter().chain(arg.get_all_aliases().into_iter().flatten());
    let names: Vec<String> = names.map(|name| format!("`--{name}`")).collect();
    let default =
        arg.get_default_values().first().map(|value| format!("`{}`", value.to_string_lossy())).unwrap_or_default();
    let choices: Vec<String> =
        arg.get_possible_values().iter().map(|value| format!("`{}`", value.get_name())).collect();
    let choices = if choices.is_empty() { String::new() } else { format!(": {}", choices.join(", ")) };
    let help = arg.get_help().map(ToString::to_string).unwrap_or_default().replace('|', "\\|");
    format!("| {} | {default} | {help}{choices} |\n", names.join(", "))
}

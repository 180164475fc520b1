//! The flag reference, which `bellows flags` prints and docs/flags.md must equal.

use super::unused::{self, Category};
use clap::{Arg, Command};

/// What `--help` shows. The rest is tuning, and is in the reference.
const COMMON: [&str; 38] = [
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
    "record",
    "expander",
    "consolidate",
    "interruption-queue",
    "max-node-age",
    "replace-drifted-nodes",
    "repair-nodes",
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

const INTRODUCTION: &str = "# Flags

`bellows flags` prints this page. Flags follow Go's syntax: `--name=value` or `--name value`, a bare switch is
true, and `_` in a name equals `-`. Durations are written `90s` or `1h30m`.
";

pub fn markdown(command: &Command) -> String {
    let flags: Vec<&Arg> =
        command.get_arguments().filter(|flag| flag.get_help().is_some() && flag.get_long().is_some()).collect();
    let mut headings: Vec<&str> = Vec::new();
    for heading in flags.iter().filter_map(|flag| flag.get_help_heading()) {
        if !headings.contains(&heading) {
            headings.push(heading);
        }
    }

    let mut page = String::from(INTRODUCTION);
    for heading in headings {
        page += &format!("\n## {heading}\n\n| Flag | Default | Meaning |\n|---|---|---|\n");
        for flag in flags.iter().filter(|flag| flag.get_help_heading() == Some(heading)) {
            page += &table_row(flag);
        }
    }
    page += "\n## Accepted without effect\n";
    for category in [Category::Inert, Category::OtherCloud, Category::MissingFeature] {
        page += &format!("\n{}\n\n", describe(category));
        for name in unused::names(category) {
            page += &format!("`--{name}`\n");
        }
    }
    page
}

fn describe(category: Category) -> &'static str {
    match category {
        Category::Inert => {
            "These tune what Bellows does not have, or ask for what it always does. One log line at start lists those given."
        }
        Category::OtherCloud => "These are for other clouds, and are listed in the same log line.",
        Category::MissingFeature => {
            "These belong to features that Bellows lacks. Each that is switched on gets a warning."
        }
    }
}

fn table_row(flag: &Arg) -> String {
    let aliases = flag.get_all_aliases().unwrap_or_default();
    let names: Vec<String> = flag.get_long().into_iter().chain(aliases).map(|name| format!("`--{name}`")).collect();
    let default = match flag.get_default_values().first() {
        Some(value) => format!("`{}`", value.to_string_lossy()),
        None => String::new(),
    };
    let mut meaning = flag.get_help().map(ToString::to_string).unwrap_or_default().replace('|', "\\|");
    let choices: Vec<String> =
        flag.get_possible_values().iter().map(|value| format!("`{}`", value.get_name())).collect();
    if !choices.is_empty() {
        meaning += &format!(": {}", choices.join(", "));
    }
    format!("| {} | {default} | {meaning} |\n", names.join(", "))
}

use super::values::{Switch, name};
use crate::output::Format;
use bellows_actors::Mode;
use bellows_explain::what_if::Loss;
use bellows_model::Timestamp;
use std::path::PathBuf;

#[derive(Debug, clap::Args)]
pub struct DryRunFlags {
    /// Print plans, and write nothing to the cluster or the cloud
    #[arg(long, default_value = "false")]
    pub dry_run: Switch,

    /// Plan offline from a file, a folder or - (repeatable)
    #[arg(long, value_name = "PATH")]
    pub snapshot: Vec<PathBuf>,

    /// Let a snapshot be planned with the live groups of a real provider
    #[arg(long, default_value = "false")]
    pub live_groups: Switch,

    /// End a live dry run after one plan
    #[arg(long, default_value = "false")]
    pub once: Switch,

    /// Measure ages against this time, for a snapshot or --once
    #[arg(long, value_name = "RFC3339")]
    pub now: Option<Timestamp>,

    /// Plan once, as if these manifests were applied: a file, a folder or - (repeatable)
    #[arg(long, value_name = "PATH")]
    pub what_if: Vec<PathBuf>,
    /// The namespace of manifests that name none [default: the context's, or default]
    #[arg(long, value_name = "NAME", value_parser = name)]
    pub what_if_namespace: Option<String>,
    /// Plan once, as if zone/NAME or node/NAME were lost (repeatable)
    #[arg(long, value_name = "PLACE")]
    pub what_if_lose: Vec<Loss>,
    /// Plan once, and exit with status 3 if a pod could not run. In a what-if, only pods that the change touches count
    #[arg(long, default_value = "false")]
    pub fail_on_unschedulable: Switch,
    /// How to print plans
    #[arg(long, short, value_name = "FORMAT", default_value = "table")]
    pub output: Format,
}

impl DryRunFlags {
    pub fn mode(&self) -> Mode {
        match self.dry_run.0 {
            false => Mode::Act,
            true if !self.snapshot.is_empty() => Mode::Offline,
            true if self.once.0 || self.supposes() || self.fail_on_unschedulable.0 || self.output.is_document() => {
                Mode::Once
            }
            true => Mode::DryRun,
        }
    }

    pub fn supposes(&self) -> bool {
        !self.what_if.is_empty() || !self.what_if_lose.is_empty()
    }

    pub fn conflict(&self) -> Option<&'static str> {
        match self.mode() {
            Mode::Act if !self.snapshot.is_empty() => Some("--snapshot needs --dry-run"),
            Mode::Act if self.supposes() => Some("--what-if and --what-if-lose need --dry-run"),
            Mode::Act if self.fail_on_unschedulable.0 => Some("--fail-on-unschedulable needs --dry-run"),
            _ if self.what_if_namespace.is_some() && self.what_if.is_empty() => {
                Some("--what-if-namespace needs --what-if")
            }
            Mode::Act if self.once.0 => Some("--once needs --dry-run"),
            Mode::Act if self.output != Format::Table => Some("--output needs --dry-run"),
            Mode::Act | Mode::DryRun if self.now.is_some() => Some("--now needs --dry-run with --snapshot or --once"),
            _ => None,
        }
    }
}

//! The flags of dry runs and what-if plans, which also decide the mode of the run.

use super::values::{Switch, name};
use crate::output::Format;
use bellows_actors::Mode;
use bellows_explain::what_if::Loss;
use bellows_model::Timestamp;
use std::path::PathBuf;

#[derive(Debug, clap::Args)]
pub struct DryRunFlags {
    /// Print plans, and write nothing to the cluster or the cloud
    #[arg(long = "dry-run", default_value = "false")]
    pub enabled: Switch,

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
    /// Plan once, and exit with status 3 if a pod could not run or a what-if is incomplete. In a what-if, only pods that the change touches count
    #[arg(long, default_value = "false")]
    pub fail_on_unschedulable: Switch,
    /// How to print plans
    #[arg(long, short, value_name = "FORMAT", default_value = "table")]
    pub output: Format,
}

impl DryRunFlags {
    pub fn mode(&self) -> Mode {
        if !self.enabled.is_on() {
            return Mode::Act;
        }
        if !self.snapshot.is_empty() {
            return Mode::Offline;
        }
        let implies_once = self.is_what_if() || self.fail_on_unschedulable.is_on() || self.output.is_single_document();
        if self.once.is_on() || implies_once { Mode::Once } else { Mode::DryRun }
    }

    pub fn is_what_if(&self) -> bool {
        !self.what_if.is_empty() || !self.what_if_lose.is_empty()
    }

    pub fn validate(&self) -> Result<(), &'static str> {
        if self.mode() == Mode::Act {
            self.refuse_flags_that_need_dry_run()?;
        }
        if self.what_if_namespace.is_some() && self.what_if.is_empty() {
            return Err("--what-if-namespace needs --what-if");
        }
        if self.now.is_some() && matches!(self.mode(), Mode::Act | Mode::DryRun) {
            return Err("--now needs --dry-run with --snapshot or --once");
        }
        Ok(())
    }

    /// Someone who gives one of these expects a dry run, so starting to act would be the worst way to go on.
    fn refuse_flags_that_need_dry_run(&self) -> Result<(), &'static str> {
        if !self.snapshot.is_empty() {
            Err("--snapshot needs --dry-run")
        } else if self.is_what_if() {
            Err("--what-if and --what-if-lose need --dry-run")
        } else if self.fail_on_unschedulable.is_on() {
            Err("--fail-on-unschedulable needs --dry-run")
        } else if self.once.is_on() {
            Err("--once needs --dry-run")
        } else if self.output != Format::Table {
            Err("--output needs --dry-run")
        } else {
            Ok(())
        }
    }
}

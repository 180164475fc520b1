use super::values::Switch;
use crate::output::Format;
use bellows_actors::Mode;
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

    /// How to print plans
    #[arg(long, short, value_name = "FORMAT", default_value = "table")]
    pub output: Format,
}

impl DryRunFlags {
    pub fn mode(&self) -> Mode {
        match self.dry_run.0 {
            false => Mode::Act,
            true if !self.snapshot.is_empty() => Mode::Offline,
            true if self.once.0 => Mode::Once,
            true => Mode::DryRun,
        }
    }

    pub fn conflict(&self) -> Option<&'static str> {
        match self.mode() {
            Mode::Act if !self.snapshot.is_empty() => Some("--snapshot needs --dry-run"),
            Mode::Act if self.once.0 => Some("--once needs --dry-run"),
            Mode::Act if self.output != Format::Table => Some("--output needs --dry-run"),
            Mode::Act | Mode::DryRun if self.now.is_some() => Some("--now needs --dry-run with --snapshot or --once"),
            _ => None,
        }
    }
}

//! The command line. Scaling flags have upstream Cluster Autoscaler's names and, but for one, its defaults.

mod backtest;
mod batch;
mod cloud;
mod consolidation;
mod dry_run;
mod go_style;
mod holds;
mod maintenance;
mod planning;
mod process;
mod queries;
mod reference;
mod scale_down;
mod scale_up;
mod scheduler;
mod unused;
mod values;
mod workloads;

pub use backtest::BacktestArgs;
pub use cloud::ProviderName;
pub use process::LogFormat;
pub use queries::Query;

use crate::fake_cloud::FakeCloudFlags;
use bellows_actors::{Mode, Settings};
use bellows_plan::Options;
use clap::error::ErrorKind;
use clap::{Args, FromArgMatches, Subcommand};
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use unused::UnusedFlags;

/// The headings in the help and the reference whose flags are saved with a snapshot.
mod headings {
    pub const SCALE_UP: &str = "Scale-up";
    pub const SCALE_DOWN: &str = "Scale-down";
    pub const CONSOLIDATION: &str = "Consolidation";
    pub const MAINTENANCE: &str = "Maintenance";
    pub const HOLDS: &str = "Holds";
    pub const BATCH: &str = "Provisioning requests and capacity buffers";
    pub const WORKLOADS: &str = "Nodes and pods";
}

/// The clap id of `Flags::positional_args`.
const POSITIONAL_ARGS: &str = "positional_args";

#[derive(Debug, clap::Args)]
pub struct Flags {
    #[command(flatten, next_help_heading = "Cloud")]
    pub cloud: cloud::CloudFlags,

    #[command(flatten, next_help_heading = "Process")]
    pub process: process::ProcessFlags,

    #[command(flatten, next_help_heading = "Dry run")]
    pub dry_run: dry_run::DryRunFlags,

    #[command(flatten, next_help_heading = headings::SCALE_UP)]
    scale_up: scale_up::ScaleUpFlags,

    #[command(flatten, next_help_heading = headings::SCALE_DOWN)]
    scale_down: scale_down::ScaleDownFlags,

    #[command(flatten, next_help_heading = headings::CONSOLIDATION)]
    consolidation: consolidation::ConsolidationFlags,

    #[command(flatten, next_help_heading = headings::MAINTENANCE)]
    maintenance: maintenance::MaintenanceFlags,
    #[command(flatten, next_help_heading = headings::HOLDS)]
    holds: holds::HoldFlags,

    #[command(flatten, next_help_heading = headings::WORKLOADS)]
    workloads: workloads::WorkloadFlags,

    // This must not come last. The unused flags get the last heading, and are saved as planning flags because of it.
    #[command(flatten, next_help_heading = "Scheduler")]
    scheduler: scheduler::SchedulerFlags,

    #[command(flatten, next_help_heading = headings::BATCH)]
    batch: batch::BatchFlags,

    // Go's flag parser tolerates these, so the controller does too. For `explain` they are the subject.
    #[arg(id = POSITIONAL_ARGS, hide = true)]
    positional_args: Vec<String>,

    #[arg(skip)]
    unused: UnusedFlags,
    /// The planning flags that were given, each as `--name=value`. A snapshot saves them.
    #[arg(skip)]
    pub planning_args: Vec<String>,
}

#[derive(Debug, Subcommand)]
pub enum Tool {
    /// Copy a recording to standard output, to get it out of a pod
    Recording {
        /// What --record was given
        path: PathBuf,
    },
    /// Serve the fake cloud over gRPC
    FakeCloud(FakeCloudFlags),
    /// Print every flag, with its default and meaning
    Flags,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

/// What the command line asks for.
pub enum Invocation {
    /// The controller, or a dry run.
    Autoscale(Box<Flags>),
    Query(Query, Box<Flags>),
    Backtest(BacktestArgs, Box<Flags>),
    Tool(Tool),
}

fn with_flags(command: clap::Command) -> clap::Command {
    Flags::augment_args(command).args(unused::args()).args_override_self(true).mut_args(go_style::adapt)
}

/// The command with all its flags visible, for the reference and completions. `--help` hides the rare ones.
pub fn command() -> clap::Command {
    let queries = [queries::explain_command(), queries::snapshot_command(), backtest::command()];
    Tool::augment_subcommands(with_flags(clap::Command::new("bellows")).subcommands(queries))
        .about("Adds and removes a Kubernetes cluster's nodes, and understands storage.")
        .after_help("Every flag of upstream Cluster Autoscaler is accepted. `bellows flags` lists them all.")
        .version(env!("CARGO_PKG_VERSION"))
        .max_term_width(120)
        .args_conflicts_with_subcommands(true)
        .subcommand_negates_reqs(true)
}

pub fn reference() -> String {
    reference::markdown(&command())
}

impl Invocation {
    pub fn parse(args: impl IntoIterator<Item = OsString>) -> Result<Self, clap::Error> {
        let mut command = command().mut_args(reference::hide_unless_common);
        let matches = command.try_get_matches_from_mut(go_style::normalize(&command, args))?;
        let invocation = match matches.subcommand() {
            None => Self::Autoscale(Box::new(Flags::from_matches(&matches)?)),
            Some((name @ (queries::EXPLAIN | queries::SNAPSHOT), matches)) => {
                // An error below then shows the subcommand's usage.
                command = command.find_subcommand(name).cloned().unwrap_or(command);
                let mut flags = Flags::from_matches(matches)?;
                let query = Query::from_matches(name, matches, &mut flags);
                Self::Query(query, Box::new(flags))
            }
            Some((name @ backtest::BACKTEST, matches)) => {
                command = command.find_subcommand(name).cloned().unwrap_or(command);
                let mut flags = Flags::from_matches(matches)?;
                let args = BacktestArgs::from_matches(matches, &mut flags);
                Self::Backtest(args.map_err(|cause| command.error(ErrorKind::InvalidValue, cause))?, Box::new(flags))
            }
            Some(_) => Self::Tool(Tool::from_arg_matches(&matches)?),
        };
        invocation.validate().map_err(|conflict| command.error(ErrorKind::ArgumentConflict, conflict))?;
        Ok(invocation)
    }

    fn validate(&self) -> Result<(), &'static str> {
        match self {
            Self::Autoscale(flags) => flags.validate(),
            Self::Query(query, flags) => {
                query.validate(flags)?;
                flags.validate()
            }
            Self::Backtest(..) | Self::Tool(_) => Ok(()),
        }
    }
}

impl Flags {
    fn from_matches(matches: &clap::ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = Self {
            unused: UnusedFlags::find(matches),
            planning_args: planning::planning_args(matches),
            ..Self::from_arg_matches(matches)?
        };
        // A snapshot does not save the queue, so it saves what that implies.
        if flags.cloud.interruption_queue.is_some() && flags.maintenance.handles_interruptions().is_none() {
            flags.planning_args.push("--handle-interruptions=true".into());
        }
        flags.planning_args.extend(flags.scheduler.saved_arg());
        Ok(flags)
    }

    /// Checks the rules that span several flags. Each value by itself is checked by its parser.
    fn validate(&self) -> Result<(), &'static str> {
        let Self { cloud, process, dry_run, .. } = self;
        let files = dry_run.snapshot.iter().chain(&cloud.cloud_config).chain(&cloud.config).chain(&dry_run.what_if);
        if files.filter(|path| path.as_os_str() == "-").count() > 1 {
            return Err("standard input can be read only once");
        }
        if dry_run.mode() == Mode::Offline {
            if process.kubeconfig.is_some() {
                return Err("--snapshot and --kubeconfig each name the cluster; give one");
            }
            let has_real_provider = cloud.cloud_provider.is_some_and(|provider| provider != ProviderName::Fake);
            if has_real_provider && !dry_run.live_groups.is_on() {
                return Err(
                    "with --snapshot nothing touches the network; add --live-groups to read this provider's groups",
                );
            }
        }
        if cloud.cloud_provider.is_none() && cloud.cloud_config.is_some() {
            return Err("--cloud-config needs --cloud-provider");
        }
        if process.report_address.is_some() && matches!(dry_run.mode(), Mode::Once | Mode::Offline) {
            return Err("--report-address needs a run that keeps going; for one plan, use --output html");
        }
        if process.record.is_some() && matches!(dry_run.mode(), Mode::Once | Mode::Offline) {
            return Err("--record needs a run that keeps going; for one moment, use `bellows snapshot`");
        }
        cloud.validate(self.maintenance.handles_interruptions())?;
        process.validate()?;
        dry_run.validate()?;
        self.validate_planning()
    }

    fn validate_planning(&self) -> Result<(), &'static str> {
        self.workloads.validate()?;
        self.holds.validate()
    }

    pub fn settings(&self) -> Settings {
        let planning = Options {
            namespace: self.process.namespace.as_str().into(),
            max_autoprovisioned_groups: self.cloud.max_autoprovisioned_groups(),
            scale_down: self.scale_down.options(),
            consolidation: self.consolidation.options(&self.scale_down.settings()),
            maintenance: self.maintenance.options(self.cloud.interruption_queue.is_some()),
            holds: self.holds.options(),
            batch: self.batch.options(),
            scheduler_profiles: self.scheduler.profiles(),
            ..self.workloads.apply_to(self.scale_up.options())
        };
        Settings {
            mode: self.dry_run.mode(),
            planning: Arc::new(planning),
            scan_interval: self.process.scan_interval,
            state_config_map: self.process.status_config_map(),
            lease: self.process.lease_settings(),
            growth: self.scale_up.settings(),
            pace: self.scale_down.settings(),
            drain: self.scale_down.drain_settings(),
        }
    }

    /// Logs which of the given flags have no effect, or an effect that may surprise.
    pub fn log_notes(&self) {
        self.unused.log();
        self.scale_up.log_notes();
        self.cloud.log_notes();
        self.scheduler.log_notes();
        self.maintenance.log_notes();
        self.batch.log_notes();
        if self.dry_run.mode() != Mode::Act && self.settings().planning.maintenance.handles_interruptions {
            tracing::info!(
                "a dry run receives no interruption notices, since it would take them from the replica that acts"
            );
        }
        if !self.positional_args.is_empty() {
            tracing::warn!(
                args = ?self.positional_args,
                "arguments that belong to no flag are ignored; a switch takes its value as --name=false"
            );
        }
        if !self.process.write_status_configmap.is_on() && self.dry_run.mode() == Mode::Act {
            tracing::info!(
                "--write-status-configmap is false, so timers, backoffs and what is learned are lost at a restart"
            );
        }
    }
}

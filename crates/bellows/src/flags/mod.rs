//! The command line. Scaling flags have upstream Cluster Autoscaler's names and defaults.

mod cloud;
mod dry_run;
mod go_style;
mod holds;
mod process;
mod questions;
mod reference;
mod replay;
mod scale_down;
mod scale_up;
mod unused;
mod values;
mod workloads;

pub use cloud::ProviderName;
pub use process::LogFormat;
pub use questions::Question;

use crate::fake_cloud::FakeCloudFlags;
use bellows_actors::{LeaseSettings, Mode, Settings};
use bellows_model::ObjectKey;
use bellows_plan::Options;
use clap::error::ErrorKind;
use clap::{Args, FromArgMatches, Subcommand};
use std::ffi::OsString;
use std::sync::Arc;
use unused::Unused;

#[derive(Debug, clap::Args)]
pub struct Flags {
    #[command(flatten, next_help_heading = "Cloud")]
    pub cloud: cloud::CloudFlags,

    #[command(flatten, next_help_heading = "Process")]
    pub process: process::ProcessFlags,

    #[command(flatten, next_help_heading = "Dry run")]
    pub dry: dry_run::DryRunFlags,

    #[command(flatten, next_help_heading = "Scale-up")]
    up: scale_up::ScaleUpFlags,

    #[command(flatten, next_help_heading = "Scale-down")]
    down: scale_down::ScaleDownFlags,

    #[command(flatten, next_help_heading = "Holds")]
    holds: holds::HoldFlags,

    #[command(flatten, next_help_heading = "Nodes and pods")]
    workloads: workloads::WorkloadFlags,

    #[arg(hide = true)]
    stray_words: Vec<String>,

    #[arg(skip)]
    unused: Unused,
    /// Those given that bear on planning, as `--name=value`.
    #[arg(skip)]
    pub planning_words: Vec<String>,
}

#[derive(Debug, Subcommand)]
pub enum Tool {
    /// Serve the fake cloud over gRPC
    FakeCloud(FakeCloudFlags),
    /// Print every flag, with its default and meaning
    Flags,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

pub enum Invocation {
    Autoscale(Box<Flags>),
    Ask(Question, Box<Flags>),
    Tool(Tool),
}

fn with_flags(command: clap::Command) -> clap::Command {
    Flags::augment_args(command).args(unused::args()).args_override_self(true).mut_args(go_style::adapt)
}

/// Every flag is shown here. `--help` hides the rare ones.
pub fn command() -> clap::Command {
    Tool::augment_subcommands(with_flags(clap::Command::new("bellows")).subcommands(questions::commands()))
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
    pub fn parse(words: impl IntoIterator<Item = OsString>) -> Result<Self, clap::Error> {
        let mut command = command().mut_args(reference::hide_unless_common);
        let matches = command.try_get_matches_from_mut(go_style::respell(&command, words))?;
        let invocation = match matches.subcommand() {
            None => Self::Autoscale(Box::new(Flags::read(&matches)?)),
            Some((name @ (questions::EXPLAIN | questions::SNAPSHOT), matches)) => {
                command = command.find_subcommand(name).cloned().unwrap_or(command);
                let (question, flags) = Question::read(name, matches)?;
                Self::Ask(question, Box::new(flags))
            }
            Some(_) => Self::Tool(Tool::from_arg_matches(&matches)?),
        };
        let conflict = match &invocation {
            Self::Autoscale(flags) => flags.conflict(),
            Self::Ask(question, flags) => question.conflict(flags).or(flags.conflict()),
            Self::Tool(_) => None,
        };
        conflict.map_or(Ok(invocation), |conflict| Err(command.error(ErrorKind::ArgumentConflict, conflict)))
    }
}

impl Flags {
    fn read(matches: &clap::ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self {
            unused: Unused::find(matches),
            planning_words: replay::planning_words(matches),
            ..Self::from_arg_matches(matches)?
        })
    }

    fn conflict(&self) -> Option<&'static str> {
        let (cloud, process) = (&self.cloud, &self.process);
        let files = self.dry.snapshot.iter().chain(&cloud.cloud_config).chain(&cloud.config).chain(&self.dry.what_if);
        let lease = [
            process.leader_elect_retry_period,
            process.leader_elect_renew_deadline,
            process.leader_elect_lease_duration,
        ];
        if files.filter(|path| path.as_os_str() == "-").count() > 1 {
            Some("standard input can be read only once")
        } else if self.dry.mode() == Mode::Offline && process.kubeconfig.is_some() {
            Some("--snapshot and --kubeconfig each name the cluster; give one")
        } else if self.dry.mode() == Mode::Offline
            && cloud.cloud_provider.is_some_and(|it| it != ProviderName::Fake)
            && !self.dry.live_groups.0
        {
            Some("with --snapshot nothing touches the network; add --live-groups to read this provider's groups")
        } else if cloud.cloud_provider.is_none() && (cloud.cloud_config.is_some() || cloud.config.is_some()) {
            Some("--cloud-config and --config need --cloud-provider")
        } else if process.report_address.is_some() && matches!(self.dry.mode(), Mode::Once | Mode::Offline) {
            Some("--report-address needs a run that keeps going; for one plan, use --output html")
        } else if process.leader_elect.0 && !lease.is_sorted_by(|a, b| a < b) {
            Some(
                "--leader-elect-retry-period, -renew-deadline and -lease-duration must each be longer than the one before",
            )
        } else {
            self.dry.conflict().or(self.workloads.conflict()).or(self.holds.conflict())
        }
    }

    pub fn settings(&self) -> Settings {
        let (cloud, process) = (&self.cloud, &self.process);
        let planning = Options {
            namespace: process.namespace.as_str().into(),
            max_autoprovisioned_groups: cloud
                .node_autoprovisioning_enabled
                .0
                .then_some(cloud.max_autoprovisioned_node_group_count),
            scale_down: self.down.options(),
            holds: self.holds.options(),
            ..self.workloads.apply_to(self.up.options())
        };
        let in_namespace = |name: &String| ObjectKey::new(&process.namespace, name);
        Settings {
            mode: self.dry.mode(),
            planning: Arc::new(planning),
            scan_interval: process.scan_interval,
            state_config_map: process.write_status_configmap.0.then(|| in_namespace(&process.status_config_map_name)),
            lease: process.leader_elect.0.then(|| LeaseSettings {
                key: in_namespace(&process.leader_elect_resource_name),
                identity: identity(),
                duration: process.leader_elect_lease_duration,
                renew_deadline: process.leader_elect_renew_deadline,
                retry_period: process.leader_elect_retry_period,
            }),
            growth: self.up.growth(),
            pace: self.down.pace(),
            drain: self.down.drain(),
        }
    }

    pub fn log_notes(&self) {
        self.unused.log();
        self.up.log_notes();
        self.cloud.log_notes();
        if !self.stray_words.is_empty() {
            tracing::warn!(words = ?self.stray_words, "words that belong to no flag are ignored; a switch takes its value as --name=false");
        }
        if !self.process.write_status_configmap.0 && self.dry.mode() == Mode::Act {
            tracing::info!(
                "--write-status-configmap is false, so timers, backoffs and what is learned are lost at a restart"
            );
        }
    }
}

/// Two processes can share a hostname, and must not both take the Lease for theirs.
fn identity() -> String {
    let hostname = std::env::var("HOSTNAME").or_else(|_| std::fs::read_to_string("/etc/hostname")).unwrap_or_default();
    format!("{}_{:08x}", hostname.trim(), fastrand::u32(..))
}

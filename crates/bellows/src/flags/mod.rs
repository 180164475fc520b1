//! The command line. Scaling flags have upstream Cluster Autoscaler's names and defaults.

mod scale_down;
mod scale_up;
mod values;

use crate::output::Format;
use bellows_actors::{Mode, Settings};
use bellows_model::{ObjectKey, Timestamp};
use bellows_plan::Options;
use clap::error::ErrorKind;
use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, Parser, ValueEnum};
use scale_down::ScaleDownFlags;
use scale_up::ScaleUpFlags;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use values::{Switch, duration, name, positive_duration};

#[derive(Clone, Copy, Debug, ValueEnum)]
enum CloudProvider {
    Fake,
}

/// Adds and removes a Kubernetes cluster's nodes, and understands storage.
#[derive(Debug, Parser)]
#[command(name = "bellows", version, args_override_self = true, max_term_width = 120)]
pub struct Flags {
    /// The cloud to drive
    #[arg(long, value_name = "NAME")]
    cloud_provider: CloudProvider,
    /// The provider's configuration file
    #[arg(long, value_name = "FILE")]
    pub cloud_config: PathBuf,
    /// The cluster [default: the pod's service account, then KUBECONFIG, then ~/.kube/config]
    #[arg(long, value_name = "FILE", conflicts_with = "snapshot")]
    pub kubeconfig: Option<PathBuf>,
    /// Where the status and priority ConfigMaps are
    #[arg(long, value_name = "NAME", default_value = "kube-system", value_parser = name)]
    namespace: String,
    /// The longest time between two plans
    #[arg(long, default_value = "10s", value_parser = positive_duration)]
    scan_interval: Duration,
    /// Store what is learned of each group in the status ConfigMap
    #[arg(long, default_value = "true")]
    write_status_configmap: Switch,
    /// The status ConfigMap's name
    #[arg(long, value_name = "NAME", default_value = "cluster-autoscaler-status", value_parser = name)]
    status_config_map_name: String,
    /// Log detail: 5 adds why each node stays, 6 everything
    #[arg(long = "v", short = 'v', value_name = "LEVEL", default_value_t = 0)]
    pub verbosity: u8,

    /// Print plans, and write nothing to the cluster or the cloud
    #[arg(long, default_value = "false", help_heading = "Dry run")]
    dry_run: Switch,
    /// Plan offline from a file, a folder or - (repeatable)
    #[arg(long, value_name = "PATH", help_heading = "Dry run")]
    pub snapshot: Vec<PathBuf>,
    /// End a live dry run after one plan
    #[arg(long, default_value = "false", help_heading = "Dry run")]
    once: Switch,
    /// Measure ages against this time, for a snapshot or --once
    #[arg(long, value_name = "RFC3339", help_heading = "Dry run")]
    pub now: Option<Timestamp>,
    /// How to print plans
    #[arg(long, short, value_name = "FORMAT", default_value = "table", help_heading = "Dry run")]
    pub output: Format,

    #[command(flatten, next_help_heading = "Scale-up")]
    up: ScaleUpFlags,
    #[command(flatten, next_help_heading = "Scale-down")]
    down: ScaleDownFlags,

    /// Pods below this priority neither add nor keep nodes
    #[arg(long, value_name = "N", default_value_t = -10, help_heading = "Nodes and pods")]
    expendable_pods_priority_cutoff: i32,
    /// How long a new node counts as starting while it is not ready
    #[arg(long, default_value = "15m", value_parser = duration, help_heading = "Nodes and pods")]
    max_node_startup_time: Duration,
    /// A taint that a node sheds once started (repeatable)
    #[arg(long, value_name = "KEY", visible_alias = "ignore-taint", help_heading = "Nodes and pods")]
    startup_taint: Vec<String>,
    /// A prefix of such taints (repeatable)
    #[arg(long, value_name = "PREFIX", help_heading = "Nodes and pods")]
    startup_taint_prefix: Vec<String>,
    /// A taint that new nodes will not have (repeatable)
    #[arg(long, value_name = "KEY", help_heading = "Nodes and pods")]
    status_taint: Vec<String>,
    /// How many unready nodes are always tolerated
    #[arg(long, value_name = "N", default_value_t = 3, help_heading = "Nodes and pods")]
    ok_total_unready_count: u32,
    /// Past this share of unready nodes, a group stops growing and the cluster stops shrinking
    #[arg(long, value_name = "PERCENT", default_value = "45", value_parser = values::percentage, help_heading = "Nodes and pods")]
    max_total_unready_percentage: f64,
}

/// Gives a flag the manners of Go's: a bare switch is true, and a value may start with a dash.
fn in_go_style(arg: Arg) -> Arg {
    let is = |id: std::any::TypeId| arg.get_value_parser().type_id() == id;
    if is(std::any::TypeId::of::<Switch>()) {
        arg.action(ArgAction::Set).num_args(0..=1).require_equals(true).default_missing_value("true").value_name("BOOL")
    } else if is(std::any::TypeId::of::<Duration>()) {
        arg.value_name("DURATION").allow_hyphen_values(true)
    } else {
        let takes_values = arg.get_action().takes_values();
        arg.allow_negative_numbers(takes_values)
    }
}

impl Flags {
    /// Exits with status 2 if they are wrong.
    pub fn from_command_line() -> Self {
        let mut command = Self::command().mut_args(in_go_style);
        let flags = Self::from_arg_matches(&command.get_matches_mut()).unwrap_or_else(|error| error.exit());
        if let Some(conflict) = flags.conflict() {
            command.error(ErrorKind::ArgumentConflict, conflict).exit();
        }
        flags
    }

    fn conflict(&self) -> Option<&'static str> {
        let reads_stdin = self.snapshot.iter().chain([&self.cloud_config]).filter(|path| path.as_os_str() == "-");
        match self.mode() {
            Mode::Act if !self.snapshot.is_empty() => Some("--snapshot needs --dry-run"),
            Mode::Act if self.once.0 => Some("--once needs --dry-run"),
            Mode::Act if self.output != Format::Table => Some("--output needs --dry-run"),
            Mode::Act | Mode::DryRun if self.now.is_some() => Some("--now needs --dry-run with --snapshot or --once"),
            _ => (reads_stdin.count() > 1).then_some("standard input can be read only once"),
        }
    }

    fn mode(&self) -> Mode {
        match self.dry_run.0 {
            false => Mode::Act,
            true if !self.snapshot.is_empty() => Mode::Offline,
            true if self.once.0 => Mode::Once,
            true => Mode::DryRun,
        }
    }

    pub fn settings(&self) -> Settings {
        let strings = |all: &[String]| all.iter().map(Into::into).collect();
        let planning = Options {
            namespace: self.namespace.as_str().into(),
            expendable_priority_cutoff: self.expendable_pods_priority_cutoff,
            max_node_startup_time: self.max_node_startup_time,
            startup_taints: strings(&self.startup_taint),
            startup_taint_prefixes: strings(&self.startup_taint_prefix),
            status_taints: strings(&self.status_taint),
            ok_unready_count: self.ok_total_unready_count,
            max_unready_percentage: self.max_total_unready_percentage,
            scale_down: self.down.options(),
            ..self.up.options()
        };
        Settings {
            mode: self.mode(),
            planning: Arc::new(planning),
            scan_interval: self.scan_interval,
            state_config_map: self
                .write_status_configmap
                .0
                .then(|| ObjectKey::new(&self.namespace, &self.status_config_map_name)),
            growth: self.up.growth(),
            pace: self.down.pace(),
            drain: self.down.drain(),
        }
    }

    pub fn log_notes(&self) {
        if !self.write_status_configmap.0 && self.mode() == Mode::Act {
            tracing::info!("--write-status-configmap is false, so what is learned of each group is lost at a restart");
        }
        self.up.log_notes();
    }
}

//! The flags for the process itself: its connection to the cluster, endpoints, Lease and log.

use super::values::{Switch, listen_address, name, positive_duration};
use bellows_actors::LeaseSettings;
use bellows_model::ObjectKey;
use bellows_model::quantity::{format_bytes, parse_units};
use bellows_recording::MIN_SIZE_LIMIT;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Debug, clap::Args)]
pub struct ProcessFlags {
    /// The cluster [default: the pod's service account, then KUBECONFIG, then ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,

    /// The API server's URL, in place of the kubeconfig's
    #[arg(long, value_name = "URL")]
    pub kubernetes: Option<String>,

    /// Where the Lease and the status and priority ConfigMaps are
    #[arg(long, value_name = "NAME", default_value = "kube-system", value_parser = name)]
    pub namespace: String,

    /// The longest time between two plans
    #[arg(long, default_value = "10s", value_parser = positive_duration)]
    pub scan_interval: Duration,

    /// Keep the status, and what a restart needs, in the status ConfigMap
    #[arg(long, default_value = "true")]
    pub write_status_configmap: Switch,

    /// The status ConfigMap's name
    #[arg(long, value_name = "NAME", default_value = "cluster-autoscaler-status", value_parser = name)]
    pub status_config_map_name: String,

    /// Where to serve /metrics, /health-check and /readyz [default: :8085, and nowhere in a dry run]
    #[arg(long, value_name = "HOST:PORT", value_parser = listen_address)]
    pub address: Option<String>,

    /// Serve the report page, the plan and a snapshot here. They name workloads, so with no host it is loopback [default: nowhere]
    #[arg(long, value_name = "HOST:PORT", value_parser = listen_address)]
    pub report_address: Option<String>,

    /// Record what planning reads in this file or folder, for `bellows backtest` [default: nowhere]
    #[arg(long, value_name = "PATH")]
    pub record: Option<PathBuf>,

    /// At this size the recording loses its older half. Its disk needs half as much again
    #[arg(long, value_name = "BYTES", default_value = "256Mi", value_parser = recording_size)]
    pub record_max_size: u64,

    /// Export each group's bounds, target size, health and backoff
    #[arg(long, default_value = "false")]
    pub emit_per_nodegroup_metrics: Switch,

    /// /health-check fails after this long without an attempt to plan
    #[arg(long, default_value = "10m", value_parser = positive_duration)]
    pub max_inactivity: Duration,

    /// /health-check fails after this long without a successful plan
    #[arg(long, default_value = "15m", value_parser = positive_duration)]
    pub max_failing_time: Duration,

    /// /health-check fails after this long without a first plan. Until then, the two limits above do not apply
    #[arg(long, default_value = "20m", value_parser = positive_duration)]
    pub max_startup_time: Duration,

    /// Act only while holding the Lease
    #[arg(long, default_value = "true")]
    pub leader_elect: Switch,

    /// The Lease's name
    #[arg(long, value_name = "NAME", default_value = "cluster-autoscaler", value_parser = name)]
    pub leader_elect_resource_name: String,

    /// How long a standby waits before it takes a Lease that is not renewed
    #[arg(long, default_value = "15s", value_parser = positive_duration)]
    pub leader_elect_lease_duration: Duration,

    /// How long the leader goes on acting without a renewal
    #[arg(long, default_value = "10s", value_parser = positive_duration)]
    pub leader_elect_renew_deadline: Duration,

    /// The time between attempts to take or renew the Lease
    #[arg(long, default_value = "2s", value_parser = positive_duration)]
    pub leader_elect_retry_period: Duration,

    /// The log's format
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub logging_format: LogFormat,

    /// Log detail: 5 adds why each node stays, 6 everything. RUST_LOG takes precedence
    #[arg(long = "v", short = 'v', value_name = "LEVEL", default_value_t = 0)]
    pub verbosity: u8,
}

impl ProcessFlags {
    pub fn target(&self) -> bellows_cluster::live::Target<'_> {
        bellows_cluster::live::Target {
            kubeconfig: self.kubeconfig.as_deref(),
            context: self.context.as_deref(),
            server: self.kubernetes.as_deref(),
        }
    }

    /// `None` if Bellows is to keep its state in memory only.
    pub fn status_config_map(&self) -> Option<ObjectKey> {
        self.write_status_configmap.is_on().then(|| ObjectKey::new(&self.namespace, &self.status_config_map_name))
    }

    /// `None` without leader election.
    pub fn lease_settings(&self) -> Option<LeaseSettings> {
        self.leader_elect.is_on().then(|| LeaseSettings {
            key: ObjectKey::new(&self.namespace, &self.leader_elect_resource_name),
            identity: lease_identity(),
            duration: self.leader_elect_lease_duration,
            renew_deadline: self.leader_elect_renew_deadline,
            retry_period: self.leader_elect_retry_period,
        })
    }

    pub fn validate(&self) -> Result<(), &'static str> {
        let lease_times_increase = self.leader_elect_retry_period < self.leader_elect_renew_deadline
            && self.leader_elect_renew_deadline < self.leader_elect_lease_duration;
        if self.leader_elect.is_on() && !lease_times_increase {
            return Err(
                "--leader-elect-retry-period, -renew-deadline and -lease-duration must each be longer than the one before",
            );
        }
        Ok(())
    }
}

fn recording_size(text: &str) -> Result<u64, String> {
    match parse_units(text) {
        Ok(bytes) if bytes >= MIN_SIZE_LIMIT as i64 => Ok(bytes.unsigned_abs()),
        _ => Err(format!("expected a size such as 256Mi, of at least {}", format_bytes(MIN_SIZE_LIMIT as i64))),
    }
}

/// The random suffix is there because two processes can share a hostname, and must not both take the Lease for theirs.
fn lease_identity() -> String {
    let hostname = std::env::var("HOSTNAME").or_else(|_| std::fs::read_to_string("/etc/hostname")).unwrap_or_default();
    format!("{}_{:08x}", hostname.trim(), fastrand::u32(..))
}

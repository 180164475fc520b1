//! The settings that the actors are started with.

pub use bellows_plan::disruption::{DrainSettings, ScaleDownSettings};

use bellows_model::{GroupOptions, ObjectKey, Timestamp};
use bellows_plan::Options;
use bellows_plan::disruption::DisruptionPolicy;
use std::sync::Arc;
use std::time::Duration;

/// Wall time. It is passed in so that `--now` and tests can set it.
pub type Clock = Arc<dyn Fn() -> Timestamp + Send + Sync>;

/// What every actor is given.
#[derive(Clone)]
pub struct Env {
    pub settings: Arc<Settings>,
    pub clock: Clock,
    /// Whether planning runs on the blocking pool. Without that it blocks the actors, and a run in virtual time repeats exactly.
    pub has_threads: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Changes the cluster and the cloud.
    Act,
    /// A shadow: it watches and plans, writes nothing, and expects another autoscaler to act.
    DryRun,
    /// Makes one plan of a live cluster. With no history, timers count as elapsed.
    Once,
    /// Makes one plan from files.
    Offline,
}

impl Mode {
    pub(crate) fn makes_one_plan(self) -> bool {
        matches!(self, Self::Once | Self::Offline)
    }
}

/// Everything that an operator can set.
#[derive(Clone, Debug)]
pub struct Settings {
    pub mode: Mode,
    pub planning: Arc<Options>,
    pub scan_interval: Duration,
    /// Where learned state is stored, if it is.
    pub state_config_map: Option<ObjectKey>,
    pub lease: Option<LeaseSettings>,
    /// For scale-up.
    pub growth: ScaleUpSettings,
    /// For scale-down.
    pub pace: ScaleDownSettings,
    pub drain: DrainSettings,
}

impl Settings {
    pub(crate) fn disruption_policy(&self) -> DisruptionPolicy {
        DisruptionPolicy {
            scale_down: self.pace.clone(),
            drain: self.drain.clone(),
            options: self.planning.clone(),
            timers_count_as_elapsed: self.mode.makes_one_plan(),
        }
    }

    /// What holds for a group that sets nothing itself.
    pub fn group_defaults(&self) -> GroupOptions {
        let down = &self.planning.scale_down;
        GroupOptions {
            utilization_threshold: Some(down.utilization_threshold),
            gpu_utilization_threshold: Some(down.gpu_utilization_threshold),
            ignore_daemon_utilization: Some(down.ignore_daemon_utilization),
            unneeded_time: Some(self.pace.unneeded_time),
            unready_time: Some(self.pace.unready_time),
            max_provision_time: Some(self.growth.max_provision_time),
            max_startup_time: Some(self.planning.max_node_startup_time),
            zero_or_max: false,
        }
    }
}

#[derive(Clone, Debug)]
pub struct LeaseSettings {
    pub key: ObjectKey,
    pub identity: String,
    pub duration: Duration,
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

#[derive(Clone, Debug)]
pub struct ScaleUpSettings {
    pub disagreement_timeout: Duration,
    pub max_nodes_per_scale_up: u32,
    pub max_provision_time: Duration,
    pub initial_backoff: Duration,
    pub max_backoff: Duration,
    pub backoff_reset: Duration,
}

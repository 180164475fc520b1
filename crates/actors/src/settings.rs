use bellows_model::{ObjectKey, Timestamp};
use bellows_plan::Options;
use std::sync::Arc;
use std::time::Duration;

/// Wall time. It is passed in so that `--now` and tests can set it.
pub type Clock = Arc<dyn Fn() -> Timestamp + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Changes the cluster and the cloud.
    Act,
    /// Watches and plans, and writes nothing.
    DryRun,
    /// Makes one plan of a live cluster. With no history, timers count as elapsed.
    Once,
    /// Makes one plan from files.
    Offline,
}

/// Everything that an operator can set.
#[derive(Clone, Debug)]
pub struct Settings {
    pub mode: Mode,
    pub planning: Arc<Options>,
    pub scan_interval: Duration,
    /// Where learned state is stored, if it is.
    pub state_config_map: Option<ObjectKey>,
    pub growth: GrowthSettings,
    pub pace: PaceSettings,
    pub drain: DrainSettings,
}

#[derive(Clone, Debug)]
pub struct GrowthSettings {
    pub max_nodes_per_scale_up: u32,
    pub max_provision_time: Duration,
    pub initial_backoff: Duration,
    pub max_backoff: Duration,
    pub backoff_reset: Duration,
}

/// When, and how many at a time, unneeded nodes go.
#[derive(Clone, Debug)]
pub struct PaceSettings {
    pub unneeded_time: Duration,
    pub unready_time: Duration,
    pub delay_after_add: Duration,
    pub delay_after_delete: Duration,
    pub delay_after_failure: Duration,
    /// Whether those three delays hold only for the group concerned.
    pub delays_are_local: bool,
    pub max_removals: usize,
    pub max_drains: usize,
    pub max_soft_taints: usize,
}

#[derive(Clone, Debug)]
pub struct DrainSettings {
    pub cordon: bool,
    pub delay_after_taint: Duration,
    pub max_eviction_time: Duration,
    pub max_grace_seconds: u32,
    pub detach_timeout: Duration,
    pub deletion_delay_timeout: Duration,
    pub evict_daemons_of_empty: bool,
    pub evict_daemons_of_occupied: bool,
}

use bellows_model::{GroupOptions, ObjectKey, Timestamp};
use bellows_plan::Options;
use std::sync::Arc;
use std::time::Duration;

/// Wall time. It is passed in so that `--now` and tests can set it.
pub type Clock = Arc<dyn Fn() -> Timestamp + Send + Sync>;

/// What every actor is given.
#[derive(Clone)]
pub struct Env {
    pub settings: Arc<Settings>,
    pub clock: Clock,
    /// Without threads, planning blocks the actors, and a run in virtual time repeats exactly.
    pub has_threads: bool,
}

impl Env {
    pub(crate) fn offload<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
        &self,
        work: F,
    ) -> impl Future<Output = T> + use<T, F> {
        let has_threads = self.has_threads;
        async move {
            if !has_threads {
                return work();
            }
            match tokio::task::spawn_blocking(work).await {
                Ok(outcome) => outcome,
                // It panicked or the runtime is shutting down, and either way the process is ending.
                Err(_) => std::future::pending().await,
            }
        }
    }
}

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
    pub lease: Option<LeaseSettings>,
    pub growth: ScaleUpSettings,
    pub pace: ScaleDownSettings,
    pub drain: DrainSettings,
}

impl Settings {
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

/// When, and how many at a time, unneeded nodes go.
#[derive(Clone, Debug)]
pub struct ScaleDownSettings {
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
    /// Whether evicted DaemonSet pods are waited for too.
    pub awaits_daemons: bool,
    pub load_balancer_time: Duration,
    pub detach_timeout: Duration,
    pub deletion_delay_timeout: Duration,
    pub evict_daemons_of_empty: bool,
    pub evict_daemons_of_occupied: bool,
}

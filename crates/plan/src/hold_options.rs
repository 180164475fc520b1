use std::time::Duration;

/// The waits that Bellows adds to upstream's. Each has a flag, named beside it.
#[derive(Clone, Debug)]
pub struct HoldOptions {
    /// `--batch-idle-duration`: a round starts this long after the last pod turned unschedulable.
    pub batch_idle: Duration,
    /// `--batch-max-duration`: and at most this long after the first.
    pub batch_max: Duration,
    /// `--large-batch-size`: from this many pods on, launches wait for the next two windows. Zero for never.
    pub large_batch_size: usize,
    /// `--large-batch-idle-duration`
    pub large_batch_idle: Duration,
    /// `--large-batch-max-duration`
    pub large_batch_max: Duration,
    /// `--cloud-lag-timeout`: how long a change that the cloud accepted, or may have, counts though no inventory shows it.
    pub cloud_lag_timeout: Duration,
    /// `--throttle-backoff-duration`: the first wait of a group's launches after the cloud could not take a request.
    pub throttle_backoff: Duration,
    /// `--futile-scale-up-backoff-duration`: the first backoff of a pod that new nodes did not help.
    pub futile_scale_up_backoff: Duration,
    /// `--max-drain-pause-time`: how long a passing fault may pause a drain before it is rolled back.
    pub max_drain_pause: Duration,
    /// `--workload-backoff-window`: a launch for an evicted workload within this long backs it off. Zero for never.
    pub workload_backoff_window: Duration,
    /// `--workload-backoff-duration`: the first such backoff. `None` is twice the longer of
    /// `--scale-down-unneeded-time` and `--scale-down-delay-after-add`.
    pub workload_backoff: Option<Duration>,
}

impl Default for HoldOptions {
    fn default() -> Self {
        Self {
            batch_idle: Duration::from_millis(250),
            batch_max: Duration::from_secs(2),
            large_batch_size: 50,
            large_batch_idle: Duration::from_secs(2),
            large_batch_max: Duration::from_secs(30),
            cloud_lag_timeout: Duration::from_mins(1),
            throttle_backoff: Duration::from_secs(2),
            futile_scale_up_backoff: Duration::from_mins(30),
            max_drain_pause: Duration::from_mins(5),
            workload_backoff_window: Duration::from_mins(5),
            workload_backoff: None,
        }
    }
}

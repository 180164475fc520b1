//! The flags that say when a disruption may start and how it drains.

use crate::{BackoffPolicy, Options};
use std::sync::Arc;
use std::time::Duration;

/// A backoff of a node or workload doubles five times at most, so that it is tried again within a day or so.
const MAX_BACKOFF_FACTOR: u32 = 32;
/// However short `--consolidate-after` is, a plan gets the time to see a new node or a pod that has stopped.
const MIN_WAIT_FOR_CAPACITY: Duration = Duration::from_secs(10);
/// With a delay flag of zero, a removal that always fails would otherwise be tried in every round.
const SHORTEST_BACKOFF: Duration = Duration::from_secs(5);

/// When, and how many at a time, unneeded nodes are removed.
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
    /// How many of `max_removals` may have pods to evict.
    pub max_drains: usize,
    pub max_soft_taints: usize,
}

/// How one node is drained.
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

/// All the settings that [`admit`](super::admit) and [`next_step`](super::next_step) read.
#[derive(Clone, Debug)]
pub struct DisruptionPolicy {
    pub scale_down: ScaleDownSettings,
    pub drain: DrainSettings,
    pub options: Arc<Options>,
    /// A single plan has no history, so unneeded times, cooldowns and backoffs hold nothing back.
    pub timers_count_as_elapsed: bool,
}

impl DisruptionPolicy {
    pub(super) fn node_backoff(&self) -> BackoffPolicy {
        doubling_from(self.scale_down.delay_after_failure)
    }

    pub(super) fn consolidation_backoff(&self) -> BackoffPolicy {
        doubling_from(self.options.consolidation.quiet_time)
    }

    pub(super) fn drift_backoff(&self) -> BackoffPolicy {
        doubling_from(self.options.maintenance.drift_backoff)
    }

    /// How long consolidation waits for a node's pods to have somewhere to go again, and the flag that sets that. While it
    /// waits, it cannot search for another way.
    pub(super) fn max_wait_for_capacity(&self) -> (Duration, &'static str) {
        let quiet_time = self.options.consolidation.quiet_time.max(MIN_WAIT_FOR_CAPACITY);
        (quiet_time, "--consolidate-after").min((self.options.holds.max_drain_pause, "--max-drain-pause-time"))
    }

    pub(super) fn workload_backoff(&self) -> BackoffPolicy {
        let longer_delay = self.scale_down.delay_after_add.max(self.scale_down.unneeded_time);
        doubling_from(self.options.holds.workload_backoff.unwrap_or(longer_delay.saturating_mul(2)))
    }
}

fn doubling_from(initial: Duration) -> BackoffPolicy {
    let initial = initial.max(SHORTEST_BACKOFF);
    let max = initial.saturating_mul(MAX_BACKOFF_FACTOR);
    // Longer than the longest backoff, so that a failure soon after one does not start from `initial` again.
    BackoffPolicy { initial, max, reset_after: max.saturating_add(Duration::from_hours(12)) }
}

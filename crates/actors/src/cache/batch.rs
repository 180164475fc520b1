//! How long a round waits, so that pods that arrive together are packed together.

use std::time::Duration;
use tokio::time::Instant;

pub(super) const QUIET: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// Bought for piece by piece, a flood of pods costs more for as long as it runs. That is worth a longer wait.
const FLOOD: usize = 50;
const FLOOD_QUIET: Duration = Duration::from_secs(2);
const FLOOD_LONGEST_WAIT: Duration = Duration::from_secs(30);

/// What has called for a round since the last one.
pub(super) struct Batch {
    since: Instant,
    /// Pods that have come to need a node.
    arrivals: usize,
    last_arrival: Instant,
}

impl Batch {
    pub fn new(now: Instant) -> Self {
        Self { since: now, arrivals: 0, last_arrival: now }
    }

    pub fn add(&mut self, arrivals: usize, now: Instant) {
        if arrivals > 0 {
            (self.arrivals, self.last_arrival) = (self.arrivals + arrivals, now);
        }
    }

    /// When to plan, if the latest trigger alone would have it at `asked`.
    pub fn due(&self, asked: Instant) -> Instant {
        if self.arrivals < FLOOD {
            asked.min(self.since + LONGEST_WAIT)
        } else {
            (self.last_arrival + FLOOD_QUIET).min(self.since + FLOOD_LONGEST_WAIT)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Milliseconds from the first arrival to the round, with so many pods in each tenth of a second.
    fn wait(pods: usize, tenths: u32) -> u128 {
        let start = Instant::now();
        let (mut batch, mut due) = (Batch::new(start), start);
        for now in (0..tenths).map(|tenth| start + Duration::from_millis(100) * tenth) {
            if now <= due {
                batch.add(pods, now);
                due = batch.due(now + QUIET);
            }
        }
        (due - start).as_millis()
    }

    #[test]
    fn only_a_flood_is_waited_out_and_not_for_ever() {
        assert_eq!([wait(1, 1), wait(2, 600), wait(10, 101), wait(10, 600)], [250, 2000, 12_000, 30_000]);
    }
}

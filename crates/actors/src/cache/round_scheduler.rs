//! Decides when the next planning round is due, so that pods that arrive together are packed together.

use bellows_plan::HoldOptions;
use std::time::Duration;
use tokio::time::Instant;

/// A round is due at the earliest of three times: when the short window closes, when a large batch
/// closes, and one scan interval after the last round.
///
/// Invariant: while a large batch is open, the short window holds only urgent changes and pods of a higher priority than the batch's.
pub(super) struct RoundScheduler {
    options: HoldOptions,
    scan_interval: Duration,
    last_round: Instant,
    /// What has called for a round since the last one.
    window: Option<Window>,
    /// The priorities of the pods that arrived in that window.
    arrivals: Vec<i32>,
    large_batch: Option<LargeBatch>,
}

#[derive(Clone, Copy)]
struct Window {
    first: Instant,
    last: Instant,
}

impl Window {
    fn closes(self, idle: Duration, max: Duration) -> Instant {
        later(self.last, idle).min(later(self.first, max))
    }
}

/// Nodes launched for a flood of pods piece by piece cost more for as long as they run, which is worth a longer wait.
#[derive(Clone, Copy)]
struct LargeBatch {
    window: Window,
    /// The median of its first pods.
    priority: i32,
}

/// A large batch that is still open when a round starts.
#[derive(Debug, PartialEq)]
pub(super) struct BatchInProgress {
    pub priority: i32,
    pub longest_wait: Duration,
}

/// A flag can give a duration that no `Instant` can hold.
fn later(start: Instant, span: Duration) -> Instant {
    const A_YEAR: Duration = Duration::from_hours(365 * 24);
    start + span.min(A_YEAR)
}

impl RoundScheduler {
    pub fn new(options: HoldOptions, scan_interval: Duration, now: Instant) -> Self {
        Self { options, scan_interval, last_round: now, window: None, arrivals: Vec::new(), large_batch: None }
    }

    /// Something other than a new pending pod may change the plan. It does not put off a round that is due already.
    pub fn note_change(&mut self, now: Instant) {
        if self.large_batch.is_none() {
            self.window.get_or_insert(Window { first: now, last: now });
        }
    }

    /// The same for a change that must not wait for a large batch either.
    pub fn note_urgent_change(&mut self, now: Instant) {
        self.window.get_or_insert(Window { first: now, last: now });
    }

    /// The scheduler is binding pods that had to wait. It is worth letting it finish, within the short window.
    pub fn note_progress(&mut self, now: Instant) {
        if self.large_batch.is_none() {
            self.extend_window(now);
        }
    }

    /// A pod has come to need a node.
    pub fn note_arrival(&mut self, priority: i32, now: Instant) {
        if let Some(batch) = &mut self.large_batch {
            if priority <= batch.priority {
                batch.window.last = now;
            } else {
                self.extend_window(now);
            }
            return;
        }
        let window = self.extend_window(now);
        self.arrivals.push(priority);
        if self.arrivals.len() == self.options.large_batch_size {
            self.arrivals.sort_unstable();
            let priority = self.arrivals[self.arrivals.len() / 2];
            self.large_batch = Some(LargeBatch { window, priority });
            if self.arrivals.last() == Some(&priority) {
                self.window = None;
            }
        }
    }

    fn extend_window(&mut self, now: Instant) -> Window {
        let first = self.window.map_or(now, |window| window.first);
        *self.window.insert(Window { first, last: now })
    }

    pub fn next_round(&self) -> Instant {
        let options = &self.options;
        let window = self.window.map(|window| window.closes(options.batch_idle, options.batch_max));
        let batch = self.large_batch.map(|batch| self.closing_time(batch));
        window.into_iter().chain(batch).fold(later(self.last_round, self.scan_interval), Instant::min)
    }

    fn closing_time(&self, batch: LargeBatch) -> Instant {
        batch.window.closes(self.options.large_batch_idle, self.options.large_batch_max)
    }

    pub fn begin_round(&mut self, now: Instant) -> Option<BatchInProgress> {
        self.last_round = now;
        self.window = None;
        self.arrivals.clear();
        self.large_batch = self.large_batch.filter(|batch| now < self.closing_time(*batch));
        let batch = self.large_batch?;
        let longest_wait = later(batch.window.first, self.options.large_batch_max) - now;
        Some(BatchInProgress { priority: batch.priority, longest_wait })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `arrivals` gives the priorities of the pods that come in each tenth of a second. The result has the
    /// milliseconds until each round, and whether a batch was open then, up to the first round with none.
    fn rounds(options: HoldOptions, arrivals: impl Fn(u32) -> Vec<i32>) -> Vec<(u128, bool)> {
        let start = Instant::now();
        let mut scheduler = RoundScheduler::new(options, Duration::from_secs(10), start);
        let mut rounds = Vec::new();
        for tenth in 0.. {
            let now = start + Duration::from_millis(100) * tenth;
            let due = scheduler.next_round();
            if due <= now {
                let is_open = scheduler.begin_round(due).is_some();
                rounds.push(((due - start).as_millis(), is_open));
                if !is_open {
                    break;
                }
            }
            for priority in arrivals(tenth) {
                scheduler.note_arrival(priority, now);
            }
        }
        rounds
    }

    fn steady(pods: usize, tenths: u32) -> impl Fn(u32) -> Vec<i32> {
        move |tenth| vec![0; if tenth < tenths { pods } else { 0 }]
    }

    #[test]
    fn a_few_pods_wait_only_for_the_short_window() {
        assert_eq!(rounds(HoldOptions::default(), steady(1, 1)), [(250, false)]);
        assert_eq!(rounds(HoldOptions::default(), steady(2, 600)), [(2000, false)]);
    }

    #[test]
    fn a_large_batch_is_waited_for_but_not_for_ever_and_plans_go_on_meanwhile() {
        assert_eq!(rounds(HoldOptions::default(), steady(10, 101)), [(10_000, true), (12_000, false)]);
        assert_eq!(rounds(HoldOptions::default(), steady(10, 600)), [(10_000, true), (20_000, true), (30_000, false)]);
    }

    #[test]
    fn a_pod_of_higher_priority_gets_a_round_in_the_middle_of_a_large_batch() {
        let arrivals = |tenth| [steady(10, 50)(tenth), vec![1000; usize::from(tenth == 30)]].concat();
        assert_eq!(rounds(HoldOptions::default(), arrivals), [(3250, true), (6900, false)]);
    }

    #[test]
    fn a_size_of_zero_turns_large_batches_off() {
        assert_eq!(
            rounds(HoldOptions { large_batch_size: 0, ..HoldOptions::default() }, steady(10, 600)),
            [(2000, false)]
        );
    }
}

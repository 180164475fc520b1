//! Logs a shadow's verdict often enough to follow, and seldom enough to read.

use bellows_model::{Timestamp, Verdict, elapsed};
use std::time::Duration;

/// The least time between two lines. It also gives the other autoscaler time to act on what Bellows has just asked for.
const AFTER_CHANGE: Duration = Duration::from_secs(30);
/// The time between two lines while only the sums grow.
const WITHOUT_CHANGE: Duration = Duration::from_mins(10);

#[derive(Default)]
pub struct VerdictLog {
    latest: Option<Verdict>,
    logged: Verdict,
    logged_at: Option<Timestamp>,
    /// When the verdict first differed from `logged` in more than its sums.
    changed_at: Option<Timestamp>,
}

impl VerdictLog {
    pub fn observe(&mut self, verdict: &Verdict, now: Timestamp) {
        if self.is_due(verdict, now) {
            tracing::info!("verdict so far: {}", verdict.sentences().join(" "));
        }
        self.latest = Some(verdict.clone());
    }

    pub fn log_final(&self) {
        if let Some(verdict) = &self.latest {
            tracing::info!("final verdict: {}", verdict.sentences().join(" "));
        }
    }

    /// If it is, it counts as logged.
    fn is_due(&mut self, verdict: &Verdict, now: Timestamp) -> bool {
        if node_counts(verdict) != node_counts(&self.logged) {
            self.changed_at.get_or_insert(now);
        }
        let is_due = self.changed_at.is_some_and(|at| elapsed(at, now) >= AFTER_CHANGE)
            || elapsed(self.logged_at.unwrap_or(verdict.since), now) >= WITHOUT_CHANGE;
        if is_due {
            self.logged = verdict.clone();
            self.logged_at = Some(now);
            self.changed_at = None;
        }
        is_due
    }
}

fn node_counts(verdict: &Verdict) -> [usize; 5] {
    let Verdict { bellows_bought, other_bought, other_bought_unplanned, removable, other_removed_first, .. } = verdict;
    [bellows_bought, other_bought, other_bought_unplanned, removable, other_removed_first].map(|part| part.nodes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_is_logged_after_half_a_minute_and_growing_sums_every_ten_minutes() {
        let mut log = VerdictLog::default();
        let mut verdict = Verdict::default();
        let mut logged_at = Vec::new();
        for second in (0..=1400).step_by(10) {
            verdict.saved.amount += 0.01;
            if (700..=740).contains(&second) {
                verdict.bellows_bought.nodes += 1;
            }
            if log.is_due(&verdict, Timestamp::from_second(second).unwrap()) {
                logged_at.push(second);
            }
        }
        assert_eq!(logged_at, [600, 730, 770, 1370]);
    }
}

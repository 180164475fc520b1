//! The one exponential backoff, used for groups, zones, nodes, workloads and pods.

use bellows_model::{Timestamp, after};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// A cause is stored in a ConfigMap, and a cloud can send any amount of text.
const MAX_CAUSE_CHARS: usize = 500;

/// How long one kind of backoff lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BackoffPolicy {
    pub initial: Duration,
    pub max: Duration,
    /// A failure this long after the last one starts again from `initial`.
    pub reset_after: Duration,
}

/// A wait that doubles with each failure.
///
/// Invariant: `failures` is at least one, and `until` is the time of the last failure plus `length`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredBackoff", into = "StoredBackoff")]
pub struct ExponentialBackoff {
    failures: u32,
    length: Duration,
    until: Timestamp,
    cause: String,
}

impl ExponentialBackoff {
    /// A failure during a backoff restarts it. One after a backoff doubles it, unless that was long ago.
    pub fn after_failure(previous: Option<&Self>, policy: &BackoffPolicy, cause: &str, now: Timestamp) -> Self {
        let (failures, length) = match previous {
            Some(previous) if previous.is_active(now) => (previous.failures, previous.length.max(policy.initial)),
            Some(previous) if !previous.is_forgotten(policy, now) => {
                // A stored backoff has its length or its count, and either says how far it had doubled.
                let by_count = policy.initial.saturating_mul(2u32.saturating_pow(previous.failures));
                let doubled = previous.length.saturating_mul(2).max(by_count);
                (previous.failures.saturating_add(1), doubled.min(policy.max.max(policy.initial)))
            }
            _ => (1, policy.initial),
        };
        Self { failures, length, until: after(now, length), cause: cause.chars().take(MAX_CAUSE_CHARS).collect() }
    }

    /// A backoff of which only the count and the end are known.
    pub fn resumed(failures: u32, until: Timestamp) -> Self {
        Self { failures: failures.max(1), length: Duration::ZERO, until, cause: String::new() }
    }

    pub fn is_active(&self, now: Timestamp) -> bool {
        now < self.until
    }

    pub fn is_forgotten(&self, policy: &BackoffPolicy, now: Timestamp) -> bool {
        now >= self.until.max(after(self.failed_at(), policy.reset_after))
    }

    /// Starts the wait again, without doubling it, if it was active at `then` and is over now.
    pub fn restart_if_expired_since(&mut self, then: Timestamp, now: Timestamp) {
        if self.failed_at() <= then && self.is_active(then) && !self.is_active(now) {
            self.until = after(now, self.length);
        }
    }

    pub fn failures(&self) -> u32 {
        self.failures
    }

    pub fn length(&self) -> Duration {
        self.length
    }

    pub fn until(&self) -> Timestamp {
        self.until
    }

    /// Empty if it was stored without one.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    pub fn failed_at(&self) -> Timestamp {
        self.until.checked_sub(self.length).unwrap_or(Timestamp::MIN)
    }
}

/// `bellows.v1` has groups' backoffs as `length`, `failedAt` and `cause`, and those of nodes and workloads as
/// `times` and `until`. Either form is read, and all five fields are written, so that every release can read them.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StoredBackoff {
    length: Duration,
    failed_at: Timestamp,
    cause: String,
    times: u32,
    until: Option<Timestamp>,
}

impl From<StoredBackoff> for ExponentialBackoff {
    fn from(stored: StoredBackoff) -> Self {
        let until = stored.until.unwrap_or(after(stored.failed_at, stored.length));
        Self { failures: stored.times.max(1), length: stored.length, until, cause: stored.cause }
    }
}

impl From<ExponentialBackoff> for StoredBackoff {
    fn from(backoff: ExponentialBackoff) -> Self {
        Self {
            length: backoff.length,
            failed_at: backoff.failed_at(),
            times: backoff.failures,
            until: Some(backoff.until),
            cause: backoff.cause,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POLICY: BackoffPolicy = BackoffPolicy {
        initial: Duration::from_mins(5),
        max: Duration::from_mins(30),
        reset_after: Duration::from_hours(3),
    };

    fn minute(count: u64) -> Timestamp {
        after(Timestamp::UNIX_EPOCH, Duration::from_mins(count))
    }

    #[test]
    fn it_restarts_while_active_doubles_up_to_the_maximum_and_is_forgotten() {
        let mut backoff = None;
        for (failed_at, until) in [(0, 5), (2, 7), (7, 17), (20, 40), (40, 70), (100, 130), (280, 285)] {
            let next = ExponentialBackoff::after_failure(backoff.as_ref(), &POLICY, "no capacity", minute(failed_at));
            assert_eq!(next.until(), minute(until));
            backoff = Some(next);
        }
    }

    #[test]
    fn both_stored_forms_go_on_doubling() {
        let of_group = r#"{"length": {"secs": 600, "nanos": 0}, "failedAt": "1970-01-01T00:00:00Z", "cause": "x"}"#;
        for stored in [of_group, r#"{"times": 2, "until": "1970-01-01T00:10:00Z"}"#] {
            let stored: ExponentialBackoff = serde_json::from_str(stored).unwrap();
            assert_eq!(stored.until(), minute(10));
            assert_eq!(ExponentialBackoff::after_failure(Some(&stored), &POLICY, "", minute(10)).until(), minute(30));
        }
    }
}

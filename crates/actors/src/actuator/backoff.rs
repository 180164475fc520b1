use crate::ScaleUpSettings;
use bellows_model::{Timestamp, after, elapsed};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// A group's pause after failed scale-ups.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Backoff {
    pub length: Duration,
    failed_at: Timestamp,
    cause: String,
}

impl Backoff {
    /// A failure during a pause restarts it. One after a pause doubles it, unless that was long ago.
    pub fn after_failure(previous: Option<&Self>, cause: &str, settings: &ScaleUpSettings, now: Timestamp) -> Self {
        let length = match previous.filter(|it| !it.is_forgotten(settings, now)) {
            None => settings.initial_backoff,
            Some(previous) if now < previous.until() => previous.length,
            Some(previous) => previous.length.saturating_mul(2).min(settings.max_backoff.max(settings.initial_backoff)),
        };
        Self { length, failed_at: now, cause: cause.chars().take(500).collect() }
    }

    pub fn is_forgotten(&self, settings: &ScaleUpSettings, now: Timestamp) -> bool {
        elapsed(self.failed_at, now) >= settings.backoff_reset.max(self.length)
    }

    /// Starts the pause again if it was running at `then` and is over now.
    pub fn outlast(&mut self, then: Timestamp, now: Timestamp) {
        if self.failed_at <= then && then < self.until() && self.until() <= now {
            self.failed_at = now;
        }
    }

    fn until(&self) -> Timestamp {
        after(self.failed_at, self.length)
    }

    /// Why the group may not grow now, if it may not.
    pub fn reason(&self, now: Timestamp) -> Option<String> {
        (now < self.until()).then(|| format!("backed off until {}: {}", self.until().strftime("%FT%TZ"), self.cause))
    }
}

//! What a cloud announces about the end of an instance. The serde names are a stored format.

use crate::{Str, Timestamp, after};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// How long before its end a Spot instance is warned.
pub const SPOT_WARNING_TIME: Duration = Duration::from_mins(2);

/// An instance that still runs this long after it should have ended was not taken away after all.
const SURVIVAL_TIME: Duration = Duration::from_mins(5);

/// A recommendation has no deadline, and nothing need follow it.
const RECOMMENDATION_LIFETIME: Duration = Duration::from_hours(1);

/// A retirement is scheduled for some time on or after its date.
const SCHEDULED_CHANGE_LIFETIME: Duration = Duration::from_hours(24);

/// The longest that a lifecycle hook can hold an instance without a heartbeat.
const LONGEST_LIFECYCLE_HOOK: Duration = Duration::from_hours(2);

/// One announcement. Of those with the same instance, kind and event, the one that was sent last holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InterruptionNotice {
    /// As in [`Instance::id`](crate::Instance::id).
    pub instance: Str,
    pub kind: NoticeKind,
    /// Tells one scheduled change or lifecycle hook of an instance from another. Empty for the other kinds.
    #[serde(default, skip_serializing_if = "Str::is_empty")]
    pub event: Str,
    pub sent: Timestamp,
    /// When the instance is to end, if the cloud says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Timestamp>,
    /// It has been called off or is over. It is kept so that an older copy which arrives late changes nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_closed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum NoticeKind {
    /// The cloud takes the instance back at the deadline.
    SpotWarning,
    /// The instance is more likely than usual to be taken back.
    RebalanceRecommendation,
    /// Maintenance or retirement, usually days ahead.
    ScheduledChange,
    /// The instance may have stopped. Such messages overtake each other, so this only leads to a fresh read.
    StateChange,
    /// A fresh read has shown that the instance is stopping, or has stopped or terminated.
    Stopped,
    /// The instance is being terminated, and waits for Bellows to drain it.
    LifecycleHook,
    /// The same, but it waits for another tool.
    ForeignLifecycleHook,
}

impl InterruptionNotice {
    pub fn new(instance: impl Into<Str>, kind: NoticeKind, sent: Timestamp) -> Self {
        let deadline = (kind == NoticeKind::SpotWarning).then(|| after(sent, SPOT_WARNING_TIME));
        Self { instance: instance.into(), kind, event: Str::default(), sent, deadline, is_closed: false }
    }

    /// From when it says nothing about the instance any more.
    pub fn expires(&self) -> Timestamp {
        let lifetime = match self.kind {
            NoticeKind::SpotWarning | NoticeKind::StateChange | NoticeKind::Stopped => SURVIVAL_TIME,
            NoticeKind::RebalanceRecommendation => RECOMMENDATION_LIFETIME,
            NoticeKind::ScheduledChange => SCHEDULED_CHANGE_LIFETIME,
            NoticeKind::LifecycleHook | NoticeKind::ForeignLifecycleHook => LONGEST_LIFECYCLE_HOOK,
        };
        after(self.deadline.unwrap_or(self.sent), lifetime)
    }

    pub fn is_open(&self, now: Timestamp) -> bool {
        !self.is_closed && now < self.expires()
    }
}

/// What a fresh read of one instance says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PowerState {
    /// Starting or running.
    Running,
    /// Stopping, stopped or shutting down. It may still write to its volumes, or start again.
    Stopped,
    /// It has ended for good.
    Terminated,
}

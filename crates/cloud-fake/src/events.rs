//! What a user makes happen to an instance, by annotating its Node.

use bellows_model::{InterruptionNotice, NoticeKind, Str, Timestamp, after};
use std::time::Duration;

pub(crate) const EVENT_ANNOTATION: &str = "bellows.dev/fake-event";

/// What the provider reports of a drifted instance.
pub(crate) const DRIFT: &str = "the fake cloud has marked its instance as drifted";

/// How far ahead a scheduled change is announced. Nothing happens at that time.
const MAINTENANCE_NOTICE_TIME: Duration = Duration::from_hours(48);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    /// A Spot warning, and after `delays.interruption` the end of the instance.
    Interrupt,
    Rebalance,
    Maintenance,
    Drift,
    /// The kubelet stops answering while the instance runs on.
    Hang,
    /// The instance terminates with no warning.
    Kill,
}

impl Event {
    const NAMES: [(&str, Self); 6] = [
        ("interrupt", Self::Interrupt),
        ("rebalance", Self::Rebalance),
        ("maintenance", Self::Maintenance),
        ("drift", Self::Drift),
        ("hang", Self::Hang),
        ("kill", Self::Kill),
    ];

    /// `Err` is a warning for the plan.
    pub fn parse(node: &str, value: &str) -> Result<Self, String> {
        let event = Self::NAMES.iter().find(|(name, _)| *name == value).map(|(_, event)| *event);
        event.ok_or_else(|| {
            let names = Self::NAMES.map(|(name, _)| name).join(", ");
            format!("node {node} has {EVENT_ANNOTATION}={value:?}, which is none of {names}")
        })
    }

    /// What the cloud announces when the event begins.
    pub fn notice(self, instance: Str, sent: Timestamp) -> Option<InterruptionNotice> {
        let notice = |kind: NoticeKind| InterruptionNotice::new(instance, kind, sent);
        match self {
            Self::Interrupt => Some(notice(NoticeKind::SpotWarning)),
            Self::Rebalance => Some(notice(NoticeKind::RebalanceRecommendation)),
            Self::Maintenance => {
                let deadline = Some(after(sent, MAINTENANCE_NOTICE_TIME));
                Some(InterruptionNotice { deadline, ..notice(NoticeKind::ScheduledChange) })
            }
            Self::Kill => Some(notice(NoticeKind::StateChange)),
            Self::Drift | Self::Hang => None,
        }
    }
}

//! Watches that sync late, go silent, fail, and lose events until they list again.

use super::Process;
use crate::Safeguard;
use crate::world::World;
use bellows_cluster::live::{ApiError, WatchEvent};
use bellows_model::{Kind, Str};
use std::time::Duration;

pub(crate) const WATCHED_KINDS: [Kind; 9] = [
    Kind::Pod,
    Kind::Node,
    Kind::PersistentVolumeClaim,
    Kind::PersistentVolume,
    Kind::CSINode,
    Kind::StorageClass,
    Kind::PodDisruptionBudget,
    Kind::DaemonSet,
    Kind::ReplicaSet,
];

const LONGEST_FIRST_SYNC: Duration = Duration::from_secs(3);

/// Invariant: a fault strikes only a watch that has caught up since the last one, so its lag stays bounded.
pub(super) struct Watch {
    /// The resource version up to which it has delivered. `None` calls for a list.
    version: Option<usize>,
    /// It delivers nothing until then. `None` once it has caught up.
    stalled_until: Option<Duration>,
    /// Since when it has been failing, or has not synced.
    failing_since: Option<Duration>,
    /// A failure that it has still to report.
    unreported_failure: Option<ApiError>,
}

impl Watch {
    pub fn new(world: &mut World) -> Self {
        let sync_time = world.up_to(LONGEST_FIRST_SYNC);
        world.wake_after(sync_time);
        Self {
            version: None,
            stalled_until: Some(world.age() + sync_time),
            failing_since: Some(Duration::ZERO),
            unreported_failure: None,
        }
    }
}

impl Process {
    /// Since when one of its watches has been failing or not synced, if one is.
    pub fn watch_failing_since(&self) -> Option<Duration> {
        self.watches.values().filter_map(|watch| watch.failing_since).min()
    }

    pub fn is_watch_silent(&self, kind: Kind, now: Duration) -> bool {
        let is_silent =
            |watch: &Watch| watch.failing_since.is_none() && watch.stalled_until.is_some_and(|end| now < end);
        self.watches.get(&kind).is_some_and(is_silent)
    }
}

impl World {
    fn watch_mut(&mut self, process: &str, kind: Kind) -> &mut Watch {
        self.process_mut(process).watches.get_mut(&kind).expect("every process watches every kind")
    }

    /// Returns whether the watch was running, and so has been stalled.
    fn stall_watch(&mut self, process: &Str, kind: Kind, length: Duration, how: &str) -> bool {
        let until = self.age() + length;
        let watch = self.watch_mut(process, kind);
        if watch.stalled_until.is_some() {
            return false;
        }
        watch.stalled_until = Some(until);
        self.wake_after(length);
        self.note(format_args!("{process}'s watch of {kind:?} {how} until {:.1}", until.as_secs_f64()));
        true
    }

    pub fn fail_watch(&mut self, process: &Str, kind: Kind, length: Duration) {
        if !self.stall_watch(process, kind, length, "fails") {
            return;
        }
        let age = self.age();
        let is_reported = !self.lacks(Safeguard::WatchFailures);
        let watch = self.watch_mut(process, kind);
        watch.version = None;
        watch.failing_since = Some(age);
        if is_reported {
            watch.unreported_failure =
                Some(ApiError { action: "watch".into(), cause: "gone".into(), status: Some(410) });
        }
    }

    /// At times the events of the silence are lost, and only a list shows where they led.
    pub fn silence_watch(&mut self, process: &Str, kind: Kind, length: Duration) {
        if self.stall_watch(process, kind, length, "goes silent") && self.chance(0.3) {
            self.watch_mut(process, kind).version = None;
        }
    }

    /// What a watch delivers in this step.
    pub(super) fn poll_watch(&mut self, process: &str, kind: Kind) -> Vec<WatchEvent> {
        let age = self.age();
        let latest = self.api.version(kind);
        let watch = self.watch_mut(process, kind);
        if let Some(failure) = watch.unreported_failure.take() {
            return vec![WatchEvent::Failed(failure)];
        }
        if watch.stalled_until.is_some_and(|until| age < until) {
            return Vec::new();
        }
        watch.stalled_until = None;
        watch.failing_since = None;
        let progress = || WatchEvent::Progress(latest.to_string());
        let events = match watch.version.replace(latest) {
            Some(version) if version == latest => return Vec::new(),
            Some(version) => {
                let mut events = self.api.events_since(kind, version);
                events.push(progress());
                events
            }
            None => {
                let mut events = self.api.list_as_events(kind);
                events.extend([progress(), WatchEvent::Current]);
                events
            }
        };
        if self.lacks(Safeguard::FreshLooks) {
            let delivered = &mut self.process_mut(process).delivered;
            for event in &events {
                event.clone().apply_to(kind, delivered);
            }
        }
        events
    }
}

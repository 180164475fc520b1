//! How long things took in the recording, so that they take as long in a replay.

use bellows_model::{Pod, Str};
use std::collections::BTreeMap;
use std::time::Duration;

/// For a recording in which no node was launched. It is about what an EKS node takes.
pub(crate) const ASSUMED_BOOT_TIME: Duration = Duration::from_secs(90);
/// A pod that took longer was waiting for something other than the scheduler and its volumes.
pub(super) const LONGEST_BINDING: Duration = Duration::from_mins(1);

/// What the time to bind a pod depends on. Volumes have to be provisioned, and a refused pod waits out its backoff.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct BindingKind {
    has_claims: bool,
    was_refused: bool,
}

impl BindingKind {
    fn of(unbound: &Pod) -> Self {
        Self { has_claims: unbound.has_claims(), was_refused: unbound.marked_unschedulable }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Mean {
    total: Duration,
    count: u32,
}

impl Mean {
    pub fn add(&mut self, time: Duration) {
        self.total += time;
        self.count += 1;
    }

    /// Zero if nothing was added.
    pub fn get(&self) -> Duration {
        self.total / self.count.max(1)
    }
}

/// Most of these times are shorter than the time between two frames. Only a mean can tell how long they are.
#[derive(Debug, Default)]
pub(crate) struct Timings {
    /// By group: from each request for a node until that was ready.
    pub boots: BTreeMap<Str, Vec<Duration>>,
    /// From a pod's binding until it was ready.
    pub pod_startup: Mean,
    /// From a pod's deletion until it was gone.
    pub pod_stop: Mean,
    /// From when a pod had a node to go to until it was bound.
    bindings: BTreeMap<BindingKind, Mean>,
}

impl Timings {
    pub fn add_binding(&mut self, unbound: &Pod, time: Duration) {
        if time <= LONGEST_BINDING {
            self.bindings.entry(BindingKind::of(unbound)).or_default().add(time);
        }
    }

    pub fn binding(&self, unbound: &Pod) -> Duration {
        self.bindings.get(&BindingKind::of(unbound)).map_or(Duration::ZERO, Mean::get)
    }
}

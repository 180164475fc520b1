//! Records on a disruption what its steps came to.

use super::next_step::{Wait, pods_still_there};
use super::observation::NodeObservation;
use super::surge::{ready_successors, released_pods};
use super::{BudgetTurns, Disruption, DisruptionPolicy, Outcome};
use crate::DrainStatus;
use bellows_model::{
    CloudErrorKind, DisruptionPhase, ObjectKey, PersistentVolumeClaim, Pod, Snapshot, Str, Timestamp,
    UnremovableReason, after, elapsed,
};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// How soon a failed call to the API server is made again, at the least and at the most.
/// The client has already retried it briefly.
const API_RETRY: Duration = Duration::from_secs(2);
const SLOWEST_API_RETRY: Duration = Duration::from_secs(20);
/// How soon a deletion that the cloud refused is asked for again. Each attempt costs two live checks.
const CLOUD_RETRY: Duration = Duration::from_secs(10);
/// Faults closer together than this count as one pause, so that a step that always fails ends in a rollback.
const SAME_PAUSE_WITHIN: Duration = Duration::from_mins(1);
/// After this long, a drain that only waits for pods to stop no longer counts against the parallelism flags.
/// A grace period can be an hour, and the default of one drain at a time would hold every other node that long.
const SLOW_TERMINATION: Duration = Duration::from_mins(1);

/// What the latest trustworthy plan says of a node under disruption.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum PlanVerdict {
    /// This leader has made no such plan yet.
    #[default]
    Unknown,
    Removes,
    Keeps {
        code: UnremovableReason,
        message: String,
    },
}

/// What came of asking the cloud to delete an instance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DeletionResult {
    Accepted,
    /// It may or may not have taken effect.
    Unknown(String),
    Refused {
        kind: CloudErrorKind,
        cause: String,
    },
    /// The last check failed, so no request was sent.
    NotSent(String),
}

/// The part of a disruption that is not stored. A new leader starts from the default, and so checks everything again.
#[derive(Clone, Debug, Default)]
pub(super) struct Progress {
    pub verdict: PlanVerdict,
    pub is_taint_written: bool,
    /// When this leader's watch first showed the taint.
    pub taint_seen_at: Option<Timestamp>,
    /// The latest one. A pause discards it.
    pub live_check: Option<LiveCheck>,
    /// Set by the first live check that finds the node empty. A pause discards it.
    pub verification: Option<Verification>,
    /// By pod: evictions that have been tried and not granted.
    pub refusals: BTreeMap<ObjectKey, Refusal>,
    /// By pod whose eviction has not been granted: how many requests for it have had no answer.
    pub unanswered_evictions: BTreeMap<ObjectKey, u32>,
    /// Since when pods have been due for eviction and none was granted.
    pub stalled_since: Option<Timestamp>,
    /// Since when every remaining pod has been terminating.
    pub terminating_since: Option<Timestamp>,
    pub is_termination_slow: bool,
    pub fault: Option<Fault>,
    pub pause: Option<Pause>,
    /// From the last check until the cloud answers.
    pub is_deletion_in_flight: bool,
    /// When it first released pods for a surge, and when it last did.
    pub surge_started: Option<Timestamp>,
    pub released_at: Option<Timestamp>,
    /// Since when every released pod has had a ready successor.
    pub successors_ready_since: Option<Timestamp>,
    pub are_pods_restored: bool,
    pub is_untainted: bool,
    /// What it waits for at present.
    pub wait: Option<Wait>,
}

#[derive(Clone, Debug)]
pub(super) struct LiveCheck {
    pub started: Timestamp,
    pub finished: Timestamp,
    pub status: Arc<DrainStatus>,
}

/// What is left to do between the last two live checks.
#[derive(Clone, Debug)]
pub(super) struct Verification {
    pub found_empty_at: Timestamp,
    pub daemon_pods_to_evict: Vec<Arc<Pod>>,
    /// The band of DaemonSet pods that was evicted last.
    pub evicted_daemon_pods: Vec<Arc<Pod>>,
    pub daemon_pods_evicted_at: Timestamp,
    pub claims_to_release: Vec<Arc<PersistentVolumeClaim>>,
}

#[derive(Clone, Debug)]
pub(super) struct Refusal {
    pub at: Timestamp,
    pub cause: String,
}

/// A step that failed and is to be tried again.
#[derive(Clone, Debug)]
pub(super) struct Fault {
    pub cause: String,
    pub retry_at: Timestamp,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Pause {
    since: Timestamp,
    last_seen: Timestamp,
}

impl Progress {
    pub fn enter_phase(&mut self) {
        self.pause = None;
        self.fault = None;
        self.wait = None;
        self.terminating_since = None;
        self.is_termination_slow = false;
    }

    /// When the pause began, if the disruption were to pause now.
    pub fn paused_since(&self, now: Timestamp) -> Timestamp {
        match self.pause {
            Some(pause) if elapsed(pause.last_seen, now) < SAME_PAUSE_WITHIN => pause.since,
            _ => now,
        }
    }
}

impl Disruption {
    /// Starts the timers that follow from an observation. Call it before each [`next_step`](super::next_step).
    pub fn observe(&mut self, observation: &NodeObservation, now: Timestamp) {
        let may_count_taint = self.progress.is_taint_written || self.phase > DisruptionPhase::Tainting;
        if may_count_taint && observation.shows_taint(self) {
            self.progress.taint_seen_at.get_or_insert(now);
        }
        let mut released = released_pods(observation.snapshot, self.node()).peekable();
        let has_released = released.peek().is_some();
        if has_released {
            self.progress.surge_started.get_or_insert(now);
        }
        if has_released && released.all(|pod| ready_successors(pod, observation.snapshot).is_some()) {
            self.progress.successors_ready_since.get_or_insert(now);
        } else {
            self.progress.successors_ready_since = None;
        }
        if let Some(since) = self.progress.terminating_since {
            self.progress.is_termination_slow = elapsed(since, now) >= SLOW_TERMINATION;
        }
    }

    pub(super) fn only_awaits_termination(&self) -> bool {
        self.progress.is_termination_slow
    }

    /// Whether this leader has resumed it and has yet to make its first plan, which it pauses for as a matter of course.
    pub fn awaits_first_plan(&self) -> bool {
        self.progress.verdict == PlanVerdict::Unknown
    }

    pub fn record_verdict(&mut self, verdict: PlanVerdict) {
        self.progress.verdict = verdict;
    }

    /// Returns whether it waits for something else than before.
    pub fn record_wait(&mut self, wait: Wait, now: Timestamp) -> bool {
        if wait.is_for_last_pods {
            self.progress.terminating_since.get_or_insert(now);
        }
        if wait.is_for_eviction {
            self.progress.stalled_since.get_or_insert(now);
        }
        let is_new = self.progress.wait.as_ref().is_none_or(|previous| previous.what != wait.what);
        self.progress.wait = Some(wait);
        is_new
    }

    /// Like [`Self::record_wait`]. Whatever was checked before a pause is checked again after it.
    pub fn record_pause(&mut self, wait: Wait, now: Timestamp) -> bool {
        self.progress.pause = Some(Pause { since: self.progress.paused_since(now), last_seen: now });
        self.progress.live_check = None;
        self.progress.verification = None;
        self.progress.stalled_since = None;
        self.record_wait(wait, now)
    }

    /// A call to the API server failed in a way that may pass.
    pub fn record_fault(&mut self, cause: String, now: Timestamp) {
        // The longer a fault has lasted, the less likely it is to end soon, and the less often it is tried.
        let paused_for = elapsed(self.progress.paused_since(now), now);
        self.progress.fault =
            Some(Fault { cause, retry_at: after(now, (paused_for / 4).clamp(API_RETRY, SLOWEST_API_RETRY)) });
    }

    /// An action begins, so it no longer waits.
    pub fn record_action(&mut self) {
        self.progress.wait = None;
    }

    pub fn record_deletion_queued(&mut self) {
        self.progress.wait = Some(Wait::new("the provider to take the deletion", None, None));
    }

    pub fn record_taint(&mut self) {
        self.progress.is_taint_written = true;
    }

    /// The requests may have taken effect, whatever their answers.
    pub fn record_release_sent(&mut self, now: Timestamp) {
        self.progress.surge_started.get_or_insert(now);
        self.progress.released_at = Some(now);
    }

    pub fn record_pods_restored(&mut self) {
        self.progress.are_pods_restored = true;
    }

    pub fn record_untaint(&mut self) {
        self.progress.is_untainted = true;
    }

    /// Records a live check that found no reason to keep the node. From `Verifying` on it must also
    /// have found it empty, and `Err` says which pod it found.
    pub fn record_live_check(
        &mut self,
        status: DrainStatus,
        started: Timestamp,
        policy: &DisruptionPolicy,
        now: Timestamp,
    ) -> Result<(), String> {
        if matches!(self.phase, DisruptionPhase::Verifying | DisruptionPhase::Deleting) {
            if let Some(pod) = pods_still_there(&status, now).next() {
                return Err(format!("pod {} is still on it", pod.key));
            }
            if policy.options.scale_down.release_disposable_volumes {
                let volumes = status.volumes_left_behind.iter();
                self.orphaned_volumes = volumes.map(|volume| (volume.name.clone(), volume.uid.clone())).collect();
            }
            if self.progress.verification.is_none() {
                self.progress.verification = Some(self.new_verification(&status, policy, now));
            }
        }
        self.progress.live_check = Some(LiveCheck { started, finished: now, status: Arc::new(status) });
        Ok(())
    }

    fn new_verification(&self, status: &DrainStatus, policy: &DisruptionPolicy, now: Timestamp) -> Verification {
        let evicts_by_default = if self.removal.pods.is_empty() {
            policy.drain.evict_daemons_of_empty
        } else {
            policy.drain.evict_daemons_of_occupied
        };
        let mut daemon_pods_to_evict = Vec::new();
        // In `Deleting` they have been evicted once, and what runs now was started again.
        if self.phase == DisruptionPhase::Verifying {
            daemon_pods_to_evict = status.daemons.clone();
            daemon_pods_to_evict.retain(|pod| pod.shape.eviction.evict_daemon.unwrap_or(evicts_by_default));
        }
        Verification {
            found_empty_at: now,
            daemon_pods_to_evict,
            evicted_daemon_pods: Vec::new(),
            daemon_pods_evicted_at: now,
            claims_to_release: status.claims_to_release.clone(),
        }
    }

    pub fn record_eviction_sent(&mut self, pod: &ObjectKey) {
        let requests = self.progress.unanswered_evictions.entry(pod.clone()).or_default();
        *requests = requests.saturating_add(1);
    }

    /// Once it makes no more evictions: how many pods it may have evicted without an answer. Each is returned once.
    /// Until then they count as still to be made, so that a pod counts once however often its request is repeated.
    pub fn take_unanswered_evictions(&mut self) -> usize {
        std::mem::take(&mut self.progress.unanswered_evictions).into_values().filter(|requests| *requests > 0).count()
    }

    pub fn record_eviction(&mut self, pod: &ObjectKey, now: Timestamp) {
        self.progress.unanswered_evictions.remove(pod);
        self.evicted.insert(pod.clone(), now);
        self.progress.refusals.remove(pod);
        self.progress.stalled_since = None;
        self.progress.pause = None;
    }

    pub fn record_refusal(&mut self, pod: &ObjectKey, cause: String, now: Timestamp) {
        if let Some(requests) = self.progress.unanswered_evictions.get_mut(pod) {
            *requests = requests.saturating_sub(1);
        }
        self.progress.refusals.insert(pod.clone(), Refusal { at: now, cause });
        self.progress.stalled_since.get_or_insert(now);
    }

    /// The pods whose eviction was refused and never granted, each with the cause.
    pub fn refusals(&self) -> impl Iterator<Item = (&ObjectKey, &str)> {
        self.progress.refusals.iter().map(|(pod, refusal)| (pod, refusal.cause.as_str()))
    }

    /// Tells `turns` when this drain last drew on each budget. A StatefulSet replaces a pod only once it has
    /// stopped, so an eviction counts as going on for as long as its pod is within its grace period.
    pub fn report_budget_use(&self, turns: &mut BudgetTurns, snapshot: &Snapshot, now: Timestamp) {
        let on_node = snapshot.pods_on(self.node());
        for (key, evicted_at) in &self.evicted {
            let Some(budget) = self.removal.budgets.get(key) else { continue };
            let stops_at = on_node.iter().find(|pod| pod.key == *key).and_then(|pod| pod.deletion);
            turns.record_eviction(budget, stops_at.map_or(*evicted_at, |stops_at| stops_at.min(now)));
        }
    }

    pub fn last_eviction(&self) -> Option<Timestamp> {
        self.evicted.values().max().copied()
    }

    /// Evicting DaemonSet pods only gives them notice, so it counts as done whatever the answers were.
    pub fn record_daemon_evictions(&mut self, pods: Vec<Arc<Pod>>, now: Timestamp) {
        let Some(verification) = &mut self.progress.verification else { return };
        verification.daemon_pods_to_evict.retain(|left| pods.iter().all(|pod| pod.uid != left.uid));
        verification.evicted_daemon_pods = pods;
        verification.daemon_pods_evicted_at = now;
    }

    pub fn record_claims_released(&mut self) {
        if let Some(verification) = &mut self.progress.verification {
            verification.claims_to_release.clear();
        }
    }

    pub fn record_volume_deleted(&mut self, volume: &Str) {
        self.orphaned_volumes.remove(volume);
    }

    /// The last live check has passed, and the request is about to be sent.
    pub fn record_deletion_sent(&mut self) {
        self.progress.is_deletion_in_flight = true;
    }

    /// Returns the outcome to roll back with, if the result calls for that.
    pub fn record_deletion_result(
        &mut self,
        result: DeletionResult,
        policy: &DisruptionPolicy,
        now: Timestamp,
    ) -> Option<Outcome> {
        self.progress.is_deletion_in_flight = false;
        self.progress.verification = None;
        match result {
            DeletionResult::Accepted | DeletionResult::Unknown(_) => self.note_deletion_request(policy, now),
            DeletionResult::NotSent(cause) => self.record_fault(cause, now),
            DeletionResult::Refused { kind, cause } => {
                let cause = format!("the cloud did not delete its instance: {cause}");
                // An empty node loses nothing by a rollback. A drained one would have had its pods evicted in vain.
                if self.removal.pods.is_empty() && kind != CloudErrorKind::Throttled {
                    return Some(Outcome::Failed(cause));
                }
                self.progress.fault = Some(Fault { cause, retry_at: after(now, CLOUD_RETRY) });
            }
        }
        None
    }
}

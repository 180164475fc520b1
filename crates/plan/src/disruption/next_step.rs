//! Chooses the next step of a disruption.
//!
//! The order is: taint, give the scheduler time to see the taint, check live, evict, wait for volumes and load
//! balancers, check live, wait two seconds, and delete the instance if one more live check passes.

use super::evicting::{evicting_step, lowest_band};
use super::forced::forced_step;
use super::held_members::longest_hold;
use super::surge::released_pods;
use super::{Disruption, DisruptionPolicy, InstanceStatus, NodeObservation, Outcome, PlanVerdict};
use crate::{DrainStatus, drain_progress};
use bellows_model::text::count;
use bellows_model::{
    DisruptionPhase, ObjectKey, PersistentVolumeClaim, Pod, Str, Timestamp, UnremovableReason, after, elapsed,
};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

/// The scheduler can be binding a pod for up to a second before anything shows it in the API server.
/// So one live check proves nothing, and the last two are at least this far apart.
const BETWEEN_LAST_CHECKS: Duration = Duration::from_secs(2);
/// A cloud that ignores this many requests to delete an instance is not going to delete it.
const MAX_DELETION_REQUESTS: u32 = 3;
/// A watch shows a write within milliseconds. While it has not shown the taint, the node is checked live this often.
const UNSEEN_TAINT_CHECK: Duration = Duration::from_secs(10);
/// The watch gets this long to show the taint even if `--max-drain-pause-time` is shorter.
const MIN_TAINT_TIMEOUT: Duration = Duration::from_secs(30);
/// The watch has to show evicted DaemonSet pods as terminating before their absence means that they have stopped.
const DAEMON_EVICTION_ECHO: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Act(Action),
    Advance(DisruptionPhase),
    /// Go on to `Verifying` though a wait in `Detaching` has timed out.
    StopWaiting {
        attached_volumes: usize,
        is_deletion_delayed: bool,
    },
    Wait(Wait),
    /// Keep the taint and do nothing until a fault has passed.
    Pause(Wait),
    RollBack(Outcome),
    /// Roll back, since evictions made no progress for `--max-pod-eviction-time`.
    GiveUpEvicting {
        cause: String,
        /// Workloads that lost a pod whose replacement never refilled their budget.
        unrecovered: BTreeSet<ObjectKey>,
    },
    Finish(Outcome),
}

/// A step that calls the API server or the cloud.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Taint and cordon the node, and exclude it from load balancers.
    Taint,
    /// Read the node, its pods and the cluster's bindings from the API server itself.
    LiveCheck,
    Evict(Vec<Arc<Pod>>),
    /// Take these pods from their ReplicaSets, so that those start successors.
    ReleasePods(Vec<Arc<Pod>>),
    /// Undo that.
    RestorePods(Vec<Arc<Pod>>),
    EvictDaemonSetPods(Vec<Arc<Pod>>),
    /// Delete claims of disposable local data.
    ReleaseClaims(Vec<Arc<PersistentVolumeClaim>>),
    /// Queue for the provider's turn, check live once more, and delete.
    DeleteInstance,
    /// Delete a local volume of the deleted instance.
    DeleteVolume {
        name: Str,
        uid: Str,
    },
    Untaint,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    /// A noun phrase, such as "2 volumes to detach".
    pub what: String,
    /// When the wait ends at the latest.
    pub until: Option<Timestamp>,
    /// The flag that sets that time.
    pub flag: Option<&'static str>,
    /// Pods are due for eviction, and it is not their turn.
    pub(super) is_for_eviction: bool,
    /// Every pod has been evicted, and some are still terminating.
    pub(super) is_for_last_pods: bool,
}

impl Wait {
    pub(super) fn new(what: impl Into<String>, until: Option<Timestamp>, flag: Option<&'static str>) -> Self {
        Self { what: what.into(), until, flag, is_for_eviction: false, is_for_last_pods: false }
    }

    fn until(what: impl Into<String>, until: Timestamp, flag: &'static str) -> Self {
        Self::new(what, Some(until), Some(flag))
    }
}

/// The arguments of [`next_step`], which every part of it reads.
pub(super) struct StepInput<'a> {
    pub disruption: &'a Disruption,
    pub observation: &'a NodeObservation<'a>,
    pub policy: &'a DisruptionPolicy,
    pub now: Timestamp,
}

pub fn next_step(
    disruption: &Disruption,
    observation: &NodeObservation,
    policy: &DisruptionPolicy,
    now: Timestamp,
) -> Step {
    let input = StepInput { disruption, observation, policy, now };
    if let Some(forced_until) = disruption.removal.forced_until.filter(|_| !disruption.is_rolling_back())
        && let Some(step) = forced_step(&input, forced_until)
    {
        return step;
    }
    if observation.instance == InstanceStatus::Gone {
        return input.instance_gone_step();
    }
    if let Some(outcome) = &disruption.outcome {
        return input.rollback_step(outcome);
    }
    if let Some(step) = input.await_deletion().or_else(|| input.obstacle()).or_else(|| input.await_taint()) {
        return step;
    }
    let status = match drain_progress(observation.snapshot, &disruption.removal, now) {
        Ok(status) => status,
        Err(cause) => return Step::RollBack(Outcome::Blocked(cause)),
    };
    match disruption.phase {
        DisruptionPhase::Tainting => Step::Advance(DisruptionPhase::Evicting),
        DisruptionPhase::Evicting => evicting_step(&input, &status),
        DisruptionPhase::Detaching => input.detaching_step(&status),
        DisruptionPhase::Verifying => {
            input.verification_step(&status).unwrap_or(Step::Advance(DisruptionPhase::Deleting))
        }
        DisruptionPhase::Deleting => input.verification_step(&status).unwrap_or(Step::Act(Action::DeleteInstance)),
        // Only a damaged stored state has this phase without an outcome.
        DisruptionPhase::RollingBack => {
            Step::RollBack(Outcome::Cancelled("an earlier leader began to roll it back".into()))
        }
    }
}

pub(super) fn pods_still_there(status: &DrainStatus, now: Timestamp) -> impl Iterator<Item = &Arc<Pod>> {
    status.pods.iter().filter(move |pod| pod.may_still_run(status.node_ready, now))
}

impl StepInput<'_> {
    /// Pauses for a fault that may pass, or rolls back if faults have lasted for `--max-drain-pause-time`.
    pub(super) fn pause(&self, cause: &str) -> Step {
        self.pause_or(cause, Step::RollBack(Outcome::Failed(cause.to_owned())))
    }

    pub(super) fn pause_or(&self, cause: &str, at_deadline: Step) -> Step {
        self.pause_up_to((self.policy.options.holds.max_drain_pause, "--max-drain-pause-time"), cause, at_deadline)
    }

    pub(super) fn pause_up_to(&self, (limit, flag): (Duration, &'static str), cause: &str, at_deadline: Step) -> Step {
        let deadline = after(self.disruption.progress.paused_since(self.now), limit);
        if self.now >= deadline {
            return at_deadline;
        }
        Step::Pause(Wait::until(format!("this to change: {cause}"), deadline, flag))
    }

    /// The cause of the last step's failure, until it is time to try again.
    pub(super) fn recent_fault(&self) -> Option<&str> {
        let fault = self.disruption.progress.fault.as_ref()?;
        (self.now < fault.retry_at).then_some(&fault.cause)
    }

    fn instance_gone_step(&self) -> Step {
        if self.disruption.deletion.is_none() {
            return Step::Finish(Outcome::Cancelled("its instance ended before Bellows asked for that".into()));
        }
        let Some((name, uid)) = self.disruption.orphaned_volumes.first_key_value() else {
            return Step::Finish(Outcome::Deleted);
        };
        match self.recent_fault() {
            Some(cause) => self.pause_or(cause, Step::Finish(Outcome::Deleted)),
            None => Step::Act(Action::DeleteVolume { name: name.clone(), uid: uid.clone() }),
        }
    }

    fn rollback_step(&self, outcome: &Outcome) -> Step {
        let disruption = self.disruption;
        if disruption.progress.is_untainted {
            return Step::Finish(outcome.clone());
        }
        let released: Vec<Arc<Pod>> = released_pods(self.observation.snapshot, disruption.node()).cloned().collect();
        if !released.is_empty() && !disruption.progress.are_pods_restored {
            return Step::Act(Action::RestorePods(released));
        }
        let what = "certainty that its instance is not being deleted";
        if disruption.may_be_deleted(self.now) {
            let flag = disruption.deletion.map(|_| "--max-drain-pause-time");
            return Step::Wait(Wait::new(what, disruption.untaint_not_before, flag));
        }
        let is_cloud_in_doubt =
            matches!(self.observation.instance, InstanceStatus::Unknown(_) | InstanceStatus::DeletionPending);
        let is_node_gone =
            self.observation.stale_reason.is_none() && !self.observation.snapshot.nodes.contains_key(disruption.node());
        if disruption.deletion.is_some() && is_cloud_in_doubt && !is_node_gone {
            return Step::Wait(Wait::new(what, None, None));
        }
        match self.recent_fault() {
            // A taint with no disruption behind it is lifted later in any case.
            Some(cause) => self.pause_or(cause, Step::Finish(outcome.clone())),
            None => Step::Act(Action::Untaint),
        }
    }

    /// After a request to delete, nothing is done until the cloud has had time to show it. A second request for an
    /// instance that is already going could make some clouds lower the target size twice, and end another instance.
    fn await_deletion(&self) -> Option<Step> {
        let requests = self.disruption.deletion?;
        let until = after(requests.last_at, self.policy.options.holds.cloud_lag_timeout);
        if self.now < until || self.observation.instance == InstanceStatus::DeletionPending {
            return Some(Step::Wait(Wait::until("the cloud to show the deletion", until, "--cloud-lag-timeout")));
        }
        if requests.count >= MAX_DELETION_REQUESTS && self.observation.instance == InstanceStatus::Running {
            let cause = format!("the cloud did not delete its instance after {} requests", requests.count);
            return Some(Step::RollBack(Outcome::Failed(cause)));
        }
        None
    }

    /// Whatever rolls back or pauses a disruption in any phase.
    fn obstacle(&self) -> Option<Step> {
        if let Some(evidence) = self.observation.binding_evidence {
            return Some(Step::RollBack(Outcome::Blocked(evidence.to_owned())));
        }
        if let Some(cause) = self.observation.stale_reason.or(self.recent_fault()) {
            return Some(self.pause(cause));
        }
        match &self.observation.instance {
            InstanceStatus::Unknown(cause) => return Some(self.pause(cause)),
            InstanceStatus::DeletionPending => return Some(self.pause("an earlier deletion may yet take effect")),
            InstanceStatus::Protected(cause) if self.has_evicted() => return Some(self.pause(cause)),
            InstanceStatus::Protected(cause) => return Some(Step::RollBack(Outcome::Cancelled(cause.clone()))),
            InstanceStatus::Running | InstanceStatus::Gone => {}
        }
        if !self.observation.snapshot.nodes.contains_key(self.disruption.node()) {
            return Some(Step::RollBack(Outcome::Cancelled("the Node is gone".into())));
        }
        match &self.disruption.progress.verdict {
            _ if self.disruption.removal.forced_until.is_some() => None,
            PlanVerdict::Unknown => Some(self.pause("no current plan covers the node")),
            PlanVerdict::Keeps { code, message } if *code == UnremovableReason::Disabled || !self.has_evicted() => {
                Some(Step::RollBack(Outcome::Cancelled(format!("the node is needed again: {message}"))))
            }
            // Once pods have been evicted, the eviction step and the live checks decide.
            PlanVerdict::Keeps { .. } | PlanVerdict::Removes => None,
        }
    }

    /// Whether a rollback would make an eviction pointless. A lost answer or a killed leader can
    /// leave an eviction unrecorded, so any pod that is leaving counts.
    fn has_evicted(&self) -> bool {
        let disruption = self.disruption;
        match disruption.phase {
            DisruptionPhase::Tainting => false,
            DisruptionPhase::Evicting => {
                let on_node = self.observation.snapshot.pods_on(disruption.node());
                let is_running = |uid: &Str| on_node.iter().any(|pod| pod.uid == *uid && pod.deletion.is_none());
                !disruption.evicted.is_empty() || !disruption.removal.pods.values().all(is_running)
            }
            _ => !disruption.removal.pods.is_empty(),
        }
    }

    /// The scheduler watches nodes as Bellows does, so its time to see the taint runs from when Bellows sees it.
    fn await_taint(&self) -> Option<Step> {
        let progress = &self.disruption.progress;
        let Some(seen_at) = progress.taint_seen_at else { return Some(self.unseen_taint_step()) };
        let until = after(seen_at, self.policy.drain.delay_after_taint);
        if self.now < until {
            let what = "the scheduler to see the taint";
            return Some(Step::Wait(Wait::until(what, until, "--node-delete-delay-after-taint")));
        }
        // Until then the scheduler may have chosen the node for a gang's member.
        let (pod, hold) = longest_hold(self.observation.snapshot, self.disruption.node())?;
        let released = after(until, hold);
        let what = format!("the scheduler to let go of pod {pod}, in case it holds that for the node");
        (self.now < released).then(|| Step::Wait(Wait::new(what, Some(released), None)))
    }

    fn unseen_taint_step(&self) -> Step {
        let Disruption { phase, since, progress, .. } = self.disruption;
        let is_tainting = *phase == DisruptionPhase::Tainting;
        if is_tainting && !progress.is_taint_written {
            return Step::Act(Action::Taint);
        }
        // Only the API server can tell whether the watch lags or someone has lifted the taint.
        let last_asked = progress.live_check.as_ref().map_or(*since, |check| check.started);
        if elapsed(last_asked, self.now) >= UNSEEN_TAINT_CHECK {
            return Step::Act(Action::LiveCheck);
        }
        let deadline = after(*since, self.policy.options.holds.max_drain_pause.max(MIN_TAINT_TIMEOUT));
        if is_tainting && self.now >= deadline {
            return Step::RollBack(Outcome::Failed("its taint never showed in the watch of nodes".into()));
        }
        Step::Wait(Wait::new("the watch of nodes to show the taint", None, None))
    }

    fn detaching_step(&self, status: &DrainStatus) -> Step {
        let settings = &self.policy.drain;
        let since = self.disruption.since;
        // A dead kubelet unmounts nothing, so on an unready node this wait would have no end.
        let attached_volumes = if status.node_ready { status.detaching } else { 0 };
        let detach_deadline = after(since, settings.detach_timeout);
        if attached_volumes > 0 && self.now < detach_deadline {
            let what = format!("{} to detach", count(attached_volumes, "volume"));
            return Step::Wait(Wait::until(what, detach_deadline, "--volume-detach-timeout"));
        }
        let delay_deadline = after(since, settings.deletion_delay_timeout);
        if status.deletion_delayed && self.now < delay_deadline {
            let what = "its delay-deletion annotations to be removed";
            return Step::Wait(Wait::until(what, delay_deadline, "--node-deletion-delay-timeout"));
        }
        let taint_seen_at = self.disruption.progress.taint_seen_at.unwrap_or(since);
        let deregistered = after(taint_seen_at, settings.load_balancer_time);
        if status.may_carry_traffic && self.now < deregistered {
            let what = "load balancers to deregister the node";
            return Step::Wait(Wait::until(what, deregistered, "--load-balancer-drain-time"));
        }
        if attached_volumes > 0 || status.deletion_delayed {
            return Step::StopWaiting { attached_volumes, is_deletion_delayed: status.deletion_delayed };
        }
        Step::Advance(DisruptionPhase::Verifying)
    }

    /// `None` once only the last live check is left, which is made when the provider's turn has come.
    fn verification_step(&self, status: &DrainStatus) -> Option<Step> {
        let Some(verification) = &self.disruption.progress.verification else {
            return Some(Step::Act(Action::LiveCheck));
        };
        let bands = &self.policy.options.scale_down.bands;

        let evicted = &verification.evicted_daemon_pods;
        if self.policy.drain.awaits_daemons && !evicted.is_empty() {
            let grace = evicted.iter().map(|pod| bands.of(pod).1).max().unwrap_or(0);
            let deadline = after(verification.daemon_pods_evicted_at, Duration::from_secs(grace.into()));
            let is_stopping = status.stopping_daemons.iter().any(|pod| evicted.iter().any(|ours| ours.uid == pod.uid));
            let may_be_unseen = elapsed(verification.daemon_pods_evicted_at, self.now) < DAEMON_EVICTION_ECHO;
            if self.now < deadline && (is_stopping || may_be_unseen) {
                return Some(Step::Wait(Wait::until("DaemonSet pods to stop", deadline, "--drain-priority-config")));
            }
        }
        // They go only now, since the CSI node pod is among them and has to unmount the other pods' volumes.
        if !verification.daemon_pods_to_evict.is_empty() {
            return Some(Step::Act(Action::EvictDaemonSetPods(lowest_band(
                &verification.daemon_pods_to_evict,
                self.policy,
            ))));
        }
        if !verification.claims_to_release.is_empty() {
            return Some(Step::Act(Action::ReleaseClaims(verification.claims_to_release.clone())));
        }
        let until = after(verification.found_empty_at, BETWEEN_LAST_CHECKS);
        (self.now < until).then(|| Step::Wait(Wait::new("the last live check", Some(until), None)))
    }
}

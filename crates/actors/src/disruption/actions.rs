//! Carries out the steps that call the API server or the cloud, and records each result on its disruption.

use super::live_check::CheckFailure;
use super::surging::{failed_successor, restore};
use super::{Activity, DisruptionController, InFlight};
use crate::actuation::ActuationEvent;
use crate::actuator::{DeleteInstance, FinalCheck};
use crate::state::store_now;
use crate::tracker::MinSize;
use actix::prelude::*;
use bellows_cluster::live::{ApiError, ClusterApi, Eviction, NodeEdit};
use bellows_model::{DisruptionId, DisruptionPhase, Kind, ObjectKey, Pod, Snapshot, Timestamp};
use bellows_plan::DrainStatus;
use bellows_plan::disruption::{Action, DeletionResult, Disruption, Outcome, ready_successors};
use futures::FutureExt;
use futures::future::join_all;
use std::sync::Arc;
use tokio::time::Instant;

impl DisruptionController {
    pub(super) fn act(&mut self, id: DisruptionId, action: Action, snapshot: &Snapshot, ctx: &mut Context<Self>) {
        let (Some(checker), Some(entry)) = (self.checker.clone(), self.in_flight.get_mut(&id)) else { return };
        entry.disruption.record_action();
        let node = entry.node();
        let api = checker.api.clone();
        match action {
            Action::Taint => {
                let edit = NodeEdit::Close { cordon: self.policy.drain.cordon, at: self.runtime.now() };
                let state_writer = self.peers.state_writer.clone();
                let taint = async move {
                    // Stored first, so that the next leader finds the disruption behind the taint.
                    store_now(&state_writer).await;
                    api.edit_node(&node.name, &node.uid, edit).await
                };
                self.run_write(id, taint, Disruption::record_taint, ctx);
                self.forbid_cancellation(id);
            }
            Action::Untaint => {
                let untaint = async move { api.edit_node(&node.name, &node.uid, NodeEdit::Reopen).await };
                self.run_write(id, untaint, Disruption::record_untaint, ctx);
            }
            Action::LiveCheck => {
                let started = self.clock.now();
                let check = checker.check(entry.disruption.removal.clone(), Instant::now());
                self.run(id, check, ctx, move |this, result, ctx| {
                    // A failure is recorded on the disruption, and its next step deals with it.
                    let _ = this.record_live_check(id, result, started, ctx);
                });
            }
            Action::Evict(pods) => {
                for budget in pods.iter().filter_map(|pod| entry.disruption.removal.budgets.get(&pod.key)) {
                    self.budget_turns.record_attempt(budget, self.clock.now());
                }
                for pod in &pods {
                    entry.disruption.record_eviction_sent(&pod.key);
                }
                // A forced drain has no time to wait for a successor.
                let awaits_successors = entry.disruption.removal.forced_until.is_none();
                let evictions = self.evict(api, pods, awaits_successors.then_some(snapshot));
                let snapshot = snapshot.clone();
                self.run(id, evictions, ctx, move |this, answers, _| this.record_evictions(id, answers, &snapshot));
            }
            Action::ReleasePods(pods) => self.release_pods(id, api, pods, ctx),
            Action::RestorePods(pods) => {
                self.run_write(id, restore(api, pods, snapshot).map(Ok), Disruption::record_pods_restored, ctx);
            }
            Action::EvictDaemonSetPods(pods) => {
                let evictions = self.evict(api, pods.clone(), None);
                self.run(id, evictions, ctx, move |this, _, _| {
                    if let Some(entry) = this.in_flight.get_mut(&id) {
                        entry.disruption.record_daemon_evictions(pods, this.clock.now());
                    }
                });
            }
            Action::ReleaseClaims(claims) => {
                let span = entry.span.clone();
                let release = async move {
                    for claim in claims {
                        span.in_scope(|| tracing::info!(claim = ?claim.key.to_string(), node = ?node.name, "releasing a claim of disposable data"));
                        api.delete(Kind::PersistentVolumeClaim, &claim.key, &claim.uid).await?;
                    }
                    Ok(())
                };
                self.run_write(id, release, Disruption::record_claims_released, ctx);
            }
            Action::DeleteInstance => self.delete_instance(id, ctx),
            Action::DeleteVolume { name, uid } => {
                let key = ObjectKey::global(name.clone());
                let delete = async move { api.delete(Kind::PersistentVolume, &key, &uid).await };
                self.run_write(id, delete, move |disruption| disruption.record_volume_deleted(&name), ctx);
            }
        }
    }

    /// Runs a step in the background. `record` gets its result, within the disruption's span.
    pub(super) fn run<T: 'static>(
        &mut self,
        id: DisruptionId,
        step: impl Future<Output = T> + 'static,
        ctx: &mut Context<Self>,
        record: impl FnOnce(&mut Self, T, &mut Context<Self>) + 'static,
    ) {
        let handle = ctx.spawn(step.into_actor(self).map(move |result, this, ctx| {
            let Some(entry) = this.in_flight.get_mut(&id) else { return };
            entry.activity = Activity::Idle;
            entry.span.clone().in_scope(|| record(this, result, ctx));
            this.tick_now(ctx);
        }));
        if let Some(entry) = self.in_flight.get_mut(&id) {
            entry.activity = Activity::Cancellable(handle);
        }
    }

    /// Runs a write that is safe to repeat. If it fails, the disruption pauses and tries it again.
    fn run_write(
        &mut self,
        id: DisruptionId,
        write: impl Future<Output = Result<(), ApiError>> + 'static,
        record_success: impl FnOnce(&mut Disruption) + 'static,
        ctx: &mut Context<Self>,
    ) {
        self.run(id, write, ctx, move |this, result, _| {
            let Some(InFlight { disruption, .. }) = this.in_flight.get_mut(&id) else { return };
            match result {
                Ok(()) => record_success(disruption),
                Err(error) => disruption.record_fault(error.to_string(), this.clock.now()),
            }
        });
    }

    pub(super) fn forbid_cancellation(&mut self, id: DisruptionId) {
        if let Some(entry) = self.in_flight.get_mut(&id) {
            entry.activity = Activity::Uncancellable;
        }
    }

    /// `Err` says why the disruption cannot go on. It has then been paused or is being rolled back.
    fn record_live_check(
        &mut self,
        id: DisruptionId,
        result: Result<DrainStatus, CheckFailure>,
        started: Timestamp,
        ctx: &mut Context<Self>,
    ) -> Result<(), String> {
        let now = self.clock.now();
        let disruption = &mut self.in_flight.get_mut(&id).ok_or("the removal has ended")?.disruption;
        let blocker = match result {
            Ok(status) => match disruption.record_live_check(status, started, &self.policy, now) {
                Ok(()) => return Ok(()),
                Err(blocker) => blocker,
            },
            Err(CheckFailure::Blocked(blocker)) => blocker,
            Err(CheckFailure::Fault(cause)) => {
                disruption.record_fault(cause.clone(), now);
                return Err(cause);
            }
        };
        self.roll_back(id, Outcome::Blocked(blocker.clone()), ctx);
        Err(blocker)
    }

    /// Each granted eviction is reported at once, so that it is counted even if the step is abandoned. Given
    /// `successors_in`, a released pod is evicted only if the API server itself says that its successor is ready.
    fn evict(
        &self,
        api: Arc<dyn ClusterApi>,
        pods: Vec<Arc<Pod>>,
        successors_in: Option<&Snapshot>,
    ) -> impl Future<Output = Vec<EvictionAnswer>> + use<> {
        let evictions = pods.into_iter().map(|pod| {
            let grace_seconds = self.policy.options.scale_down.bands.of(&pod).1;
            let (api, reporter) = (api.clone(), self.peers.reporter.clone());
            let snapshot = successors_in.filter(|_| pod.is_released());
            let successors = snapshot.map_or(Some(Vec::new()), |snapshot| ready_successors(&pod, snapshot));
            async move {
                let answer = match failed_successor(&*api, successors.as_deref()).await {
                    Ok(None) => api.evict(&pod, grace_seconds).await,
                    Ok(Some(cause)) | Err(ApiError { cause, .. }) => Ok(Eviction::Refused(cause)),
                };
                if matches!(answer, Ok(Eviction::Granted)) {
                    reporter.do_send(ActuationEvent::Evicted { pod: pod.clone() });
                }
                EvictionAnswer { pod, answer }
            }
        });
        join_all(evictions)
    }

    fn record_evictions(&mut self, id: DisruptionId, answers: Vec<EvictionAnswer>, snapshot: &Snapshot) {
        let now = self.clock.now();
        let granted = answers.iter().filter(|eviction| matches!(eviction.answer, Ok(Eviction::Granted)));
        self.count_evictions(id, granted.count());
        let Some(InFlight { disruption, .. }) = self.in_flight.get_mut(&id) else { return };
        for EvictionAnswer { pod, answer } in answers {
            // A call that got no answer may have used the budget too.
            let is_unanswered = answer.as_ref().is_err_and(is_passing);
            if (is_unanswered || matches!(answer, Ok(Eviction::Granted)))
                && let Some(budget) = disruption.removal.budgets.get(&pod.key)
            {
                self.budget_turns.record_eviction(budget, now);
            }
            match answer {
                Ok(Eviction::Granted) => {
                    tracing::info!(pod = ?pod.key.to_string(), node = ?disruption.node(), "evicted a pod");
                    disruption.record_eviction(&pod.key, now);
                    // A node that is launched for an interrupted pod is no sign that its eviction was in vain.
                    if disruption.removal.forced_until.is_none() {
                        self.cooldowns.record_eviction(&pod, snapshot, self.runtime.now());
                    }
                    if self.policy.options.replaces_nodes() {
                        self.replacements.record_eviction(disruption.node(), &pod, self.runtime.now());
                    }
                }
                Err(error) if is_unanswered => disruption.record_fault(error.to_string(), now),
                Ok(Eviction::Refused(cause)) | Err(ApiError { cause, .. }) => {
                    tracing::debug!(pod = ?pod.key.to_string(), ?cause, "an eviction was refused");
                    disruption.record_refusal(&pod.key, cause, now);
                }
            }
        }
        self.persist();
    }

    fn delete_instance(&mut self, id: DisruptionId, ctx: &mut Context<Self>) {
        let Some(InFlight { disruption, deletion_queued_at, .. }) = self.in_flight.get_mut(&id) else { return };
        disruption.record_deletion_queued();
        let controller = ctx.address();
        let queued_at = *deletion_queued_at.insert(Instant::now());
        let check: FinalCheck = Box::new(move || {
            controller
                .send(RunFinalCheck { id, queued_at })
                .map(|answer| answer.map_err(|error| error.to_string())?)
                .boxed()
        });
        let request = DeleteInstance {
            group: disruption.removal.group.clone(),
            instance: disruption.instance.clone(),
            min_size: MinSize::Respect,
            check,
        };
        let (actuator, state_writer) = (self.peers.actuator.clone(), self.peers.state_writer.clone());
        let deletion = async move {
            // Stored first, so that the next leader knows that the instance may be going, and keeps the taint.
            store_now(&state_writer).await;
            actuator.send(request).await.unwrap_or_else(|error| DeletionResult::Unknown(error.to_string()))
        };
        self.run(id, deletion, ctx, move |this, result, ctx| this.record_deletion(id, result, ctx));
    }

    fn record_deletion(&mut self, id: DisruptionId, result: DeletionResult, ctx: &mut Context<Self>) {
        let Some(entry) = self.in_flight.get_mut(&id) else { return };
        entry.deletion_queued_at = None;
        let node = entry.node();
        match &result {
            DeletionResult::Accepted => {
                tracing::info!(node = ?node.name, "the cloud accepted the deletion of an instance")
            }
            DeletionResult::NotSent(cause) => tracing::info!(node = ?node.name, ?cause, "a deletion was not sent"),
            DeletionResult::Unknown(cause) => {
                tracing::warn!(node = ?node.name, ?cause, "a deletion may or may not have taken effect; the node stays tainted");
                self.peers.reporter.do_send(ActuationEvent::DeletionFailed {
                    node,
                    cause: cause.clone(),
                    may_have_happened: true,
                });
            }
            DeletionResult::Refused { cause, .. } => {
                tracing::warn!(node = ?node.name, ?cause, "the cloud refused a deletion");
                self.peers.reporter.do_send(ActuationEvent::DeletionFailed {
                    node,
                    cause: cause.clone(),
                    may_have_happened: false,
                });
            }
        }
        if let Some(outcome) = entry.disruption.record_deletion_result(result, &self.policy, self.clock.now()) {
            self.roll_back(id, outcome, ctx);
        }
        self.persist();
    }
}

struct EvictionAnswer {
    pod: Arc<Pod>,
    answer: Result<Eviction, ApiError>,
}

/// A webhook's denial and a pod under two budgets come as 4xx and 500, and are refusals of that pod.
/// These are the API server's own trouble.
fn is_passing(error: &ApiError) -> bool {
    matches!(error.status, None | Some(502..=504))
}

/// The provider's turn has come for this disruption's deletion. `Ok` lets the request go.
#[derive(Message)]
#[rtype("Result<(), String>")]
struct RunFinalCheck {
    id: DisruptionId,
    queued_at: Instant,
}

impl Handler<RunFinalCheck> for DisruptionController {
    type Result = ResponseActFuture<Self, Result<(), String>>;

    fn handle(&mut self, RunFinalCheck { id, queued_at }: RunFinalCheck, _: &mut Context<Self>) -> Self::Result {
        let started = self.clock.now();
        let check =
            self.deleting(id, queued_at).map(|entry| entry.disruption.removal.clone()).zip(self.checker.clone());
        let check = async move {
            let Some((removal, checker)) = check else { return Err(CheckFailure::Fault(NOT_WANTED.into())) };
            checker.check(removal, queued_at).await
        };
        Box::pin(check.into_actor(self).map(move |result, this, ctx| {
            let span = this.deleting(id, queued_at).ok_or(NOT_WANTED)?.span.clone();
            span.in_scope(|| this.record_live_check(id, result, started, ctx))?;
            let entry = this.deleting(id, queued_at).ok_or(NOT_WANTED)?;
            entry.disruption.record_deletion_sent();
            entry.activity = Activity::Uncancellable;
            Ok(())
        }))
    }
}

const NOT_WANTED: &str = "the deletion is no longer wanted";

impl DisruptionController {
    /// The disruption, unless it has been rolled back or has given up on the deletion that was queued then.
    fn deleting(&mut self, id: DisruptionId, queued_at: Instant) -> Option<&mut InFlight> {
        let entry = self.in_flight.get_mut(&id)?;
        let is_wanted = entry.disruption.phase() == DisruptionPhase::Deleting && !entry.disruption.is_left_to_cloud();
        (is_wanted && entry.deletion_queued_at == Some(queued_at)).then_some(entry)
    }
}

//! Several times a second, observes each disruption's node and takes its next step.

use super::{Activity, DisruptionController, InFlight};
use crate::actuation::{ActuationEvent, GpuLabels};
use crate::actuator::GetCloudView;
use crate::cache::{GetClusterView, RoundWanted, StopWatchingForBindings};
use crate::messages::{CloudView, ClusterView};
use actix::prelude::*;
use bellows_model::{DisruptionId, DisruptionPhase, ObjectKey, elapsed};
use bellows_plan::disruption::{
    CooldownCause, Disruption, InstanceStatus, NodeObservation, Outcome, Step, Wait, next_step,
};
use std::collections::BTreeSet;
use std::time::Duration;

/// A tick reads only the caches' copies of the nodes under disruption, so it is cheap. At this
/// rate the waits of one removal add about a second to the ten or so that its safety delays take.
const TICK: Duration = Duration::from_millis(200);

pub(super) enum TickState {
    /// There is no disruption.
    Idle,
    Scheduled(SpawnHandle),
    /// It waits for the views of the cluster and the cloud.
    Observing,
}

/// Whether a disruption can take another step in the same tick.
#[derive(PartialEq)]
enum Flow {
    Continue,
    Stop,
}

impl DisruptionController {
    pub(super) fn tick_now(&mut self, ctx: &mut Context<Self>) {
        match self.tick {
            TickState::Observing => return,
            TickState::Scheduled(timer) => {
                ctx.cancel_future(timer);
            }
            TickState::Idle => {}
        }
        if self.in_flight.is_empty() {
            self.tick = TickState::Idle;
            return;
        }
        self.tick = TickState::Observing;
        // A step that ends from here on may be newer than these views, so its disruption waits for the next tick.
        let idle = self.in_flight.iter().filter(|(_, entry)| entry.activity == Activity::Idle);
        let idle: Vec<DisruptionId> = idle.map(|(id, _)| *id).collect();
        let (cache, actuator) = (self.peers.cache.clone(), self.peers.actuator.clone());
        let views = async move { (cache.send(GetClusterView).await, actuator.send(GetCloudView).await) };
        ctx.spawn(views.into_actor(self).map(move |views, this, ctx| {
            if let (Ok(cluster), Ok(cloud)) = views {
                this.step_all(idle, &cluster, cloud.as_deref(), ctx);
            }
            this.tick = TickState::Scheduled(ctx.run_later(TICK, Self::tick_now));
        }));
    }

    fn step_all(
        &mut self,
        mut ids: Vec<DisruptionId>,
        cluster: &ClusterView,
        cloud: Option<&CloudView>,
        ctx: &mut Context<Self>,
    ) {
        let now = self.clock.now();
        self.budget_turns.forget_old(&self.policy, now);
        for entry in self.in_flight.values() {
            entry.disruption.report_budget_use(&mut self.budget_turns, &cluster.snapshot, now);
        }
        // The drain that has waited longest for an eviction goes first, so drains that share a budget take turns.
        ids.sort_by_key(|id| self.in_flight.get(id).and_then(|entry| entry.disruption.last_eviction()));
        for id in ids {
            while self.step(id, cluster, cloud, ctx) == Flow::Continue {}
        }
    }

    fn step(
        &mut self,
        id: DisruptionId,
        cluster: &ClusterView,
        cloud: Option<&CloudView>,
        ctx: &mut Context<Self>,
    ) -> Flow {
        let now = self.clock.now();
        let Some(entry) = self.in_flight.get_mut(&id).filter(|entry| entry.activity == Activity::Idle) else {
            return Flow::Stop;
        };
        let span = entry.span.clone();
        let _entered = span.enter();
        if let Some(node) = cluster.snapshot.nodes.get(entry.disruption.node()) {
            entry.gpu = GpuLabels::of(Some(&node.allocatable), &node.labels);
        }
        let disruption = &mut entry.disruption;
        let observation = NodeObservation {
            snapshot: &cluster.snapshot,
            stale_reason: cluster.stale_reason.as_deref(),
            binding_evidence: cluster.binding_evidence.get(disruption.node()).map(String::as_str),
            instance: instance_status(disruption, cloud),
            budget_turns: &self.budget_turns,
        };
        disruption.observe(&observation, now);
        match next_step(disruption, &observation, &self.policy, now) {
            Step::Wait(wait) => {
                if disruption.record_wait(wait.clone(), now) {
                    let until = until_text(&wait);
                    tracing::info!(node = ?disruption.node(), phase = ?disruption.phase(), what = ?wait.what, until, flag = wait.flag, "a removal is waiting");
                }
            }
            Step::Pause(wait) => {
                if disruption.record_pause(wait.clone(), now) {
                    let until = until_text(&wait);
                    if disruption.awaits_first_plan() {
                        tracing::info!(node = ?disruption.node(), what = ?wait.what, until, "a resumed removal is waiting");
                    } else {
                        tracing::warn!(node = ?disruption.node(), phase = ?disruption.phase(), what = ?wait.what, until, flag = wait.flag, "a removal is paused");
                    }
                }
            }
            Step::Advance(phase) => return self.advance(id, phase),
            Step::StopWaiting { attached_volumes, is_deletion_delayed } => {
                let node = entry.node();
                if is_deletion_delayed {
                    tracing::warn!(node = ?node.name, "a delay-deletion annotation outlasted --node-deletion-delay-timeout; going on");
                }
                if attached_volumes > 0 {
                    tracing::warn!(node = ?node.name, "volumes are still attached after --volume-detach-timeout; going on");
                    self.peers.reporter.do_send(ActuationEvent::VolumesStillAttached { node });
                }
                return self.advance(id, DisruptionPhase::Verifying);
            }
            Step::RollBack(outcome) => {
                self.roll_back(id, outcome, ctx);
                return Flow::Continue;
            }
            Step::GiveUpEvicting { cause, unrecovered } => {
                self.give_up_evicting(id, cause, unrecovered, ctx);
                return Flow::Continue;
            }
            Step::Finish(outcome) => self.finish(id, outcome),
            Step::Act(action) => self.act(id, action, &cluster.snapshot, ctx),
        }
        Flow::Stop
    }

    fn advance(&mut self, id: DisruptionId, phase: DisruptionPhase) -> Flow {
        if phase > DisruptionPhase::Evicting {
            self.count_unanswered_evictions(id);
        }
        if let Some(InFlight { disruption, .. }) = self.in_flight.get_mut(&id) {
            disruption.advance(phase, self.clock.now());
            tracing::debug!(node = ?disruption.node(), ?phase, "a removal enters a phase");
            self.persist();
        }
        Flow::Continue
    }

    fn give_up_evicting(
        &mut self,
        id: DisruptionId,
        cause: String,
        unrecovered: BTreeSet<ObjectKey>,
        ctx: &mut Context<Self>,
    ) {
        for workload in unrecovered {
            self.back_off_workload(&workload, "a successor of one of its pods did not turn ready in time");
        }
        if let Some(InFlight { disruption, .. }) = self.in_flight.get(&id) {
            for (pod, refusal) in disruption.refusals() {
                let uid = disruption.removal.pods.get(pod).cloned().unwrap_or_default();
                self.peers.reporter.do_send(ActuationEvent::EvictionFailed {
                    pod: pod.clone(),
                    uid,
                    cause: refusal.into(),
                });
            }
        }
        self.roll_back(id, Outcome::Blocked(cause), ctx);
    }

    /// Does nothing if the disruption is being rolled back already. A forced drain goes on, and only its deletion is given up.
    pub(super) fn roll_back(&mut self, id: DisruptionId, outcome: Outcome, ctx: &mut Context<Self>) {
        let Some(entry) = self.in_flight.get_mut(&id).filter(|entry| !entry.disruption.is_rolling_back()) else {
            return;
        };
        if let Activity::Cancellable(step) = entry.activity {
            ctx.cancel_future(step);
            entry.activity = Activity::Idle;
        }
        if entry.disruption.is_forced(self.clock.now()) {
            entry.disruption.leave_to_cloud(outcome.cause().to_owned());
            return self.persist();
        }
        let node = entry.disruption.node();
        entry.span.in_scope(|| tracing::info!(?node, why = ?outcome.cause(), "rolling a removal back"));
        entry.disruption.roll_back(outcome, self.clock.now());
        self.count_unanswered_evictions(id);
        self.persist();
    }

    fn finish(&mut self, id: DisruptionId, outcome: Outcome) {
        self.count_unanswered_evictions(id);
        let Some(entry) = self.in_flight.remove(&id) else { return };
        let now = self.runtime.now();
        let (node, group) = (entry.disruption.node(), &entry.disruption.removal.group);
        match &outcome {
            Outcome::Deleted => tracing::info!(?node, ?group, "removed a node"),
            Outcome::Reclaimed => tracing::info!(?node, ?group, "the cloud has ended an interrupted node's instance"),
            Outcome::Cancelled(why) => tracing::info!(?node, ?why, "cancelled a removal"),
            Outcome::Blocked(why) | Outcome::Failed(why) => {
                tracing::warn!(?node, ?why, "rolled back a removal");
                self.cooldowns.back_off_node(node, why, &self.policy, now);
            }
        }
        if matches!(outcome, Outcome::Failed(_)) {
            self.cooldowns.start_cooldown(group, CooldownCause::FailedRemoval, now, &self.policy);
        }
        self.replacements.record_disruption_end(&entry.disruption.removal, &outcome, now);
        self.peers.cache.do_send(StopWatchingForBindings(node.clone()));
        self.peers.cache.do_send(RoundWanted { at_once: false });
        self.peers.reporter.do_send(ActuationEvent::DisruptionEnded {
            node: entry.node(),
            reason: entry.disruption.reason,
            took: elapsed(entry.disruption.started, now),
            gpu: entry.gpu,
            outcome,
        });
        self.persist();
    }
}

fn until_text(wait: &Wait) -> Option<String> {
    wait.until.map(|until| until.strftime("%FT%TZ").to_string())
}

fn instance_status(disruption: &Disruption, cloud: Option<&CloudView>) -> InstanceStatus {
    let Some(cloud) = cloud else { return InstanceStatus::Unknown("the cloud has not been read yet".into()) };
    if cloud.pending_deletions.contains(&disruption.instance) {
        return InstanceStatus::DeletionPending;
    }
    match (InstanceStatus::of(&disruption.removal.group, &disruption.instance, &cloud.groups), &cloud.failure) {
        (InstanceStatus::Gone, _) => InstanceStatus::Gone,
        (_, Some(failure)) => InstanceStatus::Unknown(failure.clone()),
        (status, None) => status,
    }
}

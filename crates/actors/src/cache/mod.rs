//! The actor that holds the cluster's objects, and starts a planning round when one is due.

mod binding_watch;
mod round_scheduler;
mod status;
mod watch_health;

pub(crate) use binding_watch::{StopWatchingForBindings, WatchForBindings};
pub use status::Status;
pub(crate) use status::{GetStatus, ProblemSource, ReportProblem};

use crate::Mode;
use crate::messages::{
    ClusterView, NodesChanged, PlanScaleUp, RefreshInventory, RoundId, RoundResult, stop_when_leadership_is_lost,
};
use crate::runtime::Runtime;
use actix::prelude::*;
use bellows_cluster::live::WatchEvent;
use bellows_model::{Kind, Object, Pod, Store, after, keys};
use bellows_plan::OpenBatch;
use binding_watch::BindingWatch;
use round_scheduler::RoundScheduler;
use status::Liveness;
use std::collections::BTreeMap;
use tokio::time::Instant;
use watch_health::WatchHealth;

/// It lives as long as the process, so a standby that takes over has the cluster already.
pub(crate) struct ClusterCache {
    runtime: Runtime,
    store: Store,
    watches: WatchHealth,
    objects_seen: u64,
    bindings: BindingWatch,
    /// `None` on a standby, and while a new leader reads the stored state.
    leader: Option<LeaderActors>,
    scheduler: RoundScheduler,
    rounds: RoundState,
    last_round: RoundId,
    problems: BTreeMap<ProblemSource, String>,
    liveness: Liveness,
}

pub(crate) struct LeaderActors {
    pub estimator: Recipient<PlanScaleUp>,
    pub actuator: Recipient<RefreshInventory>,
    /// The actuator too.
    pub node_changes: Recipient<NodesChanged>,
}

/// Rounds never overlap, so each plan knows of the launches of the one before.
enum RoundState {
    Idle,
    Scheduled(SpawnHandle),
    Running,
    /// The mode asks for one plan, and that has been made.
    Finished,
}

impl Actor for ClusterCache {
    type Context = Context<Self>;
}

stop_when_leadership_is_lost!(ClusterCache);

impl ClusterCache {
    pub fn new(store: Store, watched: &[Kind], runtime: Runtime) -> Self {
        Self {
            store,
            watches: WatchHealth::new(watched),
            objects_seen: 0,
            bindings: BindingWatch::default(),
            leader: None,
            scheduler: new_scheduler(&runtime),
            rounds: RoundState::Idle,
            last_round: RoundId::default(),
            problems: BTreeMap::new(),
            liveness: Liveness::default(),
            runtime,
        }
    }

    /// Tells the scheduler if `update`, which the store does not have yet, calls for a round.
    fn note_trigger(&mut self, update: &Object, now: Instant) {
        let snapshot = self.store.snapshot();
        match update {
            Object::Pod(pod) => {
                let bypassed = &self.runtime.settings.planning.bypassed_schedulers;
                let needs_node = |pod: &Pod| {
                    pod.marked_unschedulable || (pod.awaits_binding() && pod.shape.is_scheduled_by_one_of(bypassed))
                };
                let needed_node = self.store.pod(&pod.key).is_some_and(|before| needs_node(before));
                if pod.node.is_none() && needs_node(pod) && !needed_node {
                    self.scheduler.note_arrival(pod.shape.priority, now);
                } else if pod.node.is_some() && needed_node && snapshot.unbound_pods.len() > 1 {
                    // It may have taken capacity that the plan had meant for another pending pod.
                    self.scheduler.note_progress(now);
                }
            }
            Object::Node(node)
                if node.termination_taint().is_some()
                    && snapshot.nodes.get(&node.name).is_none_or(|before| before.termination_taint().is_none()) =>
            {
                self.scheduler.note_urgent_change(now);
            }
            // A change of status is not one of generation, so Bellows' own writes start no round.
            Object::ProvisioningRequest(request) if !snapshot.provisioning_requests.contains_key(&request.key) => {
                self.scheduler.note_change(now);
            }
            Object::CapacityBuffer(buffer) => {
                let before = snapshot.capacity_buffers.get(&buffer.key);
                if before.is_none_or(|before| before.version.generation != buffer.version.generation) {
                    self.scheduler.note_change(now);
                }
            }
            // A request may have been waiting for this template, or for this node to be ready.
            Object::PodTemplate(_) => self.scheduler.note_change(now),
            Object::Node(node) if node.ready && !snapshot.provisioning_requests.is_empty() => {
                let before = snapshot.nodes.get(&node.name);
                if before.is_none_or(|before| !before.ready || before.taints != node.taints) {
                    self.scheduler.note_change(now);
                }
            }
            // A claim that appears or binds can turn a pod that no node would help into one that needs a node.
            Object::Claim(claim) if !snapshot.unbound_pods.is_empty() && claim.selected_node.is_none() => {
                let is_new_or_newly_bound =
                    snapshot.claims.get(&claim.key).is_none_or(|before| before.bind_completed != claim.bind_completed);
                if is_new_or_newly_bound {
                    self.scheduler.note_progress(now);
                }
            }
            _ => {}
        }
    }

    /// Whether `event`, which the store does not have yet, may be the work of the autoscaler beside a shadow.
    fn is_scaling_by_other(&self, kind: Kind, event: &WatchEvent) -> bool {
        if kind != Kind::Node || self.runtime.settings.mode != Mode::DryRun {
            return false;
        }
        match event {
            WatchEvent::Applied(_, object) => {
                let Object::Node(node) = &**object else { return false };
                let before = self.store.snapshot().nodes.get(&node.name);
                before
                    .is_none_or(|before| before.has_taint(keys::DELETION_TAINT) != node.has_taint(keys::DELETION_TAINT))
            }
            WatchEvent::Deleted(_) => true,
            _ => false,
        }
    }

    fn schedule_round(&mut self, due: Instant, ctx: &mut Context<Self>) {
        match self.rounds {
            RoundState::Running | RoundState::Finished => return,
            RoundState::Scheduled(timer) => {
                ctx.cancel_future(timer);
            }
            RoundState::Idle => {}
        }
        self.rounds = match self.leader {
            Some(_) => {
                RoundState::Scheduled(ctx.run_later(due.saturating_duration_since(Instant::now()), Self::start_round))
            }
            None => RoundState::Idle,
        };
    }

    fn start_round(&mut self, ctx: &mut Context<Self>) {
        // actix still fires a timer that is cancelled just as it falls due, and then its replacement fires too.
        if !matches!(self.rounds, RoundState::Scheduled(_)) {
            return;
        }
        let now = Instant::now();
        let batch = self.scheduler.begin_round(now);
        let batch = if self.runtime.settings.mode.makes_one_plan() { None } else { batch };
        self.liveness.last_attempt = Some(now);
        self.rounds = RoundState::Idle;
        let Some(leader) = &self.leader else { return };
        if !self.watches.can_plan() {
            return self.schedule_round(self.scheduler.next_round(), ctx);
        }
        self.last_round.0 += 1;
        let round = PlanScaleUp {
            round: self.last_round,
            snapshot: self.store.snapshot().clone(),
            stale_reason: self.watches.stale_reason(),
            batch: batch.map(|batch| OpenBatch {
                priority: batch.priority,
                until: after(self.runtime.now(), batch.longest_wait),
            }),
        };
        let planned = leader.estimator.send(round);
        self.rounds = RoundState::Running;
        ctx.spawn(planned.into_actor(self).map(|result, this, ctx| {
            this.rounds = RoundState::Idle;
            if result.is_ok_and(|result| result == RoundResult::Planned) {
                this.liveness.last_plan = Some(Instant::now());
                if this.runtime.settings.mode.makes_one_plan() {
                    this.rounds = RoundState::Finished;
                }
            }
            this.schedule_round(this.scheduler.next_round(), ctx);
        }));
    }
}

fn new_scheduler(runtime: &Runtime) -> RoundScheduler {
    RoundScheduler::new(runtime.settings.planning.holds.clone(), runtime.settings.scan_interval, Instant::now())
}

/// A batch from one watch.
#[derive(Message)]
#[rtype("()")]
pub(crate) struct ApplyWatchEvents {
    pub kind: Kind,
    pub events: Vec<WatchEvent>,
}

impl Handler<ApplyWatchEvents> for ClusterCache {
    type Result = ();

    fn handle(&mut self, ApplyWatchEvents { kind, events }: ApplyWatchEvents, ctx: &mut Context<Self>) {
        let could_plan = self.watches.can_plan();
        let was_stale = self.watches.stale_reason().is_some();
        let was_due = self.scheduler.next_round();
        let now = Instant::now();
        let mut has_other_scaled = false;
        for event in events {
            self.watches.note(kind, &event);
            has_other_scaled |= could_plan && self.is_scaling_by_other(kind, &event);
            if let WatchEvent::Applied(_, object) = &event {
                self.objects_seen += 1;
                // Every object of a kind's first list would look new. The live checks judge what that list holds.
                if self.watches.has_synced(kind) {
                    self.bindings.check(object, self.store.snapshot());
                }
                // The pods of the first list have arrived already, so they are no batch to wait for.
                if could_plan && self.leader.is_some() {
                    self.note_trigger(object, now);
                }
            }
            event.apply_to(kind, &mut self.store);
        }
        if !could_plan && self.watches.can_plan() {
            tracing::info!(nodes = self.store.snapshot().nodes.len(), "the cache is in sync");
            if let Some(leader) = &self.leader {
                leader.actuator.do_send(RefreshInventory);
            }
        }
        if has_other_scaled && let Some(leader) = &self.leader {
            leader.node_changes.do_send(NodesChanged);
            self.scheduler.note_change(now);
        }
        let has_recovered = was_stale && self.watches.stale_reason().is_none();
        if has_recovered || (!could_plan && self.watches.can_plan()) {
            self.scheduler.note_change(now);
        }
        if self.scheduler.next_round() != was_due {
            self.schedule_round(self.scheduler.next_round(), ctx);
        }
    }
}

/// The cloud or a disruption has changed in a way that may change the plan.
#[derive(Message)]
#[rtype("()")]
pub(crate) struct RoundWanted {
    /// Set for an interruption, and for the first inventory, which the first plan has been waiting for.
    pub at_once: bool,
}

impl Handler<RoundWanted> for ClusterCache {
    type Result = ();

    fn handle(&mut self, RoundWanted { at_once }: RoundWanted, ctx: &mut Context<Self>) {
        let now = Instant::now();
        if at_once {
            self.scheduler.note_urgent_change(now);
        } else {
            self.scheduler.note_change(now);
        }
        self.schedule_round(if at_once { now } else { self.scheduler.next_round() }, ctx);
    }
}

#[derive(Message)]
#[rtype("ClusterView")]
pub(crate) struct GetClusterView;

impl Handler<GetClusterView> for ClusterCache {
    type Result = MessageResult<GetClusterView>;

    fn handle(&mut self, _: GetClusterView, _: &mut Context<Self>) -> Self::Result {
        MessageResult(ClusterView {
            snapshot: self.store.snapshot().clone(),
            is_synced: self.watches.is_synced(),
            stale_reason: self.watches.stale_reason(),
            versions: self.watches.versions(),
            binding_evidence: self.bindings.evidence.clone(),
        })
    }
}

#[derive(Message)]
#[rtype("()")]
pub(crate) enum LeadershipChanged {
    /// This replica leads, and is reading the stored state.
    Acquired,
    ActorsStarted(LeaderActors),
    Ended,
}

impl Handler<LeadershipChanged> for ClusterCache {
    type Result = ();

    fn handle(&mut self, change: LeadershipChanged, ctx: &mut Context<Self>) {
        let now = Instant::now();
        match change {
            LeadershipChanged::Acquired => self.liveness.leading_since = Some(now),
            LeadershipChanged::ActorsStarted(actors) => {
                // The cache may have synced between the actuator's start and this message.
                actors.actuator.do_send(RefreshInventory);
                self.leader = Some(actors);
                self.scheduler = new_scheduler(&self.runtime);
                self.scheduler.note_change(now);
            }
            LeadershipChanged::Ended => {
                self.leader = None;
                self.liveness = Liveness::default();
                self.bindings = BindingWatch::default();
                self.problems.retain(|source, _| *source == ProblemSource::Lease);
            }
        }
        self.schedule_round(self.scheduler.next_round(), ctx);
    }
}

//! The actor that removes nodes. It holds each [`Disruption`], asks the pure functions of
//! [`bellows_plan::disruption`] which may start and what comes next, and carries that out.

mod actions;
mod admitting;
mod live_check;
mod out_of_service;
mod replacing;
mod stepping;
mod surging;
mod taints;

pub(crate) use admitting::{ApplyScaleDown, ScaleDownApplied};

use crate::actuation::{ActuationEvent, GpuLabels, NodeRef};
use crate::actuator::CloudActuator;
use crate::cache::{ClusterCache, WatchForBindings};
use crate::messages::LeadershipLost;
use crate::runtime::Runtime;
use crate::state::{DisruptionsState, Persist, StateWriter};
use actix::prelude::*;
use bellows_cluster::live::ClusterApi;
use bellows_model::{DisruptionId, ObjectKey, Pod, RemovalBudget, Snapshot, Str, Timestamp, after};
use bellows_plan::ConsolidationState;
use bellows_plan::disruption::{BudgetTurns, Disruption, DisruptionPolicy, Outcome, Replacements, ScaleDownCooldowns};
use live_check::{CatchUpReader, LiveChecker};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use stepping::TickState;
use taints::IdleNodeTaints;
use tokio::time::Instant;

pub(crate) struct ControllerPeers {
    pub cache: Addr<ClusterCache>,
    pub actuator: Addr<CloudActuator>,
    pub reporter: Recipient<ActuationEvent>,
    pub state_writer: Addr<StateWriter>,
}

/// Invariants:
/// - A node has at most one disruption, and a disruption at most one step in progress.
/// - The cache watches for bindings to each disruption's node, from before it is tainted.
/// - Without `checker`, as in a dry run, there is no disruption and no taint is changed.
pub(crate) struct DisruptionController {
    runtime: Runtime,
    peers: ControllerPeers,
    policy: DisruptionPolicy,
    /// It holds the only means to write to the cluster.
    checker: Option<LiveChecker>,
    in_flight: BTreeMap<DisruptionId, InFlight>,
    /// The acting leader's disruptions as it last stored them, for a single plan to count. A
    /// dry run that goes on leaves them out, since it reads the stored state only once.
    leaders_disruptions: Vec<Disruption>,
    last_id: DisruptionId,
    cooldowns: ScaleDownCooldowns,
    /// As of the last plan, for which evictions to record. `None` before this leader's first.
    removal_budgets: Option<Vec<RemovalBudget>>,
    replacements: Replacements,
    budget_turns: BudgetTurns,
    idle_taints: IdleNodeTaints,
    is_restoring_strays: bool,
    clock: SteadyClock,
    tick: TickState,
    is_shutting_down: bool,
}

struct InFlight {
    disruption: Disruption,
    activity: Activity,
    /// Set from when a deletion is queued until its call returns. A final check that outlives its call finds it changed.
    deletion_queued_at: Option<Instant>,
    /// For the metrics, since the Node may be gone by the time its removal is confirmed.
    gpu: GpuLabels,
    span: tracing::Span,
}

/// The step that a disruption has in progress.
#[derive(Clone, Copy, PartialEq)]
enum Activity {
    Idle,
    /// One that a rollback may abandon half way.
    Cancellable(SpawnHandle),
    /// A write to the Node or the cloud. If it were abandoned, it could land after the rollback.
    Uncancellable,
}

/// Wall time that does not jump while a disruption runs, so that no change of the system clock shortens a safety wait.
struct SteadyClock {
    wall: Timestamp,
    at: Instant,
}

impl SteadyClock {
    fn new(runtime: &Runtime) -> Self {
        Self { wall: runtime.now(), at: Instant::now() }
    }

    fn now(&self) -> Timestamp {
        after(self.wall, self.at.elapsed())
    }
}

impl InFlight {
    fn new(disruption: Disruption) -> Self {
        let span = tracing::info_span!(parent: None, "disruption", id = %disruption.id);
        Self { disruption, activity: Activity::Idle, deletion_queued_at: None, gpu: GpuLabels::default(), span }
    }

    fn node(&self) -> NodeRef {
        NodeRef { name: self.disruption.removal.node.clone(), uid: self.disruption.removal.uid.clone() }
    }
}

impl Actor for DisruptionController {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let now = self.clock.now();
        for InFlight { disruption, span, .. } in self.in_flight.values_mut() {
            span.in_scope(
                || tracing::info!(node = ?disruption.node(), phase = ?disruption.phase(), "resuming a removal"),
            );
            disruption.resume(&self.policy, now);
            self.peers.cache.do_send(WatchForBindings(disruption.removal.clone()));
        }
        if self.checker.is_some() {
            self.replacements.resume(&self.policy, self.runtime.now());
        }
        self.taint_terminated_nodes(ctx);
        self.tick_now(ctx);
    }
}

impl DisruptionController {
    pub fn new(
        runtime: Runtime,
        peers: ControllerPeers,
        api: Option<Arc<dyn ClusterApi>>,
        stored: DisruptionsState,
    ) -> Self {
        let checker = api.map(|api| LiveChecker {
            runtime: runtime.clone(),
            catch_up: CatchUpReader::new(api.clone(), peers.cache.clone()).start(),
            cache: peers.cache.clone(),
            api,
        });
        let mut leaders_disruptions = Vec::new();
        let is_current = checker.is_some() || runtime.settings.mode.makes_one_plan();
        let replacements = if is_current { stored.replacements } else { Replacements::default() };
        if runtime.settings.mode.makes_one_plan() {
            leaders_disruptions = stored.in_flight.clone();
        }
        // A dry run reads the acting leader's state, and must not take up its work.
        let resumed = if checker.is_some() { stored.in_flight } else { Vec::new() };
        let in_flight: BTreeMap<_, _> =
            resumed.into_iter().map(|disruption| (disruption.id, InFlight::new(disruption))).collect();
        Self {
            policy: runtime.settings.disruption_policy(),
            last_id: in_flight.keys().copied().fold(stored.last_id, DisruptionId::max),
            in_flight,
            leaders_disruptions,
            cooldowns: stored.cooldowns,
            removal_budgets: None,
            replacements,
            budget_turns: BudgetTurns::default(),
            idle_taints: IdleNodeTaints::default(),
            is_restoring_strays: false,
            clock: SteadyClock::new(&runtime),
            tick: TickState::Idle,
            is_shutting_down: false,
            checker,
            runtime,
            peers,
        }
    }

    fn persist(&self) {
        self.peers.state_writer.do_send(Persist::Disruptions(DisruptionsState {
            cooldowns: self.cooldowns.clone(),
            in_flight: self.in_flight.values().map(|entry| entry.disruption.clone()).collect(),
            last_id: self.last_id,
            replacements: self.replacements.clone(),
        }));
    }

    /// Every disruption that a plan has to count.
    fn disruptions(&self) -> impl Iterator<Item = &Disruption> {
        self.in_flight.values().map(|entry| &entry.disruption).chain(&self.leaders_disruptions)
    }

    fn has_disruption(&self, node: &Str) -> bool {
        self.in_flight.values().any(|entry| entry.disruption.node() == node)
    }

    /// Adds evictions by this disruption to those of the last hour, unless no removal budget needs them.
    fn count_evictions(&mut self, id: DisruptionId, count: usize) {
        let Some(InFlight { disruption, .. }) = self.in_flight.get(&id) else { return };
        if disruption.removal.ignores_budgets {
            return;
        }
        let (history, now) = (&mut self.cooldowns.evictions, self.runtime.now());
        history.record(&disruption.removal.group, disruption.reason, count, now);
        if let Some(budgets) = &self.removal_budgets {
            history.forget_unneeded(budgets, now);
        }
    }

    /// For a disruption that makes no more evictions. A request that got no answer may have evicted its pod.
    fn count_unanswered_evictions(&mut self, id: DisruptionId) {
        let count = self.in_flight.get_mut(&id).map_or(0, |entry| entry.disruption.take_unanswered_evictions());
        self.count_evictions(id, count);
    }

    fn back_off_workload(&mut self, workload: &ObjectKey, cause: &str) {
        let until = self.cooldowns.back_off_workload(workload, cause, &self.policy, self.runtime.now());
        let until = until.strftime("%FT%TZ");
        tracing::warn!(workload = ?workload.to_string(), ?cause, %until, "backing a workload off; its pods are not evicted meanwhile");
    }
}

/// What a plan has to know of the disruptions.
#[derive(Default, MessageResponse)]
pub(crate) struct DisruptionsView {
    pub nodes: BTreeSet<Str>,
    pub refilling_budgets: BTreeSet<ObjectKey>,
    pub backed_off_nodes: BTreeSet<Str>,
    pub consolidation: ConsolidationState,
}

#[derive(Message)]
#[rtype("DisruptionsView")]
pub(crate) struct GetDisruptions;

impl Handler<GetDisruptions> for DisruptionController {
    type Result = DisruptionsView;

    fn handle(&mut self, _: GetDisruptions, _: &mut Context<Self>) -> DisruptionsView {
        let now = self.runtime.now();
        let mut consolidation = ConsolidationState::default();
        let mut backed_off_nodes: BTreeSet<Str> = self.cooldowns.backed_off_nodes(now).cloned().collect();
        if self.policy.options.replaces_nodes() {
            backed_off_nodes.extend(self.replacements.nodes_not_to_replace(now).cloned());
            consolidation = self.replacements.for_planning_at(now);
            consolidation.backed_off_workloads = self.cooldowns.backed_off_workloads(now).cloned().collect();
        }
        DisruptionsView {
            consolidation,
            nodes: self.disruptions().map(|disruption| disruption.node().clone()).collect(),
            refilling_budgets: self.budget_turns.refilling(&self.policy, self.clock.now()),
            backed_off_nodes,
        }
    }
}

/// A node is being launched for these pods.
#[derive(Message)]
#[rtype("()")]
pub(crate) struct LaunchedForPods {
    pub pods: Vec<Arc<Pod>>,
    /// Zero where it is unknown.
    pub price: f64,
    pub snapshot: Snapshot,
}

impl Handler<LaunchedForPods> for DisruptionController {
    type Result = ();

    fn handle(&mut self, LaunchedForPods { pods, price, snapshot }: LaunchedForPods, _: &mut Context<Self>) {
        let mut evicted_in_vain = None;
        for pod in pods {
            if self.cooldowns.take_eviction_behind_launch(&pod, &snapshot, &self.policy, self.runtime.now()) {
                self.back_off_workload(&pod.workload(), "a node had to be launched for it just after an eviction");
                evicted_in_vain = Some(pod.workload());
            }
        }
        if let Some(workload) = evicted_in_vain {
            self.replacements.record_node_launched_for(&workload, price);
            self.persist();
        }
    }
}

/// Start no more disruptions, and roll back those under way. The answer says whether a rollback has still to finish.
///
/// A node whose instance may be about to end keeps its taint, and the next leader resumes that disruption.
#[derive(Message)]
#[rtype("bool")]
pub(crate) struct RollBackAll;

impl Handler<RollBackAll> for DisruptionController {
    type Result = bool;

    fn handle(&mut self, _: RollBackAll, ctx: &mut Context<Self>) -> bool {
        self.is_shutting_down = true;
        let now = self.clock.now();
        let undoable = self
            .in_flight
            .iter()
            .filter(|(_, entry)| !entry.disruption.may_be_deleted(now) && !entry.disruption.is_forced(now));
        let undoable: Vec<DisruptionId> = undoable.map(|(id, _)| *id).collect();
        for &id in &undoable {
            self.roll_back(id, Outcome::Cancelled("Bellows is shutting down".into()), ctx);
        }
        self.tick_now(ctx);
        !undoable.is_empty()
    }
}

impl Handler<LeadershipLost> for DisruptionController {
    type Result = ();

    fn handle(&mut self, _: LeadershipLost, ctx: &mut Context<Self>) {
        if let Some(checker) = self.checker.take() {
            checker.catch_up.do_send(LeadershipLost);
        }
        ctx.stop();
    }
}

//! The actor that plans scale-down, off its own thread, and times how long each node has been unneeded.

use crate::Mode;
use crate::actuator::{CloudActuator, DeleteGroups, GetCloudView};
use crate::disruption::{ApplyScaleDown, DisruptionController, ScaleDownApplied};
use crate::messages::stop_when_leadership_is_lost;
use crate::reporter::{PlanReport, Report, Reporter, RoundTimings};
use crate::runtime::Runtime;
use crate::state::{Persist, StateWriter};
use actix::prelude::*;
use bellows_model::{Hold, HoldReason, LaunchId, Str, Timestamp, Warning};
use bellows_plan::disruption::nodes_held_by_budgets;
use bellows_plan::{Estimate, PlanningInput, PlanningOutput, Target, UnneededNodes};
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

pub(crate) struct PlannerPeers {
    pub actuator: Addr<CloudActuator>,
    pub controller: Addr<DisruptionController>,
    pub reporter: Addr<Reporter>,
    pub state_writer: Addr<StateWriter>,
}

pub(crate) struct ScaleDownPlanner {
    runtime: Runtime,
    peers: PlannerPeers,
    unneeded: UnneededNodes,
    /// By node whose drain has met a budget's limit on evictions: when that has room for it. Plans try such a node last,
    /// or they would keep an empty one for its pods all that time.
    held_by_eviction_limit: BTreeMap<Str, Timestamp>,
    is_busy: bool,
    /// A round that came while another was being planned. Only the latest is kept, so a slow scale-down
    /// never holds up a scale-up.
    queued: Option<PlanScaleDown>,
}

/// The second half of a round.
#[derive(Message)]
#[rtype("()")]
pub(crate) struct PlanScaleDown {
    pub span: tracing::Span,
    pub input: PlanningInput,
    pub estimate: Estimate,
    /// Why nothing may be removed on this input.
    pub stale_reason: Option<String>,
    pub backed_off_nodes: BTreeSet<Str>,
    pub launch_holds: Vec<Hold>,
    /// The newest launch in `input`.
    pub last_known_launch: LaunchId,
    /// By group: the time of the latest scale-up in `input`.
    pub last_scale_up: BTreeMap<Str, Timestamp>,
    pub scale_up_took: Duration,
}

/// A round whose plan is complete.
struct PlannedRound {
    span: tracing::Span,
    input: PlanningInput,
    output: PlanningOutput,
    /// The timers as they were when it was planned, with the target that it has left.
    unneeded: UnneededNodes,
    last_known_launch: LaunchId,
    last_scale_up: BTreeMap<Str, Timestamp>,
    stale_reason: Option<String>,
    timings: RoundTimings,
}

struct AppliedRound {
    report: Report,
    /// The steps that are left built on one that has been given up.
    is_target_void: bool,
}

impl Actor for ScaleDownPlanner {
    type Context = Context<Self>;
}

stop_when_leadership_is_lost!(ScaleDownPlanner);

impl Handler<PlanScaleDown> for ScaleDownPlanner {
    type Result = ();

    fn handle(&mut self, round: PlanScaleDown, ctx: &mut Context<Self>) {
        self.queued = Some(round);
        self.plan_next(ctx);
    }
}

impl ScaleDownPlanner {
    pub fn new(runtime: Runtime, peers: PlannerPeers, unneeded_since: BTreeMap<Str, Timestamp>) -> Self {
        let unneeded = UnneededNodes { unneeded_since, ..UnneededNodes::default() };
        Self { runtime, peers, unneeded, held_by_eviction_limit: BTreeMap::new(), is_busy: false, queued: None }
    }

    fn plan_next(&mut self, ctx: &mut Context<Self>) {
        if self.is_busy {
            return;
        }
        let Some(round) = self.queued.take() else { return };
        self.is_busy = true;
        self.held_by_eviction_limit.retain(|_, until| round.input.now < *until);
        self.unneeded.deferred = round.backed_off_nodes;
        self.unneeded.deferred.extend(self.held_by_eviction_limit.keys().cloned());
        let mut unneeded = self.unneeded.clone();
        let planning = self.runtime.plan(move || {
            let started = Instant::now();
            unneeded.deferred.extend(nodes_held_by_budgets(&round.input));
            let mut output = round.estimate.plan_scale_down(&unneeded);
            output.plan.holds = round.launch_holds;
            let timings = RoundTimings { scale_up: round.scale_up_took, scale_down: started.elapsed() };
            PlannedRound {
                span: round.span,
                input: round.input,
                // With that, an explanation gets the same plan without another search.
                unneeded: UnneededNodes { target: output.target.clone(), ..unneeded },
                output,
                last_known_launch: round.last_known_launch,
                last_scale_up: round.last_scale_up,
                stale_reason: round.stale_reason,
                timings,
            }
        });
        let applied = planning.into_actor(self).then(|round, this, _| this.apply(round).into_actor(this));
        ctx.spawn(applied.map(|report, this, ctx| {
            if let Some(AppliedRound { report, is_target_void }) = report {
                if is_target_void {
                    this.unneeded.target = Target::default();
                }
                let holds = report.report.plan.holds.iter().filter(|hold| hold.reason == HoldReason::Budget);
                this.held_by_eviction_limit.extend(holds.filter_map(|hold| hold.node.clone().zip(hold.until)));
                this.peers.reporter.do_send(report);
            }
            this.is_busy = false;
            this.plan_next(ctx);
        }));
    }

    /// Hands the removals to the controller. The result is `None` if the other actors have stopped.
    fn apply(&mut self, mut round: PlannedRound) -> impl Future<Output = Option<AppliedRound>> + use<> {
        // The other autoscaler's removals are under way, so no timer or hold applies to them.
        let PlanningOutput { plan, removals, .. } = &mut round.output;
        removals.retain(|removal| !plan.removals_by_other.contains(&removal.node));
        self.unneeded.observe_plan(&round.output, round.input.now);
        let unneeded_since = self.unneeded.unneeded_since.clone();
        self.peers.state_writer.do_send(Persist::Unneeded(unneeded_since.clone()));
        match &round.stale_reason {
            Some(cause) => round.output.plan.warn(Warning::ScaleDownPaused { cause: cause.clone() }),
            None => self.peers.actuator.do_send(DeleteGroups(round.output.plan.delete_groups.clone())),
        }
        let (actuator, controller) = (self.peers.actuator.clone(), self.peers.controller.clone());
        let mode = self.runtime.settings.mode;
        async move {
            let cloud = actuator.send(GetCloudView).await.ok()??;
            let output = &mut round.output;
            let draining = &round.input.fleet.draining;
            let apply = ApplyScaleDown {
                span: round.span.clone(),
                snapshot: round.input.snapshot.clone(),
                planned_groups: round.input.fleet.clone(),
                stale_reason: round.stale_reason.clone(),
                cloud: cloud.clone(),
                removals: std::mem::take(&mut output.removals),
                replacements: std::mem::take(&mut output.replacements),
                initialized_replacement_nodes: std::mem::take(&mut output.initialized_replacement_nodes),
                maintenance: std::mem::take(&mut output.maintenance),
                last_known_launch: round.last_known_launch,
                graph: std::mem::take(&mut output.graph),
                unneeded_since,
                kept: output.plan.kept.iter().filter(|kept| draining.contains(&kept.node)).cloned().collect(),
                soft_tainted: std::mem::take(&mut output.steered),
            };
            let applied = controller.send(apply).await.ok()?;
            let is_target_void = applied.has_given_up_replacement;
            let report = Report {
                span: round.span.clone(),
                timings: round.timings,
                is_cooling_down: applied.is_cooling_down,
                backoff_kinds: cloud.backoff_kinds.clone(),
                last_scale_up: std::mem::take(&mut round.last_scale_up),
                report: complete_report(round, applied, mode),
            };
            Some(AppliedRound { report, is_target_void })
        }
    }
}

/// Adds to the plan what is under way and what waits.
fn complete_report(round: PlannedRound, applied: ScaleDownApplied, mode: Mode) -> PlanReport {
    let mut due: BTreeMap<Str, Timestamp> = BTreeMap::new();
    for hold in &applied.timer_holds {
        if let (Some(node), Some(until)) = (&hold.node, hold.until) {
            due.entry(node.clone()).and_modify(|latest| *latest = until.max(*latest)).or_insert(until);
        }
    }
    let mut plan = round.output.plan;
    plan.stats.plan_ms = round.timings.total().as_micros() as f64 / 1000.0;
    plan.holds.extend(applied.holds);
    // Files tell of no launch. One adopted from a target size has the time of this run, which would make plans differ.
    if mode != Mode::Offline {
        plan.launches = round.input.fleet.launches.clone();
    }
    plan.disruptions = applied.disruptions;
    plan.replacements = applied.replacements;
    let mut timer_holds = Vec::new();
    if mode.makes_one_plan() {
        timer_holds = applied.timer_holds;
    } else {
        for entry in &mut plan.scale_down {
            entry.not_before = due.get(&entry.node).copied();
        }
    }
    PlanReport { plan, world: round.input, census: round.output.census, seniority: round.unneeded, due, timer_holds }
}

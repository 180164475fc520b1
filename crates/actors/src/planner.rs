//! Decides what can go, off the actor's thread, and times how long each node has been unneeded.

use crate::actuator::CloudActuator;
use crate::messages::{Remember, Remove, Report, Round, Shrink};
use crate::reporter::{PlanReport, Reporter};
use crate::state::StateKeeper;
use crate::{Env, Mode};
use actix::prelude::*;
use bellows_model::{Str, Timestamp, after};
use bellows_plan::{PlanningInput, PlanningOutput, Removal, UnneededNodes};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

pub(crate) struct ScaleDownPlanner {
    env: Env,
    keeper: Addr<StateKeeper>,
    actuator: Addr<CloudActuator>,
    reporter: Addr<Reporter>,
    unneeded_since: BTreeMap<Str, Timestamp>,
    is_busy: bool,
    /// Only the latest is worth planning, so a slow scale-down never holds up a scale-up.
    queued: Option<Shrink>,
}

impl Actor for ScaleDownPlanner {
    type Context = Context<Self>;
}

impl Handler<Shrink> for ScaleDownPlanner {
    type Result = ();

    fn handle(&mut self, shrink: Shrink, ctx: &mut Context<Self>) {
        self.queued = Some(shrink);
        self.plan_next(ctx);
    }
}

impl ScaleDownPlanner {
    pub fn new(
        env: Env,
        actuator: Addr<CloudActuator>,
        reporter: Addr<Reporter>,
        keeper: Addr<StateKeeper>,
        unneeded_since: BTreeMap<Str, Timestamp>,
    ) -> Self {
        Self { env, keeper, actuator, reporter, unneeded_since, is_busy: false, queued: None }
    }

    fn plan_next(&mut self, ctx: &mut Context<Self>) {
        let Some(Shrink { round, world, estimate, took }) = self.queued.take_if(|_| !self.is_busy) else { return };
        self.is_busy = true;
        let deferred =
            round.fleet.deferred.iter().filter(|(_, until)| **until > round.now).map(|(node, _)| node.clone());
        let seniority = UnneededNodes { unneeded_since: self.unneeded_since.clone(), deferred: deferred.collect() };
        let work = self.env.offload(move || {
            let started = Instant::now();
            (estimate.plan_scale_down(&seniority), started.elapsed(), seniority)
        });
        ctx.spawn(work.into_actor(self).map(move |(decision, took_too, seniority), this, ctx| {
            this.conclude(decision, &round, world, seniority, [took, took_too]);
            this.is_busy = false;
            this.plan_next(ctx);
        }));
    }

    fn conclude(
        &mut self,
        decision: PlanningOutput,
        round: &Round,
        world: PlanningInput,
        seniority: UnneededNodes,
        timings: [Duration; 2],
    ) {
        let PlanningOutput { mut plan, removals, graph, steered, census, .. } = decision;
        plan.stats.plan_ms = (timings[0] + timings[1]).as_micros() as f64 / 1000.0;
        let since = |it: &Removal| (it.node.clone(), self.unneeded_since.get(&it.node).copied().unwrap_or(round.now));
        self.unneeded_since = removals.iter().map(since).collect();

        let due: BTreeMap<Str, Timestamp> =
            removals.iter().filter_map(|it| Some((it.node.clone(), self.not_before(it, round)?))).collect();
        let keeps_time = matches!(self.env.settings.mode, Mode::Act | Mode::DryRun);
        let not_before = if keeps_time { due.clone() } else { BTreeMap::new() };
        plan.scale_down.iter_mut().for_each(|entry| entry.not_before = not_before.get(&entry.node).copied());
        match &round.doubt {
            Some(doubt) => plan.warnings.push(format!("no node is removed for now: {doubt}")),
            None => self.actuator.do_send(Remove {
                epoch: round.fleet.epoch,
                snapshot: round.snapshot.clone(),
                unneeded: self.unneeded_since.keys().cloned().collect(),
                due: removals.iter().filter(|it| !not_before.contains_key(&it.node)).cloned().collect(),
                graph,
                steered,
                spent_groups: plan.delete_groups.clone(),
            }),
        }
        self.keeper.do_send(Remember::Unneeded(self.unneeded_since.clone()));
        let (draining, is_cooling_down) =
            (world.fleet.draining.len(), round.fleet.cooldowns.values().any(|until| *until > round.now));
        self.reporter.do_send(Report {
            outlook: PlanReport { plan, world, census, seniority, due },
            timings,
            draining,
            is_cooling_down,
        });
    }

    /// When the node's timers run out, if they have not yet.
    fn not_before(&self, removal: &Removal, round: &Round) -> Option<Timestamp> {
        let pace = &self.env.settings.pace;
        let wait = removal.wait.unwrap_or(if removal.ready { pace.unneeded_time } else { pace.unready_time });
        let holds = [round.fleet.cooldowns.get(&removal.group), round.fleet.deferred.get(&removal.node)];
        let due = holds
            .into_iter()
            .chain(removal.workloads.iter().map(|it| round.fleet.settled.get(it)))
            .flatten()
            .fold(after(*self.unneeded_since.get(&removal.node)?, wait), |a, b| a.max(*b));
        (due > round.now).then_some(due)
    }
}

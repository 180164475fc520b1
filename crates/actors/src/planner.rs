//! Decides what can go, off the actor's thread, and times how long each node has been unneeded.

use crate::actuator::CloudActuator;
use crate::messages::{Remove, Report, Round, Shrink};
use crate::reporter::Reporter;
use crate::{Mode, Settings};
use actix::prelude::*;
use bellows_model::{Str, Timestamp, after};
use bellows_plan::{Decision, Removal, Seniority};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

pub(crate) struct ScaleDownPlanner {
    settings: Arc<Settings>,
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
    pub fn new(settings: Arc<Settings>, actuator: Addr<CloudActuator>, reporter: Addr<Reporter>) -> Self {
        Self { settings, actuator, reporter, unneeded_since: BTreeMap::new(), is_busy: false, queued: None }
    }

    fn plan_next(&mut self, ctx: &mut Context<Self>) {
        let Some(Shrink { round, estimate, took }) = self.queued.take_if(|_| !self.is_busy) else { return };
        self.is_busy = true;
        let deferred =
            round.fleet.deferred.iter().filter(|(_, until)| **until > round.now).map(|(node, _)| node.clone());
        let seniority = Seniority { unneeded_since: self.unneeded_since.clone(), deferred: deferred.collect() };
        let work = tokio::task::spawn_blocking(move || {
            let started = Instant::now();
            let mut decision = estimate.shrink(&seniority);
            decision.plan.stats.plan_ms = (took + started.elapsed()).as_micros() as f64 / 1000.0;
            decision
        });
        ctx.spawn(work.into_actor(self).map(move |decision, this, ctx| {
            decision.into_iter().for_each(|decision| this.conclude(decision, &round));
            this.is_busy = false;
            this.plan_next(ctx);
        }));
    }

    fn conclude(&mut self, decision: Decision, round: &Round) {
        let Decision { mut plan, removals, graph, .. } = decision;
        let since = |it: &Removal| (it.node.clone(), self.unneeded_since.get(&it.node).copied().unwrap_or(round.now));
        self.unneeded_since = removals.iter().map(since).collect();

        let not_before: BTreeMap<&Str, Timestamp> =
            removals.iter().filter_map(|it| Some((&it.node, self.not_before(it, round)?))).collect();
        plan.scale_down.iter_mut().for_each(|entry| entry.not_before = not_before.get(&entry.node).copied());
        match &round.doubt {
            Some(doubt) => plan.warnings.push(format!("no node is removed for now: {doubt}")),
            None => self.actuator.do_send(Remove {
                epoch: round.fleet.epoch,
                snapshot: round.snapshot.clone(),
                unneeded: self.unneeded_since.keys().cloned().collect(),
                due: removals.iter().filter(|it| !not_before.contains_key(&it.node)).cloned().collect(),
                graph,
            }),
        }
        self.reporter.do_send(Report(plan));
    }

    /// When the node's timers run out, if they have not yet.
    fn not_before(&self, removal: &Removal, round: &Round) -> Option<Timestamp> {
        let pace = &self.settings.pace;
        let wait = if removal.ready { pace.unneeded_time } else { pace.unready_time };
        let holds = [round.fleet.cooldowns.get(&removal.group), round.fleet.deferred.get(&removal.node)];
        let due =
            holds.into_iter().flatten().fold(after(*self.unneeded_since.get(&removal.node)?, wait), |a, b| a.max(*b));
        (due > round.now && matches!(self.settings.mode, Mode::Act | Mode::DryRun)).then_some(due)
    }
}

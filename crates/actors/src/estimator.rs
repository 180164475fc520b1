//! Decides what to buy, off the actor's thread, and carries what one round learns into the next.

use crate::actuator::CloudActuator;
use crate::messages::{Grow, Recall, Remember, Round, Shrink, Stalled};
use crate::planner::ScaleDownPlanner;
use crate::state::StateKeeper;
use crate::{Mode, Settings};
use actix::prelude::*;
use bellows_model::Str;
use bellows_plan::{Estimate, Expected, GroupMemory, World, estimate};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

pub(crate) struct ScaleUpEstimator {
    pub settings: Arc<Settings>,
    pub actuator: Addr<CloudActuator>,
    pub planner: Addr<ScaleDownPlanner>,
    pub keeper: Addr<StateKeeper>,
    pub carried: Carried,
}

#[derive(Default)]
pub(crate) struct Carried {
    memory: BTreeMap<Str, GroupMemory>,
    expected: Vec<Expected>,
    starting: BTreeMap<Str, String>,
}

impl Actor for ScaleUpEstimator {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        // No round runs without what earlier runs learned, or it would buy as if it knew nothing.
        ctx.wait(
            self.keeper
                .send(Recall)
                .into_actor(self)
                .map(|memory, this, _| this.carried.memory = memory.unwrap_or_default()),
        );
    }
}

impl Handler<Round> for ScaleUpEstimator {
    type Result = ResponseActFuture<Self, ()>;

    fn handle(&mut self, round: Round, _: &mut Context<Self>) -> Self::Result {
        let mode = self.settings.mode;
        let world = World {
            snapshot: round.snapshot.clone(),
            fleet: round.fleet.fleet.clone().unwrap_or_default(),
            now: round.now,
            live: mode != Mode::Offline,
            // A dry run must give the same plan for the same input.
            seed: if mode == Mode::Act { round.now.as_millisecond().unsigned_abs() } else { 0 },
            memory: self.carried.memory.clone(),
            expected: std::mem::take(&mut self.carried.expected),
        };
        let options = self.settings.planning.clone();
        let work = tokio::task::spawn_blocking(move || {
            let started = Instant::now();
            (estimate(&world, &options), started.elapsed())
        });
        Box::pin(work.into_actor(self).map(|outcome, this, _| {
            let Ok((mut estimate, took)) = outcome else { return };
            this.carry_over(&mut estimate);
            if !estimate.scale_up.is_empty() {
                this.actuator.do_send(Grow { epoch: round.fleet.epoch, scale_ups: estimate.scale_up.clone() });
            }
            this.planner.do_send(Shrink { round, estimate, took });
        }))
    }
}

impl ScaleUpEstimator {
    fn carry_over(&mut self, estimate: &mut Estimate) {
        let carried = &mut self.carried;
        for (node, group) in &estimate.unready {
            if let Some(why) = carried.starting.get(node) {
                self.actuator.do_send(Stalled {
                    group: group.clone(),
                    cause: format!("node {node} did not start in time: {why}"),
                });
            }
        }
        carried.starting = std::mem::take(&mut estimate.starting);
        // Where nothing is bought, the next plan should stand on its own.
        if self.settings.mode == Mode::Act {
            carried.expected = std::mem::take(&mut estimate.expected);
        }
        if carried.memory != estimate.memory {
            carried.memory = std::mem::take(&mut estimate.memory);
            self.keeper.do_send(Remember(carried.memory.clone()));
        }
    }
}

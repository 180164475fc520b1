//! Decides what to buy, off the actor's thread, and carries what one round learns into the next.

mod brake;
mod disputes;

pub(crate) use brake::Brake;
pub(crate) use disputes::Disputes;

use crate::actuator::CloudActuator;
use crate::messages::{Grow, Remember, Round, Shrink, Stalled};
use crate::planner::ScaleDownPlanner;
use crate::state::{StateKeeper, Stored};
use crate::{Env, Mode};
use actix::prelude::*;
use bellows_model::{ScaleUp, Snapshot, Str, Timestamp, elapsed};
use bellows_plan::{Estimate, LearnedTemplate, Nomination, PlanningInput, estimate};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

const FORGET_AFTER: Duration = Duration::from_hours(1);

pub(crate) struct ScaleUpEstimator {
    env: Env,
    actuator: Addr<CloudActuator>,
    planner: Addr<ScaleDownPlanner>,
    keeper: Addr<StateKeeper>,
    memory: BTreeMap<Str, LearnedTemplate>,
    missing_since: BTreeMap<Str, Timestamp>,
    expected: Vec<Nomination>,
    starting: BTreeMap<Str, String>,
    brake: Brake,
    disputes: Disputes,
}

impl Actor for ScaleUpEstimator {
    type Context = Context<Self>;
}

impl Handler<Round> for ScaleUpEstimator {
    type Result = ResponseActFuture<Self, ()>;

    fn handle(&mut self, round: Round, _: &mut Context<Self>) -> Self::Result {
        let (world, options) = (self.world(&round), self.env.settings.planning.clone());
        let work = self.env.offload(move || {
            let started = Instant::now();
            (estimate(&world, &options), world, started.elapsed())
        });
        Box::pin(
            work.into_actor(self).then(|(estimate, world, took), this, _| this.conclude(round, world, estimate, took)),
        )
    }
}

impl ScaleUpEstimator {
    pub fn new(
        env: Env,
        actuator: Addr<CloudActuator>,
        planner: Addr<ScaleDownPlanner>,
        keeper: Addr<StateKeeper>,
        stored: Stored,
    ) -> Self {
        let Stored { groups: memory, expected, brake, .. } = stored;
        Self {
            env,
            actuator,
            planner,
            keeper,
            memory,
            expected,
            brake,
            missing_since: BTreeMap::new(),
            starting: BTreeMap::new(),
            disputes: Disputes::default(),
        }
    }

    fn world(&mut self, round: &Round) -> PlanningInput {
        let (mode, fleet) = (self.env.settings.mode, round.fleet.fleet.clone().unwrap_or_default());
        let has_closed_zones =
            |name: &Str| fleet.groups.iter().any(|group| group.name == *name && !group.closed_zones.is_empty());
        self.brake.update(&round.snapshot, |group| fleet.backed_off.contains_key(group) || has_closed_zones(group));
        PlanningInput {
            snapshot: round.snapshot.clone(),
            fleet,
            now: round.now,
            live: mode != Mode::Offline,
            // A dry run must give the same plan for the same input.
            seed: if mode == Mode::Act { round.now.as_millisecond().unsigned_abs() } else { 0 },
            memory: self.memory.clone(),
            expected: std::mem::take(&mut self.expected),
            treatments: self.disputes.treatments().chain(self.brake.treatments(round.now)).collect(),
        }
    }

    fn conclude(
        &mut self,
        round: Round,
        world: PlanningInput,
        mut estimate: Estimate,
        took: Duration,
    ) -> ResponseActFuture<Self, ()> {
        self.carry_over(&mut estimate, &round);
        let snapshot = round.snapshot.clone();
        let order = Grow { epoch: round.fleet.epoch, scale_ups: estimate.scale_up.clone(), snapshot: snapshot.clone() };
        let ordered = self.actuator.send(order);
        self.planner.do_send(Shrink { round, world, estimate, took });
        Box::pin(ordered.into_actor(self).map(move |ordered, this, _| {
            this.record_purchases(&ordered.unwrap_or_default(), &snapshot);
            this.keeper.do_send(Remember::Growth {
                groups: this.memory.clone(),
                expected: this.expected.clone(),
                brake: this.brake.misses(),
            });
        }))
    }

    fn carry_over(&mut self, estimate: &mut Estimate, round: &Round) {
        for (node, group) in &estimate.unready {
            if let Some(why) = self.starting.get(node) {
                self.actuator.do_send(Stalled {
                    group: group.clone(),
                    cause: format!("node {node} did not start in time: {why}"),
                });
            }
        }
        self.brake.note_arrivals(&estimate.upcoming_and_starting());
        self.starting = std::mem::take(&mut estimate.starting);
        // Where nothing is bought, the next plan should stand on its own.
        if self.env.settings.mode == Mode::Act {
            self.expected = std::mem::take(&mut estimate.expected);
        }
        // A group can be missing from a reading or two, and should not be forgotten for that.
        let current = std::mem::take(&mut estimate.memory);
        self.missing_since.retain(|group, _| !current.contains_key(group));
        self.memory.retain(|group, _| {
            current.contains_key(group)
                || elapsed(*self.missing_since.entry(group.clone()).or_insert(round.now), round.now) < FORGET_AFTER
        });
        self.missing_since.retain(|group, _| self.memory.contains_key(group));
        self.memory.extend(current);
        self.disputes.update(
            &estimate.doubted,
            &round.snapshot,
            self.env.settings.growth.disagreement_timeout,
            round.now,
        );
        self.disputes.warnings().for_each(|warning| estimate.warn(warning));
    }

    fn record_purchases(&mut self, ordered: &[ScaleUp], snapshot: &Snapshot) {
        let bought =
            ordered.iter().flat_map(|it| it.nodes.iter().flat_map(|node| &node.pods).map(|pod| (pod, &it.node_group)));
        let bought = bought.filter_map(|(key, group)| Some((&**snapshot.unbound_pods.get(key)?, group)));
        bought.clone().for_each(|(pod, _)| self.disputes.record_purchase(pod));
        ordered.iter().for_each(|it| self.brake.note_order(&it.node_group, it.delta));
        if !ordered.is_empty() {
            self.brake.record(bought, snapshot, (self.env.clock)());
        }
    }
}

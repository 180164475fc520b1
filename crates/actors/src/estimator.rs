//! The actor that plans scale-up, off its own thread, and carries what one round learns into the next.

use crate::Mode;
use crate::actuator::{ApplyScaleUp, CloudActuator, GetCloudView, NodeStartupTimedOut, ScaleUpApplied};
use crate::disruption::{DisruptionController, DisruptionsView, GetDisruptions, LaunchedForPods};
use crate::messages::{CloudView, PlanScaleUp, RoundResult, stop_when_leadership_is_lost};
use crate::planner::{PlanScaleDown, ScaleDownPlanner};
use crate::runtime::Runtime;
use crate::state::{Persist, StateWriter};
use crate::status_writer::{StatusWriter, WriteStatuses};
use actix::prelude::*;
use bellows_plan::{ConsolidationState, HistorySettings, NodeGroupsState, PlannerState, RunMode, estimate};
use std::time::Instant;

pub(crate) struct EstimatorPeers {
    pub actuator: Addr<CloudActuator>,
    pub controller: Addr<DisruptionController>,
    pub planner: Addr<ScaleDownPlanner>,
    pub status_writer: Addr<StatusWriter>,
    pub state_writer: Addr<StateWriter>,
}

/// The cache starts one round at a time, so `state` never sees two rounds interleaved.
pub(crate) struct ScaleUpEstimator {
    runtime: Runtime,
    peers: EstimatorPeers,
    settings: HistorySettings,
    state: PlannerState,
}

impl Actor for ScaleUpEstimator {
    type Context = Context<Self>;
}

stop_when_leadership_is_lost!(ScaleUpEstimator);

impl Handler<PlanScaleUp> for ScaleUpEstimator {
    type Result = ResponseActFuture<Self, RoundResult>;

    fn handle(&mut self, round: PlanScaleUp, _: &mut Context<Self>) -> Self::Result {
        let (controller, actuator) = (self.peers.controller.clone(), self.peers.actuator.clone());
        let views = async move {
            let disruptions = controller.send(GetDisruptions).await.ok()?;
            let cloud = actuator.send(GetCloudView).await.ok()??;
            cloud.failure.is_none().then_some((cloud, disruptions))
        };
        Box::pin(views.into_actor(self).then(|views, this, _| match views {
            Some((cloud, disruptions)) => this.plan(round, &cloud, disruptions),
            None => Box::pin(fut::ready(RoundResult::Skipped)),
        }))
    }
}

impl ScaleUpEstimator {
    pub fn new(runtime: Runtime, peers: EstimatorPeers, state: PlannerState) -> Self {
        let settings = HistorySettings {
            mode: match runtime.settings.mode {
                Mode::Act => RunMode::Acting,
                Mode::DryRun | Mode::Once => RunMode::DryRun,
                Mode::Offline => RunMode::Offline,
            },
            disagreement_timeout: runtime.settings.growth.disagreement_timeout,
            futile_scale_up_backoff: runtime.settings.planning.holds.futile_scale_up_backoff,
        };
        Self { runtime, peers, settings, state }
    }

    fn plan(
        &mut self,
        round: PlanScaleUp,
        cloud: &CloudView,
        disruptions: DisruptionsView,
    ) -> ResponseActFuture<Self, RoundResult> {
        let groups = NodeGroupsState {
            draining: disruptions.nodes,
            refilling_budgets: disruptions.refilling_budgets,
            consolidation: ConsolidationState {
                replacement_nodes: cloud.replacement_nodes.iter().map(|node| node.name.clone()).collect(),
                ..disruptions.consolidation
            },
            ..cloud.groups.clone()
        };
        let last_known_launch = cloud.last_launch;
        let last_scale_up = cloud.last_scale_up.clone();
        let input = self.state.input(round.snapshot, groups, self.runtime.now(), &self.settings);
        let options = self.runtime.settings.planning.clone();
        let planning = self.runtime.plan(move || {
            let started = Instant::now();
            let estimate = estimate(&input, &options);
            PlanScaleDown {
                span: round.round.span(),
                input,
                estimate,
                stale_reason: round.stale_reason,
                backed_off_nodes: disruptions.backed_off_nodes,
                launch_holds: Vec::new(),
                last_known_launch,
                last_scale_up,
                scale_up_took: started.elapsed(),
            }
        });
        Box::pin(planning.into_actor(self).then(move |mut next, this, _| {
            for timeout in this.state.observe(&mut next.estimate, &next.input, &this.settings) {
                this.peers.actuator.do_send(NodeStartupTimedOut(timeout));
            }
            let apply = ApplyScaleUp {
                scale_ups: next.estimate.launches(),
                snapshot: next.input.snapshot.clone(),
                batch: round.batch,
                last_known_launch,
                span: next.span.clone(),
            };
            this.peers.actuator.send(apply).into_actor(this).map(|applied, this, _| {
                this.hand_over(next, applied.unwrap_or_default());
                RoundResult::Planned
            })
        }))
    }

    /// Records the launches that started, and passes the round on to scale-down without waiting for that.
    fn hand_over(&mut self, mut next: PlanScaleDown, applied: ScaleUpApplied) {
        let snapshot = &next.input.snapshot;
        self.state.record_launches(&applied.started, snapshot, self.runtime.now(), &self.settings);
        self.peers.state_writer.do_send(Persist::Planner(Box::new(self.state.to_stored())));
        for launch in &applied.started {
            self.peers.controller.do_send(LaunchedForPods {
                pods: launch.pods.iter().filter_map(|key| snapshot.unbound_pods.get(key)).cloned().collect(),
                price: next.input.fleet.price_of(&launch.group).unwrap_or(0.0),
                snapshot: snapshot.clone(),
            });
        }
        self.peers.status_writer.do_send(WriteStatuses(next.estimate.status_updates(next.stale_reason.is_some())));
        next.launch_holds = applied.holds;
        self.peers.planner.do_send(next);
    }
}

//! Takes a plan's replacements: launches the nodes of those that may start, and moves those under way on.

use super::{ApplyScaleDown, DisruptionController};
use crate::actuation::{ActuationEvent, NodeRef};
use crate::actuator::LaunchReplacement;
use crate::cache::RoundWanted;
use actix::prelude::*;
use bellows_model::{ReplacementPhase, Str};
use bellows_plan::PlannedReplacement;
use bellows_plan::disruption::{Admission, ReplacementObservation, ReplacementOutcome};
use std::collections::BTreeSet;

impl DisruptionController {
    /// `admissions` has the answer for each of the plan's removals. Returns whether a replacement has been given up.
    pub(super) fn advance_replacements(&mut self, plan: &ApplyScaleDown, admissions: &[Admission]) -> bool {
        let mut progressing: BTreeSet<Str> = self.disruptions().map(|disruption| disruption.node().clone()).collect();
        for (removal, admission) in plan.removals.iter().zip(admissions) {
            if admission.is_imminent() {
                progressing.insert(removal.node.clone());
            }
        }
        let observation = ReplacementObservation {
            snapshot: &plan.snapshot,
            groups: &plan.cloud.groups,
            last_launch: plan.cloud.last_launch,
            replacement_nodes: &plan.cloud.replacement_nodes,
            initialized: &plan.initialized_replacement_nodes,
            progressing: &progressing,
        };
        let before = self.replacements.for_planning();
        let launching = self.launching_replacements();
        let results = self.replacements.observe(&observation, &self.policy, self.runtime.now());
        let is_draining = |node: &Str| self.in_flight.values().any(|entry| entry.disruption.node() == node);
        self.replacements.observe_maintenance(
            &plan.maintenance,
            &observation,
            is_draining,
            &self.policy,
            self.runtime.now(),
        );
        if !results.is_empty() || self.replacements.for_planning().replacements != before.replacements {
            self.peers.cache.do_send(RoundWanted { at_once: false });
        }
        let mut has_given_up = false;
        for id in launching.difference(&self.launching_replacements()) {
            let mut active = self.replacements.active().iter();
            if active.any(|active| active.id == *id && active.phase() == ReplacementPhase::Draining) {
                tracing::info!(%id, "a replacement's nodes are ready");
            } else {
                has_given_up = true;
            }
        }
        for result in results {
            let (id, planned, real, why) = (result.id, result.planned_saving, result.real_saving, &result.setback);
            let reason = result.reason;
            match result.outcome {
                ReplacementOutcome::Saved if reason.is_maintenance() => tracing::info!(%id, ?reason, "replaced a node"),
                _ if reason.is_maintenance() => tracing::warn!(%id, ?reason, why, "a replacement has failed"),
                ReplacementOutcome::Saved => {
                    tracing::info!(%id, planned, real, why, "a step of consolidation has paid")
                }
                ReplacementOutcome::Cancelled => tracing::info!(%id, why, "a step of consolidation was cancelled"),
                ReplacementOutcome::Missed => {
                    tracing::warn!(%id, planned, real, why, "a step of consolidation saved less than planned; backing off");
                }
            }
            self.peers.reporter.do_send(ActuationEvent::ReplacementEnded(result));
        }
        has_given_up
    }

    fn launching_replacements(&self) -> BTreeSet<bellows_model::ReplacementId> {
        let launching =
            self.replacements.active().iter().filter(|active| active.phase() == ReplacementPhase::Launching);
        launching.map(|active| active.id).collect()
    }

    pub(super) fn start_replacement(
        &mut self,
        step: &PlannedReplacement,
        plan: &ApplyScaleDown,
        ctx: &mut Context<Self>,
    ) {
        let replacement = self.replacements.start(step, &plan.cloud.groups, self.runtime.now());
        let (id, status) = (replacement.id, replacement.status());
        let launch = LaunchReplacement { nodes: replacement.requests(), last_known_launch: plan.last_known_launch };
        let old_nodes =
            step.removals.iter().map(|removal| NodeRef { name: removal.node.clone(), uid: removal.uid.clone() });
        let old_nodes = old_nodes.collect();
        let launched = self.peers.actuator.send(launch).into_actor(self).map(move |launches, this, _| {
            match launches.unwrap_or(Err("the actuator has stopped".into())) {
                Ok(launches) => {
                    tracing::info!(%id, reason = ?status.reason, remove = ?status.remove, add = ?status.launched, saves = status.saves_per_hour, "replacing nodes");
                    this.replacements.record_launches(id, &launches);
                    // A step that launches nothing is drained by the next plan.
                    this.peers.cache.do_send(RoundWanted { at_once: false });
                    this.peers.reporter.do_send(ActuationEvent::ReplacementStarted { status, old_nodes });
                }
                Err(why) => {
                    tracing::debug!(%id, why, "a replacement waits for the next plan");
                    this.replacements.cancel(id);
                }
            }
            this.persist();
        });
        ctx.spawn(launched);
    }
}

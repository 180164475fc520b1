//! Takes a plan's removals: starts those that may start, and tells the disruptions under way what it says of them.

use super::{Activity, DisruptionController, InFlight, SteadyClock};
use crate::actuation::{ActuationEvent, GpuLabels};
use crate::cache::{RoundWanted, WatchForBindings};
use crate::messages::CloudView;
use actix::prelude::*;
use bellows_model::{
    DisruptionStatus, Hold, HoldReason, Kept, LaunchId, NodesByInstance, ReplacementStatus, Snapshot, Str, Timestamp,
    keys,
};
use bellows_plan::disruption::{
    ActiveReplacement, Admission, AdmissionState, ConsolidationProgress, CooldownCause, Disruption, InstanceStatus,
    PlanVerdict, Proposal, admit_removals, admit_replacements, removal_hold, timer_holds,
};
use bellows_plan::{DrainGraph, MaintenanceFindings, NodeGroupsState, PlannedReplacement, Removal};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Message)]
#[rtype("ScaleDownApplied")]
pub(crate) struct ApplyScaleDown {
    pub span: tracing::Span,
    /// What the plan was made from.
    pub snapshot: Snapshot,
    pub planned_groups: NodeGroupsState,
    pub stale_reason: Option<String>,
    /// The cloud as it is now, which includes this round's launches.
    pub cloud: Arc<CloudView>,
    pub removals: Vec<Removal>,
    pub replacements: Vec<PlannedReplacement>,
    pub initialized_replacement_nodes: BTreeSet<Str>,
    pub maintenance: MaintenanceFindings,
    /// The newest launch that the plan knew of.
    pub last_known_launch: LaunchId,
    pub graph: DrainGraph,
    pub unneeded_since: BTreeMap<Str, Timestamp>,
    /// Why the plan keeps those nodes under disruption that it does.
    pub kept: Vec<Kept>,
    /// Nodes that the plan keeps, and that will come free if new pods avoid them.
    pub soft_tainted: BTreeSet<Str>,
}

#[derive(Default, MessageResponse)]
pub(crate) struct ScaleDownApplied {
    pub holds: Vec<Hold>,
    /// The holds that end at a known time. Where timers count as elapsed, `holds` has none of these.
    pub timer_holds: Vec<Hold>,
    pub disruptions: Vec<DisruptionStatus>,
    pub replacements: Vec<ReplacementStatus>,
    pub has_given_up_replacement: bool,
    pub is_cooling_down: bool,
}

impl Handler<ApplyScaleDown> for DisruptionController {
    type Result = ScaleDownApplied;

    fn handle(&mut self, plan: ApplyScaleDown, ctx: &mut Context<Self>) -> ScaleDownApplied {
        let _entered = plan.span.enter();
        let now = self.runtime.now();
        if self.in_flight.is_empty() {
            self.clock = SteadyClock::new(&self.runtime);
        }
        for (group, at) in &plan.cloud.last_scale_up {
            self.cooldowns.start_cooldown(group, CooldownCause::ScaleUp, *at, &self.policy);
        }
        let stale_reason = plan.stale_reason.as_deref().or(plan.cloud.failure.as_deref());
        if stale_reason.is_none() {
            self.cooldowns.forget_old(&plan.snapshot, &self.policy, now);
            let budgets = self.removal_budgets.insert(plan.cloud.groups.terms.removal_budgets.clone());
            self.cooldowns.evictions.forget_unneeded(budgets, now);
            self.record_verdicts(&plan);
        }

        let (removal_admissions, step_admissions) = self.admit_all(&plan, stale_reason);
        let mut applied = ScaleDownApplied::default();
        let in_steps = plan.replacements.iter().map(|step| step.removals.as_slice()).zip(&step_admissions);
        for (removals, admission) in plan.removals.chunks(1).zip(&removal_admissions).chain(in_steps) {
            match admission {
                Admission::UnderWay => continue,
                Admission::Start => {}
                Admission::Wait(holds) => applied.holds.extend_from_slice(holds),
            }
            for removal in removals {
                applied.timer_holds.extend(timer_holds(
                    removal,
                    &plan.unneeded_since,
                    &self.cooldowns,
                    &self.policy,
                    now,
                ));
            }
        }
        let may_act = self.checker.is_some() && !self.is_shutting_down;
        // Tainting and evicting need no call to the cloud, which is most likely to throttle in a wave of interruptions.
        if may_act && plan.stale_reason.is_none() && !plan.maintenance.interrupted.is_empty() {
            applied.holds.extend(self.force_drains(&plan));
            self.tick_now(ctx);
        }
        if may_act && stale_reason.is_none() {
            self.restore_stray_pods(&plan, ctx);
            for (removal, admission) in plan.removals.iter().zip(&removal_admissions) {
                if *admission == Admission::Start
                    && let Err(why) = self.start(removal, &plan)
                {
                    applied.holds.push(removal_hold(removal, HoldReason::StaleState, why.into(), None, None));
                }
            }
            if self.policy.options.replaces_nodes() || !self.replacements.active().is_empty() {
                applied.has_given_up_replacement = self.advance_replacements(&plan, &removal_admissions);
            }
            // One for each plan, so that the next plan counts its nodes against the limits.
            let first_admitted = step_admissions.iter().position(|admission| *admission == Admission::Start);
            if let Some(position) = first_admitted.filter(|_| !applied.has_given_up_replacement) {
                self.start_replacement(&plan.replacements[position], &plan, ctx);
            }
            self.update_idle_taints(&plan, ctx);
            self.tick_now(ctx);
        }
        let steps = self.replacements.active().iter().filter(|active| active.is_planned_as_step());
        applied.replacements = steps.map(ActiveReplacement::status).collect();
        self.persist();
        applied.disruptions = self.disruptions().map(Disruption::status).collect();
        applied.is_cooling_down = self.cooldowns.is_cooling_down(now);
        applied
    }
}

impl DisruptionController {
    /// The answers for the plan's removals, and for its replacements.
    fn admit_all(&self, plan: &ApplyScaleDown, stale_reason: Option<&str>) -> (Vec<Admission>, Vec<Admission>) {
        let proposal = Proposal {
            removals: &plan.removals,
            graph: &plan.graph,
            unneeded_since: &plan.unneeded_since,
            known_disruptions: &plan.planned_groups.draining,
            stale_reason,
        };
        let in_flight: Vec<&Disruption> = self.disruptions().collect();
        let state = AdmissionState { in_flight: &in_flight, groups: &plan.cloud.groups, cooldowns: &self.cooldowns };
        let replacements = &self.replacements;
        let progress = ConsolidationProgress { replacements, lacks_soft_taint: self.node_awaiting_soft_taint(plan) };
        let now = self.runtime.now();
        let removals = admit_removals(&proposal, &state, &progress, &self.policy, now);
        let steps =
            admit_replacements(&plan.replacements, &removals, &proposal, &state, replacements, &self.policy, now);
        (removals, steps)
    }

    /// An interrupted node waits for no admission. Returns the holds of those whose drain has to wait for the next plan.
    fn force_drains(&mut self, plan: &ApplyScaleDown) -> Vec<Hold> {
        let mut holds = Vec::new();
        for removal in &plan.maintenance.interrupted {
            if let Some(entry) = self.in_flight.values_mut().find(|entry| *entry.disruption.node() == removal.node) {
                // A write of its rollback could land after the restart, so that waits for a later plan.
                if entry.disruption.is_rolling_back() && entry.activity == Activity::Idle {
                    entry.disruption.restart_as(removal, self.clock.now());
                }
                entry.disruption.force(removal);
            } else if plan.planned_groups.draining.contains(&removal.node) {
                // Its drain has ended since this plan was made.
                self.peers.cache.do_send(RoundWanted { at_once: false });
            } else if let Err(why) = self.start(removal, plan) {
                holds.push(removal_hold(removal, HoldReason::StaleState, why.into(), None, None));
            }
        }
        holds
    }

    fn record_verdicts(&mut self, plan: &ApplyScaleDown) {
        for InFlight { disruption, .. } in self.in_flight.values_mut() {
            let node = disruption.node();
            let group = plan.planned_groups.groups.iter().find(|group| group.name == disruption.removal.group);
            // A plan is no guide where it cannot read or shrink the group, and it keeps a node whose deletion is
            // pending for that reason alone. The state of the instance tells the disruption about those.
            let is_judged = group.is_some_and(|group| group.read_failure.is_none() && group.no_removal.is_none())
                && plan.planned_groups.draining.contains(node)
                && InstanceStatus::of(&disruption.removal.group, &disruption.instance, &plan.planned_groups)
                    == InstanceStatus::Running;
            if !is_judged {
                continue;
            }
            if let Some(kept) = plan.kept.iter().find(|kept| kept.node == *node) {
                disruption.record_verdict(PlanVerdict::Keeps { code: kept.code, message: kept.message.clone() });
            } else if plan.removals.iter().any(|removal| removal.node == *node) {
                disruption.record_verdict(PlanVerdict::Removes);
            }
        }
    }

    /// `Err` if something has changed since the plan, so that the removal has to wait for the next.
    fn start(&mut self, removal: &Removal, plan: &ApplyScaleDown) -> Result<(), &'static str> {
        if self.idle_taints.is_editing(&removal.node) {
            self.peers.cache.do_send(RoundWanted { at_once: false });
            return Err("its taints are being updated");
        }
        let node = plan.snapshot.nodes.get(&removal.node).ok_or("the Node is gone")?;
        let is_forced = removal.forced_until.is_some();
        let this_node = NodesByInstance::new(std::iter::once(node));
        let groups = &plan.cloud.groups;
        let mut instances =
            groups.groups.iter().filter(|group| group.name == removal.group).flat_map(|group| &group.instances);
        let instance = instances
            .find(|instance| this_node.node_of(instance).is_some())
            .filter(|instance| {
                is_forced || InstanceStatus::of(&removal.group, &instance.id, groups) == InstanceStatus::Running
            })
            .ok_or("the provider can no longer delete its instance")?;
        // Some providers delete by the Node, and learn of that only from the inventory that ends its launch.
        if !is_forced && groups.launches.iter().any(|launch| launch.instance.as_ref() == Some(&instance.id)) {
            return Err("the cloud has not been read since the node registered");
        }

        self.last_id.0 = self.last_id.0.wrapping_add(1);
        let was_tainted = node.has_taint(keys::DELETION_TAINT);
        let disruption =
            Disruption::start(self.last_id, removal.clone(), instance.id.clone(), was_tainted, self.clock.now());
        let mut entry = InFlight::new(disruption);
        entry.gpu = GpuLabels::of(Some(&node.allocatable), &node.labels);
        entry.span.in_scope(|| {
            let (reason, pods) = (entry.disruption.reason, removal.pods.len());
            tracing::info!(node = ?removal.node, group = ?removal.group, ?reason, pods, "removing a node");
        });
        self.peers.reporter.do_send(ActuationEvent::DisruptionStarted {
            node: entry.node(),
            reason: removal.reason(),
            pods: removal.pods.len(),
        });
        self.peers.cache.do_send(WatchForBindings(removal.clone()));
        self.peers.cache.do_send(RoundWanted { at_once: false });
        if !is_forced {
            self.cooldowns.start_cooldown(&removal.group, CooldownCause::Removal, self.runtime.now(), &self.policy);
        }
        self.replacements.record_disruption_start(removal, groups, self.runtime.now());
        self.in_flight.insert(self.last_id, entry);
        Ok(())
    }
}

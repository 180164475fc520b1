//! The steps of consolidation and maintenance that are under way, and what their results mean for the next.

use super::active_replacement::{ActiveReplacement, ReplacementObservation, ReplacementOutcome, ReplacementResult};
use super::drift_rollout::DriftRollout;
use super::{DisruptionPolicy, Outcome};
use crate::{
    ConsolidationState, ExponentialBackoff, MaintenanceFindings, NodeGroupsState, PlannedReplacement, Removal,
};
use bellows_model::text::hourly;
use bellows_model::{
    DisruptionReason, LaunchId, ObjectKey, Pod, ReplacementId, ReplacementPhase, Str, Timestamp, after, elapsed,
};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

/// For this long after its backoff, a group gets one replacement node at a time.
const RECOVERY_TIME: Duration = Duration::from_hours(1);
/// Each attempt to replace a node costs a new one, so only this many may be rolled back within the period.
pub(super) const MAX_ROLLBACKS: usize = 3;
const ROLLBACK_PERIOD: Duration = Duration::from_hours(24);
/// A pod's successor is created after its eviction, and so stays young for this much longer.
const SUCCESSOR_DELAY: Duration = Duration::from_secs(5);

/// Its serde names are a stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Replacements {
    /// The oldest first.
    active: Vec<ActiveReplacement>,
    last_id: ReplacementId,
    /// After a step that saved less than planned.
    #[serde(skip_serializing_if = "Option::is_none")]
    backoff: Option<ExponentialBackoff>,
    /// By group: when it was last seen backed off, or failed a launch.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    last_backed_off: BTreeMap<Str, Timestamp>,
    /// By node: when its drain was rolled back or given up though its new nodes were ready. The oldest first.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    rollbacks: BTreeMap<Str, Vec<Timestamp>>,
    /// By group in which a node has been replaced, or launched as a replacement.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    drift_rollouts: BTreeMap<Str, DriftRollout>,
    /// By workload: when a drain last evicted one of its pods, or had one of them left.
    #[serde(skip)]
    last_evicted: BTreeMap<ObjectKey, Timestamp>,
}

impl Replacements {
    /// Whether there is nothing to store.
    pub fn is_unused(&self) -> bool {
        self.last_id == ReplacementId::default() && self.last_backed_off.is_empty()
    }

    pub fn active(&self) -> &[ActiveReplacement] {
        &self.active
    }

    /// The one that has still to remove this node.
    pub(super) fn of_node(&self, node: &str) -> Option<&ActiveReplacement> {
        self.active.iter().find(|active| active.removes(node))
    }

    /// Whether a step of maintenance is under way for a node of this group, or its pods have yet to settle.
    pub(super) fn is_replacing_in(&self, group: &Str, reason: DisruptionReason) -> bool {
        self.active.iter().any(|active| active.reason == reason && active.group.as_ref() == Some(group))
    }

    pub(super) fn has_proven_revision(&self, group: &str) -> bool {
        self.drift_rollouts.get(group).is_some_and(|rollout| rollout.is_proven)
    }

    pub(super) fn backoff(&self, now: Timestamp) -> Option<&ExponentialBackoff> {
        self.backoff.as_ref().filter(|backoff| backoff.is_active(now))
    }

    /// Set if the node has had too many rollbacks to be replaced now. It may still be deleted.
    pub(super) fn not_replaced_until(&self, node: &str, now: Timestamp) -> Option<Timestamp> {
        let oldest_that_counts = self.rollbacks.get(node)?.iter().nth_back(MAX_ROLLBACKS - 1)?;
        Some(after(*oldest_that_counts, ROLLBACK_PERIOD)).filter(|until| now < *until)
    }

    pub fn nodes_not_to_replace(&self, now: Timestamp) -> impl Iterator<Item = &Str> {
        self.rollbacks.keys().filter(move |node| self.not_replaced_until(node, now).is_some())
    }

    /// The state for the next plan. The nodes that replacements launched, and workloads' backoffs, are known elsewhere.
    pub fn for_planning(&self) -> ConsolidationState {
        ConsolidationState {
            replacements: self.active.iter().filter_map(ActiveReplacement::for_planning).collect(),
            evicted_workloads: self.last_evicted.keys().cloned().collect(),
            last_backed_off: self.last_backed_off.clone(),
            ..ConsolidationState::default()
        }
    }

    /// Like [`Self::for_planning`], with the groups and nodes whose replacements are stopped at this time.
    pub fn for_planning_at(&self, now: Timestamp) -> ConsolidationState {
        let stop = |(group, rollout): (&Str, &DriftRollout)| Some((group.clone(), rollout.why_stopped(now)?));
        let next_attempt = |node: &Str| Some((node.clone(), self.not_replaced_until(node, now)?));
        ConsolidationState {
            drift_stops: self.drift_rollouts.iter().filter_map(stop).collect(),
            not_replaced_until: self.rollbacks.keys().filter_map(next_attempt).collect(),
            ..self.for_planning()
        }
    }

    /// Prepares those that an earlier leader stored. One whose launches it did not store cannot tell its nodes from
    /// others, and one that the flags no longer ask for must not evict.
    pub fn resume(&mut self, policy: &DisruptionPolicy, now: Timestamp) {
        for replacement in self.active.iter_mut().filter(|active| active.phase() != ReplacementPhase::Settling) {
            if !policy.options.consolidation.enabled && !replacement.reason.is_maintenance() {
                replacement.give_up("--consolidate is off".into(), now);
            } else if replacement.awaits_launch_ids() {
                replacement.give_up("its leader stopped while it was starting".into(), now);
            }
        }
    }

    /// The caller launches its nodes, and then calls [`Self::record_launches`] or [`Self::cancel`].
    pub fn start(&mut self, step: &PlannedReplacement, groups: &NodeGroupsState, now: Timestamp) -> &ActiveReplacement {
        let id = self.next_id();
        if step.reason.is_maintenance()
            && let Some(old) = step.removals.first()
            && let Some(revision) = groups.revision_of(&old.group)
        {
            self.drift_rollouts.entry(old.group.clone()).or_insert_with(|| DriftRollout::of_revision(revision));
        }
        self.active.push_mut(ActiveReplacement::start(id, step, groups, now))
    }

    fn next_id(&mut self) -> ReplacementId {
        self.last_id.0 = self.last_id.0.wrapping_add(1);
        self.last_id
    }

    pub fn record_launches(&mut self, id: ReplacementId, launches: &[LaunchId]) {
        if let Some(replacement) = self.active.iter_mut().find(|active| active.id == id) {
            replacement.record_launches(launches);
        }
    }

    /// Forgets a replacement whose launches were refused before any reached the cloud.
    pub fn cancel(&mut self, id: ReplacementId) {
        self.active.retain(|active| active.id != id);
    }

    fn of_node_mut(&mut self, node: &str) -> Option<&mut ActiveReplacement> {
        self.active.iter_mut().find(|active| active.removes(node))
    }

    /// A drain that is no part of a replacement becomes a step of its own.
    pub fn record_disruption_start(&mut self, removal: &Removal, groups: &NodeGroupsState, now: Timestamp) {
        if self.of_node(&removal.node).is_none() && removal.is_consolidation() {
            let id = self.next_id();
            self.active.push(ActiveReplacement::without_launches(id, std::slice::from_ref(removal), groups, now));
        }
    }

    pub fn record_eviction(&mut self, node: &str, pod: &Pod, now: Timestamp) {
        self.last_evicted.insert(pod.workload(), now);
        if let Some(replacement) = self.of_node_mut(node) {
            replacement.record_eviction();
        }
    }

    pub fn record_disruption_end(&mut self, removal: &Removal, outcome: &Outcome, now: Timestamp) {
        // A StatefulSet's pod comes back only once the evicted one has stopped, which can take long.
        for workload in &removal.workloads {
            self.last_evicted.entry(workload.clone()).and_modify(|at| *at = now);
        }
        let Some(replacement) = self.of_node_mut(&removal.node) else { return };
        let is_rolled_back = !matches!(outcome, Outcome::Deleted | Outcome::Reclaimed);
        replacement.record_disruption_end(&removal.node, is_rolled_back.then(|| outcome.cause()));
        if is_rolled_back && replacement.launches_nodes() {
            self.rollbacks.entry(removal.node.clone()).or_default().push(now);
        }
    }

    /// A node has been launched for a pod that stands for an evicted one. The latest step that evicted its workload pays.
    pub fn record_node_launched_for(&mut self, workload: &ObjectKey, price: f64) {
        for replacement in self.active.iter_mut().rev() {
            if replacement.record_node_launched_for(workload, price) {
                return;
            }
        }
    }

    /// Moves each replacement on, and returns the results of those that have ended.
    pub fn observe(
        &mut self,
        observation: &ReplacementObservation,
        policy: &DisruptionPolicy,
        now: Timestamp,
    ) -> Vec<ReplacementResult> {
        let mut failed_groups: Vec<Str> = observation.groups.backed_off.keys().cloned().collect();
        let mut results = Vec::new();
        self.active.retain_mut(|replacement| {
            let has_new_nodes = replacement.launches_nodes() && replacement.phase() == ReplacementPhase::Draining;
            let to_drain = if has_new_nodes { replacement.for_planning() } else { None };
            let failed_group = replacement.advance(observation, policy, now);
            if replacement.phase() == ReplacementPhase::Settling
                && let Some(given_up) = to_drain
            {
                for node in given_up.remove {
                    self.rollbacks.entry(node).or_default().push(now);
                }
            }
            let result = replacement.result(observation.snapshot, now);
            if replacement.reason == DisruptionReason::Drifted
                && let Some(rollout) = replacement.group.as_ref().and_then(|group| self.drift_rollouts.get_mut(group))
                && replacement.tests_revision(&rollout.revision)
            {
                if failed_group.is_some() {
                    rollout.record_failure(replacement.setback().unwrap_or_default(), policy, now);
                } else if let Some(result) = &result {
                    rollout.record_result(replacement, result.outcome, observation.snapshot, policy, now);
                }
            }
            failed_groups.extend(failed_group);
            let goes_on = result.is_none();
            results.extend(result);
            goes_on
        });
        for result in results.iter().filter(|result| !result.reason.is_maintenance()) {
            self.learn_from(result, policy, now);
        }
        self.last_backed_off.extend(failed_groups.into_iter().map(|group| (group, now)));

        let quiet_time = policy.options.consolidation.quiet_time;
        self.last_backed_off.retain(|_, at| elapsed(*at, now) < RECOVERY_TIME.max(quiet_time));
        self.last_evicted.retain(|_, at| elapsed(*at, now) < quiet_time.saturating_add(SUCCESSOR_DELAY));
        self.rollbacks.retain(|_, times| {
            times.retain(|at| elapsed(*at, now) < ROLLBACK_PERIOD);
            !times.is_empty()
        });
        results
    }

    /// Call it after [`Self::observe`], with the same observation. It stops a group whose new nodes fail or have drifted, and
    /// gives up the steps whose nodes may no longer be replaced, unless their drains have begun.
    pub fn observe_maintenance(
        &mut self,
        findings: &MaintenanceFindings,
        observation: &ReplacementObservation,
        is_draining: impl Fn(&Str) -> bool,
        policy: &DisruptionPolicy,
        now: Timestamp,
    ) {
        // A provider that cannot tell the revision for the moment says nothing about it.
        self.drift_rollouts.retain(|name, rollout| {
            let group = observation.groups.groups.iter().find(|group| group.name == *name);
            group.is_some_and(|group| group.revision.as_ref().is_none_or(|revision| *revision == rollout.revision))
        });
        if policy.options.maintenance.replaces_drifted_nodes {
            self.note_new_nodes(observation.groups);
        }
        for rollout in self.drift_rollouts.values_mut() {
            rollout.new_nodes.retain(|name| observation.replacement_nodes.iter().any(|node| node.name == *name));
            if let Some(node) = rollout.new_nodes.intersection(&findings.drifted_replacement_nodes).next() {
                rollout.drifted_new_node = Some(node.clone());
            }
            if let Some(node) = rollout.new_nodes.intersection(&findings.unready_replacement_nodes).next().cloned() {
                rollout.record_failure(&format!("its new node {node} has turned unready"), policy, now);
                rollout.new_nodes.remove(&node);
            }
        }
        for replacement in self.active.iter_mut().filter(|active| active.reason.is_maintenance()) {
            let Some(node) = replacement.old_nodes().find(|node| !is_draining(node)).cloned() else { continue };
            let rollout = replacement.group.as_ref().and_then(|group| self.drift_rollouts.get(group));
            let stop = rollout.and_then(|rollout| rollout.why_stopped(now));
            if replacement.reason == DisruptionReason::Drifted
                && let Some(why) = stop
            {
                replacement.give_up(format!("node {node} stays {why}"), now);
            } else if !findings.replaceable.contains(&node) {
                replacement.give_up(format!("node {node} is no longer to be replaced"), now);
            }
        }
    }

    /// Any replacement's node tests its group's revision. Otherwise consolidation could launch drifted nodes without end,
    /// each to be replaced with one of another group.
    fn note_new_nodes(&mut self, groups: &NodeGroupsState) {
        let under_way = self.active.iter().filter(|active| active.phase() != ReplacementPhase::Settling);
        for (group, revision, node) in under_way.flat_map(ActiveReplacement::registered_nodes) {
            if groups.revision_of(group) == Some(revision) {
                let rollout =
                    self.drift_rollouts.entry(group.clone()).or_insert_with(|| DriftRollout::of_revision(revision));
                rollout.new_nodes.insert(node.clone());
            }
        }
    }

    fn learn_from(&mut self, result: &ReplacementResult, policy: &DisruptionPolicy, now: Timestamp) {
        if result.outcome == ReplacementOutcome::Missed {
            let (real, planned) = (hourly(result.real_saving), hourly(result.planned_saving));
            let cause = format!("{} saved {real}, not {planned}", result.id);
            let backoff = policy.consolidation_backoff();
            self.backoff = Some(ExponentialBackoff::after_failure(self.backoff.as_ref(), &backoff, &cause, now));
        } else if result.outcome == ReplacementOutcome::Saved && self.backoff(now).is_none() {
            self.backoff = None;
        }
    }
}

//! The steps of consolidation that are under way, and what their results mean for the next.

use super::active_replacement::{ActiveReplacement, ReplacementObservation, ReplacementOutcome, ReplacementResult};
use super::{DisruptionPolicy, Outcome};
use crate::{ConsolidationState, ExponentialBackoff, NodeGroupsState, PlannedReplacement, Removal};
use bellows_model::text::hourly;
use bellows_model::{LaunchId, ObjectKey, Pod, ReplacementId, ReplacementPhase, Str, Timestamp, after, elapsed};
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

    /// Prepares those that an earlier leader stored. One whose launches it did not store cannot tell its nodes from
    /// others, and one that the flags no longer ask for must not evict.
    pub fn resume(&mut self, policy: &DisruptionPolicy, now: Timestamp) {
        for replacement in self.active.iter_mut().filter(|active| active.phase() != ReplacementPhase::Settling) {
            if !policy.options.consolidation.enabled {
                replacement.give_up("--consolidate is off".into(), now);
            } else if replacement.awaits_launch_ids() {
                replacement.give_up("its leader stopped while it was starting".into(), now);
            }
        }
    }

    /// The caller launches its nodes, and then calls [`Self::record_launches`] or [`Self::cancel`].
    pub fn start(&mut self, step: &PlannedReplacement, groups: &NodeGroupsState, now: Timestamp) -> &ActiveReplacement {
        let id = self.next_id();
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

    fn of_node(&mut self, node: &str) -> Option<&mut ActiveReplacement> {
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
        if let Some(replacement) = self.of_node(node) {
            replacement.record_eviction();
        }
    }

    pub fn record_disruption_end(&mut self, removal: &Removal, outcome: &Outcome, now: Timestamp) {
        // A StatefulSet's pod comes back only once the evicted one has stopped, which can take long.
        for workload in &removal.workloads {
            self.last_evicted.entry(workload.clone()).and_modify(|at| *at = now);
        }
        let Some(replacement) = self.of_node(&removal.node) else { return };
        let is_rolled_back = *outcome != Outcome::Deleted;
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
            let to_drain = replacement.for_planning().filter(|_| replacement.phase() == ReplacementPhase::Draining);
            failed_groups.extend(replacement.advance(observation, policy, now));
            if let Some(given_up) = to_drain.filter(|_| replacement.phase() == ReplacementPhase::Settling) {
                for node in given_up.remove {
                    self.rollbacks.entry(node).or_default().push(now);
                }
            }
            let result = replacement.result(observation.snapshot, now);
            let goes_on = result.is_none();
            results.extend(result);
            goes_on
        });
        for result in &results {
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

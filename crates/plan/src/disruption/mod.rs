//! Taking a node out of the cluster, as a value and two pure functions.
//!
//! [`admit`] says which of a plan's removals may start. Each that does becomes a [`Disruption`], and [`next_step`]
//! says what to do for it next. The caller carries the step out and records the result on the disruption.
//!
//! [`admit_replacements`] says which steps of consolidation and maintenance may launch their nodes, and [`Replacements`]
//! follows each until its old nodes have gone. The drain of an interrupted node needs no admission.

mod active_replacement;
mod admission;
mod budget_turns;
mod cooldowns;
mod drift_rollout;
mod evicting;
mod eviction_history;
mod forced;
#[cfg(test)]
mod forced_tests;
mod held_members;
mod next_step;
mod observation;
mod policy;
mod progress;
#[cfg(test)]
mod removal_budget_tests;
mod removal_budgets;
mod replacement_admission;
#[cfg(test)]
mod replacement_tests;
mod replacements;
mod surge;
#[cfg(test)]
mod tests;

pub use active_replacement::{
    ActiveReplacement, ReplacementNode, ReplacementObservation, ReplacementOutcome, ReplacementResult,
};
pub use admission::{
    Admission, AdmissionState, ConsolidationProgress, Proposal, admit, admit_removals, removal_hold, timer_holds,
};
pub use budget_turns::BudgetTurns;
pub use cooldowns::{CooldownCause, ScaleDownCooldowns};
pub use eviction_history::EvictionHistory;
pub use next_step::{Action, Step, Wait, next_step};
pub use observation::{InstanceStatus, NodeObservation};
pub use policy::{DisruptionPolicy, DrainSettings, ScaleDownSettings};
pub use progress::{DeletionResult, PlanVerdict};
pub(crate) use removal_budgets::RemovalBudgets;
pub use removal_budgets::{most_evictions_an_hour, nodes_held_by_budgets, removal_budget_holds};
pub use replacement_admission::{admit_replacements, step_budget_holds};
pub use replacements::Replacements;
pub use surge::{is_serving, ready_successors, released_pods};

use crate::Removal;
use bellows_model::{
    DisruptionId, DisruptionPhase, DisruptionReason, DisruptionStatus, ObjectKey, Str, Timestamp, after,
};
use progress::Progress;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

/// A node that is found with the deletion taint may be one whose instance an earlier leader asked to delete just
/// before it died, with no time to store that. It stays tainted for this long, so that the cloud can show it.
pub const INHERITED_TAINT_GRACE: Duration = Duration::from_secs(30);

/// The removal of one node. Its serde names are a stored format, from which a new leader resumes it.
///
/// Invariants:
/// - The phase only moves forward, or to `RollingBack`.
/// - `outcome` is set exactly in `RollingBack`.
/// - While a deletion may still take effect, `untaint_not_before` lies in the future.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Disruption {
    pub id: DisruptionId,
    pub reason: DisruptionReason,
    phase: DisruptionPhase,
    /// When it entered this phase.
    since: Timestamp,
    pub started: Timestamp,
    pub removal: Removal,
    /// The provider's id for the node's instance.
    pub instance: Str,
    /// Pods whose eviction was granted, and when.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    evicted: BTreeMap<ObjectKey, Timestamp>,
    /// The requests to delete the instance that may have reached the cloud and were not refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    deletion: Option<DeletionRequests>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    untaint_not_before: Option<Timestamp>,
    /// By name, with their uids: local volumes to delete once the instance has gone.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    orphaned_volumes: BTreeMap<Str, Str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    outcome: Option<Outcome>,
    /// For a forced drain: why Bellows will not delete the instance, and waits for the cloud to end it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    left_to_cloud: Option<String>,
    #[serde(skip)]
    progress: Progress,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct DeletionRequests {
    count: u32,
    /// When the latest one returned.
    last_at: Timestamp,
}

/// How a disruption ends.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// An inventory shows that the instance has been deleted.
    Deleted,
    /// The cloud ended an interrupted instance before Bellows had deleted it.
    Reclaimed,
    /// Called off through no fault of the node.
    Cancelled(String),
    /// The node turned out to be in use, or its pods would not leave.
    Blocked(String),
    /// The API server or the cloud did not do its part in time.
    Failed(String),
}

impl Outcome {
    /// Why the node was not removed. Empty if it was.
    pub fn cause(&self) -> &str {
        match self {
            Self::Deleted | Self::Reclaimed => "",
            Self::Cancelled(cause) | Self::Blocked(cause) | Self::Failed(cause) => cause,
        }
    }
}

impl Disruption {
    /// `was_tainted` says that the node has the deletion taint already, from an earlier leader.
    pub fn start(id: DisruptionId, removal: Removal, instance: Str, was_tainted: bool, now: Timestamp) -> Self {
        Self {
            id,
            reason: removal.reason(),
            phase: DisruptionPhase::Tainting,
            since: now,
            started: now,
            removal,
            instance,
            evicted: BTreeMap::new(),
            deletion: None,
            untaint_not_before: was_tainted.then(|| after(now, INHERITED_TAINT_GRACE)),
            orphaned_volumes: BTreeMap::new(),
            outcome: None,
            left_to_cloud: None,
            progress: Progress { verdict: PlanVerdict::Removes, ..Progress::default() },
        }
    }

    /// Prepares a disruption that an earlier leader stored. That leader may have got further than it could store.
    pub fn resume(&mut self, policy: &DisruptionPolicy, now: Timestamp) {
        if self.may_evict() {
            let unrecorded = self.removal.pods.keys().filter(|pod| !self.evicted.contains_key(pod));
            self.progress.unanswered_evictions = unrecorded.map(|pod| (pod.clone(), 1)).collect();
        }
        match self.phase {
            // The phase is stored before the request is sent, so there may have been one.
            DisruptionPhase::Deleting => self.note_deletion_request(policy, now),
            DisruptionPhase::RollingBack => {}
            _ => self.keep_taint_until(after(now, INHERITED_TAINT_GRACE)),
        }
    }

    pub fn node(&self) -> &Str {
        &self.removal.node
    }

    pub fn phase(&self) -> DisruptionPhase {
        self.phase
    }

    pub fn is_rolling_back(&self) -> bool {
        self.outcome.is_some()
    }

    /// Whether its instance is about to end in any case, so that rolling it back would help no pod.
    pub fn is_forced(&self, now: Timestamp) -> bool {
        self.removal.forced_until.is_some_and(|until| now < until) && !self.is_rolling_back()
    }

    /// The node has been interrupted during its drain, or has had a further notice.
    pub fn force(&mut self, forced: &Removal) {
        self.reason = forced.reason();
        self.removal.replaced_as = forced.replaced_as;
        self.removal.ignores_budgets = forced.ignores_budgets;
        self.removal.forced_until = self.removal.forced_until.max(forced.forced_until);
    }

    /// Ends a rollback, which can take minutes, since the node has been interrupted. What is known of a request to delete
    /// its instance still holds.
    pub fn restart_as(&mut self, forced: &Removal, now: Timestamp) {
        if forced.forced_until.is_some_and(|until| now < until) {
            let restarted = Self::start(self.id, forced.clone(), self.instance.clone(), false, now);
            *self = Self { deletion: self.deletion, untaint_not_before: self.untaint_not_before, ..restarted };
        }
    }

    /// Takes the place of a rollback while the drain is forced.
    pub fn leave_to_cloud(&mut self, cause: String) {
        self.left_to_cloud.get_or_insert(cause);
    }

    pub fn is_left_to_cloud(&self) -> bool {
        self.left_to_cloud.is_some()
    }

    pub fn advance(&mut self, phase: DisruptionPhase, now: Timestamp) {
        self.phase = phase;
        self.since = now;
        self.progress.enter_phase();
    }

    pub fn roll_back(&mut self, outcome: Outcome, now: Timestamp) {
        self.outcome = Some(outcome);
        self.advance(DisruptionPhase::RollingBack, now);
    }

    /// Whether the node has to keep its taint, since its instance may be about to end.
    pub fn may_be_deleted(&self, now: Timestamp) -> bool {
        self.progress.is_deletion_in_flight || self.untaint_not_before.is_some_and(|until| now < until)
    }

    pub fn status(&self) -> DisruptionStatus {
        let wait = self.progress.wait.as_ref();
        DisruptionStatus {
            id: self.id,
            node: self.removal.node.clone(),
            node_group: self.removal.group.clone(),
            reason: self.reason,
            phase: self.phase,
            since: self.since,
            waiting_for: wait.map(|wait| wait.what.clone()),
            until: wait.and_then(|wait| wait.until),
            flag: wait.and_then(|wait| wait.flag).map(Str::from),
        }
    }

    /// Whether all that is left is for the cloud to show what it was asked, or for the taint to be lifted.
    fn only_awaits_cloud(&self) -> bool {
        self.deletion.is_some() || self.phase == DisruptionPhase::RollingBack
    }

    fn may_evict(&self) -> bool {
        self.phase <= DisruptionPhase::Evicting
    }

    /// The evictions that it has still to make, including those that got no answer.
    fn pending_evictions(&self) -> usize {
        if self.may_evict() { self.removal.pods.len().saturating_sub(self.evicted.len()) } else { 0 }
    }

    fn note_deletion_request(&mut self, policy: &DisruptionPolicy, now: Timestamp) {
        let count = self.deletion.map_or(0, |requests| requests.count).saturating_add(1);
        self.deletion = Some(DeletionRequests { count, last_at: now });
        // A pod that landed on the node just before a late deletion would be lost, so this errs on the long side.
        let holds = &policy.options.holds;
        self.keep_taint_until(after(now, holds.max_drain_pause.max(holds.cloud_lag_timeout)));
    }

    fn keep_taint_until(&mut self, until: Timestamp) {
        self.untaint_not_before = self.untaint_not_before.max(Some(until));
    }
}

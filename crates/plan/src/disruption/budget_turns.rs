//! Paces the evictions under each PodDisruptionBudget, across all drains, so that they take turns as it refills.

use super::DisruptionPolicy;
use bellows_model::{ObjectKey, Snapshot, Timestamp, elapsed};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// How often a refused eviction is tried again. A budget that seems to allow nothing is tried this often too,
/// since the watch may lag and the Eviction API has the last word.
pub(super) const EVICTION_RETRY: Duration = Duration::from_secs(3);
/// After an eviction, the watch needs a moment to show the budget's lower count.
const BUDGET_STATUS_LAG: Duration = Duration::from_secs(1);

/// By budget. An entry exists while a drain has tried the budget within `--max-pod-eviction-time`.
#[derive(Debug, Default)]
pub struct BudgetTurns(BTreeMap<ObjectKey, BudgetUse>);

#[derive(Debug)]
struct BudgetUse {
    last_attempt: Timestamp,
    last_eviction: Option<Timestamp>,
}

impl BudgetTurns {
    /// How many evictions may be tried under a budget now.
    pub(super) fn available(&self, budget: &ObjectKey, snapshot: &Snapshot, now: Timestamp) -> u32 {
        let allowed = snapshot.budgets.get(budget).map_or(u32::MAX, |budget| budget.disruptions_allowed);
        let since_attempt = self.0.get(budget).map_or(Duration::MAX, |used| elapsed(used.last_attempt, now));
        if since_attempt >= EVICTION_RETRY {
            allowed.max(1)
        } else if since_attempt >= BUDGET_STATUS_LAG {
            allowed
        } else {
            0
        }
    }

    pub fn record_attempt(&mut self, budget: &ObjectKey, now: Timestamp) {
        self.0.entry(budget.clone()).or_insert(BudgetUse { last_attempt: now, last_eviction: None }).last_attempt = now;
    }

    pub fn record_eviction(&mut self, budget: &ObjectKey, at: Timestamp) {
        let used = self.0.entry(budget.clone()).or_insert(BudgetUse { last_attempt: at, last_eviction: None });
        used.last_eviction = used.last_eviction.max(Some(at));
    }

    /// When any drain last evicted a pod under the budget.
    pub(super) fn last_eviction(&self, budget: &ObjectKey) -> Option<Timestamp> {
        self.0.get(budget)?.last_eviction
    }

    /// The budgets that were drawn on so recently that the replacement pods may still turn ready in time.
    pub fn refilling(&self, policy: &DisruptionPolicy, now: Timestamp) -> BTreeSet<ObjectKey> {
        let is_recent = |at: Timestamp| elapsed(at, now) < policy.drain.max_eviction_time;
        let recent = self.0.iter().filter(|(_, used)| used.last_eviction.is_some_and(is_recent));
        recent.map(|(budget, _)| budget.clone()).collect()
    }

    pub fn forget_old(&mut self, policy: &DisruptionPolicy, now: Timestamp) {
        let lifetime = policy.drain.max_eviction_time.max(EVICTION_RETRY);
        let is_recent = |at: Timestamp| elapsed(at, now) < lifetime;
        self.0.retain(|_, used| is_recent(used.last_attempt) || used.last_eviction.is_some_and(is_recent));
    }
}

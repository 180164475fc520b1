//! The evictions of the last hour, which `maxEvictionsPerHour` is checked against.

use bellows_model::{DisruptionReason, RemovalBudget, Str, Timestamp, after};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// An eviction counts for an hour from the end of its minute, so never for less than an hour.
const COUNTS_FOR: Duration = Duration::from_mins(61);

/// Its serde names are a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct EvictionHistory {
    entries: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Entry {
    /// The start of the minute.
    minute: Timestamp,
    group: Str,
    reason: DisruptionReason,
    count: u32,
}

/// Evictions that count against a budget until the same time.
pub(super) struct CountedEvictions {
    pub until: Timestamp,
    pub count: usize,
}

impl EvictionHistory {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Adds evictions of workload pods.
    pub fn record(&mut self, group: &Str, reason: DisruptionReason, count: usize, now: Timestamp) {
        if count == 0 {
            return;
        }
        let count = u32::try_from(count).unwrap_or(u32::MAX);
        let minute = Timestamp::from_second(now.as_second().div_euclid(60) * 60).unwrap_or(now);
        let mut entries = self.entries.iter_mut().rev();
        match entries.find(|entry| entry.minute == minute && entry.group == *group && entry.reason == reason) {
            Some(entry) => entry.count = entry.count.saturating_add(count),
            None => self.entries.push(Entry { minute, group: group.clone(), reason, count }),
        }
    }

    /// Keeps only what still counts against one of the budgets.
    pub fn forget_unneeded(&mut self, budgets: &[RemovalBudget], now: Timestamp) {
        self.entries.retain(|entry| budgets.iter().any(|budget| entry.counts_against(budget, now)));
    }

    /// The oldest come first.
    pub(super) fn counted_against(&self, budget: &RemovalBudget, now: Timestamp) -> Vec<CountedEvictions> {
        let entries = self.entries.iter().filter(|entry| entry.counts_against(budget, now));
        let mut counted: Vec<_> = entries
            .map(|entry| CountedEvictions { until: entry.counts_until(), count: entry.count as usize })
            .collect();
        counted.sort_by_key(|evictions| evictions.until);
        counted
    }
}

impl Entry {
    fn counts_until(&self) -> Timestamp {
        after(self.minute, COUNTS_FOR)
    }

    fn counts_against(&self, budget: &RemovalBudget, now: Timestamp) -> bool {
        now < self.counts_until() && budget.max_evictions_per_hour.is_some() && budget.covers(&self.group, self.reason)
    }
}

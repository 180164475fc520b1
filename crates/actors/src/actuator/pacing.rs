//! The pauses that hold removals back.

use crate::ScaleDownSettings;
use bellows_model::{ObjectKey, Pod, Snapshot, Str, Timestamp, after, elapsed};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// A pause that keeps being needed doubles each time, up to this many times.
const MAX_DOUBLINGS: u32 = 5;
const SHORTEST_PAUSE: Duration = Duration::from_secs(5);
/// A node bought this soon after a workload was evicted is taken to undo that removal.
const BUY_BACK_WINDOW: Duration = Duration::from_mins(5);
const FORGIVEN_AFTER: Duration = Duration::from_hours(12);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Pause {
    times: u32,
    until: Timestamp,
}

impl Pause {
    fn repeat(&mut self, first: Duration, now: Timestamp) {
        self.until = after(now, first.max(SHORTEST_PAUSE) * 2u32.pow(self.times.min(MAX_DOUBLINGS)));
        self.times = self.times.saturating_add(1);
    }
}

/// It is stored in the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RemovalsState {
    /// By group, or under the empty name for all of them.
    cooldowns: BTreeMap<Str, Timestamp>,
    /// By node.
    failures: BTreeMap<Str, Pause>,
    /// By workload.
    bought_back: BTreeMap<ObjectKey, Pause>,
    #[serde(skip)]
    evicted: BTreeMap<ObjectKey, Timestamp>,
}

impl RemovalsState {
    pub fn cool_down(&mut self, group: &Str, length: Duration, pace: &ScaleDownSettings, now: Timestamp) {
        let until =
            self.cooldowns.entry(if pace.delays_are_local { group.clone() } else { Str::default() }).or_insert(now);
        *until = after(now, length).max(*until);
    }

    fn cooldown(&self, group: &str, now: Timestamp) -> Option<Timestamp> {
        ["", group]
            .into_iter()
            .filter_map(|scope| self.cooldowns.get(scope).copied())
            .max()
            .filter(|until| *until > now)
    }

    pub fn cooldowns<'a>(&self, groups: impl Iterator<Item = &'a Str>, now: Timestamp) -> BTreeMap<Str, Timestamp> {
        groups.filter_map(|group| Some((group.clone(), self.cooldown(group, now)?))).collect()
    }

    pub fn deferred(&self) -> BTreeMap<Str, Timestamp> {
        self.failures.iter().map(|(node, pause)| (node.clone(), pause.until)).collect()
    }

    pub fn settled(&self) -> BTreeMap<ObjectKey, Timestamp> {
        self.bought_back.iter().map(|(workload, pause)| (workload.clone(), pause.until)).collect()
    }

    pub fn allows(&self, group: &str, node: &str, now: Timestamp) -> bool {
        self.cooldown(group, now).is_none() && self.failures.get(node).is_none_or(|pause| pause.until <= now)
    }

    pub fn note_failure(&mut self, node: Str, pace: &ScaleDownSettings, now: Timestamp) {
        self.failures.entry(node).or_default().repeat(pace.delay_after_failure, now);
    }

    pub fn note_evictions<'a>(&mut self, workloads: impl IntoIterator<Item = &'a ObjectKey>, now: Timestamp) {
        self.evicted.extend(workloads.into_iter().map(|workload| (workload.clone(), now)));
    }

    pub fn note_purchase(&mut self, pods: &[Arc<Pod>], pace: &ScaleDownSettings, now: Timestamp) {
        for workload in pods.iter().map(|pod| pod.workload()) {
            if self.evicted.remove(&workload).is_some_and(|at| elapsed(at, now) < BUY_BACK_WINDOW) {
                tracing::warn!(workload = ?workload.to_string(), "a node is bought back for pods that were just moved, so they stay put for longer");
                self.bought_back
                    .entry(workload)
                    .or_default()
                    .repeat(pace.delay_after_add.max(pace.unneeded_time) * 2, now);
            }
        }
    }

    pub fn forget_old(&mut self, snapshot: &Snapshot, now: Timestamp) {
        self.cooldowns.retain(|_, until| *until > now);
        self.failures.retain(|node, _| snapshot.nodes.contains_key(node));
        self.bought_back.retain(|_, pause| elapsed(pause.until, now) < FORGIVEN_AFTER);
        self.evicted.retain(|_, at| elapsed(*at, now) < BUY_BACK_WINDOW);
    }
}

//! What past scale-ups and removals mean for the next removal: cooldowns, backoffs of nodes and workloads, and
//! the evictions of the last hour.

use super::{DisruptionPolicy, EvictionHistory};
use crate::ExponentialBackoff;
use bellows_model::{Kind, ObjectKey, Pod, Snapshot, Str, Timestamp, after, elapsed};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The key of a cooldown that holds for every group.
const ALL_GROUPS: &str = "";

/// What started a cooldown. Each has its own `--scale-down-delay-after-*` flag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CooldownCause {
    ScaleUp,
    Removal,
    FailedRemoval,
}

/// Its serde names are a stored format.
///
/// Invariant: a cooldown only ever grows longer, and `cooldown_causes` names what last extended it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ScaleDownCooldowns {
    /// By group, or under [`ALL_GROUPS`]: no removal starts before then.
    cooldowns: BTreeMap<Str, Timestamp>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    cooldown_causes: BTreeMap<Str, CooldownCause>,
    /// Nodes whose removal was rolled back.
    #[serde(rename = "failures")]
    node_backoffs: BTreeMap<Str, ExponentialBackoff>,
    /// Workloads whose evicted pods needed a new node, or were not replaced by ready ones.
    #[serde(rename = "boughtBack")]
    workload_backoffs: BTreeMap<ObjectKey, ExponentialBackoff>,
    #[serde(skip_serializing_if = "EvictionHistory::is_empty")]
    pub evictions: EvictionHistory,
    /// By workload, for `--workload-backoff-window`.
    #[serde(skip)]
    recent_evictions: BTreeMap<ObjectKey, RecentEviction>,
}

#[derive(Clone, Debug, PartialEq)]
struct RecentEviction {
    at: Timestamp,
    /// How many pods the workload asked for then, where its controller says.
    replicas: Option<u32>,
}

pub(super) struct Cooldown {
    pub until: Timestamp,
    /// `None` if it was stored without one.
    pub cause: Option<CooldownCause>,
}

impl ScaleDownCooldowns {
    /// Recording the same event again changes nothing.
    pub fn start_cooldown(&mut self, group: &Str, cause: CooldownCause, at: Timestamp, policy: &DisruptionPolicy) {
        let settings = &policy.scale_down;
        let length = match cause {
            CooldownCause::ScaleUp => settings.delay_after_add,
            CooldownCause::Removal => settings.delay_after_delete,
            CooldownCause::FailedRemoval => settings.delay_after_failure,
        };
        let scope = if settings.delays_are_local { group.clone() } else { ALL_GROUPS.into() };
        let until = after(at, length);
        if !length.is_zero() && self.cooldowns.get(&scope).is_none_or(|current| *current < until) {
            self.cooldowns.insert(scope.clone(), until);
            self.cooldown_causes.insert(scope, cause);
        }
    }

    pub fn is_cooling_down(&self, now: Timestamp) -> bool {
        self.cooldowns.values().any(|until| now < *until)
    }

    pub(super) fn cooldown(&self, group: &str, now: Timestamp) -> Option<Cooldown> {
        let scopes = [ALL_GROUPS, group].into_iter().filter_map(|scope| self.cooldowns.get_key_value(scope));
        let (scope, &until) = scopes.max_by_key(|(_, until)| **until)?;
        (now < until).then(|| Cooldown { until, cause: self.cooldown_causes.get(scope).copied() })
    }

    pub fn back_off_node(&mut self, node: &Str, cause: &str, policy: &DisruptionPolicy, now: Timestamp) {
        let backoff =
            ExponentialBackoff::after_failure(self.node_backoffs.get(node), &policy.node_backoff(), cause, now);
        self.node_backoffs.insert(node.clone(), backoff);
    }

    pub(super) fn node_backoff(&self, node: &str, now: Timestamp) -> Option<&ExponentialBackoff> {
        self.node_backoffs.get(node).filter(|backoff| backoff.is_active(now))
    }

    pub fn backed_off_nodes(&self, now: Timestamp) -> impl Iterator<Item = &Str> {
        self.node_backoffs.iter().filter(move |(_, backoff)| backoff.is_active(now)).map(|(node, _)| node)
    }

    /// Returns when the backoff ends.
    pub fn back_off_workload(
        &mut self,
        workload: &ObjectKey,
        cause: &str,
        policy: &DisruptionPolicy,
        now: Timestamp,
    ) -> Timestamp {
        let previous = self.workload_backoffs.get(workload);
        let backoff = ExponentialBackoff::after_failure(previous, &policy.workload_backoff(), cause, now);
        let until = backoff.until();
        self.workload_backoffs.insert(workload.clone(), backoff);
        until
    }

    pub(super) fn workload_backoff(&self, workload: &ObjectKey, now: Timestamp) -> Option<&ExponentialBackoff> {
        self.workload_backoffs.get(workload).filter(|backoff| backoff.is_active(now))
    }

    pub fn backed_off_workloads(&self, now: Timestamp) -> impl Iterator<Item = &ObjectKey> {
        self.workload_backoffs.iter().filter(move |(_, backoff)| backoff.is_active(now)).map(|(workload, _)| workload)
    }

    pub fn record_eviction(&mut self, pod: &Pod, snapshot: &Snapshot, now: Timestamp) {
        self.recent_evictions.insert(pod.workload(), RecentEviction { at: now, replicas: replicas_of(pod, snapshot) });
    }

    /// Whether a node launched for this pod makes up for a recent eviction, which was then in vain.
    /// It does not if the workload has been scaled up since. Each eviction gives `true` at most once.
    pub fn take_eviction_behind_launch(
        &mut self,
        pod: &Pod,
        snapshot: &Snapshot,
        policy: &DisruptionPolicy,
        now: Timestamp,
    ) -> bool {
        let Some(eviction) = self.recent_evictions.remove(&pod.workload()) else { return false };
        let has_scaled_up = replicas_of(pod, snapshot) > eviction.replicas;
        !has_scaled_up && elapsed(eviction.at, now) < policy.options.holds.workload_backoff_window
    }

    pub fn forget_old(&mut self, snapshot: &Snapshot, policy: &DisruptionPolicy, now: Timestamp) {
        self.cooldowns.retain(|_, until| now < *until);
        self.cooldown_causes.retain(|scope, _| self.cooldowns.contains_key(scope));
        self.node_backoffs.retain(|node, _| snapshot.nodes.contains_key(node));
        self.workload_backoffs.retain(|_, backoff| !backoff.is_forgotten(&policy.workload_backoff(), now));
        let window = policy.options.holds.workload_backoff_window;
        self.recent_evictions.retain(|_, eviction| elapsed(eviction.at, now) < window);
    }
}

fn replicas_of(pod: &Pod, snapshot: &Snapshot) -> Option<u32> {
    let kind = Kind::named(&pod.shape.owner.as_ref()?.kind)?;
    snapshot.controllers.get(&kind)?.get(&pod.workload())?.replicas
}

//! Which groups and zones may not scale up for now, after failed launches.

use crate::ScaleUpSettings;
use bellows_model::{CloudErrorKind, Str, Timestamp, after};
use bellows_plan::{BackoffPolicy, ExponentialBackoff, HoldOptions};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

/// By group. Its serde names are a stored format. An entry outlasts a group that is missing from an inventory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct GroupBackoffs {
    #[serde(rename = "backoffs")]
    pub groups: BTreeMap<Str, ExponentialBackoff>,
    /// The kind of the failure behind each of those, unless it is `Other`.
    #[serde(rename = "backoffKinds", skip_serializing_if = "BTreeMap::is_empty")]
    pub kinds: BTreeMap<Str, CloudErrorKind>,
    /// Then by zone.
    #[serde(rename = "zoneBackoffs", skip_serializing_if = "BTreeMap::is_empty")]
    zones: BTreeMap<Str, BTreeMap<Str, ExponentialBackoff>>,
    /// Since when its launches have timed out. Such a failure takes long to show and its instances cost
    /// money meanwhile, so the group launches one at a time until a node starts.
    #[serde(rename = "onTrial")]
    pub half_open: BTreeMap<Str, Timestamp>,
    #[serde(skip)]
    throttled: BTreeMap<Str, ExponentialBackoff>,
}

fn policy(settings: &ScaleUpSettings) -> BackoffPolicy {
    BackoffPolicy { initial: settings.initial_backoff, max: settings.max_backoff, reset_after: settings.backoff_reset }
}

/// Throttling says nothing about a group and ends within seconds, so the same request is soon made again.
/// By default the wait doubles from 2 s to 30 s, and starts again after two minutes without throttling.
fn throttling_policy(holds: &HoldOptions) -> BackoffPolicy {
    let initial = holds.throttle_backoff;
    BackoffPolicy { initial, max: initial.saturating_mul(15), reset_after: initial.saturating_mul(60) }
}

impl GroupBackoffs {
    /// Returns the length of the backoff.
    pub fn back_off_group(
        &mut self,
        group: &Str,
        kind: CloudErrorKind,
        cause: &str,
        settings: &ScaleUpSettings,
        now: Timestamp,
    ) -> Duration {
        let backoff = ExponentialBackoff::after_failure(self.groups.get(group), &policy(settings), cause, now);
        let length = backoff.length();
        self.groups.insert(group.clone(), backoff);
        if kind == CloudErrorKind::Other {
            self.kinds.remove(group);
        } else {
            self.kinds.insert(group.clone(), kind);
        }
        length
    }

    /// Pods that fell back to `failed` at `requested` should move on to the next group,
    /// not back to one whose backoff ran out while they waited.
    pub fn restart_earlier_backoffs(&mut self, failed: &Str, requested: Timestamp, now: Timestamp) {
        for (_, backoff) in self.groups.iter_mut().filter(|(group, _)| *group != failed) {
            backoff.restart_if_expired_since(requested, now);
        }
    }

    /// Returns the length of the backoff.
    pub fn back_off_zone(
        &mut self,
        group: &Str,
        zone: &Str,
        cause: &str,
        settings: &ScaleUpSettings,
        now: Timestamp,
    ) -> Duration {
        let zones = self.zones.entry(group.clone()).or_default();
        let backoff = ExponentialBackoff::after_failure(zones.get(zone), &policy(settings), cause, now);
        let length = backoff.length();
        zones.insert(zone.clone(), backoff);
        length
    }

    pub fn throttle(&mut self, group: &Str, holds: &HoldOptions, now: Timestamp) {
        let backoff = ExponentialBackoff::after_failure(self.throttled.get(group), &throttling_policy(holds), "", now);
        self.throttled.insert(group.clone(), backoff);
    }

    pub fn is_backed_off(&self, group: &str, now: Timestamp) -> bool {
        self.groups.get(group).is_some_and(|backoff| backoff.is_active(now))
    }

    /// Each with the text that a plan gives for it.
    pub fn backed_off_groups(&self, now: Timestamp) -> BTreeMap<Str, String> {
        let active = self.groups.iter().filter(|(_, backoff)| backoff.is_active(now));
        active.map(|(group, backoff)| (group.clone(), format!("backed off {}", describe(backoff)))).collect()
    }

    pub fn backed_off_zones(&self, group: &str, now: Timestamp) -> impl Iterator<Item = (Str, Str)> {
        let active = self.zones.get(group).into_iter().flatten().filter(move |(_, backoff)| backoff.is_active(now));
        active.map(|(zone, backoff)| (zone.clone(), describe(backoff).into()))
    }

    pub fn throttled_until(&self, now: Timestamp) -> BTreeMap<Str, Timestamp> {
        let active = self.throttled.iter().filter(|(_, backoff)| backoff.is_active(now));
        active.map(|(group, backoff)| (group.clone(), backoff.until())).collect()
    }

    pub fn forget_old(&mut self, settings: &ScaleUpSettings, holds: &HoldOptions, now: Timestamp) {
        let policy = policy(settings);
        self.groups.retain(|_, backoff| !backoff.is_forgotten(&policy, now));
        self.kinds.retain(|group, _| self.groups.contains_key(group));
        for zones in self.zones.values_mut() {
            zones.retain(|_, backoff| !backoff.is_forgotten(&policy, now));
        }
        self.zones.retain(|_, zones| !zones.is_empty());
        self.half_open.retain(|_, since| now < after(*since, settings.backoff_reset));
        self.throttled.retain(|_, backoff| !backoff.is_forgotten(&throttling_policy(holds), now));
    }
}

fn describe(backoff: &ExponentialBackoff) -> String {
    format!("until {}: {}", backoff.until().strftime("%FT%TZ"), backoff.cause())
}

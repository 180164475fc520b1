//! The part of the tracker that is stored in the cluster, and how a new leader takes it up.

use super::backoffs::GroupBackoffs;
use super::group::{LaunchCounter, TrackedGroup};
use super::notices::Notices;
use bellows_model::{AtomicLaunch, Launch, LaunchPurpose, LaunchState, NodeGroup, Str, Timestamp};
use bellows_plan::disruption::ReplacementNode;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Its serde names are a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct TrackerState {
    #[serde(flatten)]
    pub(super) backoffs: GroupBackoffs,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) last_launch_id: LaunchCounter,
    /// By group.
    #[serde(rename = "launches")]
    pub(super) groups: BTreeMap<Str, StoredGroup>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) replacement_nodes: Vec<ReplacementNode>,
    /// Oldest first. A set has at most one that has not failed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) atomic_launches: Vec<AtomicLaunch>,
    #[serde(skip_serializing_if = "Notices::has_nothing_to_store")]
    pub(super) notices: Notices,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct StoredGroup {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    records: Vec<Launch>,
    /// By instance: when its deletion was asked for.
    deleted: BTreeMap<Str, Timestamp>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    overdue: BTreeMap<Str, Timestamp>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    terminating: BTreeMap<Str, Timestamp>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    registered: BTreeMap<Str, Timestamp>,
    /// State without `records` has these two timers in their place: since when the
    /// target size has exceeded the instances, and since when each instance has had no Node.
    #[serde(skip_serializing_if = "Option::is_none")]
    unfilled_since: Option<Timestamp>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    unregistered: BTreeMap<Str, Timestamp>,
}

impl TrackerState {
    /// A disruption's phase is stored before its instance is deleted, and the deletion itself only afterwards.
    /// So a new leader counts the instance of each disruption in `Deleting` as one that has just been asked to end.
    pub(crate) fn assume_deletion(&mut self, group: &Str, instance: &Str, now: Timestamp) {
        self.groups.entry(group.clone()).or_default().deleted.insert(instance.clone(), now);
    }

    /// Drops half of the stored launches, the newest first. A new leader adopts them from the cloud, with fresh timers.
    /// Returns whether there was anything to drop.
    pub(crate) fn shed_launches(&mut self) -> bool {
        let had_launches =
            !self.atomic_launches.is_empty() || self.groups.values().any(|group| !group.records.is_empty());
        self.atomic_launches.truncate(self.atomic_launches.len() / 2);
        for group in self.groups.values_mut() {
            group.records.truncate(group.records.len() / 2);
        }
        had_launches
    }
}

impl StoredGroup {
    /// `None` if there is nothing to store.
    pub fn of(group: &TrackedGroup, now: Timestamp) -> Option<Self> {
        let deleted = group.deletions.iter().map(|(id, asked)| (id.clone(), asked.unwrap_or(now))).collect();
        let stored = Self {
            records: group.launches.clone(),
            deleted,
            overdue: group.overdue_deletions.clone(),
            terminating: group.terminating.clone(),
            registered: group.recently_registered.clone(),
            ..Self::default()
        };
        (!is_default(&stored)).then_some(stored)
    }

    /// `group` is as the first inventory shows it. The result has yet to observe that inventory.
    pub fn resume(self, group: &NodeGroup, counter: &mut LaunchCounter, now: Timestamp) -> TrackedGroup {
        let mut launches = self.records;
        for launch in launches.iter_mut().filter(|launch| launch.state == LaunchState::Requested) {
            launch.state = LaunchState::Unknown { cause: "its leader stopped before the cloud answered".into() };
        }
        for (instance, since) in self.unregistered {
            let launch = counter.new_launch(&group.name, LaunchPurpose::Adopted, LaunchState::Launched, since);
            launches.push(Launch { instance: Some(instance), ..launch });
        }
        let mut resumed = TrackedGroup {
            launches,
            deletions: self.deleted.into_iter().map(|(id, asked)| (id, Some(asked))).collect(),
            overdue_deletions: self.overdue,
            terminating: self.terminating,
            recently_registered: self.registered,
            matching_uncertain_at: Some(now),
            ..TrackedGroup::default()
        };
        if let Some(since) = self.unfilled_since {
            resumed.adopt_unfilled(group, since, counter);
        }
        resumed
    }
}

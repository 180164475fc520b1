//! One group as the cloud last showed it, and the requests that the cloud may not show yet.

use bellows_model::{Instance, InstanceState, Launch, LaunchId, LaunchPurpose, LaunchState, NodeGroup, Str, Timestamp};
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// Invariants:
/// - `observed` never reflects a request that no inventory has shown. [`TrackedGroup::effective`] adds the requests to it.
/// - Each listed instance that has no Node and is not being deleted belongs to exactly one launch.
/// - A launch without a listed instance stands for one place in the target size, shown by the cloud or not.
#[derive(Debug, Default)]
pub(super) struct TrackedGroup {
    pub observed: NodeGroup,
    /// Whether any inventory of this leader has been able to read the group.
    pub has_been_read: bool,
    /// Oldest first.
    pub launches: Vec<Launch>,
    /// By instance: when its deletion was last asked for. `None` while that call has not returned.
    pub deletions: BTreeMap<Str, Option<Timestamp>>,
    /// By instance that is still listed: when it left `deletions` though it had not ended. It counts as running again,
    /// so that it can be deleted anew, but the earlier request may still take effect.
    pub overdue_deletions: BTreeMap<Str, Timestamp>,
    /// By instance that is still listed: since when the cloud has shown the deletion that Bellows asked for.
    pub terminating: BTreeMap<Str, Timestamp>,
    /// By instance: when its launch ended as a Node. A new leader sees every instance for the first time, and
    /// must not give these to the launches that are still open. They are kept only for as long as that could happen.
    pub recently_registered: BTreeMap<Str, Timestamp>,
    /// By instance: Bellows' own launches that have ended as a Node which has not been ready yet.
    pub not_yet_ready: BTreeMap<Str, Launch>,
    pub calls_in_flight: u32,
    /// When it was last asked to scale up.
    pub last_request: Option<Timestamp>,
    /// The same, or when that call returned, for as long as an inventory may be older.
    pub last_increase: Option<Timestamp>,
    /// When it was last asked to drop failed launches from its target size.
    pub last_decrease: Option<Timestamp>,
    /// When an instance last vanished or came unasked, or a new leader took over. Instances may have been matched to
    /// the wrong launches then, so an earlier launch that goes missing is no evidence against the group.
    pub matching_uncertain_at: Option<Timestamp>,
    /// The earliest time for another attempt to clear away its failed launches, or to delete the group.
    pub next_cleanup: Option<Timestamp>,
    /// Set once the cloud has been asked to delete the whole group.
    pub is_being_deleted: bool,
    /// In a shadow: the instances of `observed` that the other autoscaler is removing.
    pub removed_by_other: BTreeSet<Str>,
    /// In a shadow: when the last inventory that could read the group began.
    pub last_read: Option<Timestamp>,
}

/// Hands out launch ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(super) struct LaunchCounter(u64);

impl LaunchCounter {
    pub fn last(self) -> LaunchId {
        LaunchId(self.0)
    }

    pub fn new_launch(&mut self, group: &Str, purpose: LaunchPurpose, state: LaunchState, since: Timestamp) -> Launch {
        self.0 = self.0.wrapping_add(1);
        Launch { id: LaunchId(self.0), group: group.clone(), zone: None, purpose, state, since, instance: None }
    }
}

/// A cloud can report any target size, and each unfilled place in it would become a launch. Places beyond
/// this many still count as upcoming nodes, and become launches as others end.
pub(super) const MAX_ADOPTED_LAUNCHES: usize = 5000;

impl TrackedGroup {
    /// The group as it will be once the cloud shows every request: what planning and the limits go by.
    pub fn effective(&self) -> NodeGroup {
        let mut group = self.observed.clone();
        if self.is_being_deleted {
            group.max_size = 0;
        }
        let by_instance: HashMap<&Str, &Launch> =
            self.launches.iter().filter_map(|launch| Some((launch.instance.as_ref()?, launch))).collect();
        for instance in &mut group.instances {
            if instance.state != InstanceState::Deleting && self.deletions.contains_key(&instance.id) {
                instance.state = InstanceState::Deleting;
                // Should the deletion not happen, the group must not end up above its maximum.
                group.lingering += 1;
            } else if let Some(Launch { state: LaunchState::Failed { cause, .. }, .. }) = by_instance.get(&instance.id)
                && instance.state == InstanceState::Alive
            {
                instance.state = InstanceState::Failed(cause.clone());
            }
        }
        let unlisted: Vec<&Launch> = self.launches_without_listed_instance().collect();
        let live = self.live_instances();
        // A target below the instance count means that someone else is scaling the group down,
        // unless it was read just before one of Bellows' own launches landed.
        let kept = if self.last_increase.is_some() { live } else { live.min(self.observed.target_size) };
        group.target_size = kept + unlisted.len() as u32;
        if !self.has_been_read && self.observed.instances.is_empty() {
            // A new leader that cannot read the group knows its instances only from the launches that it inherited.
            group.target_size = self.launches.len() as u32;
        }
        if unlisted.len() >= MAX_ADOPTED_LAUNCHES || self.observed.read_failure.is_some() {
            let shown = self.observed.target_size.saturating_sub(self.deletions.len() as u32);
            group.target_size = group.target_size.max(shown);
        }
        // What is left of the cloud's target size may be a deletion that it has yet to show, or an unfilled request.
        // It is not taken for an upcoming node, but it must not let the group pass its maximum.
        let accounted_for = group.target_size.saturating_add(self.pending_deletions().count() as u32);
        group.lingering = group.lingering.saturating_add(self.observed.target_size.saturating_sub(accounted_for));
        // These stand in for the instances, so that plans know in which zones nodes are upcoming.
        for launch in unlisted.iter().filter(|launch| launch.is_upcoming() && launch.zone.is_some()) {
            let id = launch.instance.clone().unwrap_or_default();
            group.instances.push(Instance { id, zone: launch.zone.clone(), ..Instance::default() });
        }
        group
    }

    /// Instances that neither the cloud nor Bellows is deleting.
    pub fn live_instances(&self) -> u32 {
        self.observed.instances.iter().filter(|instance| self.is_live(instance)).count() as u32
    }

    pub fn is_live(&self, instance: &Instance) -> bool {
        instance.state != InstanceState::Deleting && !self.deletions.contains_key(&instance.id)
    }

    pub fn launches_without_listed_instance(&self) -> impl Iterator<Item = &Launch> {
        self.launches.iter().filter(|launch| !has_listed_instance(launch))
    }

    /// Instances that Bellows has asked to delete and that the cloud still shows as running.
    pub fn pending_deletions(&self) -> impl Iterator<Item = &Str> {
        running_instances(&self.observed).map(|instance| &instance.id).filter(|id| self.deletions.contains_key(*id))
    }

    pub fn failed_without_instance(&self) -> u32 {
        self.launches_without_listed_instance().filter(|launch| !launch.is_upcoming()).count() as u32
    }

    /// How much of the effective size cannot make up for deleting `instance`: other instances whose deletion is
    /// overdue, and launches that may never happen, are being withdrawn, or no longer have a place in the target size.
    pub fn doubtful_besides(&self, instance: &Str) -> u32 {
        let is_counted = |launch: &&Launch| match launch.state {
            LaunchState::Requested | LaunchState::Unknown { .. } | LaunchState::Accepted => false,
            LaunchState::Failed { .. } => Some(launch.since) > self.last_decrease,
            LaunchState::AwaitingInstance | LaunchState::Launched => true,
        };
        let places = (self.observed.target_size as usize).saturating_sub(running_instances(&self.observed).count());
        let counted = self.launches_without_listed_instance().filter(is_counted).count().min(places);
        let doubtful_launches = self.launches_without_listed_instance().count() - counted;
        let others = self.observed.instances.iter().filter(|other| other.id != *instance && self.is_live(other));
        let overdue = others.filter(|other| self.overdue_deletions.contains_key(&other.id)).count();
        (doubtful_launches + overdue) as u32
    }

    /// The target size without the launches that the cloud has not said yes to.
    pub fn confirmed_size(&self) -> u32 {
        let unconfirmed = self
            .launches
            .iter()
            .filter(|launch| matches!(launch.state, LaunchState::Requested | LaunchState::Unknown { .. }));
        self.effective().target_size.saturating_sub(unconfirmed.count() as u32)
    }
}

/// The instances that the cloud does not show as being deleted.
pub(super) fn running_instances(group: &NodeGroup) -> impl Iterator<Item = &Instance> {
    group.instances.iter().filter(|instance| instance.state != InstanceState::Deleting)
}

/// A launch can have an instance id from the cloud's answer before any inventory lists that instance.
pub(super) fn has_listed_instance(launch: &Launch) -> bool {
    launch.instance.is_some() && matches!(launch.state, LaunchState::Launched | LaunchState::Failed { .. })
}

/// Whether its call has returned without a refusal, and no inventory has shown it yet.
pub(super) fn is_unconfirmed(launch: &Launch) -> bool {
    matches!(launch.state, LaunchState::Accepted | LaunchState::Unknown { .. })
}

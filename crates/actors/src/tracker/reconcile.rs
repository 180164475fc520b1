//! Compares a group's launches with an inventory: which have an instance now, which have registered, which have failed.
//!
//! Most clouds answer a scale-up with nothing but a new target size. So a launch is first seen as a *place*: one unit
//! of the target size that has no instance. It is seen again as a new instance, and ends when that registers as a Node.
//! A place or an unregistered instance that no launch accounts for is *adopted*: it gets a launch, and so a timeout.

use super::group::{
    LaunchCounter, MAX_ADOPTED_LAUNCHES, TrackedGroup, has_listed_instance, is_unconfirmed, running_instances,
};
use bellows_model::text::duration;
use bellows_model::{
    CloudErrorKind, Instance, InstanceState, Launch, LaunchFailure, LaunchId, LaunchPurpose, LaunchState, NodeGroup,
    NodesByInstance, Str, Timestamp, after, elapsed,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::time::Duration;

/// One inventory's circumstances.
pub(super) struct Refresh<'a> {
    pub nodes: &'a NodesByInstance<'a>,
    /// While the watch of nodes is behind, a missing Node proves nothing, and no launch times out.
    pub are_nodes_current: bool,
    /// When the inventory was asked for. It may show anything from up to `lag_timeout` before then.
    pub started: Timestamp,
    pub now: Timestamp,
    pub lag_timeout: Duration,
    pub default_provision_time: Duration,
}

impl Refresh<'_> {
    /// Whether this inventory may be too old to show what happened at that time.
    pub fn may_predate(&self, time: Timestamp) -> bool {
        self.started < after(time, self.lag_timeout)
    }
}

/// What an inventory brought to light.
#[derive(Debug, Default)]
pub(super) struct GroupChanges {
    /// Nodes whose instances ended though Bellows did not ask. By instance id where the Node has gone too.
    pub vanished: Vec<Str>,
    /// Launches of unknown outcome that did take effect.
    pub confirmed: Vec<LaunchId>,
    pub registered: Vec<RegisteredLaunch>,
    pub failed: Vec<FailedLaunch>,
    /// The time of the latest request that this inventory was the first to show.
    latest_request_shown: Option<Timestamp>,
}

#[derive(Debug)]
pub(super) struct RegisteredLaunch {
    pub id: LaunchId,
    pub purpose: LaunchPurpose,
    pub node: Str,
}

#[derive(Debug)]
pub(super) struct FailedLaunch {
    pub id: LaunchId,
    /// `None` where the request never took effect.
    pub failure: Option<LaunchFailure>,
    pub cause: Str,
}

/// How sure it is that the cloud counts a launch which has no instance, from the surest to the least sure.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Certainty {
    Shown,
    ShownAndFailed,
    Accepted,
    /// Its call is in flight. It comes before `Unknown`, so that its effect is not taken for an earlier call's.
    Requested,
    ProbablyWithdrawn,
    Unknown,
}

impl Certainty {
    fn of(launch: &Launch) -> Self {
        match launch.state {
            LaunchState::AwaitingInstance | LaunchState::Launched => Self::Shown,
            LaunchState::Failed { .. } => Self::ShownAndFailed,
            LaunchState::Accepted => Self::Accepted,
            LaunchState::Requested => Self::Requested,
            LaunchState::Unknown { .. } => Self::Unknown,
        }
    }
}

impl TrackedGroup {
    /// Takes in what an inventory says of the group.
    pub fn observe(&mut self, group: NodeGroup, refresh: &Refresh, counter: &mut LaunchCounter) -> GroupChanges {
        let previous = std::mem::replace(&mut self.observed, group);
        let mut changes = GroupChanges::default();
        if self.observed.read_failure.is_some() {
            // Its size and instances are old, or missing if the provider has never read it.
            if self.has_been_read && self.observed.instances.is_empty() {
                self.observed.instances = previous.instances;
                self.observed.target_size = previous.target_size;
            }
            self.give_up_on_unreadable_launches(refresh);
            return changes;
        }
        if self.calls_in_flight == 0 && self.next_cleanup.is_none_or(|due| due <= refresh.started) {
            self.is_being_deleted = false;
        }
        self.keep_terminating_instances(refresh);
        self.reopen_launches_of_removed_nodes(&previous, refresh);
        self.note_vanished(&previous, refresh, counter, &mut changes);
        self.expire_deletions(refresh);
        self.last_increase = self.last_increase.filter(|asked| self.calls_in_flight > 0 || refresh.may_predate(*asked));
        self.release_lost_instances(refresh, &mut changes);
        self.match_instances(&previous, refresh, counter, &mut changes);
        self.follow_instances(refresh, &mut changes);
        self.match_target_size(refresh, counter, &mut changes);
        let oldest_open = self.launches_without_listed_instance().map(|launch| launch.since).min();
        self.recently_registered
            .retain(|_, at| refresh.may_predate(*at) || oldest_open.is_some_and(|since| since <= *at));
        self.has_been_read = true;
        changes
    }

    /// Takes in an inventory that does not list the group. Only launches that it may be too old to show are kept.
    pub fn observe_absence(&mut self, refresh: &Refresh) -> GroupChanges {
        let mut changes = GroupChanges::default();
        self.launches.retain(|launch| {
            let is_unconfirmed = is_unconfirmed(launch);
            if is_unconfirmed && !refresh.may_predate(launch.since) {
                changes.failed.push(missing_launch(launch, refresh));
                return false;
            }
            is_unconfirmed || launch.state == LaunchState::Requested
        });
        changes
    }

    /// Adopts the part of `group`'s target size that has no instance, as launches that have waited since then.
    pub fn adopt_unfilled(&mut self, group: &NodeGroup, since: Timestamp, counter: &mut LaunchCounter) {
        let running = running_instances(group).count();
        for _ in 0..(group.target_size as usize).saturating_sub(running).min(MAX_ADOPTED_LAUNCHES) {
            self.launches.push(counter.new_launch(
                &group.name,
                LaunchPurpose::Adopted,
                LaunchState::AwaitingInstance,
                since,
            ));
        }
    }

    /// Lets their pods move on to another group. Nothing is known against this one, so it is not backed off.
    fn give_up_on_unreadable_launches(&mut self, refresh: &Refresh) {
        let limit = self.provision_time(refresh);
        for launch in &mut self.launches {
            let instance = self.observed.instances.iter().find(|listed| Some(&listed.id) == launch.instance.as_ref());
            let has_registered = instance.is_some_and(|instance| refresh.nodes.node_of(instance).is_some());
            let is_open = launch.is_upcoming() && launch.state != LaunchState::Requested && !has_registered;
            if is_open && refresh.are_nodes_current && elapsed(launch.since, refresh.started) >= limit {
                launch.instance = instance.map(|instance| instance.id.clone());
                launch.state =
                    LaunchState::Failed { failure: LaunchFailure::TimedOut, cause: "its group cannot be read".into() };
                launch.since = refresh.now;
            }
        }
    }

    /// Some providers give up on a Node that does not turn ready. They delete it and its instance, lower the target
    /// size and report nothing. The launch is opened again, so that it fails like one that never registered.
    fn reopen_launches_of_removed_nodes(&mut self, previous: &NodeGroup, refresh: &Refresh) {
        self.not_yet_ready.retain(|id, launch| {
            let Some(instance) = previous.instances.iter().find(|instance| instance.id == *id) else { return false };
            if instance.state == InstanceState::Deleting || self.deletions.contains_key(id) {
                return false;
            }
            if let Some(node) = refresh.nodes.node_of(instance) {
                return !node.ready;
            }
            self.launches.push(Launch { state: LaunchState::Launched, since: refresh.now, ..launch.clone() });
            false
        });
    }

    /// A launch whose instance has gone before it registered waits for another: the inventory may lag, the instance
    /// may have been a placeholder, or the cloud may try again. If it is none of these, the target size will tell.
    fn release_lost_instances(&mut self, refresh: &Refresh, changes: &mut GroupChanges) {
        let running: FxHashSet<&Str> = running_instances(&self.observed).map(|instance| &instance.id).collect();
        self.launches.retain_mut(|launch| {
            let Some(id) = launch.instance.as_ref().filter(|id| !running.contains(id)) else { return true };
            // A provider may list an instance under another id once it has registered.
            if launch.state == LaunchState::Launched
                && let Some(node) = refresh.nodes.node_of(&Instance { id: id.clone(), ..Instance::default() })
            {
                changes.registered.push(RegisteredLaunch {
                    id: launch.id,
                    purpose: launch.purpose,
                    node: node.name.clone(),
                });
                return false;
            }
            if launch.state == LaunchState::Launched {
                launch.state = LaunchState::AwaitingInstance;
                launch.instance = None;
            } else if !refresh.may_predate(launch.since) {
                launch.instance = None;
            }
            launch.is_upcoming()
        });
    }

    fn note_vanished(
        &mut self,
        previous: &NodeGroup,
        refresh: &Refresh,
        counter: &mut LaunchCounter,
        changes: &mut GroupChanges,
    ) {
        if !self.has_been_read || previous.instances == self.observed.instances {
            return;
        }
        let running: FxHashSet<&Str> = running_instances(&self.observed).map(|instance| &instance.id).collect();
        for instance in &previous.instances {
            let has_ended = instance.state == InstanceState::Alive && !running.contains(&instance.id);
            let was_asked = self.deletions.contains_key(&instance.id)
                || self.overdue_deletions.contains_key(&instance.id)
                || self.removed_by_other.contains(&instance.id);
            if !has_ended || was_asked {
                continue;
            }
            let never_registered = self.launches.iter().any(|launch| launch.instance.as_ref() == Some(&instance.id));
            if never_registered {
                continue;
            }
            changes.vanished.push(refresh.nodes.node_of(instance).map_or(&instance.id, |node| &node.name).clone());
            self.matching_uncertain_at = Some(refresh.now);
            // Most clouds replace it. The replacement must not be taken for a launch that the cloud does not show yet.
            let replacement = counter.new_launch(
                &self.observed.name,
                LaunchPurpose::Adopted,
                LaunchState::AwaitingInstance,
                refresh.now,
            );
            self.launches.insert(0, replacement);
        }
    }

    /// Gives each new instance to the oldest launch that has none, or adopts it.
    fn match_instances(
        &mut self,
        previous: &NodeGroup,
        refresh: &Refresh,
        counter: &mut LaunchCounter,
        changes: &mut GroupChanges,
    ) {
        let is_first_inventory = !self.has_been_read;
        let known: FxHashSet<&Str> = previous.instances.iter().map(|instance| &instance.id).collect();
        let claimed: FxHashSet<Str> = self.launches.iter().filter_map(|launch| launch.instance.clone()).collect();
        for instance in &self.observed.instances {
            if !self.is_live(instance)
                || claimed.contains(&instance.id)
                || self.recently_registered.contains_key(&instance.id)
            {
                continue;
            }
            let node = refresh.nodes.node_of(instance);
            let is_new = is_first_inventory || !known.contains(&instance.id);
            if !is_new && node.is_some() {
                continue;
            }
            // An instance that a stale inventory left out comes back as new, but its Node is older than any launch.
            let could_be_for = |launch: &Launch| match node.and_then(|node| node.created) {
                Some(created) if is_first_inventory => created.as_second() >= launch.since.as_second(),
                Some(created) => after(created, refresh.lag_timeout) >= launch.since,
                None => !is_first_inventory || (node.is_none() && launch.purpose != LaunchPurpose::Adopted),
            };
            let waiting =
                self.launches.iter_mut().filter(|launch| is_new && launch.instance.is_none() && could_be_for(launch));
            let is_in_other_zone = |launch: &Launch| launch.zone.is_some() && launch.zone != instance.zone;
            // The instance goes to the launch that the cloud is surest to count, so that it is no false proof of another.
            let likeliest = waiting.min_by_key(|launch| (is_in_other_zone(launch), Certainty::of(launch)));
            if let Some(launch) = likeliest {
                // It may be another launch's instance all the same.
                let is_suspect = may_have_no_request_behind_it(launch, self.matching_uncertain_at, refresh);
                if is_suspect || launch.purpose == LaunchPurpose::Adopted || !launch.is_upcoming() {
                    self.matching_uncertain_at = Some(refresh.now);
                }
                launch.instance = Some(instance.id.clone());
                note_shown(launch, LaunchState::Launched, refresh.now, changes);
            } else if node.is_none() && !matches!(instance.state, InstanceState::Protected(_)) {
                let launch =
                    counter.new_launch(&self.observed.name, LaunchPurpose::Adopted, LaunchState::Launched, refresh.now);
                self.launches.push(Launch { instance: Some(instance.id.clone()), ..launch });
            } else if is_new {
                self.matching_uncertain_at = Some(refresh.now);
            }
        }
    }

    /// Moves on each launch that has an instance, and ends it once that is a Node.
    fn follow_instances(&mut self, refresh: &Refresh, changes: &mut GroupChanges) {
        let limit = self.provision_time(refresh);
        let kind = self.observed.launch_failure_kind.unwrap_or_default();
        let listed: FxHashMap<&Str, &Instance> =
            self.observed.instances.iter().map(|instance| (&instance.id, instance)).collect();
        self.launches.retain_mut(|launch| {
            let Some(id) = launch.instance.clone() else { return true };
            let Some(&instance) = listed.get(&id).filter(|instance| instance.state != InstanceState::Deleting) else {
                return true;
            };
            if launch.is_upcoming() && launch.state != LaunchState::Launched {
                note_shown(launch, LaunchState::Launched, refresh.now, changes);
            }
            launch.zone = instance.zone.clone().or(launch.zone.take());
            if let Some(node) = refresh.nodes.node_of(instance) {
                if !node.ready && launch.purpose != LaunchPurpose::Adopted {
                    self.not_yet_ready.insert(id.clone(), launch.clone());
                }
                self.recently_registered.insert(id, refresh.now);
                changes.registered.push(RegisteredLaunch {
                    id: launch.id,
                    purpose: launch.purpose,
                    node: node.name.clone(),
                });
                return false;
            }
            match &instance.state {
                InstanceState::Deleting | InstanceState::Protected(_) => return false,
                InstanceState::Failed(cause) => {
                    fail(launch, LaunchFailure::Cloud(kind), cause.clone(), refresh.now, changes)
                }
                InstanceState::Alive
                    if refresh.are_nodes_current && elapsed(launch.since, refresh.started) >= limit =>
                {
                    let cause = format!("instance {id} did not register within {}", duration(limit));
                    fail(launch, LaunchFailure::TimedOut, cause.into(), refresh.now, changes);
                }
                InstanceState::Alive => {}
            }
            true
        });
    }

    /// Compares the launches that have no instance with the part of the target size that has none.
    fn match_target_size(&mut self, refresh: &Refresh, counter: &mut LaunchCounter, changes: &mut GroupChanges) {
        // A cloud can show a deletion in its target size before or after it shows it in the instances. So up to
        // `at_most` launches are kept, and only `at_least` places count as proof that a request took effect.
        let at_most = self.observed.target_size.saturating_sub(self.live_instances()) as usize;
        let at_least = at_most.saturating_sub(self.deletions.len());

        let mut unlisted: Vec<&mut Launch> =
            self.launches.iter_mut().filter(|launch| !has_listed_instance(launch)).collect();
        let unlisted_count = unlisted.len();
        // A failed launch that Bellows has tried to withdraw keeps its place while a newer one may still show.
        // After that, a single place for the two of them means that the withdrawal and the newer launch both worked.
        let may_newer_launch_show = unlisted.iter().any(|launch| {
            launch.state == LaunchState::Requested || (is_unconfirmed(launch) && refresh.may_predate(launch.since))
        });
        // The places go first to the launches that the cloud is surest to count.
        unlisted.sort_by_key(|launch| match launch.state {
            LaunchState::Failed { .. } if Some(launch.since) <= self.last_decrease && !may_newer_launch_show => {
                Certainty::ProbablyWithdrawn
            }
            _ => Certainty::of(launch),
        });
        let mut ended = FxHashSet::default();
        let mut unproven = FxHashSet::default();
        for (place, launch) in unlisted.into_iter().enumerate() {
            let is_unconfirmed = is_unconfirmed(launch);
            if is_unconfirmed && place < at_least {
                if may_have_no_request_behind_it(launch, self.matching_uncertain_at, refresh) {
                    self.matching_uncertain_at = Some(refresh.now);
                }
                note_shown(launch, LaunchState::AwaitingInstance, refresh.now, changes);
                continue;
            }
            // What was taken for another request may have been this one. Then it is the other that has yet to show.
            if is_unconfirmed && let Some(shown) = changes.latest_request_shown {
                if shown > launch.since || launch.state != LaunchState::Accepted {
                    self.matching_uncertain_at = Some(refresh.now);
                }
                launch.since = launch.since.max(shown);
            }
            if place >= at_least {
                unproven.insert(launch.id);
            }
            let is_own = launch.purpose != LaunchPurpose::Adopted;
            // An earlier leader's call may have run until it was killed, long after the launch was stored.
            let may_have_just_ended = matches!(launch.state, LaunchState::Unknown { .. })
                && self.matching_uncertain_at.is_some_and(|at| refresh.may_predate(at));
            let may_yet_show =
                is_own && launch.is_upcoming() && (refresh.may_predate(launch.since) || may_have_just_ended);
            if place < at_most || may_yet_show || launch.state == LaunchState::Requested {
                continue;
            }
            ended.insert(launch.id);
            if is_own && launch.is_upcoming() && Some(launch.since) > self.matching_uncertain_at {
                changes.failed.push(missing_launch(launch, refresh));
            }
        }
        self.launches.retain(|launch| !ended.contains(&launch.id));

        // A decrease that the cloud does not show yet would look like a new request.
        if self.last_decrease.is_none_or(|asked| !refresh.may_predate(asked)) {
            for _ in unlisted_count..at_least.min(MAX_ADOPTED_LAUNCHES) {
                let state = LaunchState::AwaitingInstance;
                self.launches.push(counter.new_launch(&self.observed.name, LaunchPurpose::Adopted, state, refresh.now));
            }
        }
        self.fail_launches_without_instance(&unproven, refresh, changes);
    }

    /// `unproven` launches have a place only if the cloud has already shown every recent deletion in its target size.
    fn fail_launches_without_instance(
        &mut self,
        unproven: &FxHashSet<LaunchId>,
        refresh: &Refresh,
        changes: &mut GroupChanges,
    ) {
        let limit = self.provision_time(refresh);
        let kind: CloudErrorKind = self.observed.launch_failure_kind.unwrap_or_default();
        for launch in self.launches.iter_mut().filter(|launch| launch.state == LaunchState::AwaitingInstance) {
            if let Some(cause) = &self.observed.launch_failure {
                fail(launch, LaunchFailure::Cloud(kind), cause.clone(), refresh.now, changes);
            } else if !unproven.contains(&launch.id)
                && refresh.are_nodes_current
                && elapsed(launch.since, refresh.started) >= limit
            {
                let cause = format!("the cloud did not launch an instance within {}", duration(limit));
                fail(launch, LaunchFailure::TimedOut, cause.into(), refresh.now, changes);
            }
        }
    }

    pub fn provision_time(&self, refresh: &Refresh) -> Duration {
        self.observed.options.max_provision_time.unwrap_or(refresh.default_provision_time)
    }
}

/// Whether the launch's own instance may have gone to another, or its request may have come to nothing.
/// What it is matched with now may then be a later launch's, so the uncertainty passes on to those.
fn may_have_no_request_behind_it(launch: &Launch, matching_uncertain_at: Option<Timestamp>, refresh: &Refresh) -> bool {
    Some(launch.since) <= matching_uncertain_at || (is_unconfirmed(launch) && !refresh.may_predate(launch.since))
}

fn missing_launch(launch: &Launch, refresh: &Refresh) -> FailedLaunch {
    let cause = match &launch.state {
        LaunchState::Unknown { cause } => cause.clone(),
        LaunchState::AwaitingInstance => {
            let cause = "the target size was lowered again before a node came".into();
            return FailedLaunch { id: launch.id, failure: Some(LaunchFailure::Cloud(CloudErrorKind::Other)), cause };
        }
        _ => format!("the cloud accepted the request and did not show it within {}", duration(refresh.lag_timeout))
            .into(),
    };
    FailedLaunch { id: launch.id, failure: None, cause }
}

fn note_shown(launch: &mut Launch, state: LaunchState, now: Timestamp, changes: &mut GroupChanges) {
    if matches!(launch.state, LaunchState::Unknown { .. }) {
        changes.confirmed.push(launch.id);
    }
    if launch.state == LaunchState::Requested || is_unconfirmed(launch) {
        let requested = if launch.state == LaunchState::Requested { now } else { launch.since };
        changes.latest_request_shown = changes.latest_request_shown.max(Some(requested));
    }
    launch.state = state;
    launch.since = now;
}

/// A launch fails once: later inventories that show the same failure change nothing.
fn fail(launch: &mut Launch, failure: LaunchFailure, cause: Str, now: Timestamp, changes: &mut GroupChanges) {
    if launch.is_upcoming() {
        changes.failed.push(FailedLaunch { id: launch.id, failure: Some(failure), cause: cause.clone() });
        launch.state = LaunchState::Failed { failure, cause };
        launch.since = now;
    }
}

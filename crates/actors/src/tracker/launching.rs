//! Counts launches before the cloud is asked for them, and records what it answers.

use super::NodeGroupTracker;
use super::group::TrackedGroup;
use crate::actuation::ScaleUpFailure;
use bellows_cloud::{CloudError, CloudFailure, LaunchResult};
use bellows_model::text::duration;
use bellows_model::{
    CloudErrorKind, Launch, LaunchId, LaunchPurpose, LaunchState, NodeGroup, NodeGroupSpec, NodeTemplate, Origin,
    ScaleUp, Str, Timestamp,
};
use std::collections::BTreeMap;

/// One call to raise a group's target size. Its launches already count.
#[derive(Clone, Debug)]
pub(crate) struct IncreaseRequest {
    pub group: Str,
    pub from: u32,
    pub max_size: u32,
    /// Never empty.
    pub launches: Vec<LaunchId>,
    /// One for each launch, or none where the cloud picks the zones.
    pub zones: Vec<Str>,
    /// A replacement is no sign of growing demand, so it starts no scale-down cooldown.
    is_replacement: bool,
}

/// The answers to one request, counted.
#[derive(Default)]
struct Tally {
    accepted: u32,
    /// Earlier launches of unknown outcome that turn out to have taken effect.
    confirmed: Vec<LaunchId>,
    unknown: Option<String>,
    refusal: Option<CloudFailure>,
    not_attempted: Option<String>,
    failed_zones: BTreeMap<Str, (CloudErrorKind, String)>,
    /// The launches that the cloud will not make soon if it is asked again, and the last one's cause.
    failed: Vec<LaunchId>,
    failure_cause: String,
}

impl NodeGroupTracker {
    /// Starts a launch for each of the scale-up's nodes at `positions`, as far as the group's maximum allows.
    pub fn reserve(&mut self, scale_up: &ScaleUp, positions: &[usize], now: Timestamp) -> Option<IncreaseRequest> {
        self.reserve_for(None, scale_up, positions, now)
    }

    /// Starts a launch for each node of these scale-ups, or else for none. `Err` says why.
    pub fn reserve_replacement(
        &mut self,
        scale_ups: &[ScaleUp],
        now: Timestamp,
    ) -> Result<Vec<IncreaseRequest>, String> {
        let throttled = self.stored.backoffs.throttled_until(now);
        for ScaleUp { node_group: name, delta, .. } in scale_ups {
            if !self.can_grow(name, *delta, now) || throttled.contains_key(name) {
                return Err(format!("group {name} cannot grow now"));
            }
        }
        let reserve = |scale_up: &ScaleUp| {
            let positions: Vec<usize> = (0..scale_up.nodes.len()).collect();
            self.reserve_for(Some(LaunchPurpose::Replacement), scale_up, &positions, now)
        };
        Ok(scale_ups.iter().filter_map(reserve).collect())
    }

    fn can_grow(&self, name: &str, delta: u32, now: Timestamp) -> bool {
        let has_room = self.tracked(name).map(TrackedGroup::effective).is_some_and(|group| {
            group.read_failure.is_none() && group.target_size.saturating_add(delta) <= group.effective_max_size()
        });
        has_room && !self.stored.backoffs.is_backed_off(name, now)
    }

    /// Whether [`Self::reserve`] would start all of this many launches. The cloud may have changed since the plan.
    pub fn can_reserve(&self, scale_up: &ScaleUp, count: usize, now: Timestamp) -> bool {
        let name = &scale_up.node_group;
        if scale_up.create.is_some() && self.tracked(name).is_none() {
            return !self.stored.backoffs.is_backed_off(name, now);
        }
        self.can_grow(name, count as u32, now)
    }

    /// Without a `purpose`, each node's pods tell it.
    fn reserve_for(
        &mut self,
        purpose: Option<LaunchPurpose>,
        scale_up: &ScaleUp,
        positions: &[usize],
        now: Timestamp,
    ) -> Option<IncreaseRequest> {
        let name = &scale_up.node_group;
        if positions.is_empty() || self.stored.backoffs.is_backed_off(name, now) {
            return None;
        }
        let groups = self.groups.as_mut()?;
        if let Some(spec) = &scale_up.create
            && groups.iter().all(|group| group.observed.name != *name)
        {
            groups.push(group_to_create(name, spec));
        }
        let tracked = groups.iter_mut().find(|group| group.observed.name == *name)?;
        let group = tracked.effective();
        let headroom = group.effective_max_size().saturating_sub(group.target_size) as usize;
        if headroom == 0 || group.read_failure.is_some() {
            return None;
        }
        let mut request = IncreaseRequest {
            group: name.clone(),
            from: group.target_size,
            max_size: group.max_size,
            launches: Vec::new(),
            zones: Vec::new(),
            is_replacement: purpose == Some(LaunchPurpose::Replacement),
        };
        let nodes = positions.iter().filter_map(|&position| scale_up.nodes.get(position)).take(headroom);
        for node in nodes.clone() {
            let is_for_min_size = node.pods.is_empty() && node.atomic_sets.is_empty() && self.options.enforce_min_size;
            let purpose =
                purpose.unwrap_or(if is_for_min_size { LaunchPurpose::MinSize } else { LaunchPurpose::PendingPods });
            let zone = if group.zone_is_choosable { node.zone.clone() } else { None };
            let launch = self.stored.last_launch_id.new_launch(name, purpose, LaunchState::Requested, now);
            request.launches.push(launch.id);
            request.zones.extend(zone.clone());
            tracked.launches.push(Launch { zone, ..launch });
        }
        tracked.last_request = Some(now);
        tracked.last_increase = Some(now);
        for (node, &launch) in nodes.zip(&request.launches) {
            for set in &node.atomic_sets {
                self.add_atomic_member(set, launch);
            }
        }
        (!request.launches.is_empty()).then_some(request)
    }

    /// `results` has one entry for each launch. One that the provider left out has an unknown outcome.
    pub fn record_results(&mut self, request: &IncreaseRequest, results: Vec<LaunchResult>, now: Timestamp) {
        let Some(tracked) = self.tracked_mut(&request.group) else { return };
        tracked.last_increase = Some(now);
        let missing = LaunchResult::Failed(CloudError::Unknown("the provider gave no result for it".into()).into());
        let results = results.into_iter().chain(std::iter::repeat(missing));
        let mut tally = Tally::default();
        for (index, (&id, result)) in request.launches.iter().zip(results).enumerate() {
            match result {
                LaunchResult::Accepted { instance } => {
                    tracked.accept(id, instance, now);
                    tally.accepted += 1;
                }
                LaunchResult::Failed(CloudFailure { error: CloudError::Unknown(cause), .. }) => {
                    match tracked.unanswered_launch(id) {
                        Some(launch) => {
                            launch.state = LaunchState::Unknown { cause: cause.as_str().into() };
                            launch.since = now;
                            tally.unknown = Some(cause);
                        }
                        // An inventory showed its instance before the call failed.
                        None => tally.accepted += 1,
                    }
                }
                LaunchResult::Failed(failure) => {
                    tally.confirmed.extend(tracked.drop_refused_launch(id));
                    if failure.kind != CloudErrorKind::Throttled {
                        tally.failed.push(id);
                        tally.failure_cause = failure.error.to_string();
                    }
                    // Throttling must not take the place of a refusal that backs the group off.
                    if failure.kind != CloudErrorKind::Throttled || tally.refusal.is_none() {
                        tally.refusal = Some(failure);
                    }
                }
                LaunchResult::ZoneFailed { kind, cause } => {
                    tally.confirmed.extend(tracked.drop_refused_launch(id));
                    tally.failed.push(id);
                    tally.failure_cause.clone_from(&cause);
                    match request.zones.get(index) {
                        Some(zone) => tally.failed_zones.extend([(zone.clone(), (kind, cause))]),
                        None => tally.refusal = Some(CloudFailure { kind, error: CloudError::Refused(cause) }),
                    }
                }
                LaunchResult::NotAttempted { cause } => {
                    tally.confirmed.extend(tracked.drop_refused_launch(id));
                    tally.not_attempted = Some(cause);
                }
            }
        }
        self.report_results(request, tally, now);
    }

    fn report_results(&mut self, request: &IncreaseRequest, tally: Tally, now: Timestamp) {
        let group = &request.group;
        let requested = request.launches.len();
        if tally.accepted > 0 {
            tracing::info!(?group, accepted = tally.accepted, requested, "the cloud accepted a scale-up");
            self.report_scale_up(group, tally.accepted);
            if !request.is_replacement {
                self.last_scale_up.insert(group.clone(), now);
            }
        }
        self.report_confirmed(group, &tally.confirmed, now);
        if let Some(cause) = tally.unknown {
            let timeout = duration(self.options.holds.cloud_lag_timeout);
            tracing::warn!(?group, ?cause, %timeout, "a scale-up may or may not have taken effect; it counts until that is known");
            self.pending_events.push(crate::actuation::ActuationEvent::ScaleUpInDoubt { group: group.clone(), cause });
        }
        for (zone, (kind, cause)) in tally.failed_zones {
            let length = self.stored.backoffs.back_off_zone(group, &zone, &cause, &self.settings, now);
            tracing::warn!(?group, ?zone, ?cause, duration = %duration(length), "backing a zone off");
            self.report_failure(group, ScaleUpFailure::LaunchFailed(kind), &format!("in zone {zone}: {cause}"));
        }
        if let Some(cause) = tally.not_attempted {
            tracing::info!(?group, ?cause, "part of a scale-up was not attempted, and is planned again");
            self.stored.backoffs.throttle(group, &self.options.holds, now);
        }
        match tally.refusal {
            Some(CloudFailure { kind: CloudErrorKind::Throttled, error }) => {
                tracing::warn!(?group, cause = ?error.to_string(), "the cloud is throttling; the scale-up is tried again shortly");
                self.report_failure(group, ScaleUpFailure::Refused(CloudErrorKind::Throttled), &error.to_string());
                self.stored.backoffs.throttle(group, &self.options.holds, now);
            }
            Some(CloudFailure { kind, error }) => {
                self.back_off(group, ScaleUpFailure::Refused(kind), &error.to_string(), now)
            }
            None => {}
        }
        self.fail_atomic_launches(&tally.failed, group, &tally.failure_cause, now);
    }
}

/// Stands for a group until an inventory lists it.
fn group_to_create(name: &Str, spec: &NodeGroupSpec) -> TrackedGroup {
    let observed = NodeGroup {
        name: name.clone(),
        max_size: NodeGroupSpec::MAX_SIZE,
        template: NodeTemplate { labels: spec.labels.clone(), ..NodeTemplate::default() },
        origin: Origin::Autoprovisioned,
        ..NodeGroup::default()
    };
    TrackedGroup { observed, ..TrackedGroup::default() }
}

impl TrackedGroup {
    /// `None` if an inventory has moved the launch on while its call was in flight.
    fn unanswered_launch(&mut self, id: LaunchId) -> Option<&mut Launch> {
        self.launches.iter_mut().find(|launch| launch.id == id && launch.state == LaunchState::Requested)
    }

    /// If an inventory gave the launch an instance while its call was in flight, that instance was another
    /// launch's. The oldest one of unknown outcome is then dropped in its place, and returned as confirmed.
    fn drop_refused_launch(&mut self, id: LaunchId) -> Option<LaunchId> {
        if self.unanswered_launch(id).is_some() {
            self.launches.retain(|launch| launch.id != id);
            return None;
        }
        let position = self.launches.iter().position(|launch| matches!(launch.state, LaunchState::Unknown { .. }))?;
        Some(self.launches.remove(position).id)
    }

    fn accept(&mut self, id: LaunchId, instance: Option<Str>, now: Timestamp) {
        // An inventory may have listed the instance already, and given it to another launch of the same request.
        let instance = instance.filter(|instance| self.observed.instances.iter().all(|listed| listed.id != *instance));
        if let Some(launch) = self.unanswered_launch(id) {
            launch.state = LaunchState::Accepted;
            launch.since = now;
            launch.instance = instance;
        }
    }
}

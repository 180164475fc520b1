//! The cloud's node groups as Bellows knows them: the latest inventory, plus the requests that it may not show yet.
//!
//! No provider has to show a request at once. An inventory can lag, and a call can time out and take effect
//! later. So a launch or deletion counts from before its call until an inventory shows it, or until one that began
//! `--cloud-lag-timeout` after the call still does not. Nothing here does I/O or reads a clock.

#[cfg(test)]
mod atomic_launch_tests;
mod atomic_launches;
mod backoffs;
mod cleanup;
mod deletions;
#[cfg(test)]
mod fixture;
mod group;
mod launching;
#[cfg(test)]
mod notice_tests;
mod notices;
mod other_autoscaler;
#[cfg(test)]
mod other_autoscaler_tests;
mod reconcile;
mod stored;
#[cfg(test)]
mod tests;

pub(crate) use cleanup::{FailedInstance, FailedLaunches, MinSize};
pub(crate) use launching::IncreaseRequest;
pub(crate) use notices::OpenHook;
pub(crate) use stored::TrackerState;

use crate::ScaleUpSettings;
use crate::actuation::{ActuationEvent, GpuLabels, ScaleUpFailure};
use crate::messages::{CloudView, ClusterView};
use bellows_model::text::duration;
use bellows_model::{
    CloudErrorKind, InstanceState, InterruptionNotice, Inventory, LaunchFailure, LaunchId, LaunchPurpose, NodeGroup,
    NodesByInstance, ProviderInfo, Str, Timestamp, elapsed,
};
use bellows_plan::disruption::ReplacementNode;
use bellows_plan::{NodeGroupsState, Options, is_startup_taint};
use group::TrackedGroup;
use reconcile::{GroupChanges, Refresh};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use stored::StoredGroup;

/// For this long, consolidation leaves alone a node that it has launched.
const REPLACEMENT_NODE_MEMORY: Duration = Duration::from_hours(1);

pub(crate) struct NodeGroupTracker {
    settings: ScaleUpSettings,
    options: Arc<Options>,
    /// Set in a shadow, where changes that Bellows has not asked for are expected.
    pub has_other_autoscaler: bool,
    /// In the provider's order. `None` until the provider has answered once.
    groups: Option<Vec<TrackedGroup>>,
    provider_info: ProviderInfo,
    /// Its `groups` are an earlier leader's, until the first inventory takes them over.
    stored: TrackerState,
    /// Launches up to this one were requested by an earlier leader, which may have reported them.
    last_inherited_launch: LaunchId,
    /// By group: when the cloud last accepted a launch.
    last_scale_up: BTreeMap<Str, Timestamp>,
    /// Notices about instances that no inventory has listed, each with the time at which it came. The oldest is first.
    unmatched_notices: Vec<(Timestamp, InterruptionNotice)>,
    pending_events: Vec<ActuationEvent>,
}

pub(crate) fn launch_span(id: LaunchId) -> tracing::Span {
    tracing::info_span!("launch", %id)
}

impl NodeGroupTracker {
    pub fn new(settings: ScaleUpSettings, options: Arc<Options>, stored: TrackerState) -> Self {
        Self {
            settings,
            options,
            has_other_autoscaler: false,
            groups: None,
            provider_info: ProviderInfo::default(),
            last_inherited_launch: stored.last_launch_id.last(),
            stored,
            last_scale_up: BTreeMap::new(),
            unmatched_notices: Vec::new(),
            pending_events: Vec::new(),
        }
    }

    pub fn to_stored(&self, now: Timestamp) -> TrackerState {
        let mut state = self.stored.clone();
        for group in self.all() {
            if let Some(stored) = StoredGroup::of(group, now) {
                state.groups.insert(group.observed.name.clone(), stored);
            }
        }
        state
    }

    pub fn take_events(&mut self) -> Vec<ActuationEvent> {
        std::mem::take(&mut self.pending_events)
    }

    fn all(&self) -> impl Iterator<Item = &TrackedGroup> {
        self.groups.iter().flatten()
    }

    fn tracked(&self, name: &str) -> Option<&TrackedGroup> {
        self.all().find(|group| group.observed.name == name)
    }

    fn tracked_mut(&mut self, name: &str) -> Option<&mut TrackedGroup> {
        self.groups.iter_mut().flatten().find(|group| group.observed.name == name)
    }

    /// `None` until the provider has answered once.
    pub fn view(&self, now: Timestamp) -> Option<CloudView> {
        let backoffs = &self.stored.backoffs;
        let mut view = CloudView {
            groups: NodeGroupsState {
                terms: self.provider_info.clone(),
                backed_off: backoffs.backed_off_groups(now),
                on_trial: backoffs.half_open.keys().cloned().collect(),
                atomic_launches: self.stored.atomic_launches.clone(),
                has_other_autoscaler: self.has_other_autoscaler,
                ..NodeGroupsState::default()
            },
            backoff_kinds: backoffs.kinds.clone(),
            throttled_until: backoffs.throttled_until(now),
            last_scale_up: self.last_scale_up.clone(),
            last_launch: self.last_launch(),
            replacement_nodes: self.stored.replacement_nodes.clone(),
            ..CloudView::default()
        };
        for tracked in self.groups.as_ref()? {
            let mut group = tracked.effective();
            group.closed_zones.extend(backoffs.backed_off_zones(&group.name, now));
            self.add_notices_to(&mut group, tracked, now);
            view.groups.abandoned.insert(group.name.clone(), tracked.failed_without_instance());
            view.groups.launches.extend(tracked.launches.iter().cloned());
            view.groups.groups.push(group);
            view.pending_deletions.extend(tracked.pending_deletions().cloned());
        }
        view.groups.launches.sort_by_key(|launch| launch.id);
        Some(view)
    }

    pub fn last_launch(&self) -> LaunchId {
        self.stored.last_launch_id.last()
    }

    pub fn has_calls_in_flight(&self) -> bool {
        self.all().any(|group| group.calls_in_flight > 0)
    }

    /// Whether the next inventory may settle a launch or a deletion.
    pub fn has_open_requests(&self) -> bool {
        self.all().any(|group| {
            group.launches.iter().any(|launch| launch.is_upcoming()) || group.pending_deletions().next().is_some()
        })
    }

    pub fn begin_call(&mut self, group: &str) {
        if let Some(group) = self.tracked_mut(group) {
            group.calls_in_flight += 1;
        }
    }

    pub fn end_call(&mut self, group: &str) {
        if let Some(group) = self.tracked_mut(group) {
            group.calls_in_flight = group.calls_in_flight.saturating_sub(1);
        }
    }

    /// Counts an instance as deleted from just before the request is sent. `Err` says why it must not be sent.
    pub fn begin_deletion(&mut self, group: &str, instance: &Str, min_size: MinSize) -> Result<(), String> {
        let tracked = self.tracked_mut(group).ok_or_else(|| format!("the provider no longer lists group {group}"))?;
        // A retry within one call has been counted already.
        if tracked.deletions.get(instance) == Some(&None) {
            return Ok(());
        }
        let effective = tracked.effective();
        if let Some(cause) = effective.read_failure.as_ref().or(effective.no_removal.as_ref()) {
            return Err(cause.to_string());
        }
        match effective.instances.iter().find(|listed| listed.id == *instance).map(|listed| &listed.state) {
            Some(InstanceState::Alive | InstanceState::Failed(_)) => {}
            Some(InstanceState::Protected(cause)) => return Err(cause.to_string()),
            Some(InstanceState::Deleting) | None => return Err(format!("instance {instance} is no longer running")),
        }
        let certain_size = effective.target_size.saturating_sub(tracked.doubtful_besides(instance));
        if min_size == MinSize::Respect && certain_size <= effective.min_size {
            return Err(format!("group {group} is at its minimum size of {}", effective.min_size));
        }
        tracked.deletions.insert(instance.clone(), None);
        Ok(())
    }

    /// Records the end of a call to delete. Returns whether a request had been sent.
    pub fn end_deletion(&mut self, group: &str, instance: &Str, may_have_happened: bool, now: Timestamp) -> bool {
        let Some(tracked) = self.tracked_mut(group) else { return may_have_happened };
        let was_sent = tracked.deletions.get(instance) == Some(&None);
        if was_sent && may_have_happened {
            tracked.deletions.insert(instance.clone(), Some(now));
            tracked.launches.retain(|launch| launch.instance.as_ref() != Some(instance));
        } else if was_sent {
            tracked.deletions.remove(instance);
        }
        was_sent
    }

    /// Takes in an inventory that was asked for at `started`, with the cluster as it was then.
    pub fn observe(&mut self, inventory: Inventory, cluster: &ClusterView, started: Timestamp, now: Timestamp) {
        let nodes = NodesByInstance::new(cluster.snapshot.nodes.values());
        let refresh = Refresh {
            nodes: &nodes,
            are_nodes_current: cluster.stale_reason.is_none(),
            started,
            now,
            lag_timeout: self.options.holds.cloud_lag_timeout,
            default_provision_time: self.settings.max_provision_time,
        };
        let known = self.groups.take().into_iter().flatten();
        let mut known: BTreeMap<Str, TrackedGroup> = known.map(|group| (group.observed.name.clone(), group)).collect();
        let mut groups = Vec::with_capacity(inventory.groups.len());
        let mut all_changes = Vec::new();
        for group in inventory.groups {
            let name = group.name.clone();
            let mut tracked = known.remove(&name).unwrap_or_default();
            if let Some(stored) = self.stored.groups.remove(&name) {
                tracked = stored.resume(&group, &mut self.stored.last_launch_id, now);
            }
            if self.has_other_autoscaler && group.read_failure.is_none() {
                tracked.note_removals_by_other(&group, &refresh);
                let delay = inventory.terms.target_size_delays.get(&name).copied().unwrap_or_default();
                if let Some(time) = tracked.note_scale_up_by_other(&group, delay, &refresh) {
                    self.last_scale_up.insert(name.clone(), time);
                }
            }
            all_changes.push((name, tracked.observe(group, &refresh, &mut self.stored.last_launch_id)));
            groups.push(tracked);
        }
        // A group that Bellows has just created may be missing from an inventory that lags.
        for (name, mut missing) in known {
            all_changes.push((name, missing.observe_absence(&refresh)));
            if missing.calls_in_flight > 0 || !missing.launches.is_empty() {
                groups.push(missing);
            }
        }
        self.stored.groups.clear();
        self.groups = Some(groups);
        self.provider_info = inventory.terms;
        self.stored.backoffs.forget_old(&self.settings, &self.options.holds, now);
        self.stored.replacement_nodes.retain(|node| elapsed(node.registered, now) < REPLACEMENT_NODE_MEMORY);
        self.close_half_open_groups(&nodes);
        self.update_notices(now);
        for (group, changes) in all_changes {
            self.report_changes(&group, changes, now);
        }
        self.update_atomic_launches(&cluster.snapshot, now);
    }

    fn report_changes(&mut self, group: &Str, changes: GroupChanges, now: Timestamp) {
        for node in changes.vanished {
            tracing::warn!(?group, ?node, "an instance has ended without Bellows asking");
            self.pending_events.push(ActuationEvent::InstanceVanished { group: group.clone(), node });
        }
        self.report_confirmed(group, &changes.confirmed, now);
        for launch in changes.registered {
            launch_span(launch.id).in_scope(|| tracing::info!(?group, node = ?launch.node, "a node has registered"));
            self.record_atomic_node(launch.id, &launch.node);
            if launch.purpose == LaunchPurpose::Replacement {
                let nodes = &mut self.stored.replacement_nodes;
                // A launch is opened again if its node is deleted before it turns ready.
                nodes.retain(|node| node.launch != launch.id);
                nodes.push(ReplacementNode { launch: launch.id, name: launch.node, registered: now });
            }
        }
        // Launches that fail together are one failure of the group.
        if let Some(launch) = changes.failed.last() {
            let failure = match launch.failure {
                None => ScaleUpFailure::Refused(CloudErrorKind::Other),
                Some(LaunchFailure::Cloud(kind)) => ScaleUpFailure::LaunchFailed(kind),
                Some(LaunchFailure::TimedOut) => ScaleUpFailure::TimedOut,
            };
            launch_span(launch.id).in_scope(|| self.back_off(group, failure, &launch.cause, now));
            let failed: Vec<LaunchId> = changes.failed.iter().map(|launch| launch.id).collect();
            self.fail_atomic_launches(&failed, group, &launch.cause, now);
        }
    }

    fn report_confirmed(&mut self, group: &Str, launches: &[LaunchId], now: Timestamp) {
        let Some(&first) = launches.first() else { return };
        let count = launches.len();
        launch_span(first).in_scope(|| tracing::info!(?group, count, "a scale-up of unknown outcome did take effect"));
        self.last_scale_up.insert(group.clone(), now);
        let unreported = launches.iter().filter(|id| **id > self.last_inherited_launch).count();
        if unreported > 0 {
            self.report_scale_up(group, unreported as u32);
        }
    }

    fn gpu_labels(&self, group: &str) -> GpuLabels {
        let template = self.tracked(group).map(|tracked| &tracked.observed.template);
        template.map(|template| GpuLabels::of(template.allocatable.as_ref(), &template.labels)).unwrap_or_default()
    }

    fn report_scale_up(&mut self, group: &Str, delta: u32) {
        let to = self.tracked(group).map_or(delta, TrackedGroup::confirmed_size);
        let gpu = self.gpu_labels(group);
        self.pending_events.push(ActuationEvent::ScaledUp { group: group.clone(), to, delta, gpu });
    }

    fn report_failure(&mut self, group: &Str, failure: ScaleUpFailure, cause: &str) {
        let gpu = self.gpu_labels(group);
        self.pending_events.push(ActuationEvent::ScaleUpFailed {
            group: group.clone(),
            failure,
            cause: cause.into(),
            gpu,
        });
    }

    pub fn back_off(&mut self, group: &Str, failure: ScaleUpFailure, cause: &str, now: Timestamp) {
        self.report_failure(group, failure, cause);
        let mut requested = None;
        if let Some(tracked) = self.tracked_mut(group) {
            tracked.next_cleanup = None;
            requested = tracked.last_request;
        }
        let backoffs = &mut self.stored.backoffs;
        if let Some(requested) = requested {
            backoffs.restart_earlier_backoffs(group, requested, now);
        }
        if failure == ScaleUpFailure::TimedOut {
            backoffs.half_open.insert(group.clone(), now);
        }
        let length = backoffs.back_off_group(group, failure.kind(), cause, &self.settings, now);
        tracing::warn!(?group, ?cause, duration = %duration(length), "backing a group off");
    }

    /// A group may launch freely again once a node that came after its last timeout has started.
    fn close_half_open_groups(&mut self, nodes: &NodesByInstance) {
        let groups: Vec<&NodeGroup> = self.groups.iter().flatten().map(|group| &group.observed).collect();
        self.stored.backoffs.half_open.retain(|name, since| {
            let instances = groups.iter().filter(|group| group.name == *name).flat_map(|group| &group.instances);
            let has_started_node = instances.filter_map(|instance| nodes.node_of(instance)).any(|node| {
                node.created >= Some(*since)
                    && node.ready
                    && !node.taints.iter().any(|taint| is_startup_taint(taint, &self.options))
            });
            !has_started_node
        });
    }
}

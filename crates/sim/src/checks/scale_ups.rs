//! What must hold when a scale-up leaves the provider: it is needed (promise 4), has not been tried in vain too
//! often (promise 5), and is within the limits (promise 6).

use super::LONGEST_VIEW_LAG;
use crate::cloud::{CloudInstance, InstancePhase, ScaleUpRequest};
use crate::cluster::DISKS_PER_NODE;
use crate::process::PROVISION_TIMEOUT;
use crate::scenario::{GroupSpec, WorkloadKind};
use crate::world::World;
use bellows_model::Str;
use std::time::Duration;

/// For a pod that no node helps: one node for each of its two groups or for its disagreement with the scheduler,
/// the three that earn a backoff, and some for what restarts forget.
const MAX_FUTILE_NODES: u32 = 8;
/// A large batch of pods holds its launches back for up to this long.
const LONGEST_BATCH: Duration = Duration::from_secs(30);

impl World {
    /// Returns whether only the replacement of a due node justifies it.
    pub fn check_scale_up(&mut self, request: &ScaleUpRequest) -> bool {
        let spec = self.groups[&request.group].spec.clone();
        self.check_limits(request, &spec);
        self.check_gang_scale_up(request);
        let is_for_due_node = self.check_is_needed(request, &spec);
        if !spec.pool.can_run() {
            // A broken group's nodes never turn ready, so it is rightly tried again after each backoff.
            let is_sound = |instance: &CloudInstance| !self.groups[&instance.group].spec.is_broken;
            let pool = self.instances.values().filter(|instance| instance.pool == spec.pool && is_sound(instance));
            if pool.filter(|instance| instance.has_registered).count() as u32 + request.delta > MAX_FUTILE_NODES {
                self.violate(format!(
                    "promise 5: {} is scaled up again and again for a pod it does not help",
                    spec.name
                ));
            }
        }
        is_for_due_node
    }

    /// How many of the pool's pods a new node of the group is expected to take.
    pub fn slots_per_node(&self, spec: &GroupSpec) -> u32 {
        if spec.pool == WorkloadKind::LocalDisk { DISKS_PER_NODE } else { self.slots(spec.pool, spec.cores * 1000) }
    }

    /// Whether the process that makes `request` can know of an instance. It cannot if an earlier leader asked for
    /// it and could not store that, and the provider does not show it yet.
    fn can_know_of(&self, request: &ScaleUpRequest, instance: &CloudInstance) -> bool {
        let visible_for = self.scenario.provider.inventory_lag + LONGEST_VIEW_LAG;
        let has_been_shown =
            instance.milestones.added_to_target.is_some_and(|time| time + visible_for < request.called);
        let Some(origin) = &instance.origin else {
            return has_been_shown || instance.milestones.added_to_target == Some(Duration::ZERO);
        };
        has_been_shown || !self.processes[&origin.process].has_failed_to_store(origin.called)
    }

    /// Whether a launch that an earlier leader could not store has failed, and first showed after `instance` was
    /// asked for. An inventory does not say which call made an instance, so Bellows takes that failure for its own.
    fn may_be_blamed_for_unstored_launch(&self, instance: &CloudInstance) -> bool {
        let Some(origin) = &instance.origin else { return false };
        let visible_for = self.scenario.provider.inventory_lag + LONGEST_VIEW_LAG;
        self.instances_of(&instance.group).any(|other| {
            let is_unstored = other.origin.as_ref().is_some_and(|earlier| {
                earlier.process != origin.process
                    && self.processes[&earlier.process].has_failed_to_store(earlier.called)
            });
            let was_hidden = other.milestones.added_to_target.is_some_and(|time| time + visible_for >= origin.called);
            other.phase == InstancePhase::Failed && is_unstored && was_hidden
        })
    }

    /// Whether Bellows may rightly have given up on an instance that is still part of its group's target size.
    /// It matches instances to launches by their order, so it can be wrong about which one is late.
    fn may_be_given_up(&self, instance: &CloudInstance) -> bool {
        let called = instance.origin.as_ref().map_or(Duration::ZERO, |origin| origin.called);
        let is_old = self.age() - called >= PROVISION_TIMEOUT / 2;
        let group_reported_failure =
            || self.instances_of(&instance.group).any(|other| other.was_unfilled && other.is_failure_reported);
        match instance.phase {
            InstancePhase::Failed => true,
            InstancePhase::NeverRegisters => is_old,
            _ if instance.was_unfilled => is_old || group_reported_failure(),
            _ => false,
        }
    }

    fn check_limits(&mut self, request: &ScaleUpRequest, spec: &GroupSpec) {
        let mut group_size = request.delta;
        let mut cluster_size = request.delta;
        for instance in self.instances.values() {
            if instance.has_ended() || !self.can_know_of(request, instance) {
                continue;
            }
            group_size += u32::from(instance.group == spec.name);
            cluster_size += u32::from(!instance.is_deletion_sent && !self.may_be_given_up(instance));
        }
        let what = format!("scaling {} up by {}", spec.name, request.delta);
        if group_size > spec.max_size {
            self.violate(format!("promise 6: {what} takes it to {group_size}, past its maximum size"));
        } else if self.scenario.max_nodes_total.is_some_and(|limit| cluster_size > limit) {
            self.violate(format!("promise 6: {what} takes the cluster to {cluster_size}, past --max-nodes-total"));
        }
    }

    /// Whether pending pods should wait for this instance. Only pods with local volumes wait for a registered one.
    fn is_upcoming(&self, instance: &CloudInstance) -> bool {
        let is_unusable_yet = match instance.phase {
            InstancePhase::Requested | InstancePhase::Unfilled | InstancePhase::Booting => true,
            InstancePhase::NeverRegisters => true,
            InstancePhase::Starting => instance.pool == WorkloadKind::LocalDisk,
            _ => false,
        };
        is_unusable_yet
            && !instance.is_deletion_sent
            && !self.may_be_given_up(instance)
            && !self.may_be_given_back(instance)
    }

    /// Its group's earlier nodes were too small for the pod, which does not wait for it once another group may suit.
    fn is_trial_node(&self, instance: &CloudInstance) -> bool {
        instance.pool == WorkloadKind::Oversized && self.instances_of(&instance.group).any(|other| other.has_registered)
    }

    /// The last node of the request must have a pod left for it, once the upcoming nodes and its own others are full.
    /// Failing that it must be for a due node, and then the result is true.
    fn check_is_needed(&mut self, request: &ScaleUpRequest, spec: &GroupSpec) -> bool {
        // A new leader resumes such a removal, until it has checked the node.
        let has_unstored_rollback = |instance: &CloudInstance| {
            instance.last_rollback.as_ref().is_some_and(|(process, at)| {
                *process != request.process && self.processes[process].has_failed_to_store(*at)
            })
        };
        // A new leader cannot know whether the last one sent a deletion that it had begun, so it may make up for it.
        let is_known_member = |instance: &&CloudInstance| {
            let may_be_leaving = self.drains.contains_key(&instance.id)
                || instance.has_ended()
                || instance.is_deletion_sent
                || instance.is_deletion_queued
                || has_unstored_rollback(instance)
                || (instance.was_unfilled && self.may_be_given_up(instance));
            !may_be_leaving && self.can_know_of(request, instance)
        };
        let size = self.instances_of(&spec.name).filter(is_known_member).count() as u32;
        if self.scenario.enforces_min_size && size + request.delta <= spec.min_size {
            return false;
        }
        let since = request.called.saturating_sub(LONGEST_VIEW_LAG + self.batch_time(spec.pool));
        let pending = self.workloads[&spec.pool].peak_pending_since(since) + self.interrupted_pods(spec.pool, since);
        let mut is_for_due_node = false;
        let replaceable = self.replaceable_pods(spec, since);

        // Pods with zonal volumes cannot share a node across zones, so each zone is judged by itself.
        let is_zonal = spec.pool == WorkloadKind::Database;
        let zones: Vec<Option<&Str>> = if is_zonal { spec.zones.iter().map(Some).collect() } else { vec![None] };
        for zone in zones {
            let delta = match zone {
                Some(zone) if !request.zones.is_empty() => request.zones.iter().filter(|asked| *asked == zone).count(),
                _ => request.delta as usize,
            };
            // Nodes that the minimum size asks for need no pod.
            let for_min_size = if self.scenario.enforces_min_size { spec.min_size.saturating_sub(size) } else { 0 };
            if delta as u32 <= for_min_size {
                continue;
            }
            let mut upcoming: Vec<&CloudInstance> = self.instances.values().collect();
            upcoming.retain(|instance| {
                instance.pool == spec.pool
                    && zone.is_none_or(|zone| instance.zone == *zone)
                    && self.is_upcoming(instance)
                    && self.can_know_of(request, instance)
                    && !self.may_be_blamed_for_unstored_launch(instance)
                    && (instance.group == spec.name || !self.is_trial_node(instance))
            });
            let (mut dearer_slots, mut other_slots) = (0, (delta as u32 - 1) * self.slots_per_node(spec));
            for group in upcoming.iter().map(|instance| &self.groups[&instance.group].spec) {
                if group.price_per_hour() > spec.price_per_hour() {
                    dearer_slots += self.slots_per_node(group);
                } else {
                    other_slots += self.slots_per_node(group);
                }
            }
            // A pod that moves to save money does not wait for a dearer node.
            if dearer_slots.min(pending) + other_slots < pending + replaceable {
                continue;
            }
            if self.may_replace_due_node(request, &upcoming, since) {
                is_for_due_node = true;
            } else {
                let described: Vec<String> = upcoming.iter().map(|instance| self.describe_upcoming(instance)).collect();
                self.violate(format!(
                    "promise 4: {} is scaled up by {delta} for at most {pending} pending pods and {replaceable} on dearer nodes, with {described:?} upcoming",
                    spec.name
                ));
            }
        }
        is_for_due_node
    }

    fn batch_time(&self, pool: WorkloadKind) -> Duration {
        if pool == WorkloadKind::Burst { LONGEST_BATCH } else { Duration::ZERO }
    }

    fn describe_upcoming(&self, instance: &CloudInstance) -> String {
        let shown_time = self.age().saturating_sub(self.scenario.provider.inventory_lag);
        if instance.origin.as_ref().is_some_and(|origin| origin.has_timed_out) {
            format!("{}, whose call timed out", instance.id)
        } else if !instance.is_in_target_size_at(shown_time) {
            format!("{}, which no inventory shows yet", instance.id)
        } else {
            instance.id.to_string()
        }
    }
}

//! Follows the launches of each all-or-nothing set together, and notes when one of them fails.
//!
//! It removes nothing itself. Plans see the failure, and give the other launches' nodes back through scale-down.

use super::NodeGroupTracker;
use crate::actuation::ActuationEvent;
use bellows_model::{
    AtomicFailure, AtomicLaunch, AtomicMember, AtomicSetId, LaunchId, LaunchState, PodRole, Snapshot, Str, Timestamp,
    elapsed,
};
use bellows_plan::is_startup_taint;
use rustc_hash::{FxHashMap, FxHashSet};
use std::time::Duration;

/// This covers the default times for a node to register and to start. One that is still there afterwards is kept by
/// something, so it becomes an ordinary node, which the set may use again.
const MAX_TIME_TO_GIVE_BACK: Duration = Duration::from_mins(30);

impl NodeGroupTracker {
    /// A later launch for the same set, as after throttling, joins the earlier ones unless those have failed.
    pub(super) fn add_atomic_member(&mut self, set: &AtomicSetId, launch: LaunchId) {
        let member = AtomicMember { launch, node: None };
        let all = &mut self.stored.atomic_launches;
        match all.iter_mut().rfind(|atomic| atomic.set == *set && atomic.failure.is_none()) {
            Some(atomic) => atomic.members.push(member),
            None => all.push(AtomicLaunch { set: set.clone(), members: vec![member], failure: None }),
        }
    }

    pub(super) fn record_atomic_node(&mut self, launch: LaunchId, node: &Str) {
        let members = self.stored.atomic_launches.iter_mut().flat_map(|atomic| &mut atomic.members);
        for member in members.filter(|member| member.launch == launch) {
            member.node = Some(node.clone());
        }
    }

    /// Fails each set that has one of these launches. The caller backs the group or the zone off, which is what keeps
    /// the set from asking for the same nodes again.
    pub(super) fn fail_atomic_launches(&mut self, failed: &[LaunchId], group: &Str, cause: &str, now: Timestamp) {
        let failed: FxHashSet<&LaunchId> = failed.iter().collect();
        for atomic in &mut self.stored.atomic_launches {
            let asked_for = atomic.members.len();
            atomic.members.retain(|member| !failed.contains(&member.launch));
            if atomic.members.len() == asked_for || atomic.failure.is_some() {
                continue;
            }
            atomic.failure = Some(AtomicFailure { at: now, group: group.clone(), cause: cause.into() });
            if !atomic.members.is_empty() {
                let (set, launches) = (atomic.set.clone(), atomic.members.len());
                tracing::warn!(set = ?set.to_string(), ?group, ?cause, launches, "giving back part of a scale-up");
                let (group, cause) = (group.clone(), cause.into());
                self.pending_events.push(ActuationEvent::PartialScaleUp { set, group, cause, launches });
            }
        }
        self.stored.atomic_launches.retain(|atomic| !atomic.members.is_empty());
    }

    /// A node that never starts is of no more use to its set than a launch that failed.
    pub fn fail_atomic_launches_of_node(&mut self, node: &Str, group: &Str, cause: &str, now: Timestamp) {
        let members = self.stored.atomic_launches.iter().flat_map(|atomic| &atomic.members);
        let failed: Vec<LaunchId> =
            members.filter(|member| member.node.as_ref() == Some(node)).map(|member| member.launch).collect();
        self.fail_atomic_launches(&failed, group, cause, now);
    }

    /// After an inventory: forgets the members that have gone, and the sets that need no more attention.
    pub(super) fn update_atomic_launches(&mut self, snapshot: &Snapshot, now: Timestamp) {
        if self.stored.atomic_launches.is_empty() {
            return;
        }
        let launches = self.groups.iter().flatten().flat_map(|group| &group.launches);
        let states: FxHashMap<LaunchId, &LaunchState> = launches.map(|launch| (launch.id, &launch.state)).collect();
        let runs_workload = |node: &Str| snapshot.pods_on(node).iter().any(|pod| pod.shape.role == PodRole::Workload);
        let has_started = |member: &AtomicMember| {
            let node = member.node.as_ref().and_then(|name| snapshot.nodes.get(name));
            node.is_some_and(|node| {
                node.ready && !node.taints.iter().any(|taint| is_startup_taint(taint, &self.options))
            })
        };
        self.stored.atomic_launches.retain_mut(|atomic| {
            let has_failed = atomic.failure.is_some();
            atomic.members.retain_mut(|member| {
                // A launch is opened again if its node is deleted before it turns ready.
                member.node.take_if(|node| !snapshot.nodes.contains_key(node));
                match (&member.node, states.get(&member.launch)) {
                    (Some(node), _) => !(has_failed && runs_workload(node)),
                    (None, None | Some(LaunchState::Failed { .. })) => false,
                    (None, Some(_)) => true,
                }
            });
            match &atomic.failure {
                Some(failure) => !atomic.members.is_empty() && elapsed(failure.at, now) < MAX_TIME_TO_GIVE_BACK,
                None => !atomic.members.iter().all(has_started),
            }
        });
    }
}

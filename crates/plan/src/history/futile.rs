//! Backs off a pod that stays pending though the nodes launched for it have started.
//!
//! A launch counts against a pod only once its node has had the chance to take the pod. One that fails, or whose
//! node never starts, says nothing about the pod.

use super::{StartedLaunch, StartupTimeout};
use crate::lifecycle::{NodePhase, NodeState};
use crate::{BackoffPolicy, ExponentialBackoff, NodeGroupsState, PodOverride};
use bellows_model::{Launch, LaunchId, ObjectKey, PodRole, SimulatedOwner, Snapshot, Str, Timestamp, after, keys};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

/// A pod is backed off at this failure score: after two nodes that stayed empty, or six that other pods filled.
const SCORE_LIMIT: u32 = 6;
/// A node that started and stayed empty is strong evidence that the scheduler will not put the pod on such a node.
const SCORE_OF_EMPTY_NODE: u32 = 3;
/// A node that other pods filled is weak evidence, since the pod may only have lost the race for it.
const SCORE_OF_FILLED_NODE: u32 = 1;
/// The backoff stops doubling at this multiple of the first, 16 hours by default, so a pod is still tried daily.
const MAX_BACKOFF_FACTOR: u32 = 32;
/// The first backoff of a stored entry that does not give its end. It is part of the stored format.
const IMPLIED_FIRST_BACKOFF: Duration = Duration::from_mins(30);

pub(super) fn backoff_policy(first_backoff: Duration) -> BackoffPolicy {
    BackoffPolicy {
        initial: first_backoff,
        max: first_backoff.saturating_mul(MAX_BACKOFF_FACTOR),
        // The entry ends with the pod's wait, and until then nothing has changed for the better.
        reset_after: Duration::MAX,
    }
}

/// How far the latest launch for a pod has come.
#[derive(Clone, Debug, PartialEq)]
enum Progress {
    /// No node has had the chance to take the pod yet.
    InFlight {
        launch: LaunchId,
        /// Its instance, once that is known.
        instance: Option<Str>,
        /// No node that registered before this can be the launch's.
        planned_at: Timestamp,
    },
    /// Its node has started, so another launch for the same pod is evidence against the pod.
    Started,
    /// It brought no node, or there has been no launch.
    Failed,
}

/// The launches for one pod.
///
/// Invariant: `backoff` is set if `failure_score` has ever reached the limit, and applies only while it is there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredAttempts", into = "StoredAttempts")]
struct Attempts {
    uid: Str,
    /// Launches that have not failed.
    count: u32,
    failure_score: u32,
    /// The group of the latest launch.
    group: Str,
    launched_at: Timestamp,
    progress: Progress,
    backoff: Option<ExponentialBackoff>,
}

/// By pod. Invariant: each pod was pending in the latest round.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct FutileScaleUpBackoff(BTreeMap<ObjectKey, Attempts>);

impl Attempts {
    fn none(uid: Str) -> Self {
        Self {
            uid,
            count: 0,
            failure_score: 0,
            group: Str::default(),
            launched_at: Timestamp::default(),
            progress: Progress::Failed,
            backoff: None,
        }
    }

    /// Takes the latest launch back, with any backoff that began with it, so that the pod gets another.
    fn discount_launch(&mut self) {
        self.progress = Progress::Failed;
        self.count = self.count.saturating_sub(1);
        self.failure_score = self.failure_score.min(SCORE_LIMIT - 1);
    }

    fn backed_off_until(&self, now: Timestamp) -> Option<Timestamp> {
        let backoff = self.backoff.as_ref()?;
        (self.failure_score >= SCORE_LIMIT && backoff.is_active(now)).then(|| backoff.until())
    }
}

impl FutileScaleUpBackoff {
    /// Before a plan: forgets pods that are no longer pending, and takes back launches that failed or were refused.
    pub fn observe_launches(&mut self, snapshot: &Snapshot, groups: &NodeGroupsState) {
        self.0.retain(|key, attempts| pending_uid(key, snapshot).as_ref() == Some(&attempts.uid));
        let listed: FxHashMap<LaunchId, &Launch> = groups.launches.iter().map(|launch| (launch.id, launch)).collect();
        let with_backed_off_zone = groups.groups.iter().filter(|group| !group.closed_zones.is_empty());
        let backed_off: FxHashSet<&Str> =
            with_backed_off_zone.map(|group| &group.name).chain(groups.backed_off.keys()).collect();

        for attempts in self.0.values_mut() {
            let Progress::InFlight { launch, instance, .. } = &mut attempts.progress else { continue };
            match listed.get(launch) {
                Some(launch) if launch.is_upcoming() => instance.clone_from(&launch.instance),
                Some(_) => attempts.discount_launch(),
                // A refused launch is dropped at once, and leaves only the backoff of its group or zone.
                None if instance.is_none() && backed_off.contains(&attempts.group) => attempts.discount_launch(),
                None => {}
            }
        }
        self.discount_partial_launches(snapshot, groups);
    }

    /// A gang or a request cannot use its nodes unless it gets them all, so a launch that fell short says nothing about it.
    fn discount_partial_launches(&mut self, snapshot: &Snapshot, groups: &NodeGroupsState) {
        let failures =
            groups.atomic_launches.iter().filter_map(|atomic| Some((&atomic.set, atomic.failure.as_ref()?.at)));
        let failed_at: FxHashMap<_, _> = failures.collect();
        if failed_at.is_empty() {
            return;
        }
        for (key, attempts) in self.0.iter_mut().filter(|(_, attempts)| attempts.progress != Progress::Failed) {
            let set = match SimulatedOwner::of(key) {
                Some(owner) => Some(owner.atomic_set()),
                None => snapshot.unbound_pods.get(key).and_then(|pod| pod.pod_group_id()),
            };
            if set.and_then(|set| failed_at.get(&set).copied()).is_some_and(|at| attempts.launched_at < at) {
                attempts.discount_launch();
            }
        }
    }

    /// After a plan: forgets the simulated pods that are not among those which it left without room on a ready node.
    pub fn observe_simulated_pods(&mut self, pending: &FxHashSet<ObjectKey>) {
        self.0.retain(|key, _| SimulatedOwner::of(key).is_none() || pending.contains(key));
    }

    /// After a plan: follows each launch that is no longer listed to its instance, until that has started or failed.
    pub fn observe_nodes(&mut self, states: &[NodeState], groups: &NodeGroupsState, timeouts: &[StartupTimeout]) {
        if self.0.is_empty() {
            return;
        }
        let listed: FxHashSet<LaunchId> = groups.launches.iter().map(|launch| launch.id).collect();
        let instances = Instances::new(states, groups);
        let timed_out: FxHashSet<&Str> = timeouts.iter().map(|timeout| &timeout.node).collect();

        for attempts in self.0.values_mut() {
            let Progress::InFlight { launch, instance, planned_at } = &mut attempts.progress else { continue };
            if listed.contains(launch) {
                continue;
            }
            if instance.is_none() {
                // It came and went between two rounds, so the group's newest instance stands in for its own.
                *instance = instances.newest_since(&attempts.group, *planned_at).cloned();
            }
            let Some(state) = instance.as_ref().and_then(|id| instances.by_id.get(&(&attempts.group, id))) else {
                attempts.discount_launch();
                continue;
            };
            match (state.phase, &state.node) {
                (NodePhase::Launched | NodePhase::Registered, _) => {}
                (_, Some(node)) if !timed_out.contains(&node.name) => attempts.progress = Progress::Started,
                _ => attempts.discount_launch(),
            }
        }
    }

    pub fn record_launches(
        &mut self,
        launches: &[StartedLaunch],
        snapshot: &Snapshot,
        planned_at: Timestamp,
        now: Timestamp,
        first_backoff: Duration,
    ) {
        let policy = backoff_policy(first_backoff);
        let newest_in_use = newest_node_in_use(snapshot);
        for started in launches {
            for key in &started.pods {
                let Some(uid) = pending_uid(key, snapshot) else { continue };
                let attempts = self.0.entry(key.clone()).or_insert_with(|| Attempts::none(uid));
                let score = match attempts.progress {
                    // A later plan gave the pod's place to another pod, so the earlier node has not failed it.
                    Progress::InFlight { .. } => continue,
                    Progress::Failed => 0,
                    Progress::Started if is_created_since(newest_in_use, attempts.launched_at) => SCORE_OF_FILLED_NODE,
                    Progress::Started => SCORE_OF_EMPTY_NODE,
                };
                attempts.failure_score = attempts.failure_score.saturating_add(score);
                if attempts.failure_score >= SCORE_LIMIT {
                    let previous = attempts.backoff.as_ref();
                    attempts.backoff = Some(ExponentialBackoff::after_failure(previous, &policy, "", now));
                }
                attempts.count = attempts.count.saturating_add(1);
                attempts.group = started.group.clone();
                attempts.launched_at = now;
                attempts.progress = Progress::InFlight { launch: started.launch, instance: None, planned_at };
            }
        }
    }

    pub fn overrides(&self, now: Timestamp) -> impl Iterator<Item = (ObjectKey, PodOverride)> {
        self.0.iter().filter_map(move |(pod, attempts)| {
            let until = attempts.backed_off_until(now)?.strftime("%FT%TZ");
            let why = format!(
                "{} nodes were added for it and none took it, the last in group {}; no more until {until}",
                attempts.count, attempts.group
            );
            Some((pod.clone(), PodOverride::NoMoreNodes(why)))
        })
    }

    /// At most `most` pods, those with the highest scores. A pod with no score is the usual case, and a burst has
    /// thousands, so those are left out.
    pub fn worst(&self, most: usize) -> Self {
        let mut scored: Vec<_> = self.0.iter().filter(|(_, attempts)| attempts.failure_score > 0).collect();
        scored.sort_by_key(|(_, attempts)| Reverse(attempts.failure_score));
        Self(scored.into_iter().take(most).map(|(pod, attempts)| (pod.clone(), attempts.clone())).collect())
    }

    pub fn pod_count(&self) -> usize {
        self.0.len()
    }
}

/// `None` for a pod that is bound or gone. A simulated pod has the uid of the object that it stands for.
fn pending_uid(pod: &ObjectKey, snapshot: &Snapshot) -> Option<Str> {
    match SimulatedOwner::of(pod) {
        Some(owner) => owner.uid(snapshot).cloned(),
        None => snapshot.unbound_pods.get(pod).map(|pod| pod.uid.clone()),
    }
}

/// One round's instances, indexed for following launches.
struct Instances<'a> {
    /// By group and instance id.
    by_id: FxHashMap<(&'a Str, &'a Str), &'a NodeState>,
    /// By group, among the instances that no listed launch has.
    newest: FxHashMap<&'a Str, NewestInstance<'a>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct NewestInstance<'a> {
    /// The latest possible time if its Node is not in the snapshot yet.
    registered_at: Option<Timestamp>,
    id: &'a Str,
}

impl<'a> Instances<'a> {
    fn new(states: &'a [NodeState], groups: &NodeGroupsState) -> Self {
        let of_listed: FxHashSet<&Str> = groups.launches.iter().filter_map(|launch| launch.instance.as_ref()).collect();
        let mut instances = Self { by_id: FxHashMap::default(), newest: FxHashMap::default() };
        for state in states {
            let Some(group) = &state.group else { continue };
            let Some(instance) = &state.instance else { continue };
            instances.by_id.insert((group, &instance.id), state);
            let registered_at = match &state.node {
                Some(node) => node.created,
                None if state.phase == NodePhase::Launched && !of_listed.contains(&instance.id) => Some(Timestamp::MAX),
                None => continue,
            };
            let candidate = NewestInstance { registered_at, id: &instance.id };
            let newest = instances.newest.entry(group).or_insert(candidate);
            *newest = candidate.max(*newest);
        }
        instances
    }

    fn newest_since(&self, group: &Str, since: Timestamp) -> Option<&'a Str> {
        let newest = self.newest.get(group)?;
        is_created_since(newest.registered_at, since).then_some(newest.id)
    }
}

/// The creation time of the newest node that runs a workload and is not being removed.
fn newest_node_in_use(snapshot: &Snapshot) -> Option<Timestamp> {
    let runs_workload = |name: &Str| snapshot.pods_on(name).iter().any(|pod| pod.shape.role == PodRole::Workload);
    let staying = snapshot.nodes.values().filter(|node| !node.has_taint(keys::DELETION_TAINT));
    staying.filter(|node| runs_workload(&node.name)).filter_map(|node| node.created).max()
}

/// Compares whole seconds, since Kubernetes rounds creation times down to those.
fn is_created_since(created: Option<Timestamp>, since: Timestamp) -> bool {
    created.is_some_and(|created| created.as_second() >= since.as_second())
}

/// [`Attempts`] in the stored format `bellows.v1`.
#[derive(Serialize, Deserialize)]
struct StoredAttempts {
    uid: Str,
    count: u32,
    #[serde(rename = "misses")]
    failure_score: u32,
    /// Empty if the latest launch failed.
    group: Str,
    at: Timestamp,
    #[serde(rename = "pauses")]
    backoffs: u32,
    /// The end of the backoff, unless `at` and `backoffs` imply it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    until: Option<Timestamp>,
    /// The latest launch, while it is in flight.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    launch: Option<LaunchId>,
}

fn implied_backoff_end(launched_at: Timestamp, backoffs: u32) -> Timestamp {
    let factor = 2u32.saturating_pow(backoffs.saturating_sub(1)).min(MAX_BACKOFF_FACTOR);
    after(launched_at, IMPLIED_FIRST_BACKOFF * factor)
}

impl From<StoredAttempts> for Attempts {
    fn from(stored: StoredAttempts) -> Self {
        let progress = match stored.launch {
            Some(launch) => Progress::InFlight { launch, instance: None, planned_at: stored.at },
            None if stored.group.is_empty() => Progress::Failed,
            None => Progress::Started,
        };
        let until = stored.until.unwrap_or(implied_backoff_end(stored.at, stored.backoffs));
        Self {
            uid: stored.uid,
            count: stored.count,
            failure_score: stored.failure_score,
            group: stored.group,
            launched_at: stored.at,
            progress,
            backoff: (stored.backoffs > 0).then(|| ExponentialBackoff::resumed(stored.backoffs, until)),
        }
    }
}

impl From<Attempts> for StoredAttempts {
    fn from(attempts: Attempts) -> Self {
        let backoffs = attempts.backoff.as_ref().map_or(0, ExponentialBackoff::failures);
        let implied_end = implied_backoff_end(attempts.launched_at, backoffs);
        Self {
            uid: attempts.uid,
            count: attempts.count,
            failure_score: attempts.failure_score,
            group: if attempts.progress == Progress::Failed { Str::default() } else { attempts.group },
            at: attempts.launched_at,
            backoffs,
            until: attempts.backoff.map(|backoff| backoff.until()).filter(|until| *until != implied_end),
            launch: match attempts.progress {
                Progress::InFlight { launch, .. } => Some(launch),
                Progress::Started | Progress::Failed => None,
            },
        }
    }
}

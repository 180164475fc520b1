//! One step of consolidation or maintenance, from its start until its real saving is known: launch, wait, drain, compare.
//!
//! It removes no node itself. Once its new nodes are ready, plans put the old ones in their scale-down, where each is
//! simulated afresh and admitted like any other.

use super::{DisruptionPolicy, is_serving};
use crate::{NodeGroupsState, NodeRequest, PlannedReplacement, Removal, StartedReplacement};
use bellows_model::text::duration;
use bellows_model::{
    DisruptionReason, LaunchId, LaunchState, ObjectKey, PodRole, ReplacementId, ReplacementPhase, ReplacementStatus,
    Snapshot, Str, Timestamp, elapsed, total_price,
};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::time::Duration;

/// A StatefulSet creates a pod only once the old one has gone, and a node may be launched for it after that.
const MIN_SETTLING_TIME: Duration = Duration::from_secs(10);
/// Pods that are still pending after this long are not waiting for a launch.
const MAX_SETTLING_TIME: Duration = Duration::from_mins(5);

/// A replacement that is under way. A drain that needs no new node is one too, so that its saving is checked alike.
/// Its serde names are a stored format, from which a new leader resumes it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ActiveReplacement {
    pub id: ReplacementId,
    pub reason: DisruptionReason,
    /// For a step of maintenance: the group of its old node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) group: Option<Str>,
    phase: ReplacementPhase,
    /// When it entered this phase.
    since: Timestamp,
    /// Those that have still to go, in the order in which to drain them.
    old_nodes: Vec<OldNode>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    new_nodes: Vec<NewNode>,
    /// Those whose pods it evicts.
    workloads: BTreeSet<ObjectKey>,
    planned_saving: f64,
    /// The price of the old nodes that have gone, less that of the nodes that it has led to.
    real_saving: f64,
    /// Whether it has cost anything: an eviction or a new node.
    has_had_effect: bool,
    /// Why a part of it was given up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    setback: Option<String>,
    /// Since when none of its old nodes has been draining or queued for that.
    #[serde(skip)]
    stalled_since: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct OldNode {
    name: Str,
    price: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct NewNode {
    #[serde(flatten)]
    request: NodeRequest,
    price: f64,
    /// The CSI drivers that it has to run before anything is evicted.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    drivers: BTreeSet<Str>,
    /// Its group's, when it was asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    revision: Option<Str>,
    /// `None` until the launch has been numbered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    launch: Option<LaunchId>,
    /// Set once it has registered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    name: Option<Str>,
    #[serde(default)]
    is_ready: bool,
}

/// A node that was launched as a replacement and has registered. Its serde names are a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReplacementNode {
    pub launch: LaunchId,
    pub name: Str,
    pub registered: Timestamp,
}

/// What a trustworthy plan, and the cloud just after it, say of the replacements.
pub struct ReplacementObservation<'a> {
    pub snapshot: &'a Snapshot,
    pub groups: &'a NodeGroupsState,
    /// `groups` knows of every launch up to this one.
    pub last_launch: LaunchId,
    pub replacement_nodes: &'a [ReplacementNode],
    /// Those of the new nodes that the plan found ready and lacking nothing that their group promises.
    pub initialized: &'a BTreeSet<Str>,
    /// The nodes that are under disruption, or only wait for their turn.
    pub progressing: &'a BTreeSet<Str>,
}

/// How a replacement has ended.
#[derive(Clone, Debug, PartialEq)]
pub struct ReplacementResult {
    pub id: ReplacementId,
    pub reason: DisruptionReason,
    pub planned_saving: f64,
    pub real_saving: f64,
    pub outcome: ReplacementOutcome,
    /// Why a part of it was given up.
    pub setback: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplacementOutcome {
    /// It saved at least half of what was planned. A step of maintenance has removed its node, whatever that saved.
    Saved,
    /// It evicted pods or launched nodes, and saved less than that.
    Missed,
    /// It ended before it had evicted a pod or got a node.
    Cancelled,
}

impl ActiveReplacement {
    pub(super) fn start(
        id: ReplacementId,
        step: &PlannedReplacement,
        groups: &NodeGroupsState,
        now: Timestamp,
    ) -> Self {
        let new_nodes = step.launches.iter().map(|launch| NewNode {
            request: launch.request.clone(),
            price: groups.price_of(&launch.request.group).unwrap_or(0.0),
            drivers: launch.drivers.clone(),
            revision: groups.revision_of(&launch.request.group).cloned(),
            launch: None,
            name: None,
            is_ready: false,
        });
        Self {
            reason: step.reason,
            group: step.removals.first().filter(|_| step.reason.is_maintenance()).map(|old| old.group.clone()),
            phase: if step.launches.is_empty() { ReplacementPhase::Draining } else { ReplacementPhase::Launching },
            new_nodes: new_nodes.collect(),
            planned_saving: step.saves_per_hour,
            ..Self::without_launches(id, &step.removals, groups, now)
        }
    }

    pub(super) fn without_launches(
        id: ReplacementId,
        removals: &[Removal],
        groups: &NodeGroupsState,
        now: Timestamp,
    ) -> Self {
        let old_node = |removal: &Removal| OldNode {
            name: removal.node.clone(),
            price: groups.price_of(&removal.group).unwrap_or(0.0),
        };
        let old_nodes: Vec<OldNode> = removals.iter().map(old_node).collect();
        Self {
            id,
            reason: DisruptionReason::Underutilized,
            group: None,
            phase: ReplacementPhase::Draining,
            since: now,
            planned_saving: total_price(old_nodes.iter().map(|node| node.price)),
            old_nodes,
            new_nodes: Vec::new(),
            workloads: removals.iter().flat_map(|removal| &removal.workloads).cloned().collect(),
            real_saving: 0.0,
            has_had_effect: false,
            setback: None,
            stalled_since: None,
        }
    }

    pub fn phase(&self) -> ReplacementPhase {
        self.phase
    }

    pub fn launches_nodes(&self) -> bool {
        !self.new_nodes.is_empty()
    }

    /// Whether plans know of it. A drain that consolidation starts without a launch is only in their scale-down.
    pub fn is_planned_as_step(&self) -> bool {
        self.launches_nodes() || self.reason.is_maintenance()
    }

    /// Whether it has launched a node from this revision of its old node's own group.
    pub(super) fn tests_revision(&self, revision: &Str) -> bool {
        let mut nodes = self.new_nodes.iter();
        nodes.any(|node| Some(&node.request.group) == self.group.as_ref() && node.revision.as_ref() == Some(revision))
    }

    /// The group, revision and name of each of its new nodes that has registered.
    pub(super) fn registered_nodes(&self) -> impl Iterator<Item = (&Str, &Str, &Str)> {
        self.new_nodes
            .iter()
            .filter_map(|node| Some((&node.request.group, node.revision.as_ref()?, node.name.as_ref()?)))
    }

    pub(super) fn setback(&self) -> Option<&str> {
        self.setback.as_deref()
    }

    pub(super) fn old_nodes(&self) -> impl Iterator<Item = &Str> {
        self.old_nodes.iter().map(|old| &old.name)
    }

    /// A new node that has pods, of which none is ready. A node with a broken network or runtime can be Ready itself.
    pub(super) fn node_without_ready_pods(&self, snapshot: &Snapshot) -> Option<&Str> {
        let mut names = self.new_nodes.iter().filter_map(|node| node.name.as_ref());
        names.find(|name| {
            let mut pods = snapshot.pods_on(name).iter().filter(|pod| pod.shape.role == PodRole::Workload).peekable();
            self.reason == DisruptionReason::Drifted && pods.peek().is_some() && !pods.any(|pod| is_serving(pod))
        })
    }

    pub(super) fn has_ready_pod_on_new_node(&self, snapshot: &Snapshot) -> bool {
        let mut pods = self.registered_nodes().flat_map(|(_, _, name)| snapshot.pods_on(name));
        pods.any(|pod| pod.shape.role == PodRole::Workload && is_serving(pod))
    }

    pub fn requests(&self) -> Vec<NodeRequest> {
        self.new_nodes.iter().map(|node| node.request.clone()).collect()
    }

    /// Whether its launches have yet to be numbered.
    pub(super) fn awaits_launch_ids(&self) -> bool {
        self.phase == ReplacementPhase::Launching && self.new_nodes.iter().any(|node| node.launch.is_none())
    }

    pub(super) fn awaits(&self, launch: LaunchId) -> bool {
        self.phase == ReplacementPhase::Launching && self.new_nodes.iter().any(|node| node.launch == Some(launch))
    }

    pub(super) fn removes(&self, node: &str) -> bool {
        self.old_nodes.iter().any(|old| old.name == node)
    }

    /// One for each of [`Self::requests`].
    pub(super) fn record_launches(&mut self, launches: &[LaunchId]) {
        for (node, &launch) in self.new_nodes.iter_mut().zip(launches) {
            node.launch = Some(launch);
        }
    }

    pub(super) fn record_eviction(&mut self) {
        self.has_had_effect = true;
    }

    /// `cause` is `None` if the node was deleted.
    pub(super) fn record_disruption_end(&mut self, node: &str, cause: Option<&str>) {
        let Some(position) = self.old_nodes.iter().position(|old| old.name == node) else { return };
        let old = self.old_nodes.remove(position);
        match cause {
            None => self.real_saving += old.price,
            Some(cause) => self.setback = Some(format!("node {node} was not removed: {cause}")),
        }
    }

    /// Returns whether the workload is one of its own.
    pub(super) fn record_node_launched_for(&mut self, workload: &ObjectKey, price: f64) -> bool {
        let is_own = !self.reason.is_maintenance() && self.has_had_effect && self.workloads.contains(workload);
        if is_own {
            self.real_saving -= price;
            self.setback = Some(format!("a node had to be launched for workload {workload}"));
        }
        is_own
    }

    /// Leaves the old nodes that are left where they are. New nodes that came are then like any other.
    pub(super) fn give_up(&mut self, cause: String, now: Timestamp) {
        self.old_nodes.clear();
        self.setback = Some(cause);
        self.enter(ReplacementPhase::Settling, now);
    }

    fn enter(&mut self, phase: ReplacementPhase, now: Timestamp) {
        self.phase = phase;
        self.since = now;
    }

    /// Moves on as far as the observation allows. Returns the group whose launch has failed, if one has.
    pub(super) fn advance(
        &mut self,
        observation: &ReplacementObservation,
        policy: &DisruptionPolicy,
        now: Timestamp,
    ) -> Option<Str> {
        match self.phase {
            ReplacementPhase::Launching => return self.follow_launches(observation, policy, now),
            ReplacementPhase::Draining => self.follow_drains(observation, policy, now),
            ReplacementPhase::Settling => {}
        }
        None
    }

    fn follow_launches(
        &mut self,
        observation: &ReplacementObservation,
        policy: &DisruptionPolicy,
        now: Timestamp,
    ) -> Option<Str> {
        let mut failure = None;
        let mut prices_of_booting = Vec::new();
        for node in &mut self.new_nodes {
            let had_registered = node.name.is_some();
            if let Err(cause) = node.follow(observation, policy, now) {
                failure = Some((node.request.group.clone(), cause));
            } else if node.name.is_none() {
                prices_of_booting.push(node.price);
            }
            if node.name.is_some() && !had_registered {
                self.real_saving -= node.price;
                self.has_had_effect = true;
            }
        }
        if let Some((group, cause)) = failure {
            // The other launches go on, and will be paid for.
            self.has_had_effect |= !prices_of_booting.is_empty();
            self.real_saving -= total_price(prices_of_booting);
            self.give_up(format!("a launch in group {group} failed: {cause}"), now);
            return Some(group);
        }
        if self.new_nodes.iter().all(|node| node.is_ready) {
            self.enter(ReplacementPhase::Draining, now);
        }
        None
    }

    fn follow_drains(&mut self, observation: &ReplacementObservation, policy: &DisruptionPolicy, now: Timestamp) {
        if self.old_nodes.is_empty() {
            return self.enter(ReplacementPhase::Settling, now);
        }
        if self.old_nodes.iter().any(|old| observation.progressing.contains(&old.name)) {
            self.stalled_since = None;
            return;
        }
        if elapsed(*self.stalled_since.get_or_insert(now), now) >= policy.max_wait_for_capacity().0 {
            self.give_up(format!("node {} can no longer be drained", self.old_nodes[0].name), now);
        }
    }

    /// `None` until its evicted pods have been bound, or have had their time.
    pub(super) fn result(&self, snapshot: &Snapshot, now: Timestamp) -> Option<ReplacementResult> {
        let settled_for = elapsed(self.since, now);
        let mut pending = snapshot.unbound_pods.values().filter(|pod| pod.awaits_binding());
        let has_pods_settled = !pending.any(|pod| self.workloads.contains(&pod.workload()))
            && self.node_without_ready_pods(snapshot).is_none();
        let is_settled = self.phase == ReplacementPhase::Settling
            && (!self.has_had_effect
                || settled_for >= MAX_SETTLING_TIME
                || (settled_for >= MIN_SETTLING_TIME && has_pods_settled));
        if !is_settled {
            return None;
        }
        let idle_node = self.node_without_ready_pods(snapshot);
        let setback =
            self.setback.clone().or(idle_node.map(|node| format!("no pod has turned ready on its new node {node}")));
        let real_saving = total_price([self.real_saving]);
        let shortfall = self.planned_saving - real_saving;
        // A return to a preferred group may have a planned saving below zero.
        let has_saved_enough = !self.reason.is_maintenance() && shortfall < self.planned_saving.abs() / 2.0;
        let outcome =
            if setback.is_none() || has_saved_enough { ReplacementOutcome::Saved } else { ReplacementOutcome::Missed };
        let is_cancelled = setback.is_some() && !self.has_had_effect && real_saving == 0.0;
        Some(ReplacementResult {
            id: self.id,
            reason: self.reason,
            planned_saving: self.planned_saving,
            real_saving,
            outcome: if is_cancelled { ReplacementOutcome::Cancelled } else { outcome },
            setback,
        })
    }

    /// `None` once, or if, there is nothing in it for a plan to count.
    pub(super) fn for_planning(&self) -> Option<StartedReplacement> {
        (self.is_planned_as_step() && !self.old_nodes.is_empty()).then(|| StartedReplacement {
            id: self.id,
            reason: self.reason,
            remove: self.old_nodes.iter().map(|old| old.name.clone()).collect(),
            awaited: self.new_nodes.iter().filter(|node| !node.is_ready).map(|node| node.request.clone()).collect(),
            registered: self.new_nodes.iter().filter_map(|node| node.name.clone()).collect(),
        })
    }

    pub fn status(&self) -> ReplacementStatus {
        ReplacementStatus {
            id: self.id,
            reason: self.reason,
            phase: self.phase,
            since: self.since,
            remove: self.old_nodes.iter().map(|old| old.name.clone()).collect(),
            launched: self.new_nodes.iter().map(|node| node.request.group.clone()).collect(),
            saves_per_hour: self.planned_saving,
        }
    }
}

impl NewNode {
    /// `Err` says why it will not become ready.
    fn follow(
        &mut self,
        observation: &ReplacementObservation,
        policy: &DisruptionPolicy,
        now: Timestamp,
    ) -> Result<(), String> {
        let Some(id) = self.launch.filter(|id| *id <= observation.last_launch) else { return Ok(()) };
        let Some(registered) = observation.replacement_nodes.iter().find(|node| node.launch == id) else {
            return match observation.groups.launches.iter().find(|launch| launch.id == id).map(|launch| &launch.state) {
                Some(LaunchState::Failed { cause, .. }) => Err(cause.to_string()),
                Some(_) => Ok(()),
                None => {
                    let backoff = observation.groups.backed_off.get(&self.request.group);
                    Err(backoff.cloned().unwrap_or("the cloud gave it no instance".into()))
                }
            };
        };
        let name = self.name.insert(registered.name.clone());
        let csi_node = observation.snapshot.csi_nodes.get(name);
        let missing_driver = self.drivers.iter().find(|driver| csi_node.is_none_or(|csi| csi.driver(driver).is_none()));
        self.is_ready = observation.initialized.contains(name) && missing_driver.is_none();

        let group = observation.groups.groups.iter().find(|group| group.name == self.request.group);
        let limit = group.and_then(|group| group.options.max_startup_time);
        let limit = limit.unwrap_or(policy.options.max_node_startup_time);
        if self.is_ready || elapsed(registered.registered, now) < limit {
            return Ok(());
        }
        let lack = missing_driver.map_or("was not ready".into(), |driver| format!("did not run CSI driver {driver}"));
        Err(format!("node {name} {lack} after {}", duration(limit)))
    }
}

//! Follows the recorded nodes: their groups, how long they took to boot and ran, and how they ended.

use super::{Event, History};
use crate::ledger::{NodeLife, Span};
use bellows_model::{
    InstanceState, Inventory, Kind, Node, NodeGroup, NodesByInstance, Object, ObjectChange, PodRole, Snapshot, Str,
    Taint, Timestamp, elapsed, keys,
};
use bellows_plan::{Options, is_ready};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

/// How often a shadow reads the cloud while pods wait or nodes change, which is when autoscalers act.
const SHADOW_READ_INTERVAL: Duration = Duration::from_secs(2);

/// Why a pod on a node may have ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NodeFate {
    /// Nothing was the matter with the node.
    Running,
    /// An autoscaler had tainted it for deletion.
    Drained,
    /// It was not ready, or had gone. Or it is in no group, and so goes in a replay too.
    Lost,
}

struct TrackedNode {
    node: Node,
    group: Option<Str>,
    launched: Timestamp,
    /// Since when the cloud has not listed it as running. A Node can outlast its instance by minutes.
    terminated: Option<Timestamp>,
    first_ready: Option<Timestamp>,
}

impl TrackedNode {
    fn is_drained_from_group(&self) -> bool {
        self.group.is_some() && self.node.has_taint(keys::DELETION_TAINT)
    }

    /// `None` if the change is part of the node's start or removal, or is none that people make.
    fn edit_to(&self, after: &Node) -> Option<Event> {
        let before = &self.node;
        let is_drained = before.has_taint(keys::DELETION_TAINT) || after.has_taint(keys::DELETION_TAINT);
        let switches = |node: &Node| (node.scale_down_disabled, node.do_not_disrupt, node.cordoned);
        let has_same_taints = before
            .taints
            .iter()
            .filter(|taint| is_users_taint(taint))
            .eq(after.taints.iter().filter(|taint| is_users_taint(taint)));
        let is_same = switches(before) == switches(after) && before.labels == after.labels && has_same_taints;
        if is_same || is_drained || self.first_ready.is_none() {
            return None;
        }
        Some(Event::NodeEdited {
            group: self.group.clone()?,
            before: Box::new(before.clone()),
            after: Box::new(after.clone()),
        })
    }
}

/// Whether neither Kubernetes nor an autoscaler sets this taint.
pub(crate) fn is_users_taint(taint: &Taint) -> bool {
    !taint.key.starts_with("node.kubernetes.io/")
        && taint.key != keys::DELETION_TAINT
        && taint.key != keys::CANDIDATE_TAINT
}

#[derive(Default)]
struct TrackedGroup {
    /// By instance: when the cloud first listed it.
    listed_at: FxHashMap<Str, Timestamp>,
    /// The instances whose nodes have been ready.
    booted: FxHashSet<Str>,
    /// When each unit of the target size that has not booted was asked for, oldest first.
    requests: VecDeque<Timestamp>,
}

pub(super) struct NodeReader {
    start: Timestamp,
    nodes: BTreeMap<Str, TrackedNode>,
    groups: BTreeMap<Str, TrackedGroup>,
    /// Every node that has been in a group, whether it still exists or not.
    grouped: BTreeSet<Str>,
    just_removed: BTreeSet<Str>,
    /// For the startup taints that every cluster has.
    options: Options,
}

impl NodeReader {
    pub fn start(at: Timestamp, snapshot: &Snapshot, inventory: &Inventory, history: &mut History) -> Self {
        let mut reader = Self {
            start: at,
            nodes: BTreeMap::new(),
            groups: BTreeMap::new(),
            grouped: BTreeSet::new(),
            just_removed: BTreeSet::new(),
            options: Options::default(),
        };
        for node in snapshot.nodes.values() {
            reader.update(at, node);
        }
        reader.join(at, snapshot, inventory, history);
        reader
    }

    pub fn ready_since(&self, node: &Str) -> Option<Timestamp> {
        self.nodes.get(node)?.first_ready
    }

    pub fn fate_of(&self, node: &Str) -> NodeFate {
        match self.nodes.get(node) {
            Some(tracked) if tracked.is_drained_from_group() => NodeFate::Drained,
            Some(tracked) if tracked.node.ready && !tracked.node.has_taint(keys::DELETION_TAINT) => NodeFate::Running,
            None if self.just_removed.contains(node) => NodeFate::Drained,
            _ => NodeFate::Lost,
        }
    }

    /// The groups' nodes that the autoscaler removed in the latest frame.
    pub fn just_removed(&self) -> &BTreeSet<Str> {
        &self.just_removed
    }

    /// `before` does not have the changes yet. Returns whether any was to a node.
    pub fn note(
        &mut self,
        at: Timestamp,
        changes: &[ObjectChange],
        before: &Snapshot,
        events: &mut Vec<(Timestamp, Event)>,
        history: &mut History,
    ) -> bool {
        self.just_removed.clear();
        let mut has_changed = false;
        for change in changes {
            if let ObjectChange::Applied(object) = change
                && let Object::Node(node) = &**object
            {
                let edit = self.nodes.get(&node.name).and_then(|tracked| tracked.edit_to(node));
                events.extend(edit.map(|edit| (at, edit)));
                self.update(at, node);
                has_changed = true;
            } else if let ObjectChange::Removed(Kind::Node, key) = change
                && let Some(tracked) = self.nodes.remove(&key.name)
            {
                let had_workloads = before.pods_on(&key.name).iter().any(|pod| pod.shape.role == PodRole::Workload);
                if tracked.is_drained_from_group() {
                    self.just_removed.insert(key.name.clone());
                } else if let Some(group) = tracked.group.clone()
                    && (had_workloads || tracked.node.cordoned)
                {
                    let lost_at = tracked.terminated.unwrap_or(at);
                    events.push((lost_at, Event::NodeLost { group, node: Box::new(tracked.node.clone()) }));
                }
                end_life(at, tracked, history);
            }
        }
        has_changed
    }

    fn update(&mut self, at: Timestamp, node: &Node) {
        let tracked = self.nodes.entry(node.name.clone()).or_insert_with(|| TrackedNode {
            node: Node::default(),
            group: None,
            launched: at,
            terminated: None,
            first_ready: None,
        });
        tracked.node = node.clone();
        if is_ready(node, &self.options) || node.has_turned_unready {
            tracked.first_ready.get_or_insert(at);
        }
    }

    /// Matches the nodes with the cloud's instances.
    pub fn join(&mut self, at: Timestamp, snapshot: &Snapshot, inventory: &Inventory, history: &mut History) {
        let nodes = NodesByInstance::new(snapshot.nodes.values());
        // A shadow learns of another autoscaler's request at its next inventory, so on average half an interval late.
        let lag = match history.source() {
            Some(source) if !source.acts => source.scan_interval.min(SHADOW_READ_INTERVAL) / 2,
            _ => Duration::ZERO,
        };
        let happened = at.checked_sub(lag).unwrap_or(at).max(self.start);
        for tracked in self.nodes.values_mut().filter(|tracked| tracked.group.is_some()) {
            tracked.terminated.get_or_insert(happened);
        }
        for group in &inventory.groups {
            let newly_booted = self.join_group(happened, group, &nodes);
            let tracked = self.groups.entry(group.name.clone()).or_default();
            for _ in 0..newly_booted {
                let requested = tracked.requests.pop_front().unwrap_or(happened);
                // Of a node that was asked for before the start, only the end of the boot is known.
                if requested > self.start {
                    history.timings.boots.entry(group.name.clone()).or_default().push(elapsed(requested, at));
                }
            }
            let unbooted = (group.target_size as usize).saturating_sub(tracked.booted.len());
            tracked.requests.resize(unbooted, happened);
        }
    }

    /// Returns how many of the group's instances have booted since the last call.
    fn join_group(&mut self, happened: Timestamp, group: &NodeGroup, nodes: &NodesByInstance) -> usize {
        let tracked_group = self.groups.entry(group.name.clone()).or_default();
        let listed_before = std::mem::take(&mut tracked_group.listed_at);
        let booted_before = std::mem::take(&mut tracked_group.booted);
        let mut newly_booted = 0;
        for instance in &group.instances {
            let is_running = instance.state != InstanceState::Deleting;
            let listed_at = listed_before.get(&instance.id).copied().unwrap_or(happened);
            tracked_group.listed_at.insert(instance.id.clone(), listed_at);
            let mut has_booted = booted_before.contains(&instance.id);
            if let Some(tracked) = nodes.node_of(instance).and_then(|node| self.nodes.get_mut(&node.name)) {
                if tracked.group.is_none() {
                    tracked.group = Some(group.name.clone());
                    tracked.launched = tracked.launched.min(listed_at);
                    self.grouped.insert(tracked.node.name.clone());
                }
                if is_running {
                    tracked.terminated = None;
                }
                if is_running && tracked.first_ready.is_some() && !has_booted {
                    has_booted = true;
                    newly_booted += 1;
                }
            }
            if is_running && has_booted {
                tracked_group.booted.insert(instance.id.clone());
            }
        }
        newly_booted
    }

    /// Returns the name of every node that was in a group.
    pub fn finish(self, at: Timestamp, history: &mut History) -> BTreeSet<Str> {
        for tracked in self.nodes.into_values() {
            end_life(at, tracked, history);
        }
        self.grouped
    }
}

fn end_life(at: Timestamp, tracked: TrackedNode, history: &mut History) {
    if tracked.group.is_none() {
        history.ungrouped_nodes += 1;
    }
    let span = Span { from: tracked.launched, to: tracked.terminated.unwrap_or(at) };
    history.recorded.nodes.push(NodeLife::new(span, &tracked.node, tracked.group));
}

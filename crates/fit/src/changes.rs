//! Changes to the simulated cluster, and the journal that undoes them.

use crate::counts::{Direction, adjust_count};
use crate::devices::Holding;
use crate::matching::SharedMatch;
use crate::score::DefaultRequestTotals;
use crate::simulation::{NodeInfo, PlacedPod};
use crate::topology::PodChange;
use crate::{FilterFailure, NodeClassId, NodeId, NodeSpec, PodId, Simulation};
use bellows_model::{Node, Pod};
use std::mem::replace;
use std::sync::Arc;

/// A change that was made, with what undoing it needs.
#[derive(Debug)]
pub(crate) enum Undo {
    /// The pod is the node's last.
    PodPlaced(NodeId),
    PodRemoved {
        node: NodeId,
        position: usize,
        placed: PlacedPod,
    },
    /// The node is the simulation's last.
    NodeAdded,
    NodeReplaced {
        id: NodeId,
        previous: NodeVersion,
    },
    ClaimFreed(Arc<Holding>),
}

/// The part of a node that can be replaced while its pods stay.
#[derive(Debug)]
pub(crate) struct NodeVersion {
    node: Arc<Node>,
    class: NodeClassId,
    is_removed: bool,
}

/// A state to roll back to. A rollback to an earlier checkpoint makes it invalid.
#[derive(Clone, Copy, Debug)]
pub struct Checkpoint(usize);

impl Simulation {
    /// Adds a node with the pods that it already has.
    pub fn add_node(&mut self, spec: NodeSpec, class: NodeClassId, pods: &[Arc<Pod>]) -> NodeId {
        let id = NodeId::at(self.nodes.len());
        self.topology.set_node(id, Some(&spec.node));
        self.free.push(spec.node.allocatable.clone());
        self.devices.push_node(&spec.future_devices);
        self.nodes.push(NodeInfo {
            spec,
            class,
            is_removed: false,
            pods: Vec::new(),
            unexpanded_pods: None,
            attached: None,
        });
        self.serve_extended_resources_on(id);
        self.add_pods(id, pods);
        self.journal.push(Undo::NodeAdded);
        id
    }

    /// Adds a node with the pods that the snapshot has on it. They are not read one by one until some pod is prepared
    /// or evicted, so a round with nothing to place never reads them.
    pub fn add_real_node(&mut self, spec: NodeSpec, class: NodeClassId) -> NodeId {
        let bound_pods = self.snapshot.bound_pods.get(&spec.node.name).cloned();
        let id = self.add_node(spec, class, &[]);
        if let Some(pods) = bound_pods {
            self.free[id.index()].subtract(&pods.summary().requests);
            self.nodes[id.index()].unexpanded_pods = Some(pods);
            self.has_unexpanded_pods = true;
        }
        id
    }

    /// Accounts for the snapshot's pods one by one, as affinity, spread and eviction need.
    pub(crate) fn expand_pods(&mut self) {
        if !self.has_unexpanded_pods {
            return;
        }
        self.has_unexpanded_pods = false;
        for index in 0..self.nodes.len() {
            if let Some(pods) = self.nodes[index].unexpanded_pods.take() {
                self.free[index].add(&pods.summary().requests);
                self.add_pods(NodeId::at(index), &pods);
            }
        }
    }

    /// Counts for scores the pods that are on nodes now. Later changes are counted as they are made.
    pub(crate) fn start_counting_for_scores(&mut self) {
        if self.default_requests.is_some() {
            return;
        }
        let totals = self.default_requests.insert(DefaultRequestTotals::default());
        self.topology.counts_weighted_terms = true;
        for (index, info) in self.nodes.iter().enumerate() {
            let node = NodeId::at(index);
            for placed in &info.pods {
                totals.record(node, &placed.pod.shape, Direction::Add);
                self.topology.record_weighted_terms(&placed.pod.shape, placed.change(node, Direction::Add));
            }
        }
    }

    fn add_pods(&mut self, node: NodeId, pods: &[Arc<Pod>]) {
        self.nodes[node.index()].pods.reserve_exact(pods.len());
        for pod in pods {
            let label_group = self.topology.label_group(pod);
            let devices = self.devices_of_initial_pod(pod, node);
            self.push_pod(
                node,
                PlacedPod { pod: pod.clone(), label_group, simulated_id: None, matches: Box::default(), devices },
            );
        }
    }

    /// Changes a node's labels or taints. Its pods stay.
    pub fn replace_node(&mut self, id: NodeId, node: Node) {
        let version = NodeVersion { node: Arc::new(node), class: self.new_node_class(), is_removed: false };
        let previous = self.swap_node(id, version);
        self.journal.push(Undo::NodeReplaced { id, previous });
    }

    /// Takes a node out of the cluster: it is no topology domain, and its pods count for no affinity or spread.
    pub fn remove_node(&mut self, id: NodeId) {
        let version =
            NodeVersion { node: self.node(id).clone(), class: self.nodes[id.index()].class, is_removed: true };
        let previous = self.swap_node(id, version);
        self.journal.push(Undo::NodeReplaced { id, previous });
    }

    /// Places a pod if it fits.
    pub fn try_place(&mut self, pod: PodId, node: NodeId) -> Result<(), FilterFailure> {
        self.check(pod, node)?;
        self.place(pod, node);
        Ok(())
    }

    /// Places a pod whether or not it fits, as when the scheduler has already chosen the node.
    pub fn place(&mut self, pod: PodId, node: NodeId) {
        let devices = self.allocate_devices(pod, node);
        let prepared = &self.prepared[pod.index()];
        let matches = match &prepared.volumes {
            Ok(Some(needs)) => self.match_claims(&needs.unbound, node).unwrap_or_default(),
            _ => Vec::new(),
        };
        let placed = PlacedPod {
            pod: prepared.pod.clone(),
            label_group: prepared.label_group,
            simulated_id: Some(pod),
            matches: matches.into(),
            devices,
        };
        self.push_pod(node, placed);
        self.journal.push(Undo::PodPlaced(node));
    }

    /// Takes back a placement.
    pub fn unplace(&mut self, pod: PodId) {
        if let Some(node) = self.node_of(pod) {
            self.remove_pod(node, |placed| placed.simulated_id == Some(pod));
        }
    }

    /// Removes a pod that the node came with.
    pub fn evict(&mut self, node: NodeId, pod: &Arc<Pod>) {
        self.expand_pods();
        self.remove_pod(node, |placed| placed.simulated_id.is_none() && Arc::ptr_eq(&placed.pod, pod));
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint(self.journal.len())
    }

    pub fn rollback(&mut self, checkpoint: Checkpoint) {
        while self.journal.len() > checkpoint.0
            && let Some(undo) = self.journal.pop()
        {
            match undo {
                Undo::PodPlaced(node) => self.pop_pod(node),
                Undo::PodRemoved { node, position, placed } => {
                    self.account(node, &placed, Direction::Add);
                    self.nodes[node.index()].pods.insert(position, placed);
                }
                Undo::ClaimFreed(holding) => self.devices.restore(holding),
                Undo::NodeAdded => self.pop_node(),
                Undo::NodeReplaced { id, previous } => {
                    self.swap_node(id, previous);
                }
            }
        }
    }

    fn pop_node(&mut self) {
        let id = NodeId::at(self.nodes.len() - 1);
        while !self.nodes[id.index()].pods.is_empty() {
            self.pop_pod(id);
        }
        self.topology.set_node(id, None);
        self.devices.pop_node();
        self.nodes.pop();
        self.free.pop();
    }

    /// Returns the previous version. The node's domains may change, so its pods are taken out of the topology counters
    /// and counted again.
    fn swap_node(&mut self, id: NodeId, version: NodeVersion) -> NodeVersion {
        let info = &mut self.nodes[id.index()];
        for placed in info.pods.iter().rev() {
            self.topology.record(placed.label_group, &placed.pod.shape, placed.change(id, Direction::Remove));
        }
        self.topology.set_node(id, if version.is_removed { None } else { Some(&version.node) });
        for placed in &info.pods {
            self.topology.record(placed.label_group, &placed.pod.shape, placed.change(id, Direction::Add));
        }
        NodeVersion {
            node: replace(&mut info.spec.node, version.node),
            class: replace(&mut info.class, version.class),
            is_removed: replace(&mut info.is_removed, version.is_removed),
        }
    }

    fn push_pod(&mut self, node: NodeId, placed: PlacedPod) {
        self.account(node, &placed, Direction::Add);
        self.nodes[node.index()].pods.push(placed);
    }

    fn pop_pod(&mut self, node: NodeId) {
        if let Some(placed) = self.nodes[node.index()].pods.pop() {
            self.account(node, &placed, Direction::Remove);
        }
    }

    fn remove_pod(&mut self, node: NodeId, is_wanted: impl Fn(&PlacedPod) -> bool) {
        let pods = &mut self.nodes[node.index()].pods;
        if let Some(position) = pods.iter().rposition(is_wanted) {
            let placed = pods.remove(position);
            self.account(node, &placed, Direction::Remove);
            self.journal.push(Undo::PodRemoved { node, position, placed });
        }
    }

    /// Takes up, or gives back, everything that a pod holds.
    fn account(&mut self, node: NodeId, placed: &PlacedPod, direction: Direction) {
        let pod = &placed.pod;
        match direction {
            Direction::Add => self.free[node.index()].subtract(&pod.shape.requests),
            Direction::Remove => self.free[node.index()].add(&pod.shape.requests),
        }
        if let Some(totals) = &mut self.default_requests {
            totals.record(node, &pod.shape, direction);
        }
        self.topology.record(placed.label_group, &pod.shape, placed.change(node, direction));
        self.devices.account(&placed.devices, direction);
        if let Some(id) = placed.simulated_id {
            self.prepared[id.index()].node = (direction == Direction::Add).then_some(node);
        }
        if pod.has_claims() || !pod.shape.inline_disks.is_empty() {
            self.nodes[node.index()].attached = None;
        }
        if !self.single_pod_claims.is_empty() {
            for (claim, _) in pod.claim_keys().filter(|(claim, _)| self.single_pod_claims.contains(claim)) {
                adjust_count(&mut self.single_pod_users, claim, direction);
            }
        }
        for (claim, found) in &placed.matches {
            let shared = self.matches.entry(claim.clone()).or_insert(SharedMatch { found: found.clone(), users: 0 });
            shared.users = direction.apply(shared.users);
            if shared.users > 0 {
                self.taken.extend(found.taken());
                continue;
            }
            self.matches.remove(claim);
            if let Some(volume) = found.taken() {
                self.taken.remove(&volume);
            }
        }
    }
}

impl PlacedPod {
    fn change(&self, node: NodeId, direction: Direction) -> PodChange {
        // A pod that the simulation places stands for a replacement, which is not terminating even if the original is.
        PodChange { node, direction, terminating: self.simulated_id.is_none() && self.pod.deletion.is_some() }
    }
}

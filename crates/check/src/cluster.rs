//! A cluster as plain lists, to which the checker applies a plan step by step.

use crate::devices::HeldClaim;
use bellows_model::{
    ClassCapacity, DiskId, LabelSelector, Node, NodeDriver, NodeGroup, NodeSelector, NodeSelectorTerm,
    PersistentVolume, Pod, Requirement, ResourceSlice, Snapshot, Str, TemplateDevices, VolumePhase, keys,
};
use std::sync::Arc;

/// A node with what runs on it.
#[derive(Clone)]
pub(crate) struct NodeInfo {
    pub node: Node,
    pub drivers: Vec<NodeDriver>,
    /// The storage capacity that a new node will publish. That of an existing node is in the snapshot.
    pub capacity: Vec<ClassCapacity>,
    /// Likewise the devices that a new node will publish.
    pub future_slices: Vec<ResourceSlice>,
    pub pods: Vec<PlacedPod>,
}

#[derive(Clone)]
pub(crate) struct PlacedPod {
    pub pod: Arc<Pod>,
    pub disks: Vec<DiskId>,
    /// The free volumes that its claims took when it was placed.
    pub taken_volumes: Vec<Str>,
    pub claims: Vec<HeldClaim>,
    /// Never set for a pod that the plan places, even one that replaces a terminating pod.
    pub terminating: bool,
}

/// Nodes are named by their position in `nodes`: the snapshot's come first, and then those that the plan launches.
#[derive(Clone)]
pub(crate) struct Cluster<'a> {
    pub snapshot: &'a Snapshot,
    pub nodes: Vec<NodeInfo>,
    /// The snapshot's, and those that new nodes will publish.
    pub volumes: Vec<PersistentVolume>,
}

impl<'a> Cluster<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let volumes = snapshot.volumes.values().map(|volume| (**volume).clone()).collect();
        let mut cluster = Self { snapshot, nodes: Vec::new(), volumes };
        for node in snapshot.nodes.values() {
            let drivers = snapshot.csi_nodes.get(&node.name).map(|csi| csi.drivers.clone()).unwrap_or_default();
            let pods = snapshot.pods_on(&node.name).iter().map(|pod| cluster.bound_pod(pod)).collect();
            cluster.nodes.push(NodeInfo {
                node: (**node).clone(),
                drivers,
                capacity: Vec::new(),
                future_slices: Vec::new(),
                pods,
            });
        }
        cluster
    }

    fn bound_pod(&self, pod: &Arc<Pod>) -> PlacedPod {
        PlacedPod {
            pod: pod.clone(),
            disks: self.disks(pod, false),
            taken_volumes: Vec::new(),
            claims: self.existing_allocations(pod),
            terminating: pod.deletion.is_some(),
        }
    }

    pub fn position(&self, name: &str) -> Result<usize, String> {
        self.nodes.iter().position(|info| info.node.name == name).ok_or_else(|| format!("there is no node {name}"))
    }

    /// Every pod that is on a node, with that node.
    pub fn placed_pods(&self) -> impl Iterator<Item = (&Node, &PlacedPod)> {
        self.nodes.iter().flat_map(|info| info.pods.iter().map(|placed| (&info.node, placed)))
    }

    /// Adds a new node of a group, with its DaemonSet pods and its local volumes. Returns its position.
    pub fn launch(&mut self, group: &NodeGroup) -> usize {
        let template = &group.template;
        let position = self.nodes.len();
        let node = new_node(group, format!("launched-{position}").into());

        let disks = template.disks().iter().flat_map(|disks| std::iter::repeat_n(disks, disks.count as usize));
        for (number, disk) in disks.enumerate() {
            let on_this_node = LabelSelector(vec![Requirement::equals(keys::HOSTNAME.into(), node.name.clone())]);
            let affinity = NodeSelector(vec![NodeSelectorTerm { labels: on_this_node, name: Vec::new() }]);
            self.volumes.push(PersistentVolume {
                name: format!("{}-{number}", node.name).into(),
                affinity: Some(Arc::new(affinity)),
                phase: VolumePhase::Available,
                ..disk.volume()
            });
        }
        self.nodes.push(NodeInfo {
            node: node.clone(),
            drivers: template.drivers().to_vec(),
            capacity: template.capacities().to_vec(),
            future_slices: TemplateDevices::slices(template.devices.as_deref().unwrap_or_default(), &node.name),
            pods: Vec::new(),
        });
        for daemon_set in self.snapshot.daemon_sets.values() {
            // A DaemonSet pod's requests count even while another pod's anti-affinity keeps it pending.
            let rules = &daemon_set.pod.shape.node_rules;
            if rules.admits(&node) {
                self.book(&Arc::new(daemon_set.pod.clone()), position, false, Vec::new());
            }
        }
        position
    }

    /// Puts a pod on a node if it passes the filters. `is_moved` marks the replacement of an evicted pod.
    pub fn place(&mut self, pod: &Arc<Pod>, position: usize, is_moved: bool) -> Result<(), String> {
        let taken_volumes = self.fits(pod, position, is_moved)?;
        self.book(pod, position, is_moved, taken_volumes);
        Ok(())
    }

    /// Puts a pod on a node without running the filters. It gets devices only if all its claims can have them.
    pub fn book(&mut self, pod: &Arc<Pod>, position: usize, is_moved: bool, taken_volumes: Vec<Str>) {
        let disks = self.disks(pod, is_moved);
        let claims = self.allocate(pod, &self.nodes[position], is_moved).unwrap_or_default();
        let placed = PlacedPod { pod: pod.clone(), disks, taken_volumes, claims, terminating: false };
        self.nodes[position].pods.push(placed);
    }
}

fn new_node(group: &NodeGroup, name: Str) -> Node {
    let template = &group.template;
    let zone = &group.zones[0];
    let driver_keys = template.drivers().iter().flat_map(|driver| &driver.topology_keys);
    let mut labels: Vec<(Str, Str)> = driver_keys.map(|key| (key.clone(), zone.clone())).collect();
    labels.push((keys::ZONE.into(), zone.clone()));
    labels.push((keys::HOSTNAME.into(), name.clone()));
    Node {
        name,
        labels: template.labels.with(labels),
        taints: template.taints.clone(),
        allocatable: template.allocatable.clone().unwrap_or_default(),
        declared_features: template.node_features(),
        ready: true,
        ..Node::default()
    }
}

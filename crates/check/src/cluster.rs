//! A cluster as plain lists.

use bellows_model::{
    ClassCapacity, DiskId, Node, NodeDriver, NodeGroup, PersistentVolume, Pod, Snapshot, Str, VolumePhase, keys,
};
use std::sync::Arc;

#[derive(Clone)]
pub(crate) struct Machine {
    pub node: Node,
    pub drivers: Vec<NodeDriver>,
    pub capacity: Vec<ClassCapacity>,
    pub pods: Vec<Tenant>,
}

#[derive(Clone)]
pub(crate) struct Tenant {
    pub pod: Arc<Pod>,
    pub disks: Vec<DiskId>,
    /// The free volumes that its claims took when it was placed.
    pub took: Vec<Str>,
    pub terminating: bool,
}

#[derive(Clone)]
pub(crate) struct Cluster<'a> {
    pub snapshot: &'a Snapshot,
    pub machines: Vec<Machine>,
    /// With those that new nodes will publish.
    pub volumes: Vec<PersistentVolume>,
}

impl<'a> Cluster<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut cluster = Self {
            snapshot,
            machines: Vec::new(),
            volumes: snapshot.volumes.values().map(|it| (**it).clone()).collect(),
        };
        for node in snapshot.nodes.values() {
            let drivers = snapshot.csi_nodes.get(&node.name).map(|csi| csi.drivers.clone()).unwrap_or_default();
            let pods = snapshot.pods_on(&node.name).iter().map(|pod| cluster.resident(pod)).collect();
            cluster.machines.push(Machine { node: (**node).clone(), drivers, capacity: Vec::new(), pods });
        }
        cluster
    }

    fn resident(&self, pod: &Arc<Pod>) -> Tenant {
        Tenant {
            pod: pod.clone(),
            disks: self.disks(pod, false),
            took: Vec::new(),
            terminating: pod.deletion.is_some(),
        }
    }

    pub fn position(&self, name: &str) -> Result<usize, String> {
        self.machines.iter().position(|it| it.node.name == name).ok_or_else(|| format!("there is no node {name}"))
    }

    pub fn tenants(&self) -> impl Iterator<Item = (&Node, &Tenant)> {
        self.machines.iter().flat_map(|machine| machine.pods.iter().map(|tenant| (&machine.node, tenant)))
    }

    /// Adds a new node of a group, with its DaemonSet pods and its disks.
    pub fn launch(&mut self, group: &NodeGroup) -> usize {
        let (template, index) = (&group.template, self.machines.len());
        let name = Str::from(format!("new-{index}"));
        let zone_keys =
            template.drivers().iter().flat_map(|driver| &driver.topology_keys).map(Str::as_str).chain([keys::ZONE]);
        let labels =
            zone_keys.map(|key| (key.into(), group.zones[0].clone())).chain([(keys::HOSTNAME.into(), name.clone())]);
        let node = Node {
            name: name.clone(),
            labels: template.labels.with(labels),
            taints: template.taints.clone(),
            allocatable: template.allocatable.clone().unwrap_or_default(),
            ready: true,
            ..Node::default()
        };
        for (number, disks) in
            template.disks().iter().flat_map(|it| std::iter::repeat_n(it, it.count as usize)).enumerate()
        {
            let here = bellows_model::Requirement::equals(keys::HOSTNAME.into(), name.clone());
            let term =
                bellows_model::NodeSelectorTerm { labels: bellows_model::LabelSelector(vec![here]), name: Vec::new() };
            let affinity = Some(Arc::new(bellows_model::NodeSelector(vec![term])));
            self.volumes.push(PersistentVolume {
                name: format!("{name}-{number}").into(),
                affinity,
                phase: VolumePhase::Available,
                ..disks.volume()
            });
        }
        self.machines.push(Machine {
            node,
            drivers: template.drivers().to_vec(),
            capacity: template.capacities().to_vec(),
            pods: Vec::new(),
        });
        for set in self.snapshot.daemon_sets.values() {
            // Its room is owed even while some other pod's anti-affinity keeps it pending.
            let (rules, node) = (&set.pod.shape.node_rules, &self.machines[index].node);
            if rules.selects(node) && rules.untolerated(node).is_none() {
                self.book(&Arc::new(set.pod.clone()), index, false, Vec::new());
            }
        }
        index
    }

    /// `is_moved` marks the successor of an evicted pod.
    pub fn place(&mut self, pod: &Arc<Pod>, machine: usize, is_moved: bool) -> Result<(), String> {
        let took = self.fits(pod, machine, is_moved)?;
        self.book(pod, machine, is_moved, took);
        Ok(())
    }

    pub fn book(&mut self, pod: &Arc<Pod>, machine: usize, is_moved: bool, took: Vec<Str>) {
        let disks = self.disks(pod, is_moved);
        self.machines[machine].pods.push(Tenant { pod: pod.clone(), disks, took, terminating: false });
    }
}

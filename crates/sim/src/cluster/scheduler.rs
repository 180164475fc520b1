//! A scheduler that picks any node that fits, sees taints late, and leaves no evidence of a binding for up to a second.

use crate::scenario::{Fault, Trigger, WorkloadKind};
use crate::world::World;
use bellows_model::{Node, Object, ObjectKey, PersistentVolumeClaim, Pod, Str};
use std::sync::Arc;
use std::time::Duration;

/// How long the scheduler may take over each write of a binding.
const LONGEST_WRITE: Duration = Duration::from_millis(500);

/// A pod that the scheduler has chosen a node for, and has not bound yet.
#[derive(Clone, Debug)]
pub(crate) struct Binding {
    /// Tells it from a later binding of a pod of the same name.
    id: Str,
    pub node: Str,
    /// The local volume that the pod takes.
    pub disk: Option<Str>,
}

/// A node that takes more pods.
struct OpenNode {
    node: Arc<Node>,
    free_slots: u32,
}

impl World {
    /// How many more of its pool's pods a node takes, with `is_counted` saying which of its pods take a slot.
    pub fn free_slots(&self, node: &Node, is_counted: impl Fn(&Pod) -> bool) -> u32 {
        let pool = self.instances[&node.name].pool;
        let pods = self.cluster().pods_on(&node.name).iter();
        let bound = pods.filter(|pod| self.workload_of(pod).is_some() && is_counted(pod)).count();
        let binding = self.bindings.values().filter(|binding| binding.node == node.name).count();
        self.slots(pool, node.allocatable.cpu).saturating_sub((bound + binding) as u32)
    }

    /// How many pods fit in this much allocatable CPU, beside the DaemonSet's.
    pub fn slots(&self, kind: WorkloadKind, millicores: i64) -> u32 {
        ((millicores - self.scenario.daemon_millicores) / kind.millicores()) as u32
    }

    pub fn schedule_pods(&mut self, kind: WorkloadKind) {
        let is_queued = |pod: &&Arc<Pod>| pod.node.is_none() && !self.bindings.contains_key(&pod.key);
        let queue: Vec<Arc<Pod>> = self.pods_of(kind).filter(is_queued).cloned().collect();
        if queue.is_empty() {
            return;
        }
        let mut open_nodes = self.open_nodes(kind);
        let room = open_nodes.iter().map(|open| open.free_slots).sum::<u32>().min(queue.len() as u32);
        if kind == WorkloadKind::Gang && self.is_gang_short(room) {
            open_nodes.clear();
        }
        for pod in queue {
            let fits = |open: &&mut OpenNode| open.free_slots > 0 && self.volumes_fit(kind, &pod, &open.node);
            let mut feasible: Vec<&mut OpenNode> = open_nodes.iter_mut().filter(fits).collect();
            // A script's pods are spread, so that it starts from a known placement.
            let chosen = if self.scenario.script.is_some() {
                feasible.sort_by_key(|open| open.free_slots);
                feasible.pop()
            } else {
                self.rng.choice(feasible)
            };
            if let Some(open) = chosen {
                open.free_slots -= 1;
                self.begin_binding(kind, &pod, &open.node);
            } else if !pod.marked_unschedulable {
                self.put(Object::Pod(Pod { marked_unschedulable: true, ..Pod::clone(&pod) }));
            }
        }
    }

    fn open_nodes(&self, kind: WorkloadKind) -> Vec<OpenNode> {
        if kind == WorkloadKind::AlwaysRejected {
            return Vec::new();
        }
        let mut open_nodes = Vec::new();
        for node in self.nodes_of(kind) {
            let sees_taint = self.drains.get(&node.name).is_some_and(|drain| drain.scheduler_sees_taint <= self.age());
            if node.ready && !sees_taint && node.termination_taint().is_none() {
                open_nodes.push(OpenNode { node: node.clone(), free_slots: self.free_slots(node, |_| true) });
            }
        }
        open_nodes
    }

    fn begin_binding(&mut self, kind: WorkloadKind, pod: &Pod, node: &Node) {
        let disk = if kind == WorkloadKind::LocalDisk { self.local_volume_for(pod, node) } else { None };
        let binding = Binding { id: self.unique_name("binding"), node: node.name.clone(), disk };
        self.bindings.insert(pod.key.clone(), binding);
        self.note_binding_to(&node.name);
        let delay = self.up_to(LONGEST_WRITE);
        self.continue_binding(&pod.key, delay, Self::request_volume);
    }

    /// Runs the next step of a binding after `delay`, unless its pod or its node has gone by then.
    fn continue_binding(&mut self, pod: &ObjectKey, delay: Duration, step: fn(&mut Self, &ObjectKey, Binding)) {
        let pod = pod.clone();
        let binding = self.bindings[&pod].clone();
        self.after(delay, move |world| {
            if world.bindings.get(&pod).is_some_and(|current| current.id == binding.id) {
                world.note_binding_to(&binding.node);
                step(world, &pod, binding);
            }
        });
    }

    /// Reserves the local volume, or tells the provisioner which node was selected. Either then binds the claim,
    /// even if the pod has gone meanwhile.
    fn request_volume(&mut self, pod: &ObjectKey, binding: Binding) {
        let claim = match self.cluster().claims.get(pod) {
            Some(claim) if claim.volume.is_none() => PersistentVolumeClaim::clone(claim),
            _ => return self.finish_binding(pod, binding),
        };
        let is_slow = binding.disk.is_none() && self.inject(Fault::SlowProvisioning, 0.5);
        let scripted = self.scenario.script.and_then(|script| script.volume_binding_delay());
        let delay = scripted.unwrap_or(self.up_to_secs(if is_slow { 45 } else { 1 }));
        match &binding.disk {
            Some(disk) => self.reserve_local_volume(disk, &claim, delay),
            None => self.provision_volume(claim, &binding.node, delay),
        }
        let until_bound = delay + self.up_to(LONGEST_WRITE);
        self.continue_binding(pod, until_bound, Self::finish_binding);
        if binding.disk.is_some() {
            self.fire(Trigger::VolumeReserved);
        }
    }

    /// The scheduler goes on as soon as the claim is bound, even if that is the work of an earlier pod's binding.
    pub fn finish_binding_soon(&mut self, pod: &ObjectKey) {
        if self.bindings.contains_key(pod) {
            let delay = self.up_to(LONGEST_WRITE);
            self.continue_binding(pod, delay, Self::finish_binding);
        }
    }

    fn finish_binding(&mut self, key: &ObjectKey, binding: Binding) {
        self.bindings.remove(key);
        let Some(pod) = self.api.pod(key).cloned() else { return };
        if let Some(kind) = self.workload_of(&pod) {
            self.start_pod(kind, &pod, binding.node);
        }
    }
}

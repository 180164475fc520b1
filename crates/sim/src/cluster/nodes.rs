//! Node objects: they register, get Bellows' taints, turn unready, and go when their instance does.

use super::resources;
use crate::cloud::InstancePhase;
use crate::scenario::{Trigger, WorkloadKind};
use crate::world::World;
use bellows_cluster::live::NodeEdit;
use bellows_model::{CsiNode, Effect, Kind, Node, Object, ObjectKey, Pod, Str, Taint, Timestamp, keys};
use std::sync::Arc;
use std::time::Duration;

const NOT_READY_TAINT: &str = "node.kubernetes.io/not-ready";
/// How long pods tolerate a node that is not ready before Kubernetes deletes them.
const NOT_READY_TOLERATION: Duration = Duration::from_secs(100);

impl World {
    pub fn nodes_of(&self, pool: WorkloadKind) -> impl Iterator<Item = &Arc<Node>> {
        self.cluster().nodes.values().filter(move |node| self.instances[&node.name].pool == pool)
    }

    pub fn is_node_ready(&self, name: &str) -> bool {
        self.cluster().nodes.get(name).is_some_and(|node| node.ready)
    }

    fn node(&self, name: &str) -> Option<Node> {
        self.cluster().nodes.get(name).map(|node| Node::clone(node))
    }

    pub fn register_node(&mut self, id: &Str, created: Timestamp) {
        self.put(Object::Node(self.new_node(id, created)));
    }

    pub fn register_unready_node(&mut self, id: &Str) {
        let mut node = Node { ready: false, ..self.new_node(id, self.now()) };
        add_taint(&mut node, NOT_READY_TAINT, Effect::NoSchedule);
        self.put(Object::Node(node));
    }

    fn new_node(&self, id: &Str, created: Timestamp) -> Node {
        let instance = &self.instances[id];
        let group = &self.groups[&instance.group];
        let shortfall = if instance.pool == WorkloadKind::Oversized { 1000 } else { 0 };
        let own_labels = [(keys::HOSTNAME.into(), id.clone())];
        Node {
            name: id.clone(),
            uid: id.clone(),
            provider_id: id.clone(),
            created: Some(created),
            labels: group.template.node_labels(Some(&instance.zone)).with(own_labels),
            allocatable: resources(group.spec.cores * 1000 - shortfall, 110),
            ready: true,
            ..Node::default()
        }
    }

    /// The CSI driver registers, and the local volumes are published.
    pub fn publish_storage(&mut self, id: &Str) {
        let template = self.groups[&self.instances[id].group].template.clone();
        let drivers = template.drivers().into();
        self.put(Object::CsiNode(CsiNode { name: id.clone(), drivers, ..CsiNode::default() }));
        for disks in template.disks() {
            self.publish_local_volumes(id, disks);
        }
    }

    /// Removes a Node, with its pods and its local volumes.
    pub fn remove_node(&mut self, name: &Str) {
        let Some(node) = self.node(name) else { return };
        self.drains.remove(name);
        self.bindings.retain(|_, binding| binding.node != *name);
        for pod in self.cluster().pods_on(name).to_vec() {
            self.remove_pod(&pod);
        }
        for volume in self.local_volumes_of(&node).cloned().collect::<Vec<_>>() {
            self.remove(Kind::PersistentVolume, &ObjectKey::global(volume.name.clone()));
        }
        self.remove(Kind::Node, &ObjectKey::global(name.clone()));
        self.remove(Kind::CSINode, &ObjectKey::global(name.clone()));
    }

    pub fn edit_node(&mut self, process: &Str, name: &str, edit: NodeEdit) {
        let Some(mut node) = self.node(name) else { return };
        let was_tainted = node.has_taint(keys::DELETION_TAINT);
        match edit {
            NodeEdit::Close { cordon, .. } => {
                add_taint(&mut node, keys::DELETION_TAINT, Effect::NoSchedule);
                node.cordoned = cordon;
            }
            NodeEdit::Reopen | NodeEdit::ReopenAfterUpstream => {
                remove_taint(&mut node, keys::DELETION_TAINT);
                node.cordoned = false;
            }
            NodeEdit::MarkCandidate { .. } => add_taint(&mut node, keys::CANDIDATE_TAINT, Effect::PreferNoSchedule),
            NodeEdit::UnmarkCandidate => remove_taint(&mut node, keys::CANDIDATE_TAINT),
        }
        self.put(Object::Node(node.clone()));

        let is_tainted = node.has_taint(keys::DELETION_TAINT);
        if is_tainted && !was_tainted {
            let local_data = if self.has_local_data(&node) { ", which holds a local volume" } else { "" };
            self.note(format_args!("{process} taints {name}{local_data}"));
            self.begin_drain(process, &node.name);
            self.race_with_taint(self.instances[name].pool);
            self.fire(Trigger::NodeTainted);
        } else if was_tainted && !is_tainted {
            self.note(format_args!("{process} untaints {name}"));
            self.check_rollback(process, &node);
        }
    }

    /// Ready nodes that have run for long enough for Bellows to have seen them so, whatever its watches did.
    pub fn established_nodes(&self) -> Vec<Str> {
        let mut names = Vec::new();
        for node in self.cluster().nodes.values() {
            let instance = &self.instances[&node.name];
            let is_established = match instance.phase {
                InstancePhase::Running { since } => since + crate::checks::LONGEST_VIEW_LAG <= self.age(),
                _ => false,
            };
            if is_established && node.ready && instance.pool.can_run() {
                names.push(node.name.clone());
            }
        }
        names
    }

    /// Half of these kubelets come back. All do that have local volumes, whose pods could run nowhere else.
    pub fn stop_a_kubelet(&mut self) {
        let Some(name) = self.rng.choice(self.established_nodes()) else { return };
        let pool = self.instances[&name].pool;
        self.note(format_args!("{name} turns unready"));
        self.note_capacity_loss(pool);
        self.set_node_ready(&name, false);
        if pool == WorkloadKind::LocalDisk || self.rng.bool() {
            let outage = self.up_to(NOT_READY_TOLERATION);
            self.after(outage, move |world| {
                if matches!(world.instances[&name].phase, InstancePhase::Running { .. }) {
                    world.note(format_args!("{name} is ready again"));
                    world.note_capacity_loss(pool);
                    world.set_node_ready(&name, true);
                }
            });
        } else {
            self.after(NOT_READY_TOLERATION, move |world| {
                world.note_capacity_loss(pool);
                for pod in world.cluster().pods_on(&name).to_vec() {
                    if pod.deletion.is_none() && world.workload_of(&pod).is_some() {
                        world.terminate_pod(&pod);
                    }
                }
            });
        }
    }

    /// Its pods' readiness follows. A kubelet that comes back finishes the pods that were deleted meanwhile.
    pub fn set_node_ready(&mut self, name: &Str, ready: bool) {
        let Some(mut node) = self.node(name) else { return };
        node.has_turned_unready = !ready;
        node.ready = ready;
        if ready {
            remove_taint(&mut node, NOT_READY_TAINT);
        } else {
            add_taint(&mut node, NOT_READY_TAINT, Effect::NoSchedule);
        }
        self.put(Object::Node(node));
        for pod in self.cluster().pods_on(name).to_vec() {
            if ready && pod.deletion.is_some() {
                self.remove_pod(&pod);
            } else {
                self.put(Object::Pod(Pod { ready, ..Pod::clone(&pod) }));
            }
        }
    }
}

fn add_taint(node: &mut Node, key: &'static str, effect: Effect) {
    if !node.has_taint(key) {
        node.taints.push(Taint { effect, ..Taint::no_schedule(key) });
    }
}

fn remove_taint(node: &mut Node, key: &str) {
    node.taints.retain(|taint| taint.key != key);
}

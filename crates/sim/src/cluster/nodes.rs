//! Node objects: they register, get Bellows' taints, turn unready, and go when their instance does.

use super::resources;
use crate::cloud::InstancePhase;
use crate::scenario::{Trigger, WorkloadKind};
use crate::world::World;
use bellows_cluster::live::NodeEdit;
use bellows_model::{CsiNode, Effect, Kind, Node, NodeCondition, Object, ObjectKey, Pod, Str, Taint, Timestamp, keys};
use std::sync::Arc;
use std::time::Duration;

const NOT_READY_TAINT: &str = "node.kubernetes.io/not-ready";
/// How long pods tolerate a node that is not ready before Kubernetes deletes them.
const NOT_READY_TOLERATION: Duration = Duration::from_secs(100);

/// How often Kubernetes deletes the pods of nodes that are out of service.
const POD_COLLECTION_PERIOD: Duration = Duration::from_secs(20);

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
        self.remove_pods_on(name);
        for volume in self.local_volumes_of(&node).cloned().collect::<Vec<_>>() {
            self.remove(Kind::PersistentVolume, &ObjectKey::global(volume.name.clone()));
        }
        self.remove(Kind::Node, &ObjectKey::global(name.clone()));
        self.remove(Kind::CSINode, &ObjectKey::global(name.clone()));
    }

    fn remove_pods_on(&mut self, node: &str) {
        for pod in self.cluster().pods_on(node).to_vec() {
            self.remove_pod(&pod);
        }
    }

    /// As Kubernetes does on a node that stays unready, and a termination handler on one that is about to end.
    pub fn delete_workload_pods(&mut self, node: &str) {
        self.note_capacity_loss(self.instances[node].pool);
        for pod in self.cluster().pods_on(node).to_vec() {
            if pod.deletion.is_none() && self.workload_of(&pod).is_some() {
                self.terminate_pod(&pod);
            }
        }
    }

    pub fn add_handler_taint(&mut self, name: &str) {
        let Some(mut node) = self.node(name) else { return };
        add_taint(&mut node, keys::TERMINATION_TAINTS[0], Effect::NoSchedule);
        self.put(Object::Node(node));
    }

    /// The node stays ready.
    pub fn give_a_node_a_fatal_condition(&mut self) {
        let Some(mut node) = self.rng.choice(self.established_nodes()).and_then(|name| self.node(&name)) else {
            return;
        };
        self.note(format_args!("{} has a kernel deadlock", node.name));
        self.instance_mut(&node.name).has_been_unhealthy = true;
        node.conditions.push(NodeCondition {
            r#type: "KernelDeadlock".into(),
            status: "True".into(),
            since: Some(self.now()),
        });
        self.put(Object::Node(node));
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
            NodeEdit::MarkOutOfService { .. } if node.ready => {}
            NodeEdit::MarkOutOfService { .. } => {
                add_taint(&mut node, keys::OUT_OF_SERVICE_TAINT, Effect::NoExecute);
                self.note(format_args!("{process} marks {name} out of service"));
                self.check_out_of_service_taint(name);
                let (name, delay) = (node.name.clone(), self.up_to(POD_COLLECTION_PERIOD));
                self.after(delay, move |world| world.remove_pods_on(&name));
            }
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
            self.after(NOT_READY_TOLERATION, move |world| world.delete_workload_pods(&name));
        }
    }

    /// Its pods' readiness follows. A kubelet that comes back finishes the pods that were deleted meanwhile.
    pub fn set_node_ready(&mut self, name: &Str, ready: bool) {
        let Some(mut node) = self.node(name) else { return };
        node.has_turned_unready = !ready;
        node.ready = ready;
        node.conditions.retain(|condition| condition.r#type != "Ready");
        if ready {
            remove_taint(&mut node, NOT_READY_TAINT);
        } else {
            self.instance_mut(name).has_been_unhealthy = true;
            node.conditions.push(NodeCondition {
                r#type: "Ready".into(),
                status: "Unknown".into(),
                since: Some(self.now()),
            });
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

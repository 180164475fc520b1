//! Nodes as they register, change and go, and the DaemonSet pods on them.

use super::devices::claims_of_new_pod;
use super::world::World;
use crate::history::is_users_taint;
use bellows_cluster::live::NodeEdit;
use bellows_model::{CsiNode, DaemonSet, Effect, Kind, Node, Object, ObjectKey, Phase, Pod, PodRole, Str, Taint, keys};

impl World {
    /// It is ready at once, with its drivers, disks, devices and DaemonSet pods, since the boot time includes the wait for those.
    pub fn register_node(&mut self, name: &Str) {
        let Some(expected) = self.cloud.instances.get_mut(name).and_then(|instance| instance.booting.take()) else {
            return;
        };
        let template = &expected.spec.node;
        let naming_labels = template.labels.iter().filter(|(_, value)| *value == template.name);
        let node = Node {
            name: name.clone(),
            uid: name.clone(),
            created: Some(self.now),
            labels: template.labels.with(naming_labels.map(|(key, _)| (key.clone(), name.clone()))),
            ..Node::clone(template)
        };
        let drivers = expected.spec.csi.as_ref().map(|csi| csi.drivers.clone());
        // Bellows takes a ready node without a CSINode to be deleted, unless no node has one.
        if drivers.is_some() || !self.cluster().csi_nodes.is_empty() {
            let drivers = drivers.unwrap_or_else(|| self.drivers_of_any_node());
            self.put(Object::CsiNode(CsiNode { name: name.clone(), drivers, ..CsiNode::default() }));
        }
        self.publish_local_storage(name, &expected.spec);
        self.publish_devices(name, &expected.spec.future_devices);
        self.put(Object::Node(node));
        for daemon in &expected.daemons {
            self.start_daemon_pod(daemon, name);
        }
    }

    pub fn edit_node(&mut self, name: &str, edit: NodeEdit) {
        let Some(mut node) = self.cluster().nodes.get(name).map(|node| Node::clone(node)) else { return };
        let soft_taint = Taint { effect: Effect::PreferNoSchedule, ..Taint::no_schedule(keys::CANDIDATE_TAINT) };
        // No cordon is set, since the taint keeps the same pods away, and so none has to be lifted.
        let (taint, is_wanted) = match edit {
            NodeEdit::Close { .. } => (Taint::no_schedule(keys::DELETION_TAINT), true),
            NodeEdit::Reopen | NodeEdit::ReopenAfterUpstream => (Taint::no_schedule(keys::DELETION_TAINT), false),
            NodeEdit::MarkCandidate { .. } => (soft_taint, true),
            NodeEdit::UnmarkCandidate => (soft_taint, false),
            NodeEdit::MarkOutOfService { .. } => return,
        };
        node.taints.retain(|other| other.key != taint.key);
        if is_wanted {
            node.taints.push(taint);
        }
        self.put(Object::Node(node));
    }

    /// Makes a user's change to a group's node. Labels can name their node, so they are not carried over to another.
    pub fn follow_edit(&mut self, group: &Str, before: &Node, after: &Node) {
        let Some(name) = self.counterpart_of(group, after) else { return };
        let Some(mut node) = self.cluster().nodes.get(&name).map(|node| Node::clone(node)) else { return };
        // Two recorded nodes can have one counterpart, so only what has changed is set.
        let changed = |before: bool, after: bool, own: bool| if before == after { own } else { after };
        node.scale_down_disabled =
            changed(before.scale_down_disabled, after.scale_down_disabled, node.scale_down_disabled);
        node.do_not_disrupt = changed(before.do_not_disrupt, after.do_not_disrupt, node.do_not_disrupt);
        node.cordoned = changed(before.cordoned, after.cordoned, node.cordoned);
        node.taints.retain(|taint| !is_users_taint(taint) || !before.taints.contains(taint));
        node.taints.extend(after.taints.iter().filter(|taint| is_users_taint(taint)).cloned());
        if name == after.name {
            node.labels = after.labels.clone();
        }
        self.put(Object::Node(node));
    }

    /// Undoes what the recorded autoscaler had begun with a node.
    pub fn lift_recorded_taints(&mut self, name: &Str) {
        let Some(mut node) = self.cluster().nodes.get(name).map(|node| Node::clone(node)) else { return };
        if node.has_taint(keys::DELETION_TAINT) {
            node.cordoned = false;
            node.taints.retain(|taint| taint.key != keys::UNSCHEDULABLE_TAINT);
        }
        node.taints.retain(|taint| taint.key != keys::DELETION_TAINT && taint.key != keys::CANDIDATE_TAINT);
        self.put(Object::Node(node));
    }

    /// Its pods go with it, and their controllers replace them.
    pub fn remove_node(&mut self, name: &Str) {
        for pod in self.cluster().pods_on(name).to_vec() {
            self.remove_and_replace_pod(&pod);
        }
        self.remove_local_storage(name);
        self.remove_devices(name);
        let key = ObjectKey::global(name.clone());
        self.remove(Kind::CSINode, &key);
        self.remove(Kind::Node, &key);
    }

    pub fn follow_ungrouped_node(&mut self, node: Node) {
        self.cloud.ungrouped_since.entry(node.name.clone()).or_insert(self.now);
        self.put(Object::Node(node));
    }

    pub fn remove_ungrouped_node(&mut self, name: &Str) {
        self.end_ungrouped_life(name);
        self.remove_node(name);
    }

    /// A recorded DaemonSet or mirror pod. Only those on nodes in no group are followed.
    pub fn put_daemon_pod(&mut self, pod: Pod) {
        if pod.node.is_some() {
            self.put(Object::Pod(pod));
        }
    }

    pub fn remove_daemon_pod(&mut self, key: &ObjectKey) {
        let Some(pod) = self.api.pod(key) else { return };
        let is_in_group = pod.node.as_ref().is_some_and(|node| self.cloud.instances.contains_key(node));
        if pod.shape.role != PodRole::Workload && !is_in_group {
            self.remove(Kind::Pod, key);
        }
    }

    /// A new or changed DaemonSet reaches all the groups' nodes at once.
    pub fn follow_daemon_set(&mut self, set: DaemonSet) {
        self.remove_pods_of_daemon_set(&set.pod.key);
        let members = self.cloud.instances.keys().filter_map(|name| self.cluster().nodes.get(name));
        let admitting = members.filter(|node| set.pod.shape.node_rules.admits(node));
        for node in admitting.map(|node| node.name.clone()).collect::<Vec<_>>() {
            self.start_daemon_pod(&set.pod, &node);
        }
        self.put(Object::DaemonSet(Box::new(set)));
    }

    pub fn remove_daemon_set(&mut self, key: &ObjectKey) {
        self.remove_pods_of_daemon_set(key);
        self.remove(Kind::DaemonSet, key);
    }

    fn remove_pods_of_daemon_set(&mut self, set: &ObjectKey) {
        let on_members = self.cloud.instances.keys().flat_map(|node| self.cluster().pods_on(node));
        let of_set = on_members.filter(|pod| pod.shape.role == PodRole::Daemon && pod.workload() == *set);
        for key in of_set.map(|pod| pod.key.clone()).collect::<Vec<_>>() {
            self.remove(Kind::Pod, &key);
        }
    }

    fn start_daemon_pod(&mut self, template: &Pod, node: &Str) {
        let name = Str::from(format!("replayed-{}", self.next_serial()));
        self.put(Object::Pod(Pod {
            key: ObjectKey::new(template.key.namespace.clone(), name.clone()),
            uid: name,
            created: Some(self.now),
            node: Some(node.clone()),
            phase: Phase::Running,
            ready: true,
            device_claims: claims_of_new_pod(template),
            ..template.clone()
        }));
    }
}

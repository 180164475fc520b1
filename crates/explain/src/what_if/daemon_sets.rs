//! A DaemonSet takes room on every node that admits it, present or to come.

use super::Draft;
use super::admission::{Priorities, as_daemon_set};
use bellows_decode::files::Manifest;
use bellows_model::text::count;
use bellows_model::{Object, ObjectKey, Pod, PodRole, Resources, StrandedPod};
use std::sync::Arc;

impl Draft {
    pub(super) fn apply_daemon_set(
        &mut self,
        key: &ObjectKey,
        manifest: &Manifest,
        priorities: &Priorities,
    ) -> Result<(), String> {
        let template = &manifest["spec"]["template"];
        let mut set = as_daemon_set(key, template)?;
        let before = self.store.snapshot().clone();
        let is_own = |pod: &Pod| pod.key.namespace == key.namespace && pod.shape.owner == set.pod.shape.owner;
        let old: Vec<&Arc<Pod>> = before.pods().filter(|pod| is_own(pod)).collect();
        let admitted = self.admit(key, template, None, priorities, old.first().map(|pod| &***pod))?;
        let shape = Arc::make_mut(&mut set.pod.shape);
        (shape.requests, shape.priority) = (admitted.shape.requests.clone(), admitted.shape.priority);
        old.iter().for_each(|pod| self.delete_pod(pod));

        let (rules, mut nodes) = (&set.pod.shape.node_rules, 0);
        for node in before.nodes.values().filter(|node| rules.selects(node) && rules.untolerated(node).is_none()) {
            nodes += 1;
            let name = ObjectKey::new(key.namespace.clone(), format!("{}-{}", key.name, node.name));
            match self.make_room(&set.pod, &node.name, &node.allocatable) {
                Ok(()) => {
                    self.store.apply(Object::Pod(Pod { key: name, node: Some(node.name.clone()), ..set.pod.clone() }))
                }
                Err(message) => self.report.stranded_pods.push(StrandedPod { pod: name, message }),
            }
        }
        let verb = if old.is_empty() && !before.daemon_sets.contains_key(key) { "new" } else { "updated" };
        self.report.changes.push(format!("DaemonSet {key}: {verb}, on {} and those to come", count(nodes, "node")));
        // Where the files leave DaemonSets out, one alone would make orphans of the others' pods.
        let has_strangers =
            || before.pods().any(|pod| pod.shape.role == PodRole::Daemon && pod.shape.owner != set.pod.shape.owner);
        if before.daemon_sets.is_empty() && has_strangers() {
            self.warnings
                .insert(format!("the snapshot has no DaemonSets, so {key} is not counted in groups that have no node"));
        } else {
            self.store.apply(Object::DaemonSet(Box::new(set)));
        }
        Ok(())
    }

    /// Pods of lower priority give way, the lowest first, and are made anew by their controllers.
    fn make_room(&mut self, daemon: &Pod, node: &str, allocatable: &Resources) -> Result<(), String> {
        let mut present = self.store.snapshot().pods_on(node).to_vec();
        let mut taken = present.iter().flat_map(|pod| &pod.shape.host_ports);
        if let Some(port) = taken.find(|port| daemon.shape.host_ports.iter().any(|own| own.clashes_with(port))) {
            return Err(format!("host port {} is taken on node {node}", port.port));
        }
        let mut free = allocatable.clone();
        present.iter().for_each(|pod| free.subtract(&pod.shape.requests));
        present.retain(|pod| pod.shape.role == PodRole::Workload && pod.shape.priority < daemon.shape.priority);
        present.sort_by_key(|pod| std::cmp::Reverse(pod.shape.priority));
        let mut preempted = Vec::new();
        while !free.covers(&daemon.shape.requests) {
            let pod = present.pop().ok_or_else(|| format!("node {node} has no room for it"))?;
            free.add(&pod.shape.requests);
            preempted.push(pod);
        }
        preempted.iter().for_each(|pod| self.displace(pod));
        Ok(())
    }
}

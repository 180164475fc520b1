//! Applies a DaemonSet: one pod on every node that it selects and tolerates, existing or new.

use super::SimulatedCluster;
use super::admission::{PriorityClasses, decode_as_daemon_set};
use bellows_decode::files::Manifest;
use bellows_model::text::count;
use bellows_model::{Node, Object, ObjectKey, Pod, PodRole, StrandedPod};
use std::cmp::Reverse;
use std::sync::Arc;

impl SimulatedCluster {
    pub(super) fn apply_daemon_set(
        &mut self,
        key: &ObjectKey,
        manifest: &Manifest,
        priority_classes: &PriorityClasses,
    ) -> Result<(), String> {
        let template = &manifest["spec"]["template"];
        let mut daemon_set = decode_as_daemon_set(key, template)?;
        let owner = daemon_set.pod.shape.owner.clone();
        let before = self.store.snapshot().clone();
        let old_pods: Vec<&Pod> = before
            .pods()
            .map(Arc::as_ref)
            .filter(|pod| pod.key.namespace == key.namespace && pod.shape.owner == owner)
            .collect();

        let admitted = self.admit_pod(key, template, None, priority_classes, old_pods.first().copied())?;
        let shape = Arc::make_mut(&mut daemon_set.pod.shape);
        shape.requests = admitted.shape.requests.clone();
        shape.priority = admitted.shape.priority;
        for pod in &old_pods {
            self.delete_pod(pod);
        }

        let constraints = &daemon_set.pod.shape.node_rules;
        let mut node_count = 0;
        for node in before.nodes.values() {
            if constraints.admits(node) {
                node_count += 1;
                self.run_daemon_pod(key, &daemon_set.pod, node);
            }
        }
        let is_new = old_pods.is_empty() && !before.daemon_sets.contains_key(key);
        let change = if is_new { "new" } else { "updated" };
        self.report
            .changes
            .push(format!("DaemonSet {key}: {change}, on {} and on new ones", count(node_count, "node")));

        // A snapshot with no DaemonSet objects has its DaemonSet pods taken at face value. Adding this one object
        // would make the planner treat the other DaemonSets as deleted.
        let lacks_daemon_sets = before.daemon_sets.is_empty()
            && before.pods().any(|pod| pod.shape.role == PodRole::Daemon && pod.shape.owner != owner);
        if lacks_daemon_sets {
            let warning =
                format!("the snapshot has no DaemonSets, so {key} is not counted in groups that have no node");
            self.warnings.insert(warning);
        } else {
            self.store.apply(Object::DaemonSet(Box::new(daemon_set)));
        }
        Ok(())
    }

    /// Binds a copy of `template` to the node, or reports that it could not run there.
    fn run_daemon_pod(&mut self, daemon_set: &ObjectKey, template: &Pod, node: &Node) {
        self.warn_of_unallocated_claims(daemon_set, template);
        let key = ObjectKey::new(daemon_set.namespace.clone(), format!("{}-{}", daemon_set.name, node.name));
        match self.preempt_for(template, node) {
            Ok(()) => self.store.apply(Object::Pod(Pod { key, node: Some(node.name.clone()), ..template.clone() })),
            Err(message) => self.report.stranded_pods.push(StrandedPod { pod: key, message }),
        }
    }

    /// Preempts pods of lower priority, the lowest first, until the DaemonSet's pod fits. If it cannot fit, no pod is
    /// preempted.
    fn preempt_for(&mut self, daemon_pod: &Pod, node: &Node) -> Result<(), String> {
        let bound_pods = self.store.snapshot().pods_on(&node.name);
        let mut free = node.allocatable.clone();
        for pod in bound_pods {
            for taken in &pod.shape.host_ports {
                if daemon_pod.shape.host_ports.iter().any(|wanted| wanted.clashes_with(taken)) {
                    return Err(format!("host port {} is taken on node {}", taken.port, node.name));
                }
            }
            free.subtract(&pod.shape.requests);
        }

        let mut candidates = bound_pods.to_vec();
        candidates.retain(|pod| pod.shape.role == PodRole::Workload && pod.shape.priority < daemon_pod.shape.priority);
        candidates.sort_by_key(|pod| Reverse(pod.shape.priority));
        let mut victims = Vec::new();
        while !free.covers(&daemon_pod.shape.requests) {
            let Some(victim) = candidates.pop() else {
                return Err(format!("node {} has too little free capacity for it", node.name));
            };
            free.add(&victim.shape.requests);
            victims.push(victim);
        }
        for victim in &victims {
            self.delete_and_recreate_pod(victim);
        }
        Ok(())
    }
}

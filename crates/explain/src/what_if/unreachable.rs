//! The first phase of a loss, in which the lost nodes' Node objects still exist. They still make a domain for topology
//! spread and count toward their groups' sizes, and no kubelet confirms that their pods have stopped.

use super::SimulatedCluster;
use super::difference::most_relevant_message;
use super::loss::Outage;
use crate::ExplainInput;
use crate::input::members;
use bellows_model::{
    Effect, Instance, Kind, Node, Object, ObjectKey, Plan, Pod, PodRole, StrandedPod, Taint, UnschedulableReason,
    WhatIf, WhileNodesExist,
};
use bellows_plan::estimate;
use std::collections::BTreeSet;

const UNREACHABLE_TAINT: &str = "node.kubernetes.io/unreachable";

impl SimulatedCluster {
    /// Every pod that cannot run in this phase, once the node controller has evicted those of the lost nodes.
    pub(super) fn while_nodes_exist(&self, outage: &Outage, actual: &ExplainInput) -> WhileNodesExist {
        let mut cluster = Self::new(self.planning_input());
        cluster.close_zones(outage);
        let mut phase = WhileNodesExist::default();
        for node in outage.nodes.values() {
            cluster.store.apply(Object::Node(unreachable(node)));
            for pod in self.store.snapshot().pods_on(&node.name) {
                if pod.shape.role != PodRole::Workload || pod.deletion.is_some() {
                    continue;
                }
                match why_unreplaced(pod) {
                    Some(why) => phase.unreplaced_pods.push(StrandedPod { pod: pod.key.clone(), message: why.into() }),
                    None => cluster.evict_from_unreachable_node(pod),
                }
            }
        }

        let plan = estimate(&cluster.planning_input(), &actual.options).plan_scale_down(&actual.seniority).plan;
        for entry in &plan.unschedulable {
            // These are the rules that the lost nodes still count for. A group in a lost zone only says that it is lost.
            let placement = [UnschedulableReason::TopologySpread, UnschedulableReason::PodAffinity];
            let message = match entry.reasons.iter().find(|reason| placement.contains(&reason.code)) {
                Some(reason) => reason.message.clone(),
                None => most_relevant_message(&entry.reasons),
            };
            phase.stranded_pods.push(StrandedPod { pod: entry.pod.clone(), message });
        }
        phase
    }

    /// Stops the launches in the lost zones, and leaves the instances of the lost nodes in their groups.
    fn close_zones(&mut self, outage: &Outage) {
        let mut lost_instances = Vec::new();
        for (name, member) in members(&self.input) {
            if outage.nodes.contains_key(name) {
                lost_instances.push((member.group.name.clone(), name.clone()));
            }
        }
        self.remove_instances(outage);
        for group in &mut self.input.fleet.groups {
            for (_, node) in lost_instances.iter().filter(|(name, _)| *name == group.name) {
                group.instances.push(Instance { id: node.clone(), node: Some(node.clone()), ..Instance::default() });
                group.target_size += 1;
            }
        }
    }

    /// The pod stays Terminating beside its successor, where anti-affinity still counts it.
    fn evict_from_unreachable_node(&mut self, pod: &Pod) {
        self.delete_and_recreate_pod(pod);
        // The successor has taken the pod's name, by which the answer lists it.
        let key = ObjectKey::new(pod.key.namespace.clone(), format!("{} (terminating)", pod.key.name));
        self.store.apply(Object::Pod(Pod { key, deletion: Some(self.input.now), ready: false, ..pod.clone() }));
    }
}

/// Keeps the pods that do run after the Nodes have been deleted. The others are in `report`, or never ran.
pub(super) fn without_lasting(mut phase: WhileNodesExist, report: &WhatIf, plan: &Plan) -> WhileNodesExist {
    let mut lasting: BTreeSet<&ObjectKey> = report.stranded_pods.iter().map(|stranded| &stranded.pod).collect();
    lasting.extend(plan.unschedulable.iter().map(|entry| &entry.pod));
    for pods in [&mut phase.stranded_pods, &mut phase.unreplaced_pods] {
        pods.retain(|stranded| !lasting.contains(&stranded.pod));
        pods.sort_by(|a, b| a.pod.cmp(&b.pod));
    }
    phase
}

fn unreachable(node: &Node) -> Node {
    // With no creation time, a young node does not pass for one that is still starting.
    let mut node = Node { ready: false, has_turned_unready: true, created: None, ..node.clone() };
    for effect in [Effect::NoSchedule, Effect::NoExecute] {
        node.taints.push(Taint { effect, ..Taint::no_schedule(UNREACHABLE_TAINT) });
    }
    node
}

/// `None` if its controller makes a successor without waiting for it to go.
fn why_unreplaced(pod: &Pod) -> Option<&'static str> {
    let tolerations = &pod.shape.node_rules.tolerations;
    if tolerations.iter().any(|rule| rule.key.is_none() && rule.effect.is_none_or(|effect| effect == Effect::NoExecute))
    {
        return Some("it tolerates every taint, so it is not evicted from its lost node");
    }
    let owner = pod.shape.owner.as_ref()?;
    // An operator that gives its pods claims ties them to the pods' names, as a StatefulSet does.
    let is_operators = Kind::named(&owner.kind).is_none();
    if owner.kind_name() == "StatefulSet" || (is_operators && !pod.claims.is_empty()) {
        return Some("it stays Terminating on its lost node, and its successor needs its name");
    }
    None
}

//! Finds signs that the files hold only a part of a cluster. A node whose pods or volumes were left out looks
//! unneeded, so a plan from such files removes more than one from the cluster would.

use bellows_model::text::{count, some_of};
use bellows_model::{Kind, PodRole, Snapshot, Str};
use std::collections::BTreeSet;

/// `kubectl cluster-info dump` takes the pods of `kube-system` and of the current namespace, unless it is told otherwise.
const DUMPED_NAMESPACES: usize = 2;
/// A few idle nodes are usual in a small cluster, however few namespaces it has.
const MIN_IDLE_NODES: usize = 5;
const NAMES_SHOWN: usize = 3;

pub(super) fn warnings(snapshot: &Snapshot) -> Vec<String> {
    let signs = [missing_pods(snapshot), missing_nodes(snapshot), missing_storage(snapshot)];
    signs.into_iter().flatten().map(|sign| format!("the input looks partial: {sign}")).collect()
}

fn missing_pods(snapshot: &Snapshot) -> Option<String> {
    const ADVICE: &str = "A node whose pods are left out looks unneeded; take the pods with --all-namespaces";
    let with_pods: BTreeSet<&Str> = snapshot.pods().map(|pod| &pod.key.namespace).collect();
    let has_workload = |node: &Str| snapshot.pods_on(node).iter().any(|pod| pod.shape.role == PodRole::Workload);
    let idle = snapshot.nodes.keys().filter(|node| !has_workload(node)).count();
    let nodes = snapshot.nodes.len();
    if with_pods.len() <= DUMPED_NAMESPACES && idle >= MIN_IDLE_NODES && idle * 2 > nodes {
        if with_pods.is_empty() {
            return Some(format!("it has {nodes} nodes and no pod. {ADVICE}"));
        }
        let names = some_of(&Vec::from_iter(with_pods), NAMES_SHOWN);
        return Some(format!("it has pods only in {names}, and {idle} of its {nodes} nodes run no workload. {ADVICE}"));
    }

    // A Job may have finished, and finished pods are not kept.
    let controllers = snapshot.controllers.iter().filter(|(kind, _)| **kind != Kind::Job);
    let without_pods: BTreeSet<&Str> = controllers
        .flat_map(|(_, table)| table.values())
        .filter(|controller| controller.replicas.is_some_and(|replicas| replicas > 0))
        .map(|controller| &controller.key.namespace)
        .filter(|namespace| !with_pods.contains(namespace))
        .collect();
    if without_pods.is_empty() || nodes == 0 {
        return None;
    }
    Some(format!("it has workloads but no pod in {}. {ADVICE}", some_of(&Vec::from_iter(without_pods), NAMES_SHOWN)))
}

fn missing_nodes(snapshot: &Snapshot) -> Option<String> {
    let missing: Vec<&Str> = snapshot.bound_pods.keys().filter(|node| !snapshot.nodes.contains_key(*node)).collect();
    if missing.is_empty() {
        return None;
    }
    Some(format!("pods run on {} that it lacks: {}", count(missing.len(), "node"), some_of(&missing, NAMES_SHOWN)))
}

/// Only where a whole kind is absent. A pod was bound only once its claims existed, and a claim once its volume did.
fn missing_storage(snapshot: &Snapshot) -> Option<String> {
    const ADVICE: &str = "Local data and the zones of volumes are then unknown; add pvc and pv to it";
    if snapshot.claims.is_empty() && snapshot.pods().any(|pod| pod.node.is_some() && !pod.claims.is_empty()) {
        return Some(format!("running pods use PersistentVolumeClaims, and it has none. {ADVICE}"));
    }
    if snapshot.volumes.is_empty() && snapshot.claims.values().any(|claim| claim.bind_completed) {
        return Some(format!("claims are bound to PersistentVolumes, and it has none. {ADVICE}"));
    }
    None
}

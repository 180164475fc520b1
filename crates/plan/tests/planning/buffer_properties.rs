//! On seeded random clusters, no real pod's place rests on a buffer's simulated pods. The checker knows nothing of those.

use crate::buffers::buffering;
use crate::{decide, planning_input};
use bellows_check::random::{Purpose, cluster, seeds};
use bellows_check::{Case, check};
use bellows_model::{Plan, Snapshot};
use serde_json::{Value, json};
use std::sync::Arc;

/// A buffer of one pod like each of some of the cluster's own, with their labels, affinity and spread.
fn buffers_like(objects: &[Value], seed: u64) -> Vec<Value> {
    let pods = objects.iter().filter(|object| object["kind"] == "Pod" && object["spec"]["nodeName"].is_string());
    let mut buffers = Vec::new();
    for pod in pods.skip(seed as usize % 3).step_by(3) {
        let metadata = json!({"name": pod["metadata"]["name"], "namespace": pod["metadata"]["namespace"]});
        let template = json!({"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]});
        let spec = json!({"podTemplateRef": {"name": metadata["name"]}, "replicas": 1});
        buffers.push(json!({"kind": "PodTemplate", "metadata": metadata, "template": template}));
        buffers.push(json!({"kind": "CapacityBuffer", "metadata": metadata, "spec": spec}));
    }
    buffers
}

/// The nodes that a buffer keeps are marked as opted out, so that the checker sees a reason for them to stay.
fn excuse_kept_nodes(plan: &Plan, snapshot: &mut Snapshot) {
    for kept in plan.kept.iter().filter(|kept| kept.message.contains("CapacityBuffer")) {
        let node = Arc::make_mut(&mut snapshot.nodes).get_mut(&kept.node).unwrap();
        Arc::make_mut(node).scale_down_disabled = true;
    }
}

#[test]
fn every_plan_with_buffers_passes_the_checker_without_them() {
    let seeds = seeds(0..450);
    let mut drains = 0;
    let mut failures = Vec::new();
    for seed in seeds.clone() {
        let mut cluster = cluster(seed, Purpose::Planning);
        // The checker would refuse a new node that is for simulated pods.
        for group in &mut cluster.groups {
            group.max_size = group.target_size;
        }
        let objects = [buffers_like(&cluster.objects, seed), cluster.objects].concat();
        let mut input = planning_input(&objects, cluster.groups);
        let output = decide(&input, &buffering());
        excuse_kept_nodes(&output.plan, &mut input.snapshot);
        drains += output.plan.scale_down.iter().filter(|entry| !entry.moves.is_empty()).count();
        let (snapshot, groups) = (&input.snapshot, &input.fleet.groups);
        if let Err(broken) =
            check(&Case { snapshot, groups, max_nodes_total: None, plan: &output.plan, order: &output.order })
        {
            failures.push(format!("seed {seed}: {broken}"));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(drains >= seeds.count() / 8, "too easy: {drains} drains");
}

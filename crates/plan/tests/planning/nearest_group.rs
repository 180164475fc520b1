//! The order of a pod's reasons, and the change that is suggested for the first.

use crate::objects::{group, pods};
use crate::planning_input;
use bellows_model::{Effect, NodeGroup, Taint};
use bellows_plan::{UnneededNodes, estimate};
use serde_json::{Value, json};
use std::sync::Arc;

/// A group with the label `workload=NAME`.
fn labelled(name: &str, cores: i64) -> NodeGroup {
    let mut group = group(name, cores);
    group.template.labels = [("workload", name)].into_iter().collect();
    group
}

/// The same, with the taint `dedicated=NAME`.
fn dedicated(name: &str, cores: i64) -> NodeGroup {
    let mut group = labelled(name, cores);
    group.template.taints = vec![Taint { key: "dedicated".into(), value: name.into(), effect: Effect::NoSchedule }];
    group
}

fn tolerating(name: &str) -> Value {
    json!([{"key": "dedicated", "value": name}])
}

/// For one pod with these fields in its spec: its first reason's group, and the changes that are suggested.
#[track_caller]
fn nearest(spec: Value, others: &[Value], groups: Vec<NodeGroup>) -> (String, Vec<String>) {
    let mut pod = pods("app", 1, 1).remove(0);
    pod["spec"].as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
    let input = planning_input(&[&[pod], others].concat(), groups);
    let (output, mut diagnostics) =
        estimate(&input, &Arc::default()).plan_scale_down_with_diagnostics(&UnneededNodes::default());
    let entry = &output.plan.unschedulable[0];
    let suggestion = diagnostics.remedy(&input.snapshot.unbound_pods[&entry.pod], &entry.reasons).unwrap();
    assert_eq!(suggestion.node_group, entry.reasons[0].node_group);
    (suggestion.node_group.unwrap().into(), suggestion.changes)
}

#[test]
fn a_group_with_too_few_gpus_is_nearer_than_one_with_none() {
    let mut gpu = dedicated("gpu", 8);
    gpu.template.allocatable.as_mut().unwrap().set("nvidia.com/gpu", 4);
    let groups = vec![labelled("general", 8), dedicated("db", 8), gpu];
    let containers = json!([{"resources": {"requests": {"nvidia.com/gpu": 8}}}]);
    let (group, changes) =
        nearest(json!({"containers": containers, "tolerations": tolerating("gpu")}), &[], groups.clone());
    assert_eq!(group, "gpu");
    assert_eq!(changes, ["lower the pod's nvidia.com/gpu request from 8 to 4"]);

    let (group, changes) = nearest(json!({"containers": containers}), &[], groups);
    assert_eq!((group.as_str(), changes.len()), ("gpu", 2));
}

#[test]
fn a_misspelled_label_is_corrected() {
    let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [
        {"matchExpressions": [{"key": "workload", "operator": "In", "values": ["cii"]}]},
    ]}}});
    for (field, value, typed) in [
        ("nodeSelector", json!({"workload": "cii"}), "workload=cii"),
        ("nodeSelector", json!({"worklaod": "ci"}), "worklaod=ci"),
        ("affinity", affinity, "workload=cii"),
    ] {
        for ci in [dedicated("ci", 4), labelled("ci", 4)] {
            let spec = json!({field: value, "tolerations": tolerating("ci")});
            let (group, changes) = nearest(spec, &[], vec![labelled("general", 4), ci]);
            assert_eq!(group, "ci");
            assert_eq!(changes, [format!("let the pod select workload=ci, since no group has {typed}")]);
        }
    }
}

#[test]
fn a_toleration_shows_which_group_was_meant() {
    let spec = json!({"nodeSelector": {"workload": "builds"}, "tolerations": tolerating("ci")});
    let (group, changes) = nearest(spec, &[], vec![labelled("general", 4), dedicated("ci", 4)]);
    assert_eq!(group, "ci");
    assert_eq!(changes, ["change the pod's nodeSelector from workload=builds to workload=ci"]);
}

#[test]
fn a_label_that_some_group_has_is_not_taken_for_a_misspelling() {
    let spec = json!({"nodeSelector": {"workload": "db-a"}, "containers": [{"resources": {"requests": {"cpu": 5}}}]});
    assert_eq!(nearest(spec, &[], vec![labelled("db-b", 8), labelled("db-a", 4)]).0, "db-a");
}

#[test]
fn a_group_that_the_pod_fits_is_nearest_even_while_its_zone_is_backed_off() {
    let closed = NodeGroup { closed_zones: [("zone-a".into(), "no capacity".into())].into(), ..group("web", 4) };
    let (group, changes) = nearest(json!({}), &[], vec![dedicated("db", 4), closed]);
    assert_eq!(group, "web");
    assert_eq!(changes, ["wait until it can launch in zone-a again (no capacity)"]);
}

#[test]
fn an_obstacle_behind_the_first_counts_too() {
    let in_zone_b =
        json!([{"matchExpressions": [{"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["zone-b"]}]}]);
    let storage = [
        json!({"kind": "PersistentVolume", "metadata": {"name": "pv"}, "spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": in_zone_b}}}}),
        json!({"kind": "PersistentVolumeClaim", "spec": {"volumeName": "pv"},
            "metadata": {"name": "data", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}}),
    ];
    let spec = json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]});
    let db_b = NodeGroup { zones: vec!["zone-b".into()], ..dedicated("db-b", 4) };
    assert_eq!(nearest(spec, &storage, vec![dedicated("db-a", 4), db_b]).0, "db-b");
}

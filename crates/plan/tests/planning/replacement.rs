//! What it would take to replace existing nodes.

use crate::objects::*;
use crate::planning_input;
use bellows_model::{NodeGroup, UnschedulableReason};
use bellows_plan::{Estimate, Options, Replacement, UnneededNodes, estimate};
use serde_json::{Value, json};

fn running_on(node: &str, mut pods: Vec<Value>) -> Vec<Value> {
    for pod in &mut pods {
        pod["spec"]["nodeName"] = node.into();
    }
    pods
}

/// `large` runs five pods of two cores, and `spare` has two cores free. A node of `small` holds two such pods.
fn cluster(max_small_nodes: u32, more: Vec<Value>) -> Estimate {
    let nodes = vec![node("large", 16, OLD), node("spare", 2, OLD)];
    let objects = [nodes, running_on("large", pods("web", 5, 2)), more].concat();
    let groups = vec![
        NodeGroup { max_size: 1, ..with_members(group("big", 16), &["large"]) },
        NodeGroup { max_size: max_small_nodes, ..group("small", 4) },
    ];
    estimate(&planning_input(&objects, groups), &Options::default().into())
}

fn pods_by_new_node(replacement: &Replacement) -> Vec<usize> {
    replacement.scale_up.iter().flat_map(|entry| &entry.nodes).map(|node| node.pods.len()).collect()
}

fn move_targets(replacement: &Replacement) -> Vec<&str> {
    replacement.moves.iter().map(|entry| entry.to.as_str()).collect()
}

#[test]
fn displaced_pods_use_free_capacity_and_then_new_nodes() {
    let replacement = cluster(10, vec![]).replacement_for(&["large"]).unwrap();
    assert_eq!(replacement.unschedulable, []);
    assert_eq!(move_targets(&replacement), ["spare"]);
    assert_eq!(replacement.scale_up[0].node_group, "small");
    assert_eq!(pods_by_new_node(&replacement), [2, 2]);
}

#[test]
fn nothing_is_planned_unless_every_displaced_pod_gets_a_node() {
    let replacement = cluster(1, vec![]).replacement_for(&["large"]).unwrap();
    assert_eq!(replacement.scale_up, []);
    assert_eq!(replacement.moves, []);
    assert_eq!(replacement.unschedulable.len(), 5);
    assert!(replacement.unschedulable.iter().all(|pod| pod.reasons[1].code == UnschedulableReason::GroupAtMax));
}

#[test]
fn no_pod_moves_to_a_replaced_node_even_if_it_tolerates_every_taint() {
    let mut tolerant = running_on("large", pods("tolerant", 1, 2));
    tolerant[0]["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    let replacement = cluster(10, tolerant).replacement_for(&["large", "spare"]).unwrap();
    assert_eq!(replacement.moves, []);
    assert_eq!(pods_by_new_node(&replacement), [2, 2, 2]);
}

#[test]
fn a_pod_that_no_node_can_take_stops_the_replacement() {
    let mut orphan = running_on("large", pods("orphan", 1, 1));
    orphan[0]["spec"]["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "missing"}}]);
    let replacement = cluster(10, orphan).replacement_for(&["large"]).unwrap();
    assert_eq!(replacement.scale_up, []);
    let codes: Vec<_> = replacement.unschedulable.iter().map(|pod| pod.reasons[0].code).collect();
    assert_eq!(codes, [UnschedulableReason::ClaimMissing; 6]);
}

/// Of three pending pods of three cores, two wait for `large` and one gets a node of `small`.
#[test]
fn the_estimates_own_pods_and_nodes_count_and_are_left_as_they_were() {
    let with_pending = |max_small_nodes| cluster(max_small_nodes, pods("pending", 3, 3));
    let mut estimate = with_pending(5);
    let replacement = estimate.replacement_for(&["large"]).unwrap();
    assert_eq!(pods_by_new_node(&replacement).len(), 4);
    assert_eq!(pods_by_new_node(&replacement).iter().sum::<usize>(), 6);
    assert_eq!(with_pending(4).replacement_for(&["large"]).unwrap().scale_up, []);

    assert_eq!(estimate.replacement_for(&["large"]), Some(replacement));
    assert_eq!(estimate.replacement_for(&["no-such-node"]), None);
    let unneeded = UnneededNodes::default();
    assert_eq!(estimate.plan_scale_down(&unneeded).plan, with_pending(5).plan_scale_down(&unneeded).plan);
}

#[test]
fn displaced_pods_do_not_count_on_upcoming_nodes() {
    let objects = [vec![node("old", 4, OLD)], running_on("old", pods("web", 1, 2))].concat();
    let groups = vec![NodeGroup { target_size: 2, ..with_members(group("web", 4), &["old"]) }];
    let replacement =
        estimate(&planning_input(&objects, groups), &Options::default().into()).replacement_for(&["old"]).unwrap();
    assert_eq!(pods_by_new_node(&replacement), [1]);
}

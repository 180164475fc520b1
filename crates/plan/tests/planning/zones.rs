//! What tells an impaired zone from unhealthy groups.

use crate::objects::*;
use crate::{decide, planning_input};
use bellows_model::{NodeGroup, Plan, keys};
use bellows_plan::{Options, PlanningInput};
use serde_json::{Value, json};

/// Groups of four nodes by zone, with the nodes of the `unready` groups not ready.
fn with_unready(unready: &[&str], pending: Vec<Value>) -> PlanningInput {
    let mut objects = pending;
    let mut groups = Vec::new();
    for (name, zone) in [("a1", "zone-a"), ("a2", "zone-a"), ("a3", "zone-a"), ("b1", "zone-b"), ("b2", "zone-b")] {
        let names = [1, 2, 3, 4].map(|index| format!("{name}-{index}"));
        for member in &names {
            let mut node = node(member, 4, OLD);
            node["metadata"]["labels"][keys::ZONE] = json!(zone);
            node["status"]["conditions"][0]["status"] = json!(if unready.contains(&name) { "False" } else { "True" });
            let mut pod = pods(member, 1, 1).remove(0);
            pod["spec"]["nodeName"] = json!(member);
            objects.extend([pod, node]);
        }
        groups.push(NodeGroup {
            zones: vec![zone.into()],
            ..with_members(group(name, 4), &names.each_ref().map(String::as_str))
        });
    }
    planning_input(&objects, groups)
}

fn plan(input: &PlanningInput) -> Plan {
    decide(input, &Options { max_unready_percentage: 70.0, ..Options::default() }).plan
}

fn removes_a_ready_node(plan: &Plan) -> bool {
    plan.scale_down.iter().any(|entry| entry.node.starts_with('b'))
}

const ALL_OF_ZONE_A: [&str; 3] = ["a1", "a2", "a3"];

#[test]
fn unready_groups_stop_only_themselves_while_another_in_their_zone_is_healthy() {
    let plan = plan(&with_unready(&["a1", "a2"], pods("big", 1, 4)));
    assert_eq!((scale_up_deltas(&plan), plan.warnings.len()), (vec![("a3", 1)], 0));
    assert!(removes_a_ready_node(&plan));
}

#[test]
fn failed_launches_say_nothing_of_their_zone() {
    let mut input = with_unready(&[], pods("big", 1, 4));
    for group in ["a1", "a2"] {
        input.fleet.backed_off.insert(group.into(), "no Spot capacity".into());
        input.fleet.on_trial.insert(group.into());
    }
    let plan = plan(&input);
    assert_eq!((scale_up_deltas(&plan), plan.warnings.len()), (vec![("a3", 1)], 0));
    assert!(removes_a_ready_node(&plan));
}

#[test]
fn new_nodes_avoid_an_impaired_zone_and_no_ready_node_is_removed() {
    let mut input = with_unready(&ALL_OF_ZONE_A, pods("big", 1, 4));
    input.fleet.groups.push(group("a0", 4));
    let plan = plan(&input);
    assert_eq!(scale_up_deltas(&plan), [("b1", 1)]);
    let kept = plan.kept.iter().find(|entry| entry.node == "b2-1").unwrap();
    assert_eq!(kept.message, "no ready node is removed while zone zone-a is impaired");
}

#[test]
fn a_group_that_has_not_failed_tries_one_node_for_pods_that_need_the_impaired_zone() {
    let mut tied = pods("tied", 3, 4);
    for pod in &mut tied {
        pod["spec"]["nodeSelector"] = json!({keys::ZONE: "zone-a"});
    }
    let mut input = with_unready(&ALL_OF_ZONE_A, tied);
    input.fleet.groups.push(group("a0", 4));
    assert_eq!(scale_up_deltas(&plan(&input)), [("a0", 1)]);
}

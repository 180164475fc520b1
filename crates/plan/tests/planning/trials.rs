//! Labels that vary with the instance type, and the one node that settles a refusal which rests on a guess or a memory.

use crate::objects::*;
use crate::run::Run;
use crate::{decide, planning_input};
use bellows_model::UnschedulableReason::{CsiDriverMissing, InsufficientResources, NodeAffinity, Taint};
use bellows_model::{NodeGroup, Plan, keys};
use bellows_plan::Options;
use serde_json::{Value, json};
use std::time::Duration;

fn plan(objects: &[Value], groups: &[NodeGroup]) -> Plan {
    decide(&planning_input(objects, groups.into()), &Options::default()).plan
}

fn created(mut objects: Vec<Value>, at: &str) -> Vec<Value> {
    for object in &mut objects {
        object["metadata"]["creationTimestamp"] = json!(at);
    }
    objects
}

fn mixed() -> NodeGroup {
    let mut mixed = group("mixed", 4);
    mixed.template.label_variants =
        ["m5.large", "m5a.large"].map(|name| [(keys::INSTANCE_TYPE, name)].into_iter().collect()).into();
    mixed
}

/// Three pods of one node each.
fn requiring(key: &str, operator: &str, values: &[&str]) -> Vec<Value> {
    let term = json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
    let mut pods = pods("web", 3, 4);
    for pod in &mut pods {
        pod["spec"]["affinity"] =
            json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}});
    }
    pods
}

#[test]
fn a_mixed_group_grows_for_a_term_that_holds_for_all_its_types_and_tries_one_node_if_for_some() {
    for key in [keys::INSTANCE_TYPE, keys::BETA_INSTANCE_TYPE] {
        for (operator, values, nodes) in [
            ("In", &["m5.large", "m5a.large"][..], 3),
            ("NotIn", &["t3.large"], 3),
            ("Exists", &[], 3),
            ("In", &["m5.large"], 1),
            ("In", &["m5a.large"], 1),
            ("NotIn", &["m5.large"], 1),
            ("NotIn", &["m5.large", "m5a.large"], 0),
            ("DoesNotExist", &[], 0),
        ] {
            let plan = plan(&requiring(key, operator, values), &[mixed()]);
            let planned: u32 = plan.scale_up.iter().map(|entry| entry.delta).sum();
            assert_eq!(planned, nodes, "{key} {operator} {values:?}");
            assert_eq!(refusals(&plan), vec![NodeAffinity; 3 - nodes as usize]);
        }
    }
}

#[test]
fn a_mixed_groups_types_are_learned_from_its_members() {
    let mut objects = requiring(keys::INSTANCE_TYPE, "In", &["m5.large", "m5a.large"]);
    for (name, instance_type) in [("a", "m5.large"), ("b", "m5a.large")] {
        let mut member = node(name, 4, OLD);
        member["metadata"]["labels"][keys::INSTANCE_TYPE] = json!(instance_type);
        objects.push(member);
    }
    assert_eq!(scale_up_deltas(&plan(&objects, &[with_members(group("mixed", 4), &["a", "b"])])), [("mixed", 1)]);
}

#[test]
fn no_node_is_tried_where_another_group_is_sure_or_one_is_on_its_way() {
    let pods = requiring(keys::INSTANCE_TYPE, "In", &["m5.large"]);
    let mut sure = group("sure", 4);
    sure.template.labels = [(keys::INSTANCE_TYPE, "m5.large")].into_iter().collect();
    assert_eq!(scale_up_deltas(&plan(&pods, &[mixed(), sure])), [("sure", 3)]);

    let other = NodeGroup { name: "other".into(), ..mixed() };
    assert_eq!(scale_up_deltas(&plan(&pods, &[mixed(), other.clone()])), [("mixed", 1)]);

    let plan = plan(&pods, &[mixed(), NodeGroup { target_size: 1, ..other }]);
    assert_eq!((scale_up_deltas(&plan), plan.waiting.len()), (vec![], 1));
}

#[test]
fn the_first_reason_of_a_pod_behind_a_trial_node_is_that_groups() {
    let plan = plan(&requiring(keys::INSTANCE_TYPE, "In", &["m5.large"]), &[group("another", 4), mixed()]);
    let first = &plan.unschedulable[0].reasons[0];
    assert!(first.message.ends_with("one new node of group mixed is tried first"), "{first:?}");
}

#[test]
fn a_trial_node_keeps_to_the_limits() {
    let pods = requiring(keys::INSTANCE_TYPE, "In", &["m5.large"]);
    let plan = plan(&pods, &[NodeGroup { max_size: 0, ..mixed() }]);
    assert_eq!(scale_up_deltas(&plan), []);
    assert!(plan.unschedulable[0].reasons[0].message.contains("some of its instance types suit the pod, but"));

    let options = Options { cores_total: 0..=3, ..Options::default() };
    assert_eq!(scale_up_deltas(&decide(&planning_input(&pods, vec![mixed()]), &options).plan), []);
}

/// Predicted to have 15 GiB, and at most 16.
fn predicted() -> NodeGroup {
    let mut predicted = group("web", 4);
    predicted.template.max_allocatable = predicted.template.allocatable.clone();
    predicted.template.allocatable.as_mut().unwrap().memory = 15 << 30;
    predicted
}

#[test]
fn a_pod_that_may_fit_a_real_node_gets_one_and_that_node_settles_it() {
    let large = created(pods("large", 3, 4), "2026-01-01T11:00:00Z");
    let first = plan(&large, &[predicted()]);
    assert_eq!((scale_up_deltas(&first), refusals(&first)), (vec![("web", 1)], vec![InsufficientResources; 2]));
    assert_eq!(
        first.warnings,
        ["group web gets one trial node, since a real node may suit the pod better than predicted"]
    );
    assert_eq!(scale_up_deltas(&plan(&pods("too-large", 1, 5), &[predicted()])), []);

    let with_trial_node = |run: &mut Run, memory: &str| {
        let mut member = node("a", 4, "2026-01-01T11:30:00Z");
        member["status"]["allocatable"]["memory"] = json!(memory);
        run.plan(&[large.clone(), vec![member]].concat(), &with_members(predicted(), &["a"]))
    };
    assert_eq!(scale_up_deltas(&with_trial_node(&mut Run::default(), "16Gi")), [("web", 2)]);

    let mut run = Run::default();
    assert_eq!(scale_up_deltas(&with_trial_node(&mut run, "15500Mi")), []);
    run.later = Duration::from_hours(24);
    assert_eq!(scale_up_deltas(&run.plan(&large, &predicted())), []);
}

#[test]
fn a_driver_that_earlier_nodes_lacked_earns_one_node_and_a_failed_trial_is_not_repeated_soon() {
    let mut run = Run::default();
    let with_member = with_members(group("db", 4), &["a"]);
    let claims = created(stateful(6, EBS, "WaitForFirstConsumer"), "2026-01-01T11:00:00Z");
    let without_driver = |created| [claims.clone(), vec![node("a", 4, created), csi_node("a", None)]].concat();
    // A member that is there shows what the group is now.
    assert_eq!(refusals(&run.plan(&without_driver(OLD), &with_member)), [CsiDriverMissing; 6]);

    let at_zero = run.plan(&claims, &group("db", 4));
    assert_eq!(scale_up_deltas(&at_zero), [("db", 1)]);
    assert!(at_zero.warnings.iter().any(|warning| warning.starts_with("group db gets one trial node")));

    run.later = Duration::from_mins(30);
    assert_eq!(refusals(&run.plan(&without_driver("2026-01-01T12:01:00Z"), &with_member)), [CsiDriverMissing; 6]);
    let held = run.plan(&claims, &group("db", 4));
    assert_eq!(scale_up_deltas(&held), []);
    let message = &held.unschedulable[0].reasons[0].message;
    assert!(message.ends_with("but node a did not, so none is tried until 2026-01-01T15:01:00Z"), "{message}");

    run.later = Duration::from_hours(4);
    assert_eq!(scale_up_deltas(&run.plan(&claims, &group("db", 4))), [("db", 1)]);
}

#[test]
fn a_learned_taint_earns_one_node_and_a_declared_one_none() {
    let mut tainted = node("a", 4, OLD);
    tainted["spec"] = json!({"taints": [{"key": "dedicated", "effect": "NoSchedule"}]});
    let undescribed = NodeGroup { template: Default::default(), ..group("web", 4) };
    let mut run = Run::default();
    run.plan(&[tainted], &with_members(undescribed.clone(), &["a"]));
    assert_eq!(scale_up_deltas(&run.plan(&pods("web", 3, 4), &undescribed)), [("web", 1)]);

    let mut declared = group("web", 4);
    declared.template.taints =
        serde_json::from_value(json!([{"key": "dedicated", "value": "", "effect": "NoSchedule"}])).unwrap();
    assert_eq!(refusals(&plan(&pods("web", 1, 4), &[declared])), [Taint]);
}

//! What one plan learns of a group and the next one uses.

use crate::objects::*;
use crate::planning_input;
use crate::run::Run;
use bellows_model::{NodeGroup, NodeTemplate, UnremovableReason, UnschedulableReason};
use bellows_plan::Options;
use serde_json::Value;
use std::time::Duration;

fn claims() -> Vec<Value> {
    stateful(6, EBS, "WaitForFirstConsumer")
}

#[test]
fn a_limit_is_remembered_at_zero_until_the_template_changes() {
    let mut run = Run::default();
    run.plan(&[node("a", 4, OLD), csi_node("a", Some(2))], &with_members(group("db", 4), &["a"]));
    assert_eq!(scale_up_deltas(&run.plan(&claims(), &group("db", 4))), [("db", 3)]);

    let plan = run.plan(&[claims(), vec![node("other", 0, OLD), csi_node("other", Some(0))]].concat(), &group("db", 8));
    assert_eq!(scale_up_deltas(&plan), [("db", 1)]);
    assert!(plan.warnings[0].contains("CSI drivers of group db are unknown"));
}

#[test]
fn a_node_smaller_than_its_template_is_not_launched_twice() {
    let mut run = Run::default();
    let big = pods("big", 1, 4);
    assert_eq!(scale_up_deltas(&run.plan(&big, &group("web", 4))), [("web", 1)]);
    let with_member =
        run.plan(&[big.clone(), vec![node("a", 3, YOUNG)]].concat(), &with_members(group("web", 4), &["a"]));
    assert_eq!(refusals(&with_member), [UnschedulableReason::InsufficientResources]);
    assert_eq!(refusals(&run.plan(&big, &group("web", 4))), [UnschedulableReason::InsufficientResources]);
}

#[test]
fn a_driver_that_never_comes_is_waited_for_then_given_up_on_then_tried_again() {
    let mut promising = group("db", 4);
    promising.template.csi_drivers = ebs(25);
    let objects = [claims(), vec![node("a", 4, YOUNG), csi_node("a", None)]].concat();
    let mut run = Run::default();
    let with_member = with_members(promising.clone(), &["a"]);
    assert_eq!(run.plan(&objects, &with_member).waiting.len(), 6);

    run.later = Duration::from_mins(20);
    let plan = run.plan(&objects, &with_member);
    assert_eq!(refusals(&plan), [UnschedulableReason::CsiDriverMissing; 6]);
    assert!(plan.warnings[0].starts_with("node a never got the CSI driver ebs.csi.aws.com"));
    assert_eq!(scale_up_deltas(&run.plan(&claims(), &promising)), []);

    run.later = Duration::from_hours(4);
    assert_eq!(scale_up_deltas(&run.plan(&claims(), &promising)), [("db", 1)]);
}

#[test]
fn a_node_that_is_still_starting_already_shows_that_the_template_is_too_large() {
    let mut promising = with_members(group("web", 4), &["a"]);
    promising.template.csi_drivers = ebs(25);
    let mut big = pods("big", 1, 4);
    big[0]["status"] =
        serde_json::json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]});
    let mut input = planning_input(&[big, vec![node("a", 3, YOUNG), csi_node("a", None)]].concat(), vec![promising]);
    input.live = true;
    assert_eq!(
        refusals(&crate::decide(&input, &Options::default()).plan),
        [UnschedulableReason::InsufficientResources]
    );
}

#[test]
fn a_node_that_loses_its_driver_while_it_is_removed_says_nothing_of_the_next() {
    let mut promising = group("db", 4);
    promising.template.csi_drivers = ebs(25);
    let mut run = Run::default();
    let mut leaving = node("a", 4, OLD);
    leaving["spec"] =
        serde_json::json!({"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]});
    run.plan(&[leaving, csi_node("a", None)], &with_members(promising.clone(), &["a"]));
    assert_eq!(scale_up_deltas(&run.plan(&claims(), &promising)), [("db", 1)]);
}

/// The digest is stored with what was learned. If it changed, an upgrade would forget every group.
#[test]
fn the_digest_of_a_template_is_the_same_in_every_release() {
    let stored: Value = serde_json::from_str(include_str!("../../../actors/fixtures/state-v1.json")).unwrap();
    let template: NodeTemplate = serde_json::from_value(stored["groups"]["nvme"]["learned"].clone()).unwrap();
    let mut run = Run::default();
    run.plan(&[], &NodeGroup { template, ..group("nvme", 4) });
    assert_eq!(serde_json::json!(run.memory["nvme"])["declared"], stored["groups"]["nvme"]["declared"]);
}

#[test]
fn a_group_that_cannot_be_read_is_left_alone_and_keeps_what_was_learned() {
    let member = [node("a", 3, OLD)];
    let mut run = Run::default();
    run.plan(&member, &with_members(group("web", 4), &["a"]));
    let unreadable = NodeGroup { read_failure: Some("internal error".into()), ..group("web", 8) };

    let plan = run.plan(&member, &with_members(unreadable.clone(), &["a"]));
    assert_eq!(plan.kept[0].code, UnremovableReason::Disabled);
    assert_eq!(refusals(&run.plan(&pods("small", 1, 1), &unreadable)), [UnschedulableReason::GroupUnhealthy]);
    // Its nodes are remembered to have three cores, so two such pods need a node each.
    assert_eq!(scale_up_deltas(&run.plan(&pods("half", 2, 2), &group("web", 4))), [("web", 2)]);
}

#[test]
fn what_was_learned_expires_once_the_group_has_been_empty_for_its_lifetime() {
    let options = Options { learned_template_lifetime: Duration::from_hours(1), ..Options::default() };
    let mut run = Run { options, ..Run::default() };
    let member = [node("a", 4, OLD), csi_node("a", Some(2))];
    run.plan(&member, &with_members(group("db", 4), &["a"]));
    for (minutes, nodes) in [(600, 3), (659, 3), (660, 1)] {
        run.later = Duration::from_mins(minutes);
        assert_eq!(scale_up_deltas(&run.plan(&claims(), &group("db", 4))), [("db", nodes)], "at minute {minutes}");
    }
}

#[test]
fn what_was_learned_outlasts_an_upgrade_to_predictions_with_a_maximum() {
    let mut run = Run::default();
    run.plan(&[node("a", 4, OLD), csi_node("a", Some(2))], &with_members(group("db", 4), &["a"]));
    let predicted = |cores| {
        let mut group = group("db", cores);
        group.template.max_allocatable = group.template.allocatable.clone();
        group
    };
    assert_eq!(scale_up_deltas(&run.plan(&claims(), &predicted(4))), [("db", 3)]);
    assert_eq!(scale_up_deltas(&run.plan(&claims(), &predicted(8))), [("db", 1)]);
}

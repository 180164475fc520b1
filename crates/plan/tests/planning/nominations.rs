//! Keeping pods on the nodes that were launched for them.

use crate::objects::*;
use crate::planning_input;
use bellows_model::{Instance, Launch, LaunchId, LaunchPurpose, LaunchState, NodeGroup};
use bellows_plan::{Estimate, LaunchAssignment, Nomination, Options, PlanningInput, estimate};
use serde_json::{Value, json};

fn run(input: &PlanningInput) -> Estimate {
    estimate(input, &Options::default().into())
}

fn launch(id: u64, zone: Option<&str>) -> Launch {
    Launch {
        id: LaunchId(id),
        group: "web".into(),
        zone: zone.map(Into::into),
        purpose: LaunchPurpose::PendingPods,
        state: LaunchState::AwaitingInstance,
        since: YOUNG.parse().unwrap(),
        instance: None,
    }
}

/// The launch that each pod waits for, in the order of the pods' names.
fn launches_by_pod(nominations: &[Nomination]) -> Vec<Option<u64>> {
    let mut sorted: Vec<&Nomination> = nominations.iter().collect();
    sorted.sort_by_key(|nomination| nomination.pod());
    sorted.iter().map(|nomination| nomination.launch().map(|launch| launch.0)).collect()
}

/// The input that follows a plan of two nodes for four pods. Its first node got launch 8, and its second launch 7.
fn after_two_launches(more_objects: &[Value]) -> PlanningInput {
    let mut nominations = run(&planning_input(&pods("web", 4, 2), vec![group("web", 4)])).expected;
    let assignment = |node_index, id| LaunchAssignment { group: "web".into(), node_index, launch: LaunchId(id) };
    Nomination::assign_launches(&mut nominations, &[assignment(0, 8), assignment(1, 7)]);
    assert_eq!(launches_by_pod(&nominations), [Some(8), Some(8), Some(7), Some(7)]);

    let objects = [&pods("web", 4, 2), more_objects].concat();
    let mut input = planning_input(&objects, vec![NodeGroup { target_size: 2, ..group("web", 4) }]);
    input.expected = nominations;
    input.fleet.launches = vec![launch(7, None), launch(8, None)];
    input
}

#[test]
fn pods_stay_on_their_own_launch() {
    let next = run(&after_two_launches(&[]));
    assert_eq!(next.scale_up, []);
    assert_eq!(launches_by_pod(&next.expected), [Some(8), Some(8), Some(7), Some(7)]);
}

#[test]
fn pods_whose_launch_is_unknown_take_a_node_that_no_other_pod_waits_for() {
    let mut input = after_two_launches(&[]);
    input.fleet.launches = vec![launch(7, None), launch(9, None)];
    let next = run(&input);
    assert_eq!(next.scale_up, []);
    assert_eq!(launches_by_pod(&next.expected), [Some(9), Some(9), Some(7), Some(7)]);
}

#[test]
fn pods_whose_launch_has_registered_take_the_vacant_node() {
    let mut input = after_two_launches(&[node("fresh", 4, YOUNG)]);
    let instance = Instance { id: "i-1".into(), node: Some("fresh".into()), ..Instance::default() };
    input.fleet.groups[0].instances = vec![instance];
    // The record of launches is behind the snapshot, and still lists this one.
    input.fleet.launches[0] = Launch { state: LaunchState::Launched, instance: Some("i-1".into()), ..launch(7, None) };
    let next = run(&input);
    assert_eq!(launches_by_pod(&next.expected), [Some(8), Some(8), None, None]);
    let plan = next.plan_scale_down(&Default::default()).plan;
    let nodes: Vec<_> = plan.waiting.iter().map(|entry| entry.node.as_deref()).collect();
    assert_eq!(nodes, [None, None, Some("fresh"), Some("fresh")]);
}

#[test]
fn a_launch_counts_in_the_zone_that_it_was_requested_in() {
    let mut zonal = pods("web", 2, 4);
    for pod in &mut zonal {
        pod["spec"]["nodeSelector"] = json!({"topology.kubernetes.io/zone": "zone-b"});
    }
    let zones = vec!["zone-a".into(), "zone-b".into()];
    let mut input =
        planning_input(&zonal, vec![NodeGroup { target_size: 2, zones, zone_is_choosable: true, ..group("web", 4) }]);
    input.fleet.launches = vec![launch(1, Some("zone-b")), launch(2, Some("zone-b"))];
    assert_eq!(run(&input).scale_up, []);
}

#[test]
fn stored_nominations_open_with_and_without_a_launch() {
    let stored = json!([
        {"pod": "default/db-0", "place": "nvme-2"},
        {"pod": "default/db-1", "place": ["nvme", 7]},
        {"pod": "default/db-2", "place": ["nvme", 0], "launch": 12},
    ]);
    let nominations: Vec<Nomination> = serde_json::from_value(stored.clone()).unwrap();
    assert_eq!(launches_by_pod(&nominations), [None, None, Some(12)]);
    assert_eq!(serde_json::to_value(&nominations).unwrap(), stored);
}

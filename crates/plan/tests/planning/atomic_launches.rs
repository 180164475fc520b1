//! Launches that start together, and what is given back when the cloud gives only some of them.

use crate::decide;
use crate::gangs::{Form, at_most, live, nodes_for};
use crate::objects::*;
use crate::zero_or_max::whole;
use bellows_model::{
    AtomicFailure, AtomicLaunch, AtomicMember, AtomicSetId, HoldReason, Launch, LaunchId, LaunchPurpose, LaunchState,
    NodeGroup, ObjectKey, Plan, UnschedulableReason, after,
};
use bellows_plan::{
    HistorySettings, LaunchLimits, OpenBatch, Options, PlannerState, PlanningInput, RunMode, UnneededNodes,
    admit_launches, estimate,
};
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;

/// How many nodes of each group start now, and the reasons of the holds.
fn admitted(objects: &[Value], groups: &[NodeGroup], limits: &LaunchLimits) -> (Vec<usize>, Vec<HoldReason>) {
    let input = live(objects, groups);
    let scale_ups = estimate(&input, &Arc::default()).launches();
    let admission = admit_launches(&scale_ups, &input.snapshot, limits);
    let recovered = LaunchLimits::behind(&admission.holds, &scale_ups);
    assert_eq!(admit_launches(&scale_ups, &input.snapshot, &recovered).held, admission.held);
    (admission.admitted.iter().map(Vec::len).collect(), admission.holds.iter().map(|hold| hold.reason).collect())
}

#[test]
fn the_cap_on_a_round_never_splits_a_gang() {
    let objects = [Form::Volcano.gang("x", 4, 4), Form::Volcano.gang("y", 4, 4), refused("web", 1, 4)].concat();
    for (max, started) in [(2, 4), (4, 4), (7, 5), (8, 8), (9, 9)] {
        let limits = LaunchLimits { max_nodes: Some(max), ..LaunchLimits::default() };
        assert_eq!(admitted(&objects, &[group("a", 4)], &limits).0, [started], "at most {max}");
    }
}

#[test]
fn the_cap_splits_neither_a_group_that_grows_whole_nor_a_gang_over_two_of_them() {
    let limits = LaunchLimits { max_nodes: Some(3), ..LaunchLimits::default() };
    let slices = [whole(4, "slice-1"), whole(4, "slice-2")];
    assert_eq!(admitted(&Form::Coscheduling.gang("x", 2, 2), &slices, &limits).0, [4]);
    assert_eq!(admitted(&Form::Volcano.gang("x", 6, 6), &slices, &limits).0, [4, 4]);
}

#[test]
fn a_batch_or_one_throttled_group_holds_the_whole_gang() {
    let (gang, groups) = (Form::Volcano.gang("x", 4, 4), [at_most(2, "a"), at_most(2, "b")]);
    let until = OLD.parse().unwrap();
    let throttled = LaunchLimits { throttled_until: [("b".into(), until)].into(), ..LaunchLimits::default() };
    assert_eq!(admitted(&gang, &groups, &throttled), (vec![0, 0], vec![HoldReason::Throttled; 2]));
    let batching = LaunchLimits { batch: Some(OpenBatch { priority: 0, until }), ..LaunchLimits::default() };
    assert_eq!(admitted(&gang, &groups, &batching), (vec![0, 0], vec![HoldReason::Batching; 2]));
}

#[test]
fn each_gangs_launches_are_adjacent_so_that_a_shortage_hits_the_last() {
    let objects = [Form::Volcano.gang("x", 3, 4), Form::Volcano.gang("y", 3, 3)].concat();
    let input = live(&objects, &[group("a", 4)]);
    let scale_ups = estimate(&input, &Arc::default()).launches();
    let order = admit_launches(&scale_ups, &input.snapshot, &LaunchLimits::default()).admitted.remove(0);
    let sets: Vec<_> = order.iter().map(|&position| &scale_ups[0].nodes[position].atomic_sets).collect();
    let runs: Vec<_> = sets.chunk_by(|a, b| a == b).map(|run| (run[0].len(), run.len())).collect();
    assert_eq!(runs, [(1, 3), (1, 3), (0, 1)]);
}

/// A gang of four got the nodes `a-1` and `a-2`, has a third to come, and its fourth launch failed.
fn after_partial_launch(more_objects: Vec<Value>, more_groups: &[NodeGroup]) -> PlanningInput {
    let objects = [Form::Volcano.gang("x", 4, 4), vec![node("a-1", 4, YOUNG), node("a-2", 4, YOUNG)], more_objects];
    let short = NodeGroup { target_size: 3, ..with_members(group("a", 4), &["a-1", "a-2"]) };
    let mut input = live(&objects.concat(), &[&[short], more_groups].concat());
    input.fleet.backed_off.insert("a".into(), "no capacity".into());
    input.fleet.launches = vec![Launch {
        id: LaunchId(3),
        group: "a".into(),
        zone: None,
        purpose: LaunchPurpose::PendingPods,
        state: LaunchState::AwaitingInstance,
        since: input.now,
        instance: None,
    }];
    let member = |(id, node): (u64, Option<&str>)| AtomicMember { launch: LaunchId(id), node: node.map(Into::into) };
    input.fleet.atomic_launches = vec![AtomicLaunch {
        set: AtomicSetId::new("VolcanoPodGroup", ObjectKey::new("default", "x")),
        members: [(1, Some("a-1")), (2, Some("a-2")), (3, None)].map(member).into(),
        failure: Some(AtomicFailure { at: input.now, group: "a".into(), cause: "no capacity".into() }),
    }];
    input
}

fn given_back(plan: &Plan) -> Vec<&str> {
    plan.scale_down.iter().filter(|entry| entry.given_back_by.is_some()).map(|entry| entry.node.as_str()).collect()
}

#[test]
fn a_partial_launch_is_given_back_and_the_next_group_gets_the_whole_gang() {
    for consolidates in [false, true] {
        let mut options = Options::default();
        options.consolidation.enabled = consolidates;
        let output = decide(&after_partial_launch(Vec::new(), &[group("b", 4)]), &options);
        assert_eq!((scale_up_deltas(&output.plan), nodes_for(&output.plan, "x")), (vec![("b", 4)], 4));
        assert_eq!(given_back(&output.plan), ["a-1", "a-2"]);
        assert!(output.removals.iter().all(|removal| removal.is_given_back));
    }
    let alone = decide(&after_partial_launch(Vec::new(), &[]), &Options::default()).plan;
    assert_eq!((given_back(&alone).len(), refusals(&alone)), (2, vec![UnschedulableReason::GroupBackedOff; 4]));
}

#[test]
fn a_node_that_other_pods_run_on_or_wait_for_is_not_given_back() {
    let occupied = decide(&after_partial_launch(running("web", 1, 3, "a-1"), &[]), &Options::default()).plan;
    assert_eq!(given_back(&occupied), ["a-2"]);
    let awaited = decide(&after_partial_launch(refused("web", 3, 3), &[]), &Options::default()).plan;
    assert_eq!((given_back(&awaited).len(), awaited.waiting.len()), (0, 3));
}

#[test]
fn a_gang_uses_the_nodes_that_cannot_be_given_back() {
    let mut options = Options::default();
    options.scale_down.enabled = false;
    let plan = decide(&after_partial_launch(Vec::new(), &[group("b", 4)]), &options).plan;
    assert_eq!(scale_up_deltas(&plan), [("b", 1)]);
}

/// Successive rounds for a gang of two that its scheduler never places.
struct RefusedGang {
    state: PlannerState,
    objects: Vec<Value>,
    group: NodeGroup,
}

impl RefusedGang {
    fn plan_at(&mut self, minute: u64) -> Plan {
        let settings = HistorySettings {
            mode: RunMode::Acting,
            disagreement_timeout: Duration::from_mins(3),
            futile_scale_up_backoff: Duration::from_mins(30),
        };
        let PlanningInput { snapshot, fleet, now, .. } = live(&self.objects, std::slice::from_ref(&self.group));
        let input = self.state.input(snapshot, fleet, after(now, Duration::from_mins(minute)), &settings);
        let mut estimate = estimate(&input, &Arc::default());
        self.state.observe(&mut estimate, &input, &settings);
        // As a restart would carry it.
        self.state = serde_json::from_str(&serde_json::to_string(&self.state.to_stored()).unwrap()).unwrap();
        estimate.plan_scale_down(&UnneededNodes::default()).plan
    }

    fn set_nodes(&mut self, names: &[&str]) {
        self.objects.retain(|object| object["kind"] != "Node");
        self.objects.extend(names.iter().map(|name| node(name, 4, OLD)));
        self.group = with_members(group("a", 4), names);
    }
}

#[test]
fn a_gang_that_a_quota_holds_lets_its_nodes_go_and_is_backed_off_for_longer_each_time() {
    let mut gang =
        RefusedGang { state: PlannerState::default(), objects: Form::Volcano.gang("x", 2, 2), group: group("a", 4) };
    gang.objects[0]["status"] = json!({"phase": "Pending"});
    for (start, backoff) in [(0, 30), (40, 60)] {
        gang.set_nodes(&["a-1", "a-2"]);
        for minute in [start, start + 3] {
            let plan = gang.plan_at(minute);
            assert_eq!((scale_up_deltas(&plan), plan.waiting.len(), plan.scale_down.len()), (vec![], 2, 0));
        }
        let plan = gang.plan_at(start + 4);
        assert_eq!((refusals(&plan), plan.scale_down.len()), (vec![UnschedulableReason::NodesDidNotHelp; 2], 2));
        gang.set_nodes(&[]);
        assert_eq!(scale_up_deltas(&gang.plan_at(start + 2 + backoff)), []);
        assert_eq!(scale_up_deltas(&gang.plan_at(start + 3 + backoff)), [("a", 2)]);
    }

    gang.set_nodes(&["a-1", "a-2"]);
    gang.plan_at(110);
    gang.plan_at(113);
    gang.set_nodes(&[]);
    assert_eq!(scale_up_deltas(&gang.plan_at(114)), []);
    gang.objects[0]["status"] = json!({"phase": "Inqueue"});
    gang.plan_at(115);
    assert_eq!(scale_up_deltas(&gang.plan_at(115)), [("a", 2)], "its queue has admitted it");
}

#[test]
fn a_small_pod_on_each_of_its_nodes_does_not_spare_a_refused_gang_the_backoff() {
    let objects = [Form::Volcano.gang("x", 2, 2), running("p", 1, 0, "a-1"), running("q", 1, 0, "a-2")].concat();
    let mut gang = RefusedGang { state: PlannerState::default(), objects, group: group("a", 4) };
    gang.set_nodes(&["a-1", "a-2"]);
    assert_eq!((gang.plan_at(0).waiting.len(), gang.plan_at(3).waiting.len()), (2, 2));
    assert_eq!(refusals(&gang.plan_at(4)), [UnschedulableReason::NodesDidNotHelp; 2]);
}

//! Drives forced drains through their steps.

use super::tests::{Drain, assert_log, pod, second, without_checks};
use super::*;
use bellows_model::*;

/// The removal of the drain's node after a Spot warning at second 0.
fn warned(drain: &Drain) -> Removal {
    let (replaced_as, forced_until) = (Some(DisruptionReason::Interrupted), Some(second(420)));
    Removal { replaced_as, forced_until, ..drain.disruption.removal.clone() }
}

fn forced(mut drain: Drain) -> Drain {
    drain.disruption.force(&warned(&drain));
    drain
}

#[test]
fn it_evicts_at_once_whatever_the_plan_says_and_checks_as_ever_before_it_deletes() {
    let mut drain = forced(Drain::of(&["a"]));
    let keeps = PlanVerdict::Keeps { code: UnremovableReason::NoPlaceToMove, message: "no room".into() };
    drain.disruption.record_verdict(keeps);
    assert_log(drain.run_until(30), &[(0, "taint"), (1, "evict a"), (5, "check"), (7, "delete")]);
}

#[test]
fn a_budget_holds_its_pod_until_the_instance_has_outlived_the_notice() {
    let mut drain = forced(Drain::under_budget(&["a", "b"]));
    assert_log(drain.run_until(419), &[(0, "taint"), (1, "evict a")]);
    let finish = "finish Cancelled(\"its instance has outlived the cloud's notice\")";
    assert_log(drain.run_until(500), &[(420, "untaint"), (420, finish)]);
}

#[test]
fn a_successor_of_the_same_name_that_lands_on_the_node_is_evicted_too() {
    let mut drain = forced(Drain::of(&["a"]));
    drain.run_until(3);
    drain.cluster.apply(Object::Pod(Pod { uid: "next".into(), created: Some(second(2)), ..pod("a", Some("node")) }));
    assert_log(drain.run_until(4), &[(3, "evict a")]);
}

#[test]
fn a_warning_ends_a_rollback_without_lifting_the_taint() {
    let mut drain = Drain::of(&["a"]);
    drain.run_until(1);
    drain.fail_over();
    drain.disruption.roll_back(Outcome::Cancelled("needed again".into()), second(1));
    assert_log(drain.run_until(10), &[]);
    drain.disruption.restart_as(&warned(&drain), second(10));
    assert_log(without_checks(drain.run_until(30)), &[(10, "taint"), (11, "evict a"), (17, "delete")]);
}

#[test]
fn a_new_leader_taints_the_node_again_if_the_last_one_lifted_the_taint_and_did_not_store_that() {
    let mut drain = forced(Drain::of(&["a"]));
    drain.disruption.advance(DisruptionPhase::Evicting, second(0));
    drain.fail_over();
    assert_log(drain.run_until(2), &[(0, "taint"), (1, "evict a")]);
}

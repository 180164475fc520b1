//! The tracker against inventories that lag, tear and contradict the calls.

use super::MinSize;
use super::fixture::{Fixture, group};
use crate::actuation::{ActuationEvent, ScaleUpFailure};
use bellows_cloud::{CloudError, CloudFailure, LaunchResult};
use bellows_model::*;
use bellows_plan::Options;
use std::sync::Arc;
use std::time::Duration;

const ACCEPTED: LaunchResult = LaunchResult::Accepted { instance: None };

fn timed_out() -> LaunchResult {
    LaunchResult::Failed(CloudError::Unknown("no answer".into()).into())
}

#[test]
fn a_launch_counts_once_however_the_inventory_lags() {
    let mut f = Fixture::with_nodes(&["a"]);
    f.launch(ACCEPTED);
    assert_eq!(f.wait(1).web(1, &["a"]), 2, "not shown yet");
    assert_eq!(f.wait(1).web(2, &["a"]), 2, "shown in the size");
    assert_eq!(f.wait(1).web(1, &["a"]), 2, "an older answer again");
    assert_eq!(f.wait(1).web(1, &["a", "b"]), 2, "the instance before the size");
    assert_eq!(f.wait(1).web(2, &["a"]), 2, "the size without the instance");
    f.register("b");
    assert_eq!(f.wait(1).web(2, &["a", "b"]), 2);
    assert_eq!(f.wait(600).web(2, &["a", "b"]), 2);
    assert!(f.view().groups.launches.is_empty() && f.backed_off().is_empty());
}

#[test]
fn a_call_that_times_out_and_then_acts_is_reported_only_once_it_shows() {
    let mut f = Fixture::with_nodes(&[]);
    f.launch(timed_out());
    assert_eq!((f.wait(30).web(0, &[]), f.reported_launches()), (1, 0));
    assert_eq!((f.wait(20).web(1, &[]), f.reported_launches()), (1, 1));
    assert_eq!((f.wait(60).web(1, &[]), f.reported_launches()), (1, 0));
    assert!(f.backed_off().is_empty());
}

#[test]
fn a_launch_that_never_shows_backs_its_group_off_after_the_lag_timeout() {
    for result in [ACCEPTED, timed_out()] {
        let mut f = Fixture::with_nodes(&[]);
        f.launch(result);
        assert_eq!((f.wait(59).web(0, &[]), f.backed_off().len()), (1, 0));
        assert_eq!((f.wait(1).web(0, &[]), f.backed_off().len()), (0, 1));
    }
}

#[test]
fn a_deletion_hides_no_launch_and_confirms_none_in_whichever_order_the_cloud_shows_it() {
    for (torn_size, torn_instances) in [(2, &["a"][..]), (1, &["a", "b"])] {
        let mut f = Fixture::with_nodes(&["a", "b"]);
        f.launch(timed_out());
        f.delete("b");
        assert_eq!((f.wait(1).web(torn_size, torn_instances), f.reported_launches()), (2, 0));
        assert_eq!((f.wait(1).web(1, &["a"]), f.reported_launches()), (2, 0));
        assert_eq!((f.wait(1).web(2, &["a", "c"]), f.reported_launches()), (2, 1));
    }
}

#[test]
fn the_replacement_of_a_vanished_instance_is_not_taken_for_a_launch() {
    let mut f = Fixture::with_nodes(&["asked", "rebalanced", "stays"]);
    f.delete("asked");
    f.launch(ACCEPTED);
    f.tracker.take_events();
    assert_eq!(f.wait(1).web(2, &["stays", "replacement"]), 3);
    let events = f.tracker.take_events();
    assert!(matches!(&events[..], [ActuationEvent::InstanceVanished { node, .. }] if node == "rebalanced"));
}

#[test]
fn a_new_leader_counts_a_launch_that_the_cloud_does_not_show_yet() {
    let mut f = Fixture::with_nodes(&["a"]);
    let first = f.reserve("web", &[None]).unwrap().launches[0];
    f.wait(1).restart();
    assert_eq!(f.web(1, &["a"]), 2);
    assert_eq!(f.view().groups.launches[0].id, first);
    assert!(f.reserve("web", &[None]).unwrap().launches[0] > first);
}

#[test]
fn a_partial_answer_is_reported_as_such_and_backs_off_only_the_zone() {
    let mut f = Fixture::with_nodes(&[]);
    f.inventory(vec![NodeGroup { zone_is_choosable: true, ..group("web", 0, &[]) }]);
    let request = f.reserve("web", &[Some("a"), Some("b"), Some("b")]).unwrap();
    let no_capacity =
        LaunchResult::ZoneFailed { kind: CloudErrorKind::InsufficientCapacity, cause: "none left".into() };
    let results = vec![LaunchResult::Accepted { instance: Some("i-1".into()) }, no_capacity.clone(), no_capacity];
    f.tracker.record_results(&request, results, f.now);
    assert_eq!((f.reported_launches(), f.backed_off().len()), (1, 0));
    f.restart();
    assert_eq!(f.web(0, &[]), 1);
    assert_eq!(Vec::from_iter(f.view().groups.groups[0].closed_zones.keys()), ["b"]);
}

#[test]
fn throttling_holds_a_group_for_seconds_and_does_not_back_it_off() {
    let mut f = Fixture::with_nodes(&[]);
    let error = CloudError::Refused("slow down".into());
    f.launch(LaunchResult::Failed(CloudFailure { kind: CloudErrorKind::Throttled, error }));
    assert_eq!((f.view().throttled_until.len(), f.backed_off().len()), (1, 0));
    assert!(f.wait(2).view().throttled_until.is_empty());
}

#[test]
fn the_wait_after_throttling_starts_at_its_option_and_doubles_up_to_fifteen_times_that() {
    let mut f = Fixture::with_nodes(&[]);
    Arc::make_mut(&mut f.tracker.options).holds.throttle_backoff = Duration::from_secs(10);
    for seconds in [10, 20, 40, 80, 150, 150] {
        let error = CloudError::Refused("slow down".into());
        f.launch(LaunchResult::Failed(CloudFailure { kind: CloudErrorKind::Throttled, error }));
        assert_eq!(f.view().throttled_until["web"], after(f.now, Duration::from_secs(seconds)));
        f.wait(seconds).web(0, &[]);
    }
}

#[test]
fn a_group_that_cannot_be_read_keeps_its_launches_and_is_not_blamed() {
    let mut f = Fixture::with_nodes(&["a"]);
    f.launch(ACCEPTED);
    let unreadable = || vec![NodeGroup { read_failure: Some("INTERNAL".into()), ..group("web", 0, &[]) }];
    f.wait(14 * 60).inventory(unreadable());
    assert!(f.view().groups.launches[0].is_upcoming());
    f.wait(60).inventory(unreadable());
    assert_eq!(f.view().groups.abandoned["web"], 1, "its pods can move on after the provision time");
    assert_eq!((f.view().groups.groups[0].target_size, f.backed_off().len()), (2, 0));
    assert!(f.tracker.begin_deletion("web", &"a".into(), MinSize::Respect).is_err());
}

#[test]
fn a_failure_is_remembered_until_the_fallback_has_failed_too() {
    let mut f = Fixture::with_nodes(&[]);
    f.inventory(vec![group("spot", 0, &[]), group("web", 0, &[])]);
    f.tracker.back_off(&"spot".into(), ScaleUpFailure::LaunchFailed(CloudErrorKind::Other), "no capacity", f.now);
    f.launch(ACCEPTED);
    f.inventory(vec![group("spot", 0, &[]), group("web", 1, &[])]);
    assert!(f.wait(14 * 60).backed_off().is_empty());
    f.wait(60).inventory(vec![group("spot", 0, &[]), group("web", 1, &[])]);
    assert_eq!(f.backed_off(), ["spot", "web"]);
}

#[test]
fn an_instance_times_out_across_a_restart_and_its_group_launches_one_at_a_time_until_one_starts() {
    let mut f = Fixture::with_nodes(&[]);
    f.web(1, &["stuck"]);
    f.wait(15 * 60).restart();
    f.web(1, &["stuck"]);
    assert_eq!(f.tracker.take_failed_launches(f.now)[0].instances[0].instance.id, "stuck");

    f.wait(6 * 60).web(1, &["probe"]);
    assert!(f.view().groups.on_trial.contains("web"));
    f.wait(60).register("probe");
    f.web(1, &["probe"]);
    assert!(f.view().groups.on_trial.is_empty());
}

#[test]
fn each_force_delete_flag_takes_a_group_below_its_minimum_for_its_own_kind_of_failure() {
    for (force_delete_unregistered, force_delete_failed, expected) in [
        (false, false, &[][..]),
        (true, false, &["stuck"]),
        (false, true, &["broken"]),
        (true, true, &["broken", "stuck"]),
    ] {
        let mut f = Fixture::with_nodes(&["a"]);
        f.tracker.options = Arc::new(Options { force_delete_unregistered, force_delete_failed, ..Options::default() });
        // The fourth place has no instance to delete.
        let mut web = NodeGroup { min_size: 4, ..group("web", 4, &["a", "broken", "stuck"]) };
        web.instances[1].state = InstanceState::Failed("no capacity".into());
        f.inventory(vec![web.clone()]);
        f.wait(15 * 60).inventory(vec![web]);

        let mut deleted = Vec::new();
        for cleanup in f.tracker.take_failed_launches(f.now) {
            assert_eq!(cleanup.decrease, 0);
            for failed in cleanup.instances {
                assert_eq!(f.tracker.begin_deletion("web", &failed.instance.id, failed.min_size), Ok(()));
                deleted.push(failed.instance.id);
            }
        }
        deleted.sort();
        assert_eq!(deleted, expected);
        assert!(f.tracker.begin_deletion("web", &"a".into(), MinSize::Respect).unwrap_err().contains("minimum size"));
    }
}

#[test]
fn an_instance_whose_deletion_did_not_happen_counts_against_the_maximum_and_comes_back() {
    let mut f = Fixture::with_nodes(&["asked", "stays"]);
    let inventory = || vec![NodeGroup { max_size: 2, ..group("web", 2, &["asked", "stays"]) }];
    f.delete("asked");
    f.wait(59).inventory(inventory());
    assert!(f.view().pending_deletions.contains("asked") && f.reserve("web", &[None]).is_none());
    f.wait(1).inventory(inventory());
    assert!(f.view().pending_deletions.is_empty() && f.view().groups.groups[0].target_size == 2);
}

#[test]
fn a_target_size_that_a_deletion_may_explain_counts_against_the_maximum() {
    let mut f = Fixture::with_nodes(&["asked", "stays"]);
    f.delete("asked");
    f.wait(1).inventory(vec![NodeGroup { max_size: 2, ..group("web", 2, &["stays"]) }]);
    assert!(f.reserve("web", &[None]).is_none());
    f.wait(1).inventory(vec![NodeGroup { max_size: 2, ..group("web", 1, &["stays"]) }]);
    assert!(f.reserve("web", &[None]).is_some());
}

#[test]
fn an_overdue_deletion_may_still_take_effect() {
    let mut f = Fixture::with_nodes(&["a", "late"]);
    let inventory = || vec![NodeGroup { min_size: 1, ..group("web", 2, &["a", "late"]) }];
    f.delete("late");
    f.wait(60).inventory(inventory());
    f.restart();
    f.wait(1).inventory(inventory());
    assert!(f.tracker.begin_deletion("web", &"a".into(), MinSize::Respect).unwrap_err().contains("minimum size"));
    assert_eq!(f.wait(1).web(1, &["a"]), 1);
    assert!(f.tracker.take_events().is_empty(), "it did not vanish");
}

#[test]
fn a_launch_that_the_cloud_has_dropped_does_not_count_towards_the_minimum_size() {
    let mut f = Fixture::with_nodes(&["a"]);
    f.launch(ACCEPTED);
    f.wait(1).web(2, &["a", "dropped"]);
    f.wait(10).inventory(vec![NodeGroup { min_size: 1, ..group("web", 1, &["a"]) }]);
    assert!(f.tracker.begin_deletion("web", &"a".into(), MinSize::Respect).unwrap_err().contains("minimum size"));
}

#[test]
fn deletions_in_flight_and_unconfirmed_launches_leave_the_minimum_size_whole() {
    let mut f = Fixture::with_nodes(&["a", "b"]);
    f.inventory(vec![NodeGroup { min_size: 1, ..group("web", 2, &["a", "b"]) }]);
    f.launch(timed_out());
    assert_eq!(f.tracker.begin_deletion("web", &"a".into(), MinSize::Respect), Ok(()));
    assert!(f.tracker.begin_deletion("web", &"b".into(), MinSize::Respect).unwrap_err().contains("minimum size"));
}

#[test]
fn the_timers_of_the_first_stored_form_become_launches() {
    let state: serde_json::Value = serde_json::from_str(include_str!("../../fixtures/state-v1.json")).unwrap();
    let stored = serde_json::from_value(state["ledger"].clone()).unwrap();
    let mut f = Fixture::resuming(stored, "2026-01-01T12:00:00Z".parse().unwrap());
    let inventory = || vec![group("nvme", 2, &["i-0123456789abcdef0"])];
    f.inventory(inventory());
    assert_eq!(f.backed_off(), ["spot"]);
    assert!(f.view().groups.on_trial.contains("gpu"));
    // The instance has had no Node since 11:58, and the other place has been unfilled since 11:59.
    let upcoming = |f: &Fixture| f.view().groups.launches.iter().filter(|launch| launch.is_upcoming()).count();
    for (seconds, expected) in [(12 * 60, 2), (60, 1), (60, 0)] {
        f.wait(seconds).inventory(inventory());
        assert_eq!(upcoming(&f), expected);
    }
}

#[test]
fn a_new_launch_does_not_take_the_place_of_a_failed_one_whose_withdrawal_does_not_show_yet() {
    let mut f = Fixture::with_nodes(&[]);
    let failing = || vec![NodeGroup { launch_failure: Some("no capacity".into()), ..group("web", 1, &[]) }];
    f.inventory(failing());
    f.wait(300);
    assert_eq!(f.tracker.take_failed_launches(f.now)[0].decrease, 1);
    f.launch(ACCEPTED);
    f.wait(30).inventory(failing());
    assert!(f.backed_off().is_empty());
    assert_eq!(f.wait(30).web(1, &[]), 1);
    assert!(f.backed_off().is_empty() && f.view().groups.launches[0].is_upcoming());
}

#[test]
fn a_new_leader_reports_neither_the_last_ones_launch_nor_its_deletion_as_news() {
    let mut f = Fixture::with_nodes(&["a"]);
    f.reserve("web", &[None]).unwrap();
    let mut stored = f.tracker.to_stored(f.now);
    stored.assume_deletion(&"web".into(), &"a".into(), f.now);
    f.tracker = Fixture::resuming(stored, f.now).tracker;
    assert_eq!([f.web(1, &["a"]), f.wait(1).web(1, &["b"])], [1, 1]);
    assert!(f.tracker.take_events().is_empty());
}

#[test]
fn an_accepted_launchs_instance_confirms_no_earlier_one_of_unknown_outcome() {
    let mut f = Fixture::with_nodes(&[]);
    f.launch(timed_out());
    f.wait(10).launch(ACCEPTED);
    assert_eq!((f.wait(1).web(1, &["a"]), f.reported_launches()), (2, 1));
}

#[test]
fn a_launch_that_the_cloud_shows_and_then_drops_backs_its_group_off() {
    for instances in [&[][..], &["short-lived"]] {
        let mut f = Fixture::with_nodes(&[]);
        f.launch(ACCEPTED);
        f.wait(1).web(1, instances);
        assert_eq!((f.wait(1).web(0, &[]), f.backed_off().len()), (1, 0), "that answer may be an old one");
        assert_eq!((f.wait(60).web(0, &[]), f.backed_off().len()), (0, 1));
    }
}

#[test]
fn an_instance_that_replaces_its_placeholder_stays_one_launch() {
    let mut f = Fixture::with_nodes(&[]);
    f.launch(ACCEPTED);
    assert_eq!([f.wait(1).web(1, &["placeholder-0"]), f.wait(1).web(1, &["i-1"])], [1, 1]);
    assert_eq!(f.view().groups.launches.len(), 1);
}

#[test]
fn a_call_that_ran_long_before_its_leader_died_gets_the_whole_lag_timeout() {
    let mut f = Fixture::with_nodes(&[]);
    f.reserve("web", &[None]).unwrap();
    f.wait(200).restart();
    assert_eq!([f.web(0, &[]), f.wait(59).web(0, &[]), f.wait(1).web(0, &[])], [1, 1, 0]);
}

#[test]
fn a_deleted_instance_that_is_listed_as_running_again_stays_deleted_while_the_size_is_lowered() {
    let mut f = Fixture::with_nodes(&["a", "b"]);
    f.delete("b");
    let mut shown = group("web", 1, &["a", "b"]);
    shown.instances[1].state = InstanceState::Deleting;
    f.wait(1).inventory(vec![shown]);
    f.wait(300).restart();
    for (target_size, state) in [(1, InstanceState::Deleting), (2, InstanceState::Alive)] {
        f.web(target_size, &["a", "b"]);
        assert_eq!(f.view().groups.groups[0].instances[1].state, state);
    }
}

#[test]
fn a_launch_in_doubt_gets_the_time_of_a_later_one_that_may_have_taken_its_instance() {
    let mut f = Fixture::with_nodes(&[]);
    f.launch(timed_out());
    f.wait(40).launch(ACCEPTED);
    assert_eq!([f.wait(1).web(1, &["a"]), f.wait(40).web(1, &["a"]), f.wait(1).web(2, &["a", "b"])], [2, 2, 2]);
    assert!(f.backed_off().is_empty());
}

#[test]
fn a_withdrawal_and_a_deletion_do_not_both_use_the_one_instance_above_the_minimum() {
    let mut f = Fixture::with_nodes(&["a", "b"]);
    f.inventory(vec![NodeGroup {
        min_size: 2,
        launch_failure: Some("no capacity".into()),
        ..group("web", 3, &["a", "b"])
    }]);
    assert_eq!(f.tracker.take_failed_launches(f.now)[0].decrease, 1);
    assert!(f.tracker.begin_deletion("web", &"a".into(), MinSize::Respect).unwrap_err().contains("minimum size"));
}

#[test]
fn an_instance_that_comes_during_a_refused_call_confirms_the_launch_in_doubt() {
    let mut f = Fixture::with_nodes(&[]);
    f.launch(timed_out());
    let request = f.wait(10).reserve("web", &[None]).unwrap();
    assert_eq!(f.wait(1).web(1, &["a"]), 2);
    f.tracker.record_results(&request, vec![LaunchResult::NotAttempted { cause: "busy".into() }], f.now);
    assert_eq!((f.web(1, &["a"]), f.reported_launches()), (1, 1));
}

#[test]
fn a_new_leader_counts_the_launches_of_a_group_that_it_cannot_read() {
    let mut f = Fixture::with_nodes(&[]);
    f.launch(ACCEPTED);
    f.launch(timed_out());
    f.web(1, &["a"]);
    f.restart();
    f.inventory(vec![NodeGroup { read_failure: Some("INTERNAL".into()), ..group("web", 0, &[]) }]);
    assert_eq!([f.view().groups.groups[0].target_size, f.web(2, &["a", "b"])], [2, 2]);
}

#[test]
fn a_new_leader_does_not_take_an_earlier_launchs_node_for_one_that_is_still_open() {
    let mut f = Fixture::with_nodes(&[]);
    f.launch(ACCEPTED);
    f.launch(ACCEPTED);
    f.wait(5).register("a");
    assert_eq!(f.web(1, &["a"]), 2);
    f.restart();
    assert_eq!(f.web(1, &["a"]), 2);
}

#[test]
fn a_launch_is_not_blamed_when_an_earlier_one_that_lost_its_instance_takes_the_next() {
    let mut f = Fixture::with_nodes(&["vanishes"]);
    f.launch(ACCEPTED);
    f.wait(1).web(1, &["a"]);
    f.wait(10).launch(ACCEPTED);
    f.wait(1).web(2, &["a", "b"]);
    assert_eq!((f.wait(60).web(2, &["a", "b"]), f.backed_off().len()), (2, 0));
}

#[test]
fn a_deletion_that_takes_the_node_first_and_the_instance_minutes_later_counts_all_the_while() {
    let mut f = Fixture::with_nodes(&["a", "b"]);
    let inventory = || vec![NodeGroup { min_size: 1, ..group("web", 2, &["a", "b"]) }];
    f.delete("b");
    f.remove_node("b");
    f.wait(5 * 60).restart();
    f.inventory(inventory());
    assert!(f.view().pending_deletions.contains("b") && f.view().groups.launches.is_empty());
    assert!(f.tracker.begin_deletion("web", &"a".into(), MinSize::Respect).unwrap_err().contains("minimum size"));

    f.wait(10 * 60).inventory(inventory());
    assert!(f.view().pending_deletions.is_empty(), "it is given up on after the provision time");
}

#[test]
fn a_node_that_the_cloud_removes_before_it_was_ever_ready_backs_its_group_off() {
    for (was_ready, is_deleted_by_bellows, backed_off) in [(false, false, 1), (true, false, 0), (false, true, 0)] {
        let mut f = Fixture::with_nodes(&[]);
        f.launch(ACCEPTED);
        f.wait(30).register_as("a", false);
        f.web(1, &["a"]);
        f.wait(30).register_as("a", was_ready);
        f.web(1, &["a"]);
        if is_deleted_by_bellows {
            f.delete("a");
        }
        f.wait(30).remove_node("a");
        f.web(1, &["a"]);
        f.wait(2).web(0, &[]);
        assert_eq!((f.wait(60).web(0, &[]), f.backed_off().len()), (0, backed_off));
    }
}

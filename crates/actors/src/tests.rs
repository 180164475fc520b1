//! What the actors remember from one round to the next, on a clock that the test turns.

use crate::actuator::{Ledger, LedgerState, RemovalsState};
use crate::estimator::{Brake, Disputes};
use crate::happening::{Happening, Setback};
use crate::messages::View;
use crate::{ScaleDownSettings, ScaleUpSettings};
use bellows_model::*;
use bellows_plan::PodOverride;
use std::sync::Arc;
use std::time::Duration;

fn minute(count: u64) -> Timestamp {
    after(Timestamp::UNIX_EPOCH, Duration::from_mins(count))
}

fn ledger(stored: LedgerState) -> Ledger {
    let [disagreement_timeout, max_provision_time, initial_backoff, max_backoff, backoff_reset] =
        [3, 15, 5, 30, 180].map(Duration::from_mins);
    let settings = ScaleUpSettings {
        disagreement_timeout,
        max_nodes_per_scale_up: 100,
        max_provision_time,
        initial_backoff,
        max_backoff,
        backoff_reset,
    };
    Ledger::new(settings, Arc::default(), stored)
}

fn group(name: &str, machines: &[&str]) -> NodeGroup {
    let instances = machines.iter().map(|id| Instance { id: (*id).into(), ..Instance::default() }).collect();
    NodeGroup { name: name.into(), max_size: 10, target_size: machines.len() as u32, instances, ..NodeGroup::default() }
}

fn observe(ledger: &mut Ledger, groups: &[NodeGroup], nodes: &[&str], at: u64) {
    let mut store = Store::default();
    for name in nodes {
        store.apply(Object::Node(Node {
            name: (*name).into(),
            provider_id: (*name).into(),
            ready: true,
            created: Some(minute(at)),
            ..Node::default()
        }));
    }
    let view = View { snapshot: store.snapshot().clone(), synced: true, doubt: None, trace: None };
    ledger.observe(groups.to_vec().into(), &ledger.revisions(), &view, minute(at));
}

fn backed_off(ledger: &Ledger, at: u64) -> Vec<Str> {
    ledger.fleet(Default::default(), minute(at)).unwrap().backed_off.into_keys().collect()
}

#[test]
fn a_failure_is_remembered_until_the_fallback_has_failed_too() {
    let mut ledger = ledger(LedgerState::default());
    observe(&mut ledger, &[group("spot", &[]), group("next", &[])], &[], 0);
    ledger.back_off("spot", Setback::LaunchFailed, "no capacity", minute(0));
    ledger
        .reserve(&ScaleUp { node_group: "next".into(), delta: 1, nodes: Vec::new(), create: None }, 1, minute(0))
        .unwrap();
    assert!(backed_off(&ledger, 14).is_empty());
    observe(&mut ledger, &[group("spot", &[]), NodeGroup { target_size: 1, ..group("next", &[]) }], &[], 15);
    assert_eq!(backed_off(&ledger, 15), ["next", "spot"]);
}

#[test]
fn a_machine_times_out_across_a_restart_and_its_group_is_on_trial_until_one_comes_up() {
    let mut first = ledger(LedgerState::default());
    observe(&mut first, &[group("web", &["stuck"])], &[], 0);
    let mut second = ledger(first.state());
    observe(&mut second, &[group("web", &["stuck"])], &[], 15);
    assert_eq!(second.take_leftovers(minute(15))[0].machines[0].0, "stuck");

    let is_on_trial = |ledger: &Ledger| !ledger.fleet(Default::default(), minute(30)).unwrap().on_trial.is_empty();
    observe(&mut second, &[group("web", &["probe"])], &[], 21);
    assert!(is_on_trial(&second));
    observe(&mut second, &[group("web", &["probe"])], &["probe"], 22);
    assert!(!is_on_trial(&second));
}

#[test]
fn only_a_machine_that_nobody_asked_to_end_is_reported() {
    let mut ledger = ledger(LedgerState::default());
    observe(&mut ledger, &[group("web", &["asked", "rebalanced", "stays"])], &["asked", "rebalanced", "stays"], 0);
    ledger.record_deletion("web", &"asked".into(), minute(1));
    observe(&mut ledger, &[group("web", &["stays"])], &["stays"], 1);
    assert!(matches!(&ledger.take_news()[..], [Happening::Vanished { node, .. }] if node == "rebalanced"));
}

#[test]
fn a_machine_whose_deletion_did_not_happen_still_counts_against_the_maximum() {
    let mut ledger = ledger(LedgerState::default());
    let reading = |machines: &[&str]| [NodeGroup { max_size: 2, ..group("web", machines) }];
    let one_more = ScaleUp { node_group: "web".into(), delta: 1, nodes: Vec::new(), create: None };
    observe(&mut ledger, &reading(&["asked", "stays"]), &["asked", "stays"], 0);
    ledger.record_deletion("web", &"asked".into(), minute(0));
    observe(&mut ledger, &reading(&["asked", "stays"]), &["asked", "stays"], 1);
    assert!(ledger.reserve(&one_more, 1, minute(1)).is_none());
    observe(&mut ledger, &reading(&["stays"]), &["stays"], 2);
    assert!(ledger.reserve(&one_more, 1, minute(2)).is_some());
}

fn pace(delays_are_local: bool) -> ScaleDownSettings {
    let [unneeded_time, unready_time, delay_after_add, delay_after_delete, delay_after_failure] =
        [10, 20, 10, 0, 3].map(Duration::from_mins);
    ScaleDownSettings {
        unneeded_time,
        unready_time,
        delay_after_add,
        delay_after_delete,
        delay_after_failure,
        delays_are_local,
        max_removals: 10,
        max_drains: 1,
        max_soft_taints: 10,
    }
}

fn pending() -> (Arc<Pod>, Snapshot) {
    let mut store = Store::default();
    store.apply(Object::Pod(Pod { key: ObjectKey::new("default", "web"), ..Pod::default() }));
    (store.snapshot().unbound_pods.values().next().unwrap().clone(), store.snapshot().clone())
}

#[test]
fn a_growing_group_pauses_only_its_own_removals_unless_told_otherwise() {
    for is_local in [true, false] {
        let mut state = RemovalsState::default();
        state.cool_down(&"busy".into(), Duration::from_mins(10), &pace(is_local), minute(0));
        assert_eq!(
            [("busy", 9), ("idle", 9), ("busy", 10)].map(|(group, at)| state.allows(group, "node", minute(at))),
            [false, is_local, true]
        );
    }
}

#[test]
fn pods_whose_node_is_bought_back_stay_put_for_longer_each_time() {
    let (mut state, (pod, _)) = (RemovalsState::default(), pending());
    for (at, until) in [(0, 21), (100, 141), (200, 281)] {
        state.note_evictions([&pod.workload()], minute(at));
        state.note_purchase(std::slice::from_ref(&pod), &pace(true), minute(at + 1));
        assert_eq!(state.settled()[&pod.workload()], minute(until));
    }
}

#[test]
fn three_nodes_that_stay_empty_stop_the_buying_but_failed_launches_do_not_count() {
    let (mut brake, (pod, snapshot), group) = (Brake::default(), pending(), Str::from("web"));
    let mut buy = |at: u64, has_failed: bool| {
        brake.record([(&*pod, &group)].into_iter(), &snapshot, minute(at));
        brake.update(&snapshot, |_| has_failed);
        brake.note_arrivals(&[].into());
        [at, at + 31].map(|at| brake.treatments(minute(at)).count() == 1)
    };
    assert!((0..5).all(|at| buy(at, true) == [false; 2]));
    assert_eq!([5, 6, 7, 40].map(|at| buy(at, false)), [[false, false], [false, false], [true, false], [true, true]]);
}

#[test]
fn a_node_counts_against_a_pod_only_once_it_has_come() {
    let (mut brake, (pod, snapshot), group) = (Brake::default(), pending(), Str::from("web"));
    let mut buy = |on_their_way: u32| {
        brake.note_arrivals(&[(group.clone(), on_their_way)].into());
        brake.note_order(&group, 1);
        brake.record([(&*pod, &group)].into_iter(), &snapshot, minute(0));
        brake.treatments(minute(0)).count() == 1
    };
    assert!((0..10).all(|on_their_way| !buy(on_their_way)));
    // The first has come, and then all that were ahead of the next.
    assert_eq!([9, 10, 1].map(buy), [false, false, true]);
}

#[test]
fn a_pod_that_the_scheduler_goes_on_refusing_gets_one_new_node() {
    let (mut disputes, (pod, snapshot)) = (Disputes::default(), pending());
    let treatment_at = |disputes: &mut Disputes, at| {
        disputes.update(std::slice::from_ref(&pod), &snapshot, Duration::from_mins(3), minute(at));
        disputes.treatments().next().map(|(_, treatment)| treatment)
    };
    assert_eq!([0, 2, 3].map(|at| treatment_at(&mut disputes, at)), [None, None, Some(PodOverride::NewNodeOnly)]);
    disputes.record_purchase(&pod);
    assert_eq!((treatment_at(&mut disputes, 60), disputes.warnings().count()), (None, 1));
}

//! The nodes and groups of a replay, and their prices.

use crate::script::{MINUTE, Script, pod};
use crate::{assert_minutes, assert_seconds, has_warning};
use bellows_model::{Kind, Node, ObjectKey};
use serde_json::json;

#[test]
fn a_node_that_was_lost_is_lost_in_the_replay_too() {
    let mut script = Script::new();
    script.add_node("a", [pod("web-0", "ReplicaSet/web", 3)]);
    script.wait(10 * MINUTE);
    script.delete_node("a");
    script.launch("b");
    script.finish_pod("web-0");
    script.apply(pod("web-1", "ReplicaSet/web", 3));
    script.wait(MINUTE);
    script.register("b");
    script.bind("web-1", "b");
    script.wait(19 * MINUTE);
    let report = script.backtest(&[]);
    for side in [&report["recorded"], &report["simulated"]] {
        assert_seconds(&side["pendingPodSeconds"], 60.0);
        assert_minutes(&side["nodeHours"], 30.0);
        assert_eq!(side["evictions"], 0);
    }
}

#[test]
fn a_node_in_no_group_counts_on_both_sides_at_an_estimate() {
    let mut script = Script::new();
    script.wait(10 * MINUTE);
    script.register("own");
    script.wait(30 * MINUTE);
    script.store.remove(Kind::Node, &ObjectKey::global("own"));
    script.wait(10 * MINUTE);
    let report = script.backtest(&[]);
    for side in [&report["recorded"], &report["simulated"]] {
        assert_eq!((&side["cost"], &side["costIsEstimate"]), (&json!(0.098), &json!(true)));
    }
    assert!(has_warning(&report, "Nodes in no node group") && has_warning(&report, "Amounts with ~"));
}

#[test]
fn a_price_counts_from_the_start_however_late_it_was_read_unless_the_config_has_one() {
    let mut script = Script::new();
    script.group.price_per_hour = None;
    script.add_node("a", [pod("web-0", "ReplicaSet/web", 3)]);
    script.wait(30 * MINUTE);
    script.group.price_per_hour = Some(2.0);
    script.wait(30 * MINUTE);
    let costs =
        |report: serde_json::Value| ["recorded", "simulated"].map(|side| report[side]["cost"].as_f64().unwrap());
    assert_eq!(costs(script.backtest(&[])), [2.0, 2.0]);

    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, "nodeGroups: [{name: web, pricePerHour: 0.5}]").unwrap();
    assert_eq!(costs(script.backtest(&["--config", config.path().to_str().unwrap()])), [0.5, 0.5]);
    std::fs::write(&config, "nodeGroups: [{name: wbe, pricePerHour: 0.5}]").unwrap();
    assert!(has_warning(&script.backtest(&["--config", config.path().to_str().unwrap()]), "--config names group wbe"));
}

#[test]
fn recorded_removal_budgets_hold_unless_the_config_has_its_own() {
    let budgets = |nodes: u32| format!("removalBudgets: [{{maxNodes: {nodes}}}]");
    let mut script = Script::new();
    script.overlay = bellows_cloud::Overlay::parse(&budgets(0)).unwrap();
    script.add_node("a", []);
    script.wait(30 * MINUTE);
    assert_minutes(&script.backtest(&[])["simulated"]["nodeHours"], 30.0);

    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, budgets(1)).unwrap();
    assert_minutes(&script.backtest(&["--config", config.path().to_str().unwrap()])["simulated"]["nodeHours"], 10.0);
}

#[test]
fn a_long_gap_counts_for_neither_side() {
    let mut script = Script::new();
    script.add_node("a", []);
    script.wait(20 * MINUTE);
    script.skip(24 * 3600);
    script.wait(20 * MINUTE);
    // A restart is bridged.
    script.skip(60);
    script.wait(9 * MINUTE);
    let report = script.backtest(&[]);
    assert_eq!(report["seconds"], 3000.0);
    assert_minutes(&report["recorded"]["nodeHours"], 50.0);
    assert_minutes(&report["simulated"]["nodeHours"], 20.0);
    assert!(has_warning(&report, "The recording has gaps") && has_warning(&report, "Nothing was recorded for"));
}

#[test]
fn a_drain_and_a_launch_that_were_under_way_at_the_start_are_taken_over() {
    let mut script = Script::new();
    script.add_node("a", [pod("web-0", "ReplicaSet/web", 2)]);
    script.launch("b");
    script.apply(pod("web-1", "ReplicaSet/web", 2));
    script.apply(pod("web-2", "ReplicaSet/web", 3));
    script.taint("a");
    script.wait(20 * MINUTE);
    let report = script.backtest(&[]);
    // One pod goes to the node that is no longer tainted, and the other waits for the launch. Nothing more is launched.
    assert_seconds(&report["simulated"]["pendingPodSeconds"], 90.0);
    assert_minutes(&report["simulated"]["nodeHours"], 40.0);
    assert!(has_warning(&report, "No node booted in the recording, so the replay takes 1m30s"));
}

#[test]
fn a_raised_minimum_is_followed() {
    let mut script = Script::new();
    script.wait(10 * MINUTE);
    script.group.min_size = 2;
    script.add_node("a", []);
    script.add_node("b", []);
    script.wait(30 * MINUTE);
    assert_minutes(&script.backtest(&[])["simulated"]["nodeHours"], 60.0);
}

#[test]
fn daemon_sets_take_room_on_new_nodes() {
    let mut script = Script::new();
    script.wait(MINUTE);
    let template = json!({"spec": pod("agent", "DaemonSet/agent", 1)["spec"]});
    script.apply(json!({"kind": "DaemonSet", "metadata": {"name": "agent"}, "spec": {"template": template}}));
    script.wait(MINUTE);
    script.apply(pod("web-0", "ReplicaSet/web", 2));
    script.wait(5 * MINUTE);
    script.apply(pod("web-1", "ReplicaSet/web", 2));
    script.wait(20 * MINUTE);
    assert_minutes(&script.backtest(&[])["simulated"]["nodeHours"], 25.0 + 20.0);
}

#[test]
fn a_users_annotation_reaches_the_node_or_its_counterpart() {
    let mut script = Script::new();
    script.add_node("first", [pod("web-0", "ReplicaSet/web", 3)]);
    script.wait(MINUTE);
    script.add_node("later", [pod("web-1", "ReplicaSet/web", 3)]);
    script.wait(4 * MINUTE);
    for node in ["first", "later"] {
        script.edit_node(node, |node| Node { scale_down_disabled: true, ..node });
    }
    script.delete_pod("web-0");
    script.delete_pod("web-1");
    script.wait(30 * MINUTE);
    assert_minutes(&script.backtest(&[])["simulated"]["saving"], 0.0);
}

#[test]
fn the_drain_of_a_node_in_no_group_is_an_eviction_on_neither_side() {
    let mut script = Script::recorded_with(&[], false);
    script.add_node("a", [pod("db-0", "StatefulSet/db", 3)]);
    script.register("own");
    script.run_on("own", pod("web-0", "ReplicaSet/web", 1));
    let attachment = json!({"attacher": "disk", "nodeName": "own", "source": {"persistentVolumeName": "data"}});
    script.apply(json!({"kind": "VolumeAttachment", "metadata": {"name": "data"}, "spec": attachment}));
    script.taint("own");
    script.delete_pod("web-0");
    script.run_on("a", pod("web-1", "ReplicaSet/web", 1));
    script.store.remove(Kind::Node, &ObjectKey::global("own"));
    script.wait(MINUTE);
    let report = script.backtest(&[]);
    assert_eq!((&report["recorded"]["evictions"], &report["simulated"]["evictions"]), (&json!(0), &json!(0)));
    assert_eq!(report["storageIncidents"], json!([]));
}

#[test]
fn flags_that_need_what_was_not_recorded_get_a_warning() {
    let mut script = Script::new();
    script.group.price_per_hour = None;
    script.wait(MINUTE);
    let report = script.backtest(&["--compare=--consolidate", "--compare=--expander=priority"]);
    assert!(
        has_warning(&report, "Bellows --consolidate has no prices") && !has_warning(&report, "Bellows has no prices")
    );
    assert!(has_warning(&report, "Bellows --expander=priority starts without the priority ConfigMap"));
}

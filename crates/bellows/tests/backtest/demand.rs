//! What is taken for the workloads' demand, and what for the recorded autoscaler's doing.

use crate::script::{MINUTE, Script, pod};
use crate::{assert_minutes, assert_seconds, has_warning};
use serde_json::{Value, json};

/// Two nodes with one small pod each, for an hour in which the recorded autoscaler does nothing.
fn two_underused_nodes(controller: &str) -> Script {
    let mut script = Script::new();
    script.add_node("a", [pod("web-0", controller, 1)]);
    script.add_node("b", [pod("web-1", controller, 1)]);
    script
}

#[test]
fn an_evicted_pod_and_its_successor_are_one_demand() {
    for (controller, successor) in [("ReplicaSet/web", "web-2"), ("StatefulSet/web", "web-1"), ("Job/web", "web-2")] {
        let mut script = two_underused_nodes(controller);
        script.wait(20 * MINUTE);
        script.taint("b");
        script.delete_pod("web-1");
        let mut successor = pod(successor, controller, 1);
        successor["metadata"]["uid"] = "another".into();
        script.run_on("a", successor);
        script.delete_node("b");
        script.wait(40 * MINUTE);

        let report = script.backtest(&["--compare=--scale-down-enabled=false"]);
        let sides = [&report["recorded"], &report["simulated"], &report["compared"][0]];
        assert_eq!(sides.map(|side| side["evictions"].as_u64().unwrap()), [1, 1, 0], "{controller}");
        for (side, minutes) in sides.into_iter().zip([80.0, 70.0, 120.0]) {
            assert_minutes(&side["nodeHours"], minutes);
            assert_minutes(&side["cost"], minutes);
            assert_seconds(&side["pendingPodSeconds"], 0.0);
        }
        assert_minutes(&report["simulated"]["saving"], 10.0);
    }
}

#[test]
fn a_pod_that_its_workload_deletes_is_no_eviction() {
    let mut script = two_underused_nodes("ReplicaSet/web");
    script.wait(MINUTE);
    // Its ReplicaSet scales in just as its node is drained, so no successor comes.
    script.taint("b");
    script.delete_pod("web-1");
    script.delete_node("b");
    script.wait(19 * MINUTE);
    let report = script.backtest(&[]);
    assert_eq!((&report["recorded"]["evictions"], &report["simulated"]["evictions"]), (&json!(0), &json!(0)));
}

#[test]
fn a_job_runs_for_as_long_as_it_did_however_soon_it_starts() {
    let mut script = Script::new();
    script.wait(MINUTE);
    script.apply(pod("report-0", "Job/report", 3));
    script.wait(10 * MINUTE);
    script.launch("a");
    script.wait(2 * MINUTE);
    script.register("a");
    script.bind("report-0", "a");
    script.wait(5 * MINUTE);
    script.finish_pod("report-0");
    script.wait(30 * MINUTE);

    let report = script.backtest(&[]);
    assert_seconds(&report["recorded"]["pendingPodSeconds"], 720.0);
    assert_minutes(&report["recorded"]["nodeHours"], 37.0);
    // The recorded boot time, the run time, and the unneeded time.
    assert_seconds(&report["simulated"]["pendingPodSeconds"], 120.0);
    assert_minutes(&report["simulated"]["nodeHours"], 2.0 + 5.0 + 10.0);
}

#[test]
fn a_replica_set_scales_in_as_its_controller_would() {
    // A Deployment's deletes a pod from the node with the most, which leaves one to evict from the other.
    // One without an owner deletes its newest pod, which empties that node.
    for (owners, evictions) in [(json!([{"kind": "Deployment", "name": "web", "controller": true}]), 1), (json!([]), 0)]
    {
        let mut script = Script::new();
        let metadata = json!({"name": "web", "ownerReferences": owners});
        script.apply(json!({"kind": "ReplicaSet", "metadata": metadata, "spec": {"replicas": 4}}));
        script.add_node("a", [0, 1, 2].map(|number| pod(&format!("web-{number}"), "ReplicaSet/web", 1)));
        let mut newest = pod("web-3", "ReplicaSet/web", 1);
        newest["metadata"]["creationTimestamp"] = "2025-12-31T23:00:00Z".into();
        script.add_node("b", [newest]);
        script.wait(MINUTE);
        script.delete_pod("web-0");
        script.wait(20 * MINUTE);
        assert_eq!(script.backtest(&[])["simulated"]["evictions"], evictions);
    }
}

#[test]
fn a_gated_pod_waits_only_from_when_it_is_let_through() {
    let mut script = Script::new();
    script.add_node("a", [pod("web-0", "ReplicaSet/web", 3)]);
    let mut gated = pod("report-0", "Job/report", 1);
    gated["spec"]["schedulingGates"] = json!([{"name": "queue"}]);
    script.apply(gated);
    script.wait(10 * MINUTE);
    script.apply(pod("report-0", "Job/report", 1));
    script.wait(5);
    script.bind("report-0", "a");
    script.wait(MINUTE);
    assert_eq!(script.backtest(&[])["recorded"]["pendingPodSeconds"], 5.0);
}

#[test]
fn a_pod_preempts_a_placeholder_which_then_waits_for_the_new_node() {
    let mut script = Script::new();
    let mut placeholder = pod("spare-0", "ReplicaSet/spare", 3);
    placeholder["spec"]["priority"] = (-1).into();
    script.add_node("a", [placeholder]);
    script.wait(MINUTE);
    script.apply(pod("report-0", "Job/report", 3));
    script.wait(1);
    script.bind("report-0", "a");
    script.wait(30);
    script.finish_pod("report-0");
    script.wait(10 * MINUTE);
    // The job starts at once, so the placeholder waits only until that ends, and not for the 90 seconds of a boot.
    assert_seconds(&script.backtest(&[])["simulated"]["pendingPodSeconds"], 30.0);
}

fn budget(allowed: u32) -> Value {
    let spec = json!({"selector": {"matchLabels": {"app": "web"}}});
    json!({"kind": "PodDisruptionBudget", "metadata": {"name": "web"}, "spec": spec, "status": {"disruptionsAllowed": allowed}})
}

#[test]
fn a_budget_holds_evictions_unless_its_drop_was_short() {
    for (minutes_without, node_minutes) in [(5, 70.0), (30, 100.0)] {
        let mut script = two_underused_nodes("ReplicaSet/web");
        script.apply(budget(0));
        script.wait(minutes_without * MINUTE);
        script.apply(budget(1));
        script.wait((60 - minutes_without) * MINUTE);
        assert_minutes(&script.backtest(&[])["simulated"]["nodeHours"], node_minutes);
    }
}

#[test]
fn a_surge_evicts_once_and_leaves_one_pod() {
    let mut script = Script::new();
    let controller =
        json!({"name": "web", "ownerReferences": [{"kind": "Deployment", "name": "web", "controller": true}]});
    script.apply(json!({"kind": "ReplicaSet", "metadata": controller, "spec": {"replicas": 1}}));
    let mut single = pod("web-0", "ReplicaSet/web", 1);
    single["metadata"]["annotations"] = json!({"bellows.dev/surge": "true"});
    single["metadata"]["labels"]["pod-template-hash"] = "1".into();
    script.add_node("a", [single]);
    script.add_node("b", [pod("db-0", "StatefulSet/db", 3)]);
    script.apply(json!({"kind": "StatefulSet", "metadata": {"name": "db"}, "spec": {"replicas": 1}}));
    script.wait(30 * MINUTE);
    let report = script.backtest(&["--surge-before-eviction"]);
    assert_eq!(report["simulated"]["evictions"], 1);
    assert_minutes(&report["simulated"]["nodeHours"], 40.0);
}

#[test]
fn a_saving_from_pods_that_never_start_is_called_that() {
    let mut script = Script::new();
    script.add_node("a", [pod("web-0", "ReplicaSet/web", 3)]);
    script.wait(MINUTE);
    script.add_node("b", [pod("web-1", "ReplicaSet/web", 3)]);
    script.wait(20 * MINUTE);
    let report = script.backtest(&["--max-nodes-total=1"]);
    assert_eq!(
        (&report["recorded"]["podsNeverStarted"], &report["simulated"]["podsNeverStarted"]),
        (&json!(0), &json!(1))
    );
    assert!(has_warning(
        &report,
        "Bellows never started 1 pod that ran in the recording, so its cost is for less work. Their workloads: shop/web"
    ));
}

#[test]
fn the_verdict_counts_a_pod_that_its_owner_deleted_before_it_was_bound() {
    let mut script = Script::new();
    script.wait(MINUTE);
    script.add_node("a", [pod("executor-0", "SparkApplication/report", 3)]);
    script.wait(MINUTE);
    script.delete_pod("executor-0");
    script.wait(MINUTE);
    let table =
        String::from_utf8(script.run(&["--scale-down-enabled=false", "--new-pod-scale-up-delay=2m"]).stdout).unwrap();
    assert!(table.ends_with(" But it leaves 1 more pod without a node.\n"), "{table}");
}

#[test]
fn a_pod_that_completes_on_a_tainted_node_keeps_its_run_time() {
    for (safe_to_evict, evictions) in [("on-completion", 0), ("true", 1)] {
        let mut script = Script::new();
        let mut long = pod("report-0", "Job/report", 3);
        long["metadata"]["annotations"] = json!({"cluster-autoscaler.kubernetes.io/safe-to-evict": safe_to_evict});
        script.add_node("a", [long]);
        script.wait(30 * MINUTE);
        script.taint("a");
        script.finish_pod("report-0");
        script.run_on("a", pod("report-1", "Job/report", 3));
        script.wait(10);
        script.finish_pod("report-1");
        script.wait(30 * MINUTE);
        let report = script.backtest(&[]);
        // A pod that may be evicted looks the same whether it was or has completed.
        assert_eq!(report["recorded"]["evictions"], evictions);
        assert_minutes(&report["simulated"]["nodeHours"], 40.0);
    }
}

#[test]
fn a_buffer_is_replayed_and_a_request_is_warned_of() {
    let mut script = Script::new();
    let mut worker = pod("web-0", "ReplicaSet/web", 3);
    worker["metadata"]["annotations"] = json!({"autoscaling.x-k8s.io/consume-provisioning-request": "job"});
    let spec = json!({"scalableRef": {"apiGroup": "apps", "kind": "ReplicaSet", "name": "web"}, "replicas": 1});
    script.apply(json!({"kind": "CapacityBuffer", "metadata": {"name": "spare"}, "spec": spec}));
    script.add_node("a", [worker]);
    script.wait(30 * MINUTE);

    let report =
        script.backtest(&["--compare=--capacity-buffer-controller-enabled --capacity-buffer-pod-injection-enabled"]);
    assert_minutes(&report["simulated"]["nodeHours"], 30.0);
    assert_minutes(&report["compared"][0]["nodeHours"], 60.0);
    assert!(has_warning(&report, "serves no ProvisioningRequests"));
}

#[test]
fn a_gang_keeps_its_nodes_in_the_replay_and_a_group_of_one_does_not() {
    for (minimum, evictions) in [(2, 0), (1, 1)] {
        let mut script = Script::new();
        let policy = json!({"gang": {"minCount": minimum}});
        script.apply(json!({"kind": "PodGroup", "metadata": {"name": "train"}, "spec": {"schedulingPolicy": policy}}));
        for (node, name) in [("a", "train-0"), ("b", "train-1")] {
            let mut member = pod(name, "ReplicaSet/train", 1);
            member["spec"]["schedulingGroup"] = json!({"podGroupName": "train"});
            script.add_node(node, [member]);
        }
        script.wait(20 * MINUTE);
        let report = script.backtest(&[]);
        assert_eq!(report["simulated"]["evictions"], evictions, "with a minimum of {minimum}");
        assert!(has_warning(&report, "binds the pods of a pod group one by one"));
    }
}

#[test]
fn the_replays_scheduler_and_bellows_have_the_recorded_profile() {
    let profiles = r#"--scheduler-profiles=[{"name":"default-scheduler","ignoredResourceGroups":["example.com"]}]"#;
    let mut script = Script::recorded_with(&[profiles], false);
    script.wait(MINUTE);
    let mut licensed = pod("a", "ReplicaSet/web", 1);
    licensed["spec"]["containers"][0]["resources"]["requests"]["example.com/license"] = "1".into();
    script.apply(licensed);
    script.wait(5 * MINUTE);
    // No node boots in the recording, so one takes 90 seconds.
    assert_seconds(&script.backtest(&[])["simulated"]["pendingPodSeconds"], 90.0);
}

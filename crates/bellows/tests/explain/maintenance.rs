//! What the table, the page and explanations show of due and interrupted nodes.

use crate::page::in_chromium;
use crate::{DEMO_CLOUD, NOW, assert_golden, assert_refused, items, plan, printed};
use serde_json::{Value, json};

const INPUT: [&str; 4] = [NOW, "--snapshot=-", DEMO_CLOUD[0], DEMO_CLOUD[1]];
const FLAGS: [&str; 3] = ["--max-node-age=720h", "--replace-drifted-nodes", "--repair-nodes"];

/// Five full nodes: old, drifted, unhealthy, claimed by a termination handler, and old with a pod that must stay.
fn cluster() -> String {
    let (mut nodes, mut pods) = (Vec::new(), Vec::new());
    for number in 1..=5 {
        let name = format!("general-{number}");
        let labels = json!({"kubernetes.io/hostname": name, "bellows.dev/node-group": "general"});
        let metadata = json!({"name": name, "labels": labels, "creationTimestamp": "2025-12-31T00:00:00Z"});
        let allocatable = json!({"cpu": "3920m", "memory": "15Gi", "pods": 58});
        let status = json!({"allocatable": allocatable, "conditions": [{"type": "Ready", "status": "True"}]});
        nodes.push(json!({"kind": "Node", "metadata": metadata, "status": status}));

        let owner = json!({"kind": "ReplicaSet", "name": "web", "controller": true});
        let spec = json!({"nodeName": name, "containers": [{"name": "main", "resources": {"requests": {"cpu": 3}}}]});
        let metadata = json!({"name": format!("web-{number}"), "ownerReferences": [owner]});
        pods.push(json!({"kind": "Pod", "metadata": metadata, "spec": spec}));
    }
    for old in [0, 4] {
        nodes[old]["metadata"]["creationTimestamp"] = json!("2025-01-01T00:00:00Z");
    }
    nodes[1]["metadata"]["annotations"] = json!({"bellows.dev/fake-event": "drift"});
    let deadlock = json!({"type": "KernelDeadlock", "status": "True", "lastTransitionTime": "2026-01-01T11:00:00Z"});
    nodes[2]["status"]["conditions"].as_array_mut().unwrap().push(deadlock);
    nodes[3]["spec"] = json!({"taints": [{"key": "aws-node-termination-handler/spot-itn", "effect": "NoSchedule"}]});
    pods[4]["metadata"]["annotations"] = json!({"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"});
    let set = json!({"kind": "ReplicaSet", "metadata": {"name": "web"}, "spec": {"replicas": 5}});
    json!({"kind": "List", "items": ([nodes, pods, vec![set]].concat())}).to_string()
}

fn output(args: &[&str]) -> String {
    printed(&[args, &INPUT, &FLAGS].concat(), &cluster())
}

#[test]
fn the_table_and_explanations_give_each_reason() {
    let mut texts = vec![output(&["--dry-run"])];
    texts.extend((1..=5).map(|number| output(&["explain", &format!("node/general-{number}")])));
    assert_golden("tests/fixtures/maintenance.txt", &texts.join("\n========\n"));
}

#[test]
fn the_page_shows_each_due_node() {
    let text = in_chromium(&output(&["--dry-run", "-ohtml"]), "return notes.textContent");
    for cause in ["--max-node-age=720h", "as drifted", "KernelDeadlock=True", "spot-itn", "safe-to-evict"] {
        assert!(text.as_str().unwrap().contains(cause), "{cause}: {text}");
    }
}

#[test]
fn a_saved_snapshot_replays_to_the_same_due_nodes() {
    let direct = plan(&[&INPUT[..], &FLAGS].concat(), &cluster());
    let replayed = plan(&["--snapshot=-"], &output(&["snapshot"]));
    assert_eq!((&replayed["due"], &replayed["replace"]), (&direct["due"], &direct["replace"]));
    assert_eq!(items(&direct["due"]).count(), 5);
}

#[test]
fn with_no_flag_only_the_handlers_node_is_due() {
    let due: Value = items(&plan(&INPUT, &cluster())["due"]).map(|due| json!([due["node"], due["action"]])).collect();
    assert_eq!(due, json!([["general-4", "MakeRoom"]]));
}

#[test]
fn a_bad_value_is_refused_with_its_flag() {
    let flags = [
        "--max-node-age=30 days",
        "--drift-backoff-duration=0s",
        "--repair-condition=KernelDeadlock",
        "--repair-condition==True",
        "--repair-condition=Ready=True",
        "--repair-condition=KernelDeadlock=Yes",
        "--surge-timeout=0s",
        "--aws-lifecycle-hook=drain",
    ];
    for flag in flags {
        assert_refused(&[&["--dry-run", flag][..], &INPUT].concat(), &cluster(), flag.split('=').next().unwrap());
    }
}

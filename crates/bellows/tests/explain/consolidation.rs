//! What the table, the page, the graph and explanations show of replacements.

use crate::page::in_chromium;
use crate::{DEMO_CLOUD, NOW, assert_golden, assert_refused, plan, printed};
use serde_json::{Value, json};

const INPUT: [&str; 4] = [NOW, "--snapshot=-", DEMO_CLOUD[0], DEMO_CLOUD[1]];

/// Two nodes at 0.19/h, whose pods share no node and would each fit one at 0.11/h.
fn cluster() -> String {
    let mut objects = vec![json!({"kind": "ReplicaSet", "metadata": {"name": "web"}, "spec": {"replicas": 2}})];
    for number in 1..=2 {
        let name = format!("general-{number}");
        let labels = json!({"kubernetes.io/hostname": name, "bellows.dev/node-group": "general"});
        let allocatable = json!({"cpu": "3920m", "memory": "15Gi", "pods": 58});
        let status = json!({"allocatable": allocatable, "conditions": [{"type": "Ready", "status": "True"}]});
        objects.push(json!({"kind": "Node", "metadata": {"name": name, "labels": labels}, "status": status}));

        let owner = json!({"kind": "ReplicaSet", "name": "web", "controller": true});
        let container = json!({"name": "main", "ports": [{"hostPort": 80}], "resources": {"requests": {"cpu": 1}}});
        let metadata = json!({"name": format!("web-{number}"), "ownerReferences": [owner]});
        objects
            .push(json!({"kind": "Pod", "metadata": metadata, "spec": {"nodeName": name, "containers": [container]}}));
    }
    json!({"kind": "List", "items": objects}).to_string()
}

fn output(args: &[&str]) -> String {
    printed(&[args, &INPUT].concat(), &cluster())
}

#[test]
fn the_table_and_an_explanation_show_each_step_with_its_saving_and_its_hold() {
    let texts = [
        output(&["--dry-run", "--consolidate"]),
        output(&["explain", "node/general-1", "--consolidate"]),
        output(&["--dry-run", "--consolidate", "-odot"]),
        output(&["--dry-run"]),
    ];
    assert_golden("tests/fixtures/consolidation.txt", &texts.join("\n========\n"));
}

#[test]
fn the_page_shows_each_step_or_else_what_the_flag_would_save() {
    let probe = r##"return [all("#notes h3").map((element) => element.firstChild.textContent),
        ["comes", "goes"].map((outcome) => all(".tile." + outcome).length), preview.textContent]"##;
    let with_flag = in_chromium(&output(&["--dry-run", "-ohtml", "--consolidate"]), probe);
    assert!(with_flag[0].as_array().unwrap().contains(&json!("Step 2: Cheaper")), "{with_flag}");
    assert_eq!((&with_flag[1], &with_flag[2]), (&json!([2, 2]), &json!("")));

    let without_flag = in_chromium(&output(&["--dry-run", "-ohtml"]), probe);
    let preview = "--consolidate would save 0.16/h more: in all it would remove 2 nodes, launch 2 and evict 2 pods.";
    assert_eq!((&without_flag[1], &without_flag[2]), (&json!([0, 0]), &json!(preview)));
}

#[test]
fn a_saved_snapshot_replays_to_the_same_steps() {
    let direct = plan(&[&["--consolidate"][..], &INPUT].concat(), &cluster());
    let replayed = plan(&["--snapshot=-"], &output(&["snapshot", "--consolidate"]));
    assert_eq!(direct["prices"]["replacePerHour"], 0.16);
    assert_eq!(replayed["replace"], direct["replace"]);
    assert_eq!(plan(&INPUT, &cluster())["replace"], Value::Null);
}

#[test]
fn a_bad_value_is_refused_with_its_flag() {
    for value in ["-1", "NaN", "inf", "cheap"] {
        let flag = format!("--consolidate-eviction-cost={value}");
        assert_refused(&[&["--dry-run", &flag][..], &INPUT].concat(), "", "--consolidate-eviction-cost");
    }
    assert_refused(&[&["--dry-run", "--consolidate-after=soon"][..], &INPUT].concat(), "", "--consolidate-after");
}

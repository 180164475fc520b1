//! `bellows explain` on the demo cluster, and the ways to name its subject.

use crate::{DEMO, assert_golden, assert_refused, plan, printed};
use serde_json::{Value, json};

#[test]
fn the_demo_cluster_is_explained() {
    let subjects = [
        "pod/shop/report-x2k4",
        "pod/shop/db-3",
        "pod/shop/web-7d9f-h",
        "node/general-4",
        "node/general-3",
        "deploy/shop/web",
        "sts/shop/db",
        "deploy/shop/api",
        "sts/shop/cache",
        "group/nvme",
        "group/db-a",
    ];
    let mut texts = subjects.map(|subject| printed(&["explain", subject, DEMO], "")).to_vec();
    texts.push(printed(&["--dry-run", DEMO, "--what-if-lose=zone/zone-b"], ""));
    assert_golden("tests/fixtures/shop.txt", &texts.join("\n========\n"));
}

#[test]
fn subjects_are_named_as_kubectl_names_them() {
    let expected = printed(&["explain", "pod/shop/db-3", DEMO], "");
    for args in
        [&["pod", "db-3", "-n", "shop"][..], &["-nshop", "po/db-3"], &["pods/db-3", "--namespace=shop", "-o", "wide"]]
    {
        assert_eq!(printed(&[&["explain", DEMO], args].concat(), ""), expected);
    }
    let answer: Value = serde_json::from_str(&printed(&["explain", "no/general-5", DEMO, "-o", "json"], "")).unwrap();
    assert_eq!(
        (&answer["kind"], &answer["blockers"][0]["blocker"]),
        (&json!("NodeExplanation"), &json!("budget shop/api"))
    );
}

#[test]
fn a_mistyped_name_gets_a_suggestion() {
    for (subject, cause) in [
        ("node/genral-4", "did you mean node/general-4?"),
        ("pod/db-3", "did you mean pod/shop/db-3?"),
        ("pod/shop/report", "did you mean pod/shop/report-x2k4?"),
        ("pod/shop/something-else", "pod shop/something-else\n"),
        ("service/web", "expected pod/NAME"),
        ("pod/", "expected pod/NAME"),
    ] {
        assert_refused(&["explain", subject, DEMO], "", cause);
    }
    assert_refused(&["explain", "node/general-1", DEMO, "-ohtml"], "", "table, json or yaml");
}

#[test]
fn a_node_says_when_its_timer_runs_out() {
    let mut saved: Value = serde_json::from_str(include_str!("../../../../config/demo/snapshot.json")).unwrap();
    saved["seniority"]["unneededSince"] = json!({"general-3": "2026-01-01T11:56:00Z"});
    saved["due"] = json!({"general-3": "2026-01-01T12:06:00Z"});
    let text = printed(&["explain", "node/general-3", "--snapshot=-"], &saved.to_string());
    assert!(text.contains("unneeded since 2026-01-01T11:56:00Z, and can go at 2026-01-01T12:06:00Z"), "{text}");
}

#[test]
fn a_plan_has_prices_with_the_most_expensive_blocker_first() {
    let cost = |code, blocker, node, price| {
        json!({"code": code, "blocker": blocker, "causes": [{"code": code, "blocker": blocker}], "nodes": [node],
            "pricePerHour": price, "estimated": false})
    };
    // Node general-4 is idle too, but there is room for either its pods or those of general-5.
    let blockers = [
        cost("LocalVolume", "claim shop/data-cache-0", "nvme-1", 0.34),
        cost("DisruptionBudget", "budget shop/api", "general-5", 0.19),
    ];
    let estimated =
        json!({"scaleUp": false, "scaleDown": false, "replace": false, "cluster": false, "clusterAfter": false});
    let expected = json!({"scaleUpPerHour": 0.5, "scaleDownPerHour": 0.38, "replacePerHour": 0.0,
        "clusterPerHour": 2.23, "clusterAfterPerHour": 2.35, "estimated": estimated, "estimatedNodes": 0,
        "estimatedPerHour": 0.0, "lowerBoundPerHour": 0.946611, "blockers": blockers, "unexaminedIdleNodes": 0,
        "unpricedGroups": []});
    assert_eq!(plan(&[DEMO], "")["prices"], expected);
}

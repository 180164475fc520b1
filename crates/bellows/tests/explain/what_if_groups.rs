//! `--config` on a saved snapshot.

use crate::what_if::names;
use crate::{DEMO, DEMO_CLOUD, NOW, assert_refused, file, items, plan, printed};
use serde_json::{Value, json};

const CONFIG: [&str; 2] = [DEMO, "--config=-"];

fn with_groups(groups: &str) -> Value {
    plan(&CONFIG, &format!("nodeGroups: [{groups}]"))
}

fn difference<'a>(plan: &'a Value, group: &str) -> (&'a Value, &'a Value) {
    let entry = items(&plan["whatIf"]["groups"]).find(|entry| entry["nodeGroup"] == group).unwrap();
    (&entry["nodes"], &entry["pricePerHour"])
}

#[test]
fn a_group_with_another_machine_has_its_nodes_replaced() {
    // Its two nodes, at 0.25 each, have a pod of 3 cpu and 20Gi each.
    let by_group = with_groups("{name: db-b, pricePerHour: 0.6, template: {allocatable: {cpu: 16, memory: 120Gi}}}");
    let by_type = plan(
        &CONFIG,
        "machineTypes: [{name: big, pricePerHour: 0.6, template: {allocatable: {cpu: 16, memory: 120Gi}}}]\n\
         nodeGroups: [{name: db-b, template: {labels: {node.kubernetes.io/instance-type: big}}}]",
    );
    for plan in [by_group, by_type] {
        let report = &plan["whatIf"];
        assert_eq!(report["changes"], json!(["group db-b: another kind of machine, in place of its 2 nodes"]));
        assert_eq!(report["strandedPods"], json!([]));
        // The one new node has room for the two pending pods too, which would have got two nodes of db-a.
        assert_eq!(difference(&plan, "db-b"), (&json!(-1), &json!(0.1)));
        assert_eq!((&report["nodes"], &report["pricePerHour"]), (&json!(-3), &json!(-0.4)));
    }

    let smaller = with_groups("{name: db-b, template: {allocatable: {memory: 8Gi}}}");
    assert_eq!(names(&smaller["whatIf"]["strandedPods"], "pod"), ["shop/db-1", "shop/db-2"]);
    assert_eq!(smaller["whatIf"]["estimated"], true, "the old machine's price does not hold for the new one");
    let local = with_groups("{name: nvme, template: {allocatable: {cpu: 8}}}");
    assert_eq!(names(&local["whatIf"]["strandedVolumes"], "claim"), ["shop/data-cache-0"]);
}

#[test]
fn the_new_machines_keep_the_drivers_that_only_the_old_nodes_showed() {
    let mut saved: Value = serde_json::from_str(include_str!("../../../../config/demo/snapshot.json")).unwrap();
    let db_b = &mut saved["fleet"]["groups"][2];
    assert!(db_b["name"] == "db-b" && !db_b["template"]["csiDrivers"].take().is_null());
    let saved = file(&saved.to_string());
    let args = [&format!("--snapshot={}", saved.path().display()), "--config=-"];
    let plan = plan(&args, "nodeGroups: [{name: db-b, template: {allocatable: {cpu: 16, memory: 120Gi}}}]");
    assert_eq!(plan["whatIf"]["strandedPods"], json!([]));
    assert_eq!(difference(&plan, "db-b").0, -1);
}

#[test]
fn groups_can_be_added_and_given_other_sizes() {
    let large = "{name: large, maxSize: 3, zones: [zone-a], pricePerHour: 0.5, template: {allocatable: {cpu: 4, memory: 30Gi, pods: 20}}}";
    let added = with_groups(large);
    assert_eq!((&added["whatIf"]["changes"], &added["unschedulable"]), (&json!(["group large: new"]), &json!([])));
    assert_eq!(difference(&added, "large").0, 1);
    let answer =
        printed(&[&["explain", "pod/shop/report-x2k4"], &CONFIG[..]].concat(), &format!("nodeGroups: [{large}]"));
    assert!(answer.contains("gets a new node of group large"), "{answer}");

    assert_eq!(difference(&with_groups("{name: nvme, minSize: 3}"), "nvme"), (&json!(2), &json!(0.68)));
    let closed = with_groups("{name: db-b, maxSize: 0}");
    assert_eq!(closed["whatIf"]["changes"], json!(["group db-b: 2 nodes removed, for its maximum size of 0"]));
    assert_eq!(names(&closed["whatIf"]["strandedPods"], "pod"), ["shop/db-1", "shop/db-2"]);
}

#[test]
fn prices_and_the_file_that_it_was_saved_under_are_no_change() {
    let priced = with_groups("{name: general, pricePerHour: 1}");
    assert_eq!((&priced["whatIf"], &priced["prices"]["scaleDownPerHour"]), (&Value::Null, &json!(2.0)));

    let config = file(
        "nodeGroups: [{name: 'db-*', template: {allocatable: {pods: 20}}}, {name: typo}]\nremovalBudgets: [{maxNodes: 0}]",
    );
    let flag = format!("--config={}", config.path().display());
    let shop = "--snapshot=tests/fixtures/shop.yaml";
    let saved = printed(&["snapshot", NOW, shop, DEMO_CLOUD[0], DEMO_CLOUD[1], &flag], "");
    assert_eq!(plan(&["--snapshot=-", &flag], &saved), plan(&["--snapshot=-"], &saved));
}

#[test]
fn what_cannot_apply_is_refused() {
    for (group, cause) in [
        ("{name: new, maxSize: 3}", "group new: give its nodes' cpu, memory and pods"),
        ("{name: general, minSize: 11}", "minSize is above its maximum size of 10"),
        ("{name: general, minSize: 4000000000, maxSize: 4000000000}", "minSize may be at most"),
    ] {
        assert_refused(&[&["--dry-run"], &CONFIG[..]].concat(), &format!("nodeGroups: [{group}]"), cause);
    }
    let resized = "nodeGroups: [{name: general, maxSize: 3}]";
    assert_refused(&[&["--dry-run"], &CONFIG[..], &DEMO_CLOUD].concat(), resized, "only a saved snapshot");
    assert_refused(&[&["snapshot"], &CONFIG[..]].concat(), resized, "a what-if cannot be saved");
}

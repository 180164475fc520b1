//! A cluster with GPUs, groups that span zones and EKS's long names: workloads, groups, claims and the table.

use crate::page::in_chromium;
use crate::{DEMO, NOW, assert_golden, assert_refused, items, plan, printed};
use serde_json::{Value, json};

const GPU_GROUP: &str = "eks-gpu-b6c9d1f4-5e09-d3a8-71c2-e84f6a20935d";

/// A pod of the Deployment shop/web, which may not be evicted.
fn web_pod(index: usize) -> Value {
    // Two ReplicaSets, as during a rollout.
    let hash = if index < 6 { "7d9f" } else { "5c6b" };
    let metadata = json!({
        "name": format!("web-{hash}-{index}"), "namespace": "shop", "labels": {"pod-template-hash": hash},
        "annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"},
        "ownerReferences": [{"kind": "ReplicaSet", "name": format!("web-{hash}"), "controller": true}],
    });
    let containers = json!([{"name": "main", "resources": {"requests": {"cpu": "100m"}}}]);
    json!({"kind": "Pod", "metadata": metadata, "spec": {"nodeName": "general-1", "containers": containers}})
}

/// A saved snapshot of the fixtures, after `edit` has changed the list of objects.
fn snapshot_with(edit: impl FnOnce(&mut Vec<Value>)) -> Value {
    let cluster: Value = serde_saphyr::from_str(include_str!("../fixtures/platform.yaml")).unwrap();
    let mut objects: Vec<Value> = items(&cluster["items"]).cloned().chain((0..8).map(web_pod)).collect();
    edit(&mut objects);
    let cloud = "--cloud-config=tests/fixtures/platform-cloud.yaml";
    let list = json!({"kind": "List", "items": objects}).to_string();
    let saved = printed(&["snapshot", NOW, "--snapshot=-", "--cloud-provider=fake", cloud], &list);
    let mut saved: Value = serde_json::from_str(&saved).unwrap();
    for group in saved["fleet"]["groups"].as_array_mut().unwrap() {
        group["displayName"] = json!(group["name"].as_str().unwrap().split('-').nth(1));
    }
    saved
}

fn snapshot() -> String {
    snapshot_with(|_| {}).to_string()
}

fn named<'a>(objects: &'a mut [Value], name: &str) -> &'a mut Value {
    objects.iter_mut().find(|object| object["metadata"]["name"] == name).unwrap()
}

#[track_caller]
fn explained(subject: &str, snapshot: &str) -> String {
    printed(&["explain", subject, "--snapshot=-"], snapshot)
}

#[test]
fn each_kind_of_subject_is_explained() {
    let snapshot = snapshot();
    let subjects = [
        "pod/shop/db-0",
        "pod/shop/large",
        "node/general-1",
        "deploy/shop/web",
        "job/ml/train",
        "cj/ci/nightly",
        "sts/ml/serve",
        "group/gpu",
        "group/general",
    ];
    let mut texts = subjects.map(|subject| explained(subject, &snapshot)).to_vec();
    texts.push(printed(&["--dry-run", "--snapshot=-"], &snapshot));
    assert_golden("tests/fixtures/platform.txt", &texts.join("\n========\n"));
}

#[test]
fn workloads_are_named_as_kubectl_names_them() {
    let snapshot = snapshot();
    for (kinds, name, headline) in [
        (&["deploy", "Deployment", "deployments", "deployment.apps"][..], "web", "Deployment shop/web has 8 pods"),
        (&["rs", "replicaset"], "web-5c6b", "ReplicaSet shop/web-5c6b has 2 pods"),
        (&["sts", "statefulsets.apps"], "db", "StatefulSet shop/db has 1 pod"),
    ] {
        for kind in kinds {
            let text = printed(&["explain", kind, name, "-nshop", "--snapshot=-"], &snapshot);
            assert!(text.starts_with(headline), "{text}");
        }
    }
    for (subject, cause) in [
        ("deploy/web", "no unfinished pod of Deployment default/web; did you mean deployment/shop/web?"),
        ("ds/shop/db", "did you mean statefulset/shop/db?"),
        ("group/gpus", "there is no group gpus; did you mean group/gpu?"),
        ("deploy/a/b/c", "expected pod/NAME"),
    ] {
        assert_refused(&["explain", subject, "--snapshot=-"], &snapshot, cause);
    }
}

#[test]
fn a_workload_that_only_a_what_if_has_is_explained() {
    let manifest = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: big}, spec: {replicas: 3, template:
        {spec: {containers: [{name: main, resources: {requests: {cpu: 64}}}]}}}}";
    let text = printed(&["explain", "deploy/big", DEMO, "--what-if=-"], manifest);
    assert!(text.starts_with("Deployment default/big has 3 pods: 3 pending."), "{text}");
    assert!(text.contains("Likewise 2 other pods"), "{text}");
}

#[test]
fn a_what_ifs_pods_count_with_those_that_a_deployment_has() {
    let saved = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&saved, snapshot()).unwrap();
    let manifest = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 11, template:
        {metadata: {labels: {app: web}}, spec: {containers: [{name: main, resources: {requests: {cpu: 100m}}}]}}}}";
    let args = ["explain", "deploy/web", "-nshop", "--what-if=-", "--snapshot", saved.path().to_str().unwrap()];
    let text = printed(&args, manifest);
    assert!(text.starts_with("Deployment shop/web has 11 pods"), "{text}");
}

#[test]
fn json_has_every_pod_and_the_real_names_of_groups() {
    let snapshot = snapshot();
    let json = |subject: &str| -> Value {
        serde_json::from_str(&printed(&["explain", subject, "--snapshot=-", "-ojson"], &snapshot)).unwrap()
    };
    assert_eq!(items(&json("node/general-1")["blockers"]).filter(|blocker| blocker["pod"].is_string()).count(), 8);
    assert_eq!(json("job/ml/train")["pending"][0]["example"]["smallestChange"]["nodeGroup"], GPU_GROUP);
    assert_eq!(json("group/gpu"), json(&format!("group/{GPU_GROUP}")));
    assert_eq!(json("pod/shop/db-0")["unboundClaims"][0]["since"], "2026-01-01T11:48:00Z");
    let plan = plan(&["--snapshot=-"], &snapshot);
    let train = items(&plan["unschedulable"]).find(|entry| entry["pod"] == "ml/train-a").unwrap();
    assert_eq!(train["reasons"][0]["nodeGroup"], GPU_GROUP);
}

#[test]
fn a_display_name_that_two_groups_share_is_not_used() {
    let mut saved = snapshot_with(|_| {});
    saved["fleet"]["groups"][1]["displayName"] = json!("gpu");
    let table = printed(&["--dry-run", "--snapshot=-"], &saved.to_string());
    assert!(table.contains(GPU_GROUP) && !table.contains("eks-general"), "{table}");
    assert_refused(&["explain", "group/gpu", "--snapshot=-"], &saved.to_string(), "several groups are called gpu");
}

#[test]
fn a_table_of_long_names_wraps_between_them() {
    let mut saved = snapshot_with(|_| {});
    for group in saved["fleet"]["groups"].as_array_mut().unwrap() {
        group["displayName"].take();
    }
    let table = printed(&["--dry-run", "--snapshot=-"], &saved.to_string());
    let rows = table.lines().filter(|line| line.starts_with("  "));
    assert!(rows.map(|row| row.chars().count()).max().unwrap() <= 140, "{table}");
    let words = table.split([' ', ',', '\n']);
    assert!(words.filter(|word| word.starts_with("eks-gpu")).all(|word| word == GPU_GROUP), "{table}");
    assert!(table.contains(GPU_GROUP), "{table}");
}

#[test]
fn a_claims_wait_starts_with_its_pod_and_is_no_fault_at_first() {
    let saved = snapshot_with(|objects| {
        named(objects, "db-0")["metadata"]["creationTimestamp"] = json!("2026-01-01T11:59:50Z")
    });
    let text = explained("pod/shop/db-0", &saved.to_string());
    assert!(text.contains("claim shop/data-db-0 has waited 10s") && !text.contains("kubectl"), "{text}");
}

#[test]
fn a_claim_with_no_selected_node_says_what_it_waits_for() {
    for (mode, expected) in [
        (
            "Immediate",
            "shop/data-db-0, unbound for 12m, waits for ebs.csi.aws.com to provision a volume of class gp3\n",
        ),
        ("WaitForFirstConsumer", "shop/data-db-0, unbound for 12m, waits for the scheduler to choose a node\n"),
    ] {
        let saved = snapshot_with(|objects| {
            named(objects, "data-db-0")["metadata"]["annotations"] = json!({});
            named(objects, "gp3")["volumeBindingMode"] = json!(mode);
            named(objects, "gp3")["allowedTopologies"] =
                json!([{"matchLabelExpressions": [{"key": "topology.kubernetes.io/zone", "values": ["zone-a"]}]}]);
        });
        let text = explained("pod/shop/db-0", &saved.to_string());
        assert!(text.contains(expected), "{text}");
    }
}

#[test]
fn a_group_says_where_it_cannot_scale_up() {
    let mut saved = snapshot_with(|_| {});
    saved["fleet"]["groups"][0]["closedZones"] = json!({"zone-c": "no capacity"});
    saved["fleet"]["groups"][2]["maxSize"] = json!(1);
    let general = explained("group/general", &saved.to_string());
    assert!(
        general.contains("It can scale up.\n\nNot in every zone:\n  zone zone-c is backed off: no capacity\n"),
        "{general}"
    );
    let gpu = explained("group/gpu", &saved.to_string());
    assert!(gpu.contains("It cannot scale up:\n  GroupAtMax: the group is at its maximum size of 1\n"), "{gpu}");
}

#[test]
fn the_page_has_gpu_bars_and_lists_a_group_only_where_it_has_nodes() {
    let probe = r##"return {
        cards: all("#zones > section").map((zone) => [...zone.querySelectorAll("h2, h3")].map((title) => title.innerText)),
        gpus: all(".tile .gpu").map((bar) => bar.style.width),
        legend: document.querySelector("#legend .gpu").checkVisibility(),
        hasLongNames: document.querySelector("main").textContent.includes("eks-"),
        caption: document.querySelector(".tile.goes small").textContent,
        detail: (find("gpu-1"), all(".tile")[0].click(), document.querySelector("dialog").textContent.includes("3 of 4 GPUs")),
        found: (find("general-3"), all("#zones h3").map((title) => title.innerText)),
    }"##;
    let in_zone_b = "general1 of its 3 nodes · size 2–10 · 0.19/h each1 to remove";
    let expected = json!({
        "cards": [
            ["zone-a", "general2 of its 3 nodes · size 2–10 · 0.19/h each", "gpu1 node · size 0–2 · 5.67/h each"],
            ["zone-b", in_zone_b],
            ["Any zone", "ci0 nodes · size 0–4 · 0.19/h each"],
        ],
        "gpus": ["75%"],
        "legend": true,
        "hasLongNames": false,
        "caption": "to remove · 0 pods",
        "detail": true,
        "found": [in_zone_b],
    });
    assert_eq!(in_chromium(&printed(&["--dry-run", "--snapshot=-", "-ohtml"], &snapshot()), probe), expected);
}

//! Devices in explanations, on the page and in a what-if.

use crate::page::in_chromium;
use crate::{NOW, file, items, plan, printed};
use serde_json::{Value, json};

/// Node gpu-1 has three devices, two of which running pods hold. Five pods wait for one each.
const LEARNED: [&str; 4] = [
    "--snapshot=tests/cases/device-learned-from-member/cluster.yaml",
    "--cloud-provider=fake",
    "--cloud-config=tests/cases/device-learned-from-member/cloud.yaml",
    NOW,
];

/// Each node has four devices. Pod serve-0 holds one on a100-1, train-0 three on a100-2, and chat-0 one on h100-1.
const RUNNING: [&str; 4] = [
    "--snapshot=tests/cases/device-down-moves-and-stays/cluster.yaml",
    "--cloud-provider=fake",
    "--cloud-config=tests/cases/device-down-moves-and-stays/cloud.yaml",
    NOW,
];

fn what_if(manifests: &[Value]) -> Value {
    let manifests = file(&json!({"kind": "List", "items": manifests}).to_string());
    plan(&[&RUNNING[..], &[&format!("--what-if={}", manifests.path().display())]].concat(), "")
}

fn deltas(plan: &Value) -> Value {
    items(&plan["scaleUp"]).map(|entry| (entry["nodeGroup"].as_str().unwrap(), entry["delta"].clone())).collect()
}

fn h100_class() -> Value {
    let selector = json!({"cel": {"expression": "device.attributes['gpu.example.com'].model == 'h100'"}});
    json!({"apiVersion": "resource.k8s.io/v1", "kind": "DeviceClass", "metadata": {"name": "h100"}, "spec": {"selectors": [selector]}})
}

fn claim_spec(count: u32) -> Value {
    json!({"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "h100", "count": count}}]}})
}

fn template(count: u32) -> Value {
    json!({"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaimTemplate", "metadata": {"name": "new"}, "spec": {"spec": claim_spec(count)}})
}

/// `claim` is the field that names the claim `new` or its template.
fn workload(kind: &str, name: &str, replicas: u32, claim: &str) -> Value {
    let container = json!({"name": "main", "resources": {"requests": {"cpu": "1"}}});
    let spec = json!({"containers": [container], "resourceClaims": [{"name": "gpu", claim: "new"}]});
    json!({"kind": kind, "metadata": {"name": name}, "spec": {"replicas": replicas, "template": {"spec": spec}}})
}

#[test]
fn a_what_ifs_pods_get_a_claim_each_from_a_template_and_share_one_that_they_name() {
    let plan = what_if(&[workload("Deployment", "new", 4, "resourceClaimTemplateName"), template(3), h100_class()]);
    assert_eq!(deltas(&plan), json!({"h100": 3}));

    let claim = json!({"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": {"name": "new"}, "spec": claim_spec(4)});
    let plan = what_if(&[workload("Deployment", "new", 4, "resourceClaimName"), claim, h100_class()]);
    assert_eq!((deltas(&plan), items(&plan["unschedulable"]).count()), (json!({"h100": 1}), 0));

    let plan = what_if(&[workload("Deployment", "new", 1, "resourceClaimTemplateName")]);
    assert_eq!(plan["unschedulable"][0]["reasons"][0]["code"], "ClaimMissing");
}

#[test]
fn a_pod_that_names_another_template_is_replaced_and_its_devices_come_free() {
    let cluster = std::fs::read_to_string("tests/cases/device-down-moves-and-stays/cluster.yaml").unwrap();
    let objects: Vec<Value> = serde_saphyr::from_multiple(&cluster).unwrap();
    let running = objects.iter().find(|object| object["metadata"]["name"] == "chat-0").unwrap();
    let owner = &running["metadata"]["ownerReferences"][0];
    let mut changed =
        workload(owner["kind"].as_str().unwrap(), owner["name"].as_str().unwrap(), 1, "resourceClaimTemplateName");
    changed["spec"]["template"]["spec"]["containers"] = running["spec"]["containers"].clone();

    let plan = what_if(&[changed, template(4), h100_class()]);
    assert!(plan["whatIf"]["changes"][0].as_str().unwrap().contains("1 replaced"), "{}", plan["whatIf"]);
    assert_eq!((deltas(&plan), &plan["waiting"][0]["node"]), (json!({}), &json!("h100-1")));
}

#[test]
fn the_pod_of_a_lost_node_gets_a_fresh_claim_on_a_node_like_it() {
    let plan = plan(&[&RUNNING[..], &["--what-if-lose=node/h100-1"]].concat(), "");
    assert_eq!((deltas(&plan), items(&plan["unschedulable"]).count()), (json!({"h100": 1}), 0));
}

#[test]
fn a_group_shows_the_devices_that_it_has_learned_and_a_node_those_in_use() {
    let explain = |subject: &str| printed(&[&["explain", subject], &LEARNED[..]].concat(), "");
    let group = explain("group/gpu");
    assert!(group.contains("has 3 devices of gpu.example.com (model=a100, memory 40Gi)"), "{group}");
    let node = explain("node/gpu-1");
    assert!(node.contains("gpu.example.com: 2 of 3 devices allocated, 67% of the pool"), "{node}");
}

#[test]
fn the_page_shows_the_devices_of_existing_and_new_nodes() {
    let page = printed(&[&["--dry-run", "--output=html"], &LEARNED[..]].concat(), "");
    let probe = r##"const devicesIn = (tile) => {
        tile.click();
        const lines = all("dialog p").map((line) => line.textContent).filter((line) => /^(gpu.example.com:|\d+ devices)/.test(line));
        dialog.close();
        return lines;
    };
    return {
        hasLegend: !all("#devices-legend")[0].hidden,
        bars: all(".tile .devices").map((bar) => bar.style.width),
        lines: all(".tile").flatMap(devicesIn).sort(),
    };"##;
    let new_node = "3 devices of gpu.example.com";
    let lines = [new_node, new_node, "gpu.example.com: 2 of 3 devices allocated, 67% of the pool"];
    assert_eq!(in_chromium(&page, probe), json!({"hasLegend": true, "bars": ["67%"], "lines": lines}));
}

//! The wording for every reason code.

use crate::{NOW, assert_golden, items, printed};
use serde_json::{Value, json};

fn merged(mut base: Value, changes: &Value) -> Value {
    match changes {
        Value::Null => {}
        Value::Object(changes) => {
            for (key, change) in changes {
                base[key] = merged(base[key].take(), change);
            }
        }
        other => base = other.clone(),
    }
    base
}

fn node(name: &str, group: &str) -> Value {
    let labels = json!({"kubernetes.io/hostname": name, "bellows.dev/node-group": group});
    let status = json!({"allocatable": {"cpu": 4, "memory": "16Gi", "pods": 58}, "conditions": [{"type": "Ready", "status": "True"}]});
    json!({"kind": "Node", "metadata": {"name": name, "labels": labels}, "status": status})
}

fn explained(scenario: &Value) -> String {
    let is_node = scenario["node"].is_object();
    let owner = json!({"kind": "ReplicaSet", "name": "app", "controller": true});
    let spec = json!({"nodeName": is_node.then_some("node-1"), "containers": [{"name": "main", "resources": {"requests": {"cpu": 1}}}]});
    let pod = json!({"kind": "Pod", "metadata": {"name": "app", "ownerReferences": [owner]}, "spec": spec});
    let mut objects = vec![merged(pod, &scenario["pod"])];
    objects.extend(items(&scenario["objects"]).cloned());
    if is_node {
        objects.extend([merged(node("node-1", "web"), &scenario["node"]), node("spare", "")]);
    }
    let template = json!({"allocatable": {"cpu": 4, "memory": "16Gi", "pods": 58}});
    let group = json!({"name": "web", "maxSize": 5, "zones": ["zone-a"], "pricePerHour": 0.2, "template": template});
    let cloud = tempfile::NamedTempFile::new().unwrap();
    let mut groups = vec![merged(group.clone(), &scenario["group"])];
    groups.extend(scenario.get("secondGroup").map(|changes| merged(group, changes)));
    std::fs::write(&cloud, json!({"nodeGroups": groups}).to_string()).unwrap();

    let mut args = vec![
        "snapshot",
        NOW,
        "--snapshot=-",
        "--cloud-provider=fake",
        "--cloud-config",
        cloud.path().to_str().unwrap(),
    ];
    args.extend(items(&scenario["flags"]).map(|flag| flag.as_str().unwrap()));
    let mut saved: Value =
        serde_json::from_str(&printed(&args, &json!({"kind": "List", "items": objects}).to_string())).unwrap();
    for (pointer, value) in scenario["saved"].as_object().into_iter().flatten() {
        *saved.pointer_mut(pointer).unwrap() = value.clone();
    }
    printed(&["explain", if is_node { "node/node-1" } else { "pod/app" }, "--snapshot=-"], &saved.to_string())
}

/// Read from the source, so that a new code fails this test until it has its wording.
fn codes(name: &str) -> Vec<&'static str> {
    let source = include_str!("../../../model/src/plan.rs");
    let body = source.split_once(&format!("pub enum {name} {{")).unwrap().1.split_once('}').unwrap().0;
    body.lines().filter_map(|line| line.trim().strip_suffix(',')).filter(|line| !line.starts_with('/')).collect()
}

#[test]
fn every_reason_code_has_its_words() {
    let scenarios: Vec<Value> = serde_saphyr::from_str(include_str!("../fixtures/reasons.yaml")).unwrap();
    let texts: Vec<String> = scenarios.iter().map(explained).collect();
    assert_golden("tests/fixtures/reasons.txt", &texts.join("\n========\n"));
    for (scenario, text) in scenarios.iter().zip(&texts) {
        // A node that is to be replaced does not stay, so its answer has no list of codes.
        let is_replaced = scenario["code"] == "Replaced" && text.contains("is to be replaced");
        assert!(is_replaced || text.lines().any(|line| scenario["code"] == line), "{}: {text}", scenario["code"]);
        assert!(scenario["node"].is_object() || text.contains("Smallest change"), "{text}");
    }
    let covered: Vec<&str> = scenarios.iter().map(|scenario| scenario["code"].as_str().unwrap()).collect();
    assert_eq!(covered, [codes("UnschedulableReason"), codes("UnremovableReason")].concat());
}

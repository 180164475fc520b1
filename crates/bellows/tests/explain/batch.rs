//! ProvisioningRequests and CapacityBuffers in plans, explanations, saved snapshots and what-ifs.

use crate::{DEMO, NOW, assert_golden, assert_refused, file, plan, printed};
use serde_json::{Value, json};

const FLAGS: [&str; 3] = [
    "--enable-provisioning-requests",
    "--capacity-buffer-controller-enabled",
    "--capacity-buffer-pod-injection-enabled",
];
const OBJECTS: &str = include_str!("../fixtures/batch.yaml");

fn saved_snapshot() -> String {
    let template = json!({"allocatable": {"cpu": 4, "memory": "16Gi", "pods": 58}});
    let group = json!({"name": "web", "maxSize": 5, "zones": ["zone-a"], "pricePerHour": 0.2, "template": template});
    let cloud = file(&json!({"nodeGroups": [group]}).to_string());
    let args =
        ["snapshot", NOW, "--snapshot=-", "--cloud-provider=fake", "--cloud-config", cloud.path().to_str().unwrap()];
    printed(&[&args[..], &FLAGS].concat(), OBJECTS)
}

#[test]
fn a_saved_snapshot_gives_the_plan_and_an_answer_for_each_object() {
    let saved = saved_snapshot();
    assert!(!saved.contains("hunter2"));
    let mut texts = vec![printed(&["--dry-run", "--snapshot=-"], &saved)];
    for subject in ["provreq/train", "provreq/too-large", "provreq/check", "provreq/queued", "cb/spare", "cb/orphan"] {
        texts.push(printed(&["explain", subject, "--snapshot=-"], &saved));
    }
    assert_golden("tests/fixtures/batch.txt", &texts.join("\n========\n"));
    assert_refused(&["explain", "cb/nothing", "--snapshot=-"], &saved, "there is no CapacityBuffer default/nothing");

    let plan = plan(&["--snapshot=-"], &saved);
    let states: Vec<&Value> = crate::items(&plan["provisioningRequests"]).map(|entry| &entry["state"]).collect();
    assert_eq!(states, ["NoRoom", "NoRoom", "WaitingForNodes"]);
    assert_eq!(plan["capacityBuffers"][1]["ready"], json!({"web-1": 1}));
    assert!(printed(&["--dry-run", "--snapshot=-", "-ohtml"], &saved).contains("CapacityBuffer default/spare"));
}

#[test]
fn a_what_if_counts_a_buffer_or_says_why_not() {
    let manifests = |cpu: u32| {
        let container = json!({"name": "main", "resources": {"requests": {"cpu": cpu}}});
        let template = json!({"metadata": {"labels": {"app": "new"}}, "spec": {"containers": [container]}});
        let deployment = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "new"}, "spec": {"replicas": 1, "template": template}});
        let spec = json!({"scalableRef": {"apiGroup": "apps", "kind": "Deployment", "name": "new"}, "percentage": 200});
        let buffer = json!({"apiVersion": "autoscaling.x-k8s.io/v1beta1", "kind": "CapacityBuffer", "metadata": {"name": "new"}, "spec": spec});
        json!({"kind": "List", "items": [deployment, buffer]}).to_string()
    };
    let what_if = |flags: &[&str], cpu| plan(&[&[DEMO, "--what-if=-"], flags].concat(), &manifests(cpu));
    let (without, with) = (what_if(&[], 3), what_if(&FLAGS, 3));
    assert_eq!(without["whatIf"]["leftOut"][0]["message"], "--capacity-buffer-pod-injection-enabled is false");
    assert_eq!((&with["capacityBuffers"][0]["pods"], &with["whatIf"]["leftOut"]), (&json!(2), &json!([])));
    assert!(with["whatIf"]["nodes"].as_i64() > without["whatIf"]["nodes"].as_i64());
    assert_eq!(what_if(&FLAGS, 300)["whatIf"]["strandedPods"][0]["pod"], "default/capacitybuffer:new:1");
}

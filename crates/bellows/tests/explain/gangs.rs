//! Gangs in a what-if, and groups that scale only whole.

use crate::what_if::{APPLY, requesting, workload};
use crate::{file, items, plan, printed};
use serde_json::{Value, json};

/// How many of the plan's new nodes are launched together for `set`.
fn nodes_for(plan: &Value, set: &str) -> usize {
    let nodes = items(&plan["scaleUp"]).flat_map(|scale_up| items(&scale_up["nodes"]));
    nodes.filter(|node| node["atomicSets"] == json!([set])).count()
}

fn volcano_job(minimum: &str, replicas: u32) -> String {
    let pod = "{spec: {containers: [{name: main, resources: {requests: {cpu: 3500m}}}]}}";
    let spec = format!("{{{minimum} tasks: [{{name: worker, replicas: {replicas}, template: {pod}}}]}}");
    format!("{{apiVersion: batch.volcano.sh/v1alpha1, kind: Job, metadata: {{name: train}}, spec: {spec}}}")
}

#[test]
fn a_what_if_prices_a_volcano_job_as_a_gang() {
    let for_gang = |manifest: String| nodes_for(&plan(&APPLY, &manifest), "PodGroup shop/train");
    assert_eq!(for_gang(volcano_job("", 3)), 3);
    assert_eq!(for_gang(volcano_job("", 500)), 0);
    assert_eq!(for_gang(volcano_job("minAvailable: 2,", 500)), 2);

    let output = |format: &str| printed(&[&["--dry-run", format], &APPLY[..]].concat(), &volcano_job("", 3));
    assert!(output("-otable").contains("all or nothing"));
    assert!(output("-ohtml").contains("It is launched together with the other nodes for PodGroup shop/train."));
}

#[test]
fn a_what_if_reads_the_pod_groups_among_its_manifests() {
    let members = workload("Deployment", "train", "replicas: 3", &requesting("3500m", "1Gi"))
        .replace("template: {", "template: {metadata: {labels: {scheduling.x-k8s.io/pod-group: train}}, ");
    let with_minimum = |minimum: u32| {
        let spec = format!("metadata: {{name: train}}, spec: {{minMember: {minimum}}}");
        plan(&APPLY, &format!("{members}---\n{{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, {spec}}}"))
    };
    assert_eq!(nodes_for(&with_minimum(3), "CoschedulingPodGroup shop/train"), 3);
    let incomplete = with_minimum(4);
    let codes = items(&incomplete["unschedulable"]).map(|entry| &entry["reasons"][0]["code"]);
    assert_eq!(codes.filter(|code| *code == "GangIncomplete").count(), 3);
}

#[test]
fn the_config_file_makes_a_group_scale_only_whole() {
    let template = "{allocatable: {cpu: 4, memory: 16Gi, pods: 58}}";
    let cloud = file(&format!("nodeGroups: [{{name: slice-1, maxSize: 4, template: {template}}}]"));
    let config = file("nodeGroups: [{name: slice-*, zeroOrMaxNodeScaling: true}]");
    let cloud = format!("--cloud-config={}", cloud.path().display());
    let config = format!("--config={}", config.path().display());
    let pod = "{kind: Pod, metadata: {name: job}, spec: {containers: [{name: main}]}}";
    let plan = plan(&["--snapshot=-", "--cloud-provider=fake", &cloud, &config], pod);
    assert_eq!(nodes_for(&plan, "NodeGroup slice-1"), 4);
}

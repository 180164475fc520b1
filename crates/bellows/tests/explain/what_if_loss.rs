//! The two phases of `--what-if-lose`, and the reasons that it gives.

use crate::what_if::names;
use crate::{DEMO, NOW, bellows, file, items, plan, printed};
use serde_json::{Value, json};

/// Three zones with a group and a node each, and on each node a pod of one owner.
fn three_zones(owner_kind: &str, pod_spec: &str, place: &str) -> (Value, Option<i32>) {
    let mut cloud = "nodeGroups:\n".to_owned();
    let mut cluster = String::new();
    for zone in ["a", "b", "c"] {
        let size = "{cpu: 4, memory: 8Gi, pods: 10}";
        cloud += &format!("- {{name: {zone}, maxSize: 3, zones: [{zone}], template: {{allocatable: {size}}}}}\n");
        cluster += &format!(
            "---\n{{kind: Node, metadata: {{name: {zone}, labels: {{bellows.dev/node-group: {zone}, topology.kubernetes.io/zone: {zone}}}}}, \
               status: {{allocatable: {size}, conditions: [{{type: Ready, status: 'True'}}]}}}}\n\
             ---\n{{kind: Pod, metadata: {{name: web-{zone}, labels: {{app: web}}, \
               ownerReferences: [{{kind: {owner_kind}, name: web, controller: true}}]}}, \
               spec: {{nodeName: {zone}, containers: [{{name: main, resources: {{requests: {{cpu: 1}}}}}}], {pod_spec}}}}}\n"
        );
    }
    let cloud = file(&cloud);
    let cloud_flag = format!("--cloud-config={}", cloud.path().display());
    let args = [NOW, "--snapshot=-", "--cloud-provider=fake", &cloud_flag, "--what-if-lose", place];
    let gate = bellows(&[&["--dry-run", "--fail-on-unschedulable"], &args[..]].concat(), &cluster);
    (plan(&args, &cluster)["whatIf"].take(), gate.status.code())
}

fn zone_spread(extra: &str) -> String {
    format!(
        "topologySpreadConstraints: [{{maxSkew: 1, topologyKey: topology.kubernetes.io/zone, \
         whenUnsatisfiable: DoNotSchedule, labelSelector: {{matchLabels: {{app: web}}}}, {extra}}}]"
    )
}

#[test]
fn a_lost_zone_is_a_spread_domain_while_its_nodes_exist() {
    let (report, status) = three_zones("ReplicaSet", &zone_spread(""), "zone/c");
    assert_eq!((&report["strandedPods"], status), (&json!([]), Some(3)));
    let stranded = &report["whileNodesExist"]["strandedPods"];
    assert_eq!(names(stranded, "pod"), ["default/web-c"]);
    assert!(names(stranded, "message")[0].contains("skew"), "{stranded}");

    // The lost nodes' taints can take them out of the count, and one lost node can be replaced in its zone.
    for (extra, place) in [("nodeTaintsPolicy: Honor", "zone/c"), ("", "node/c")] {
        let (report, status) = three_zones("ReplicaSet", &zone_spread(extra), place);
        assert_eq!((&report["whileNodesExist"], status), (&json!({"strandedPods": [], "unreplacedPods": []}), Some(0)));
    }

    // A pod that cannot run in either phase is listed once.
    let (report, _) = three_zones("ReplicaSet", &zone_spread("minDomains: 3"), "zone/c");
    assert_eq!(names(&report["strandedPods"], "pod"), ["default/web-c"]);
    assert_eq!(report["whileNodesExist"]["strandedPods"], json!([]));
}

#[test]
fn a_terminating_pod_keeps_its_successor_out_of_its_zone() {
    let term = "{topologyKey: topology.kubernetes.io/zone, labelSelector: {matchLabels: {app: web}}}";
    let affinity =
        format!("affinity: {{podAntiAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{term}]}}}}");
    let (report, _) = three_zones("ReplicaSet", &affinity, "node/c");
    assert_eq!(report["strandedPods"], json!([]));
    assert_eq!(names(&report["whileNodesExist"]["strandedPods"], "pod"), ["default/web-c"]);
}

#[test]
fn a_pod_that_gets_no_successor_is_listed_and_passes_the_gate() {
    for (owner, spec) in [("StatefulSet", ""), ("ReplicaSet", "tolerations: [{operator: Exists}]")] {
        let (report, status) = three_zones(owner, spec, "node/c");
        assert_eq!(names(&report["whileNodesExist"]["unreplacedPods"], "pod"), ["default/web-c"]);
        assert_eq!(status, Some(0));
    }
    let table = printed(&["--dry-run", DEMO, "--what-if-lose=node/db-b-1"], "");
    assert!(
        table.contains("no pod is stranded once the lost Nodes are deleted; until then 1 pod could not run"),
        "{table}"
    );
    assert!(table.contains("Could not run until the lost Nodes are deleted"), "{table}");
}

#[test]
fn a_pod_whose_volume_is_in_the_lost_zone_is_told_so() {
    let args = [DEMO, "--what-if-lose=zone/zone-b"];
    let message = "its volume pv-data-db-1, of claim shop/data-db-1, is out of reach of every node that is left";
    let plan = plan(&args, "");
    assert_eq!(plan["whatIf"]["strandedPods"][0], json!({"pod": "shop/db-1", "message": message}));
    let entry = items(&plan["unschedulable"]).find(|entry| entry["pod"] == "shop/db-1").unwrap();
    assert_eq!(names(&entry["reasons"], "code"), ["VolumeZone"]);
    let answer = printed(&[&["explain", "pod/shop/db-1"], &args[..]].concat(), "");
    assert!(answer.contains(message) && !answer.contains("GroupUnhealthy"), "{answer}");
}

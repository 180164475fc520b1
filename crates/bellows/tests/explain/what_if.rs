//! `--what-if` and `--what-if-lose` on the demo cluster.

use crate::{DEMO, assert_refused, bellows, file, items, plan, printed};
use serde_json::{Value, json};

pub const APPLY: [&str; 3] = [DEMO, "--what-if=-", "--what-if-namespace=shop"];

pub fn workload(kind: &str, name: &str, spec: &str, pod: &str) -> String {
    format!(
        "---\n# Source: chart/templates/{name}.yaml\n{{kind: {kind}, metadata: {{name: {name}}}, spec: {{{spec}, template: {{spec: {{{pod}}}}}}}}}\n"
    )
}

pub fn requesting(cpu: &str, memory: &str) -> String {
    format!("containers: [{{name: main, resources: {{requests: {{cpu: {cpu}, memory: {memory}}}}}}}]")
}

pub fn what_if(manifests: &str) -> Value {
    plan(&APPLY, manifests)["whatIf"].take()
}

pub fn names(list: &Value, field: &str) -> Vec<String> {
    items(list).map(|entry| entry[field].as_str().unwrap().into()).collect()
}

#[test]
fn a_deployment_that_exists_is_resized() {
    let web = |spec, cpu| what_if(&workload("Deployment", "web", spec, &requesting(cpu, "1Gi")));
    for same in [web("replicas: 9", "900m"), web("paused: false", "900m")] {
        assert_eq!((&same["changes"], &same["nodes"]), (&json!(["Deployment shop/web: stays at 9 pods"]), &json!(0)));
    }
    // The six nodes hold 22 of them, and a new small one 2. Two of the six would otherwise have been removed.
    let more = web("replicas: 30", "900m");
    assert_eq!(
        (&more["groups"][1]["bought"], &more["nodes"], &more["pricePerHour"]),
        (&json!(4), &json!(6), &json!(0.82))
    );
    assert_eq!(web("replicas: 0", "900m")["nodes"], -2);
    let larger = web("replicas: 9", "3");
    assert_eq!(larger["changes"][0], "Deployment shop/web: stays at 9 pods; 9 replaced, since the template differs");
    assert_eq!(larger["groups"][0]["bought"], 4);
}

#[test]
fn a_stateful_set_keeps_its_claims_and_gets_new_ones() {
    let claims = "volumeClaimTemplates: [{metadata: {name: data}, spec: {storageClassName: local-nvme, accessModes: [ReadWriteOnce], resources: {requests: {storage: 300Gi}}}}]";
    let pod = format!("tolerations: [{{key: dedicated, value: cache}}], {}", requesting("500m", "4Gi"));
    let cache = workload("StatefulSet", "cache", &format!("replicas: 4, {claims}"), &pod);
    let plan = plan(&APPLY, &cache);
    let scale_up = items(&plan["scaleUp"]).find(|entry| entry["nodeGroup"] == "nvme").unwrap();
    assert_eq!((&scale_up["delta"], &plan["whatIf"]["pricePerHour"]), (&json!(2), &json!(0.68)));
    assert!(!scale_up.to_string().contains("cache-0"));
    let answer = printed(&[&["explain", "pod/shop/cache-3"], &APPLY[..]].concat(), &cache);
    assert!(answer.contains("gets a new node of group nvme"), "{answer}");
}

#[test]
fn admission_fills_in_its_defaults() {
    let job =
        workload("Job", "batch", "parallelism: 5, completions: 2", "runtimeClassName: vm, containers: [{name: main}]");
    let settings = "---\n{kind: LimitRange, metadata: {name: l}, spec: {limits: [{type: Container, default: {cpu: 3}}]}}\n\
        ---\n{kind: RuntimeClass, metadata: {name: vm}, overhead: {podFixed: {cpu: 1}}}";
    let report = what_if(&(job + settings));
    assert_eq!(names(&report["strandedPods"], "pod"), ["shop/batch-new-1", "shop/batch-new-2"]);
    assert_eq!(report["strandedPods"][0]["message"], "group general: needs 4 cpu, a new node has 3.92");

    let suspended = workload("Job", "batch", "suspend: true", &requesting("1", "1Gi"));
    assert_eq!(what_if(&suspended)["changes"][0], "Job shop/batch: new, with 0 pods");

    let low =
        workload("Deployment", "filler", "replicas: 1", &format!("priorityClassName: low, {}", requesting("1", "1Gi")));
    let report = what_if(&(low + "---\n{kind: PriorityClass, metadata: {name: low}, value: -100}"));
    assert_eq!(report["strandedPods"][0]["message"], "its priority -100 is below -10");

    for mode in ["Immediate", "WaitForFirstConsumer"] {
        let class = format!(
            "---\n{{kind: StorageClass, metadata: {{name: standard, annotations: {{storageclass.kubernetes.io/is-default-class: 'true'}}}}, provisioner: ebs.csi.aws.com, volumeBindingMode: {mode}}}"
        );
        let volumes = "volumes: [{name: a, persistentVolumeClaim: {claimName: a}}, {name: b, ephemeral: {volumeClaimTemplate: {spec: {}}}}]";
        let pod = format!(
            "{{kind: Pod, metadata: {{name: p}}, spec: {{tolerations: [{{operator: Exists}}], {volumes}, {}}}}}\n",
            requesting("3", "1Gi")
        );
        let report = what_if(&format!("{pod}---\n{{kind: PersistentVolumeClaim, metadata: {{name: a}}}}\n{class}"));
        assert_eq!((&report["strandedPods"], &report["pricePerHour"]), (&json!([]), &json!(0.25)), "{mode}");
    }
}

#[test]
fn a_daemon_set_takes_capacity_on_old_nodes_and_new() {
    let agent = |extra: &str| {
        workload("DaemonSet", "agent", "minReadySeconds: 0", &format!("{extra}{}", requesting("1", "1Gi")))
    };
    assert_eq!(names(&what_if(&agent(""))["strandedPods"], "pod"), ["shop/agent-general-1"]);
    let big = workload("Deployment", "big", "replicas: 1", &requesting("3", "1Gi"));
    let report = what_if(&(agent("priorityClassName: system-node-critical, ") + &big));
    assert_eq!(
        report["strandedPods"],
        json!([{"pod": "shop/big-new-1", "message": "group general: needs 3 cpu, a new node has 2.92"}])
    );
}

#[test]
fn a_loss_shows_what_is_added_and_what_is_stranded() {
    let lose = |place: &str| plan(&[DEMO, "--what-if-lose", place], "")["whatIf"].take();
    let zonal = lose("node/db-b-1");
    assert_eq!(
        zonal["groups"],
        json!([{"nodeGroup": "db-b", "nodes": 0, "bought": 1, "removed": 0, "lost": 1, "pricePerHour": 0.0}])
    );
    assert_eq!((&zonal["strandedPods"], &zonal["strandedVolumes"]), (&json!([]), &json!([])));
    assert_eq!(names(&lose("node/nvme-1")["strandedVolumes"], "claim"), ["shop/data-cache-0"]);
    assert_eq!(names(&lose("node/general-4")["strandedPods"], "pod"), ["shop/debug"]);
    let zone = lose("zone/zone-b");
    assert_eq!(names(&zone["strandedPods"], "pod"), ["shop/db-1", "shop/db-2"]);
    assert_eq!(names(&zone["strandedVolumes"], "volume"), ["pv-data-db-1", "pv-data-db-2"]);
}

#[test]
fn a_pipeline_can_tell_that_a_pod_could_not_run() {
    let status = |cpu| {
        let args = [&["--dry-run", "--fail-on-unschedulable"], &APPLY[..]].concat();
        bellows(&args, &workload("Deployment", "new", "replicas: 1", &requesting(cpu, "1Gi"))).status.code()
    };
    // The cluster has a pod that cannot run already, which is not the change's fault.
    assert_eq!((status("1"), status("64")), (Some(0), Some(3)));
    assert_eq!(bellows(&["--dry-run", DEMO, "--fail-on-unschedulable"], "").status.code(), Some(3));
}

#[test]
fn bad_input_is_named() {
    let web = |spec, cpu| workload("Deployment", "web", spec, &requesting(cpu, "1Gi"));
    for (input, cause) in [
        (String::new(), "holds no Kubernetes manifests"),
        (web("replicas: -1", "1"), "standard input: Deployment shop/web: replicas: \"-1\" is not a count"),
        (web("replicas: 2000000", "1"), "more than 150000 pods"),
        (web("replicas: 1", "lots"), "spec.template.spec.containers[0].resources.requests"),
        ("{kind: Deployment, metadata: {name: web}, spec: 7}".into(), "no containers"),
        ("{kind: Job, metadata: [web]}".into(), "metadata.name is missing"),
    ] {
        assert_refused(&[&["--dry-run"], &APPLY[..]].concat(), &input, cause);
    }
    assert_refused(&["--dry-run", DEMO, "--what-if-lose=zone/b"], "", "the cluster has zone-a, zone-b");
    assert_refused(&["--dry-run", DEMO, "--what-if-lose=rack/1"], "", "expected zone/NAME or node/NAME");
    assert_refused(&["--cloud-provider=fake", "--what-if=-"], "", "need --dry-run");
}

#[test]
fn hooks_that_an_install_does_not_run_are_skipped() {
    let changes = |hook: &str| {
        let metadata = format!("{{name: probe, annotations: {{helm.sh/hook: '{hook}'}}}}");
        items(
            &what_if(&format!("{{kind: Pod, metadata: {metadata}, spec: {{{}}}}}", requesting("1", "1Gi")))["changes"],
        )
        .count()
    };
    assert_eq!(["test", "test-success, pre-delete", "post-install,test"].map(changes), [0, 0, 1]);
}

#[test]
fn a_claim_gets_the_newest_default_class() {
    let class = |name: &str, annotation: &str, year: u32| {
        let annotations = format!("{{storageclass.{annotation}kubernetes.io/is-default-class: 'true'}}");
        let metadata =
            format!("{{name: {name}, creationTimestamp: {year}-01-01T00:00:00Z, annotations: {annotations}}}");
        format!("---\n{{kind: StorageClass, metadata: {metadata}, provisioner: ebs.csi.aws.com}}\n")
    };
    let class_taken = |in_cluster: &[String], in_manifests: &str| {
        let cluster = file(&in_cluster.concat());
        let snapshot = format!("--snapshot={}", cluster.path().display());
        let manifests = format!("{{kind: PersistentVolumeClaim, metadata: {{name: a}}}}\n{in_manifests}");
        let plan = plan(&[&APPLY[..], &[&snapshot]].concat(), &manifests);
        let warning = items(&plan["warnings"]).find_map(|warning| warning.as_str()?.strip_prefix("class "));
        warning.unwrap().split(' ').next().unwrap().to_owned()
    };
    let (old, new) = (class("a", "", 2020), class("b", "beta.", 2024));
    assert_eq!(class_taken(&[old.clone(), new.clone()], ""), "b");
    assert_eq!(class_taken(&[class("c", "", 2024), new.clone()], ""), "b");
    assert_eq!(class_taken(&[old.clone(), new.clone()], &old), "b");
    assert_eq!(class_taken(&[old, new], &class("z", "", 2000)), "z");
}

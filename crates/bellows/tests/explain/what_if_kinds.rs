//! What-if plans for operators' kinds, autoscalers and the kinds of `--config`.

use crate::page::in_chromium;
use crate::what_if::{APPLY, names, requesting, what_if, workload};
use crate::{assert_refused, bellows, file, items, plan, printed};
use serde_json::{Value, json};
use std::collections::BTreeMap;

fn object(api_version: &str, kind: &str, name: &str, spec: &str) -> String {
    format!("---\n{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: {name}}}, spec: {{{spec}}}}}\n")
}

fn hpa(kind: &str, name: &str, min: u32, max: u32) -> String {
    let spec = format!("scaleTargetRef: {{kind: {kind}, name: {name}}}, minReplicas: {min}, maxReplicas: {max}");
    object("autoscaling/v2", "HorizontalPodAutoscaler", "auto", &spec)
}

fn gate(flags: &[&str], manifests: &str) -> Option<i32> {
    bellows(&[&["--dry-run", "--fail-on-unschedulable"], &APPLY[..], flags].concat(), manifests).status.code()
}

/// The plan for the demo cluster with further objects in it.
fn plan_with(cluster: &str, manifests: &str) -> Value {
    let cluster = file(cluster);
    plan(&[&APPLY[..], &[&format!("--snapshot={}", cluster.path().display())]].concat(), manifests)
}

#[test]
fn each_kind_has_its_counts_and_requests() {
    let report = what_if(include_str!("../fixtures/operators.yaml"));
    assert_eq!(report["leftOut"], json!([]));
    let mut found: BTreeMap<String, (usize, String)> = BTreeMap::new();
    for stranded in items(&report["strandedPods"]) {
        let (set, _ordinal) = stranded["pod"].as_str().unwrap().trim_start_matches("shop/").rsplit_once('-').unwrap();
        // A gang's message first says how many of its pods would get room.
        let cause = stranded["message"].as_str().unwrap().rsplit("would get it").next().unwrap();
        let (_, need) = cause.split_once("needs ").unwrap();
        found.entry(set.into()).or_insert((0, need.split(',').next().unwrap().into())).0 += 1;
    }
    let expected = [
        ("llm-master", 1, "64 cpu"),
        ("llm-worker", 3, "64 cpu"),
        ("ray-head", 1, "64.5 cpu"),
        ("ray-raised-worker", 4, "64 cpu"),
        ("ray-capped-worker", 1, "64 cpu"),
        ("rayjob-head", 1, "64 cpu"),
        ("rayjob-g-worker", 2, "64 cpu"),
        ("serve-head", 1, "64 cpu"),
        ("set-w", 6, "64 cpu"),
        ("lws-leader", 2, "65 cpu"),
        ("lws-worker", 4, "64 cpu"),
        ("volcano-ps", 2, "64 cpu"),
        ("spark-driver", 1, "64Gi memory"),
        // 50 of heap, two fifths of that for Python, and 2 off the heap.
        ("spark-executor", 3, "72Gi memory"),
        ("nightly", 2, "64 cpu"),
        ("queue", 2, "64 cpu"),
        ("old-kafka", 3, "64 cpu"),
        ("old-zookeeper", 1, "65 cpu"),
        ("old-entity-operator", 1, "66 cpu"),
        ("sink-connect", 3, "64 cpu"),
        ("pooler", 2, "64 cpu"),
        ("prometheus-main", 4, "65 cpu"),
        ("alertmanager-main", 3, "64.01 cpu"),
        ("canary", 2, "64 cpu"),
        ("ci-runner", 2, "64 cpu"),
        ("legacy", 3, "64 cpu"),
    ];
    assert_eq!(found, expected.map(|(set, pods, need)| (set.into(), (pods, need.into()))).into());
    assert!(items(&report["changes"]).any(|change| change == "RayJob shop/rayjob (rayjob-submitter): new, with 1 pod"));
}

const NVME: &str = "tolerations: [{key: dedicated, value: cache}]";

/// A node of the demo's group nvme has two disks, and the one that exists has none free.
fn nvme_nodes_added(plan: &Value) -> u64 {
    assert_eq!((&plan["whatIf"]["strandedPods"], &plan["whatIf"]["leftOut"]), (&json!([]), &json!([])));
    let scale_up = items(&plan["scaleUp"]).find(|entry| entry["nodeGroup"] == "nvme");
    scale_up.map_or(0, |entry| entry["delta"].as_u64().unwrap())
}

fn kafka_pool(replicas: u32) -> String {
    let disk = |id: u32| format!("{{id: {id}, type: persistent-claim, class: local-nvme, size: 100Gi}}");
    let metadata = "{name: brokers, labels: {strimzi.io/cluster: events}}";
    let spec = format!("{{replicas: {replicas}, storage: {{type: jbod, volumes: [{}, {}]}}}}", disk(0), disk(1));
    format!("---\n{{apiVersion: kafka.strimzi.io/v1, kind: KafkaNodePool, metadata: {metadata}, spec: {spec}}}\n")
}

fn postgres(instances: u32, affinity: &str, requests: &str) -> String {
    let storage = "storage: {storageClass: local-nvme, size: 100Gi}";
    let spec = format!(
        "instances: {instances}, {storage}, affinity: {{{NVME}, {affinity}}}, resources: {{requests: {{{requests}}}}}"
    );
    object("postgresql.cnpg.io/v1", "Cluster", "pg", &spec)
}

#[test]
fn operators_pods_have_their_claims_and_placement_rules() {
    let added = |manifests: &str| nvme_nodes_added(&plan(&APPLY, manifests));
    let kafka = object("kafka.strimzi.io/v1", "Kafka", "events", &format!("kafka: {{template: {{pod: {{{NVME}}}}}}}"));
    assert_eq!(added(&(kafka + &kafka_pool(3))), 3);
    assert_eq!(names(&what_if(&kafka_pool(3))["leftOut"], "object"), ["KafkaNodePool shop/brokers"]);

    assert_eq!(added(&postgres(3, "podAntiAffinityType: preferred", "")), 2);
    assert_eq!(added(&postgres(3, "podAntiAffinityType: required", "")), 3);
    assert_eq!(added(&postgres(3, "podAntiAffinityType: required, enablePodAntiAffinity: false", "")), 2);

    let claim = "{spec: {storageClassName: local-nvme, resources: {requests: {storage: 100Gi}}}}";
    let spec = format!("replicas: 5, {NVME}, storage: {{volumeClaimTemplate: {claim}}}");
    assert_eq!(added(&object("monitoring.coreos.com/v1", "Prometheus", "main", &spec)), 3);
}

#[test]
fn an_operators_running_pod_is_kept_or_replaced_on_its_own_volume() {
    let cluster = format!(
        "{{kind: Pod, metadata: {{name: pg-7, namespace: shop, labels: {{cnpg.io/cluster: pg, cnpg.io/podRole: instance}}, \
           ownerReferences: [{{apiVersion: postgresql.cnpg.io/v1, kind: Cluster, name: pg, controller: true}}]}}, \
           spec: {{nodeName: nvme-1, {NVME}, containers: [{{name: postgres}}], \
           volumes: [{{name: data, persistentVolumeClaim: {{claimName: pg-7}}}}]}}}}\n\
         ---\n{{kind: PersistentVolumeClaim, metadata: {{name: pg-7, namespace: shop, \
           annotations: {{pv.kubernetes.io/bind-completed: 'yes'}}}}, spec: {{volumeName: pg-disk}}}}\n\
         ---\n{{kind: PersistentVolume, metadata: {{name: pg-disk}}, status: {{phase: Bound}}, \
           spec: {{claimRef: {{name: pg-7, namespace: shop}}, nodeAffinity: {{required: {{nodeSelectorTerms: \
           [{{matchExpressions: [{{key: kubernetes.io/hostname, operator: In, values: [nvme-1]}}]}}]}}}}}}}}"
    );
    let apply = |instances, requests| plan_with(&cluster, &postgres(instances, "", requests))["whatIf"].take();
    assert_eq!(apply(1, "")["changes"], json!(["Cluster shop/pg: stays at 1 pod"]));
    assert_eq!(apply(3, "")["changes"], json!(["Cluster shop/pg: from 1 to 3 pods"]));
    // A new node would hold it, but its volume is on nvme-1, which has too little left.
    assert_eq!(names(&apply(1, "cpu: 3800m")["strandedPods"], "pod"), ["shop/pg-7"]);
}

#[test]
fn an_autoscaler_keeps_its_target_within_its_bounds() {
    let app = |spec| workload("Deployment", "app", spec, &requesting("1", "1Gi"));
    let change = |manifests: String| what_if(&manifests)["changes"][0].as_str().unwrap().to_owned();
    let because = "because of HorizontalPodAutoscaler shop/auto";
    let six = hpa("Deployment", "app", 6, 8);
    assert_eq!(
        change(six.clone() + &app("paused: false")),
        format!("Deployment shop/app: new, with 6 pods, {because}")
    );
    assert_eq!(change(app("replicas: 7") + &six), "Deployment shop/app: new, with 7 pods");
    assert_eq!(change(app("replicas: 0") + &six), "Deployment shop/app: new, with 0 pods");
    let keda = object("keda.sh/v1alpha1", "ScaledObject", "k", "scaleTargetRef: {name: app}, minReplicaCount: 4");
    assert_eq!(
        change(app("replicas: 0") + &keda),
        "Deployment shop/app: new, with 4 pods, because of ScaledObject shop/k"
    );

    // These targets are only in the cluster, or nowhere.
    let running = what_if(&hpa("Deployment", "web", 30, 40));
    assert_eq!(running["changes"][0], format!("Deployment shop/web: from 9 to 30 pods, {because}"));
    assert_eq!(running["nodes"], 6);
    assert_eq!(gate(&[], &six), Some(3));
    assert_eq!(items(&what_if(&hpa("StatefulSet", "cache", 5, 9))["leftOut"]).count(), 1);
    assert_refused(&[&["--dry-run"], &APPLY[..]].concat(), &hpa("Deployment", "web", 9, 3), "minimum of 9 is above");
}

#[test]
fn a_rollout_takes_the_template_of_the_workload_that_it_names() {
    let rollout = |scale_down: &str| {
        let spec = format!("replicas: 4, workloadRef: {{kind: Deployment, name: web, scaleDown: {scale_down}}}");
        object("argoproj.io/v1alpha1", "Rollout", "web", &spec)
    };
    let web = workload("Deployment", "web", "replicas: 9", &requesting("900m", "1Gi"));
    assert_eq!(
        what_if(&(rollout("never") + &web))["changes"],
        json!(["Deployment shop/web: stays at 9 pods", "Rollout shop/web: new, with 4 pods"])
    );
    assert_eq!(
        what_if(&(rollout("onsuccess") + &web))["changes"][0],
        "Deployment shop/web: from 9 to 0 pods, because of Rollout shop/web"
    );
    assert_eq!(names(&what_if(&rollout("never"))["leftOut"], "object"), ["Rollout shop/web"]);
}

#[test]
fn an_unknown_kind_makes_the_answer_incomplete_in_every_form() {
    let widget = object("example.com/v1", "Widget", "w", "size: 2");
    let message = "Widget.example.com may make pods; describe it under workloadKinds in --config";
    assert_eq!(what_if(&widget)["leftOut"], json!([{"object": "Widget shop/w", "message": message}]));
    assert_eq!(gate(&[], &widget), Some(3));
    let output = |format: &str| printed(&[&["--dry-run", format], &APPLY[..]].concat(), &widget);
    for text in [output("-otable"), in_chromium(&output("-ohtml"), "return document.body.innerText").to_string()] {
        assert!(text.contains("incomplete, with 1 object left out") && text.contains("describe it under"), "{text}");
    }
    // A known kind whose pods are not where its rule looks is no different.
    assert_eq!(gate(&[], &object("kubeflow.org/v1", "TFJob", "t", "replicaSpecs: {}")), Some(3));
    assert_eq!(gate(&[], &object("batch/v1", "CronJob", "c", "jobTemplate: {}")), Some(3));

    let podless = [
        ("v1", "ConfigMap"),
        ("v1", "Secret"),
        ("v1", "Service"),
        ("policy/v1", "PodDisruptionBudget"),
        ("rbac.authorization.k8s.io/v1", "Role"),
        ("monitoring.coreos.com/v1", "ServiceMonitor"),
        ("cert-manager.io/v1", "Certificate"),
    ];
    assert_eq!(gate(&[], &podless.map(|(api_version, kind)| object(api_version, kind, "a", "")).concat()), Some(0));
    assert_eq!(gate(&[], &object("serving.knative.dev/v1", "Service", "a", "")), Some(3));
}

#[test]
fn the_config_file_teaches_further_kinds() {
    let config = file(
        r#"
workloadKinds:
  - {kinds: ["*.example.com"], pods: []}
  - kinds: [Widget.example.com]
    pods:
      - replicas: ${spec.size}
        template: {spec: {containers: [{name: main, resources: "${spec.resources}"}]}}
"#,
    );
    let flag = format!("--config={}", config.path().display());
    let widget = |spec| object("example.com/v1", "Widget", "w", spec) + &object("example.com/v1", "Gadget", "g", "");
    // With a saved snapshot's own groups, and with a provider's.
    for provider in [&[][..], &crate::DEMO_CLOUD] {
        let args = [&APPLY[..], &[&flag], provider].concat();
        let report = plan(&args, &widget("size: 2, resources: {requests: {cpu: 64}}"))["whatIf"].take();
        assert_eq!(names(&report["strandedPods"], "pod"), ["shop/w-0", "shop/w-1"]);
        assert_eq!(report["leftOut"], json!([]));
    }
    assert_eq!((gate(&[&flag], &widget("size: 2")), gate(&[&flag], &widget("count: 2"))), (Some(0), Some(3)));

    for (rule, cause) in [
        ("{kinds: [A], pods: [{template: '${sepc.template}'}]}", "starts with none of"),
        ("{kinds: [A], pods: [{template: {}, replica: 1}]}", "replica"),
        ("{kinds: [A]}", "pods"),
    ] {
        assert_refused(&["--dry-run", crate::DEMO, "--config=-"], &format!("workloadKinds: [{rule}]"), cause);
    }
}

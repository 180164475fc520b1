//! `--scheduler-config-file`, from the file to the plan and into a saved snapshot.

use crate::{NOW, assert_refused, bellows, file, items, plan, printed};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

const ZONE: &str = "topology.kubernetes.io/zone";

/// Its files, with one empty group in each of two zones. Group `b` has the label `pool=b`.
struct Cluster {
    files: [NamedTempFile; 3],
}

impl Cluster {
    fn new(profiles: Value, objects: Vec<Value>) -> Self {
        let group = |name: &str| {
            let template = json!({"allocatable": {"cpu": 4, "memory": "16Gi", "pods": 110}, "labels": {"pool": name}});
            json!({"name": name, "maxSize": 9, "zones": [format!("zone-{name}")], "template": template})
        };
        let cloud = json!({"nodeGroups": [group("a"), group("b")]});
        let contents = [json!({"kind": "List", "items": objects}), cloud, config(profiles)];
        Self { files: contents.map(|content| file(&content.to_string())) }
    }

    fn args(&self) -> Vec<String> {
        let flags = ["--snapshot", "--cloud-config", "--scheduler-config-file"].iter().zip(&self.files);
        let files = flags.map(|(flag, file)| format!("{flag}={}", file.path().display()));
        files.chain(["--cloud-provider=fake".into(), NOW.into()]).collect()
    }

    fn plan(&self) -> Value {
        plan(&as_strs(&self.args()), "")
    }
}

fn as_strs(args: &[String]) -> Vec<&str> {
    args.iter().map(String::as_str).collect()
}

fn config(profiles: Value) -> Value {
    json!({"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration", "profiles": profiles})
}

fn with_args(plugin: &str, args: Value) -> Value {
    json!({"pluginConfig": [{"name": plugin, "args": args}]})
}

fn required_pool(pool: &str) -> Value {
    let term = json!({"matchExpressions": [{"key": "pool", "operator": "In", "values": [pool]}]});
    json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}})
}

fn adding_pool(pool: &str) -> Value {
    with_args("NodeAffinity", json!({"addedAffinity": required_pool(pool)}))
}

fn spreading() -> Value {
    let constraint = json!({"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"});
    with_args("PodTopologySpread", json!({"defaultingType": "List", "defaultConstraints": [constraint]}))
}

/// A small pod of the ReplicaSet `web`, with further fields in its spec.
fn pod(name: &str, mut spec: Value) -> Value {
    if spec["containers"].is_null() {
        spec["containers"] = json!([{"resources": {"requests": {"cpu": "100m"}}}]);
    }
    let owners = json!([{"kind": "ReplicaSet", "name": "web", "controller": true}]);
    json!({"kind": "Pod", "metadata": {"name": name, "labels": {"app": "web"}, "ownerReferences": owners}, "spec": spec})
}

/// A node in no group.
fn node(pool: &str, spec: Value) -> Value {
    let labels = json!({"kubernetes.io/hostname": pool, ZONE: format!("zone-{pool}"), "pool": pool});
    let status = json!({"allocatable": {"cpu": 4, "memory": "16Gi", "pods": 110}, "conditions": [{"type": "Ready", "status": "True"}]});
    json!({"kind": "Node", "metadata": {"name": pool, "labels": labels}, "spec": spec, "status": status})
}

fn deltas(plan: &Value) -> Value {
    items(&plan["scaleUp"]).map(|entry| (entry["nodeGroup"].as_str().unwrap(), entry["delta"].clone())).collect()
}

fn unschedulable(plan: &Value) -> Vec<&str> {
    items(&plan["unschedulable"]).map(|entry| entry["pod"].as_str().unwrap()).collect()
}

#[test]
fn only_extended_resources_are_ignored_by_name_or_group() {
    let args = json!({"ignoredResources": ["a.io/one", "cpu"], "ignoredResourceGroups": ["b.io", "kubernetes.io"]});
    let resources = ["a.io/one", "a.io/two", "b.io/any", "cpu", "kubernetes.io/batch"];
    let requesting = |(index, resource): (usize, &&str)| {
        pod(&format!("p{index}"), json!({"containers": [{"resources": {"requests": {*resource: 9}}}]}))
    };
    let pods = resources.iter().enumerate().map(requesting).collect();
    let plan = Cluster::new(json!([with_args("NodeResourcesFit", args)]), pods).plan();
    assert_eq!(unschedulable(&plan), ["default/p1", "default/p3", "default/p4"]);
}

#[test]
fn added_affinity_holds_besides_a_pods_own_and_is_saved_with_a_snapshot() {
    let own = json!({"affinity": {"nodeAffinity": required_pool("a")}});
    let cluster = Cluster::new(json!([adding_pool("b")]), vec![pod("any", json!({})), pod("only-a", own)]);
    let saved = printed(&[&["snapshot"], &as_strs(&cluster.args())[..]].concat(), "");
    let from_files = cluster.plan();
    drop(cluster);
    for plan in [from_files, plan(&["--snapshot=-"], &saved)] {
        assert_eq!((deltas(&plan), unschedulable(&plan)), (json!({"b": 1}), vec!["default/only-a"]));
    }
    let other = file(&config(json!([adding_pool("a")])).to_string());
    let plan = plan(&["--snapshot=-", &format!("--scheduler-config-file={}", other.path().display())], &saved);
    assert_eq!(deltas(&plan), json!({"a": 1}));
}

#[test]
fn one_profile_judges_every_pod_and_several_go_by_the_schedulers_name() {
    let named = |name: &str, pool: &str| {
        let mut profile = adding_pool(pool);
        profile["schedulerName"] = json!(name);
        profile
    };
    let pods = || vec![pod("plain", json!({})), pod("batch", json!({"schedulerName": "batch"}))];
    assert_eq!(deltas(&Cluster::new(json!([named("other", "b")]), pods()).plan()), json!({"b": 1}));
    let plan = Cluster::new(json!([named("batch", "a"), named("default-scheduler", "b")]), pods()).plan();
    let pods_by_group: Vec<_> = items(&plan["scaleUp"]).map(|entry| &entry["nodes"][0]["pods"]).collect();
    assert_eq!(pods_by_group, [&json!(["default/batch"]), &json!(["default/plain"])]);
}

#[test]
fn default_constraints_spread_the_pods_that_have_none_of_their_own() {
    // Zone b has a node that takes no pod, so that it is a domain.
    let nodes = [node("a", json!({})), node("b", json!({"taints": [{"key": "full", "effect": "NoSchedule"}]}))];
    let with = |spec: Value| {
        let objects = nodes.iter().cloned().chain(["p", "q"].map(|name| pod(name, spec.clone())));
        deltas(&Cluster::new(json!([spreading()]), objects.collect()).plan())
    };
    assert_eq!(with(json!({})), json!({"b": 1}));
    let soft = json!({"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "ScheduleAnyway"});
    assert_eq!(with(json!({"topologySpreadConstraints": [soft]})), json!({}));
}

#[test]
fn a_zone_that_added_affinity_rules_out_still_counts_for_spread() {
    let profile = json!({"pluginConfig": [adding_pool("a")["pluginConfig"][0], spreading()["pluginConfig"][0]]});
    let objects = vec![node("a", json!({})), node("b", json!({})), pod("p", json!({})), pod("q", json!({}))];
    let plan = Cluster::new(json!([profile]), objects).plan();
    assert_eq!((deltas(&plan), unschedulable(&plan).len()), (json!({}), 1));
}

#[test]
fn a_pod_fits_the_node_that_only_a_disabled_filter_refuses() {
    let with_pods = |running: Value, pending: Value| {
        let mut running = pod("running", running);
        running["spec"]["nodeName"] = json!("c");
        vec![node("c", json!({})), running, pod("pending", pending)]
    };
    let twice = |spec: Value| with_pods(spec.clone(), spec);
    let on_node = |spec: Value| vec![node("c", spec), pod("pending", json!({}))];
    let selector = json!({"matchLabels": {"app": "web"}});
    let term = json!({"labelSelector": selector, "topologyKey": "kubernetes.io/hostname"});
    let repelling =
        json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}});
    let disk = json!({"volumes": [{"name": "data", "awsElasticBlockStore": {"volumeID": "vol-1"}}]});
    let with_volume = |labels: Value, attach_limit: u32| {
        let spec = json!({"csi": {"driver": "disk.io", "volumeHandle": "1"}});
        let bound = json!({"name": "data", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}});
        let drivers = json!([{"name": "disk.io", "nodeID": "c", "allocatable": {"count": attach_limit}}]);
        vec![
            node("c", json!({})),
            json!({"kind": "CSINode", "metadata": {"name": "c"}, "spec": {"drivers": drivers}}),
            json!({"kind": "PersistentVolume", "metadata": {"name": "pv", "labels": labels}, "spec": spec}),
            json!({"kind": "PersistentVolumeClaim", "metadata": bound, "spec": {"volumeName": "pv"}}),
            pod("pending", json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]})),
        ]
    };
    let spread =
        json!({"maxSkew": 1, "topologyKey": "rack", "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector});
    let cases = [
        ("NodeUnschedulable", on_node(json!({"unschedulable": true}))),
        ("TaintToleration", on_node(json!({"taints": [{"key": "db", "effect": "NoSchedule"}]}))),
        ("NodeAffinity", with_pods(json!({}), json!({"nodeSelector": {"pool": "a"}}))),
        ("NodePorts", twice(json!({"containers": [{"ports": [{"hostPort": 80}]}]}))),
        ("NodeResourcesFit", twice(json!({"containers": [{"resources": {"requests": {"cpu": 3}}}]}))),
        ("VolumeRestrictions", twice(disk)),
        ("NodeVolumeLimits", with_volume(json!({}), 0)),
        ("VolumeZone", with_volume(json!({ZONE: "zone-a"}), 1)),
        ("PodTopologySpread", with_pods(json!({}), json!({"topologySpreadConstraints": [spread]}))),
        ("InterPodAffinity", twice(repelling)),
    ];
    for (filter, objects) in &cases {
        let fits_without = |filters: Vec<&str>| {
            let disabled: Vec<Value> = filters.iter().map(|name| json!({"name": name})).collect();
            let profile = json!({"plugins": {"filter": {"disabled": disabled}}});
            Cluster::new(json!([profile]), objects.clone()).plan()["waiting"][0]["node"] == "c"
        };
        assert!(fits_without(vec![filter]), "{filter}");
        assert!(!fits_without(cases.iter().map(|(name, _)| *name).filter(|name| name != filter).collect()), "{filter}");
    }
}

#[test]
fn what_is_not_simulated_is_said_at_start_and_an_extenders_key_is_not_saved() {
    let cluster = Cluster::new(json!([]), vec![pod("p", json!({}))]);
    let mut config = config(json!([{"plugins": {"filter": {"enabled": [{"name": "Custom"}]}}}]));
    config["extenders"] = json!([{"filterVerb": "filter", "tlsConfig": {"keyData": "hunter2"}}]);
    std::fs::write(&cluster.files[2], config.to_string()).unwrap();
    let output = bellows(&[&["snapshot"], &as_strs(&cluster.args())[..]].concat(), "");
    let (log, saved) = (String::from_utf8_lossy(&output.stderr), String::from_utf8_lossy(&output.stdout));
    assert!(log.contains("enables the plugin Custom") && log.contains("an extender filters nodes"), "{log}");
    assert!(saved.contains("--scheduler-profiles=") && !saved.contains("hunter2") && !log.contains("hunter2"));
}

#[test]
fn a_bad_file_is_refused_with_its_cause() {
    let mut implicit_list = spreading();
    implicit_list["pluginConfig"][0]["args"]["defaultingType"].take();
    for (text, cause) in [
        ("kind: ConfigMap\nmetadata: {name: a}".to_owned(), "not KubeSchedulerConfiguration"),
        (config(json!([{}, {}])).to_string(), "needs a schedulerName"),
        (config(json!([{"schedulerName": "a"}, {"schedulerName": "a"}])).to_string(), "two profiles"),
        (config(json!([implicit_list])).to_string(), "needs defaultingType: List"),
        (
            config(json!([{"plugins": {"filter": {"disabled": "*"}}}])).to_string(),
            "profiles[0].plugins.filter.disabled",
        ),
    ] {
        let config = file(&text);
        let flag = format!("--scheduler-config-file={}", config.path().display());
        assert_refused(&["--dry-run", "--snapshot=-", &flag], "", cause);
    }
    assert_refused(&["--dry-run", "--snapshot=-", "--scheduler-config-file=absent.yaml"], "", "absent.yaml");
}

#[test]
fn the_path_that_an_earlier_release_saved_is_not_read() {
    let mut saved: Value = serde_json::from_str(include_str!("../../../../config/demo/snapshot.json")).unwrap();
    let without = plan(&["--snapshot=-"], &saved.to_string());
    let earlier = items(&saved["flags"]).cloned().chain([json!("--scheduler-config-file=absent.yaml")]).collect();
    saved["flags"] = Value::Array(earlier);
    assert_eq!(plan(&["--snapshot=-"], &saved.to_string()), without);
}

#[test]
fn no_pod_is_moved_to_a_node_whose_kubelet_would_refuse_it() {
    let is_removed = |spec: Value| {
        let mut member = node("a", json!({}));
        member["metadata"]["labels"]["bellows.dev/node-group"] = json!("a");
        let mut moved = pod("moved", spec);
        moved["spec"]["nodeName"] = json!("a");
        let container = json!({"ports": [{"hostPort": 80}], "resources": {"requests": {"cpu": 3}}});
        let objects = vec![
            member,
            node("c", json!({})),
            moved,
            pod("other", json!({"nodeName": "c", "containers": [container]})),
        ];
        let disabled = ["NodeResourcesFit", "NodeAffinity", "NodePorts"].map(|name| json!({"name": name}));
        let plan = Cluster::new(json!([{"plugins": {"filter": {"disabled": disabled}}}]), objects).plan();
        plan["scaleDown"][0]["node"] == "a"
    };
    assert!(is_removed(json!({})));
    assert!(!is_removed(json!({"containers": [{"resources": {"requests": {"cpu": "1500m"}}}]})));
    assert!(!is_removed(json!({"containers": [{"ports": [{"hostPort": 80}]}]})));
    assert!(!is_removed(json!({"nodeSelector": {"pool": "a"}})));
}

#[test]
fn an_ignored_resource_that_a_device_class_serves_still_needs_a_device() {
    let class = json!({"kind": "DeviceClass", "metadata": {"name": "gpu"}, "spec": {"extendedResourceName": "example.com/gpu"}});
    let pending = pod("train", json!({"containers": [{"resources": {"requests": {"example.com/gpu": 1}}}]}));
    let profile = with_args("NodeResourcesFit", json!({"ignoredResources": ["example.com/gpu"]}));
    let plan = Cluster::new(json!([profile]), vec![class, node("c", json!({})), pending]).plan();
    assert_eq!(unschedulable(&plan).len(), 1, "{plan}");
}

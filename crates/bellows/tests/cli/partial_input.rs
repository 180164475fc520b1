//! Files that plainly hold only a part of a cluster give a plan with a warning.

use crate::{case_folder, dry_run, items, plan_of, with_stdin};
use serde_json::{Value, json};

fn nodes(count: usize) -> Vec<Value> {
    (0..count).map(|index| json!({"kind": "Node", "metadata": {"name": format!("node-{index}")}})).collect()
}

fn pod(namespace: &str, node: usize, owner: &str) -> Value {
    let owners = [json!({"apiVersion": "apps/v1", "kind": owner, "name": "owner", "controller": true})];
    let metadata = json!({"name": format!("pod-{node}"), "namespace": namespace, "ownerReferences": owners});
    json!({"kind": "Pod", "metadata": metadata, "spec": {"nodeName": format!("node-{node}")}})
}

fn warnings_of(plan: &Value) -> Vec<String> {
    items(&plan["warnings"]).map(|warning| warning.as_str().unwrap().into()).collect()
}

/// The first sentence of each warning about partial input.
fn signs(parts: &[&[Value]]) -> Vec<String> {
    let mut command = dry_run("-".as_ref(), &case_folder("local-from-zero/cloud.yaml"));
    let plan = plan_of(with_stdin(&mut command, json!(parts.concat()).to_string().as_bytes()));
    let sign = |warning: &String| Some(warning.strip_prefix("the input looks partial: ")?.split(". ").next()?.into());
    warnings_of(&plan).iter().filter_map(sign).collect()
}

#[test]
fn the_pods_of_two_namespaces() {
    let daemons: Vec<Value> = (0..85).map(|node| pod("kube-system", node, "DaemonSet")).collect();
    let workloads = |namespace, count| Vec::from_iter((0..count).map(|node| pod(namespace, node, "ReplicaSet")));
    assert_eq!(
        signs(&[&nodes(85), &daemons, &workloads("default", 3)]),
        ["it has pods only in default, kube-system, and 82 of its 85 nodes run no workload"]
    );
    assert_eq!(signs(&[&nodes(85)]), ["it has 85 nodes and no pod"]);
    assert_eq!(signs(&[&nodes(85), &daemons, &workloads("default", 60)]), [""; 0]);
    assert_eq!(signs(&[&nodes(85), &daemons, &workloads("default", 3), &workloads("shop", 3)]), [""; 0]);
    assert_eq!(signs(&[&nodes(4), &workloads("default", 1)]), [""; 0]);
}

#[test]
fn objects_that_refer_to_what_was_left_out() {
    let web = [pod("default", 0, "ReplicaSet")];
    let set = |replicas| json!({"kind": "ReplicaSet", "metadata": {"name": "a", "namespace": "shop"}, "spec": {"replicas": replicas}});
    assert_eq!(signs(&[&nodes(1), &web, &[set(2)]]), ["it has workloads but no pod in shop"]);
    assert_eq!(signs(&[&nodes(1), &web, &[set(0)]]), [""; 0]);
    assert_eq!(signs(&[&web]), ["pods run on 1 node that it lacks: node-0"]);

    let mut db = [pod("default", 0, "StatefulSet")];
    db[0]["spec"]["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    let metadata = json!({"name": "data", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}});
    let claim = [json!({"kind": "PersistentVolumeClaim", "metadata": metadata, "spec": {"volumeName": "disk"}})];
    let volume = [json!({"kind": "PersistentVolume", "metadata": {"name": "disk"}})];
    assert_eq!(signs(&[&nodes(1), &db]), ["running pods use PersistentVolumeClaims, and it has none"]);
    assert_eq!(signs(&[&nodes(1), &db, &claim]), ["claims are bound to PersistentVolumes, and it has none"]);
    assert_eq!(signs(&[&nodes(1), &db, &claim, &volume]), [""; 0]);
}

#[test]
fn what_is_skipped_in_a_support_bundle_is_named() {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in [
        ("nodes.json", json!(nodes(1))),
        ("crds.json", json!({"items": [{"metadata": {"name": "a"}, "spec": {"group": "b", "names": {}}}]})),
        ("pods.json", json!([{"metadata": {"name": "a"}, "spec": {"nodeName": "node-0"}}])),
        ("groups.json", json!([{"name": "apps"}])),
        ("version.json", json!({"major": "1"})),
    ] {
        std::fs::write(folder.path().join(name), content.to_string()).unwrap();
    }
    let mut command = dry_run(".".as_ref(), &case_folder("local-from-zero/cloud.yaml"));
    assert_eq!(
        warnings_of(&plan_of(command.current_dir(&folder).output().unwrap())),
        [
            "the objects in ./pods.json have no kind, and were skipped",
            "./groups.json, ./version.json hold no Kubernetes objects"
        ]
    );
}

#[test]
fn an_error_answer_in_place_of_a_cluster_is_named_and_a_kind_in_lower_case_is_read() {
    let folder = tempfile::tempdir().unwrap();
    let plan_for = |object: Value| {
        std::fs::write(folder.path().join("cluster.json"), object.to_string()).unwrap();
        let mut command = dry_run("cluster.json".as_ref(), &case_folder("local-from-zero/cloud.yaml"));
        plan_of(command.current_dir(&folder).output().unwrap())
    };
    assert_eq!(
        warnings_of(&plan_for(json!({"apiVersion": "v1", "kind": "Status", "code": 403}))),
        ["nothing in cluster.json is of a kind that Bellows reads, such as Node or Pod"]
    );
    let plan = plan_for(json!({"apiVersion": "v1", "kind": "node", "metadata": {"name": "a"}}));
    assert_eq!(plan["kept"][0]["node"], "a");
}

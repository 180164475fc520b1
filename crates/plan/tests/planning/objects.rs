//! Short ways to write groups and manifests.

use bellows_model::{Instance, NodeDriver, NodeGroup, NodeTemplate, Plan, UnschedulableReason};
use serde_json::{Value, json};

pub const EBS: &str = "ebs.csi.aws.com";
pub const OLD: &str = "2025-01-01T00:00:00Z";
/// A minute before the time at which the tests plan.
pub const YOUNG: &str = "2026-01-01T11:59:00Z";

/// An empty group in zone-a, with 4 GiB a core.
pub fn group(name: &str, cores: i64) -> NodeGroup {
    let allocatable = [("cpu", cores * 1000), ("memory", cores << 32), ("pods", 110)].into_iter().collect();
    let template = NodeTemplate { allocatable: Some(allocatable), ..NodeTemplate::default() };
    NodeGroup { name: name.into(), max_size: 100, zones: vec!["zone-a".into()], template, ..NodeGroup::default() }
}

pub fn with_members(group: NodeGroup, nodes: &[&str]) -> NodeGroup {
    let instance = |name: &&str| Instance { id: (*name).into(), node: Some((*name).into()), ..Instance::default() };
    NodeGroup { target_size: nodes.len() as u32, instances: nodes.iter().map(instance).collect(), ..group }
}

pub fn ebs(attach_limit: u32) -> Option<Vec<NodeDriver>> {
    Some(vec![NodeDriver { name: EBS.into(), attach_limit: Some(attach_limit), topology_keys: Vec::new() }])
}

pub fn node(name: &str, cores: u32, created: &str) -> Value {
    let labels = json!({"kubernetes.io/hostname": name, "topology.kubernetes.io/zone": "zone-a"});
    let allocatable = json!({"cpu": cores, "memory": format!("{}Gi", cores * 4), "pods": 110});
    json!({
        "kind": "Node", "metadata": {"name": name, "labels": labels, "creationTimestamp": created},
        "status": {"allocatable": allocatable, "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

pub fn csi_node(name: &str, attach_limit: Option<u32>) -> Value {
    let drivers: Vec<_> = attach_limit
        .iter()
        .map(|count| json!({"name": EBS, "nodeID": name, "allocatable": {"count": count}}))
        .collect();
    json!({"kind": "CSINode", "metadata": {"name": name}, "spec": {"drivers": drivers}})
}

/// Pending pods of one ReplicaSet, with 4 GiB a core.
pub fn pods(app: &str, count: u32, cores: u32) -> Vec<Value> {
    let requests = json!({"cpu": cores, "memory": format!("{}Gi", cores * 4)});
    let owners = json!([{"kind": "ReplicaSet", "name": app, "controller": true}]);
    let pod = |index| {
        let metadata = json!({"name": format!("{app}-{index}"), "labels": {"app": app}, "ownerReferences": owners});
        json!({"kind": "Pod", "metadata": metadata, "spec": {"containers": [{"resources": {"requests": requests}}]}})
    };
    (0..count).map(pod).collect()
}

/// Pods that the scheduler has refused.
pub fn refused(app: &str, count: u32, cores: u32) -> Vec<Value> {
    let mut pods = pods(app, count, cores);
    for pod in &mut pods {
        pod["status"] = json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]});
    }
    pods
}

/// Pending pods that ask for nothing but a claim each, with those claims and their class.
pub fn stateful(count: u32, provisioner: &str, mode: &str) -> Vec<Value> {
    let mut objects = vec![
        json!({"kind": "StorageClass", "metadata": {"name": "data"}, "provisioner": provisioner, "volumeBindingMode": mode}),
    ];
    for (index, mut pod) in pods("db", count, 0).into_iter().enumerate() {
        let name = format!("data-db-{index}");
        pod["metadata"]["ownerReferences"][0]["kind"] = json!("StatefulSet");
        pod["spec"]["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": name}}]);
        let spec = json!({"storageClassName": "data", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "100Gi"}}});
        objects.extend([pod, json!({"kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec})]);
    }
    objects
}

pub fn scale_up_deltas(plan: &Plan) -> Vec<(&str, u32)> {
    plan.scale_up.iter().map(|entry| (entry.node_group.as_str(), entry.delta)).collect()
}

/// Each refused pod's first code.
pub fn refusals(plan: &Plan) -> Vec<UnschedulableReason> {
    plan.unschedulable.iter().map(|entry| entry.reasons[0].code).collect()
}

pub fn running(app: &str, count: u32, cores: u32, node: &str) -> Vec<Value> {
    let mut pods = pods(app, count, cores);
    for pod in &mut pods {
        pod["spec"]["nodeName"] = json!(node);
    }
    pods
}

pub fn added_groups(plan: &Plan) -> Vec<&str> {
    plan.replace.iter().flat_map(|entry| &entry.add).map(|node| node.node_group.as_str()).collect()
}

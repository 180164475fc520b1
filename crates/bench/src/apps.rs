//! Seeded workloads, and their objects.

use crate::groups::{DRIVER, HOSTNAME, ZONE};
use fastrand::Rng;
use serde_json::{Value, json};

/// What, besides its requests, limits where a pod can run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Constraint {
    None,
    SpreadsOverZones,
    OnePerNode,
    HasVolume,
}

/// A workload whose pods are all alike. The sizes are one pod's requests.
#[derive(Clone, Debug)]
pub struct App {
    pub name: String,
    pub millicores: u32,
    pub mebibytes: u32,
    pub constraint: Constraint,
    pub pool: Option<&'static str>,
}

/// A workload with its number of pods.
#[derive(Clone, Debug)]
pub struct Demand {
    pub app: App,
    pub replicas: usize,
}

impl App {
    pub fn plain(name: String, millicores: u32, mebibytes: u32) -> Self {
        Self { name, millicores, mebibytes, constraint: Constraint::None, pool: None }
    }

    /// Its pods request one of `millicores`, with about one to eight GiB for each core.
    pub fn random(name: String, millicores: &[u32], rng: &mut Rng) -> Self {
        let millicores = millicores[rng.usize(..millicores.len())];
        Self::plain(name, millicores, millicores * 1024 / 1000 * [1, 2, 2, 3, 4, 4, 6, 8][rng.usize(..8)])
    }

    pub fn with_random_constraint(self, rng: &mut Rng) -> Self {
        let constraint = match rng.u32(..10) {
            0 | 1 => Constraint::SpreadsOverZones,
            2 => Constraint::OnePerNode,
            3 => Constraint::HasVolume,
            _ => Constraint::None,
        };
        Self { constraint, ..self }
    }

    pub fn selector(&self) -> Value {
        json!({"matchLabels": {"app": self.name}})
    }

    fn spec(&self) -> Value {
        let env: Vec<Value> = (0..12)
            .map(|n| json!({"name": format!("BACKEND_{n}"), "value": format!("https://backend-{n}.example.com/v1")}))
            .collect();
        let requests = json!({"cpu": format!("{}m", self.millicores), "memory": format!("{}Mi", self.mebibytes)});
        let mut spec =
            json!({"containers": [{"name": "main", "image": "app", "env": env, "resources": {"requests": requests}}]});
        if let Some(pool) = self.pool {
            spec["nodeSelector"] = json!({"pool": pool});
        }
        if self.constraint == Constraint::SpreadsOverZones {
            spec["topologySpreadConstraints"] = json!([
                {"labelSelector": self.selector(), "topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
            ]);
        } else if self.constraint == Constraint::OnePerNode {
            spec["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
                json!([{"labelSelector": self.selector(), "topologyKey": HOSTNAME}]);
        }
        spec
    }

    pub fn template(&self) -> Value {
        json!({"metadata": {"labels": {"app": self.name}}, "spec": self.spec()})
    }

    /// As an API server would return it.
    pub fn daemon_set(&self) -> Value {
        let metadata = json!({"name": self.name, "namespace": "default", "uid": self.name});
        let spec = json!({"selector": self.selector(), "template": self.template()});
        json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": metadata, "spec": spec})
    }

    pub fn replica_set(&self, replicas: usize) -> Value {
        let spec = json!({"replicas": replicas, "selector": self.selector(), "template": self.template()});
        json!({"kind": "ReplicaSet", "metadata": {"name": self.name}, "spec": spec})
    }

    pub fn disruption_budget(&self, max_unavailable: u32) -> Value {
        let spec = json!({"selector": self.selector(), "maxUnavailable": max_unavailable});
        json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": self.name}, "spec": spec})
    }

    /// A pod as a client would send it, with no owner.
    pub fn pod(&self, number: usize, node: Option<&str>) -> Value {
        let metadata =
            json!({"name": format!("{}-{number}", self.name), "namespace": "default", "labels": {"app": self.name}});
        let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": self.spec()});
        pod["spec"]["nodeName"] = node.into();
        pod
    }

    /// A pod as an API server would return it: some 3.5 KB, most of which an autoscaler has no use for.
    pub fn stored_pod(&self, number: usize, node: Option<&str>) -> Value {
        let mut pod = self.pod(number, node);
        let kind = if self.constraint == Constraint::HasVolume { "StatefulSet" } else { "ReplicaSet" };
        let fields: Value =
            (0..36).map(|n| (format!("k:{{\"name\":\"FIELD_{n}\"}}"), json!({".": {}, "f:value": {}}))).collect();
        let metadata = &mut pod["metadata"];
        metadata["uid"] = format!("00000000-0000-4000-8000-{number:012}").into();
        metadata["creationTimestamp"] = "2026-01-01T00:00:00Z".into();
        metadata["ownerReferences"] = json!([{"kind": kind, "name": self.name, "uid": self.name, "controller": true}]);
        metadata["managedFields"] = json!([{"manager": "controller", "fieldsType": "FieldsV1", "fieldsV1": fields}]);
        if self.constraint == Constraint::HasVolume {
            pod["spec"]["volumes"] =
                json!([{"name": "data", "persistentVolumeClaim": {"claimName": format!("data-{number}")}}]);
        }
        let done = ["Initialized", "Ready", "ContainersReady", "PodScheduled"].map(
            |condition| json!({"type": condition, "status": "True", "lastTransitionTime": "2026-01-01T00:00:05Z"}),
        );
        pod["status"] =
            if node.is_some() { json!({"phase": "Running", "conditions": done}) } else { unschedulable_status() };
        pod
    }
}

pub fn unschedulable_status() -> Value {
    json!({"phase": "Pending", "conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]})
}

pub fn storage_class() -> Value {
    json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "disk"},
        "provisioner": DRIVER, "volumeBindingMode": "WaitForFirstConsumer",
    })
}

/// The claim of the pod with this number, and its volume if it is bound in a zone.
pub fn storage(number: usize, zone: Option<&str>) -> Vec<Value> {
    let name = format!("data-{number}");
    let size = json!({"storage": "50Gi"});
    let spec = json!({"storageClassName": "disk", "accessModes": ["ReadWriteOnce"], "resources": {"requests": size}});
    let mut claim =
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec});
    let Some(zone) = zone else { return vec![claim] };
    claim["spec"]["volumeName"] = name.as_str().into();
    claim["metadata"]["annotations"] = json!({"pv.kubernetes.io/bind-completed": "yes"});
    let terms = json!([{"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}]);
    let spec = json!({
        "storageClassName": "disk", "capacity": size, "claimRef": {"namespace": "default", "name": name},
        "csi": {"driver": DRIVER, "volumeHandle": name}, "nodeAffinity": {"required": {"nodeSelectorTerms": terms}},
    });
    let volume = json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec, "status": {"phase": "Bound"}});
    vec![claim, volume]
}

/// Splits `total` into `parts`, a few of them large.
pub fn uneven(total: usize, parts: usize, rng: &mut Rng) -> Vec<usize> {
    let weights: Vec<f64> = (0..parts).map(|_| (2.5 * rng.f64()).exp()).collect();
    let sum: f64 = weights.iter().sum();
    let mut counts: Vec<usize> = weights.iter().map(|weight| (weight / sum * total as f64) as usize).collect();
    counts[0] += total - counts.iter().sum::<usize>();
    counts
}

//! Seeded random clusters that use every score, and in which every pending pod can be bound.

use crate::differential::NAMESPACES;
use bellows_model::keys::{HOSTNAME, ZONE};
use fastrand::Rng;
use serde_json::{Value, json};

const ZONES: [&str; 3] = ["zone-a", "zone-b", "zone-c"];
const APPS: [&str; 5] = ["web", "db", "cache", "batch", "queue"];
const SOFT_TAINTS: [&str; 3] = ["old", "spot", "unneeded"];
const RACK: &str = "example.com/rack";
const DISK: &str = "example.com/disk";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const WORKLOADS: usize = 30;

struct Generator {
    rng: Rng,
    node_count: usize,
    objects: Vec<Value>,
}

pub fn random_objects(seed: u64) -> Vec<Value> {
    let mut rng = Rng::with_seed(seed);
    // Below 100 nodes the scheduler scores every feasible one.
    let node_count = rng.usize(10..50);
    let sandbox = json!({
        "kind": "RuntimeClass",
        "metadata": {"name": "sandbox"},
        "handler": "sandbox",
        "overhead": {"podFixed": {"cpu": "250m", "memory": "120Mi"}},
    });
    let mut generator = Generator { rng, node_count, objects: vec![sandbox] };
    for index in 0..node_count {
        generator.add_node(index);
    }
    for index in 0..WORKLOADS {
        generator.add_workload(index);
    }
    generator.objects
}

impl Generator {
    fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    fn random_node(&mut self) -> String {
        format!("node-{}", self.rng.usize(..self.node_count))
    }

    fn add_node(&mut self, index: usize) {
        // Each zone has one node that can take all the pods, so that none stays pending.
        let takes_all = index < ZONES.len();
        let name = format!("node-{index}");
        let hostname = if self.chance(8) { self.random_node() } else { name.clone() };
        let mut labels = json!({HOSTNAME: hostname});
        if takes_all || self.chance(90) {
            labels[ZONE] = json!(ZONES[index % ZONES.len()]);
        }
        if self.chance(85) {
            labels[RACK] = json!(self.rng.u8(..6).to_string());
        }
        labels[DISK] = json!(if takes_all || self.chance(60) { "ssd" } else { "hdd" });

        let mut taints = Vec::new();
        for key in SOFT_TAINTS {
            if self.chance(if takes_all { 60 } else { 15 }) {
                taints.push(json!({"key": key, "value": self.pick(&["1", "2"]), "effect": "PreferNoSchedule"}));
            }
        }
        if !takes_all && self.chance(12) {
            taints.push(json!({"key": "dedicated", "effect": "NoSchedule"}));
        }
        let cpu = if takes_all { 1_000_000 } else { self.rng.u32(2000..16_000) };
        let memory = if takes_all { 2_000_000 } else { self.rng.u32(3000..48_000) };
        let mut allocatable = json!({"cpu": format!("{cpu}m"), "memory": format!("{memory}Mi"), "pods": "500"});
        if !takes_all && self.chance(4) {
            allocatable[self.pick(&["cpu", "memory"])] = json!("0");
        }
        self.objects.push(json!({
            "kind": "Node",
            "metadata": {"name": name, "labels": labels},
            "spec": {"taints": taints},
            "status": {"allocatable": allocatable, "capacity": allocatable},
        }));
    }

    /// Some bound and some pending pods of one template, and usually their controller.
    fn add_workload(&mut self, index: usize) {
        let name = format!("workload-{index}");
        let namespace = self.pick(&NAMESPACES);
        let labels = json!({"app": self.pick(&APPS), "workload": name});
        let spec = self.pod_spec(&name);
        let mut metadata = json!({"namespace": namespace, "labels": labels});
        if self.chance(85) {
            metadata["ownerReferences"] = json!([self.add_controller(&name, namespace, &labels)]);
        }
        let bound = self.rng.usize(..6);
        for replica in 0..bound + self.rng.usize(1..6) {
            let mut pod = json!({"kind": "Pod", "metadata": metadata, "spec": spec});
            pod["metadata"]["name"] = json!(format!("{name}-{replica}"));
            if replica < bound {
                pod["spec"]["nodeName"] = json!(self.random_node());
                if self.chance(10) {
                    pod["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
                }
            }
            self.objects.push(pod);
        }
    }

    /// Returns the owner reference for its pods.
    fn add_controller(&mut self, name: &str, namespace: &str, labels: &Value) -> Value {
        let kind = self.pick(&["ReplicaSet", "ReplicaSet", "StatefulSet", "ReplicationController", "Job"]);
        // A selector by app also selects the pods of other controllers.
        let key = self.pick(&["workload", "workload", "app"]);
        let (api_version, selector) = match kind {
            "ReplicationController" => ("v1", json!({key: labels[key]})),
            "StatefulSet" => {
                ("apps/v1", json!({"matchExpressions": [{"key": key, "operator": "In", "values": [labels[key]]}]}))
            }
            "ReplicaSet" => ("apps/v1", json!({"matchLabels": {key: labels[key]}})),
            _ => ("batch/v1", Value::Null),
        };
        // The scheduler reads no Job, and a pod can outlive its controller.
        if kind != "Job" && self.chance(90) {
            let template =
                json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": "i"}]}});
            self.objects.push(json!({
                "kind": kind,
                "metadata": {"name": name, "namespace": namespace},
                "spec": {"replicas": 3, "selector": selector, "template": template},
            }));
        }
        json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": name, "controller": true})
    }

    fn pod_spec(&mut self, workload: &str) -> Value {
        let mut spec = self.containers_and_requests();
        spec["tolerations"] = self.some(40, Self::toleration);
        spec["affinity"] = json!({
            "nodeAffinity": {PREFERRED: self.some(30, Self::preferred_node_term)},
            "podAffinity": {PREFERRED: self.some(15, Self::preferred_pod_term)},
            "podAntiAffinity": {PREFERRED: self.some(15, Self::preferred_pod_term)},
        });
        spec["topologySpreadConstraints"] = self.spread_constraints();
        if self.chance(25) {
            spec["nodeSelector"] = json!({DISK: "ssd"});
        }
        if self.chance(15) {
            // The term selects the pod itself, so it can be met whether or not such a pod is bound yet.
            let values = json!([workload, format!("workload-{}", self.rng.usize(..WORKLOADS))]);
            let selector = json!({"matchExpressions": [{"key": "workload", "operator": "In", "values": values}]});
            spec["affinity"]["podAffinity"][REQUIRED] = json!([{"labelSelector": selector, "topologyKey": ZONE}]);
        }
        spec
    }

    /// With this chance a list of one to three items, and otherwise an empty one.
    fn some(&mut self, percent: u8, item: fn(&mut Self) -> Value) -> Value {
        let count = if self.chance(percent) { self.rng.usize(1..=3) } else { 0 };
        (0..count).map(|_| item(self)).collect()
    }

    fn containers_and_requests(&mut self) -> Value {
        let mut spec = json!({"containers": [self.container("main")], "initContainers": []});
        if self.chance(35) {
            spec["containers"].as_array_mut().unwrap().push(self.container("second"));
        }
        for name in ["first-init", "second-init"] {
            if self.chance(20) {
                let mut container = self.container(name);
                container["restartPolicy"] = self.pick(&[json!("Always"), Value::Null]);
                spec["initContainers"].as_array_mut().unwrap().push(container);
            }
        }
        if self.chance(12) {
            // The API server wants these to be at least the sum over the containers.
            let amounts = self.pick(&[json!({"cpu": "3300m"}), json!({"memory": "8200Mi"})]);
            spec["resources"] = json!({self.pick(&["requests", "requests", "limits"]): amounts});
        }
        if self.chance(10) {
            spec["runtimeClassName"] = json!("sandbox");
        }
        spec
    }

    fn container(&mut self, name: &str) -> Value {
        let mut amounts = json!({});
        for (resource, most, unit) in [("cpu", 800, "m"), ("memory", 2000, "Mi")] {
            if self.chance(70) {
                let amount = if self.chance(10) { 0 } else { self.rng.u32(1..most) };
                amounts[resource] = json!(format!("{amount}{unit}"));
            }
        }
        json!({"name": name, "image": "i", "resources": {"requests": amounts}})
    }

    fn toleration(&mut self) -> Value {
        let key = self.pick(&SOFT_TAINTS);
        let effect = self.pick(&["", "PreferNoSchedule", "NoSchedule"]);
        self.pick(&[
            json!({"key": key, "operator": "Exists", "effect": effect}),
            json!({"key": key, "value": "1", "effect": effect}),
            json!({"operator": "Exists", "effect": effect}),
            json!({"key": "dedicated", "operator": "Exists"}),
        ])
    }

    fn preferred_node_term(&mut self) -> Value {
        let in_zone = json!({"key": ZONE, "operator": self.pick(&["In", "NotIn"]), "values": [self.pick(&ZONES)]});
        let in_rack = json!({"key": RACK, "operator": self.pick(&["Gt", "Lt"]), "values": ["3"]});
        let by_name = json!({"key": "metadata.name", "operator": "In", "values": [self.random_node()]});
        let preference = self.pick(&[
            json!({"matchExpressions": [in_zone]}),
            json!({"matchExpressions": [in_rack]}),
            json!({"matchExpressions": [in_zone, in_rack]}),
            json!({"matchFields": [by_name]}),
            json!({}),
        ]);
        json!({"weight": self.rng.u8(1..=100), "preference": preference})
    }

    fn pod_selector(&mut self) -> Value {
        let app = self.pick(&APPS);
        match self.rng.u8(..12) {
            0 => Value::Null,
            1 => json!({}),
            2 => json!({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": [app]}]}),
            _ => json!({"matchLabels": {"app": app}}),
        }
    }

    fn preferred_pod_term(&mut self) -> Value {
        let mut term = json!({"labelSelector": self.pod_selector(), "topologyKey": self.pick(&[HOSTNAME, ZONE, RACK])});
        match self.rng.u8(..8) {
            0 => term["namespaces"] = json!([self.pick(&NAMESPACES)]),
            1 => term["namespaceSelector"] = json!({"matchLabels": {"team": self.pick(&NAMESPACES)}}),
            2 => term["namespaceSelector"] = json!({}),
            _ => {}
        }
        if term["labelSelector"].is_object() && self.chance(20) {
            term[self.pick(&["matchLabelKeys", "mismatchLabelKeys"])] = json!(["workload"]);
        }
        // Beside large weights alone, the weight of 1 for required affinity would be lost in rounding.
        let most = self.pick(&[3, 100]);
        json!({"weight": self.rng.u8(1..=most), "podAffinityTerm": term})
    }

    fn spread_constraints(&mut self) -> Value {
        let mut constraints = Vec::new();
        let has_soft = self.chance(35);
        for key in [HOSTNAME, ZONE, RACK] {
            if has_soft && self.chance(55) {
                let mut constraint = json!({
                    "topologyKey": key,
                    "whenUnsatisfiable": "ScheduleAnyway",
                    "maxSkew": self.rng.u8(1..5),
                    "labelSelector": self.pod_selector(),
                    "nodeAffinityPolicy": self.pick(&[None, Some("Honor"), Some("Ignore")]),
                    "nodeTaintsPolicy": self.pick(&[None, Some("Honor"), Some("Ignore")]),
                });
                if constraint["labelSelector"].is_object() && self.chance(20) {
                    constraint["matchLabelKeys"] = json!(["workload"]);
                }
                constraints.push(constraint);
            }
        }
        if self.chance(10) {
            // Its skew is never reached. It is here because it turns the default constraints off.
            constraints.push(json!({
                "topologyKey": ZONE,
                "whenUnsatisfiable": "DoNotSchedule",
                "maxSkew": 500,
                "labelSelector": self.pod_selector(),
            }));
        }
        constraints.into()
    }
}

//! Random pods that use devices.

use super::claims::one_device_of;
use super::{DeviceGenerator, EXTENDED_RESOURCE, name_of};
use crate::random::{APPS, NAMESPACES};
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// A pod whose claims are to be allocated before the test starts.
pub(super) struct Placement {
    pub pod: String,
    pub node: String,
    pub state: PodState,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum PodState {
    Running,
    /// The scheduler has allocated its claims and has not bound it yet.
    BeingBound,
    /// It is gone, and its claims have not been freed yet.
    Deleted,
}

/// What each pod of a workload asks for.
#[derive(Default)]
struct Demand {
    /// The names and specs of claim templates.
    templates: Vec<(String, Value)>,
    shared_claim: Option<String>,
    /// For each container.
    extended: Vec<u32>,
}

impl DeviceGenerator {
    pub(super) fn add_workloads(&mut self) -> Vec<Placement> {
        let mut placements = self.give_devices_to_other_workloads();
        let nodes = self.names_of("Node");
        for number in 0..self.base.rng.usize(nodes.len() / 2..=nodes.len()) {
            let namespace = self.pick(&NAMESPACES);
            let workload = format!("holder-{number}");
            let demand = self.demand(&workload, namespace);
            let replica_set = json!({"metadata": {"name": workload, "namespace": namespace}, "spec": {"replicas": 3}});
            if !self.is_for_scheduler() {
                self.base.add("apps/v1", "ReplicaSet", replica_set);
            }
            let mut node = self.pick(&nodes);
            for replica in 0..self.pick(&[1, 1, 2, 3]) {
                if demand.shared_claim.is_none() || self.chance(40) {
                    node = self.pick(&nodes);
                }
                let state = match self.base.rng.u8(..25) {
                    0 if demand.shared_claim.is_none() => PodState::Deleted,
                    1 if !self.is_for_scheduler() && demand.extended.is_empty() => PodState::BeingBound,
                    _ => PodState::Running,
                };
                let pod = format!("{workload}-{replica}");
                let bound_to = if state == PodState::BeingBound { None } else { Some(node.as_str()) };
                self.add_pod(&pod, namespace, bound_to, &demand);
                placements.push(Placement { pod, node: node.clone(), state });
            }
        }
        if self.is_for_scheduler() {
            self.add_pods_to_judge();
        } else {
            self.add_pending_workloads();
        }
        placements
    }

    fn add_pods_to_judge(&mut self) {
        for (prefix, count) in [("claimant", 40), ("gated", 20)] {
            for number in 0..count {
                let name = format!("{prefix}-{number}");
                let namespace = self.pick(&NAMESPACES);
                let mut demand = self.demand(&name, namespace);
                if self.chance(15) && (demand.extended.is_empty() || self.may_mix_claims_and_resources()) {
                    demand.shared_claim = self.existing_shared_claim(namespace);
                }
                self.add_pod(&name, namespace, None, &demand);
                if prefix == "gated" {
                    self.object_mut("Pod", &name)["spec"]["schedulingGates"] = json!([{"name": "example.com/turn"}]);
                }
            }
        }
    }

    fn add_pending_workloads(&mut self) {
        for number in 0..self.pick(&[0, 0, 0, 0, 1, 2, 3, 4]) {
            let namespace = self.pick(&NAMESPACES);
            let mut demand = self.demand(&format!("claimant-{number}"), namespace);
            if self.chance(8) {
                demand.shared_claim = self.existing_shared_claim(namespace);
            }
            for replica in 0..self.base.rng.u8(1..=7) {
                self.add_pod(&format!("claimant-{number}-{replica}"), namespace, None, &demand);
            }
        }
    }

    /// So that devices meet every other filter.
    fn give_devices_to_other_workloads(&mut self) -> Vec<Placement> {
        let mut demands: BTreeMap<String, Demand> = BTreeMap::new();
        let mut placements = Vec::new();
        for name in self.names_of("Pod") {
            let pod = self.object_mut("Pod", &name).clone();
            let workload = name.rsplit_once('-').map_or(name.as_str(), |(workload, _)| workload);
            let namespace = pod["metadata"]["namespace"].as_str().unwrap_or_default();
            if !demands.contains_key(workload) {
                let demand = if self.chance(25) { self.demand(workload, namespace) } else { Demand::default() };
                demands.insert(workload.to_owned(), Demand { extended: Vec::new(), ..demand });
            }
            if pod["status"]["phase"] == "Succeeded" {
                continue;
            }
            self.attach(&name, namespace, &demands[workload]);
            if let Some(node) = pod["spec"]["nodeName"].as_str() {
                placements.push(Placement { pod: name.clone(), node: node.to_owned(), state: PodState::Running });
            }
        }
        for name in self.names_of("DaemonSet") {
            if self.chance(40) {
                let mut spec = one_device_of(self.pick(&["gpu", "port"]));
                spec["devices"]["requests"][0]["exactly"]["adminAccess"] = json!(self.chance(50));
                let namespace = self.object_mut("DaemonSet", &name)["metadata"]["namespace"].clone();
                self.add_template(&name, namespace.as_str().unwrap_or_default(), &spec);
                self.object_mut("DaemonSet", &name)["spec"]["template"]["spec"]["resourceClaims"] =
                    json!([{"name": "devices", "resourceClaimTemplateName": name}]);
            }
        }
        placements
    }

    fn demand(&mut self, workload: &str, namespace: &str) -> Demand {
        let mut demand = Demand::default();
        let mut templates = self.pick(&[1, 1, 1, 1, 1, 2]);
        if self.chance(15) {
            demand.shared_claim = Some(self.add_shared_claim(namespace));
            templates = self.pick(&[0, 0, 1]);
        } else if self.later_chance(15) {
            demand.extended = self.pick(&[vec![1], vec![1], vec![2], vec![1, 1], vec![1, 2]]);
            templates = if self.may_mix_claims_and_resources() { self.pick(&[0, 0, 1]) } else { 0 };
        }
        for number in 0..templates {
            let name = format!("{workload}-devices-{number}");
            // Simple claims fit often, which plans need in order to have moves.
            let is_simple = !self.is_for_scheduler() && self.chance(30);
            let spec = if is_simple { one_device_of("gpu") } else { self.claim_spec() };
            self.add_template(&name, namespace, &spec);
            demand.templates.push((name, spec));
        }
        demand
    }

    /// Kubernetes 1.34 gives a pod with a claim devices for its extended resources even on a node that has them allocatable.
    fn may_mix_claims_and_resources(&self) -> bool {
        self.minor > 34 || !self.has_device_plugins
    }

    fn add_template(&mut self, name: &str, namespace: &str, spec: &Value) {
        let metadata = json!({"name": name, "namespace": namespace});
        self.add("ResourceClaimTemplate", json!({"metadata": metadata, "spec": {"spec": spec}}));
    }

    fn existing_shared_claim(&mut self, namespace: &str) -> Option<String> {
        let shared: Vec<&Value> = (self.base.objects.iter())
            .filter(|object| {
                name_of(object).starts_with("shared-devices-") && object["metadata"]["namespace"] == namespace
            })
            .collect();
        self.base.rng.choice(shared).map(|claim| name_of(claim).to_owned())
    }

    /// A pod that little besides its devices keeps off a node.
    fn add_pod(&mut self, name: &str, namespace: &str, node: Option<&str>, demand: &Demand) {
        let workload = name.rsplit_once('-').map_or(name, |(workload, _)| workload);
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": workload, "uid": workload, "controller": true});
        let requests = json!({"cpu": if self.is_for_scheduler() { "0" } else { "200m" }});
        let mut containers = vec![json!({"name": "main", "image": "app", "resources": {"requests": requests}})];
        for (number, count) in demand.extended.iter().enumerate() {
            let resources = json!({"limits": {EXTENDED_RESOURCE: count.to_string()}});
            containers.push(json!({"name": format!("worker-{number}"), "image": "app", "resources": resources}));
        }
        let key = if self.is_for_scheduler() { "" } else { "dedicated" };
        let labels = json!({"app": self.pick(&APPS)});
        let mut pod = json!({
            "metadata": {"name": name, "namespace": namespace, "uid": name, "labels": labels, "ownerReferences": [owner]},
            "spec": {"containers": containers, "tolerations": [{"key": key, "operator": "Exists"}]},
        });
        if let Some(node) = node {
            pod["spec"]["nodeName"] = json!(node);
            pod["status"] = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        }
        self.base.add("v1", "Pod", pod);
        self.attach(name, namespace, demand);
    }

    /// Gives a pod its claims, and generates those of templates as the controller manager does.
    fn attach(&mut self, pod: &str, namespace: &str, demand: &Demand) {
        let mut in_spec = Vec::new();
        let mut statuses = Vec::new();
        for (number, (template, spec)) in demand.templates.iter().enumerate() {
            let entry = format!("own-{number}");
            let name = format!("{pod}-{entry}");
            self.add("ResourceClaim", json!({"metadata": owned_by(pod, namespace, &name), "spec": spec}));
            in_spec.push(json!({"name": entry, "resourceClaimTemplateName": template}));
            statuses.push(json!({"name": entry, "resourceClaimName": name}));
        }
        in_spec.extend(demand.shared_claim.iter().map(|claim| json!({"name": "shared", "resourceClaimName": claim})));
        let pod = self.object_mut("Pod", pod);
        if !in_spec.is_empty() {
            pod["spec"]["resourceClaims"] = json!(in_spec);
            pod["status"]["resourceClaimStatuses"] = json!(statuses);
        }
    }
}

/// The metadata of a pod's own claim.
pub(super) fn owned_by(pod: &str, namespace: &str, name: &str) -> Value {
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": pod, "uid": pod, "controller": true});
    json!({"name": name, "namespace": namespace, "ownerReferences": [owner]})
}

//! Adds to a random cluster the rules that differ among Kubernetes 1.30 to 1.36.

use super::volumes::LVM;
use super::{APPS, Generator, NAMESPACES, Purpose};
use bellows_model::{Effect, InTreePlugin, NodeDriver, NodeGroup, Str, Taint, keys};
use serde_json::{Value, json};

const SECRETS: &str = "secrets-store.csi.k8s.io";
/// The driver of pre-provisioned volumes. Every node runs it.
const STATIC: &str = "static.csi.example.com";
const SERVICE_LEVEL: &str = "example.com/service-level";
const HUGE_PAGES: &str = "hugepages-2Mi";
const MIGRATED_PLUGINS: &str = "storage.alpha.kubernetes.io/migrated-plugins";

/// What one node, or all nodes of one group, get.
#[derive(Clone)]
struct NodeAdditions {
    drivers: Vec<NodeDriver>,
    features: Vec<Str>,
    numeric_taint: Option<Taint>,
}

fn push(list: &mut Value, item: Value) {
    match list.as_array_mut() {
        Some(items) => items.push(item),
        None => *list = json!([item]),
    }
}

fn container_status(name: &str) -> Value {
    json!({"name": name, "image": "app", "imageID": "", "ready": true, "restartCount": 0})
}

impl Generator {
    pub(super) fn add_rules_of_version(&mut self, minor: u32, groups: &mut [NodeGroup]) {
        let mut objects = std::mem::take(&mut self.objects);
        self.change_nodes(minor, groups, &mut objects);
        for object in &mut objects {
            match object["kind"].as_str() {
                Some("Pod") => self.change_pod(minor, object),
                Some("PersistentVolume" | "PersistentVolumeClaim") => self.change_storage(minor, object),
                _ => {}
            }
        }
        self.objects = objects;
        if self.purpose == Purpose::Planning {
            self.add_replica_sets();
            // The checker always requires this driver. The planner does so only where the cluster shows that it has it.
            let driver = json!({"metadata": {"name": InTreePlugin::PORTWORX.driver}, "spec": {}});
            self.add("storage.k8s.io/v1", "CSIDriver", driver);
        }
    }

    fn node_additions(&mut self, minor: u32) -> NodeAdditions {
        let mut drivers = Vec::new();
        let portworx_limit = self.pick(&[Some(1), Some(1), Some(2), None]);
        for (name, attach_limit) in
            [(InTreePlugin::GCE.driver, None), (InTreePlugin::PORTWORX.driver, portworx_limit), (SECRETS, None)]
        {
            if self.chance(90) {
                drivers.push(NodeDriver { name: name.into(), attach_limit, topology_keys: Vec::new() });
            }
        }
        drivers.push(NodeDriver { name: STATIC.into(), attach_limit: None, topology_keys: Vec::new() });
        if minor < 35 {
            return NodeAdditions { drivers, features: Vec::new(), numeric_taint: None };
        }
        let features = keys::SCHEDULING_FEATURES.into_iter().filter(|_| self.chance(70)).map(Str::from).collect();
        let value = self.pick(&["900", "950", "0950", "high"]).into();
        let taint = Taint { key: SERVICE_LEVEL.into(), value, effect: Effect::NoSchedule };
        NodeAdditions { drivers, features, numeric_taint: self.chance(8).then_some(taint) }
    }

    fn change_nodes(&mut self, minor: u32, groups: &mut [NodeGroup], objects: &mut [Value]) {
        let mut by_node = std::collections::BTreeMap::new();
        for group in groups {
            let additions = self.node_additions(minor);
            group.template.csi_drivers.get_or_insert_default().extend(additions.drivers.clone());
            group.template.declared_features = Some(additions.features.clone());
            group.template.taints.extend(additions.numeric_taint.clone());
            by_node.extend(group.instances.iter().map(|member| (member.id.to_string(), additions.clone())));
        }
        for object in objects.iter_mut().filter(|object| object["kind"] == "Node" || object["kind"] == "CSINode") {
            let name = object["metadata"]["name"].as_str().unwrap_or_default().to_owned();
            let additions = by_node.entry(name.clone()).or_insert_with(|| self.node_additions(minor));
            if object["kind"] == "Node" {
                self.change_node(additions, object);
                continue;
            }
            for driver in &additions.drivers {
                let allocatable = driver.attach_limit.map(|count| json!({"count": count}));
                let entry = json!({"name": driver.name, "nodeID": name, "allocatable": allocatable});
                push(&mut object["spec"]["drivers"], entry);
            }
            // The scheduler counts Portworx volumes only where this annotation lists the plugin, as a kubelet's does.
            let annotation = &mut object["metadata"]["annotations"][MIGRATED_PLUGINS];
            let plugins: Vec<&str> = annotation.as_str().into_iter().chain([InTreePlugin::PORTWORX.name]).collect();
            *annotation = json!(plugins.join(","));
        }
    }

    fn change_node(&mut self, additions: &NodeAdditions, node: &mut Value) {
        if !additions.features.is_empty() {
            node["status"]["declaredFeatures"] = json!(additions.features);
        }
        if let Some(taint) = &additions.numeric_taint {
            push(&mut node["spec"]["taints"], json!(taint));
        }
        if self.purpose == Purpose::Scheduling {
            let amount = self.pick(&["0", "64Mi", "256Mi"]);
            node["status"]["allocatable"][HUGE_PAGES] = json!(amount);
            node["status"]["capacity"][HUGE_PAGES] = json!(amount);
        }
    }

    fn change_storage(&mut self, minor: u32, object: &mut Value) {
        if self.purpose != Purpose::Scheduling {
            return;
        }
        let is_unbound = object["status"]["phase"] != "Bound";
        let name = object["metadata"]["name"].clone();
        let spec = &mut object["spec"];
        if minor >= 31 && is_unbound && spec["storageClassName"] == "local" && self.chance(25) {
            spec["volumeAttributesClassName"] = json!("gold");
            // The API server allows the field only on a CSI volume.
            if spec["local"].is_object() {
                spec["local"] = Value::Null;
                spec["csi"] = json!({"driver": STATIC, "volumeHandle": name});
            }
        }
        if spec["awsElasticBlockStore"].is_object() && self.chance(50) {
            spec["portworxVolume"] = spec["awsElasticBlockStore"].take();
        }
    }

    fn change_pod(&mut self, minor: u32, pod: &mut Value) {
        let spec = &mut pod["spec"];
        if self.chance(4) {
            push(
                &mut spec["volumes"],
                json!({"name": "inline", "csi": {"driver": self.pick(&[SECRETS, SECRETS, LVM])}}),
            );
        }
        if self.chance(self.storage_odds / 3) {
            let disk = json!({"volumeID": self.pick(&["px-1", "px-2", "px-3"])});
            push(&mut spec["volumes"], json!({"name": "portworx", "portworxVolume": disk}));
        }
        // Here the API server requires a pod-level request for each resource that the containers ask for, and allows
        // one only for CPU and memory.
        if matches!(minor, 32 | 33) && spec["resources"].is_object() {
            spec["resources"]["requests"]["memory"] = json!("4Gi");
            if !requests_only_cpu_and_memory(spec) {
                spec["resources"].take();
            }
        }
        if minor >= 33 && self.purpose == Purpose::Scheduling && spec["resources"].is_object() && self.chance(50) {
            spec["resources"]["requests"][HUGE_PAGES] = json!("128Mi");
            spec["resources"]["limits"][HUGE_PAGES] = json!("128Mi");
        }
        if minor >= 35 {
            self.add_rules_of_1_35(spec);
        }
        if pod["status"]["containerStatuses"].is_array() {
            self.change_resize(minor, pod);
        }
        if pod["metadata"]["ownerReferences"].is_array() && self.chance(10) {
            pod["metadata"]["ownerReferences"][0]["apiVersion"] = json!("apps.kruise.io/v1beta1");
        }
    }

    fn add_rules_of_1_35(&mut self, spec: &mut Value) {
        if self.chance(30) {
            let operator = self.pick(&["Gt", "Lt"]);
            let value = self.pick(&["900", "925", "990"]);
            push(&mut spec["tolerations"], json!({"key": SERVICE_LEVEL, "operator": operator, "value": value}));
        }
        if self.chance(5) {
            let rule = json!({"action": "RestartAllContainers", "exitCodes": {"operator": "In", "values": [42]}});
            spec["containers"][0]["restartPolicy"] = json!("Never");
            spec["containers"][0]["restartPolicyRules"] = json!([rule]);
        }
    }

    /// Gives a resize that is under way the status that this version's kubelet would write.
    fn change_resize(&mut self, minor: u32, pod: &mut Value) {
        let init_containers = pod["spec"]["initContainers"].as_array().cloned().unwrap_or_default();
        let has_pod_level_requests = pod["spec"]["resources"].is_object();
        let status = &mut pod["status"];
        status["containerStatuses"][0]["allocatedResources"] = json!({"cpu": self.pick(&["50m", "750m", "2"])});
        if minor < 33 {
            let pending = status["conditions"].as_array_mut().and_then(Vec::pop).unwrap_or_default();
            status["resize"] = pending["reason"].clone();
            return;
        }
        // The scheduler reads the status of a sidecar, and ignores that of any other init container.
        for container in init_containers {
            let mut held = container_status(container["name"].as_str().unwrap_or_default());
            held["resources"] = json!({"requests": {"cpu": self.pick(&["50m", "1"])}});
            push(&mut status["initContainerStatuses"], held);
        }
        if minor >= 35 && has_pod_level_requests {
            status["resources"] = json!({"requests": {"cpu": self.pick(&["1", "3500m"])}});
        }
    }

    /// Their templates give the replacements of resized pods other requests.
    fn add_replica_sets(&mut self) {
        for namespace in NAMESPACES {
            for app in APPS {
                let container = json!({"name": "main", "resources": {"requests": {"cpu": self.pick(&["100m", "2"])}}});
                let spec = json!({"replicas": 3, "template": {"spec": {"containers": [container]}}});
                self.add(
                    "apps/v1",
                    "ReplicaSet",
                    json!({"metadata": {"name": app, "namespace": namespace}, "spec": spec}),
                );
            }
        }
    }
}

fn requests_only_cpu_and_memory(spec: &Value) -> bool {
    let containers = ["containers", "initContainers"].into_iter().filter_map(|list| spec[list].as_array()).flatten();
    // A limit stands for a request that is left out.
    let amounts = containers.flat_map(|container| ["requests", "limits"].map(|kind| &container["resources"][kind]));
    amounts
        .filter_map(Value::as_object)
        .flat_map(|amounts| amounts.keys())
        .all(|name| name == "cpu" || name == "memory")
}

//! Random pods, DaemonSets and disruption budgets.

use super::volumes::Consumer;
use super::{APPS, Generator, NAMESPACES, NodeRef, Purpose, ZONES, one_of};
use bellows_model::keys;
use serde_json::{Value, json};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

impl Generator {
    pub(super) fn add_workloads(&mut self) {
        match self.purpose {
            Purpose::Planning => {
                if self.chance(50) {
                    self.add_daemon_set();
                }
                self.add_running_pods();
                self.add_pending_workloads();
                self.add_budgets();
            }
            Purpose::Scheduling => {
                self.add_running_pods();
                for index in 0..60 {
                    let template = self.pod_template(false);
                    self.add_pod(&format!("pending-{index}-0"), template, None);
                }
            }
        }
    }

    fn add_daemon_set(&mut self) {
        let container =
            json!({"name": "agent", "resources": {"limits": {"cpu": "200m"}}, "ports": [{"containerPort": 9100}]});
        let spec = json!({"containers": [container], "hostNetwork": true, "nodeSelector": {"pool": "general"}});
        let template = json!({"metadata": {"labels": {"app": "agent"}}, "spec": spec});
        let daemon_set = json!({"metadata": {"name": "agent", "namespace": "red"}, "spec": {"template": template}});
        self.add("apps/v1", "DaemonSet", daemon_set);
    }

    fn add_running_pods(&mut self) {
        for index in 0..self.rng.usize(0..=self.nodes.len()) {
            let template = self.pod_template(true);
            for replica in 0..self.rng.u32(1..=4) {
                let node = self.random_node();
                self.add_pod(&format!("running-{index}-{replica}"), template.clone(), node);
            }
        }
    }

    fn add_pending_workloads(&mut self) {
        for index in 0..self.rng.u32(0..=6) {
            let template = self.pod_template(false);
            for replica in 0..self.rng.u32(1..=7) {
                self.add_pod(&format!("pending-{index}-{replica}"), template.clone(), None);
            }
        }
    }

    fn add_budgets(&mut self) {
        for index in 0..self.rng.u32(0..=3) {
            let policy = self.pick(&["AlwaysAllow", "IfHealthyBudget"]);
            let budget = json!({
                "metadata": {"name": format!("budget-{index}"), "namespace": self.pick(&NAMESPACES)},
                "spec": {"selector": self.label_selector(), "unhealthyPodEvictionPolicy": policy},
                "status": {"disruptionsAllowed": self.rng.u8(0..=3)},
            });
            self.add("policy/v1", "PodDisruptionBudget", budget);
        }
    }

    fn add_pod(&mut self, name: &str, mut pod: Value, node: Option<NodeRef>) {
        let namespace =
            NAMESPACES.into_iter().find(|namespace| pod["metadata"]["namespace"] == *namespace).unwrap_or_default();
        pod["metadata"]["name"] = json!(name);
        pod["metadata"]["uid"] = json!(name);
        let consumer = Consumer { namespace, name, node: node.as_ref() };
        let count = if self.chance(self.storage_odds) { self.rng.u8(1..=2) } else { 0 };
        let mut volumes: Vec<Value> =
            (0..count).map(|index| self.pod_volume(&consumer, &format!("data-{index}"))).collect();
        if self.chance(4) {
            volumes.push(json!({"name": "scratch", "emptyDir": {}}));
        }
        pod["spec"]["volumes"] = json!(volumes);
        if let Some(node) = node {
            pod["spec"]["nodeName"] = json!(node.name);
            pod["status"] = self.running_status();
            pod["metadata"]["deletionTimestamp"] = json!(self.chance(8).then_some("2100-01-01T00:00:00Z"));
        } else if self.purpose == Purpose::Planning && count == 0 && self.chance(4) {
            pod["status"] = json!({"phase": "Pending", "nominatedNodeName": self.random_node().map(|node| node.name)});
        }
        self.add("v1", "Pod", pod);
    }

    fn running_status(&mut self) -> Value {
        let ready = json!({"type": "Ready", "status": if self.chance(90) { "True" } else { "False" }});
        let mut status = json!({"phase": if self.chance(92) { "Running" } else { "Succeeded" }, "conditions": [ready]});
        if self.chance(12) {
            let requests = json!({"cpu": self.pick(&["50m", "1500m"])});
            let container = json!({
                "name": "main", "image": "app", "imageID": "", "ready": true, "restartCount": 0,
                "resources": {"requests": requests},
            });
            status["containerStatuses"] = json!([container]);
            let reason = self.pick(&["Deferred", "Infeasible"]);
            status["conditions"] = json!([ready, {"type": "PodResizePending", "status": "True", "reason": reason}]);
        }
        status
    }

    fn pod_template(&mut self, is_running: bool) -> Value {
        let app = self.pick(&APPS);
        let mut spec = self.containers(is_running);
        let mut metadata =
            json!({"namespace": self.pick(&NAMESPACES), "labels": {"app": app, "version": self.pick(&["1", "2"])}});
        if self.chance(93) {
            let kind = self.pick(&["ReplicaSet", "StatefulSet"]);
            metadata["ownerReferences"] =
                json!([{"apiVersion": "apps/v1", "kind": kind, "name": app, "uid": app, "controller": true}]);
        }
        if self.chance(8) {
            metadata["annotations"] =
                json!({"cluster-autoscaler.kubernetes.io/safe-to-evict": self.pick(&["true", "false"])});
        }
        if self.purpose == Purpose::Planning {
            spec["priority"] = json!(self.pick(&[0, 0, 0, 0, 0, 100, 100, -100]));
        }
        self.add_node_rules(&mut spec);
        for kind in ["podAffinity", "podAntiAffinity"] {
            if self.chance(if is_running { self.affinity_odds / 2 } else { self.affinity_odds }) {
                let terms = self.pick(&[1, 1, 1, 2]);
                spec["affinity"][kind][REQUIRED] = (0..terms).map(|_| self.affinity_term(app)).collect();
            }
        }
        let mut spread_keys = vec![keys::ZONE, keys::HOSTNAME];
        spread_keys.retain(|_| self.chance(self.spread_odds));
        spec["topologySpreadConstraints"] = spread_keys.into_iter().map(|key| self.spread(key, app)).collect();
        json!({"metadata": metadata, "spec": spec})
    }

    fn container(&mut self, name: &str, is_running: bool) -> Value {
        let cpu = if is_running {
            self.pick(&["0", "100m", "250m", "500m", "1"])
        } else {
            self.pick(&["0", "100m", "500m", "1", "1500m", "3"])
        };
        let amounts = json!({"cpu": cpu, "memory": self.pick(&["0", "256Mi", "1G", "1536Mi"])});
        let field = self.pick(&["requests", "requests", "limits"]);
        let mut container = json!({"name": name, "image": "app", "resources": {field: amounts}});
        if self.chance(12) {
            let port = self.pick(&[8080, 9100]);
            let address = self.pick(&["", "0.0.0.0", "127.0.0.1", "127.0.0.2"]);
            let protocol = self.pick(&["TCP", "TCP", "UDP"]);
            container["ports"] =
                json!([{"containerPort": port, "hostPort": port, "hostIP": address, "protocol": protocol}]);
        }
        container
    }

    /// A pod spec with its containers, pod-level resources and overhead.
    fn containers(&mut self, is_running: bool) -> Value {
        let mut spec = json!({"containers": [self.container("main", is_running)]});
        if self.chance(6) {
            spec["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] = json!("1");
        }
        if self.chance(20) {
            let mut init_containers = [self.container("first", is_running), self.container("second", is_running)];
            init_containers[self.rng.usize(..2)]["restartPolicy"] = json!("Always");
            spec["initContainers"] = json!(init_containers);
        } else if self.chance(8) {
            spec["resources"] = json!({"requests": {"cpu": "3"}});
        }
        if self.chance(8) {
            spec["runtimeClassName"] = json!("sandbox");
            spec["overhead"] = json!({"cpu": "250m"});
        }
        spec
    }

    fn add_node_rules(&mut self, spec: &mut Value) {
        let tolerations = [
            json!({"operator": "Exists"}),
            json!({"key": "dedicated", "operator": "Exists"}),
            json!({"key": "dedicated", "value": "db"}),
            json!({"key": "dedicated", "value": "batch", "effect": "NoSchedule"}),
        ];
        if self.chance(45) {
            spec["tolerations"] = json!([self.pick(&tolerations)]);
        }
        if self.chance(12) {
            spec["nodeSelector"] = json!({"pool": self.pick(&["general", "batch"])});
        }
        if self.chance(20) {
            let expressions = [
                one_of(keys::ZONE, &[self.pick(&ZONES), self.pick(&ZONES)]),
                json!({"key": "pool", "operator": "NotIn", "values": ["batch"]}),
                json!({"key": "pool", "operator": self.pick(&["Exists", "DoesNotExist"])}),
                json!({
                    "key": self.pick(&["generation", "generation", "pool"]),
                    "operator": self.pick(&["Gt", "Lt"]),
                    "values": ["5"],
                }),
            ];
            let by_name =
                json!({"key": "metadata.name", "operator": self.pick(&["In", "NotIn"]), "values": ["other-0"]});
            let terms = [
                json!({"matchExpressions": [self.pick(&expressions)]}),
                json!({"matchExpressions": [self.pick(&expressions), self.pick(&expressions)]}),
                json!({"matchFields": [by_name]}),
                json!({}),
            ];
            spec["affinity"]["nodeAffinity"][REQUIRED] =
                json!({"nodeSelectorTerms": [self.pick(&terms), self.pick(&terms)]});
        }
    }

    fn label_selector(&mut self) -> Value {
        match self.rng.u8(..12) {
            0 => Value::Null,
            1 => json!({}),
            2 => json!({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": [self.pick(&APPS)]}]}),
            3 | 4 => json!({"matchExpressions": [one_of("app", &[self.pick(&APPS), self.pick(&APPS)])]}),
            _ => json!({"matchLabels": {"app": self.pick(&APPS)}}),
        }
    }

    fn selector_for(&mut self, app: &str) -> Value {
        if self.chance(60) { json!({"matchLabels": {"app": app}}) } else { self.label_selector() }
    }

    fn affinity_term(&mut self, app: &str) -> Value {
        let mut term = json!({
            "labelSelector": self.selector_for(app),
            "topologyKey": self.pick(&[keys::HOSTNAME, keys::HOSTNAME, keys::ZONE, "pool"]),
        });
        match self.rng.u8(..10) {
            0 => term["namespaces"] = json!([self.pick(&NAMESPACES)]),
            1 => term["namespaceSelector"] = json!({}),
            2 => term["namespaceSelector"] = json!({"matchLabels": {"team": self.pick(&NAMESPACES)}}),
            3 if !term["labelSelector"].is_null() => {
                term[self.pick(&["matchLabelKeys", "mismatchLabelKeys"])] = json!(["version"])
            }
            _ => {}
        }
        term
    }

    fn spread(&mut self, key: &str, app: &str) -> Value {
        let selector = self.selector_for(app);
        let is_hard = self.chance(90);
        let max_skew = self.pick(&[1, 1, 2]);
        let min_domains = self.pick(&[None, None, Some(2), Some(4)]);
        json!({
            "topologyKey": key,
            "maxSkew": max_skew,
            "whenUnsatisfiable": if is_hard { "DoNotSchedule" } else { "ScheduleAnyway" },
            "minDomains": if is_hard { min_domains } else { None },
            "nodeAffinityPolicy": self.pick(&[None, None, Some("Ignore")]),
            "nodeTaintsPolicy": self.pick(&[None, None, Some("Honor")]),
            "matchLabelKeys": (!selector.is_null() && self.chance(20)).then_some(["version", "absent"]),
            "labelSelector": selector,
        })
    }
}

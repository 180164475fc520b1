use super::volumes::Consumer;
use super::{APPS, Maker, NAMESPACES, Purpose, ZONES, one_of};
use bellows_model::keys;
use serde_json::{Value, json};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

impl Maker {
    pub(super) fn add_workloads(&mut self) {
        let is_planning = self.purpose == Purpose::Planning;
        if is_planning && self.chance(50) {
            let container =
                json!({"name": "agent", "resources": {"limits": {"cpu": "200m"}}, "ports": [{"containerPort": 9100}]});
            let spec = json!({"containers": [container], "hostNetwork": true, "nodeSelector": {"pool": "general"}});
            let set = json!({"metadata": {"name": "agent", "namespace": "red"}, "spec": {"template": {"metadata": {"labels": {"app": "agent"}}, "spec": spec}}});
            self.add("apps/v1", "DaemonSet", set);
        }
        for index in 0..self.rng.usize(0..=self.nodes.len()) {
            let (template, replicas) = (self.pod_template(true), self.rng.u32(1..=4));
            for replica in 0..replicas {
                let node = self.some_node();
                self.add_pod(&format!("running-{index}-{replica}"), template.clone(), node);
            }
        }
        for index in 0..if is_planning { self.rng.u32(0..=6) } else { 60 } {
            let (template, replicas) = (self.pod_template(false), if is_planning { self.rng.u32(1..=7) } else { 1 });
            (0..replicas)
                .for_each(|replica| self.add_pod(&format!("pending-{index}-{replica}"), template.clone(), None));
        }
        for index in 0..if is_planning { self.rng.u32(0..=3) } else { 0 } {
            let policy = self.pick(&["AlwaysAllow", "IfHealthyBudget"]);
            let budget = json!({
                "metadata": {"name": format!("budget-{index}"), "namespace": self.pick(&NAMESPACES)},
                "spec": {"selector": self.label_selector(), "unhealthyPodEvictionPolicy": policy},
                "status": {"disruptionsAllowed": self.rng.u8(0..=3)},
            });
            self.add("policy/v1", "PodDisruptionBudget", budget);
        }
    }

    fn add_pod(&mut self, name: &str, mut pod: Value, node: Option<(String, &'static str)>) {
        let namespace = NAMESPACES.into_iter().find(|it| pod["metadata"]["namespace"] == *it).unwrap_or_default();
        pod["metadata"]["name"] = json!(name);
        pod["metadata"]["uid"] = json!(name);
        let consumer = Consumer { namespace, name, node: node.as_ref() };
        let count = if self.chance(self.storage_odds) { self.rng.u8(1..=2) } else { 0 };
        let mut volumes: Vec<Value> =
            (0..count).map(|index| self.pod_volume(&consumer, &format!("data-{index}"))).collect();
        volumes.extend(self.chance(4).then(|| json!({"name": "scratch", "emptyDir": {}})));
        pod["spec"]["volumes"] = json!(volumes);
        if let Some((node, _)) = node {
            pod["spec"]["nodeName"] = json!(node);
            pod["status"] = self.running_status();
            pod["metadata"]["deletionTimestamp"] = json!(self.chance(8).then_some("2100-01-01T00:00:00Z"));
        } else if self.purpose == Purpose::Planning && count == 0 && self.chance(4) {
            pod["status"] = json!({"phase": "Pending", "nominatedNodeName": self.some_node().map(|node| node.0)});
        }
        self.add("v1", "Pod", pod);
    }

    fn running_status(&mut self) -> Value {
        let ready = json!({"type": "Ready", "status": if self.chance(90) { "True" } else { "False" }});
        let mut status = json!({"phase": if self.chance(92) { "Running" } else { "Succeeded" }, "conditions": [ready]});
        if self.chance(12) {
            let requests = json!({"cpu": self.pick(&["50m", "1500m"])});
            let container = json!({"name": "main", "image": "app", "imageID": "", "ready": true, "restartCount": 0, "resources": {"requests": requests}});
            status["containerStatuses"] = json!([container]);
            status["conditions"] = json!([ready, {"type": "PodResizePending", "status": "True", "reason": self.pick(&["Deferred", "Infeasible"])}]);
        }
        status
    }

    fn pod_template(&mut self, is_running: bool) -> Value {
        let (app, mut spec) = (self.pick(&APPS), self.containers(is_running));
        let mut metadata =
            json!({"namespace": self.pick(&NAMESPACES), "labels": {"app": app, "version": self.pick(&["1", "2"])}});
        if self.chance(93) {
            metadata["ownerReferences"] = json!([{"apiVersion": "apps/v1", "kind": self.pick(&["ReplicaSet", "StatefulSet"]), "name": app, "uid": app, "controller": true}]);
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

    fn containers(&mut self, is_running: bool) -> Value {
        let container = |maker: &mut Self, name: &str| {
            let cpu = maker.pick(if is_running {
                &["0", "100m", "250m", "500m", "1"][..]
            } else {
                &["0", "100m", "500m", "1", "1500m", "3"]
            });
            let amounts = json!({"cpu": cpu, "memory": maker.pick(&["0", "256Mi", "1G", "1536Mi"])});
            let mut container = json!({"name": name, "image": "app", "resources": {maker.pick(&["requests", "requests", "limits"]): amounts}});
            if maker.chance(12) {
                let port = maker.pick(&[8080, 9100]);
                let address = maker.pick(&["", "0.0.0.0", "127.0.0.1", "127.0.0.2"]);
                container["ports"] = json!([{"containerPort": port, "hostPort": port, "hostIP": address, "protocol": maker.pick(&["TCP", "TCP", "UDP"])}]);
            }
            container
        };
        let mut spec = json!({"containers": [container(self, "main")]});
        if self.chance(6) {
            spec["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] = json!("1");
        }
        if self.chance(20) {
            let mut first = [container(self, "first"), container(self, "second")];
            first[self.rng.usize(..2)]["restartPolicy"] = json!("Always");
            spec["initContainers"] = json!(first);
        } else if self.chance(8) {
            spec["resources"] = json!({"requests": {"cpu": "3"}});
        }
        if self.chance(8) {
            (spec["runtimeClassName"], spec["overhead"]) = (json!("sandbox"), json!({"cpu": "250m"}));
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
                json!({"key": self.pick(&["generation", "generation", "pool"]), "operator": self.pick(&["Gt", "Lt"]), "values": ["5"]}),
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
        let mut term = json!({"labelSelector": self.selector_for(app), "topologyKey": self.pick(&[keys::HOSTNAME, keys::HOSTNAME, keys::ZONE, "pool"])});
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
        json!({
            "topologyKey": key,
            "maxSkew": self.pick(&[1, 1, 2]),
            "whenUnsatisfiable": if is_hard { "DoNotSchedule" } else { "ScheduleAnyway" },
            "minDomains": self.pick(&[None, None, Some(2), Some(4)]).filter(|_| is_hard),
            "nodeAffinityPolicy": self.pick(&[None, None, Some("Ignore")]),
            "nodeTaintsPolicy": self.pick(&[None, None, Some("Honor")]),
            "matchLabelKeys": (!selector.is_null() && self.chance(20)).then_some(["version", "absent"]),
            "labelSelector": selector,
        })
    }
}

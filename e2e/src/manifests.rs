//! Groups and workloads for tests. Each is tied to its scenario, so that on a shared cluster a
//! test's pods land on no node but its own.

use crate::Scenario;
use crate::scenario::SCENARIO_LABEL;
use anyhow::Result;
use serde_json::{Value, json};

pub const DRIVER: &str = "disk.csi.bellows.dev";
pub const DRIVER_ZONE: &str = "topology.disk.csi.bellows.dev/zone";

/// `base` with `changes` laid over it, map by map.
pub fn merged(mut base: Value, changes: Value) -> Value {
    let Value::Object(changes) = changes else { return changes };
    for (key, change) in changes {
        base[&key] = merged(base[&key].take(), change);
    }
    base
}

/// The objects of a YAML stream.
pub fn read(text: &str) -> Result<Vec<Value>> {
    Ok(serde_saphyr::from_multiple(text)?)
}

pub fn drivers(attach_limit: u32) -> Value {
    json!([{"name": DRIVER, "attachLimit": attach_limit, "topologyKeys": [DRIVER_ZONE]}])
}

pub fn claim_spec(class: &str) -> Value {
    json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "100Gi"}}})
}

impl Scenario {
    /// A fake group of four-core nodes in zone-a.
    pub fn group(&self, name: &str, changes: Value) -> Value {
        let template = json!({"allocatable": {"cpu": "4", "memory": "16Gi", "pods": "110"}, "labels": {SCENARIO_LABEL: self.id()}});
        merged(json!({"name": name, "maxSize": 10, "zones": ["zone-a"], "template": template}), changes)
    }

    pub fn pod_template(&self, app: &str, cpu: &str) -> Value {
        let container = json!({"name": "main", "image": "app", "resources": {"requests": {"cpu": cpu}}});
        json!({"metadata": {"labels": {"app": app}}, "spec": {"containers": [container], "nodeSelector": {SCENARIO_LABEL: self.id()}}})
    }

    pub fn deployment(&self, name: &str, replicas: u32, cpu: &str) -> Value {
        let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": self.pod_template(name, cpu)});
        json!({"kind": "Deployment", "metadata": {"name": name}, "spec": spec})
    }

    /// A PodTemplate.
    pub fn pod_template_object(&self, app: &str, cpu: &str) -> Value {
        json!({"kind": "PodTemplate", "metadata": {"name": app}, "template": self.pod_template(app, cpu)})
    }

    pub fn atomic_request(&self, name: &str, template: &str, count: u32) -> Value {
        let pod_sets = json!([{"podTemplateRef": {"name": template}, "count": count}]);
        let spec =
            json!({"provisioningClassName": "best-effort-atomic-scale-up.autoscaling.x-k8s.io", "podSets": pod_sets});
        json!({"kind": "ProvisioningRequest", "metadata": {"name": name}, "spec": spec})
    }

    /// Stands in for the definitions of ProvisioningRequest and CapacityBuffer, without their schemas.
    pub async fn define_batch_kinds(&self) -> Result<()> {
        let group = "autoscaling.x-k8s.io";
        for (kind, version) in [("ProvisioningRequest", "v1"), ("CapacityBuffer", "v1beta1")] {
            let plural = format!("{}s", kind.to_lowercase());
            let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
            let version = json!({"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
            let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]});
            self.create(json!({"kind": "CustomResourceDefinition", "metadata": {"name": format!("{plural}.{group}")}, "spec": spec})).await?;
            crate::eventually("the kind is served", async || self.cluster.list(kind, "").await.map(|_| true)).await?;
        }
        Ok(())
    }

    /// Its pods start together, each with one claim of `class`.
    pub fn stateful_set(&self, name: &str, replicas: u32, cpu: &str, class: &str) -> Value {
        let claims = json!([{"metadata": {"name": "data"}, "spec": claim_spec(class)}]);
        let spec = json!({"serviceName": name, "podManagementPolicy": "Parallel", "volumeClaimTemplates": claims});
        merged(self.deployment(name, replicas, cpu), json!({"kind": "StatefulSet", "spec": spec}))
    }

    /// Creates a StorageClass that waits for its first consumer, and returns its name.
    pub async fn storage_class(&self, provisioner: &str, changes: Value) -> Result<String> {
        let name = format!("{}-{}", self.id(), fastrand::u16(..));
        let class = json!({"kind": "StorageClass", "metadata": {"name": name}, "provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"});
        self.create(merged(class, changes)).await?;
        Ok(name)
    }

    /// Creates the objects of a manifest from `deploy/rbac`, and returns the user name of its ServiceAccount.
    pub async fn grant(&self, manifest: &str) -> Result<String> {
        let text = manifest.replace("kube-system", self.id()).replace("name: bellows", &format!("name: {}", self.id()));
        let mut account = String::new();
        for object in read(&text)? {
            if object["kind"] == "ServiceAccount" {
                account = format!("system:serviceaccount:{}:{}", self.id(), crate::name_of(&object));
            }
            self.create(object).await?;
        }
        Ok(account)
    }
}

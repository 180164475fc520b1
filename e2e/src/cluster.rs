//! A cluster as a test sees it: plain JSON, read afresh each time.

use anyhow::{Context, Result};
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams, PostParams,
};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::Request;
use kube::{Client, Config, Resource};
use serde_json::Value;
use std::path::Path;

/// Upstream's key, spelled out here so that a change to Bellows' own constant fails the tests.
pub const DELETION_TAINT: &str = "ToBeDeletedByClusterAutoscaler";

/// Kinds that share an API group, a version and a scope.
struct Kinds {
    group: &'static str,
    version: &'static str,
    is_namespaced: bool,
    names: &'static [&'static str],
}

impl Kinds {
    const fn namespaced(group: &'static str, names: &'static [&'static str]) -> Self {
        Self { group, version: "v1", is_namespaced: true, names }
    }

    const fn global(group: &'static str, names: &'static [&'static str]) -> Self {
        Self { group, version: "v1", is_namespaced: false, names }
    }
}

/// Every kind that tests and benchmarks use.
const KINDS: &[Kinds] = &[
    Kinds::global("", &["Node", "Namespace", "PersistentVolume"]),
    Kinds::namespaced(
        "",
        &[
            "Pod",
            "PersistentVolumeClaim",
            "Binding",
            "ConfigMap",
            "Event",
            "LimitRange",
            "PodTemplate",
            "ReplicationController",
            "ResourceQuota",
            "Service",
            "ServiceAccount",
        ],
    ),
    Kinds::global("apiextensions.k8s.io", &["CustomResourceDefinition"]),
    Kinds::namespaced("apps", &["Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"]),
    Kinds::namespaced("autoscaling.x-k8s.io", &["ProvisioningRequest"]),
    Kinds { version: "v1beta1", ..Kinds::namespaced("autoscaling.x-k8s.io", &["CapacityBuffer"]) },
    Kinds::namespaced("batch", &["Job"]),
    Kinds::namespaced("coordination.k8s.io", &["Lease"]),
    Kinds { version: "v1alpha1", ..Kinds::global("karpenter.kwok.sh", &["KWOKNodeClass"]) },
    Kinds::global("karpenter.sh", &["NodePool", "NodeClaim"]),
    Kinds::global("node.k8s.io", &["RuntimeClass"]),
    Kinds::namespaced("policy", &["PodDisruptionBudget"]),
    Kinds::global("rbac.authorization.k8s.io", &["ClusterRole", "ClusterRoleBinding"]),
    Kinds::namespaced("rbac.authorization.k8s.io", &["Role", "RoleBinding"]),
    Kinds::global("resource.k8s.io", &["DeviceClass", "ResourceSlice"]),
    Kinds::namespaced("resource.k8s.io", &["ResourceClaim", "ResourceClaimTemplate"]),
    Kinds { version: "v1alpha3", ..Kinds::global("resource.k8s.io", &["DeviceTaintRule"]) },
    Kinds { version: "v1beta1", ..Kinds::namespaced("scheduling.volcano.sh", &["PodGroup"]) },
    Kinds::global("storage.k8s.io", &["StorageClass", "CSINode", "CSIDriver", "VolumeAttachment"]),
    Kinds::namespaced("storage.k8s.io", &["CSIStorageCapacity"]),
];

#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    /// Where namespaced objects are looked for, and put unless they say otherwise.
    pub namespace: String,
}

/// Builds the requests for one kind in one namespace.
struct Endpoint {
    api_version: String,
    request: Request,
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

pub fn has_taint(node: &Value, key: &str) -> bool {
    node["spec"]["taints"].as_array().into_iter().flatten().any(|taint| taint["key"] == key)
}

pub fn is_running(pod: &Value) -> bool {
    pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null()
}

/// The status that Bellows keeps in its ConfigMap, in the cluster's namespace.
pub async fn status_of(cluster: &Cluster) -> Result<Value> {
    let object = cluster.get("ConfigMap", "cluster-autoscaler-status").await?;
    Ok(serde_saphyr::from_str(object["data"]["status"].as_str().context("there is no status yet")?)?)
}

impl Cluster {
    pub async fn connect(kubeconfig: &Path, namespace: &str) -> Result<Self> {
        let mut config =
            Config::from_custom_kubeconfig(Kubeconfig::read_from(kubeconfig)?, &KubeConfigOptions::default()).await?;
        // A retry here would hide from Bellows what the server said through the proxy.
        config.default_retry = false;
        Ok(Self { client: Client::try_from(config)?, namespace: namespace.into() })
    }

    pub fn within(&self, namespace: &str) -> Self {
        Self { client: self.client.clone(), namespace: namespace.into() }
    }

    fn endpoint(&self, kind: &str) -> Result<Endpoint> {
        let kinds =
            KINDS.iter().find(|kinds| kinds.names.contains(&kind)).with_context(|| format!("unknown kind {kind}"))?;
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(kinds.group, kinds.version, kind));
        Ok(Endpoint {
            request: Request::new(DynamicObject::url_path(&resource, kinds.is_namespaced.then_some(&self.namespace))),
            api_version: resource.api_version,
        })
    }

    async fn send(&self, request: http::Request<Vec<u8>>) -> Result<Value> {
        let call = format!("{} {}", request.method(), request.uri());
        self.client.request(request).await.context(call)
    }

    /// `apiVersion` may be left out.
    pub async fn create(&self, mut object: Value) -> Result<Value> {
        let here = self.within(object["metadata"]["namespace"].as_str().unwrap_or(&self.namespace));
        let Endpoint { api_version, request } = here.endpoint(object["kind"].as_str().unwrap_or_default())?;
        object["apiVersion"] = api_version.into();
        self.send(request.create(&PostParams::default(), object.to_string().into())?).await
    }

    pub async fn get(&self, kind: &str, name: &str) -> Result<Value> {
        self.send(self.endpoint(kind)?.request.get(name, &Default::default())?).await
    }

    pub async fn list(&self, kind: &str, labels: &str) -> Result<Vec<Value>> {
        let mut list = self.send(self.endpoint(kind)?.request.list(&ListParams::default().labels(labels))?).await?;
        Ok(serde_json::from_value(list["items"].take())?)
    }

    /// A JSON merge patch. `name` may end in a subresource, as in `web/status`.
    pub async fn patch(&self, kind: &str, name: &str, patch: Value) -> Result<Value> {
        let request = self.endpoint(kind)?.request;
        let params = PatchParams::default();
        let patch = Patch::Merge(patch);
        self.send(match name.split_once('/') {
            Some((name, subresource)) => request.patch_subresource(subresource, name, &params, &patch)?,
            None => request.patch(name, &params, &patch)?,
        })
        .await
    }

    pub async fn delete(&self, kind: &str, name: &str, grace_seconds: u32) -> Result<()> {
        let params = DeleteParams::background().grace_period(grace_seconds);
        self.send(self.endpoint(kind)?.request.delete(name, &params)?).await?;
        Ok(())
    }

    pub async fn delete_all(&self, kind: &str, labels: &str) -> Result<()> {
        let params = DeleteParams::background().grace_period(0);
        let which = ListParams::default().labels(labels);
        self.send(self.endpoint(kind)?.request.delete_collection(&params, &which)?).await?;
        Ok(())
    }

    pub async fn scale(&self, kind: &str, name: &str, replicas: u32) -> Result<()> {
        self.patch(kind, name, serde_json::json!({"spec": {"replicas": replicas}})).await?;
        Ok(())
    }
}

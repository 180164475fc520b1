use super::node_edit::field;
use super::requests::{Built, CALL_TIMEOUT, Pages, send};
use super::{ApiError, ClusterApi, Event, Eviction, Lease, ListScope, NodeEdit};
use async_trait::async_trait;
use bellows_model::{Kind, Object, ObjectKey, Pod, Timestamp};
use kube::Client;
use kube::api::{DeleteParams, GetParams, PostParams, Preconditions};
use kube::core::Request;
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// How often an update is tried again after someone else changed the object first.
const CONFLICT_RETRIES: usize = 8;

/// [`ClusterApi`] on a real API server. It gets and updates, never patches, as upstream's role allows.
#[derive(Clone)]
pub struct KubeApi(pub Client);

impl KubeApi {
    async fn call(&self, action: &str, request: Built) -> Result<String, ApiError> {
        send(&self.0, action, request, CALL_TIMEOUT).await
    }

    async fn get(&self, kind: Kind, key: &ObjectKey) -> Result<Option<Value>, ApiError> {
        self.fetch(
            &format!("get {kind:?} {key}"),
            ListScope::one(kind, key).request().get(&key.name, &GetParams::default()),
        )
        .await
    }

    async fn fetch(&self, action: &str, request: Built) -> Result<Option<Value>, ApiError> {
        match self.call(action, request).await {
            Ok(text) => serde_json::from_str(&text).map_err(|_| ApiError::other(action, "the answer is not JSON")),
            Err(error) if error.status == Some(404) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Writes what `change` makes of an object, or of its absence, unless that is no change.
    async fn update(
        &self,
        kind: Kind,
        key: &ObjectKey,
        change: impl Fn(Option<Value>) -> Option<Value>,
    ) -> Result<(), ApiError> {
        let (request, params) = (ListScope::one(kind, key).request(), PostParams::default());
        let mut retries = 0;
        loop {
            let current = self.get(kind, key).await?;
            let Some(wanted) = change(current.clone()).filter(|it| Some(it) != current.as_ref()) else { return Ok(()) };
            let body = wanted.to_string().into_bytes();
            let (verb, built) = match current {
                Some(_) => ("update", request.replace(&key.name, &params, body)),
                None => ("create", request.create(&params, body)),
            };
            match self.call(&format!("{verb} {kind:?} {key}"), built).await {
                Err(error) if error.status == Some(409) && retries < CONFLICT_RETRIES => retries += 1,
                outcome => return outcome.map(drop),
            }
        }
    }
}

/// 409 is how the server says that a uid precondition failed: the object meant is gone.
fn is_gone(error: &ApiError) -> bool {
    error.status == Some(404) || (error.status == Some(409) && error.cause.contains("UID"))
}

#[async_trait]
impl ClusterApi for KubeApi {
    async fn list(&self, scope: &ListScope) -> Result<Vec<Object>, ApiError> {
        let mut pages = Pages::new(&self.0, scope);
        let mut objects = Vec::new();
        while let Some(page) = pages.next().await? {
            for decoded in page.items()?.map(|json| bellows_decode::decode(scope.kind, json)) {
                objects.extend(decoded.map_err(|error| ApiError::other(&scope.action("list"), error))?);
            }
        }
        Ok(objects)
    }

    async fn edit_node(&self, name: &str, uid: &str, edit: NodeEdit) -> Result<(), ApiError> {
        let change = |node: Option<Value>| {
            let mut node = node.filter(|node| node["metadata"]["uid"] == uid)?;
            edit.apply(&mut node);
            Some(node)
        };
        self.update(Kind::Node, &ObjectKey::global(name), change).await
    }

    async fn evict(&self, pod: &Pod, grace_seconds: u32) -> Result<Eviction, ApiError> {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.key.name, "namespace": pod.key.namespace},
            // A StatefulSet's next pod has the same name.
            "deleteOptions": {"gracePeriodSeconds": grace_seconds, "preconditions": {"uid": pod.uid}},
        });
        let request = ListScope::one(Kind::Pod, &pod.key).request();
        let built =
            request.create_subresource("eviction", &pod.key.name, &PostParams::default(), eviction.to_string().into());
        match self.call(&format!("evict pod {}", pod.key), built).await {
            Err(error) if error.status == Some(429) => Ok(Eviction::Refused(error.cause)),
            Err(error) if !is_gone(&error) => Err(error),
            _ => Ok(Eviction::Granted),
        }
    }

    async fn delete(&self, kind: Kind, key: &ObjectKey, uid: &str) -> Result<(), ApiError> {
        let params =
            DeleteParams::default().preconditions(Preconditions { uid: Some(uid.into()), resource_version: None });
        match self
            .call(&format!("delete {kind:?} {key}"), ListScope::one(kind, key).request().delete(&key.name, &params))
            .await
        {
            Err(error) if !is_gone(&error) => Err(error),
            _ => Ok(()),
        }
    }

    async fn read_config(&self, config_map: &ObjectKey) -> Result<BTreeMap<String, String>, ApiError> {
        let object = self.get(Kind::ConfigMap, config_map).await?.unwrap_or_default();
        Ok(serde_json::from_value(object["data"].clone()).unwrap_or_default())
    }

    async fn write_config(
        &self,
        config_map: &ObjectKey,
        values: &[(&str, &str)],
        at: Timestamp,
    ) -> Result<(), ApiError> {
        let change = |current: Option<Value>| {
            let metadata = json!({"name": config_map.name, "namespace": config_map.namespace});
            let mut object = current.unwrap_or(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}));
            values.iter().for_each(|(key, value)| *field(field(&mut object, "data"), key) = json!(value));
            let annotations = field(field(&mut object, "metadata"), "annotations");
            *field(annotations, "cluster-autoscaler.kubernetes.io/last-updated") =
                bellows_model::text::go_time(at).into();
            Some(object)
        };
        self.update(Kind::ConfigMap, config_map, change).await
    }

    async fn post_event(&self, event: &Event, at: Timestamp) -> Result<(), ApiError> {
        let request = Request::new(format!("/api/v1/namespaces/{}/events", event.namespace()));
        self.call("create events", request.create(&PostParams::default(), event.to_json(at).to_string().into()))
            .await
            .map(drop)
    }

    async fn read_lease(&self, key: &ObjectKey) -> Result<Option<Lease>, ApiError> {
        let found = self.fetch(&format!("get Lease {key}"), leases(key).get(&key.name, &GetParams::default())).await?;
        Ok(found.as_ref().map(Lease::from_json))
    }

    async fn write_lease(&self, key: &ObjectKey, lease: &Lease) -> Result<(), ApiError> {
        let (params, body) = (PostParams::default(), lease.to_json(key).to_string().into());
        let (verb, request) = if lease.version.is_empty() {
            ("create", leases(key).create(&params, body))
        } else {
            ("update", leases(key).replace(&key.name, &params, body))
        };
        self.call(&format!("{verb} Lease {key}"), request).await.map(drop)
    }
}

fn leases(key: &ObjectKey) -> Request {
    Request::new(format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", key.namespace))
}

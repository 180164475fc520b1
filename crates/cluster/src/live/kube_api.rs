use super::node_edit::field;
use super::requests::{Built, CALL_TIMEOUT, Pages, send};
use super::{ApiError, ClusterApi, Eviction, NodeEdit, Scope};
use async_trait::async_trait;
use bellows_model::{Kind, Object, ObjectKey, Pod};
use kube::Client;
use kube::api::{DeleteParams, GetParams, PostParams, Preconditions};
use serde_json::{Value, json};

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
        let action = format!("get {kind:?} {key}");
        match self.call(&action, Scope::one(kind, key).request().get(&key.name, &GetParams::default())).await {
            Ok(text) => serde_json::from_str(&text).map_err(|_| ApiError::other(&action, "the answer is not JSON")),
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
        let (request, params) = (Scope::one(kind, key).request(), PostParams::default());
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
    async fn list(&self, scope: &Scope) -> Result<Vec<Object>, ApiError> {
        let mut pages = Pages::new(&self.0, scope);
        let mut objects = Vec::new();
        while let Some(page) = pages.next(|json| crate::decode(scope.kind, json)).await? {
            for decoded in page {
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
        let request = Scope::one(Kind::Pod, &pod.key).request();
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
            .call(&format!("delete {kind:?} {key}"), Scope::one(kind, key).request().delete(&key.name, &params))
            .await
        {
            Err(error) if !is_gone(&error) => Err(error),
            _ => Ok(()),
        }
    }

    async fn read_config_value(&self, config_map: &ObjectKey, key: &str) -> Result<Option<String>, ApiError> {
        let object = self.get(Kind::ConfigMap, config_map).await?;
        Ok(object.and_then(|object| Some(object["data"][key].as_str()?.to_owned())))
    }

    async fn write_config_value(&self, config_map: &ObjectKey, key: &str, value: &str) -> Result<(), ApiError> {
        let change = |current: Option<Value>| {
            let metadata = json!({"name": config_map.name, "namespace": config_map.namespace});
            let mut object = current.unwrap_or(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}));
            *field(field(&mut object, "data"), key) = value.into();
            Some(object)
        };
        self.update(Kind::ConfigMap, config_map, change).await
    }
}

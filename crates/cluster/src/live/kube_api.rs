//! [`ClusterApi`] on a real API server.

use super::list::Pages;
use super::node_edit::{field, has_taint};
use super::requests::{BuiltRequest, CALL_TIMEOUT, Failure, FailureKind, retry_read, send};
use super::{
    ApiError, ClusterApi, Event, EventSeries, Eviction, Lease, ListScope, NodeEdit, PodRelease, StatusWrite,
    WatchEvent, changes, status, surge,
};
use async_trait::async_trait;
use bellows_model::text::go_time;
use bellows_model::{Kind, Object, ObjectKey, Pod, StatusUpdate, Timestamp, keys};
use k8s_openapi::api::coordination::v1 as coordination;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::policy::v1 as policy;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{self as meta, ObjectMeta};
use kube::api::{DeleteParams, GetParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::Request;
use kube::{Client, Resource};
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

/// How often an update is tried again after a conflict. Kubelets and controllers update Nodes too, so a few
/// conflicts in a row are normal. Each try reads the object afresh, so none needs a delay.
const CONFLICT_RETRIES: usize = 8;

/// Upstream's annotation on the status ConfigMap.
const LAST_UPDATED: &str = "cluster-autoscaler.kubernetes.io/last-updated";

/// It gets and updates objects, since upstream's RBAC role allows a patch only of Events. A surge also patches pods.
///
/// Gets and lists are retried for a few seconds after a 429, a 5xx or a broken connection. Requests about the Lease
/// are not, since the leader election has its own period and deadline. A write is repeated only after a conflict.
#[derive(Clone)]
pub struct KubeApi(pub Client);

impl KubeApi {
    pub(super) async fn send_once(&self, action: &str, request: BuiltRequest) -> Result<String, Failure> {
        send(&self.0, action, request, CALL_TIMEOUT).await
    }

    /// `None` if the object does not exist.
    async fn get(&self, kind: Kind, key: &ObjectKey) -> Result<Option<Value>, ApiError> {
        let action = format!("get {kind:?} {key}");
        let collection = ListScope::one(kind, key).collection();
        let response = retry_read(|| self.send_once(&action, collection.get(&key.name, &GetParams::default()))).await;
        parse_object(&action, key, response)
    }

    async fn create_event(&self, event: &Event, series: EventSeries, at: Timestamp) -> Result<(), ApiError> {
        let action = "create events";
        let body = encode(action, &event.to_api_object(series, at))?;
        self.send_once(action, events(event.namespace()).create(&PostParams::default(), body)).await?;
        Ok(())
    }

    /// Gets an object and writes back what `change` makes of it. `change` is given `None` if the object does not
    /// exist. Nothing is written if it returns `None` or an unchanged object.
    async fn update(
        &self,
        kind: Kind,
        key: &ObjectKey,
        change: impl Fn(Option<Value>) -> Option<Value>,
    ) -> Result<(), ApiError> {
        let collection = ListScope::one(kind, key).collection();
        let params = PostParams::default();
        let mut conflicts = 0;
        loop {
            let current = self.get(kind, key).await?;
            let Some(wanted) = change(current.clone()) else { return Ok(()) };
            if current.as_ref() == Some(&wanted) {
                return Ok(());
            }
            let body = wanted.to_string().into_bytes();
            let response = if current.is_some() {
                self.send_once(&format!("update {kind:?} {key}"), collection.replace(&key.name, &params, body)).await
            } else {
                self.send_once(&format!("create {kind:?} {key}"), collection.create(&params, body)).await
            };
            match response {
                Ok(_) => return Ok(()),
                Err(failure) if failure.error.status == Some(409) && conflicts < CONFLICT_RETRIES => conflicts += 1,
                Err(failure) => return Err(failure.error),
            }
        }
    }
}

/// The object in the response to a get. Only the API server's own word makes it `None`: an answer that is not
/// understood is an error, since callers act on an object's absence.
fn parse_object(action: &str, key: &ObjectKey, response: Result<String, Failure>) -> Result<Option<Value>, ApiError> {
    let text = match response {
        Ok(text) => text,
        Err(failure) if failure.kind == FailureKind::NotFound => return Ok(None),
        Err(failure) => return Err(failure.error),
    };
    match serde_json::from_str::<Value>(&text) {
        Ok(object) if object["metadata"]["name"] == key.name.as_str() => Ok(Some(object)),
        Ok(_) => Err(ApiError::without_status(action, "the answer is not the object asked for")),
        Err(_) => Err(ApiError::without_status(action, "the answer is not JSON")),
    }
}

/// Whether a request with a UID precondition failed because that object no longer exists. If another object has
/// taken its name, the server answers 409.
fn is_gone(failure: &Failure) -> bool {
    failure.kind == FailureKind::NotFound || (failure.error.status == Some(409) && failure.error.cause.contains("UID"))
}

fn encode(action: &str, object: &impl Serialize) -> Result<Vec<u8>, ApiError> {
    serde_json::to_vec(object).map_err(|error| ApiError::without_status(action, error))
}

fn metadata(key: &ObjectKey) -> ObjectMeta {
    ObjectMeta { name: Some(key.name.to_string()), namespace: Some(key.namespace.to_string()), ..ObjectMeta::default() }
}

fn events(namespace: &str) -> Request {
    Request::new(core::Event::url_path(&(), Some(namespace)))
}

fn leases(namespace: &str) -> Request {
    Request::new(coordination::Lease::url_path(&(), Some(namespace)))
}

#[async_trait]
impl ClusterApi for KubeApi {
    async fn list(&self, scope: &ListScope) -> Result<Vec<Object>, ApiError> {
        let mut pages = Pages::new(&self.0, scope);
        let mut objects = Vec::new();
        while let Some(page) = pages.next().await? {
            for json in page.items()? {
                let decoded = bellows_decode::decode(scope.kind, json);
                objects.extend(decoded.map_err(|error| ApiError::without_status(&scope.action("list"), error))?);
            }
        }
        Ok(objects)
    }

    async fn changes_since(&self, kind: Kind, version: &str) -> Result<Vec<WatchEvent>, ApiError> {
        changes::changes_since(&self.0, kind, version).await
    }

    async fn edit_node(&self, name: &str, uid: &str, edit: NodeEdit) -> Result<(), ApiError> {
        let is_out_of_service = AtomicBool::new(false);
        let change = |node: Option<Value>| {
            let mut node = node.filter(|node| node["metadata"]["uid"] == uid);
            if let Some(node) = &mut node {
                edit.apply(node);
            }
            let is_tainted = node.as_ref().is_some_and(|node| has_taint(node, keys::OUT_OF_SERVICE_TAINT));
            is_out_of_service.store(is_tainted, Ordering::Relaxed);
            node
        };
        self.update(Kind::Node, &ObjectKey::global(name), change).await?;
        if matches!(edit, NodeEdit::MarkOutOfService { .. }) && !is_out_of_service.into_inner() {
            return Err(ApiError::without_status(&format!("update Node {name}"), "it is Ready, or has been deleted"));
        }
        Ok(())
    }

    async fn evict(&self, pod: &Pod, grace_seconds: u32) -> Result<Eviction, ApiError> {
        let action = format!("evict pod {}", pod.key);
        let eviction = policy::Eviction {
            metadata: metadata(&pod.key),
            delete_options: Some(meta::DeleteOptions {
                grace_period_seconds: Some(grace_seconds.into()),
                // A StatefulSet's replacement pod has the same name, and must not be evicted in its place.
                preconditions: Some(meta::Preconditions { uid: Some(pod.uid.to_string()), resource_version: None }),
                ..meta::DeleteOptions::default()
            }),
        };
        let body = encode(&action, &eviction)?;
        let pods = ListScope::one(Kind::Pod, &pod.key).collection();
        let request = pods.create_subresource("eviction", &pod.key.name, &PostParams::default(), body);
        match self.send_once(&action, request).await {
            Ok(_) => Ok(Eviction::Granted),
            Err(failure) if is_gone(&failure) => Ok(Eviction::Granted),
            Err(failure) if failure.error.status == Some(429) => Ok(Eviction::Refused(failure.error.cause)),
            Err(failure) => Err(failure.error),
        }
    }

    async fn release_pod(&self, pod: &Pod) -> Result<PodRelease, ApiError> {
        surge::release(self, pod).await
    }

    async fn restore_pod(&self, pod: &Pod) -> Result<(), ApiError> {
        surge::restore(self, pod).await
    }

    async fn delete(&self, kind: Kind, key: &ObjectKey, uid: &str) -> Result<(), ApiError> {
        let preconditions = Preconditions { uid: Some(uid.into()), resource_version: None };
        let params = DeleteParams::default().preconditions(preconditions);
        let request = ListScope::one(kind, key).collection().delete(&key.name, &params);
        match self.send_once(&format!("delete {kind:?} {key}"), request).await {
            Ok(_) => Ok(()),
            Err(failure) if is_gone(&failure) => Ok(()),
            Err(failure) => Err(failure.error),
        }
    }

    async fn write_status(&self, update: &StatusUpdate) -> Result<StatusWrite, ApiError> {
        status::write(self, update).await
    }

    async fn read_config(&self, config_map: &ObjectKey) -> Result<BTreeMap<String, String>, ApiError> {
        let Some(object) = self.get(Kind::ConfigMap, config_map).await? else { return Ok(BTreeMap::new()) };
        match serde_json::from_value::<core::ConfigMap>(object) {
            Ok(parsed) => Ok(parsed.data.unwrap_or_default()),
            Err(_) => {
                Err(ApiError::without_status(&format!("get ConfigMap {config_map}"), "the answer is not a ConfigMap"))
            }
        }
    }

    async fn write_config(
        &self,
        config_map: &ObjectKey,
        values: &[(&str, &str)],
        at: Timestamp,
    ) -> Result<(), ApiError> {
        let empty = core::ConfigMap { metadata: metadata(config_map), ..core::ConfigMap::default() };
        let empty = serde_json::to_value(empty)
            .map_err(|error| ApiError::without_status(&format!("create ConfigMap {config_map}"), error))?;
        let change = |current: Option<Value>| {
            let mut object = current.unwrap_or_else(|| empty.clone());
            for &(key, value) in values {
                *field(field(&mut object, "data"), key) = value.into();
            }
            let annotations = field(field(&mut object, "metadata"), "annotations");
            *field(annotations, LAST_UPDATED) = go_time(at).into();
            Some(object)
        };
        self.update(Kind::ConfigMap, config_map, change).await
    }

    async fn post_event(&self, event: &Event, at: Timestamp) -> Result<(), ApiError> {
        self.create_event(event, EventSeries::starting(at), at).await
    }

    async fn repeat_event(&self, event: &Event, series: EventSeries, at: Timestamp) -> Result<(), ApiError> {
        let patch = Patch::Merge(json!({"count": series.count, "lastTimestamp": meta::Time(at)}));
        let request = events(event.namespace()).patch(&event.name(series), &PatchParams::default(), &patch);
        match self.send_once("patch events", request).await {
            Ok(_) => Ok(()),
            // It has expired, or the request that should have created it was lost.
            Err(failure) if failure.kind == FailureKind::NotFound => self.create_event(event, series, at).await,
            // A role may allow Events to be created and not patched.
            Err(failure) if failure.error.status == Some(403) => self.post_event(event, at).await,
            Err(failure) => Err(failure.error),
        }
    }

    async fn read_lease(&self, key: &ObjectKey) -> Result<Option<Lease>, ApiError> {
        let action = format!("get Lease {key}");
        let response = self.send_once(&action, leases(&key.namespace).get(&key.name, &GetParams::default())).await;
        let Some(object) = parse_object(&action, key, response)? else { return Ok(None) };
        let lease = Lease::from_json(object).map_err(|error| ApiError::without_status(&action, error))?;
        Ok(Some(lease))
    }

    async fn write_lease(&self, key: &ObjectKey, lease: &Lease) -> Result<(), ApiError> {
        let is_new = lease.version.is_empty();
        let action = format!("{} Lease {key}", if is_new { "create" } else { "update" });
        let object = lease.to_json(key).map_err(|error| ApiError::without_status(&action, error))?;
        let body = encode(&action, &object)?;
        let params = PostParams::default();
        let leases = leases(&key.namespace);
        let request = if is_new { leases.create(&params, body) } else { leases.replace(&key.name, &params, body) };
        self.send_once(&action, request).await?;
        Ok(())
    }
}

#[cfg(test)]
mod tests;

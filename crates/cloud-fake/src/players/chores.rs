//! Collects a tick's writes, holds each back for its delay, and sends them.

use crate::machines::OWN_LABEL;
use futures::StreamExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::Request;
use kube::{Client, Resource};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// Long enough for a write to show in the watches, after which it is no longer asked for.
const RETRY: Duration = Duration::from_secs(2);
const DEADLINE: Duration = Duration::from_secs(10);
const PARALLELISM: usize = 16;

pub(super) struct Write(Result<http::Request<Vec<u8>>, String>);

fn request<K: Resource<DynamicType = ()>>(namespace: Option<&str>) -> Request {
    Request::new(K::url_path(&(), namespace))
}

impl Write {
    /// Creates an object, marked as the fake cloud's own, from all of it but its type.
    pub fn create<K: Resource<DynamicType = ()>>(mut object: Value) -> Self {
        object["apiVersion"] = json!(K::api_version(&()));
        object["kind"] = json!(K::kind(&()));
        object["metadata"]["labels"][OWN_LABEL] = json!("true");
        let request = request::<K>(object["metadata"]["namespace"].as_str());
        Self::built(request.create(&PostParams::default(), object.to_string().into()))
    }

    pub fn merge<K: Resource<DynamicType = ()>>(meta: &ObjectMeta, patch: Value) -> Self {
        let (request, name) = (request::<K>(meta.namespace.as_deref()), meta.name.as_deref().unwrap_or_default());
        Self::built(request.patch(name, &PatchParams::default(), &Patch::Merge(patch)))
    }

    pub fn status<K: Resource<DynamicType = ()>>(meta: &ObjectMeta, status: Value) -> Self {
        let (request, name) = (request::<K>(meta.namespace.as_deref()), meta.name.as_deref().unwrap_or_default());
        let patch = Patch::Strategic(json!({"metadata": {"uid": meta.uid}, "status": status}));
        Self::built(request.patch_subresource("status", name, &PatchParams::default(), &patch))
    }

    pub fn delete<K: Resource<DynamicType = ()>>(meta: &ObjectMeta) -> Self {
        let params = DeleteParams::default()
            .grace_period(0)
            .preconditions(Preconditions { uid: meta.uid.clone(), resource_version: None });
        Self::built(request::<K>(meta.namespace.as_deref()).delete(meta.name.as_deref().unwrap_or_default(), &params))
    }

    fn built(request: Result<http::Request<Vec<u8>>, kube::core::request::Error>) -> Self {
        Self(request.map_err(|error| error.to_string()))
    }

    /// Finding it done already, or its object gone, counts as success.
    async fn send(self, client: &Client) -> Result<(), String> {
        match tokio::time::timeout(DEADLINE, client.request_text(self.0?)).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(kube::Error::Api(status))) if matches!(status.code, 404 | 409) => Ok(()),
            Ok(Err(kube::Error::Api(status))) => Err(status.message),
            Ok(Err(error)) => Err(error.to_string()),
            Err(_) => Err("no answer".into()),
        }
    }
}

pub(super) fn meta(namespace: Option<&str>, name: &str) -> ObjectMeta {
    ObjectMeta { namespace: namespace.map(Into::into), name: Some(name.into()), ..ObjectMeta::default() }
}

struct Chore {
    key: String,
    writes: Vec<Write>,
    then: Box<dyn FnOnce() + Send>,
}

pub(super) struct Chores {
    client: Client,
    /// When each chore that was asked for in the last tick is due.
    due: HashMap<String, Instant>,
    asked: HashMap<String, Instant>,
    ready: Vec<Chore>,
}

impl Chores {
    pub fn new(client: Client) -> Self {
        Self { client, due: HashMap::new(), asked: HashMap::new(), ready: Vec::new() }
    }

    /// Makes the writes, in order, once they have been asked for in every tick for `delay`.
    pub fn after(&mut self, delay: Duration, key: String, writes: impl FnOnce() -> Vec<Write>) {
        self.schedule(delay, RETRY, key, writes, || {});
    }

    pub fn now(&mut self, key: String, writes: impl FnOnce() -> Vec<Write>) {
        self.after(Duration::ZERO, key, writes);
    }

    pub fn now_and_then(
        &mut self,
        key: String,
        writes: impl FnOnce() -> Vec<Write>,
        then: impl FnOnce() + Send + 'static,
    ) {
        self.schedule(Duration::ZERO, RETRY, key, writes, then);
    }

    pub fn every(&mut self, period: Duration, key: String, writes: impl FnOnce() -> Vec<Write>) {
        self.schedule(Duration::ZERO, period, key, writes, || {});
    }

    fn schedule(
        &mut self,
        delay: Duration,
        repeat: Duration,
        key: String,
        writes: impl FnOnce() -> Vec<Write>,
        then: impl FnOnce() + Send + 'static,
    ) {
        let now = Instant::now();
        let mut due = self.asked.get(&key).or(self.due.get(&key)).copied().unwrap_or(now + delay);
        if due <= now {
            self.ready.push(Chore { key: key.clone(), writes: writes(), then: Box::new(then) });
            due = now + repeat;
        }
        self.asked.insert(key, due);
    }

    pub async fn run(&mut self) {
        self.due = std::mem::take(&mut self.asked);
        let client = &self.client;
        let perform = |chore: Chore| async move {
            for write in chore.writes {
                if let Err(error) = write.send(client).await {
                    return tracing::warn!(chore = ?chore.key, ?error, "the fake cloud could not write");
                }
            }
            (chore.then)();
        };
        futures::stream::iter(self.ready.drain(..)).for_each_concurrent(PARALLELISM, perform).await;
    }
}

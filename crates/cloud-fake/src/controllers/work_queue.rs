//! Collects a tick's writes to the API server, holds each back for its delay, and sends them.

use crate::instances::OWN_LABEL;
use futures::StreamExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::{ApiResource, DynamicObject, Request};
use kube::{Client, Resource};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// A task that is still queued after this long runs again. By then the watches should show its first run.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// A tick waits for its writes, so one that hangs must not stop the heartbeats for a node lease's 40 seconds.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// Keeps a large scale-up from flooding the API server that the autoscaler under test also uses.
const MAX_CONCURRENT_TASKS: usize = 16;

/// A request to the API server, or why it could not be built.
pub(super) struct Write(Result<http::Request<Vec<u8>>, String>);

fn request<K: Resource<DynamicType = ()>>(namespace: Option<&str>) -> Request {
    Request::new(K::url_path(&(), namespace))
}

impl Write {
    /// Creates `object`, after adding its `apiVersion`, its `kind` and the fake cloud's label.
    pub fn create<K: Resource<DynamicType = ()>>(object: Value) -> Self {
        Self::create_dynamic(&ApiResource::erase::<K>(&()), object)
    }

    /// The same, for a kind that is newer than the types of `k8s-openapi`.
    pub fn create_dynamic(kind: &ApiResource, mut object: Value) -> Self {
        object["apiVersion"] = json!(kind.api_version);
        object["kind"] = json!(kind.kind);
        object["metadata"]["labels"][OWN_LABEL] = json!("true");
        let request = Request::new(DynamicObject::url_path(kind, object["metadata"]["namespace"].as_str()));
        Self::built(request.create(&PostParams::default(), object.to_string().into()))
    }

    pub fn merge<K: Resource<DynamicType = ()>>(meta: &ObjectMeta, patch: Value) -> Self {
        let request = request::<K>(meta.namespace.as_deref());
        let name = meta.name.as_deref().unwrap_or_default();
        Self::built(request.patch(name, &PatchParams::default(), &Patch::Merge(patch)))
    }

    pub fn status<K: Resource<DynamicType = ()>>(meta: &ObjectMeta, status: Value) -> Self {
        let request = request::<K>(meta.namespace.as_deref());
        let name = meta.name.as_deref().unwrap_or_default();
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

    /// Not Found and Conflict count as success: the object is gone or the write was made, or else the next tick retries.
    async fn send(self, client: &Client) -> Result<(), String> {
        match tokio::time::timeout(WRITE_TIMEOUT, client.request_text(self.0?)).await {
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

/// Writes that are sent in order. `on_success` runs if all of them succeed.
struct Task {
    key: String,
    writes: Vec<Write>,
    on_success: Box<dyn FnOnce() + Send>,
}

/// A task is identified by its key, and has to be queued again in every tick. One that is not is forgotten, so its
/// delay starts again.
pub(super) struct WorkQueue {
    client: Client,
    /// When each task that was queued in the last tick is due.
    last_tick: HashMap<String, Instant>,
    /// The same for this tick.
    this_tick: HashMap<String, Instant>,
    /// The tasks that the next flush runs.
    ready: Vec<Task>,
}

impl WorkQueue {
    pub fn new(client: Client) -> Self {
        Self { client, last_tick: HashMap::new(), this_tick: HashMap::new(), ready: Vec::new() }
    }

    /// Sends the writes once `key` has been queued in every tick for `delay`.
    pub fn after(&mut self, delay: Duration, key: String, writes: impl FnOnce() -> Vec<Write>) {
        self.schedule(delay, RETRY_INTERVAL, key, writes, || {});
    }

    pub fn now(&mut self, key: String, writes: impl FnOnce() -> Vec<Write>) {
        self.after(Duration::ZERO, key, writes);
    }

    pub fn now_and_then(
        &mut self,
        key: String,
        writes: impl FnOnce() -> Vec<Write>,
        on_success: impl FnOnce() + Send + 'static,
    ) {
        self.schedule(Duration::ZERO, RETRY_INTERVAL, key, writes, on_success);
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
        on_success: impl FnOnce() + Send + 'static,
    ) {
        let now = Instant::now();
        let mut due = self.this_tick.get(&key).or(self.last_tick.get(&key)).copied().unwrap_or(now + delay);
        if due <= now {
            self.ready.push(Task { key: key.clone(), writes: writes(), on_success: Box::new(on_success) });
            due = now + repeat;
        }
        self.this_tick.insert(key, due);
    }

    /// Ends the tick, and runs the tasks that are due.
    pub async fn flush(&mut self) {
        self.last_tick = std::mem::take(&mut self.this_tick);
        let client = &self.client;
        let perform = |task: Task| async move {
            for write in task.writes {
                if let Err(error) = write.send(client).await {
                    tracing::warn!(task = ?task.key, ?error, "the fake cloud could not write");
                    return;
                }
            }
            (task.on_success)();
        };
        futures::stream::iter(self.ready.drain(..)).for_each_concurrent(MAX_CONCURRENT_TASKS, perform).await;
    }
}

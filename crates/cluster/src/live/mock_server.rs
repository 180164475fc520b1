//! An in-process API server for tests, which gives scripted replies in order and records the requests.

use super::WatchEvent;
use futures::{StreamExt, stream};
use http_body_util::{BodyStream, StreamBody};
use kube::Client;
use kube::client::Body;
use serde_json::{Value, json};
use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::{Instant, sleep};

#[derive(Default)]
pub struct Reply {
    /// `None` breaks the connection.
    status: Option<u16>,
    retry_after: Option<u32>,
    body: String,
    delay: Duration,
    never_ends: bool,
}

impl Reply {
    pub fn ok(body: impl ToString) -> Self {
        Self::plain(200, body)
    }

    pub fn plain(status: u16, body: impl ToString) -> Self {
        Self { status: Some(status), body: body.to_string(), ..Self::default() }
    }

    /// An error with the `Status` object that the API server gives.
    pub fn status(code: u16, reason: &str) -> Self {
        Self::plain(code, json!({"kind": "Status", "code": code, "reason": reason, "message": reason}))
    }

    /// A rejection by API Priority and Fairness.
    pub fn throttled(seconds: u32) -> Self {
        Self { retry_after: Some(seconds), ..Self::plain(429, "Too many requests") }
    }

    pub fn broken_connection() -> Self {
        Self::default()
    }

    pub fn list<const N: usize>(version: u64, items: [Value; N]) -> Self {
        Self::ok(json!({"metadata": {"resourceVersion": version.to_string()}, "items": items.to_vec()}))
    }

    pub fn watch<const N: usize>(events: [Value; N]) -> Self {
        Self::ok(events.map(|event| format!("{event}\n")).concat())
    }

    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Keeps the response open after its body.
    pub fn then_silence(self) -> Self {
        Self { never_ends: true, ..self }
    }
}

#[derive(Clone)]
pub struct RecordedRequest {
    pub at: Instant,
    pub method: String,
    pub uri: String,
    pub body: Value,
}

#[derive(Clone)]
pub struct MockServer {
    replies: Arc<Mutex<VecDeque<Reply>>>,
    requests: Arc<Mutex<Vec<RecordedRequest>>>,
}

impl MockServer {
    pub fn new(replies: impl IntoIterator<Item = Reply>) -> Self {
        Self { replies: Arc::new(Mutex::new(replies.into_iter().collect())), requests: Arc::default() }
    }

    pub fn client(&self) -> Client {
        let server = self.clone();
        let answer = move |request: http::Request<Body>| {
            let server = server.clone();
            async move {
                let reply = server.take_reply(request).await;
                sleep(reply.delay).await;
                let status = reply.status.ok_or(io::Error::from(io::ErrorKind::ConnectionReset))?;
                let mut response = http::Response::builder().status(status);
                if let Some(seconds) = reply.retry_after {
                    response = response.header(http::header::RETRY_AFTER, seconds);
                }
                let frames = BodyStream::new(Body::from(reply.body.into_bytes()));
                let frames = if reply.never_ends { frames.chain(stream::pending()).boxed() } else { frames.boxed() };
                response.body(StreamBody::new(frames)).map_err(io::Error::other)
            }
        };
        Client::new(tower::service_fn(answer), "default")
    }

    async fn take_reply(&self, request: http::Request<Body>) -> Reply {
        let (head, body) = request.into_parts();
        let body = serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap_or_default();
        let uri = head.uri.to_string();
        let reply = self.replies.lock().unwrap().pop_front().unwrap_or_else(|| panic!("unexpected request {uri}"));
        let recorded = RecordedRequest { at: Instant::now(), method: head.method.to_string(), uri, body };
        self.requests.lock().unwrap().push(recorded);
        reply
    }

    pub fn requests(&self) -> Vec<RecordedRequest> {
        self.requests.lock().unwrap().clone()
    }

    pub fn assert_finished(&self) {
        assert_eq!(self.replies.lock().unwrap().len(), 0, "some replies were never asked for");
    }
}

pub fn claim(name: &str, version: u64) -> Value {
    json!({"metadata": {"name": name, "namespace": "shop", "resourceVersion": version.to_string()}})
}

pub fn event(event_type: &str, object: Value) -> Value {
    json!({"type": event_type, "object": object})
}

pub fn bookmark(version: u64) -> Value {
    event("BOOKMARK", json!({"metadata": {"resourceVersion": version.to_string()}}))
}

pub fn expired() -> Value {
    event("ERROR", json!({"kind": "Status", "code": 410, "message": "too old resource version"}))
}

pub fn summarize(events: &[WatchEvent]) -> Vec<String> {
    let summarize_one = |event: &WatchEvent| match event {
        WatchEvent::Applied(key, _) => format!("Applied {}", key.name),
        WatchEvent::Deleted(key) => format!("Deleted {}", key.name),
        WatchEvent::Unreadable(key, _) => format!("Unreadable {}", key.name),
        WatchEvent::Listed(keys) => format!("Listed {}", keys.len()),
        WatchEvent::Progress(version) => format!("Progress {version}"),
        WatchEvent::Current => "Current".into(),
        WatchEvent::Failed(_) => "Failed".into(),
    };
    events.iter().map(summarize_one).collect()
}

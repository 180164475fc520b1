//! Tests the clients against a server whose messages are built here by field number. If it used Bellows' own schema,
//! a mistake in that schema would be made on both sides and go unnoticed.
#![cfg(test)]

mod bridge;
mod external;
mod faults;
mod lookups;
mod sizes;
mod tls;
mod turns;

use bellows_cloud_grpc::transport::{Address, serve};
use bellows_model::{GroupOptions, Node, NodeGroup};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tonic::Status;
use tonic::transport::ServerTlsConfig;

const RUNNING: i64 = 1;
const CREATING: i64 = 2;
const DELETING: i64 = 3;

fn varint(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    [bytes, vec![number as u8]].concat()
}

fn int(field: u64, value: i64) -> Vec<u8> {
    [varint(field << 3), varint(value as u64)].concat()
}

fn double(field: u64, value: f64) -> Vec<u8> {
    [varint(field << 3 | 1), value.to_le_bytes().into()].concat()
}

fn text(field: u64, value: impl AsRef<[u8]>) -> Vec<u8> {
    [varint(field << 3 | 2), varint(value.as_ref().len() as u64), value.as_ref().into()].concat()
}

fn message<const N: usize>(field: u64, fields: [Vec<u8>; N]) -> Vec<u8> {
    text(field, fields.concat())
}

fn entry(field: u64, key: &str, value: impl AsRef<[u8]>) -> Vec<u8> {
    message(field, [text(1, key), text(2, value)])
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}

fn defaults() -> GroupOptions {
    let minutes = |count| Some(Duration::from_mins(count));
    GroupOptions {
        utilization_threshold: Some(0.5),
        gpu_utilization_threshold: Some(0.25),
        unneeded_time: minutes(10),
        unready_time: minutes(20),
        max_provision_time: minutes(15),
        ..GroupOptions::default()
    }
}

fn node(name: &str, provider_id: &str) -> Arc<Node> {
    let annotations = [("cluster.autoscaler.nodegroup/name", "web")].into_iter().collect();
    Arc::new(Node {
        name: name.into(),
        provider_id: provider_id.into(),
        labels: [("a", "b")].into_iter().collect(),
        annotations,
        ..Node::default()
    })
}

/// The clock is paused only for the jump, since a paused clock would time out calls that wait for a real socket.
async fn advance_clock(duration: Duration) {
    tokio::time::pause();
    tokio::time::advance(duration).await;
    tokio::time::resume();
}

async fn let_caches_expire() {
    advance_clock(Duration::from_mins(3)).await;
}

#[derive(Clone)]
enum Answer {
    Bytes(Vec<u8>),
    Status(Status),
    Late(Duration, Vec<u8>),
    EmptyAfter(Arc<tokio::sync::Notify>),
    Never,
    /// The handler panics, which resets the call's stream.
    Crash,
}

impl From<Vec<u8>> for Answer {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Bytes(bytes)
    }
}

impl From<Status> for Answer {
    fn from(status: Status) -> Self {
        Self::Status(status)
    }
}

struct Rule {
    method: &'static str,
    /// The rule applies to requests that contain this text.
    about: &'static str,
    answer: Answer,
}

struct Call {
    path: String,
    request: Vec<u8>,
}

#[derive(Default)]
struct Script {
    /// The last rule that applies gives the answer. A method with none is unimplemented.
    rules: Vec<Rule>,
    calls: Vec<Call>,
}

impl Script {
    fn answer_to(&self, method: &str, request: &[u8]) -> Answer {
        let applies =
            |rule: &&Rule| rule.method == method && (rule.about.is_empty() || contains(request, rule.about.as_bytes()));
        self.rules.iter().rfind(applies).map_or(Status::unimplemented("").into(), |rule| rule.answer.clone())
    }
}

fn method_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap()
}

struct Server {
    script: Arc<Mutex<Script>>,
    address: String,
    _folder: tempfile::TempDir,
}

impl Server {
    async fn start(tls: Option<ServerTlsConfig>, answers: impl IntoIterator<Item = (&'static str, Vec<u8>)>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("socket");
        let server = Self { script: Arc::default(), address: format!("unix:{}", socket.display()), _folder: folder };
        for (method, bytes) in answers {
            server.answer(method, bytes);
        }

        let script = server.script.clone();
        let handle = move |path: String, request: prost::bytes::Bytes| {
            let mut script = script.lock().unwrap();
            let answer = script.answer_to(method_of(&path), &request);
            script.calls.push(Call { path, request: request.into() });
            async move {
                match answer {
                    Answer::Bytes(bytes) => Ok(bytes),
                    Answer::Status(status) => Err(status),
                    Answer::EmptyAfter(release) => {
                        release.notified().await;
                        Ok(Vec::new())
                    }
                    Answer::Late(delay, bytes) => {
                        tokio::time::sleep(delay).await;
                        Ok(bytes)
                    }
                    Answer::Never => std::future::pending().await,
                    Answer::Crash => std::panic::resume_unwind(Box::new(())),
                }
            }
        };
        let address = Address::Unix(socket.clone());
        tokio::spawn(async move { serve(&address, tls, handle).await.unwrap() });
        while !socket.exists() {
            tokio::task::yield_now().await;
        }
        server
    }

    /// Sets a method's answer, and returns the previous one.
    fn answer(&self, method: &'static str, answer: impl Into<Answer>) -> Answer {
        self.answer_about(method, "", answer)
    }

    /// The same, for the requests that contain `about`.
    fn answer_about(&self, method: &'static str, about: &'static str, answer: impl Into<Answer>) -> Answer {
        let mut script = self.script.lock().unwrap();
        let previous = script.answer_to(method, about.as_bytes());
        script.rules.push(Rule { method, about, answer: answer.into() });
        previous
    }

    /// `path` is the end of a method's full path.
    fn requests(&self, path: &str) -> Vec<Vec<u8>> {
        let script = self.script.lock().unwrap();
        script.calls.iter().filter(|call| call.path.ends_with(path)).map(|call| call.request.clone()).collect()
    }

    fn methods_called(&self) -> Vec<String> {
        self.script.lock().unwrap().calls.iter().map(|call| method_of(&call.path).into()).collect()
    }
}

//! The clients against a server that speaks in bytes put together here by field number, so that a
//! mistake in Bellows' own schema cannot cancel out.
#![cfg(test)]

mod bridge;
mod external;

use bellows_cloud_grpc::transport::{Address, serve};
use bellows_model::{GroupOptions, Node};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tonic::Status;
use tonic::transport::ServerTlsConfig;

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

/// A method with no answer is unimplemented. `Err(None)` never answers.
type Answer = Result<Vec<u8>, Option<Status>>;

#[derive(Default)]
struct Script {
    answers: HashMap<&'static str, Answer>,
    calls: Vec<(String, Vec<u8>)>,
}

struct Server {
    script: Arc<Mutex<Script>>,
    address: String,
    _folder: tempfile::TempDir,
}

impl Server {
    async fn start(tls: Option<ServerTlsConfig>, answers: impl IntoIterator<Item = (&'static str, Vec<u8>)>) -> Self {
        let (folder, answers) =
            (tempfile::tempdir().unwrap(), answers.into_iter().map(|(method, bytes)| (method, Ok(bytes))));
        let (socket, script) = (
            folder.path().join("socket"),
            Arc::new(Mutex::new(Script { answers: answers.collect(), ..Script::default() })),
        );
        let (address, shared) = (Address::Unix(socket.clone()), script.clone());
        let handle = move |path: String, request: prost::bytes::Bytes| {
            let mut script = shared.lock().unwrap();
            let answer = script
                .answers
                .get(path.rsplit('/').next().unwrap())
                .cloned()
                .unwrap_or(Err(Some(Status::unimplemented(""))));
            script.calls.push((path, request.into()));
            async move {
                match answer {
                    Ok(bytes) => Ok(bytes),
                    Err(Some(status)) => Err(status),
                    Err(None) => std::future::pending().await,
                }
            }
        };
        tokio::spawn(async move { serve(&address, tls, handle).await.unwrap() });
        while !socket.exists() {
            tokio::task::yield_now().await;
        }
        Self { script, address: format!("unix:{}", socket.display()), _folder: folder }
    }

    fn answer(&self, method: &'static str, answer: Answer) {
        self.script.lock().unwrap().answers.insert(method, answer);
    }

    /// `path` is the end of a method's full path.
    fn requests(&self, path: &str) -> Vec<Vec<u8>> {
        self.script
            .lock()
            .unwrap()
            .calls
            .iter()
            .filter(|(called, _)| called.ends_with(path))
            .map(|(_, bytes)| bytes.clone())
            .collect()
    }
}

//! An externalgrpc server that passes calls on to another, and can make that one slow, lagging or wrong.

use crate::intercept::{Hold, Interceptor, Outage, lock};
use crate::{Cluster, name_of};
use anyhow::Result;
use bellows_cloud_grpc::messages::{EXTERNAL_SERVICE, external as wire};
use bellows_cloud_grpc::transport::{self, Address};
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use prost::Message;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};
use tower::ServiceExt;

pub const REFRESH: &str = "Refresh";
pub const TARGET_SIZE: &str = "NodeGroupTargetSize";
pub const INSTANCES: &str = "NodeGroupNodes";
pub const TEMPLATE: &str = "NodeGroupTemplateNodeInfo";
pub const PRICE: &str = "PricingNodePrice";
pub const INCREASE_SIZE: &str = "NodeGroupIncreaseSize";
pub const DELETE_NODES: &str = "NodeGroupDeleteNodes";

/// A gRPC message is sent after a flag for compression and four bytes of length.
const FRAME_HEADER_BYTES: usize = 5;

/// A call that came in. Fields that its method lacks are empty.
#[derive(Clone, Debug, Default)]
pub struct Call {
    pub method: String,
    pub group: String,
    pub delta: i32,
    /// The nodes that it deletes. The fake cloud goes by provider ids, which end in the node's name.
    pub nodes: Vec<String>,
    /// The names that it gives those nodes.
    pub node_names: Vec<String>,
    /// The pods that were bound to those nodes when the call came in, but for those of DaemonSets.
    pub pods: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
pub enum WrongAnswer {
    Status(Code),
    /// `OK`, with bytes that are no message.
    Garbage,
    /// `OK` for a write, which is never carried out.
    Ignored,
    /// `OK` for a write, which is carried out this much later.
    Deferred(Duration),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Timing {
    /// How long every call takes. A read is served at its start and a write at its end, the worst order for a caller.
    pub latency: Duration,
    /// For this long after a write, the group's target size and instances are answered as they were before it.
    pub lag: Duration,
}

/// What a group's reads answered before one write.
struct StaleAnswers {
    group: String,
    until: Instant,
    by_method: HashMap<&'static str, Vec<u8>>,
}

pub struct ProviderProxy {
    /// Where it listens, as `host:port`.
    pub address: String,
    upstream: Channel,
    cluster: Cluster,
    timing: Timing,
    interceptor: Interceptor<Call, WrongAnswer>,
    calls: Mutex<Vec<Call>>,
    /// In the order of the writes.
    stale: Mutex<Vec<StaleAnswers>>,
}

fn internal(error: impl ToString) -> Status {
    Status::internal(error.to_string())
}

impl ProviderProxy {
    /// `upstream` is the real server's `host:port`. Pods are looked up in the namespace of `cluster`.
    pub fn start(upstream: &str, cluster: Cluster, timing: Timing) -> Result<Arc<Self>> {
        let proxy = Arc::new(Self {
            address: format!("127.0.0.1:{}", bellows_testbed::free_port()),
            upstream: Endpoint::from_shared(format!("http://{upstream}"))?.connect_lazy(),
            cluster,
            timing,
            interceptor: Interceptor::default(),
            calls: Mutex::default(),
            stale: Mutex::default(),
        });
        let server = proxy.clone();
        let handle = move |path: String, request: Bytes| {
            // In a task of its own, so that a call takes effect even if its caller has timed out or died.
            let answer = tokio::spawn(server.clone().answer(path, request));
            async move { answer.await.map_err(internal)? }
        };
        let address = Address::Tcp(proxy.address.clone());
        tokio::spawn(async move {
            if let Err(error) = transport::serve(&address, None, handle).await {
                eprintln!("the provider's proxy cannot serve on {address}: {error}");
            }
        });
        Ok(proxy)
    }

    /// The calls of one method so far, held and failed ones too.
    pub fn calls(&self, method: &str) -> Vec<Call> {
        lock(&self.calls).iter().filter(|call| call.method == method).cloned().collect()
    }

    /// Holds the next call of a method.
    pub fn hold(&self, method: &'static str) -> Hold {
        self.interceptor.hold(move |call| call.method == method)
    }

    /// Answers the calls that match wrongly.
    pub fn fail(&self, answer: WrongAnswer, matches: impl Fn(&Call) -> bool + Send + 'static) -> Outage {
        self.interceptor.fail(answer, matches)
    }

    async fn answer(self: Arc<Self>, path: String, request: Bytes) -> Result<Vec<u8>, Status> {
        let call = self.describe(path.trim_start_matches(EXTERNAL_SERVICE), &request).await.map_err(internal)?;
        lock(&self.calls).push(call.clone());
        match self.interceptor.admit(&call).await {
            Ok(()) => {}
            Err(WrongAnswer::Status(code)) => return Err(Status::new(code, "injected by the test")),
            Err(WrongAnswer::Garbage) => return Ok(vec![0xff; 16]),
            Err(WrongAnswer::Ignored) => return Ok(Vec::new()),
            Err(WrongAnswer::Deferred(delay)) => {
                tokio::spawn(async move {
                    tokio::time::sleep(delay).await;
                    self.write(&call, &request).await
                });
                return Ok(Vec::new());
            }
        }
        if call.method == INCREASE_SIZE || call.method == DELETE_NODES {
            tokio::time::sleep(self.timing.latency).await;
            return self.write(&call, &request).await;
        }
        let answer = match self.stale_answer(&call) {
            Some(answer) => Ok(answer),
            None => self.forward(&call.method, &request).await,
        };
        tokio::time::sleep(self.timing.latency).await;
        answer
    }

    async fn describe(&self, method: &str, request: &[u8]) -> Result<Call> {
        let mut call = Call { method: method.into(), ..Call::default() };
        match method {
            TARGET_SIZE | INSTANCES | TEMPLATE => call.group = wire::AboutGroup::decode(request)?.id,
            INCREASE_SIZE => {
                let resize = wire::Resize::decode(request)?;
                call.group = resize.id;
                call.delta = resize.delta;
            }
            DELETE_NODES => {
                let deletion = wire::Deletion::decode(request)?;
                call.group = deletion.id;
                for node in deletion.nodes {
                    call.nodes.push(node.provider_id.rsplit('/').next().unwrap_or_default().into());
                    call.node_names.push(node.name);
                }
                for pod in self.cluster.list("Pod", "").await? {
                    let is_on_them = call.nodes.iter().any(|node| pod["spec"]["nodeName"] == *node);
                    if is_on_them && pod["metadata"]["ownerReferences"][0]["kind"] != "DaemonSet" {
                        call.pods.push(name_of(&pod).into());
                    }
                }
            }
            _ => {}
        }
        Ok(call)
    }

    async fn write(&self, call: &Call, request: &[u8]) -> Result<Vec<u8>, Status> {
        let about_group = wire::AboutGroup { id: call.group.clone() }.encode_to_vec();
        let mut by_method = HashMap::new();
        for method in [TARGET_SIZE, INSTANCES] {
            by_method.insert(method, self.forward(method, &about_group).await?);
        }
        let answer = self.forward(&call.method, request).await;
        let until = Instant::now() + self.timing.lag;
        lock(&self.stale).push(StaleAnswers { group: call.group.clone(), until, by_method });
        answer
    }

    /// The answer from before the oldest write that is not to show yet.
    fn stale_answer(&self, call: &Call) -> Option<Vec<u8>> {
        let mut stale = lock(&self.stale);
        stale.retain(|answers| answers.until > Instant::now());
        stale.iter().find(|answers| answers.group == call.group)?.by_method.get(call.method.as_str()).cloned()
    }

    /// Calls the real server. It frames the message itself, since it has no need to decode it.
    async fn forward(&self, method: &str, message: &[u8]) -> Result<Vec<u8>, Status> {
        let frame = [&[0], &(message.len() as u32).to_be_bytes()[..], message].concat();
        let request = http::Request::post(format!("{EXTERNAL_SERVICE}{method}"))
            .header(http::header::CONTENT_TYPE, "application/grpc")
            .body(tonic::body::Body::new(Full::new(Bytes::from(frame))))
            .map_err(internal)?;
        let response = self.upstream.clone().oneshot(request).await;
        let (head, body) = response.map_err(|error| Status::unavailable(error.to_string()))?.into_parts();
        let body = body.collect().await?;
        match Status::from_header_map(body.trailers().unwrap_or(&head.headers)) {
            Some(status) if status.code() != Code::Ok => Err(status),
            _ => Ok(body.to_bytes().get(FRAME_HEADER_BYTES..).unwrap_or_default().into()),
        }
    }
}

//! An HTTP proxy between Bellows and the API server, which records requests, stages races and injects failures.

use crate::intercept::{Hold, Interceptor, Outage, lock};
use anyhow::Result;
use futures::StreamExt;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::body::{Body, Bytes, Frame, Incoming};
use hyper_util::rt::TokioIo;
use serde_json::json;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;
use tokio::net::TcpListener;
use tokio::sync::watch;

/// A request that passed through.
#[derive(Clone, Debug)]
pub struct Seen {
    pub at: Instant,
    pub method: String,
    pub uri: String,
    pub body: String,
    /// Zero until it is answered.
    pub status: u16,
}

#[derive(Default)]
struct Shared {
    seen: Mutex<Vec<Seen>>,
    /// Its failures are HTTP status codes.
    interceptor: Interceptor<Seen, u16>,
    response_bytes: AtomicUsize,
}

#[derive(Clone)]
pub struct Proxy {
    port: u16,
    client: kube::Client,
    shared: Arc<Shared>,
    frozen: watch::Sender<Vec<&'static str>>,
}

impl Proxy {
    pub async fn start(client: kube::Client) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let proxy =
            Self { port: listener.local_addr()?.port(), client, shared: Arc::default(), frozen: Default::default() };
        let server = proxy.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let server = server.clone();
                let service = hyper::service::service_fn(move |request| server.clone().forward(request));
                tokio::spawn(
                    hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service),
                );
            }
        });
        Ok(proxy)
    }

    /// Writes a kubeconfig that leads through the proxy. With `user`, that user's permissions apply.
    pub fn kubeconfig(&self, folder: &Path, user: Option<&str>) -> Result<PathBuf> {
        let config = json!({
            "current-context": "proxy",
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy", "user": "proxy"}}],
            "clusters": [{"name": "proxy", "cluster": {"server": format!("http://127.0.0.1:{}", self.port)}}],
            "users": [{"name": "proxy", "user": {"as": user}}],
        });
        let path = folder.join(format!("proxy-{}.json", fastrand::u32(..)));
        std::fs::write(&path, config.to_string())?;
        Ok(path)
    }

    pub fn seen(&self) -> Vec<Seen> {
        lock(&self.shared.seen).clone()
    }

    /// The size of all response bodies so far, those of watches too.
    pub fn response_bytes(&self) -> usize {
        self.shared.response_bytes.load(Ordering::Relaxed)
    }

    /// Holds the next request that `matches`.
    pub fn hold(&self, matches: impl Fn(&Seen) -> bool + Send + 'static) -> Hold {
        self.shared.interceptor.hold(matches)
    }

    /// Answers the requests that match with an HTTP status. A 429 comes with `Retry-After: 1`.
    pub fn fail(&self, status: u16, matches: impl Fn(&Seen) -> bool + Send + 'static) -> Outage {
        self.shared.interceptor.fail(status, matches)
    }

    /// Delays the watch events of these resources, and only these, with no sign of trouble.
    pub fn freeze_watches(&self, plurals: &[&'static str]) {
        self.frozen.send_replace(plurals.into());
    }

    async fn forward(
        self,
        request: Request<Incoming>,
    ) -> Result<Response<impl Body<Data = Bytes, Error = kube::Error>>> {
        let (mut head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let uri = head.uri.to_string();
        let text = String::from_utf8_lossy(&body).into();
        let seen =
            Seen { at: Instant::now(), method: head.method.to_string(), uri: uri.clone(), body: text, status: 0 };
        let index = {
            let mut all = lock(&self.shared.seen);
            all.push(seen.clone());
            all.len() - 1
        };

        head.headers.remove(http::header::HOST);
        let response = match self.shared.interceptor.admit(&seen).await {
            Ok(()) => self.client.send(Request::from_parts(head, body.into())).await?,
            Err(status) => failure(StatusCode::from_u16(status)?)?,
        };
        lock(&self.shared.seen)[index].status = response.status().as_u16();
        let pass_on = move |frame: kube::Result<Frame<Bytes>>| {
            let bytes = frame.as_ref().ok().and_then(Frame::data_ref).map_or(0, Bytes::len);
            self.shared.response_bytes.fetch_add(bytes, Ordering::Relaxed);
            let mut frozen = self.frozen.subscribe();
            let uri = uri.clone();
            async move {
                let is_frozen = |plural: &&str| uri.contains(&format!("/{plural}?")) && uri.contains("watch=true");
                drop(frozen.wait_for(|plurals| !plurals.iter().any(is_frozen)).await);
                frame
            }
        };
        Ok(response.map(|body| StreamBody::new(BodyStream::new(body).then(pass_on))))
    }
}

/// An error as the API server would send it.
fn failure(status: StatusCode) -> Result<Response<kube::client::Body>> {
    let body = json!({
        "apiVersion": "v1", "kind": "Status", "status": "Failure",
        "code": status.as_u16(), "message": "injected by the test",
    });
    let mut response = Response::builder().status(status).header(http::header::CONTENT_TYPE, "application/json");
    if status == StatusCode::TOO_MANY_REQUESTS {
        response = response.header(http::header::RETRY_AFTER, "1");
    }
    Ok(response.body(body.to_string().into_bytes().into())?)
}

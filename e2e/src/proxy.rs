//! An HTTP proxy between Bellows and the API server, which records requests and stages races.

use anyhow::{Context, Result};
use futures::StreamExt;
use http::{Request, Response};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::body::{Body, Bytes, Incoming};
use hyper_util::rt::TokioIo;
use serde_json::json;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;
use tokio::net::TcpListener;
use tokio::sync::{oneshot, watch};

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

/// The proxy's end of a [`Hold`].
struct PendingHold {
    matches: Box<dyn Fn(&Seen) -> bool + Send>,
    reached: oneshot::Sender<()>,
    released: oneshot::Receiver<()>,
}

/// Keeps one request from the server until it is dropped.
pub struct Hold {
    reached: oneshot::Receiver<()>,
    _release: oneshot::Sender<()>,
}

impl Hold {
    pub async fn reached(&mut self) -> Result<()> {
        let reached = tokio::time::timeout(crate::waiting::TIMEOUT, &mut self.reached).await;
        Ok(reached.context("the request to be held never came")??)
    }
}

#[derive(Default)]
struct Shared {
    seen: Vec<Seen>,
    holds: Vec<PendingHold>,
}

#[derive(Clone)]
pub struct Proxy {
    port: u16,
    client: kube::Client,
    shared: Arc<Mutex<Shared>>,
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

    fn shared(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.shared().seen.clone()
    }

    /// Holds the next request that `matches`.
    pub fn hold(&self, matches: impl Fn(&Seen) -> bool + Send + 'static) -> Hold {
        let (notify_reached, reached) = oneshot::channel();
        let (release, released) = oneshot::channel();
        self.shared().holds.push(PendingHold { matches: Box::new(matches), reached: notify_reached, released });
        Hold { reached, _release: release }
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
        let (index, hold) = {
            let mut shared = self.shared();
            let hold =
                shared.holds.iter().position(|hold| (hold.matches)(&seen)).map(|index| shared.holds.remove(index));
            shared.seen.push(seen);
            (shared.seen.len() - 1, hold)
        };
        if let Some(hold) = hold {
            // Either end fails only when the hold is dropped, which is the release.
            let _ = hold.reached.send(());
            let _ = hold.released.await;
        }

        head.headers.remove(http::header::HOST);
        let response = self.client.send(Request::from_parts(head, body.into())).await?;
        self.shared().seen[index].status = response.status().as_u16();
        let unless_frozen = move |frame| {
            let mut frozen = self.frozen.subscribe();
            let uri = uri.clone();
            async move {
                let is_frozen = |plural: &&str| uri.contains(&format!("/{plural}?")) && uri.contains("watch=true");
                drop(frozen.wait_for(|plurals| !plurals.iter().any(is_frozen)).await);
                frame
            }
        };
        Ok(response.map(|body| StreamBody::new(BodyStream::new(body).then(unless_frozen))))
    }
}

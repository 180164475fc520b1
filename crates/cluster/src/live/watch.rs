//! Lists and then watches one kind, for ever, and says when its view can be trusted.

use super::ApiError;
use super::requests::{CALL_TIMEOUT, ListScope, Pages, within};
use bellows_decode::{Identity, decode_first};
use bellows_model::{Kind, Object, ObjectKey, Store};
use futures::{AsyncBufReadExt, StreamExt};
use kube::Client;
use kube::api::WatchParams;
use rustc_hash::FxHashSet;
use serde::Deserialize;
use serde_json::value::RawValue;
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout_at};

/// The server ends each watch after this long. One that outlives it is on a dead connection.
const WATCH_SECONDS: u32 = 60;
/// After an outage, how long a resumed watch gets to replay what it missed.
const CATCH_UP: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const SLOWEST_RETRY: Duration = Duration::from_secs(10);
const MAX_BATCH: usize = 512;

#[derive(Clone, Debug)]
pub enum WatchEvent {
    Applied(ObjectKey, Box<Object>),
    Deleted(ObjectKey),
    /// An object exists that could not be decoded.
    Unreadable(ObjectKey, String),
    /// A list is complete, and these are all the objects that exist. Lists report no deletions.
    Listed(FxHashSet<ObjectKey>),
    /// Every change up to this resource version has been delivered.
    Progress(String),
    /// From now on the view follows the server.
    Current,
    /// From now on the view may be out of date.
    Failed(ApiError),
}

impl WatchEvent {
    pub fn apply_to(self, kind: Kind, store: &mut Store) {
        match self {
            Self::Applied(_, object) => store.apply(*object),
            Self::Deleted(key) => store.remove(kind, &key),
            Self::Listed(existing) => store.retain(kind, |key| existing.contains(key)),
            Self::Unreadable(..) | Self::Progress(_) | Self::Current | Self::Failed(_) => {}
        }
    }
}

/// Runs until `deliver` returns false. Reading waits for each delivery, which bounds memory.
pub async fn watch(client: Client, scope: ListScope, deliver: impl AsyncFn(Vec<WatchEvent>) -> bool) {
    let mut watcher = Watcher { client, scope, deliver, version: None, is_current: false, retry: FIRST_RETRY };
    loop {
        match watcher.run().await {
            Ok(()) => {}
            Err(Halt::Unwanted) => return,
            Err(Halt::Failed(error)) => {
                // The server no longer has the history to resume from.
                if error.status == Some(410) {
                    watcher.version = None;
                }
                watcher.is_current = false;
                if watcher.send(vec![WatchEvent::Failed(error)]).await.is_err() {
                    return;
                }
                sleep(watcher.retry.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
                watcher.retry = (watcher.retry * 2).min(SLOWEST_RETRY);
            }
        }
    }
}

enum Halt {
    Unwanted,
    Failed(ApiError),
}

impl From<ApiError> for Halt {
    fn from(error: ApiError) -> Self {
        Self::Failed(error)
    }
}

struct Watcher<D> {
    client: Client,
    scope: ListScope,
    deliver: D,
    /// Where to resume. `None` calls for a list.
    version: Option<String>,
    is_current: bool,
    retry: Duration,
}

#[derive(Deserialize)]
struct RawEvent<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

impl<D: AsyncFn(Vec<WatchEvent>) -> bool> Watcher<D> {
    async fn send(&self, changes: Vec<WatchEvent>) -> Result<(), Halt> {
        if changes.is_empty() || (self.deliver)(changes).await { Ok(()) } else { Err(Halt::Unwanted) }
    }

    async fn run(&mut self) -> Result<(), Halt> {
        let (version, catch_up) = match self.version.clone() {
            Some(version) => (version, CATCH_UP),
            None => (self.list().await?, Duration::ZERO),
        };
        self.version = Some(version.clone());
        self.follow(&version, catch_up).await
    }

    async fn list(&self) -> Result<String, Halt> {
        let mut pages = Pages::new(&self.client, &self.scope);
        let mut seen = FxHashSet::default();
        let (kind, mut next) = (self.scope.kind, pages.next().await?);
        while let Some(page) = next {
            // The server encodes the next page while this one is decoded.
            let decode = move || Ok::<Vec<_>, ApiError>(page.items()?.filter_map(|json| upsert(kind, json)).collect());
            let (decoded, fetched) = tokio::join!(tokio::task::spawn_blocking(decode), pages.next());
            let decoded = decoded.map_err(|error| ApiError::other(&self.scope.action("list"), error))??;
            let (identities, changes): (Vec<_>, Vec<_>) = decoded.into_iter().unzip();
            seen.extend(identities.into_iter().map(|identity| identity.key));
            self.send(changes).await?;
            next = fetched?;
        }
        self.send(vec![WatchEvent::Listed(seen)]).await?;
        Ok(pages.version)
    }

    async fn follow(&mut self, version: &str, catch_up: Duration) -> Result<(), Halt> {
        let action = self.scope.action("watch");
        let params = WatchParams { field_selector: self.scope.field_selector(), ..WatchParams::default() }
            .timeout(WATCH_SECONDS);
        let request = self.scope.request().watch(&params, version).map_err(|error| ApiError::other(&action, error))?;
        let body = within(&action, CALL_TIMEOUT, self.client.request_stream(request)).await?;
        let mut batches = std::pin::pin!(body.lines().ready_chunks(MAX_BATCH));
        let opened = Instant::now();
        let overdue = opened + Duration::from_secs(WATCH_SECONDS.into()) + CALL_TIMEOUT;
        loop {
            if !self.is_current && opened.elapsed() >= catch_up {
                self.is_current = true;
                self.send(vec![WatchEvent::Current]).await?;
            }
            let next = timeout_at(if self.is_current { overdue } else { opened + catch_up }, batches.next()).await;
            if opened.elapsed() >= CATCH_UP {
                self.retry = FIRST_RETRY;
            }
            let lines = match next {
                Ok(Some(lines)) => lines,
                Ok(None) if opened.elapsed() >= CATCH_UP => return Ok(()),
                Ok(None) => return Err(ApiError::other(&action, "the server ended the watch at once").into()),
                Err(_) if self.is_current => {
                    return Err(ApiError::other(&action, "the connection has gone silent").into());
                }
                Err(_) => continue,
            };
            let mut changes = Vec::with_capacity(lines.len());
            let outcome = lines.into_iter().try_for_each(|line| {
                let line = line.map_err(|error| ApiError::other(&action, error))?;
                changes.extend(self.read_event(&action, &line)?);
                Ok::<_, ApiError>(())
            });
            self.send(changes).await?;
            outcome?;
        }
    }

    fn read_event(&mut self, action: &str, line: &str) -> Result<Option<WatchEvent>, ApiError> {
        let event: RawEvent =
            serde_json::from_str(line).map_err(|_| ApiError::other(action, "an event was cut off"))?;
        let json = event.object.get().as_bytes();
        let (identity, change) = match event.r#type {
            "ADDED" | "MODIFIED" => upsert(self.scope.kind, json).unzip(),
            "DELETED" => {
                Identity::of(self.scope.kind, json).map(|it| (it.clone(), WatchEvent::Deleted(it.key))).unzip()
            }
            "BOOKMARK" => (Identity::of(self.scope.kind, json), None),
            _ => {
                // Whatever went wrong, a list is sure to put it right.
                self.version = None;
                let status = serde_json::from_slice::<kube::core::Status>(json).unwrap_or_default();
                return Err(ApiError { action: action.into(), cause: status.message, status: Some(status.code) });
            }
        };
        if let Some(identity) = identity.filter(|identity| !identity.version.is_empty()) {
            self.version = Some(identity.version.into());
        }
        Ok(change)
    }
}

fn upsert(kind: Kind, json: &[u8]) -> Option<(Identity, WatchEvent)> {
    let (identity, object) = match decode_first(kind, json) {
        Ok(decoded) => (decoded.identity, Ok(decoded.object)),
        Err(error) => (Identity::of(kind, json)?, Err(error)),
    };
    let key = identity.key.clone();
    let change = match object {
        Ok(Some(object)) => WatchEvent::Applied(key, Box::new(object)),
        Ok(None) => WatchEvent::Deleted(key),
        Err(error) => WatchEvent::Unreadable(key, error.to_string()),
    };
    Some((identity, change))
}

//! Reads the changes to one kind since a resource version, at a cost that depends on those changes alone.
//!
//! A node is removed only on state read after it was tainted. Bellows' long-running watch cannot give that, since
//! a stalled watch looks just like a quiet one, and a full list grows with the cluster. So a new watch replays the
//! history. The server does not mark the end of a replay, which leaves two questions.
//!
//! **How far must the replay go?** Resource versions are etcd revisions, so they are ordered as numbers. A
//! consistent list of one name costs etcd one lookup and returns its current revision. Every write that finished
//! before this call has that revision or a lower one. But watches are served by the API server's watch cache, whose
//! own version moves only with a change to this kind or a progress notification from etcd. The same list with
//! `resourceVersion=0` returns that version, and there are three cases:
//!
//! 1. The cache has reached etcd's revision. That revision is the target, and nothing is assumed. This is the
//!    usual case from Kubernetes 1.31 with etcd 3.4.31, 3.5.13 or later, where a consistent list makes the server
//!    ask etcd for a progress notification and wait for it.
//! 2. The consistent list took as long as such a server waits for its cache. The cache may be stalled, so the
//!    whole kind is listed.
//! 3. Otherwise this server has not asked for a progress notification, and no request whose cost is independent
//!    of the cluster's size can tell a quiet cache from a late one. The target is the cache's version
//!    [`MAX_SERVER_CACHE_LAG`] later. This assumes that the server's cache is less than that far behind etcd.
//!    Removing a node assumes the like anyway, since the scheduler learns of the taint through such a cache.
//!
//! **Has the replay got there?** A watch delivers changes in order and without gaps, so an event or bookmark at or
//! past the target proves that all earlier changes were delivered, whichever API server sent it. Nothing else is
//! taken as proof: not silence, and not a watch that ends cleanly. Without proof, the whole kind is listed.

use super::list::{EventList, Page};
use super::requests::{FailureKind, retry_read};
use super::watch_stream::{StreamError, WatchStream, WatchTimeouts};
use super::{ApiError, ListScope, WatchEvent};
use bellows_model::{Kind, ObjectKey};
use kube::Client;
use kube::api::ListParams;
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout_at};

/// How far an API server's watch cache is taken to be behind etcd at most, where the server cannot prove it.
/// It equals the time that a binding may take to leave any evidence.
const MAX_SERVER_CACHE_LAG: Duration = Duration::from_secs(1);

/// How long the API server waits for its watch cache before it answers a consistent list from etcd instead.
const SERVER_CACHE_TIMEOUT: Duration = Duration::from_secs(3);

/// The server schedules a bookmark for 2s before a watch's timeout, and none if that time has already passed.
/// So 3s is the shortest timeout that gets one. It arrives after about a second, and within 2.25s.
const REPLAY_TIMEOUTS: WatchTimeouts = WatchTimeouts { server_seconds: 3, slack: Duration::from_secs(2) };

/// Bookmarks are best effort, and a load balancer may pick an API server whose cache has not reached the target.
/// Another watch costs far less than a full list.
const REPLAY_ATTEMPTS: usize = 3;

/// The name that is listed to learn a resource version. It makes no difference whether the object exists.
const PROBE_NAME: &str = "bellows-resource-version-probe";

/// See [`super::ClusterApi::changes_since`]. The last event is always a [`WatchEvent::Progress`].
pub(super) async fn changes_since(client: &Client, kind: Kind, version: &str) -> Result<Vec<WatchEvent>, ApiError> {
    match replay_since(client, kind, version).await {
        Ok(events) => Ok(events),
        Err(NoReplay::Unavailable(error)) => Err(error),
        Err(NoReplay::NeedsFullList(cause)) => {
            tracing::info!(?kind, ?cause, "recent changes cannot be replayed, so the whole kind is listed");
            list_all(client, kind).await
        }
    }
}

enum NoReplay {
    /// The replay cannot be shown to be complete, for the reason given.
    NeedsFullList(String),
    /// The server is down or overloaded, and a full list would only add to its load.
    Unavailable(ApiError),
}

impl From<ApiError> for NoReplay {
    fn from(error: ApiError) -> Self {
        Self::Unavailable(error)
    }
}

/// A resource version as a number that can be compared.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Revision(u64);

impl Revision {
    fn parse(version: &str) -> Result<Self, NoReplay> {
        match version.parse() {
            // To the API, version 0 means "any version" and is no point in history.
            Ok(number) if number > 0 => Ok(Self(number)),
            _ => Err(NoReplay::NeedsFullList(format!("{version:?} is not a usable resource version"))),
        }
    }
}

async fn replay_since(client: &Client, kind: Kind, version: &str) -> Result<Vec<WatchEvent>, NoReplay> {
    let mut replay = Replay { events: Vec::new(), position: Revision::parse(version)? };
    let target = find_target(client, kind, replay.position).await?;
    for attempt in 0..REPLAY_ATTEMPTS {
        if replay.position >= target {
            break;
        }
        if attempt > 0 {
            // This makes the API server that gets it bring its cache up to date, and it may get the watch too.
            read_revision(client, kind, Source::Etcd).await?;
        }
        replay.watch_until(client, kind, target).await?;
    }
    if replay.position < target {
        return Err(NoReplay::NeedsFullList("no watch reached the current resource version".into()));
    }
    replay.events.push(WatchEvent::Progress(replay.position.0.to_string()));
    Ok(replay.events)
}

/// The revision that a replay from `start` has to reach. The three cases are those at the top of this file.
async fn find_target(client: &Client, kind: Kind, start: Revision) -> Result<Revision, NoReplay> {
    let asked = Instant::now();
    let current = read_revision(client, kind, Source::Etcd).await?;
    let may_have_timed_out = asked.elapsed() >= SERVER_CACHE_TIMEOUT;
    if current < start {
        return Err(NoReplay::NeedsFullList("resource versions have gone back, as after a restore of etcd".into()));
    }
    if current == start || read_revision(client, kind, Source::WatchCache).await? >= current {
        return Ok(current);
    }
    if may_have_timed_out {
        return Err(NoReplay::NeedsFullList("the API server's watch cache is behind etcd".into()));
    }
    sleep(MAX_SERVER_CACHE_LAG).await;
    Ok(read_revision(client, kind, Source::WatchCache).await?.min(current))
}

enum Source {
    /// A consistent read, whose revision is at least etcd's.
    Etcd,
    WatchCache,
}

async fn read_revision(client: &Client, kind: Kind, source: Source) -> Result<Revision, NoReplay> {
    let scope = ListScope::one(kind, &ObjectKey::new("default", PROBE_NAME));
    let resource_version = match source {
        Source::Etcd => None,
        Source::WatchCache => Some("0".into()),
    };
    let params = ListParams { field_selector: scope.field_selector(), resource_version, ..ListParams::default() };
    let page = Page::fetch(client, &scope, &params).await?;
    Revision::parse(&page.metadata()?.resource_version)
}

/// Invariant: `events` holds every change after the version that the replay started from, up to `position`.
struct Replay {
    events: Vec<WatchEvent>,
    position: Revision,
}

impl Replay {
    /// Makes one watch request, and reads it until `target` is reached or the watch ends.
    async fn watch_until(&mut self, client: &Client, kind: Kind, target: Revision) -> Result<(), NoReplay> {
        let scope = ListScope::all(kind);
        let version = self.position.0.to_string();
        let opened = retry_read(|| WatchStream::open(client, &scope, &version, REPLAY_TIMEOUTS)).await;
        let mut stream = opened.map_err(|failure| match failure.kind {
            FailureKind::Transient { .. } => NoReplay::Unavailable(failure.error),
            FailureKind::NotFound | FailureKind::Other => NoReplay::NeedsFullList(failure.error.to_string()),
        })?;
        let deadline = Instant::now() + REPLAY_TIMEOUTS.total();
        while self.position < target {
            let batch = match timeout_at(deadline, stream.next_batch()).await {
                Ok(Some(batch)) => batch,
                Ok(None) => break,
                Err(_) => return Err(NoReplay::NeedsFullList("the watch's connection has gone silent".into())),
            };
            self.events.extend(batch.events);
            if let Some(version) = batch.version {
                self.position = self.position.max(Revision::parse(&version)?);
            }
            match batch.error {
                None => {}
                Some(StreamError::Broken(_)) => break,
                Some(StreamError::Rejected(error)) => return Err(NoReplay::NeedsFullList(error.to_string())),
            }
        }
        Ok(())
    }
}

async fn list_all(client: &Client, kind: Kind) -> Result<Vec<WatchEvent>, ApiError> {
    let scope = ListScope::all(kind);
    let mut list = EventList::start(client, &scope).await?;
    let mut events = Vec::new();
    while let Some(page) = list.next_page().await? {
        events.extend(page);
    }
    events.extend(list.finish());
    Ok(events)
}

#[cfg(test)]
mod tests;

//! Starts the actors and wires them together.

use crate::cache::ClusterCache;
use crate::messages::{Abandon, GetStatus, Observed, Status};
use crate::term::Office;
use crate::{Env, Metrics, PlanReport};
use actix::prelude::*;
use bellows_cloud::CloudProvider;
use bellows_cluster::live::{ClusterApi, ListScope, WatchEvent};
use bellows_model::{Kind, ObjectKey, Store, keys};
use bellows_plan::{Expander, Options};
use std::sync::Arc;
use tokio::sync::watch;
use tokio::task::JoinHandle;

/// What the actors work with.
pub struct Dependencies {
    pub env: Env,
    pub provider: Arc<dyn CloudProvider>,
    /// `None` offline.
    pub api: Option<Arc<dyn ClusterApi>>,
    pub metrics: Metrics,
    /// What the cache starts with.
    pub store: Store,
    /// The kinds that will come through the [`WatchSink`]. No plan is made until each has synced.
    pub watched: Vec<Kind>,
    /// Where the cache runs. On a thread of its own, a long list holds up no drain and no renewal of the Lease.
    pub cache_arbiter: ArbiterHandle,
}

/// What a live run has to watch.
pub fn watched_scopes(options: &Options) -> Vec<ListScope> {
    let priorities = ObjectKey::new(options.namespace.clone(), keys::PRIORITY_CONFIG_MAP);
    let scope = |&kind: &Kind| match kind {
        Kind::ConfigMap => options.expanders.contains(&Expander::Priority).then(|| ListScope::one(kind, &priorities)),
        _ => Some(ListScope::all(kind)),
    };
    Kind::ALL.iter().filter_map(scope).collect()
}

/// The way into the cache for watches.
#[derive(Clone)]
pub struct WatchSink(Addr<ClusterCache>);

impl WatchSink {
    /// Returns once the cache has taken the changes, and says whether it wants more.
    pub async fn deliver(&self, kind: Kind, changes: Vec<WatchEvent>) -> bool {
        self.0.send(Observed { kind, changes }).await.unwrap_or(false)
    }
}

/// A view of the running actors.
#[derive(Clone)]
pub struct Observer {
    cache: Addr<ClusterCache>,
    outlooks: watch::Receiver<Option<Arc<PlanReport>>>,
}

impl Observer {
    /// The latest plan that has not been returned yet, or `None` if the actors have stopped.
    pub async fn next(&mut self) -> Option<Arc<PlanReport>> {
        self.outlooks.changed().await.ok()?;
        self.outlooks.borrow_and_update().clone()
    }

    pub fn latest(&self) -> Option<Arc<PlanReport>> {
        self.outlooks.borrow().clone()
    }

    pub async fn status(&self) -> Status {
        self.cache.send(GetStatus).await.unwrap_or_default()
    }
}

/// The running actors. Dropping this stops them where they stand, as a kill would.
pub struct Autoscaler {
    observer: Observer,
    stop: watch::Sender<bool>,
    office: JoinHandle<()>,
}

impl Autoscaler {
    pub fn start(parts: Dependencies) -> Self {
        let Dependencies { env, provider, api, metrics, store, watched, cache_arbiter } = parts;
        let actor = ClusterCache::new(store, &watched, env.clone());
        let cache = ClusterCache::start_in_arbiter(&cache_arbiter, |_| actor);
        let ((sender, outlooks), (stop, stopped)) = (watch::channel(None), watch::channel(false));
        let office = Office { env, provider, api, cache: cache.clone(), metrics, outlooks: sender };
        Self { observer: Observer { cache, outlooks }, stop, office: actix::spawn(office.run(stopped)) }
    }

    pub fn feed(&self) -> WatchSink {
        WatchSink(self.observer.cache.clone())
    }

    pub fn observer(&self) -> Observer {
        self.observer.clone()
    }

    /// Undoes unfinished drains, stores what was learned and releases the Lease.
    pub async fn shut_down(mut self) {
        self.stop.send_replace(true);
        // It fails only by a panic, which has ended the process.
        let _ = (&mut self.office).await;
    }
}

impl Drop for Autoscaler {
    fn drop(&mut self) {
        self.office.abort();
        self.observer.cache.do_send(Abandon);
    }
}

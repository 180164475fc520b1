//! Starts the actors and wires them together.

use crate::cache::{ApplyWatchEvents, ClusterCache, GetClusterView, GetStatus, Status};
use crate::leader::LeaderLoop;
use crate::messages::LeadershipLost;
use crate::runtime::{PlanningDelay, Runtime};
use crate::{Env, Metrics, PlanReport};
use actix::prelude::*;
use bellows_cloud::CloudProvider;
use bellows_cluster::live::{ClusterApi, ListScope, WatchEvent};
use bellows_model::{Kind, ObjectKey, Snapshot, Store, keys};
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
        _ if Kind::FOR_DEVICES.contains(&kind) && !options.dynamic_resource_allocation => None,
        _ if options.batch.ignores(kind) => None,
        _ => Some(ListScope::all(kind)),
    };
    Kind::ALL.iter().filter_map(scope).collect()
}

/// The way into the cache for watches.
#[derive(Clone)]
pub struct WatchSink(Addr<ClusterCache>);

impl WatchSink {
    /// Returns once the cache has applied the events, and says whether it is still running.
    pub async fn deliver(&self, kind: Kind, events: Vec<WatchEvent>) -> bool {
        self.0.send(ApplyWatchEvents { kind, events }).await.is_ok()
    }
}

/// A view of the running actors.
#[derive(Clone)]
pub struct Observer {
    cache: Addr<ClusterCache>,
    reports: watch::Receiver<Option<Arc<PlanReport>>>,
}

impl Observer {
    /// The latest plan that has not been returned yet, or `None` if the actors have stopped.
    pub async fn next(&mut self) -> Option<Arc<PlanReport>> {
        self.reports.changed().await.ok()?;
        self.reports.borrow_and_update().clone()
    }

    pub fn latest(&self) -> Option<Arc<PlanReport>> {
        self.reports.borrow().clone()
    }

    /// The cluster as the cache has it now. `None` until every watch has synced, and once the actors have stopped.
    pub async fn snapshot(&self) -> Option<Snapshot> {
        let view = self.cache.send(GetClusterView).await.ok()?;
        if view.is_synced { Some(view.snapshot) } else { None }
    }

    pub async fn status(&self) -> Status {
        self.cache.send(GetStatus).await.unwrap_or_default()
    }
}

/// The running actors. Dropping this stops them where they stand, as a kill would.
pub struct Autoscaler {
    observer: Observer,
    stop: watch::Sender<bool>,
    leader_loop: JoinHandle<()>,
}

impl Autoscaler {
    pub fn start(dependencies: Dependencies) -> Self {
        Self::start_with(dependencies, None)
    }

    /// For runs in virtual time, where planning would otherwise take no time and so never race with anything.
    pub fn start_with_planning_delay(dependencies: Dependencies, delay: PlanningDelay) -> Self {
        Self::start_with(dependencies, Some(delay))
    }

    fn start_with(dependencies: Dependencies, planning_delay: Option<PlanningDelay>) -> Self {
        let Dependencies { env, provider, api, metrics, store, watched, cache_arbiter } = dependencies;
        let runtime = Runtime::new(env, planning_delay);
        let cache = ClusterCache::new(store, &watched, runtime.clone());
        let cache = ClusterCache::start_in_arbiter(&cache_arbiter, |_| cache);
        let (report_sender, reports) = watch::channel(None);
        let (stop, stopped) = watch::channel(false);
        let leader_loop = LeaderLoop { runtime, provider, api, cache: cache.clone(), metrics, reports: report_sender };
        Self { observer: Observer { cache, reports }, stop, leader_loop: actix::spawn(leader_loop.run(stopped)) }
    }

    pub fn feed(&self) -> WatchSink {
        WatchSink(self.observer.cache.clone())
    }

    pub fn observer(&self) -> Observer {
        self.observer.clone()
    }

    /// Rolls back unfinished drains, stores the state and releases the Lease.
    pub async fn shut_down(mut self) {
        self.stop.send_replace(true);
        // It fails only by a panic, which has ended the process.
        let _ = (&mut self.leader_loop).await;
    }
}

impl Drop for Autoscaler {
    fn drop(&mut self) {
        self.leader_loop.abort();
        self.observer.cache.do_send(LeadershipLost);
    }
}

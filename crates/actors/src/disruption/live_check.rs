//! Checks a node against the API server itself, since a watch can lag without showing it.
//!
//! A check needs every unbound pod, claim, volume and resource claim, because any of them can tie a pod or data to the node.
//! Listing them would cost more the larger the cluster. So it takes the cache's copies and asks the API server only
//! for what has changed since, and one such catch-up serves all the checks that are waiting.

use crate::cache::{ClusterCache, GetClusterView};
use crate::messages::{ClusterView, stop_when_leadership_is_lost};
use crate::runtime::Runtime;
use actix::prelude::*;
use bellows_cluster::live::{ClusterApi, ListScope, WatchEvent};
use bellows_model::{Kind, Object, ObjectKey, Phase, Snapshot, Store};
use bellows_plan::{DrainStatus, Removal, validate_removal};
use futures::future::try_join_all;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::oneshot;
use tokio::time::Instant;

/// A binding shows first on these kinds, or on a ResourceClaim, before it shows on the node's pods.
const KINDS: [Kind; 3] = [Kind::Pod, Kind::PersistentVolumeClaim, Kind::PersistentVolume];
/// Disruptions that started together fall due within a few milliseconds of each other, and then share a catch-up.
const GATHERING_TIME: Duration = Duration::from_millis(50);
/// A catch-up takes a second or two, and deletions take their turns one by one. With a catch-up for each, removing
/// many nodes would take minutes. So a deletion that was queued before one began may use it for this long after its end.
const CATCH_UP_REUSE: Duration = Duration::from_secs(2);
/// If the node's own two reads end later than this after the catch-up, as when they are retried, it is too old to act on.
const MAX_CATCH_UP_AGE: Duration = Duration::from_secs(4);

#[derive(Clone, Debug)]
pub(super) enum CheckFailure {
    /// The node must not be removed.
    Blocked(String),
    /// The check could not be completed, and says nothing about the node.
    Fault(String),
}

/// What a live check needs. Cheap to clone.
#[derive(Clone)]
pub(super) struct LiveChecker {
    pub runtime: Runtime,
    pub api: Arc<dyn ClusterApi>,
    pub cache: Addr<ClusterCache>,
    pub catch_up: Addr<CatchUpReader>,
}

impl LiveChecker {
    /// The result reflects every change up to `due_since`, and the node and its pods as they are now.
    pub async fn check(self, removal: Removal, due_since: Instant) -> Result<DrainStatus, CheckFailure> {
        let caught_up = self.catch_up.send(CatchUp { due_since }).await.map_err(fault)?.map_err(fault)?;
        if let Some(evidence) = caught_up.binding_evidence(&removal) {
            return Err(CheckFailure::Blocked(evidence));
        }
        // The node's pods come last. A binding that ended after the catch-up shows there,
        // and a pod that tolerates the taint can be bound at any moment.
        let mut fresh = Store::default();
        let node = ListScope::one(Kind::Node, &ObjectKey::global(removal.node.clone()));
        for scope in [node, ListScope::pods_on(&removal.node)] {
            for object in self.api.list(&scope).await.map_err(fault)? {
                fresh.apply(object);
            }
        }
        if caught_up.finished.elapsed() > MAX_CATCH_UP_AGE {
            return Err(fault("the API server answered too slowly"));
        }

        let node = removal.node.clone();
        let options = self.runtime.settings.planning.clone();
        let now = self.runtime.now();
        let validation = self.runtime.offload(move || {
            let mut snapshot = caught_up.snapshot.clone();
            let nodes = Arc::make_mut(&mut snapshot.nodes);
            nodes.remove(&removal.node);
            nodes.extend(fresh.snapshot().nodes.iter().map(|(name, node)| (name.clone(), node.clone())));
            snapshot.bound_pods = fresh.snapshot().bound_pods.clone();
            validate_removal(&snapshot, &removal, &options, now)
        });
        let status = validation.await.map_err(CheckFailure::Blocked)?;

        // The watches may have seen something, or failed, while the reads were under way.
        let mut latest = self.cache.send(GetClusterView).await.map_err(fault)?;
        if let Some(evidence) = latest.binding_evidence.remove(&node) {
            return Err(CheckFailure::Blocked(evidence));
        }
        match latest.stale_reason {
            Some(reason) => Err(CheckFailure::Fault(reason)),
            None => Ok(status),
        }
    }
}

fn fault(cause: impl ToString) -> CheckFailure {
    CheckFailure::Fault(cause.to_string())
}

/// The cache's snapshot, with the unbound pods, claims and volumes brought up to date.
pub(super) struct CaughtUp {
    snapshot: Snapshot,
    /// The snapshot as the cache had it.
    cached: Snapshot,
    /// The objects that were added or changed since.
    updates: Vec<Object>,
    started: Instant,
    finished: Instant,
}

impl CaughtUp {
    fn binding_evidence(&self, removal: &Removal) -> Option<String> {
        self.updates.iter().find_map(|update| removal.binding_evidence(update, &self.cached))
    }

    fn apply(&mut self, kind: Kind, event: WatchEvent) -> Result<(), String> {
        match event {
            WatchEvent::Applied(key, object) => {
                self.updates.push((*object).clone());
                self.put(key, *object);
            }
            WatchEvent::Deleted(key) => self.retain(kind, |other| *other != key),
            WatchEvent::Listed(existing) => self.retain(kind, |key| existing.contains(key)),
            // A volume that cannot be read might be on any node. A pod or claim that cannot be read costs only itself.
            WatchEvent::Unreadable(_, cause) if kind == Kind::PersistentVolume => return Err(cause),
            WatchEvent::Failed(error) => return Err(error.to_string()),
            WatchEvent::Unreadable(..) | WatchEvent::Progress(_) | WatchEvent::Current => {}
        }
        Ok(())
    }

    fn put(&mut self, key: ObjectKey, object: Object) {
        let snapshot = &mut self.snapshot;
        match object {
            Object::Pod(pod) if pod.node.is_none() && pod.phase != Phase::Finished => {
                Arc::make_mut(&mut snapshot.unbound_pods).insert(key, Arc::new(pod));
            }
            Object::Pod(_) => {
                Arc::make_mut(&mut snapshot.unbound_pods).remove(&key);
            }
            Object::Claim(claim) => {
                Arc::make_mut(&mut snapshot.claims).insert(key, Arc::new(claim));
            }
            Object::ResourceClaim(claim) => {
                Arc::make_mut(&mut snapshot.resource_claims).insert(key, Arc::new(claim));
            }
            Object::Volume(volume) => {
                Arc::make_mut(&mut snapshot.volumes).insert(key.name, Arc::new(volume));
            }
            _ => {}
        }
    }

    fn retain(&mut self, kind: Kind, keep: impl Fn(&ObjectKey) -> bool) {
        let snapshot = &mut self.snapshot;
        match kind {
            Kind::Pod => Arc::make_mut(&mut snapshot.unbound_pods).retain(|key, _| keep(key)),
            Kind::PersistentVolumeClaim => Arc::make_mut(&mut snapshot.claims).retain(|key, _| keep(key)),
            Kind::ResourceClaim => Arc::make_mut(&mut snapshot.resource_claims).retain(|key, _| keep(key)),
            _ => Arc::make_mut(&mut snapshot.volumes).retain(|name, _| keep(&ObjectKey::global(name.clone()))),
        }
    }
}

type CatchUpResult = Result<Arc<CaughtUp>, String>;

/// Shares catch-ups between checks.
///
/// Invariant: a request is answered only by a catch-up that began after the request fell due.
pub(super) struct CatchUpReader {
    api: Arc<dyn ClusterApi>,
    cache: Addr<ClusterCache>,
    /// The requests for the catch-up that is about to begin.
    waiting: Vec<oneshot::Sender<CatchUpResult>>,
    /// Kept for [`CATCH_UP_REUSE`].
    latest: Option<Arc<CaughtUp>>,
}

impl Actor for CatchUpReader {
    type Context = Context<Self>;
}

stop_when_leadership_is_lost!(CatchUpReader);

#[derive(Message)]
#[rtype("CatchUpResult")]
struct CatchUp {
    due_since: Instant,
}

impl Handler<CatchUp> for CatchUpReader {
    type Result = ResponseFuture<CatchUpResult>;

    fn handle(&mut self, CatchUp { due_since }: CatchUp, ctx: &mut Context<Self>) -> Self::Result {
        if let Some(latest) = &self.latest
            && latest.started >= due_since
            && latest.finished.elapsed() < CATCH_UP_REUSE
        {
            return Box::pin(std::future::ready(Ok(latest.clone())));
        }
        if self.waiting.is_empty() {
            ctx.run_later(GATHERING_TIME, Self::begin);
        }
        let (sender, answer) = oneshot::channel();
        self.waiting.push(sender);
        Box::pin(async move { answer.await.map_err(|error| error.to_string())? })
    }
}

impl CatchUpReader {
    pub fn new(api: Arc<dyn ClusterApi>, cache: Addr<ClusterCache>) -> Self {
        Self { api, cache, waiting: Vec::new(), latest: None }
    }

    fn begin(&mut self, ctx: &mut Context<Self>) {
        let waiting = std::mem::take(&mut self.waiting);
        ctx.spawn(catch_up(self.api.clone(), self.cache.clone()).into_actor(self).map(|result, this, ctx| {
            for sender in waiting {
                // Nobody receives it if that disruption has been rolled back meanwhile.
                let _ = sender.send(result.clone());
            }
            this.latest = result.ok();
            // It holds two snapshots, which would keep the cluster's old objects in memory.
            ctx.run_later(CATCH_UP_REUSE, |this, _| {
                this.latest.take_if(|latest| latest.finished.elapsed() >= CATCH_UP_REUSE);
            });
        }));
    }
}

async fn catch_up(api: Arc<dyn ClusterApi>, cache: Addr<ClusterCache>) -> CatchUpResult {
    let started = Instant::now();
    let ClusterView { snapshot, versions, .. } = cache.send(GetClusterView).await.map_err(|error| error.to_string())?;
    let mut kinds = KINDS.to_vec();
    // Without a class no claim can be allocated, so most clusters are spared this read.
    let may_have_classes = !snapshot.device_classes.is_empty() || snapshot.is_unavailable(Kind::DeviceClass);
    if may_have_classes && !snapshot.is_unavailable(Kind::ResourceClaim) {
        kinds.push(Kind::ResourceClaim);
    }
    let reads = kinds.iter().map(|&kind| api.changes_since(kind, versions.get(&kind).map_or("", String::as_str)));
    let changes = try_join_all(reads).await.map_err(|error| error.to_string())?;

    let mut caught_up =
        CaughtUp { cached: snapshot.clone(), snapshot, updates: Vec::new(), started, finished: Instant::now() };
    for (kind, events) in kinds.into_iter().zip(changes) {
        for event in events {
            caught_up.apply(kind, event)?;
        }
    }
    Ok(Arc::new(caught_up))
}

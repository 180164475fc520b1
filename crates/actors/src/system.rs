//! Starts the actors and wires them together.

use crate::actuator::CloudActuator;
use crate::cache::ClusterCache;
use crate::estimator::{Carried, ScaleUpEstimator};
use crate::messages::{Flush, GetStatus, Observed, Shutdown, Status};
use crate::planner::ScaleDownPlanner;
use crate::reporter::Reporter;
use crate::state::{Shelf, StateKeeper};
use crate::{Clock, Mode, Settings};
use actix::prelude::*;
use bellows_cloud::Provider;
use bellows_cluster::live::{Change, ClusterApi, Scope};
use bellows_model::{Kind, ObjectKey, Plan, Store, keys};
use bellows_plan::{Expander, Options};
use std::sync::Arc;
use tokio::sync::watch;

/// What the actors work with.
pub struct Parts {
    pub settings: Settings,
    pub clock: Clock,
    pub provider: Arc<dyn Provider>,
    /// `None` offline.
    pub api: Option<Arc<dyn ClusterApi>>,
    /// What the cache starts with.
    pub store: Store,
    /// The kinds that will come through the [`Feed`]. No plan is made until each has synced.
    pub watched: Vec<Kind>,
    /// Where the cache runs. On a thread of its own, a long list holds up no drain.
    pub cache_arbiter: ArbiterHandle,
}

/// What a live run has to watch.
pub fn watched_scopes(options: &Options) -> Vec<Scope> {
    let priorities = ObjectKey::new(options.namespace.clone(), keys::PRIORITY_CONFIG_MAP);
    let scope = |&kind: &Kind| match kind {
        Kind::ConfigMap => options.expanders.contains(&Expander::Priority).then(|| Scope::one(kind, &priorities)),
        _ => Some(Scope::all(kind)),
    };
    Kind::ALL.iter().filter_map(scope).collect()
}

/// The way into the cache for watches.
#[derive(Clone)]
pub struct Feed(Addr<ClusterCache>);

impl Feed {
    /// Returns once the cache has taken the changes, and says whether it wants more.
    pub async fn deliver(&self, kind: Kind, changes: Vec<Change>) -> bool {
        self.0.send(Observed { kind, changes }).await.unwrap_or(false)
    }
}

/// The running actors.
pub struct Autoscaler {
    cache: Addr<ClusterCache>,
    actuator: Addr<CloudActuator>,
    keeper: Addr<StateKeeper>,
    plans: watch::Receiver<Option<Arc<Plan>>>,
}

impl Autoscaler {
    pub fn start(parts: Parts) -> Self {
        let Parts { settings, clock, provider, api, store, watched, cache_arbiter } = parts;
        let (settings, acts) = (Arc::new(settings.clone()), settings.mode == Mode::Act);
        let shelf = api.clone().zip(settings.state_config_map.clone());
        let shelf = shelf.map(|(api, config_map)| Shelf { api, config_map, is_writable: acts });
        let keeper = StateKeeper { shelf, unsaved: None }.start();
        let (sender, plans) = watch::channel(None);
        let reporter = Reporter { plans: sender, logs: acts }.start();

        // The cache and the actuator each need the other's address.
        let (to_cache, cache_mailbox) = actix::dev::channel::channel(16);
        let cache = Addr::new(to_cache);
        // Without the means to write, an actuator only reads the cloud.
        let actuator =
            CloudActuator::new(settings.clone(), clock.clone(), provider, api.filter(|_| acts), cache.clone()).start();
        let planner = ScaleDownPlanner::new(settings.clone(), actuator.clone(), reporter).start();
        let estimator = ScaleUpEstimator {
            settings: settings.clone(),
            actuator: actuator.clone(),
            planner,
            keeper: keeper.clone(),
            carried: Carried::default(),
        };
        let actor = ClusterCache::new(store, &watched, settings, clock, estimator.start(), actuator.clone());
        cache_arbiter.spawn_fn(move || drop(Context::with_receiver(cache_mailbox).run(actor)));
        Self { cache, actuator, keeper, plans }
    }

    pub fn feed(&self) -> Feed {
        Feed(self.cache.clone())
    }

    /// The latest plan that has not been returned yet, or `None` if the actors have stopped.
    pub async fn next_plan(&mut self) -> Option<Arc<Plan>> {
        self.plans.changed().await.ok()?;
        self.plans.borrow_and_update().clone()
    }

    pub async fn status(&self) -> Status {
        self.cache.send(GetStatus).await.unwrap_or_default()
    }

    /// Undoes unfinished drains and stores what was learned.
    pub async fn shut_down(&self) {
        // An actor that is gone has nothing left to finish.
        let _ = futures::join!(self.actuator.send(Shutdown), self.keeper.send(Flush));
    }
}

//! One spell as leader. Its actors start from the stored state, and nothing of them outlives it.

use crate::actuator::CloudActuator;
use crate::cache::ClusterCache;
use crate::estimator::ScaleUpEstimator;
use crate::gate::Gate;
use crate::lease::{Authority, Elector};
use crate::messages::{Abandon, Attach, Flush, IsCalling, LeaseTrouble, Shutdown};
use crate::planner::ScaleDownPlanner;
use crate::reporter::{PlanReport, Reporter};
use crate::state::{Shelf, StateKeeper, Stored};
use crate::{Env, Metrics, Mode};
use actix::prelude::*;
use bellows_cloud::CloudProvider;
use bellows_cluster::live::ClusterApi;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;

/// How long a shutdown waits for calls to the cloud, whose effect the next leader should see.
const CALL_PATIENCE: Duration = Duration::from_secs(5);

/// What outlasts the terms.
pub(crate) struct Office {
    pub env: Env,
    pub provider: Arc<dyn CloudProvider>,
    pub api: Option<Arc<dyn ClusterApi>>,
    pub cache: Addr<ClusterCache>,
    pub metrics: Metrics,
    pub outlooks: watch::Sender<Option<Arc<PlanReport>>>,
}

struct Term {
    cache: Addr<ClusterCache>,
    actuator: Addr<CloudActuator>,
    keeper: Addr<StateKeeper>,
    others: [Recipient<Abandon>; 3],
}

impl Office {
    /// Leads whenever the Lease allows, until `stop`.
    pub async fn run(self, mut stop: watch::Receiver<bool>) {
        let settings = self.env.settings.lease.clone().filter(|_| self.env.settings.mode == Mode::Act);
        let Some((api, settings)) = self.api.clone().zip(settings) else {
            return self.serve(Authority::UNLIMITED, &mut stop).await;
        };
        let mut elector = Elector::new(api, settings, self.env.clock.clone());
        loop {
            let deadline = tokio::select! {
                biased;
                _ = stop.wait_for(|stop| *stop) => return,
                deadline = elector.acquire(|trouble| self.cache.do_send(LeaseTrouble(trouble))) => deadline,
            };
            tracing::info!("took the lease");
            let (renewals, authority) = Authority::until(deadline);
            tokio::select! {
                biased;
                () = elector.hold(&renewals) => tracing::warn!("lost the lease; standing by"),
                () = self.serve(authority, &mut stop) => break,
            }
        }
        elector.release().await;
    }

    async fn serve(&self, authority: Authority, stop: &mut watch::Receiver<bool>) {
        let term = tokio::select! {
            biased;
            _ = stop.wait_for(|stop| *stop) => return,
            term = self.start_term(authority) => term,
        };
        drop(stop.wait_for(|stop| *stop).await);
        // An actor that is gone has nothing left to finish.
        let _ = term.actuator.send(Shutdown).await;
        let calls_end = async {
            while term.actuator.send(IsCalling).await.unwrap_or(false) {
                tokio::time::sleep(CALL_PATIENCE / 50).await;
            }
        };
        let _ = (tokio::time::timeout(CALL_PATIENCE, calls_end).await, term.keeper.send(Flush).await);
    }

    async fn start_term(&self, authority: Authority) -> Term {
        let (env, cache) = (&self.env, self.cache.clone());
        let api = self.api.clone().map(|api| Arc::new(Gate(api, authority.clone())) as Arc<dyn ClusterApi>);
        // Without the means to write, an actor only reads.
        let writer = api.clone().filter(|_| env.settings.mode == Mode::Act);
        let shelf = api.zip(env.settings.state_config_map.clone());
        let shelf = shelf.map(|(api, config_map)| Shelf {
            api,
            config_map,
            is_writable: writer.is_some(),
            clock: env.clock.clone(),
        });
        // No round runs without what earlier runs learned, or it would buy as if it knew nothing.
        let stored = match &shelf {
            Some(shelf) => shelf.load().await,
            None => Stored::default(),
        };

        let keeper = StateKeeper::new(shelf, stored.clone()).start();
        let reporter =
            Reporter::new(env.clone(), writer.clone(), self.metrics.clone(), keeper.clone(), self.outlooks.clone())
                .start();
        let links = crate::actuator::Links {
            provider: self.provider.clone(),
            authority,
            cache: cache.clone(),
            reporter: reporter.clone(),
            keeper: keeper.clone(),
        };
        let actuator = CloudActuator::new(env.clone(), links, writer, &stored).start();
        let planner = ScaleDownPlanner::new(
            env.clone(),
            actuator.clone(),
            reporter.clone(),
            keeper.clone(),
            stored.unneeded.clone(),
        )
        .start();
        let estimator =
            ScaleUpEstimator::new(env.clone(), actuator.clone(), planner.clone(), keeper.clone(), stored).start();
        cache.do_send(Attach(Some((estimator.clone(), actuator.clone()))));
        Term { cache, actuator, keeper, others: [estimator.recipient(), planner.recipient(), reporter.recipient()] }
    }
}

impl Drop for Term {
    fn drop(&mut self) {
        self.actuator.do_send(Abandon);
        self.keeper.do_send(Abandon);
        self.others.iter().for_each(|actor| actor.do_send(Abandon));
        self.cache.do_send(Attach(None));
    }
}

macro_rules! stop_when_abandoned {
    ($($actor:ty),*) => {$(
        impl Handler<Abandon> for $actor {
            type Result = ();

            fn handle(&mut self, _: Abandon, ctx: &mut Context<Self>) {
                ctx.stop();
            }
        }
    )*};
}

stop_when_abandoned!(ClusterCache, ScaleUpEstimator, ScaleDownPlanner, Reporter, StateKeeper, crate::drain::Drain);

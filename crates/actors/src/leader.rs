//! Starts the acting actors when this replica gets the Lease, and stops them when it loses it or shuts down.

use crate::actuator::{ActuatorPeers, CloudActuator, StopChangingCloud};
use crate::cache::{ClusterCache, LeaderActors, LeadershipChanged, ProblemSource, ReportProblem};
use crate::disruption::{ControllerPeers, DisruptionController, RollBackAll};
use crate::estimator::{EstimatorPeers, ScaleUpEstimator};
use crate::fenced_api::FencedApi;
use crate::lease::{Elector, LeaseGuard};
use crate::messages::LeadershipLost;
use crate::planner::{PlannerPeers, ScaleDownPlanner};
use crate::reporter::{PlanReport, Reporter};
use crate::runtime::Runtime;
use crate::state::{ConfigMapStore, Flush, PersistedState, StateWriter};
use crate::status_writer::StatusWriter;
use crate::{Metrics, Mode};
use actix::prelude::*;
use bellows_cloud::CloudProvider;
use bellows_cluster::live::ClusterApi;
use bellows_model::DisruptionPhase;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;

/// How long a shutdown waits for rollbacks and for calls to the cloud. With the last write of
/// the state and the release of the Lease, it stays within a pod's default grace period of 30 s.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);
const SHUTDOWN_POLL: Duration = Duration::from_millis(100);

/// What outlasts each term as leader.
pub(crate) struct LeaderLoop {
    pub runtime: Runtime,
    pub provider: Arc<dyn CloudProvider>,
    pub api: Option<Arc<dyn ClusterApi>>,
    pub cache: Addr<ClusterCache>,
    pub metrics: Metrics,
    pub reports: watch::Sender<Option<Arc<PlanReport>>>,
}

/// One term as leader. Dropping it stops its actors where they stand, and nothing of them outlives it.
struct LeaderTerm {
    cache: Addr<ClusterCache>,
    actors: Vec<Recipient<LeadershipLost>>,
}

impl Drop for LeaderTerm {
    fn drop(&mut self) {
        for actor in &self.actors {
            actor.do_send(LeadershipLost);
        }
        self.cache.do_send(LeadershipChanged::Ended);
    }
}

/// The actors that have work to finish at a shutdown.
struct ActingActors {
    actuator: Addr<CloudActuator>,
    controller: Addr<DisruptionController>,
    state_writer: Addr<StateWriter>,
}

impl LeaderLoop {
    /// Leads whenever the Lease allows, until `stop`.
    pub async fn run(self, mut stop: watch::Receiver<bool>) {
        let settings = &self.runtime.settings;
        let (Some(api), Some(lease), Mode::Act) = (self.api.clone(), settings.lease.clone(), settings.mode) else {
            return self.lead(LeaseGuard::Unlimited, &mut stop).await;
        };
        let mut elector = Elector::new(api, lease, self.runtime.clock.clone());
        loop {
            let deadline = tokio::select! {
                biased;
                () = stopped(&mut stop) => return,
                deadline = elector.acquire(|cause| self.report(ProblemSource::Lease, cause)) => deadline,
            };
            tracing::info!("took the lease");
            let (renewals, deadline) = watch::channel(deadline);
            tokio::select! {
                biased;
                () = elector.hold(&renewals) => tracing::warn!("lost the lease; standing by"),
                () = self.lead(LeaseGuard::Until(deadline), &mut stop) => break,
            }
        }
        elector.release().await;
    }

    fn report(&self, source: ProblemSource, cause: Option<String>) {
        self.cache.do_send(ReportProblem { source, cause });
    }

    /// Returns after an orderly shutdown. If the Lease is lost first, this future is dropped.
    async fn lead(&self, lease: LeaseGuard, stop: &mut watch::Receiver<bool>) {
        let mut term = LeaderTerm { cache: self.cache.clone(), actors: Vec::new() };
        self.cache.do_send(LeadershipChanged::Acquired);
        let actors = tokio::select! {
            biased;
            () = stopped(stop) => return,
            actors = self.start_actors(lease, &mut term) => actors,
        };
        stopped(stop).await;

        // An actor that is gone has nothing left to finish.
        let finish_work = async {
            loop {
                let is_rolling_back = actors.controller.send(RollBackAll).await.unwrap_or(false);
                let is_calling = actors.actuator.send(StopChangingCloud).await.unwrap_or(false);
                if !is_rolling_back && !is_calling {
                    return;
                }
                tokio::time::sleep(SHUTDOWN_POLL).await;
            }
        };
        if tokio::time::timeout(SHUTDOWN_TIMEOUT, finish_work).await.is_err() {
            tracing::warn!("shutting down with work in flight, which the next leader resumes");
        }
        let _ = actors.state_writer.send(Flush).await;
    }

    async fn start_actors(&self, lease: LeaseGuard, term: &mut LeaderTerm) -> ActingActors {
        let (runtime, cache) = (&self.runtime, &self.cache);
        let api = self.api.clone().map(|api| Arc::new(FencedApi { api, lease: lease.clone() }) as Arc<dyn ClusterApi>);
        // A dry run's actors get no API, so they have no means to write.
        let writer = if runtime.settings.mode == Mode::Act { api.clone() } else { None };
        let store = api.zip(runtime.settings.state_config_map.clone()).map(|(api, config_map)| ConfigMapStore {
            api,
            config_map,
            is_writable: writer.is_some(),
            clock: runtime.clock.clone(),
        });
        let mut stored = match &store {
            Some(store) => store.load(|cause| self.report(ProblemSource::StoredState, cause)).await,
            None => PersistedState::default(),
        };
        for disruption in &stored.disruptions.in_flight {
            if disruption.phase() == DisruptionPhase::Deleting {
                stored.tracker.assume_deletion(&disruption.removal.group, &disruption.instance, runtime.now());
            }
        }

        let state_writer = StateWriter::new(store, stored.clone()).start();
        let reporter = Reporter::new(
            runtime.clone(),
            writer.clone(),
            self.metrics.clone(),
            state_writer.clone(),
            self.reports.clone(),
        )
        .start();
        let status_writer = StatusWriter::new(writer.clone(), reporter.clone().recipient()).start();
        let peers = ActuatorPeers {
            provider: self.provider.clone(),
            lease,
            cache: cache.clone(),
            reporter: reporter.clone().recipient(),
            state_writer: state_writer.clone(),
        };
        let actuator = CloudActuator::new(runtime.clone(), peers, writer.clone(), stored.tracker).start();
        let peers = ControllerPeers {
            cache: cache.clone(),
            actuator: actuator.clone(),
            reporter: reporter.clone().recipient(),
            state_writer: state_writer.clone(),
        };
        let controller = DisruptionController::new(runtime.clone(), peers, writer, stored.disruptions).start();
        let peers = PlannerPeers {
            actuator: actuator.clone(),
            controller: controller.clone(),
            reporter: reporter.clone(),
            state_writer: state_writer.clone(),
        };
        let planner = ScaleDownPlanner::new(runtime.clone(), peers, stored.unneeded).start();
        let peers = EstimatorPeers {
            actuator: actuator.clone(),
            controller: controller.clone(),
            planner: planner.clone(),
            status_writer: status_writer.clone(),
            state_writer: state_writer.clone(),
        };
        let estimator = ScaleUpEstimator::new(runtime.clone(), peers, stored.planner).start();

        let leader = LeaderActors {
            estimator: estimator.clone().recipient(),
            actuator: actuator.clone().recipient(),
            node_changes: actuator.clone().recipient(),
        };
        cache.do_send(LeadershipChanged::ActorsStarted(leader));
        term.actors = vec![
            controller.clone().recipient(),
            actuator.clone().recipient(),
            estimator.recipient(),
            planner.recipient(),
            reporter.recipient(),
            status_writer.recipient(),
            state_writer.clone().recipient(),
        ];
        ActingActors { actuator, controller, state_writer }
    }
}

/// Also returns if the sender is gone, since nobody could ask for a stop after that.
async fn stopped(stop: &mut watch::Receiver<bool>) {
    let _ = stop.wait_for(|stop| *stop).await;
}

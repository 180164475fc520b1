//! The calls of a surge: releasing pods, checking their successors, and restoring pods that no drain is going to evict.

use super::{ApplyScaleDown, DisruptionController};
use crate::actuation::ActuationEvent;
use actix::prelude::*;
use bellows_cluster::live::{ApiError, ClusterApi, Eviction, ListScope, PodRelease};
use bellows_model::{DisruptionId, Kind, Object, Pod, Snapshot, keys};
use bellows_plan::disruption::{Outcome, is_serving, released_pods};
use futures::future::join_all;
use std::sync::Arc;

const FORBIDDEN: u16 = 403;

impl DisruptionController {
    pub(super) fn release_pods(
        &mut self,
        id: DisruptionId,
        api: Arc<dyn ClusterApi>,
        pods: Vec<Arc<Pod>>,
        ctx: &mut Context<Self>,
    ) {
        let Some(entry) = self.in_flight.get_mut(&id) else { return };
        entry.disruption.record_release_sent(self.clock.now());
        let releases =
            async move { join_all(pods.into_iter().map(async |pod| (api.release_pod(&pod).await, pod))).await };
        self.run(id, releases, ctx, move |this, answers, ctx| {
            for (answer, pod) in answers {
                this.record_release(id, &pod, answer, ctx);
            }
        });
        // If it were abandoned, a pod could be released just after the rollback had restored the others.
        self.forbid_cancellation(id);
    }

    fn record_release(
        &mut self,
        id: DisruptionId,
        pod: &Arc<Pod>,
        answer: Result<PodRelease, ApiError>,
        ctx: &mut Context<Self>,
    ) {
        let why = match answer {
            Ok(PodRelease::Released) => {
                tracing::info!(pod = ?pod.key.to_string(), "released a pod, so that its ReplicaSet starts a successor");
                return self.peers.reporter.do_send(ActuationEvent::SurgeStarted { pod: pod.clone() });
            }
            Ok(PodRelease::Refused(why)) => why,
            Err(error) if error.status == Some(FORBIDDEN) => {
                format!("--surge-before-eviction lacks a permission: {error}")
            }
            Err(error) => {
                if let Some(entry) = self.in_flight.get_mut(&id) {
                    entry.disruption.record_fault(error.to_string(), self.clock.now());
                }
                return;
            }
        };
        let cause = format!("pod {} has the annotation {}, but {why}", pod.key, keys::SURGE);
        self.peers.reporter.do_send(ActuationEvent::SurgeRefused { pod: pod.clone(), why });
        self.back_off_workload(&pod.workload(), &cause);
        self.roll_back(id, Outcome::Blocked(cause), ctx);
    }

    /// A leader can die between any two of its writes, and a release can land late. So every plan looks for pods that are
    /// released with no drain behind them, whatever the flags.
    pub(super) fn restore_stray_pods(&mut self, plan: &ApplyScaleDown, ctx: &mut Context<Self>) {
        let Some(api) = self.checker.as_ref().map(|checker| checker.api.clone()) else { return };
        let is_drained = |node: &str| {
            self.disruptions().any(|disruption| disruption.node() == node && !disruption.is_rolling_back())
        };
        let with_released = plan.snapshot.bound_pods.iter().filter(|(_, pods)| pods.summary().has_released);
        let released = with_released.flat_map(|(node, _)| released_pods(&plan.snapshot, node));
        let strays: Vec<Arc<Pod>> =
            released.filter(|pod| !pod.node.as_deref().is_some_and(is_drained)).cloned().collect();
        if strays.is_empty() || std::mem::replace(&mut self.is_restoring_strays, true) {
            return;
        }
        ctx.spawn(
            restore(api, strays, &plan.snapshot).into_actor(self).map(|(), this, _| this.is_restoring_strays = false),
        );
    }
}

/// A failure is only logged, since the next plan tries again.
pub(super) fn restore(
    api: Arc<dyn ClusterApi>,
    pods: Vec<Arc<Pod>>,
    snapshot: &Snapshot,
) -> impl Future<Output = ()> + use<> {
    let restorations = pods.into_iter().map(|pod| {
        let (api, has_replica_set) = (api.clone(), snapshot.controller_of(&pod).is_some());
        async move {
            // Nothing would adopt a pod whose ReplicaSet has been deleted, and nothing wants it any more.
            let result = if has_replica_set {
                api.restore_pod(&pod).await.map_err(|error| error.to_string())
            } else {
                match api.evict(&pod, pod.shape.eviction.grace_seconds).await {
                    Ok(Eviction::Granted) => Ok(()),
                    Ok(Eviction::Refused(cause)) | Err(ApiError { cause, .. }) => Err(cause),
                }
            };
            let pod = pod.key.to_string();
            match result {
                Ok(()) if has_replica_set => tracing::info!(?pod, "gave a released pod back to its ReplicaSet"),
                Ok(()) => tracing::info!(?pod, "evicted a released pod whose ReplicaSet has been deleted"),
                Err(cause) => tracing::warn!(?pod, ?cause, "a released pod is still without its ReplicaSet"),
            }
        }
    });
    let all = join_all(restorations);
    async move {
        all.await;
    }
}

/// The watch may not show yet that a successor has failed. `Some` says which one is not ready after all.
pub(super) async fn failed_successor(
    api: &dyn ClusterApi,
    successors: Option<&[Arc<Pod>]>,
) -> Result<Option<String>, ApiError> {
    // A leader without `--surge-before-eviction` can resume a drain that has released pods.
    let Some(successors) = successors else { return Ok(Some("its successor is not ready".into())) };
    // The newest is the one that takes the evicted pod's place.
    let Some(newest) = successors.iter().max_by_key(|pod| pod.created) else { return Ok(None) };
    let live = api.list(&ListScope::one(Kind::Pod, &newest.key)).await?;
    let is_ready =
        live.iter().any(|object| matches!(object, Object::Pod(pod) if pod.uid == newest.uid && is_serving(pod)));
    Ok((!is_ready).then(|| format!("its successor {} is no longer ready", newest.key)))
}

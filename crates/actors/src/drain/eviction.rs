//! Evicts a node's pods through the Eviction API, and waits for them to go.

use super::{Job, POLL, Step};
use crate::messages::DrainOutcome;
use bellows_cluster::live::Eviction;
use bellows_model::{Pod, elapsed};
use bellows_plan::Inspection;
use futures::future::join_all;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const EVICTION_RETRY: Duration = Duration::from_secs(3);
/// How long past its grace period a pod may take to go.
const TERMINATION_SLACK: Duration = Duration::from_secs(30);

impl Job {
    pub(super) async fn evict_all(&self, mut pods: Vec<Arc<Pod>>) -> Step<()> {
        // One that is terminating keeps the grace period that it was given.
        pods.retain(|pod| pod.deletion.is_none());
        let started = Instant::now();
        while !pods.is_empty() {
            let answers = join_all(pods.iter().map(|pod| self.evict(pod))).await;
            let refused: Vec<_> =
                pods.into_iter().zip(answers).filter_map(|(pod, answer)| Some((pod, answer.err()?))).collect();
            let Some((pod, cause)) = refused.first() else { break };
            if started.elapsed() >= self.settings.drain.max_eviction_time {
                return Err(DrainOutcome::Undone(format!("pod {} could not be evicted: {cause}", pod.key)));
            }
            tracing::debug!(pod = ?pod.key.to_string(), ?cause, "an eviction was refused");
            sleep(EVICTION_RETRY).await;
            self.glance().await?;
            pods = refused.into_iter().map(|(pod, _)| pod).collect();
        }
        self.await_departure().await
    }

    async fn evict(&self, pod: &Pod) -> Result<(), String> {
        let grace = pod.shape.eviction.grace_seconds.min(self.settings.drain.max_grace_seconds);
        match self.api.evict(pod, grace).await {
            Ok(Eviction::Granted) => Ok(()),
            Ok(Eviction::Refused(cause)) => Err(cause),
            Err(error) => Err(error.cause),
        }
    }

    async fn await_departure(&self) -> Step<()> {
        let started = Instant::now();
        loop {
            let inspection = self.glance().await?;
            let is_late = |pod: &&Arc<Pod>| match pod.deletion {
                Some(deadline) => elapsed(deadline, (self.clock)()) > TERMINATION_SLACK,
                None => started.elapsed() > TERMINATION_SLACK,
            };
            if let Some(pod) = self.still_there(&inspection).find(is_late) {
                return Err(DrainOutcome::Undone(format!("pod {} did not end within its grace period", pod.key)));
            }
            if self.still_there(&inspection).next().is_none() {
                return Ok(());
            }
            sleep(POLL).await;
        }
    }

    /// A dead kubelet cannot finish a pod, so there an evicted one counts as gone when its grace period ends.
    pub(super) fn still_there<'a>(&self, inspection: &'a Inspection) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
        let now = (self.clock)();
        inspection
            .pods
            .iter()
            .filter(move |pod| inspection.node_ready || pod.deletion.is_none_or(|deadline| now < deadline))
    }

    /// Gives DaemonSet pods notice. It is a courtesy, so a refusal holds nothing up.
    pub(super) async fn evict_daemons(&self, daemons: &[Arc<Pod>]) {
        let settings = &self.settings.drain;
        let by_default = if self.removal.pods.is_empty() {
            settings.evict_daemons_of_empty
        } else {
            settings.evict_daemons_of_occupied
        };
        let wanted = daemons.iter().filter(|pod| pod.shape.eviction.evict_daemon.unwrap_or(by_default));
        for cause in join_all(wanted.map(|pod| self.evict(pod))).await.into_iter().filter_map(Result::err) {
            tracing::debug!(node = ?self.removal.node, ?cause, "a DaemonSet pod was not evicted");
        }
    }
}

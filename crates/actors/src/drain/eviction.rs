//! Evicts a node's pods through the Eviction API, and waits for them to go.

use super::{Job, POLL, Step};
use crate::happening::Happening;
use crate::messages::{DrainOutcome, Lingering};
use bellows_cluster::live::Eviction;
use bellows_model::{Pod, elapsed};
use bellows_plan::DrainStatus;
use futures::future::join_all;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const EVICTION_RETRY: Duration = Duration::from_secs(3);
/// How long past its grace period a pod may take to go.
const TERMINATION_SLACK: Duration = Duration::from_secs(30);

/// After this long, a drain that only waits for pods to stop no longer holds up the next.
const LINGERING: Duration = Duration::from_mins(1);

impl Job {
    /// From the lowest priority up.
    fn bands(&self, pods: impl IntoIterator<Item = Arc<Pod>>) -> Vec<Vec<Arc<Pod>>> {
        let mut bands: BTreeMap<i32, Vec<Arc<Pod>>> = BTreeMap::new();
        pods.into_iter()
            .for_each(|pod| bands.entry(self.env.settings.planning.scale_down.bands.of(&pod).0).or_default().push(pod));
        bands.into_values().collect()
    }

    pub(super) async fn evict_all(&self, pods: Vec<Arc<Pod>>) -> Step<()> {
        let bands = self.bands(pods);
        for (index, band) in bands.iter().enumerate() {
            self.evict_band(band.clone()).await?;
            self.await_departure(band, index + 1 == bands.len()).await?;
        }
        Ok(())
    }

    async fn evict_band(&self, mut pods: Vec<Arc<Pod>>) -> Step<()> {
        // One that is terminating keeps the grace period that it was given.
        pods.retain(|pod| pod.deletion.is_none());
        let started = Instant::now();
        while !pods.is_empty() {
            let answers = join_all(pods.iter().map(|pod| self.evict(pod))).await;
            let refused: Vec<_> =
                pods.into_iter().zip(answers).filter_map(|(pod, answer)| Some((pod, answer.err()?))).collect();
            let Some((pod, cause)) = refused.first() else { break };
            if started.elapsed() >= self.env.settings.drain.max_eviction_time {
                refused.iter().for_each(|(pod, cause)| {
                    self.reporter.do_send(Happening::Evicted { pod: pod.clone(), refusal: Some(cause.clone()) })
                });
                return Err(DrainOutcome::Undone(format!("pod {} could not be evicted: {cause}", pod.key)));
            }
            tracing::debug!(pod = ?pod.key.to_string(), ?cause, "an eviction was refused");
            sleep(EVICTION_RETRY).await;
            self.glance().await?;
            pods = refused.into_iter().map(|(pod, _)| pod).collect();
        }
        Ok(())
    }

    async fn evict(&self, pod: &Arc<Pod>) -> Result<(), String> {
        let grace = self.env.settings.planning.scale_down.bands.of(pod).1;
        match self.api.evict(pod, grace).await {
            Ok(Eviction::Granted) => {
                self.reporter.do_send(Happening::Evicted { pod: pod.clone(), refusal: None });
                Ok(())
            }
            Ok(Eviction::Refused(cause)) => Err(cause),
            Err(error) => Err(error.cause),
        }
    }

    async fn await_departure(&self, band: &[Arc<Pod>], mut may_linger: bool) -> Step<()> {
        let started = Instant::now();
        loop {
            let inspection = self.glance().await?;
            let left = || self.still_there(&inspection).filter(|pod| band.iter().any(|it| it.key == pod.key));
            let is_late = |pod: &&Arc<Pod>| match pod.deletion {
                Some(deadline) => elapsed(deadline, (self.env.clock)()) > TERMINATION_SLACK,
                None => started.elapsed() > TERMINATION_SLACK,
            };
            if let Some(pod) = left().find(is_late) {
                return Err(DrainOutcome::Undone(format!("pod {} did not end within its grace period", pod.key)));
            }
            if left().next().is_none() {
                return Ok(());
            }
            if may_linger && started.elapsed() >= LINGERING {
                may_linger = false;
                self.actuator.do_send(Lingering(self.removal.node.clone()));
            }
            sleep(POLL).await;
        }
    }

    /// A dead kubelet cannot finish a pod, so there an evicted one counts as gone when its grace period ends.
    pub(super) fn still_there<'a>(&self, inspection: &'a DrainStatus) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
        let now = (self.env.clock)();
        inspection
            .pods
            .iter()
            .filter(move |pod| inspection.node_ready || pod.deletion.is_none_or(|deadline| now < deadline))
    }

    /// Gives DaemonSet pods notice. It is a courtesy, so a refusal holds nothing up.
    pub(super) async fn evict_daemons(&self, daemons: &[Arc<Pod>]) -> Step<()> {
        let settings = &self.env.settings.drain;
        let by_default = if self.removal.pods.is_empty() {
            settings.evict_daemons_of_empty
        } else {
            settings.evict_daemons_of_occupied
        };
        let wanted = daemons.iter().filter(|pod| pod.shape.eviction.evict_daemon.unwrap_or(by_default));
        for band in self.bands(wanted.cloned()) {
            for cause in join_all(band.iter().map(|pod| self.evict(pod))).await.into_iter().filter_map(Result::err) {
                tracing::debug!(node = ?self.removal.node, ?cause, "a DaemonSet pod was not evicted");
            }
            if settings.awaits_daemons {
                let grace =
                    band.iter().map(|pod| self.env.settings.planning.scale_down.bands.of(pod).1).max().unwrap_or(0);
                let have_gone =
                    |it: &DrainStatus| !it.stopping_daemons.iter().any(|pod| band.iter().any(|it| it.uid == pod.uid));
                // The cache has to show them stopping before their absence means anything.
                sleep(POLL).await;
                self.wait_for(Duration::from_secs(grace.into()), have_gone).await?;
            }
        }
        Ok(())
    }
}

//! Leader election on upstream's Lease. Expiry is timed on the local monotonic clock, so clocks need not agree.

use crate::{Clock, LeaseSettings};
use bellows_cluster::live::{ApiError, ClusterApi, Lease};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

/// The right to act. Once it has lapsed it never comes back: a new term gets a new one.
#[derive(Clone)]
pub(crate) struct Authority(Option<watch::Receiver<Instant>>);

impl Authority {
    pub const UNLIMITED: Self = Self(None);

    /// With the means to extend it. Dropping those ends it.
    pub fn until(deadline: Instant) -> (watch::Sender<Instant>, Self) {
        let (renewals, deadline) = watch::channel(deadline);
        (renewals, Self(Some(deadline)))
    }

    pub fn holds(&self) -> bool {
        self.0.as_ref().is_none_or(|deadline| deadline.has_changed().is_ok() && Instant::now() < *deadline.borrow())
    }
}

pub(crate) struct Elector {
    api: Arc<dyn ClusterApi>,
    settings: LeaseSettings,
    clock: Clock,
    /// The Lease as last seen, and since when it has looked like that.
    observed: Option<(Lease, Instant)>,
}

impl Elector {
    pub fn new(api: Arc<dyn ClusterApi>, settings: LeaseSettings, clock: Clock) -> Self {
        Self { api, settings, clock, observed: None }
    }

    /// Waits for the Lease, and returns until when it may be acted on. `report` is told what stands in the way.
    pub async fn acquire(&mut self, report: impl Fn(Option<String>)) -> Instant {
        let mut told = String::new();
        loop {
            let attempt = self.attempt().await;
            report(attempt.as_ref().err().map(ToString::to_string));
            match attempt {
                Ok(Ok(deadline)) if Instant::now() < deadline => return deadline,
                Ok(Err(holder)) if holder != told => {
                    tracing::info!(?holder, "standing by while another holds the lease");
                    told = holder;
                }
                Err(error) if error.to_string() != told => {
                    told = error.to_string();
                    tracing::warn!(cause = ?told, "the lease cannot be taken");
                }
                _ => {}
            }
            sleep(self.settings.retry_period).await;
        }
    }

    /// Renews the Lease, and returns once that has failed for too long.
    pub async fn hold(&mut self, deadline: &watch::Sender<Instant>) {
        loop {
            let until = *deadline.borrow();
            let renewal = async {
                sleep(self.settings.retry_period).await;
                self.attempt().await
            };
            match timeout_at(until, renewal).await {
                Ok(Ok(Ok(extended))) if Instant::now() < until => drop(deadline.send_replace(extended)),
                Ok(Err(error)) => tracing::warn!(cause = ?error.to_string(), "the lease was not renewed"),
                _ => return,
            }
        }
    }

    /// Lets a standby take over without waiting.
    pub async fn release(&self) {
        let release = async {
            let own =
                self.api.read_lease(&self.settings.key).await?.filter(|lease| lease.holder == self.settings.identity);
            let Some(lease) = own else { return Ok(()) };
            self.api
                .write_lease(
                    &self.settings.key,
                    &Lease { holder: String::new(), duration: Duration::from_secs(1), ..lease },
                )
                .await
        };
        if !matches!(timeout(self.settings.retry_period, release).await, Ok(Ok(()))) {
            tracing::warn!("the lease was not released, so a standby waits for it to run out");
        }
    }

    /// The new deadline, or who holds the Lease.
    async fn attempt(&mut self) -> Result<Result<Instant, String>, ApiError> {
        let LeaseSettings { key, identity, duration, renew_deadline, .. } = &self.settings;
        let found = self.api.read_lease(key).await?;
        // Deleting the Lease does not stop its holder, so what was last seen still has to run out.
        if let Some(found) =
            found.as_ref().filter(|found| self.observed.as_ref().is_none_or(|(seen, _)| seen != *found))
        {
            self.observed = Some((found.clone(), Instant::now()));
        }
        let is_anothers = |(seen, since): &&(Lease, Instant)| {
            !seen.holder.is_empty() && seen.holder != *identity && since.elapsed() <= seen.duration
        };
        if let Some((seen, _)) = self.observed.as_ref().filter(is_anothers) {
            return Ok(Err(seen.holder.clone()));
        }

        let (mut lease, now, started) = (found.unwrap_or_default(), Some((self.clock)()), Instant::now());
        if lease.holder != *identity {
            (lease.acquired, lease.transitions) =
                (now, lease.transitions.saturating_add((!lease.version.is_empty()).into()));
        }
        self.api
            .write_lease(key, &Lease { holder: identity.clone(), duration: *duration, renewed: now, ..lease })
            .await?;
        Ok(Ok(started + *renew_deadline))
    }
}

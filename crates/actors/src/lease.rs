//! Leader election on upstream's Lease. Expiry is timed on the local monotonic clock, so clocks need not agree.

use crate::{Clock, LeaseSettings};
use bellows_cluster::live::{ApiError, ClusterApi, Lease};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

/// The right to act. Once it has lapsed it never comes back: a new term as leader gets a new one.
#[derive(Clone)]
pub(crate) enum LeaseGuard {
    /// Leader election is off.
    Unlimited,
    /// Until this deadline, which each renewal moves. It also ends when the sender is dropped.
    Until(watch::Receiver<Instant>),
}

impl LeaseGuard {
    pub const LOST: &str = "the lease is lost";

    pub fn is_held(&self) -> bool {
        match self {
            Self::Unlimited => true,
            Self::Until(deadline) => {
                let is_being_renewed = deadline.has_changed().is_ok();
                is_being_renewed && Instant::now() < *deadline.borrow()
            }
        }
    }
}

pub(crate) struct Elector {
    api: Arc<dyn ClusterApi>,
    settings: LeaseSettings,
    clock: Clock,
    observed: Option<ObservedLease>,
}

/// The Lease as it was last read, and since when it has been like that.
struct ObservedLease {
    lease: Lease,
    since: Instant,
}

enum Attempt {
    Held { deadline: Instant },
    HeldByAnother { holder: String },
}

impl Elector {
    pub fn new(api: Arc<dyn ClusterApi>, settings: LeaseSettings, clock: Clock) -> Self {
        Self { api, settings, clock, observed: None }
    }

    /// Waits for the Lease, and returns until when it may be acted on. `report` is told of each error, and of its end.
    pub async fn acquire(&mut self, report: impl Fn(Option<String>)) -> Instant {
        let mut last_logged = String::new();
        loop {
            let attempt = self.attempt().await;
            report(attempt.as_ref().err().map(ToString::to_string));
            match attempt {
                Ok(Attempt::Held { deadline }) if Instant::now() < deadline => return deadline,
                Ok(Attempt::HeldByAnother { holder }) if holder != last_logged => {
                    tracing::info!(?holder, "standing by while another holds the lease");
                    last_logged = holder;
                }
                Err(error) if error.to_string() != last_logged => {
                    last_logged = error.to_string();
                    tracing::warn!(cause = ?last_logged, "the lease cannot be taken");
                }
                _ => {}
            }
            sleep(self.settings.retry_period).await;
        }
    }

    /// Renews the Lease and moves `deadline` with it. Returns once the deadline has passed or another holds the Lease.
    pub async fn hold(&mut self, deadline: &watch::Sender<Instant>) {
        loop {
            let current = *deadline.borrow();
            let renewal = async {
                sleep(self.settings.retry_period).await;
                self.attempt().await
            };
            let Ok(attempt) = timeout_at(current, renewal).await else { return };
            match attempt {
                Ok(Attempt::Held { deadline: extended }) if Instant::now() < current => {
                    deadline.send_replace(extended);
                }
                Ok(_) => return,
                Err(error) => tracing::warn!(cause = ?error.to_string(), "the lease was not renewed"),
            }
        }
    }

    /// Lets a standby take over without waiting.
    pub async fn release(&self) {
        let release = async {
            let Some(lease) = self.api.read_lease(&self.settings.key).await? else { return Ok(()) };
            if lease.holder != self.settings.identity {
                return Ok(());
            }
            let released = Lease { holder: String::new(), duration: Duration::from_secs(1), ..lease };
            self.api.write_lease(&self.settings.key, &released).await
        };
        if !matches!(timeout(self.settings.retry_period, release).await, Ok(Ok(()))) {
            tracing::warn!("the lease was not released, so a standby waits for it to run out");
        }
    }

    async fn attempt(&mut self) -> Result<Attempt, ApiError> {
        let LeaseSettings { key, identity, duration, renew_deadline, .. } = &self.settings;
        let found = self.api.read_lease(key).await?;
        // Deleting the Lease does not stop its holder, so a missing one leaves what was last seen to run out.
        if let Some(found) = &found
            && self.observed.as_ref().is_none_or(|observed| observed.lease != *found)
        {
            self.observed = Some(ObservedLease { lease: found.clone(), since: Instant::now() });
        }
        if let Some(ObservedLease { lease, since }) = &self.observed
            && !lease.holder.is_empty()
            && lease.holder != *identity
            && since.elapsed() <= lease.duration
        {
            return Ok(Attempt::HeldByAnother { holder: lease.holder.clone() });
        }

        let started = Instant::now();
        let now = Some((self.clock)());
        let mut lease = found.unwrap_or_default();
        if lease.holder != *identity {
            lease.acquired = now;
            let exists = !lease.version.is_empty();
            if exists {
                lease.transitions = lease.transitions.saturating_add(1);
            }
        }
        self.api
            .write_lease(key, &Lease { holder: identity.clone(), duration: *duration, renewed: now, ..lease })
            .await?;
        Ok(Attempt::Held { deadline: started + *renew_deadline })
    }
}

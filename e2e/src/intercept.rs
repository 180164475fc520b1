//! Holds and fails chosen requests. The proxies of the API server and of the provider share this.

use crate::waiting::TIMEOUT;
use anyhow::{Context, Result};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use tokio::sync::oneshot;

type Matcher<R> = Box<dyn Fn(&R) -> bool + Send>;

/// Keeps one request from the server until it is dropped.
pub struct Hold {
    reached: oneshot::Receiver<()>,
    _release: oneshot::Sender<()>,
}

impl Hold {
    /// Waits until the request has come.
    pub async fn reached(&mut self) -> Result<()> {
        let reached = tokio::time::timeout(TIMEOUT, &mut self.reached).await;
        Ok(reached.context("the request to be held never came")??)
    }
}

/// Fails every matching request until it is dropped. Those requests never reach the server.
pub struct Outage {
    hits: Arc<AtomicUsize>,
}

impl Outage {
    /// How many requests it has failed.
    pub fn hits(&self) -> usize {
        self.hits.load(Ordering::Relaxed)
    }

    pub async fn until_hits(&self, count: usize) -> Result<()> {
        crate::eventually(&format!("{count} requests have been failed"), async || Ok(self.hits() >= count)).await
    }
}

/// The proxy's end of a [`Hold`].
struct PendingHold<R> {
    matches: Matcher<R>,
    reached: oneshot::Sender<()>,
    released: oneshot::Receiver<()>,
}

/// The proxy's end of an [`Outage`], which is over once `hits` has no owner.
struct FailureRule<R, F> {
    matches: Matcher<R>,
    failure: F,
    hits: Weak<AtomicUsize>,
}

/// The holds and outages for requests of type `R`, which fail with an `F`. Of several that match, the oldest applies.
pub(crate) struct Interceptor<R, F> {
    holds: Mutex<Vec<PendingHold<R>>>,
    rules: Mutex<Vec<FailureRule<R, F>>>,
}

/// Locks a mutex, even if a failed test has poisoned it.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<R, F> Default for Interceptor<R, F> {
    fn default() -> Self {
        Self { holds: Mutex::default(), rules: Mutex::default() }
    }
}

impl<R, F: Clone> Interceptor<R, F> {
    pub fn hold(&self, matches: impl Fn(&R) -> bool + Send + 'static) -> Hold {
        let (notify_reached, reached) = oneshot::channel();
        let (release, released) = oneshot::channel();
        lock(&self.holds).push(PendingHold { matches: Box::new(matches), reached: notify_reached, released });
        Hold { reached, _release: release }
    }

    pub fn fail(&self, failure: F, matches: impl Fn(&R) -> bool + Send + 'static) -> Outage {
        let hits = Arc::default();
        lock(&self.rules).push(FailureRule { matches: Box::new(matches), failure, hits: Arc::downgrade(&hits) });
        Outage { hits }
    }

    /// Waits while the request is held. `Err` is the failure to answer with in the server's place.
    pub async fn admit(&self, request: &R) -> Result<(), F> {
        if let Some(hold) = self.take_hold(request) {
            // Either call fails only when the hold is dropped, which is the release.
            let _ = hold.reached.send(());
            let _ = hold.released.await;
        }
        for rule in lock(&self.rules).iter() {
            if let Some(hits) = rule.hits.upgrade()
                && (rule.matches)(request)
            {
                hits.fetch_add(1, Ordering::Relaxed);
                return Err(rule.failure.clone());
            }
        }
        Ok(())
    }

    fn take_hold(&self, request: &R) -> Option<PendingHold<R>> {
        let mut holds = lock(&self.holds);
        let index = holds.iter().position(|hold| (hold.matches)(request))?;
        Some(holds.remove(index))
    }
}

//! A cache for answers from AWS that rarely change.

use crate::clients::{AwsError, Fault};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::Instant;

/// Long enough that an IAM policy without an action causes almost no calls, and short enough that a fix is noticed.
pub(crate) const TTL_AFTER_DENIAL: Duration = Duration::from_mins(20);
/// It doubles with each failure in a row, so that a brief fault costs little time and a long one few calls.
const FIRST_TTL_AFTER_FAILURE: Duration = Duration::from_secs(5);
const MAX_TTL_AFTER_FAILURE: Duration = Duration::from_mins(2);
/// Each launch template version and image has a key of its own, so keys that are no longer used must be dropped.
const EVICT_UNUSED_AFTER: Duration = Duration::from_hours(1);

/// Only a key's first fetch is waited for. Later ones run in the background while the last answer is used, and a
/// failed one leaves the last good value in place. Concurrent callers for one key share one fetch.
pub(crate) struct TtlCache<V> {
    ttl: Duration,
    entries: Mutex<HashMap<String, Entry<V>>>,
    /// Set while the latest fetch of any key got no answer. Even first fetches are then not waited for, since each
    /// would hold up an inventory until it timed out.
    outage: Arc<Mutex<Option<AwsError>>>,
}

struct Entry<V> {
    last_used: Instant,
    slot: watch::Sender<Slot<V>>,
}

struct Slot<V> {
    /// `None` until the first fetch ends.
    result: Option<Result<V, AwsError>>,
    /// `None` during a fetch.
    expires: Option<Instant>,
    ttl_after_failure: Duration,
}

impl<V> Slot<V> {
    fn store(&mut self, result: Result<V, AwsError>, ttl: Duration) {
        let ttl = match &result {
            Ok(_) => {
                self.ttl_after_failure = FIRST_TTL_AFTER_FAILURE;
                ttl
            }
            Err(error) if error.fault == Fault::Denied => TTL_AFTER_DENIAL,
            Err(_) => {
                let next = (self.ttl_after_failure * 2).min(MAX_TTL_AFTER_FAILURE);
                std::mem::replace(&mut self.ttl_after_failure, next)
            }
        };
        self.expires = Some(Instant::now() + ttl);
        if result.is_ok() || !matches!(self.result, Some(Ok(_))) {
            self.result = Some(result);
        }
    }
}

impl<V: Clone + Send + Sync + 'static> TtlCache<V> {
    pub fn new(ttl: Duration) -> Self {
        Self { ttl, entries: Mutex::default(), outage: Arc::default() }
    }

    fn slot(&self, key: &str) -> watch::Sender<Slot<V>> {
        let mut entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        if !entries.contains_key(key) {
            entries.retain(|_, entry| entry.last_used.elapsed() < EVICT_UNUSED_AFTER);
        }
        let now = Instant::now();
        let empty = Slot { result: None, expires: Some(now), ttl_after_failure: FIRST_TTL_AFTER_FAILURE };
        let entry =
            entries.entry(key.into()).or_insert_with(|| Entry { last_used: now, slot: watch::Sender::new(empty) });
        entry.last_used = now;
        entry.slot.clone()
    }

    /// `fetch` is run only if the key's answer is missing or has expired.
    pub async fn get<F>(&self, key: &str, fetch: impl FnOnce() -> F) -> Result<V, AwsError>
    where
        F: Future<Output = Result<V, AwsError>> + Send + 'static,
    {
        let slot = self.slot(key);
        if slot.send_if_modified(|slot| slot.expires.take_if(|expires| *expires <= Instant::now()).is_some()) {
            self.spawn_fetch(slot.clone(), fetch());
        }
        let mut changes = slot.subscribe();
        loop {
            let result = changes.borrow_and_update().result.clone();
            let outage = || self.outage.lock().unwrap_or_else(PoisonError::into_inner).clone().map(Err);
            if let Some(result) = result.or_else(outage) {
                return result;
            }
            // It cannot fail, since `slot` keeps the channel open.
            let _ = changes.changed().await;
        }
    }

    fn spawn_fetch(
        &self,
        slot: watch::Sender<Slot<V>>,
        fetch: impl Future<Output = Result<V, AwsError>> + Send + 'static,
    ) {
        let (ttl, outage, fetch) = (self.ttl, self.outage.clone(), Box::pin(fetch));
        tokio::spawn(async move {
            let result = fetch.await;
            let unanswered = result.as_ref().err().filter(|error| error.fault == Fault::NoAnswer);
            *outage.lock().unwrap_or_else(PoisonError::into_inner) = unanswered.cloned();
            slot.send_modify(|slot| slot.store(result, ttl));
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::future::{pending, ready};
    use tokio::time::sleep;

    const MOMENT: Duration = Duration::from_millis(1);

    #[tokio::test(start_paused = true)]
    async fn a_failure_keeps_the_last_good_answer_and_is_not_asked_again_at_once() {
        let cache = TtlCache::new(Duration::ZERO);
        assert_eq!(cache.get("a", || ready(Ok(1))).await.unwrap(), 1);
        for answer in [Err(AwsError::missing("x", "a")), Ok(2), Ok(2)] {
            assert_eq!(cache.get("a", || ready(answer)).await.unwrap(), 1);
            sleep(MOMENT).await;
        }
        sleep(FIRST_TTL_AFTER_FAILURE).await;
        assert_eq!(cache.get("a", || ready(Ok(2))).await.unwrap(), 1);
        sleep(MOMENT).await;
        assert_eq!(cache.get("a", pending).await.unwrap(), 2);
        assert!(cache.get("b", || ready(Err(AwsError::missing("x", "b")))).await.is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn an_api_that_does_not_answer_is_waited_for_only_once() {
        let cache = TtlCache::new(Duration::from_hours(1));
        let unanswered = AwsError { fault: Fault::NoAnswer, ..AwsError::missing("x", "a") };
        assert!(cache.get("a", || ready(Err(unanswered))).await.is_err());
        assert!(cache.get("b", pending).await.is_err());
        assert!(cache.get("c", || ready(Ok(3))).await.is_err());
        sleep(MOMENT).await;
        assert_eq!(cache.get("c", pending).await.unwrap(), 3);
        assert_eq!(cache.get("d", || ready(Ok(4))).await.unwrap(), 4);
    }
}

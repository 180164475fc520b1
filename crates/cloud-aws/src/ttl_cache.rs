//! A cache for answers from AWS that rarely change.

use crate::clients::{AwsError, Fault};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Long enough that an IAM policy without an action causes almost no calls, and short enough that a fix is noticed.
const TTL_AFTER_DENIAL: Duration = Duration::from_mins(20);
/// Keeps a failing API from slowing down every inventory.
const TTL_AFTER_FAILURE: Duration = Duration::from_mins(2);
/// Each launch template version and image has a key of its own, so keys that are no longer used must be dropped.
const EVICT_UNUSED_AFTER: Duration = Duration::from_hours(1);

/// Concurrent callers for one key share one fetch. A failed fetch leaves the last good value in place.
pub(crate) struct TtlCache<V> {
    ttl: Duration,
    entries: Mutex<HashMap<String, Entry<V>>>,
}

struct Entry<V> {
    last_used: Instant,
    slot: Slot<V>,
}

/// It is locked during a fetch, and empty until the first one ends.
type Slot<V> = Arc<tokio::sync::Mutex<Option<Cached<V>>>>;

struct Cached<V> {
    result: Result<V, AwsError>,
    expires: Instant,
}

impl<V: Clone> TtlCache<V> {
    pub fn new(ttl: Duration) -> Self {
        Self { ttl, entries: Mutex::default() }
    }

    fn slot(&self, key: &str) -> Slot<V> {
        let mut entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        if !entries.contains_key(key) {
            entries.retain(|_, entry| entry.last_used.elapsed() < EVICT_UNUSED_AFTER);
        }
        let entry =
            entries.entry(key.into()).or_insert_with(|| Entry { last_used: Instant::now(), slot: Slot::default() });
        entry.last_used = Instant::now();
        entry.slot.clone()
    }

    pub async fn get(&self, key: &str, fetch: impl Future<Output = Result<V, AwsError>>) -> Result<V, AwsError> {
        let mut slot = self.slot(key).lock_owned().await;
        if let Some(cached) = slot.as_ref()
            && Instant::now() < cached.expires
        {
            return cached.result.clone();
        }
        let mut result = Box::pin(fetch).await;
        let ttl = match &result {
            Ok(_) => self.ttl,
            Err(error) if error.fault == Fault::Denied => TTL_AFTER_DENIAL,
            Err(_) => TTL_AFTER_FAILURE,
        };
        if result.is_err()
            && let Some(Cached { result: Ok(last_good), .. }) = slot.take()
        {
            result = Ok(last_good);
        }
        *slot = Some(Cached { result: result.clone(), expires: Instant::now() + ttl });
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_failure_keeps_the_last_good_answer_and_is_not_asked_again_at_once() {
        let cache = TtlCache::new(Duration::ZERO);
        assert_eq!(cache.get("a", async { Ok(1) }).await.unwrap(), 1);
        assert_eq!(cache.get("a", async { Err(AwsError::missing("x", "a")) }).await.unwrap(), 1);
        assert_eq!(cache.get("a", async { Ok(2) }).await.unwrap(), 1);
        assert!(cache.get("b", async { Err(AwsError::missing("x", "b")) }).await.is_err());
    }
}

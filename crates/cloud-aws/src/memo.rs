use crate::clients::{AwsError, Fault};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Long enough that a policy without an action costs next to no calls, short enough that a fix is noticed.
const AFTER_DENIAL: Duration = Duration::from_mins(20);
const AFTER_FAILURE: Duration = Duration::from_mins(2);
const UNUSED: Duration = Duration::from_hours(1);

type Entry<V> = Arc<tokio::sync::Mutex<Option<(Instant, Result<V, AwsError>)>>>;

/// Answers by key, each fetched once however many ask. A failure leaves the last good answer in place.
pub(crate) struct Memo<V> {
    lifetime: Duration,
    /// With when each was last asked for.
    entries: Mutex<HashMap<String, (Instant, Entry<V>)>>,
}

impl<V: Clone> Memo<V> {
    pub fn new(lifetime: Duration) -> Self {
        Self { lifetime, entries: Mutex::default() }
    }

    fn entry(&self, key: &str) -> Entry<V> {
        let mut entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        if !entries.contains_key(key) {
            entries.retain(|_, (asked, _)| asked.elapsed() < UNUSED);
        }
        let (asked, entry) = entries.entry(key.into()).or_insert_with(|| (Instant::now(), Entry::default()));
        *asked = Instant::now();
        entry.clone()
    }

    pub async fn get(&self, key: &str, fetch: impl Future<Output = Result<V, AwsError>>) -> Result<V, AwsError> {
        let mut entry = self.entry(key).lock_owned().await;
        if let Some((_, answer)) = entry.as_ref().filter(|(expiry, _)| Instant::now() < *expiry) {
            return answer.clone();
        }
        let (lifetime, answer) = match Box::pin(fetch).await {
            Ok(value) => (self.lifetime, Ok(value)),
            Err(error) => {
                let lifetime = if error.fault == Fault::Denied { AFTER_DENIAL } else { AFTER_FAILURE };
                (lifetime, entry.take().and_then(|(_, last)| last.ok()).ok_or(error))
            }
        };
        *entry = Some((Instant::now() + lifetime, answer.clone()));
        answer
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_failure_keeps_the_last_good_answer_and_is_not_asked_again_at_once() {
        let memo = Memo::new(Duration::ZERO);
        assert_eq!(memo.get("a", async { Ok(1) }).await.unwrap(), 1);
        assert_eq!(memo.get("a", async { Err(AwsError::missing("x", "a")) }).await.unwrap(), 1);
        assert_eq!(memo.get("a", async { Ok(2) }).await.unwrap(), 1);
        assert!(memo.get("b", async { Err(AwsError::missing("x", "b")) }).await.is_err());
    }
}

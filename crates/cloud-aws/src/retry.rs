//! Retries for writes. The SDK's own are off for them, since they would hide an attempt whose outcome is unknown.

use crate::clients::{AwsError, Fault};
use backon::{ExponentialBuilder, Retryable};
use std::time::Duration;

/// The delays add up to 12 seconds, or up to twice that with jitter, which is well within a call's deadline.
const FIRST_DELAY: Duration = Duration::from_millis(400);
const MAX_RETRIES: usize = 5;

pub(crate) fn backoff() -> ExponentialBuilder {
    ExponentialBuilder::new().with_min_delay(FIRST_DELAY).with_max_times(MAX_RETRIES).with_jitter()
}

/// Retries a write that is safe to repeat: while AWS is busy, and once after an unknown outcome.
/// The outcome then stays unknown unless a later attempt succeeds.
pub(crate) async fn idempotent<T, F>(attempt: impl FnMut() -> F) -> Result<T, AwsError>
where
    F: Future<Output = Result<T, AwsError>>,
{
    let mut unknown = None;
    let should_retry = |error: &AwsError| {
        if error.is_outcome_unknown() && unknown.is_none() {
            unknown = Some(error.clone());
            return true;
        }
        error.fault == Fault::Busy
    };
    let result = attempt.retry(backoff()).when(should_retry).await;
    result.map_err(|error| unknown.unwrap_or(error))
}

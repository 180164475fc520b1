//! Retries for writes. The SDK's own are off for them, since they would hide an attempt whose outcome is unknown.

use crate::clients::{AwsError, Fault};
use backon::{BackoffBuilder, ExponentialBuilder};
use std::time::Duration;
use tokio::time::Instant;

/// The delays add up to 12 seconds, or up to twice that with jitter, which is well within a call's deadline.
const FIRST_DELAY: Duration = Duration::from_millis(400);
const MAX_RETRIES: usize = 5;
/// How often AWS is asked for the result of a call that is still running.
const POLL_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) fn backoff() -> ExponentialBuilder {
    ExponentialBuilder::new().with_min_delay(FIRST_DELAY).with_max_times(MAX_RETRIES).with_jitter()
}

/// Retries a write that is safe to repeat: while AWS is busy or still running it, and once after any other unknown
/// outcome. The outcome then stays unknown unless a later attempt succeeds.
pub(crate) async fn idempotent<T, F>(last_attempt_by: Instant, mut attempt: impl FnMut() -> F) -> Result<T, AwsError>
where
    F: Future<Output = Result<T, AwsError>>,
{
    let mut delays = backoff().build();
    let mut unknown: Option<AwsError> = None;
    loop {
        let error = match attempt().await {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        let is_first_unknown = unknown.as_ref().is_none_or(|earlier| earlier.fault == Fault::StillRunning);
        let delay = match error.fault {
            Fault::StillRunning => Some(POLL_INTERVAL),
            Fault::Busy => delays.next(),
            Fault::Internal | Fault::NoAnswer if is_first_unknown => delays.next(),
            Fault::Internal | Fault::NoAnswer | Fault::Denied | Fault::Rejected => None,
        };
        if error.is_outcome_unknown() {
            unknown = Some(error.clone());
        }
        match delay.filter(|delay| Instant::now() + *delay <= last_attempt_by) {
            Some(delay) => tokio::time::sleep(delay).await,
            None => return Err(unknown.unwrap_or(error)),
        }
    }
}

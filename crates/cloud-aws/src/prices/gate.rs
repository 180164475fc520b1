//! Limits the calls to an API that gives prices. Each instance type needs a call of its own, and many IAM policies and
//! private clusters let none of them through.

use crate::clients::{AwsError, Fault};
use crate::ttl_cache::TTL_AFTER_DENIAL;
use std::time::Duration;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::Instant;

const CONCURRENT_CALLS: usize = 8;
/// It doubles with each failure in a row, up to the pause after a denial.
const FIRST_PAUSE: Duration = Duration::from_secs(5);

/// Until the API has answered, one call is made at a time. After a failure, calls get its error for a while and are not made.
pub(super) struct Gate {
    access: Mutex<Access>,
    permits: Semaphore,
}

enum Access {
    Untried,
    Works,
    Failed { error: AwsError, at: Instant, pause: Duration },
}

impl Gate {
    pub fn new() -> Self {
        Self { access: Mutex::new(Access::Untried), permits: Semaphore::new(CONCURRENT_CALLS) }
    }

    pub async fn pass<T>(&self, call: impl Future<Output = Result<T, AwsError>>) -> Result<T, AwsError> {
        let _permit = self.permits.acquire().await;
        let mut access = self.access.lock().await;
        let mut next_pause = FIRST_PAUSE;
        if let Access::Failed { error, at, pause } = &*access {
            if at.elapsed() < *pause {
                return Err(error.clone());
            }
            next_pause = (*pause * 2).min(TTL_AFTER_DENIAL);
        }
        let outcome;
        if matches!(*access, Access::Works) {
            drop(access);
            outcome = call.await;
            access = self.access.lock().await;
        } else {
            outcome = call.await;
        }
        *access = match &outcome {
            Err(error) if concerns_every_call(error) => {
                let pause = if error.is_transient() { next_pause } else { TTL_AFTER_DENIAL };
                Access::Failed { error: error.clone(), at: Instant::now(), pause }
            }
            _ => Access::Works,
        };
        outcome
    }
}

/// Throttling passes in a moment, and an invalid parameter is one instance type that the API does not know.
fn concerns_every_call(error: &AwsError) -> bool {
    error.fault != Fault::Busy && !error.cause.starts_with("InvalidParameter")
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::future::{pending, ready};

    fn failure(fault: Fault, cause: &str) -> Result<(), AwsError> {
        Err(AwsError { fault, cause: cause.into(), ..AwsError::missing("x", "") })
    }

    #[tokio::test(start_paused = true)]
    async fn an_api_that_does_not_answer_is_asked_ever_more_seldom_until_it_does() {
        let gate = Gate::new();
        for pause in [FIRST_PAUSE, FIRST_PAUSE * 2, FIRST_PAUSE * 4] {
            assert!(gate.pass(ready(failure(Fault::NoAnswer, "timeout"))).await.is_err());
            tokio::time::sleep(pause - Duration::from_millis(1)).await;
            assert!(gate.pass(ready(Ok(()))).await.is_err());
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        assert!(gate.pass(ready(Ok(()))).await.is_ok());
        // A call that hangs no longer holds up the others.
        tokio::select! {
            biased;
            _ = gate.pass(pending::<Result<(), AwsError>>()) => unreachable!(),
            outcome = gate.pass(ready(Ok(()))) => assert!(outcome.is_ok()),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn throttling_or_an_unknown_instance_type_costs_only_its_own_call() {
        for error in [failure(Fault::Busy, "Throttling"), failure(Fault::Rejected, "InvalidParameterValue: m9.huge")] {
            let gate = Gate::new();
            assert!(gate.pass(ready(error)).await.is_err());
            assert!(gate.pass(ready(Ok(()))).await.is_ok());
        }
    }
}

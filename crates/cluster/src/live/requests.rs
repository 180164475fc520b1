//! Sends requests with a timeout, classifies their failures, and retries reads.
//!
//! Responses stay raw text, because kube's typed calls fail a whole page for one odd object and log its body.

use super::ApiError;
use backon::{ExponentialBuilder, Retryable};
use http::Response;
use kube::Client;
use kube::client::Body;
use kube::core::Status;
use std::time::Duration;
use tokio::time::{Instant, timeout};

/// The timeout of a request about one object. It leaves time for admission webhooks, whose default timeout is 10s.
pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(15);

/// No retry of a read starts later than this after the first try. That covers a few 429s from API Priority and
/// Fairness or a switch to another API server. A longer outage is for the caller to report and wait out.
const READ_RETRY_WINDOW: Duration = Duration::from_secs(8);

/// With jitter, the four delays add up to between 3s and 6s, which fits [`READ_RETRY_WINDOW`].
const READ_BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(200)).with_max_times(4).with_jitter();

/// An error body can be a proxy's whole HTML page, and it ends up in logs.
const MAX_CAUSE_CHARS: usize = 500;

/// A request as kube's builders return it.
pub(super) type BuiltRequest = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

/// A failed request, with what is needed to decide on the next step.
#[derive(Debug)]
pub(super) struct Failure {
    pub error: ApiError,
    pub kind: FailureKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FailureKind {
    /// The API server says that the object does not exist. A bare 404, as from a proxy, does not count.
    NotFound,
    /// A 429, a 5xx or a broken connection. The same request may work after `retry_after`, which can be zero.
    Transient { retry_after: Duration },
    /// Anything else. That includes a timeout, which has already used up the caller's time.
    Other,
}

impl Failure {
    fn other(action: &str, cause: impl ToString) -> Self {
        Self { error: ApiError::without_status(action, cause), kind: FailureKind::Other }
    }

    fn from_client(action: &str, error: &kube::Error) -> Self {
        // The outer errors only name the layers of the client.
        let mut root_cause: &dyn std::error::Error = error;
        while let Some(source) = root_cause.source() {
            root_cause = source;
        }
        let kind = match error {
            kube::Error::HyperError(_) | kube::Error::Service(_) => {
                FailureKind::Transient { retry_after: Duration::ZERO }
            }
            _ => FailureKind::Other,
        };
        Self { error: ApiError::without_status(action, root_cause), kind }
    }

    async fn from_response(action: &str, response: Response<Body>) -> Self {
        let code = response.status().as_u16();
        let retry_after = retry_after(&response).unwrap_or_default();
        let body = response.into_body().collect_bytes().await.unwrap_or_default();
        let status = serde_json::from_slice::<Status>(&body).unwrap_or_default();
        let kind = match code {
            404 if status.reason == "NotFound" => FailureKind::NotFound,
            429 | 500..=599 => FailureKind::Transient { retry_after },
            _ => FailureKind::Other,
        };
        let message = if status.message.is_empty() { String::from_utf8_lossy(&body).into() } else { status.message };
        let mut cause: String = message.trim().chars().take(MAX_CAUSE_CHARS).collect();
        if cause.is_empty() {
            cause = format!("the server answered with status {code}");
        }
        Self { error: ApiError { action: action.into(), cause, status: Some(code) }, kind }
    }
}

impl From<Failure> for ApiError {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

/// The API server always gives `Retry-After` in seconds.
fn retry_after(response: &Response<Body>) -> Option<Duration> {
    let header = response.headers().get(http::header::RETRY_AFTER)?;
    let seconds: u32 = header.to_str().ok()?.trim().parse().ok()?;
    Some(Duration::from_secs(seconds.into()))
}

/// Sends a request once, and returns the body of a successful response before it has been read.
pub(super) async fn open(
    client: &Client,
    action: &str,
    request: BuiltRequest,
    limit: Duration,
) -> Result<Body, Failure> {
    let request = request.map_err(|error| Failure::other(action, error))?;
    let exchange = async {
        match client.send(request.map(Body::from)).await {
            Ok(response) if response.status().is_success() => Ok(response.into_body()),
            Ok(response) => Err(Failure::from_response(action, response).await),
            Err(error) => Err(Failure::from_client(action, &error)),
        }
    };
    with_timeout(action, limit, exchange).await
}

/// Sends a request once, and returns the text of a successful response.
pub(super) async fn send(
    client: &Client,
    action: &str,
    request: BuiltRequest,
    limit: Duration,
) -> Result<String, Failure> {
    let exchange = async {
        let body = open(client, action, request, limit).await?;
        let bytes = body.collect_bytes().await.map_err(|error| Failure::from_client(action, &error))?;
        String::from_utf8(bytes.into()).map_err(|_| Failure::other(action, "the answer is not UTF-8"))
    };
    with_timeout(action, limit, exchange).await
}

async fn with_timeout<T>(
    action: &str,
    limit: Duration,
    exchange: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    match timeout(limit, exchange).await {
        Ok(result) => result,
        Err(_) => Err(Failure::other(action, format!("no answer within {}s", limit.as_secs()))),
    }
}

/// Repeats `read` after transient failures, never sooner than the server asks, within [`READ_RETRY_WINDOW`].
///
/// Only for reads: a write that failed may have taken effect all the same.
pub(super) async fn retry_read<T, F>(read: impl FnMut() -> F) -> Result<T, Failure>
where
    F: Future<Output = Result<T, Failure>>,
{
    let started = Instant::now();
    let next_delay = move |failure: &Failure, backoff: Option<Duration>| {
        let FailureKind::Transient { retry_after } = failure.kind else { return None };
        let delay = backoff?.max(retry_after);
        if started.elapsed() + delay <= READ_RETRY_WINDOW { Some(delay) } else { None }
    };
    read.retry(READ_BACKOFF)
        .adjust(next_delay)
        .notify(|failure, delay| tracing::debug!(cause = ?failure.error.to_string(), ?delay, "retrying a read"))
        .await
}

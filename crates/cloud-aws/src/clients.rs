//! The SDK's clients, and what their errors mean.

use crate::queue::LONG_POLL;
use crate::{Endpoints, launch_error};
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_autoscaling::error::{ProvideErrorMetadata, SdkError};
use bellows_cloud::{CloudError, CloudFailure};
use bellows_model::CloudErrorKind;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// A read with all its attempts takes at most about a minute, which is half of a call's deadline.
pub(crate) const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(15);
const READ_ATTEMPTS: u32 = 4;
const LONG_POLL_MARGIN: Duration = Duration::from_secs(5);
/// The time for one lookup of a group's details, retries included. An inventory can do without any of them.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);
/// An error's text ends up in Events, whose text is limited to 1 kB.
const MAX_CAUSE_CHARS: usize = 300;
const TOO_MANY_REQUESTS: u16 = 429;

/// It is called after each call to AWS, with the action, `success` or the error's code, and the time taken.
pub type Observer = Arc<dyn Fn(&str, &str, Duration) + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Denied,
    /// Nothing was done, and the same call may work in a moment.
    Busy,
    /// Nothing was done, and the same call would fail again.
    Rejected,
    /// AWS failed, or its answer could not be decoded. It may have done the work.
    Internal,
    NoAnswer,
    /// An earlier call with the same client token is still running. Repeating the call gives its result in the end.
    StillRunning,
}

#[derive(Clone, Debug)]
pub(crate) struct AwsError {
    pub action: &'static str,
    pub fault: Fault,
    /// It is `Throttled` exactly if the fault is `Busy`.
    pub kind: CloudErrorKind,
    pub cause: String,
}

impl std::fmt::Display for AwsError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.action, self.cause)
    }
}

impl From<AwsError> for CloudError {
    fn from(error: AwsError) -> Self {
        if error.is_outcome_unknown() { Self::Unknown(error.to_string()) } else { Self::Refused(error.to_string()) }
    }
}

impl From<AwsError> for CloudFailure {
    fn from(error: AwsError) -> Self {
        Self { kind: error.kind, error: error.into() }
    }
}

impl AwsError {
    pub fn missing(action: &'static str, what: &str) -> Self {
        Self { action, fault: Fault::Rejected, kind: CloudErrorKind::Other, cause: format!("{what} does not exist") }
    }

    pub fn is_outcome_unknown(&self) -> bool {
        matches!(self.fault, Fault::Internal | Fault::NoAnswer | Fault::StillRunning)
    }

    /// Whether the same call may well work later, with no change to the account.
    pub fn is_transient(&self) -> bool {
        !matches!(self.fault, Fault::Denied | Fault::Rejected)
    }

    fn no_answer(action: &'static str, cause: &str) -> Self {
        Self { action, fault: Fault::NoAnswer, kind: CloudErrorKind::Other, cause: first_line(cause) }
    }

    fn new<E: ProvideErrorMetadata + std::error::Error + 'static>(action: &'static str, error: &SdkError<E>) -> Self {
        let Some(status) = error.raw_response().map(|response| response.status().as_u16()) else {
            let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
            return Self::no_answer(action, &causes.last().map(ToString::to_string).unwrap_or_default());
        };
        let code = error.code().unwrap_or_default();
        // These two mean that another change to the group is under way. Like throttling, that soon passes.
        let is_contended = code.contains("ResourceContention") || code.contains("ActivityInProgress");
        let kind = if is_contended || status == TOO_MANY_REQUESTS {
            CloudErrorKind::Throttled
        } else {
            launch_error::kind_of(code)
        };
        let fault = match kind {
            CloudErrorKind::Denied => Fault::Denied,
            CloudErrorKind::Throttled => Fault::Busy,
            // AWS sends some of these with a 5xx status, though it has done nothing.
            CloudErrorKind::InsufficientCapacity | CloudErrorKind::Quota => Fault::Rejected,
            CloudErrorKind::Other if code.starts_with("IdempotentCallInProgress") => Fault::StillRunning,
            CloudErrorKind::Other if (400..500).contains(&status) => Fault::Rejected,
            CloudErrorKind::Other => Fault::Internal,
        };
        let cause = if code.is_empty() {
            format!("HTTP status {status}")
        } else if code.contains("Signature") {
            // The message of such an error quotes the signed request, including the session token.
            code.into()
        } else {
            format!("{code}: {}", error.message().unwrap_or_default())
        };
        Self { action, fault, kind, cause: first_line(&cause) }
    }
}

fn first_line(text: &str) -> String {
    text.lines().next().unwrap_or_default().chars().take(MAX_CAUSE_CHARS).collect()
}

/// Loads credentials, region and endpoints from the SDK's usual sources.
pub async fn load_sdk_config() -> SdkConfig {
    let attempts = std::env::var("AWS_MAX_ATTEMPTS").ok().and_then(|text| text.parse().ok()).filter(|&count| count > 0);
    aws_config::defaults(BehaviorVersion::latest())
        .retry_config(RetryConfig::standard().with_max_attempts(attempts.unwrap_or(READ_ATTEMPTS)))
        .timeout_config(TimeoutConfig::builder().operation_attempt_timeout(ATTEMPT_TIMEOUT).build())
        .load()
        .await
}

pub struct Clients {
    pub(crate) region: String,
    pub(crate) scaling: aws_sdk_autoscaling::Client,
    /// An Auto Scaling client that never retries, so that a later attempt cannot hide one whose outcome is unknown.
    pub(crate) writer: aws_sdk_autoscaling::Client,
    pub(crate) ec2: aws_sdk_ec2::Client,
    pub(crate) eks: aws_sdk_eks::Client,
    /// Its attempts outlast a long poll.
    pub(crate) sqs: aws_sdk_sqs::Client,
    /// `None` where the partition has no Price List API.
    pub(crate) pricing: Option<aws_sdk_pricing::Client>,
    observer: Observer,
    /// The optional actions whose failure has been logged.
    logged_failures: Mutex<BTreeSet<&'static str>>,
}

impl Clients {
    pub fn new(config: &SdkConfig, endpoints: &Endpoints, observer: Observer) -> Result<Self, String> {
        let region = config.region().ok_or("no AWS region is set; set AWS_REGION")?.to_string();
        for cause in endpoints.unused(&region) {
            tracing::warn!(?cause, "an override in --cloud-config has no effect");
        }
        // An override is set on the service's own configuration. On the shared one, `AWS_ENDPOINT_URL` would win over it.
        macro_rules! config_for {
            ($sdk:ident, $service:literal, $default_region:expr) => {{
                let builder = $sdk::config::Builder::from(config);
                match endpoints.find($service, &region) {
                    Some(endpoint) => {
                        builder.endpoint_url(&endpoint.url).region(Region::new(endpoint.signing_region.clone()))
                    }
                    None => builder.region(Region::new($default_region.to_string())),
                }
            }};
        }
        let scaling = config_for!(aws_sdk_autoscaling, "autoscaling", region);
        let price_list = price_list_region(&region).or(endpoints.find("pricing", &region).map(|_| region.as_str()));
        let long_poll = TimeoutConfig::builder().operation_attempt_timeout(LONG_POLL + LONG_POLL_MARGIN).build();
        Ok(Self {
            scaling: aws_sdk_autoscaling::Client::from_conf(scaling.clone().build()),
            writer: aws_sdk_autoscaling::Client::from_conf(scaling.retry_config(RetryConfig::disabled()).build()),
            ec2: aws_sdk_ec2::Client::from_conf(config_for!(aws_sdk_ec2, "ec2", region).build()),
            eks: aws_sdk_eks::Client::from_conf(config_for!(aws_sdk_eks, "eks", region).build()),
            sqs: aws_sdk_sqs::Client::from_conf(
                config_for!(aws_sdk_sqs, "sqs", region).timeout_config(long_poll).build(),
            ),
            pricing: price_list
                .map(|home| aws_sdk_pricing::Client::from_conf(config_for!(aws_sdk_pricing, "pricing", home).build())),
            region,
            observer,
            logged_failures: Mutex::default(),
        })
    }

    /// `action` is spelt as in an IAM policy.
    pub(crate) async fn call<T, E: ProvideErrorMetadata + std::error::Error + 'static>(
        &self,
        action: &'static str,
        request: impl Future<Output = Result<T, SdkError<E>>>,
    ) -> Result<T, AwsError> {
        let started = Instant::now();
        // The SDK's futures are large enough to overflow a stack when nested.
        let outcome = Box::pin(request).await;
        let status = outcome.as_ref().map_or_else(|error| error.code().unwrap_or("error"), |_| "success");
        (self.observer)(without_service(action), status, started.elapsed());
        outcome.map_err(|error| AwsError::new(action, &error))
    }

    /// Like `call`, for a read of one group's details. It gives up sooner, so that it does not hold up other groups.
    pub(crate) async fn look_up<T, E: ProvideErrorMetadata + std::error::Error + 'static>(
        &self,
        action: &'static str,
        request: impl Future<Output = Result<T, SdkError<E>>>,
    ) -> Result<T, AwsError> {
        match tokio::time::timeout(LOOKUP_TIMEOUT, Box::pin(self.call(action, request))).await {
            Ok(outcome) => outcome,
            Err(_) => {
                (self.observer)(without_service(action), "error", LOOKUP_TIMEOUT);
                Err(AwsError::no_answer(action, &format!("no answer within {LOOKUP_TIMEOUT:?}")))
            }
        }
    }

    /// For an answer that Bellows can do without. The first failure of each action is logged, with its `consequence`.
    pub(crate) fn optional<T>(&self, outcome: Result<T, AwsError>, consequence: &str) -> Option<T> {
        if let Err(error) = &outcome
            && self.logged_failures.lock().unwrap_or_else(PoisonError::into_inner).insert(error.action)
        {
            tracing::info!(cause = ?error.to_string(), "an optional AWS call is not available, so {consequence}");
        }
        outcome.ok()
    }
}

/// The Price List API is served from a few regions, each with the prices of all. GovCloud and the other separate
/// partitions cannot use those, since credentials hold only within a partition.
fn price_list_region(region: &str) -> Option<&'static str> {
    if region.starts_with("cn-") {
        Some("cn-northwest-1")
    } else if ["us-gov-", "us-iso", "eu-iso", "eusc-"].iter().any(|prefix| region.starts_with(prefix)) {
        None
    } else {
        Some("us-east-1")
    }
}

fn without_service(action: &str) -> &str {
    action.split_once(':').map_or(action, |(_, name)| name)
}

//! The SDK's clients, and what their errors mean.

use crate::Endpoints;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_autoscaling::error::{ProvideErrorMetadata, SdkError};
use bellows_cloud::CloudError;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(15);
const READ_ATTEMPTS: u32 = 4;

/// Told of each call: the action, `success` or the error's code, and how long it took.
pub type Observer = Arc<dyn Fn(&str, &str, Duration) + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Denied,
    /// Nothing was done, and the same call may work in a moment.
    Busy,
    Rejected,
    /// AWS failed, perhaps after doing the work.
    Internal,
    NoAnswer,
}

#[derive(Clone, Debug)]
pub(crate) struct AwsError {
    pub action: &'static str,
    pub fault: Fault,
    pub cause: String,
}

impl std::fmt::Display for AwsError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.action, self.cause)
    }
}

impl From<AwsError> for CloudError {
    fn from(error: AwsError) -> Self {
        if matches!(error.fault, Fault::Internal | Fault::NoAnswer) {
            Self::Unknown(error.to_string())
        } else {
            Self::Refused(error.to_string())
        }
    }
}

impl AwsError {
    pub fn missing(action: &'static str, what: &str) -> Self {
        Self { action, fault: Fault::Rejected, cause: format!("{what} does not exist") }
    }

    fn new<E: ProvideErrorMetadata + std::error::Error + 'static>(action: &'static str, error: &SdkError<E>) -> Self {
        let status = error.raw_response().map(|response| response.status().as_u16());
        let code = error.code().unwrap_or_default();
        let is_one_of = |parts: &[&str]| parts.iter().any(|part| code.contains(part));
        let fault = match status {
            None => Fault::NoAnswer,
            _ if is_one_of(&["AccessDenied", "Unauthorized"]) => Fault::Denied,
            _ if is_one_of(&[
                "Throttl",
                "RequestLimitExceeded",
                "TooManyRequests",
                "ResourceContention",
                "ActivityInProgress",
            ]) =>
            {
                Fault::Busy
            }
            Some(400..500) => Fault::Rejected,
            Some(_) => Fault::Internal,
        };
        let cause = match (status, error.message()) {
            (None, _) => {
                let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
                causes.last().map(ToString::to_string).unwrap_or_default()
            }
            (Some(status), _) if code.is_empty() => format!("HTTP status {status}"),
            // Its message quotes the signed request, with the session token.
            _ if is_one_of(&["Signature"]) => code.into(),
            (_, message) => format!("{code}: {}", message.unwrap_or_default()),
        };
        Self { action, fault, cause: cause.lines().next().unwrap_or_default().chars().take(300).collect() }
    }
}

/// The SDK's usual sources of credentials, region and endpoints.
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
    /// It never retries by itself, so that an attempt of unknown outcome is not hidden behind a later one.
    pub(crate) writer: aws_sdk_autoscaling::Client,
    pub(crate) ec2: aws_sdk_ec2::Client,
    pub(crate) eks: aws_sdk_eks::Client,
    pub(crate) pricing: aws_sdk_pricing::Client,
    observer: Observer,
    noted: Mutex<BTreeSet<&'static str>>,
}

impl Clients {
    pub fn new(config: &SdkConfig, endpoints: &Endpoints, observer: Observer) -> Result<Self, String> {
        let region = config.region().ok_or("no AWS region is set; set AWS_REGION")?.to_string();
        let of = |service: &str, home: &str| {
            let builder = config.to_builder();
            match endpoints.find(service, &region) {
                Some(endpoint) => {
                    builder.endpoint_url(&endpoint.url).region(Region::new(endpoint.signing_region.clone()))
                }
                None => builder.region(Region::new(home.to_owned())),
            }
        };
        // The Price List API is served from a few regions, each with the prices of all.
        let price_list = if region.starts_with("cn-") { "cn-northwest-1" } else { "us-east-1" };
        Ok(Self {
            scaling: aws_sdk_autoscaling::Client::new(&of("autoscaling", &region).build()),
            writer: aws_sdk_autoscaling::Client::new(
                &of("autoscaling", &region).retry_config(RetryConfig::disabled()).build(),
            ),
            ec2: aws_sdk_ec2::Client::new(&of("ec2", &region).build()),
            eks: aws_sdk_eks::Client::new(&of("eks", &region).build()),
            pricing: aws_sdk_pricing::Client::new(&of("pricing", price_list).build()),
            region,
            observer,
            noted: Mutex::default(),
        })
    }

    /// `action` is spelt as in an IAM policy.
    pub(crate) async fn call<T, E: ProvideErrorMetadata + std::error::Error + 'static>(
        &self,
        action: &'static str,
        request: impl Future<Output = Result<T, SdkError<E>>>,
    ) -> Result<T, AwsError> {
        // The SDK's futures are large enough to overflow a stack when nested.
        let (started, outcome) = (Instant::now(), Box::pin(request).await);
        let status = outcome.as_ref().map_or_else(|error| error.code().unwrap_or("error"), |_| "success");
        (self.observer)(action.split_once(':').map_or(action, |(_, name)| name), status, started.elapsed());
        outcome.map_err(|error| AwsError::new(action, &error))
    }

    /// Goes on without an answer that Bellows can do without, and says once what is lost.
    pub(crate) fn optional<T>(&self, outcome: Result<T, AwsError>, consequence: &str) -> Option<T> {
        let note = |error: &AwsError| {
            if self.noted.lock().unwrap_or_else(PoisonError::into_inner).insert(error.action) {
                tracing::info!(cause = ?error.to_string(), "an optional AWS call is not available, so {consequence}");
            }
        };
        outcome.inspect_err(note).ok()
    }
}

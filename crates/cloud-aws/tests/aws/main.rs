//! Tests the provider with the real SDK, against a local endpoint with faults.
#![cfg(test)]

mod acting;
mod drift;
mod interruptions;
mod outcomes;
mod polling;
mod prices;
mod reading;
mod templates;
mod withdrawing;

use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_autoscaling::config::{Credentials, SharedCredentialsProvider};
use bellows_cloud::CloudProvider;
use bellows_cloud_aws::{Aws, Clients, Discovery, Endpoints, Settings};
use bellows_model::NodeGroup;
use bellows_testbed::fake_aws::FakeAws;
use std::sync::Arc;
use std::time::Duration;

const A: &str = "us-east-1a";
const B: &str = "us-east-1b";
const DESCRIBE: &str = "DescribeAutoScalingGroups";
/// After this long, an inventory lists all groups again.
const LISTING_INTERVAL: Duration = Duration::from_secs(30);

/// No default chain is loaded, so nothing but the endpoint is ever asked.
fn provider(endpoint: &FakeAws, nodes: &[String]) -> Aws {
    provider_in("us-east-1", endpoint, nodes)
}

fn provider_in(region: &'static str, endpoint: &FakeAws, nodes: &[String]) -> Aws {
    let config = SdkConfig::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::new(region))
        .endpoint_url(&endpoint.url)
        .credentials_provider(SharedCredentialsProvider::new(Credentials::new(
            "testing", "testing", None, None, "test",
        )))
        .retry_config(aws_config::retry::RetryConfig::standard().with_initial_backoff(Duration::from_millis(10)))
        .timeout_config(TimeoutConfig::builder().operation_attempt_timeout(Duration::from_secs(4)).build())
        .build();
    let discovery = Discovery::parse(nodes, &["asg:tag=cluster=ours".into()], false).unwrap();
    let settings =
        Settings { discovery, uses_static_instance_list: false, respects_protection: false, looks_up_prices: true };
    Aws::new(Clients::new(&config, &Endpoints::default(), Arc::new(|_, _, _| {})).unwrap(), settings)
}

/// The clock is paused only for the jump, since a paused clock would time out calls that wait for a real socket.
async fn advance_clock(duration: Duration) {
    tokio::time::pause();
    tokio::time::advance(duration).await;
    tokio::time::resume();
}

/// The body of an answer from Auto Scaling.
fn scaling_answer(action: &str, result: &str) -> String {
    format!("<{action}Response><{action}Result>{result}</{action}Result></{action}Response>")
}

async fn first_group(aws: &Aws) -> NodeGroup {
    aws.inventory(&[]).await.unwrap().groups.remove(0)
}

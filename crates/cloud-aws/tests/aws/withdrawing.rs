//! `withdraw` in a group that has running instances, none of which AWS may be led to terminate.

use crate::acting::{RESIZE, change, freeze_reads, inject, start, web};
use crate::{A, advance_clock, first_group};
use bellows_cloud::{CloudError, CloudProvider};
use bellows_cloud_aws::Aws;
use bellows_testbed::fake_aws::{FakeAws, Fault};
use std::time::Duration;

const PROTECT: &str = "SetInstanceProtection";
/// Longer than any read can be stale.
const SETTLED: Duration = Duration::from_mins(1);

/// A group that has `running` instances, and fails to launch eight more.
async fn failing(running: usize) -> (FakeAws, Aws) {
    let (endpoint, aws) = start(&[A], running).await;
    endpoint.account().allows_protection = true;
    change(&endpoint, |group| group.full_zones = vec![A]);
    aws.increase_size("web", 8, &[]).await;
    (endpoint, aws)
}

#[tokio::test]
async fn running_instances_are_protected_meanwhile_and_the_users_own_protection_stays() {
    let (endpoint, aws) = failing(60).await;
    let own = web(&endpoint).instances[0].id.clone();
    change(&endpoint, |group| group.protected = [own.clone()].into());
    assert!(!first_group(&aws).await.keeps_requests);
    aws.withdraw("web", 8).await.unwrap();
    first_group(&aws).await;
    assert_eq!((web(&endpoint).desired, web(&endpoint).protected.len(), endpoint.calls(PROTECT).len()), (60, 60, 2));

    advance_clock(SETTLED).await;
    inject(&endpoint, PROTECT, &[Fault::Throttle]);
    for _ in 0..2 {
        first_group(&aws).await;
    }
    assert_eq!(web(&endpoint).protected, [own].into());
}

#[tokio::test]
async fn an_instance_that_comes_just_then_is_kept() {
    let (endpoint, aws) = failing(2).await;
    change(&endpoint, |group| group.launches_late = true);
    aws.withdraw("web", 8).await.unwrap();
    for _ in 0..2 {
        advance_clock(SETTLED).await;
        first_group(&aws).await;
    }
    let group = web(&endpoint);
    assert_eq!((group.desired, group.instances.len(), group.victims.len(), group.protected.len()), (3, 3, 0, 0));
}

#[tokio::test]
async fn if_aws_acts_first_it_can_pick_only_the_late_instance() {
    let (endpoint, aws) = failing(2).await;
    change(&endpoint, |group| group.launches_late = true);
    aws.withdraw("web", 8).await.unwrap();
    let late = web(&endpoint).instances[2].id.clone();
    change(&endpoint, |_| {});
    assert_eq!(web(&endpoint).victims, [late]);
}

#[tokio::test]
async fn without_the_right_to_protect_the_request_is_kept() {
    let (endpoint, aws) = failing(2).await;
    endpoint.account().allows_protection = false;
    let Err(CloudError::Refused(cause)) = aws.withdraw("web", 8).await else { panic!() };
    assert!(cause.contains("autoscaling:SetInstanceProtection") && first_group(&aws).await.keeps_requests);
    assert!(aws.withdraw("web", 8).await.is_err());
    advance_clock(SETTLED).await;
    first_group(&aws).await;
    assert_eq!((web(&endpoint).desired, endpoint.calls(PROTECT).len()), (10, 1));
}

#[tokio::test]
async fn the_request_is_kept_while_an_instance_is_being_launched() {
    let (endpoint, aws) = failing(2).await;
    let launching = "<Description>Launching</Description><StatusCode>PreInService</StatusCode>";
    change(&endpoint, |group| group.failures.push(launching.into()));
    assert!(aws.withdraw("web", 8).await.is_err());

    change(&endpoint, |group| {
        group.failures.clear();
        group.instances[1].state = "Pending:Wait";
    });
    assert!(first_group(&aws).await.keeps_requests && aws.withdraw("web", 8).await.is_err());
    assert_eq!((endpoint.calls(RESIZE).len(), endpoint.calls(PROTECT).len()), (1, 0));
}

#[tokio::test]
async fn protection_that_a_stale_read_shows_is_not_relied_on() {
    let (endpoint, aws) = failing(2).await;
    aws.withdraw("web", 4).await.unwrap();
    freeze_reads(&endpoint);
    advance_clock(SETTLED).await;
    first_group(&aws).await;
    assert!(web(&endpoint).protected.is_empty());
    assert!(aws.withdraw("web", 4).await.is_err());
    assert_eq!(web(&endpoint).desired, 6);
}

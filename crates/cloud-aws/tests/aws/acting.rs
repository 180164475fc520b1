//! `grow`, `delete` and `withdraw`, against stale reads, throttling and timeouts.

use crate::{A, B, first_group, provider};
use bellows_cloud::{CloudError, CloudProvider, Unconditional};
use bellows_cloud_aws::Aws;
use bellows_model::{InstanceState, Str};
use bellows_testbed::fake_aws::{FakeAws, Fault, Group};

pub const RESIZE: &str = "SetDesiredCapacity";
pub const TERMINATE: &str = "TerminateInstanceInAutoScalingGroup";

pub async fn start(zones: &[&'static str], size: usize) -> (FakeAws, Aws) {
    let mut group = Group::new("m5.large", zones, size);
    group.suspended = vec!["AZRebalance"];
    let endpoint = FakeAws::start([("web", group)]).await.unwrap();
    (endpoint.clone(), provider(&endpoint, &[]))
}

pub fn web(endpoint: &FakeAws) -> Group {
    endpoint.account().groups["web"].clone()
}

pub fn change(endpoint: &FakeAws, change: impl FnOnce(&mut Group)) {
    let mut account = endpoint.account();
    let group = account.groups.get_mut("web").unwrap();
    change(group);
    group.reconcile();
}

pub fn inject(endpoint: &FakeAws, action: &'static str, faults: &[Fault]) {
    endpoint.account().faults.insert(action, faults.iter().copied().collect());
}

pub fn freeze_reads(endpoint: &FakeAws) {
    let mut account = endpoint.account();
    account.stale = Some(account.groups.clone());
}

#[tokio::test]
async fn throttled_calls_are_tried_again() {
    let (endpoint, aws) = start(&[A], 1).await;
    inject(&endpoint, "DescribeAutoScalingGroups", &[Fault::Throttle; 2]);
    inject(&endpoint, RESIZE, &[Fault::Throttle; 2]);
    aws.grow("web", 2, &[]).await.unwrap();
    assert_eq!((web(&endpoint).desired, endpoint.calls(RESIZE).len()), (3, 3));
}

#[tokio::test]
async fn a_raise_that_times_out_after_taking_effect_counts_once_even_if_reads_are_stale() {
    let (endpoint, aws) = start(&[A], 1).await;
    freeze_reads(&endpoint);
    inject(&endpoint, RESIZE, &[Fault::Hang, Fault::Deny]);
    assert!(matches!(aws.grow("web", 2, &[]).await, Err(CloudError::Unknown(_))));
    assert_eq!((web(&endpoint).desired, first_group(&aws).await.target_size), (3, 3));
}

#[tokio::test]
async fn stale_reads_never_lower_desired_capacity() {
    let (endpoint, aws) = start(&[A], 2).await;
    let instance = Str::from(&web(&endpoint).instances[1].id);
    freeze_reads(&endpoint);
    aws.grow("web", 3, &[]).await.unwrap();
    aws.grow("web", 1, &[]).await.unwrap();
    aws.delete("web", &instance).await.unwrap();
    aws.delete("web", &instance).await.unwrap();
    let seen = first_group(&aws).await;
    assert_eq!((seen.target_size, &seen.instances[1].state), (5, &InstanceState::Deleting));
    assert_eq!((web(&endpoint).desired, web(&endpoint).victims.len(), endpoint.calls(TERMINATE).len()), (5, 0, 1));
}

#[tokio::test]
async fn a_termination_that_times_out_is_not_repeated() {
    let (endpoint, aws) = start(&[A], 3).await;
    let instance = Str::from(&web(&endpoint).instances[2].id);
    inject(&endpoint, TERMINATE, &[Fault::Hang]);
    assert!(matches!(aws.delete("web", &instance).await, Err(CloudError::Unknown(_))));
    aws.delete("web", &instance).await.unwrap();
    assert_eq!((web(&endpoint).desired, endpoint.calls(TERMINATE).len()), (2, 1));
}

#[tokio::test]
async fn a_forced_deletion_lowers_desired_capacity_to_the_groups_own_minimum_and_then_has_aws_replace_the_instance() {
    let (endpoint, aws) = start(&[A], 3).await;
    change(&endpoint, |group| group.min = 2);
    let instances = web(&endpoint).instances;
    for instance in &instances[..2] {
        aws.force_delete_instance("web", &Str::from(&instance.id), &Unconditional).await.unwrap();
        assert_eq!((web(&endpoint).desired, first_group(&aws).await.target_size), (2, 2));
    }
    let states: Vec<_> = web(&endpoint).instances.iter().map(|instance| instance.state).collect();
    assert_eq!(states, ["Terminating", "Terminating", "InService", "InService"]);
}

#[tokio::test]
async fn a_failed_launch_is_named_and_withdrawn_from_an_empty_group() {
    let (endpoint, aws) = start(&[A], 0).await;
    change(&endpoint, |group| group.full_zones = vec![A]);
    aws.grow("web", 2, &[]).await.unwrap();
    let seen = first_group(&aws).await;
    assert!(seen.launch_failure.unwrap().starts_with("no capacity: We currently do not have") && !seen.keeps_requests);
    aws.withdraw("web", 2).await.unwrap();
    assert_eq!(web(&endpoint).desired, 0);
}

#[tokio::test]
async fn a_failure_from_before_the_request_says_nothing_of_it() {
    let (endpoint, aws) = start(&[A], 0).await;
    let old = "<Description>Launching</Description><StartTime>2020-01-01T00:00:00Z</StartTime><StatusCode>Failed</StatusCode>";
    change(&endpoint, |group| group.failures.push(old.into()));
    freeze_reads(&endpoint);
    aws.grow("web", 1, &[]).await.unwrap();
    assert_eq!(first_group(&aws).await.launch_failure, None);
    assert_eq!(endpoint.calls("DescribeScalingActivities").len(), 1);
}

#[tokio::test]
async fn launch_instances_picks_the_zone_and_a_full_one_is_backed_off() {
    let (endpoint, aws) = start(&[A, B], 0).await;
    assert!(first_group(&aws).await.zone_is_choosable);
    change(&endpoint, |group| group.full_zones = vec![A]);
    freeze_reads(&endpoint);
    inject(&endpoint, "LaunchInstances", &[Fault::Throttle, Fault::Hang]);
    let zones: Vec<Str> = [A].into_iter().chain([B; 101]).map(Str::from).collect();
    aws.grow("web", 102, &zones).await.unwrap();

    let seen = first_group(&aws).await;
    assert_eq!((seen.target_size, seen.instances.len(), web(&endpoint).instances.len()), (101, 101, 101));
    assert!(
        seen.instances.iter().all(|launched| launched.zone.as_deref() == Some(B)) && endpoint.calls(RESIZE).is_empty()
    );
    assert_eq!(seen.closed_zones[A], "no capacity: InsufficientInstanceCapacity: none left");
}

#[tokio::test]
async fn without_the_right_to_launch_instances_the_cloud_picks_the_zone() {
    let (endpoint, aws) = start(&[A, B], 0).await;
    inject(&endpoint, "LaunchInstances", &[Fault::Deny]);
    aws.grow("web", 1, &[B.into()]).await.unwrap();
    let seen = first_group(&aws).await;
    assert_eq!((seen.target_size, seen.zone_is_choosable), (0, false));
    aws.grow("web", 1, &[]).await.unwrap();
    assert_eq!(web(&endpoint).desired, 1);
}

//! `increase_size` and `delete_instance`: what they report, and what they send.

use crate::acting::{RESIZE, TERMINATE, change, freeze_reads, inject, start, web};
use crate::{A, B, advance_clock, first_group, scaling_answer};
use async_trait::async_trait;
use bellows_cloud::{CloudError, CloudFailure, CloudProvider, LaunchResult, Precondition, Unconditional};
use bellows_cloud_aws::Aws;
use bellows_model::{CloudErrorKind, InstanceState, Str};
use bellows_testbed::fake_aws::{FakeAws, Fault};
use std::sync::Mutex;
use std::time::Duration;

const LAUNCH: &str = "LaunchInstances";
const ACCEPTED: LaunchResult = LaunchResult::Accepted { instance: None };

fn zones(names: &[&str]) -> Vec<Str> {
    names.iter().map(|name| Str::from(*name)).collect()
}

fn instance_id(endpoint: &FakeAws, position: usize) -> Str {
    Str::from(&web(endpoint).instances[position].id)
}

fn actions(endpoint: &FakeAws) -> Vec<String> {
    endpoint.account().calls.iter().map(|(action, _)| action.clone()).collect()
}

fn answer_launches_with(endpoint: &FakeAws, ids: &str, error_code: &str) {
    let instances = format!("<Instances><member><InstanceIds>{ids}</InstanceIds></member></Instances>");
    let errors = format!("<Errors><member><ErrorCode>{error_code}</ErrorCode></member></Errors>");
    let body = scaling_answer(LAUNCH, &format!("{instances}{errors}"));
    endpoint.account().answers.insert(LAUNCH, body);
}

#[tokio::test]
async fn each_instance_gets_its_own_result_in_the_order_of_the_zones() {
    let (endpoint, aws) = start(&[A, B], 0).await;
    change(&endpoint, |group| group.full_zones = vec![A]);
    let results = aws.increase_size("web", 3, &zones(&[B, A, B])).await;

    let launched = |position| LaunchResult::Accepted { instance: Some(instance_id(&endpoint, position)) };
    let cause = "no capacity: InsufficientInstanceCapacity: none left".into();
    let failed = LaunchResult::ZoneFailed { kind: CloudErrorKind::InsufficientCapacity, cause };
    assert_eq!(results, [launched(0), failed, launched(1)]);
    assert!(first_group(&aws).await.closed_zones.is_empty());
}

#[tokio::test]
async fn a_short_launch_accepts_only_what_was_launched_and_a_quota_is_not_the_zones_fault() {
    let (endpoint, aws) = start(&[A, B], 0).await;
    answer_launches_with(&endpoint, "<member>i-1</member>", "InsufficientFreeAddressesInSubnet");
    let results = aws.increase_size("web", 2, &zones(&[A, A])).await;
    assert_eq!(results[0], LaunchResult::Accepted { instance: Some("i-1".into()) });
    assert!(matches!(results[1], LaunchResult::ZoneFailed { kind: CloudErrorKind::InsufficientCapacity, .. }));

    answer_launches_with(&endpoint, "", "VcpuLimitExceeded");
    assert!(matches!(
        aws.increase_size("web", 1, &zones(&[A])).await[..],
        [LaunchResult::Failed(CloudFailure { kind: CloudErrorKind::Quota, error: CloudError::Refused(_) })]
    ));
}

#[tokio::test]
async fn a_denied_launch_is_not_attempted_and_a_denied_resize_is_a_denial() {
    let (endpoint, aws) = start(&[A, B], 0).await;
    inject(&endpoint, LAUNCH, &[Fault::Deny]);
    assert!(matches!(
        aws.increase_size("web", 2, &zones(&[A, B])).await[..],
        [LaunchResult::NotAttempted { .. }, LaunchResult::NotAttempted { .. }]
    ));
    assert_eq!((endpoint.calls(LAUNCH).len(), first_group(&aws).await.zone_is_choosable), (1, false));

    inject(&endpoint, RESIZE, &[Fault::Deny]);
    assert!(matches!(
        aws.increase_size("web", 1, &[]).await[..],
        [LaunchResult::Failed(CloudFailure { kind: CloudErrorKind::Denied, error: CloudError::Refused(_) })]
    ));
    inject(&endpoint, "DescribeAutoScalingGroups", &[Fault::Throttle; 3]);
    assert!(matches!(
        aws.increase_size("web", 1, &[]).await[..],
        [LaunchResult::Failed(CloudFailure { kind: CloudErrorKind::Throttled, error: CloudError::Refused(_) })]
    ));
}

#[tokio::test]
async fn a_launch_with_an_unknown_outcome_ends_the_request_and_is_not_undone_by_the_next() {
    let (endpoint, aws) = start(&[A, B], 0).await;
    freeze_reads(&endpoint);
    inject(&endpoint, LAUNCH, &[Fault::Hang, Fault::Deny]);
    let results = aws.increase_size("web", 3, &zones(&[A, A, B])).await;
    for result in &results[..2] {
        assert!(matches!(result, LaunchResult::Failed(CloudFailure { error: CloudError::Unknown(_), .. })));
    }
    assert!(matches!(results[2], LaunchResult::NotAttempted { .. }));

    assert_eq!(aws.increase_size("web", 1, &[]).await, [ACCEPTED]);
    assert_eq!((web(&endpoint).desired, web(&endpoint).victims.len()), (3, 0));
}

/// Skips each wait that follows a call of `LaunchInstances`.
async fn launch_without_waiting(endpoint: &FakeAws, aws: &Aws, names: &[&str]) -> Vec<LaunchResult> {
    let skip_waits = async {
        for calls in 1.. {
            while endpoint.calls(LAUNCH).len() < calls {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            advance_clock(Duration::from_secs(2)).await;
        }
    };
    let zones = zones(names);
    tokio::select! {
        results = aws.increase_size("web", names.len() as u32, &zones) => results,
        () = skip_waits => unreachable!(),
    }
}

#[tokio::test]
async fn a_slow_launch_is_asked_for_its_result_until_it_has_one() {
    let (endpoint, aws) = start(&[A, B], 0).await;
    inject(&endpoint, LAUNCH, &[&[Fault::Hang][..], &[Fault::StillRunning; 8]].concat());
    let results = launch_without_waiting(&endpoint, &aws, &[A; 4]).await;
    let launched = |position| LaunchResult::Accepted { instance: Some(instance_id(&endpoint, position)) };
    assert_eq!((results, web(&endpoint).desired), ((0..4).map(launched).collect(), 4));
    assert!(first_group(&aws).await.zone_is_choosable);
}

#[tokio::test]
async fn a_launch_that_never_ends_or_fails_inside_aws_is_unknown() {
    for (fault, stays_usable) in [(Fault::StillRunning, true), (Fault::Internal, false)] {
        let (endpoint, aws) = start(&[A, B], 0).await;
        inject(&endpoint, LAUNCH, &[fault; 100]);
        assert!(matches!(
            launch_without_waiting(&endpoint, &aws, &[A]).await[..],
            [LaunchResult::Failed(CloudFailure { error: CloudError::Unknown(_), .. })]
        ));
        assert_eq!(first_group(&aws).await.zone_is_choosable, stays_usable);
    }
}

#[tokio::test]
async fn zones_are_not_chosen_while_aws_rebalances_them() {
    let (endpoint, aws) = start(&[A, B], 0).await;
    assert!(first_group(&aws).await.zone_is_choosable);
    change(&endpoint, |group| group.suspended.clear());
    assert!(matches!(aws.increase_size("web", 1, &zones(&[A])).await[..], [LaunchResult::NotAttempted { .. }]));
    let seen = first_group(&aws).await;
    assert!(!seen.zone_is_choosable && seen.no_zone_choice.unwrap().contains("AZRebalance"));
    assert!(endpoint.calls(LAUNCH).is_empty());
}

#[tokio::test]
async fn an_inventory_shows_what_aws_says_while_writes_build_on_each_other() {
    let (endpoint, aws) = start(&[A], 2).await;
    freeze_reads(&endpoint);
    assert_eq!(aws.increase_size("web", 2, &[]).await, [ACCEPTED; 2]);
    aws.delete_instance("web", &instance_id(&endpoint, 0), &Unconditional).await.unwrap();
    assert_eq!(aws.increase_size("web", 1, &[]).await, [ACCEPTED]);
    assert_eq!((web(&endpoint).desired, web(&endpoint).victims.len()), (4, 0));

    let stale = first_group(&aws).await;
    assert_eq!((stale.target_size, &stale.instances[0].state), (2, &InstanceState::Alive));

    // A read that shows the termination only in desired capacity.
    endpoint.account().stale.as_mut().unwrap().get_mut("web").unwrap().desired = 1;
    let partial = first_group(&aws).await;
    assert_eq!((partial.target_size, &partial.instances[0].state), (1, &InstanceState::Deleting));
}

#[tokio::test]
async fn a_failed_launch_has_its_kind_and_an_older_failure_is_ignored_across_stale_reads() {
    let (endpoint, aws) = start(&[A], 0).await;
    let a_minute_ago = jiff::Timestamp::now() - jiff::SignedDuration::from_mins(1);
    let old = format!(
        "<Description>Launching</Description><StartTime>{a_minute_ago}</StartTime><StatusCode>Failed</StatusCode>"
    );
    change(&endpoint, |group| group.failures.push(old));
    freeze_reads(&endpoint);
    change(&endpoint, |group| group.full_zones = vec![A]);
    aws.increase_size("web", 1, &[]).await;
    let new = endpoint.account().groups.get_mut("web").unwrap().failures.pop().unwrap();
    first_group(&aws).await;
    endpoint.account().stale = None;
    assert_eq!(first_group(&aws).await.launch_failure, None);

    endpoint.account().groups.get_mut("web").unwrap().failures.push(new);
    assert_eq!(first_group(&aws).await.launch_failure_kind, Some(CloudErrorKind::InsufficientCapacity));
}

#[tokio::test]
async fn after_a_termination_times_out_nothing_is_computed_from_a_stale_read() {
    let (endpoint, aws) = start(&[A], 3).await;
    let id = instance_id(&endpoint, 2);
    freeze_reads(&endpoint);
    inject(&endpoint, TERMINATE, &[Fault::Hang]);
    for _ in 0..2 {
        let failure = aws.delete_instance("web", &id, &Unconditional).await.unwrap_err();
        assert!(matches!(failure.error, CloudError::Unknown(_)));
    }
    assert!(matches!(aws.increase_size("web", 1, &[]).await[..], [LaunchResult::NotAttempted { .. }]));

    endpoint.account().stale = None;
    aws.delete_instance("web", &id, &Unconditional).await.unwrap();
    assert_eq!(aws.increase_size("web", 1, &[]).await, [ACCEPTED]);
    assert_eq!((web(&endpoint).desired, endpoint.calls(TERMINATE).len()), (3, 1));
}

#[tokio::test]
async fn a_termination_that_never_shows_is_sent_again_once_reads_cannot_be_stale() {
    let (endpoint, aws) = start(&[A], 1).await;
    let id = instance_id(&endpoint, 0);
    // An answer that cannot be decoded, with no effect.
    endpoint.account().answers.insert(TERMINATE, "garbage".into());
    let failure = aws.delete_instance("web", &id, &Unconditional).await.unwrap_err();
    assert!(matches!(failure.error, CloudError::Unknown(_)));

    endpoint.account().answers.clear();
    advance_clock(Duration::from_mins(1)).await;
    aws.delete_instance("web", &id, &Unconditional).await.unwrap();
    assert_eq!(web(&endpoint).desired, 0);
}

/// Records itself among the endpoint's calls. It holds `times` times, and then fails.
struct RecordedCheck {
    endpoint: FakeAws,
    times: Mutex<usize>,
}

#[async_trait]
impl Precondition for RecordedCheck {
    async fn check(&self) -> Result<(), String> {
        self.endpoint.account().calls.push(("check".into(), Default::default()));
        let mut times = self.times.lock().unwrap();
        *times = times.checked_sub(1).ok_or("a pod was bound")?;
        Ok(())
    }
}

#[tokio::test]
async fn the_precondition_is_checked_after_the_read_and_before_each_attempt() {
    let (endpoint, aws) = start(&[A], 1).await;
    inject(&endpoint, TERMINATE, &[Fault::Throttle; 2]);
    let check = RecordedCheck { endpoint: endpoint.clone(), times: Mutex::new(2) };
    let failure = aws.delete_instance("web", &instance_id(&endpoint, 0), &check).await.unwrap_err();
    assert_eq!(failure.error, CloudError::Refused("a pod was bound".into()));
    assert_eq!(actions(&endpoint), ["DescribeAutoScalingGroups", "check", TERMINATE, "check", TERMINATE, "check"]);
    assert_eq!(web(&endpoint).desired, 1);
}

#[tokio::test]
async fn a_scale_up_waits_for_only_one_of_many_queued_deletions() {
    let (endpoint, aws) = start(&[A], 10).await;
    let ids: Vec<Str> = (0..10).map(|position| instance_id(&endpoint, position)).collect();
    let deletions = futures::future::try_join_all(ids.iter().map(|id| aws.delete_instance("web", id, &Unconditional)));
    let (deleted, results) = futures::join!(deletions, aws.increase_size("web", 1, &[]));
    deleted.unwrap();
    assert_eq!((results, web(&endpoint).desired), (vec![ACCEPTED], 1));

    let mut writes = actions(&endpoint);
    writes.retain(|action| action == RESIZE || action == TERMINATE);
    assert_eq!(writes[..3], [TERMINATE, RESIZE, TERMINATE]);
}

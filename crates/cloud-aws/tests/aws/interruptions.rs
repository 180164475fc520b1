//! The interruption queue, power states and the lifecycle hook.

use crate::A;
use crate::acting::{inject, start};
use bellows_cloud::{CloudError, CloudProvider};
use bellows_cloud_aws::{Aws, InterruptionQueue};
use bellows_model::{NoticeKind, PowerState};
use bellows_testbed::fake_aws::{FakeAws, Fault};
use serde_json::json;

const DELETE: &str = "DeleteMessageBatch";
const COMPLETE: &str = "CompleteLifecycleAction";

async fn with_queue() -> (FakeAws, Aws) {
    let (endpoint, aws) = start(&[A], 1).await;
    (endpoint, aws.with_interruption_queue(Some(InterruptionQueue::new("notices".into(), Some("drain".into())))))
}

#[tokio::test]
async fn messages_are_deleted_only_by_the_next_call_and_a_malformed_one_with_them() {
    let (endpoint, aws) = with_queue().await;
    let warning = json!({
        "source": "aws.ec2", "detail-type": "EC2 Spot Instance Interruption Warning",
        "time": "2026-01-01T12:00:00Z", "detail": {"instance-id": "i-1"},
    });
    let messages =
        json!([{"ReceiptHandle": "bad", "Body": "{"}, {"ReceiptHandle": "good", "Body": warning.to_string()}]);
    endpoint.account().answers.extend([
        ("GetQueueUrl", json!({"QueueUrl": format!("{}/1/notices", endpoint.url)}).to_string()),
        ("ReceiveMessage", json!({"Messages": messages}).to_string()),
    ]);
    let notices = aws.interruption_notices().await.unwrap();
    assert_eq!((notices.len(), notices[0].kind, endpoint.calls(DELETE).len()), (1, NoticeKind::SpotWarning, 0));

    // The endpoint denies the deletion, which must not stop the reading.
    while endpoint.calls(DELETE).is_empty() {
        assert_eq!(aws.interruption_notices().await.unwrap(), notices);
    }
    let deletion = &endpoint.calls(DELETE)[0]["json"];
    assert!(deletion.contains("\"bad\"") && deletion.contains("\"good\""), "{deletion}");
    assert_eq!(endpoint.calls("GetQueueUrl").len(), 1);
}

#[tokio::test]
async fn each_missing_permission_is_named() {
    let (_endpoint, aws) = with_queue().await;
    let errors = [
        (aws.interruption_notices().await.unwrap_err(), "sqs:GetQueueUrl"),
        (aws.power_states(&["i-1".into()]).await.unwrap_err(), "ec2:DescribeInstances"),
        (aws.complete_lifecycle_hook("web", &"i-1".into()).await.unwrap_err(), "autoscaling:CompleteLifecycleAction"),
    ];
    for (error, action) in errors {
        assert!(error.to_string().contains(action), "{error}");
    }
}

#[tokio::test]
async fn only_terminated_means_terminated_and_an_unknown_instance_has_no_state() {
    let (endpoint, aws) = with_queue().await;
    let item = |(id, state)| {
        format!("<item><instanceId>{id}</instanceId><instanceState><name>{state}</name></instanceState></item>")
    };
    let items =
        [("i-1", "running"), ("i-2", "shutting-down"), ("i-3", "stopped"), ("i-4", "terminated")].map(item).concat();
    let reservations = format!("<reservationSet><item><instancesSet>{items}</instancesSet></item></reservationSet>");
    let answer = format!("<DescribeInstancesResponse>{reservations}</DescribeInstancesResponse>");
    endpoint.account().answers.insert("DescribeInstances", answer);

    let asked = ["i-1", "i-2", "i-3", "aws:///us-east-1a/i-4", "i-5", "eks-hybrid:///us-east-1/ours/i-4"];
    let states = aws.power_states(&asked.map(Into::into)).await.unwrap();
    let (running, stopped) = (Some(PowerState::Running), Some(PowerState::Stopped));
    assert_eq!(
        asked.map(|id| states.get(id).copied()),
        [running, stopped, stopped, Some(PowerState::Terminated), None, None]
    );
}

#[tokio::test]
async fn a_hook_is_not_completed_a_second_time_without_a_new_check() {
    let (endpoint, aws) = with_queue().await;
    inject(&endpoint, COMPLETE, &[Fault::Internal]);
    let result = aws.complete_lifecycle_hook("web", &"i-1".into()).await;
    assert!(matches!(result, Err(CloudError::Unknown(_))), "{result:?}");
    let calls = endpoint.calls(COMPLETE);
    assert_eq!((calls.len(), calls[0]["LifecycleHookName"].as_str()), (1, "drain"));
}

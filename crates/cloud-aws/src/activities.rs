//! Finds out from a group's scaling activities that its missing machines are not coming.

use crate::clients::Clients;
use aws_sdk_autoscaling::types::{Activity, ScalingActivityStatusCode as Status};
use bellows_model::{Str, Timestamp};

/// Seconds by which clocks may differ, and within which launches count as one attempt.
const SLACK: i64 = 5;

/// Why launching has failed since `since`, unless a later attempt has fared better.
pub(crate) async fn launch_failure(clients: &Clients, group: &str, since: Timestamp) -> Option<Str> {
    let request = clients.scaling.describe_scaling_activities().auto_scaling_group_name(group).max_records(100);
    let answer = clients.call("autoscaling:DescribeScalingActivities", request.send()).await;
    let answer = clients.optional(answer, "a failed launch is noticed only after --max-node-provision-time")?;

    let started = |activity: &&Activity| activity.start_time().map_or(i64::MIN, |time| time.secs());
    let has_failed = |activity: &&Activity| matches!(activity.status_code(), Some(Status::Failed | Status::Cancelled));
    // Unfinished activities are listed first however old they are, so the order of the list says nothing.
    let launches =
        || answer.activities().iter().filter(|it| it.description().is_some_and(|text| text.starts_with("Launching")));
    let failure =
        launches().filter(has_failed).max_by_key(started).filter(|it| started(it) >= since.as_second() - SLACK)?;
    let is_overtaken =
        launches().any(|other| !has_failed(&other) && started(&other) > started(&failure).saturating_add(SLACK));
    (!is_overtaken).then(|| explain(failure.status_message().unwrap_or("the launch failed")).into())
}

const CLASSES: [(&str, &[&str]); 3] = [
    (
        "no capacity",
        &[
            "InsufficientInstanceCapacity",
            "UnfulfillableCapacity",
            "ReservationCapacityExceeded",
            "do not have sufficient",
            "no Spot capacity",
        ],
    ),
    (
        "a quota is used up",
        &["LimitExceeded", "CountExceeded", "vCPU limit", "Max spot instance count", "maximum Fleet Requests"],
    ),
    ("no free addresses", &["InsufficientFreeAddresses", "not enough free addresses"]),
];

/// AWS's message, led by its class where that is known.
pub(crate) fn explain(message: &str) -> String {
    let class = CLASSES.iter().find(|(_, signs)| signs.iter().any(|sign| message.contains(sign)));
    let message: String = message.chars().take(400).collect();
    class.map_or(message.clone(), |(class, _)| format!("{class}: {message}"))
}

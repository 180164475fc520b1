//! Finds out from a group's scaling activities whether AWS is launching its missing instances, or failing to.

use crate::clients::Clients;
use crate::launch_error::LaunchError;
use aws_sdk_autoscaling::types::{Activity, ScalingActivityStatusCode as Status};
use bellows_model::Timestamp;

/// How far the clocks of Bellows and AWS may differ. Launches that start this close together also count as one attempt.
const TOLERANCE_SECONDS: i64 = 5;

fn start_second(activity: &Activity) -> i64 {
    activity.start_time().map_or(i64::MIN, |time| time.secs())
}

fn is_launch(activity: &Activity) -> bool {
    activity.description().is_some_and(|text| text.starts_with("Launching"))
}

fn has_failed(activity: &Activity) -> bool {
    matches!(activity.status_code(), Some(Status::Failed | Status::Cancelled))
}

/// AWS lists unfinished activities first however old they are, so the order of the list cannot be used.
async fn launches(clients: &Clients, group: &str) -> Vec<Activity> {
    let request = clients.scaling.describe_scaling_activities().auto_scaling_group_name(group).max_records(100);
    let answer = clients.look_up("autoscaling:DescribeScalingActivities", request.send()).await;
    let answer = clients.optional(answer, "a failed launch is noticed only after --max-node-provision-time");
    answer.and_then(|answer| answer.activities).into_iter().flatten().filter(is_launch).collect()
}

/// Whether a launch is known to be in progress.
pub(crate) async fn is_launching(clients: &Clients, group: &str) -> bool {
    let has_ended = |launch: &Activity| has_failed(launch) || launch.status_code() == Some(&Status::Successful);
    !launches(clients, group).await.iter().all(has_ended)
}

/// The latest launch failure since `since`, unless a later attempt has not failed.
pub(crate) async fn launch_failure(clients: &Clients, group: &str, since: Timestamp) -> Option<LaunchError> {
    let launches = launches(clients, group).await;
    let (failed, others): (Vec<&Activity>, Vec<&Activity>) = launches.iter().partition(|activity| has_failed(activity));
    let failure = failed.into_iter().max_by_key(|activity| start_second(activity))?;
    let failed_at = start_second(failure);

    let predates_the_request = failed_at < since.as_second() - TOLERANCE_SECONDS;
    let is_superseded = others.iter().any(|other| start_second(other) > failed_at.saturating_add(TOLERANCE_SECONDS));
    if predates_the_request || is_superseded {
        return None;
    }
    Some(LaunchError::from_message(failure.status_message().unwrap_or("the launch failed")))
}

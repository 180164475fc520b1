//! The wording of holds, launches and disruptions, which the table, the page and `explain` share.

use bellows_model::{DisruptionStatus, Hold, Launch, LaunchState, Str, Timestamp};

/// RFC 3339 in UTC, to the second.
pub fn format_time(time: Timestamp) -> String {
    time.strftime("%FT%TZ").to_string()
}

/// "UnneededTime: it has been unneeded for less than 10m, until 2026-01-01T12:06:00Z (--scale-down-unneeded-time)"
pub fn describe_hold(hold: &Hold) -> String {
    let until = hold.until.map(|until| format!(", until {}", format_time(until))).unwrap_or_default();
    format!("{:?}: {}{until}{}", hold.reason, hold.message, in_brackets(hold.flag.as_ref()))
}

/// "disruption-7 (Underutilized): Evicting since 2026-01-01T12:00:00Z"
pub(crate) fn describe_disruption(disruption: &DisruptionStatus) -> String {
    let DisruptionStatus { id, reason, phase, since, .. } = disruption;
    format!("{id} ({reason:?}): {phase:?} since {}", format_time(*since))
}

/// "2 pods to stop, until 2026-01-01T12:10:00Z at the latest (--max-graceful-termination-sec)", or `None` if the
/// disruption is not waiting.
pub fn describe_wait(disruption: &DisruptionStatus) -> Option<String> {
    let what = disruption.waiting_for.as_ref()?;
    let until = disruption.until.map(|until| format!(", until {} at the latest", format_time(until)));
    Some(format!("{what}{}{}", until.unwrap_or_default(), in_brackets(disruption.flag.as_ref())))
}

fn in_brackets(flag: Option<&Str>) -> String {
    flag.map(|flag| format!(" ({flag})")).unwrap_or_default()
}

pub fn describe_launch_state(state: &LaunchState) -> String {
    match state {
        LaunchState::Requested => "requested from the cloud".into(),
        LaunchState::Unknown { cause } => format!("outcome unknown ({cause})"),
        LaunchState::Accepted => "accepted by the cloud".into(),
        LaunchState::AwaitingInstance => "waiting for an instance".into(),
        LaunchState::Launched => "waiting for its node to register".into(),
        LaunchState::Failed { cause, .. } => format!("failed ({cause})"),
    }
}

/// "launch-3 (group web, zone-a, instance i-1): waiting for its node to register since 2026-01-01T12:00:00Z"
pub(crate) fn describe_launch(launch: &Launch) -> String {
    let mut details = format!("group {}", launch.group);
    if let Some(zone) = &launch.zone {
        details += &format!(", {zone}");
    }
    if let Some(instance) = &launch.instance {
        details += &format!(", instance {instance}");
    }
    format!("{} ({details}): {} since {}", launch.id, describe_launch_state(&launch.state), format_time(launch.since))
}

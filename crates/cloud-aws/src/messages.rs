//! Reads the messages of the interruption queue: EventBridge's events, and what a lifecycle hook sends by itself.

use bellows_model::{InterruptionNotice, NoticeKind, Timestamp};
use jiff::fmt::rfc2822::DateTimeParser;
use serde_json::Value;

const TERMINATING: &str = "autoscaling:EC2_INSTANCE_TERMINATING";

/// A message of another kind has no notices. `Err` says what a message lacks, and quotes none of it.
pub(crate) fn notices_in(body: &str, own_hook: Option<&str>) -> Result<Vec<InterruptionNotice>, &'static str> {
    let mut message = parse(body)?;
    // SNS wraps what it forwards.
    if let Some(inner) = message["Message"].as_str() {
        message = parse(inner)?;
    }
    if message["LifecycleTransition"].is_string() {
        return lifecycle_action(&message, time(&message["Time"])?, own_hook);
    }
    let detail = &message["detail"];
    let kind = match (message["source"].as_str(), message["detail-type"].as_str()) {
        (
            Some("aws.ec2"),
            Some("EC2 Spot Instance Interruption Warning" | "EC2 Capacity Reservation Instance Interruption Warning"),
        ) => NoticeKind::SpotWarning,
        (Some("aws.ec2"), Some("EC2 Instance Rebalance Recommendation")) => NoticeKind::RebalanceRecommendation,
        (Some("aws.ec2"), Some("EC2 Instance State-change Notification")) => NoticeKind::StateChange,
        (Some("aws.health"), Some("AWS Health Event")) => return health_event(detail, time(&message["time"])?),
        (Some("aws.autoscaling"), Some("EC2 Instance-terminate Lifecycle Action")) => {
            return lifecycle_action(detail, time(&message["time"])?, own_hook);
        }
        // Creating a hook sends a test message, which has `Event`.
        (None, _) if message["Event"].is_null() => {
            return Err("it is neither an EventBridge event nor from an Auto Scaling group");
        }
        _ => return Ok(Vec::new()),
    };
    if kind == NoticeKind::StateChange && detail["state"] == "pending" {
        return Ok(Vec::new());
    }
    Ok(vec![InterruptionNotice::new(instance_id(&detail["instance-id"])?, kind, time(&message["time"])?)])
}

fn parse(text: &str) -> Result<Value, &'static str> {
    serde_json::from_str(text).ok().filter(Value::is_object).ok_or("it is not a JSON object")
}

fn time(value: &Value) -> Result<Timestamp, &'static str> {
    value.as_str().and_then(|text| text.parse().ok()).ok_or("it has no valid time")
}

fn instance_id(value: &Value) -> Result<&str, &'static str> {
    value.as_str().filter(|id| is_instance_id(id)).ok_or("it has no valid instance id")
}

pub(crate) fn is_instance_id(text: &str) -> bool {
    text.strip_prefix("i-")
        .is_some_and(|digits| (1..=32).contains(&digits.len()) && digits.chars().all(char::is_alphanumeric))
}

/// The names in a message are stored, so they are cut to the longest that AWS allows.
fn name(value: &Value) -> String {
    const MAX_CHARS: usize = 255;
    value.as_str().unwrap_or_default().chars().take(MAX_CHARS).collect()
}

fn lifecycle_action(
    action: &Value,
    sent: Timestamp,
    own_hook: Option<&str>,
) -> Result<Vec<InterruptionNotice>, &'static str> {
    if action["LifecycleTransition"] != TERMINATING {
        return Ok(Vec::new());
    }
    let hook = name(&action["LifecycleHookName"]);
    if hook.is_empty() {
        return Err("it names no lifecycle hook");
    }
    let kind = if own_hook == Some(&hook) { NoticeKind::LifecycleHook } else { NoticeKind::ForeignLifecycleHook };
    let notice = InterruptionNotice::new(instance_id(&action["EC2InstanceId"])?, kind, sent);
    Ok(vec![InterruptionNotice { event: hook.into(), ..notice }])
}

fn health_event(detail: &Value, sent: Timestamp) -> Result<Vec<InterruptionNotice>, &'static str> {
    if detail["service"] != "EC2" || detail["eventTypeCategory"] != "scheduledChange" {
        return Ok(Vec::new());
    }
    // Some of AWS's own examples name the wrong day of the week.
    let parser = DateTimeParser::new().relaxed_weekday(true);
    let start = detail["startTime"].as_str().ok_or("it has no start time")?;
    let deadline =
        parser.parse_timestamp(start).or_else(|_| start.parse()).map_err(|_| "it has no valid start time")?;
    let mut notices = Vec::new();
    for entity in detail["affectedEntities"].as_array().into_iter().flatten() {
        // An event can concern other things than instances, such as volumes or hosts.
        let Ok(instance) = instance_id(&entity["entityValue"]) else { continue };
        notices.push(InterruptionNotice {
            event: name(&detail["eventArn"]).into(),
            deadline: Some(deadline),
            is_closed: detail["statusCode"] == "closed" || entity["status"] == "RESOLVED",
            ..InterruptionNotice::new(instance, NoticeKind::ScheduledChange, sent)
        });
    }
    Ok(notices)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    const TIME: &str = "2026-01-01T12:00:00Z";

    fn event(source: &str, detail_type: &str, detail: Value) -> Value {
        json!({"version": "0", "source": source, "detail-type": detail_type, "time": TIME, "detail": detail})
    }

    fn read(message: &Value) -> Result<Vec<InterruptionNotice>, &'static str> {
        notices_in(&message.to_string(), Some("bellows"))
    }

    fn kinds(message: &Value) -> Vec<NoticeKind> {
        read(message).unwrap().iter().map(|notice| notice.kind).collect()
    }

    #[test]
    fn a_spot_warning_gives_two_minutes() {
        let warning = event("aws.ec2", "EC2 Spot Instance Interruption Warning", json!({"instance-id": "i-0abc"}));
        let notice = &read(&warning).unwrap()[0];
        assert_eq!((notice.instance.as_str(), notice.kind), ("i-0abc", NoticeKind::SpotWarning));
        assert_eq!(notice.deadline, "2026-01-01T12:02:00Z".parse().ok());
        assert_eq!(read(&json!({"Type": "Notification", "Message": warning.to_string()})), read(&warning));
    }

    #[test]
    fn a_hook_is_bellows_own_only_by_its_name() {
        let action = |hook: &str, transition: &str| json!({"LifecycleHookName": hook, "LifecycleTransition": transition, "EC2InstanceId": "i-1", "Time": TIME});
        assert_eq!(kinds(&action("bellows", TERMINATING)), [NoticeKind::LifecycleHook]);
        assert_eq!(kinds(&action("Terminate-LC-Hook", TERMINATING)), [NoticeKind::ForeignLifecycleHook]);
        assert_eq!(kinds(&action("bellows", "autoscaling:EC2_INSTANCE_LAUNCHING")), []);
        let wrapped =
            event("aws.autoscaling", "EC2 Instance-terminate Lifecycle Action", action("bellows", TERMINATING));
        assert_eq!(kinds(&wrapped), [NoticeKind::LifecycleHook]);
        assert_eq!(kinds(&json!({"Event": "autoscaling:TEST_NOTIFICATION", "Time": TIME})), []);
    }

    #[test]
    fn a_scheduled_change_has_a_notice_for_each_instance() {
        let health = |category: &str, status: &str| {
            let entities =
                json!([{"entityValue": "i-1"}, {"entityValue": "vol-1"}, {"entityValue": "i-2", "status": "RESOLVED"}]);
            let detail = json!({
                "service": "EC2", "eventTypeCategory": category, "eventArn": "arn:1", "statusCode": status,
                "startTime": "Sat, 05 Jan 2026 15:10:09 GMT", "affectedEntities": entities,
            });
            read(&event("aws.health", "AWS Health Event", detail)).unwrap()
        };
        let closed =
            |notices: Vec<InterruptionNotice>| notices.iter().map(|notice| notice.is_closed).collect::<Vec<_>>();
        assert_eq!(health("scheduledChange", "upcoming")[0].deadline, "2026-01-05T15:10:09Z".parse().ok());
        assert_eq!(closed(health("scheduledChange", "upcoming")), [false, true]);
        assert_eq!(closed(health("scheduledChange", "closed")), [true, true]);
        assert_eq!(health("issue", "open"), []);
    }

    #[test]
    fn a_malformed_message_gives_no_notice() {
        for body in ["", "[]", "{}", "null", "{\"source\"", "{\"Message\": \"7\"}"] {
            assert!(notices_in(body, None).is_err(), "{body}");
        }
        let warning = |detail| event("aws.ec2", "EC2 Spot Instance Interruption Warning", detail);
        for detail in [
            json!(null),
            json!([]),
            json!({"instance-id": 7}),
            json!({"instance-id": ""}),
            json!({"instance-id": "i-"}),
        ] {
            assert!(read(&warning(detail)).is_err());
        }
        let mut undated = warning(json!({"instance-id": "i-1"}));
        undated["time"] = json!("yesterday");
        assert!(read(&undated).is_err());
        assert_eq!(
            kinds(&event("my.app", "EC2 Spot Instance Interruption Warning", json!({"instance-id": "i-1"}))),
            []
        );
    }
}

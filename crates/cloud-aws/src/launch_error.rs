//! Classifies why a launch failed. A scaling activity has no error code, so this goes by AWS's text as well.

use bellows_model::CloudErrorKind;

/// The cause ends up in Events, whose text is limited to 1 kB.
const MAX_MESSAGE_CHARS: usize = 400;

struct Class {
    kind: CloudErrorKind,
    summary: &'static str,
    /// Parts of the error codes and messages that belong to it.
    markers: &'static [&'static str],
}

/// The first match wins. Throttling comes before quotas, because `RequestLimitExceeded` matches both.
const CLASSES: [Class; 5] = [
    Class {
        kind: CloudErrorKind::InsufficientCapacity,
        summary: "no capacity",
        markers: &[
            "InsufficientInstanceCapacity",
            "UnfulfillableCapacity",
            "ReservationCapacityExceeded",
            "do not have sufficient",
            "no Spot capacity",
        ],
    },
    Class {
        kind: CloudErrorKind::Throttled,
        summary: "throttled",
        markers: &["Throttl", "RequestLimitExceeded", "Request limit exceeded", "TooManyRequests"],
    },
    Class {
        kind: CloudErrorKind::Quota,
        summary: "a quota is used up",
        markers: &["LimitExceeded", "CountExceeded", "vCPU limit", "Max spot instance count", "maximum Fleet Requests"],
    },
    Class {
        kind: CloudErrorKind::InsufficientCapacity,
        summary: "no free addresses",
        markers: &["InsufficientFreeAddresses", "not enough free addresses"],
    },
    Class {
        kind: CloudErrorKind::Denied,
        summary: "not permitted",
        markers: &["AccessDenied", "Unauthorized", "not authorized"],
    },
];

fn class_of(text: &str) -> Option<&'static Class> {
    CLASSES.iter().find(|class| class.markers.iter().any(|marker| text.contains(marker)))
}

/// `text` is an error's code or its message.
pub(crate) fn kind_of(text: &str) -> CloudErrorKind {
    class_of(text).map_or(CloudErrorKind::Other, |class| class.kind)
}

#[derive(Clone, Debug)]
pub(crate) struct LaunchError {
    pub kind: CloudErrorKind,
    /// AWS's message, after a summary of its class if that is known.
    pub cause: String,
}

impl LaunchError {
    pub fn from_message(message: &str) -> Self {
        let shortened: String = message.chars().take(MAX_MESSAGE_CHARS).collect();
        match class_of(message) {
            Some(class) => Self { kind: class.kind, cause: format!("{}: {shortened}", class.summary) },
            None => Self { kind: CloudErrorKind::Other, cause: shortened },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_and_messages_give_the_kind() {
        for (text, kind) in [
            ("InsufficientInstanceCapacity", CloudErrorKind::InsufficientCapacity),
            ("There are not enough free addresses in subnet s", CloudErrorKind::InsufficientCapacity),
            ("VcpuLimitExceeded", CloudErrorKind::Quota),
            ("Max spot instance count exceeded", CloudErrorKind::Quota),
            ("RequestLimitExceeded", CloudErrorKind::Throttled),
            ("UnauthorizedOperation", CloudErrorKind::Denied),
            ("ValidationError", CloudErrorKind::Other),
        ] {
            assert_eq!(LaunchError::from_message(text).kind, kind, "{text}");
        }
    }
}

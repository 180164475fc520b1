//! The objects that Bellows writes about itself.

use bellows_model::{Kind, ObjectKey, Str, Timestamp};
use serde_json::{Value, json};
use std::time::Duration;

/// The API server refuses a longer message.
const MAX_MESSAGE_CHARS: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lease {
    /// Empty once released.
    pub holder: String,
    pub duration: Duration,
    pub acquired: Option<Timestamp>,
    pub renewed: Option<Timestamp>,
    pub transitions: u32,
    /// The version that a write replaces. Empty to create the Lease.
    pub version: String,
}

impl Lease {
    pub(super) fn from_json(object: &Value) -> Self {
        let (spec, text) = (&object["spec"], |value: &Value| value.as_str().unwrap_or_default().to_owned());
        Self {
            holder: text(&spec["holderIdentity"]),
            duration: Duration::from_secs(spec["leaseDurationSeconds"].as_u64().unwrap_or(0)),
            acquired: text(&spec["acquireTime"]).parse().ok(),
            renewed: text(&spec["renewTime"]).parse().ok(),
            transitions: spec["leaseTransitions"].as_u64().and_then(|count| count.try_into().ok()).unwrap_or(0),
            version: text(&object["metadata"]["resourceVersion"]),
        }
    }

    pub(super) fn to_json(&self, key: &ObjectKey) -> Value {
        let micros = |time: Option<Timestamp>| time.map(|time| time.strftime("%FT%T%.6fZ").to_string());
        json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": key.name, "namespace": key.namespace, "resourceVersion": self.version},
            "spec": {
                "holderIdentity": self.holder,
                "leaseDurationSeconds": self.duration.as_secs_f64().ceil() as u32,
                "acquireTime": micros(self.acquired),
                "renewTime": micros(self.renewed),
                "leaseTransitions": self.transitions.min(i32::MAX as u32),
            },
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub kind: Kind,
    pub object: ObjectKey,
    pub uid: Str,
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Event {
    pub(super) fn namespace(&self) -> &str {
        if self.object.namespace.is_empty() { "default" } else { &self.object.namespace }
    }

    pub(super) fn to_json(&self, at: Timestamp) -> Value {
        let (name, time) = (&self.object.name, at.strftime("%FT%TZ").to_string());
        let stem: String = name.chars().take(200).collect();
        json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": format!("{}.{:x}", stem.trim_end_matches(['-', '.']), fastrand::u64(..)), "namespace": self.namespace()},
            "involvedObject": {"apiVersion": "v1", "kind": self.kind.api().kind, "namespace": self.object.namespace, "name": name, "uid": self.uid},
            "type": if self.is_warning { "Warning" } else { "Normal" },
            "reason": self.reason,
            "message": bellows_model::text::printable(&self.message).chars().take(MAX_MESSAGE_CHARS).collect::<String>(),
            // Upstream's name, which people's queries select on.
            "source": {"component": "cluster-autoscaler"},
            "firstTimestamp": time,
            "lastTimestamp": time,
            "count": 1,
        })
    }
}

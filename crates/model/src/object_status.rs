//! The statuses that Bellows writes: those of ProvisioningRequests and CapacityBuffers.

use crate::{BufferStatus, Kind, ObjectKey, Str, Timestamp};
use serde::{Deserialize, Serialize};

/// Identifies an object as it was read, so that a write can fail if the object has changed since.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ObjectVersion {
    /// Such as `autoscaling.x-k8s.io/v1`.
    pub api_version: Str,
    pub uid: Str,
    pub resource_version: Str,
    pub generation: Option<i64>,
}

/// One of `status.conditions`. Its JSON is the API's, and it has every field, since a write replaces the whole list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct StatusCondition {
    #[serde(rename = "type")]
    pub name: Str,
    /// `True`, `False` or `Unknown`.
    pub status: Str,
    pub reason: Str,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

impl StatusCondition {
    pub fn is_true(&self) -> bool {
        self.status.eq_ignore_ascii_case("true")
    }
}

/// The status that an object should have in place of the one it had at `version`.
#[derive(Clone, Debug, PartialEq)]
pub struct StatusUpdate {
    pub kind: Kind,
    pub key: ObjectKey,
    pub version: ObjectVersion,
    /// All of them, those of other controllers too.
    pub conditions: Vec<StatusCondition>,
    /// `None` leaves the other fields as they are.
    pub buffer: Option<BufferStatus>,
}

//! Nodes, reduced to what scheduling and scale-down depend on.

use crate::{Labels, Resources, Str, Taint, Timestamp, keys};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Node {
    pub name: Str,
    pub uid: Str,
    pub provider_id: Str,
    pub created: Option<Timestamp>,
    pub labels: Labels,
    /// Only the annotations by which providers identify their nodes.
    pub annotations: Labels,
    pub taints: Vec<Taint>,
    /// `spec.unschedulable`.
    pub cordoned: bool,
    pub allocatable: Resources,
    pub capacity: Resources,
    /// `Ready` is true, and neither `DiskPressure` nor `NetworkUnavailable` is.
    pub ready: bool,
    /// `Ready` is not true, and last changed well after the node registered. It was most likely ready before.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_turned_unready: bool,
    /// An annotation such as `scale-down-disabled` exempts it from scale-down.
    pub scale_down_disabled: bool,
    /// It carries a `delay-deletion` annotation.
    pub deletion_delayed: bool,
}

impl Node {
    pub fn zone(&self) -> Option<&Str> {
        self.labels.get(keys::ZONE).or_else(|| self.labels.get(keys::BETA_ZONE))
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }
}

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
    /// For providers, which may identify a node by any of them.
    #[serde(serialize_with = "serialize_known_annotations")]
    pub annotations: Labels,
    pub taints: Vec<Taint>,
    /// `spec.unschedulable`.
    pub cordoned: bool,
    pub allocatable: Resources,
    pub capacity: Resources,
    /// Those of `status.declaredFeatures` that are among [`keys::SCHEDULING_FEATURES`].
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub declared_features: Vec<Str>,
    /// `Ready` is true, and neither `DiskPressure` nor `NetworkUnavailable` is.
    pub ready: bool,
    /// `Ready` is not true, and last changed well after the node registered. It was most likely ready before.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_turned_unready: bool,
    /// An annotation such as `scale-down-disabled` exempts it from scale-down.
    pub scale_down_disabled: bool,
    /// Its [`keys::DO_NOT_DISRUPT`] annotation is `true`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub do_not_disrupt: bool,
    /// It carries a `delay-deletion` annotation.
    pub deletion_delayed: bool,
    /// It has a `deletionTimestamp`, and only a finalizer keeps it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub deleting: bool,
    /// Its conditions, less the kubelet's own while they are as on a healthy node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<NodeCondition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeCondition {
    pub r#type: Str,
    pub status: Str,
    /// `lastTransitionTime`.
    pub since: Option<Timestamp>,
}

/// An unknown annotation could hold a secret, so a saved snapshot has only those of Cluster API and the known providers.
fn serialize_known_annotations<S: serde::Serializer>(annotations: &Labels, serializer: S) -> Result<S::Ok, S::Error> {
    let is_known = |key: &str| key.starts_with("cluster.autoscaler.") || key.starts_with("cluster.x-k8s.io/");
    annotations.iter().filter(|(key, _)| is_known(key)).cloned().collect::<Labels>().serialize(serializer)
}

impl Node {
    pub fn zone(&self) -> Option<&Str> {
        self.labels.get(keys::ZONE).or_else(|| self.labels.get(keys::BETA_ZONE))
    }

    /// Whether its `Ready` condition is false or unknown. It can be not [`Node::ready`] for other reasons too.
    pub fn is_kubelet_unready(&self) -> bool {
        self.conditions.iter().any(|condition| condition.r#type == "Ready" && condition.status != "True")
    }

    /// The taint by which a termination handler says that it is draining the node.
    pub fn termination_taint(&self) -> Option<&Taint> {
        self.taints.iter().find(|taint| keys::TERMINATION_TAINTS.contains(&taint.key.as_str()))
    }

    /// Whether it is a virtual kubelet, whose capacity is that of no machine.
    pub fn is_virtual(&self) -> bool {
        self.labels.get("type").is_some_and(|value| value == "virtual-kubelet")
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }
}

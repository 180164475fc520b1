//! Objects that make pods, shape them or protect them.

use crate::{LabelSelector, Labels, ObjectKey, Pod, RequestSpec, ResourceList, Resources, Str};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Namespace {
    pub name: Str,
    pub labels: Labels,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DaemonSet {
    /// A pod as the controller would submit it, under the DaemonSet's own name.
    pub pod: Pod,
    /// Kept apart so that what admission adds can be added.
    pub requests: RequestSpec,
    pub runtime_class: Option<Str>,
}

/// A ReplicaSet, ReplicationController, StatefulSet or Job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Controller {
    pub key: ObjectKey,
    pub replicas: Option<u32>,
}

/// A PodDisruptionBudget.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodDisruptionBudget {
    pub key: ObjectKey,
    /// `None` selects no pod.
    pub selector: Option<LabelSelector>,
    pub disruptions_allowed: u32,
    /// Whether the Eviction API lets a pod that is not Ready go without counting it.
    pub waives_unhealthy: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LimitRange {
    pub key: ObjectKey,
    pub default_requests: ResourceList,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RuntimeClass {
    pub name: Str,
    pub overhead: Resources,
}

/// The priority expander's ConfigMap, the only one that planning reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PriorityConfig {
    pub key: ObjectKey,
    pub priorities: Option<String>,
}

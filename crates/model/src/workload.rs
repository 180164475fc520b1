//! Workload controllers, PodDisruptionBudgets, and the other objects that bear on pods.

use crate::{LabelSelector, Labels, ObjectKey, Pod, RequestSpec, ResourceList, Resources, ScaledToZero, Str};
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
    /// The requests per container, so that LimitRange defaults and RuntimeClass overhead can be added later.
    pub requests: RequestSpec,
    pub runtime_class: Option<Str>,
}

/// A ReplicaSet, ReplicationController, StatefulSet or Job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Controller {
    pub key: ObjectKey,
    pub replicas: Option<u32>,
    /// What its pod template requests. Not kept while it has no replicas, as most of a cluster's ReplicaSets do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub template_requests: Option<Box<RequestSpec>>,
    /// The name of its own controller, such as a ReplicaSet's Deployment. Not kept while it has no replicas.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Str>,
    /// `spec.selector`, by which the scheduler spreads its pods. Not kept for a Job, whose pods the scheduler does not
    /// spread, nor while it has no replicas.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    /// It is a StatefulSet whose rolling update has pods left to replace.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_updating: bool,
    /// `spec.minReadySeconds`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_ready_seconds: Option<u32>,
    /// Kept only while it has no replicas, and not for the ReplicaSets that a Deployment has rolled away from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scaled_to_zero: Option<Box<ScaledToZero>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodDisruptionBudget {
    pub key: ObjectKey,
    /// `None` selects no pod.
    pub selector: Option<LabelSelector>,
    /// `status.disruptionsAllowed`, or zero while the status is older than the spec.
    pub disruptions_allowed: u32,
    /// Whether the Eviction API evicts a pod that is not Ready without counting it: `unhealthyPodEvictionPolicy` is
    /// `AlwaysAllow`, or the budget has all the healthy pods that it needs.
    pub waives_unhealthy: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LimitRange {
    pub key: ObjectKey,
    /// What a container requests of each resource that it does not name.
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
    /// The YAML under its `priorities` key.
    pub priorities: Option<String>,
}

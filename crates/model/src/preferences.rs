//! The parts of a pod that only the scheduler's scores read.

use crate::{AffinityTerm, NodeSelectorTerm, SpreadConstraint};
use serde::{Deserialize, Serialize};

/// What makes the scheduler prefer one feasible node to another. None of it keeps a pod off a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Preferences {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub node_affinity: Vec<PreferredNodeTerm>,
    /// Preferred pod affinity and anti-affinity.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pod_affinity: Vec<PreferredPodTerm>,
    /// The `ScheduleAnyway` constraints.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub spread: Vec<SpreadConstraint>,
    #[serde(skip_serializing_if = "DefaultRequests::is_zero")]
    pub default_requests: DefaultRequests,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PreferredNodeTerm {
    pub weight: u8,
    pub term: NodeSelectorTerm,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PreferredPodTerm {
    /// Negative for anti-affinity.
    pub weight: i8,
    pub term: AffinityTerm,
}

/// What the NodeResourcesFit score adds to a pod's requests for its containers that request no CPU or no memory.
///
/// The two amounts differ only for a pod with pod-level requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct DefaultRequests {
    /// While nodes are scored for this pod. Kubernetes 1.34 then counts its containers and not its pod-level requests,
    /// so this can be negative.
    pub incoming: CpuAndMemory,
    /// Once it is on a node that is scored for another pod. Pod-level requests count then, and a pod that has any gets
    /// a default only for a resource that it names nowhere.
    pub bound: CpuAndMemory,
}

impl DefaultRequests {
    fn is_zero(&self) -> bool {
        *self == Self::default()
    }
}

/// Millicores and bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CpuAndMemory {
    pub cpu: i64,
    pub memory: i64,
}

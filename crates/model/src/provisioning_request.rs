//! ProvisioningRequests, by which a job queue such as Kueue asks for room before it creates pods.

use crate::{ObjectKey, ObjectVersion, StatusCondition, Str, Timestamp};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ProvisioningRequest {
    pub key: ObjectKey,
    pub version: ObjectVersion,
    pub created: Option<Timestamp>,
    /// `spec.provisioningClassName`.
    pub class: Str,
    pub pod_sets: Vec<RequestedPods>,
    /// The parameter `noRetry` is `true`.
    pub no_retry: bool,
    /// The parameter `processorInstance`, or empty.
    pub processor_instance: Str,
    pub conditions: Vec<StatusCondition>,
}

/// One of a request's `podSets`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RequestedPods {
    /// A PodTemplate in the request's namespace.
    pub template: Str,
    pub count: u32,
}

/// What a pod's annotations say of the ProvisioningRequest whose room it uses.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ConsumedRequest {
    /// In the pod's namespace.
    pub name: Str,
    pub class: Option<Str>,
}

impl ProvisioningRequest {
    pub const CHECK_CAPACITY: &str = "check-capacity.autoscaling.x-k8s.io";
    pub const ATOMIC_SCALE_UP: &str = "best-effort-atomic-scale-up.autoscaling.x-k8s.io";

    pub fn condition(&self, name: &str) -> Option<&StatusCondition> {
        self.conditions.iter().find(|condition| condition.name == name)
    }

    pub fn true_condition(&self, name: &str) -> Option<&StatusCondition> {
        self.condition(name).filter(|condition| condition.is_true())
    }
}

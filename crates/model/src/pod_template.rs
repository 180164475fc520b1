//! Pod templates, and the names of the simulated pods that planning makes from them.

use crate::{AtomicSetId, Kind, ObjectKey, Pod, PodShape, RequestSpec, Snapshot, Str};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// A PodTemplate, or the template of a workload.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PodTemplate {
    pub key: ObjectKey,
    pub generation: Option<i64>,
    /// A pod before admission. Its own shape is empty, since that field is not serialized.
    pub pod: Pod,
    pub shape: Arc<PodShape>,
    /// The requests per container, so that LimitRange defaults and RuntimeClass overhead can be added later.
    pub requests: RequestSpec,
    pub runtime_class: Option<Str>,
}

/// What a controller with no replicas would start. A CapacityBuffer that refers to it has no pod to copy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ScaledToZero {
    /// Set for the ReplicaSet of a Deployment.
    pub deployment: Option<Str>,
    /// Of a Deployment's ReplicaSets, the one with the highest is current.
    pub revision: u64,
    pub template: PodTemplate,
}

/// The ProvisioningRequest or CapacityBuffer that a simulated pod stands for.
///
/// Such a pod is named `provisioningrequest:NAME:N` or `capacitybuffer:NAME:N`. No real pod's name has a colon.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SimulatedOwner {
    pub kind: Kind,
    pub key: ObjectKey,
}

const NAME_PREFIXES: [(Kind, &str); 2] =
    [(Kind::ProvisioningRequest, "provisioningrequest"), (Kind::CapacityBuffer, "capacitybuffer")];

impl SimulatedOwner {
    /// `None` for a real pod.
    pub fn of(pod: &ObjectKey) -> Option<Self> {
        let (prefix, rest) = pod.name.split_once(':')?;
        let (name, _number) = rest.rsplit_once(':')?;
        let (kind, _) = NAME_PREFIXES.into_iter().find(|(_, known)| *known == prefix)?;
        Some(Self { kind, key: ObjectKey::new(pod.namespace.clone(), name) })
    }

    /// `None` if the object is gone.
    pub fn uid<'a>(&self, snapshot: &'a Snapshot) -> Option<&'a Str> {
        match self.kind {
            Kind::CapacityBuffer => snapshot.capacity_buffers.get(&self.key).map(|buffer| &buffer.version.uid),
            _ => snapshot.provisioning_requests.get(&self.key).map(|request| &request.version.uid),
        }
    }

    /// The set under which a request's nodes are launched together.
    pub fn atomic_set(&self) -> AtomicSetId {
        AtomicSetId::new(self.kind.api().kind, self.key.clone())
    }

    pub fn pod_key(&self, number: u32) -> ObjectKey {
        let prefix = NAME_PREFIXES.iter().find(|(kind, _)| *kind == self.kind).map_or("", |(_, prefix)| prefix);
        ObjectKey::new(self.key.namespace.clone(), format!("{prefix}:{}:{number}", self.key.name))
    }
}

/// "CapacityBuffer shop/spare"
impl std::fmt::Display for SimulatedOwner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.kind.api().kind, self.key)
    }
}

impl Pod {
    /// Whether it exists only in a plan, where it takes the room of a ProvisioningRequest or a CapacityBuffer.
    pub fn is_simulated(&self) -> bool {
        SimulatedOwner::of(&self.key).is_some()
    }

    /// Whether it is a simulated pod of a CapacityBuffer.
    pub fn is_headroom(&self) -> bool {
        SimulatedOwner::of(&self.key).is_some_and(|owner| owner.kind == Kind::CapacityBuffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_simulated_pods_name_gives_its_owner_and_a_real_pods_does_not() {
        for kind in [Kind::ProvisioningRequest, Kind::CapacityBuffer] {
            let owner = SimulatedOwner { kind, key: ObjectKey::new("shop", "web-1") };
            assert_eq!(SimulatedOwner::of(&owner.pod_key(7)), Some(owner));
        }
        assert_eq!(SimulatedOwner::of(&ObjectKey::new("shop", "capacitybuffer-web-1")), None);
    }
}

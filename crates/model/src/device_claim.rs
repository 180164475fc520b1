//! ResourceClaims: the devices that pods ask for, and those that the scheduler has allocated to them.

use crate::{Milli, NodeSelector, ObjectKey, Operator, Pod, Snapshot, Str, Toleration};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ResourceClaim {
    pub key: ObjectKey,
    pub spec: Arc<ResourceClaimSpec>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocation: Option<Allocation>,
    /// What may use the allocation. The scheduler adds a pod here before it binds it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reserved_for: Vec<ClaimConsumer>,
    /// The pod that controls it, and with which it is deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner_pod: Option<Str>,
    /// The scheduler made it for its owner's extended resources.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_for_extended_resources: bool,
    /// It has a `deletionTimestamp`, so no further pod can use it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub deleting: bool,
}

impl ResourceClaim {
    /// The claim as the controller manager leaves it once this pod has gone. It is freed when its last user goes.
    pub fn without_user(&self, pod: &crate::Pod) -> Self {
        let mut claim = self.clone();
        claim.reserved_for.retain(|user| !user.is_pod(pod));
        if claim.reserved_for.is_empty() {
            claim.allocation = None;
        }
        claim
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ResourceClaimTemplate {
    pub key: ObjectKey,
    pub spec: Arc<ResourceClaimSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ResourceClaimSpec {
    pub requests: Vec<DeviceRequest>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub constraints: Vec<DeviceConstraint>,
    /// Something that it asks for and that Bellows does not know, such as a newer kind of constraint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unsupported: Option<Str>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct DeviceRequest {
    pub name: Str,
    /// The entries of `firstAvailable` in order, or `exactly` as one entry with no name.
    pub alternatives: Vec<DeviceAlternative>,
}

/// One way to satisfy a request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct DeviceAlternative {
    #[serde(skip_serializing_if = "str::is_empty")]
    pub name: Str,
    pub class: Str,
    /// CEL expressions, which a device must all satisfy besides those of the class.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub selectors: Vec<Str>,
    pub count: DeviceCount,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
    /// What it needs of each device's capacities, by their names.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub capacity: BTreeMap<Str, Milli>,
    /// It may get devices that are in use, and leaves them free for others.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub admin_access: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DeviceCount {
    Exactly(u32),
    /// Every matching device that the node can use, and at least one.
    All,
}

impl Default for DeviceCount {
    fn default() -> Self {
        Self::Exactly(1)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeviceConstraint {
    /// Each is `request` or `request/alternative`. If there are none, it applies to all of the claim's requests.
    pub requests: Vec<Str>,
    /// `domain/name`.
    pub attribute: Str,
    pub rule: AttributeRule,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum AttributeRule {
    /// `matchAttribute`: the devices all have the same value.
    Match,
    /// `distinctAttribute`: no two devices have the same value.
    Distinct,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Allocation {
    pub devices: Vec<AllocatedDevice>,
    /// The nodes on which the claim can be used. `None` means all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<NodeSelector>,
}

impl Allocation {
    /// The node on which the claim can be used, if there is exactly one.
    pub fn only_node<'a>(&'a self, snapshot: &'a Snapshot) -> Option<&'a Str> {
        let selector = self.nodes.as_ref()?;
        // That is how the scheduler writes it for a node's own devices, and it needs no search.
        if let [term] = &selector.0[..]
            && let [requirement] = &term.name[..]
            && requirement.operator == Operator::In
            && let [name] = &requirement.values[..]
        {
            return Some(name);
        }
        let mut nodes = snapshot.nodes.values().filter(|node| selector.matches(&node.name, &node.labels));
        let first = nodes.next()?;
        if nodes.next().is_none() { Some(&first.name) } else { None }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AllocatedDevice {
    /// `request` or `request/alternative`.
    pub request: Str,
    pub driver: Str,
    pub pool: Str,
    pub device: Str,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub admin_access: bool,
    /// Set for a share of a device that allows multiple allocations: what it takes of each capacity.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share: Option<BTreeMap<Str, Milli>>,
}

/// An entry of `status.reservedFor`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ClaimConsumer {
    Pod {
        name: Str,
        uid: Str,
    },
    /// Such as a PodGroup. The claim stays allocated when its pods go.
    Other,
}

impl ClaimConsumer {
    /// The pod has to be in the claim's namespace. A file may leave uids out.
    pub fn is_pod(&self, pod: &Pod) -> bool {
        match self {
            Self::Pod { name, uid } => {
                *name == pod.key.name && (*uid == pod.uid || uid.is_empty() || pod.uid.is_empty())
            }
            Self::Other => false,
        }
    }
}

/// A ResourceClaim that a pod uses, in the pod's namespace.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum PodDeviceClaim {
    /// `resourceClaimName`. It outlasts the pod, and other pods may share it.
    Named(Str),
    /// `resourceClaimTemplateName`, with the pod's own claim once the controller manager has made it.
    Templated { template: Str, generated: Option<Str> },
    /// The claim that the scheduler made for the pod's extended resources.
    ExtendedResources(Str),
}

impl PodDeviceClaim {
    /// `None` while a template's claim has not been generated.
    pub fn claim_name(&self) -> Option<&Str> {
        match self {
            Self::Named(name) | Self::ExtendedResources(name) => Some(name),
            Self::Templated { generated, .. } => generated.as_ref(),
        }
    }
}

//! CapacityBuffers, which ask for spare room, and the ResourceQuotas that limit them.

use crate::{ObjectKey, ObjectVersion, Requirement, ResourceList, StatusCondition, Str, Timestamp};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CapacityBuffer {
    pub key: ObjectKey,
    pub version: ObjectVersion,
    pub created: Option<Timestamp>,
    /// `spec.provisioningStrategy`. `None` stands for [`Self::ACTIVE_CAPACITY`].
    pub strategy: Option<Str>,
    /// A PodTemplate in the buffer's namespace.
    pub template: Option<Str>,
    pub scalable: Option<ScalableRef>,
    pub replicas: Option<u32>,
    /// Of the replicas of `scalable`.
    pub percentage: Option<u32>,
    /// On the sum of its pods' requests.
    pub limits: ResourceList,
    pub status: BufferStatus,
    pub conditions: Vec<StatusCondition>,
}

impl CapacityBuffer {
    pub const ACTIVE_CAPACITY: &str = "buffer.x-k8s.io/active-capacity";
}

/// A workload in the buffer's namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ScalableRef {
    pub api_group: Str,
    pub kind: Str,
    pub name: Str,
}

/// What a controller has made of a buffer's spec: its status, apart from the conditions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct BufferStatus {
    pub strategy: Option<Str>,
    pub template: Option<Str>,
    pub template_generation: Option<i64>,
    pub replicas: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ResourceQuota {
    pub key: ObjectKey,
    /// What is left of each limit on pods and their requests, under the resource's own name: `cpu` for `requests.cpu`.
    pub remaining: ResourceList,
    /// A pod counts if it meets all of them. The key of each is the scope's name.
    pub scopes: Vec<Requirement>,
}

impl ResourceQuota {
    /// After the name of a DeviceClass, this names the limit on its devices.
    pub const DEVICES_SUFFIX: &str = ".deviceclass.resource.k8s.io/devices";
}

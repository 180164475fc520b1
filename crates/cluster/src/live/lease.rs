//! The Lease on which leaders are elected.

use super::node_edit::field;
use bellows_model::{ObjectKey, Timestamp};
use k8s_openapi::api::coordination::v1 as coordination;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use serde::Deserialize;
use serde_json::Value;
use std::time::Duration;

/// To renew or take over a Lease, change the one that was read, so that `version` and `object` carry over.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lease {
    /// `holderIdentity`. Empty once released.
    pub holder: String,
    pub duration: Duration,
    pub acquired: Option<Timestamp>,
    pub renewed: Option<Timestamp>,
    /// How often the holder has changed.
    pub transitions: u32,
    /// The resource version that a write replaces. Empty to create the Lease.
    pub version: String,
    /// The whole object as it was read, or null. A write keeps all of it that the fields above do not set, such as
    /// labels, annotations and fields from later Kubernetes versions.
    pub object: Value,
}

impl Lease {
    pub(super) fn from_json(object: Value) -> serde_json::Result<Self> {
        let lease = coordination::Lease::deserialize(&object)?;
        let spec = lease.spec.unwrap_or_default();
        let non_negative = |number: Option<i32>| u32::try_from(number.unwrap_or(0)).unwrap_or(0);
        Ok(Self {
            holder: spec.holder_identity.unwrap_or_default(),
            duration: Duration::from_secs(non_negative(spec.lease_duration_seconds).into()),
            acquired: spec.acquire_time.map(|time| time.0),
            renewed: spec.renew_time.map(|time| time.0),
            transitions: non_negative(spec.lease_transitions),
            version: lease.metadata.resource_version.unwrap_or_default(),
            object,
        })
    }

    pub(super) fn to_json(&self, key: &ObjectKey) -> serde_json::Result<Value> {
        let own_fields = coordination::Lease {
            metadata: ObjectMeta {
                name: Some(key.name.to_string()),
                namespace: Some(key.namespace.to_string()),
                resource_version: Some(self.version.clone()),
                ..ObjectMeta::default()
            },
            spec: Some(coordination::LeaseSpec {
                holder_identity: Some(self.holder.clone()),
                // Rounded up, so that no standby takes over sooner than the holder expects.
                lease_duration_seconds: Some(self.duration.as_secs_f64().ceil() as i32),
                acquire_time: self.acquired.map(MicroTime),
                renew_time: self.renewed.map(MicroTime),
                lease_transitions: Some(i32::try_from(self.transitions).unwrap_or(i32::MAX)),
                ..coordination::LeaseSpec::default()
            }),
        };
        let mut object = self.object.clone();
        merge(&mut object, serde_json::to_value(own_fields)?);
        Ok(object)
    }
}

/// Sets every field that `patch` has, at any depth, and leaves the other fields of `target` alone.
fn merge(target: &mut Value, patch: Value) {
    match patch {
        Value::Object(fields) => {
            for (name, value) in fields {
                merge(field(target, &name), value);
            }
        }
        value => *target = value,
    }
}

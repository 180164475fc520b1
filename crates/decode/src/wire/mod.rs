//! Decodes Kubernetes JSON straight into the model. Only the fields that planning reads are
//! named here, so nothing else, environment variables included, is ever held in memory.
//!
//! A `...Wire` struct mirrors part of an API object. Its fields use the lenient types of `scalars`.

mod batch;
mod common;
mod controller;
mod device;
mod device_claim;
mod node;
mod placement;
mod pod;
mod pod_group;
mod requests;
mod scalars;
mod scheduler_config;
mod storage;
mod volume_source;
mod workload;

pub use common::Identity;
pub(crate) use scalars::Text;
pub use scheduler_config::SchedulerConfig;

use bellows_model::{Kind, Object};
use serde::de::{DeserializeOwned, IgnoredAny};

/// An error can quote a value of any length.
const MAX_CAUSE_CHARS: usize = 300;

/// An object as the API spells it.
trait Wire: DeserializeOwned {
    fn identity(&self, kind: Kind) -> Identity;

    /// `None` for an object that Bellows does not keep, such as a ConfigMap other than the priority expander's.
    fn into_object(self, kind: Kind) -> Option<Object>;
}

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    /// The text is not JSON, or ends early.
    #[error(transparent)]
    Syntax(serde_json::Error),
    /// The JSON is well formed, but a field has a value that it cannot have.
    #[error("{object}: {cause}")]
    Invalid { object: String, cause: String },
}

/// One decoded object, with what a watch or a file reader needs to know about it.
pub struct Decoded {
    /// `None` for an object that Bellows does not keep.
    pub object: Option<Object>,
    pub identity: Identity,
    /// How many bytes the object took.
    pub length: usize,
}

/// Decodes one object from JSON. `None` is a valid object that Bellows does not keep, such as a ClusterIP Service.
pub fn decode(kind: Kind, json: &[u8]) -> Result<Option<Object>, DecodeError> {
    decode_first(kind, json).map(|decoded| decoded.object)
}

/// Decodes the object at the start of `json`, whatever follows it.
pub fn decode_first(kind: Kind, json: &[u8]) -> Result<Decoded, DecodeError> {
    let read = match kind {
        Kind::Pod => read::<pod::PodWire>,
        Kind::Node => read::<node::NodeWire>,
        Kind::Namespace => read::<workload::NamespaceWire>,
        Kind::ConfigMap => read::<workload::ConfigMapWire>,
        Kind::LimitRange => read::<workload::LimitRangeWire>,
        Kind::Service => read::<workload::ServiceWire>,
        Kind::DaemonSet => read::<workload::DaemonSetWire>,
        Kind::ReplicationController => read::<controller::ReplicationControllerWire>,
        Kind::ReplicaSet | Kind::StatefulSet | Kind::Job => read::<controller::ControllerWire>,
        Kind::PodDisruptionBudget => read::<workload::BudgetWire>,
        Kind::Workload => read::<pod_group::WorkloadWire>,
        Kind::PodGroup => read::<pod_group::PodGroupWire>,
        Kind::CoschedulingPodGroup => read::<pod_group::CoschedulingWire>,
        Kind::VolcanoPodGroup => read::<pod_group::VolcanoWire>,
        Kind::RuntimeClass => read::<workload::RuntimeClassWire>,
        Kind::PersistentVolumeClaim => read::<storage::ClaimWire>,
        Kind::PersistentVolume => read::<storage::VolumeWire>,
        Kind::StorageClass => read::<storage::ClassWire>,
        Kind::CSINode => read::<storage::CsiNodeWire>,
        Kind::CSIDriver => read::<storage::CsiDriverWire>,
        Kind::CSIStorageCapacity => read::<storage::CapacityWire>,
        Kind::VolumeAttachment => read::<storage::AttachmentWire>,
        Kind::DeviceClass => read::<device::DeviceClassWire>,
        Kind::ResourceSlice => read::<device::SliceWire>,
        Kind::DeviceTaintRule => read::<device::TaintRuleWire>,
        Kind::ResourceClaim => read::<device_claim::ResourceClaimWire>,
        Kind::ResourceClaimTemplate => read::<device_claim::ClaimTemplateWire>,
        Kind::PodTemplate => read::<batch::PodTemplateWire>,
        Kind::ResourceQuota => read::<batch::QuotaWire>,
        Kind::ProvisioningRequest => read::<batch::RequestWire>,
        Kind::CapacityBuffer => read::<batch::BufferWire>,
    };
    read(kind, json)
}

fn read<W: Wire>(kind: Kind, json: &[u8]) -> Result<Decoded, DecodeError> {
    let Parsed { value: wire, length } = first_value::<W>(json).map_err(|error| diagnose::<W>(kind, json, error))?;
    let identity = wire.identity(kind);
    if identity.key.name.is_empty() {
        return Err(DecodeError::Invalid { object: format!("a {kind:?}"), cause: "metadata.name is missing".into() });
    }
    Ok(Decoded { object: wire.into_object(kind), identity, length })
}

/// A value that was read from the start of some JSON.
pub(crate) struct Parsed<T> {
    pub value: T,
    /// How many bytes it took.
    pub length: usize,
}

/// The JSON value at the start of `json`, whatever follows it.
pub(crate) fn first_value<'a, T: serde::Deserialize<'a>>(json: &'a [u8]) -> serde_json::Result<Parsed<T>> {
    let mut values = serde_json::Deserializer::from_slice(json).into_iter::<T>();
    match values.next() {
        Some(value) => Ok(Parsed { value: value?, length: values.byte_offset() }),
        // There is only white space. Parsing that as one value gives serde_json's own end-of-input error.
        None => serde_json::from_slice(json).map(|value| Parsed { value, length: 0 }),
    }
}

/// How many bytes the JSON value at the start of `json` takes.
pub(crate) fn value_length(json: &[u8]) -> serde_json::Result<usize> {
    Ok(first_value::<IgnoredAny>(json)?.length)
}

/// Finds the object and field that an error is about. Tracking the path to each field is slow, so it is done only in
/// this second pass over an object that failed.
fn diagnose<W: Wire>(kind: Kind, json: &[u8], error: serde_json::Error) -> DecodeError {
    if let Err(syntax) = value_length(json) {
        return DecodeError::Syntax(syntax);
    }
    let object = match Identity::of(kind, json) {
        Some(identity) => format!("{kind:?} {}", identity.key),
        None => format!("a {kind:?}"),
    };
    let mut cause = without_position(&error);
    if let Err(tracked) = serde_path_to_error::deserialize::<_, W>(&mut serde_json::Deserializer::from_slice(json)) {
        let path = tracked.path().to_string();
        if path != "." {
            cause = format!("{path}: {cause}");
        }
    }
    DecodeError::Invalid { object, cause }
}

/// An error's message without its line and column, which serde_json counts from the object and not from the file.
pub(crate) fn without_position(error: &serde_json::Error) -> String {
    let text = error.to_string();
    let text = text.rsplit_once(" at line ").map_or(text.as_str(), |(cause, _)| cause);
    text.chars().take(MAX_CAUSE_CHARS).collect()
}

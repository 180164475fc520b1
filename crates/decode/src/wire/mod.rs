//! Decodes Kubernetes JSON straight into the model. Only the fields that planning reads are
//! named here, so nothing else, environment variables included, is ever held in memory.

mod common;
mod node;
mod placement;
mod pod;
mod scalars;
mod storage;
mod volume_source;
mod workload;

pub use common::Identity;
pub(crate) use scalars::Text;

use bellows_model::{Kind, Object};
use serde::de::DeserializeOwned;

/// An object as the API spells it.
trait Wire: DeserializeOwned {
    fn meta(&self) -> &common::Meta;

    /// `None` for an object that plays no part, such as some other ConfigMap.
    fn into_object(self, kind: Kind) -> Option<Object>;
}

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    /// The text is not JSON, or ends early.
    #[error(transparent)]
    Syntax(serde_json::Error),
    #[error("{object}: {cause}")]
    Invalid { object: String, cause: String },
}

/// One decoded object, with what a watch or a file reader needs to know about it.
pub struct Decoded {
    pub object: Option<Object>,
    pub identity: Identity,
    /// How many bytes the object took.
    pub length: usize,
}

/// Decodes one object from JSON. `None` is an object that plays no part.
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
        Kind::ReplicationController | Kind::ReplicaSet | Kind::StatefulSet | Kind::Job => {
            read::<workload::ControllerWire>
        }
        Kind::PodDisruptionBudget => read::<workload::BudgetWire>,
        Kind::RuntimeClass => read::<workload::RuntimeClassWire>,
        Kind::PersistentVolumeClaim => read::<storage::ClaimWire>,
        Kind::PersistentVolume => read::<storage::VolumeWire>,
        Kind::StorageClass => read::<storage::ClassWire>,
        Kind::CSINode => read::<storage::CsiNodeWire>,
        Kind::CSIDriver => read::<storage::CsiDriverWire>,
        Kind::CSIStorageCapacity => read::<storage::CapacityWire>,
        Kind::VolumeAttachment => read::<storage::AttachmentWire>,
    };
    read(kind, json)
}

fn read<W: Wire>(kind: Kind, json: &[u8]) -> Result<Decoded, DecodeError> {
    let (wire, length) = first_value::<W>(json).map_err(|error| diagnose::<W>(kind, json, error))?;
    let identity = wire.meta().identity(kind);
    if identity.key.name.is_empty() {
        return Err(DecodeError::Invalid { object: format!("a {kind:?}"), cause: "metadata.name is missing".into() });
    }
    Ok(Decoded { object: wire.into_object(kind), identity, length })
}

/// The JSON value at the start of `json`, and its length.
pub(crate) fn first_value<'a, T: serde::Deserialize<'a>>(json: &'a [u8]) -> serde_json::Result<(T, usize)> {
    let mut values = serde_json::Deserializer::from_slice(json).into_iter::<T>();
    match values.next() {
        Some(value) => Ok((value?, values.byte_offset())),
        None => serde_json::from_slice(json).map(|value| (value, 0)),
    }
}

/// Tracking the path to each field is slow, so it is done only on a second pass over what failed.
fn diagnose<W: Wire>(kind: Kind, json: &[u8], error: serde_json::Error) -> DecodeError {
    if let Err(syntax) = first_value::<serde::de::IgnoredAny>(json) {
        return DecodeError::Syntax(syntax);
    }
    let tracked = serde_path_to_error::deserialize::<_, W>(&mut serde_json::Deserializer::from_slice(json));
    let path = tracked.err().map(|error| error.path().to_string()).filter(|path| path != ".");
    let object = Identity::of(kind, json).map_or(format!("a {kind:?}"), |it| format!("{kind:?} {}", it.key));
    let cause = without_position(&error);
    DecodeError::Invalid { object, cause: path.map_or(cause.clone(), |path| format!("{path}: {cause}")) }
}

/// serde_json counts lines from the start of the object, which is not where the file starts.
pub(crate) fn without_position(error: &serde_json::Error) -> String {
    let text = error.to_string();
    let text = text.rsplit_once(" at line ").map_or(text.as_str(), |(cause, _)| cause);
    text.chars().take(300).collect()
}

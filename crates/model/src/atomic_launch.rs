//! Launches that are of use only together, such as those for a gang. Their serde names are a stored format.

use crate::{LaunchId, ObjectKey, Str, Timestamp};
use serde::de::{Error, IntoDeserializer};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::fmt;

const NODE_GROUP_KIND: &str = "NodeGroup";

/// Names something that needs all of its new nodes or none. It is written as `KIND NAMESPACE/NAME`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AtomicSetId {
    /// One word.
    pub kind: Str,
    pub key: ObjectKey,
}

impl AtomicSetId {
    pub fn new(kind: impl Into<Str>, key: ObjectKey) -> Self {
        Self { kind: kind.into(), key }
    }

    /// For a node group that is at either zero or its maximum size.
    pub fn of_node_group(name: &Str) -> Self {
        Self::new(NODE_GROUP_KIND, ObjectKey::global(name.clone()))
    }

    pub fn is_node_group(&self) -> bool {
        self.kind == NODE_GROUP_KIND
    }
}

impl fmt::Display for AtomicSetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.key)
    }
}

impl Serialize for AtomicSetId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for AtomicSetId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        match text.split_once(' ') {
            Some((NODE_GROUP_KIND, name)) => Ok(Self::of_node_group(&name.into())),
            Some((kind, key)) => Ok(Self::new(kind, ObjectKey::deserialize(key.into_deserializer())?)),
            None => Err(D::Error::custom("expected a kind and a name")),
        }
    }
}

/// The launches for one set. It lasts until all their nodes are ready or, once it has failed, until those have gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AtomicLaunch {
    pub set: AtomicSetId,
    /// The launches that have become nodes or still may.
    pub members: Vec<AtomicMember>,
    /// Set once one of its launches has failed. The nodes of the others are then given back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<AtomicFailure>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AtomicMember {
    pub launch: LaunchId,
    /// Its Node's name, once that has registered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<Str>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AtomicFailure {
    pub at: Timestamp,
    /// The node group whose launch failed.
    pub group: Str,
    pub cause: Str,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_survives_being_stored() {
        let ids = [
            AtomicSetId::new("Workload", ObjectKey::new("ml", "train/workers/0")),
            AtomicSetId::of_node_group(&"projects/a/zones/b/my group".into()),
        ];
        let json = serde_json::to_string(&ids).unwrap();
        assert_eq!(json, r#"["Workload ml/train/workers/0","NodeGroup projects/a/zones/b/my group"]"#);
        assert_eq!(serde_json::from_str::<[AtomicSetId; 2]>(&json).unwrap(), ids);
    }
}

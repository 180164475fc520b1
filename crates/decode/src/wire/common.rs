//! The parts that many kinds share: metadata, selectors and conditions.

use super::scalars::{Entries, Flag, LabelMap, List, Map, Number, OrEmpty, Text, Time};
use bellows_model::{Kind, LabelSelector, NodeSelector, NodeSelectorTerm, ObjectKey, Operator, Requirement, Str};
use serde::Deserialize;
use serde::de::{IgnoredAny, MapAccess};

/// Declares structs that read the API's camelCase fields, any of which may be absent.
macro_rules! wire_structs {
    ($($visibility:vis struct $name:ident $fields:tt)*) => {$(
        #[derive(Debug, Default, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase", expecting = "a mapping")]
        $visibility struct $name $fields
    )*};
}
pub(super) use wire_structs;

/// `A` chooses which annotations are kept.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a mapping", bound = "A: Entries")]
pub(super) struct Meta<A = Annotations> {
    pub name: Text,
    pub namespace: Text,
    pub uid: Text,
    pub resource_version: Text,
    pub generation: Number<i64>,
    pub creation_timestamp: Time,
    pub deletion_timestamp: Time,
    pub labels: LabelMap,
    pub annotations: Map<A>,
    pub owner_references: List<OwnerReference>,
}

wire_structs! {
    pub(super) struct OwnerReference {
        pub api_version: Text,
        pub kind: Text,
        pub name: Text,
        pub uid: Text,
        pub controller: Flag,
    }

    pub(super) struct Condition {
        pub r#type: Text,
        pub status: Text,
        pub reason: Text,
    }

    pub(super) struct SelectorWire {
        match_labels: LabelMap,
        match_expressions: List<RequirementWire>,
    }

    pub(super) struct NodeSelectorWire {
        node_selector_terms: List<OrEmpty<NodeTermWire>>,
    }

    pub(super) struct NodeTermWire {
        match_expressions: List<RequirementWire>,
        match_fields: List<RequirementWire>,
    }

    struct MetadataOnly {
        metadata: IdentityFields,
    }

    struct IdentityFields {
        name: Text,
        namespace: Text,
        resource_version: Text,
    }
}

/// An object's key and resource version.
#[derive(Clone, Debug)]
pub struct Identity {
    pub key: ObjectKey,
    pub version: Str,
}

impl Identity {
    /// Reads only those fields, so it works on most objects that cannot be decoded in full.
    pub fn of(kind: Kind, json: &[u8]) -> Option<Self> {
        let object = super::first_value::<MetadataOnly>(json).ok()?.value;
        let IdentityFields { name, namespace, resource_version } = object.metadata;
        let metadata: Meta = Meta { name, namespace, resource_version, ..Meta::default() };
        Some(metadata.identity(kind))
    }
}

impl<A: AsRef<[(Str, Str)]>> Meta<A> {
    /// The key of a namespaced object. As with kubectl, a manifest without a namespace is in `default`.
    pub fn key(&self) -> ObjectKey {
        ObjectKey::new(self.namespace.clone().non_empty().unwrap_or("default".into()), self.name.0.clone())
    }

    pub fn identity(&self, kind: Kind) -> Identity {
        let key = if kind.api().namespaced { self.key() } else { ObjectKey::global(self.name.0.clone()) };
        Identity { key, version: self.resource_version.0.clone() }
    }

    pub fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references.iter().find(|owner| owner.controller.0)
    }

    fn annotations(&self) -> impl Iterator<Item = &(Str, Str)> {
        self.annotations.0.as_ref().iter()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    /// One of the annotations under `cluster-autoscaler.kubernetes.io/`.
    pub fn autoscaler_annotation(&self, name: &str) -> Option<&str> {
        let has_name = |key: &str| key.strip_prefix("cluster-autoscaler.kubernetes.io/") == Some(name);
        self.annotations().find(|(key, _)| has_name(key)).map(|(_, value)| value.as_str())
    }

    /// A provider may find a node's group or instance by any of its annotations.
    pub fn provider_annotations(&self) -> bellows_model::Labels {
        self.annotations().cloned().collect()
    }

    pub fn has_annotation_under(&self, prefix: &str) -> bool {
        self.annotations().any(|(key, _)| key.starts_with(prefix))
    }
}

/// Unless `ALL`, only the annotations that Bellows might read, since others can hold secrets. Even `ALL` leaves out
/// kubectl's copy of the whole object.
#[derive(Debug, Default)]
pub(super) struct Annotations<const ALL: bool = false>(Vec<(Str, Str)>);

impl<const ALL: bool> AsRef<[(Str, Str)]> for Annotations<ALL> {
    fn as_ref(&self) -> &[(Str, Str)] {
        &self.0
    }
}

impl<const ALL: bool> Entries for Annotations<ALL> {
    fn read<'de, A: MapAccess<'de>>(&mut self, key: Str, map: &mut A) -> Result<(), A::Error> {
        const PREFIXES: &[&str] = &[
            "cluster.autoscaler.",
            "cluster.x-k8s.io/",
            "k8s.io/cluster-autoscaler",
            "cluster-autoscaler.",
            "autoscaling.x-k8s.io/",
            "deployment.kubernetes.io/",
            "delay-deletion.",
            "bellows.dev/",
            bellows_model::keys::DO_NOT_DISRUPT,
            bellows_model::keys::EXTENDED_RESOURCE_CLAIM,
            "kubernetes.io/config.mirror",
            "pv.",
            bellows_model::keys::VOLCANO_POD_GROUP,
            bellows_model::keys::VOLCANO_TASK,
            "volume.",
            "storage.",
            "storageclass.",
            "vpaUpdates",
        ];
        let is_kubectl_copy = key == "kubectl.kubernetes.io/last-applied-configuration";
        if (ALL && !is_kubectl_copy) || PREFIXES.iter().any(|prefix| key.starts_with(prefix)) {
            self.0.read(key, map)
        } else {
            map.next_value::<IgnoredAny>()?;
            Ok(())
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(expecting = "a mapping with a key and an operator")]
struct RequirementWire {
    key: Text,
    operator: Operator,
    #[serde(default)]
    values: List<Text>,
}

impl RequirementWire {
    fn requirement(&self) -> Requirement {
        Requirement { key: self.key.0.clone(), operator: self.operator, values: self.values.strings() }
    }
}

fn requirements(list: &[RequirementWire]) -> Vec<Requirement> {
    list.iter().map(RequirementWire::requirement).collect()
}

/// The selector that `matchLabels` or a `nodeSelector` stands for.
pub(super) fn equalities(labels: &LabelMap) -> LabelSelector {
    LabelSelector(labels.labels().iter().map(|(key, value)| Requirement::equals(key.clone(), value.clone())).collect())
}

impl SelectorWire {
    pub fn selector(&self) -> LabelSelector {
        let mut selector = equalities(&self.match_labels);
        selector.0.extend(requirements(&self.match_expressions));
        selector
    }
}

impl NodeSelectorWire {
    pub fn selector(&self) -> NodeSelector {
        NodeSelector(self.node_selector_terms.iter().map(|term| term.term()).collect())
    }
}

impl NodeTermWire {
    pub fn term(&self) -> NodeSelectorTerm {
        NodeSelectorTerm {
            labels: LabelSelector(requirements(&self.match_expressions)),
            name: requirements(&self.match_fields),
        }
    }
}

pub(super) fn condition<'a>(conditions: &'a [Condition], name: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| &*condition.r#type == name)
}

/// Implements [`super::Wire`] for a struct with a `metadata` field. The closure is the body of `into_object`.
macro_rules! converts {
    ($wire:ident, |$this:ident, $kind:pat_param| $body:expr) => {
        impl super::Wire for $wire {
            fn identity(&self, kind: bellows_model::Kind) -> super::Identity {
                self.metadata.identity(kind)
            }

            fn into_object(self, $kind: bellows_model::Kind) -> Option<bellows_model::Object> {
                let $this = self;
                $body
            }
        }
    };
}
pub(super) use converts;

//! Kinds, object keys, and the enum of all decoded objects.

use crate::{
    Controller, CsiDriver, CsiNode, DaemonSet, LimitRange, Namespace, Node, PersistentVolume, PersistentVolumeClaim,
    Pod, PodDisruptionBudget, PriorityConfig, RuntimeClass, StorageCapacity, StorageClass, Str, VolumeAttachment,
};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::fmt;

/// A namespace and a name. The namespace is empty for cluster-scoped objects.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectKey {
    pub namespace: Str,
    pub name: Str,
}

impl ObjectKey {
    pub fn new(namespace: impl Into<Str>, name: impl Into<Str>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// The key of a cluster-scoped object.
    pub fn global(name: impl Into<Str>) -> Self {
        Self::new("", name)
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() { f.write_str(&self.name) } else { write!(f, "{}/{}", self.namespace, self.name) }
    }
}

impl Serialize for ObjectKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for ObjectKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        match text.split_once('/') {
            Some((namespace, name)) => Ok(Self::new(namespace, name)),
            None => Ok(Self::global(text)),
        }
    }
}

/// Where a kind lives in the Kubernetes API.
#[derive(Clone, Copy, Debug)]
pub struct ApiResource {
    pub kind: &'static str,
    pub group: &'static str,
    pub plural: &'static str,
    pub namespaced: bool,
}

macro_rules! kinds {
    ($(
        $kind:ident $group:literal $version:literal $plural:literal
        namespaced=$namespaced:literal optional=$optional:literal,
    )*) => {
        /// The kinds of Kubernetes object that Bellows reads.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum Kind { $($kind),* }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            pub const fn api(self) -> ApiResource {
                match self {
                    $(Self::$kind => ApiResource {
                        kind: stringify!($kind), group: $group, plural: $plural, namespaced: $namespaced,
                    }),*
                }
            }

            /// The version of its API group that Bellows requests, such as `v1`.
            pub const fn version(self) -> &'static str {
                match self {
                    $(Self::$kind => $version),*
                }
            }

            /// Whether Bellows runs without this kind when it is not allowed to watch it.
            pub const fn is_optional(self) -> bool {
                match self {
                    $(Self::$kind => $optional),*
                }
            }
        }
    };
}

kinds! {
    Pod "" "v1" "pods" namespaced=true optional=false,
    Node "" "v1" "nodes" namespaced=false optional=false,
    Namespace "" "v1" "namespaces" namespaced=false optional=false,
    PersistentVolumeClaim "" "v1" "persistentvolumeclaims" namespaced=true optional=false,
    PersistentVolume "" "v1" "persistentvolumes" namespaced=false optional=false,
    ReplicationController "" "v1" "replicationcontrollers" namespaced=true optional=false,
    ConfigMap "" "v1" "configmaps" namespaced=true optional=false,
    LimitRange "" "v1" "limitranges" namespaced=true optional=true,
    Service "" "v1" "services" namespaced=true optional=true,
    DaemonSet "apps" "v1" "daemonsets" namespaced=true optional=false,
    ReplicaSet "apps" "v1" "replicasets" namespaced=true optional=false,
    StatefulSet "apps" "v1" "statefulsets" namespaced=true optional=false,
    Job "batch" "v1" "jobs" namespaced=true optional=false,
    PodDisruptionBudget "policy" "v1" "poddisruptionbudgets" namespaced=true optional=false,
    RuntimeClass "node.k8s.io" "v1" "runtimeclasses" namespaced=false optional=true,
    StorageClass "storage.k8s.io" "v1" "storageclasses" namespaced=false optional=false,
    CSINode "storage.k8s.io" "v1" "csinodes" namespaced=false optional=false,
    CSIDriver "storage.k8s.io" "v1" "csidrivers" namespaced=false optional=false,
    CSIStorageCapacity "storage.k8s.io" "v1" "csistoragecapacities" namespaced=true optional=false,
    VolumeAttachment "storage.k8s.io" "v1" "volumeattachments" namespaced=false optional=false,
}

impl Kind {
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| kind.api().kind == name)
    }

    /// The `apiVersion` of its objects, such as `v1` or `apps/v1`.
    pub fn api_version(self) -> String {
        match self.api().group {
            "" => self.version().to_owned(),
            group => format!("{group}/{}", self.version()),
        }
    }
}

/// A Kubernetes object, reduced to the fields that Bellows reads.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Object {
    Pod(Pod),
    Node(Node),
    Namespace(Namespace),
    Claim(PersistentVolumeClaim),
    Volume(PersistentVolume),
    PriorityConfig(PriorityConfig),
    LimitRange(LimitRange),
    /// A Service of type LoadBalancer or NodePort, which receives traffic through nodes.
    LoadBalancer(ObjectKey),
    DaemonSet(Box<DaemonSet>),
    Controller(Kind, Controller),
    Budget(PodDisruptionBudget),
    RuntimeClass(RuntimeClass),
    StorageClass(StorageClass),
    CsiNode(CsiNode),
    CsiDriver(CsiDriver),
    StorageCapacity(StorageCapacity),
    VolumeAttachment(VolumeAttachment),
}

impl Object {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Pod(_) => Kind::Pod,
            Self::Node(_) => Kind::Node,
            Self::Namespace(_) => Kind::Namespace,
            Self::Claim(_) => Kind::PersistentVolumeClaim,
            Self::Volume(_) => Kind::PersistentVolume,
            Self::PriorityConfig(_) => Kind::ConfigMap,
            Self::LimitRange(_) => Kind::LimitRange,
            Self::LoadBalancer(_) => Kind::Service,
            Self::DaemonSet(_) => Kind::DaemonSet,
            Self::Controller(kind, _) => *kind,
            Self::Budget(_) => Kind::PodDisruptionBudget,
            Self::RuntimeClass(_) => Kind::RuntimeClass,
            Self::StorageClass(_) => Kind::StorageClass,
            Self::CsiNode(_) => Kind::CSINode,
            Self::CsiDriver(_) => Kind::CSIDriver,
            Self::StorageCapacity(_) => Kind::CSIStorageCapacity,
            Self::VolumeAttachment(_) => Kind::VolumeAttachment,
        }
    }

    pub fn key(&self) -> ObjectKey {
        match self {
            Self::Pod(pod) => pod.key.clone(),
            Self::Claim(claim) => claim.key.clone(),
            Self::PriorityConfig(config) => config.key.clone(),
            Self::LimitRange(range) => range.key.clone(),
            Self::LoadBalancer(key) => key.clone(),
            Self::DaemonSet(daemon_set) => daemon_set.pod.key.clone(),
            Self::Controller(_, controller) => controller.key.clone(),
            Self::Budget(budget) => budget.key.clone(),
            Self::StorageCapacity(capacity) => capacity.key.clone(),
            Self::Node(Node { name, .. })
            | Self::Namespace(Namespace { name, .. })
            | Self::Volume(PersistentVolume { name, .. })
            | Self::RuntimeClass(RuntimeClass { name, .. })
            | Self::StorageClass(StorageClass { name, .. })
            | Self::CsiNode(CsiNode { name, .. })
            | Self::CsiDriver(CsiDriver { name, .. })
            | Self::VolumeAttachment(VolumeAttachment { name, .. }) => ObjectKey::global(name.clone()),
        }
    }
}

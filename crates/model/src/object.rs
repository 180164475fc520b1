//! Kinds, object keys, and the enum of all decoded objects.

use crate::{
    CapacityBuffer, Controller, CsiDriver, CsiNode, DaemonSet, DeviceClass, DeviceTaintRule, LimitRange, Namespace,
    Node, PersistentVolume, PersistentVolumeClaim, Pod, PodDisruptionBudget, PodTemplate, PriorityConfig,
    ProvisioningRequest, ResourceClaim, ResourceClaimTemplate, ResourceQuota, ResourceSlice, RuntimeClass,
    StorageCapacity, StorageClass, Str, VolumeAttachment,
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

    /// The key of another object in the same namespace.
    pub fn sibling(&self, name: &Str) -> Self {
        Self::new(self.namespace.clone(), name.clone())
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
        $kind:ident $(as $api_kind:literal)? in $group:literal [$($version:literal),+] $plural:literal
        namespaced=$namespaced:literal $(optional_for=$feature:literal)?,
    )*) => {
        /// The kinds of Kubernetes object that Bellows reads.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum Kind { $($kind),* }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            pub const fn api(self) -> ApiResource {
                match self {
                    $(Self::$kind => ApiResource {
                        // The name after `as` if there is one, and otherwise the variant's.
                        kind: [$($api_kind,)? stringify!($kind)][0],
                        group: $group,
                        plural: $plural,
                        namespaced: $namespaced,
                    }),*
                }
            }

            /// The versions of its API group that Bellows can read, the most preferred first. There is at least one.
            pub const fn versions(self) -> &'static [&'static str] {
                match self {
                    $(Self::$kind => &[$($version),+]),*
                }
            }

            /// For an optional kind, what Bellows goes without while it cannot watch it.
            pub const fn optional_feature(self) -> Option<&'static str> {
                match self {
                    $(Self::$kind => [$(Some($feature),)? None][0]),*
                }
            }
        }
    };
}

kinds! {
    Pod in "" ["v1"] "pods" namespaced=true,
    Node in "" ["v1"] "nodes" namespaced=false,
    Namespace in "" ["v1"] "namespaces" namespaced=false,
    PersistentVolumeClaim in "" ["v1"] "persistentvolumeclaims" namespaced=true,
    PersistentVolume in "" ["v1"] "persistentvolumes" namespaced=false,
    ReplicationController in "" ["v1"] "replicationcontrollers" namespaced=true,
    ConfigMap in "" ["v1"] "configmaps" namespaced=true,
    LimitRange in "" ["v1"] "limitranges" namespaced=true optional_for="default requests for DaemonSet pods",
    Service in "" ["v1"] "services" namespaced=true optional_for="waiting for load balancers before a removal",
    DaemonSet in "apps" ["v1"] "daemonsets" namespaced=true,
    ReplicaSet in "apps" ["v1"] "replicasets" namespaced=true,
    StatefulSet in "apps" ["v1"] "statefulsets" namespaced=true,
    Job in "batch" ["v1"] "jobs" namespaced=true,
    PodDisruptionBudget in "policy" ["v1"] "poddisruptionbudgets" namespaced=true,
    RuntimeClass in "node.k8s.io" ["v1"] "runtimeclasses" namespaced=false optional_for="the overhead of DaemonSet pods",
    StorageClass in "storage.k8s.io" ["v1"] "storageclasses" namespaced=false,
    CSINode in "storage.k8s.io" ["v1"] "csinodes" namespaced=false,
    CSIDriver in "storage.k8s.io" ["v1"] "csidrivers" namespaced=false,
    CSIStorageCapacity in "storage.k8s.io" ["v1"] "csistoragecapacities" namespaced=true,
    VolumeAttachment in "storage.k8s.io" ["v1"] "volumeattachments" namespaced=false,
    Workload in "scheduling.k8s.io" ["v1alpha1"] "workloads" namespaced=true
        optional_for="the gangs of Kubernetes 1.35",
    PodGroup in "scheduling.k8s.io" ["v1beta1", "v1alpha3", "v1alpha2"] "podgroups" namespaced=true
        optional_for="the gangs of Kubernetes 1.36 and later",
    CoschedulingPodGroup as "PodGroup" in "scheduling.x-k8s.io" ["v1alpha1"] "podgroups" namespaced=true
        optional_for="the gangs of coscheduling",
    VolcanoPodGroup as "PodGroup" in "scheduling.volcano.sh" ["v1beta1"] "podgroups" namespaced=true
        optional_for="the gangs of Volcano",
    DeviceClass in "resource.k8s.io" ["v1"] "deviceclasses" namespaced=false
        optional_for="dynamic resource allocation",
    ResourceSlice in "resource.k8s.io" ["v1"] "resourceslices" namespaced=false
        optional_for="dynamic resource allocation",
    ResourceClaim in "resource.k8s.io" ["v1"] "resourceclaims" namespaced=true
        optional_for="dynamic resource allocation",
    ResourceClaimTemplate in "resource.k8s.io" ["v1"] "resourceclaimtemplates" namespaced=true
        optional_for="devices for pods whose claims do not exist yet",
    DeviceTaintRule in "resource.k8s.io" ["v1", "v1beta2", "v1alpha3"] "devicetaintrules" namespaced=false
        optional_for="device taints that come from rules",
    PodTemplate in "" ["v1"] "podtemplates" namespaced=true optional_for="the pods of ProvisioningRequests and CapacityBuffers",
    ResourceQuota in "" ["v1"] "resourcequotas" namespaced=true optional_for="limiting CapacityBuffers by quota",
    ProvisioningRequest in "autoscaling.x-k8s.io" ["v1", "v1beta1"] "provisioningrequests" namespaced=true
        optional_for="ProvisioningRequests",
    CapacityBuffer in "autoscaling.x-k8s.io" ["v1beta1", "v1alpha1"] "capacitybuffers" namespaced=true
        optional_for="CapacityBuffers",
}

impl Kind {
    /// The kinds of dynamic resource allocation.
    pub const FOR_DEVICES: [Self; 5] = [
        Self::ResourceClaim,
        Self::ResourceSlice,
        Self::DeviceClass,
        Self::ResourceClaimTemplate,
        Self::DeviceTaintRule,
    ];

    /// The first with this name. Kinds in different API groups may share one.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| kind.api().kind == name)
    }

    /// The version of its API group that Bellows requests first, such as `v1`.
    pub const fn version(self) -> &'static str {
        self.versions()[0]
    }

    /// Whether Bellows runs without this kind when the server lacks it, or does not allow it to be watched.
    pub const fn is_optional(self) -> bool {
        self.optional_feature().is_some()
    }

    /// The `apiVersion` of its objects, such as `v1` or `apps/v1`.
    pub fn api_version(self) -> String {
        self.api_version_at(self.version())
    }

    /// The same for another of its [`Self::versions`].
    pub fn api_version_at(self, version: &str) -> String {
        match self.api().group {
            "" => version.to_owned(),
            group => format!("{group}/{version}"),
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
    PodGroup(Kind, crate::PodGroup),
    RuntimeClass(RuntimeClass),
    StorageClass(StorageClass),
    CsiNode(CsiNode),
    CsiDriver(CsiDriver),
    StorageCapacity(StorageCapacity),
    VolumeAttachment(VolumeAttachment),
    DeviceClass(DeviceClass),
    ResourceSlice(ResourceSlice),
    ResourceClaim(ResourceClaim),
    ResourceClaimTemplate(ResourceClaimTemplate),
    DeviceTaintRule(DeviceTaintRule),
    PodTemplate(Box<PodTemplate>),
    ResourceQuota(ResourceQuota),
    ProvisioningRequest(Box<ProvisioningRequest>),
    CapacityBuffer(Box<CapacityBuffer>),
    /// Says that an optional kind cannot be watched. Its key is empty, as no real one is.
    Unavailable(Kind),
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
            Self::Controller(kind, _) | Self::PodGroup(kind, _) => *kind,
            Self::Budget(_) => Kind::PodDisruptionBudget,
            Self::RuntimeClass(_) => Kind::RuntimeClass,
            Self::StorageClass(_) => Kind::StorageClass,
            Self::CsiNode(_) => Kind::CSINode,
            Self::CsiDriver(_) => Kind::CSIDriver,
            Self::StorageCapacity(_) => Kind::CSIStorageCapacity,
            Self::VolumeAttachment(_) => Kind::VolumeAttachment,
            Self::DeviceClass(_) => Kind::DeviceClass,
            Self::ResourceSlice(_) => Kind::ResourceSlice,
            Self::ResourceClaim(_) => Kind::ResourceClaim,
            Self::ResourceClaimTemplate(_) => Kind::ResourceClaimTemplate,
            Self::DeviceTaintRule(_) => Kind::DeviceTaintRule,
            Self::PodTemplate(_) => Kind::PodTemplate,
            Self::ResourceQuota(_) => Kind::ResourceQuota,
            Self::ProvisioningRequest(_) => Kind::ProvisioningRequest,
            Self::CapacityBuffer(_) => Kind::CapacityBuffer,
            Self::Unavailable(kind) => *kind,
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
            Self::PodGroup(_, group) => group.key.clone(),
            Self::StorageCapacity(capacity) => capacity.key.clone(),
            Self::ResourceClaim(claim) => claim.key.clone(),
            Self::ResourceClaimTemplate(template) => template.key.clone(),
            Self::PodTemplate(template) => template.key.clone(),
            Self::ResourceQuota(quota) => quota.key.clone(),
            Self::ProvisioningRequest(request) => request.key.clone(),
            Self::CapacityBuffer(buffer) => buffer.key.clone(),
            Self::Unavailable(_) => ObjectKey::default(),
            Self::Node(Node { name, .. })
            | Self::Namespace(Namespace { name, .. })
            | Self::Volume(PersistentVolume { name, .. })
            | Self::RuntimeClass(RuntimeClass { name, .. })
            | Self::StorageClass(StorageClass { name, .. })
            | Self::CsiNode(CsiNode { name, .. })
            | Self::CsiDriver(CsiDriver { name, .. })
            | Self::DeviceClass(DeviceClass { name, .. })
            | Self::ResourceSlice(ResourceSlice { name, .. })
            | Self::DeviceTaintRule(DeviceTaintRule { name, .. })
            | Self::VolumeAttachment(VolumeAttachment { name, .. }) => ObjectKey::global(name.clone()),
        }
    }
}

//! PersistentVolumeClaims, PersistentVolumes, StorageClasses and the CSI objects.

use crate::{LabelSelector, Labels, NodeSelector, ObjectKey, Str, Timestamp, keys};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum VolumeMode {
    #[default]
    Filesystem,
    Block,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum AccessMode {
    ReadWriteOnce,
    ReadOnlyMany,
    ReadWriteMany,
    ReadWriteOncePod,
}

/// Identifies a volume for a CSI driver's attach limit, which counts each one once per node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DiskId {
    pub driver: Str,
    pub handle: Str,
}

/// What a claim asks for. Claims of one template share it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClaimSpec {
    /// `None` where the claim names no class, which admission replaces with the default.
    pub class: Option<Str>,
    /// In bytes.
    pub size: i64,
    pub access_modes: Vec<AccessMode>,
    pub volume_mode: VolumeMode,
    pub attributes_class: Str,
    pub selector: Option<LabelSelector>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PersistentVolumeClaim {
    pub key: ObjectKey,
    pub uid: Str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created: Option<Timestamp>,
    pub spec: Arc<ClaimSpec>,
    /// `spec.volumeName`.
    pub volume: Option<Str>,
    /// It has the `pv.kubernetes.io/bind-completed` annotation.
    pub bind_completed: bool,
    /// The `selected-node` annotation, by which the scheduler asks for a volume to be provisioned for that node.
    pub selected_node: Option<Str>,
    /// Its phase is `Lost`.
    pub lost: bool,
    /// It has a `deletionTimestamp`.
    pub deleting: bool,
    /// The uid of its controller, which for a generic ephemeral volume is the pod.
    pub owner_uid: Option<Str>,
}

impl PersistentVolumeClaim {
    /// The volume's name, once the binding is complete.
    pub fn bound_volume(&self) -> Option<&Str> {
        if self.bind_completed { self.volume.as_ref() } else { None }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum VolumePhase {
    #[default]
    Pending,
    Available,
    Bound,
    /// `Released` or `Failed`: its claim is gone.
    Released,
}

/// A PersistentVolume's `spec.claimRef`. The UID is empty where a volume is reserved by name alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClaimRef {
    pub key: ObjectKey,
    pub uid: Str,
}

impl ClaimRef {
    /// Whether it refers to this claim, and not to an earlier one of the same name.
    pub fn names(&self, claim: &PersistentVolumeClaim) -> bool {
        self.key == claim.key && (self.uid.is_empty() || self.uid == claim.uid)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PersistentVolume {
    pub name: Str,
    pub uid: Str,
    pub labels: Labels,
    pub class: Str,
    /// In bytes.
    pub size: i64,
    pub access_modes: Vec<AccessMode>,
    pub volume_mode: VolumeMode,
    pub attributes_class: Str,
    /// `spec.nodeAffinity.required`.
    pub affinity: Option<Arc<NodeSelector>>,
    pub claim: Option<ClaimRef>,
    pub phase: VolumePhase,
    /// It has a `deletionTimestamp`.
    pub deleting: bool,
    /// Set for CSI volumes, and for in-tree ones that count against a CSI driver.
    pub disk: Option<DiskId>,
    #[serde(deserialize_with = "InTreePlugin::deserialize_by_name")]
    pub in_tree: Option<&'static InTreePlugin>,
}

/// An in-tree volume plugin that has been migrated to a CSI driver.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct InTreePlugin {
    pub name: &'static str,
    pub driver: &'static str,
    /// The key that replaces the zone in a migrated volume's affinity.
    pub zone_key: Option<&'static str>,
}

impl Serialize for InTreePlugin {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name)
    }
}

impl InTreePlugin {
    pub const EBS: Self = Self {
        name: "kubernetes.io/aws-ebs",
        driver: "ebs.csi.aws.com",
        zone_key: Some("topology.ebs.csi.aws.com/zone"),
    };
    pub const GCE: Self =
        Self { name: "kubernetes.io/gce-pd", driver: "pd.csi.storage.gke.io", zone_key: Some("topology.gke.io/zone") };
    pub const AZURE: Self = Self { name: "kubernetes.io/azure-disk", driver: "disk.csi.azure.com", zone_key: None };
    pub const CINDER: Self = Self {
        name: "kubernetes.io/cinder",
        driver: "cinder.csi.openstack.org",
        zone_key: Some("topology.cinder.csi.openstack.org/zone"),
    };
    pub const PORTWORX: Self =
        Self { name: "kubernetes.io/portworx-volume", driver: "pxd.portworx.com", zone_key: None };

    fn deserialize_by_name<'de, D: serde::Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<&'static Self>, D::Error> {
        Ok(Option::<Str>::deserialize(deserializer)?.and_then(|name| Self::named(&name)))
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        [&Self::EBS, &Self::GCE, &Self::AZURE, &Self::CINDER, &Self::PORTWORX]
            .into_iter()
            .find(|plugin| plugin.name == name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct StorageClass {
    pub name: Str,
    pub provisioner: Str,
    /// `volumeBindingMode` is `WaitForFirstConsumer`.
    pub waits_for_consumer: bool,
    pub allowed_topologies: Option<NodeSelector>,
    pub is_default: bool,
    /// It decides among several default classes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created: Option<Timestamp>,
    /// The `bellows.dev/disposable-data` annotation: local volumes of this class may be deleted with their node.
    pub disposable: bool,
}

impl StorageClass {
    /// Whether its volumes are created beforehand, and not by a provisioner on demand.
    pub fn is_static(&self) -> bool {
        self.provisioner == keys::NO_PROVISIONER
    }

    /// The provisioner, or the CSI driver that an in-tree provisioner has been migrated to.
    pub fn driver(&self) -> Str {
        InTreePlugin::named(&self.provisioner).map_or_else(|| self.provisioner.clone(), |plugin| plugin.driver.into())
    }
}

/// One entry of a CSINode's `spec.drivers`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeDriver {
    pub name: Str,
    /// `allocatable.count`. `None` means no limit.
    pub attach_limit: Option<u32>,
    pub topology_keys: Vec<Str>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CsiNode {
    pub name: Str,
    pub drivers: Vec<NodeDriver>,
    /// Each driver's `nodeID` for this node.
    pub node_ids: Vec<Str>,
    /// The in-tree plugins that this node has migrated to CSI.
    pub migrated_plugins: Vec<Str>,
}

impl CsiNode {
    pub fn driver(&self, name: &str) -> Option<&NodeDriver> {
        self.drivers.iter().find(|driver| driver.name == name)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CsiDriver {
    pub name: Str,
    /// `spec.storageCapacity`: the scheduler checks CSIStorageCapacity objects for this driver.
    pub tracks_capacity: bool,
}

/// A CSIStorageCapacity.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StorageCapacity {
    pub key: ObjectKey,
    pub class: Str,
    /// `None` selects no node.
    pub topology: Option<LabelSelector>,
    /// `maximumVolumeSize`, or else `capacity`, in bytes.
    pub largest_volume: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VolumeAttachment {
    pub name: Str,
    pub node: Str,
    pub attacher: Str,
    pub volume: Option<Str>,
}

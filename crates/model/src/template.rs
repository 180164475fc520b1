//! Node templates: what a new node of a group will have.

use crate::{
    AccessMode, Labels, NodeDriver, PersistentVolume, Resources, Str, Taint, TemplateDevices, VolumeMode, VolumePhase,
    keys,
};
use serde::{Deserialize, Serialize};

/// What a group's new nodes will be like. `None` means unknown, and is learned from the group's nodes.
///
/// Its JSON form is stored in the cluster, so a new field must be optional and left out when unset.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeTemplate {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocatable: Option<Resources>,
    /// Where `allocatable` is a prediction: for each resource that is in doubt, the most that a node could turn out
    /// to have. A pod that fits only these amounts gets one trial node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_allocatable: Option<Resources>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capacity: Option<Resources>,
    /// The labels that every node has.
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    /// Where the cloud picks among several instance types: for each, the labels that it has besides `labels`.
    /// A key that is also in `labels` has the value given there.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub label_variants: Vec<Labels>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<Taint>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub csi_drivers: Option<Vec<NodeDriver>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub local_volumes: Option<Vec<LocalVolumes>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage_capacity: Option<Vec<ClassCapacity>>,
    /// What drivers publish for dynamic resource allocation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub devices: Option<Vec<TemplateDevices>>,
    /// See [`crate::Node::declared_features`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub declared_features: Option<Vec<Str>>,
    /// Changes whenever the provider's definition of the instances does, such as a launch template. What was
    /// learned under another revision is then discarded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<Str>,
}

impl NodeTemplate {
    /// Overrides this template with all that `other` sets: amounts, labels and taints one by one, and each of the
    /// lists of storage and devices as a whole.
    pub fn overlay(&mut self, other: &Self) {
        overlay_amounts(&mut self.allocatable, other.allocatable.as_ref());
        if let Some(most) = &mut self.max_allocatable {
            // An amount that the user gives is not a prediction.
            for (name, _) in other.allocatable.iter().flat_map(Resources::iter) {
                most.set(name, 0);
            }
        }
        overlay_amounts(&mut self.capacity, other.capacity.as_ref());
        self.labels = self.labels.with(other.labels.iter().cloned());
        self.taints.retain(|own| !other.taints.iter().any(|taint| taint.key == own.key && taint.effect == own.effect));
        self.taints.extend_from_slice(&other.taints);
        self.csi_drivers = other.csi_drivers.clone().or(self.csi_drivers.take());
        self.local_volumes = other.local_volumes.clone().or(self.local_volumes.take());
        self.storage_capacity = other.storage_capacity.clone().or(self.storage_capacity.take());
        self.devices = other.devices.clone().or(self.devices.take());
    }

    /// Whether both have the same instance type and the same amounts for pods.
    pub fn is_same_machine(&self, other: &Self) -> bool {
        self.allocatable == other.allocatable
            && self.labels.get(keys::INSTANCE_TYPE) == other.labels.get(keys::INSTANCE_TYPE)
    }

    /// The labels that a new node has before any CSI driver registers, its hostname aside.
    pub fn node_labels(&self, zone: Option<&Str>) -> Labels {
        let defaults = [(keys::OS, "linux"), (keys::ARCH, "amd64")].map(|(key, value)| (key.into(), value.into()));
        let zone = zone.map(|zone| (keys::ZONE.into(), zone.clone()));
        defaults.into_iter().chain(self.labels.iter().cloned()).chain(zone).collect::<Labels>()
    }

    /// The features that a new node declares. Where they are unknown it is assumed to declare all, since otherwise no
    /// node would ever be launched to show them.
    pub fn node_features(&self) -> Vec<Str> {
        self.declared_features.clone().unwrap_or_else(|| keys::SCHEDULING_FEATURES.map(Str::new_static).into())
    }

    pub fn drivers(&self) -> &[NodeDriver] {
        self.csi_drivers.as_deref().unwrap_or_default()
    }

    /// Its local volumes. Like `drivers` and `capacities`, this is empty where they are unknown.
    pub fn disks(&self) -> &[LocalVolumes] {
        self.local_volumes.as_deref().unwrap_or_default()
    }

    pub fn capacities(&self) -> &[ClassCapacity] {
        self.storage_capacity.as_deref().unwrap_or_default()
    }
}

fn overlay_amounts(own: &mut Option<Resources>, overrides: Option<&Resources>) {
    let Some(overrides) = overrides else { return };
    for (name, amount) in overrides.iter() {
        own.get_or_insert_default().set(name, amount);
    }
}

/// Identical local PersistentVolumes that a static provisioner publishes on each node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LocalVolumes {
    pub storage_class: Str,
    pub count: u32,
    pub size: i64,
    pub volume_mode: VolumeMode,
    pub access_modes: Vec<AccessMode>,
    pub labels: Labels,
}

impl LocalVolumes {
    /// One of them as it will be published, but for its name and affinity.
    pub fn volume(&self) -> PersistentVolume {
        PersistentVolume {
            labels: self.labels.clone(),
            class: self.storage_class.clone(),
            size: self.size,
            access_modes: self.access_modes.clone(),
            volume_mode: self.volume_mode,
            phase: VolumePhase::Available,
            ..PersistentVolume::default()
        }
    }
}

/// The largest volume of a class that a CSI driver can provision from a node's own disks, in bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClassCapacity {
    pub storage_class: Str,
    pub size: i64,
}

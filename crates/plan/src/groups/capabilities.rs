//! What appears on a node some time after it is Ready: CSI drivers, extended resources, local storage and devices.

use super::{Pool, RuleContext};
use bellows_model::{
    ClassCapacity, LocalVolumes, Node, NodeTemplate, PersistentVolume, Snapshot, Str, TemplateDevices, VolumePhase,
    keys,
};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::sync::Arc;

/// Each names a driver, a resource or a storage class. Its serde names are a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum NodeCapability {
    Driver(Str),
    Resource(Str),
    LocalVolumes(Str),
    StorageCapacity(Str),
    Devices(Str),
}

impl fmt::Display for NodeCapability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Driver(name) => write!(f, "the CSI driver {name}"),
            Self::Resource(name) => write!(f, "the resource {name}"),
            Self::LocalVolumes(class) => write!(f, "the local volumes of class {class}"),
            Self::StorageCapacity(class) => write!(f, "the storage capacity of class {class}"),
            Self::Devices(driver) => write!(f, "the devices of driver {driver}"),
        }
    }
}

impl NodeCapability {
    pub fn all_of(template: &NodeTemplate) -> Vec<Self> {
        let mut all = Vec::new();
        all.extend(template.drivers().iter().map(|driver| Self::Driver(driver.name.clone())));
        if let Some(allocatable) = &template.allocatable {
            all.extend(allocatable.extended().map(|(name, _)| Self::Resource(name.clone())));
        }
        for disks in template.disks().iter().filter(|disks| disks.count > 0) {
            all.push(Self::LocalVolumes(disks.storage_class.clone()));
        }
        all.extend(template.capacities().iter().map(|capacity| Self::StorageCapacity(capacity.storage_class.clone())));
        for devices in template.devices.iter().flatten().filter(|devices| devices.count > 0) {
            let driver = Self::Devices(devices.driver.clone());
            if !all.contains(&driver) {
                all.push(driver);
            }
        }
        all.dedup();
        all
    }

    /// How many of it a template or an observed node has. Only local volumes and devices can number more than one.
    pub fn count_in(&self, template: &NodeTemplate) -> u32 {
        match self {
            Self::Driver(name) => template.drivers().iter().any(|driver| driver.name == *name).into(),
            Self::Resource(name) => template.allocatable.as_ref().is_some_and(|amounts| amounts.get(name) > 0).into(),
            Self::LocalVolumes(class) => disks_of(template, class).map(|disks| disks.count).sum(),
            Self::StorageCapacity(class) => capacities_of(template, class).next().is_some().into(),
            Self::Devices(driver) => devices_of(template, driver).fold(0, |sum, entry| sum.saturating_add(entry.count)),
        }
    }

    /// Whether a node that does not show it really lacks it. A snapshot may leave CSINodes or devices out, and
    /// a driver publishes its capacity only if its CSIDriver says so.
    pub fn absence_is_conclusive(&self, snapshot: &Snapshot) -> bool {
        match self {
            Self::Driver(_) => !snapshot.csi_nodes.is_empty(),
            Self::Resource(_) | Self::LocalVolumes(_) => true,
            Self::StorageCapacity(class) => snapshot
                .storage_classes
                .get(class)
                .and_then(|class| snapshot.csi_drivers.get(&class.provisioner))
                .is_some_and(|driver| driver.tracks_capacity),
            Self::Devices(_) => {
                let has_devices = !snapshot.resource_slices.is_empty() || !snapshot.device_classes.is_empty();
                has_devices && snapshot.unavailable_device_kind().is_none()
            }
        }
    }

    /// A list that is unknown (`None`) stays unknown.
    pub fn remove_from(&self, template: &mut NodeTemplate) {
        match self {
            Self::Driver(name) => {
                if let Some(drivers) = &mut template.csi_drivers {
                    drivers.retain(|driver| driver.name != *name);
                }
            }
            Self::Resource(name) => {
                if let Some(allocatable) = &mut template.allocatable {
                    allocatable.set(name, 0);
                }
            }
            Self::LocalVolumes(class) => {
                if let Some(volumes) = &mut template.local_volumes {
                    volumes.retain(|disks| disks.storage_class != *class);
                }
            }
            Self::StorageCapacity(class) => {
                if let Some(capacities) = &mut template.storage_capacity {
                    capacities.retain(|capacity| capacity.storage_class != *class);
                }
            }
            Self::Devices(driver) => {
                if let Some(entries) = &mut template.devices {
                    entries.retain(|devices| devices.driver != *driver);
                }
            }
        }
    }

    /// Gives `template` this capability as `source` has it.
    pub fn copy(&self, source: &NodeTemplate, template: &mut NodeTemplate) {
        self.remove_from(template);
        match self {
            Self::Driver(name) => {
                let driver = source.drivers().iter().filter(|driver| driver.name == *name).cloned();
                template.csi_drivers.get_or_insert_default().extend(driver);
            }
            Self::Resource(name) => {
                let amount = source.allocatable.as_ref().map_or(0, |amounts| amounts.get(name));
                template.allocatable.get_or_insert_default().set(name, amount);
            }
            Self::LocalVolumes(class) => {
                template.local_volumes.get_or_insert_default().extend(disks_of(source, class).cloned());
            }
            Self::StorageCapacity(class) => {
                template.storage_capacity.get_or_insert_default().extend(capacities_of(source, class).cloned());
            }
            Self::Devices(driver) => {
                let entries = template.devices.get_or_insert_default();
                entries.extend(devices_of(source, driver).cloned());
                // The result must not depend on the order in which drivers are copied.
                entries.sort_by(|a, b| a.driver.cmp(&b.driver));
            }
        }
    }
}

pub(super) fn capacities_of<'a>(template: &'a NodeTemplate, class: &'a Str) -> impl Iterator<Item = &'a ClassCapacity> {
    template.capacities().iter().filter(move |capacity| capacity.storage_class == *class)
}

fn devices_of<'a>(template: &'a NodeTemplate, driver: &'a Str) -> impl Iterator<Item = &'a TemplateDevices> {
    template.devices.iter().flatten().filter(move |devices| devices.driver == *driver)
}

pub(super) fn disks_of<'a>(template: &'a NodeTemplate, class: &'a Str) -> impl Iterator<Item = &'a LocalVolumes> {
    template.disks().iter().filter(move |disks| disks.storage_class == *class)
}

/// A new volume is `Pending` until the volume controller has seen it, and no pod can have it before. So on a node that
/// is starting it counts as still to come.
pub(super) fn published_volumes<'a>(node: &Node, rules: RuleContext<'a>) -> Vec<&'a Arc<PersistentVolume>> {
    let is_starting = rules.is_within_startup_time(node);
    let is_to_come =
        |volume: &PersistentVolume| is_starting && volume.phase == VolumePhase::Pending && volume.claim.is_none();
    rules.volumes.local_to(&node.name).filter(|volume| !is_to_come(volume)).collect()
}

/// A node's resources and storage in the form of a template. Of its devices there is only each driver's count,
/// since every member is observed in every round and few are learned from.
pub(super) fn observe(node: &Node, rules: RuleContext) -> NodeTemplate {
    let mut disks: Vec<LocalVolumes> = Vec::new();
    for volume in published_volumes(node, rules) {
        // A volume that was provisioned for a claim says nothing about what the next node will have.
        if rules.snapshot.storage_classes.get(&volume.class).is_some_and(|class| !class.is_static()) {
            continue;
        }
        let names_the_node = |value: &Str| *value == node.name || Some(value) == node.labels.get(keys::HOSTNAME);
        let disk = LocalVolumes {
            storage_class: volume.class.clone(),
            count: 1,
            size: volume.size,
            volume_mode: volume.volume_mode,
            access_modes: volume.access_modes.clone(),
            labels: volume.labels.iter().filter(|(_, value)| !names_the_node(value)).cloned().collect(),
        };
        match disks.iter_mut().find(|known| LocalVolumes { count: 1, ..(**known).clone() } == disk) {
            Some(known) => known.count += 1,
            None => disks.push(disk),
        }
    }
    let per_node = rules.volumes.per_node_keys();
    let mut own_capacity = Vec::new();
    for capacity in rules.volumes.capacities_at(node) {
        // Capacity that a whole zone shares does not come with a new node.
        let mut requirements = capacity.topology.iter().flat_map(|selector| selector.in_requirements());
        if requirements.any(|requirement| per_node.contains(&requirement.key)) {
            own_capacity.push(ClassCapacity { storage_class: capacity.class.clone(), size: capacity.largest_volume });
        }
    }
    let counted = |pools: &[Pool]| TemplateDevices {
        driver: pools[0].driver.clone(),
        count: pools.iter().map(Pool::device_count).sum(),
        ..TemplateDevices::default()
    };
    NodeTemplate {
        devices: Some(rules.pools.published_on(&node.name).map(counted).collect()),
        allocatable: Some(node.allocatable.clone()),
        csi_drivers: rules.snapshot.csi_nodes.get(&node.name).map(|csi| csi.drivers.clone()),
        local_volumes: Some(disks),
        storage_capacity: Some(own_capacity),
        ..NodeTemplate::default()
    }
}

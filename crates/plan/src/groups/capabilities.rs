//! The things that appear on a node some time after it is Ready.

use super::RuleContext;
use bellows_model::{ClassCapacity, LocalVolumes, Node, NodeTemplate, Str, keys};
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum NodeCapability {
    Driver(Str),
    Resource(Str),
    LocalVolumes(Str),
    StorageCapacity(Str),
}

impl fmt::Display for NodeCapability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Driver(name) => write!(f, "the CSI driver {name}"),
            Self::Resource(name) => write!(f, "the resource {name}"),
            Self::LocalVolumes(class) => write!(f, "the local volumes of class {class}"),
            Self::StorageCapacity(class) => write!(f, "the storage capacity of class {class}"),
        }
    }
}

impl NodeCapability {
    pub fn all_of(template: &NodeTemplate) -> Vec<Self> {
        let drivers = template.drivers().iter().map(|driver| Self::Driver(driver.name.clone()));
        let resources = template.allocatable.iter().flat_map(|it| it.extended()).map(|it| Self::Resource(it.0.clone()));
        let disks =
            template.disks().iter().filter(|it| it.count > 0).map(|it| Self::LocalVolumes(it.storage_class.clone()));
        let capacity = template.capacities().iter().map(|it| Self::StorageCapacity(it.storage_class.clone()));
        let mut features: Vec<Self> = drivers.chain(resources).chain(disks).chain(capacity).collect();
        features.dedup();
        features
    }

    /// How many of it a template or an observed node has.
    pub fn count_in(&self, template: &NodeTemplate) -> u32 {
        match self {
            Self::Driver(name) => template.drivers().iter().any(|driver| driver.name == *name).into(),
            Self::Resource(name) => template.allocatable.as_ref().is_some_and(|it| it.get(name) > 0).into(),
            Self::LocalVolumes(class) => disks_of(template, class).map(|disks| disks.count).sum(),
            Self::StorageCapacity(class) => template.capacities().iter().any(|it| it.storage_class == *class).into(),
        }
    }

    /// Whether a node without it shows that it never came. A snapshot may simply leave a kind out.
    pub fn absence_tells(&self, rules: RuleContext) -> bool {
        let snapshot = rules.snapshot;
        match self {
            Self::Driver(_) => !snapshot.csi_nodes.is_empty(),
            Self::Resource(_) | Self::LocalVolumes(_) => true,
            Self::StorageCapacity(class) => snapshot
                .storage_classes
                .get(class)
                .and_then(|class| snapshot.csi_drivers.get(&class.provisioner))
                .is_some_and(|driver| driver.tracks_capacity),
        }
    }

    pub fn remove_from(&self, template: &mut NodeTemplate) {
        match self {
            Self::Driver(name) => template.csi_drivers.iter_mut().for_each(|all| all.retain(|it| it.name != *name)),
            Self::Resource(name) => template.allocatable.iter_mut().for_each(|all| all.set(name, 0)),
            Self::LocalVolumes(class) => {
                template.local_volumes.iter_mut().for_each(|all| all.retain(|it| it.storage_class != *class));
            }
            Self::StorageCapacity(class) => {
                template.storage_capacity.iter_mut().for_each(|all| all.retain(|it| it.storage_class != *class));
            }
        }
    }

    /// Gives `template` this feature as `source` has it.
    pub fn copy(&self, source: &NodeTemplate, template: &mut NodeTemplate) {
        self.remove_from(template);
        match self {
            Self::Driver(name) => {
                let driver = source.drivers().iter().filter(|it| it.name == *name).cloned();
                template.csi_drivers.get_or_insert_default().extend(driver);
            }
            Self::Resource(name) => {
                let amount = source.allocatable.as_ref().map_or(0, |it| it.get(name));
                template.allocatable.get_or_insert_default().set(name, amount);
            }
            Self::LocalVolumes(class) => {
                template.local_volumes.get_or_insert_default().extend(disks_of(source, class).cloned());
            }
            Self::StorageCapacity(class) => {
                let capacity = source.capacities().iter().filter(|it| it.storage_class == *class).cloned();
                template.storage_capacity.get_or_insert_default().extend(capacity);
            }
        }
    }
}

pub(super) fn disks_of<'a>(template: &'a NodeTemplate, class: &'a Str) -> impl Iterator<Item = &'a LocalVolumes> {
    template.disks().iter().filter(move |disks| disks.storage_class == *class)
}

/// A node's resources and storage in the form of a template.
pub(super) fn observe(node: &Node, rules: RuleContext) -> NodeTemplate {
    let mut disks: Vec<LocalVolumes> = Vec::new();
    for volume in rules.volumes.local_to(&node.name) {
        // A volume made for a claim says nothing of what the next node will have.
        if rules.snapshot.storage_classes.get(&volume.class).is_some_and(|class| !class.is_static()) {
            continue;
        }
        let is_own = |value: &Str| *value == node.name || Some(value) == node.labels.get(keys::HOSTNAME);
        let disk = LocalVolumes {
            storage_class: volume.class.clone(),
            count: 1,
            size: volume.size,
            volume_mode: volume.volume_mode,
            access_modes: volume.access_modes.clone(),
            labels: volume.labels.iter().filter(|(_, value)| !is_own(value)).cloned().collect(),
        };
        match disks.iter_mut().find(|known| LocalVolumes { count: 1, ..(**known).clone() } == disk) {
            Some(known) => known.count += 1,
            None => disks.push(disk),
        }
    }
    let per_node = rules.volumes.per_node_keys();
    let own_capacity = rules
        .volumes
        .capacities_at(node)
        .filter(|it| it.topology.iter().flat_map(|it| it.in_requirements()).any(|it| per_node.contains(&it.key)))
        .map(|it| ClassCapacity { storage_class: it.class.clone(), size: it.largest_volume });
    NodeTemplate {
        allocatable: Some(node.allocatable.clone()),
        csi_drivers: rules.snapshot.csi_nodes.get(&node.name).map(|csi| csi.drivers.clone()),
        local_volumes: Some(disks),
        storage_capacity: Some(own_capacity.collect()),
        ..NodeTemplate::default()
    }
}

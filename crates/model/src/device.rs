//! The devices that drivers publish for dynamic resource allocation, and the classes and rules that select them.

use crate::{Node, NodeSelector, Snapshot, Str, Taint, Timestamp};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// A quantity of a device's capacity or of a counter, in thousandths, since a share of a device may be a fraction.
pub type Milli = i64;

/// By the name of a counter set, and then by the name of a counter.
pub type Counters = BTreeMap<Str, BTreeMap<Str, Milli>>;

/// One part of a pool of devices. A pool is identified by its driver and its name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ResourceSlice {
    pub name: Str,
    pub driver: Str,
    pub pool: Str,
    /// Only the slices of a pool's highest generation count.
    pub generation: i64,
    /// How many slices the pool has once it is complete.
    pub slice_count: u32,
    pub nodes: NodeAccess,
    pub devices: Vec<Device>,
    /// What the partitions of one physical device share.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub shared_counters: Counters,
}

/// The slices of one pool's highest generation, which are the only ones that count.
#[derive(Debug)]
pub struct PoolSlices {
    pub driver: Str,
    pub name: Str,
    pub slices: Vec<Arc<ResourceSlice>>,
}

impl PoolSlices {
    /// The pools are sorted by driver and name, and each one's slices keep their order.
    pub fn group(slices: impl IntoIterator<Item = Arc<ResourceSlice>>) -> Vec<Self> {
        let mut by_pool: BTreeMap<(Str, Str), Vec<Arc<ResourceSlice>>> = BTreeMap::new();
        for slice in slices {
            let newest = by_pool.entry((slice.driver.clone(), slice.pool.clone())).or_default();
            newest.retain(|other| other.generation >= slice.generation);
            if newest.first().is_none_or(|other| other.generation == slice.generation) {
                newest.push(slice);
            }
        }
        by_pool.into_iter().map(|((driver, name), slices)| Self { driver, name, slices }).collect()
    }

    /// Whether the driver has published all of them.
    pub fn is_complete(&self) -> bool {
        self.slices.iter().all(|slice| slice.slice_count as usize == self.slices.len())
    }

    /// The scheduler uses no device of a pool in which a name repeats, or a device consumes a counter that the pool lacks.
    pub fn is_valid(&self) -> bool {
        let has_counter = |set: &Str, counter: &Str| {
            self.slices.iter().any(|slice| slice.shared_counters.get(set).is_some_and(|all| all.contains_key(counter)))
        };
        let mut names = BTreeSet::new();
        self.slices.iter().flat_map(|slice| &slice.devices).all(|device| {
            let mut consumed = device.consumes_counters.iter();
            names.insert(&device.name)
                && consumed.all(|(set, amounts)| amounts.keys().all(|counter| has_counter(set, counter)))
        })
    }
}

impl Snapshot {
    /// The class that serves each `extendedResourceName`. Of several, the newest has it, and of those the first by name.
    pub fn classes_by_extended_resource(&self) -> BTreeMap<&Str, &DeviceClass> {
        let mut by_resource: BTreeMap<&Str, &DeviceClass> = BTreeMap::new();
        for class in self.device_classes.values() {
            let Some(resource) = &class.extended_resource else { continue };
            if by_resource.get(resource).is_none_or(|chosen| class.created > chosen.created) {
                by_resource.insert(resource, class);
            }
        }
        by_resource
    }
}

/// The nodes from which a slice's devices can be used.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum NodeAccess {
    Named(Str),
    Selected(NodeSelector),
    All,
    /// Each device says so itself, in [`Device::nodes`].
    #[default]
    PerDevice,
}

impl NodeAccess {
    /// False for `PerDevice`.
    pub fn includes(&self, node: &Node) -> bool {
        match self {
            Self::Named(name) => *name == node.name,
            Self::Selected(selector) => selector.matches(&node.name, &node.labels),
            Self::All => true,
            Self::PerDevice => false,
        }
    }
}

/// The names of attributes and capacities are as in the slice: one without `domain/` is in the driver's domain.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Device {
    #[serde(skip_serializing_if = "str::is_empty")]
    pub name: Str,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub attributes: BTreeMap<Str, AttributeValue>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub capacity: BTreeMap<Str, DeviceCapacity>,
    /// Only those with the effect `NoSchedule` or `NoExecute`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<Taint>,
    /// What it takes of its pool's shared counters while it is allocated.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub consumes_counters: Counters,
    /// Several requests may share it, while its capacity lasts.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub allows_multiple_allocations: bool,
    /// A claim that gets it can be used only on the node for which it was allocated.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub binds_to_node: bool,
    /// The scheduler prefers devices without, since it has to wait for them.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_binding_conditions: bool,
    /// Set where its slice has [`NodeAccess::PerDevice`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<NodeAccess>,
}

impl Device {
    /// The attribute with this `domain/name`, on a device of `driver`.
    pub fn attribute(&self, driver: &str, qualified_name: &str) -> Option<&AttributeValue> {
        self.attributes.get(qualified_name).or_else(|| {
            let (domain, name) = qualified_name.split_once('/')?;
            if domain == driver { self.attributes.get(name) } else { None }
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum AttributeValue {
    String(Str),
    Int(i64),
    Bool(bool),
    /// A semantic version.
    Version(Str),
    /// A type that Bellows does not know, such as a list. What depends on its value cannot be evaluated.
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct DeviceCapacity {
    pub value: Milli,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_policy: Option<Box<RequestPolicy>>,
}

/// How much of a capacity a request takes of a device that allows multiple allocations.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RequestPolicy {
    /// For a request that names no amount.
    pub default: Option<Milli>,
    /// In ascending order.
    pub valid_values: Vec<Milli>,
    pub valid_range: Option<ValidRange>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ValidRange {
    pub min: Milli,
    pub max: Option<Milli>,
    pub step: Option<Milli>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct DeviceClass {
    pub name: Str,
    pub created: Option<Timestamp>,
    /// CEL expressions, which a device must all satisfy.
    pub selectors: Vec<Str>,
    /// A container's request for this resource gets devices of the class, on a node that does not have it allocatable.
    pub extended_resource: Option<Str>,
}

/// Taints the devices that match all that it sets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeviceTaintRule {
    pub name: Str,
    pub driver: Option<Str>,
    pub pool: Option<Str>,
    pub device: Option<Str>,
    /// With `selectors`, only in Kubernetes 1.34 and before.
    pub class: Option<Str>,
    pub selectors: Vec<Str>,
    pub taint: Taint,
}

/// Equal devices that a driver publishes on each node of a group. One driver's entries form one pool, in order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TemplateDevices {
    pub driver: Str,
    pub count: u32,
    /// One of them, without its name.
    pub device: Device,
    /// Counter sets that the entry adds to the pool.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub shared_counters: Counters,
}

impl TemplateDevices {
    /// Each device is simulated, so a mistyped or damaged count must not be able to exhaust memory.
    pub const MAX_PER_NODE: u64 = 10_000;

    /// The slices that a node with these entries publishes: one for each driver, in a pool with the node's name.
    pub fn slices(entries: &[Self], node: &Str) -> Vec<ResourceSlice> {
        let mut by_driver: BTreeMap<&Str, ResourceSlice> = BTreeMap::new();
        for entry in entries {
            let slice = by_driver.entry(&entry.driver).or_insert_with(|| ResourceSlice {
                name: smol_str::format_smolstr!("{node}-{}", entry.driver),
                driver: entry.driver.clone(),
                pool: node.clone(),
                generation: 1,
                slice_count: 1,
                nodes: NodeAccess::Named(node.clone()),
                ..ResourceSlice::default()
            });
            slice.shared_counters.extend(entry.shared_counters.clone());
            for _ in 0..entry.count {
                let name = smol_str::format_smolstr!("device-{}", slice.devices.len());
                slice.devices.push(Device { name, ..entry.device.clone() });
            }
        }
        by_driver.into_values().collect()
    }
}

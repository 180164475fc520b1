use crate::{Labels, Node, NodeTemplate, Str};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// A set of like machines that a cloud can grow and shrink.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeGroup {
    pub name: Str,
    pub min_size: u32,
    pub max_size: u32,
    /// How many machines the cloud is keeping or launching. Those being deleted are not counted.
    pub target_size: u32,
    /// Machines that were asked to end and that the cloud still counts. They take room under the maximum.
    #[serde(skip_serializing_if = "is_zero")]
    pub lingering: u32,
    /// With several, the cloud picks each new node's zone, unless `zone_is_choosable`.
    pub zones: Vec<Str>,
    pub price_per_hour: Option<f64>,
    pub template: NodeTemplate,
    pub instances: Vec<Instance>,
    pub zone_is_choosable: bool,
    /// Labels that differ by zone, such as a zone id.
    pub zone_labels: BTreeMap<Str, Labels>,
    /// Zones in which it cannot launch for now, and why.
    pub closed_zones: BTreeMap<Str, Str>,
    pub options: GroupOptions,
    /// Why the provider cannot grow it.
    pub no_growth: Option<Str>,
    /// Why none of its machines may be deleted, nor its target size lowered.
    pub no_removal: Option<Str>,
    /// Why the part of the target size that has no machine is not coming.
    pub launch_failure: Option<Str>,
    /// The kind of `launch_failure` and of the failed instances, where the provider can tell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launch_failure_kind: Option<crate::CloudErrorKind>,
    /// Set where this inventory could not read the group. Its size and instances are then the last that were read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_failure: Option<Str>,
    /// That part cannot be withdrawn safely, so the cloud goes on trying to launch it.
    pub keeps_requests: bool,
    pub origin: Origin,
}

impl NodeGroup {
    /// The highest that the target size may be for now.
    pub fn effective_max_size(&self) -> u32 {
        self.max_size.saturating_sub(self.lingering)
    }
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Origin {
    #[default]
    Declared,
    /// Bellows created it, and deletes it once it is empty.
    Autoprovisioned,
    /// It does not exist, but could be created.
    Proposed(NodeGroupSpec),
}

/// What a new group is made of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeGroupSpec {
    pub machine_type: Str,
    pub labels: Labels,
}

impl NodeGroupSpec {
    /// Only groups with such a name are ever deleted.
    pub const PREFIX: &str = "bellows-auto-";
    /// The cluster's limits are what bound such a group.
    pub const MAX_SIZE: u32 = 1000;

    /// The same for the same recipe, so that no restart creates a group twice.
    pub fn group_name(&self) -> Str {
        format!("{}{}", Self::stem(&self.machine_type), &crate::text::digest(self)[10..]).into()
    }

    /// Whether a group's name is one that a recipe with this machine type gets.
    pub fn is_name_for(group: &str, machine_type: &str) -> bool {
        group.strip_prefix(&Self::stem(machine_type)).is_some_and(|digest| digest.len() == 6)
    }

    fn stem(machine_type: &str) -> String {
        let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
        format!("{}{}-", Self::PREFIX, machine_type.chars().map(plain).take(30).collect::<String>())
    }
}

/// What one group sets differently from the flags.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct GroupOptions {
    pub utilization_threshold: Option<f64>,
    pub gpu_utilization_threshold: Option<f64>,
    pub ignore_daemon_utilization: Option<bool>,
    pub unneeded_time: Option<Duration>,
    pub unready_time: Option<Duration>,
    pub max_provision_time: Option<Duration>,
    pub max_startup_time: Option<Duration>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Instance {
    /// Its Node's `spec.providerID` or the last part of that, unless `node` is set.
    pub id: Str,
    /// Its Node's name, where the provider knows members by name.
    pub node: Option<Str>,
    pub state: InstanceState,
    pub zone: Option<Str>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum InstanceState {
    /// Launching or running.
    #[default]
    Alive,
    /// Running, but the provider will not delete it, for the reason given.
    Protected(Str),
    /// It will never become a node, for the reason given. It still counts toward the target size.
    Failed(Str),
    Deleting,
}

/// Finds the Node that an instance has registered as.
pub struct NodesByInstance<'a> {
    by_name: FxHashMap<&'a str, &'a Arc<Node>>,
    by_provider_id: FxHashMap<&'a str, &'a Arc<Node>>,
}

impl<'a> NodesByInstance<'a> {
    pub fn new(nodes: impl Iterator<Item = &'a Arc<Node>> + Clone) -> Self {
        let ids = |node: &'a Arc<Node>| {
            let id = node.provider_id.as_str();
            [id, id.rsplit('/').next().filter(|last| !last.is_empty()).unwrap_or(id)].map(|id| (id, node))
        };
        let identified = nodes.clone().filter(|node| !node.provider_id.is_empty());
        Self {
            by_name: nodes.map(|node| (node.name.as_str(), node)).collect(),
            by_provider_id: identified.flat_map(ids).collect(),
        }
    }

    pub fn node_of(&self, instance: &Instance) -> Option<&'a Arc<Node>> {
        match &instance.node {
            Some(name) => self.by_name.get(name.as_str()).copied(),
            None => self.by_provider_id.get(instance.id.as_str()).copied(),
        }
    }
}

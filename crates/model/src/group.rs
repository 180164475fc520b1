use crate::{Node, NodeTemplate, Str};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// A set of like machines that a cloud can grow and shrink.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeGroup {
    pub name: Str,
    pub min_size: u32,
    pub max_size: u32,
    /// How many machines the cloud is keeping or launching. Those being deleted are not counted.
    pub target_size: u32,
    /// With several, the cloud picks each new node's zone.
    pub zones: Vec<Str>,
    pub price_per_hour: Option<f64>,
    pub template: NodeTemplate,
    pub instances: Vec<Instance>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Instance {
    /// Equal to its Node's `spec.providerID`, unless `node` is set.
    pub id: Str,
    /// Its Node's name, where the provider knows members by name.
    pub node: Option<Str>,
    pub state: InstanceState,
}

#[derive(Clone, Debug, PartialEq)]
pub enum InstanceState {
    /// Launching or running.
    Alive,
    /// Running, but the provider will not delete it, for the reason given.
    Protected(Str),
    /// It will never become a node, for the reason given. It still counts toward the target size.
    Failed(Str),
    Deleting,
}

/// Finds the Node that an instance has registered as.
pub struct NodeFinder<'a> {
    by_name: FxHashMap<&'a str, &'a Arc<Node>>,
    by_provider_id: FxHashMap<&'a str, &'a Arc<Node>>,
}

impl<'a> NodeFinder<'a> {
    pub fn new(nodes: impl Iterator<Item = &'a Arc<Node>> + Clone) -> Self {
        let identified = nodes.clone().filter(|node| !node.provider_id.is_empty());
        Self {
            by_name: nodes.map(|node| (node.name.as_str(), node)).collect(),
            by_provider_id: identified.map(|node| (node.provider_id.as_str(), node)).collect(),
        }
    }

    pub fn node_of(&self, instance: &Instance) -> Option<&'a Arc<Node>> {
        match &instance.node {
            Some(name) => self.by_name.get(name.as_str()).copied(),
            None => self.by_provider_id.get(instance.id.as_str()).copied(),
        }
    }
}

//! The read-only provider for dry runs, and the rules for which nodes are members of the file's groups.

use crate::Config;
use crate::events::{DRIFT, EVENT_ANNOTATION, Event};
use crate::instances::is_own_node;
use async_trait::async_trait;
use bellows_cloud::{CloudError, CloudProvider};
use bellows_model::{
    Instance, InstanceState, Inventory, Node, NodeGroup, NodeGroupSpec, ProviderInfo, Snapshot, Str, keys,
};
use std::collections::HashMap;
use std::sync::Arc;

/// Reports the file's groups, with the cluster's nodes as their members. It refuses every write.
pub struct OfflineProvider(pub Config);

impl Config {
    /// For a shadow. The file's target sizes are those that an acting fake cloud started with, and it has changed them since.
    pub fn without_target_sizes(mut self) -> Self {
        for config in &mut self.groups {
            config.target_size = None;
        }
        self
    }

    /// A warning for each node that the file lists and the cluster lacks. Such a node is not counted.
    pub fn absent_members(&self, snapshot: &Snapshot) -> Vec<String> {
        let mut warnings = Vec::new();
        for config in &self.groups {
            for node in config.listed_nodes.iter().filter(|node| !snapshot.nodes.contains_key(*node)) {
                warnings.push(format!("group {} lists node {node}, which is not in the snapshot", config.group.name));
            }
        }
        warnings
    }

    pub(crate) fn provider_info(&self, nodes: &[Arc<Node>]) -> ProviderInfo {
        let warnings = nodes.iter().filter_map(|node| event_of(node)?.err()).collect();
        ProviderInfo { machine_types: self.machine_types.clone(), warnings, ..ProviderInfo::default() }
    }

    /// This file plus the groups that an earlier process autoprovisioned, rebuilt from their nodes' labels.
    pub(crate) fn with_created_groups(&self, nodes: &[Arc<Node>]) -> Self {
        let mut config = self.clone();
        if self.machine_types.is_empty() {
            return config;
        }
        for node in nodes {
            if let Some(name) = node.labels.get(keys::NODE_GROUP)
                && let Some(machine_type) = node.labels.get(keys::INSTANCE_TYPE)
                && NodeGroupSpec::is_name_for(name, machine_type)
                && !config.has_group(name)
            {
                let labels = node.labels.iter().filter(|(_, value)| *value != node.name).cloned().collect();
                let spec = NodeGroupSpec { machine_type: machine_type.clone(), labels };
                config.groups.extend(self.autoprovisioned_group(name.clone(), &spec));
            }
        }
        config
    }

    /// Each group's members, by group name: the nodes that the file lists for it, and other nodes that have its label.
    pub(crate) fn members<'a>(&self, nodes: &'a [Arc<Node>]) -> HashMap<Str, Vec<&'a Arc<Node>>> {
        let mut members = HashMap::new();
        let mut listed_in = HashMap::new();
        for config in &self.groups {
            members.insert(config.group.name.clone(), Vec::new());
            for node in &config.listed_nodes {
                listed_in.insert(node, &config.group.name);
            }
        }
        for node in nodes {
            let group = listed_in.get(&node.name).copied().or(node.labels.get(keys::NODE_GROUP));
            if let Some(group) = group
                && let Some(group_members) = members.get_mut(group)
            {
                group_members.push(node);
            }
        }
        members
    }
}

pub(crate) fn event_of(node: &Node) -> Option<Result<Event, String>> {
    node.annotations.get(EVENT_ANNOTATION).map(|value| Event::parse(&node.name, value))
}

/// The same as the acting fake cloud's, so that what its leader has stored about an instance applies in a dry run.
fn instance_id(node: &Node) -> Str {
    if is_own_node(node) { node.provider_id.clone() } else { node.name.clone() }
}

pub(crate) fn instance_for(node: &Node, state: InstanceState) -> Instance {
    Instance { id: instance_id(node), node: Some(node.name.clone()), state, zone: None }
}

fn refuse_write() -> Result<(), CloudError> {
    Err(CloudError::Refused("a dry run changes nothing".into()))
}

#[async_trait]
impl CloudProvider for OfflineProvider {
    async fn inventory(&self, nodes: &[Arc<Node>]) -> Result<Inventory, CloudError> {
        let file = self.0.with_created_groups(nodes);
        let mut members = file.members(nodes);
        let mut groups = Vec::new();
        let mut info = file.provider_info(nodes);
        for config in &file.groups {
            // An acting fake cloud keeps its instances in memory, so a request of its own shows here only as a Node.
            info.target_size_delays.insert(config.group.name.clone(), config.delays.boot.0);
            let members = members.remove(&config.group.name).unwrap_or_default();
            let drifted = members.iter().filter(|node| event_of(node) == Some(Ok(Event::Drift)));
            groups.push(NodeGroup {
                drifted: drifted.map(|node| (instance_id(node), DRIFT.into())).collect(),
                target_size: config.target_size.unwrap_or(members.len() as u32),
                instances: members.into_iter().map(|node| instance_for(node, InstanceState::Alive)).collect(),
                ..config.group.clone()
            });
        }
        Ok(Inventory { groups, terms: info })
    }

    async fn grow(&self, _group: &str, _delta: u32, _zones: &[Str]) -> Result<(), CloudError> {
        refuse_write()
    }

    async fn delete(&self, _group: &str, _instance: &Str) -> Result<(), CloudError> {
        refuse_write()
    }

    async fn withdraw(&self, _group: &str, _count: u32) -> Result<(), CloudError> {
        refuse_write()
    }
}

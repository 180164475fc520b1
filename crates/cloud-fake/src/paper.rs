use crate::Config;
use async_trait::async_trait;
use bellows_cloud::{CloudError, CloudProvider};
use bellows_model::{
    Instance, InstanceState, Inventory, Node, NodeGroup, NodeGroupSpec, ProviderInfo, Snapshot, Str, keys,
};
use std::collections::HashMap;
use std::sync::Arc;

/// The file's groups with the cluster's nodes as their members. It changes nothing.
pub struct PaperCloud(pub Config);

impl Config {
    /// A warning for each node that the file lists and the cluster lacks. Such a node counts for nothing.
    pub fn absent_members(&self, snapshot: &Snapshot) -> Vec<String> {
        let listed = self.groups.iter().flat_map(|it| it.listed_nodes.iter().map(move |node| (&it.group.name, node)));
        let absent = listed.filter(|(_, node)| !snapshot.nodes.contains_key(*node));
        absent.map(|(group, node)| format!("group {group} lists node {node}, which is not in the snapshot")).collect()
    }

    pub(crate) fn terms(&self) -> ProviderInfo {
        ProviderInfo { machine_types: self.machine_types.clone(), ..ProviderInfo::default() }
    }

    /// With the groups that an earlier run created, as their nodes' labels show them.
    pub(crate) fn with_created_groups(&self, nodes: &[Arc<Node>]) -> Self {
        let mut config = self.clone();
        for node in nodes.iter().filter(|_| !self.machine_types.is_empty()) {
            let Some((name, machine_type)) =
                node.labels.get(keys::NODE_GROUP).zip(node.labels.get(keys::INSTANCE_TYPE))
            else {
                continue;
            };
            if NodeGroupSpec::is_name_for(name, machine_type) && config.groups.iter().all(|it| it.group.name != *name) {
                let labels = node.labels.iter().filter(|(_, value)| *value != node.name).cloned().collect();
                config
                    .groups
                    .extend(self.group_of(name.clone(), &NodeGroupSpec { machine_type: machine_type.clone(), labels }));
            }
        }
        config
    }

    /// For each group, the nodes that the file lists for it or that carry its label.
    pub(crate) fn members<'a>(&self, nodes: &'a [Arc<Node>]) -> Vec<Vec<&'a Arc<Node>>> {
        let groups = || self.groups.iter().enumerate();
        let by_name: HashMap<&Str, usize> = groups().map(|(index, it)| (&it.group.name, index)).collect();
        let listed: HashMap<&Str, usize> =
            groups().flat_map(|(index, it)| it.listed_nodes.iter().map(move |node| (node, index))).collect();
        let mut members = vec![Vec::new(); self.groups.len()];
        for node in nodes {
            if let Some(&index) = listed.get(&node.name).or_else(|| by_name.get(node.labels.get(keys::NODE_GROUP)?)) {
                members[index].push(node);
            }
        }
        members
    }
}

pub(crate) fn instance_for(node: &Node, state: InstanceState) -> Instance {
    Instance { id: node.name.clone(), node: Some(node.name.clone()), state, zone: None }
}

fn read_only() -> Result<(), CloudError> {
    Err(CloudError::Refused("a dry run changes nothing".into()))
}

#[async_trait]
impl CloudProvider for PaperCloud {
    async fn inventory(&self, nodes: &[Arc<Node>]) -> Result<Inventory, CloudError> {
        let config = self.0.with_created_groups(nodes);
        let groups = config.groups.iter().zip(config.members(nodes)).map(|(config, members)| NodeGroup {
            target_size: config.target_size.unwrap_or(members.len() as u32),
            instances: members.into_iter().map(|node| instance_for(node, InstanceState::Alive)).collect(),
            ..config.group.clone()
        });
        Ok(Inventory { groups: groups.collect(), terms: self.0.terms() })
    }

    async fn grow(&self, _: &str, _: u32, _: &[Str]) -> Result<(), CloudError> {
        read_only()
    }

    async fn delete(&self, _: &str, _: &Str) -> Result<(), CloudError> {
        read_only()
    }

    async fn withdraw(&self, _: &str, _: u32) -> Result<(), CloudError> {
        read_only()
    }
}

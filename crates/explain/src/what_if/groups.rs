//! Adds and changes node groups, and does what the cloud would then do to their instances.

use super::SimulatedCluster;
use super::loss::Outage;
use crate::input::{find_group, members};
use bellows_model::text::count;
use bellows_model::{Node, NodeGroup, NodeTemplate, Str};
use std::sync::Arc;

impl SimulatedCluster {
    pub(super) fn apply_node_groups(&mut self, groups: &[NodeGroup]) {
        for group in groups {
            let mut effects = Vec::new();
            match find_group(&self.input, &group.name).cloned() {
                Some(old) => self.change_group(&old, group, &mut effects),
                None => {
                    self.input.fleet.groups.push(group.clone());
                    effects.push("new".into());
                }
            }
            self.grow_to_minimum(&group.name, &mut effects);
            self.report.changes.push(format!("group {}: {}", group.name, effects.join("; ")));
        }
    }

    fn change_group(&mut self, old: &NodeGroup, new: &NodeGroup, effects: &mut Vec<String>) {
        let nodes = self.nodes_oldest_first(&old.name);
        let is_same_machine = old.template.is_same_machine(&new.template);
        let mut zones = new.zones.clone();
        let mut template = new.template.clone();
        if new.template != old.template {
            template = self.with_what_was_learned(old, &new.template);
            if zones.is_empty() {
                zones = nodes.iter().filter_map(|node| node.zone()).cloned().collect();
                zones.sort();
                zones.dedup();
            }
        }

        let size = if is_same_machine { old.target_size.min(new.max_size) } else { 0 };
        let removed = old.target_size - size;
        if !is_same_machine {
            self.replaced_groups.insert(old.name.clone());
            effects.push(format!("another kind of machine, in place of its {}", count(removed as usize, "node")));
        } else if removed > 0 {
            effects.push(format!("{} removed, for its maximum size of {size}", count(removed as usize, "node")));
        } else {
            effects.push("changed, for its new nodes".into());
        }
        if removed > 0 || !is_same_machine {
            self.shrink(&old.name, size, &nodes);
            self.node_counts.entry(Some(old.name.clone())).or_default().removed += i64::from(removed);
        }
        if let Some(group) = self.group_mut(&old.name) {
            let instances = std::mem::take(&mut group.instances);
            *group = NodeGroup { template, zones, instances, target_size: size, ..new.clone() };
        }
    }

    /// A changed template discards what the group's nodes have shown. Their labels and drivers still hold for the
    /// next ones, so those become part of the template.
    fn with_what_was_learned(&mut self, old: &NodeGroup, changed: &NodeTemplate) -> NodeTemplate {
        let Some(learned) = self.input.memory.remove(&old.name) else { return changed.clone() };
        let mut template = learned.merged_with(&old.template);
        let learned_allocatable = template.allocatable.clone();
        template.overlay(changed);
        if old.template.is_same_machine(changed) {
            template.allocatable = learned_allocatable;
        } else {
            template.capacity.clone_from(&changed.capacity);
            template.devices.clone_from(&changed.devices);
            template.label_variants.clear();
        }
        template
    }

    /// The instances that have no Node yet go first, and then the newest nodes.
    fn shrink(&mut self, name: &Str, size: u32, nodes: &[Arc<Node>]) {
        let surplus = nodes.iter().skip(size as usize).map(|node| (node.name.clone(), node.clone()));
        self.take_away(&Outage { nodes: surplus.collect(), ..Outage::default() });
        self.input.fleet.launches.retain(|launch| launch.group != *name);
        if let Some(group) = self.group_mut(name) {
            group.instances.retain(|instance| instance.node.is_some());
        }
    }

    fn grow_to_minimum(&mut self, name: &Str, effects: &mut Vec<String>) {
        let Some(group) = self.group_mut(name) else { return };
        let added = group.min_size.saturating_sub(group.target_size);
        if added > 0 {
            group.target_size = group.min_size;
            effects.push(format!("{} added, for its minimum size", count(added as usize, "node")));
            self.node_counts.entry(Some(name.clone())).or_default().added += i64::from(added);
        }
    }

    fn nodes_oldest_first(&self, group: &Str) -> Vec<Arc<Node>> {
        let members = members(&self.input).into_values().filter(|member| member.group.name == *group);
        let mut nodes: Vec<Arc<Node>> = members.map(|member| member.node.clone()).collect();
        nodes.sort_by_key(|node| node.created);
        nodes
    }

    fn group_mut(&mut self, name: &Str) -> Option<&mut NodeGroup> {
        self.input.fleet.groups.iter_mut().find(|group| group.name == *name)
    }
}

//! The node groups in a recording, and how a change to them is stored.

use bellows_explain::saved::{check_size, redacted_node_groups};
use bellows_model::{Instance, Inventory, NodeGroup, ProviderInfo, Str};
use bellows_plan::{LearnedTemplate, PlanningInput};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// What planning reads besides the cluster's objects.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Groups {
    pub inventory: Inventory,
    /// By group: what its nodes have shown.
    pub learned: BTreeMap<Str, LearnedTemplate>,
}

impl Groups {
    /// Instance ids are cut down as in a saved snapshot.
    pub fn of(input: &PlanningInput) -> Self {
        let state = redacted_node_groups(input);
        let mut inventory = Inventory { groups: state.groups, terms: state.terms };
        for group in &mut inventory.groups {
            // These only stand in for launches that have no instance yet.
            group.instances.retain(|instance| !instance.id.is_empty());
        }
        Self { inventory, learned: input.memory.clone() }
    }

    fn find(&self, name: &Str) -> Option<&NodeGroup> {
        self.inventory.groups.iter().find(|group| group.name == *name)
    }

    fn names(&self) -> Vec<Str> {
        self.inventory.groups.iter().map(|group| group.name.clone()).collect()
    }
}

/// These names are a stored format.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct GroupChanges {
    /// Every group, in the provider's order, if that list has changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    names: Option<Vec<Str>>,
    /// Each has only those of its instances that are new or have changed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    changed: Vec<NodeGroup>,
    /// The ids, by group.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    removed_instances: BTreeMap<Str, Vec<Str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    provider: Option<ProviderInfo>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    learned: BTreeMap<Str, LearnedTemplate>,
}

fn by_id(instances: &[Instance]) -> BTreeMap<&Str, &Instance> {
    instances.iter().map(|instance| (&instance.id, instance)).collect()
}

impl GroupChanges {
    pub fn between(before: &Groups, after: &Groups) -> Self {
        let mut changes = Self::default();
        if before.names() != after.names() {
            changes.names = Some(after.names());
        }
        if before.inventory.terms != after.inventory.terms {
            changes.provider = Some(after.inventory.terms.clone());
        }
        for group in &after.inventory.groups {
            let earlier = before.find(&group.name);
            if earlier != Some(group) {
                changes.add_group(earlier.map_or(&[], |earlier| &earlier.instances), group);
            }
        }
        for (name, learned) in &after.learned {
            if before.learned.get(name) != Some(learned) {
                changes.learned.insert(name.clone(), learned.clone());
            }
        }
        changes
    }

    fn add_group(&mut self, earlier_instances: &[Instance], group: &NodeGroup) {
        let (before, after) = (by_id(earlier_instances), by_id(&group.instances));
        for &id in before.keys().filter(|id| !after.contains_key(*id)) {
            self.removed_instances.entry(group.name.clone()).or_default().push(id.clone());
        }
        let mut changed = group.clone();
        changed.instances.retain(|instance| before.get(&instance.id) != Some(&instance));
        self.changed.push(changed);
    }

    /// A group's instances come out sorted by id.
    pub fn apply_to(self, groups: &mut Groups) -> Result<(), String> {
        let names = self.names.unwrap_or_else(|| groups.names());
        let mut by_name: BTreeMap<Str, NodeGroup> =
            groups.inventory.groups.drain(..).map(|group| (group.name.clone(), group)).collect();
        for mut group in self.changed {
            check_size(&group)?;
            let earlier = by_name.remove(&group.name).unwrap_or_default();
            let mut instances = by_id(&earlier.instances);
            for id in self.removed_instances.get(&group.name).into_iter().flatten() {
                instances.remove(id);
            }
            instances.extend(by_id(&group.instances));
            group.instances = instances.into_values().cloned().collect();
            by_name.insert(group.name.clone(), group);
        }
        groups.inventory.groups = names.iter().filter_map(|name| by_name.remove(name)).collect();
        if let Some(provider) = self.provider {
            groups.inventory.terms = provider;
        }
        groups.learned.extend(self.learned);
        Ok(())
    }
}

//! Applies the `--config` file to the groups of a saved snapshot, where it may also add groups and set their sizes.

use super::Overlay;
use bellows_model::text::matches_pattern;
use bellows_model::{Inventory, NodeGroup};

/// Each node of a minimum size is simulated, so a mistyped one must not be able to exhaust memory.
const MAX_MIN_SIZE: u32 = 10_000;

impl Overlay {
    /// Prices and removal budgets describe the cluster as it is, and are applied to `saved`. Any other difference is a
    /// change to simulate, so the groups that are new or changed are returned, and `saved` keeps its own.
    pub fn apply_to_saved(&self, saved: &mut Inventory) -> Result<Vec<NodeGroup>, String> {
        let mut applied = saved.clone();
        if !self.removal_budgets.is_empty() {
            applied.terms.removal_budgets.clear();
        }
        for entry in self.groups.iter().filter(|entry| entry.max_size.is_some() && !entry.pattern.contains('*')) {
            if applied.groups.iter().all(|group| group.name != entry.pattern) {
                applied.groups.push(NodeGroup { name: entry.pattern.as_str().into(), ..NodeGroup::default() });
            }
        }
        applied.terms.warnings.clear();
        self.apply(&mut applied);
        // The snapshot may have been saved under this same file.
        applied.terms.warnings.retain(|warning| !saved.terms.warnings.contains(warning));
        applied.terms.warnings.splice(0..0, saved.terms.warnings.drain(..));
        saved.terms = applied.terms;

        let mut changed = Vec::new();
        for mut group in applied.groups {
            self.set_sizes(&mut group)?;
            match saved.groups.iter_mut().find(|old| old.name == group.name) {
                Some(old) if old.template.is_same_machine(&group.template) => {
                    let NodeGroup { template, zones, min_size, max_size, .. } = old.clone();
                    *old = NodeGroup { template, zones, min_size, max_size, ..group.clone() };
                    if *old != group {
                        changed.push(group);
                    }
                }
                _ => changed.push(self.as_new_machine(group)?),
            }
        }
        Ok(changed)
    }

    fn set_sizes(&self, group: &mut NodeGroup) -> Result<(), String> {
        for entry in self.groups.iter().filter(|entry| matches_pattern(&entry.pattern, &group.name)) {
            if entry.min_size.is_some_and(|size| size > MAX_MIN_SIZE) {
                return Err(format!("group {}: minSize may be at most {MAX_MIN_SIZE}", group.name));
            }
            group.max_size = entry.max_size.unwrap_or(group.max_size);
            group.min_size = entry.min_size.unwrap_or(group.min_size.min(group.max_size));
        }
        if group.min_size > group.max_size {
            return Err(format!("group {}: minSize is above its maximum size of {}", group.name, group.max_size));
        }
        Ok(())
    }

    /// Drops what was true only of the old machine. The file is applied again, since it may give those values, in the
    /// group's entry or in that of the machine type which the group now has.
    fn as_new_machine(&self, mut group: NodeGroup) -> Result<NodeGroup, String> {
        group.price_per_hour = None;
        group.template.capacity = None;
        group.template.max_allocatable = None;
        group.template.label_variants.clear();
        let mut inventory = Inventory::from(vec![group]);
        self.apply(&mut inventory);
        let group = inventory.groups.remove(0);
        let amounts = group.template.allocatable.clone().unwrap_or_default();
        if ["cpu", "memory", "pods"].iter().any(|name| amounts.get(name) == 0) {
            return Err(format!("group {}: give its nodes' cpu, memory and pods in template.allocatable", group.name));
        }
        Ok(group)
    }
}

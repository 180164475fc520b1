//! The `--config` file, which adds what a provider cannot report about its groups and machine types, and sets
//! the budgets for removals. For a what-if it also describes workload kinds, and changes a saved snapshot's groups.

mod saved;

use crate::config::{ConfigError, MachineTypeEntry, TemplateEntry, parse_yaml_naming_keys, price};
use crate::removal_budgets::{self, BudgetEntry};
use crate::{CloudError, CloudFailure, CloudProvider, LaunchResult, Precondition};
use async_trait::async_trait;
use bellows_model::text::matches_pattern;
use bellows_model::{
    InterruptionNotice, Inventory, MachineType, Node, NodeGroup, NodeGroupSpec, NodeTemplate, Origin, PowerState,
    RemovalBudget, Str, WorkloadKind, keys,
};
use serde::Deserialize;
use serde_saphyr::Spanned;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct File {
    node_groups: Option<Vec<GroupEntry>>,
    machine_types: Option<Vec<MachineTypeEntry>>,
    removal_budgets: Option<Vec<Spanned<BudgetEntry>>>,
    workload_kinds: Option<Vec<WorkloadKind>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct GroupEntry {
    name: String,
    min_size: Option<u32>,
    max_size: Option<u32>,
    zones: Option<Vec<String>>,
    price_per_hour: Option<Spanned<f64>>,
    zero_or_max_node_scaling: Option<bool>,
    template: Option<TemplateEntry>,
}

#[derive(Clone, Debug)]
struct GroupOverlay {
    pattern: String,
    min_size: Option<u32>,
    max_size: Option<u32>,
    zones: Option<Vec<Str>>,
    price_per_hour: Option<f64>,
    zero_or_max: Option<bool>,
    template: NodeTemplate,
}

#[derive(Clone, Debug, Default)]
pub struct Overlay {
    groups: Vec<GroupOverlay>,
    machine_types: Vec<MachineType>,
    removal_budgets: Vec<RemovalBudget>,
    workload_kinds: Vec<WorkloadKind>,
}

fn override_price(group: &mut NodeGroup, price: Option<f64>) {
    if price.is_some() {
        group.price_per_hour = price;
        group.price_is_unasked = false;
    }
}

fn has_machine_type(group: &NodeGroup, machine_type: &Str) -> bool {
    group.template.labels.get(keys::INSTANCE_TYPE) == Some(machine_type)
        || (group.origin == Origin::Autoprovisioned && NodeGroupSpec::is_name_for(&group.name, machine_type))
}

impl Overlay {
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        let file = parse_yaml_naming_keys::<Option<File>>(text)?.unwrap_or_default();
        let mut overlay = Self { workload_kinds: file.workload_kinds.unwrap_or_default(), ..Self::default() };
        for entry in file.node_groups.unwrap_or_default() {
            overlay.groups.push(GroupOverlay {
                pattern: entry.name,
                min_size: entry.min_size,
                max_size: entry.max_size,
                zones: entry.zones.map(|zones| zones.into_iter().map(Str::from).collect()),
                price_per_hour: price(entry.price_per_hour)?,
                zero_or_max: entry.zero_or_max_node_scaling,
                template: entry.template.unwrap_or_default().validate()?,
            });
        }
        for entry in file.machine_types.unwrap_or_default() {
            overlay.machine_types.push(entry.validate()?);
        }
        for (index, entry) in file.removal_budgets.unwrap_or_default().into_iter().enumerate() {
            overlay.removal_budgets.push(removal_budgets::validate(entry, index)?);
        }
        Ok(overlay)
    }

    /// Refuses sizes, since a provider's groups have their own and the cloud enforces those.
    pub fn parse_for_provider(text: &str) -> Result<Self, ConfigError> {
        let overlay = Self::parse(text)?;
        match overlay.groups.iter().find(|entry| entry.min_size.is_some() || entry.max_size.is_some()) {
            Some(entry) => Err(ConfigError::new(format!(
                "group {}: minSize and maxSize change only a saved snapshot, with no --cloud-provider",
                entry.pattern
            ))),
            None => Ok(overlay),
        }
    }

    pub fn workload_kinds(&self) -> &[WorkloadKind] {
        &self.workload_kinds
    }

    /// The file wins over the provider, and its entry for a group wins over its entry for the group's machine type.
    pub fn apply(&self, inventory: &mut Inventory) {
        let Inventory { groups, terms: provider_info } = inventory;
        for machine_type in &self.machine_types {
            for group in groups.iter_mut().filter(|group| has_machine_type(group, &machine_type.name)) {
                group.template.overlay(&machine_type.template);
                override_price(group, machine_type.price_per_hour);
            }
            for offered in provider_info.machine_types.iter_mut().filter(|offered| offered.name == machine_type.name) {
                offered.template.overlay(&machine_type.template);
                offered.price_per_hour = machine_type.price_per_hour.or(offered.price_per_hour);
            }
        }
        for entry in &self.groups {
            if !entry.pattern.contains('*') && groups.iter().all(|group| group.name != entry.pattern) {
                let warning = format!("--config names group {}, which the provider does not have", entry.pattern);
                provider_info.warnings.push(warning);
            }
            for group in groups.iter_mut().filter(|group| matches_pattern(&entry.pattern, &group.name)) {
                group.template.overlay(&entry.template);
                override_price(group, entry.price_per_hour);
                group.options.zero_or_max = entry.zero_or_max.unwrap_or(group.options.zero_or_max);
                if let Some(zones) = &entry.zones {
                    group.zones.clone_from(zones);
                }
            }
        }
        for budget in &self.removal_budgets {
            provider_info.warnings.extend(removal_budgets::unmatched_groups(budget, groups));
            provider_info.removal_budgets.push(budget.clone());
        }
    }
}

/// Wraps a provider, and applies an [`Overlay`] to each of its inventories.
pub struct OverlayProvider(pub Arc<dyn CloudProvider>, pub Overlay);

#[async_trait]
impl CloudProvider for OverlayProvider {
    async fn inventory(&self, nodes: &[Arc<Node>]) -> Result<Inventory, CloudError> {
        let mut inventory = self.0.inventory(nodes).await?;
        self.1.apply(&mut inventory);
        Ok(inventory)
    }

    async fn uncached_inventory(&self, nodes: &[Arc<Node>]) -> Result<Inventory, CloudError> {
        let mut inventory = self.0.uncached_inventory(nodes).await?;
        self.1.apply(&mut inventory);
        Ok(inventory)
    }

    async fn grow(&self, group: &str, delta: u32, zones: &[Str]) -> Result<(), CloudError> {
        self.0.grow(group, delta, zones).await
    }

    async fn delete(&self, group: &str, instance: &Str) -> Result<(), CloudError> {
        self.0.delete(group, instance).await
    }

    async fn increase_size(&self, group: &str, delta: u32, zones: &[Str]) -> Vec<LaunchResult> {
        self.0.increase_size(group, delta, zones).await
    }

    async fn delete_instance(
        &self,
        group: &str,
        instance: &Str,
        precondition: &dyn Precondition,
    ) -> Result<(), CloudFailure> {
        self.0.delete_instance(group, instance, precondition).await
    }

    async fn force_delete_instance(
        &self,
        group: &str,
        instance: &Str,
        precondition: &dyn Precondition,
    ) -> Result<(), CloudFailure> {
        self.0.force_delete_instance(group, instance, precondition).await
    }

    async fn withdraw(&self, group: &str, count: u32) -> Result<(), CloudError> {
        self.0.withdraw(group, count).await
    }

    async fn create_group(&self, spec: &NodeGroupSpec) -> Result<(), CloudError> {
        self.0.create_group(spec).await
    }

    async fn delete_group(&self, group: &str) -> Result<(), CloudError> {
        self.0.delete_group(group).await
    }

    async fn interruption_notices(&self) -> Result<Vec<InterruptionNotice>, CloudError> {
        self.0.interruption_notices().await
    }

    async fn power_states(&self, instances: &[Str]) -> Result<BTreeMap<Str, PowerState>, CloudError> {
        self.0.power_states(instances).await
    }

    async fn complete_lifecycle_hook(&self, group: &str, instance: &Str) -> Result<(), CloudError> {
        self.0.complete_lifecycle_hook(group, instance).await
    }

    fn deadline(&self) -> Duration {
        self.0.deadline()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_overrides_single_resources_and_an_unknown_group_is_reported() {
        let text = "nodeGroups:\n- {name: 'db-*', template: {allocatable: {cpu: 3}, csiDrivers: []}}\n- {name: typo}";
        let template = NodeTemplate {
            allocatable: Some([("cpu", 4000), ("pods", 58)].into_iter().collect()),
            ..Default::default()
        };
        let mut inventory = Inventory::from(vec![NodeGroup { name: "db-a".into(), template, ..NodeGroup::default() }]);
        Overlay::parse(text).unwrap().apply(&mut inventory);
        let template = &inventory.groups[0].template;
        assert_eq!(template.allocatable, Some([("cpu", 3000), ("pods", 58)].into_iter().collect()));
        assert_eq!(template.csi_drivers, Some(Vec::new()));
        assert_eq!(inventory.terms.warnings, ["--config names group typo, which the provider does not have"]);
    }

    #[test]
    fn a_price_in_the_file_has_been_asked_for() {
        let looked_up = |name: &str| NodeGroup {
            name: name.into(),
            price_per_hour: Some(1.0),
            price_is_unasked: true,
            ..NodeGroup::default()
        };
        let mut inventory = Inventory::from(vec![looked_up("a"), looked_up("b")]);
        Overlay::parse("nodeGroups: [{name: a, pricePerHour: 0.5}, {name: b}]").unwrap().apply(&mut inventory);
        let prices: Vec<_> =
            inventory.groups.iter().map(|group| (group.price_per_hour, group.price_is_unasked)).collect();
        assert_eq!(prices, [(Some(0.5), false), (Some(1.0), true)]);
    }
}

//! Bellows' own configuration file, which says of groups and machine types what a provider cannot.

use crate::config::{ConfigError, MachineTypeEntry, TemplateEntry, parse_yaml, price};
use crate::{CloudError, CloudFailure, CloudProvider, LaunchResult, Precondition};
use async_trait::async_trait;
use bellows_model::{Inventory, MachineType, Node, NodeGroupSpec, NodeTemplate, Origin, Str, keys};
use serde::Deserialize;
use serde_saphyr::Spanned;
use std::sync::Arc;
use std::time::Duration;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct File {
    node_groups: Option<Vec<GroupEntry>>,
    machine_types: Option<Vec<MachineTypeEntry>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct GroupEntry {
    name: String,
    zones: Option<Vec<String>>,
    price_per_hour: Option<Spanned<f64>>,
    template: Option<TemplateEntry>,
}

#[derive(Debug)]
struct GroupOverlay {
    pattern: String,
    zones: Option<Vec<Str>>,
    price_per_hour: Option<f64>,
    template: NodeTemplate,
}

#[derive(Debug, Default)]
pub struct Overlay {
    groups: Vec<GroupOverlay>,
    machine_types: Vec<MachineType>,
}

/// `*` stands for any text.
fn matches(pattern: &str, name: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = name.strip_prefix(first).and_then(|name| name.strip_suffix(last));
    inner.and_then(|inner| middle.split('*').try_fold(inner, |left, part| Some(left.split_once(part)?.1))).is_some()
}

impl Overlay {
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        let file = parse_yaml::<Option<File>>(text)?.unwrap_or_default();
        let group = |entry: GroupEntry| {
            Ok(GroupOverlay {
                pattern: entry.name,
                zones: entry.zones.map(|zones| zones.into_iter().map(Str::from).collect()),
                price_per_hour: price(entry.price_per_hour)?,
                template: entry.template.unwrap_or_default().validate()?,
            })
        };
        Ok(Self {
            groups: file.node_groups.into_iter().flatten().map(group).collect::<Result<_, _>>()?,
            machine_types: file
                .machine_types
                .into_iter()
                .flatten()
                .map(MachineTypeEntry::validate)
                .collect::<Result<_, _>>()?,
        })
    }

    pub fn apply(&self, Inventory { groups, terms }: &mut Inventory) {
        for known in &self.machine_types {
            let is_of_it = |origin: &Origin, name: &str| {
                *origin == Origin::Autoprovisioned && NodeGroupSpec::is_name_for(name, &known.name)
            };
            for group in groups.iter_mut() {
                if is_of_it(&group.origin, &group.name)
                    || group.template.labels.get(keys::INSTANCE_TYPE) == Some(&known.name)
                {
                    group.template.overlay(&known.template);
                    group.price_per_hour = known.price_per_hour.or(group.price_per_hour);
                }
            }
            for offered in terms.machine_types.iter_mut().filter(|offered| offered.name == known.name) {
                offered.template.overlay(&known.template);
                offered.price_per_hour = known.price_per_hour.or(offered.price_per_hour);
            }
        }
        for entry in &self.groups {
            if !entry.pattern.contains('*') && groups.iter().all(|group| group.name != entry.pattern) {
                terms
                    .warnings
                    .push(format!("--config names group {}, which the provider does not have", entry.pattern));
            }
            for group in groups.iter_mut().filter(|group| matches(&entry.pattern, &group.name)) {
                group.template.overlay(&entry.template);
                group.price_per_hour = entry.price_per_hour.or(group.price_per_hour);
                entry.zones.iter().for_each(|zones| group.zones.clone_from(zones));
            }
        }
    }
}

/// A provider as seen through an [`Overlay`].
pub struct OverlayProvider(pub Arc<dyn CloudProvider>, pub Overlay);

#[async_trait]
impl CloudProvider for OverlayProvider {
    async fn inventory(&self, nodes: &[Arc<Node>]) -> Result<Inventory, CloudError> {
        let mut inventory = self.0.inventory(nodes).await?;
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

    async fn withdraw(&self, group: &str, count: u32) -> Result<(), CloudError> {
        self.0.withdraw(group, count).await
    }

    async fn create_group(&self, recipe: &NodeGroupSpec) -> Result<(), CloudError> {
        self.0.create_group(recipe).await
    }

    async fn delete_group(&self, group: &str) -> Result<(), CloudError> {
        self.0.delete_group(group).await
    }

    fn deadline(&self) -> Duration {
        self.0.deadline()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use bellows_model::NodeGroup;

    #[test]
    fn a_star_stands_for_any_text() {
        assert!(matches("db-*", "db-a") && matches("*", "") && matches("*-db-*-a", "eks-db-large-a"));
        assert!(!matches("db", "db-a") && !matches("ab*ba", "aba") && !matches("*x*y*", "yx"));
    }

    #[test]
    fn the_file_wins_amount_by_amount_and_a_stray_name_is_reported() {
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
}

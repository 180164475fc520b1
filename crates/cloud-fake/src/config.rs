//! The fake cloud's file.

use bellows_cloud::config::{ConfigError, MachineTypeEntry, TemplateEntry, parse_yaml, price};
use bellows_model::text::parse_duration;
use bellows_model::{MachineType, NodeGroup, NodeGroupSpec, NodeTemplate, Origin, Str, keys};
use serde::Deserialize;
use serde_saphyr::Spanned;
use std::collections::BTreeSet;
use std::time::Duration;

const MAX_GROUP_SIZE: u32 = 1_000_000;

#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) groups: Vec<GroupConfig>,
    pub(crate) machine_types: Vec<MachineType>,
}

#[derive(Clone, Debug)]
pub(crate) struct GroupConfig {
    /// With no instances, and a target size of zero.
    pub group: NodeGroup,
    pub listed_nodes: Vec<Str>,
    pub target_size: Option<u32>,
    /// What its machines really are, which the template may hide or misstate.
    pub machine: NodeTemplate,
    pub delays: Delays,
    pub faults: Faults,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Delays {
    /// From a request to grow taking effect to its answer.
    pub answer: Delay,
    pub boot: Delay,
    pub csi_drivers: Delay,
    pub local_volumes: Delay,
    pub devices: Delay,
    pub provision: Delay,
    pub attach: Delay,
    pub detach: Delay,
    pub pod_start: Delay,
    pub pod_stop: Delay,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Delay(pub Duration);

impl TryFrom<String> for Delay {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        parse_duration(&text).map(Self)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Faults {
    /// How many machines the cloud can supply at a time. Launches beyond it fail.
    pub capacity: Option<u32>,
    /// How many of the first machines never register.
    pub never_join: u32,
    /// How many of the first requests to grow are refused.
    pub grow_errors: u32,
    /// How many of the first requests to grow take effect but time out.
    pub grow_timeouts: u32,
    /// How many of the first requests to delete are refused.
    pub delete_errors: u32,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct File {
    node_groups: Option<Vec<GroupEntry>>,
    machine_types: Option<Vec<MachineTypeEntry>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct GroupEntry {
    name: Spanned<String>,
    min_size: Option<u32>,
    max_size: Spanned<u32>,
    nodes: Option<Vec<Spanned<String>>>,
    target_size: Option<u32>,
    zones: Option<Vec<String>>,
    price_per_hour: Option<Spanned<f64>>,
    template: Option<TemplateEntry>,
    machine: Option<TemplateEntry>,
    delays: Option<Delays>,
    faults: Option<Faults>,
}

impl Config {
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        let missing = || ConfigError::new("it has no nodeGroups; write `nodeGroups: []` for none");
        let file = parse_yaml::<Option<File>>(text)?.ok_or_else(missing)?;
        let entries = file.node_groups.ok_or_else(missing)?;
        let (mut names, mut nodes) = (BTreeSet::new(), BTreeSet::new());
        for entry in &entries {
            if entry.name.value.is_empty() || !names.insert(&entry.name.value) {
                return Err(ConfigError::at(
                    &entry.name,
                    format!("the group name {:?} is empty or repeated", entry.name.value),
                ));
            }
            if let Some(node) = entry.nodes.iter().flatten().find(|node| !nodes.insert(&node.value)) {
                return Err(ConfigError::at(node, format!("node {} is listed twice", node.value)));
            }
        }
        Ok(Self {
            groups: entries.into_iter().map(GroupEntry::validate).collect::<Result<_, _>>()?,
            machine_types: file
                .machine_types
                .into_iter()
                .flatten()
                .map(MachineTypeEntry::validate)
                .collect::<Result<_, _>>()?,
        })
    }

    /// A group of one of the file's machine types.
    pub(crate) fn group_of(&self, name: Str, recipe: &NodeGroupSpec) -> Option<GroupConfig> {
        let machine = self.machine_types.iter().find(|it| it.name == recipe.machine_type)?;
        let mut template = machine.template.clone();
        let own = [(keys::NODE_GROUP.into(), name.clone()), (keys::INSTANCE_TYPE.into(), machine.name.clone())];
        template.labels = template.labels.with(recipe.labels.iter().cloned().chain(own));
        let group = NodeGroup {
            name,
            max_size: NodeGroupSpec::MAX_SIZE,
            price_per_hour: machine.price_per_hour,
            template: template.clone(),
            origin: Origin::Autoprovisioned,
            ..NodeGroup::default()
        };
        Some(GroupConfig {
            group,
            listed_nodes: Vec::new(),
            target_size: None,
            machine: template,
            delays: Delays::default(),
            faults: Faults::default(),
        })
    }

    /// Why machines could not be made from this file, as they need not be for a dry run.
    pub fn check_buildable(&self) -> Result<(), ConfigError> {
        for config in &self.groups {
            let name = &config.group.name;
            let is_label = name.len() <= 50
                && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
                && !name.starts_with('-')
                && !name.ends_with('-');
            let cause = match &config.machine.allocatable {
                None => "needs template.allocatable or machine.allocatable, so that its nodes can be made",
                Some(_) if !is_label => {
                    "needs a name of at most 50 lower-case letters, digits and dashes, to name its nodes"
                }
                Some(_) => continue,
            };
            return Err(ConfigError::new(format!("group {name} {cause}")));
        }
        match self.machine_types.iter().find(|it| it.template.allocatable.is_none()) {
            Some(machine) => Err(ConfigError::new(format!("machine type {} needs template.allocatable", machine.name))),
            None => Ok(()),
        }
    }
}

impl GroupEntry {
    fn validate(self) -> Result<GroupConfig, ConfigError> {
        let (name, min_size, max_size) = (Str::from(&self.name.value), self.min_size.unwrap_or(0), self.max_size.value);
        if max_size < min_size {
            return Err(ConfigError::at(&self.max_size, format!("maxSize {max_size} is below minSize {min_size}")));
        }
        if self.target_size.unwrap_or(0).max(min_size) > MAX_GROUP_SIZE {
            return Err(ConfigError::at(&self.name, format!("minSize and targetSize may be at most {MAX_GROUP_SIZE}")));
        }

        let mut template = self.template.unwrap_or_default().validate()?;
        template.labels = template.labels.with([(keys::NODE_GROUP.into(), name.clone())]);
        let mut machine = template.clone();
        machine.overlay(&self.machine.unwrap_or_default().validate()?);
        let zones = self.zones.into_iter().flatten().map(Str::from).collect();
        let price_per_hour = price(self.price_per_hour)?;
        Ok(GroupConfig {
            group: NodeGroup { name, min_size, max_size, zones, price_per_hour, template, ..NodeGroup::default() },
            listed_nodes: self.nodes.into_iter().flatten().map(|node| node.value.into()).collect(),
            target_size: self.target_size,
            machine,
            delays: self.delays.unwrap_or_default(),
            faults: self.faults.unwrap_or_default(),
        })
    }
}

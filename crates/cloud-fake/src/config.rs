//! Parses and validates the fake cloud's `--cloud-config` file.

use bellows_cloud::config::{ConfigError, MachineTypeEntry, TemplateEntry, parse_yaml, price};
use bellows_model::text::{digest, parse_duration};
use bellows_model::{GroupOptions, MachineType, NodeGroup, NodeGroupSpec, NodeTemplate, Origin, Str, keys};
use serde::Deserialize;
use serde_saphyr::Spanned;
use std::collections::BTreeSet;
use std::time::Duration;

/// Every unit of a target size is simulated, so a mistyped size must not be able to exhaust memory.
const MAX_GROUP_SIZE: u32 = 1_000_000;
/// A node's name is its group's plus a suffix, and has to fit the 63 characters of the hostname label.
const MAX_GROUP_NAME_LENGTH: usize = 50;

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
    /// What its nodes really have, which the template may omit or misstate. The file's key is `machine`.
    pub actual: NodeTemplate,
    pub delays: Delays,
    pub faults: Faults,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Delays {
    /// The time between an increase taking effect and its answer.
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
    /// From a Spot warning to the end of the instance. Two minutes if absent.
    pub interruption: Option<Delay>,
    /// From the end of a killed or interrupted instance to the deletion of its Node. Ten minutes if absent.
    pub node_deletion: Option<Delay>,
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
    /// How many instances the cloud can supply at a time. Launches beyond it fail.
    pub capacity: Option<u32>,
    /// How many of the first instances never register.
    pub never_join: u32,
    /// How many of the first increases are refused.
    pub grow_errors: u32,
    /// How many of the first increases take effect but time out.
    pub grow_timeouts: u32,
    /// How many of the first deletions are refused.
    pub delete_errors: u32,
    /// Every instance that is launched counts as drifted from the start.
    pub launches_drifted: bool,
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
    zero_or_max_node_scaling: Option<bool>,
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
        let mut names = BTreeSet::new();
        let mut nodes = BTreeSet::new();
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

    pub(crate) fn has_group(&self, name: &str) -> bool {
        self.groups.iter().any(|config| config.group.name == name)
    }

    /// A new group for `spec`, or `None` if the file does not have its machine type.
    pub(crate) fn autoprovisioned_group(&self, name: Str, spec: &NodeGroupSpec) -> Option<GroupConfig> {
        let machine_type = self.machine_types.iter().find(|machine_type| machine_type.name == spec.machine_type)?;
        let mut template = machine_type.template.clone();
        let group_labels =
            [(keys::NODE_GROUP.into(), name.clone()), (keys::INSTANCE_TYPE.into(), machine_type.name.clone())];
        template.labels = template.labels.with(spec.labels.iter().cloned().chain(group_labels));
        let group = NodeGroup {
            name,
            max_size: NodeGroupSpec::MAX_SIZE,
            price_per_hour: machine_type.price_per_hour,
            template: template.clone(),
            revision: Some(digest(&template).into()),
            origin: Origin::Autoprovisioned,
            ..NodeGroup::default()
        };
        Some(GroupConfig {
            group,
            listed_nodes: Vec::new(),
            target_size: None,
            actual: template,
            delays: Delays::default(),
            faults: Faults::default(),
        })
    }

    /// Checks that Node objects can be created from this file. A dry run does not need that.
    pub fn check_buildable(&self) -> Result<(), ConfigError> {
        for config in &self.groups {
            let name = &config.group.name;
            if config.actual.allocatable.is_none() {
                return Err(ConfigError::new(format!(
                    "group {name} needs template.allocatable or machine.allocatable, so that its nodes can be made"
                )));
            }
            if !is_valid_node_name_prefix(name) {
                return Err(ConfigError::new(format!(
                    "group {name} needs a name of at most {MAX_GROUP_NAME_LENGTH} lower-case letters, digits and \
                     dashes, to name its nodes"
                )));
            }
        }
        for machine_type in &self.machine_types {
            if machine_type.template.allocatable.is_none() {
                return Err(ConfigError::new(format!("machine type {} needs template.allocatable", machine_type.name)));
            }
        }
        Ok(())
    }
}

fn is_valid_node_name_prefix(name: &str) -> bool {
    name.len() <= MAX_GROUP_NAME_LENGTH
        && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
        && !name.starts_with('-')
        && !name.ends_with('-')
}

impl GroupEntry {
    fn validate(self) -> Result<GroupConfig, ConfigError> {
        let name = Str::from(&self.name.value);
        let min_size = self.min_size.unwrap_or(0);
        let max_size = self.max_size.value;
        if max_size < min_size {
            return Err(ConfigError::at(&self.max_size, format!("maxSize {max_size} is below minSize {min_size}")));
        }
        if self.target_size.unwrap_or(0).max(min_size) > MAX_GROUP_SIZE {
            return Err(ConfigError::at(&self.name, format!("minSize and targetSize may be at most {MAX_GROUP_SIZE}")));
        }

        let mut template = self.template.unwrap_or_default().validate()?;
        template.labels = template.labels.with([(keys::NODE_GROUP.into(), name.clone())]);
        let mut actual = template.clone();
        actual.overlay(&self.machine.unwrap_or_default().validate()?);
        let zones = self.zones.into_iter().flatten().map(Str::from).collect();
        let price_per_hour = price(self.price_per_hour)?;
        let revision = Some(digest(&actual).into());
        Ok(GroupConfig {
            group: NodeGroup {
                name,
                min_size,
                max_size,
                zones,
                price_per_hour,
                template,
                revision,
                options: GroupOptions {
                    zero_or_max: self.zero_or_max_node_scaling == Some(true),
                    ..GroupOptions::default()
                },
                ..NodeGroup::default()
            },
            listed_nodes: self.nodes.into_iter().flatten().map(|node| node.value.into()).collect(),
            target_size: self.target_size,
            actual,
            delays: self.delays.unwrap_or_default(),
            faults: self.faults.unwrap_or_default(),
        })
    }
}

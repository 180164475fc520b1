//! The fake cloud's file.

use bellows_model::text::parse_duration;
use bellows_model::{
    AccessMode, ClassCapacity, Effect, LocalVolumes, NodeDriver, NodeGroup, NodeTemplate, Resources, Str, Taint,
    VolumeMode, keys, quantity,
};
use serde::Deserialize;
use serde_saphyr::Spanned;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

const MAX_GROUP_SIZE: u32 = 1_000_000;
const MAX_DISKS_PER_NODE: u32 = 1000;

#[derive(Debug, thiserror::Error)]
#[error("{}{cause}", place.map_or(" ".into(), |(line, column)| format!("{line}:{column}: ")))]
pub struct ConfigError {
    place: Option<(u64, u64)>,
    cause: String,
}

impl ConfigError {
    fn at<T>(value: &Spanned<T>, cause: impl ToString) -> Self {
        Self { place: Some((value.referenced.line(), value.referenced.column())), cause: cause.to_string() }
    }
}

#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) groups: Vec<GroupConfig>,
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

type Amounts = BTreeMap<String, Spanned<String>>;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct TemplateEntry {
    allocatable: Option<Amounts>,
    capacity: Option<Amounts>,
    labels: Option<BTreeMap<String, Option<String>>>,
    taints: Option<Vec<TaintEntry>>,
    csi_drivers: Option<Vec<DriverEntry>>,
    local_volumes: Option<Vec<DisksEntry>>,
    storage_capacity: Option<Vec<CapacityEntry>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TaintEntry {
    key: String,
    value: Option<String>,
    effect: Effect,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct DriverEntry {
    name: String,
    attach_limit: Option<u32>,
    topology_keys: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct DisksEntry {
    storage_class: String,
    count: Option<Spanned<u32>>,
    capacity: Spanned<String>,
    volume_mode: Option<VolumeMode>,
    labels: Option<BTreeMap<String, Option<String>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct CapacityEntry {
    storage_class: String,
    capacity: Spanned<String>,
}

impl Config {
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        let file: Option<File> = serde_saphyr::from_str(text).map_err(|error| {
            let message = error.without_snippet().to_string();
            let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
            ConfigError { place: error.location().map(|it| (it.line(), it.column())), cause: cause.into() }
        })?;
        let missing =
            || ConfigError { place: None, cause: "it has no nodeGroups; write `nodeGroups: []` for none".into() };
        let entries = file.and_then(|file| file.node_groups).ok_or_else(missing)?;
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
        Ok(Self { groups: entries.into_iter().map(GroupEntry::validate).collect::<Result<_, _>>()? })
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
            return Err(ConfigError { place: None, cause: format!("group {name} {cause}") });
        }
        Ok(())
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
        if let Some(price) = self.price_per_hour.as_ref().filter(|it| !it.value.is_finite() || it.value < 0.0) {
            return Err(ConfigError::at(price, "pricePerHour must be a number that is not negative"));
        }
        let mut template = self.template.unwrap_or_default().validate()?;
        template.labels = template.labels.with([(keys::NODE_GROUP.into(), name.clone())]);
        let real = self.machine.unwrap_or_default().validate()?;
        let machine = NodeTemplate {
            allocatable: real.allocatable.or(template.allocatable.clone()),
            capacity: real.capacity.or(template.capacity.clone()),
            labels: template.labels.with(real.labels.iter().cloned()),
            taints: template.taints.iter().cloned().chain(real.taints).collect(),
            csi_drivers: real.csi_drivers.or(template.csi_drivers.clone()),
            local_volumes: real.local_volumes.or(template.local_volumes.clone()),
            storage_capacity: real.storage_capacity.or(template.storage_capacity.clone()),
        };
        let zones = self.zones.into_iter().flatten().map(Str::from).collect();
        let price_per_hour = self.price_per_hour.map(|price| price.value);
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

impl TemplateEntry {
    fn validate(self) -> Result<NodeTemplate, ConfigError> {
        let driver = |it: DriverEntry| NodeDriver {
            name: it.name.into(),
            attach_limit: it.attach_limit,
            topology_keys: it.topology_keys.into_iter().flatten().map(Str::from).collect(),
        };
        let taint = |it: TaintEntry| Taint {
            key: it.key.into(),
            value: it.value.unwrap_or_default().into(),
            effect: it.effect,
        };
        let capacity = |it: CapacityEntry| {
            Ok(ClassCapacity { size: bytes(&it.capacity)?, storage_class: it.storage_class.into() })
        };
        Ok(NodeTemplate {
            allocatable: self.allocatable.map(resources).transpose()?,
            capacity: self.capacity.map(resources).transpose()?,
            labels: labels(self.labels),
            taints: self.taints.into_iter().flatten().map(taint).collect(),
            csi_drivers: self.csi_drivers.map(|all| all.into_iter().map(driver).collect()),
            local_volumes: self
                .local_volumes
                .map(|all| all.into_iter().map(DisksEntry::validate).collect())
                .transpose()?,
            storage_capacity: self.storage_capacity.map(|all| all.into_iter().map(capacity).collect()).transpose()?,
        })
    }
}

impl DisksEntry {
    fn validate(self) -> Result<LocalVolumes, ConfigError> {
        if let Some(count) = self.count.as_ref().filter(|count| count.value > MAX_DISKS_PER_NODE) {
            return Err(ConfigError::at(count, format!("count may be at most {MAX_DISKS_PER_NODE}")));
        }
        Ok(LocalVolumes {
            size: bytes(&self.capacity)?,
            storage_class: self.storage_class.into(),
            count: self.count.map_or(1, |count| count.value),
            volume_mode: self.volume_mode.unwrap_or_default(),
            access_modes: vec![AccessMode::ReadWriteOnce],
            labels: labels(self.labels),
        })
    }
}

fn labels(entries: Option<BTreeMap<String, Option<String>>>) -> bellows_model::Labels {
    entries.into_iter().flatten().map(|(key, value)| (key, value.unwrap_or_default())).collect()
}

fn bytes(text: &Spanned<String>) -> Result<i64, ConfigError> {
    quantity::parse_units(&text.value).map_err(|error| ConfigError::at(text, error))
}

fn resources(amounts: Amounts) -> Result<Resources, ConfigError> {
    let parse = |(name, text): (String, Spanned<String>)| {
        let is_known = ["cpu", "memory", "pods", "ephemeral-storage"].contains(&name.as_str())
            || name.contains('/')
            || name.starts_with("hugepages-")
            || name.starts_with("attachable-volumes-");
        if !is_known {
            return Err(ConfigError::at(
                &text,
                format!("unknown resource `{name}`; an extended one is written DOMAIN/NAME"),
            ));
        }
        let amount = Resources::parse_amount(&name, &text.value).map_err(|error| ConfigError::at(&text, error))?;
        Ok((name, amount))
    };
    amounts.into_iter().map(parse).collect()
}

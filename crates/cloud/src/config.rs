//! The parts that configuration files share: templates, machine types and errors with a place.

use bellows_model::{
    AccessMode, ClassCapacity, Effect, LocalVolumes, MachineType, NodeDriver, NodeTemplate, Resources, Str, Taint,
    VolumeMode, quantity,
};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_saphyr::Spanned;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

const MAX_DISKS_PER_NODE: u32 = 1000;

#[derive(Debug, thiserror::Error)]
#[error("{}{cause}", place.map_or(" ".into(), |(line, column)| format!("{line}:{column}: ")))]
pub struct ConfigError {
    place: Option<(u64, u64)>,
    cause: String,
}

impl ConfigError {
    pub fn new(cause: impl ToString) -> Self {
        Self { place: None, cause: cause.to_string() }
    }

    pub fn at<T>(value: &Spanned<T>, cause: impl ToString) -> Self {
        Self { place: Some((value.referenced.line(), value.referenced.column())), cause: cause.to_string() }
    }
}

/// Reads YAML or JSON. An error quotes none of the lines around it, since they may hold a secret.
pub fn parse_yaml<T: DeserializeOwned>(text: &str) -> Result<T, ConfigError> {
    serde_saphyr::from_str(text).map_err(|error| {
        let message = error.without_snippet().to_string();
        let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
        ConfigError { place: error.location().map(|it| (it.line(), it.column())), cause: cause.into() }
    })
}

/// The bounds at the start of a `--nodes` value, and the rest of it. `form` is how the whole should look.
pub fn split_bounds<'a>(spec: &'a str, form: &str) -> Result<(RangeInclusive<u32>, &'a str), String> {
    let parts: Vec<&str> = spec.splitn(3, ':').collect();
    let parsed = if let [min, max, rest] = parts[..] {
        min.parse().ok().zip(max.parse().ok()).map(|bounds| (bounds, rest))
    } else {
        None
    };
    match parsed {
        Some(((min, max), _)) if min > max => Err("the minimum is above the maximum".into()),
        Some(((min, max), rest)) if !rest.is_empty() => Ok((min..=max, rest)),
        _ => Err(format!("expected {form}")),
    }
}

pub fn price(entry: Option<Spanned<f64>>) -> Result<Option<f64>, ConfigError> {
    match entry {
        Some(price) if !price.value.is_finite() || price.value < 0.0 => {
            Err(ConfigError::at(&price, "pricePerHour must be a number that is not negative"))
        }
        entry => Ok(entry.map(|price| price.value)),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct MachineTypeEntry {
    name: String,
    price_per_hour: Option<Spanned<f64>>,
    template: Option<TemplateEntry>,
}

impl MachineTypeEntry {
    pub fn validate(self) -> Result<MachineType, ConfigError> {
        Ok(MachineType {
            name: self.name.into(),
            price_per_hour: price(self.price_per_hour)?,
            template: self.template.unwrap_or_default().validate()?,
        })
    }
}

type Amounts = BTreeMap<String, Spanned<String>>;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct TemplateEntry {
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

impl TemplateEntry {
    pub fn validate(self) -> Result<NodeTemplate, ConfigError> {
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
            revision: None,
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

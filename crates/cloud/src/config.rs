//! The parts that configuration files share: templates, machine types and errors with a position.

use crate::devices::{self, DevicesEntry};
use bellows_model::{
    AccessMode, ClassCapacity, Effect, LocalVolumes, MachineType, NodeDriver, NodeTemplate, Resources, Str, Taint,
    VolumeMode, quantity,
};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_path_to_error::{Segment, Track};
use serde_saphyr::Spanned;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;

/// Each local volume is simulated on every new node, so a mistyped count must not be able to exhaust memory.
const MAX_LOCAL_VOLUMES_PER_NODE: u32 = 1000;

/// It is written to follow a file's name and a colon: `3:7: cause`, or ` cause` if it has no position.
#[derive(Debug, thiserror::Error)]
pub struct ConfigError {
    position: Option<Position>,
    cause: String,
}

#[derive(Debug)]
struct Position {
    line: u64,
    column: u64,
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(Position { line, column }) = &self.position {
            write!(f, "{line}:{column}:")?;
        }
        write!(f, " {}", self.cause)
    }
}

impl ConfigError {
    pub fn new(cause: impl ToString) -> Self {
        Self { position: None, cause: cause.to_string() }
    }

    pub fn at<T>(value: &Spanned<T>, cause: impl ToString) -> Self {
        let position = Position { line: value.referenced.line(), column: value.referenced.column() };
        Self { position: Some(position), cause: cause.to_string() }
    }
}

/// Reads YAML or JSON. An error quotes none of the lines around it, since they may hold a secret.
pub fn parse_yaml<T: DeserializeOwned>(text: &str) -> Result<T, ConfigError> {
    serde_saphyr::from_str(text).map_err(|error| {
        let message = match error.without_snippet() {
            // The parser's own messages for these speak of its functions and its tokens.
            serde_saphyr::Error::MultipleDocuments { .. } => {
                "a second YAML document starts here; only one is read".into()
            }
            serde_saphyr::Error::DuplicateMappingKey { key: Some(key), .. } => {
                format!("the key `{key}` is given twice")
            }
            serde_saphyr::Error::Unexpected { expected: "mapping start", .. } => {
                "expected a map, as in {KEY: VALUE}".into()
            }
            serde_saphyr::Error::Unexpected { expected: "sequence start", .. } => {
                "expected a list, as in [ITEM]".into()
            }
            serde_saphyr::Error::Unexpected { expected: "string scalar", .. } => {
                "expected a plain value, not a map or a list".into()
            }
            other => other.to_string(),
        };
        let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
        let position = error.location().map(|location| Position { line: location.line(), column: location.column() });
        ConfigError { position, cause: cause.into() }
    })
}

/// Like [`parse_yaml`], and an error names the key as well. The parser's message about a value of the wrong type does not.
pub(crate) fn parse_yaml_naming_keys<T: DeserializeOwned>(text: &str) -> Result<T, ConfigError> {
    parse_yaml(text).map_err(|error| match key_at_fault::<T>(text) {
        Some(key) if !error.cause.contains(&format!("`{key}`")) => {
            ConfigError { cause: format!("{key}: {}", error.cause), ..error }
        }
        _ => error,
    })
}

/// The innermost key whose value cannot be read.
fn key_at_fault<T: DeserializeOwned>(text: &str) -> Option<String> {
    let mut track = Track::new();
    serde_saphyr::with_deserializer_from_str(text, |yaml| {
        T::deserialize(serde_path_to_error::Deserializer::new(yaml, &mut track))
    })
    .err()?;
    track.path().iter().rev().find_map(|segment| match segment {
        // `Spanned` reads what it wraps under this key, which is not in the file.
        Segment::Map { key } if key != "value" => Some(key.clone()),
        _ => None,
    })
}

/// Splits a `--nodes` value into its `MIN:MAX` and the rest. `form` describes the whole value, for the error message.
pub fn split_bounds<'a>(spec: &'a str, form: &str) -> Result<(RangeInclusive<u32>, &'a str), String> {
    let malformed = || format!("expected {form}");
    let parts: Vec<&str> = spec.splitn(3, ':').collect();
    let [min, max, rest] = parts[..] else { return Err(malformed()) };
    let min: u32 = min.parse().map_err(|_| malformed())?;
    let max: u32 = max.parse().map_err(|_| malformed())?;
    if min > max {
        return Err("the minimum is above the maximum".into());
    }
    if rest.is_empty() {
        return Err(malformed());
    }
    Ok((min..=max, rest))
}

/// Validates a `pricePerHour`.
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
    local_volumes: Option<Vec<LocalVolumesEntry>>,
    storage_capacity: Option<Vec<CapacityEntry>>,
    devices: Option<Vec<DevicesEntry>>,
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
struct LocalVolumesEntry {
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
        Ok(NodeTemplate {
            allocatable: self.allocatable.map(resources).transpose()?,
            capacity: self.capacity.map(resources).transpose()?,
            labels: labels(self.labels),
            taints: self.taints.unwrap_or_default().into_iter().map(TaintEntry::into_taint).collect(),
            csi_drivers: self.csi_drivers.map(|entries| entries.into_iter().map(DriverEntry::into_driver).collect()),
            local_volumes: validate_list(self.local_volumes, LocalVolumesEntry::validate)?,
            storage_capacity: validate_list(self.storage_capacity, CapacityEntry::validate)?,
            devices: self.devices.map(devices::validate).transpose()?,
            ..NodeTemplate::default()
        })
    }
}

/// An absent list stays absent: it means "unknown", where an empty one means "none".
fn validate_list<E, T>(
    entries: Option<Vec<E>>,
    validate: fn(E) -> Result<T, ConfigError>,
) -> Result<Option<Vec<T>>, ConfigError> {
    entries.map(|entries| entries.into_iter().map(validate).collect()).transpose()
}

impl TaintEntry {
    fn into_taint(self) -> Taint {
        Taint { key: self.key.into(), value: self.value.unwrap_or_default().into(), effect: self.effect }
    }
}

impl DriverEntry {
    fn into_driver(self) -> NodeDriver {
        NodeDriver {
            name: self.name.into(),
            attach_limit: self.attach_limit,
            topology_keys: self.topology_keys.unwrap_or_default().into_iter().map(Str::from).collect(),
        }
    }
}

impl CapacityEntry {
    fn validate(self) -> Result<ClassCapacity, ConfigError> {
        Ok(ClassCapacity { size: bytes(&self.capacity)?, storage_class: self.storage_class.into() })
    }
}

impl LocalVolumesEntry {
    fn validate(self) -> Result<LocalVolumes, ConfigError> {
        if let Some(count) = &self.count
            && count.value > MAX_LOCAL_VOLUMES_PER_NODE
        {
            return Err(ConfigError::at(count, format!("count may be at most {MAX_LOCAL_VOLUMES_PER_NODE}")));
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

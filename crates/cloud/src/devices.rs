//! The `devices` of a template in a configuration file, and the rules that a provider's own declarations share with them.

use crate::config::ConfigError;
use bellows_model::{AttributeValue, Counters, Device, DeviceCapacity, Milli, Str, TemplateDevices, quantity};
use serde::Deserialize;
use serde_saphyr::Spanned;
use std::collections::BTreeMap;

/// Each device is simulated on every new node, so a mistyped count must not be able to exhaust memory.
pub const MAX_DEVICES_PER_ENTRY: u32 = 1000;

type Quantities = BTreeMap<String, Spanned<String>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct DevicesEntry {
    driver: Spanned<String>,
    count: Option<Spanned<u32>>,
    attributes: Option<BTreeMap<String, Spanned<AttributeEntry>>>,
    capacity: Option<Quantities>,
    allow_multiple_allocations: Option<bool>,
    /// Both by the name of a counter set.
    shared_counters: Option<BTreeMap<String, Quantities>>,
    consumes_counters: Option<BTreeMap<String, Quantities>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AttributeEntry {
    string: Option<String>,
    int: Option<i64>,
    bool: Option<bool>,
    version: Option<String>,
}

/// Refuses what the API server would not take as the name of a driver.
pub fn check_driver(name: &str) -> Result<(), String> {
    let is_label = |label: &str| {
        label.starts_with(|first: char| first.is_ascii_alphanumeric())
            && !label.ends_with('-')
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    if name.len() > 63 || !name.split('.').all(is_label) {
        return Err(format!("{name:?} is not the name of a driver, such as gpu.nvidia.com"));
    }
    Ok(())
}

/// Refuses what the API server would not take as the name of an attribute or a capacity.
pub fn check_name(name: &str) -> Result<(), String> {
    let (has_valid_domain, identifier) = match name.split_once('/') {
        Some((domain, identifier)) => (check_driver(domain).is_ok(), identifier),
        None => (true, name),
    };
    let is_identifier = identifier.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && identifier.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if !has_valid_domain || !is_identifier {
        return Err(format!("{name:?} is not NAME or DOMAIN/NAME, with a NAME of letters, digits and underscores"));
    }
    Ok(())
}

pub fn parse_version(text: &str) -> Result<AttributeValue, String> {
    match semver::Version::parse(text) {
        Ok(_) => Ok(AttributeValue::Version(text.into())),
        Err(_) => Err(format!("{text:?} is not a semantic version, such as 8.0.0")),
    }
}

pub(crate) fn validate(entries: Vec<DevicesEntry>) -> Result<Vec<TemplateDevices>, ConfigError> {
    let validated: Vec<TemplateDevices> = entries.iter().map(DevicesEntry::validate).collect::<Result<_, _>>()?;
    let total: u64 = validated.iter().map(|entry| u64::from(entry.count)).sum();
    if let Some(last) = entries.last()
        && total > TemplateDevices::MAX_PER_NODE
    {
        let cause =
            format!("the entries add up to {total} devices, and a node can have {}", TemplateDevices::MAX_PER_NODE);
        return Err(ConfigError::at(&last.driver, cause));
    }
    // The scheduler uses no device of a pool in which a counter is unknown.
    for entry in &entries {
        let of_driver = || validated.iter().filter(|other| other.driver == entry.driver.value);
        for (set, counters) in entry.consumes_counters.iter().flatten() {
            let shared = of_driver().rev().find_map(|other| other.shared_counters.get(set.as_str()));
            for (counter, amount) in counters {
                if !shared.is_some_and(|shared| shared.contains_key(counter.as_str())) {
                    let cause = format!("no entry of this driver has the counter {counter} in sharedCounters.{set}");
                    return Err(ConfigError::at(amount, cause));
                }
            }
        }
    }
    Ok(validated)
}

impl DevicesEntry {
    fn validate(&self) -> Result<TemplateDevices, ConfigError> {
        check_driver(&self.driver.value).map_err(|cause| ConfigError::at(&self.driver, cause))?;
        if let Some(count) = &self.count
            && count.value > MAX_DEVICES_PER_ENTRY
        {
            return Err(ConfigError::at(count, format!("count may be at most {MAX_DEVICES_PER_ENTRY}")));
        }
        let mut device = Device {
            allows_multiple_allocations: self.allow_multiple_allocations.unwrap_or(false),
            consumes_counters: counters(self.consumes_counters.as_ref())?,
            ..Device::default()
        };
        for (name, entry) in self.attributes.iter().flatten() {
            let value = check_name(name).and_then(|()| entry.value.validate());
            device.attributes.insert(name.into(), value.map_err(|cause| ConfigError::at(entry, cause))?);
        }
        for (name, text) in self.capacity.iter().flatten() {
            check_name(name).map_err(|cause| ConfigError::at(text, cause))?;
            device.capacity.insert(name.into(), DeviceCapacity { value: milli(text)?, request_policy: None });
        }
        Ok(TemplateDevices {
            driver: Str::from(&self.driver.value),
            count: self.count.as_ref().map_or(1, |count| count.value),
            device,
            shared_counters: counters(self.shared_counters.as_ref())?,
        })
    }
}

impl AttributeEntry {
    fn validate(&self) -> Result<AttributeValue, String> {
        match (&self.string, self.int, self.bool, &self.version) {
            (Some(text), None, None, None) => Ok(AttributeValue::String(text.into())),
            (None, Some(number), None, None) => Ok(AttributeValue::Int(number)),
            (None, None, Some(flag), None) => Ok(AttributeValue::Bool(flag)),
            (None, None, None, Some(text)) => parse_version(text),
            _ => Err("an attribute has exactly one of string, int, bool and version".into()),
        }
    }
}

fn counters(sets: Option<&BTreeMap<String, Quantities>>) -> Result<Counters, ConfigError> {
    let mut parsed = Counters::new();
    for (set, counters) in sets.into_iter().flatten() {
        for (counter, text) in counters {
            parsed.entry(set.into()).or_default().insert(counter.into(), milli(text)?);
        }
    }
    Ok(parsed)
}

fn milli(text: &Spanned<String>) -> Result<Milli, ConfigError> {
    quantity::parse_milli(&text.value).map_err(|error| ConfigError::at(text, error))
}

#[cfg(test)]
mod tests {
    use crate::config::{TemplateEntry, parse_yaml};
    use bellows_model::{AttributeValue, TemplateDevices};

    fn parse(entries: &str) -> Result<Vec<TemplateDevices>, String> {
        let template = parse_yaml::<TemplateEntry>(&format!("devices: [{entries}]")).and_then(TemplateEntry::validate);
        Ok(template.map_err(|error| error.to_string())?.devices.unwrap())
    }

    #[test]
    fn attributes_keep_their_types_and_quantities_are_in_thousandths() {
        let entries = parse(
            "{driver: a.io, count: 0, sharedCounters: {gpu: {memory: 2}}},
             {driver: a.io, capacity: {memory: 1Ki}, consumesCounters: {gpu: {memory: 500m}},
              attributes: {a: {string: 100}, b: {int: 100}, c: {bool: true}, b.io/d: {version: 1.2.3}}}",
        )
        .unwrap();
        assert_eq!((entries[0].count, entries[0].shared_counters["gpu"]["memory"]), (0, 2000));
        let device = &entries[1].device;
        assert_eq!((entries[1].count, device.capacity["memory"].value), (1, 1_024_000));
        assert_eq!(device.consumes_counters["gpu"]["memory"], 500);
        assert_eq!(
            ["a", "b", "c", "b.io/d"].map(|name| device.attributes[name].clone()),
            [
                AttributeValue::String("100".into()),
                AttributeValue::Int(100),
                AttributeValue::Bool(true),
                AttributeValue::Version("1.2.3".into())
            ]
        );
    }

    #[test]
    fn a_bad_entry_is_refused_with_its_position_and_cause() {
        for (entry, cause) in [
            ("{driver: ''}", "not the name of a driver"),
            ("{driver: a.io, count: 1001}", "at most 1000"),
            (&["{driver: a.io, count: 1000}"; 11].join(", "), "add up to 11000 devices"),
            ("{driver: a.io, attributes: {model: {}}}", "exactly one of"),
            ("{driver: a.io, attributes: {model: {int: 1, string: a}}}", "exactly one of"),
            ("{driver: a.io, attributes: {cuda: {version: '8.0'}}}", "not a semantic version"),
            ("{driver: a.io, attributes: {product-name: {string: a}}}", "is not NAME or DOMAIN/NAME"),
            ("{driver: a.io, attributes: {model: a100}}", "expected a map"),
            ("{driver: a.io, attributes: {model: {int: 1}, model: {int: 2}}}", "`model` is given twice"),
            ("{driver: a.io, capacity: {memory: {value: 40Gi}}}", "expected a plain value"),
            ("{driver: a.io, capacity: {memory: 40GB}}", "not a quantity"),
            ("{driver: a.io, consumesCounters: {gpu: {memory: 1}}}", "sharedCounters.gpu"),
            ("{driver: a.io, taints: []}", "unknown field"),
        ] {
            let error = parse(entry).unwrap_err();
            assert!(error.starts_with("1:") && error.contains(cause), "{entry}: {error}");
        }
    }
}

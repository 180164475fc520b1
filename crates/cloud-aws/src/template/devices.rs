//! The value of a `devices` tag, such as `8 type=gpu productName=NVIDIA H100 memory:capacity=80Gi`.
//!
//! It needs no character beyond those that every AWS service allows in a tag: letters, digits, spaces and `+-=._:/@`.

use super::Variant;
use bellows_cloud::devices::{MAX_DEVICES_PER_ENTRY, check_driver, check_name, parse_version};
use bellows_model::text::parse_bool;
use bellows_model::{AttributeValue, Device, DeviceCapacity, Str, TemplateDevices, quantity};

#[derive(Clone, Debug)]
pub(crate) struct DevicesTag {
    driver: Str,
    count: Count,
    device: Device,
}

#[derive(Clone, Copy, Debug)]
enum Count {
    Given(u32),
    /// As many as the instance type has GPUs.
    Gpus,
}

impl DevicesTag {
    /// `key` is the driver's name, which a slash and any text may follow so that one driver can have several tags.
    pub fn parse(key: &str, value: &str) -> Result<Self, String> {
        let driver = key.split_once('/').map_or(key, |(driver, _)| driver);
        check_driver(driver)?;
        let mut words = value.split_whitespace();
        let count = match words.next() {
            Some("gpus") => Count::Gpus,
            first => match first.and_then(|word| word.parse().ok()) {
                Some(count @ ..=MAX_DEVICES_PER_ENTRY) => Count::Given(count),
                _ => return Err(format!("it must start with gpus, or a count of at most {MAX_DEVICES_PER_ENTRY}")),
            },
        };
        let mut device = Device::default();
        for (name, text) in assignments(words)? {
            set_property(&mut device, name, &text)?;
        }
        Ok(Self { driver: driver.into(), count, device })
    }

    /// Any variant may be launched, so the one with the fewest GPUs counts.
    pub fn devices(&self, variants: &[Variant]) -> TemplateDevices {
        let count = match self.count {
            Count::Given(count) => count,
            Count::Gpus => variants.iter().map(|variant| variant.instance_type.gpus).min().unwrap_or(0),
        };
        TemplateDevices { driver: self.driver.clone(), count, device: self.device.clone(), ..Default::default() }
    }
}

/// A word without `=` continues the value before it, since product names have spaces and a tag may not have quotes.
fn assignments<'a>(words: impl Iterator<Item = &'a str>) -> Result<Vec<(&'a str, String)>, String> {
    let mut assignments: Vec<(&str, String)> = Vec::new();
    for word in words {
        match (word.split_once('='), assignments.last_mut()) {
            (Some((name, text)), _) => assignments.push((name, text.into())),
            (None, Some((_, text))) => text.extend([" ", word]),
            (None, None) => return Err(format!("expected NAME=VALUE after the count, not {word:?}")),
        }
    }
    Ok(assignments)
}

fn set_property(device: &mut Device, typed_name: &str, text: &str) -> Result<(), String> {
    let (name, value_type) = typed_name.split_once(':').unwrap_or((typed_name, "string"));
    check_name(name)?;
    let attribute = match value_type {
        "string" => AttributeValue::String(text.into()),
        "int" => AttributeValue::Int(text.parse().map_err(|_| format!("{name}: {text:?} is not an integer"))?),
        "bool" => AttributeValue::Bool(parse_bool(text).map_err(|cause| format!("{name}: {cause}"))?),
        "version" => parse_version(text).map_err(|cause| format!("{name}: {cause}"))?,
        "capacity" => {
            let value = quantity::parse_milli(text).map_err(|error| format!("{name}: {error}"))?;
            device.capacity.insert(name.into(), DeviceCapacity { value, request_policy: None });
            return Ok(());
        }
        _ => return Err(format!("{name}: the type must be string, int, bool, version or capacity")),
    };
    device.attributes.insert(name.into(), attribute);
    Ok(())
}

//! The variable `device`.

use std::collections::{BTreeMap, HashMap};

use bellows_model::{AttributeValue, Device, DeviceCapacity, Str};
use cel::common::types::{CelBool, CelInt, CelMap, CelMapKey, CelString};
use cel::common::value::Val;

use crate::SelectorError;
use crate::library::quantity::Quantity;
use crate::library::version::Version;
use crate::reads::Reads;
use crate::sorted_map::SortedMap;

pub const VARIABLE: &str = "device";
pub const ATTRIBUTES: &str = "attributes";
pub const CAPACITY: &str = "capacity";

type Boxed<'d> = Box<dyn Val + 'd>;

/// The device with only the names in `reads`, so that no other can affect even the count of steps.
pub fn variable<'d>(driver: &'d str, device: &'d Device, reads: &Reads) -> Result<Boxed<'d>, SelectorError> {
    let fields: [(&str, Boxed<'d>); 4] = [
        ("driver", Box::new(CelString::from(driver))),
        ("allowMultipleAllocations", Box::new(CelBool::from(device.allows_multiple_allocations))),
        (ATTRIBUTES, by_domain(driver, &device.attributes, reads, attribute)?),
        (CAPACITY, by_domain(driver, &device.capacity, reads, capacity)?),
    ];
    Ok(Box::new(map(fields)))
}

fn by_domain<'d, T>(
    driver: &'d str,
    values: &'d BTreeMap<Str, T>,
    reads: &Reads,
    convert: fn(&str, &'d T) -> Result<Boxed<'d>, SelectorError>,
) -> Result<Boxed<'d>, SelectorError> {
    let mut domains: BTreeMap<&str, Vec<(&str, Boxed<'d>)>> = BTreeMap::new();
    for (written, value) in values {
        let (domain, name) = written.split_once('/').unwrap_or((driver, written));
        if reads.includes(name) {
            domains.entry(domain).or_default().push((name, convert(written, value)?));
        }
    }
    let domains = domains.into_iter().map(|(domain, names)| (domain, Box::new(map(names)) as Boxed<'d>));
    Ok(Box::new(SortedMap::with_empty_default(map(domains))))
}

fn attribute<'d>(name: &str, value: &'d AttributeValue) -> Result<Boxed<'d>, SelectorError> {
    match value {
        AttributeValue::String(text) => Ok(Box::new(CelString::from(text.as_str()))),
        AttributeValue::Int(number) => Ok(Box::new(CelInt::from(*number))),
        AttributeValue::Bool(flag) => Ok(Box::new(CelBool::from(*flag))),
        AttributeValue::Version(text) => match Version::parse(text) {
            Some(version) => Ok(Box::new(version)),
            None => Err(SelectorError::failed(format_args!("the attribute {name} is not a semantic version: {text}"))),
        },
        AttributeValue::Unknown => {
            Err(SelectorError::unsupported(format_args!("the type of the attribute {name} is not supported")))
        }
    }
}

fn capacity<'d>(name: &str, capacity: &'d DeviceCapacity) -> Result<Boxed<'d>, SelectorError> {
    // Decoding saturates, so the true amount is not known.
    if capacity.value == i64::MAX {
        return Err(SelectorError::unsupported(format_args!("the capacity {name} is too large")));
    }
    Ok(Box::new(Quantity::from_milli(capacity.value)))
}

fn map<'d>(entries: impl IntoIterator<Item = (&'d str, Boxed<'d>)>) -> CelMap<'d> {
    let entries = entries.into_iter().map(|(key, value)| (CelMapKey::String(key.into()), value));
    entries.collect::<HashMap<_, _>>().into()
}

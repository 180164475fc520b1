//! A template's devices in words.

use bellows_model::quantity::{format_bytes, format_milli};
use bellows_model::text::count;
use bellows_model::{AttributeValue, Device, Milli, NodeTemplate, Str, TemplateDevices};
use bellows_plan::PER_NODE_VALUE;
use std::collections::BTreeMap;

/// One phrase for each driver, such as `4 devices of gpu.example.com (model=a100, memory 40Gi)`. It gives what all of
/// the driver's devices have in common.
pub(crate) fn describe_devices(template: &NodeTemplate) -> Vec<String> {
    let mut by_driver: BTreeMap<&Str, Vec<&TemplateDevices>> = BTreeMap::new();
    for entry in template.devices.iter().flatten().filter(|entry| entry.count > 0) {
        by_driver.entry(&entry.driver).or_default().push(entry);
    }
    let mut phrases = Vec::new();
    for (driver, entries) in by_driver {
        let devices = count(entries.iter().map(|entry| entry.count as usize).sum(), "device");
        let mut shared = properties(&entries[0].device);
        for entry in &entries[1..] {
            let own = properties(&entry.device);
            shared.retain(|property| own.contains(property));
        }
        let details = if shared.is_empty() { String::new() } else { format!(" ({})", shared.join(", ")) };
        phrases.push(format!("{devices} of {driver}{details}"));
    }
    phrases
}

fn properties(device: &Device) -> Vec<String> {
    let mut properties = Vec::new();
    for (name, value) in &device.attributes {
        match value {
            AttributeValue::String(text) if text.starts_with(PER_NODE_VALUE) => {}
            AttributeValue::String(text) | AttributeValue::Version(text) => properties.push(format!("{name}={text}")),
            AttributeValue::Int(number) => properties.push(format!("{name}={number}")),
            AttributeValue::Bool(flag) => properties.push(format!("{name}={flag}")),
            AttributeValue::Unknown => {}
        }
    }
    properties.extend(device.capacity.iter().map(|(name, capacity)| format!("{name} {}", quantity(capacity.value))));
    properties
}

/// The unit of a capacity is not known, so only whole mebibytes are taken for bytes.
fn quantity(amount: Milli) -> String {
    if amount % (1000 << 20) == 0 { format_bytes(amount / 1000) } else { format_milli(amount) }
}

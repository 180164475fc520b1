//! Selectors against one device.

mod answers;
mod bounds;

use bellows_model::{AttributeValue, Device, DeviceCapacity};
use bellows_selector::{Selector, SelectorError};

const DRIVER: &str = "gpu.example.com";

fn device() -> Device {
    let attributes = [
        ("model", AttributeValue::String("A100".into())),
        ("three", AttributeValue::Int(3)),
        ("flag", AttributeValue::Bool(true)),
        ("version", AttributeValue::Version("1.10.0".into())),
        ("other.io/root", AttributeValue::String("pci0".into())),
    ];
    let capacity = [("memory", (40 << 30) * 1000), ("other.io/share", 1500)];
    Device {
        attributes: attributes.map(|(name, value)| (name.into(), value)).into(),
        capacity: capacity.map(|(name, value)| (name.into(), DeviceCapacity { value, request_policy: None })).into(),
        ..Device::default()
    }
}

/// `$A` stands for the driver's attributes, and `$M` for the memory.
fn expand(text: &str) -> String {
    text.replace("$A", "device.attributes['gpu.example.com']")
        .replace("$M", "device.capacity['gpu.example.com'].memory")
}

fn evaluate(text: &str) -> Result<bool, SelectorError> {
    Selector::compile(&expand(text))?.matches(DRIVER, &device())
}

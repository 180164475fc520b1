//! Decodes ResourceSlices, DeviceClasses and DeviceTaintRules.

use super::common::{Meta, NodeSelectorWire, converts, wire_structs};
use super::scalars::{ByName, Flag, List, MilliAmount, Number, OrEmpty, Text};
use bellows_model::{
    AttributeValue, Counters, Device, DeviceCapacity, DeviceClass, DeviceTaintRule, Effect, Milli, NodeAccess, Object,
    RequestPolicy, ResourceSlice, Str, Taint, ValidRange,
};
use serde::de::IgnoredAny;
use std::collections::BTreeMap;

wire_structs! {
    pub(super) struct SliceWire { metadata: Meta, spec: OrEmpty<SliceSpec> }

    struct SliceSpec {
        driver: Text,
        pool: OrEmpty<Pool>,
        node_name: Text,
        node_selector: Option<NodeSelectorWire>,
        all_nodes: Flag,
        devices: List<DeviceWire>,
        shared_counters: List<CounterSet>,
    }

    struct Pool { name: Text, generation: Number<i64>, resource_slice_count: Number<u32> }
    struct CounterSet { name: Text, counters: ByName<OrEmpty<Counter>> }
    struct CounterUse { counter_set: Text, counters: ByName<OrEmpty<Counter>> }
    struct Counter { value: MilliAmount }

    struct DeviceWire {
        name: Text,
        attributes: ByName<OrEmpty<Attribute>>,
        capacity: ByName<OrEmpty<Capacity>>,
        taints: List<TaintWire>,
        consumes_counters: List<CounterUse>,
        allow_multiple_allocations: Flag,
        binds_to_node: Flag,
        binding_conditions: List<IgnoredAny>,
        node_name: Text,
        node_selector: Option<NodeSelectorWire>,
        all_nodes: Flag,
        /// In `v1beta1`, which only a file can hold, all but the name is under this field.
        basic: Option<Box<DeviceWire>>,
    }

    struct Attribute { string: Option<Text>, int: Number<i64>, bool: Option<Flag>, version: Option<Text> }
    struct Capacity { value: MilliAmount, request_policy: Option<Policy> }
    struct Policy { default: MilliAmount, valid_values: List<MilliAmount>, valid_range: Option<Range> }
    struct Range { min: MilliAmount, max: MilliAmount, step: MilliAmount }
    struct TaintWire { key: Text, value: Text, effect: Text }

    pub(super) struct DeviceSelectorWire { cel: OrEmpty<Cel> }
    struct Cel { expression: Text }

    pub(super) struct DeviceClassWire { metadata: Meta, spec: OrEmpty<ClassSpec> }
    struct ClassSpec { selectors: List<DeviceSelectorWire>, extended_resource_name: Text }

    pub(super) struct TaintRuleWire { metadata: Meta, spec: OrEmpty<TaintRuleSpec> }
    struct TaintRuleSpec { device_selector: Option<TaintedDevices>, taint: OrEmpty<TaintWire> }

    struct TaintedDevices {
        driver: Text,
        pool: Text,
        device: Text,
        device_class_name: Text,
        selectors: List<DeviceSelectorWire>,
    }
}

converts!(SliceWire, |slice, _| {
    let spec = &slice.spec;
    Some(Object::ResourceSlice(ResourceSlice {
        name: slice.metadata.name.0.clone(),
        driver: spec.driver.0.clone(),
        pool: spec.pool.name.0.clone(),
        generation: spec.pool.generation.0.unwrap_or(0),
        slice_count: spec.pool.resource_slice_count.0.unwrap_or(1),
        nodes: node_access(&spec.node_name, &spec.node_selector, spec.all_nodes).unwrap_or(NodeAccess::PerDevice),
        devices: spec.devices.iter().map(DeviceWire::device).collect(),
        shared_counters: counter_sets(spec.shared_counters.iter().map(|set| (&set.name, &set.counters))),
    }))
});

converts!(DeviceClassWire, |class, _| {
    Some(Object::DeviceClass(DeviceClass {
        name: class.metadata.name.0,
        created: class.metadata.creation_timestamp.0,
        selectors: expressions(&class.spec.selectors),
        extended_resource: class.spec.0.extended_resource_name.non_empty(),
    }))
});

// A rule without a selector matches no device, so it is not kept.
converts!(TaintRuleWire, |rule, _| {
    let taint = rule.spec.taint.taint()?;
    let devices = rule.spec.0.device_selector?;
    Some(Object::DeviceTaintRule(DeviceTaintRule {
        name: rule.metadata.name.0,
        driver: devices.driver.non_empty(),
        pool: devices.pool.non_empty(),
        device: devices.device.non_empty(),
        class: devices.device_class_name.non_empty(),
        selectors: expressions(&devices.selectors),
        taint,
    }))
});

/// A selector of some other kind than CEL gives an empty expression, which cannot be evaluated.
pub(super) fn expressions(selectors: &[DeviceSelectorWire]) -> Vec<Str> {
    selectors.iter().map(|selector| selector.cel.expression.0.clone()).collect()
}

fn node_access(name: &Text, selector: &Option<NodeSelectorWire>, all_nodes: Flag) -> Option<NodeAccess> {
    if !name.is_empty() {
        Some(NodeAccess::Named(name.0.clone()))
    } else if all_nodes.0 {
        Some(NodeAccess::All)
    } else {
        selector.as_ref().map(|selector| NodeAccess::Selected(selector.selector()))
    }
}

fn counter_sets<'a>(sets: impl Iterator<Item = (&'a Text, &'a ByName<OrEmpty<Counter>>)>) -> Counters {
    let amounts = |counters: &ByName<OrEmpty<Counter>>| -> BTreeMap<Str, Milli> {
        counters.convert(|counter| counter.value.or_zero())
    };
    sets.map(|(name, counters)| (name.0.clone(), amounts(counters))).collect()
}

impl DeviceWire {
    fn device(&self) -> Device {
        let fields = self.basic.as_deref().unwrap_or(self);
        let counters = fields.consumes_counters.iter().map(|used| (&used.counter_set, &used.counters));
        Device {
            name: self.name.0.clone(),
            attributes: fields.attributes.convert(|attribute| attribute.value()),
            capacity: fields.capacity.convert(|capacity| capacity.capacity()),
            taints: fields.taints.iter().filter_map(TaintWire::taint).collect(),
            consumes_counters: counter_sets(counters),
            allows_multiple_allocations: fields.allow_multiple_allocations.0,
            binds_to_node: fields.binds_to_node.0,
            has_binding_conditions: !fields.binding_conditions.is_empty(),
            nodes: node_access(&fields.node_name, &fields.node_selector, fields.all_nodes),
        }
    }
}

impl Attribute {
    fn value(&self) -> AttributeValue {
        if let Some(text) = &self.string {
            AttributeValue::String(text.0.clone())
        } else if let Some(number) = self.int.0 {
            AttributeValue::Int(number)
        } else if let Some(flag) = self.bool {
            AttributeValue::Bool(flag.0)
        } else if let Some(version) = &self.version {
            AttributeValue::Version(version.0.clone())
        } else {
            AttributeValue::Unknown
        }
    }
}

impl Capacity {
    fn capacity(&self) -> DeviceCapacity {
        let range = |range: &Range| ValidRange { min: range.min.or_zero(), max: range.max.0, step: range.step.0 };
        let policy = |policy: &Policy| RequestPolicy {
            default: policy.default.0,
            valid_values: policy.valid_values.iter().filter_map(|value| value.0).collect(),
            valid_range: policy.valid_range.as_ref().map(range),
        };
        DeviceCapacity {
            value: self.value.or_zero(),
            request_policy: self.request_policy.as_ref().map(policy).map(Box::new),
        }
    }
}

impl TaintWire {
    /// The scheduler ignores other effects, such as `None`.
    fn taint(&self) -> Option<Taint> {
        let effect = Effect::named(&self.effect).filter(|effect| *effect != Effect::PreferNoSchedule)?;
        Some(Taint { key: self.key.0.clone(), value: self.value.0.clone(), effect })
    }
}

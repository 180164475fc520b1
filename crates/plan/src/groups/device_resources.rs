//! Extended resources, such as `nvidia.com/gpu`, that a DeviceClass serves from devices on nodes that do not have them allocatable.

use bellows_model::{AttributeValue, Device, DeviceCapacity, ResourceSlice, Resources, Snapshot, Str};
use bellows_selector::{Selector, StepBudget};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// For each such resource, the class that the scheduler uses.
#[derive(Debug, Default)]
pub(crate) struct ResourceClasses(Vec<ResourceClass>);

#[derive(Debug)]
struct ResourceClass {
    resource: Str,
    selectors: Vec<Arc<Selector>>,
}

impl ResourceClasses {
    /// A class with a selector that does not compile serves nothing.
    pub fn new(snapshot: &Snapshot) -> Self {
        let mut classes = Vec::new();
        for (resource, class) in snapshot.classes_by_extended_resource() {
            if let Ok(selectors) = class.selectors.iter().map(|text| Selector::compile(text)).collect() {
                classes.push(ResourceClass { resource: resource.clone(), selectors });
            }
        }
        Self(classes)
    }

    /// By resource: how many of the devices can meet a request for it.
    pub fn resources_of(&self, slices: &[ResourceSlice]) -> Resources {
        let mut counter = self.counter();
        let mut resources = Resources::default();
        for slice in slices {
            resources.add(&counter.resources_of(slice));
        }
        resources
    }

    pub fn counter<'a>(&'a self) -> ResourceCounter<'a> {
        ResourceCounter { classes: &self.0, answers: FxHashMap::default(), budgets: FxHashMap::default() }
    }
}

/// Evaluates a class once for all the devices that look the same to its selectors.
pub(crate) struct ResourceCounter<'a> {
    classes: &'a [ResourceClass],
    answers: FxHashMap<Question<'a>, bool>,
    /// By resource.
    budgets: FxHashMap<&'a Str, StepBudget>,
}

/// All that a class can read of a device.
#[derive(PartialEq, Eq, Hash)]
struct Question<'a> {
    resource: &'a Str,
    driver: &'a Str,
    attributes: Vec<(&'a Str, &'a AttributeValue)>,
    capacity: Vec<(&'a Str, &'a DeviceCapacity)>,
    allows_multiple_allocations: bool,
}

impl<'a> ResourceCounter<'a> {
    pub fn resources_of(&mut self, slice: &'a ResourceSlice) -> Resources {
        let mut resources = Resources::default();
        for class in self.classes {
            let count = slice.devices.iter().filter(|device| self.matches(class, &slice.driver, device)).count();
            resources.set(&class.resource, count as i64);
        }
        resources
    }

    fn matches(&mut self, class: &'a ResourceClass, driver: &'a Str, device: &'a Device) -> bool {
        let is_read = |name: &str| class.selectors.iter().any(|selector| selector.may_read(name));
        let question = Question {
            resource: &class.resource,
            driver,
            attributes: device.attributes.iter().filter(|(name, _)| is_read(name)).collect(),
            capacity: device.capacity.iter().filter(|(name, _)| is_read(name)).collect(),
            allows_multiple_allocations: device.allows_multiple_allocations,
        };
        let budget = self.budgets.entry(&class.resource).or_default();
        // A pod that asks for the resource is told why a selector has no answer.
        let evaluate =
            || class.selectors.iter().all(|selector| budget.matches(selector, driver, device).unwrap_or(false));
        *self.answers.entry(question).or_insert_with(evaluate)
    }
}

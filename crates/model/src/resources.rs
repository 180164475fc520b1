//! Resource amounts, such as requests and allocatable, and arithmetic on them.

use crate::quantity::{self, QuantityError};
use crate::{Str, keys};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const PODS: &str = "pods";
pub const EPHEMERAL_STORAGE: &str = "ephemeral-storage";

/// Amounts of resources: CPU in millicores, the rest in whole units. What is absent is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "BTreeMap<Str, i64>", into = "BTreeMap<Str, i64>")]
pub struct Resources {
    pub cpu: i64,
    pub memory: i64,
    pub pods: i64,
    pub ephemeral_storage: i64,
    /// Extended resources and huge pages. Sorted by name and without zeros, so that equal amounts compare equal.
    other: Vec<(Str, i64)>,
}

impl Resources {
    pub fn parse_amount(name: &str, text: &str) -> Result<i64, QuantityError> {
        if name == CPU { quantity::parse_milli(text) } else { quantity::parse_units(text) }
    }

    pub fn format_amount(name: &str, amount: i64) -> String {
        match name {
            CPU => quantity::format_milli(amount),
            _ if is_counted_in_bytes(name) => quantity::format_bytes(amount),
            _ => amount.to_string(),
        }
    }

    /// An amount that is wanted and the lesser one that there is, in one unit so that a reader can compare them.
    pub fn format_shortfall(name: &str, wanted: i64, available: i64) -> [String; 2] {
        match name {
            CPU => quantity::format_milli_shortfall(wanted, available),
            _ if is_counted_in_bytes(name) => quantity::format_bytes_shortfall(wanted, available),
            _ => [wanted, available].map(|amount| amount.to_string()),
        }
    }

    /// An amount to read at a glance. It is rounded down, so a request for it fits.
    pub fn format_available(name: &str, amount: i64) -> String {
        let [_, available] = Self::format_shortfall(name, amount, amount);
        available
    }

    pub fn get(&self, name: &str) -> i64 {
        match name {
            CPU => self.cpu,
            MEMORY => self.memory,
            PODS => self.pods,
            EPHEMERAL_STORAGE => self.ephemeral_storage,
            _ => self.other.iter().find(|(other, _)| other == name).map_or(0, |(_, amount)| *amount),
        }
    }

    pub fn set(&mut self, name: &str, amount: i64) {
        match name {
            CPU => self.cpu = amount,
            MEMORY => self.memory = amount,
            PODS => self.pods = amount,
            EPHEMERAL_STORAGE => self.ephemeral_storage = amount,
            _ => self.set_other(name, amount),
        }
    }

    fn set_other(&mut self, name: &str, amount: i64) {
        match self.other.binary_search_by(|(other, _)| other.as_str().cmp(name)) {
            Ok(index) if amount == 0 => {
                self.other.remove(index);
            }
            Ok(index) => self.other[index].1 = amount,
            Err(_) if amount == 0 => {}
            Err(index) => self.other.insert(index, (name.into(), amount)),
        }
    }

    /// Every amount that is not zero.
    pub fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        [(CPU, self.cpu), (MEMORY, self.memory), (PODS, self.pods), (EPHEMERAL_STORAGE, self.ephemeral_storage)]
            .into_iter()
            .filter(|(_, amount)| *amount != 0)
            .chain(self.other.iter().map(|(name, amount)| (name.as_str(), *amount)))
    }

    /// Resources that a device plugin or an operator adds to a node, such as GPUs.
    pub fn extended(&self) -> impl Iterator<Item = (&Str, i64)> {
        self.other.iter().filter(|(name, _)| name.contains('/')).map(|(name, amount)| (name, *amount))
    }

    pub fn gpu(&self) -> Option<(&Str, i64)> {
        self.extended().find(|(name, _)| keys::GPU_RESOURCES.contains(&name.as_str()))
    }

    /// The least of each resource. One that any of them lacks is absent.
    pub fn lowest<'a>(mut all: impl Iterator<Item = &'a Self>) -> Self {
        let mut lowest = all.next().cloned().unwrap_or_default();
        for next in all {
            // The nodes of a group are mostly alike.
            if *next == lowest {
                continue;
            }
            lowest = lowest.iter().map(|(name, amount)| (name, amount.min(next.get(name)))).collect();
        }
        lowest
    }

    #[inline]
    pub fn add(&mut self, other: &Self) {
        self.combine(other, i64::saturating_add);
    }

    #[inline]
    pub fn subtract(&mut self, other: &Self) {
        self.combine(other, i64::saturating_sub);
    }

    /// Sets each amount to the greater of its own and `other`'s.
    pub fn raise_to(&mut self, other: &Self) {
        self.combine(other, i64::max);
    }

    #[inline]
    fn combine(&mut self, other: &Self, operation: impl Fn(i64, i64) -> i64) {
        self.cpu = operation(self.cpu, other.cpu);
        self.memory = operation(self.memory, other.memory);
        self.pods = operation(self.pods, other.pods);
        self.ephemeral_storage = operation(self.ephemeral_storage, other.ephemeral_storage);
        for (name, amount) in &other.other {
            self.set(name, operation(self.get(name), *amount));
        }
    }

    /// Whether `request` fits. A resource that is not requested may be overcommitted.
    #[inline]
    pub fn covers(&self, request: &Self) -> bool {
        let enough = |have: i64, want: i64| want <= have || want == 0;
        enough(self.cpu, request.cpu)
            && enough(self.memory, request.memory)
            && enough(self.pods, request.pods)
            && enough(self.ephemeral_storage, request.ephemeral_storage)
            && request.other.iter().all(|(name, want)| *want <= self.get(name))
    }
}

fn is_counted_in_bytes(name: &str) -> bool {
    name == MEMORY || name == EPHEMERAL_STORAGE || name.starts_with("hugepages-")
}

impl<S: AsRef<str>> FromIterator<(S, i64)> for Resources {
    fn from_iter<I: IntoIterator<Item = (S, i64)>>(amounts: I) -> Self {
        let mut resources = Self::default();
        for (name, amount) in amounts {
            resources.set(name.as_ref(), amount);
        }
        resources
    }
}

impl From<BTreeMap<Str, i64>> for Resources {
    fn from(amounts: BTreeMap<Str, i64>) -> Self {
        amounts.into_iter().collect()
    }
}

impl From<Resources> for BTreeMap<Str, i64> {
    fn from(resources: Resources) -> Self {
        resources.iter().map(|(name, amount)| (name.into(), amount)).collect()
    }
}

//! Turns requests and free capacity into the search's fixed list of small numbers.
//!
//! Requests are rounded up and capacity down, so what fits in the search fits in the cluster.

use super::search::{Amounts, DIMENSIONS};
use bellows_fit::{NodeId, PodId, Simulation};
use bellows_model::{CPU, EPHEMERAL_STORAGE, MEMORY, PODS, Str};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Far above any node's amounts, and low enough that two of them add up without overflow.
const LARGEST_AMOUNT: i64 = (1 << 30) - 1;
const MEBIBYTE: i64 = 1 << 20;
const FIXED_RESOURCES: [&str; 4] = [CPU, MEMORY, PODS, EPHEMERAL_STORAGE];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Dimension {
    Resource(Str),
    /// Of this CSI driver.
    AttachSlots(Str),
}

impl Dimension {
    fn unit(&self) -> i64 {
        match self {
            Self::Resource(name) if name == MEMORY || name == EPHEMERAL_STORAGE || name.starts_with("hugepages-") => {
                MEBIBYTE
            }
            _ => 1,
        }
    }
}

/// What finds no place in the list is left to the simulation of the steps, which runs every filter.
pub(super) struct Dimensions(Vec<Dimension>);

impl Dimensions {
    pub fn for_pods(sim: &Simulation, pods: &[PodId]) -> Self {
        let mut uses: BTreeMap<Dimension, usize> = BTreeMap::new();
        for &pod in pods {
            let size = sim.size_of(pod);
            let requested = size.iter().map(|(name, _)| name);
            let resources = requested.filter(|name| !FIXED_RESOURCES.contains(name));
            let resources = resources.map(|name| Dimension::Resource(name.into()));
            for dimension in resources.chain(sim.drivers_needed(pod).cloned().map(Dimension::AttachSlots)) {
                *uses.entry(dimension).or_default() += 1;
            }
        }
        let mut others: Vec<(Dimension, usize)> = uses.into_iter().collect();
        others.sort_by_key(|(_, uses)| Reverse(*uses));
        let fixed = FIXED_RESOURCES.into_iter().map(|name| Dimension::Resource(name.into()));
        Self(fixed.chain(others.into_iter().map(|(dimension, _)| dimension)).take(DIMENSIONS).collect())
    }

    pub fn requested(&self, sim: &Simulation, pod: PodId) -> Amounts {
        let size = sim.size_of(pod);
        self.amounts(|dimension| match dimension {
            Dimension::Resource(name) => size.get(name).saturating_add(dimension.unit() - 1) / dimension.unit(),
            Dimension::AttachSlots(driver) => sim.drivers_needed(pod).filter(|needed| *needed == driver).count() as i64,
        })
    }

    pub fn free(&self, sim: &mut Simulation, node: NodeId) -> Amounts {
        self.amounts(|dimension| match dimension {
            Dimension::Resource(name) => sim.free_amount(node, name) / dimension.unit(),
            Dimension::AttachSlots(driver) => sim.free_attach_slots(node, driver).map_or(LARGEST_AMOUNT, i64::from),
        })
    }

    fn amounts(&self, mut amount_of: impl FnMut(&Dimension) -> i64) -> Amounts {
        let mut amounts = Amounts::default();
        for (amount, dimension) in amounts.0.iter_mut().zip(&self.0) {
            *amount = amount_of(dimension).clamp(0, LARGEST_AMOUNT) as i32;
        }
        amounts
    }
}

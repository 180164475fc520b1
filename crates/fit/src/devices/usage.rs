//! What is allocated of each pool.

use super::pools::{Pool, PoolDevice};
use crate::counts::Direction;
use bellows_model::Milli;
use std::sync::Arc;

/// One pool with its allocations. The nodes of one template each have their own, over the same [`Pool`].
#[derive(Debug)]
pub(super) struct PoolUsage {
    pub pool: Arc<Pool>,
    /// Equal for all that are over one [`Pool`].
    pub pool_number: usize,
    /// By position in the pool.
    devices: Vec<DeviceUsage>,
    /// By position among the pool's counters.
    consumed: Vec<Milli>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct DeviceUsage {
    /// Allocations of the whole device. Only a faulty snapshot has more than one.
    whole: u32,
    shares: u32,
    /// What the shares take of each capacity, in the order of their names. Empty until there has been a share.
    taken: Vec<Milli>,
}

/// A device of one of the simulation's [`PoolUsage`]s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct DeviceRef {
    pub usage: usize,
    pub position: usize,
}

impl DeviceRef {
    pub fn in_pools(self, pools: &[PoolUsage]) -> &PoolDevice {
        &pools[self.usage].pool.devices[self.position]
    }
}

impl PoolUsage {
    pub fn new(pool: Arc<Pool>, pool_number: usize) -> Self {
        let devices = vec![DeviceUsage::default(); pool.devices.len()];
        Self { devices, consumed: vec![0; pool.counters.len()], pool, pool_number }
    }

    pub fn is_taken_whole(&self, position: usize) -> bool {
        self.devices[position].whole > 0
    }

    /// Whether the device's counters are there for it. One that is shared already has consumed them.
    pub fn has_counters_for(&self, position: usize) -> bool {
        let is_covered = |&(counter, amount): &(usize, Milli)| {
            self.consumed[counter].saturating_add(amount) <= self.pool.counters[counter]
        };
        self.devices[position].shares > 0 || self.pool.devices[position].consumes.iter().all(is_covered)
    }

    /// How many further shares of this size the device's capacities hold.
    pub fn shares_left(&self, position: usize, share: &[Milli]) -> i64 {
        let capacities = self.pool.devices[position].device().capacity.values();
        let mut left = i64::MAX;
        for (index, (capacity, &amount)) in capacities.zip(share).enumerate() {
            let taken = self.devices[position].taken.get(index).copied().unwrap_or(0);
            if amount > 0 {
                left = left.min(capacity.value.saturating_sub(taken).max(0) / amount);
            }
        }
        left
    }

    /// Takes or gives back the whole device, or with `share` those amounts of its capacities.
    pub fn record(&mut self, position: usize, share: Option<&[Milli]>, direction: Direction) {
        let adjust = |total: &mut Milli, amount: Milli| match direction {
            Direction::Add => *total = total.saturating_add(amount),
            Direction::Remove => *total = total.saturating_sub(amount),
        };
        let usage = &mut self.devices[position];
        let was_in_use = usage.whole + usage.shares > 0;
        match share {
            None => usage.whole = direction.apply(usage.whole),
            Some(amounts) => {
                usage.shares = direction.apply(usage.shares);
                usage.taken.resize(amounts.len(), 0);
                for (total, &amount) in usage.taken.iter_mut().zip(amounts) {
                    adjust(total, amount);
                }
            }
        }
        let is_in_use = usage.whole + usage.shares > 0;
        if is_in_use != was_in_use {
            for &(counter, amount) in &self.pool.devices[position].consumes {
                adjust(&mut self.consumed[counter], amount);
            }
        }
    }
}

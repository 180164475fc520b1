//! How much of a pool of devices is allocated.

use crate::groups::Pool;
use bellows_model::{AllocatedDevice, Device, Milli, Pod, Snapshot, Str};
use rustc_hash::{FxHashMap, FxHashSet};

/// What some pods' claims hold. A claim that several of them share counts once, and admin access holds nothing.
pub(crate) struct Allocated<'a>(Vec<&'a AllocatedDevice>);

impl<'a> Allocated<'a> {
    pub fn to<'p>(pods: impl Iterator<Item = &'p Pod>, snapshot: &'a Snapshot) -> Self {
        let mut seen = FxHashSet::default();
        let mut devices = Vec::new();
        for pod in pods {
            for key in pod.device_claim_keys() {
                if let Some(claim) = snapshot.resource_claims.get(&key)
                    && let Some(allocation) = &claim.allocation
                    && seen.insert(&claim.key)
                {
                    devices.extend(allocation.devices.iter().filter(|device| !device.admin_access));
                }
            }
        }
        Self(devices)
    }

    fn of<'s>(&'s self, device: &'s Device, pool: &'s Pool) -> impl Iterator<Item = &'a AllocatedDevice> + 's {
        let all = self.0.iter().copied();
        all.filter(|held| held.device == device.name && held.pool == pool.name && held.driver == pool.driver)
    }

    /// How many of the pool's devices are held, wholly or in part.
    pub fn count_in(&self, pool: &Pool) -> u32 {
        pool.devices().filter(|device| self.of(device, pool).next().is_some()).count() as u32
    }

    /// From 0 to 1: the mean over the pool's physical devices. A counter set stands for the device that its partitions
    /// share, and is as full as its fullest counter.
    pub fn share_of(&self, pool: &Pool) -> f64 {
        let mut shares = Vec::new();
        let mut consumed: FxHashMap<(&Str, &Str), Milli> = FxHashMap::default();
        for device in pool.devices() {
            if device.consumes_counters.is_empty() {
                shares.push(self.share_of_device(device, pool));
            } else if self.of(device, pool).next().is_some() {
                for (set, counters) in &device.consumes_counters {
                    for (counter, &amount) in counters {
                        let total = consumed.entry((set, counter)).or_default();
                        *total = total.saturating_add(amount);
                    }
                }
            }
        }
        for (set, counters) in pool.slices.iter().flat_map(|slice| &slice.shared_counters) {
            let used = |counter| consumed.get(&(set, counter)).copied().unwrap_or(0);
            shares.push(counters.iter().map(|(counter, &total)| ratio(used(counter), total)).fold(0.0, f64::max));
        }
        shares.iter().sum::<f64>() / shares.len().max(1) as f64
    }

    /// A device that several requests share is as full as its fullest capacity.
    fn share_of_device(&self, device: &Device, pool: &Pool) -> f64 {
        let mut consumed: FxHashMap<&Str, Milli> = FxHashMap::default();
        for held in self.of(device, pool) {
            let Some(share) = &held.share else { return 1.0 };
            for (name, &amount) in share {
                let total = consumed.entry(name).or_default();
                *total = total.saturating_add(amount);
            }
        }
        let used = |name| consumed.get(name).copied().unwrap_or(0);
        device.capacity.iter().map(|(name, capacity)| ratio(used(name), capacity.value)).fold(0.0, f64::max)
    }
}

fn ratio(used: Milli, total: Milli) -> f64 {
    (used as f64 / total.max(1) as f64).min(1.0)
}

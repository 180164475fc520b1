//! The pools of devices that nodes have, and how much of each is in use.

use crate::down::Allocated;
use crate::groups::NodePools;
use bellows_model::text::count;
use bellows_model::{Snapshot, Str};
use serde::Serialize;
use std::fmt;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PoolUsage {
    pub driver: Str,
    pub pool: Str,
    /// Whether the driver has published all of the pool's slices.
    pub complete: bool,
    pub devices: u32,
    /// How many of them the node's pods hold, wholly or in part.
    pub allocated: u32,
    /// From 0 to 1. It allows for partitions, and for devices that pods share.
    pub share: f64,
}

impl fmt::Display for PoolUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { driver, allocated, .. } = self;
        let devices = count(self.devices as usize, "device");
        write!(f, "{driver}: {allocated} of {devices} allocated, {:.0}% of the pool", self.share * 100.0)?;
        if !self.complete {
            f.write_str(", which is incomplete")?;
        }
        Ok(())
    }
}

/// Answers for any node of one snapshot.
#[derive(Debug)]
pub struct DeviceUsage<'a> {
    snapshot: &'a Snapshot,
    pools: NodePools,
}

impl<'a> DeviceUsage<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self { snapshot, pools: NodePools::new(snapshot) }
    }

    /// The pools that the node has to itself, by driver.
    pub fn on(&self, node: &str) -> Vec<PoolUsage> {
        let allocated = Allocated::to(self.snapshot.pods_on(node).iter().map(|pod| &**pod), self.snapshot);
        let mut usages = Vec::new();
        for pool in self.pools.of(node) {
            usages.push(PoolUsage {
                driver: pool.driver.clone(),
                pool: pool.name.clone(),
                complete: pool.is_complete,
                devices: pool.device_count(),
                allocated: allocated.count_in(pool),
                share: allocated.share_of(pool),
            });
        }
        usages
    }
}

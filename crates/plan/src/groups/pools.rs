//! The devices that each node has to itself. Slices that several nodes can use do not come with a new node, and are left out.

use super::device_resources::ResourceClasses;
use bellows_model::{Device, NodeAccess, PoolSlices, ResourceSlice, Resources, Snapshot, Str};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// One node's part of a pool.
#[derive(Debug)]
pub(crate) struct Pool {
    pub driver: Str,
    pub name: Str,
    /// Those of the pool's highest generation that name the node, by name.
    pub slices: Vec<Arc<ResourceSlice>>,
    /// The driver has published all of the pool's slices, and they are valid.
    pub is_complete: bool,
    /// By extended resource: how many of its devices can meet a request for that.
    pub resources: Resources,
}

impl Pool {
    pub fn devices(&self) -> impl Iterator<Item = &Device> {
        self.slices.iter().flat_map(|slice| &slice.devices)
    }

    pub fn device_count(&self) -> u32 {
        self.slices.iter().map(|slice| slice.devices.len() as u32).sum()
    }
}

/// A snapshot's pools by node. It is empty while a kind that devices depend on is unavailable.
#[derive(Debug, Default)]
pub(crate) struct NodePools {
    /// Each node's are sorted by driver and name.
    by_node: FxHashMap<Str, Vec<Pool>>,
    pub classes: ResourceClasses,
}

impl NodePools {
    pub fn new(snapshot: &Snapshot) -> Self {
        if snapshot.unavailable_device_kind().is_some() {
            return Self::default();
        }
        let classes = ResourceClasses::new(snapshot);
        let all_pools = PoolSlices::group(snapshot.resource_slices.values().cloned());
        let mut counter = classes.counter();
        let mut by_node: FxHashMap<Str, Vec<Pool>> = FxHashMap::default();
        for published in &all_pools {
            let is_complete = published.is_complete() && published.is_valid();
            for slice in &published.slices {
                let NodeAccess::Named(node) = &slice.nodes else { continue };
                let pools = by_node.entry(node.clone()).or_default();
                if !pools.last().is_some_and(|pool| pool.driver == slice.driver && pool.name == slice.pool) {
                    pools.push(Pool {
                        driver: slice.driver.clone(),
                        name: slice.pool.clone(),
                        slices: Vec::new(),
                        is_complete,
                        resources: Resources::default(),
                    });
                }
                if let Some(pool) = pools.last_mut() {
                    pool.slices.push(Arc::clone(slice));
                    pool.resources.add(&counter.resources_of(slice));
                }
            }
        }
        Self { by_node, classes }
    }

    pub fn of(&self, node: &str) -> &[Pool] {
        self.by_node.get(node).map_or(&[], Vec::as_slice)
    }

    /// The pools of each driver that has finished publishing on the node, and has a device there.
    pub fn published_on(&self, node: &str) -> impl Iterator<Item = &[Pool]> {
        let by_driver = self.of(node).chunk_by(|a, b| a.driver == b.driver);
        by_driver.filter(|pools| {
            pools.iter().all(|pool| pool.is_complete) && pools.iter().any(|pool| pool.device_count() > 0)
        })
    }

    /// The extended resources that the node's published devices can meet.
    pub fn resources_on(&self, node: &str) -> Resources {
        let mut resources = Resources::default();
        for pool in self.published_on(node).flatten() {
            resources.add(&pool.resources);
        }
        resources
    }

    /// The same for a simulated node, whose `future` slices take the place of what their drivers have published.
    pub fn resources_with(&self, node: &str, future: &[ResourceSlice]) -> Resources {
        let mut resources = self.classes.resources_of(future);
        for pool in self.of(node) {
            if future.iter().all(|slice| slice.driver != pool.driver) {
                resources.add(&pool.resources);
            }
        }
        resources
    }
}

//! Assembles ResourceSlices into pools, and finds the pools that a node can use.

use bellows_model::{Device, Milli, Node, NodeAccess, PoolSlices, ResourceSlice, Str};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// The slices of one driver and pool name, at their highest generation.
#[derive(Debug)]
pub(super) struct Pool {
    pub driver: Str,
    pub name: Str,
    /// In the order in which the scheduler tries them.
    pub devices: Vec<PoolDevice>,
    /// The value of each shared counter.
    pub counters: Vec<Milli>,
    /// All of its slices have been published.
    pub is_complete: bool,
    /// See [`PoolSlices::is_valid`].
    pub is_valid: bool,
    has_binding_conditions: bool,
    slices: Vec<Arc<ResourceSlice>>,
    positions: FxHashMap<Str, usize>,
}

#[derive(Clone, Debug)]
pub(super) struct PoolDevice {
    slice: Arc<ResourceSlice>,
    index: usize,
    /// Positions in [`Pool::counters`], each with what the device takes of it.
    pub consumes: Vec<(usize, Milli)>,
}

impl PoolDevice {
    pub fn device(&self) -> &Device {
        &self.slice.devices[self.index]
    }

    pub fn nodes(&self) -> &NodeAccess {
        match (&self.slice.nodes, &self.device().nodes) {
            (NodeAccess::PerDevice, Some(own)) => own,
            (of_slice, _) => of_slice,
        }
    }
}

impl Pool {
    /// The slices have to be sorted by name.
    pub fn assemble(slices: impl IntoIterator<Item = Arc<ResourceSlice>>) -> Vec<Self> {
        PoolSlices::group(slices).into_iter().map(Self::new).collect()
    }

    fn new(pool: PoolSlices) -> Self {
        let (is_complete, is_valid) = (pool.is_complete(), pool.is_valid());
        let PoolSlices { driver, name, mut slices } = pool;
        slices.sort_by_key(|slice| has_binding_conditions(slice));
        let mut counters = Vec::new();
        let mut counter_positions: FxHashMap<(&Str, &Str), usize> = FxHashMap::default();
        for (set, values) in slices.iter().flat_map(|slice| &slice.shared_counters) {
            for (counter, &value) in values {
                counter_positions.insert((set, counter), counters.len());
                counters.push(value);
            }
        }

        let mut devices = Vec::new();
        let mut positions = FxHashMap::default();
        for slice in &slices {
            for (index, device) in slice.devices.iter().enumerate() {
                let mut consumes = Vec::new();
                for (set, amounts) in &device.consumes_counters {
                    for (counter, &amount) in amounts {
                        if let Some(&position) = counter_positions.get(&(set, counter)) {
                            consumes.push((position, amount));
                        }
                    }
                }
                positions.insert(device.name.clone(), devices.len());
                devices.push(PoolDevice { slice: slice.clone(), index, consumes });
            }
        }
        Self {
            driver,
            name,
            devices,
            counters,
            is_complete,
            is_valid,
            has_binding_conditions: slices.iter().any(|slice| has_binding_conditions(slice)),
            slices,
            positions,
        }
    }

    pub fn position_of(&self, device: &str) -> Option<usize> {
        self.positions.get(device).copied()
    }

    /// The node that all of its slices name, if there is one.
    pub fn only_node(&self) -> Option<&Str> {
        let first = &self.slices.first()?.nodes;
        let NodeAccess::Named(name) = first else { return None };
        if self.slices.iter().all(|slice| slice.nodes == *first) { Some(name) } else { None }
    }

    /// The positions of the devices that the node can use.
    pub fn devices_for(&self, node: &Node) -> Vec<usize> {
        let may_include =
            |slice: &Arc<ResourceSlice>| slice.nodes == NodeAccess::PerDevice || slice.nodes.includes(node);
        if !self.slices.iter().any(may_include) {
            return Vec::new();
        }
        (0..self.devices.len()).filter(|&position| self.devices[position].nodes().includes(node)).collect()
    }

    /// The order of pools from Kubernetes 1.36. Earlier schedulers have no fixed order.
    pub fn sort_key(&self) -> (bool, &Str, &Str) {
        (self.has_binding_conditions, &self.driver, &self.name)
    }
}

fn has_binding_conditions(slice: &ResourceSlice) -> bool {
    slice.devices.iter().any(|device| device.has_binding_conditions)
}

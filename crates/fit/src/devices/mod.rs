//! Dynamic resource allocation: the scheduler's DynamicResources filter.
//!
//! `needs` resolves a pod's claims. `pools` assembles the slices, `selection` says which of their devices suit a request,
//! and `search` chooses among those that `usage` has free. A placed pod's `holding`s keep them until it goes.

mod capacity;
mod extended;
mod failure;
mod filter;
mod holding;
mod needs;
mod pools;
mod scheduler_errors;
mod search;
mod selection;
mod selectors;
mod usage;

pub use failure::DeviceFailure;
pub use needs::why_device_claims_are_unknown;
pub use selectors::SelectorFault;

pub(crate) use holding::{Holding, claims_of};
pub(crate) use needs::{DeviceClaimKey, DeviceNeeds};

use crate::NodeId;
use bellows_model::{Node, NodeAccess, ObjectKey, ResourceClaimSpec, ResourceSlice, Snapshot, Str};
use failure::MAX_USERS_PER_CLAIM;
use holding::{HeldClaim, Pick};
use needs::CompiledClaim;
use pools::Pool;
use rustc_hash::FxHashMap;
use search::{OpenClaim, Search};
use selection::Selection;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use usage::{DeviceRef, PoolUsage};

/// How many devices a search may look at, without counting against [`STEPS_PER_CLAIM`].
const STEPS_OF_SHORT_SEARCH: u32 = 2_000;
/// That takes a few milliseconds.
const STEPS_OF_LONG_SEARCH: u32 = 200_000;
/// What all long searches for one spec may take together, since a plan may try a pod on every node many times.
const STEPS_PER_CLAIM: u32 = 20_000_000;

/// By claim, the names of the snapshot's pods that name it.
type NamedBy = FxHashMap<ObjectKey, Vec<Str>>;

/// The simulation's devices, and the claims that hold them.
///
/// Invariant: `pools` has the snapshot's pools, and then the future pools of each node in the order of the nodes.
#[derive(Debug)]
pub(crate) struct Devices {
    pools: Vec<PoolUsage>,
    /// How many of `pools` are the snapshot's.
    published: usize,
    /// By node name, the snapshot's pools that are one node's alone.
    local_pools: FxHashMap<Str, Vec<usize>>,
    /// The snapshot's other pools.
    network_pools: Vec<usize>,
    /// By the address of a node's `future_devices`.
    future_pools: FxHashMap<usize, FuturePools>,
    /// How many distinct [`Pool`]s there are.
    pool_count: usize,
    /// Indexed by [`NodeId`].
    nodes: Vec<NodeEntry>,
    held: FxHashMap<ObjectKey, HeldClaim>,
    selection: Selection,
    compiled: FxHashMap<Arc<ResourceClaimSpec>, Arc<CompiledClaim>>,
    classes_by_resource: BTreeMap<Str, Str>,
    /// The extended resources for which nodes have been given an amount, because some prepared pod requests them.
    served_resources: Vec<Str>,
    /// By the address of the spec of a pod's first open claim.
    steps_of_long_searches: FxHashMap<usize, u32>,
    /// Made when it is first needed.
    named_by: Option<NamedBy>,
    /// For each kind of pod, the error that the scheduler would have with it.
    scheduler_errors: scheduler_errors::SchedulerErrors,
    /// The snapshot is of a running cluster, so an object that it lacks does not exist.
    is_live: bool,
}

#[derive(Debug)]
struct FuturePools {
    /// It is kept so that nothing else comes to have its address.
    _slices: Arc<[ResourceSlice]>,
    /// Each with its number.
    pools: Vec<(Arc<Pool>, usize)>,
}

#[derive(Debug)]
struct NodeEntry {
    /// Positions in `pools`.
    future_pools: Range<usize>,
    /// Made when it is first needed.
    devices: Option<Arc<NodeDevices>>,
}

/// The devices that one node can use, in the order in which the scheduler tries them.
#[derive(Debug, Default)]
struct NodeDevices {
    /// Those of valid pools.
    all: Vec<DeviceRef>,
    of_complete_pools: Vec<DeviceRef>,
    /// The positions of the pools that they are in.
    pools: Vec<usize>,
    has_unsettled_pool: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Checking,
    /// It has to find whatever the check before it found, even if the claim's steps have run out since.
    Placing,
}

impl Devices {
    pub fn new(snapshot: &Snapshot) -> Self {
        let are_known = snapshot.unavailable_device_kind().is_none();
        let mut devices = Self {
            pools: Vec::new(),
            published: 0,
            local_pools: FxHashMap::default(),
            network_pools: Vec::new(),
            future_pools: FxHashMap::default(),
            pool_count: 0,
            nodes: Vec::new(),
            held: FxHashMap::default(),
            selection: Selection::new(snapshot),
            compiled: FxHashMap::default(),
            classes_by_resource: if are_known { extended::classes_by_resource(snapshot) } else { BTreeMap::new() },
            served_resources: Vec::new(),
            steps_of_long_searches: FxHashMap::default(),
            named_by: None,
            scheduler_errors: scheduler_errors::SchedulerErrors::default(),
            is_live: false,
        };
        for (position, pool) in Pool::assemble(snapshot.resource_slices.values().cloned()).into_iter().enumerate() {
            match pool.only_node() {
                Some(node) => devices.local_pools.entry(node.clone()).or_default().push(position),
                None => devices.network_pools.push(position),
            }
            devices.pools.push(PoolUsage::new(Arc::new(pool), position));
        }
        devices.published = devices.pools.len();
        devices.pool_count = devices.pools.len();
        devices.hold_allocated_claims(snapshot);
        devices
    }

    /// Adds the simulation's next node.
    pub fn push_node(&mut self, future_devices: &Arc<[ResourceSlice]>) {
        let first = self.pools.len();
        if !future_devices.is_empty() {
            let future = self.future_pools.entry(future_devices.as_ptr() as usize).or_insert_with(|| {
                // Whatever the slices say, a claim that gets one of these devices is tied to the node.
                let local = |slice: &ResourceSlice| {
                    Arc::new(ResourceSlice { nodes: NodeAccess::Named(Str::default()), ..slice.clone() })
                };
                let pools = Pool::assemble(future_devices.iter().map(local));
                let pools: Vec<_> = pools.into_iter().map(Arc::new).zip(self.pool_count..).collect();
                self.pool_count += pools.len();
                FuturePools { _slices: future_devices.clone(), pools }
            });
            self.pools.extend(future.pools.iter().map(|(pool, number)| PoolUsage::new(pool.clone(), *number)));
        }
        self.nodes.push(NodeEntry { future_pools: first..self.pools.len(), devices: None });
    }

    pub fn pop_node(&mut self) {
        if let Some(entry) = self.nodes.pop() {
            self.pools.truncate(entry.future_pools.start);
        }
    }

    fn of_node(&mut self, id: NodeId, node: &Node) -> Arc<NodeDevices> {
        if let Some(devices) = &self.nodes[id.index()].devices {
            return devices.clone();
        }
        let devices = Arc::new(self.list_devices(id, node));
        self.nodes[id.index()].devices = Some(devices.clone());
        devices
    }

    fn list_devices(&self, id: NodeId, node: &Node) -> NodeDevices {
        let pool = |usage: usize| &self.pools[usage].pool;
        let future = self.nodes[id.index()].future_pools.clone();
        let is_superseded = |usage: usize| future.clone().any(|other| pool(other).driver == pool(usage).driver);
        let local = self.local_pools.get(&node.name).into_iter().flatten().copied();
        let own = local.filter(|&usage| !is_superseded(usage)).chain(future.clone());

        let mut usable: Vec<(usize, Vec<usize>)> = Vec::new();
        usable.extend(own.map(|usage| (usage, (0..pool(usage).devices.len()).collect())));
        let network = self.network_pools.iter().map(|&usage| (usage, pool(usage).devices_for(node)));
        usable.extend(network.filter(|(_, positions)| !positions.is_empty()));
        usable.sort_by_key(|(usage, _)| pool(*usage).sort_key());

        let mut devices = NodeDevices::default();
        for (usage, positions) in usable {
            devices.has_unsettled_pool |= !pool(usage).is_complete || !pool(usage).is_valid;
            if !pool(usage).is_valid {
                continue;
            }
            let refs = positions.into_iter().map(|position| DeviceRef { usage, position });
            if pool(usage).is_complete {
                devices.of_complete_pools.extend(refs.clone());
            }
            devices.all.extend(refs);
            devices.pools.push(usage);
        }
        devices
    }

    /// Fails if one of the pod's claims is allocated, and rules the node out.
    fn check_allocated_claims(&self, needs: &DeviceNeeds, id: NodeId, node: &Node) -> Result<(), DeviceFailure> {
        for (claim, need) in (0..).zip(&needs.claims) {
            let Some(held) = self.holding_of(need) else { continue };
            if !held.holding.is_usable_on(id, node) {
                return Err(DeviceFailure::AllocatedElsewhere { claim });
            }
            if held.users - u32::from(held.is_kept) >= MAX_USERS_PER_CLAIM {
                return Err(DeviceFailure::TooManyUsers { claim });
            }
        }
        Ok(())
    }

    /// The claims that the pod has to have allocated on this node.
    fn open_claims<'a>(&self, needs: &'a DeviceNeeds, node: &Node) -> Result<Vec<OpenClaim<'a>>, DeviceFailure> {
        let mut open = Vec::new();
        for (position, need) in needs.claims.iter().enumerate() {
            let is_allocatable = need.extended_resource.as_ref().is_some_and(|name| node.allocatable.get(name) > 0);
            if self.holding_of(need).is_none() && !is_allocatable {
                let invalid = DeviceFailure::Invalid { claim: position as u32 };
                let criteria = need.claim.criteria.as_ref().map_err(|_| invalid)?;
                open.push(OpenClaim { position, spec: &need.claim.spec, criteria });
            }
        }
        Ok(open)
    }

    /// The devices that the pod would get, each with the position of its claim among the pod's. Nothing is taken.
    fn search(
        &mut self,
        needs: &DeviceNeeds,
        id: NodeId,
        node: &Node,
        purpose: Purpose,
    ) -> Result<Vec<(usize, Pick)>, DeviceFailure> {
        self.check_allocated_claims(needs, id, node)?;
        self.search_for_open_claims(needs, id, node, purpose)
    }

    fn search_for_open_claims(
        &mut self,
        needs: &DeviceNeeds,
        id: NodeId,
        node: &Node,
        purpose: Purpose,
    ) -> Result<Vec<(usize, Pick)>, DeviceFailure> {
        let open = self.open_claims(needs, node)?;
        if open.is_empty() {
            return Ok(Vec::new());
        }
        let of_node = self.of_node(id, node);
        for &criteria in open.iter().flat_map(|claim| claim.criteria).flatten() {
            for &usage in &of_node.pools {
                self.selection.judge(criteria, &self.pools[usage]);
            }
        }
        let devices = if needs.uses_incomplete_pools { &of_node.all } else { &of_node.of_complete_pools };
        let mut search = Search::new(&open, devices, of_node.has_unsettled_pool, &self.selection, &mut self.pools);
        let mut picks = search.run(STEPS_OF_SHORT_SEARCH);
        if matches!(picks, Err(DeviceFailure::GaveUp)) {
            let spent = self.steps_of_long_searches.entry(std::ptr::from_ref(open[0].spec) as usize).or_default();
            if *spent < STEPS_PER_CLAIM || purpose == Purpose::Placing {
                picks = search.run(STEPS_OF_LONG_SEARCH);
                *spent = spent.saturating_add(STEPS_OF_LONG_SEARCH - search.steps_left());
            }
        }
        Ok(picks?.into_iter().map(|(claim, pick)| (open[claim].position, pick)).collect())
    }

    /// What the pod's claims hold once it is placed on the node, in their order. If they cannot all be allocated there,
    /// those that have no allocation get none. An extended resource that the node has allocatable holds no device.
    fn allocate(&mut self, needs: &DeviceNeeds, id: NodeId, node: &Node) -> Box<[Arc<Holding>]> {
        let picks = self.search(needs, id, node, Purpose::Placing);
        let mut holdings = Vec::new();
        for (position, need) in needs.claims.iter().enumerate() {
            if let Some(held) = self.holding_of(need) {
                holdings.push(held.holding.clone());
            } else if let Ok(picks) = &picks {
                let own = picks.iter().filter(|(claim, _)| *claim == position).map(|(_, pick)| pick.clone());
                holdings.push(Arc::new(Holding::new(need.key.clone(), own.collect(), id, &self.pools)));
            }
        }
        holdings.into()
    }
}

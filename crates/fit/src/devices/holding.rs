//! Allocated claims: the devices that each holds, where it can be used, and how many pods use it.

use super::needs::ClaimNeed;
use super::usage::{DeviceRef, PoolUsage};
use super::{Devices, extended};
use crate::NodeId;
use crate::counts::Direction;
use bellows_model::{
    AllocatedDevice, Allocation, ClaimConsumer, LabelSelector, Milli, Node, NodeAccess, NodeSelector, NodeSelectorTerm,
    ObjectKey, Pod, Requirement, ResourceClaim, Snapshot, Str,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

/// The allocation of one claim.
#[derive(Debug)]
pub(crate) struct Holding {
    /// `None` for a claim that lasts only as long as its pod stays placed.
    key: Option<ObjectKey>,
    picks: Vec<Pick>,
    nodes: UsableOn,
}

/// One device of an allocation.
#[derive(Clone, Debug)]
pub(super) struct Pick {
    pub device: DeviceRef,
    /// `request` or `request/alternative`.
    pub request: Str,
    /// What it takes of each capacity, where the device allows multiple allocations.
    pub share: Option<Vec<Milli>>,
    pub admin_access: bool,
}

#[derive(Debug)]
enum UsableOn {
    Node(NodeId),
    /// The nodes that match all of these.
    Selected(Vec<NodeSelector>),
}

/// A claim with a key that is allocated now.
#[derive(Debug)]
pub(super) struct HeldClaim {
    pub holding: Arc<Holding>,
    /// The placed pods that use it, and one more if `is_kept`.
    pub users: u32,
    /// The snapshot has it allocated for something other than a bound pod, so no eviction frees it.
    pub is_kept: bool,
}

impl Holding {
    pub(super) fn new(key: Option<ObjectKey>, picks: Vec<Pick>, node: NodeId, pools: &[PoolUsage]) -> Self {
        let mut selectors = Vec::new();
        for device in picks.iter().map(|pick| pick.device.in_pools(pools)) {
            match device.nodes() {
                NodeAccess::All if !device.device().binds_to_node => {}
                NodeAccess::Selected(selector) if !device.device().binds_to_node => selectors.push(selector.clone()),
                _ => return Self { key, picks, nodes: UsableOn::Node(node) },
            }
        }
        Self { key, picks, nodes: UsableOn::Selected(selectors) }
    }

    /// A device that is no longer published takes nothing.
    fn of_snapshot(claim: &ResourceClaim, allocation: &Allocation, pools: &[PoolUsage], by_name: &PoolsByName) -> Self {
        let pick = |allocated: &AllocatedDevice| {
            let usage = *by_name.get(&(&allocated.driver, &allocated.pool))?;
            let device = DeviceRef { usage, position: pools[usage].pool.position_of(&allocated.device)? };
            let capacities = device.in_pools(pools).device().capacity.keys();
            let share = allocated.share.as_ref();
            let share = share.map(|taken| capacities.map(|name| taken.get(name).copied().unwrap_or(0)).collect());
            Some(Pick { device, request: allocated.request.clone(), share, admin_access: allocated.admin_access })
        };
        Self {
            key: Some(claim.key.clone()),
            picks: allocation.devices.iter().filter_map(pick).collect(),
            nodes: UsableOn::Selected(allocation.nodes.iter().cloned().collect()),
        }
    }

    pub(super) fn is_usable_on(&self, id: NodeId, node: &Node) -> bool {
        match &self.nodes {
            UsableOn::Node(own) => *own == id,
            UsableOn::Selected(selectors) => {
                selectors.iter().all(|selector| selector.matches(&node.name, &node.labels))
            }
        }
    }

    fn record(&self, pools: &mut [PoolUsage], direction: Direction) {
        for pick in self.picks.iter().filter(|pick| !pick.admin_access) {
            pools[pick.device.usage].record(pick.device.position, pick.share.as_deref(), direction);
        }
    }

    /// As the scheduler would write it in the claim's status. `node` is where its pod is placed.
    pub(super) fn allocation(&self, node: &Node, pools: &[PoolUsage]) -> Allocation {
        let allocated = |pick: &Pick| {
            let pool = &pools[pick.device.usage].pool;
            let device = pick.device.in_pools(pools).device();
            AllocatedDevice {
                request: pick.request.clone(),
                driver: pool.driver.clone(),
                pool: pool.name.clone(),
                device: device.name.clone(),
                admin_access: pick.admin_access,
                share: pick.share.as_ref().map(|share| device.capacity.keys().cloned().zip(share.clone()).collect()),
            }
        };
        let mut term = NodeSelectorTerm { labels: LabelSelector::default(), name: Vec::new() };
        match &self.nodes {
            UsableOn::Node(_) => term.name.push(Requirement::equals("metadata.name".into(), node.name.clone())),
            // Kubernetes allows a slice's selector one term.
            UsableOn::Selected(selectors) => {
                for other in selectors.iter().filter_map(|selector| selector.0.first()) {
                    term.labels.0.extend_from_slice(&other.labels.0);
                    term.name.extend_from_slice(&other.name);
                }
            }
        }
        let is_usable_anywhere = term.labels.0.is_empty() && term.name.is_empty();
        Allocation {
            devices: self.picks.iter().map(allocated).collect(),
            nodes: if is_usable_anywhere { None } else { Some(NodeSelector(vec![term])) },
        }
    }
}

/// By driver and pool name.
type PoolsByName<'a> = FxHashMap<(&'a Str, &'a Str), usize>;

impl Devices {
    /// Takes the devices of every claim that is allocated, whether or not a pod uses it.
    pub(super) fn hold_allocated_claims(&mut self, snapshot: &Snapshot) {
        if snapshot.resource_claims.is_empty() {
            return;
        }
        let bound_pods = snapshot.bound_pods.values().flat_map(|pods| pods.iter());
        let in_use: FxHashSet<ObjectKey> = bound_pods.flat_map(|pod| pod.device_claim_keys()).collect();
        let names = self.pools.iter().map(|usage| (&usage.pool.driver, &usage.pool.name));
        let by_name: PoolsByName = names.zip(0..).collect();
        for claim in snapshot.resource_claims.values() {
            let Some(allocation) = &claim.allocation else { continue };
            let holding = Arc::new(Holding::of_snapshot(claim, allocation, &self.pools, &by_name));
            // The controller manager drops the reservations of pods that have gone or finished.
            let outlasts_evictions = |consumer: &ClaimConsumer| match consumer {
                ClaimConsumer::Pod { name, .. } => snapshot.unbound_pods.contains_key(&claim.key.sibling(name)),
                ClaimConsumer::Other => true,
            };
            let is_kept = !in_use.contains(&claim.key) || claim.reserved_for.iter().any(outlasts_evictions);
            self.held.insert(claim.key.clone(), HeldClaim { holding, users: u32::from(is_kept), is_kept });
        }
        for held in self.held.values() {
            held.holding.record(&mut self.pools, Direction::Add);
        }
    }

    pub(super) fn holding_of(&self, need: &ClaimNeed) -> Option<&HeldClaim> {
        self.held.get(need.key.as_ref()?)
    }

    /// The allocations that the snapshot has for a bound pod.
    pub(super) fn holdings_of_bound(&self, pod: &Pod) -> Box<[Arc<Holding>]> {
        pod.device_claim_keys().filter_map(|key| Some(self.held.get(&key)?.holding.clone())).collect()
    }

    /// Counts a pod that comes or goes among the users of its claims. A claim is freed when its last user goes.
    pub(crate) fn account(&mut self, holdings: &[Arc<Holding>], direction: Direction) {
        for holding in holdings {
            let Some(key) = &holding.key else {
                holding.record(&mut self.pools, direction);
                continue;
            };
            let held = self.held.entry(key.clone()).or_insert_with(|| {
                holding.record(&mut self.pools, Direction::Add);
                HeldClaim { holding: holding.clone(), users: 0, is_kept: false }
            });
            held.users = direction.apply(held.users);
            if held.users == 0 {
                held.holding.record(&mut self.pools, Direction::Remove);
                self.held.remove(key);
            }
        }
    }

    /// Frees a claim that is kept for no one but this unbound pod, and returns it for [`Self::restore`].
    pub(super) fn release(&mut self, claim: &ResourceClaim, pod: &Pod) -> Option<Arc<Holding>> {
        let is_this_pod = |consumer: &ClaimConsumer| consumer.is_pod(pod);
        let held = self.held.get(&claim.key)?;
        if !held.is_kept || held.users > 1 || !claim.reserved_for.iter().all(is_this_pod) {
            return None;
        }
        let holding = held.holding.clone();
        self.account(std::slice::from_ref(&holding), Direction::Remove);
        Some(holding)
    }

    pub(crate) fn restore(&mut self, holding: Arc<Holding>) {
        holding.record(&mut self.pools, Direction::Add);
        if let Some(key) = holding.key.clone() {
            self.held.insert(key, HeldClaim { holding, users: 1, is_kept: true });
        }
    }
}

/// The claims of an unbound pod that exist, with one for its extended resources that its status does not name yet.
pub(crate) fn claims_of<'a>(snapshot: &'a Snapshot, pod: &Pod) -> Vec<&'a Arc<ResourceClaim>> {
    let named = pod.device_claim_keys().filter_map(|key| snapshot.resource_claims.get(&key));
    named.filter(|claim| !claim.is_for_extended_resources).chain(extended::claim_of(snapshot, pod)).collect()
}

//! What the simulation asks about devices, and what it lets its callers ask.

use super::extended::Counted;
use super::{DeviceNeeds, Holding, Purpose, claims_of};
use crate::changes::Undo;
use crate::{FilterFailure, NodeId, NodeSpec, PodId, PodOrigin, Simulation};
use bellows_model::{Allocation, Pod, Resources};
use std::sync::Arc;

impl Simulation {
    /// Says that the snapshot is of a running cluster. An object that it lacks then does not exist, where files may
    /// leave a whole kind out.
    pub fn set_live(&mut self, is_live: bool) {
        self.devices.is_live = is_live;
    }

    pub(crate) fn device_needs(&self, pod: PodId) -> Option<&Arc<DeviceNeeds>> {
        self.prepared[pod.index()].devices.as_ref().ok()?.as_ref()
    }

    /// Resolves the claims of a pod that has just been prepared.
    pub(crate) fn prepare_devices(&mut self, id: PodId, origin: PodOrigin) {
        let pod = &self.prepared[id.index()].pod;
        if !pod.shape.claims_devices && self.devices.classes_by_resource.is_empty() {
            return;
        }
        let needs = self.devices.needs_of(&self.snapshot, pod, origin);
        self.prepared[id.index()].devices = needs.map(|needs| needs.map(Arc::new));
        let Some(needs) = self.device_needs(id).cloned() else { return };
        self.serve_extended_resources(id);
        if let Some(error) = self.scheduler_error(id, &needs, origin) {
            self.prepared[id.index()].devices = Err(error);
        }
    }

    /// Runs the DynamicResources filter alone.
    pub fn check_devices(&mut self, pod: PodId, node: NodeId) -> Result<(), FilterFailure> {
        match &self.prepared[pod.index()].devices {
            Ok(None) => Ok(()),
            Ok(Some(needs)) => {
                match self.devices.search(needs, node, &self.nodes[node.index()].spec.node, Purpose::Checking) {
                    Ok(_) => Ok(()),
                    Err(failure) => Err(FilterFailure::Devices(failure)),
                }
            }
            Err(_) => Err(FilterFailure::Fault),
        }
    }

    /// Whether the node has too few devices for the pod, whatever becomes of other nodes and their pods.
    pub(crate) fn lacks_own_devices(&mut self, pod: PodId, node: NodeId) -> bool {
        self.devices.network_pools.is_empty()
            && self.device_needs(pod).is_some_and(|needs| needs.claims.iter().all(|need| need.key.is_none()))
            && self.check_devices(pod, node).is_err()
    }

    /// What a prepared pod's claims hold if it is placed on the node.
    pub(crate) fn allocate_devices(&mut self, pod: PodId, node: NodeId) -> Box<[Arc<Holding>]> {
        match &self.prepared[pod.index()].devices {
            Ok(Some(needs)) => self.devices.allocate(needs, node, &self.nodes[node.index()].spec.node),
            _ => Box::default(),
        }
    }

    /// The same for a pod that a node comes with. One that is not bound there, such as a DaemonSet's pod on a new node,
    /// gets fresh claims.
    pub(crate) fn devices_of_initial_pod(&mut self, pod: &Pod, id: NodeId) -> Box<[Arc<Holding>]> {
        let node = &self.nodes[id.index()].spec.node;
        if pod.node.as_ref() == Some(&node.name) {
            return self.devices.holdings_of_bound(pod);
        }
        if self.snapshot.device_classes.is_empty() {
            return Box::default();
        }
        // Like a moved pod's successor it does not exist yet, so its claims come from their templates.
        match self.devices.needs_of(&self.snapshot, pod, PodOrigin::Moved { releasing_disposable: false }) {
            Ok(Some(needs)) => self.devices.allocate(&needs, id, node),
            _ => Box::default(),
        }
    }

    pub fn has_allocated_device_claim(&self, pod: &Pod) -> bool {
        claims_of(&self.snapshot, pod).iter().any(|claim| self.devices.held.contains_key(&claim.key))
    }

    /// Frees the allocated claims of an unbound pod that no other pod uses, as the scheduler does once the pod fits no
    /// node with them.
    pub fn free_unused_device_claims(&mut self, pod: &Pod) {
        self.expand_pods();
        for claim in claims_of(&self.snapshot, pod) {
            if let Some(holding) = self.devices.release(claim, pod) {
                self.journal.push(Undo::ClaimFreed(holding));
            }
        }
    }

    pub fn needs_devices(&self, pod: PodId) -> bool {
        self.device_needs(pod).is_some()
    }

    /// Whether other pods name one of the pod's claims too. The first of them to be placed decides where the rest can go.
    pub fn shares_device_claim(&self, pod: PodId) -> bool {
        self.device_needs(pod).is_some_and(|needs| needs.has_shared_claim())
    }

    /// Whether the pod would be that first one, for some claim that has no allocation yet.
    pub fn would_allocate_shared_claim(&self, pod: PodId) -> bool {
        let mut claims = self.device_needs(pod).into_iter().flat_map(|needs| &needs.claims);
        claims.any(|need| need.is_shared && self.devices.holding_of(need).is_none())
    }

    /// The pod's requests, with the fewest devices that it takes of each class as `deviceclass.resource.kubernetes.io/CLASS`.
    /// It is for estimates of how many pods a node holds, against [`Self::free_amount`] or [`Self::device_resources`].
    pub fn size_of(&self, pod: PodId) -> Resources {
        let mut size = self.pod(pod).shape.requests.clone();
        if let Some(needs) = self.device_needs(pod) {
            size.add(&needs.fewest_devices());
        }
        size
    }

    /// What a node has free of one resource, counting its free devices where they serve that resource.
    pub fn free_amount(&mut self, id: NodeId, resource: &str) -> i64 {
        let node = &self.nodes[id.index()].spec.node;
        self.devices.count_of_resource(resource, id, node, Counted::Free).unwrap_or(self.free(id).get(resource))
    }

    /// The extended resources that a node's own future devices would serve, with how many devices each has.
    pub fn device_resources(&mut self, spec: &NodeSpec) -> Resources {
        let mut resources = Resources::default();
        if spec.future_devices.is_empty() && self.devices.network_pools.is_empty() {
            return resources;
        }
        let id = NodeId::at(self.nodes.len());
        self.devices.push_node(&spec.future_devices);
        for resource in self.devices.classes_by_resource.clone().keys() {
            resources
                .set(resource, self.devices.count_of_resource(resource, id, &spec.node, Counted::All).unwrap_or(0));
        }
        self.devices.pop_node();
        resources
    }

    /// The allocations of a placed pod: one for each of its claims in order, and then one for each extended resource
    /// that has a class. Empty if the pod was placed where its claims cannot be allocated.
    pub fn device_allocations(&self, pod: PodId) -> Vec<Allocation> {
        let Some(id) = self.node_of(pod) else { return Vec::new() };
        let placed = self.nodes[id.index()].pods.iter().filter(|placed| placed.simulated_id == Some(pod));
        let holdings = placed.flat_map(|placed| &placed.devices);
        holdings.map(|holding| holding.allocation(self.node(id), &self.devices.pools)).collect()
    }
}

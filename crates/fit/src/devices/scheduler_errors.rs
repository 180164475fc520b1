//! Finds the pods with which the scheduler has an error, such as a selector that fails on a device.

use super::{DeviceClaimKey, DeviceFailure, DeviceNeeds, Purpose};
use crate::{FilterFailure, NodeId, PodId, PodOrigin, PreFilterFailure, Simulation};
use bellows_model::{DeviceCount, UnschedulableReason};
use rustc_hash::FxHashMap;
use std::sync::Arc;

pub(super) type SchedulerErrors = FxHashMap<PodKind, Option<PreFilterFailure>>;

/// Equal for pods with which the scheduler has the same errors.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct PodKind {
    rules_address: usize,
    claims: Vec<DeviceClaimKey>,
    is_pending: bool,
}

impl Simulation {
    pub(super) fn scheduler_error(
        &mut self,
        id: PodId,
        needs: &DeviceNeeds,
        origin: PodOrigin,
    ) -> Option<PreFilterFailure> {
        let is_pending = !origin.is_moved();
        let rules_address = Arc::as_ptr(&self.prepared[id.index()].rules) as usize;
        let kind = PodKind { rules_address, claims: needs.keys(), is_pending };
        let error = match self.devices.scheduler_errors.get(&kind) {
            Some(known) => known.clone(),
            None => self.find_scheduler_error(id, needs, is_pending),
        };
        self.devices.scheduler_errors.insert(kind, error.clone());
        error
    }

    /// An error on one node fails the pod on all, so neither a new node nor a free one would help it.
    fn find_scheduler_error(&mut self, pod: PodId, needs: &DeviceNeeds, is_pending: bool) -> Option<PreFilterFailure> {
        if !self.may_have_error(needs) {
            return None;
        }
        for id in (0..self.nodes.len()).map(NodeId::at) {
            let node = self.node(id).clone();
            // The scheduler gets to devices only on a node that has passed its other filters.
            if !self.snapshot.nodes.contains_key(&node.name)
                || self.check_node_rules(pod, id).is_err()
                || (is_pending && self.fails_before_devices(pod, needs, id))
            {
                continue;
            }
            // It searches even on a node that one of the pod's allocated claims rules out.
            if let Err(failure) = self.devices.search_for_open_claims(needs, id, &node, Purpose::Checking)
                && failure.is_error()
            {
                let (_, cause) = self.devices.describe(needs, failure, "the node");
                let message = match failure {
                    DeviceFailure::Selector(fault) if !fault.is_scheduler_error => cause,
                    _ => format!("the scheduler fails the pod everywhere because of node {}: {cause}", node.name),
                };
                return Some(PreFilterFailure { code: UnschedulableReason::NoDevice, message });
            }
        }
        None
    }

    /// To the scheduler, too little of an extended resource that devices serve is a matter of devices.
    fn fails_before_devices(&mut self, pod: PodId, needs: &DeviceNeeds, id: NodeId) -> bool {
        let mut requests = self.pod(pod).shape.requests.clone();
        for resource in needs.claims.iter().filter_map(|need| need.extended_resource.as_ref()) {
            if self.node(id).allocatable.get(resource) == 0 {
                requests.set(resource, 0);
            }
        }
        let is_other = |failure: &FilterFailure| !failure.is_about_devices() && *failure != FilterFailure::Resources;
        !self.free(id).covers(&requests) || self.failures_besides_node_rules(pod, id).iter().any(is_other)
    }

    /// A cheap first test, which most pods fail.
    fn may_have_error(&mut self, needs: &DeviceNeeds) -> bool {
        let devices = &mut self.devices;
        for claim in needs.claims.iter().map(|need| &need.claim) {
            let mut alternatives = claim.spec.requests.iter().flat_map(|request| &request.alternatives);
            if alternatives.any(|alternative| alternative.count == DeviceCount::All) {
                return true;
            }
            for &criteria in claim.criteria.iter().flatten().flatten() {
                if devices.selection.has_fault(criteria, &devices.pools[..devices.published]) {
                    return true;
                }
            }
        }
        false
    }
}

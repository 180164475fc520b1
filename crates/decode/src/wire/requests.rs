//! Works out what a pod requests: by its spec, and as the scheduler counts it during an in-place resize.

use super::common::{condition, wire_structs};
use super::pod::{Container, PodWire, Status};
use super::scalars::{Amounts, Text};
use bellows_model::{ContainerRole, InPlaceResize, RequestSpec, ResourceList, fill_missing};

/// The Vertical Pod Autoscaler's admission webhook sets this on a pod whose requests it has chosen.
const VPA_ANNOTATION: &str = "vpaUpdates";

wire_structs! {
    pub(super) struct Requirements {
        requests: Amounts,
        limits: Amounts,
    }

    pub(super) struct ContainerStatus {
        name: Text,
        resources: Option<Requirements>,
        allocated_resources: Amounts,
    }

    pub(super) struct ClaimedResources { resources: Amounts }
}

impl PodWire {
    /// What the spec requests, whatever the kubelet has applied.
    pub fn spec_requests(&self) -> RequestSpec {
        let spec = &self.spec;
        let requests_of = |(role, container): (ContainerRole, &Container)| {
            let mut requests = container.resources.requests.0.clone();
            // The API server defaults a missing request to the limit.
            fill_missing(&mut requests, &container.resources.limits.0);
            (role, requests)
        };
        let claims = self.status.node_allocatable_resource_claim_statuses.iter();
        RequestSpec {
            containers: spec.containers_by_role().map(requests_of).collect(),
            container_names: Vec::new(),
            claimed: claims.flat_map(|claim| &claim.resources.0).cloned().collect(),
            pod_requests: spec.resources.requests.0.clone(),
            pod_limits: spec.resources.limits.0.clone(),
            overhead: spec.overhead.resources(),
        }
    }

    /// The same with the containers' names, by which a pod is compared with its controller's template.
    pub fn named_spec_requests(&self) -> RequestSpec {
        let container_names = self.spec.containers_by_role().map(|(_, container)| container.name.0.clone()).collect();
        RequestSpec { container_names, ..self.spec_requests() }
    }

    /// What the scheduler counts the pod as.
    pub fn effective_requests(&self) -> RequestSpec {
        let status = &self.status;
        let mut spec = self.spec_requests();
        for ((role, container), (_, requests)) in self.spec.containers_by_role().zip(&mut spec.containers) {
            // Until 1.31 the scheduler reads what is allocated even where the kubelet has applied nothing.
            if role != ContainerRole::Init
                && let Some(held) = status.container(&container.name)
                && (held.resources.is_some() || !status.resize.is_empty())
            {
                *requests = status.during_resize(requests, held.resources.as_ref(), &held.allocated_resources);
            }
        }
        if status.resources.is_some() {
            let held = status.during_resize(&spec.pod_requests, status.resources.as_ref(), &status.allocated_resources);
            // The status sums up every resource, and only those that the spec sets at pod level are read from it.
            for (name, amount) in &mut spec.pod_requests {
                *amount = held.iter().find(|(held_name, _)| held_name == name).map_or(0, |(_, amount)| *amount);
            }
        }
        spec
    }

    /// `None` where a replacement is expected to request what this pod does.
    pub fn in_place_resize(&self) -> Option<InPlaceResize> {
        let meta = &self.metadata;
        if self.spec.node_name.is_empty() {
            return None;
        }
        // The generation starts at 1, and rises when the spec changes and when the pod starts terminating.
        let unchanged_generation = if meta.deletion_timestamp.0.is_some() { 2 } else { 1 };
        let has_changed = meta.generation.0.is_some_and(|generation| generation > unchanged_generation);
        let was_resized = has_changed || self.status.is_resizing();
        // Before 1.33 a pod has no generation, and its containers report resources only where they can be resized.
        let may_be_resized = meta.generation.0.is_none() && self.status.reports_container_resources();
        // The Vertical Pod Autoscaler may give a replacement its recommendation, whatever the template says.
        let follows_template = was_resized && meta.annotation(VPA_ANNOTATION).is_none();
        (was_resized || may_be_resized).then(|| InPlaceResize { spec: self.named_spec_requests(), follows_template })
    }
}

impl Status {
    fn container(&self, name: &str) -> Option<&ContainerStatus> {
        self.container_statuses.iter().chain(self.init_container_statuses.iter()).find(|status| &*status.name == name)
    }

    fn reports_container_resources(&self) -> bool {
        self.container_statuses.iter().any(|held| held.resources.is_some() || !held.allocated_resources.0.is_empty())
    }

    fn is_resizing(&self) -> bool {
        let has_condition = |name: &str| condition(&self.conditions, name).is_some();
        !self.resize.is_empty() || has_condition("PodResizePending") || has_condition("PodResizeInProgress")
    }

    fn is_resize_infeasible(&self) -> bool {
        &*self.resize == "Infeasible"
            || condition(&self.conditions, "PodResizePending").is_some_and(|pending| &*pending.reason == "Infeasible")
    }

    /// The largest of what the spec asks for and what the kubelet has applied or allocated. A resize that is
    /// infeasible will never happen, so then the spec does not count.
    fn during_resize(&self, spec: &ResourceList, applied: Option<&Requirements>, allocated: &Amounts) -> ResourceList {
        let mut requests = if self.is_resize_infeasible() { ResourceList::new() } else { spec.clone() };
        if let Some(applied) = applied {
            raise_to(&mut requests, &applied.requests.0);
        }
        raise_to(&mut requests, &allocated.0);
        requests
    }
}

/// Raises each amount in `list` to at least that in `floor`, and adds those that it lacks.
fn raise_to(list: &mut ResourceList, floor: &ResourceList) {
    fill_missing(list, floor);
    for (name, amount) in list {
        for (floor_name, floor_amount) in floor {
            if floor_name == name {
                *amount = (*amount).max(*floor_amount);
            }
        }
    }
}

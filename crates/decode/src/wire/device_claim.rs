//! Decodes ResourceClaims, their templates, and a pod's references to both.

use super::common::{Meta, NodeSelectorWire, converts, wire_structs};
use super::device::{DeviceSelectorWire, expressions};
use super::scalars::{ByName, Flag, List, MilliAmount, Number, OrEmpty, Text};
use bellows_model::{
    AllocatedDevice, Allocation, AttributeRule, ClaimConsumer, DeviceAlternative, DeviceConstraint, DeviceCount,
    DeviceRequest, Effect, Object, PodDeviceClaim, ResourceClaim, ResourceClaimSpec, ResourceClaimTemplate, Toleration,
    keys,
};
use std::sync::Arc;

wire_structs! {
    pub(super) struct ResourceClaimWire { metadata: Meta, spec: OrEmpty<ClaimSpec>, status: OrEmpty<ClaimStatus> }
    pub(super) struct ClaimTemplateWire { metadata: Meta, spec: OrEmpty<TemplateSpec> }
    struct TemplateSpec { spec: OrEmpty<ClaimSpec> }

    struct ClaimSpec { devices: OrEmpty<Devices> }
    struct Devices { requests: List<Request>, constraints: List<Constraint> }
    struct Request { name: Text, exactly: Option<Alternative>, first_available: List<Alternative> }
    struct Constraint { requests: List<Text>, match_attribute: Text, distinct_attribute: Text }

    struct Alternative {
        name: Text,
        device_class_name: Text,
        selectors: List<DeviceSelectorWire>,
        allocation_mode: Text,
        count: Number<u32>,
        admin_access: Flag,
        tolerations: List<DeviceToleration>,
        capacity: OrEmpty<CapacityRequests>,
    }

    struct DeviceToleration { key: Text, operator: Text, value: Text, effect: Text }
    struct CapacityRequests { requests: ByName<MilliAmount> }

    struct ClaimStatus { allocation: Option<AllocationWire>, reserved_for: List<Consumer> }
    struct AllocationWire { devices: OrEmpty<Results>, node_selector: Option<NodeSelectorWire> }
    struct Results { results: List<AllocationResult> }
    struct Consumer { api_group: Text, resource: Text, name: Text, uid: Text }

    struct AllocationResult {
        request: Text,
        driver: Text,
        pool: Text,
        device: Text,
        admin_access: Flag,
        #[serde(rename = "shareID")]
        share_id: Text,
        consumed_capacity: ByName<MilliAmount>,
    }

    // An entry of a pod's `spec.resourceClaims` or `status.resourceClaimStatuses`, or its `extendedResourceClaimStatus`.
    pub(super) struct PodClaimWire { name: Text, resource_claim_name: Text, resource_claim_template_name: Text }
}

converts!(ResourceClaimWire, |claim, _| {
    let meta = &claim.metadata;
    let owner_pod = meta.controller().filter(|owner| &*owner.kind == "Pod");
    Some(Object::ResourceClaim(ResourceClaim {
        key: meta.key(),
        spec: Arc::new(claim.spec.spec()),
        allocation: claim.status.allocation.as_ref().map(AllocationWire::allocation),
        reserved_for: claim.status.reserved_for.iter().map(Consumer::consumer).collect(),
        owner_pod: owner_pod.map(|owner| owner.name.0.clone()),
        is_for_extended_resources: meta.annotation(keys::EXTENDED_RESOURCE_CLAIM).is_some(),
        deleting: meta.deletion_timestamp.0.is_some(),
    }))
});

converts!(ClaimTemplateWire, |template, _| {
    Some(Object::ResourceClaimTemplate(ResourceClaimTemplate {
        key: template.metadata.key(),
        spec: Arc::new(template.spec.spec.spec()),
    }))
});

impl ClaimSpec {
    /// The scheduler refuses a claim that has what it does not know, so such a part is noted and not skipped.
    fn spec(&self) -> ResourceClaimSpec {
        let mut spec = ResourceClaimSpec::default();
        for request in self.devices.requests.iter() {
            let wires: Vec<&Alternative> = request.exactly.iter().chain(request.first_available.iter()).collect();
            if wires.is_empty() {
                spec.unsupported =
                    Some("a request with neither exactly nor firstAvailable, as before resource.k8s.io/v1".into());
            }
            let mut alternatives = Vec::new();
            for wire in wires {
                match wire.alternative() {
                    Some(alternative) => alternatives.push(alternative),
                    None => spec.unsupported = Some(format!("the allocation mode {}", &*wire.allocation_mode).into()),
                }
            }
            spec.requests.push(DeviceRequest { name: request.name.0.clone(), alternatives });
        }
        for wire in self.devices.constraints.iter() {
            match wire.constraint() {
                Some(constraint) => spec.constraints.push(constraint),
                None => {
                    spec.unsupported = Some("a constraint with neither matchAttribute nor distinctAttribute".into())
                }
            }
        }
        spec
    }
}

impl Alternative {
    fn alternative(&self) -> Option<DeviceAlternative> {
        let count = match &*self.allocation_mode {
            // The API server takes a count of zero for an absent one.
            "" | "ExactCount" => DeviceCount::Exactly(self.count.0.unwrap_or(1).max(1)),
            "All" => DeviceCount::All,
            _ => return None,
        };
        Some(DeviceAlternative {
            name: self.name.0.clone(),
            class: self.device_class_name.0.clone(),
            selectors: expressions(&self.selectors),
            count,
            tolerations: self.tolerations.iter().filter_map(DeviceToleration::toleration).collect(),
            capacity: self.capacity.requests.convert(|amount| amount.or_zero()),
            admin_access: self.admin_access.0,
        })
    }
}

impl DeviceToleration {
    /// One with an unknown operator or effect tolerates no taint that keeps a device from being allocated.
    fn toleration(&self) -> Option<Toleration> {
        let value = match &*self.operator {
            "" | "Equal" => Some(self.value.0.clone()),
            "Exists" => None,
            _ => return None,
        };
        let effect = if self.effect.is_empty() { None } else { Some(Effect::named(&self.effect)?) };
        Some(Toleration { key: self.key.clone().non_empty(), value, effect })
    }
}

impl Constraint {
    fn constraint(&self) -> Option<DeviceConstraint> {
        let (attribute, rule) = match self.match_attribute.clone().non_empty() {
            Some(attribute) => (attribute, AttributeRule::Match),
            None => (self.distinct_attribute.clone().non_empty()?, AttributeRule::Distinct),
        };
        Some(DeviceConstraint { requests: self.requests.strings(), attribute, rule })
    }
}

impl AllocationWire {
    fn allocation(&self) -> Allocation {
        Allocation {
            devices: self.devices.results.iter().map(AllocationResult::device).collect(),
            nodes: self.node_selector.as_ref().map(NodeSelectorWire::selector),
        }
    }
}

impl AllocationResult {
    fn device(&self) -> AllocatedDevice {
        let is_share = !self.share_id.is_empty();
        AllocatedDevice {
            request: self.request.0.clone(),
            driver: self.driver.0.clone(),
            pool: self.pool.0.clone(),
            device: self.device.0.clone(),
            admin_access: self.admin_access.0,
            share: if is_share { Some(self.consumed_capacity.convert(|amount| amount.or_zero())) } else { None },
        }
    }
}

impl Consumer {
    fn consumer(&self) -> ClaimConsumer {
        if self.api_group.is_empty() && &*self.resource == "pods" {
            ClaimConsumer::Pod { name: self.name.0.clone(), uid: self.uid.0.clone() }
        } else {
            ClaimConsumer::Other
        }
    }
}

/// The claims of a pod, in the order of its spec, and then the one for its extended resources.
pub(super) fn pod_claims(
    in_spec: &[PodClaimWire],
    statuses: &[PodClaimWire],
    extended: &PodClaimWire,
) -> Box<[PodDeviceClaim]> {
    let mut claims = Vec::new();
    for entry in in_spec {
        if let Some(name) = entry.resource_claim_name.clone().non_empty() {
            claims.push(PodDeviceClaim::Named(name));
            continue;
        }
        let status = statuses.iter().find(|status| status.name.0 == entry.name.0);
        let generated = status.and_then(|status| status.resource_claim_name.clone().non_empty());
        // A status that names no claim says that the pod needs none for this entry.
        if status.is_none() || generated.is_some() {
            claims
                .push(PodDeviceClaim::Templated { template: entry.resource_claim_template_name.0.clone(), generated });
        }
    }
    claims.extend(extended.resource_claim_name.clone().non_empty().map(PodDeviceClaim::ExtendedResources));
    claims.into()
}

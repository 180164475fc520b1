//! Decodes ProvisioningRequests and CapacityBuffers, and the PodTemplates and ResourceQuotas that they depend on.

use super::common::{Meta, converts, wire_structs};
use super::pod::PodWire;
use super::scalars::{Amounts, Choice, Entries, List, Map, Number, OrEmpty, Text, Time};
use bellows_model::{
    BufferStatus, CPU, CapacityBuffer, ConsumedRequest, EPHEMERAL_STORAGE, MEMORY, Object, ObjectKey, ObjectVersion,
    Operator, PODS, PodShape, PodTemplate, ProvisioningRequest, RequestedPods, Requirement, ResourceList,
    ResourceQuota, Resources, ScalableRef, StatusCondition, Str,
};
use serde::de::{Error, IgnoredAny, MapAccess};
use std::sync::Arc;

wire_structs! {
    pub(super) struct PodTemplateWire { metadata: Meta, template: OrEmpty<PodWire> }

    pub(super) struct RequestWire { api_version: Text, metadata: Meta, spec: OrEmpty<RequestSpec>, status: OrEmpty<Status> }
    struct RequestSpec { provisioning_class_name: Text, pod_sets: List<PodSet>, parameters: OrEmpty<Parameters> }
    struct PodSet { pod_template_ref: OrEmpty<Reference>, count: Number<u32> }
    struct Parameters { no_retry: Text, processor_instance: Text }
    struct Reference { api_group: Text, kind: Text, name: Text }

    pub(super) struct BufferWire { api_version: Text, metadata: Meta, spec: OrEmpty<BufferSpec>, status: OrEmpty<Status> }
    struct BufferSpec {
        provisioning_strategy: Text,
        pod_template_ref: Option<Reference>,
        scalable_ref: Option<Reference>,
        replicas: Number<u32>,
        percentage: Number<u32>,
        limits: Amounts,
    }

    struct Status {
        conditions: List<FullCondition>,
        provisioning_strategy: Text,
        pod_template_ref: Option<Reference>,
        pod_template_generation: Number<i64>,
        replicas: Number<u32>,
    }

    struct FullCondition {
        r#type: Text,
        status: Text,
        reason: Text,
        message: Text,
        last_transition_time: Time,
        observed_generation: Number<i64>,
    }

    pub(super) struct QuotaWire { metadata: Meta, spec: OrEmpty<QuotaSpec>, status: OrEmpty<QuotaStatus> }
    struct QuotaSpec { hard: Map<QuotaAmounts>, scopes: List<Text>, scope_selector: OrEmpty<ScopeSelector> }
    struct QuotaStatus { used: Map<QuotaAmounts> }
    struct ScopeSelector { match_expressions: List<Scope> }
    struct Scope { scope_name: Text, operator: Choice<Operator>, values: List<Text> }
}

converts!(PodTemplateWire, |object, _| {
    let template = pod_template(object.metadata.key(), object.template.0);
    Some(Object::PodTemplate(Box::new(PodTemplate { generation: object.metadata.generation.0, ..template })))
});

/// `key` is that of the object which holds the template.
pub(super) fn pod_template(key: ObjectKey, mut template: PodWire) -> PodTemplate {
    // Affinity terms that name no namespace take the pod's.
    template.metadata.0.namespace = Text(key.namespace.clone());
    template.metadata.0.name = Text(key.name.clone());
    template.spec.0.node_name = Text::default();
    PodTemplate {
        key,
        generation: None,
        pod: template.pod(PodShape::default()),
        shape: Arc::new(template.shape()),
        requests: template.spec_requests(),
        runtime_class: template.spec.runtime_class_name.clone().non_empty(),
    }
}

/// What a pod's annotations say, under their present prefix or their older one.
pub(super) fn consumed_request(metadata: &Meta) -> Option<Box<ConsumedRequest>> {
    let name = metadata
        .annotation("autoscaling.x-k8s.io/consume-provisioning-request")
        .or(metadata.autoscaler_annotation("consume-provisioning-request"))?;
    let class = metadata
        .annotation("autoscaling.x-k8s.io/provisioning-class-name")
        .or(metadata.autoscaler_annotation("provisioning-class-name"));
    Some(Box::new(ConsumedRequest { name: name.into(), class: class.map(Str::from) }))
}

converts!(RequestWire, |request, _| {
    if request.metadata.deletion_timestamp.0.is_some() {
        return None;
    }
    let spec = &request.spec;
    let requested =
        |set: &PodSet| RequestedPods { template: set.pod_template_ref.name.0.clone(), count: set.count.0.unwrap_or(0) };
    Some(Object::ProvisioningRequest(Box::new(ProvisioningRequest {
        key: request.metadata.key(),
        version: version(&request.api_version, &request.metadata),
        created: request.metadata.creation_timestamp.0,
        class: spec.provisioning_class_name.0.clone(),
        pod_sets: spec.pod_sets.iter().map(requested).collect(),
        no_retry: spec.parameters.no_retry.is_true(),
        processor_instance: spec.parameters.processor_instance.0.clone(),
        conditions: request.status.conditions(),
    })))
});

converts!(BufferWire, |buffer, _| {
    if buffer.metadata.deletion_timestamp.0.is_some() {
        return None;
    }
    let (spec, status) = (&buffer.spec, &buffer.status);
    let name = |reference: &Reference| reference.name.0.clone();
    Some(Object::CapacityBuffer(Box::new(CapacityBuffer {
        key: buffer.metadata.key(),
        version: version(&buffer.api_version, &buffer.metadata),
        created: buffer.metadata.creation_timestamp.0,
        strategy: spec.provisioning_strategy.clone().non_empty(),
        template: spec.pod_template_ref.as_ref().map(name),
        scalable: spec.scalable_ref.as_ref().map(|reference| ScalableRef {
            api_group: reference.api_group.0.clone(),
            kind: reference.kind.0.clone(),
            name: name(reference),
        }),
        replicas: spec.replicas.0,
        percentage: spec.percentage.0,
        limits: spec.limits.0.clone(),
        status: BufferStatus {
            strategy: status.provisioning_strategy.clone().non_empty(),
            template: status.pod_template_ref.as_ref().map(name),
            template_generation: status.pod_template_generation.0,
            replicas: status.replicas.0,
        },
        conditions: status.conditions(),
    })))
});

fn version(api_version: &Text, metadata: &Meta) -> ObjectVersion {
    ObjectVersion {
        api_version: api_version.0.clone(),
        uid: metadata.uid.0.clone(),
        resource_version: metadata.resource_version.0.clone(),
        generation: metadata.generation.0,
    }
}

impl Status {
    fn conditions(&self) -> Vec<StatusCondition> {
        let convert = |condition: &FullCondition| StatusCondition {
            name: condition.r#type.0.clone(),
            status: condition.status.0.clone(),
            reason: condition.reason.0.clone(),
            message: condition.message.to_string(),
            last_transition_time: condition.last_transition_time.0,
            observed_generation: condition.observed_generation.0,
        };
        self.conditions.iter().map(convert).collect()
    }
}

/// The entries of a quota that are about pods and their requests, under the quota's own names.
#[derive(Debug, Default)]
struct QuotaAmounts(ResourceList);

/// The resource of a pod that a quota's entry limits.
fn limited_resource(entry: &str) -> Option<&str> {
    match entry {
        "count/pods" => Some(PODS),
        // That is the size of volume claims.
        "requests.storage" => None,
        CPU | MEMORY | EPHEMERAL_STORAGE | PODS => Some(entry),
        _ if entry.starts_with("hugepages-") || entry.ends_with(ResourceQuota::DEVICES_SUFFIX) => Some(entry),
        _ => entry.strip_prefix("requests."),
    }
}

impl Entries for QuotaAmounts {
    fn read<'de, A: MapAccess<'de>>(&mut self, key: Str, map: &mut A) -> Result<(), A::Error> {
        let Some(resource) = limited_resource(&key) else { return map.next_value::<IgnoredAny>().map(drop) };
        if let Some(text) = map.next_value::<Text>()?.non_empty() {
            let amount = Resources::parse_amount(resource, &text).map_err(A::Error::custom)?;
            self.0.push((key, amount));
        }
        Ok(())
    }
}

converts!(QuotaWire, |quota, _| {
    let (Map(QuotaAmounts(hard)), Map(QuotaAmounts(used))) = (&quota.spec.hard, &quota.status.used);
    let mut remaining = ResourceList::new();
    for (entry, limit) in hard {
        let in_use = used.iter().find(|(name, _)| name == entry).map_or(0, |(_, amount)| *amount);
        if let Some(resource) = limited_resource(entry) {
            remaining.push((resource.into(), limit.saturating_sub(in_use).max(0)));
        }
    }
    let mut scopes = Vec::new();
    for name in quota.spec.scopes.strings() {
        scopes.push(Requirement { key: name, operator: Operator::Exists, values: Vec::new() });
    }
    for scope in quota.spec.scope_selector.match_expressions.iter() {
        let operator = scope.operator.0.unwrap_or(Operator::Exists);
        scopes.push(Requirement { key: scope.scope_name.0.clone(), operator, values: scope.values.strings() });
    }
    Some(Object::ResourceQuota(ResourceQuota { key: quota.metadata.key(), remaining, scopes }))
});

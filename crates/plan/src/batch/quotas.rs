//! Cuts CapacityBuffers down to what ResourceQuotas leave, since room for pods that would not be admitted is of no use.

use bellows_model::text::some_of;
use bellows_model::{
    DeviceCount, Labels, Pod, PodDeviceClaim, Requirement, ResourceList, ResourceQuota, Resources, Snapshot, Str,
};
use std::fmt;

const MAX_QUOTAS_NAMED: usize = 3;
/// A quota counts a request for all devices as the most that a claim can hold.
const DEVICES_COUNTED_FOR_ALL: u32 = 32;

/// How many pods with these requests stay within `limits`. `None` if they request nothing that is limited.
pub(super) fn pods_within(limits: &ResourceList, requests: &Resources) -> Option<u64> {
    let requested = limits.iter().filter(|(resource, _)| requests.get(resource) > 0);
    requested.map(|(resource, limit)| u64::try_from(limit / requests.get(resource)).unwrap_or(0)).min()
}

/// Quotas allow a buffer fewer pods than it asks for.
#[derive(Debug)]
pub(super) struct QuotaCut {
    asked: u32,
    pub allowed: u32,
    quotas: Vec<Str>,
}

impl fmt::Display for QuotaCut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quotas = some_of(&self.quotas, MAX_QUOTAS_NAMED);
        write!(f, "ResourceQuota {quotas} leaves enough for {} of the {} that it asks for", self.allowed, self.asked)
    }
}

/// What is left of each quota after the buffers so far.
pub(super) struct Quotas(Vec<ResourceQuota>);

impl Quotas {
    pub fn new(snapshot: &Snapshot) -> Self {
        Self(snapshot.resource_quotas.values().map(|quota| ResourceQuota::clone(quota)).collect())
    }

    /// Counts as many of `asked` such pods against the quotas as they allow. `None` if that is all of them.
    pub fn take(&mut self, pod: &Pod, asked: u32, snapshot: &Snapshot) -> Option<QuotaCut> {
        let requests = &with_devices(pod, snapshot);
        let applies = |quota: &&mut ResourceQuota| {
            quota.key.namespace == pod.key.namespace && quota.scopes.iter().all(|scope| is_in_scope(pod, scope))
        };
        let quotas: Vec<&mut ResourceQuota> = self.0.iter_mut().filter(applies).collect();

        let mut cut = QuotaCut { asked, allowed: asked, quotas: Vec::new() };
        for quota in &quotas {
            if let Some(allowed) = pods_within(&quota.remaining, requests)
                && allowed < u64::from(asked)
            {
                cut.allowed = cut.allowed.min(allowed as u32);
                cut.quotas.push(quota.key.name.clone());
            }
        }
        for (resource, remaining) in quotas.into_iter().flat_map(|quota| &mut quota.remaining) {
            *remaining = remaining.saturating_sub(requests.get(resource).saturating_mul(cut.allowed.into()));
        }
        if cut.quotas.is_empty() { None } else { Some(cut) }
    }
}

/// The pod's requests, and the devices that its own claims count for. Of a request's alternatives, a quota counts the
/// largest in each class.
fn with_devices(pod: &Pod, snapshot: &Snapshot) -> Resources {
    let mut total = pod.shape.requests.clone();
    for claim in &pod.device_claims {
        let PodDeviceClaim::Templated { template, .. } = claim else { continue };
        let key = pod.key.sibling(template);
        let Some(template) = snapshot.resource_claim_templates.get(&key) else { continue };
        for request in &template.spec.requests {
            let mut largest = Resources::default();
            for alternative in &request.alternatives {
                let entry = format!("{}{}", alternative.class, ResourceQuota::DEVICES_SUFFIX);
                let count = match alternative.count {
                    DeviceCount::Exactly(count) => count,
                    DeviceCount::All => DEVICES_COUNTED_FOR_ALL,
                };
                largest.set(&entry, largest.get(&entry).max(count.into()));
            }
            total.add(&largest);
        }
    }
    total
}

/// As under upstream, a buffer's pods count as having no deadline.
fn is_in_scope(pod: &Pod, scope: &Requirement) -> bool {
    let shape = &pod.shape;
    let is_best_effort = shape.requests.cpu == 0 && shape.requests.memory == 0;
    match scope.key.as_str() {
        "NotTerminating" => true,
        "BestEffort" => is_best_effort,
        "NotBestEffort" => !is_best_effort,
        "PriorityClass" => {
            let class: Labels = shape.priority_class.iter().map(|name| (scope.key.clone(), name.clone())).collect();
            scope.matches(&class)
        }
        "CrossNamespacePodAffinity" => shape.affinity.iter().chain(&shape.anti_affinity).any(|term| {
            term.pods.namespace_selector.is_some() || term.pods.namespaces.iter().any(|name| *name != pod.key.namespace)
        }),
        _ => false,
    }
}

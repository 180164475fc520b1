//! Resolves a pod's ResourceClaims into what it needs of a node's devices.

use super::selection::{CriteriaId, Selection};
use super::{Devices, extended};
use crate::{PodOrigin, PreFilterFailure};
use bellows_model::{
    DeviceAlternative, DeviceCount, Kind, ObjectKey, Pod, PodDeviceClaim, ResourceClaim, ResourceClaimSpec, Resources,
    Snapshot, Str, UnschedulableReason,
};
use std::sync::Arc;

/// The most devices that one claim may be allocated.
pub(super) const MAX_DEVICES_PER_CLAIM: u32 = 32;

/// The most requests that a pod's claims may have together, which bounds the depth of the search.
const MAX_REQUESTS_PER_POD: usize = 64;

/// A claim's spec, with its classes looked up and its selectors compiled.
#[derive(Debug)]
pub(super) struct CompiledClaim {
    pub spec: Arc<ResourceClaimSpec>,
    /// By request, and then by alternative. The error says why the claim cannot be allocated on any node.
    pub criteria: Result<Vec<Vec<CriteriaId>>, String>,
}

impl CompiledClaim {
    pub fn new(spec: Arc<ResourceClaimSpec>, selection: &mut Selection) -> Self {
        Self { criteria: compile(&spec, selection), spec }
    }
}

fn compile(spec: &ResourceClaimSpec, selection: &mut Selection) -> Result<Vec<Vec<CriteriaId>>, String> {
    if let Some(what) = &spec.unsupported {
        return Err(format!("a resource claim has {what}, which Bellows does not know"));
    }
    let mut criteria = Vec::new();
    let mut fewest_devices: u32 = 0;
    for request in &spec.requests {
        let of_alternatives = request.alternatives.iter().map(|alternative| selection.criteria_of(alternative));
        criteria.push(of_alternatives.collect::<Result<_, _>>()?);
        let fewest = request.alternatives.iter().map(fewest_for).min().unwrap_or(0);
        fewest_devices = fewest_devices.saturating_add(fewest);
    }
    if fewest_devices > MAX_DEVICES_PER_CLAIM {
        return Err(format!(
            "a resource claim asks for {fewest_devices} devices, and Kubernetes allows {MAX_DEVICES_PER_CLAIM}"
        ));
    }
    Ok(criteria)
}

fn fewest_for(alternative: &DeviceAlternative) -> u32 {
    match alternative.count {
        DeviceCount::Exactly(count) => count,
        DeviceCount::All => 1,
    }
}

#[derive(Debug)]
pub(crate) struct DeviceNeeds {
    pub(super) claims: Vec<ClaimNeed>,
    /// Kubernetes 1.34 allocates from a pool that is still being published, and later versions do not. Either guess can
    /// be wrong, so a pending pod is expected to get such a device, and no pod is evicted in the hope of one.
    pub(super) uses_incomplete_pools: bool,
}

#[derive(Debug)]
pub(super) struct ClaimNeed {
    pub claim: Arc<CompiledClaim>,
    /// `None` for a claim that is the pod's own and has no allocation.
    pub key: Option<ObjectKey>,
    /// Other pods name it too.
    pub is_shared: bool,
    /// Set if it stands for the pod's request of this extended resource. A node that has that allocatable needs no claim.
    pub extended_resource: Option<Str>,
}

/// What decides the nodes that a claim allows.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum DeviceClaimKey {
    /// Equal specs share one [`CompiledClaim`], so its address stands for the spec.
    Unallocated {
        address: usize,
    },
    Unique(ObjectKey),
}

impl DeviceNeeds {
    pub fn has_shared_claim(&self) -> bool {
        self.claims.iter().any(|need| need.is_shared)
    }

    pub fn keys(&self) -> Vec<DeviceClaimKey> {
        let key_of = |need: &ClaimNeed| match &need.key {
            Some(key) => DeviceClaimKey::Unique(key.clone()),
            None => DeviceClaimKey::Unallocated { address: Arc::as_ptr(&need.claim) as usize },
        };
        self.claims.iter().map(key_of).collect()
    }

    /// The fewest devices that the pod's own claims take of each class, as amounts of the classes' extended resources.
    pub fn fewest_devices(&self) -> Resources {
        let mut devices = Resources::default();
        let own = self.claims.iter().filter(|need| !need.is_shared && need.extended_resource.is_none());
        for request in own.flat_map(|need| &need.claim.spec.requests) {
            let Some(first) = request.alternatives.first() else { continue };
            if request.alternatives.iter().all(|other| other.class == first.class && !other.admin_access) {
                let resource = extended::resource_of_class(&first.class);
                let fewest = request.alternatives.iter().map(fewest_for).min().unwrap_or(0);
                devices.set(&resource, devices.get(&resource) + i64::from(fewest));
            }
        }
        devices
    }
}

impl Devices {
    /// `None` for a pod that needs no device.
    pub(super) fn needs_of(
        &mut self,
        snapshot: &Snapshot,
        pod: &Pod,
        origin: PodOrigin,
    ) -> Result<Option<DeviceNeeds>, PreFilterFailure> {
        if let Some(why) = why_device_claims_are_unknown(snapshot, pod) {
            return Err(PreFilterFailure { code: UnschedulableReason::DynamicResources, message: format!("it {why}") });
        }
        let is_moved = origin.is_moved();
        let mut claims = Vec::new();
        for reference in &pod.device_claims {
            match reference {
                PodDeviceClaim::Named(name) => claims.push(self.named_claim(snapshot, pod, name)?),
                PodDeviceClaim::Templated { template, generated } => {
                    let generated =
                        generated.as_ref().and_then(|name| snapshot.resource_claims.get(&pod.key.sibling(name)));
                    claims.push(self.templated_claim(snapshot, pod, template, generated, is_moved)?);
                }
                PodDeviceClaim::ExtendedResources(_) => {}
            }
        }
        // A pod may name one claim twice, and it is allocated once.
        let mut named = Vec::new();
        claims.retain(|need| {
            let is_repeated = need.key.is_some() && named.contains(&need.key);
            named.push(need.key.clone());
            !is_repeated
        });
        match extended::claim_of(snapshot, pod) {
            Some(claim) if !is_moved && self.held.contains_key(&claim.key) => claims.push(self.need_of_existing(claim)),
            _ => claims.extend(self.needs_for_extended_resources(pod)),
        }

        if claims.iter().map(|need| need.claim.spec.requests.len()).sum::<usize>() > MAX_REQUESTS_PER_POD {
            let message = format!(
                "its resource claims have more than {MAX_REQUESTS_PER_POD} requests, which is all that Bellows searches"
            );
            return Err(PreFilterFailure { code: UnschedulableReason::NoDevice, message });
        }
        // The spec does not matter for a claim that is allocated already, nor on a node that has the extended resource.
        for need in claims.iter().filter(|need| self.holding_of(need).is_none() && need.extended_resource.is_none()) {
            if let Err(message) = &need.claim.criteria {
                return Err(PreFilterFailure { code: UnschedulableReason::NoDevice, message: message.clone() });
            }
        }
        Ok(if claims.is_empty() { None } else { Some(DeviceNeeds { claims, uses_incomplete_pools: !is_moved }) })
    }

    fn named_claim(&mut self, snapshot: &Snapshot, pod: &Pod, name: &Str) -> Result<ClaimNeed, PreFilterFailure> {
        let key = pod.key.sibling(name);
        let claim = match snapshot.resource_claims.get(&key) {
            Some(claim) if claim.deleting => return Err(missing(format!("resource claim {key} is being deleted"))),
            Some(claim) => claim,
            None => return Err(missing(format!("resource claim {key} does not exist"))),
        };
        let is_shared = !self.is_only_user(snapshot, pod, &key);
        if !is_shared && !self.held.contains_key(&key) {
            return Ok(self.need_of_new(&claim.spec));
        }
        Ok(ClaimNeed { is_shared, ..self.need_of_existing(claim) })
    }

    /// A pod that exists has its own claim. Any other, such as the successor of a moved pod, gets one from the template.
    fn templated_claim(
        &mut self,
        snapshot: &Snapshot,
        pod: &Pod,
        template: &Str,
        generated: Option<&Arc<ResourceClaim>>,
        is_moved: bool,
    ) -> Result<ClaimNeed, PreFilterFailure> {
        if !is_moved && let Some(claim) = generated {
            if claim.deleting {
                return Err(missing(format!("resource claim {} is being deleted", claim.key)));
            }
            let is_allocated = self.held.contains_key(&claim.key);
            return Ok(if is_allocated { self.need_of_existing(claim) } else { self.need_of_new(&claim.spec) });
        }
        let key = pod.key.sibling(template);
        if let Some(template) = snapshot.resource_claim_templates.get(&key) {
            return Ok(self.need_of_new(&template.spec));
        }
        // Upstream's role may not read templates, and files may leave them out.
        let is_unreadable = snapshot.is_unavailable(Kind::ResourceClaimTemplate);
        let are_templates_known = !is_unreadable && (self.is_live || !snapshot.resource_claim_templates.is_empty());
        match generated {
            Some(claim) if !are_templates_known => Ok(self.need_of_new(&claim.spec)),
            _ if is_unreadable => Err(missing(format!("resource claim template {key} cannot be read"))),
            _ => Err(missing(format!("resource claim template {key} does not exist"))),
        }
    }

    fn need_of_existing(&mut self, claim: &ResourceClaim) -> ClaimNeed {
        ClaimNeed { key: Some(claim.key.clone()), ..self.need_of_new(&claim.spec) }
    }

    pub(super) fn need_of_new(&mut self, spec: &Arc<ResourceClaimSpec>) -> ClaimNeed {
        let compiled = self.compiled.entry(spec.clone());
        let claim = compiled.or_insert_with(|| Arc::new(CompiledClaim::new(spec.clone(), &mut self.selection)));
        ClaimNeed { claim: claim.clone(), key: None, is_shared: false, extended_resource: None }
    }

    /// Whether this is the one pod of the snapshot that names the claim.
    fn is_only_user(&mut self, snapshot: &Snapshot, pod: &Pod, claim: &ObjectKey) -> bool {
        let users = self.named_by.get_or_insert_with(|| {
            let mut users = super::NamedBy::default();
            for pod in snapshot.pods() {
                for name in pod.named_device_claims() {
                    users.entry(pod.key.sibling(name)).or_default().push(pod.key.name.clone());
                }
            }
            users
        });
        users.get(claim).is_some_and(|names| names.iter().all(|name| *name == pod.key.name))
    }
}

/// Says why, if the pod has resource claims that cannot be simulated. The text follows the pod's name.
pub fn why_device_claims_are_unknown(snapshot: &Snapshot, pod: &Pod) -> Option<String> {
    if !pod.shape.claims_devices {
        return None;
    }
    match snapshot.unavailable_device_kind() {
        Some(kind) => Some(format!("has resource claims, and Bellows does not watch {}", kind.api().plural)),
        None if pod.device_claims.is_empty() => Some("has resource claims, which this snapshot does not hold".into()),
        None => None,
    }
}

fn missing(message: String) -> PreFilterFailure {
    PreFilterFailure { code: UnschedulableReason::ClaimMissing, message }
}

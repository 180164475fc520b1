//! Makes the simulated pods of ProvisioningRequests and CapacityBuffers, and bounds their number.

use bellows_fit::PodOrigin;
use bellows_model::{
    EvictionSettings, Kind, ObjectKey, Owner, Phase, Pod, PodRole, PodShape, PodTemplate, SimulatedOwner, Snapshot,
    Str, Timestamp,
};
use std::sync::Arc;

/// The most pods of one request or buffer. Anyone who may create such an object chooses the number, and each pod
/// takes memory and time in every round.
pub(super) const MAX_PODS_PER_OBJECT: u32 = 20_000;
/// The most pods of all requests together, and likewise of all buffers.
const MAX_PODS_PER_ROUND: u32 = 100_000;

/// Like a pod that replaces an evicted one, a simulated pod has yet to be created, and so have its own claims.
pub(crate) const SIMULATED_ORIGIN: PodOrigin = PodOrigin::Moved { releasing_disposable: false };

/// A number of like simulated pods.
#[derive(Clone, Debug)]
pub(crate) struct PodRun {
    /// What each is a copy of, but for its name.
    pub pod: Arc<Pod>,
    pub count: u32,
}

impl PodRun {
    /// `like` is a real pod, or a template's. Its state is not copied, and `created` takes the place of its age.
    pub(super) fn new(owner: &SimulatedOwner, created: Option<Timestamp>, like: &Pod, count: u32) -> Self {
        let shape = PodShape {
            owner: Some(Owner { kind: owner.kind.api().kind.into(), name: owner.key.name.clone() }),
            role: PodRole::Workload,
            resize: None,
            eviction: EvictionSettings::default(),
            consumes: None,
            pod_group: None,
            ..PodShape::clone(&like.shape)
        };
        let pod = Pod {
            key: owner.pod_key(0),
            created,
            labels: like.labels.clone(),
            shape: Arc::new(shape),
            claims: like.claims.clone(),
            device_claims: like.device_claims.clone(),
            phase: Phase::Pending,
            ..Pod::default()
        };
        Self { pod: Arc::new(pod), count }
    }
}

/// Finds a PodTemplate in an object's namespace. The error is a clause in which "it" is that object.
pub(super) fn find_template<'a>(snapshot: &'a Snapshot, of: &ObjectKey, name: &Str) -> Result<&'a PodTemplate, String> {
    if snapshot.is_unavailable(Kind::PodTemplate) {
        return Err("Bellows may not read PodTemplates".into());
    }
    match snapshot.pod_templates.get(&of.sibling(name)) {
        None => Err(format!("its PodTemplate {name} does not exist")),
        Some(template) if template.requests.containers.is_empty() => {
            Err(format!("its PodTemplate {name} has no containers"))
        }
        Some(template) => Ok(template),
    }
}

/// The pod that a template becomes, as far as built-in admission goes. What webhooks would add is not known.
pub(super) fn admitted_pod(template: &PodTemplate, snapshot: &Snapshot) -> Pod {
    let runtime_class = template.runtime_class.as_ref();
    let requests = snapshot.admitted_requests(&template.key.namespace, &template.requests, runtime_class);
    let mut shape = PodShape::clone(&template.shape);
    shape.set_requests(&requests);
    Pod { shape: Arc::new(shape), ..template.pod.clone() }
}

/// How many more pods a round may simulate.
pub(crate) struct PodAllowance(u32);

impl Default for PodAllowance {
    fn default() -> Self {
        Self(MAX_PODS_PER_ROUND)
    }
}

impl PodAllowance {
    /// Takes nothing if there is too little left, so that a smaller object may still have its turn.
    pub fn take(&mut self, pods: u32) -> Result<(), String> {
        let Some(left) = self.0.checked_sub(pods) else {
            return Err(format!("other objects take up the {MAX_PODS_PER_ROUND} pods that one round simulates"));
        };
        self.0 = left;
        Ok(())
    }
}

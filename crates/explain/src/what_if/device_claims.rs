//! What the resource claim controller does as pods come and go.

use super::SimulatedCluster;
use bellows_model::{Object, ObjectKey, Pod, PodDeviceClaim, ResourceClaim, Str};

impl SimulatedCluster {
    /// The claims of a new pod that is made like `pod`. It gets one of its own for each template.
    pub(super) fn generate_device_claims(&mut self, pod: &Pod) -> Box<[PodDeviceClaim]> {
        let mut claims = Vec::new();
        for (index, claim) in pod.device_claims.iter().enumerate() {
            match claim {
                PodDeviceClaim::Named(_) => claims.push(claim.clone()),
                // The scheduler makes it once it has chosen a node.
                PodDeviceClaim::ExtendedResources(_) => {}
                PodDeviceClaim::Templated { template, generated } => {
                    // Where the snapshot lacks the template, an earlier pod's claim has the same spec.
                    let snapshot = self.store.snapshot();
                    let earlier =
                        generated.as_ref().and_then(|name| snapshot.resource_claims.get(&pod.key.sibling(name)));
                    let of_template =
                        snapshot.resource_claim_templates.get(&pod.key.sibling(template)).map(|found| &found.spec);
                    let mut generated = None;
                    if let Some(spec) = of_template.or(earlier.map(|earlier| &earlier.spec)).cloned() {
                        let name = Str::from(format!("{}-new-claim-{index}", pod.key.name));
                        let owner_pod = Some(pod.key.name.clone());
                        let claim =
                            ResourceClaim { key: pod.key.sibling(&name), spec, owner_pod, ..ResourceClaim::default() };
                        self.store.apply(Object::ResourceClaim(claim));
                        generated = Some(name);
                    }
                    claims.push(PodDeviceClaim::Templated { template: template.clone(), generated });
                }
            }
        }
        claims.into()
    }

    /// Frees the claims of which a deleted pod was the last user. Its own claims stay as objects, for their specs.
    pub(super) fn release_device_claims(&mut self, pod: &Pod) {
        for key in pod.device_claim_keys() {
            let Some(claim) = self.store.snapshot().resource_claims.get(&key) else { continue };
            self.store.apply(Object::ResourceClaim(claim.without_user(pod)));
        }
    }

    /// For a pod that is put straight on a node, as a DaemonSet's is.
    pub(super) fn warn_of_unallocated_claims(&mut self, workload: &ObjectKey, pod: &Pod) {
        if !pod.device_claims.is_empty() {
            self.warnings.insert(format!("the devices that {workload} claims on existing nodes are not counted"));
        }
    }
}

/// Whether both name the same claims and templates.
pub(super) fn has_same_device_claims(running: &Pod, desired: &Pod) -> bool {
    running.device_claims_in_spec().eq(desired.device_claims_in_spec())
}

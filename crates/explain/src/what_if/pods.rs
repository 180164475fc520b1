//! Creates and deletes single pods, together with the claims that belong to them.

use super::SimulatedCluster;
use super::manifests::decode_manifest;
use bellows_decode::files::Manifest;
use bellows_model::{ClaimSpec, Kind, Object, ObjectKey, PersistentVolumeClaim, Phase, Pod, PodRole, Str, StrandedPod};
use serde_json::json;
use std::sync::Arc;

/// Stands for a pod's name in the name of its claim.
pub(super) const POD_NAME: &str = "${pod}";

/// A claim that a controller gives to each of its pods.
pub(super) struct ClaimTemplate {
    /// It may contain [`POD_NAME`].
    name: String,
    /// `None` for a claim that the controller does not create.
    spec: Option<Arc<ClaimSpec>>,
}

impl ClaimTemplate {
    pub(super) fn new(name: String, spec: &Manifest) -> Result<Self, String> {
        if spec.is_null() {
            return Ok(Self { name, spec: None });
        }
        match decode_manifest(Kind::PersistentVolumeClaim, &json!({"metadata": {"name": name}, "spec": spec}))? {
            Some(Object::Claim(claim)) => Ok(Self { name, spec: Some(claim.spec) }),
            _ => Err("it is not a claim".into()),
        }
    }
}

impl SimulatedCluster {
    pub(super) fn create_pod(&mut self, mut pod: Pod, claim_templates: &[ClaimTemplate]) {
        let mut claim_names = pod.claims.to_vec();
        for template in claim_templates {
            let key = ObjectKey::new(pod.key.namespace.clone(), template.name.replace(POD_NAME, &pod.key.name));
            claim_names.push(key.name.clone());
            if let Some(spec) = template.spec.clone() {
                self.add_claim(PersistentVolumeClaim { key, spec, ..Default::default() });
            }
        }
        pod.claims = claim_names.into();
        if pod.node.is_some() {
            self.warn_of_unallocated_claims(&pod.workload(), &pod);
            self.store.apply(Object::Pod(pod));
        } else {
            self.add_pending_pod(pod);
        }
    }

    /// Adds the pod as the scheduler leaves one that fits no node. It has no creation time, so that
    /// `--new-pod-scale-up-delay` does not apply to it.
    fn add_pending_pod(&mut self, pod: Pod) {
        let uid = Str::from(format!("what-if {}", pod.key));
        for (key, template) in pod.claim_keys() {
            // Only a generic ephemeral volume has a template.
            let Some(template) = template else { continue };
            let owner_uid = Some(uid.clone());
            self.add_claim(PersistentVolumeClaim { key, spec: template.clone(), owner_uid, ..Default::default() });
        }
        let device_claims = self.generate_device_claims(&pod);
        self.store.apply(Object::Pod(Pod {
            uid,
            device_claims,
            created: None,
            node: None,
            nominated_node: None,
            phase: Phase::Pending,
            ready: false,
            marked_unschedulable: true,
            ..pod
        }));
    }

    /// Its generic ephemeral volumes and their claims are deleted with it.
    pub(super) fn delete_pod(&mut self, pod: &Pod) {
        self.store.remove(Kind::Pod, &pod.key);
        self.release_device_claims(pod);
        for (key, template) in pod.claim_keys() {
            if template.is_none() {
                continue;
            }
            if let Some(volume) = self.store.snapshot().claims.get(&key).and_then(|claim| claim.volume.clone()) {
                self.store.remove(Kind::PersistentVolume, &ObjectKey::global(volume));
            }
            self.store.remove(Kind::PersistentVolumeClaim, &key);
        }
    }

    /// Deletes a preempted pod or one of a lost node, and adds the pending pod that its controller would create.
    pub(super) fn delete_and_recreate_pod(&mut self, pod: &Pod) {
        self.delete_pod(pod);
        if pod.shape.role != PodRole::Workload || pod.deletion.is_some() {
            return;
        }
        if pod.shape.owner.is_some() {
            let replacement = self.store.snapshot().replacement_of(&Arc::new(pod.clone()));
            self.add_pending_pod(Pod::clone(&replacement));
        } else {
            let message = "it has no controller, so nothing recreates it".into();
            self.report.stranded_pods.push(StrandedPod { pod: pod.key.clone(), message });
        }
    }
}

//! Creates and deletes single pods, together with the claims that belong to them.

use super::SimulatedCluster;
use bellows_model::{Kind, Object, ObjectKey, PersistentVolumeClaim, Phase, Pod, PodRole, Str, StrandedPod};
use std::sync::Arc;

impl SimulatedCluster {
    /// `claim_templates` are a StatefulSet's, from which each pod gets claims of its own.
    pub(super) fn create_pod(&mut self, mut pod: Pod, claim_templates: &[PersistentVolumeClaim]) {
        let mut claim_names = pod.claims.to_vec();
        for template in claim_templates {
            let key = ObjectKey::new(pod.key.namespace.clone(), format!("{}-{}", template.key.name, pod.key.name));
            claim_names.push(key.name.clone());
            self.add_claim(PersistentVolumeClaim { key, ..template.clone() });
        }
        pod.claims = claim_names.into();
        if pod.node.is_some() {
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
        self.store.apply(Object::Pod(Pod {
            uid,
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

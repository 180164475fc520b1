//! New claims, and what the persistent volume controller would do with them before any pod is scheduled.

use super::SimulatedCluster;
use bellows_model::{
    ClaimRef, ClaimSpec, DiskId, Object, PersistentVolume, PersistentVolumeClaim, StorageClass, VolumePhase,
};
use std::sync::Arc;

impl SimulatedCluster {
    /// As the DefaultStorageClass admission plugin does.
    pub(super) fn fill_default_class(&self, spec: &mut ClaimSpec) {
        if spec.class.is_none() {
            spec.class = self.store.snapshot().default_storage_class().map(|class| class.name.clone());
        }
    }

    /// A claim that exists already is left as it is, with its volume.
    pub(super) fn add_claim(&mut self, mut claim: PersistentVolumeClaim) {
        if self.store.snapshot().claims.contains_key(&claim.key) {
            return;
        }
        self.fill_default_class(Arc::make_mut(&mut claim.spec));
        if let Some(mut volume) = self.volume_to_bind_now(&claim) {
            claim.volume = Some(volume.name.clone());
            claim.bind_completed = true;
            volume.claim = Some(ClaimRef { key: claim.key.clone(), uid: claim.uid.clone() });
            volume.phase = VolumePhase::Bound;
            self.store.apply(Object::Volume(volume));
        }
        self.store.apply(Object::Claim(claim));
    }

    /// The volume that the claim names, or else, unless its class waits for the first consumer, the smallest
    /// available volume that matches it or a newly provisioned one.
    fn volume_to_bind_now(&mut self, claim: &PersistentVolumeClaim) -> Option<PersistentVolume> {
        let snapshot = self.store.snapshot();
        if let Some(name) = &claim.volume {
            let named = snapshot.volumes.get(name)?;
            return is_available_to(named, claim).then(|| PersistentVolume::clone(named));
        }
        let class_name = claim.spec.class.clone().unwrap_or_default();
        let class = snapshot.storage_classes.get(&class_name);
        if class.is_some_and(|class| class.waits_for_consumer) {
            return None;
        }
        let candidates = snapshot.volumes.values().filter(|volume| {
            is_available_to(volume, claim) && volume.class == class_name && satisfies(volume, &claim.spec)
        });
        if let Some(smallest) = candidates.min_by_key(|volume| volume.size) {
            return Some(PersistentVolume::clone(smallest));
        }
        let class = class?;
        if class.is_static() {
            return None;
        }
        let warning =
            format!("class {class_name} binds at once, so its provisioner may pick other zones than this plan");
        self.warnings.insert(warning);
        Some(provision(claim, class))
    }
}

fn is_available_to(volume: &PersistentVolume, claim: &PersistentVolumeClaim) -> bool {
    volume.claim.as_ref().is_none_or(|claim_ref| claim_ref.key == claim.key)
}

fn satisfies(volume: &PersistentVolume, spec: &ClaimSpec) -> bool {
    volume.size >= spec.size
        && volume.volume_mode == spec.volume_mode
        && spec.access_modes.iter().all(|mode| volume.access_modes.contains(mode))
        && spec.selector.as_ref().is_none_or(|selector| selector.matches(&volume.labels))
}

/// The provisioner's choice of zone is unknown, so the volume is accessible from every zone that the class allows.
fn provision(claim: &PersistentVolumeClaim, class: &StorageClass) -> PersistentVolume {
    let name = format!("new-{}-{}", claim.key.namespace, claim.key.name);
    PersistentVolume {
        disk: Some(DiskId { driver: class.driver(), handle: name.as_str().into() }),
        name: name.into(),
        class: class.name.clone(),
        size: claim.spec.size,
        access_modes: claim.spec.access_modes.clone(),
        affinity: class.allowed_topologies.clone().map(Arc::new),
        ..PersistentVolume::default()
    }
}

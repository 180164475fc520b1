//! New claims, and what the volume controller would do with them before any pod is scheduled.

use super::Draft;
use bellows_model::{ClaimRef, ClaimSpec, DiskId, Object, PersistentVolume, PersistentVolumeClaim, VolumePhase};
use std::sync::Arc;

impl Draft {
    pub(super) fn fill_class(&self, spec: &mut ClaimSpec) {
        let default = || self.store.snapshot().storage_classes.values().find(|class| class.is_default);
        spec.class = spec.class.take().or_else(|| Some(default()?.name.clone()));
    }

    /// One that exists is left as it is, with its volume.
    pub(super) fn add_claim(&mut self, mut claim: PersistentVolumeClaim) {
        if self.store.snapshot().claims.contains_key(&claim.key) {
            return;
        }
        self.fill_class(Arc::make_mut(&mut claim.spec));
        if let Some(volume) = self.immediate_volume(&claim) {
            (claim.volume, claim.bind_completed) = (Some(volume.name.clone()), true);
            let holder = ClaimRef { key: claim.key.clone(), uid: claim.uid.clone() };
            self.store.apply(Object::Volume(PersistentVolume {
                claim: Some(holder),
                phase: VolumePhase::Bound,
                ..volume
            }));
        }
        self.store.apply(Object::Claim(claim));
    }

    /// The volume that a claim gets at once, unless its class waits for a pod.
    fn immediate_volume(&mut self, claim: &PersistentVolumeClaim) -> Option<PersistentVolume> {
        let (snapshot, spec) = (self.store.snapshot(), &claim.spec);
        let is_free = |volume: &&Arc<PersistentVolume>| volume.claim.as_ref().is_none_or(|it| it.key == claim.key);
        if let Some(name) = &claim.volume {
            return snapshot.volumes.get(name).filter(is_free).map(|volume| (**volume).clone());
        }
        let class_name = spec.class.clone().unwrap_or_default();
        let class = snapshot.storage_classes.get(&class_name);
        if class.is_some_and(|class| class.waits_for_consumer) {
            return None;
        }
        let suits = |volume: &&Arc<PersistentVolume>| {
            (volume.class == class_name && volume.size >= spec.size && volume.volume_mode == spec.volume_mode)
                && spec.access_modes.iter().all(|mode| volume.access_modes.contains(mode))
                && spec.selector.as_ref().is_none_or(|selector| selector.matches(&volume.labels))
        };
        if let Some(volume) = snapshot.volumes.values().filter(is_free).filter(suits).min_by_key(|volume| volume.size) {
            return Some((**volume).clone());
        }
        let class = class.filter(|class| !class.is_static())?;
        self.warnings.insert(format!(
            "class {class_name} binds at once, so its provisioner may pick other zones than this plan"
        ));
        let name = format!("new-{}-{}", claim.key.namespace, claim.key.name);
        Some(PersistentVolume {
            disk: Some(DiskId { driver: class.driver(), handle: name.as_str().into() }),
            name: name.into(),
            class: class_name,
            size: spec.size,
            access_modes: spec.access_modes.clone(),
            affinity: class.allowed_topologies.clone().map(Arc::new),
            ..PersistentVolume::default()
        })
    }
}

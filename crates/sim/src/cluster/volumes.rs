//! Claims and volumes: a provisioner of zonal volumes, and local volumes that each node publishes.

use super::namespaced;
use crate::scenario::WorkloadKind;
use crate::world::World;
use bellows_model::{
    AccessMode, ClaimRef, ClaimSpec, DiskId, Kind, LabelSelector, LocalVolumes, Node, NodeSelector, NodeSelectorTerm,
    Object, ObjectKey, PersistentVolume, PersistentVolumeClaim, Pod, Requirement, StorageClass, Str, VolumePhase, keys,
};
use std::sync::Arc;
use std::time::Duration;

pub(crate) const CSI_DRIVER: &str = "disk.csi.example";
pub(crate) const DISKS_PER_NODE: u32 = 2;

fn affinity_to(key: &str, value: &Str) -> Option<Arc<NodeSelector>> {
    let labels = LabelSelector(vec![Requirement::equals(key.into(), value.clone())]);
    Some(Arc::new(NodeSelector(vec![NodeSelectorTerm { labels, name: Vec::new() }])))
}

fn is_accessible_from(volume: &PersistentVolume, node: &Node) -> bool {
    volume.affinity.as_ref().is_none_or(|affinity| affinity.matches_labels(&node.labels))
}

fn claim_ref(claim: &PersistentVolumeClaim) -> Option<ClaimRef> {
    Some(ClaimRef { key: claim.key.clone(), uid: claim.uid.clone() })
}

impl World {
    pub fn create_storage(&mut self) {
        for (name, provisioner) in [("zonal", CSI_DRIVER), ("local", keys::NO_PROVISIONER)] {
            self.put(Object::StorageClass(StorageClass {
                name: name.into(),
                provisioner: provisioner.into(),
                waits_for_consumer: true,
                ..StorageClass::default()
            }));
        }
        for index in 0..self.scenario.idle_claims {
            self.ensure_claim(&namespaced(format!("idle-{index}")), "zonal");
        }
    }

    pub fn ensure_claim(&mut self, key: &ObjectKey, class: &str) {
        if self.cluster().claims.contains_key(key) {
            return;
        }
        let spec = ClaimSpec {
            class: Some(class.into()),
            size: 1 << 30,
            access_modes: vec![AccessMode::ReadWriteOnce],
            ..ClaimSpec::default()
        };
        let claim = PersistentVolumeClaim {
            key: key.clone(),
            uid: self.unique_name("claim"),
            spec: Arc::new(spec),
            ..PersistentVolumeClaim::default()
        };
        self.put(Object::Claim(claim));
    }

    pub fn publish_local_volumes(&mut self, node: &Str, disks: &LocalVolumes) {
        for _ in 0..disks.count {
            let name = self.unique_name(&format!("{node}-disk"));
            let affinity = affinity_to(keys::HOSTNAME, node);
            self.put(Object::Volume(PersistentVolume { name, affinity, ..disks.volume() }));
        }
    }

    pub fn local_volumes_of<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a Arc<PersistentVolume>> {
        self.cluster().volumes.values().filter(|volume| volume.disk.is_none() && is_accessible_from(volume, node))
    }

    /// Whether one of the node's local volumes is bound, or reserved for a claim.
    pub fn has_local_data(&self, node: &Node) -> bool {
        self.local_volumes_of(node).any(|volume| volume.claim.is_some())
    }

    /// The volume that is bound to a claim, or reserved for it.
    fn volume_of(&self, claim: &ObjectKey) -> Option<&Arc<PersistentVolume>> {
        let mut volumes = self.cluster().volumes.values();
        volumes.find(|volume| volume.claim.as_ref().is_some_and(|reference| reference.key == *claim))
    }

    /// The zone that a pod's zonal volume ties it to, if it has one.
    pub fn volume_zone(&self, pod: &Pod) -> Option<Str> {
        let volume = self.volume_of(&pod.key)?;
        let term = volume.affinity.as_ref()?.0.first()?;
        let mut zones = self.groups.values().flat_map(|group| &group.spec.zones);
        zones.find(|zone| term.labels.matches(&[(keys::ZONE, zone.as_str())].into_iter().collect())).cloned()
    }

    /// The local volume that a pod would use on a node: its own if it has one, or else a free one.
    pub fn local_volume_for(&self, pod: &Pod, node: &Node) -> Option<Str> {
        if let Some(own) = self.volume_of(&pod.key) {
            return is_accessible_from(own, node).then(|| own.name.clone());
        }
        let is_taken = |name: &Str| self.bindings.values().any(|binding| binding.disk.as_ref() == Some(name));
        let free = self.local_volumes_of(node).find(|volume| volume.claim.is_none() && !is_taken(&volume.name))?;
        Some(free.name.clone())
    }

    pub fn volumes_fit(&self, kind: WorkloadKind, pod: &Pod, node: &Node) -> bool {
        match kind {
            WorkloadKind::LocalDisk => self.local_volume_for(pod, node).is_some(),
            WorkloadKind::Database => match self.volume_of(&pod.key) {
                Some(volume) => is_accessible_from(volume, node),
                None => {
                    let selected = self.cluster().claims.get(&pod.key).and_then(|claim| claim.selected_node.as_ref());
                    selected.is_none_or(|selected| *selected == node.name)
                }
            },
            _ => true,
        }
    }

    /// Reserves a local volume now, and binds it after `delay`.
    pub fn reserve_local_volume(&mut self, disk: &str, claim: &PersistentVolumeClaim, delay: Duration) {
        let Some(volume) = self.cluster().volumes.get(disk) else { return };
        let reserved = PersistentVolume { claim: claim_ref(claim), ..PersistentVolume::clone(volume) };
        self.note(format_args!("{disk} is reserved for claim {}", claim.key));
        self.put(Object::Volume(reserved.clone()));
        let claim = claim.clone();
        self.after(delay, move |world| {
            if world.cluster().volumes.contains_key(&reserved.name) {
                world.bind_claim(&claim, reserved);
            }
        });
    }

    /// Marks the claim with its node now, and binds it to a new volume in that node's zone after `delay`.
    pub fn provision_volume(&mut self, claim: PersistentVolumeClaim, node: &Str, delay: Duration) {
        let claim = PersistentVolumeClaim { selected_node: Some(node.clone()), ..claim };
        self.put(Object::Claim(claim.clone()));
        let volume = PersistentVolume {
            name: claim.uid.clone(),
            claim: claim_ref(&claim),
            disk: Some(DiskId { driver: CSI_DRIVER.into(), handle: claim.uid.clone() }),
            affinity: affinity_to(keys::ZONE, &self.instances[node].zone),
            ..PersistentVolume::default()
        };
        self.after(delay, move |world| world.bind_claim(&claim, volume));
    }

    /// Does nothing if the claim has been deleted, replaced or bound since.
    fn bind_claim(&mut self, earlier: &PersistentVolumeClaim, volume: PersistentVolume) {
        let claim = match self.cluster().claims.get(&earlier.key) {
            Some(claim) if claim.uid == earlier.uid && claim.volume.is_none() => PersistentVolumeClaim::clone(claim),
            _ => return,
        };
        if self.api.pod(&claim.key).is_none() {
            self.note(format_args!("claim {} is bound after its pod has gone", claim.key));
        }
        let bound = PersistentVolumeClaim { volume: Some(volume.name.clone()), bind_completed: true, ..claim };
        self.put(Object::Volume(PersistentVolume { phase: VolumePhase::Bound, ..volume }));
        self.put(Object::Claim(bound));
        self.finish_binding_soon(&earlier.key);
    }

    /// A zonal volume is deleted with its claim. A local one is wiped and published again.
    pub fn delete_claim_if_unused(&mut self, key: &ObjectKey) {
        if self.api.pod(key).is_some() || !self.cluster().claims.contains_key(key) {
            return;
        }
        self.remove(Kind::PersistentVolumeClaim, key);
        let Some(volume) = self.volume_of(key).cloned() else { return };
        if volume.disk.is_some() {
            self.remove(Kind::PersistentVolume, &ObjectKey::global(volume.name.clone()));
        } else {
            let wiped = PersistentVolume { claim: None, phase: VolumePhase::Available, ..volume.as_ref().clone() };
            self.put(Object::Volume(wiped));
        }
    }
}

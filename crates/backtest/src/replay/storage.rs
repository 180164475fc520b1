//! Claims and volumes. A claim that waits for its first pod gets its volume where the replay puts that pod. All others
//! follow the recording.

use super::world::World;
use crate::scheduler_view::volume_index;
use bellows_fit::NodeSpec;
use bellows_model::{
    ClaimRef, ClaimSpec, DiskId, Kind, LabelSelector, Node, NodeDriver, NodeSelector, NodeSelectorTerm, Object,
    ObjectKey, PersistentVolume, PersistentVolumeClaim, Pod, Requirement, Snapshot, StorageCapacity, Str, VolumePhase,
    keys,
};
use rustc_hash::FxHashMap;
use std::sync::Arc;

#[derive(Default)]
pub(super) struct Storage {
    /// By claim: how many pods name it.
    users: FxHashMap<ObjectKey, usize>,
    /// By claim that the recording has deleted while a pod of the replay still uses it: the claim to come in its place.
    deferred: FxHashMap<ObjectKey, Option<PersistentVolumeClaim>>,
    /// By volume: the node's storage capacity that it was taken from.
    taken_from: FxHashMap<Str, ObjectKey>,
}

fn selecting(key: &Str, value: &Str) -> Requirement {
    Requirement::equals(key.clone(), value.clone())
}

fn affinity(requirements: Vec<Requirement>) -> Option<Arc<NodeSelector>> {
    if requirements.is_empty() {
        return None;
    }
    Some(Arc::new(NodeSelector(vec![NodeSelectorTerm { labels: LabelSelector(requirements), name: Vec::new() }])))
}

fn unbound(claim: PersistentVolumeClaim) -> PersistentVolumeClaim {
    PersistentVolumeClaim { volume: None, bind_completed: false, selected_node: None, deleting: false, ..claim }
}

/// Whether it is the capacity of one node's own disks, which depends on the pods that were put there.
fn is_per_node(capacity: &StorageCapacity) -> bool {
    let mut requirements = capacity.topology.iter().flat_map(|selector| &selector.0);
    requirements.any(|requirement| {
        !keys::NEVER_PER_NODE.contains(&requirement.key.as_str()) && !requirement.key.ends_with("zone")
    })
}

impl World {
    fn waits_for_consumer(&self, class: Option<&Str>) -> bool {
        class.and_then(|class| self.cluster().storage_classes.get(class)).is_some_and(|class| class.waits_for_consumer)
    }

    /// `recorded` is `None` for a claim that was deleted.
    pub fn follow_claim(&mut self, key: ObjectKey, recorded: Option<PersistentVolumeClaim>) {
        let existing = self.cluster().claims.get(&key).cloned();
        if let Some(existing) = existing {
            let is_same = recorded.as_ref().is_some_and(|claim| claim.uid == existing.uid);
            if is_same && self.waits_for_consumer(existing.spec.class.as_ref()) {
                return;
            }
            if !is_same && self.storage.users.contains_key(&key) {
                self.storage.deferred.insert(key, recorded);
                return;
            }
            if !is_same {
                self.delete_claim(&key);
            }
        }
        match recorded {
            Some(claim) if self.waits_for_consumer(claim.spec.class.as_ref()) => {
                self.put(Object::Claim(unbound(claim)))
            }
            Some(claim) => self.put(Object::Claim(PersistentVolumeClaim { deleting: false, ..claim })),
            None => {}
        }
    }

    pub fn follow_volume(&mut self, volume: PersistentVolume) {
        if !self.waits_for_consumer(Some(&volume.class)) {
            return self.put(Object::Volume(volume));
        }
        // Of the others, only a static one is followed, once, and only if it is not a disk of a node that the replay lacks.
        let cluster = self.cluster();
        let is_static = cluster.storage_classes.get(&volume.class).is_some_and(|class| class.is_static());
        let is_reachable =
            |affinity: &Arc<NodeSelector>| cluster.nodes.values().any(|node| affinity.matches_labels(&node.labels));
        if is_static && !cluster.volumes.contains_key(&volume.name) && volume.affinity.as_ref().is_none_or(is_reachable)
        {
            self.put(Object::Volume(PersistentVolume { claim: None, phase: VolumePhase::Available, ..volume }));
        }
    }

    pub fn follow_volume_removal(&mut self, key: &ObjectKey) {
        let volume = self.cluster().volumes.get(&key.name);
        if volume.is_some_and(|volume| !self.waits_for_consumer(Some(&volume.class))) {
            self.remove(Kind::PersistentVolume, key);
        }
    }

    pub fn follow_capacity(&mut self, capacity: StorageCapacity) {
        if !is_per_node(&capacity) {
            self.put(Object::StorageCapacity(capacity));
        }
    }

    pub fn follow_capacity_removal(&mut self, key: &ObjectKey) {
        if self.cluster().storage_capacities.get(key).is_some_and(|capacity| !is_per_node(capacity)) {
            self.remove(Kind::CSIStorageCapacity, key);
        }
    }

    /// Counts a new pod as a user of its claims, and creates those of its generic ephemeral volumes.
    pub fn use_claims(&mut self, pod: &Pod) {
        for (key, template) in pod.claim_keys() {
            *self.storage.users.entry(key.clone()).or_default() += 1;
            let Some(spec) = template else { continue };
            if self.cluster().claims.get(&key).is_some_and(|claim| claim.owner_uid.as_ref() == Some(&pod.uid)) {
                continue;
            }
            self.delete_claim(&key);
            let default_class = self.cluster().storage_classes.values().find(|class| class.is_default);
            let class = spec.class.clone().or(default_class.map(|class| class.name.clone()));
            let claim = PersistentVolumeClaim {
                key: key.clone(),
                uid: pod.uid.clone(),
                spec: Arc::new(ClaimSpec { class: class.clone(), ..ClaimSpec::clone(spec) }),
                owner_uid: Some(pod.uid.clone()),
                ..PersistentVolumeClaim::default()
            };
            self.put(Object::Claim(claim.clone()));
            if !self.waits_for_consumer(class.as_ref()) {
                let volume = self.provision(&claim, None);
                self.bind_claim(claim, volume);
            }
        }
    }

    pub fn release_claims(&mut self, pod: &Pod) {
        for (key, template) in pod.claim_keys() {
            let Some(users) = self.storage.users.get_mut(&key) else { continue };
            *users -= 1;
            if *users > 0 {
                continue;
            }
            self.storage.users.remove(&key);
            if template.is_some() {
                self.delete_claim(&key);
            }
            if let Some(recorded) = self.storage.deferred.remove(&key) {
                self.follow_claim(key, recorded);
            }
        }
    }

    /// Bellows has deleted a claim of disposable data, and the StatefulSet creates it again.
    pub fn recreate_claim(&mut self, key: &ObjectKey, uid: &str) {
        if let Some(claim) = self.cluster().claims.get(key).filter(|claim| claim.uid == uid).cloned() {
            self.delete_claim(key);
            self.put(Object::Claim(unbound(PersistentVolumeClaim::clone(&claim))));
        }
    }

    /// A provisioned volume goes with its claim. A static one is wiped and offered again.
    fn delete_claim(&mut self, key: &ObjectKey) {
        let Some(claim) = self.cluster().claims.get(key).cloned() else { return };
        self.remove(Kind::PersistentVolumeClaim, key);
        let Some(volume) = claim.volume.as_ref().and_then(|name| self.cluster().volumes.get(name)).cloned() else {
            return;
        };
        if self.cluster().storage_classes.get(&volume.class).is_some_and(|class| class.is_static()) {
            let wiped =
                PersistentVolume { claim: None, phase: VolumePhase::Available, ..PersistentVolume::clone(&volume) };
            return self.put(Object::Volume(wiped));
        }
        self.remove(Kind::PersistentVolume, &ObjectKey::global(volume.name.clone()));
        if let Some(capacity) = self.storage.taken_from.remove(&volume.name) {
            self.add_to_capacity(&capacity, volume.size);
        }
    }

    /// Binds those of a pod's claims that are not bound, each to the volume that the scheduler found for it, or else to
    /// a new one.
    pub fn bind_claims(&mut self, matched: Vec<(ObjectKey, Option<Arc<PersistentVolume>>)>, node: &Node) {
        for (key, volume) in matched {
            let Some(claim) = self.cluster().claims.get(&key).filter(|claim| claim.bound_volume().is_none()) else {
                continue;
            };
            let claim = PersistentVolumeClaim::clone(claim);
            let volume = match volume {
                Some(volume) => PersistentVolume::clone(&volume),
                None => self.provision(&claim, Some(node)),
            };
            self.bind_claim(claim, volume);
        }
    }

    fn bind_claim(&mut self, claim: PersistentVolumeClaim, volume: PersistentVolume) {
        let name = volume.name.clone();
        let reference = ClaimRef { key: claim.key.clone(), uid: claim.uid.clone() };
        self.put(Object::Volume(PersistentVolume { claim: Some(reference), phase: VolumePhase::Bound, ..volume }));
        self.put(Object::Claim(PersistentVolumeClaim { volume: Some(name), bind_completed: true, ..claim }));
    }

    /// The volume can be reached from wherever its driver's topology keys are as on `node`.
    fn provision(&mut self, claim: &PersistentVolumeClaim, node: Option<&Node>) -> PersistentVolume {
        let name = Str::from(format!("replayed-{}", self.next_serial()));
        let cluster = self.cluster();
        let class = claim.spec.class.clone().unwrap_or_default();
        let driver = cluster.storage_classes.get(&class).map(|class| class.driver()).unwrap_or_default();
        let mut topology = Vec::new();
        if let Some(node) = node {
            let running = cluster.csi_nodes.get(&node.name).and_then(|csi_node| csi_node.driver(&driver));
            for key in running.into_iter().flat_map(|running| &running.topology_keys) {
                topology.extend(node.labels.get(key).map(|value| selecting(key, value)));
            }
            let own_disks = capacities_of(node, cluster).into_iter().find(|capacity| capacity.class == class);
            if let Some(capacity) = own_disks {
                self.add_to_capacity(&capacity.key, claim.spec.size.saturating_neg());
                self.storage.taken_from.insert(name.clone(), capacity.key.clone());
            }
        }
        PersistentVolume {
            uid: name.clone(),
            class,
            size: claim.spec.size,
            access_modes: claim.spec.access_modes.clone(),
            volume_mode: claim.spec.volume_mode,
            affinity: affinity(topology),
            disk: Some(DiskId { driver, handle: name.clone() }),
            name,
            ..PersistentVolume::default()
        }
    }

    fn add_to_capacity(&mut self, key: &ObjectKey, bytes: i64) {
        if let Some(capacity) = self.cluster().storage_capacities.get(key) {
            let largest_volume = capacity.largest_volume.saturating_add(bytes);
            self.put(Object::StorageCapacity(StorageCapacity { largest_volume, ..StorageCapacity::clone(capacity) }));
        }
    }

    /// For a node of a group that the recording shows no node of. Drivers mostly run on every node.
    pub fn drivers_of_any_node(&self) -> Vec<NodeDriver> {
        self.cluster().csi_nodes.values().next().map(|csi_node| csi_node.drivers.clone()).unwrap_or_default()
    }

    pub fn publish_local_storage(&mut self, node: &Str, spec: &NodeSpec) {
        let on_node = vec![selecting(&keys::HOSTNAME.into(), node)];
        for (index, volume) in spec.future_volumes.iter().enumerate() {
            let name = Str::from(format!("{node}-disk-{index}"));
            let affinity = affinity(on_node.clone());
            self.put(Object::Volume(PersistentVolume { uid: name.clone(), name, affinity, ..volume.clone() }));
        }
        for promised in spec.future_capacity.iter() {
            self.put(Object::StorageCapacity(StorageCapacity {
                key: ObjectKey::new(node.clone(), promised.storage_class.clone()),
                class: promised.storage_class.clone(),
                topology: Some(LabelSelector(on_node.clone())),
                largest_volume: promised.size,
            }));
        }
    }

    /// A bound volume stays, as it does in a cluster.
    pub fn remove_local_storage(&mut self, name: &Str) {
        let Some(node) = self.cluster().nodes.get(name).cloned() else { return };
        let volumes = volume_index(self.cluster());
        for volume in volumes.local_to(name).filter(|volume| volume.claim.is_none()) {
            self.remove(Kind::PersistentVolume, &ObjectKey::global(volume.name.clone()));
        }
        for capacity in capacities_of(&node, self.cluster()) {
            self.remove(Kind::CSIStorageCapacity, &capacity.key);
        }
    }
}

fn capacities_of(node: &Node, cluster: &Snapshot) -> Vec<Arc<StorageCapacity>> {
    let selects_node =
        |capacity: &StorageCapacity| capacity.topology.as_ref().is_some_and(|selector| selector.matches(&node.labels));
    cluster
        .storage_capacities
        .values()
        .filter(|capacity| is_per_node(capacity) && selects_node(capacity))
        .cloned()
        .collect()
}

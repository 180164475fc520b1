//! Where volumes live, worked out once per snapshot.

use bellows_model::{
    Node, NodeSelector, ObjectKey, PersistentVolume, PersistentVolumeClaim, SelectorIndex, Snapshot, StorageCapacity,
    Str, VolumePhase, keys,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;
use std::sync::Arc;

/// A snapshot's volumes by the nodes that can reach them, and its storage capacity by topology.
///
/// Invariant: a volume is pinned if every term of its node affinity names nodes by a per-node key. It is then in
/// `pinned_nodes`, and in `by_node` under each of those nodes that exists.
#[derive(Debug, Default)]
pub struct VolumeIndex {
    per_node_keys: BTreeSet<Str>,
    /// For each pinned volume, those of its nodes that exist.
    pinned_nodes: FxHashMap<Str, Vec<Str>>,
    by_node: FxHashMap<Str, Vec<Arc<PersistentVolume>>>,
    /// Available volumes that are not pinned, by class, smallest first.
    unpinned_available: FxHashMap<Str, Vec<Arc<PersistentVolume>>>,
    /// Volumes that name a claim whose binding is not complete.
    reserved: FxHashMap<ObjectKey, Vec<Arc<PersistentVolume>>>,
    capacities: SelectorIndex<Arc<StorageCapacity>>,
}

impl VolumeIndex {
    pub fn new(snapshot: &Snapshot, per_node_keys: BTreeSet<Str>) -> Self {
        let mut index = Self { per_node_keys, ..Self::default() };
        let mut nodes_by_label: FxHashMap<(&Str, &Str), Vec<&Str>> = FxHashMap::default();
        for node in snapshot.nodes.values() {
            for key in &index.per_node_keys {
                let fallback = (key == keys::HOSTNAME).then_some(&node.name);
                if let Some(value) = node.labels.get(key).or(fallback) {
                    nodes_by_label.entry((key, value)).or_default().push(&node.name);
                }
            }
        }
        let nodes_named_by = |affinity: &NodeSelector| {
            let mut pinned_nodes = Vec::new();
            for term in &affinity.0 {
                let pin = term.labels.in_requirements().find(|required| index.per_node_keys.contains(&required.key))?;
                let named = pin.values.iter().filter_map(|value| nodes_by_label.get(&(&pin.key, value)));
                pinned_nodes.extend(named.flatten().map(|&name| name.clone()));
            }
            pinned_nodes.sort();
            pinned_nodes.dedup();
            Some(pinned_nodes)
        };
        let unbound: FxHashSet<&ObjectKey> =
            snapshot.claims.values().filter(|claim| claim.bound_volume().is_none()).map(|claim| &claim.key).collect();

        for volume in snapshot.volumes.values() {
            if let Some(claim) = volume.claim.as_ref().filter(|claim| unbound.contains(&claim.key)) {
                index.reserved.entry(claim.key.clone()).or_default().push(volume.clone());
            }
            if let Some(pinned_nodes) = volume.affinity.as_deref().and_then(nodes_named_by) {
                for node in &pinned_nodes {
                    index.by_node.entry(node.clone()).or_default().push(volume.clone());
                }
                index.pinned_nodes.insert(volume.name.clone(), pinned_nodes);
            } else if is_free(volume) {
                index.unpinned_available.entry(volume.class.clone()).or_default().push(volume.clone());
            }
        }
        for volumes in index.unpinned_available.values_mut() {
            volumes.sort_by_key(|volume| volume.size);
        }
        for capacity in snapshot.storage_capacities.values() {
            if let Some(topology) = &capacity.topology {
                index.capacities.insert(topology, capacity.clone());
            }
        }
        index
    }

    pub fn per_node_keys(&self) -> &BTreeSet<Str> {
        &self.per_node_keys
    }

    /// The existing nodes that a volume is pinned to, or `None` if it is not pinned to particular nodes.
    pub fn pinned_nodes(&self, volume: &PersistentVolume) -> Option<&[Str]> {
        self.pinned_nodes.get(&volume.name).map(Vec::as_slice)
    }

    /// The volumes pinned to a node, alone or with others.
    pub fn pinned_to(&self, node: &str) -> &[Arc<PersistentVolume>] {
        self.by_node.get(node).map_or(&[], Vec::as_slice)
    }

    /// The volumes that live on this node and no other.
    pub fn local_to(&self, node: &str) -> impl Iterator<Item = &Arc<PersistentVolume>> {
        self.pinned_to(node)
            .iter()
            .filter(|volume| self.pinned_nodes(volume).is_some_and(|pinned_nodes| pinned_nodes.len() == 1))
    }

    pub(crate) fn unpinned_available(&self, class: &str) -> &[Arc<PersistentVolume>] {
        self.unpinned_available.get(class).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn reserved_for<'a>(
        &'a self,
        claim: &'a PersistentVolumeClaim,
    ) -> impl Iterator<Item = &'a Arc<PersistentVolume>> {
        let volumes = self.reserved.get(&claim.key).into_iter().flatten();
        volumes.filter(|volume| volume.claim.as_ref().is_some_and(|reference| reference.names(claim)))
    }

    /// The capacity objects that select a node.
    pub fn capacities_at<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a Arc<StorageCapacity>> {
        let candidates = self.capacities.candidates(&node.labels);
        candidates.filter(|capacity| capacity.topology.as_ref().is_some_and(|selector| selector.matches(&node.labels)))
    }
}

pub(crate) fn is_free(volume: &PersistentVolume) -> bool {
    volume.phase == VolumePhase::Available && volume.claim.is_none() && !volume.deleting
}

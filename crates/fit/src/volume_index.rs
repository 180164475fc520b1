//! Where volumes live, worked out once per snapshot.

use bellows_model::{
    Node, NodeSelector, ObjectKey, PersistentVolume, PersistentVolumeClaim, SelectorIndex, Snapshot, StorageCapacity,
    Str, VolumePhase, keys,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;
use std::sync::Arc;

/// The topology keys whose value names a single node. `peers` lists sets of like nodes.
pub fn per_node_keys<'a>(snapshot: &Snapshot, peers: impl Iterator<Item = &'a [Arc<Node>]> + Clone) -> BTreeSet<Str> {
    let drivers = snapshot.csi_nodes.values().flat_map(|csi| &csi.drivers);
    let affinities = snapshot.volumes.values().filter_map(|volume| volume.affinity.as_ref());
    let requirements = affinities.flat_map(|affinity| &affinity.0).flat_map(|term| &term.labels.0);
    let in_use: FxHashSet<&Str> =
        drivers.flat_map(|driver| &driver.topology_keys).chain(requirements.map(|it| &it.key)).collect();

    let names_its_node = |key: &Str, node: &Node| {
        node.labels.get(key).is_some_and(|value| {
            *value == node.name
                || Some(value) == node.labels.get(keys::HOSTNAME)
                || snapshot.csi_nodes.get(&node.name).is_some_and(|csi| csi.node_ids.contains(value))
        })
    };
    let differs_within_a_zone = |key: &Str, nodes: &[Arc<Node>]| {
        let mut by_zone = FxHashMap::default();
        // Without a standard zone label, a driver's own zone key is the only sign of the zone.
        let comparable = nodes.iter().filter(|node| node.zone().is_some() || !key.ends_with("zone"));
        comparable
            .filter_map(|node| Some((node.zone(), node.labels.get(key)?)))
            .any(|(zone, value)| *by_zone.entry(zone).or_insert(value) != value)
    };
    in_use
        .into_iter()
        .filter(|key| !keys::ZONE_AND_REGION.contains(&key.as_str()))
        .filter(|key| {
            snapshot.nodes.values().any(|node| names_its_node(key, node))
                || peers.clone().any(|nodes| differs_within_a_zone(key, nodes))
        })
        .cloned()
        .chain([keys::HOSTNAME.into()])
        .collect()
}

#[derive(Debug, Default)]
pub struct VolumeIndex {
    per_node_keys: BTreeSet<Str>,
    /// For each volume that is tied to particular nodes, those of them that exist.
    pinned_nodes: FxHashMap<Str, Vec<Str>>,
    by_node: FxHashMap<Str, Vec<Arc<PersistentVolume>>>,
    /// Free volumes that are tied to no particular node, by class, smallest first.
    roaming: FxHashMap<Str, Vec<Arc<PersistentVolume>>>,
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
        let homes_of = |affinity: &NodeSelector| {
            let mut pinned_nodes = Vec::new();
            for term in &affinity.0 {
                let pin = term.labels.in_requirements().find(|it| index.per_node_keys.contains(&it.key))?;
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
            if let Some(pinned_nodes) = volume.affinity.as_deref().and_then(homes_of) {
                pinned_nodes
                    .iter()
                    .for_each(|home| index.by_node.entry(home.clone()).or_default().push(volume.clone()));
                index.pinned_nodes.insert(volume.name.clone(), pinned_nodes);
            } else if is_free(volume) {
                index.roaming.entry(volume.class.clone()).or_default().push(volume.clone());
            }
        }
        index.roaming.values_mut().for_each(|volumes| volumes.sort_by_key(|volume| volume.size));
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

    /// The existing nodes that a volume is tied to, or `None` if it is not tied to particular nodes.
    pub fn pinned_nodes(&self, volume: &PersistentVolume) -> Option<&[Str]> {
        self.pinned_nodes.get(&volume.name).map(Vec::as_slice)
    }

    /// The volumes tied to a node, alone or with others.
    pub fn pinned_to(&self, node: &str) -> &[Arc<PersistentVolume>] {
        self.by_node.get(node).map_or(&[], Vec::as_slice)
    }

    /// The volumes that live on this node and no other.
    pub fn local_to(&self, node: &str) -> impl Iterator<Item = &Arc<PersistentVolume>> {
        self.pinned_to(node)
            .iter()
            .filter(|volume| self.pinned_nodes(volume).is_some_and(|pinned_nodes| pinned_nodes.len() == 1))
    }

    pub(crate) fn roaming(&self, class: &str) -> &[Arc<PersistentVolume>] {
        self.roaming.get(class).map_or(&[], Vec::as_slice)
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
        let selects = |it: &&Arc<StorageCapacity>| it.topology.as_ref().is_some_and(|s| s.matches(&node.labels));
        self.capacities.candidates(&node.labels).filter(selects)
    }
}

pub(crate) fn is_free(volume: &PersistentVolume) -> bool {
    volume.phase == VolumePhase::Available && volume.claim.is_none() && !volume.deleting
}

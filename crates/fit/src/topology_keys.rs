//! Tells the topology keys that name one node from those that name a zone, a rack or a type.

use bellows_model::{Node, Snapshot, Str, keys};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;
use std::sync::Arc;

/// The topology keys whose value names a single node. `peers` lists the members of each node group.
pub fn per_node_keys<'a>(snapshot: &Snapshot, peers: impl Iterator<Item = &'a [Arc<Node>]> + Clone) -> BTreeSet<Str> {
    let drivers = snapshot.csi_nodes.values().flat_map(|csi| &csi.drivers);
    let affinities = snapshot.volumes.values().filter_map(|volume| volume.affinity.as_ref());
    let requirements = affinities.flat_map(|affinity| &affinity.0).flat_map(|term| &term.labels.0);
    let in_use: FxHashSet<&Str> = drivers
        .flat_map(|driver| &driver.topology_keys)
        .chain(requirements.map(|requirement| &requirement.key))
        .collect();

    let mut per_node = BTreeSet::from([keys::HOSTNAME.into()]);
    for key in in_use.into_iter().filter(|key| may_be_per_node(key, snapshot)) {
        if snapshot.nodes.values().any(|node| names_its_node(key, node, snapshot))
            || peers.clone().any(|nodes| differs_within_a_zone(key, nodes))
        {
            per_node.insert(key.clone());
        }
    }
    per_node
}

/// False where the key cannot be per node, however it differs within a group or whatever was once learned of it.
/// Some drivers list every label of a node as a topology key, the capacity type and the image among them.
pub fn may_be_per_node(key: &Str, snapshot: &Snapshot) -> bool {
    if keys::NEVER_PER_NODE.contains(&key.as_str()) {
        return false;
    }
    let mut seen = FxHashSet::default();
    // A node that takes over another's disks may be given its id, and the key still names nodes.
    snapshot.nodes.values().any(|node| names_its_node(key, node, snapshot))
        || snapshot.nodes.values().filter_map(|node| node.labels.get(key)).all(|value| seen.insert(value))
}

/// Whether the node's value for the key is its name, its hostname or its id in a CSI driver.
fn names_its_node(key: &Str, node: &Node, snapshot: &Snapshot) -> bool {
    let Some(value) = node.labels.get(key) else { return false };
    *value == node.name
        || Some(value) == node.labels.get(keys::HOSTNAME)
        || snapshot.csi_nodes.get(&node.name).is_some_and(|csi| csi.node_ids.contains(value))
}

fn differs_within_a_zone(key: &Str, nodes: &[Arc<Node>]) -> bool {
    let mut first_value_by_zone = FxHashMap::default();
    for node in nodes {
        // Without a standard zone label, a driver's own zone key is the only sign of the zone.
        if node.zone().is_none() && key.ends_with("zone") {
            continue;
        }
        if let Some(value) = node.labels.get(key)
            && *first_value_by_zone.entry(node.zone()).or_insert(value) != value
        {
            return true;
        }
    }
    false
}

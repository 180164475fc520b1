//! A snapshot in the form that the scheduler's filters work on.

use bellows_fit::{NodeId, NodeSpec, Simulation, VolumeIndex, per_node_keys};
use bellows_model::Snapshot;
use std::sync::Arc;

pub(crate) fn volume_index(snapshot: &Snapshot) -> VolumeIndex {
    VolumeIndex::new(snapshot, per_node_keys(snapshot, std::iter::empty()))
}

/// With the ids of its nodes, in order of name.
pub(crate) fn simulation_of(snapshot: &Snapshot) -> (Simulation, Vec<NodeId>) {
    let mut simulation = Simulation::new(snapshot.clone(), Arc::new(volume_index(snapshot)), []);
    let mut nodes = Vec::with_capacity(snapshot.nodes.len());
    for node in snapshot.nodes.values() {
        let spec =
            NodeSpec { node: node.clone(), csi: snapshot.csi_nodes.get(&node.name).cloned(), ..NodeSpec::default() };
        let class = simulation.new_node_class();
        nodes.push(simulation.add_real_node(spec, class));
    }
    (simulation, nodes)
}

//! The simulated pods of CapacityBuffers in a drain.
//!
//! They have to fit elsewhere for a node to go, as pending pods do. But they are there for good, and cost nothing to move,
//! so they never tie a node down.

use bellows_fit::{NodeId, PodId, Simulation};

pub(crate) fn headroom_on(sim: &Simulation, node: NodeId) -> impl Iterator<Item = PodId> {
    sim.placed_on(node).filter(|&pod| sim.pod(pod).is_headroom())
}

/// A pending, moved or booked pod that the plan has put on the node.
pub(crate) fn pod_that_needs(sim: &Simulation, node: NodeId) -> Option<PodId> {
    sim.placed_on(node).find(|&pod| !sim.pod(pod).is_headroom())
}

//! How one amount of resources measures against another.

use bellows_fit::{NodeId, Simulation};
use bellows_model::Resources;

/// The largest fraction of any one resource that `part` takes of `whole`.
pub(super) fn dominant_share(part: &Resources, whole: &Resources) -> f64 {
    part.iter().map(|(name, amount)| amount as f64 / whole.get(name).max(1) as f64).fold(0.0, f64::max)
}

/// How many times `part` fits in `whole`.
pub(super) fn times_fitting(part: &Resources, whole: &Resources) -> usize {
    part.iter().map(|(name, amount)| (whole.get(name) / amount).max(0) as usize).min().unwrap_or(0)
}

/// A fraction or a price as an integer, since floats cannot be sort keys.
pub(super) fn sort_key(fraction: f64) -> i64 {
    (fraction * 1e9) as i64
}

/// A sort key that rises with the free part of a node's least used resource.
pub(super) fn idleness(sim: &Simulation, node: NodeId) -> i64 {
    sort_key(dominant_share(sim.free(node), &sim.node(node).allocatable))
}

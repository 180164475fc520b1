//! The InterPodAffinity score.

use super::MAX_SCORE;
use crate::NodeId;
use crate::topology::{Topology, WeightedCounter};

/// Sums the weights of the pods in each node's domains. The highest sum gets 100 and the lowest 0.
pub(super) fn score<'a>(
    topology: &Topology,
    counters: impl Iterator<Item = &'a WeightedCounter>,
    feasible: &[NodeId],
    scores: &mut [i64],
) {
    scores.fill(0);
    for &WeightedCounter { counter, weight } in counters {
        for (score, &node) in scores.iter_mut().zip(feasible) {
            *score += i64::from(weight) * i64::from(topology.count(counter, node).unwrap_or(0));
        }
    }
    let lowest = scores.iter().copied().min().unwrap_or(0);
    let highest = scores.iter().copied().max().unwrap_or(0);
    let range = (highest - lowest).max(1) as f64;
    for score in scores {
        // The scheduler divides in floating point, which can give one less than whole numbers would.
        *score = (MAX_SCORE as f64 * ((*score - lowest) as f64 / range)) as i64;
    }
}

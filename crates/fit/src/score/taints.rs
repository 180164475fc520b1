//! The TaintToleration score.

use super::{MAX_SCORE, scale_to_highest};
use crate::{NodeId, Simulation};
use bellows_model::NodeConstraints;

/// The nodes with the most `PreferNoSchedule` taints that the pod does not tolerate get 0, and those with none 100.
pub(super) fn score(sim: &Simulation, constraints: &NodeConstraints, feasible: &[NodeId], scores: &mut [i64]) {
    for (score, &node) in scores.iter_mut().zip(feasible) {
        *score = sim.node(node).taints.iter().filter(|taint| constraints.is_discouraged_by(taint)).count() as i64;
    }
    scale_to_highest(scores);
    for score in scores {
        *score = MAX_SCORE - *score;
    }
}

//! kube-scheduler's scores, as Kubernetes 1.34 computes them with its default profile.
//!
//! Each plugin gives each feasible node 0 to 100, and the scheduler binds the pod to a node with the highest weighted
//! sum. Two things are left out:
//!
//! - ImageLocality, since Bellows keeps no lists of images.
//! - The selectors of Services, which the scheduler adds to that of a pod's controller for the default spread
//!   constraints. So a pod that only a Service selects is not spread here.

mod node_affinity;
mod pod_affinity;
mod resources;
mod spread;
mod taints;
#[cfg(test)]
mod tests;

use crate::ids::NodeTermsId;
use crate::topology::WeightedCounter;
use crate::{NodeId, PodId, Simulation};
use node_affinity::NodeAffinityCache;
pub(crate) use resources::DefaultRequestTotals;
use rustc_hash::FxHashMap;
use spread::{SoftSpread, SpreadBuffers};
use std::sync::Arc;

/// The most that one plugin gives a node, before its weight.
const MAX_SCORE: i64 = 100;

const TAINT_TOLERATION_WEIGHT: i64 = 3;
const NODE_AFFINITY_WEIGHT: i64 = 2;
const POD_TOPOLOGY_SPREAD_WEIGHT: i64 = 2;
const INTER_POD_AFFINITY_WEIGHT: i64 = 2;
const NODE_RESOURCES_FIT_WEIGHT: i64 = 1;
const BALANCED_ALLOCATION_WEIGHT: i64 = 1;

/// How many feasible nodes the scheduler looks for before it stops filtering and scores them, with the default
/// `percentageOfNodesToScore`.
pub fn nodes_to_score(cluster_size: usize) -> usize {
    const MIN_NODES: usize = 100;
    const MIN_PERCENTAGE: usize = 5;
    let percentage = 50_usize.saturating_sub(cluster_size / 125).max(MIN_PERCENTAGE);
    (cluster_size.saturating_mul(percentage) / 100).max(MIN_NODES).min(cluster_size)
}

/// Scores the nodes of the one simulation that it was made for.
///
/// Invariant: it holds nothing that a change to the simulation can make stale. The counts are in the simulation.
#[derive(Debug)]
pub struct Scorer {
    /// By the address of a pod's `ShapeRules`, which the simulation never drops.
    rules: FxHashMap<usize, ScoreRules>,
    node_affinity: NodeAffinityCache,
    spread_buffers: SpreadBuffers,
    /// One plugin's score for each feasible node. Like `totals`, it is kept so that a call need not allocate.
    plugin_scores: Vec<i64>,
    totals: Vec<i64>,
}

/// What the pods of one shape in one namespace share. A plugin that the scheduler skips for them has `None`.
#[derive(Debug)]
struct ScoreRules {
    node_terms: Option<NodeTermsId>,
    spread: Option<SoftSpread>,
    pod_terms: Vec<WeightedCounter>,
}

impl Scorer {
    /// From now on the simulation also keeps the counts that scores need. A rollback does not end that.
    pub fn new(sim: &mut Simulation) -> Self {
        sim.start_counting_for_scores();
        Self {
            rules: FxHashMap::default(),
            node_affinity: NodeAffinityCache::default(),
            spread_buffers: SpreadBuffers::default(),
            plugin_scores: Vec::new(),
            totals: Vec::new(),
        }
    }

    /// The weighted total of each of `feasible`, in its order, for a pod that is not placed. Most plugins scale their
    /// scores by the best or worst of these nodes, so totals from different calls cannot be compared.
    pub fn scores(&mut self, sim: &mut Simulation, pod: PodId, feasible: &[NodeId]) -> &[i64] {
        sim.expand_pods();
        let prepared = &sim.prepared[pod.index()];
        let shape = &prepared.pod.shape;
        let rules = self.rules.entry(Arc::as_ptr(&prepared.rules) as usize).or_insert_with(|| ScoreRules {
            node_terms: self.node_affinity.id_of(shape.preferred_node_terms()),
            spread: SoftSpread::of(&prepared.pod, &sim.snapshot, &mut sim.topology),
            pod_terms: sim.topology.preferred_term_counters(shape),
        });

        self.totals.clear();
        self.totals.resize(feasible.len(), 0);
        self.plugin_scores.resize(feasible.len(), 0);
        let scores = self.plugin_scores.as_mut_slice();
        let mut add = |weight: i64, scores: &[i64]| {
            for (total, score) in self.totals.iter_mut().zip(scores) {
                *total += weight * score;
            }
        };

        taints::score(sim, &shape.node_rules, feasible, scores);
        add(TAINT_TOLERATION_WEIGHT, scores);
        resources::score_least_allocated(sim, shape, feasible, scores);
        add(NODE_RESOURCES_FIT_WEIGHT, scores);
        // The scheduler skips this plugin for a pod that requests nothing, or all such pods would go to one node.
        if shape.requests.cpu != 0 || shape.requests.memory != 0 {
            resources::score_balanced_allocation(sim, shape, feasible, scores);
            add(BALANCED_ALLOCATION_WEIGHT, scores);
        }
        if let Some(id) = rules.node_terms {
            self.node_affinity.score(sim, id, shape.preferred_node_terms(), feasible, scores);
            add(NODE_AFFINITY_WEIGHT, scores);
        }
        if let Some(spread) = &rules.spread {
            spread.score(&sim.topology, &mut self.spread_buffers, feasible, scores);
            add(POD_TOPOLOGY_SPREAD_WEIGHT, scores);
        }
        let selected_by = sim.topology.selected_by(prepared.label_group);
        if !rules.pod_terms.is_empty() || !selected_by.is_empty() {
            pod_affinity::score(&sim.topology, rules.pod_terms.iter().chain(selected_by), feasible, scores);
            add(INTER_POD_AFFINITY_WEIGHT, scores);
        }
        &self.totals
    }
}

/// `part` of a positive `whole`, on the scale of scores and rounded down.
#[inline]
fn share(part: i64, whole: i64) -> i64 {
    match part.checked_mul(MAX_SCORE) {
        Some(scaled) => scaled / whole,
        None => (i128::from(part) * i128::from(MAX_SCORE) / i128::from(whole)) as i64,
    }
}

/// Scales scores that are not negative so that the highest is [`MAX_SCORE`], unless all are zero.
fn scale_to_highest(scores: &mut [i64]) {
    let highest = scores.iter().copied().max().unwrap_or(0);
    if highest > 0 {
        for score in scores {
            *score = share(*score, highest);
        }
    }
}

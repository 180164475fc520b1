//! The NodeAffinity score.

use super::scale_to_highest;
use crate::ids::NodeTermsId;
use crate::{NodeId, Simulation};
use bellows_model::{Node, PreferredNodeTerm};
use rustc_hash::FxHashMap;

/// The summed weights of the preferred terms that a node matches.
///
/// Invariant: a sum never goes stale, since a node whose labels change gets a new class.
#[derive(Debug, Default)]
pub(super) struct NodeAffinityCache {
    ids: FxHashMap<Vec<PreferredNodeTerm>, NodeTermsId>,
    /// Indexed by [`NodeTermsId`], then by [`crate::NodeClassId`].
    sums: Vec<Vec<Option<u32>>>,
}

impl NodeAffinityCache {
    /// `None` if there are no terms.
    pub fn id_of(&mut self, terms: &[PreferredNodeTerm]) -> Option<NodeTermsId> {
        if terms.is_empty() {
            return None;
        }
        Some(*self.ids.entry(terms.to_vec()).or_insert_with(|| {
            self.sums.push(Vec::new());
            NodeTermsId::at(self.sums.len() - 1)
        }))
    }

    /// The nodes with the highest sum get 100, and the others their share of that. `id` is that of `terms`.
    pub fn score(
        &mut self,
        sim: &Simulation,
        id: NodeTermsId,
        terms: &[PreferredNodeTerm],
        feasible: &[NodeId],
        scores: &mut [i64],
    ) {
        let by_class = &mut self.sums[id.index()];
        by_class.resize(sim.class_count, None);
        for (score, &node) in scores.iter_mut().zip(feasible) {
            let info = &sim.nodes[node.index()];
            let sum = by_class[info.class.index()].get_or_insert_with(|| matched_weight(terms, &info.spec.node));
            *score = i64::from(*sum);
        }
        scale_to_highest(scores);
    }
}

fn matched_weight(terms: &[PreferredNodeTerm], node: &Node) -> u32 {
    let matched = terms.iter().filter(|preferred| preferred.term.matches(&node.name, &node.labels));
    matched.fold(0, |sum, preferred| sum.saturating_add(preferred.weight.into()))
}

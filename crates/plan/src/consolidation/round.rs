//! What every part of consolidation reads in one round.

use super::gains::{Gains, gains_of};
use super::offers::Offers;
use crate::UnneededNodes;
use crate::context::PlanningContext;
use crate::down::{Blockers, Candidate, OtherRemovals};
use bellows_fit::NodeId;
use bellows_model::{Effect, Node, Str, Taint, keys};
use rustc_hash::{FxHashMap, FxHashSet};

pub(super) struct Round<'a> {
    pub blockers: &'a Blockers,
    /// In the order in which plain scale-down would try them.
    pub candidates: &'a [Candidate<'a>],
    by_name: FxHashMap<Str, Candidate<'a>>,
    pub offers: Offers,
    pub gains: Gains,
    /// The candidates that a search may choose: nothing keeps them, and removing them would gain something.
    pub eligible: FxHashSet<NodeId>,
}

impl<'a> Round<'a> {
    pub fn new(
        context: &PlanningContext,
        blockers: &'a Blockers,
        candidates: &'a [Candidate<'a>],
        unneeded: &UnneededNodes,
    ) -> Self {
        let offers = Offers::new(context);
        let gains = gains_of(candidates, context, &offers);
        let no_removals = OtherRemovals::none(context);
        let mut by_name = FxHashMap::default();
        let mut eligible = FxHashSet::default();
        for &candidate in candidates {
            let existing = &context.existing_nodes[candidate.node.index()];
            by_name.insert(existing.node.name.clone(), candidate);
            // A node whose removal failed lately would hold up the steps after its own.
            if existing.ready
                && !existing.draining
                && !unneeded.deferred.contains(&existing.node.name)
                && gains[&candidate.node].net() > 0.0
                && context.sim.placed_on(candidate.node).next().is_none()
                && blockers.of(context, existing, &no_removals).next().is_none()
            {
                eligible.insert(candidate.node);
            }
        }
        Self { blockers, candidates, by_name, offers, gains, eligible }
    }

    pub fn candidate(&self, name: &str) -> Option<Candidate<'a>> {
        self.by_name.get(name).copied()
    }

    pub fn candidates_named<'n>(&self, names: impl IntoIterator<Item = &'n Str>) -> Vec<Candidate<'a>> {
        names.into_iter().filter_map(|name| self.candidate(name)).collect()
    }

    /// Gives the simulated nodes the soft taints that they will have by the time a drain starts.
    pub fn simulate_soft_taints(&self, context: &mut PlanningContext, leaving: &FxHashSet<NodeId>) {
        if !context.mode.place_moved_pods_by_score || !context.options.consolidation.uses_soft_taints {
            return;
        }
        // A node that a pod keeps may have the taint so that it comes free when that pod ends.
        for candidate in self.candidates.iter().filter(|candidate| candidate.evictions.forbidden.is_empty()) {
            let node = context.sim.node(candidate.node);
            let is_leaving = leaving.contains(&candidate.node);
            if node.has_taint(keys::CANDIDATE_TAINT) == is_leaving {
                continue;
            }
            let mut node = Node::clone(node);
            node.taints.retain(|taint| taint.key != keys::CANDIDATE_TAINT);
            if is_leaving {
                node.taints
                    .push(Taint { effect: Effect::PreferNoSchedule, ..Taint::no_schedule(keys::CANDIDATE_TAINT) });
            }
            context.sim.replace_node(candidate.node, node);
        }
    }
}

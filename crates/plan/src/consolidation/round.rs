//! What every part of consolidation reads in one round.

use super::discount::Discount;
use super::gains::{Gains, gains_of};
use super::offers::Offers;
use super::state::Target;
use crate::context::{PlanningContext, set_soft_taint};
use crate::disruption::RemovalBudgets;
use crate::down::{Blockers, Candidate, OtherRemovals};
use crate::{Removal, UnneededNodes};
use bellows_fit::NodeId;
use bellows_model::Str;
use rustc_hash::{FxHashMap, FxHashSet};
use std::time::Duration;

pub(super) struct Round<'a> {
    pub blockers: &'a Blockers,
    /// In the order in which plain scale-down would try them.
    pub candidates: &'a [Candidate<'a>],
    by_name: FxHashMap<Str, Candidate<'a>>,
    pub offers: Offers,
    pub gains: Gains,
    pub discount: Discount,
    /// The candidates that may be in a target: nothing keeps them, and removing them would gain something.
    eligible: FxHashSet<NodeId>,
    /// Those of them with pods whose removal would have to wait long, for a budget or a backoff.
    held: FxHashSet<NodeId>,
    /// Those whose replacement would have to wait for a budget, though their deletion might not.
    held_from_replacing: FxHashSet<NodeId>,
    /// The nodes of groups with `zeroOrMaxNodeScaling`, which are not replaced one by one.
    in_whole_groups: FxHashSet<NodeId>,
    /// Whether a search may choose the held ones too.
    pub searches_held_nodes: bool,
}

impl<'a> Round<'a> {
    pub fn new(
        context: &mut PlanningContext,
        blockers: &'a Blockers,
        candidates: &'a [Candidate<'a>],
        unneeded: &UnneededNodes,
    ) -> Self {
        let offers = Offers::new(context);
        let gains = gains_of(candidates, context, &offers);
        let no_removals = OtherRemovals::none(context);
        let mut by_name = FxHashMap::default();
        let mut eligible = FxHashSet::default();
        let mut held = FxHashSet::default();
        let mut held_from_replacing = FxHashSet::default();
        let budgets = RemovalBudgets::with_no_usage(&context.provider_info, context.now);
        for &candidate in candidates {
            let existing = &context.existing_nodes[candidate.node.index()];
            let name = &existing.node.name;
            by_name.insert(name.clone(), candidate);
            if !existing.ready
                || context.consolidation.is_removal_under_way(existing)
                || gains[&candidate.node].net() <= 0.0
                || blockers.of(context, existing, &no_removals).next().is_some()
            {
                continue;
            }
            eligible.insert(candidate.node);
            if unneeded.deferred.contains(name) && !candidate.evictions.pods.is_empty() {
                held.insert(candidate.node);
            }
            let replacing = Removal {
                group: context.groups[candidate.group].spec.name.clone(),
                ready: true,
                pods: candidate.evictions.pods.iter().map(|pod| (pod.key.clone(), pod.uid.clone())).collect(),
                replaced_as: Some(gains[&candidate.node].likely_reason()),
                ..Removal::default()
            };
            if !budgets.holds(&[&replacing], Duration::ZERO).is_empty() {
                held_from_replacing.insert(candidate.node);
            }
        }
        let in_whole_groups = candidates.iter().filter(|candidate| context.groups[candidate.group].is_zero_or_max());
        Self {
            in_whole_groups: in_whole_groups.map(|candidate| candidate.node).collect(),
            blockers,
            candidates,
            by_name,
            discount: Discount::new(context, &offers, &eligible),
            offers,
            gains,
            eligible,
            held,
            held_from_replacing,
            searches_held_nodes: false,
        }
    }

    pub fn is_eligible(&self, node: NodeId) -> bool {
        self.eligible.contains(&node)
    }

    pub fn has_held_nodes(&self) -> bool {
        !self.held.is_empty() || !self.held_from_replacing.is_empty()
    }

    /// Whether a search may launch nodes for this one's pods. It never does where the old price is unknown.
    pub fn may_launch_for(&self, node: NodeId) -> bool {
        self.gains[&node].price.is_some()
            && !self.in_whole_groups.contains(&node)
            && (self.searches_held_nodes || !self.held_from_replacing.contains(&node))
    }

    pub fn is_postponed(&self, node: NodeId) -> bool {
        self.is_eligible(node) && !self.is_searched(node)
    }

    /// Whether a search may choose the node.
    pub fn is_searched(&self, node: NodeId) -> bool {
        self.is_eligible(node) && (self.searches_held_nodes || !self.held.contains(&node))
    }

    pub fn searched(&self) -> impl Iterator<Item = Candidate<'a>> {
        self.candidates.iter().copied().filter(|candidate| self.is_searched(candidate.node))
    }

    pub fn draining(&self, context: &PlanningContext) -> impl Iterator<Item = Candidate<'a>> {
        self.candidates.iter().copied().filter(|candidate| context.existing_nodes[candidate.node.index()].draining)
    }

    /// Whether one of the target's deletions, or its first step, has no node that is held.
    pub fn can_progress(&self, target: &Target) -> bool {
        let is_free = |name: &Str| self.candidate(name).is_some_and(|candidate| !self.held.contains(&candidate.node));
        let may_be_replaced = |name: &Str| {
            is_free(name) && self.candidate(name).is_some_and(|old| !self.held_from_replacing.contains(&old.node))
        };
        target.deletions.iter().any(is_free)
            || target.steps.first().is_some_and(|step| step.remove.iter().all(may_be_replaced))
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
            let is_avoided = context.existing_nodes[candidate.node.index()].is_avoided;
            set_soft_taint(&mut context.sim, candidate.node, is_avoided || leaving.contains(&candidate.node));
        }
    }
}

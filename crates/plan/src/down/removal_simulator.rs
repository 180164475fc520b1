//! Removes candidates one on top of another, so that all the removals that succeed can happen together.

use super::candidates::Candidate;
use super::{Blockers, Cause, Drain, DrainSimulator, KeptNode, OtherRemovals, Steering, prepare_replacements};
use crate::context::PlanningContext;
use bellows_fit::{NodeId, PodId};
use bellows_model::UnschedulableReason;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;

pub(crate) struct RemovedNode<'a> {
    pub candidate: Candidate<'a>,
    /// The pods that replace its own. The simulation has each on a node that stays.
    pub replacements: Vec<PodId>,
}

pub(crate) struct Outcome<'a> {
    /// In the order in which they were accepted.
    pub removed: Vec<RemovedNode<'a>>,
    pub kept: Vec<KeptNode>,
    /// An order in which the replacement pods fit.
    pub move_order: Vec<PodId>,
    pub removals: OtherRemovals,
    pub drains: DrainSimulator,
}

impl Outcome<'_> {
    /// The hourly price of the removed nodes in millionths, and then the fewest evictions. Higher is better.
    fn score(&self, context: &PlanningContext) -> (i64, Reverse<usize>) {
        let removed = || self.removed.iter().map(|removed| removed.candidate);
        let saving: f64 = removed().map(|candidate| candidate.price(context)).sum();
        ((saving * 1e6).round() as i64, Reverse(removed().map(|candidate| candidate.evictions.pods.len()).sum()))
    }
}

/// Tries the candidates in each of `orders`, which must not be empty, and leaves the simulation with the removals that
/// save the most.
pub(super) fn remove_in_best_order<'a>(
    context: &mut PlanningContext,
    blockers: &'a Blockers,
    orders: &[Vec<Candidate<'a>>],
) -> Outcome<'a> {
    let mut outcome = remove_in_order(context, blockers, &orders[0], Steering::default());
    // If no candidate can go even alone, or all can go together, the order makes no difference.
    if outcome.removed.is_empty() || outcome.kept.is_empty() {
        return outcome;
    }
    let mut best_order = 0;
    let mut best_score = outcome.score(context);
    for (index, order) in orders.iter().enumerate().skip(1) {
        outcome.drains.reset(&mut context.sim);
        outcome = remove_in_order(context, blockers, order, Steering::default());
        if outcome.score(context) > best_score {
            best_order = index;
            best_score = outcome.score(context);
        }
    }
    if best_order != orders.len() - 1 {
        outcome.drains.reset(&mut context.sim);
        outcome = remove_in_order(context, blockers, &orders[best_order], Steering::default());
    }
    outcome
}

/// Removes as many of the candidates as can go, and leaves the simulation so.
pub(crate) fn remove_in_order<'a>(
    context: &mut PlanningContext,
    blockers: &'a Blockers,
    order: &[Candidate<'a>],
    steering: Steering,
) -> Outcome<'a> {
    RemovalSimulator::new(context, blockers, order, steering).run()
}

/// Why an attempt to remove a candidate failed.
pub(crate) enum Failure {
    Blocked(Cause),
    /// This pod fits on no node that stays. It replaces one of the node's own, or else the plan had put it there.
    Unplaced {
        pod: PodId,
        is_own: bool,
    },
}

impl Failure {
    pub fn into_cause(self, context: &PlanningContext) -> Cause {
        match self {
            Self::Blocked(cause) => cause,
            Self::Unplaced { pod, is_own: false } => Cause::NeededAsTarget { pod: context.sim.pod(pod).clone() },
            Self::Unplaced { pod, is_own: true } => {
                let detail = match context.sim.pre_filter(pod) {
                    // The drain was rolled back, so the pod itself is what uses its ReadWriteOncePod claim.
                    Some(failure) if failure.code != UnschedulableReason::ClaimInUse => {
                        format!(": {}", failure.message)
                    }
                    _ if context.sim.shares_device_claim(pod) => super::MAY_BE_STRANDED.into(),
                    _ => String::new(),
                };
                Cause::NoPlaceToMove { pod: context.sim.pod(pod).clone(), detail }
            }
        }
    }
}

/// Between the calls that [`RemovalSimulator::run`] makes:
/// - exactly the nodes of `removed` are drained in `drains` and counted in `removals`;
/// - every pod that they evict or displace is on a node that stays, unless it is expendable;
/// - a candidate that has been tried is in either `removed` or `failures`.
struct RemovalSimulator<'a, 'context> {
    context: &'context mut PlanningContext,
    blockers: &'a Blockers,
    drains: DrainSimulator,
    /// The candidates for the next pass, in order.
    to_try: Vec<Candidate<'a>>,
    removed: Vec<Candidate<'a>>,
    removals: OtherRemovals,
    /// `removals` as it was before the first.
    no_removals: OtherRemovals,
    /// Prepared on a candidate's first drain, and used again for later ones.
    replacements: FxHashMap<NodeId, Vec<PodId>>,
    failures: FxHashMap<NodeId, Failure>,
}

impl<'a, 'context> RemovalSimulator<'a, 'context> {
    fn new(
        context: &'context mut PlanningContext,
        blockers: &'a Blockers,
        candidates: &[Candidate<'a>],
        steering: Steering,
    ) -> Self {
        // Pods go first to nodes that stay in any case, and then to the candidates that are least likely to go.
        let evictable = candidates.iter().filter(|candidate| candidate.evictions.forbidden.is_empty());
        let may_go: Vec<NodeId> = evictable.map(|candidate| candidate.node).collect();
        let may_go_set: FxHashSet<NodeId> = may_go.iter().copied().collect();
        let staying =
            context.existing_nodes.iter().map(|existing| existing.id).filter(|node| !may_go_set.contains(node));
        let drains = DrainSimulator::new(context, blockers, staying.chain(may_go.into_iter().rev())).steered(steering);
        let removals = OtherRemovals::none(context);
        Self {
            context,
            blockers,
            drains,
            to_try: candidates.to_vec(),
            removed: Vec::new(),
            no_removals: removals.clone(),
            removals,
            replacements: FxHashMap::default(),
            failures: FxHashMap::default(),
        }
    }

    /// Removes candidates until no more can go. One removal can make another possible, as when it takes away a pod
    /// that another's anti-affinity avoids, so those that failed are tried again after any success.
    fn run(mut self) -> Outcome<'a> {
        loop {
            let removed_before = self.removed.len();
            for candidate in std::mem::take(&mut self.to_try) {
                if let Err(failure) = self.try_remove(candidate) {
                    self.failures.insert(candidate.node, failure);
                    self.to_try.push(candidate);
                }
            }
            if self.removed.len() == removed_before {
                return self.finish();
            }
            if self.drains.has_order_dependent_placement(&self.context.sim) {
                self.revalidate_all();
            }
        }
    }

    fn try_remove(&mut self, candidate: Candidate<'a>) -> Result<(), Failure> {
        let node = candidate.node;
        let existing = &self.context.existing_nodes[node.index()];
        if let Some(cause) = self.blockers.of(self.context, existing, &self.removals).next() {
            return Err(Failure::Blocked(cause));
        }
        let evicted = &candidate.evictions.pods;
        let replacements =
            self.replacements.entry(node).or_insert_with(|| prepare_replacements(self.context, node, evicted));
        let displaced: Vec<PodId> = self.context.sim.placed_on(node).collect();
        let drain = Drain { node, evicted, replacements, displaced: &displaced };
        self.drains.try_drain(&mut self.context.sim, &drain).map_err(|pod| self.unplaced(node, pod))?;
        self.accept(candidate);
        Ok(())
    }

    fn accept(&mut self, candidate: Candidate<'a>) {
        let existing = &self.context.existing_nodes[candidate.node.index()];
        self.removals.add(self.context, existing, candidate.evictions);
        self.failures.remove(&candidate.node);
        self.removed.push(candidate);
    }

    /// Simulates the accepted removals again with all their nodes drained at once, which changes what affinity and
    /// spread allow. A node with a pod that then fits nowhere is kept and not tried again, and the rest are
    /// simulated once more without it.
    fn revalidate_all(&mut self) {
        loop {
            let mut placements = self.drains.placements(&self.context.sim);
            let removed = std::mem::take(&mut self.removed);
            let sim = &mut self.context.sim;
            self.drains.reset(sim);
            self.removals.clone_from(&self.no_removals);

            let mut source_of: FxHashMap<PodId, NodeId> = FxHashMap::default();
            for candidate in &removed {
                let replacements = self.replacements.get(&candidate.node).into_iter().flatten().copied();
                source_of.extend(sim.placed_on(candidate.node).chain(replacements).map(|pod| (pod, candidate.node)));
                self.drains.empty_node(sim, candidate.node, &candidate.evictions.pods);
            }
            placements.retain(|(pod, _)| source_of.contains_key(pod));
            let unplaced = self.drains.replay(sim, &placements);

            for &pod in &unplaced {
                self.failures.insert(source_of[&pod], self.unplaced(source_of[&pod], pod));
            }
            for candidate in removed {
                if !self.failures.contains_key(&candidate.node) {
                    self.accept(candidate);
                }
            }
            if unplaced.is_empty() {
                return;
            }
        }
    }

    fn finish(mut self) -> Outcome<'a> {
        let mut kept = Vec::new();
        for (node, failure) in std::mem::take(&mut self.failures) {
            kept.push(KeptNode { node, cause: failure.into_cause(self.context) });
        }
        let mut removed = Vec::new();
        for candidate in self.removed {
            removed.push(RemovedNode {
                candidate,
                replacements: self.replacements.remove(&candidate.node).unwrap_or_default(),
            });
        }
        let move_order = self.drains.move_order(&self.context.sim);
        Outcome { removed, kept, move_order, removals: self.removals, drains: self.drains }
    }

    fn unplaced(&self, node: NodeId, pod: PodId) -> Failure {
        Failure::Unplaced { pod, is_own: self.replacements.get(&node).is_some_and(|own| own.contains(&pod)) }
    }
}

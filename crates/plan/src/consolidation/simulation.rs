//! Simulates a target on the cluster as it is now, with every filter, and drops what no longer works or pays.

use super::kept::why_kept;
use super::round::Round;
use super::state::{NodeRequest, StartedReplacement, Target, TargetLaunch, TargetStep};
use crate::context::PlanningContext;
use crate::down::{
    Candidate, Cause, KeptNode, OtherRemovals, Outcome, RemovedNode, Steering, pod_that_needs, remove_in_order,
};
use crate::steps::{SimulatedStep, StepSimulator};
use bellows_fit::NodeId;
use bellows_model::{DisruptionReason, Str, total_price};
use rustc_hash::FxHashSet;

/// A node that has to stay after all takes pods, which changes where all the others land. So the simulation is repeated
/// without it. The last pass is valid even if it drops more.
const MAX_PASSES: usize = 4;

pub(super) struct Simulated<'a> {
    /// The plan's scale-down, with the reasons for all the other candidates.
    pub outcome: Outcome<'a>,
    pub steps: Vec<SimulatedStep<'a>>,
}

/// What the target would gain an hour, less the discount. The simulation is left as it was.
pub(super) fn gain_of(target: &mut Target, round: &Round, context: &mut PlanningContext) -> f64 {
    if !target.has_work() {
        return 0.0;
    }
    let before = context.sim.checkpoint();
    let pass = Pass::until_stable(target, round, context);
    let deletions = pass.removed.iter().map(|removed| round.gains[&removed.candidate.node].net());
    let gain: f64 = deletions.chain(pass.step_gains.iter().copied()).sum();
    context.sim.rollback(before);
    gain - round.discount.amount_for(pass.saving(round, context))
}

/// Leaves the simulation as the plan would leave the cluster. With `may_extend`, the target also gets every other node
/// that can go on top of it and pays.
pub(super) fn simulate<'a>(
    target: &mut Target,
    may_extend: bool,
    round: &Round<'a>,
    context: &mut PlanningContext,
) -> Simulated<'a> {
    let before = context.sim.checkpoint();
    let mut pass = Pass::until_stable(target, round, context);
    if may_extend && pass.steps.is_empty() {
        // Without steps to follow, a node can go even if others' pods were to move there, since they can move elsewhere.
        let others = pass.others_that_pay(round, context);
        context.sim.rollback(before);
        pass = Pass::run(target, &pass.staying, &others, round, context);
    } else if may_extend {
        pass.delete_others_after_steps(target, round, context);
    }
    pass.finish(round, context)
}

/// One simulation of a target.
struct Pass<'a> {
    simulator: StepSimulator,
    removed: Vec<RemovedNode<'a>>,
    kept: Vec<KeptNode>,
    move_order: Vec<bellows_fit::PodId>,
    steps: Vec<SimulatedStep<'a>>,
    /// For each of those, what it gains an hour.
    step_gains: Vec<f64>,
    /// The nodes that were meant to go and cannot, by this pass or an earlier one.
    staying: FxHashSet<NodeId>,
}

impl<'a> Pass<'a> {
    fn until_stable(target: &mut Target, round: &Round<'a>, context: &mut PlanningContext) -> Self {
        let before = context.sim.checkpoint();
        let mut staying = FxHashSet::default();
        let mut passes = 1;
        loop {
            let launches = target.launch_count();
            let pass = Self::run(target, &staying, &[], round, context);
            if passes == MAX_PASSES || (pass.staying == staying && target.launch_count() == launches) {
                return pass;
            }
            staying = pass.staying;
            passes += 1;
            context.sim.rollback(before);
        }
    }

    /// Rewrites the target to what worked. `others` are tried after its deletions.
    fn run(
        target: &mut Target,
        staying: &FxHashSet<NodeId>,
        others: &[Candidate<'a>],
        round: &Round<'a>,
        context: &mut PlanningContext,
    ) -> Self {
        let started = context.consolidation.replacements.clone();
        let (launching, draining): (Vec<_>, Vec<_>) = started.iter().partition(|started| !started.awaited.is_empty());
        if launching.is_empty() {
            target.delete_what_needs_no_launch();
        }
        let mut order = unconditional_removals(target, &draining, round, context);
        // A plain deletion's pods can land in any group, so it has to pay in money.
        let pays = |candidate: &Candidate| !round.gains[&candidate.node].rests_on_preference();
        order.extend(round.candidates_named(&target.deletions).into_iter().filter(pays));
        let in_steps = launching.iter().flat_map(|started| &started.remove).chain(target.nodes_in_steps());
        let meant_to_go = order.iter().copied().chain(round.candidates_named(in_steps));
        let leaving = unblocked(meant_to_go.filter(|candidate| !staying.contains(&candidate.node)), round, context);
        round.simulate_soft_taints(context, &leaving);

        order.extend(others.iter().copied().filter(pays));
        let mut seen = FxHashSet::default();
        order.retain(|candidate| seen.insert(candidate.node));
        let steering = if context.mode.place_moved_pods_by_score {
            Steering::by_score(leaving.clone())
        } else {
            Steering::as_packed(leaving.clone(), target.placements.clone())
        };
        let Outcome { removed, kept, move_order, removals, drains } =
            remove_in_order(context, round.blockers, &order, steering);
        let simulator = StepSimulator::new(context, drains, removals);
        let mut pass = Self {
            simulator,
            removed,
            kept,
            move_order,
            steps: Vec::new(),
            step_gains: Vec::new(),
            staying: staying.clone(),
        };

        let is_chosen = |removed: &&RemovedNode| {
            !removed.candidate.evictions.pods.is_empty() && round.is_eligible(removed.candidate.node)
        };
        target.deletions =
            pass.removed.iter().filter(is_chosen).map(|removed| name_of(removed.candidate, context).clone()).collect();
        for started in launching.into_iter().filter(|started| !started.reason.is_maintenance()) {
            let add = started.awaited.iter().map(|request| TargetLaunch { request: request.clone(), pods: Vec::new() });
            let step = TargetStep { add: add.collect(), remove: started.remove.clone() };
            pass.take_step(&step, Some(started), round, context);
        }
        for step in std::mem::take(&mut target.steps) {
            target.steps.extend(pass.take_step(&step, None, round, context));
        }
        let gone = pass.gone();
        pass.staying.extend(leaving.difference(&gone));
        pass
    }

    /// What it saves an hour on top of the steps that are under way, which the discount has counted already.
    fn saving(&self, round: &Round, context: &PlanningContext) -> f64 {
        let is_new = |node: &NodeId| !context.consolidation.is_removal_under_way(&context.existing_nodes[node.index()]);
        let deleted = self.removed.iter().map(|removed| removed.candidate.node).filter(is_new);
        let steps = self.steps.iter().filter(|step| step.id.is_none()).map(|step| step.saves_per_hour);
        total_price(deleted.filter_map(|node| round.gains[&node].price).chain(steps))
    }

    /// The nodes whose deletion would pay on top of its own.
    fn others_that_pay(&self, round: &Round<'a>, context: &PlanningContext) -> Vec<Candidate<'a>> {
        let discount = round.discount.after(self.saving(round, context));
        round.searched().filter(|candidate| round.gains[&candidate.node].pays_under(discount)).collect()
    }

    fn gone(&self) -> FxHashSet<NodeId> {
        let in_steps = self.steps.iter().flat_map(|step| &step.removed);
        self.removed.iter().chain(in_steps).map(|removed| removed.candidate.node).collect()
    }

    /// Returns the part of the step that works, if that pays. One that has started goes on even if it no longer does.
    fn take_step(
        &mut self,
        step: &TargetStep,
        started: Option<&StartedReplacement>,
        round: &Round<'a>,
        context: &mut PlanningContext,
    ) -> Option<TargetStep> {
        let before = self.simulator.savepoint(context);
        let mut added = Vec::new();
        for launch in &step.add {
            let Some(offer) = round.offers.find(&launch.request) else { continue };
            let node = match started {
                Some(_) => Some(self.simulator.add_node(context, offer)),
                None => round.offers.launch(offer, &mut self.simulator, context),
            };
            if let Some(node) = node {
                self.simulator.drains.prefer(&launch.pods, node);
                added.push((node, launch, offer));
            }
        }
        let mut removed = Vec::new();
        for candidate in round.candidates_named(&step.remove) {
            // A node that is empty by now has gone before the steps.
            if !self.simulator.drains.has_drained(candidate.node) {
                removed.extend(self.simulator.drain(context, round.blockers, candidate).ok());
            }
        }

        let gains = || removed.iter().map(|removed| round.gains[&removed.candidate.node]);
        let gain =
            gains().map(|gain| gain.net()).sum::<f64>() - added.iter().map(|(.., offer)| offer.cost()).sum::<f64>();
        let prices = gains().filter_map(|gain| gain.price).chain(added.iter().map(|(.., offer)| -offer.price));
        let saves_per_hour = total_price(prices);
        let pays_in_money = saves_per_hour > gains().map(|gain| gain.eviction_cost).sum();
        let is_for_preference = !pays_in_money && gains().any(|gain| gain.has_preferred_group);
        let is_priced = added.is_empty() || gains().all(|gain| gain.price.is_some());
        let new_nodes: Vec<(NodeId, NodeRequest)> =
            added.iter().map(|(node, launch, _)| (*node, launch.request.clone())).collect();
        let is_worth_it = gain > 0.0
            && is_priced
            && (!is_for_preference || self.moves_to_preferred_groups(&removed, &new_nodes, round, context));
        if removed.is_empty() || (started.is_none() && !is_worth_it) {
            self.simulator.rollback(context, before);
            return None;
        }
        let is_used = |node: NodeId| context.sim.placed_on(node).next().is_some();
        let worked = TargetStep {
            add: added.iter().filter(|(node, ..)| is_used(*node)).map(|(_, launch, _)| (*launch).clone()).collect(),
            remove: removed.iter().map(|removed| name_of(removed.candidate, context).clone()).collect(),
        };
        let reason = if is_for_preference { DisruptionReason::Preferred } else { DisruptionReason::Cheaper };
        self.steps.push(SimulatedStep {
            id: started.map(|started| started.id),
            reason: started.map_or(reason, |started| started.reason),
            added: new_nodes,
            removed,
            saves_per_hour,
        });
        self.step_gains.push(gain);
        Some(worked)
    }

    /// Whether each node that counts on a preference sends pods to a group of a higher priority. The scheduler may put its
    /// other pods in the gaps of any node.
    fn moves_to_preferred_groups(
        &self,
        removed: &[RemovedNode],
        new_nodes: &[(NodeId, NodeRequest)],
        round: &Round,
        context: &PlanningContext,
    ) -> bool {
        let priority_of = |node: NodeId| {
            let mut launched = self.steps.iter().flat_map(|step| &step.added).chain(new_nodes);
            let group = match launched.find(|(new, _)| *new == node) {
                Some((_, request)) => round.offers.find(request)?.group,
                None => context.existing_nodes.get(node.index())?.membership.as_ref()?.group,
            };
            round.offers.priorities[group]
        };
        let mut returning = removed.iter().filter(|old| round.gains[&old.candidate.node].has_preferred_group);
        returning.all(|old| {
            let mut targets = old.replacements.iter().filter_map(|&pod| context.sim.node_of(pod));
            targets.any(|node| priority_of(node) > round.offers.priorities[old.candidate.group])
        })
    }

    fn delete_others_after_steps(&mut self, target: &mut Target, round: &Round<'a>, context: &mut PlanningContext) {
        let gone = self.gone();
        for candidate in self.others_that_pay(round, context) {
            let is_free = pod_that_needs(&context.sim, candidate.node).is_none();
            if is_free && !gone.contains(&candidate.node) {
                let step = TargetStep { add: Vec::new(), remove: vec![name_of(candidate, context).clone()] };
                target.steps.extend(self.take_step(&step, None, round, context));
            }
        }
    }

    /// Gives a reason for every candidate that the plan's scale-down does not remove.
    fn finish(mut self, round: &Round<'a>, context: &mut PlanningContext) -> Simulated<'a> {
        let gone = self.gone();
        // A drain that is under way or paid for is judged as the scheduler would place its pods.
        let is_committed =
            |node: NodeId| context.consolidation.is_removal_under_way(&context.existing_nodes[node.index()]);
        self.kept.retain(|kept| !gone.contains(&kept.node) && is_committed(kept.node));
        self.simulator.drains.place_by_first_fit();
        let discount = round.discount.after(self.saving(round, context));
        let explained: FxHashSet<NodeId> = self.kept.iter().map(|kept| kept.node).collect();
        for &candidate in round.candidates {
            if !gone.contains(&candidate.node) && !explained.contains(&candidate.node) {
                let cause = why_kept(candidate, &mut self.simulator, discount, round, context);
                self.kept.push(KeptNode { node: candidate.node, cause });
            }
        }
        for (position, step) in self.steps.iter().enumerate() {
            let cause =
                Cause::Replaced { step: position + 1, saves_per_hour: step.saves_per_hour, reason: step.reason };
            self.kept.extend(
                step.removed.iter().map(|removed| KeptNode { node: removed.candidate.node, cause: cause.clone() }),
            );
        }
        let StepSimulator { drains, removals, .. } = self.simulator;
        let outcome = Outcome { removed: self.removed, kept: self.kept, move_order: self.move_order, removals, drains };
        Simulated { outcome, steps: self.steps }
    }
}

fn name_of<'c>(candidate: Candidate, context: &'c PlanningContext) -> &'c Str {
    &context.existing_nodes[candidate.node.index()].node.name
}

/// The removals that need no search: drains under way, nodes whose replacements are ready, and unready or empty nodes.
fn unconditional_removals<'a>(
    target: &Target,
    replaced: &[&StartedReplacement],
    round: &Round<'a>,
    context: &PlanningContext,
) -> Vec<Candidate<'a>> {
    let existing = |candidate: &Candidate| &context.existing_nodes[candidate.node.index()];
    let mut order: Vec<Candidate> = round.draining(context).collect();
    order.extend(round.candidates_named(replaced.iter().flat_map(|started| &started.remove)));
    order.extend(round.candidates.iter().filter(|candidate| {
        let is_empty = candidate.evictions.pods.is_empty();
        !existing(candidate).ready || (is_empty && !target.kept_empty.contains(&existing(candidate).node.name))
    }));
    order
}

/// The nodes that evicted pods have to avoid. Leaving out those that are sure to stay saves a pass.
fn unblocked<'a>(
    candidates: impl Iterator<Item = Candidate<'a>>,
    round: &Round,
    context: &PlanningContext,
) -> FxHashSet<NodeId> {
    let mut removals = OtherRemovals::none(context);
    let mut nodes = FxHashSet::default();
    for candidate in candidates {
        let existing = &context.existing_nodes[candidate.node.index()];
        if existing.ready
            && !existing.draining
            && !nodes.contains(&candidate.node)
            && round.blockers.of(context, existing, &removals).next().is_none()
        {
            removals.add(context, existing, candidate.evictions);
            nodes.insert(candidate.node);
        }
    }
    nodes
}

//! Fits a search's answer to pods that land where the scheduler's scores say, as they do in a running cluster.
//!
//! The scheduler fills nodes evenly, so it packs less tightly than the search. A *rehearsal* simulates the drains in turn,
//! and launches a node whenever one would fail without it. Small changes to the list of drains are then rehearsed too,
//! and those that gain more are kept.

use super::cutting::{Turn, cut};
use super::round::Round;
use super::state::{Target, TargetLaunch};
use crate::context::PlanningContext;
use crate::down::{Candidate, DrainSimulator, Failure, OtherRemovals, Steering, headroom_on, load_of};
use crate::steps::NodeOffer;
use crate::steps::StepSimulator;
use bellows_fit::{NodeId, PodId};
use fastrand::Rng;
use rustc_hash::FxHashSet;
use std::cmp::Reverse;

/// The changes that are tried for each node that could go, and the work that they may take in all. Work is counted in
/// runs of the filters, each of which takes about a fifth of a microsecond with its scoring.
const CHANGES_PER_NODE: usize = 5;
const MAX_WORK: u64 = 1_500_000;
/// A node that stays after all attracts pods, so the rehearsal is repeated without it.
const MAX_REPEATS: usize = 4;
/// A pod that this many kinds of node do not help is not going to be helped.
const MAX_OFFERS_TRIED: usize = 6;
/// Outcomes of the scheduler's random choices that each drain has to work under.
const DRAWS: u8 = 4;
const MAX_SMALL_CLUSTER: usize = 500;

/// Whether rehearsals are quick enough to be made after every change, and under several draws.
pub(super) fn is_small(context: &PlanningContext) -> bool {
    context.existing_nodes.len() <= MAX_SMALL_CLUSTER
}

/// The nodes to drain, in order, and the nodes to launch for them if any are needed.
#[derive(Clone, Default)]
pub(super) struct Draft<'a> {
    pub drains: Vec<Candidate<'a>>,
    pub launches: Vec<&'a NodeOffer>,
}

impl<'a> Draft<'a> {
    pub fn of(target: &Target, round: &'a Round<'a>) -> Self {
        let launches = target.steps.iter().flat_map(|step| &step.add);
        Self {
            drains: round.candidates_named(target.deletions.iter().chain(target.nodes_in_steps())),
            launches: launches.filter_map(|launch| round.offers.find(&launch.request)).collect(),
        }
    }

    /// The large gaps are the first to be filled, so the nodes with the largest pods have to come first. Among those, and
    /// among the launches, the cheapest come last, where a drain is most likely to fail and a node to stay half empty.
    pub fn sort(&mut self, context: &PlanningContext) {
        self.drains.sort_by_cached_key(|candidate| {
            let largest_pod = candidate.evictions.pods.iter().map(|pod| load_of(pod)).max();
            (largest_pod.is_some(), Reverse(largest_pod), Reverse((candidate.price(context) * 1e6) as i64))
        });
        self.launches.sort_by(|a, b| b.price.total_cmp(&a.price));
    }

    /// What its rehearsal gains an hour. The drains that fail in that are dropped.
    pub fn gain(&mut self, round: &'a Round<'a>, context: &mut PlanningContext) -> f64 {
        total_gain(&self.rehearse_until_stable(round, context), round)
    }

    /// Keeps those of some random changes that make its rehearsal gain more. It drains only nodes of `eligible`.
    pub fn improve(&mut self, eligible: &[Candidate<'a>], round: &'a Round<'a>, context: &mut PlanningContext) {
        let work_before = context.sim.work();
        let mut best_gain = self.gain(round, context);
        let mut rng = Rng::with_seed(0);
        for _ in 0..eligible.len() * CHANGES_PER_NODE {
            if context.sim.work() - work_before > MAX_WORK {
                return;
            }
            let changed = self.changed(eligible, round, &mut rng);
            let turns = changed.rehearse(round, context);
            if turns.len() == changed.drains.len() && total_gain(&turns, round) > best_gain + 1e-9 {
                best_gain = total_gain(&turns, round);
                *self = changed;
                self.keep_launches_of(&turns, round);
            }
        }
    }

    fn changed(&self, eligible: &[Candidate<'a>], round: &'a Round<'a>, rng: &mut Rng) -> Self {
        let mut draft = self.clone();
        // Of ten changes, two drop a drain, two add one, three swap one, one drops a launch and two swap one.
        let kind = rng.u8(..10);
        let swaps_launch = kind >= 8;
        let drops_drain = matches!(kind, 0 | 1 | 4..=6);
        let adds_drain = matches!(kind, 2..=6) || (swaps_launch && rng.bool());
        let drops_launch = kind >= 7 || (kind <= 1 && rng.bool());
        if drops_drain && let Some(position) = rng.choice(0..draft.drains.len()) {
            draft.drains.remove(position);
        }
        let staying: Vec<&Candidate> =
            eligible.iter().filter(|candidate| draft.drains.iter().all(|drain| drain.node != candidate.node)).collect();
        if adds_drain && let Some(&candidate) = rng.choice(staying) {
            draft.drains.insert(rng.usize(..=draft.drains.len()), candidate);
        }
        if drops_launch && let Some(position) = rng.choice(0..draft.launches.len()) {
            draft.launches.remove(position);
        }
        if swaps_launch && let Some(offer) = rng.choice(round.offers.available().collect::<Vec<_>>()) {
            draft.launches.insert(rng.usize(..=draft.launches.len()), offer);
        }
        draft
    }

    fn keep_launches_of(&mut self, turns: &[Turn], round: &'a Round<'a>) {
        let launches = turns.iter().flat_map(|turn| &turn.launches);
        self.launches = launches.filter_map(|launch| round.offers.find(&launch.request)).collect();
    }

    pub fn into_target(mut self, round: &'a Round<'a>, context: &mut PlanningContext) -> Target {
        let mut target = Target::default();
        cut(self.rehearse_until_stable(round, context), round, context, &mut target);
        target
    }

    /// Drops the drains that fail, and those at the end that do not pay.
    fn rehearse_until_stable(&mut self, round: &'a Round<'a>, context: &mut PlanningContext) -> Vec<Turn<'a>> {
        let mut repeats = 0;
        loop {
            let mut turns = self.rehearse(round, context);
            let (mut best_gain, mut best_length) = (0.0, 0);
            for (position, gain) in running_gains(&turns, round).enumerate() {
                if gain > best_gain {
                    (best_gain, best_length) = (gain, position + 1);
                }
            }
            turns.truncate(best_length);
            let is_stable = turns.len() == self.drains.len();
            self.drains = turns.iter().map(|turn| turn.candidate).collect();
            if is_stable || repeats == MAX_REPEATS {
                self.keep_launches_of(&turns, round);
                return turns;
            }
            repeats += 1;
        }
    }

    /// Returns the drains that work. The simulation is left as it was.
    fn rehearse(&self, round: &'a Round<'a>, context: &mut PlanningContext) -> Vec<Turn<'a>> {
        let before = context.sim.checkpoint();
        let mut rehearsal = Rehearsal::start(self, round, context);
        let turns = self.drains.iter().filter_map(|&candidate| rehearsal.take_turn(candidate, context)).collect();
        context.sim.rollback(before);
        turns
    }
}

/// After each turn: what it and those before it gain, less the discount on what they save.
fn running_gains(turns: &[Turn], round: &Round) -> impl Iterator<Item = f64> {
    let (mut gain, mut saving) = (0.0, 0.0);
    turns.iter().map(move |turn| {
        gain += turn.gain(round);
        saving += turn.saving(round);
        gain - round.discount.amount_for(saving)
    })
}

fn total_gain(turns: &[Turn], round: &Round) -> f64 {
    running_gains(turns, round).last().unwrap_or(0.0)
}

struct Rehearsal<'a> {
    simulator: StepSimulator,
    round: &'a Round<'a>,
    /// The draft's launches that no drain has needed yet.
    spare: Vec<&'a NodeOffer>,
}

impl<'a> Rehearsal<'a> {
    /// What is under way comes before the draft's drains.
    fn start(draft: &Draft<'a>, round: &'a Round<'a>, context: &mut PlanningContext) -> Self {
        let started = context.consolidation.replacements.clone();
        let mut under_way: Vec<Candidate> = round.draining(context).collect();
        let replaced = round.candidates_named(started.iter().flat_map(|started| &started.remove));
        under_way.extend(replaced.into_iter().filter(|old| !context.existing_nodes[old.node.index()].draining));

        let leaving: FxHashSet<NodeId> = under_way.iter().chain(&draft.drains).map(|drain| drain.node).collect();
        round.simulate_soft_taints(context, &leaving);
        let all_nodes = context.existing_nodes.iter().map(|existing| existing.id);
        let drains = DrainSimulator::new(context, round.blockers, all_nodes).steered(Steering::by_score(leaving));
        let mut simulator = StepSimulator::new(context, drains, OtherRemovals::none(context));
        for offer in started.iter().flat_map(|started| &started.awaited).filter_map(|node| round.offers.find(node)) {
            simulator.add_node(context, offer);
        }
        for candidate in under_way {
            // One that fails leaves more capacity for the draft, and the plan says why it fails.
            let _ = simulator.drain(context, round.blockers, candidate);
        }
        Self { simulator, round, spare: draft.launches.clone() }
    }

    /// The scheduler breaks ties at random, so a drain has to work under several draws. One that works by luck would
    /// leave a new node idle, or a pod pending.
    fn drain(&mut self, candidate: Candidate<'a>, context: &mut PlanningContext) -> Result<(), Failure> {
        let draws = if is_small(context) { DRAWS } else { 1 };
        let failure = (1..draws).find_map(|draw| {
            self.simulator.drains.set_draw(draw);
            self.simulator.obstacle(context, self.round.blockers, candidate)
        });
        self.simulator.drains.set_draw(0);
        match failure {
            Some(failure) => Err(failure),
            None => self.simulator.drain(context, self.round.blockers, candidate).map(drop),
        }
    }

    /// A node is launched only once the drain fails without it. An empty node attracts the small pods that would have
    /// fitted elsewhere.
    fn take_turn(&mut self, candidate: Candidate<'a>, context: &mut PlanningContext) -> Option<Turn<'a>> {
        let mut turn = Turn { candidate, launches: Vec::new() };
        let mut stuck = match self.drain(candidate, context) {
            Ok(()) => return Some(turn),
            Err(Failure::Unplaced { pod, is_own: true }) if self.round.may_launch_for(candidate.node) => pod,
            Err(_) => return None,
        };
        let before = (self.simulator.savepoint(context), self.spare.clone());
        let most_launches = candidate.evictions.pods.len() + headroom_on(&context.sim, candidate.node).count();
        while turn.launches.len() < most_launches
            && let Some((offer, next_stuck)) = self.launch_for(stuck, candidate, context)
        {
            turn.launches.push(TargetLaunch { request: offer.request.clone(), pods: Vec::new() });
            match next_stuck {
                Some(pod) => stuck = pod,
                None => return Some(turn),
            }
        }
        self.simulator.rollback(context, before.0);
        self.spare = before.1;
        None
    }

    /// Launches a node that gets the drain past this pod, and tries the drain again. Returns the node, with the pod that
    /// the drain fails at next. The draft's launches come first, and then the cheapest.
    fn launch_for(
        &mut self,
        stuck: PodId,
        candidate: Candidate<'a>,
        context: &mut PlanningContext,
    ) -> Option<(&'a NodeOffer, Option<PodId>)> {
        let mut offers: Vec<&NodeOffer> = self.spare.iter().copied().chain(self.round.offers.available()).collect();
        let priority = |offer: &NodeOffer| self.round.offers.priorities[offer.group];
        offers.sort_by_key(|offer| Reverse(priority(offer)));
        let mut tried: Vec<&NodeOffer> = Vec::new();
        for offer in offers {
            // As in a scale-up, only the groups with the highest priority among those that fit get nodes.
            if tried.len() == MAX_OFFERS_TRIED || tried.first().is_some_and(|first| priority(first) > priority(offer)) {
                break;
            }
            if tried.iter().any(|other| other.request == offer.request) || !offer.could_take(stuck, context) {
                continue;
            }
            tried.push(offer);
            let before = self.simulator.savepoint(context);
            let Some(node) = self.round.offers.launch(offer, &mut self.simulator, context) else { continue };
            let next_stuck = match self.drain(candidate, context) {
                Err(Failure::Unplaced { pod, .. }) => Some(pod),
                _ => None,
            };
            // Each attempt has its own copies of the pods.
            let is_same_pod = |pod: PodId| context.sim.pod(pod).key == context.sim.pod(stuck).key;
            if next_stuck.is_some_and(is_same_pod) || (next_stuck.is_none() && !context.runs_workload(node)) {
                self.simulator.rollback(context, before);
                continue;
            }
            if let Some(position) = self.spare.iter().position(|spare| spare.request == offer.request) {
                self.spare.remove(position);
            }
            return Some((offer, next_stuck));
        }
        None
    }
}

//! Finds a step for each due node, on top of the plan's scale-down and of consolidation's steps.
//!
//! It tries, in this order: the free capacity of the nodes that stay, new nodes of the node's own group, new nodes of
//! another group, and last the free capacity of other due nodes, from which its pods will have to move again.

use super::due::{DueEntry, DueNodes, Obstacle};
use crate::context::PlanningContext;
use crate::down::{Blockers, Candidate, Cause, Failure, KeptNode, Outcome, RemovedNode};
use crate::groups::GroupId;
use crate::limits::NodeSize;
use crate::steps::{NodeOffer, SimulatedStep, StepSimulator};
use crate::up::group_priorities;
use crate::{Expander, StartedReplacement};
use bellows_fit::NodeId;
use bellows_model::{DisruptionReason, Pod, PodRole, total_price};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::sync::Arc;

/// A group's new nodes can be much smaller than its old ones, after a change of its instance type.
const MAX_LAUNCHES_PER_STEP: usize = 8;

/// Only this many steps are checked against the scheduler's scores, which is dear. Later ones will not start soon.
const STEPS_CHECKED_BY_SCORE: usize = 10;

/// The scheduler breaks ties at random, so a drain that launches nothing has to work under this many draws.
const DRAWS: u8 = 3;

impl DueNodes {
    /// Adds the steps to `steps`, and gives each due node that stays the cause that keeps it from being replaced.
    pub fn plan_steps<'a>(
        &mut self,
        context: &mut PlanningContext,
        blockers: &'a Blockers,
        outcome: Outcome<'a>,
        steps: &mut Vec<SimulatedStep<'a>>,
    ) -> Outcome<'a> {
        if self.entries.is_empty() {
            return outcome;
        }
        let Outcome { removed, kept, move_order, removals, drains } = outcome;
        let mut kept: FxHashMap<NodeId, Cause> = kept.into_iter().map(|kept| (kept.node, kept.cause)).collect();
        let in_steps = steps.iter().flat_map(|step| &step.removed);
        let gone: FxHashSet<NodeId> = removed.iter().chain(in_steps).map(|removed| removed.candidate.node).collect();
        let offers = offers_by_preference(context);
        let simulator = StepSimulator::after(context, drains, removals, steps, &offers);
        let mut replacer = Replacer { simulator, blockers, offers: &offers, step_count: 0 };

        for entry in self.entries.iter_mut().filter(|entry| !gone.contains(&entry.node)) {
            let existing = &context.existing_nodes[entry.node.index()];
            let started = context.consolidation.replacement_of(&existing.node.name).cloned();
            let is_under_way = context.consolidation.is_removal_under_way(existing);
            if let Some(cause) = kept.get(&entry.node).filter(|_| is_under_way) {
                entry.obstacle = Some(Obstacle::blocked(cause.clone(), None));
            } else if entry.obstacle.is_none() {
                match replacer.step_for(context, entry, started.as_ref()) {
                    Ok(step) => {
                        let (saves_per_hour, reason) = (step.saves_per_hour, step.reason);
                        steps.push(step);
                        kept.insert(entry.node, Cause::Replaced { step: steps.len(), saves_per_hour, reason });
                    }
                    Err(obstacle) => entry.obstacle = Some(obstacle),
                }
            }
            if let Some(Obstacle::Blocked { cause, .. }) = &entry.obstacle {
                kept.insert(entry.node, Cause::clone(cause));
            }
        }
        let StepSimulator { drains, removals, .. } = replacer.simulator;
        let kept = kept.into_iter().map(|(node, cause)| KeptNode { node, cause }).collect();
        Outcome { removed, kept, move_order, removals, drains }
    }
}

/// Every node that could be launched, by the priority expander's order and then by price.
fn offers_by_preference(context: &PlanningContext) -> Vec<NodeOffer> {
    let mut priorities = vec![None; context.groups.len()];
    if context.options.expanders.contains(&Expander::Priority) {
        // Scale-up has warned of whatever is wrong with the ConfigMap.
        priorities = group_priorities(context, &mut Vec::new());
    }
    let mut offers: Vec<NodeOffer> =
        GroupId::all(context.groups.len()).flat_map(|group| NodeOffer::of_group(context, group)).collect();
    offers.sort_by(|a, b| a.price.total_cmp(&b.price));
    offers.sort_by_key(|offer| Reverse(priorities[offer.group]));
    offers
}

struct Replacer<'a, 'offers> {
    simulator: StepSimulator,
    blockers: &'a Blockers,
    offers: &'offers [NodeOffer],
    step_count: usize,
}

/// One due node, and the pods that need a place once it has gone.
struct OldNode<'a> {
    candidate: Candidate<'a>,
    reason: DisruptionReason,
    pods: Vec<Arc<Pod>>,
}

impl<'a> Replacer<'a, '_> {
    fn step_for(
        &mut self,
        context: &mut PlanningContext,
        entry: &DueEntry,
        started: Option<&StartedReplacement>,
    ) -> Result<SimulatedStep<'a>, Obstacle> {
        let evictions = self.blockers.evictions(context, &context.existing_nodes[entry.node.index()]);
        let old = OldNode {
            candidate: Candidate { node: entry.node, group: entry.group, evictions },
            reason: started.map_or(entry.due.reason, |started| started.reason),
            pods: pods_to_place(context, entry.node),
        };
        let step = match started {
            Some(started) => self.go_on(context, &old, started),
            None => self.find_step(context, &old),
        };
        self.step_count += usize::from(step.is_ok());
        step
    }

    /// The limits count the nodes of a step that has started already.
    fn go_on(
        &mut self,
        context: &mut PlanningContext,
        old: &OldNode<'a>,
        started: &StartedReplacement,
    ) -> Result<SimulatedStep<'a>, Obstacle> {
        let zone = context.sim.node(old.candidate.node).zone().cloned();
        let mut awaited = Vec::new();
        for request in &started.awaited {
            let offer = self.offers.iter().find(|offer| offer.request == *request);
            awaited.extend(offer.map(|offer| offer.assuming_zone(context, zone.as_ref()).unwrap_or(offer.clone())));
        }
        match self.attempt(context, old, &awaited.iter().collect::<Vec<_>>(), true) {
            Ok(step) => Ok(SimulatedStep { id: Some(started.id), ..step }),
            Err(failure) => Err(Obstacle::blocked(failure.into_cause(context), None)),
        }
    }

    fn find_step(&mut self, context: &mut PlanningContext, old: &OldNode<'a>) -> Result<SimulatedStep<'a>, Obstacle> {
        if self.would_scheduler_place(context, old)
            && let Ok(step) = self.attempt(context, old, &[], false)
        {
            return Ok(step);
        }
        let mut launch_refusal = None;
        for offer in self.offers_for(context, old) {
            if let Some(refusal) = self.simulator.refusal(context, &offer) {
                if offer.group == old.candidate.group {
                    launch_refusal.get_or_insert(refusal.message);
                }
            } else if let Some(step) = self.launch_as_many_as_needed(context, old, &offer) {
                return Ok(step);
            }
        }
        // Moving pods twice is worth it only where waiting would not help.
        let group = &context.groups[old.candidate.group];
        self.simulator.drains.may_use_avoided_nodes = group.scale_up_blocked.is_none() && launch_refusal.is_some();
        // A pod that is stuck terminating loses nothing, and may get a node only once this one has left room for it.
        let pods = old.pods.iter().filter(|pod| pod.deletion.is_none()).cloned().collect();
        let last_resort = self.attempt(context, &OldNode { pods, ..*old }, &[], false);
        self.simulator.drains.may_use_avoided_nodes = false;
        last_resort.map_err(|failure| Obstacle::blocked(failure.into_cause(context), launch_refusal))
    }

    /// A pod that the scheduler left over would wait for a node to boot, so a tight fit gets a new node instead.
    fn would_scheduler_place(&mut self, context: &mut PlanningContext, old: &OldNode) -> bool {
        if !context.mode.place_moved_pods_by_score || self.step_count >= STEPS_CHECKED_BY_SCORE {
            return true;
        }
        let simulator = &mut self.simulator;
        let all_fit = (0..DRAWS).all(|draw| {
            let before = simulator.drains.savepoint(&context.sim);
            simulator.drains.place_by_score_under(draw);
            let fits = simulator.move_pods(context, old.candidate.node, &old.pods).is_ok();
            simulator.drains.rollback(&mut context.sim, before);
            fits
        });
        simulator.drains.place_by_first_fit();
        all_fit
    }

    /// Its own group comes first, and there its own zone. Age and drift can wait for a group that is backed off.
    fn offers_for(&self, context: &PlanningContext, old: &OldNode) -> Vec<NodeOffer> {
        let own_group = old.candidate.group;
        let zone = context.sim.node(old.candidate.node).zone();
        let can_wait = matches!(old.reason, DisruptionReason::Expired | DisruptionReason::Drifted);
        let stays_in_group = can_wait && context.groups[own_group].scale_up_blocked.is_some();
        // A stopped group's new nodes fail or have drifted themselves, so a move there would gain nothing.
        let is_stopped =
            |offer: &NodeOffer| can_wait && context.consolidation.drift_stops.contains_key(&offer.request.group);
        let is_allowed = |offer: &&NodeOffer| offer.group == own_group || !(stays_in_group || is_stopped(offer));
        let mut offers = Vec::new();
        for offer in self.offers.iter().filter(is_allowed) {
            offers.push(offer.clone());
            // For pods with zonal volumes. A node that lands in another zone is given up before anything is evicted.
            offers.extend(offer.assuming_zone(context, zone));
        }
        offers.sort_by_key(|offer| {
            let is_in_other_zone = offer.request.zone.is_some() && offer.request.zone.as_ref() != zone;
            (offer.group != own_group, context.is_interrupted_pool(offer.templates[0]), is_in_other_zone)
        });
        offers
    }

    fn launch_as_many_as_needed(
        &mut self,
        context: &mut PlanningContext,
        old: &OldNode<'a>,
        offer: &NodeOffer,
    ) -> Option<SimulatedStep<'a>> {
        for count in 1..=MAX_LAUNCHES_PER_STEP {
            match self.attempt(context, old, &vec![offer; count], false) {
                Ok(step) => return Some(step),
                Err(Failure::Unplaced { pod, is_own: true }) if offer.could_take(pod, context) => {}
                // Instances that have failed do not count towards a minimum, so one new node may not make up for it.
                Err(Failure::Blocked(Cause::MinSize { .. })) if offer.group == old.candidate.group => {}
                Err(Failure::Blocked(Cause::ClusterMinimum(_))) => {}
                Err(_) => return None,
            }
        }
        None
    }

    /// Launches as many of these nodes as the limits allow, and drains the old one. Changes nothing if that fails.
    fn attempt(
        &mut self,
        context: &mut PlanningContext,
        old: &OldNode<'a>,
        launches: &[&NodeOffer],
        is_started: bool,
    ) -> Result<SimulatedStep<'a>, Failure> {
        let before = self.simulator.savepoint(context);
        let mut added = Vec::new();
        for &offer in launches {
            let simulator = &mut self.simulator;
            let node =
                if is_started { Some(simulator.add_node(context, offer)) } else { simulator.launch(context, offer) };
            let Some(node) = node else { break };
            let size = NodeSize::of_simulated(node, context);
            simulator.removals.remaining.add((!is_started).then_some(offer.group), &size);
            added.push((node, offer));
        }
        if let Some((first, _)) = added.first() {
            let pods: Vec<_> = old.pods.iter().map(|pod| pod.key.clone()).collect();
            self.simulator.drains.prefer(&pods, *first);
        }

        let node = old.candidate.node;
        let existing = &context.existing_nodes[node.index()];
        let blocker = self.blockers.against_replacing(context, existing, &self.simulator.removals).next();
        let moved = match blocker {
            Some(cause) => Err(Failure::Blocked(cause)),
            None => self.simulator.move_pods(context, node, &old.pods),
        };
        let replacements = moved.inspect_err(|_| self.simulator.rollback(context, before))?;
        self.simulator.removals.add(context, &context.existing_nodes[node.index()], old.candidate.evictions);
        // The old node has gone before the next step, which may then launch a node in its place.
        if let Some((_, offer)) = added.iter().find(|(_, offer)| offer.group == old.candidate.group && !is_started) {
            self.simulator.limits.remove_planned(context, offer.templates[0]);
        }

        let price_of = |group: GroupId| context.groups[group].spec.price_per_hour;
        let launched = added.iter().map(|(_, offer)| price_of(offer.group).map(|price| -price));
        let prices: Option<Vec<f64>> = launched.chain([price_of(old.candidate.group)]).collect();
        Ok(SimulatedStep {
            id: None,
            reason: old.reason,
            added: added.into_iter().map(|(node, offer)| (node, offer.request.clone())).collect(),
            removed: vec![RemovedNode { candidate: old.candidate, replacements }],
            saves_per_hour: prices.map_or(0.0, total_price),
        })
    }
}

/// A StatefulSet replaces a pod only once it has gone, so one that is stuck under a dead kubelet still needs a place.
fn pods_to_place(context: &PlanningContext, node: NodeId) -> Vec<Arc<Pod>> {
    let on_node = context.snapshot.pods_on(&context.existing_nodes[node.index()].node.name).iter();
    let workload_pods = on_node.filter(|pod| pod.shape.role == PodRole::Workload);
    workload_pods
        .filter(|pod| pod.deletion.is_none() || pod.shape.has_owner_kind_named("StatefulSet"))
        .cloned()
        .collect()
}

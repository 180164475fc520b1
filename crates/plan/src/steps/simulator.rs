//! Launches and drains nodes in the simulation, one on top of another, within every limit.

use super::{NodeOffer, SimulatedStep};
use crate::context::PlanningContext;
use crate::down::{
    Blockers, Candidate, Drain, DrainSimulator, Failure, OtherRemovals, RemovedNode, Savepoint, headroom_on,
    pod_that_needs, prepare_replacements,
};
use crate::up::{ScaleUpLimits, ScaleUpRefusal};
use bellows_fit::{NodeId, PodId};
use bellows_model::{Node, Pod, Str};
use rustc_hash::FxHashSet;
use std::sync::Arc;

/// A state of a [`StepSimulator`] to go back to.
pub(crate) struct StepSavepoint {
    drains: Savepoint,
    removals: OtherRemovals,
    limits: ScaleUpLimits,
    last_number: usize,
}

pub(crate) struct StepSimulator {
    pub drains: DrainSimulator,
    pub removals: OtherRemovals,
    pub limits: ScaleUpLimits,
    /// In the name of the last new node.
    last_number: usize,
    /// Those of the new nodes of another simulator's steps.
    earlier_names: FxHashSet<Str>,
}

impl StepSimulator {
    /// Goes on from the removals that `drains` and `removals` hold.
    pub fn new(context: &PlanningContext, drains: DrainSimulator, removals: OtherRemovals) -> Self {
        Self {
            drains,
            removals,
            limits: ScaleUpLimits::new(context),
            last_number: 0,
            earlier_names: FxHashSet::default(),
        }
    }

    /// Goes on after `earlier` steps. Their nodes count against the limits, and take no further pods.
    pub fn after(
        context: &PlanningContext,
        drains: DrainSimulator,
        removals: OtherRemovals,
        earlier: &[SimulatedStep],
        offers: &[NodeOffer],
    ) -> Self {
        let mut simulator = Self::new(context, drains, removals);
        for step in earlier {
            for (node, request) in &step.added {
                simulator.drains.close(*node);
                simulator.earlier_names.insert(context.sim.node(*node).name.clone());
                if let Some(offer) = offers.iter().find(|offer| offer.request == *request && step.id.is_none()) {
                    simulator.limits.add_planned(context, offer.templates[0]);
                }
            }
        }
        simulator
    }

    /// Why the group or the cluster may not grow by this node.
    pub fn refusal(&self, context: &PlanningContext, offer: &NodeOffer) -> Option<ScaleUpRefusal> {
        offer.templates.iter().find_map(|&template| self.limits.refusal(context, template))
    }

    /// `None` if there is a [`Self::refusal`].
    pub fn launch(&mut self, context: &mut PlanningContext, offer: &NodeOffer) -> Option<NodeId> {
        if self.refusal(context, offer).is_some() {
            return None;
        }
        self.limits.add_planned(context, offer.templates[0]);
        Some(self.add_node(context, offer))
    }

    /// For a node that has been asked for already, which the limits include.
    pub fn add_node(&mut self, context: &mut PlanningContext, offer: &NodeOffer) -> NodeId {
        let node = offer.build(context);
        let name = self.next_name(context);
        context.sim.replace_node(node, Node { name, ..Node::clone(context.sim.node(node)) });
        self.drains.add_target(node);
        node
    }

    fn next_name(&mut self, context: &PlanningContext) -> Str {
        loop {
            self.last_number += 1;
            let name = Str::from(format!("new-{}", self.last_number));
            if !context.node_ids.contains_key(&name) && !self.earlier_names.contains(&name) {
                return name;
            }
        }
    }

    /// Changes nothing if it fails.
    pub fn drain<'a>(
        &mut self,
        context: &mut PlanningContext,
        blockers: &Blockers,
        candidate: Candidate<'a>,
    ) -> Result<RemovedNode<'a>, Failure> {
        let replacements = self.drain_without_counting(context, blockers, candidate)?;
        self.removals.add(context, &context.existing_nodes[candidate.node.index()], candidate.evictions);
        Ok(RemovedNode { candidate, replacements })
    }

    /// Says why [`Self::drain`] would fail, and changes nothing.
    pub fn obstacle(
        &mut self,
        context: &mut PlanningContext,
        blockers: &Blockers,
        candidate: Candidate,
    ) -> Option<Failure> {
        let before = self.drains.savepoint(&context.sim);
        let failure = self.drain_without_counting(context, blockers, candidate).err();
        self.drains.rollback(&mut context.sim, before);
        failure
    }

    fn drain_without_counting(
        &mut self,
        context: &mut PlanningContext,
        blockers: &Blockers,
        candidate: Candidate,
    ) -> Result<Vec<PodId>, Failure> {
        let node = candidate.node;
        if let Some(cause) = blockers.of(context, &context.existing_nodes[node.index()], &self.removals).next() {
            return Err(Failure::Blocked(cause));
        }
        self.move_pods(context, node, &candidate.evictions.pods)
    }

    /// Drains the node of these pods whatever keeps it, and returns their successors. Changes nothing if it fails.
    pub fn move_pods(
        &mut self,
        context: &mut PlanningContext,
        node: NodeId,
        evicted: &[Arc<Pod>],
    ) -> Result<Vec<PodId>, Failure> {
        // No pod moves twice, so a node that has taken one stays.
        if let Some(pod) = pod_that_needs(&context.sim, node) {
            return Err(Failure::Unplaced { pod, is_own: false });
        }
        let replacements = prepare_replacements(context, node, evicted);
        let headroom: Vec<PodId> = headroom_on(&context.sim, node).collect();
        let drain = Drain { node, evicted, replacements: &replacements, displaced: &headroom };
        match self.drains.try_drain(&mut context.sim, &drain) {
            Ok(()) => Ok(replacements),
            Err(pod) => Err(Failure::Unplaced { pod, is_own: true }),
        }
    }

    pub fn savepoint(&self, context: &PlanningContext) -> StepSavepoint {
        StepSavepoint {
            drains: self.drains.savepoint(&context.sim),
            removals: self.removals.clone(),
            limits: self.limits.clone(),
            last_number: self.last_number,
        }
    }

    pub fn rollback(&mut self, context: &mut PlanningContext, savepoint: StepSavepoint) {
        self.drains.rollback_drains(&mut context.sim, savepoint.drains);
        self.removals = savepoint.removals;
        self.limits = savepoint.limits;
        self.last_number = savepoint.last_number;
    }
}

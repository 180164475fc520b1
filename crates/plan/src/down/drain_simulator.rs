//! Simulates draining a node: taints it, evicts its pods, and places their replacements on the nodes that stay.
//!
//! Planning and explanations both go through [`DrainSimulator::try_drain`], so they agree on what fits.

use super::device_claims::strandable_sharer;
use super::preemption::Victims;
use super::surge::needs_surge;
use super::{Blockers, Steering, eviction_rank, headroom_on};
use crate::Options;
use crate::context::{PlanningContext, taint_for_deletion};
use crate::placement::{OnFailure, Placement, Rejection, ScoredPlacer, place_each, place_pods, placement_order};
use bellows_fit::{Checkpoint, NodeId, PodId, PodOrigin, Simulation};
use bellows_model::{ObjectKey, Pod, Resources, keys};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::sync::Arc;

/// First fit can fail where another order of the pods would not, so a pod that fits nowhere is put first and the
/// drain is tried again. Each attempt places all of the node's pods anew, which is why there are few.
const MAX_ATTEMPTS: usize = 3;

/// One node to drain.
pub(crate) struct Drain<'a> {
    pub node: NodeId,
    /// The node's own pods.
    pub evicted: &'a [Arc<Pod>],
    /// What [`prepare_replacements`] gave for those.
    pub replacements: &'a [PodId],
    /// Pending pods and other nodes' replacements that the plan had put on this node.
    pub displaced: &'a [PodId],
}

impl Drain<'_> {
    pub fn pods_to_place(&self) -> Vec<PodId> {
        [self.replacements, self.displaced].concat()
    }
}

/// Adds to the simulation, on no node yet, the pods that will replace `evicted`, largest first.
pub(crate) fn prepare_replacements(context: &mut PlanningContext, node: NodeId, evicted: &[Arc<Pod>]) -> Vec<PodId> {
    let existing = &context.existing_nodes[node.index()];
    let started = context.consolidation.replacement_of(&existing.node.name);
    let is_going = existing.draining || started.is_some_and(|started| started.reason.is_maintenance());
    let mut pods = Vec::new();
    for pod in evicted {
        // A ReplicaSet does not wait for an evicted pod to stop, so the snapshot has its replacement already.
        let has_successor = pod.is_released() || (pod.deletion.is_some() && pod.shape.is_owned_by("ReplicaSet"));
        // While the pod holds a claim that its successor names too, scale-up can give that one no room.
        let is_replaced = is_going && has_successor && pod.named_device_claims().next().is_none();
        if !is_replaced && !context.options.is_expendable(pod) {
            pods.push(context.snapshot.replacement_of(pod));
        }
    }
    if context.options.consolidation.enabled {
        // The order in which the drain evicts them.
        pods.sort_by_cached_key(|pod| (context.options.scale_down.bands.of(pod).0, Reverse(eviction_rank(pod))));
    } else {
        pods.sort_by_key(|pod| Reverse((pod.shape.requests.cpu, pod.shape.requests.memory)));
    }
    let origin = PodOrigin::Moved { releasing_disposable: context.options.scale_down.release_disposable_volumes };
    pods.iter().map(|pod| context.sim.prepare(pod, origin)).collect()
}

fn nodes_about_to_drain(context: &PlanningContext) -> FxHashSet<NodeId> {
    let started = context.consolidation.replacements.iter();
    let ready = started.filter(|started| started.reason.is_maintenance() && started.awaited.is_empty());
    ready.flat_map(|started| &started.remove).filter_map(|name| context.node_ids.get(name).copied()).collect()
}

/// A state of a [`DrainSimulator`] and its simulation to go back to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Savepoint {
    checkpoint: Checkpoint,
    placements: usize,
    drained: usize,
    added_targets: usize,
}

/// The drains that have been simulated, one on top of another.
///
/// `drained` and `log` describe the simulation, so it must be rolled back only through [`DrainSimulator::rollback`].
#[derive(Debug)]
pub(crate) struct DrainSimulator {
    /// The nodes that may take pods, in order of preference. Drained ones stay in the list and are skipped.
    targets: Vec<NodeId>,
    /// For each size of pod, how many of the first targets are too full for it. A target that is not drained only
    /// gets fuller, so they are not searched again. Preemption is the exception, and has its own search.
    full_targets: FxHashMap<Resources, usize>,
    /// For the targets on which a moved pod may preempt, in the same order.
    victims: Vec<Victims>,
    drained: Vec<NodeId>,
    /// `drained` as a set, indexed by `NodeId`.
    is_drained: Vec<bool>,
    /// The pods that replace evicted ones. Any other pod that the simulation placed is a pending one.
    replacements: FxHashSet<PodId>,
    /// Placements in the order made. A pod that was displaced appears again.
    log: Vec<PodId>,
    /// How many of the last `targets` are new nodes.
    added_targets: usize,
    steering: Steering,
    /// Made when it is first needed.
    scored_placer: Option<ScoredPlacer>,
    /// The node in hand is being drained already, so its pods may land on a node that was to go later.
    is_drain_under_way: bool,
    /// The targets that maintenance has moved pods avoid. They are among the steering's `leaving` too.
    avoided: Vec<NodeId>,
    /// Lets pods go to those where no other node takes them, as the pods of a drain that is under way always may.
    pub may_use_avoided_nodes: bool,
    /// The nodes whose step of maintenance has only its drain left. That counts as under way, since the step may rest on
    /// the avoided nodes.
    about_to_drain: FxHashSet<NodeId>,
    options: Arc<Options>,
    start: Savepoint,
}

impl DrainSimulator {
    /// `preferred` lists existing nodes, those that should take pods first at the front.
    pub fn new(context: &PlanningContext, blockers: &Blockers, preferred: impl Iterator<Item = NodeId>) -> Self {
        let can_take_pods = |node: &NodeId| context.existing_nodes[node.index()].can_take_moved_pods();
        let targets: Vec<NodeId> = preferred.filter(can_take_pods).collect();
        let victims = targets.iter().filter_map(|&node| Victims::on(node, context, blockers)).collect();
        let avoided = targets.iter().copied().filter(|node| context.existing_nodes[node.index()].is_avoided).collect();
        Self { targets, victims, avoided, ..Self::without_targets(context) }.steered(Steering::default())
    }

    /// One that can only empty nodes.
    pub fn without_targets(context: &PlanningContext) -> Self {
        Self {
            targets: Vec::new(),
            victims: Vec::new(),
            full_targets: FxHashMap::default(),
            drained: Vec::new(),
            is_drained: vec![false; context.existing_nodes.len()],
            replacements: FxHashSet::default(),
            log: Vec::new(),
            added_targets: 0,
            steering: Steering::default(),
            scored_placer: None,
            is_drain_under_way: false,
            avoided: Vec::new(),
            may_use_avoided_nodes: false,
            about_to_drain: nodes_about_to_drain(context),
            options: context.options.clone(),
            start: Savepoint { checkpoint: context.sim.checkpoint(), placements: 0, drained: 0, added_targets: 0 },
        }
    }

    pub fn steered(mut self, mut steering: Steering) -> Self {
        steering.leaving.extend(&self.avoided);
        if steering.is_by_score {
            // The scheduler's choice does not depend on Bellows' order of preference.
            self.targets.sort();
        }
        self.victims.retain(|victims| !steering.leaving.contains(&victims.node));
        Self { steering, ..self }
    }

    /// For questions about what is possible, whatever the scheduler would do.
    pub fn place_by_first_fit(&mut self) {
        self.steering.is_by_score = false;
    }

    pub fn place_by_score_under(&mut self, draw: u8) {
        self.steering.is_by_score = true;
        self.set_draw(draw);
    }

    /// Lets no further pod move to a node.
    pub fn close(&mut self, node: NodeId) {
        self.is_drained[node.index()] = true;
    }

    /// Drains from now on see another outcome of the scheduler's random choices.
    pub fn set_draw(&mut self, draw: u8) {
        self.steering.draw = draw;
    }

    /// Lets pods move to the simulation's newest node.
    pub fn add_target(&mut self, node: NodeId) {
        self.targets.push(node);
        self.added_targets += 1;
        self.is_drained.resize(self.is_drained.len().max(node.index() + 1), false);
    }

    pub fn prefer(&mut self, pods: &[ObjectKey], node: NodeId) {
        self.steering.preferred.extend(pods.iter().map(|pod| (pod.clone(), node)));
    }

    /// Drains the node if all its pods fit elsewhere. Otherwise changes nothing, and returns a pod that does not.
    pub fn try_drain(&mut self, sim: &mut Simulation, drain: &Drain) -> Result<(), PodId> {
        let Err(stuck) = self.try_orders(sim, drain) else { return Ok(()) };
        let is_headroom_expendable = self.is_drain_under_way || self.may_use_avoided_nodes;
        if is_headroom_expendable && self.drain_into_headroom(sim, drain) { Ok(()) } else { Err(stuck) }
    }

    /// Lets the node's pods take the room of CapacityBuffers, as the scheduler would. The buffers keep what is left,
    /// and a later round refills them. Changes nothing if it fails.
    fn drain_into_headroom(&mut self, sim: &mut Simulation, drain: &Drain) -> bool {
        let headroom: Vec<PodId> = self.targets.iter().flat_map(|&node| headroom_on(sim, node)).collect();
        if headroom.is_empty() {
            return false;
        }
        let savepoint = self.savepoint(sim);
        for &pod in &headroom {
            sim.unplace(pod);
        }
        self.full_targets.clear();
        let displaced: Vec<PodId> = sim.placed_on(drain.node).collect();
        if self.try_orders(sim, &Drain { displaced: &displaced, ..*drain }).is_err() {
            self.rollback(sim, savepoint);
            return false;
        }
        let placement = self.place_in_order_of_preference(sim, &headroom, OnFailure::Continue);
        self.log.extend(placement.placed);
        true
    }

    fn try_orders(&mut self, sim: &mut Simulation, drain: &Drain) -> Result<(), PodId> {
        let mut pods = drain.pods_to_place();
        self.skip_full_targets(sim, &pods);
        let savepoint = self.savepoint(sim);
        let mut first_failure = None;
        // The scheduler gets the pods in the order of their evictions, and has one attempt.
        let attempts = if self.steering.is_by_score { 1 } else { MAX_ATTEMPTS };
        for _ in 0..attempts {
            let unplaced = self.drain_in_order(sim, drain, &pods, OnFailure::Stop);
            let stuck = unplaced.first().copied().or_else(|| self.strandable_pod(sim, drain));
            let Some(stuck) = stuck else { return Ok(()) };
            self.rollback(sim, savepoint);
            first_failure.get_or_insert(stuck);
            match pods.iter().position(|&pod| pod == stuck) {
                Some(position) if position > 0 => pods[..=position].rotate_right(1),
                _ => break,
            }
        }
        first_failure.map_or(Ok(()), Err)
    }

    /// A drain under way goes on, since some of the claim's pods may have been evicted already.
    fn strandable_pod(&self, sim: &mut Simulation, drain: &Drain) -> Option<PodId> {
        let has_begun = sim.node(drain.node).has_taint(keys::DELETION_TAINT)
            && drain.evicted.iter().any(|pod| pod.deletion.is_some());
        if has_begun || !drain.replacements.iter().any(|&pod| sim.shares_device_claim(pod)) {
            return None;
        }
        let staying: Vec<NodeId> = self.targets.iter().copied().filter(|&node| !self.has_drained(node)).collect();
        strandable_sharer(sim, drain.replacements, &staying)
    }

    pub fn has_drained(&self, node: NodeId) -> bool {
        self.is_drained[node.index()]
    }

    /// Drains the node even though some of its pods fit nowhere, and returns those.
    pub fn force_drain(&mut self, sim: &mut Simulation, drain: &Drain) -> Vec<PodId> {
        self.drain_in_order(sim, drain, &drain.pods_to_place(), OnFailure::Continue)
    }

    fn drain_in_order(
        &mut self,
        sim: &mut Simulation,
        drain: &Drain,
        pods: &[PodId],
        on_failure: OnFailure,
    ) -> Vec<PodId> {
        self.replacements.extend(drain.replacements);
        self.is_drain_under_way =
            sim.node(drain.node).has_taint(keys::DELETION_TAINT) || self.about_to_drain.contains(&drain.node);
        // A pod that waits for its successor is still there when that is scheduled.
        let (surged, others): (Vec<_>, Vec<_>) =
            drain.evicted.iter().cloned().partition(|pod| needs_surge(pod, &self.options));
        self.empty_node(sim, drain.node, &others);
        // The scale-up's other placements may rest on where such a pending pod is, so it must not move. A pod with devices
        // could, on another node, take those of a pod that comes after it.
        // Headroom is placed last, so no real pod's place rests on it.
        let is_pinned = |&pod: &PodId| {
            let affects_others = sim.is_order_dependent(pod) || sim.needs_devices(pod);
            !self.replacements.contains(&pod) && affects_others && !sim.pod(pod).is_headroom()
        };
        let pinned: Vec<PodId> = drain.displaced.iter().copied().filter(is_pinned).collect();
        let mut unplaced = self.place_on_targets(sim, pods, on_failure);
        for pod in &surged {
            sim.evict(drain.node, pod);
        }
        for pod in pinned {
            if !unplaced.contains(&pod) {
                unplaced.push(pod);
            }
        }
        unplaced
    }

    /// Taints a node and takes its workload pods off. It stays in the cluster, as it does during a drain.
    pub fn empty_node(&mut self, sim: &mut Simulation, node: NodeId, evicted: &[Arc<Pod>]) {
        let displaced: Vec<PodId> = sim.placed_on(node).collect();
        for pod in displaced {
            sim.unplace(pod);
        }
        // The simulation searches a node's pods from the end.
        for pod in evicted.iter().rev() {
            sim.evict(node, pod);
        }
        taint_for_deletion(sim, node);
        self.drained.push(node);
        self.is_drained[node.index()] = true;
    }

    /// Puts each pod on the node given if it still fits there, and else on any target. Returns those that fit nowhere.
    pub fn replay(&mut self, sim: &mut Simulation, placements: &[(PodId, NodeId)]) -> Vec<PodId> {
        let previous: FxHashMap<PodId, NodeId> = placements.iter().copied().collect();
        let pods = placements.iter().map(|&(pod, _)| pod);
        let replayed = place_pods(sim, pods, OnFailure::Continue, |pod, _| previous.get(&pod).copied());
        self.log.extend(replayed.placed);
        self.skip_full_targets(sim, &replayed.unplaced);
        self.place_on_targets(sim, &replayed.unplaced, OnFailure::Continue)
    }

    /// Returns the pods that fit nowhere. As with the scheduler, a pod preempts only if no node has free capacity for it.
    fn place_on_targets(&mut self, sim: &mut Simulation, pods: &[PodId], on_failure: OnFailure) -> Vec<PodId> {
        let mut queue = pods.to_vec();
        loop {
            let placement = if self.steering.is_by_score {
                self.place_by_score(sim, &queue, on_failure)
            } else {
                self.place_in_order_of_preference(sim, &queue, on_failure)
            };
            self.log.extend(placement.placed);
            let Some(&preemptor) = placement.unplaced.iter().find(|&&pod| self.place_by_preemption(sim, pod)) else {
                return placement.unplaced;
            };
            self.log.push(preemptor);
            queue.retain(|&pod| sim.node_of(pod).is_none());
        }
    }

    fn place_in_order_of_preference(&self, sim: &mut Simulation, pods: &[PodId], on_failure: OnFailure) -> Placement {
        place_pods(sim, pods.iter().copied(), on_failure, |_, pod| {
            let preferred = self.steering.preferred.get(&pod.key).copied();
            let preferred = preferred.filter(|node| !self.is_drained[node.index()]);
            let others = self.targets_from(self.full_targets.get(&pod.shape.requests).copied().unwrap_or(0));
            let avoided = self.avoided.iter().copied().filter(|node| !self.is_drained[node.index()]);
            let is_last_resort_open = self.is_drain_under_way || self.may_use_avoided_nodes;
            preferred.into_iter().chain(others).chain(is_last_resort_open.then_some(avoided).into_iter().flatten())
        })
    }

    fn place_by_score(&mut self, sim: &mut Simulation, pods: &[PodId], on_failure: OnFailure) -> Placement {
        let placer = self.scored_placer.get_or_insert_with(|| ScoredPlacer::new(sim));
        place_each(sim, pods.iter().copied(), on_failure, |sim, pod| {
            let node =
                placer.choose(sim, pod, &self.targets, self.steering.draw, |node| !self.is_drained[node.index()])?;
            if self.steering.leaving.contains(&node) && !self.is_drain_under_way {
                return Err(Rejection::Final);
            }
            sim.place(pod, node);
            Ok(node)
        })
    }

    fn place_by_preemption(&self, sim: &mut Simulation, pod: PodId) -> bool {
        if !self.replacements.contains(&pod) || sim.pod(pod).shape.never_preempts {
            return false;
        }
        let mut staying = self.victims.iter().filter(|victims| !self.is_drained[victims.node.index()]);
        staying.any(|victims| victims.preempt_for(pod, sim))
    }

    /// To be called only while no placement is provisional, since rolling one back frees capacity.
    fn skip_full_targets(&mut self, sim: &Simulation, pods: &[PodId]) {
        for &pod in pods {
            let requests = &sim.pod(pod).shape.requests;
            let full = self.full_targets.entry(requests.clone()).or_default();
            let is_of_no_use =
                |node: &NodeId| !sim.free(*node).covers(requests) || self.steering.leaving.contains(node);
            *full += self.targets[*full..].iter().take_while(|node| is_of_no_use(node)).count();
        }
    }

    /// The nodes that may still take pods.
    pub fn targets(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.targets_from(0)
    }

    fn targets_from(&self, first: usize) -> impl Iterator<Item = NodeId> + '_ {
        self.targets[first..]
            .iter()
            .copied()
            .filter(|node| !self.is_drained[node.index()] && !self.steering.leaving.contains(node))
    }

    /// Each pod that a drain placed, with its node, in an order that the scheduler could follow.
    pub fn placements(&self, sim: &Simulation) -> Vec<(PodId, NodeId)> {
        placement_order(&self.log).into_iter().filter_map(|pod| Some((pod, sim.node_of(pod)?))).collect()
    }

    /// The replacement pods among [`DrainSimulator::placements`].
    pub fn move_order(&self, sim: &Simulation) -> Vec<PodId> {
        self.placements(sim).into_iter().map(|(pod, _)| pod).filter(|pod| self.replacements.contains(pod)).collect()
    }

    /// Whether some placement rests on affinity or spread, which a later drain can invalidate.
    pub fn has_order_dependent_placement(&self, sim: &Simulation) -> bool {
        self.log
            .iter()
            .map(|&pod| &sim.pod(pod).shape)
            .any(|shape| !shape.spread.is_empty() || !shape.affinity.is_empty())
    }

    pub fn savepoint(&self, sim: &Simulation) -> Savepoint {
        Savepoint {
            checkpoint: sim.checkpoint(),
            placements: self.log.len(),
            drained: self.drained.len(),
            added_targets: self.added_targets,
        }
    }

    pub fn rollback(&mut self, sim: &mut Simulation, savepoint: Savepoint) {
        sim.rollback(savepoint.checkpoint);
        self.log.truncate(savepoint.placements);
        for node in self.drained.drain(savepoint.drained..) {
            self.is_drained[node.index()] = false;
        }
    }

    /// For a savepoint that lies more than one drain back, or before a new node. Targets may then have capacity again.
    pub fn rollback_drains(&mut self, sim: &mut Simulation, savepoint: Savepoint) {
        self.rollback(sim, savepoint);
        self.full_targets.clear();
        if self.added_targets > savepoint.added_targets {
            self.targets.truncate(self.targets.len() - (self.added_targets - savepoint.added_targets));
            self.added_targets = savepoint.added_targets;
            self.steering.preferred.retain(|_, node| node.index() < sim.node_count());
        }
    }

    /// Undoes every drain.
    pub fn reset(&mut self, sim: &mut Simulation) {
        self.rollback_drains(sim, self.start);
    }
}

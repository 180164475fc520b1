//! A packing in progress: the nodes that it has planned, and the pods that still have no node.
//!
//! The strategies change it only through these methods, which keep the simulation, the queues and the limits in step.

use super::equivalence::PodEquivalenceGroup;
use super::ids::{PodGroupId, TemplateId};
use super::limits::{ScaleUpLimits, ScaleUpRefusal};
use super::packing::{Layout, PodPlacement};
use super::problem::PackingProblem;
use super::sim_node::{ContextCheckpoint, FutureNode, ZoneCertainty, find_node};
use super::targets::may_use_node;
use crate::context::PlanningContext;
use crate::placement::{OnFailure, Rejection, place_on_first_fit, place_pods, placement_order};
use bellows_fit::{NodeId, PodId, Simulation};
use bellows_model::LaunchId;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// Invariants, between calls:
/// - Each pod of the problem is either in its group's queue or on a node of the simulation.
/// - `limits` counts every planned node.
/// - Replaying `log` from the last checkpoint, each pod at its last entry, gives the present placements.
pub(super) struct PackingState<'a> {
    context: &'a mut PlanningContext,
    problem: &'a PackingProblem<'a>,
    /// By pod group.
    queues: Vec<Queue>,
    /// The nodes that pods may be put on, in order of preference. Dropped nodes stay listed, and reject every pod.
    targets: Vec<NodeId>,
    /// How many of the context's planned nodes belong to earlier packings.
    planned_earlier: usize,
    limits: ScaleUpLimits,
    /// Placements in the order made. A pod that was moved appears again.
    log: Vec<PodId>,
    /// The simulation's domain generation at the first entry of `log`.
    first_domain_generation: u64,
    /// While it is set, no node is planned in a pool whose Spot instances were interrupted lately.
    pub avoids_interrupted_pools: bool,
}

/// The unplaced pods of one equivalence group, and how far the search for a node has got.
#[derive(Clone, Debug, Default)]
struct Queue {
    pods: VecDeque<PodId>,
    /// How many of the targets have been tried.
    searched: usize,
    /// Tried targets that only affinity or spread ruled out, and that other placements may open.
    retry: Vec<NodeId>,
}

/// The state before a strategy ran, to which the next strategy resets it.
pub(super) struct PackingCheckpoint {
    context: ContextCheckpoint,
    queues: Vec<Queue>,
    targets: usize,
    limits: ScaleUpLimits,
}

/// By pod group, the nodes that might take another of its pods, in order of preference.
pub(super) type AlternativeNodes = FxHashMap<PodGroupId, VecDeque<NodeId>>;

/// A pod equivalence group that has unplaced pods.
#[derive(Clone, Copy)]
pub(super) struct UnplacedGroup<'a> {
    pub id: PodGroupId,
    pub pod_group: &'a PodEquivalenceGroup,
    pub count: usize,
}

impl<'a> PackingState<'a> {
    pub fn new(
        context: &'a mut PlanningContext,
        problem: &'a PackingProblem<'a>,
        existing_targets: &[NodeId],
        limits: ScaleUpLimits,
    ) -> Self {
        let mut targets = Vec::new();
        if !problem.pod_groups.is_empty() {
            targets.extend(existing_targets.iter().copied().chain(context.future_nodes.iter().map(|node| node.id)));
        }
        let queue_of =
            |pod_group: &PodEquivalenceGroup| Queue { pods: pod_group.pods.clone().into(), ..Queue::default() };
        Self {
            queues: problem.pod_groups.iter().map(queue_of).collect(),
            targets,
            planned_earlier: context.future_nodes.planned.len(),
            limits,
            log: Vec::new(),
            first_domain_generation: 0,
            avoids_interrupted_pools: false,
            context,
            problem,
        }
    }

    pub fn context(&self) -> &PlanningContext {
        self.context
    }

    /// For running filters and for trials. The caller rolls back whatever it changes.
    pub fn context_mut(&mut self) -> &mut PlanningContext {
        self.context
    }

    pub fn sim(&self) -> &Simulation {
        &self.context.sim
    }

    pub fn problem(&self) -> &'a PackingProblem<'a> {
        self.problem
    }

    pub fn pod_group(&self, id: PodGroupId) -> &'a PodEquivalenceGroup {
        &self.problem.pod_groups[id]
    }

    pub fn limits(&self) -> &ScaleUpLimits {
        &self.limits
    }

    /// For a packing of one all-or-nothing set alone, before it starts.
    pub fn allow_whole_set_as_trial(&mut self) {
        self.limits.widen_unused_trials(self.context);
    }

    /// Why no further node of this template may be planned.
    pub fn refusal(&self, template: TemplateId) -> Option<ScaleUpRefusal> {
        self.limits.refusal(self.context, template)
    }

    pub fn may_plan(&self, template: TemplateId) -> bool {
        self.refusal(template).is_none()
            && !(self.avoids_interrupted_pools && self.context.is_interrupted_pool(template))
    }

    pub fn targets(&self) -> &[NodeId] {
        &self.targets
    }

    /// The nodes that this packing has planned, sorted by id.
    pub fn planned(&self) -> &[FutureNode] {
        &self.context.future_nodes.planned[self.planned_earlier..]
    }

    pub fn unplaced(&self, pod_group: PodGroupId) -> &VecDeque<PodId> {
        &self.queues[pod_group].pods
    }

    pub fn unplaced_count(&self) -> usize {
        self.queues.iter().map(|queue| queue.pods.len()).sum()
    }

    pub fn unplaced_groups(&self) -> impl Iterator<Item = UnplacedGroup<'a>> {
        let group = |id| UnplacedGroup { id, pod_group: self.pod_group(id), count: self.unplaced(id).len() };
        self.problem.pod_group_ids().filter(|&id| !self.unplaced(id).is_empty()).map(group)
    }

    /// How many placements have been made since the checkpoint, counting a moved pod again.
    pub fn placement_count(&self) -> usize {
        self.log.len()
    }

    /// Whether a spread constraint has gained a domain since the first placement, which may have invalidated it.
    pub fn has_new_spread_domain(&self) -> bool {
        self.first_domain_generation != self.context.sim.domain_generation()
    }

    pub fn add_upcoming_node(&mut self, template: TemplateId, zone: ZoneCertainty, launch: Option<LaunchId>) {
        let node = FutureNode { launch, ..self.add_node(template, zone) };
        self.limits.count_upcoming(template);
        self.context.future_nodes.upcoming.push(node);
    }

    /// The caller has checked [`Self::may_plan`].
    pub fn plan_node(&mut self, template: TemplateId, zone: ZoneCertainty) -> NodeId {
        let node = self.add_node(template, zone);
        self.limits.add_planned(self.context, template);
        self.context.future_nodes.planned.push(node);
        node.id
    }

    /// Lists a node that the caller has built from a best case, as one that counts against the limits as `template`
    /// does. No layout with such a node may be restored, since that would build it from `template`.
    pub fn add_trial_node(&mut self, node: FutureNode, is_upcoming: bool) {
        if is_upcoming {
            self.context.future_nodes.upcoming.push(node);
        } else {
            self.limits.add_planned(self.context, node.template);
            self.context.future_nodes.planned.push(node);
        }
    }

    /// Puts as many of a group's unplaced pods on one node as fit.
    pub fn place_group_on(&mut self, id: PodGroupId, node: NodeId) {
        let mut pods = std::mem::take(&mut self.queues[id].pods);
        // The pods that the node rejects simply stay in the queue.
        let _ = self.fill_node(self.pod_group(id), &mut pods, node);
        self.queues[id].pods = pods;
    }

    fn add_node(&mut self, template: TemplateId, zone: ZoneCertainty) -> FutureNode {
        let id = self.context.build_node(template);
        self.targets.push(id);
        FutureNode { id, template, zone, launch: None }
    }

    /// Leaves the queues to the caller.
    #[inline]
    fn try_place(&mut self, pod_group: &PodEquivalenceGroup, pod: PodId, node: NodeId) -> Result<(), Rejection> {
        // Most nodes are simply full, so that is tested first.
        if !self.context.sim.free(node).covers(&pod_group.shape.requests) || !may_use_node(self, pod_group, node) {
            return Err(Rejection::Final);
        }
        place_on_first_fit(&mut self.context.sim, pod, [node])?;
        self.record(pod);
        Ok(())
    }

    fn record(&mut self, pod: PodId) {
        if self.log.is_empty() {
            self.first_domain_generation = self.context.sim.domain_generation();
        }
        self.log.push(pod);
    }

    /// Puts a group's next `count` pods on a node without running the filters, which they have passed in a trial.
    pub fn place_unchecked(&mut self, pod_group: PodGroupId, count: usize, node: NodeId) {
        let pods: Vec<PodId> = self.queues[pod_group].pods.drain(..count).collect();
        for pod in pods {
            self.context.sim.place(pod, node);
            self.record(pod);
        }
    }

    /// First fit for one group's pods. Returns whether any was placed.
    ///
    /// The pods are interchangeable, so this fills one node after another and never returns to a full one. That makes
    /// it linear in pods plus nodes, where [`place_pods`] would search the nodes again for each pod.
    pub fn place_group_on_free_capacity(&mut self, id: PodGroupId) -> bool {
        if self.queues[id].pods.is_empty() {
            return false;
        }
        let pod_group = self.pod_group(id);
        let mut queue = std::mem::take(&mut self.queues[id]);
        let unplaced_at_start = queue.pods.len();
        queue.retry.extend(&self.targets[queue.searched..]);
        queue.searched = self.targets.len();
        loop {
            let unplaced_before = queue.pods.len();
            queue.retry.retain(|&node| {
                let outcome = self.fill_node(pod_group, &mut queue.pods, node);
                outcome == Err(Rejection::UntilOthersArePlaced)
            });
            if queue.pods.is_empty() || queue.pods.len() == unplaced_before {
                break;
            }
        }
        let placed_any = queue.pods.len() < unplaced_at_start;
        self.queues[id] = queue;
        placed_any
    }

    /// Whether a group's pods share a claim that would be allocated on this node, which has room for only some of them.
    /// The rest could then run nowhere, so the group is better left to a node of its own.
    pub fn would_split_shared_claim(&mut self, id: PodGroupId, node: NodeId) -> bool {
        self.pod_group(id).shares_device_claim
            && splits_shared_claim(&mut self.context.sim, &self.queues[id].pods, node)
    }

    /// Moves pods from the queue to the node until it rejects one.
    #[inline]
    fn fill_node(
        &mut self,
        pod_group: &PodEquivalenceGroup,
        pods: &mut VecDeque<PodId>,
        node: NodeId,
    ) -> Result<(), Rejection> {
        // On a node that exists or is upcoming, the scheduler will split them whatever the plan says.
        if pod_group.shares_device_claim
            && find_node(self.planned(), node).is_some()
            && splits_shared_claim(&mut self.context.sim, pods, node)
        {
            return Err(Rejection::Final);
        }
        while let Some(&pod) = pods.front() {
            self.try_place(pod_group, pod, node)?;
            pods.pop_front();
        }
        Ok(())
    }

    /// First fit for all unplaced pods. It repeats, since one group's placement can satisfy another's affinity.
    pub fn place_on_free_capacity(&mut self) {
        let mut placed_any = true;
        while placed_any {
            placed_any = false;
            for pod_group in self.problem.pod_group_ids() {
                placed_any |= self.place_group_on_free_capacity(pod_group);
            }
        }
    }

    /// Puts unplaced pods on the nodes given, in whatever order works. Those that do not fit stay unplaced.
    pub fn replay(&mut self, placements: &[PodPlacement]) {
        let mut pods = Vec::new();
        let mut nodes = FxHashMap::default();
        for &PodPlacement { pod, node } in placements {
            let is_allowed =
                self.problem.pod_group_of(pod).is_some_and(|pod_group| may_use_node(self, pod_group, node));
            if is_allowed && nodes.insert(pod, node).is_none() {
                pods.push(pod);
            }
        }
        let outcome = place_pods(&mut self.context.sim, pods, OnFailure::Continue, |pod, _| nodes.get(&pod).copied());
        for pod in outcome.placed {
            self.record(pod);
        }
        for queue in &mut self.queues {
            queue.pods.retain(|&pod| self.context.sim.node_of(pod).is_none());
        }
    }

    /// Drops a planned node if each of its pods fits one of its group's `alternatives`.
    pub fn drop_node(&mut self, node: FutureNode, alternatives: &AlternativeNodes) {
        if self.move_pods_off(node.id, alternatives) {
            self.context.future_nodes.planned.retain(|planned| planned.id != node.id);
            self.limits.remove_planned(self.context, node.template);
        }
    }

    /// The layout that [`Self::drop_node`] would leave, if it would drop the node. The state is left as it was.
    pub fn layout_without(&mut self, node: FutureNode, alternatives: &AlternativeNodes) -> Option<Layout> {
        let before = self.context.sim.checkpoint();
        let logged = self.log.len();
        if !self.move_pods_off(node.id, alternatives) {
            return None;
        }
        let mut layout = self.layout();
        layout.nodes.retain(|planned| planned.id != node.id);
        self.context.sim.rollback(before);
        self.log.truncate(logged);
        Some(layout)
    }

    /// Takes the node out of the simulation and moves its pods. Returns false, with nothing changed, if one cannot
    /// move.
    fn move_pods_off(&mut self, node: NodeId, alternatives: &AlternativeNodes) -> bool {
        let before = self.context.sim.checkpoint();
        let logged = self.log.len();
        let pods: Vec<PodId> = self.context.sim.placed_on(node).collect();
        for &pod in &pods {
            self.context.sim.unplace(pod);
        }
        self.context.sim.remove_node(node);
        for pod in pods {
            let id = self.problem.pod_group_id(pod);
            let mut nodes = alternatives.get(&id).into_iter().flatten();
            if !nodes.any(|&other| self.try_place(self.pod_group(id), pod, other).is_ok()) {
                self.context.sim.rollback(before);
                self.log.truncate(logged);
                return false;
            }
        }
        true
    }

    /// Forgets how far each search has got. Moving pods can open nodes that a search has passed.
    pub fn restart_searches(&mut self) {
        for queue in &mut self.queues {
            queue.searched = 0;
            queue.retry.clear();
        }
    }

    /// Ends a phase, whose placements no later step moves. Returns them in an order that the scheduler could follow.
    pub fn take_placements(&mut self) -> Vec<PodId> {
        placement_order(&std::mem::take(&mut self.log))
    }

    /// Runs a further packing for the pods that are left. It leaves the nodes and placements so far as they are.
    pub fn pack_on_top(&mut self, pack: impl FnOnce(&mut Self)) {
        let planned_earlier = std::mem::replace(&mut self.planned_earlier, self.context.future_nodes.planned.len());
        let log = std::mem::take(&mut self.log);
        pack(self);
        self.planned_earlier = planned_earlier;
        self.log.splice(..0, log);
    }

    pub fn layout(&self) -> Layout {
        let placement = |pod: PodId| Some(PodPlacement { pod, node: self.context.sim.node_of(pod)? });
        let placements = placement_order(&self.log).into_iter().filter_map(placement).collect();
        Layout { nodes: self.planned().to_vec(), placements }
    }

    /// To be taken at the start of a phase, when the log is empty.
    pub fn checkpoint(&self) -> PackingCheckpoint {
        PackingCheckpoint {
            context: self.context.checkpoint(),
            queues: self.queues.clone(),
            targets: self.targets.len(),
            limits: self.limits.clone(),
        }
    }

    pub fn reset(&mut self, checkpoint: &PackingCheckpoint) {
        self.context.rollback(checkpoint.context);
        self.queues.clone_from(&checkpoint.queues);
        self.targets.truncate(checkpoint.targets);
        self.limits.clone_from(&checkpoint.limits);
        self.log.clear();
    }

    /// Resets, adds all of a layout's nodes, and then places its pods: where it had them if they fit, else anywhere.
    /// The nodes get new ids.
    pub fn restore(&mut self, checkpoint: &PackingCheckpoint, layout: &Layout) {
        self.reset(checkpoint);
        let mut new_ids = FxHashMap::default();
        for node in &layout.nodes {
            new_ids.insert(node.id, self.plan_node(node.template, node.zone));
        }
        let renumber = |&PodPlacement { pod, node }: &PodPlacement| PodPlacement {
            pod,
            node: new_ids.get(&node).copied().unwrap_or(node),
        };
        let placements: Vec<PodPlacement> = layout.placements.iter().map(renumber).collect();
        self.replay(&placements);
        self.place_on_free_capacity();
    }
}

fn splits_shared_claim(sim: &mut Simulation, pods: &VecDeque<PodId>, node: NodeId) -> bool {
    if !pods.front().is_some_and(|&first| sim.would_allocate_shared_claim(first)) {
        return false;
    }
    let before = sim.checkpoint();
    let all_fit = pods.iter().all(|&pod| sim.try_place(pod, node).is_ok());
    sim.rollback(before);
    !all_fit
}

impl PackingCheckpoint {
    /// The pod groups that had unplaced pods.
    pub fn unplaced_groups(&self) -> impl Iterator<Item = PodGroupId> {
        PodGroupId::all(self.queues.len()).filter(|&id| !self.queues[id].pods.is_empty())
    }
}

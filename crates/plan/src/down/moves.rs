//! Simulates removals one on top of another, so that those that succeed can all happen.

use super::Unremovable;
use super::budgets::{Budgets, Charges};
use super::candidates::Candidate;
use super::floors::Floors;
use crate::context::{PlanningContext, taint_for_deletion};
use crate::placement::{OnFailure, place_pods, placement_order};
use bellows_fit::{Checkpoint, NodeId, PodId, PodOrigin};
use bellows_model::{Pod, Resources, UnremovableReason};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;

/// How often a pod that found no room is put first and the drain tried again.
const REORDERINGS: usize = 3;

/// An index into the candidates.
type CandidateId = usize;

pub(super) struct Outcome {
    /// Each removed candidate with the successors of its pods.
    pub removed: Vec<(CandidateId, Vec<PodId>)>,
    pub stays: Vec<(NodeId, Unremovable)>,
    /// An order in which the successors fit.
    pub order: Vec<PodId>,
}

pub(super) struct Mover<'a> {
    context: &'a mut PlanningContext,
    candidates: &'a [Candidate],
    outset: (Checkpoint, Floors),
    floors: Floors,
    budgets: Budgets,
    spent: Charges,
    /// Where pods may go: nodes that stay in any case, then candidates from the last to the first.
    targets: Vec<NodeId>,
    /// For each size of pod, the first target that had room for it. Room only shrinks.
    first_with_room: FxHashMap<Resources, usize>,
    /// By node.
    closed: Vec<bool>,
    successors: FxHashMap<CandidateId, Vec<PodId>>,
    origins: FxHashMap<PodId, CandidateId>,
    removed: Vec<CandidateId>,
    failures: FxHashMap<CandidateId, Unremovable>,
    /// Placements in the order made. A pod that was moved on stands in it again.
    log: Vec<PodId>,
}

impl<'a> Mover<'a> {
    pub fn new(context: &'a mut PlanningContext, candidates: &'a [Candidate]) -> Self {
        let movable =
            || candidates.iter().filter(|candidate| candidate.charges.is_ok()).map(|candidate| candidate.node);
        let may_go: FxHashSet<NodeId> = movable().collect();
        let staying = context.existing_nodes.iter().map(|existing| existing.id).filter(|node| !may_go.contains(node));
        let can_host = |node: &NodeId| {
            let existing = &context.existing_nodes[node.index()];
            existing.ready && existing.starting.is_none() && !existing.draining && !existing.is_being_deleted()
        };
        let floors = Floors::new(context);
        Self {
            targets: staying.chain(movable().rev()).filter(can_host).collect(),
            outset: (context.sim.checkpoint(), floors.clone()),
            floors,
            budgets: Budgets::new(&context.snapshot),
            spent: Charges::new(),
            first_with_room: FxHashMap::default(),
            closed: vec![false; context.existing_nodes.len()],
            successors: FxHashMap::default(),
            origins: FxHashMap::default(),
            removed: Vec::new(),
            failures: FxHashMap::default(),
            log: Vec::new(),
            context,
            candidates,
        }
    }

    pub fn remove_all_that_can_go(&mut self) {
        let mut untried: Vec<CandidateId> = (0..self.candidates.len()).collect();
        loop {
            let before = untried.len();
            untried.retain(|&id| !self.try_remove(id));
            if untried.len() == before {
                return;
            }
            let has_rules = |pod: &PodId| {
                let shape = &self.context.sim.pod(*pod).shape;
                !shape.spread.is_empty() || !shape.affinity.is_empty()
            };
            if self.log.iter().any(has_rules) {
                while !self.hold_together() {}
            }
        }
    }

    pub fn finish(mut self) -> Outcome {
        let removed: FxHashSet<CandidateId> = self.removed.iter().copied().collect();
        let kept = (0..self.candidates.len()).filter(|id| !removed.contains(id));
        let stay = |id: CandidateId| self.refusal(id).or_else(|| self.failures.get(&id).cloned());
        let fallback = || (UnremovableReason::NeededAsTarget, "other removals count on its room".into());
        let stays = kept.map(|id| (self.candidates[id].node, stay(id).unwrap_or_else(fallback))).collect();
        let order =
            self.placements().into_iter().map(|(pod, _)| pod).filter(|pod| self.origins.contains_key(pod)).collect();
        let removed = self.removed.iter().map(|id| (*id, self.successors.remove(id).unwrap_or_default())).collect();
        Outcome { removed, stays, order }
    }

    /// Why a candidate may not go, wherever its pods would fit.
    fn refusal(&self, id: CandidateId) -> Option<Unremovable> {
        let candidate = &self.candidates[id];
        self.floors.refusal(self.context, candidate).or_else(|| match &candidate.charges {
            Ok(_) if self.context.existing_nodes[candidate.node.index()].draining => None,
            Ok(charges) => self.budgets.refusal(&candidate.evicted, charges, &self.spent),
            Err(stay) => Some(stay.clone()),
        })
    }

    fn try_remove(&mut self, id: CandidateId) -> bool {
        if self.refusal(id).is_some() {
            return false;
        }
        let node = self.candidates[id].node;
        let guests: Vec<PodId> = self.context.sim.placed_on(node).collect();
        let mut pods = self.successors_of(id);
        let own = pods.len();
        pods.extend(&guests);
        pods.iter().for_each(|&pod| self.skip_full_targets(pod));

        let mut failure = None;
        for _ in 0..REORDERINGS {
            let (checkpoint, logged) = (self.context.sim.checkpoint(), self.log.len());
            self.vacate(id);
            // A pending pod that others' places rest on keeps the place that it has.
            let sim = &self.context.sim;
            let pinned =
                guests.iter().copied().find(|pod| !self.origins.contains_key(pod) && sim.is_order_dependent(*pod));
            let Some(stuck) = self.place_on_targets(&pods, OnFailure::Stop).first().copied().or(pinned) else {
                self.commit(id);
                return true;
            };
            self.context.sim.rollback(checkpoint);
            self.log.truncate(logged);
            self.closed[node.index()] = false;
            let position = pods.iter().position(|&pod| pod == stuck).unwrap_or(0);
            failure.get_or_insert_with(|| self.failure(stuck, position < own));
            if position == 0 {
                break;
            }
            pods[..=position].rotate_right(1);
        }
        self.failures.extend(failure.map(|stay| (id, stay)));
        false
    }

    fn failure(&self, pod: PodId, is_own: bool) -> Unremovable {
        let key = &self.context.sim.pod(pod).key;
        if !is_own {
            return (UnremovableReason::NeededAsTarget, format!("pod {key} needs its room"));
        }
        let cause = self
            .context
            .sim
            .pre_filter(pod)
            .filter(|fault| fault.code != bellows_model::UnschedulableReason::ClaimInUse);
        let cause = cause.map(|fault| format!(": {}", fault.message)).unwrap_or_default();
        (UnremovableReason::NoPlaceToMove, format!("pod {key} fits on no node that stays{cause}"))
    }

    /// The pods that will replace a candidate's, largest first. An expendable pod is owed no place.
    fn successors_of(&mut self, id: CandidateId) -> Vec<PodId> {
        let context = &mut *self.context;
        let successors = self.successors.entry(id).or_insert_with(|| {
            let arrival =
                PodOrigin::Moved { releasing_disposable: context.options.scale_down.release_disposable_volumes };
            // A ReplicaSet does not wait for an evicted pod to stop, so its successor has a place already.
            let is_draining = context.existing_nodes[self.candidates[id].node.index()].draining;
            let is_replaced = |pod: &Pod| is_draining && pod.deletion.is_some() && pod.shape.is_owned_by("ReplicaSet");
            let mut pods: Vec<_> = self.candidates[id]
                .evicted
                .iter()
                .filter(|pod| !context.options.is_expendable(pod) && !is_replaced(pod))
                .collect();
            pods.sort_by_key(|pod| Reverse((pod.shape.requests.cpu, pod.shape.requests.memory)));
            pods.into_iter().map(|pod| context.sim.prepare(pod, arrival)).collect()
        });
        self.origins.extend(successors.iter().map(|&pod| (pod, id)));
        successors.clone()
    }

    /// Taints a node and takes its pods off. It stays in the cluster, as it does during a drain.
    fn vacate(&mut self, id: CandidateId) {
        let (candidate, sim) = (&self.candidates[id], &mut self.context.sim);
        sim.placed_on(candidate.node).collect::<Vec<_>>().into_iter().for_each(|guest| sim.unplace(guest));
        candidate.evicted.iter().rev().for_each(|pod| sim.evict(candidate.node, pod));
        taint_for_deletion(sim, candidate.node);
        self.closed[candidate.node.index()] = true;
    }

    fn commit(&mut self, id: CandidateId) {
        let candidate = &self.candidates[id];
        self.floors.remove(&self.context.existing_nodes[candidate.node.index()], self.context);
        for (budget, count) in candidate.charges.iter().flatten() {
            *self.spent.entry(*budget).or_default() += count;
        }
        self.removed.push(id);
    }

    /// To be called between trials only, since a trial's placements may be undone.
    fn skip_full_targets(&mut self, pod: PodId) {
        let sim = &self.context.sim;
        let requests = &sim.pod(pod).shape.requests;
        let first = self.first_with_room.entry(requests.clone()).or_default();
        *first += self.targets[*first..].iter().take_while(|&&node| !sim.free(node).covers(requests)).count();
    }

    /// Returns the pods that fit nowhere.
    fn place_on_targets(&mut self, pods: &[PodId], on_failure: OnFailure) -> Vec<PodId> {
        let placement = place_pods(&mut self.context.sim, pods.iter().copied(), on_failure, |_, pod| {
            let first = self.first_with_room.get(&pod.shape.requests).copied().unwrap_or(0);
            self.targets[first..].iter().copied().filter(|node| !self.closed[node.index()])
        });
        self.log.extend(placement.placed);
        placement.unplaced
    }

    /// Each pod that was placed, at its last placement.
    fn placements(&self) -> Vec<(PodId, NodeId)> {
        placement_order(&self.log).into_iter().filter_map(|pod| Some((pod, self.context.sim.node_of(pod)?))).collect()
    }

    /// Tries the removals again with every node drained at once, which changes what affinity and
    /// spread allow. If some pod then has no place, gives up its node and returns false.
    fn hold_together(&mut self) -> bool {
        let placements = self.placements();
        let removed = std::mem::take(&mut self.removed);
        self.context.sim.rollback(self.outset.0);
        self.floors = self.outset.1.clone();
        self.spent.clear();
        self.log.clear();
        self.first_with_room.clear();
        self.closed.fill(false);

        let mut homeless: FxHashMap<PodId, CandidateId> = FxHashMap::default();
        for &id in &removed {
            let guests = self.context.sim.placed_on(self.candidates[id].node);
            homeless.extend(guests.chain(self.successors[&id].iter().copied()).map(|pod| (pod, id)));
            self.vacate(id);
        }
        let previous: FxHashMap<PodId, NodeId> = placements.iter().copied().collect();
        let mut planned: Vec<PodId> =
            placements.iter().map(|&(pod, _)| pod).filter(|pod| homeless.contains_key(pod)).collect();
        let replay =
            place_pods(&mut self.context.sim, planned, OnFailure::Continue, |pod, _| previous.get(&pod).copied());
        self.log.extend(replay.placed);
        for &pod in &replay.unplaced {
            self.skip_full_targets(pod);
        }
        planned = self.place_on_targets(&replay.unplaced, OnFailure::Continue);
        let mut given_up = FxHashSet::default();
        for &pod in &planned {
            given_up.insert(homeless[&pod]);
            self.failures.insert(homeless[&pod], self.failure(pod, self.origins.contains_key(&pod)));
        }
        removed.into_iter().filter(|id| !given_up.contains(id)).for_each(|id| self.commit(id));
        planned.is_empty()
    }
}

//! Scale-up as a function: any demand goes in, and the nodes to add for it come out.

use super::assumptions::assumptions;
use super::balance::unbalanced_groups;
use super::choose::choose_packing;
use super::demand::{Demand, PodSet};
use super::free_capacity::use_free_capacity;
use super::min_size::enforce_min_sizes;
use super::packing::Packing;
use super::problem::PackingProblem;
use super::ranking::GroupRanking;
use super::reasons::{Unplaced, explain_unplaced, unschedulable_pod};
use super::spare_nodes::drop_spare_nodes;
use super::state::PackingState;
use super::trials::plan_trials;
use crate::context::PlanningContext;
use bellows_fit::PodId;
use bellows_model::{NewNode, Origin, Reason, ScaleUp, Str, Unschedulable, Warning};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;

/// A packing, with what became of the rest of the demand. Each pod of the demand is in exactly one of
/// `on_free_capacity`, the packing's placements and `unplaced`.
#[derive(Debug)]
pub(crate) struct Provisioning {
    /// The pods that need no new node, in an order that the scheduler could follow.
    pub on_free_capacity: Vec<PodId>,
    pub packing: Packing,
    pub unplaced: Unplaced,
    pub warnings: Vec<Warning>,
}

/// Places the pods on free capacity, and plans nodes for the rest.
///
/// The context is left with those nodes and placements, so a further call builds on them and counts them against
/// every limit.
pub(crate) fn provision(context: &mut PlanningContext, demand: &Demand) -> Provisioning {
    let start = context.checkpoint();
    let all_sets: Vec<&PodSet> = demand.pod_sets.iter().collect();
    let provisioning = pack(context, demand, &all_sets);
    if first_missing_pod(context, &all_sets).is_none() {
        return provisioning;
    }

    // Some all-or-nothing set is incomplete. It may have failed only because another took its capacity, so the sets are
    // admitted one by one.
    let mut admitted: Vec<&PodSet> = demand.pod_sets.iter().filter(|set| !set.all_or_nothing).collect();
    let mut rejected = Unplaced::default();
    for set in demand.pod_sets.iter().filter(|set| set.all_or_nothing) {
        context.rollback(start);
        admitted.push(set);
        let trial = pack(context, demand, &admitted);
        if let Some(missing) = first_missing_pod(context, &admitted) {
            admitted.pop();
            rejected.pods.extend(reject_set(context, set, missing, &trial.unplaced.pods));
            rejected.limits_reached.extend(trial.unplaced.limits_reached);
        }
    }
    context.rollback(start);
    let mut provisioning = pack(context, demand, &admitted);
    provisioning.unplaced.pods.extend(rejected.pods);
    provisioning.unplaced.limits_reached.extend(rejected.limits_reached);
    provisioning
}

/// Places as many pods of these sets as it can.
fn pack(context: &mut PlanningContext, demand: &Demand, pod_sets: &[&PodSet]) -> Provisioning {
    let mut warnings = Vec::new();
    let ranking = GroupRanking::new(context, &mut warnings);
    let mut failed_pre_filter = Vec::new();
    let pod_sets: Vec<PodSet> = pod_sets.iter().map(|set| pre_filter(context, set, &mut failed_pre_filter)).collect();
    let problem = PackingProblem::new(context, &pod_sets, &ranking);
    let mut state = PackingState::new(context, &problem, demand.excluded_nodes);

    use_free_capacity(&mut state, demand.nominations);
    let on_free_capacity = state.take_placements();
    let before_packing = state.checkpoint();
    state.avoids_interrupted_pools =
        state.context().groups.iter().any(|group| !group.spec.interrupted_zones.is_empty());
    choose_packing(&mut state);
    // A node that may soon be interrupted too is still better than none.
    if std::mem::take(&mut state.avoids_interrupted_pools) {
        state.pack_on_top(choose_packing);
    }
    if demand.enforce_min_size {
        let packed = state.planned().len();
        enforce_min_sizes(&mut state);
        // The nodes for a minimum size come in any case, and may have capacity for the pods of other planned nodes.
        if packed > 0 && state.planned().len() > packed {
            drop_spare_nodes(&mut state, &before_packing);
        }
    }

    let trials = plan_trials(&mut state);
    warnings.extend(trials.warnings);

    let mut unplaced = explain_unplaced(&mut state, &trials.withheld);
    unplaced.pods.extend(failed_pre_filter);
    warnings.extend(assumptions(&state));
    warnings.extend(unbalanced_groups(&state));
    Provisioning { on_free_capacity, packing: Packing::of(&state), unplaced, warnings }
}

/// The set without the pods that no node at all can take, such as one whose claim is missing.
fn pre_filter(context: &PlanningContext, set: &PodSet, failed: &mut Vec<Unschedulable>) -> PodSet {
    let mut pods = Vec::new();
    for pod in &set.pods {
        match context.sim.pre_filter(pod.id) {
            Some(failure) => failed.push(unschedulable_pod(context.sim.pod(pod.id), failure)),
            None => pods.push(pod.clone()),
        }
    }
    PodSet { pods, ..*set }
}

/// A pod of an all-or-nothing set that has no node.
fn first_missing_pod(context: &PlanningContext, pod_sets: &[&PodSet]) -> Option<PodId> {
    let pods = pod_sets.iter().filter(|set| set.all_or_nothing).flat_map(|set| &set.pods);
    pods.map(|pod| pod.id).find(|&pod| context.sim.node_of(pod).is_none())
}

/// Pods that had no node in the trial keep their own reasons. The others get those of `missing`.
fn reject_set(context: &PlanningContext, set: &PodSet, missing: PodId, trial: &[Unschedulable]) -> Vec<Unschedulable> {
    let own_reasons: FxHashMap<_, _> = trial.iter().map(|entry| (&entry.pod, &entry.reasons)).collect();
    let missing = &context.sim.pod(missing).key;
    let on_account_of_missing = |reason: &Reason| Reason {
        message: format!("its set is placed whole or not at all, and pod {missing} gets no node: {}", reason.message),
        ..reason.clone()
    };
    let shared_reasons: Arc<[Reason]> = match own_reasons.get(missing) {
        Some(reasons) => reasons.iter().map(on_account_of_missing).collect(),
        None => Arc::default(),
    };

    let mut rejected = Vec::new();
    for pod in &set.pods {
        let key = &context.sim.pod(pod.id).key;
        let reasons = own_reasons.get(key).copied().unwrap_or(&shared_reasons);
        rejected.push(Unschedulable { pod: key.clone(), reasons: reasons.clone() });
    }
    rejected
}

impl Provisioning {
    /// The planned nodes by group, in the plan's form. Each group's are in the order in which they were planned.
    pub fn scale_ups(&self, context: &PlanningContext) -> Vec<ScaleUp> {
        let mut by_group: BTreeMap<&Str, ScaleUp> = BTreeMap::new();
        for node in &self.packing.layout.nodes {
            let group = context.group_of_template(node.template);
            let scale_up = by_group.entry(&group.spec.name).or_insert_with(|| ScaleUp {
                node_group: group.spec.name.clone(),
                delta: 0,
                nodes: Vec::new(),
                create: match &group.spec.origin {
                    Origin::Proposed(spec) => Some(spec.clone()),
                    _ => None,
                },
            });
            let mut pods: Vec<_> = context.sim.placed_on(node.id).map(|pod| context.sim.pod(pod).key.clone()).collect();
            pods.sort();
            let zone = context.requested_zone(node.template).cloned();
            scale_up.delta += 1;
            scale_up.nodes.push(NewNode { zone, pods });
        }
        by_group.into_values().collect()
    }

    /// The pods that can be placed only once the planned nodes exist, in an order that the scheduler could follow.
    pub fn after_scale_up(&self) -> Vec<PodId> {
        self.packing.layout.placements.iter().map(|placement| placement.pod).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::up::demand::{DemandPod, PodSource, ScaleUpEligibility};
    use crate::{NodeGroupsState, PlanningInput};
    use bellows_fit::PodOrigin;
    use bellows_model::{NodeGroup, NodeTemplate, ObjectKey, PodShape, UnschedulableReason};

    /// An empty cluster with one group, whose nodes hold two pods each.
    fn context(max_size: u32) -> PlanningContext {
        let allocatable = [("cpu", 2000), ("pods", 110)].into_iter().collect();
        let template = NodeTemplate { allocatable: Some(allocatable), ..NodeTemplate::default() };
        let groups = vec![NodeGroup { name: "workers".into(), max_size, template, ..NodeGroup::default() }];
        let input = PlanningInput { fleet: NodeGroupsState { groups, ..Default::default() }, ..Default::default() };
        PlanningContext::new(&input, Arc::default())
    }

    fn pod_set(context: &mut PlanningContext, name: &str, count: usize, all_or_nothing: bool) -> PodSet {
        let requests = [("cpu", 1000), ("pods", 1)].into_iter().collect();
        let shape = Arc::new(PodShape { requests, ..PodShape::default() });
        let mut pods = Vec::new();
        for index in 0..count {
            let key = ObjectKey::new("default", format!("{name}-{index}"));
            let pod = Arc::new(bellows_model::Pod { key, shape: shape.clone(), ..Default::default() });
            let id = context.sim.prepare(&pod, PodOrigin::Pending);
            pods.push(DemandPod { id, eligibility: ScaleUpEligibility::Eligible });
        }
        PodSet { pods, source: PodSource::Pending, all_or_nothing }
    }

    fn placed_by_set(context: &PlanningContext, demand: &Demand) -> Vec<usize> {
        let placed = |set: &PodSet| set.pods.iter().filter(|pod| context.sim.node_of(pod.id).is_some()).count();
        demand.pod_sets.iter().map(placed).collect()
    }

    #[test]
    fn an_all_or_nothing_set_that_does_not_fit_leaves_nothing_planned() {
        let mut context = context(2);
        let mut demand = Demand { pod_sets: vec![pod_set(&mut context, "gang", 5, true)], ..Demand::default() };
        let provisioning = provision(&mut context, &demand);
        assert_eq!(provisioning.scale_ups(&context), []);
        assert_eq!(context.sim.node_count(), 0);
        assert_eq!(placed_by_set(&context, &demand), [0]);
        let codes: Vec<_> = provisioning.unplaced.pods.iter().map(|pod| pod.reasons[0].code).collect();
        assert_eq!(codes, [UnschedulableReason::GroupAtMax; 5]);

        demand.pod_sets[0].all_or_nothing = false;
        assert_eq!(provision(&mut context, &demand).packing.layout.nodes.len(), 2);
        assert_eq!(placed_by_set(&context, &demand), [4]);
    }

    #[test]
    fn a_rejected_set_takes_no_capacity_from_the_others() {
        let mut context = context(3);
        let pod_sets = vec![
            pod_set(&mut context, "too-large", 7, true),
            pod_set(&mut context, "first", 3, true),
            pod_set(&mut context, "second", 3, true),
            pod_set(&mut context, "small", 1, true),
            pod_set(&mut context, "loose", 2, false),
        ];
        let demand = Demand { pod_sets, ..Demand::default() };
        let provisioning = provision(&mut context, &demand);
        let placed = placed_by_set(&context, &demand);
        assert_eq!(placed, [0, 3, 0, 1, 2]);
        assert_eq!(provisioning.unplaced.pods.len(), 10);
        assert!(provisioning.unplaced.pods.iter().all(|pod| !pod.reasons.is_empty()));
    }

    #[test]
    fn a_second_call_uses_and_counts_the_nodes_of_the_first() {
        let mut context = context(2);
        let first = Demand { pod_sets: vec![pod_set(&mut context, "first", 1, false)], ..Demand::default() };
        provision(&mut context, &first);
        let second = Demand { pod_sets: vec![pod_set(&mut context, "second", 4, false)], ..Demand::default() };
        let provisioning = provision(&mut context, &second);
        assert_eq!(provisioning.on_free_capacity.len(), 1);
        assert_eq!(provisioning.packing.layout.nodes.len(), 1);
        assert_eq!(provisioning.unplaced.pods.len(), 1);
    }
}

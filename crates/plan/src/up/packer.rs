//! Runs one packing: places some pods on free capacity, and plans nodes for the rest.

use super::assumptions::assumptions;
use super::balance::unbalanced_groups;
use super::choose::choose_packing;
use super::demand::{Demand, PodSet};
use super::equivalence::{ClaimUsers, count_claim_users};
use super::free_capacity::use_free_capacity;
use super::limits::ScaleUpLimits;
use super::min_size::enforce_min_sizes;
use super::nomination::Nomination;
use super::packing::Packing;
use super::problem::PackingProblem;
use super::provision::Provisioning;
use super::ranking::GroupRanking;
use super::reasons::{explain_unplaced, unschedulable_pod};
use super::spare_nodes::drop_spare_nodes;
use super::state::PackingState;
use super::targets::existing_targets;
use super::trials::plan_trials;
use super::upcoming::add_upcoming_nodes;
use super::zero_or_max::fill_to_max_size;
use crate::context::PlanningContext;
use bellows_fit::NodeId;
use bellows_model::{Unschedulable, Warning};
use rustc_hash::FxHashMap;

/// What all the packings for one demand share. There can be one for each of hundreds of sets, so whatever reads the
/// whole cluster is done here, once.
pub(super) struct Packer<'d> {
    pub nominations: &'d [Nomination],
    enforce_min_size: bool,
    ranking: GroupRanking,
    claim_users: ClaimUsers,
    existing_targets: Vec<NodeId>,
    /// They count no upcoming node's zone and no planned node.
    limits: ScaleUpLimits,
}

impl<'d> Packer<'d> {
    pub fn new(context: &PlanningContext, demand: &Demand<'d>, warnings: &mut Vec<Warning>) -> Self {
        let has_pods = demand.pod_sets.iter().any(|set| set.all_pods().next().is_some());
        Self {
            nominations: demand.nominations,
            enforce_min_size: demand.enforce_min_size,
            ranking: GroupRanking::new(context, warnings),
            claim_users: count_claim_users(context, &demand.pod_sets),
            existing_targets: if has_pods { existing_targets(context, demand.excluded_nodes) } else { Vec::new() },
            limits: ScaleUpLimits::without_future_nodes(context),
        }
    }

    /// Adds the upcoming nodes to the simulation, as many and in the zones that all these pods call for.
    pub fn add_upcoming_nodes(&self, context: &mut PlanningContext, pod_sets: &[PodSet]) {
        if context.groups.iter().any(|group| group.upcoming > 0) {
            let pod_sets: Vec<PodSet> = pod_sets.iter().map(|set| pre_filter(context, set, &mut Vec::new())).collect();
            let problem = PackingProblem::new(context, &pod_sets, &self.ranking, &self.claim_users);
            add_upcoming_nodes(&mut self.new_state(context, &problem));
        }
    }

    /// Places as many of the sets' `pods` as it can. Their `extra_pods` are not looked at.
    pub fn pack(&self, context: &mut PlanningContext, pod_sets: &[PodSet]) -> Provisioning {
        self.run(context, pod_sets, false)
    }

    /// The same, for the demand's last packing, which also brings groups to their minimum size.
    pub fn pack_last(&self, context: &mut PlanningContext, pod_sets: &[PodSet]) -> Provisioning {
        self.run(context, pod_sets, self.enforce_min_size)
    }

    fn new_state<'a>(&self, context: &'a mut PlanningContext, problem: &'a PackingProblem<'a>) -> PackingState<'a> {
        let limits = self.limits.clone().with_future_nodes(context);
        PackingState::new(context, problem, &self.existing_targets, limits)
    }

    fn run(&self, context: &mut PlanningContext, pod_sets: &[PodSet], enforce_min_size: bool) -> Provisioning {
        let mut failed_pre_filter = Vec::new();
        let pod_sets: Vec<PodSet> =
            pod_sets.iter().map(|set| pre_filter(context, set, &mut failed_pre_filter)).collect();
        let problem = PackingProblem::new(context, &pod_sets, &self.ranking, &self.claim_users);
        let mut state = self.new_state(context, &problem);
        if let [PodSet { id: Some(_), .. }] = pod_sets[..] {
            state.allow_whole_set_as_trial();
        }

        use_free_capacity(&mut state, self.nominations);
        let on_free_capacity = state.take_placements();
        let before_packing = state.checkpoint();
        state.avoids_interrupted_pools =
            state.context().groups.iter().any(|group| !group.spec.interrupted_zones.is_empty());
        choose_packing(&mut state);
        // A node that may soon be interrupted too is still better than none.
        if std::mem::take(&mut state.avoids_interrupted_pools) {
            state.pack_on_top(choose_packing);
        }
        if enforce_min_size {
            let packed = state.planned().len();
            enforce_min_sizes(&mut state);
            // The nodes for a minimum size come in any case, and may have capacity for the pods of other planned nodes.
            if packed > 0 && state.planned().len() > packed {
                drop_spare_nodes(&mut state, &before_packing);
            }
        }
        fill_to_max_size(&mut state);

        let trials = plan_trials(&mut state);
        let mut warnings = trials.warnings;
        let mut unplaced = explain_unplaced(&mut state, &trials.withheld);
        unplaced.pods.extend(failed_pre_filter);
        warnings.extend(assumptions(&state));
        warnings.extend(unbalanced_groups(&state));

        let mut set_ids = FxHashMap::default();
        for set in &pod_sets {
            if let Some(id) = &set.id {
                set_ids.extend(set.pods.iter().map(|pod| (pod.id, id.clone())));
            }
        }
        Provisioning { on_free_capacity, packing: Packing::of(&state), unplaced, warnings, set_ids }
    }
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
    set.with_pods(pods)
}

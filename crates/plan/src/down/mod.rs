//! Scale-down: which nodes can all be removed together, and why each of the others stays.
//!
//! [`blockers`] says what keeps a node wherever its pods might go. The nodes that are eligible become
//! [`candidates`], and [`removal_simulator`] tries to remove them one after another. Under `--consolidate`,
//! [`crate::consolidation`] chooses among the candidates. [`crate::maintenance`] then adds the nodes that are due.

mod binding_evidence;
mod blockers;
mod budgets;
mod candidates;
mod cause;
mod device_claims;
mod drain_rules;
mod drain_simulator;
mod eviction_cost;
mod graph;
mod headroom;
mod interrupted;
mod local_volumes;
mod output;
mod pool_usage;
mod preemption;
mod recent_changes;
mod remaining;
mod removal_simulator;
mod replicas;
mod soft_taints;
mod steering;
mod surge;
mod utilization;
mod validation;
mod zero_or_max;

pub use eviction_cost::parse_eviction_cost;
pub use graph::DrainGraph;
pub use output::{PlanningOutput, Removal, UnneededNodes};
pub use validation::{DrainStatus, drain_progress, validate_removal};

pub(crate) use blockers::{Blockers, OtherRemovals};
pub(crate) use candidates::Candidate;
pub(crate) use cause::Cause;
pub(crate) use device_claims::MAY_BE_STRANDED;
pub(crate) use drain_rules::must_evict;
pub(crate) use drain_simulator::{Drain, DrainSimulator, Savepoint, prepare_replacements};
pub(crate) use eviction_cost::eviction_cost;
pub(crate) use headroom::{headroom_on, pod_that_needs};
pub(crate) use pool_usage::Allocated;
pub(crate) use removal_simulator::{Failure, Outcome, RemovedNode, remove_in_order};
pub(crate) use steering::{Steering, eviction_rank, load_of};
pub(crate) use surge::needs_surge;
pub(crate) use utilization::Utilization;

use crate::consolidation::{Consolidation, Target, consolidate};
use crate::context::PlanningContext;
use crate::diagnostics::price_plan;
use crate::maintenance::DueNodes;
use crate::steps::describe_step;
use crate::up::merge_scale_ups;
use crate::{Diagnostics, Estimate};
use bellows_fit::{NodeId, PodId};
use bellows_model::{DisruptionReason, Kept, ObjectKey, Plan, Str};
use removal_simulator::remove_in_best_order;
use std::collections::BTreeSet;
use std::sync::Arc;
use zero_or_max::keep_split_groups;

/// A node that stays, with the first thing that keeps it.
#[derive(Debug)]
pub(crate) struct KeptNode {
    pub node: NodeId,
    pub cause: Cause,
}

impl Estimate {
    pub fn plan_scale_down(self, unneeded: &UnneededNodes) -> PlanningOutput {
        self.plan_scale_down_with_diagnostics(unneeded).0
    }

    /// Also returns the simulated cluster as the plan leaves it, for explanations.
    pub fn plan_scale_down_with_diagnostics(self, unneeded: &UnneededNodes) -> (PlanningOutput, Diagnostics) {
        let Self {
            mut context,
            mut scale_up,
            unschedulable,
            bindings,
            in_flight,
            waiting,
            order,
            census,
            limits_reached,
            room_for_interrupted,
            reservations,
            ..
        } = self;
        merge_scale_ups(&mut scale_up, &reservations.scale_up);
        scale_up.sort_by(|a, b| a.node_group.cmp(&b.node_group));
        let blockers = Blockers::new(&context, bindings);
        let mut due = DueNodes::find(&mut context, &blockers, |node| unneeded.deferred.contains(node));
        let awaiting_steps = due.awaiting_steps(&context, &blockers).collect();
        let (mut candidates, mut not_eligible) = candidates::find_candidates(&context, &blockers, &awaiting_steps);
        let eligible = candidates.iter().map(|candidate| candidate.node).collect();
        not_eligible.extend(keep_split_groups(&context, &mut candidates, &eligible));
        let (start, warnings_at_start) = (context.sim.checkpoint(), context.warnings.len());
        let mut orders;
        let Consolidation { mut outcome, mut steps, target } = loop {
            orders = candidates::candidate_orders(&candidates, &context, &blockers, unneeded);
            let chosen = choose_removals(&mut context, &blockers, &orders, unneeded);
            let Some(kept) = zero_or_max::keep_groups_split_by(&context, &mut candidates, &chosen) else {
                break chosen;
            };
            not_eligible.extend(kept);
            context.sim.rollback(start);
            context.warnings.truncate(warnings_at_start);
        };
        outcome.kept.extend(not_eligible);
        let Outcome { removed, mut kept, move_order, removals: all_removals, drains } =
            due.plan_steps(&mut context, &blockers, outcome, &mut steps);
        for ((node, _), step) in room_for_interrupted.nodes.iter().zip(steps.len() + 1..) {
            let cause = Cause::Replaced { step, saves_per_hour: 0.0, reason: DisruptionReason::Interrupted };
            kept.push(KeptNode { node: *node, cause });
        }
        kept.sort_by_key(|kept| kept.node);

        let mut plan = Plan {
            waiting: output::waiting_pods(&context, in_flight.iter().chain(&waiting).copied()),
            delete_groups: output::empty_autoprovisioned_groups(&context, &scale_up),
            scale_up,
            unschedulable,
            provisioning_requests: reservations.requests,
            capacity_buffers: reservations.buffers,
            limits_reached,
            removals_by_other: output::removals_by_other(&context),
            ..Plan::default()
        };
        for KeptNode { node, cause } in &kept {
            let node = context.existing_nodes[node.index()].node.name.clone();
            plan.kept.push(Kept { node, code: cause.code(), message: cause.to_string() });
            plan.limits_reached.extend(cause.limit_reached());
        }
        let per_node_keys = Arc::new(context.volumes.per_node_keys().clone());
        let mut removals = Vec::new();
        for node in &removed {
            plan.scale_down.push(output::describe_scale_down(&context, node));
            let reason = due.reason_to_remove(&context, &node.candidate);
            removals.push(output::describe_removal(&context, &blockers, node, reason, &per_node_keys));
        }
        plan.scale_down.sort_by(|a, b| a.node.cmp(&b.node));
        let mut replacements = Vec::new();
        let move_ranks = drains.move_order(&context.sim).into_iter().zip(0..).collect();
        for step in &steps {
            let describe =
                |node| output::describe_removal(&context, &blockers, node, Some(step.reason), &per_node_keys);
            let step_removals = step.removed.iter().map(describe).collect();
            let (entry, replacement) = describe_step(&mut context, step, step_removals, &move_ranks);
            plan.replace.push(entry);
            replacements.push(replacement);
        }
        let all_removed: Vec<&RemovedNode> =
            removed.iter().chain(steps.iter().flat_map(|step| &step.removed)).collect();
        for warning in context.warnings.iter().cloned().chain(output::eviction_warnings(&context, &all_removed)) {
            plan.warn(warning);
        }
        let name_of = |node: NodeId| context.existing_nodes[node.index()].node.name.clone();
        let removed_names: BTreeSet<Str> = all_removed.iter().map(|removed| name_of(removed.candidate.node)).collect();
        interrupted::describe_interruptions(&mut plan, &context, &room_for_interrupted);
        plan.due.extend(due.describe(&context, |node| removed_names.contains(node)));
        let mut steered = soft_taints::nodes_to_soft_taint(&context, &orders[0], &all_removed, &all_removals.remaining);
        steered.extend(context.existing_nodes.iter().filter(|node| node.is_avoided).map(|node| name_of(node.id)));
        steered.extend(soft_taints::reserved_nodes(&context, &all_removed));

        let mut output = PlanningOutput {
            plan,
            removals,
            replacements,
            initialized_replacement_nodes: output::initialized_replacement_nodes(&context),
            target,
            graph: DrainGraph::new(&context, &removed),
            maintenance: due.findings(&context, interrupted::forced_removals(&context, &blockers, &per_node_keys)),
            steered,
            census,
            order: [
                pod_keys(&context, &order.before_scale_up),
                pod_keys(&context, &order.after_scale_up),
                pod_keys(&context, &move_order),
            ],
        };
        // Pricing simulates further drains, so it comes last, where it cannot affect what the plan does.
        let mut diagnostics = Diagnostics { context, blockers, kept, removals: all_removals, drains };
        output.plan.prices = Some(price_plan(&output.plan, &mut diagnostics));
        (output, diagnostics)
    }
}

fn choose_removals<'a>(
    context: &mut PlanningContext,
    blockers: &'a Blockers,
    orders: &'a [Vec<Candidate<'a>>],
    unneeded: &UnneededNodes,
) -> Consolidation<'a> {
    if context.options.consolidation.enabled {
        return consolidate(context, blockers, &orders[0], unneeded);
    }
    let outcome = remove_in_best_order(context, blockers, orders);
    Consolidation { outcome, steps: Vec::new(), target: Target::default() }
}

fn pod_keys(context: &PlanningContext, pods: &[PodId]) -> Vec<ObjectKey> {
    pods.iter().map(|&pod| context.sim.pod(pod).key.clone()).collect()
}

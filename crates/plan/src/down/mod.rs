//! Scale-down: which nodes can all be removed together, and why each of the others stays.
//!
//! [`blockers`] says what keeps a node wherever its pods might go. The nodes that are eligible become
//! [`candidates`], and [`removal_simulator`] tries to remove them one after another. Under `--consolidate`,
//! [`crate::consolidation`] chooses among the candidates.

mod binding_evidence;
mod blockers;
mod budgets;
mod candidates;
mod cause;
mod drain_rules;
mod drain_simulator;
mod eviction_cost;
mod graph;
mod local_volumes;
mod output;
mod preemption;
mod recent_changes;
mod remaining;
mod removal_simulator;
mod replicas;
mod soft_taints;
mod steering;
mod utilization;
mod validation;

pub use eviction_cost::parse_eviction_cost;
pub use graph::DrainGraph;
pub use output::{PlanningOutput, Removal, UnneededNodes};
pub use validation::{DrainStatus, drain_progress, validate_removal};

pub(crate) use blockers::{Blockers, OtherRemovals};
pub(crate) use candidates::Candidate;
pub(crate) use cause::Cause;
pub(crate) use drain_rules::must_evict;
pub(crate) use drain_simulator::{Drain, DrainSimulator, Savepoint, prepare_replacements};
pub(crate) use eviction_cost::eviction_cost;
pub(crate) use removal_simulator::{Failure, Outcome, RemovedNode, remove_in_order};
pub(crate) use steering::{Steering, eviction_rank, load_of};

use crate::consolidation::{Consolidation, Target, consolidate, describe_step};
use crate::context::PlanningContext;
use crate::diagnostics::price_plan;
use crate::{Diagnostics, Estimate};
use bellows_fit::{NodeId, PodId};
use bellows_model::{Kept, ObjectKey, Plan};
use removal_simulator::remove_in_best_order;
use std::sync::Arc;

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
            scale_up,
            unschedulable,
            bindings,
            in_flight,
            waiting,
            order,
            census,
            limits_reached,
            ..
        } = self;
        let blockers = Blockers::new(&context, bindings);
        let (candidates, mut kept) = candidates::find_candidates(&context, &blockers);
        let orders = candidates::candidate_orders(&candidates, &context, &blockers, unneeded);
        let Consolidation { outcome, steps, target } = if context.options.consolidation.enabled {
            consolidate(&mut context, &blockers, &orders[0], unneeded)
        } else {
            let outcome = remove_in_best_order(&mut context, &blockers, &orders);
            Consolidation { outcome, steps: Vec::new(), target: Target::default() }
        };
        let Outcome { removed, kept: kept_candidates, move_order, removals: all_removals, drains } = outcome;
        kept.extend(kept_candidates);
        kept.sort_by_key(|kept| kept.node);

        let mut plan = Plan {
            waiting: output::waiting_pods(&context, in_flight.iter().chain(&waiting).copied()),
            delete_groups: output::empty_autoprovisioned_groups(&context, &scale_up),
            scale_up,
            unschedulable,
            limits_reached,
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
            let (entry, removal) = output::describe_removal(&context, &blockers, node, &per_node_keys);
            plan.scale_down.push(entry);
            removals.push(removal);
        }
        plan.scale_down.sort_by(|a, b| a.node.cmp(&b.node));
        let mut replacements = Vec::new();
        let move_ranks = drains.move_order(&context.sim).into_iter().zip(0..).collect();
        for step in &steps {
            let describe = |node| Removal {
                replaced_as: Some(step.reason),
                ..output::describe_removal(&context, &blockers, node, &per_node_keys).1
            };
            let (entry, replacement) =
                describe_step(&context, step, step.removed.iter().map(describe).collect(), &move_ranks);
            plan.replace.push(entry);
            replacements.push(replacement);
        }
        let all_removed: Vec<&RemovedNode> =
            removed.iter().chain(steps.iter().flat_map(|step| &step.removed)).collect();
        for warning in context.warnings.iter().cloned().chain(output::eviction_warnings(&context, &all_removed)) {
            plan.warn(warning);
        }
        plan.prices = price_plan(&plan, &context, &blockers, &kept);

        let output = PlanningOutput {
            plan,
            removals,
            replacements,
            initialized_replacement_nodes: output::initialized_replacement_nodes(&context),
            target,
            graph: DrainGraph::new(&context, &removed),
            steered: soft_taints::nodes_to_soft_taint(&context, &orders[0], &all_removed, &all_removals.remaining),
            census,
            order: [
                pod_keys(&context, &order.before_scale_up),
                pod_keys(&context, &order.after_scale_up),
                pod_keys(&context, &move_order),
            ],
        };
        (output, Diagnostics { context, blockers, kept, removals: all_removals, drains })
    }
}

fn pod_keys(context: &PlanningContext, pods: &[PodId]) -> Vec<ObjectKey> {
    pods.iter().map(|&pod| context.sim.pod(pod).key.clone()).collect()
}

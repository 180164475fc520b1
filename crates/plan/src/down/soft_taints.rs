//! Finds the nodes that stay and should get the soft taint, which sends new pods elsewhere: idle nodes that only protected
//! jobs keep, so that they become removable when those finish, and nodes whose room evicted pods should not take.

use super::Cause;
use super::candidates::Candidate;
use super::remaining::Remaining;
use super::removal_simulator::RemovedNode;
use crate::context::PlanningContext;
use bellows_model::{SafeToEvict, Str, UnremovableReason, keys};
use std::collections::BTreeSet;

pub(super) fn nodes_to_soft_taint(
    context: &PlanningContext,
    candidates: &[Candidate],
    removed: &[&RemovedNode],
    remaining: &Remaining,
) -> BTreeSet<Str> {
    let mut kept_by_jobs: Vec<&Candidate> =
        candidates.iter().filter(|candidate| is_kept_only_by_jobs(candidate)).collect();
    let node_of = |candidate: &Candidate| &context.existing_nodes[candidate.node.index()].node;
    // Nodes that have the taint already come first, so that it does not move between rounds.
    kept_by_jobs.sort_by_key(|candidate| !node_of(candidate).has_taint(keys::CANDIDATE_TAINT));

    let mut staying: Vec<usize> = context.groups.iter().map(|group| group.members.len()).collect();
    for removed in removed {
        staying[removed.candidate.group] -= 1;
    }
    let mut tainted_in_group = vec![0; context.groups.len()];
    let mut tainted = BTreeSet::new();
    for candidate in kept_by_jobs {
        let group = candidate.group;
        // At most half of a group, so that new pods have other nodes to go to.
        let allowed = (staying[group] / 2).min(remaining.above_min_size(context, group) as usize);
        if tainted_in_group[group] < allowed {
            tainted_in_group[group] += 1;
            tainted.insert(node_of(candidate).name.clone());
        }
    }
    tainted
}

/// While the plan moves pods: the nodes that have simulated pods and are to take no moved pod. The scheduler sees such a
/// node as the emptiest, and would put the evicted pods there. The room would then be bought again, only for the next
/// removal to take it again.
pub(super) fn reserved_nodes(context: &PlanningContext, removed: &[&RemovedNode]) -> Vec<Str> {
    // A draining node counts even when it is empty, since the successors of its pods may not be bound yet. A StatefulSet
    // creates them only once the old pods have gone.
    let moves_pods = |removed: &&RemovedNode| {
        !removed.candidate.evictions.pods.is_empty() || context.existing_nodes[removed.candidate.node.index()].draining
    };
    if !removed.iter().any(moves_pods) {
        return Vec::new();
    }
    let mut reserved = Vec::new();
    for existing in &context.existing_nodes {
        let mut placed = context.sim.placed_on(existing.id).peekable();
        if placed.peek().is_some() && placed.all(|pod| context.sim.pod(pod).is_simulated()) {
            reserved.push(existing.node.name.clone());
        }
    }
    reserved
}

/// Whether a `safe-to-evict` annotation keeps the node, and every pod that may not be evicted will finish by itself.
fn is_kept_only_by_jobs(candidate: &Candidate) -> bool {
    let forbidden = &candidate.evictions.forbidden;
    let will_finish = |cause: &Cause| match cause {
        Cause::DrainRule { pod, .. } | Cause::TwoBudgets { pod, .. } => {
            pod.shape.has_owner_kind_named("Job") || pod.shape.eviction.safe_to_evict == Some(SafeToEvict::OnCompletion)
        }
        _ => false,
    };
    forbidden.first().is_some_and(|cause| cause.code() == UnremovableReason::NotSafeToEvict)
        && forbidden.iter().all(will_finish)
}

//! Idle nodes that only short, protected jobs keep. With new pods steered elsewhere they come free.

use super::budgets::Budgets;
use super::candidates::Candidate;
use super::drain_rules::first_blocker;
use crate::context::PlanningContext;
use bellows_model::{Pod, SafeToEvict, Str, UnremovableReason, keys};
use std::collections::BTreeSet;
use std::sync::Arc;

/// At most half of each group, so that new pods have somewhere to be steered to.
pub(super) fn nodes_to_steer_from(
    context: &PlanningContext,
    candidates: &[Candidate],
    removed: &BTreeSet<usize>,
) -> BTreeSet<Str> {
    let mut held: Vec<&Candidate> =
        candidates.iter().filter(|it| matches!(it.charges, Err((UnremovableReason::NotSafeToEvict, _)))).collect();
    if held.is_empty() {
        return BTreeSet::new();
    }
    let mut staying: Vec<usize> = context.groups.iter().map(|group| group.members.len()).collect();
    removed.iter().for_each(|&index| staying[candidates[index].group] -= 1);
    let mut allowance: Vec<usize> = context
        .groups
        .iter()
        .zip(staying)
        .map(|(group, nodes)| (nodes / 2).min(nodes.saturating_sub(group.spec.min_size as usize)))
        .collect();

    let (budgets, mut steered) = (Budgets::new(&context.snapshot), BTreeSet::new());
    let node_of = |candidate: &Candidate| &context.existing_nodes[candidate.node.index()].node;
    held.sort_by_key(|candidate| !node_of(candidate).has_taint(keys::CANDIDATE_TAINT));
    for candidate in held {
        let will_finish = |pod: &Pod| {
            pod.shape.is_owned_by("Job") || pod.shape.eviction.safe_to_evict == Some(SafeToEvict::OnCompletion)
        };
        let lasting: Vec<Arc<Pod>> = context
            .snapshot
            .pods_on(&node_of(candidate).name)
            .iter()
            .filter(|pod| !will_finish(pod))
            .cloned()
            .collect();
        if allowance[candidate.group] > 0 && first_blocker(&lasting, &budgets, context.rules()).is_none() {
            allowance[candidate.group] -= 1;
            steered.insert(node_of(candidate).name.clone());
        }
    }
    steered
}

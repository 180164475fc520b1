//! Keeps all the nodes of a group with `zeroOrMaxNodeScaling`, unless all of them can go.

use super::{Candidate, Cause, KeptNode};
use crate::consolidation::Consolidation;
use crate::context::PlanningContext;
use crate::groups::GroupId;
use bellows_fit::NodeId;
use rustc_hash::FxHashSet;

/// If `chosen` removes only part of such a group, takes the group's nodes out of `candidates` and returns them.
/// Other nodes may then fare differently, so the caller chooses again.
pub(super) fn keep_groups_split_by(
    context: &PlanningContext,
    candidates: &mut Vec<Candidate>,
    chosen: &Consolidation,
) -> Option<Vec<KeptNode>> {
    let removed = chosen.outcome.removed.iter().map(|removed| removed.candidate.node).collect();
    let replaced = chosen.steps.iter().flat_map(|step| &step.removed).map(|removed| removed.candidate.node).collect();
    let mut kept = keep_groups(context, candidates, &removed, &replaced);
    if kept.is_empty() {
        return None;
    }
    for node in &mut kept {
        if let Some(own) = chosen.outcome.kept.iter().find(|own| own.node == node.node) {
            node.cause = own.cause.clone();
        }
    }
    Some(kept)
}

/// Takes out of `candidates` the nodes of each such group of which only some are `leaving`, and returns them.
pub(super) fn keep_split_groups(
    context: &PlanningContext,
    candidates: &mut Vec<Candidate>,
    leaving: &FxHashSet<NodeId>,
) -> Vec<KeptNode> {
    keep_groups(context, candidates, leaving, &FxHashSet::default())
}

/// The nodes in `replaced` would go only once new ones are ready, and so not together with the rest.
fn keep_groups(
    context: &PlanningContext,
    candidates: &mut Vec<Candidate>,
    leaving: &FxHashSet<NodeId>,
    replaced: &FxHashSet<NodeId>,
) -> Vec<KeptNode> {
    let mut kept = Vec::new();
    for (id, group) in GroupId::all(context.groups.len()).zip(&context.groups) {
        if !group.is_zero_or_max() {
            continue;
        }
        let members = || group.members.iter().map(|node| &context.existing_nodes[context.node_ids[&node.name].index()]);
        // An interrupted node goes in any case.
        let staying = members().find(|member| !leaving.contains(&member.id) && member.interruption.is_none());
        let is_split = staying.is_some() || group.upcoming > 0;
        if !is_split || !members().any(|member| leaving.contains(&member.id) || replaced.contains(&member.id)) {
            continue;
        }
        let cause = Cause::ZeroOrMax {
            group: group.spec.name.clone(),
            staying: staying.map(|member| member.node.name.clone()),
        };
        let of_group = candidates.extract_if(.., |candidate| candidate.group == id);
        kept.extend(of_group.map(|candidate| KeptNode { node: candidate.node, cause: cause.clone() }));
    }
    kept
}

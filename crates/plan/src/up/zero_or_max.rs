//! Scales up the groups with `zeroOrMaxNodeScaling`, which grow to their maximum size or not at all.
//!
//! A packing plans such a group's nodes like any others, but its first node counts as all of them, against the cluster's
//! limits and in the packing's cost. The nodes that no pod needs are added at the end.

use super::ids::TemplateId;
use super::state::PackingState;
use super::upcoming::emptiest_zone;
use crate::groups::GroupId;

/// For each such group that has a planned node: a template, and how many more nodes it takes to reach the maximum.
pub(super) fn nodes_to_fill(state: &PackingState) -> Vec<(TemplateId, u32)> {
    let context = state.context();
    let mut missing = Vec::new();
    for (id, group) in GroupId::all(context.groups.len()).zip(&context.groups) {
        if group.is_zero_or_max()
            && let Some(node) = state.planned().iter().find(|node| context.template_nodes[node.template].group == id)
        {
            missing.push((node.template, group.spec.max_size.saturating_sub(state.limits().group_size(id))));
        }
    }
    missing
}

/// Whether the template's group is going to its maximum size in any case, so that a further node costs nothing.
pub(super) fn is_paid_for(state: &PackingState, template: TemplateId) -> bool {
    let id = state.context().template_nodes[template].group;
    let group = &state.context().groups[id];
    group.is_zero_or_max() && state.limits().group_size(id) > group.size()
}

pub(super) fn fill_to_max_size(state: &mut PackingState) {
    for (planned, count) in nodes_to_fill(state) {
        let mut templates = state.context().templates_of(state.context().template_nodes[planned].group);
        templates.retain(|&template| state.may_plan(template));
        for _ in 0..count {
            let template = emptiest_zone(state, &templates).unwrap_or(planned);
            state.plan_node(template, state.context().zone_certainty(template));
        }
    }
}

//! Scales up the node groups that are below their minimum size, for `--enforce-node-group-min-size`.

use super::sim_node::FutureNode;
use super::state::PackingState;
use super::upcoming::emptiest_zone;
use crate::groups::GroupId;

/// Each node goes to the zone in which its group has the fewest, among those that are not backed off.
pub(super) fn enforce_min_sizes(state: &mut PackingState) {
    for group in GroupId::all(state.context().groups.len()) {
        let min_size = state.context().groups[group].spec.min_size;
        if state.limits().group_size(group) >= min_size {
            continue;
        }
        let mut templates = state.context().templates_of(group);
        while state.limits().group_size(group) < min_size {
            templates.retain(|&template| state.may_plan(template));
            let Some(template) = emptiest_zone(state, &templates) else { break };
            state.plan_node(template, state.context().zone_certainty(template));
        }
    }
}

pub(super) fn is_needed_for_min_size(state: &PackingState, node: FutureNode) -> bool {
    let context = state.context();
    let group = context.template_nodes[node.template].group;
    context.options.enforce_min_size && state.limits().group_size(group) <= context.groups[group].spec.min_size
}

//! Scales up the node groups that are below their minimum size, for `--enforce-node-group-min-size`.

use super::state::PackingState;

pub(super) fn enforce_min_sizes(state: &mut PackingState) {
    for template in state.context().template_ids() {
        let group = state.context().template_nodes[template].group;
        let min_size = state.context().groups[group].spec.min_size;
        while state.limits().group_size(group) < min_size && state.may_plan(template) {
            state.plan_node(template, state.context().zone_certainty(template));
        }
    }
}

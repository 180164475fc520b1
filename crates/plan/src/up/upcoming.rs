//! Adds the upcoming nodes to the simulation: those that a group's target size includes and that have not registered.

use super::ids::TemplateId;
use super::sim_node::ZoneCertainty;
use super::state::PackingState;
use crate::groups::GroupId;
use bellows_model::Str;

pub(super) fn add_upcoming_nodes(state: &mut PackingState) {
    for group in 0..state.context().groups.len() {
        if state.context().groups[group].upcoming > 0 {
            add_upcoming_nodes_of(state, group);
        }
    }
}

fn add_upcoming_nodes_of(state: &mut PackingState, group: GroupId) {
    let context = state.context();
    let templates = context.templates_of(group);
    let template_in = |zone: &Str| {
        templates.iter().copied().find(|&template| context.template_nodes[template].zone.as_ref() == Some(zone))
    };
    let known_zones: Vec<TemplateId> = context.groups[group].upcoming_zones.iter().filter_map(template_in).collect();

    // Once every zone has a node, more nodes than pods change nothing. This bounds the work for any target size.
    let useful = state.problem().pods().len() + templates.len() + known_zones.len();
    let count = useful.min(context.groups[group].upcoming as usize);
    // An earlier scale-up on this context has added the first of them.
    let added_earlier = context.future_nodes.upcoming.iter().filter(|node| templates.contains(&node.template)).count();

    let mut wanted_zone = wanted_zone(state, group, &templates);
    for position in added_earlier..count {
        if let Some(&template) = known_zones.get(position) {
            state.add_upcoming_node(template, ZoneCertainty::Certain);
        } else if let Some(template) = wanted_zone.take() {
            state.add_upcoming_node(template, ZoneCertainty::Speculative);
        } else if let Some(template) = emptiest_zone(state, &templates) {
            state.add_upcoming_node(template, state.context().zone_certainty(template));
        }
    }
}

/// Clouds launch into the zone in which the group has the fewest instances.
pub(super) fn emptiest_zone(state: &PackingState, templates: &[TemplateId]) -> Option<TemplateId> {
    templates.iter().copied().min_by_key(|&template| state.limits().nodes_in_zone(template))
}

/// The zone that is needed by the first zonal pod whose only option is this group. One upcoming node is assumed to land
/// there, so that no second node is launched for the pod while the first may still serve it.
fn wanted_zone(state: &PackingState, group: GroupId, templates: &[TemplateId]) -> Option<TemplateId> {
    if super::node_options::has_speculative_node(state.context(), group) {
        return None;
    }
    let mut pod_groups = state.problem().pod_groups.iter();
    let pod_group = pod_groups.find(|pods| pods.is_zone_sensitive_in(group) && !pods.has_zone_certain_option)?;
    templates.iter().copied().find(|&template| pod_group.fits_template[template])
}

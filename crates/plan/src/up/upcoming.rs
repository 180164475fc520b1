//! Adds the upcoming nodes to the simulation: those that a group's target size includes and that have not registered.

use super::ids::TemplateId;
use super::node_options::has_speculative_node;
use super::sim_node::ZoneCertainty;
use super::state::PackingState;
use crate::context::PlanningContext;
use crate::groups::GroupId;
use crate::lifecycle::NodePhase;
use bellows_model::{LaunchId, Str};
use rustc_hash::FxHashMap;

/// An upcoming node for which there is an instance, a launch or both. Any others are known only from the target size.
struct KnownNode {
    zone: Option<Str>,
    launch: Option<LaunchId>,
}

pub(super) fn add_upcoming_nodes(state: &mut PackingState) {
    if has_all_upcoming_nodes(state.context()) {
        return;
    }
    let mut known_nodes = known_nodes(state.context());
    for id in GroupId::all(state.context().groups.len()) {
        let group = &state.context().groups[id];
        if group.upcoming > 0 {
            let known = known_nodes.remove(&group.spec.name).unwrap_or_default();
            add_upcoming_nodes_of(state, id, known);
        }
    }
}

fn has_all_upcoming_nodes(context: &PlanningContext) -> bool {
    let mut missing: Vec<u32> = context.groups.iter().map(|group| group.upcoming).collect();
    for node in &context.future_nodes.upcoming {
        let group = context.template_nodes[node.template].group;
        missing[group] = missing[group].saturating_sub(1);
    }
    missing.iter().all(|&count| count == 0)
}

/// By the name of their group.
fn known_nodes(context: &PlanningContext) -> FxHashMap<Str, Vec<KnownNode>> {
    let launches = || context.launches.iter().filter(|launch| launch.is_upcoming());
    let mut unlisted: FxHashMap<&Str, LaunchId> =
        launches().filter_map(|launch| Some((launch.instance.as_ref()?, launch.id))).collect();

    let mut known: FxHashMap<Str, Vec<KnownNode>> = FxHashMap::default();
    for node_state in &context.node_states {
        let Some(instance) = &node_state.instance else { continue };
        // The launches can be older than the snapshot, so one may name an instance that has registered since.
        let launch = unlisted.remove(&instance.id);
        if node_state.phase == NodePhase::Launched
            && let Some(group) = &node_state.group
        {
            known.entry(group.clone()).or_default().push(KnownNode { zone: instance.zone.clone(), launch });
        }
    }
    for launch in launches() {
        if launch.instance.as_ref().is_none_or(|instance| unlisted.contains_key(instance)) {
            let node = KnownNode { zone: launch.zone.clone(), launch: Some(launch.id) };
            known.entry(launch.group.clone()).or_default().push(node);
        }
    }
    known
}

fn add_upcoming_nodes_of(state: &mut PackingState, group: GroupId, mut known: Vec<KnownNode>) {
    let context = state.context();
    let templates = context.templates_of(group);
    // Once every zone has a node, more nodes than pods change nothing. This bounds the work for any target size.
    let useful = state.problem().pods().len() + templates.len() + known.len();
    // An earlier scale-up on this context has added the first of them, and may have filled those.
    let added_earlier = context.future_nodes.upcoming.iter().filter(|node| templates.contains(&node.template)).count();
    let count = useful.max(added_earlier + state.problem().pods().len()).min(context.groups[group].upcoming as usize);
    // Known zones come first, so that the guesses for the others take them into account.
    known.sort_by_key(|node| node.zone.is_none());

    let mut wanted_zone = wanted_zone(state, group, &templates);
    for position in added_earlier..count {
        let launch = known.get(position).and_then(|node| node.launch);
        let zone = known.get(position).and_then(|node| node.zone.as_ref());
        if let Some(template) = zone.and_then(|zone| template_in_zone(state.context(), &templates, zone)) {
            state.add_upcoming_node(template, ZoneCertainty::Certain, launch);
        } else if let Some(template) = wanted_zone.take() {
            state.add_upcoming_node(template, ZoneCertainty::Speculative, launch);
        } else if let Some(template) = emptiest_zone(state, &templates) {
            state.add_upcoming_node(template, state.context().zone_certainty(template), launch);
        }
    }
}

fn template_in_zone(context: &PlanningContext, templates: &[TemplateId], zone: &Str) -> Option<TemplateId> {
    templates.iter().copied().find(|&template| context.template_nodes[template].zone.as_ref() == Some(zone))
}

/// Clouds launch into the zone in which the group has the fewest instances.
pub(super) fn emptiest_zone(state: &PackingState, templates: &[TemplateId]) -> Option<TemplateId> {
    templates.iter().copied().min_by_key(|&template| state.limits().nodes_in_zone(template))
}

/// The zone that is needed by the first zonal pod whose only option is this group. One upcoming node is assumed to land
/// there, so that no second node is launched for the pod while the first may still serve it.
fn wanted_zone(state: &PackingState, group: GroupId, templates: &[TemplateId]) -> Option<TemplateId> {
    if has_speculative_node(state.context(), group) {
        return None;
    }
    let mut pod_groups = state.problem().pod_groups.iter();
    let pod_group = pod_groups.find(|pods| pods.is_zone_sensitive_in(group) && !pods.has_zone_certain_option)?;
    templates.iter().copied().find(|&template| pod_group.fits_template[template])
}

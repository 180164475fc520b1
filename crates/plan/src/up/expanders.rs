//! The expander chain, which chooses among the options for one new node.

use super::equivalence::PodEquivalenceGroup;
use super::fractions::times_fitting;
use super::ids::TemplateId;
use super::node_options::NodeOption;
use super::state::PackingState;
use crate::Expander;
use crate::context::PlanningContext;
use crate::groups::GroupId;
use bellows_model::Resources;
use std::cmp::Ordering;

/// The expanders that measure a cost. They follow the operator's chain, to break its ties.
const COST_EXPANDERS: [Expander; 3] = [Expander::LeastWaste, Expander::Price, Expander::LeastNodes];
/// Differences below this come from floating-point rounding.
const ROUNDING_ERROR: f64 = 1e-9;

pub(super) fn expander_chain(context: &PlanningContext) -> impl Iterator<Item = Expander> {
    context.options.expanders.iter().copied().chain(COST_EXPANDERS)
}

/// Treats costs that differ only by rounding as equal, so that the next expander decides.
pub(super) fn compare_costs(a: f64, b: f64) -> Ordering {
    let tolerance = ROUNDING_ERROR * a.abs().min(b.abs()).max(1.0);
    if a == b || (a - b).abs() <= tolerance { Ordering::Equal } else { a.total_cmp(&b) }
}

/// The idle fraction of CPU plus that of memory, as upstream's least-waste expander has it.
pub(super) fn waste(requests: &Resources, capacity: &Resources) -> f64 {
    let cpu_used = requests.cpu as f64 / capacity.cpu.max(1) as f64;
    let memory_used = requests.memory as f64 / capacity.memory.max(1) as f64;
    2.0 - cpu_used - memory_used
}

/// The options that the chain finds equally good, and those of groups that are balanced with theirs.
///
/// `seed` is the pod group that the node is for. `forced_group` wins wherever a cost expander would decide, so it
/// cannot overrule the priority, most-pods or random expanders that come before.
pub(super) fn best_options<'o>(
    state: &PackingState,
    options: &'o [NodeOption],
    seed: &PodEquivalenceGroup,
    forced_group: Option<GroupId>,
) -> Vec<&'o NodeOption> {
    let templates = &state.context().template_nodes;
    let group_of = |option: &NodeOption| templates[option.template].group;
    let mut best: Vec<&NodeOption> = options.iter().collect();
    for expander in expander_chain(state.context()) {
        let is_forced = |option: &&NodeOption| Some(group_of(option)) == forced_group;
        if COST_EXPANDERS.contains(&expander) && best.iter().any(is_forced) {
            best.retain(is_forced);
        }
        keep_lowest(&mut best, |option| option_cost(state, expander, option, seed));
    }
    // The last tie-break avoids GPUs and other extended resources that no pod asked for.
    keep_lowest(&mut best, |option| templates[option.template].free_with_devices.extended().count() as f64);

    // A similar group stands in for a winner if it takes as many kinds of pod. Spread pods need every zone in any case.
    let is_balanced_with = |option: &NodeOption, winner: &NodeOption| {
        state.problem().ranking.similar_groups(group_of(winner)).contains(&group_of(option))
            && (seed.has_spread_constraints() || option.pod_counts.len() >= winner.pod_counts.len())
    };
    let is_listed = |option: &&NodeOption| {
        best.iter().any(|winner| winner.template == option.template || is_balanced_with(option, winner))
    };
    options.iter().filter(is_listed).collect()
}

/// Decides between options that the expanders leave tied. Lower wins.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BalanceKey {
    /// Zero unless the group is balanced with others.
    group_size: u32,
    /// Zero unless the group has several zones. Clouds launch into the zone that has the fewest.
    nodes_in_zone: u32,
}

impl BalanceKey {
    pub fn of(state: &PackingState, template: TemplateId) -> Self {
        let group = state.context().template_nodes[template].group;
        let is_balanced = !state.problem().ranking.similar_groups(group).is_empty();
        let has_several_zones = state.context().groups[group].resolved.zones.len() > 1;
        Self {
            group_size: if is_balanced { state.limits().group_size(group) } else { 0 },
            nodes_in_zone: if has_several_zones { state.limits().nodes_in_zone(template) } else { 0 },
        }
    }
}

fn keep_lowest(options: &mut Vec<&NodeOption>, cost: impl Fn(&NodeOption) -> f64) {
    if options.len() > 1 {
        let lowest = options.iter().map(|option| cost(option)).fold(f64::INFINITY, f64::min);
        options.retain(|option| compare_costs(cost(option), lowest).is_eq());
    }
}

/// One expander's view of one node. Lower is better.
fn option_cost(state: &PackingState, expander: Expander, option: &NodeOption, seed: &PodEquivalenceGroup) -> f64 {
    let template = &state.context().template_nodes[option.template];
    let ranking = state.problem().ranking;
    match expander {
        Expander::LeastWaste => waste(&option.requests, &template.node_spec.node.capacity),
        Expander::Price => match state.context().groups[template.group].ranking_price {
            Some(price) => price / option.pods_min_cost,
            None => f64::INFINITY,
        },
        Expander::LeastNodes => -in_units_of(&option.requests, &seed.shape.requests),
        Expander::MostPods => -max_pods_served(state, option.template),
        Expander::Priority => ranking.priority_cost(template.group),
        Expander::Random => ranking.random_cost(template.group),
    }
}

/// Measures a node's load in pods of one size, so that one large pod weighs as much as several small ones.
fn in_units_of(load: &Resources, unit: &Resources) -> f64 {
    let ratio = |load: i64, unit: i64| if unit > 0 { load as f64 / unit as f64 } else { 0.0 };
    ratio(load.cpu, unit.cpu) + ratio(load.memory, unit.memory) + ratio(load.pods, unit.pods)
}

/// How many of the unplaced pods the template's group could take, if it were scaled up to its maximum size.
fn max_pods_served(state: &PackingState, template: TemplateId) -> f64 {
    let template_node = &state.context().template_nodes[template];
    let max_size = state.context().groups[template_node.group].spec.max_size;
    let mut nodes_left = f64::from(max_size.saturating_sub(state.limits().group_size(template_node.group)));
    let mut served = 0.0;
    for unplaced in state.unplaced_groups().filter(|unplaced| unplaced.pod_group.fits_template[template]) {
        let per_node = times_fitting(&unplaced.pod_group.size, &template_node.free_with_devices).max(1) as f64;
        let taken = (unplaced.count as f64).min((nodes_left * per_node + ROUNDING_ERROR).floor());
        nodes_left -= taken / per_node;
        served += taken;
    }
    served
}

//! What is known before any packing: which empty node suits which class, and what each is worth.

use super::balance::similar_groups;
use super::demand::{Class, Entitlement};
use super::ordering::placement_order;
use super::priorities::group_priorities;
use crate::Expander;
use crate::context::PlanningContext;
use crate::groups::GroupId;
use bellows_model::{Resources, Warning, keys};
use std::hash::BuildHasher;

/// An index into [`Market::classes`], which stand in the order in which they are placed.
pub(super) type ClassId = usize;
/// An index into the stage's blueprints.
pub(super) type TemplateNodeId = usize;

#[derive(Debug)]
pub(super) struct Buyer {
    pub class: Class,
    /// By blueprint: whether one pod fits an empty node, other pods' whereabouts aside.
    pub suits: Vec<bool>,
    /// Groups that span zones, of which only some will do.
    pub zone_bound: Vec<GroupId>,
    /// Whether some group that may grow is certain to give it a node that suits.
    pub has_sure_offer: bool,
    /// The least that its share of a node can cost.
    pub worth: f64,
    /// Whether, other things being equal, its pods should go round the zones.
    pub prefers_spread: bool,
}

#[derive(Debug)]
pub(super) struct Market {
    pub classes: Vec<Buyer>,
    /// By group.
    pub priorities: Vec<Option<i64>>,
    pub lottery: Vec<u64>,
    pub similar: Vec<Vec<GroupId>>,
}

impl Market {
    pub fn new(context: &mut PlanningContext, classes: Vec<Class>, seed: u64) -> Self {
        let mut suits = vec![Vec::with_capacity(context.template_nodes.len()); classes.len()];
        for template_node in context.template_nodes.iter().filter(|_| !classes.is_empty()) {
            let before = context.sim.checkpoint();
            let node = template_node.build(&mut context.sim);
            for (class, suits) in classes.iter().zip(&mut suits) {
                suits.push(
                    !matches!(class.entitlement, Entitlement::Withheld(..))
                        && context.sim.run_node_filters(class.pods[0], node).is_ok(),
                );
            }
            context.sim.rollback(before);
        }
        let buyers = classes.into_iter().zip(suits).map(|(class, suits)| Buyer::new(context, class, suits)).collect();

        let uses = |expander| context.options.expanders.contains(&expander);
        let unpriced =
            context.groups.iter().filter(|group| uses(Expander::Price) && group.spec.price_per_hour.is_none());
        match unpriced.map(|group| group.spec.name.clone()).collect::<Vec<_>>() {
            names if names.is_empty() => {}
            names if names.len() == context.groups.len() => context.warnings.push(Warning::NoGroupHasPrice),
            names => context.warnings.push(Warning::GroupsWithoutPrice(names)),
        }
        let priorities =
            if uses(Expander::Priority) { group_priorities(context) } else { vec![None; context.groups.len()] };
        let draw = |name: &str| rustc_hash::FxBuildHasher.hash_one((name, seed, name));
        Self {
            classes: placement_order(context, buyers),
            priorities,
            lottery: context.groups.iter().map(|group| draw(&group.spec.name)).collect(),
            similar: similar_groups(context),
        }
    }
}

impl Buyer {
    fn new(context: &PlanningContext, class: Class, mut suits: Vec<bool>) -> Self {
        // A group is created only for pods that no existing one suits.
        let existing =
            context.template_nodes.partition_point(|template_node| !context.groups[template_node.group].is_proposed());
        if suits[..existing].contains(&true) {
            suits[existing..].fill(false);
        }
        let offers = || context.template_nodes.iter().zip(&suits);
        let mut zone_bound = Vec::new();
        for (pair, suit) in context.template_nodes.windows(2).zip(suits.windows(2)) {
            if pair[0].group == pair[1].group
                && context.groups[pair[0].group].spans_zones()
                && suit[0] != suit[1]
                && zone_bound.last() != Some(&pair[0].group)
            {
                zone_bound.push(pair[0].group);
            }
        }
        let has_sure_offer = offers().any(|(template_node, &suits)| {
            let group = &context.groups[template_node.group];
            suits
                && !zone_bound.contains(&template_node.group)
                && group.scale_up_blocked.is_none()
                && group.size() < group.spec.effective_max_size()
        });
        let costs = offers()
            .filter(|(template_node, suits)| **suits && !context.groups[template_node.group].has_unknown_capacity())
            .filter_map(|(template_node, _)| {
                Some(
                    context.groups[template_node.group].spec.price_per_hour?
                        * share(&class.shape.requests, &template_node.free),
                )
            });
        let makes_volumes =
            class.shape.is_owned_by("StatefulSet") && context.sim.waiting_classes(class.pods[0]).next().is_some();
        let spreads = class.shape.spread.iter().any(|rule| rule.topology_key != keys::HOSTNAME);
        let worth = costs.reduce(f64::min).unwrap_or(0.0).max(1e-9);
        Self { worth, prefers_spread: makes_volumes || spreads, zone_bound, has_sure_offer, suits, class }
    }
}

/// The largest fraction of any one resource that `part` takes of `whole`.
pub(super) fn share(part: &Resources, whole: &Resources) -> f64 {
    part.iter().map(|(name, amount)| amount as f64 / whole.get(name).max(1) as f64).fold(0.0, f64::max)
}

/// How many times `part` fits in `whole`.
pub(super) fn copies(part: &Resources, whole: &Resources) -> usize {
    part.iter().map(|(name, amount)| (whole.get(name) / amount).max(0) as usize).min().unwrap_or(0)
}

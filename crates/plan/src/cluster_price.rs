//! The price of the cluster's nodes, and a price that no set of nodes for their pods can go below.

use crate::context::PlanningContext;
use bellows_fit::NodeId;
use bellows_model::{Resources, total_price};

/// How many ways to split a node's price between its CPU and its memory are tried. Each gives a valid bound.
const SPLITS: u32 = 100;

pub(crate) struct ClusterPrice {
    pub actual: f64,
    pub lower_bound: f64,
}

/// Nodes whose instances are being deleted, and nodes with no price, are left out with their pods.
///
/// For one split, the bound is the pods' size at the rate of the machine that is cheapest for its size. It ignores every
/// rule about placement, so it may be out of reach.
pub(crate) fn cluster_price(context: &PlanningContext) -> ClusterPrice {
    cluster_price_keeping(context, |_| false)
}

/// The bound is for clusters that have all the nodes which `stays` names. Their capacity is used first.
pub(crate) fn cluster_price_keeping(context: &PlanningContext, stays: impl Fn(NodeId) -> bool) -> ClusterPrice {
    let (mut staying_price, mut staying_capacity) = (0.0, Resources::default());
    let mut prices = Vec::new();
    let mut requested = Resources::default();
    // Each with its price, and what it has for pods besides its DaemonSets' own.
    let mut machines: Vec<(f64, Resources)> = Vec::new();
    for existing in context.existing_nodes.iter().filter(|existing| !existing.is_being_deleted()) {
        let group = existing.membership.as_ref().map(|membership| &context.groups[membership.group]);
        let Some(price) = group.and_then(|group| group.spec.price_per_hour) else { continue };
        let mut usable = existing.node.allocatable.clone();
        if let Some(pods) = &existing.pods {
            requested.add(&pods.summary().requests);
            for agent in &pods.summary().agents {
                requested.subtract(&agent.shape.requests);
                usable.subtract(&agent.shape.requests);
            }
        }
        if stays(existing.id) {
            staying_price += price;
            staying_capacity.add(&usable);
        }
        prices.push(price);
        machines.push((price, usable));
    }
    for template in &context.template_nodes {
        let group = &context.groups[template.group];
        if let Some(price) = group.spec.price_per_hour.filter(|_| !group.has_unknown_capacity()) {
            machines.push((price, template.free.clone()));
        }
    }
    machines.sort_by(|a, b| a.0.total_cmp(&b.0));
    machines.dedup();

    let share = |amount: i64, total: i64| amount.max(0) as f64 / total.max(1) as f64;
    let bound_at = |split: u32| {
        let cpu_weight = f64::from(split) / f64::from(SPLITS);
        let size = |amounts: &Resources| {
            cpu_weight * share(amounts.cpu, requested.cpu)
                + (1.0 - cpu_weight) * share(amounts.memory, requested.memory)
        };
        let rates =
            machines.iter().filter(|(_, usable)| size(usable) > 0.0).map(|(price, usable)| price / size(usable));
        let left_over = (size(&requested) - size(&staying_capacity)).max(0.0);
        staying_price + rates.reduce(f64::min).unwrap_or(0.0) * left_over
    };
    ClusterPrice {
        actual: total_price(prices),
        lower_bound: total_price([(0..=SPLITS).map(bound_at).fold(0.0, f64::max)]),
    }
}

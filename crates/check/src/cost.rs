//! A bound on the price of a scale-up.
//!
//! The cheapest packing is too hard to find, so this looks for one kind of evidence: the plan's own packing, with each
//! node taken from the cheapest group that can hold its pods. A plan fails only if that packing is valid and far
//! cheaper.

use crate::Case;
use crate::cluster::Cluster;
use crate::scale_up::{AddedNode, added_nodes, apply, pending_pod};
use bellows_model::NodeGroup;

/// How many times the price of the other packing a plan may cost. The planner promises no optimum, and in a burst it
/// pays somewhat more on purpose, so this catches only gross mistakes.
const MAX_PRICE_RATIO: f64 = 1.5;

/// Fails if the same pods could share nodes in the same way for far less.
///
/// It is for plans that [`check`](crate::check) has passed, and that were made with the price expander first and
/// without balancing. Other settings may rightly choose a costlier group. Every group must have a price.
pub fn check_cost(case: &Case) -> Result<(), String> {
    if let Some(group) = case.groups.iter().find(|group| group.price_per_hour.is_none()) {
        return Err(format!("{} has no price", group.name));
    }
    let planned = added_nodes(case)?;
    let cluster = Cluster::new(case.snapshot);
    let mut cheaper = planned.clone();
    for index in 0..cheaper.len() {
        for group in case.groups {
            let size = group.target_size as usize + cheaper.iter().filter(|node| node.group.name == group.name).count();
            let candidate = AddedNode { group, ..cheaper[index] };
            if price(group) < price(cheaper[index].group)
                && size < group.max_size as usize
                && holds_its_pods(case, cluster.clone(), candidate)
            {
                cheaper[index] = candidate;
            }
        }
    }

    let total_price = |nodes: &[AddedNode]| nodes.iter().map(|node| price(node.group)).sum::<f64>();
    let planned_price = total_price(&planned);
    let cheaper_price = total_price(&cheaper);
    // Each node was tried alone. Affinity, spread or storage may still rule out the nodes together.
    if planned_price > cheaper_price * MAX_PRICE_RATIO && apply(case, &mut cluster.clone(), &cheaper).is_ok() {
        return Err(format!(
            "the new nodes cost {planned_price:.3} an hour, and others would do for {cheaper_price:.3}"
        ));
    }
    Ok(())
}

fn price(group: &NodeGroup) -> f64 {
    group.price_per_hour.unwrap_or(f64::INFINITY)
}

fn holds_its_pods(case: &Case, mut cluster: Cluster, node: AddedNode) -> bool {
    let position = cluster.launch(node.group);
    node.pods.iter().all(|key| pending_pod(case, key).and_then(|pod| cluster.place(pod, position, false)).is_ok())
}

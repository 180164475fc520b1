//! Makes the last part of what a cluster could save count for less.
//!
//! Near the lower bound of its price, each further saving takes many moves. In a running cluster those also seldom land as
//! planned, so that another search moves the same pods again. There an eviction has to save more.

use super::offers::Offers;
use crate::cluster_price::{cluster_price, cluster_price_keeping};
use crate::context::PlanningContext;
use bellows_fit::NodeId;
use bellows_model::total_price;
use rustc_hash::FxHashSet;

/// In a running cluster, savings count in full until its price is this many times its lower bound. That is about where
/// Karpenter ends in the `consolidate` benchmark.
const NEAR_BOUND: f64 = 1.18;
/// The same for a plan from files, whose pods land where the search packs them.
const NEAR_BOUND_WHEN_PACKED: f64 = 1.07;
/// Of all that such a plan could save, at most this share is discounted. Otherwise a cluster in which few nodes may go
/// would be near its bound from the start.
const MAX_SHARE_DISCOUNTED: f64 = 0.15;
/// Nearer than that, an eviction has to save this many times its cost.
pub(super) const COST_FACTOR_NEAR_BOUND: f64 = 5.0;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Discount {
    /// The hourly saving that counts in full. It is never negative.
    pub undiscounted_saving: f64,
}

impl Default for Discount {
    /// Discounts nothing.
    fn default() -> Self {
        Self { undiscounted_saving: f64::INFINITY }
    }
}

impl Discount {
    /// For what is saved on top of the removals and launches that are under way.
    pub(super) fn new(context: &PlanningContext, offers: &Offers, eligible: &FxHashSet<NodeId>) -> Self {
        let near_bound = if context.mode.place_moved_pods_by_score {
            cluster_price(context).lower_bound * NEAR_BOUND
        } else {
            near_bound_when_packed(context, eligible)
        };
        Self { undiscounted_saving: (price_after_current_steps(context, offers) - near_bound).max(0.0) }
    }

    /// For this share of the cluster.
    pub(super) fn for_share(self, share: f64) -> Self {
        Self { undiscounted_saving: self.undiscounted_saving * share }
    }

    /// For what is saved on top of this.
    pub(super) fn after(self, saving: f64) -> Self {
        Self { undiscounted_saving: (self.undiscounted_saving - saving).max(0.0) }
    }

    /// What to take off the gain of changes that save this much an hour.
    #[inline]
    pub fn amount_for(self, saving: f64) -> f64 {
        (saving - self.undiscounted_saving).max(0.0) * (1.0 - 1.0 / COST_FACTOR_NEAR_BOUND)
    }
}

/// This bound counts the nodes that have to stay, since a margin this small would otherwise seldom be reached.
fn near_bound_when_packed(context: &PlanningContext, eligible: &FxHashSet<NodeId>) -> f64 {
    let price = cluster_price_keeping(context, |node| !eligible.contains(&node));
    let most_discounted = (price.actual - price.lower_bound).max(0.0) * MAX_SHARE_DISCOUNTED;
    (price.lower_bound * NEAR_BOUND_WHEN_PACKED).min(price.lower_bound + most_discounted)
}

fn price_after_current_steps(context: &PlanningContext, offers: &Offers) -> f64 {
    let mut prices = Vec::new();
    for existing in &context.existing_nodes {
        let is_leaving = existing.is_being_deleted() || context.consolidation.is_removal_under_way(existing);
        if let Some(membership) = existing.membership.as_ref().filter(|_| !is_leaving) {
            prices.extend(context.groups[membership.group].spec.price_per_hour);
        }
    }
    for request in context.consolidation.replacements.iter().flat_map(|started| &started.awaited) {
        prices.extend(offers.find(request).map(|offer| offer.price));
    }
    total_price(prices)
}

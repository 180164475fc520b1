//! Makes the last part of what a running cluster could save count for less.
//!
//! Near the lower bound of its price, the scheduler seldom places pods tightly enough for a step to work as planned. Each
//! further saving then takes another search and moves the same pods again. So there an eviction has to bring more.

use super::offers::Offers;
use crate::cluster_price::cluster_price;
use crate::context::PlanningContext;
use bellows_model::total_price;

/// Savings count in full until the cluster's price is this many times its lower bound. That is about where Karpenter ends
/// in the `consolidate` benchmark, so Bellows costs no more by default.
const NEAR_BOUND: f64 = 1.18;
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
    pub(super) fn new(context: &PlanningContext, offers: &Offers) -> Self {
        if !context.mode.place_moved_pods_by_score {
            return Self::default();
        }
        let near_bound = cluster_price(context).lower_bound * NEAR_BOUND;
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

fn price_after_current_steps(context: &PlanningContext, offers: &Offers) -> f64 {
    let mut prices = Vec::new();
    for existing in &context.existing_nodes {
        let is_leaving =
            existing.is_being_deleted() || existing.draining || context.consolidation.removes(&existing.node.name);
        if let Some(membership) = existing.membership.as_ref().filter(|_| !is_leaving) {
            prices.extend(context.groups[membership.group].spec.price_per_hour);
        }
    }
    for request in context.consolidation.replacements.iter().flat_map(|started| &started.awaited) {
        prices.extend(offers.find(request).map(|offer| offer.price));
    }
    total_price(prices)
}

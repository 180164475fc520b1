//! What removing each node is worth: its price, less the cost of its evictions.

use super::discount::Discount;
use super::offers::Offers;
use crate::context::PlanningContext;
use crate::down::{Candidate, eviction_cost, prepare_replacements};
use crate::steps::NodeOffer;
use bellows_fit::NodeId;
use bellows_model::DisruptionReason;
use rustc_hash::FxHashMap;

/// A node returns to a preferred group if that costs no more than this share of its price on top.
const PREFERENCE_PREMIUM: f64 = 0.1;
/// The gain of removing a node that has no price, or is empty and free of charge. Evictions are not set against it.
const NOMINAL_GAIN: f64 = 0.1;

/// Every amount is for an hour.
#[derive(Clone, Copy, Debug)]
pub(super) struct Gain {
    pub price: Option<f64>,
    pub eviction_cost: f64,
    /// Whether its pods could run in a group that the priority expander prefers to its own.
    pub has_preferred_group: bool,
}

impl Gain {
    /// What the search and the steps go by. A removal pays if this is above zero.
    pub fn net(&self) -> f64 {
        match self.price {
            Some(price) if self.has_preferred_group => price * (1.0 + PREFERENCE_PREMIUM),
            Some(price) if price > 0.0 || self.eviction_cost > 0.0 => price - self.eviction_cost,
            // This falls from twice the nominal gain towards once, so that the node with fewer evictions goes first.
            _ => NOMINAL_GAIN * (1.0 + NOMINAL_GAIN / (NOMINAL_GAIN + self.eviction_cost)),
        }
    }

    /// Whether its removal still pays under the discount.
    pub fn pays_under(&self, discount: Discount) -> bool {
        self.net() > discount.amount_for(self.price.unwrap_or(0.0))
    }

    /// Whether its removal pays only if its pods go to a preferred group.
    pub fn rests_on_preference(&self) -> bool {
        self.has_preferred_group && self.price.is_some_and(|price| price <= self.eviction_cost)
    }

    /// The reason that a step which replaces it would probably have.
    pub fn likely_reason(&self) -> DisruptionReason {
        if self.has_preferred_group { DisruptionReason::Preferred } else { DisruptionReason::Cheaper }
    }
}

pub(super) type Gains = FxHashMap<NodeId, Gain>;

pub(super) fn gains_of(candidates: &[Candidate], context: &mut PlanningContext, offers: &Offers) -> Gains {
    let mut gains = Gains::default();
    for candidate in candidates {
        let options = &context.options.consolidation;
        let gain = Gain {
            price: context.groups[candidate.group].spec.price_per_hour,
            eviction_cost: candidate.evictions.pods.iter().map(|pod| eviction_cost(pod, options)).sum(),
            has_preferred_group: has_preferred_group(candidate, context, offers),
        };
        gains.insert(candidate.node, gain);
    }
    gains
}

fn has_preferred_group(candidate: &Candidate, context: &mut PlanningContext, offers: &Offers) -> bool {
    let evicted = &candidate.evictions.pods;
    let preferred: Vec<&NodeOffer> = offers
        .available()
        .filter(|offer| offers.priorities[offer.group] > offers.priorities[candidate.group])
        .collect();
    // A pod that has raised its own cost does not move for a preference.
    if preferred.is_empty() || evicted.is_empty() || evicted.iter().any(|pod| pod.shape.eviction.cost.is_some()) {
        return false;
    }
    let pods = prepare_replacements(context, candidate.node, evicted);
    !pods.is_empty() && pods.into_iter().all(|pod| preferred.iter().any(|offer| offer.could_take(pod, context)))
}

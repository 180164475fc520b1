//! What removing each node is worth: its price, less the cost of its evictions.

use super::offers::Offers;
use crate::context::PlanningContext;
use crate::down::{Candidate, eviction_cost};
use bellows_fit::NodeId;
use bellows_model::Pod;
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
            // Of two such nodes, the one with fewer evictions goes.
            _ => NOMINAL_GAIN * (1.0 + 1.0 / (1.0 + self.eviction_cost / NOMINAL_GAIN)),
        }
    }
}

pub(super) type Gains = FxHashMap<NodeId, Gain>;

pub(super) fn gains_of(candidates: &[Candidate], context: &PlanningContext, offers: &Offers) -> Gains {
    let mut gains = Gains::default();
    for candidate in candidates {
        let pods = &candidate.evictions.pods;
        let options = &context.options.consolidation;
        let mut preferred =
            offers.available().filter(|offer| offers.priorities[offer.group] > offers.priorities[candidate.group]);
        // A pod that has raised its own cost does not move for a preference.
        let has_preferred_group = !pods.is_empty()
            && pods.iter().all(|pod| pod.shape.eviction.cost.is_none())
            && preferred.any(|offer| {
                let template = &context.template_nodes[offer.templates[0]];
                let suits = |pod: &Pod| {
                    pod.shape.node_rules.admits(&template.node_spec.node) && template.free.covers(&pod.shape.requests)
                };
                pods.iter().all(|pod| suits(pod))
            });
        let gain = Gain {
            price: context.groups[candidate.group].spec.price_per_hour,
            eviction_cost: pods.iter().map(|pod| eviction_cost(pod, options)).sum(),
            has_preferred_group,
        };
        gains.insert(candidate.node, gain);
    }
    gains
}

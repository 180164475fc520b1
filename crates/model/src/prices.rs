//! What a plan costs and saves. Every amount is per hour, in the provider's currency.

use crate::{Str, UnremovableReason};
use serde::Serialize;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Prices {
    pub scale_up_per_hour: f64,
    pub scale_down_per_hour: f64,
    /// What the plan's `replace` saves.
    pub replace_per_hour: f64,
    /// The price of the nodes that exist and have one.
    pub cluster_per_hour: f64,
    /// No set of the groups' nodes has the CPU and memory for those nodes' pods at a lower price.
    pub lower_bound_per_hour: f64,
    /// The most expensive first.
    pub blockers: Vec<BlockerCost>,
    /// Groups that are scaled up or down and have no price, so that the sums leave them out.
    pub unpriced_groups: Vec<Str>,
}

/// Something that blocks the scale-down of underutilized nodes, and what those nodes cost.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BlockerCost {
    pub code: UnremovableReason,
    /// Such as `budget shop/db` or `claim shop/data-0`.
    pub blocker: String,
    pub nodes: Vec<Str>,
    pub price_per_hour: f64,
}

/// Adds prices up, rounded to six decimals to hide floating-point error.
pub fn total_price(prices: impl IntoIterator<Item = f64>) -> f64 {
    let rounded = (prices.into_iter().sum::<f64>() * 1e6).round() / 1e6;
    // Adding zero turns -0.0, which would be printed with its sign, into 0.0.
    rounded + 0.0
}

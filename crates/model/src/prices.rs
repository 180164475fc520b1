//! What a plan costs and saves. Every amount is per hour, in the provider's currency.

use crate::{Str, UnremovableReason};
use serde::Serialize;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Prices {
    pub scale_up_per_hour: f64,
    pub scale_down_per_hour: f64,
    /// Dearest first.
    pub blockers: Vec<BlockerCost>,
    /// Groups that grow or shrink and have no price, so that the sums leave them out.
    pub unpriced_groups: Vec<Str>,
}

/// Something that keeps nodes which are idle enough to go.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BlockerCost {
    pub code: UnremovableReason,
    /// Such as `budget shop/db` or `claim shop/data-0`.
    pub blocker: String,
    pub nodes: Vec<Str>,
    pub price_per_hour: f64,
}

/// Adds prices up without the noise of binary fractions, and never to a negative zero.
pub fn total_price(prices: impl IntoIterator<Item = f64>) -> f64 {
    (prices.into_iter().sum::<f64>() * 1e6).round() / 1e6 + 0.0
}

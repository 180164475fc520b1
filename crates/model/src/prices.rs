//! What nodes cost, and what a plan costs and saves. Every amount is per hour, in the provider's currency.

use crate::text::{count, hourly, some_of};
use crate::{Node, NodeGroup, Resources, Str, UnremovableReason};
use serde::Serialize;
use std::collections::BTreeMap;

/// A line names this many groups or blockers, and counts the rest.
const MAX_NAMES: usize = 3;

// In US dollars. The first two are fitted to the On-Demand prices of EC2's c6i, m6i and r6i families in us-east-1.
const PRICE_PER_CPU: f64 = 0.035;
const PRICE_PER_GIB: f64 = 0.0035;
/// That of a mid-range GPU. The largest cost several times as much.
const PRICE_PER_GPU: f64 = 0.7;

/// What a machine of this size typically costs, from its CPU, memory and GPUs.
pub fn estimated_price(size: &Resources) -> f64 {
    let cpus = size.cpu.max(0) as f64 / 1000.0;
    let gibibytes = size.memory.max(0) as f64 / f64::from(1 << 30);
    let gpus = size.gpu().map_or(0, |(_, gpus)| gpus.max(0)) as f64;
    total_price([cpus * PRICE_PER_CPU, gibibytes * PRICE_PER_GIB, gpus * PRICE_PER_GPU])
}

/// A price to report: the real one where there is one, and otherwise an estimate. It prints as `0.38/h` or `~0.38/h`.
///
/// Plans decide by [`NodeGroup::price_per_hour`] alone, so that no node is replaced on an estimate.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct HourlyPrice {
    pub per_hour: f64,
    /// For a sum: whether any part of it is one.
    pub is_estimate: bool,
}

impl HourlyPrice {
    pub fn real(per_hour: f64) -> Self {
        Self { per_hour, is_estimate: false }
    }

    /// `size` is what the price is estimated from if `real` is `None`.
    pub fn new(real: Option<f64>, size: &Resources) -> Self {
        match real {
            Some(per_hour) => Self::real(per_hour),
            None => Self { per_hour: estimated_price(size), is_estimate: true },
        }
    }

    /// `group` is the one that the node belongs to, if any. A virtual node is no machine, so it gets no estimate.
    pub fn of_node(node: &Node, group: Option<&NodeGroup>) -> Self {
        let real = group.and_then(|group| group.price_per_hour);
        if real.is_some() || node.is_virtual() {
            return Self::real(real.unwrap_or(0.0));
        }
        // A Node in a file may give only its allocatable.
        let mut size = node.capacity.clone();
        size.raise_to(&node.allocatable);
        Self::new(real, &size)
    }

    /// The price of a new node. `None` if the provider gives neither a price nor a size.
    pub fn of_group(group: &NodeGroup) -> Option<Self> {
        let mut size = group.template.capacity.clone().unwrap_or_default();
        size.raise_to(&group.template.allocatable.clone().unwrap_or_default());
        if group.price_per_hour.is_none() && size == Resources::default() {
            return None;
        }
        Some(Self::new(group.price_per_hour, &size))
    }
}

impl std::fmt::Display for HourlyPrice {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mark = if self.is_estimate { "~" } else { "" };
        write!(f, "{mark}{}", hourly(self.per_hour))
    }
}

impl std::ops::Neg for HourlyPrice {
    type Output = Self;

    fn neg(self) -> Self {
        Self { per_hour: total_price([-self.per_hour]), ..self }
    }
}

impl std::iter::Sum for HourlyPrice {
    fn sum<I: Iterator<Item = Self>>(prices: I) -> Self {
        let mut sum = Self::default();
        for price in prices {
            sum.per_hour += price.per_hour;
            sum.is_estimate |= price.is_estimate;
        }
        Self { per_hour: total_price([sum.per_hour]), ..sum }
    }
}

/// Every sum counts a node that has no price at its estimate, and `estimated` says which sums have such a part.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Prices {
    pub scale_up_per_hour: f64,
    pub scale_down_per_hour: f64,
    /// What the plan's `replace` saves.
    pub replace_per_hour: f64,
    /// The price of all nodes that exist, in a group or not, but for those whose instances are being deleted.
    pub cluster_per_hour: f64,
    /// The same once the plan has been carried out and the upcoming nodes have registered.
    pub cluster_after_per_hour: f64,
    pub estimated: EstimatedSums,
    /// How many of the nodes in `cluster_per_hour` have an estimate for a price.
    pub estimated_nodes: usize,
    /// Their part of `cluster_per_hour`.
    pub estimated_per_hour: f64,
    /// No set of the groups' nodes has the CPU and memory for the other nodes' pods at a lower price. It has no estimates.
    pub lower_bound_per_hour: f64,
    /// The most expensive first.
    pub blockers: Vec<BlockerCost>,
    /// How many idle nodes `blockers` leaves out, since simulating their drains would take too long.
    pub unexamined_idle_nodes: usize,
    /// Groups that get new nodes and have neither a price nor a known size, so that the sums leave those nodes out.
    pub unpriced_groups: Vec<Str>,
    /// By group: the price of one new node. Unlike [`HourlyPrice::of_group`], it knows sizes that were learned from nodes.
    #[serde(skip)]
    pub new_nodes: BTreeMap<Str, HourlyPrice>,
}

/// For each sum of [`Prices`]: whether any part of it is an estimate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EstimatedSums {
    pub scale_up: bool,
    pub scale_down: bool,
    pub replace: bool,
    pub cluster: bool,
    pub cluster_after: bool,
}

impl Prices {
    pub fn scale_up(&self) -> HourlyPrice {
        HourlyPrice { per_hour: self.scale_up_per_hour, is_estimate: self.estimated.scale_up }
    }

    pub fn scale_down(&self) -> HourlyPrice {
        HourlyPrice { per_hour: self.scale_down_per_hour, is_estimate: self.estimated.scale_down }
    }

    pub fn replace(&self) -> HourlyPrice {
        HourlyPrice { per_hour: self.replace_per_hour, is_estimate: self.estimated.replace }
    }

    /// What the scale-down and the replacements save together.
    pub fn saving(&self) -> HourlyPrice {
        [self.scale_down(), self.replace()].into_iter().sum()
    }

    pub fn cluster(&self) -> HourlyPrice {
        HourlyPrice { per_hour: self.cluster_per_hour, is_estimate: self.estimated.cluster }
    }

    pub fn cluster_after(&self) -> HourlyPrice {
        HourlyPrice { per_hour: self.cluster_after_per_hour, is_estimate: self.estimated.cluster_after }
    }

    pub fn has_real_prices(&self) -> bool {
        self.new_nodes.values().any(|price| !price.is_estimate)
    }

    /// "The cluster costs 2.23/h now and 2.35/h after the plan.", and what is estimated or left out. It names groups, so it
    /// has to be escaped.
    pub fn summary(&self, is_what_if: bool) -> String {
        let (now, after) = (self.cluster(), self.cluster_after());
        let mut text = if is_what_if {
            format!("With the changes, the cluster costs {now} before the plan and {after} after it")
        } else {
            format!("The cluster costs {now} now and {after} after the plan")
        };
        if !self.unpriced_groups.is_empty() {
            let groups = some_of(&self.unpriced_groups, MAX_NAMES);
            text += &format!(", leaving out the new nodes of {groups}, whose price and size are unknown");
        }
        text.push('.');
        if self.estimated_nodes > 0 {
            let nodes = count(self.estimated_nodes, "node");
            text += &format!(" ~ marks an estimate from CPU, memory and GPUs: no price is known for {nodes}.");
        } else if self.estimated != EstimatedSums::default() {
            text += " ~ marks an estimate from CPU, memory and GPUs, for nodes that have no price.";
        }
        text
    }
}

/// Underutilized nodes that could all be removed on top of the plan if it were not for `causes`, and what they cost.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BlockerCost {
    /// That of the first cause.
    pub code: UnremovableReason,
    /// The causes in words, such as `budget shop/db`, or `pod shop/debug and budget shop/db`.
    pub blocker: String,
    /// The nodes come free only once all of these are lifted.
    pub causes: Vec<NamedBlocker>,
    pub nodes: Vec<Str>,
    pub price_per_hour: f64,
    pub estimated: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct NamedBlocker {
    pub code: UnremovableReason,
    /// Such as `budget shop/db` or `claim shop/data-0`.
    pub blocker: String,
}

impl BlockerCost {
    /// `causes` are sorted.
    pub fn new(causes: Vec<NamedBlocker>, nodes: Vec<Str>, price: HourlyPrice) -> Self {
        let mut names: Vec<&str> = Vec::new();
        for cause in &causes {
            if !names.contains(&cause.blocker.as_str()) {
                names.push(&cause.blocker);
            }
        }
        let blocker = match names.split_last() {
            Some((last, others)) if (1..MAX_NAMES).contains(&others.len()) => {
                format!("{} and {last}", others.join(", "))
            }
            _ => some_of(&names, MAX_NAMES),
        };
        let code = causes.first().map_or(UnremovableReason::NoPlaceToMove, |cause| cause.code);
        Self { code, blocker, causes, nodes, price_per_hour: price.per_hour, estimated: price.is_estimate }
    }

    pub fn price(&self) -> HourlyPrice {
        HourlyPrice { per_hour: self.price_per_hour, is_estimate: self.estimated }
    }
}

/// Adds prices up, rounded to six decimals to hide floating-point error.
pub fn total_price(prices: impl IntoIterator<Item = f64>) -> f64 {
    let rounded = (prices.into_iter().sum::<f64>() * 1e6).round() / 1e6;
    // Adding zero turns -0.0, which would be printed with its sign, into 0.0.
    rounded + 0.0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::NodeTemplate;

    fn size(cpus: i64, gibibytes: i64, gpus: i64) -> Resources {
        [("cpu", cpus * 1000), ("memory", gibibytes << 30), ("nvidia.com/gpu", gpus)].into_iter().collect()
    }

    #[test]
    fn an_estimate_is_near_the_list_price_of_common_instance_types() {
        let listed =
            [(size(2, 4, 0), 0.085), (size(8, 32, 0), 0.384), (size(16, 128, 0), 1.008), (size(4, 16, 1), 1.006)];
        for (size, price) in listed {
            assert!((estimated_price(&size) / price - 1.0).abs() < 0.15, "{size:?}");
        }
        assert_eq!(estimated_price(&size(-1, -1, -1)), 0.0);
    }

    #[test]
    fn a_real_price_wins_and_an_estimate_is_marked() {
        let node = Node { capacity: size(4, 16, 0), allocatable: size(3, 15, 0), ..Node::default() };
        let template = NodeTemplate { allocatable: Some(size(2, 8, 0)), ..NodeTemplate::default() };
        let unpriced = NodeGroup { template, ..NodeGroup::default() };
        let priced = NodeGroup { price_per_hour: Some(0.5), ..unpriced.clone() };

        assert_eq!(HourlyPrice::of_node(&node, Some(&priced)).to_string(), "0.50/h");
        assert_eq!(HourlyPrice::of_node(&node, Some(&unpriced)).to_string(), "~0.196/h");
        assert_eq!(HourlyPrice::of_node(&node, None).to_string(), "~0.196/h");
        assert_eq!(HourlyPrice::of_group(&priced), Some(HourlyPrice::real(0.5)));
        assert_eq!(HourlyPrice::of_group(&unpriced).unwrap().to_string(), "~0.098/h");
        assert_eq!(HourlyPrice::of_group(&NodeGroup::default()), None);

        let labels = [("type", "virtual-kubelet")].into_iter().collect();
        assert_eq!(HourlyPrice::of_node(&Node { labels, ..node }, None), HourlyPrice::real(0.0));
    }

    #[test]
    fn a_sum_is_an_estimate_if_any_part_is() {
        let (real, estimate) = (HourlyPrice::real(0.5), HourlyPrice::new(None, &size(2, 8, 0)));
        assert_eq!([real, real].into_iter().sum::<HourlyPrice>().to_string(), "1.00/h");
        assert_eq!([real, -estimate].into_iter().sum::<HourlyPrice>().to_string(), "~0.402/h");
    }
}

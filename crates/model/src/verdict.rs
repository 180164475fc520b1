//! How a shadow compares with the autoscaler that acts beside it. Its JSON form is a public format.

use crate::text::{count, duration, money};
use crate::{HourlyPrice, Timestamp};
use serde::Serialize;
use std::fmt;
use std::time::Duration;

/// Everything counts from `since`, but for `removable` and `cluster`, which are as of the latest plan.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    /// The time of the shadow's first plan.
    pub since: Timestamp,
    /// How long `saved` and `cluster_cost` cover, which leaves out the times without plans.
    pub watched_seconds: u64,
    /// How long before the other autoscaler Bellows would have asked for a pod's node, as the median over `timed_pods`.
    /// It is negative where Bellows would have been later.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sooner_seconds: Option<i64>,
    pub timed_pods: u64,
    /// What Bellows would have launched for pending pods.
    pub bellows_bought: PricedNodes,
    /// The part of that for whose pods the other has launched nothing so far.
    pub bellows_bought_alone: PricedNodes,
    /// What the other launched for the pods of `bellows_bought`.
    pub other_bought: PricedNodes,
    /// What the other launched besides, before Bellows asked for it or without Bellows ever doing so.
    pub other_bought_unplanned: PricedNodes,
    /// The nodes that still run and that Bellows would have removed or replaced by now, with what that would save.
    pub removable: PricedNodes,
    /// `removable`, added up over time.
    pub saved: Amount,
    /// The nodes that the other removed while Bellows would still have kept them. `saved` is not reduced for these.
    pub other_removed_first: PricedNodes,
    pub cluster: PricedNodes,
    /// `cluster`, added up over time.
    pub cluster_cost: Amount,
}

/// It prints as "2 nodes at 0.38/h".
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PricedNodes {
    pub nodes: usize,
    pub per_hour: f64,
    /// Whether any part of `per_hour` is an estimate.
    pub estimated: bool,
}

impl PricedNodes {
    pub fn new(nodes: usize, price: HourlyPrice) -> Self {
        Self { nodes, per_hour: price.per_hour, estimated: price.is_estimate }
    }

    pub fn price(self) -> HourlyPrice {
        HourlyPrice { per_hour: self.per_hour, is_estimate: self.estimated }
    }
}

impl fmt::Display for PricedNodes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.nodes {
            0 => f.write_str("no node"),
            nodes => write!(f, "{} at {}", count(nodes, "node"), self.price()),
        }
    }
}

/// Money, in the provider's currency. It prints as `1.20` or `~1.20`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Amount {
    pub amount: f64,
    /// Whether any part of it is an estimate.
    pub estimated: bool,
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.estimated { "~" } else { "" }, money(self.amount))
    }
}

impl Verdict {
    /// The verdict in sentences, for the log and the page. They hold no name from the cluster.
    pub fn sentences(&self) -> Vec<String> {
        let watched = duration(Duration::from_secs(self.watched_seconds));
        let mut sentences =
            vec![format!("In {watched} the cluster has cost {}, and it now has {}.", self.cluster_cost, self.cluster)];
        sentences.extend(self.timing());
        sentences.extend(self.purchases());
        sentences.extend(self.savings());
        if sentences.iter().any(|sentence| sentence.contains('~')) {
            sentences.push("~ marks an estimate from CPU, memory and GPUs.".into());
        }
        sentences
    }

    fn timing(&self) -> Option<String> {
        let seconds = self.sooner_seconds?;
        let span = duration(Duration::from_secs(seconds.unsigned_abs()));
        let when = match seconds {
            0 => "at the same time as".into(),
            1.. => format!("{span} sooner than"),
            _ => format!("{span} later than"),
        };
        let pods = count(self.timed_pods as usize, "pod");
        Some(format!("Bellows would have asked for nodes {when} the other autoscaler (the median of {pods})."))
    }

    fn purchases(&self) -> Vec<String> {
        let Self { bellows_bought: ours, bellows_bought_alone: alone, other_bought, other_bought_unplanned, .. } = self;
        let mut sentences = Vec::new();
        if ours.nodes > 0 {
            sentences
                .push(format!("Bellows would have bought {ours}, where the other autoscaler bought {other_bought}."));
        }
        if alone.nodes > 0 && other_bought.nodes > 0 {
            sentences.push(format!("Bellows' share includes {alone} for pods that the other has bought nothing for."));
        }
        if other_bought_unplanned.nodes > 0 {
            sentences.push(format!(
                "Not compared: the other autoscaler bought {other_bought_unplanned} that Bellows had not asked for."
            ));
        }
        if sentences.is_empty() {
            sentences.push("Neither has asked for a node.".into());
        }
        sentences
    }

    fn savings(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        let size = Amount { amount: self.saved.amount.abs(), ..self.saved };
        if size.amount == 0.0 {
            sentences.push("Bellows' removals would have saved nothing so far.".into());
        } else {
            let verb = if self.saved.amount > 0.0 { "saved" } else { "cost" };
            let mut sentence = format!("Bellows' removals would have {verb} {size}");
            if self.cluster_cost.amount > 0.0 {
                sentence += &format!(", {:.1}% of the cluster's cost", size.amount / self.cluster_cost.amount * 100.0);
            }
            sentences.push(sentence + ".");
        }
        if self.removable.nodes > 0 {
            let (nodes, saving) = (count(self.removable.nodes, "node"), self.removable.price());
            let effect = if saving.per_hour < 0.0 { format!("cost {}", -saving) } else { format!("save {saving}") };
            sentences.push(format!("By now it would have removed or replaced {nodes}, which would {effect}."));
        }
        if self.other_removed_first.nodes > 0 {
            sentences.push(format!("The other removed {} before Bellows would have.", self.other_removed_first));
        }
        sentences
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nodes(nodes: usize, per_hour: f64) -> PricedNodes {
        PricedNodes { nodes, per_hour, estimated: false }
    }

    #[test]
    fn it_says_as_plainly_where_bellows_does_worse() {
        let verdict = Verdict {
            watched_seconds: 1800,
            sooner_seconds: Some(-4),
            timed_pods: 12,
            bellows_bought: nodes(3, 0.6),
            bellows_bought_alone: nodes(1, 0.2),
            other_bought: nodes(1, 0.3),
            other_bought_unplanned: nodes(2, 0.4),
            removable: nodes(1, -0.1),
            saved: Amount { amount: -0.05, estimated: false },
            other_removed_first: nodes(1, 0.2),
            cluster: PricedNodes { estimated: true, ..nodes(10, 2.0) },
            cluster_cost: Amount { amount: 1.0, estimated: true },
            ..Verdict::default()
        };
        let expected = [
            "In 30m the cluster has cost ~1.00, and it now has 10 nodes at ~2.00/h.",
            "Bellows would have asked for nodes 4s later than the other autoscaler (the median of 12 pods).",
            "Bellows would have bought 3 nodes at 0.60/h, where the other autoscaler bought 1 node at 0.30/h.",
            "Bellows' share includes 1 node at 0.20/h for pods that the other has bought nothing for.",
            "Not compared: the other autoscaler bought 2 nodes at 0.40/h that Bellows had not asked for.",
            "Bellows' removals would have cost 0.05, 5.0% of the cluster's cost.",
            "By now it would have removed or replaced 1 node, which would cost 0.10/h.",
            "The other removed 1 node at 0.20/h before Bellows would have.",
            "~ marks an estimate from CPU, memory and GPUs.",
        ];
        assert_eq!(verdict.sentences(), expected);
    }
}

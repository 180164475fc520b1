//! Adds up what the cluster costs, and what the nodes cost that still run although Bellows would have removed them.

use super::Round;
use bellows_model::{Amount, DisruptionReason, HourlyPrice, PricedNodes, Prices, Str, Verdict, total_price};
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Debug, Default)]
pub(super) struct Savings {
    watched: Duration,
    /// What the last plan would have started: the nodes of each removal or step, with its saving.
    removable: BTreeMap<Vec<Str>, HourlyPrice>,
    saved: Amount,
    cluster: PricedNodes,
    cluster_cost: Amount,
    /// By node that the other autoscaler has tainted: its price, if Bellows would not have removed it by then.
    tainted: BTreeMap<Str, Option<HourlyPrice>>,
    other_removed_first: PricedNodes,
}

impl Savings {
    pub fn observe(&mut self, round: &Round) {
        let removable = removable(round);
        if let Some(span) = round.watched {
            self.watched += span;
            accrue(&mut self.cluster_cost, self.cluster.price(), span);
            // A node may have gone or become needed at any time since the last plan, so both plans have to remove it.
            for (nodes, &saving) in &removable {
                if let Some(&before) = self.removable.get(nodes) {
                    accrue(&mut self.saved, if before.per_hour < saving.per_hour { before } else { saving }, span);
                }
            }
        }
        self.follow_removals_by_other(round);
        self.removable = removable;
        let price = round.plan.prices.as_ref().map(Prices::cluster).unwrap_or_default();
        self.cluster = PricedNodes::new(round.input.snapshot.nodes.len(), price);
    }

    /// A removal counts once the node has gone, since the other may still lift its taint.
    fn follow_removals_by_other(&mut self, round: &Round) {
        for node in &round.plan.removals_by_other {
            if !self.tainted.contains_key(node) {
                let was_removable = self.removable.keys().any(|nodes| nodes.contains(node));
                let is_first = round.watched.is_some() && !was_removable;
                self.tainted.insert(node.clone(), if is_first { round.member_price(node) } else { None });
            }
        }
        self.tainted.retain(|node, price| {
            if !round.members.contains_key(node)
                && let Some(price) = price.take()
            {
                let total = self.other_removed_first;
                self.other_removed_first = PricedNodes::new(total.nodes + 1, [total.price(), price].into_iter().sum());
            }
            round.plan.removals_by_other.contains(node)
        });
    }

    pub fn describe(&self, verdict: &mut Verdict) {
        let rounded = |sum: Amount| Amount { amount: total_price([sum.amount]), ..sum };
        let nodes = self.removable.keys().map(Vec::len).sum();
        verdict.watched_seconds = self.watched.as_secs();
        verdict.removable = PricedNodes::new(nodes, self.removable.values().copied().sum());
        verdict.saved = rounded(self.saved);
        verdict.other_removed_first = self.other_removed_first;
        verdict.cluster = self.cluster;
        verdict.cluster_cost = rounded(self.cluster_cost);
    }
}

fn accrue(sum: &mut Amount, rate: HourlyPrice, span: Duration) {
    sum.amount += rate.per_hour * span.as_secs_f64() / 3600.0;
    sum.estimated |= rate.is_estimate;
}

fn removable(round: &Round) -> BTreeMap<Vec<Str>, HourlyPrice> {
    let mut removable = BTreeMap::new();
    for removal in round.plan.unheld_removals() {
        if let Some(price) = round.member_price(&removal.node) {
            removable.insert(vec![removal.node.clone()], price);
        }
    }
    // An interrupted node goes whichever autoscaler runs.
    for step in round.plan.unheld_steps().into_iter().filter(|step| step.reason != DisruptionReason::Interrupted) {
        let old = step.remove.iter().map(|node| round.member_price(node));
        let new = step.add.iter().map(|node| round.new_node_price(&node.node_group).map(|price| -price));
        if let Some(saving) = old.chain(new).sum::<Option<HourlyPrice>>() {
            removable.insert(step.remove.clone(), saving);
        }
    }
    removable
}

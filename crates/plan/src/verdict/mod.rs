//! Compares a shadow's plans with what the autoscaler beside it does, as the plans' inputs show that.
//!
//! Nothing here does I/O or reads a clock. What it cannot know is listed in docs/dry-run.md.

mod purchases;
mod savings;

use crate::PlanningInput;
use bellows_model::{HourlyPrice, InstanceState, Node, NodeGroup, Plan, Str, Timestamp, Verdict, elapsed};
use purchases::Purchases;
use savings::Savings;
use std::collections::BTreeMap;
use std::time::Duration;

/// A longer time between two plans is a gap, in which anything may have happened.
const GAP_IN_SCAN_INTERVALS: u32 = 3;
/// With a short scan interval, a plan that is merely slow must not make a gap.
const SHORTEST_GAP: Duration = Duration::from_secs(30);

/// Adds up a [`Verdict`] over successive plans.
#[derive(Debug)]
pub struct RunningVerdict {
    gap: Duration,
    first_plan: Option<Timestamp>,
    last_plan: Option<Timestamp>,
    purchases: Purchases,
    savings: Savings,
}

impl RunningVerdict {
    pub fn new(scan_interval: Duration) -> Self {
        Self {
            gap: scan_interval.saturating_mul(GAP_IN_SCAN_INTERVALS).max(SHORTEST_GAP),
            first_plan: None,
            last_plan: None,
            purchases: Purchases::default(),
            savings: Savings::default(),
        }
    }

    /// Takes in the next plan, with its holds, and returns the verdict so far. `last_scale_up` says by group when the
    /// latest rise of its target size in `input` was asked for.
    pub fn observe(&mut self, plan: &Plan, input: &PlanningInput, last_scale_up: &BTreeMap<Str, Timestamp>) -> Verdict {
        let since_last_plan = self.last_plan.replace(input.now).map(|last| elapsed(last, input.now));
        let mut members = BTreeMap::new();
        for joined in input.joined_instances() {
            if let Some(node) = joined.node
                && joined.instance.state != InstanceState::Deleting
            {
                members.entry(&node.name).or_insert(Member { node, group: joined.group });
            }
        }
        let round = Round { plan, input, members, watched: since_last_plan.filter(|span| *span <= self.gap) };
        self.purchases.observe(&round, last_scale_up);
        self.savings.observe(&round);

        let mut verdict = Verdict { since: *self.first_plan.get_or_insert(input.now), ..Verdict::default() };
        self.purchases.describe(&mut verdict);
        self.savings.describe(&mut verdict);
        verdict
    }
}

/// One plan with its input.
struct Round<'a> {
    plan: &'a Plan,
    input: &'a PlanningInput,
    /// By name: the groups' Nodes, without those whose instances are being deleted.
    members: BTreeMap<&'a Str, Member<'a>>,
    /// The time since the plan before. `None` for the first plan, and after a gap.
    watched: Option<Duration>,
}

struct Member<'a> {
    node: &'a Node,
    group: &'a NodeGroup,
}

impl Round<'_> {
    /// `None` for a node in no group.
    fn member_price(&self, node: &Str) -> Option<HourlyPrice> {
        self.members.get(node).map(|member| HourlyPrice::of_node(member.node, Some(member.group)))
    }

    /// `None` if the group has neither a price nor a known size.
    fn new_node_price(&self, group: &Str) -> Option<HourlyPrice> {
        self.plan.prices.as_ref()?.new_nodes.get(group).copied()
    }
}

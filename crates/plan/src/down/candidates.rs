//! Picks the nodes that are eligible for removal, and the orders in which to try them.

use super::blockers::Evictions;
use super::{Blockers, KeptNode, UnneededNodes, load_of};
use crate::context::PlanningContext;
use crate::groups::GroupId;
use bellows_fit::NodeId;
use bellows_model::Timestamp;
use rustc_hash::FxHashSet;
use std::cmp::Reverse;

/// A managed node that is idle enough to go. A limit, a drain rule or a budget may still keep it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Candidate<'a> {
    pub node: NodeId,
    pub group: GroupId,
    pub evictions: &'a Evictions,
}

impl Candidate<'_> {
    /// Zero where it is unknown.
    pub fn price(&self, context: &PlanningContext) -> f64 {
        context.groups[self.group].ranking_price.unwrap_or(0.0)
    }

    /// The capacity that its pods would take on other nodes, in cores.
    fn load(&self) -> f64 {
        self.evictions.pods.iter().map(|pod| load_of(pod) as f64 / 1000.0).sum()
    }
}

/// The candidates, and the other nodes. Interrupted nodes and those in `left_out` are in neither list.
pub(super) fn find_candidates<'a>(
    context: &PlanningContext,
    blockers: &'a Blockers,
    left_out: &FxHashSet<NodeId>,
) -> (Vec<Candidate<'a>>, Vec<KeptNode>) {
    let mut candidates = Vec::new();
    let mut kept = Vec::new();
    for existing in &context.existing_nodes {
        if existing.interruption.is_some() || left_out.contains(&existing.id) {
            continue;
        }
        if let Some(cause) = blockers.eligibility(context, existing).next() {
            kept.push(KeptNode { node: existing.id, cause });
        } else if let Some(membership) = &existing.membership {
            let evictions = blockers.evictions(context, existing);
            candidates.push(Candidate { node: existing.id, group: membership.group, evictions });
        }
    }
    (candidates, kept)
}

/// How prices order the candidates, where free capacity does not suffice for all of them to go.
#[derive(Clone, Copy)]
enum Preference {
    /// All prices are equal or unknown.
    Indifferent,
    /// The highest price for the capacity that the moves take. This usually saves the most.
    PriceForLoad,
    /// The highest price. This saves more where a cheap, idle node is the only place for the pods of a costly one.
    Price,
}

/// The distinct orders that are worth trying, of which there is at least one.
pub(super) fn candidate_orders<'a>(
    candidates: &[Candidate<'a>],
    context: &PlanningContext,
    blockers: &Blockers,
    unneeded: &UnneededNodes,
) -> Vec<Vec<Candidate<'a>>> {
    let prices_differ = candidates.windows(2).any(|pair| pair[0].price(context) != pair[1].price(context));
    let preferences: &[Preference] =
        if prices_differ { &[Preference::PriceForLoad, Preference::Price] } else { &[Preference::Indifferent] };
    let mut orders = Vec::new();
    for &preference in preferences {
        let mut order = candidates.to_vec();
        order.sort_by_cached_key(|candidate| CandidateOrder::of(candidate, preference, context, blockers, unneeded));
        orders.push(order);
    }
    orders.dedup_by(|a, b| a.iter().zip(b).all(|(a, b)| a.node == b.node));
    orders
}

/// A sort key. Fields are compared from the top, and `false` or the lower value is tried first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct CandidateOrder {
    /// A drain under way has the first claim on free capacity.
    is_not_draining: bool,
    /// Next come the nodes whose replacements are ready.
    is_not_replaced: bool,
    is_deferred: bool,
    unneeded_since: Timestamp,
    is_target_of_pending_pods: bool,
    /// By the [`Preference`], in millionths.
    saving: Reverse<i64>,
    has_pods_to_evict: bool,
    is_ready: bool,
    /// Utilization times the number of evictions, in billionths. Little load leaves capacity for more removals, and
    /// few pods mean few evictions.
    disruption_cost: i64,
    /// In millionths an hour.
    price: Reverse<i64>,
}

impl CandidateOrder {
    fn of(
        candidate: &Candidate,
        preference: Preference,
        context: &PlanningContext,
        blockers: &Blockers,
        unneeded: &UnneededNodes,
    ) -> Self {
        let existing = &context.existing_nodes[candidate.node.index()];
        let utilization = blockers.utilization(context, existing).map_or(0.0, |utilization| utilization.share);
        let evictions = candidate.evictions.pods.len();
        let price = candidate.price(context);
        let saving = match preference {
            Preference::Indifferent => 0.0,
            // An unready node takes no pods, so nothing is gained by keeping it.
            _ if !existing.ready => f64::INFINITY,
            Preference::PriceForLoad if candidate.load() == 0.0 => f64::INFINITY,
            Preference::PriceForLoad => price / candidate.load(),
            Preference::Price => price,
        };
        Self {
            is_not_draining: !existing.draining,
            is_not_replaced: context.consolidation.replacement_of(&existing.node.name).is_none(),
            is_deferred: unneeded.deferred.contains(&existing.node.name),
            unneeded_since: unneeded.unneeded_since.get(&existing.node.name).copied().unwrap_or(Timestamp::MAX),
            is_target_of_pending_pods: context.sim.placed_on(existing.id).next().is_some(),
            saving: Reverse((saving * 1e6) as i64),
            has_pods_to_evict: evictions > 0,
            is_ready: existing.ready,
            disruption_cost: (utilization * evictions.max(1) as f64 * 1e9) as i64,
            price: Reverse((price * 1e6) as i64),
        }
    }
}

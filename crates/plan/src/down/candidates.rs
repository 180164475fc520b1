//! Picks the nodes that are eligible for removal, and the order in which to try them.

use super::blockers::Evictions;
use super::{Blockers, KeptNode, UnneededNodes};
use crate::context::PlanningContext;
use crate::groups::GroupId;
use bellows_fit::NodeId;
use bellows_model::Timestamp;
use std::cmp::Reverse;

/// A managed node that is idle enough to go. A limit, a drain rule or a budget may still keep it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Candidate<'a> {
    pub node: NodeId,
    pub group: GroupId,
    pub evictions: &'a Evictions,
}

/// The candidates in the order in which to try them, and the other nodes.
pub(super) fn find_candidates<'a>(
    context: &PlanningContext,
    blockers: &'a Blockers,
    unneeded: &UnneededNodes,
) -> (Vec<Candidate<'a>>, Vec<KeptNode>) {
    let mut candidates = Vec::new();
    let mut kept = Vec::new();
    for existing in &context.existing_nodes {
        if let Some(cause) = blockers.eligibility(context, existing).next() {
            kept.push(KeptNode { node: existing.id, cause });
        } else if let Some(membership) = &existing.membership {
            let evictions = blockers.evictions(context, existing);
            candidates.push(Candidate { node: existing.id, group: membership.group, evictions });
        }
    }
    candidates.sort_by_cached_key(|candidate| CandidateOrder::of(candidate, context, blockers, unneeded));
    (candidates, kept)
}

/// A sort key. Fields are compared from the top, and `false` or the lower value is tried first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct CandidateOrder {
    /// A drain under way has the first claim on free capacity.
    is_not_draining: bool,
    failed_lately: bool,
    unneeded_since: Timestamp,
    is_target_of_pending_pods: bool,
    has_pods_to_evict: bool,
    is_ready: bool,
    /// Utilization times the number of evictions, in billionths. Little load leaves capacity for more removals, and
    /// few pods mean few evictions.
    disruption_cost: i64,
    /// In millionths an hour.
    price: Reverse<i64>,
}

impl CandidateOrder {
    fn of(candidate: &Candidate, context: &PlanningContext, blockers: &Blockers, unneeded: &UnneededNodes) -> Self {
        let existing = &context.existing_nodes[candidate.node.index()];
        let utilization = blockers.utilization(context, existing).map_or(0.0, |utilization| utilization.share);
        let evictions = candidate.evictions.pods.len();
        let price = context.groups[candidate.group].spec.price_per_hour.unwrap_or(0.0);
        Self {
            is_not_draining: !existing.draining,
            failed_lately: unneeded.deferred.contains(&existing.node.name),
            unneeded_since: unneeded.unneeded_since.get(&existing.node.name).copied().unwrap_or(Timestamp::MAX),
            is_target_of_pending_pods: context.sim.placed_on(existing.id).next().is_some(),
            has_pods_to_evict: evictions > 0,
            is_ready: existing.ready,
            disruption_cost: (utilization * evictions.max(1) as f64 * 1e9) as i64,
            price: Reverse((price * 1e6) as i64),
        }
    }
}

//! Why a node stays that consolidation was free to remove.

use super::discount::{COST_FACTOR_NEAR_BOUND, Discount};
use super::round::Round;
use crate::context::PlanningContext;
use crate::disruption::most_evictions_an_hour;
use crate::down::{Candidate, Cause};
use crate::steps::StepSimulator;
use bellows_model::text::{count, hourly, some_of};
use bellows_model::{DisruptionReason, Str, keys};
use std::collections::BTreeSet;

const MAX_GROUPS_NAMED: usize = 3;

/// `simulator` and `discount` are for the cluster as the plan leaves it.
pub(super) fn why_kept(
    candidate: Candidate,
    simulator: &mut StepSimulator,
    discount: Discount,
    round: &Round,
    context: &mut PlanningContext,
) -> Cause {
    let gain = round.gains[&candidate.node];
    let obstacle = simulator.obstacle(context, round.blockers, candidate).map(|failure| failure.into_cause(context));
    match (obstacle, gain.price) {
        (None | Some(Cause::NoPlaceToMove { .. }), _) if round.is_postponed(candidate.node) => Cause::Postponed,
        (None | Some(Cause::NoPlaceToMove { .. }), Some(price)) if gain.net() <= 0.0 => {
            Cause::SavingTooSmall { price, eviction_cost: gain.eviction_cost, detail: annotation_clause(candidate) }
        }
        (None, Some(price)) if !gain.pays_under(discount) => {
            let eviction_cost = gain.eviction_cost * COST_FACTOR_NEAR_BOUND;
            Cause::SavingTooSmall { price, eviction_cost, detail: annotation_clause(candidate) + &near_bound_clause() }
        }
        (Some(Cause::NoPlaceToMove { pod, detail }), Some(price)) if detail.is_empty() => {
            Cause::NoPlaceToMove { pod, detail: why_not_replaced(candidate, price, discount, round, context) }
        }
        (Some(cause), _) => cause,
        (None, _) => Cause::NotChosen,
    }
}

/// A clause that follows "pod ... fits on no node that stays".
fn why_not_replaced(
    candidate: Candidate,
    price: f64,
    discount: Discount,
    round: &Round,
    context: &PlanningContext,
) -> String {
    let group = &context.groups[candidate.group].spec.name;
    let limit = most_evictions_an_hour(&context.provider_info, group, DisruptionReason::Cheaper);
    let cost = hourly(round.gains[&candidate.node].eviction_cost);
    let mut text =
        format!(", and no group that suits its pods has nodes that save more than their evictions cost ({cost})");

    text += &annotation_clause(candidate);
    let has_cheaper_offer = round.offers.available().any(|offer| offer.price < price);
    if has_cheaper_offer && round.gains[&candidate.node].eviction_cost > 0.0 && discount.amount_for(price) > 0.0 {
        text += &near_bound_clause();
    }
    let cheaper = round.offers.all.iter().filter(|offer| offer.price < price);
    let closed = cheaper.filter(|offer| !round.offers.is_available(offer) || round.offers.total_launches == 0);
    let closed: BTreeSet<&Str> = closed.map(|offer| &offer.request.group).collect();
    if !closed.is_empty() {
        let closed: Vec<&Str> = closed.into_iter().collect();
        let names = some_of(&closed, MAX_GROUPS_NAMED);
        text += &format!("; these cheaper groups are at a maximum or a limit, or backed off: {names}");
    }
    if round.offers.priorities.iter().any(Option::is_some) {
        text += "; only groups of the highest priority count";
    }
    match limit {
        Some(0) => text += "; a removal budget allows no replacement in its group",
        Some(limit) => text += &format!("; a removal budget limits a step to {}", count(limit as usize, "eviction")),
        None => {}
    }
    text
}

fn annotation_clause(candidate: Candidate) -> String {
    let annotated = candidate.evictions.pods.iter().find(|pod| pod.shape.eviction.cost.is_some());
    annotated.map(|pod| format!("; pod {} has the annotation {}", pod.key, keys::EVICTION_COST)).unwrap_or_default()
}

fn near_bound_clause() -> String {
    format!(
        "; the cluster's price is near its lower bound, where evictions cost {COST_FACTOR_NEAR_BOUND} times as much"
    )
}

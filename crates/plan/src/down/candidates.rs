//! Judges each node on its own, before any removal is simulated.

use super::anchors::{Forfeits, forfeits, is_ephemeral_of};
use super::budgets::{Budgets, Charges};
use super::drain_rules::{first_blocker, must_leave};
use super::utilization::utilization;
use super::{UnneededNodes, Unremovable};
use crate::context::{ExistingNode, PlanningContext};
use crate::groups::GroupId;
use bellows_fit::{InFlightBinding, NodeId};
use bellows_model::{InstanceState, Pod, Str, Timestamp, UnremovableReason};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::sync::Arc;

pub(super) const OPTED_OUT: &str = "it has the annotation cluster-autoscaler.kubernetes.io/scale-down-disabled";

/// A node that is idle enough to go.
#[derive(Debug)]
pub(super) struct Candidate {
    pub node: NodeId,
    pub group: GroupId,
    pub evicted: Vec<Arc<Pod>>,
    pub forfeits: Forfeits,
    /// What evicting its pods takes from disruption budgets, or why one may not be evicted.
    pub charges: Result<Charges, Unremovable>,
    pub utilization: f64,
}

/// The candidates in the order in which to try them, and the other nodes with their reasons.
pub(super) fn survey(
    context: &PlanningContext,
    bindings: &[InFlightBinding],
    seniority: &UnneededNodes,
) -> (Vec<Candidate>, Vec<(NodeId, Unremovable)>) {
    let bindings: FxHashMap<&Str, &InFlightBinding> =
        bindings.iter().rev().map(|binding| (&binding.node, binding)).collect();
    let budgets = Budgets::new(&context.snapshot);
    let (mut candidates, mut stays) = (Vec::new(), Vec::new());
    for existing in &context.existing_nodes {
        match judge(context, existing, bindings.get(&existing.node.name).copied(), &budgets) {
            Ok(candidate) => candidates.push(candidate),
            Err(stay) => stays.push((existing.id, stay)),
        }
    }
    candidates.sort_by_cached_key(|candidate| {
        let existing = &context.existing_nodes[candidate.node.index()];
        let since = seniority.unneeded_since.get(&existing.node.name).copied().unwrap_or(Timestamp::MAX);
        let is_wanted = context.sim.placed_on(existing.id).next().is_some();
        let price = context.groups[candidate.group].spec.price_per_hour.unwrap_or(0.0);
        // Little load leaves room for more removals, and few pods mean few evictions.
        let upheaval = candidate.utilization * candidate.evicted.len().max(1) as f64;
        let ease = (is_wanted, !candidate.evicted.is_empty(), existing.ready, (upheaval * 1e9) as i64);
        (
            !existing.draining,
            seniority.deferred.contains(&existing.node.name),
            since,
            ease,
            Reverse((price * 1e6) as i64),
        )
    });
    (candidates, stays)
}

fn judge(
    context: &PlanningContext,
    existing: &ExistingNode,
    binding: Option<&InFlightBinding>,
    budgets: &Budgets,
) -> Result<Candidate, Unremovable> {
    let (rules, options) = (context.rules_for_node(existing), &context.options.scale_down);
    let membership =
        existing.membership.as_ref().ok_or((UnremovableReason::NotManaged, "it is in no node group".into()))?;
    let disabled = |why: &str| Err((UnremovableReason::Disabled, why.to_owned()));
    match &membership.state {
        InstanceState::Deleting => return Err((UnremovableReason::NotManaged, "its machine is being deleted".into())),
        InstanceState::Protected(why) => return disabled(why),
        _ if !options.enabled => return disabled("--scale-down-enabled is false"),
        _ if existing.node.scale_down_disabled => return disabled(OPTED_OUT),
        _ => {}
    }
    if let Some(why) = &context.groups[membership.group].spec.no_removal {
        return disabled(why);
    }
    if let Some(why) = &existing.starting {
        return Err((UnremovableReason::Starting, why.clone()));
    }
    if !existing.ready && !options.unready_enabled {
        return disabled("it is not ready, and --scale-down-unready-enabled is false");
    }
    if let Some(binding) = binding {
        return Err((UnremovableReason::InFlightPod, binding.to_string()));
    }
    let pods = context.snapshot.pods_on(&existing.node.name);
    // A drain judges its own node afresh. Here its pods only need their room kept.
    let forfeits =
        forfeits(&existing.node.name, |volume| existing.draining || is_ephemeral_of(pods, volume, rules), rules)?;
    let utilization = if existing.draining { 0.0 } else { utilization(&existing.node, rules)? };
    let evicted: Vec<Arc<Pod>> = pods.iter().filter(|pod| must_leave(pod, rules.now)).cloned().collect();
    let charges = match first_blocker(pods, budgets, rules) {
        _ if existing.draining => Ok(budgets.charges(&evicted).unwrap_or_default()),
        Some(stay) => Err(stay),
        None => budgets.charges(&evicted),
    };
    Ok(Candidate { node: existing.id, group: membership.group, evicted, forfeits, charges, utilization })
}

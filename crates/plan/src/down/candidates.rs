//! Judges each node on its own, before any removal is simulated.

use super::anchors::{Forfeits, forfeits, is_ephemeral_of};
use super::budgets::{Budgets, Charges};
use super::drain_rules::{first_blocker, must_leave};
use super::utilization::utilization;
use super::{Seniority, Stay};
use crate::groups::GroupId;
use crate::stage::{Seat, Stage};
use bellows_fit::{Binding, NodeId};
use bellows_model::{InstanceState, NodeCode, Pod, Str, Timestamp};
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
    pub charges: Result<Charges, Stay>,
    pub utilization: f64,
}

/// The candidates in the order in which to try them, and the other nodes with their reasons.
pub(super) fn survey(
    stage: &Stage,
    bindings: &[Binding],
    seniority: &Seniority,
) -> (Vec<Candidate>, Vec<(NodeId, Stay)>) {
    let bindings: FxHashMap<&Str, &Binding> = bindings.iter().rev().map(|binding| (&binding.node, binding)).collect();
    let budgets = Budgets::new(&stage.snapshot);
    let (mut candidates, mut stays) = (Vec::new(), Vec::new());
    for seat in &stage.seats {
        match judge(stage, seat, bindings.get(&seat.node.name).copied(), &budgets) {
            Ok(candidate) => candidates.push(candidate),
            Err(stay) => stays.push((seat.id, stay)),
        }
    }
    candidates.sort_by_cached_key(|candidate| {
        let seat = &stage.seats[candidate.node.index()];
        let since = seniority.unneeded_since.get(&seat.node.name).copied().unwrap_or(Timestamp::MAX);
        let is_wanted = stage.sim.placed_on(seat.id).next().is_some();
        let price = stage.groups[candidate.group].spec.price_per_hour.unwrap_or(0.0);
        // Little load leaves room for more removals, and few pods mean few evictions.
        let upheaval = candidate.utilization * candidate.evicted.len().max(1) as f64;
        let ease = (is_wanted, !candidate.evicted.is_empty(), seat.ready, (upheaval * 1e9) as i64);
        (!seat.draining, seniority.deferred.contains(&seat.node.name), since, ease, Reverse((price * 1e6) as i64))
    });
    (candidates, stays)
}

fn judge(stage: &Stage, seat: &Seat, binding: Option<&Binding>, budgets: &Budgets) -> Result<Candidate, Stay> {
    let (around, options) = (stage.around_seat(seat), &stage.options.scale_down);
    let membership = seat.membership.as_ref().ok_or((NodeCode::NotManaged, "it is in no node group".into()))?;
    let disabled = |why: &str| Err((NodeCode::Disabled, why.to_owned()));
    match &membership.state {
        InstanceState::Deleting => return Err((NodeCode::NotManaged, "its machine is being deleted".into())),
        InstanceState::Protected(why) => return disabled(why),
        _ if !options.enabled => return disabled("--scale-down-enabled is false"),
        _ if seat.node.scale_down_disabled => return disabled(OPTED_OUT),
        _ => {}
    }
    if let Some(why) = &stage.groups[membership.group].spec.no_removal {
        return disabled(why);
    }
    if let Some(why) = &seat.starting {
        return Err((NodeCode::Starting, why.clone()));
    }
    if !seat.ready && !options.unready_enabled {
        return disabled("it is not ready, and --scale-down-unready-enabled is false");
    }
    if let Some(binding) = binding {
        return Err((NodeCode::InFlightPod, binding.to_string()));
    }
    let pods = stage.snapshot.pods_on(&seat.node.name);
    // A drain judges its own node afresh. Here its pods only need their room kept.
    let forfeits = forfeits(&seat.node.name, |volume| seat.draining || is_ephemeral_of(pods, volume, around), around)?;
    let utilization = if seat.draining { 0.0 } else { utilization(&seat.node, around)? };
    let evicted: Vec<Arc<Pod>> = pods.iter().filter(|pod| must_leave(pod, around)).cloned().collect();
    let charges = match first_blocker(pods, budgets, around) {
        _ if seat.draining => Ok(budgets.charges(&evicted).unwrap_or_default()),
        Some(stay) => Err(stay),
        None => budgets.charges(&evicted),
    };
    Ok(Candidate { node: seat.id, group: membership.group, evicted, forfeits, charges, utilization })
}

//! Packs all-or-nothing sets one after another, so that one which does not fit takes no capacity from the others.

use super::demand::{Demand, PodSet};
use super::domains::{candidate_domains, confine_to_domain};
use super::packer::Packer;
use super::provision::Provisioning;
use super::reasons::Unplaced;
use crate::context::PlanningContext;
use bellows_model::text::count;
use bellows_model::{Reason, Str, Unschedulable, UnschedulableReason};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Other pods of at least a set's priority are packed before it, since the scheduler binds those one at a time as soon
/// as they fit, while the set waits for all its room.
pub(super) fn pack_set_by_set(context: &mut PlanningContext, packer: &Packer, demand: &Demand) -> Provisioning {
    packer.add_upcoming_nodes(context, &demand.parts());
    let mut loose: Vec<PodSet> = demand.pod_sets.iter().filter(|set| !set.all_or_nothing).cloned().collect();
    let mut extras = Vec::new();
    let mut result = Provisioning::default();
    let mut previous_priority = None;
    for set in demand.pod_sets.iter().filter(|set| set.all_or_nothing) {
        let priority = set.pods.iter().map(|pod| context.sim.pod(pod.id).shape.priority).max().unwrap_or(i32::MIN);
        if previous_priority.replace(priority) != Some(priority) {
            loose.append(&mut extras);
            let first = take_pods_from(priority, &mut loose, context);
            if !first.is_empty() {
                result.append(packer.pack(context, &first), context);
            }
        }
        let outcome = match &set.topology_key {
            Some(key) => pack_in_best_domain(context, packer, set, key),
            None => pack_whole(context, packer, set).map(|packed| (packed, set.extras())),
        };
        match outcome {
            Ok((packed, extra_pods)) => {
                result.append(packed, context);
                extras.push(extra_pods);
            }
            Err(shortfall) => result.unplaced.extend(reject_set(context, set, shortfall)),
        }
    }
    loose.append(&mut extras);
    result.append(packer.pack_last(context, &loose), context);
    result
}

/// Takes the pods of at least this priority out of the sets.
fn take_pods_from(priority: i32, sets: &mut [PodSet], context: &PlanningContext) -> Vec<PodSet> {
    let mut taken = Vec::new();
    for set in sets {
        let pods: Vec<_> = set.pods.extract_if(.., |pod| context.sim.pod(pod.id).shape.priority >= priority).collect();
        if !pods.is_empty() {
            taken.push(set.with_pods(pods));
        }
    }
    taken
}

/// The pods of a set that got no node in an attempt to place it.
struct Shortfall {
    /// Never empty.
    unplaced: Unplaced,
    /// The topology domain of the attempt, as `KEY=VALUE`.
    domain: Option<String>,
}

/// Changes nothing if a pod is left over.
fn pack_whole(context: &mut PlanningContext, packer: &Packer, set: &PodSet) -> Result<Provisioning, Shortfall> {
    let before = context.checkpoint();
    let packed = packer.pack(context, std::slice::from_ref(set));
    if packed.unplaced.pods.is_empty() {
        return Ok(packed);
    }
    context.rollback(before);
    Err(Shortfall { unplaced: packed.unplaced, domain: None })
}

/// A domain in which a set fits.
struct DomainTrial {
    set: PodSet,
    packed: Provisioning,
    unplaced_extras: usize,
    needs_new_nodes: bool,
}

impl DomainTrial {
    fn is_better_than(&self, other: &Self) -> bool {
        let rank = |trial: &Self| (trial.unplaced_extras, trial.needs_new_nodes);
        rank(self) < rank(other)
            || (rank(self) == rank(other) && self.packed.packing.is_better_than(&other.packed.packing))
    }
}

/// Also returns the set's extra pods, confined to the domain that was chosen.
fn pack_in_best_domain(
    context: &mut PlanningContext,
    packer: &Packer,
    set: &PodSet,
    key: &Str,
) -> Result<(Provisioning, PodSet), Shortfall> {
    let mut best: Option<DomainTrial> = None;
    let mut nearest: Option<Shortfall> = None;
    for value in candidate_domains(context, set, key, packer.nominations) {
        let confined = confine_to_domain(context, set, key, &value);
        match try_domain(context, packer, confined) {
            Ok(trial) if trial.unplaced_extras == 0 && !trial.needs_new_nodes => {
                best = Some(trial);
                break;
            }
            Ok(trial) if best.as_ref().is_none_or(|best| trial.is_better_than(best)) => best = Some(trial),
            Ok(_) => {}
            Err(Shortfall { unplaced, .. }) => {
                if nearest.as_ref().is_none_or(|nearest| unplaced.pods.len() < nearest.unplaced.pods.len()) {
                    nearest = Some(Shortfall { unplaced, domain: Some(format!("{key}={value}")) });
                }
            }
        }
    }
    match best {
        Some(best) => Ok((pack_whole(context, packer, &best.set)?, best.set.extras())),
        None => Err(nearest.unwrap_or_else(|| no_domain(context, set, key))),
    }
}

/// Leaves the context as it was.
fn try_domain(context: &mut PlanningContext, packer: &Packer, set: PodSet) -> Result<DomainTrial, Shortfall> {
    let before = context.checkpoint();
    let packed = pack_whole(context, packer, &set)?;
    let extras =
        if set.extra_pods.is_empty() { Provisioning::default() } else { packer.pack(context, &[set.extras()]) };
    context.rollback(before);
    let needs_new_nodes = !packed.packing.layout.nodes.is_empty() || !extras.packing.layout.nodes.is_empty();
    Ok(DomainTrial { set, packed, unplaced_extras: extras.unplaced.pods.len(), needs_new_nodes })
}

fn no_domain(context: &PlanningContext, set: &PodSet, key: &Str) -> Shortfall {
    let message = format!("no domain of {key} has room for them, and no group is sure to add its nodes to one");
    let reasons: Arc<[Reason]> = [Reason { node_group: None, code: UnschedulableReason::NodeAffinity, message }].into();
    let keys = set.pods.iter().map(|pod| context.sim.pod(pod.id).key.clone());
    let pods = keys.map(|pod| Unschedulable { pod, reasons: reasons.clone() }).collect();
    Shortfall { unplaced: Unplaced { pods, ..Unplaced::default() }, domain: None }
}

/// Pods that had no node in the attempt keep their own reasons. The others get those of the first such pod.
fn reject_set(context: &PlanningContext, set: &PodSet, shortfall: Shortfall) -> Unplaced {
    let Shortfall { unplaced, domain } = shortfall;
    let Some(missing) = unplaced.pods.first() else { return unplaced };
    let prefix = match &set.id {
        Some(id) => {
            let (needed, placed) = (count(set.pods.len(), "pod"), set.pods.len() - unplaced.pods.len());
            let domain = domain.map(|domain| format!(" in {domain}")).unwrap_or_default();
            format!("{id} needs room for {needed} at once, and {placed} would get it{domain}")
        }
        None => format!("its set is placed whole or not at all, and pod {} gets no node", missing.pod),
    };
    let with_prefix = |reasons: &[Reason]| -> Arc<[Reason]> {
        let prefixed = |reason: &Reason| Reason { message: format!("{prefix}: {}", reason.message), ..reason.clone() };
        reasons.iter().map(prefixed).collect()
    };
    let shared_reasons = with_prefix(&missing.reasons);
    let own_reasons: FxHashMap<_, _> = unplaced.pods.iter().map(|entry| (&entry.pod, &entry.reasons)).collect();

    let mut pods = Vec::new();
    for pod in set.all_pods() {
        let key = &context.sim.pod(pod.id).key;
        let reasons = match own_reasons.get(key) {
            Some(&own) if set.id.is_none() => own.clone(),
            Some(&own) if !Arc::ptr_eq(own, &missing.reasons) => with_prefix(own),
            _ => shared_reasons.clone(),
        };
        pods.push(Unschedulable { pod: key.clone(), reasons });
    }
    Unplaced { pods, limits_reached: unplaced.limits_reached }
}

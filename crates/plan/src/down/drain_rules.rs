//! Upstream's rules for which pods may be evicted. Budgets are judged apart.

use super::Unremovable;
use super::budgets::Budgets;
use crate::groups::RuleContext;
use bellows_model::text::duration;
use bellows_model::{Kind, ObjectKey, Pod, PodRole, SafeToEvict, UnremovableReason, younger_than};
use std::sync::Arc;

/// Whether a drain has to evict the pod and see it go.
pub(super) fn must_leave(pod: &Pod, now: bellows_model::Timestamp) -> bool {
    pod.shape.role == PodRole::Workload && !pod.is_long_terminating(now)
}

/// The weightiest reason why one of these pods may not be evicted.
pub(super) fn first_blocker(pods: &[Arc<Pod>], budgets: &Budgets, rules: RuleContext) -> Option<Unremovable> {
    let blockers = pods.iter().filter_map(|pod| Some((pod, blocker(pod, budgets, rules)?)));
    blockers.min_by_key(|(_, (code, _))| *code).map(|(pod, (code, why))| (code, format!("pod {} {why}", pod.key)))
}

pub(super) fn blocker(pod: &Pod, budgets: &Budgets, rules: RuleContext) -> Option<Unremovable> {
    let (shape, options) = (&pod.shape, &rules.options.scale_down);
    if pod.is_long_terminating(rules.now) {
        return None;
    }
    if shape.claims_devices && shape.role == PodRole::Workload {
        return Some((
            UnremovableReason::DynamicResources,
            "has dynamic resource claims, which Bellows does not simulate".into(),
        ));
    }
    if shape.eviction.safe_to_evict == Some(SafeToEvict::No) {
        return Some((UnremovableReason::NotSafeToEvict, "is marked safe-to-evict=false".into()));
    }
    if shape.role == PodRole::Mirror || rules.options.is_expendable(pod) {
        return None;
    }
    if let Some(problem) = owner_problem(pod, rules).filter(|_| options.skip_custom_controllers) {
        return Some((UnremovableReason::NotReplicated, problem));
    }
    match shape.eviction.safe_to_evict {
        _ if shape.role == PodRole::Daemon => return None,
        Some(SafeToEvict::Yes) => return None,
        Some(SafeToEvict::OnCompletion) => {
            return Some((UnremovableReason::NotSafeToEvict, "may go only once it completes".into()));
        }
        _ => {}
    }
    let Some(owner) = &shape.owner else { return Some((UnremovableReason::NotReplicated, "has no controller".into())) };
    let is_standard = ["ReplicaSet", "ReplicationController", "Job", "StatefulSet"].contains(&owner.kind.as_str());
    if options.skip_custom_controllers && !is_standard {
        return Some((
            UnremovableReason::NotReplicated,
            format!("is controlled by a {}, which may not replace it", owner.kind),
        ));
    }
    if options.skip_system_pods && pod.key.namespace == "kube-system" && budgets.covering(pod).is_empty() {
        // Once it is old enough it may go, local storage or not, as upstream has it.
        return younger_than(pod.created, options.system_pod_timeout, rules.now).then(|| {
            let age = duration(options.system_pod_timeout);
            (
                UnremovableReason::SystemPod,
                format!("is a system pod with no disruption budget, and less than {age} old"),
            )
        });
    }
    let volume = shape.eviction.local_storage.as_ref().filter(|_| options.skip_local_storage)?;
    Some((UnremovableReason::LocalStorage, format!("keeps data on the node in its volume {volume}")))
}

/// An owner is taken to exist when the snapshot has no object of its kind.
fn owner_problem(pod: &Pod, rules: RuleContext) -> Option<String> {
    let owner = pod.shape.owner.as_ref()?;
    let key = ObjectKey::new(pod.key.namespace.clone(), owner.name.clone());
    let gone = || Some(format!("belongs to {} {}, which no longer exists", owner.kind, owner.name));
    let kind = Kind::named(&owner.kind)?;
    if kind == Kind::DaemonSet {
        let sets = &rules.snapshot.daemon_sets;
        return if sets.is_empty() || sets.contains_key(&key) { None } else { gone() };
    }
    let controllers = rules.snapshot.controllers.get(&kind).filter(|table| !table.is_empty())?;
    let Some(controller) = controllers.get(&key) else { return gone() };
    let minimum = rules.options.scale_down.min_replica_count;
    let replicas = controller.replicas.filter(|_| matches!(kind, Kind::ReplicaSet | Kind::ReplicationController))?;
    (replicas < minimum).then(|| format!("is one of {replicas} replicas, fewer than --min-replica-count={minimum}"))
}

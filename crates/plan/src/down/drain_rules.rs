//! Upstream's rules for which pods may be evicted. Budgets are judged apart.

use super::Stay;
use super::budgets::Budgets;
use crate::groups::Surroundings;
use bellows_model::text::duration;
use bellows_model::{Kind, NodeCode, ObjectKey, Pod, PodRole, SafeToEvict, younger_than};
use std::sync::Arc;

/// Whether a drain has to evict the pod and see it go.
pub(super) fn must_leave(pod: &Pod, around: Surroundings) -> bool {
    pod.shape.role == PodRole::Workload && !pod.is_long_terminating(around.now)
}

/// The weightiest reason why one of these pods may not be evicted.
pub(super) fn first_blocker(pods: &[Arc<Pod>], budgets: &Budgets, around: Surroundings) -> Option<Stay> {
    let blockers = pods.iter().filter_map(|pod| Some((pod, blocker(pod, budgets, around)?)));
    blockers.min_by_key(|(_, (code, _))| *code).map(|(pod, (code, why))| (code, format!("pod {} {why}", pod.key)))
}

pub(super) fn blocker(pod: &Pod, budgets: &Budgets, around: Surroundings) -> Option<Stay> {
    let (shape, options) = (&pod.shape, &around.options.scale_down);
    if pod.is_long_terminating(around.now) {
        return None;
    }
    if shape.claims_devices && shape.role == PodRole::Workload {
        return Some((
            NodeCode::DynamicResources,
            "has dynamic resource claims, which Bellows does not simulate".into(),
        ));
    }
    if shape.eviction.safe_to_evict == Some(SafeToEvict::No) {
        return Some((NodeCode::NotSafeToEvict, "is marked safe-to-evict=false".into()));
    }
    if shape.role == PodRole::Mirror || around.options.is_expendable(pod) {
        return None;
    }
    if let Some(problem) = owner_problem(pod, around).filter(|_| options.skip_custom_controllers) {
        return Some((NodeCode::NotReplicated, problem));
    }
    match shape.eviction.safe_to_evict {
        _ if shape.role == PodRole::Daemon => return None,
        Some(SafeToEvict::Yes) => return None,
        Some(SafeToEvict::OnCompletion) => {
            return Some((NodeCode::NotSafeToEvict, "may go only once it completes".into()));
        }
        _ => {}
    }
    let Some(owner) = &shape.owner else { return Some((NodeCode::NotReplicated, "has no controller".into())) };
    let is_standard = ["ReplicaSet", "ReplicationController", "Job", "StatefulSet"].contains(&owner.kind.as_str());
    if options.skip_custom_controllers && !is_standard {
        return Some((NodeCode::NotReplicated, format!("is controlled by a {}, which may not replace it", owner.kind)));
    }
    if options.skip_system_pods && pod.key.namespace == "kube-system" && budgets.covering(pod).is_empty() {
        // Once it is old enough it may go, local storage or not, as upstream has it.
        return younger_than(pod.created, options.system_pod_timeout, around.now).then(|| {
            let age = duration(options.system_pod_timeout);
            (NodeCode::SystemPod, format!("is a system pod with no disruption budget, and less than {age} old"))
        });
    }
    let volume = shape.eviction.local_storage.as_ref().filter(|_| options.skip_local_storage)?;
    Some((NodeCode::LocalStorage, format!("keeps data on the node in its volume {volume}")))
}

/// An owner is taken to exist when the snapshot has no object of its kind.
fn owner_problem(pod: &Pod, around: Surroundings) -> Option<String> {
    let owner = pod.shape.owner.as_ref()?;
    let key = ObjectKey::new(pod.key.namespace.clone(), owner.name.clone());
    let gone = || Some(format!("belongs to {} {}, which no longer exists", owner.kind, owner.name));
    let kind = Kind::named(&owner.kind)?;
    if kind == Kind::DaemonSet {
        let sets = &around.snapshot.daemon_sets;
        return if sets.is_empty() || sets.contains_key(&key) { None } else { gone() };
    }
    let controllers = around.snapshot.controllers.get(&kind).filter(|table| !table.is_empty())?;
    let Some(controller) = controllers.get(&key) else { return gone() };
    let minimum = around.options.scale_down.min_replica_count;
    let replicas = controller.replicas.filter(|_| matches!(kind, Kind::ReplicaSet | Kind::ReplicationController))?;
    (replicas < minimum).then(|| format!("is one of {replicas} replicas, fewer than --min-replica-count={minimum}"))
}

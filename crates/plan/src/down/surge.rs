//! Which pods get a successor before they are evicted, and when that cannot be safe.
//!
//! These are the rules that a snapshot can show. The Deployment's strategy, Services and NetworkPolicies are read from
//! the API server just before a pod is released.

use super::budgets::Budgets;
use crate::Options;
use crate::groups::RuleContext;
use bellows_model::{AccessMode, Controller, Kind, ObjectKey, Pod, PodRole, Snapshot, keys};

/// A pod that is not ready serves nobody, so it is evicted like any other.
pub(crate) fn needs_surge(pod: &Pod, options: &Options) -> bool {
    options.maintenance.surge_timeout.is_some()
        && pod.shape.eviction.wants_surge
        && pod.shape.role == PodRole::Workload
        && pod.deletion.is_none()
        && (pod.ready || pod.is_released())
}

/// A clause in which "it" is the pod.
pub(super) fn why_surge_is_unsafe(pod: &Pod, budgets: &Budgets, rules: RuleContext) -> Option<String> {
    if !needs_surge(pod, rules.options) || pod.is_released() {
        return None;
    }
    let replica_set = rules.snapshot.controller_of(pod);
    let is_of_deployment = pod.shape.is_owned_by("ReplicaSet")
        && pod.labels.get(keys::POD_TEMPLATE_HASH).is_some()
        && replica_set.is_none_or(|set| set.owner.is_some());
    if !is_of_deployment {
        return Some("only a Deployment's pod can run twice".into());
    }
    if replica_set.is_some_and(|set| is_rolling_out(set, rules.snapshot)) {
        return Some("its Deployment is in the middle of a rollout".into());
    }
    if let Some(volume) = volume_for_one_node(pod, rules.snapshot) {
        return Some(format!("{volume} can be attached to only one node at a time"));
    }
    let mut covering = budgets.covering(pod).map(|id| budgets.get(id));
    let budget = covering.find(|budget| {
        let mut requirements = budget.selector.iter().flat_map(|selector| &selector.0);
        requirements.any(|requirement| requirement.key == keys::POD_TEMPLATE_HASH)
    })?;
    Some(format!("budget {} selects it by {}", budget.key, keys::POD_TEMPLATE_HASH))
}

/// Only a ReplicaSet that has replicas is known with its owner.
fn is_rolling_out(set: &Controller, snapshot: &Snapshot) -> bool {
    let Some(sets) = snapshot.controllers.get(&Kind::ReplicaSet) else { return false };
    let from_namespace_on = sets.range(ObjectKey::new(set.key.namespace.clone(), "")..).map(|(_, other)| other);
    let mut in_namespace = from_namespace_on.take_while(|other| other.key.namespace == set.key.namespace);
    in_namespace.any(|other| other.owner == set.owner && other.key != set.key)
}

fn volume_for_one_node(pod: &Pod, snapshot: &Snapshot) -> Option<String> {
    if let Some(disk) = pod.shape.inline_disks.first() {
        return Some(format!("its disk {}", disk.id.handle));
    }
    let is_shared = |key: &ObjectKey| {
        let modes = snapshot.claims.get(key).map_or(&[][..], |claim| &claim.spec.access_modes);
        modes.iter().any(|mode| matches!(mode, AccessMode::ReadWriteMany | AccessMode::ReadOnlyMany))
    };
    // Each pod gets its own generic ephemeral volumes.
    let (key, _) = pod.claim_keys().find(|(key, template)| template.is_none() && !is_shared(key))?;
    Some(format!("its claim {key}"))
}

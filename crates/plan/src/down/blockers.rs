//! Everything about a node and its pods that keeps it. Planning stops at the first; this goes on.

use super::anchors::is_ephemeral_of;
use super::budgets::{Budgets, Charges};
use super::candidates::OPTED_OUT;
use super::drain_rules::{blocker, must_leave};
use super::utilization::utilization;
use crate::context::{ExistingNode, PlanningContext};
use crate::groups::RuleContext;
use bellows_model::{InstanceState, Owner, Pod, Timestamp, UnremovableReason, after};
use serde::Serialize;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Blocker {
    pub code: UnremovableReason,
    /// The thing to change, such as `budget shop/db`.
    pub blocker: String,
    pub message: String,
    /// When it lapses by itself, if it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
}

impl Blocker {
    pub(super) fn new(code: UnremovableReason, blocker: impl Into<String>, message: impl Into<String>) -> Self {
        Self { code, blocker: blocker.into(), message: message.into(), until: None }
    }
}

/// `spent` is what other removals take from the budgets.
pub(super) fn of_node(
    context: &PlanningContext,
    existing: &ExistingNode,
    budgets: &Budgets,
    spent: &Charges,
) -> Vec<Blocker> {
    let (rules, name) = (context.rules_for_node(existing), &existing.node.name);
    let (pods, itself) = (context.snapshot.pods_on(name), format!("node {name}"));
    let mut found = switches(context, existing, &itself);
    found.extend(existing.starting.iter().map(|why| Blocker::new(UnremovableReason::Starting, &itself, why)));
    for volume in rules.volumes.local_to(name).filter(|volume| !is_ephemeral_of(pods, volume, rules)) {
        let is_released =
            context.snapshot.is_disposable(volume) && context.options.scale_down.release_disposable_volumes;
        if let Some(claim) = context.snapshot.claim_bound_to(volume).filter(|_| !is_released) {
            let message = format!("its local volume {} is bound to claim {claim}", volume.name);
            found.push(Blocker::new(UnremovableReason::LocalVolume, format!("claim {claim}"), message));
        }
    }
    found.extend(utilization(&existing.node, rules).err().map(|(code, why)| Blocker::new(code, &itself, why)));
    found.extend(pods.iter().flat_map(|pod| of_pod(pod, budgets, rules)));
    let evicted: Vec<Arc<Pod>> = pods.iter().filter(|pod| must_leave(pod, rules.now)).cloned().collect();
    let mut charges = Charges::new();
    for pod in &evicted {
        match budgets.charges(std::slice::from_ref(pod)) {
            Ok(own) => own.into_iter().for_each(|(id, count)| *charges.entry(id).or_default() += count),
            Err((code, why)) => found.push(Blocker::new(code, workload(pod), why)),
        }
    }
    for (id, count) in charges {
        let refusal = budgets.refusal(&evicted, &[(id, count)].into(), spent);
        found.extend(refusal.map(|(code, why)| Blocker::new(code, format!("budget {}", budgets.get(id).key), why)));
    }
    found
}

pub(super) fn workload(pod: &Pod) -> String {
    format!("{} {}", pod.shape.owner.as_ref().map_or("pod", |owner| &owner.kind), pod.workload())
}

/// What takes the node out of scale-down altogether.
fn switches(context: &PlanningContext, existing: &ExistingNode, itself: &str) -> Vec<Blocker> {
    let options = &context.options.scale_down;
    let disabled = |blocker: &str, why: &str| Blocker::new(UnremovableReason::Disabled, blocker, why);
    let mut found = Vec::new();
    match &existing.membership {
        None => found.push(Blocker::new(UnremovableReason::NotManaged, itself, "it is in no node group")),
        Some(membership) => {
            let group = &context.groups[membership.group].spec;
            if let InstanceState::Protected(why) = &membership.state {
                found.push(disabled(itself, why));
            }
            found.extend(group.no_removal.iter().map(|why| disabled(&format!("group {}", group.name), why)));
        }
    }
    if !options.enabled {
        found.push(disabled("--scale-down-enabled", "--scale-down-enabled is false"));
    }
    if existing.node.scale_down_disabled {
        found.push(disabled(itself, OPTED_OUT));
    }
    if !existing.ready && existing.starting.is_none() && !options.unready_enabled {
        let flag = "--scale-down-unready-enabled";
        found.push(disabled(flag, &format!("it is not ready, and {flag} is false")));
    }
    found
}

/// Lifts each obstacle to the pod's eviction in turn, to see what stands behind it.
fn of_pod(pod: &Pod, budgets: &Budgets, rules: RuleContext) -> Vec<Blocker> {
    let Some(mut stay) = blocker(pod, budgets, rules) else { return Vec::new() };
    let (mut found, mut eased, mut options) = (Vec::<Blocker>::new(), pod.clone(), rules.options.clone());
    loop {
        let (code, why) = stay;
        let until = pod.created.filter(|_| code == UnremovableReason::SystemPod);
        let until = until.map(|created| after(created, options.scale_down.system_pod_timeout));
        found.push(Blocker { until, ..Blocker::new(code, workload(pod), format!("pod {} {why}", pod.key)) });
        let shape = Arc::make_mut(&mut eased.shape);
        match code {
            UnremovableReason::DynamicResources => shape.claims_devices = false,
            UnremovableReason::NotSafeToEvict => shape.eviction.safe_to_evict = None,
            UnremovableReason::NotReplicated => {
                options.scale_down.skip_custom_controllers = false;
                shape.owner.get_or_insert(Owner { kind: "ReplicaSet".into(), name: pod.key.name.clone() });
            }
            _ => return found,
        }
        match blocker(&eased, budgets, RuleContext { options: &options, ..rules }) {
            Some(next) if found.iter().all(|it| it.code != next.0) => stay = next,
            _ => return found,
        }
    }
}

//! Upstream's rules for which pods may be evicted. Disruption budgets are in [`super::budgets`].

use super::budgets::Budgets;
use super::parse_eviction_cost;
use super::surge::why_surge_is_unsafe;
use crate::gang::GangMembership;
use crate::groups::RuleContext;
use bellows_fit::why_device_claims_are_unknown;
use bellows_model::text::{duration, parse_duration};
use bellows_model::{
    AtomicSetId, Kind, ObjectKey, Owner, Pod, PodRole, SafeToEvict, Snapshot, Str, Timestamp, UnremovableReason, after,
    keys, younger_than,
};
use std::fmt;
use std::time::Duration;

/// The kinds of controller that upstream trusts to replace a pod. It goes by the name, whatever the API group.
const STANDARD_CONTROLLERS: [&str; 4] = ["ReplicaSet", "ReplicationController", "Job", "StatefulSet"];

/// Why a pod may not be evicted. `Display` gives what follows the pod's name in a message.
#[derive(Clone, Debug)]
pub(crate) enum DrainRule {
    /// Its resource claims cannot be simulated, for the reason given.
    ResourceClaims(String),
    NotSafeToEvict,
    /// `until` is set where the annotation gives a duration.
    DoNotDisrupt {
        until: Option<Timestamp>,
    },
    InvalidEvictionCost {
        value: Str,
    },
    /// It asks for a ready successor first, which cannot be had for the reason given.
    UnsafeSurge(String),
    OnlyOnCompletion,
    GangMember(AtomicSetId),
    /// It may be in a gang.
    UnknownPodGroup {
        id: AtomicSetId,
        is_kind_unavailable: bool,
    },
    NoController,
    ControllerGone(Owner),
    CustomController {
        kind: Str,
    },
    TooFewReplicas {
        replicas: u32,
        minimum: u32,
    },
    YoungSystemPod {
        timeout: Duration,
    },
    LocalStorage {
        volume: Str,
    },
}

impl DrainRule {
    pub fn code(&self) -> UnremovableReason {
        match self {
            Self::ResourceClaims(_) => UnremovableReason::DynamicResources,
            Self::NotSafeToEvict
            | Self::DoNotDisrupt { .. }
            | Self::InvalidEvictionCost { .. }
            | Self::UnsafeSurge(_)
            | Self::OnlyOnCompletion => UnremovableReason::NotSafeToEvict,
            Self::GangMember(_) | Self::UnknownPodGroup { .. } => UnremovableReason::Gang,
            Self::NoController
            | Self::ControllerGone(_)
            | Self::CustomController { .. }
            | Self::TooFewReplicas { .. } => UnremovableReason::NotReplicated,
            Self::YoungSystemPod { .. } => UnremovableReason::SystemPod,
            Self::LocalStorage { .. } => UnremovableReason::LocalStorage,
        }
    }
}

impl fmt::Display for DrainRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ResourceClaims(why) => f.write_str(why),
            Self::NotSafeToEvict => f.write_str("is marked safe-to-evict=false"),
            Self::DoNotDisrupt { .. } => write!(f, "has the annotation {}", keys::DO_NOT_DISRUPT),
            Self::InvalidEvictionCost { value } => {
                write!(f, "has {}={value:?}, which is not a price such as 0.25", keys::EVICTION_COST)
            }
            Self::UnsafeSurge(why) => write!(f, "has the annotation {}, but {why}", keys::SURGE),
            Self::OnlyOnCompletion => f.write_str("may go only once it completes"),
            Self::GangMember(id) => write!(f, "is in the gang {id}, which its eviction would stall or restart"),
            Self::UnknownPodGroup { id, is_kind_unavailable: true } => {
                write!(f, "is in {id}, which may be a gang; the server lacks that kind, or Bellows may not read it")
            }
            Self::UnknownPodGroup { id, .. } => {
                write!(f, "is in {id}, which may be a gang, and is missing or malformed")
            }
            Self::NoController => f.write_str("has no controller"),
            Self::ControllerGone(owner) => {
                write!(f, "belongs to {} {}, which no longer exists", owner.kind, owner.name)
            }
            Self::CustomController { kind } => write!(f, "is controlled by a {kind}, which may not replace it"),
            Self::TooFewReplicas { replicas, minimum } => {
                write!(f, "is one of {replicas} replicas, fewer than --min-replica-count={minimum}")
            }
            Self::YoungSystemPod { timeout } => {
                write!(f, "is a system pod with no disruption budget, and less than {} old", duration(*timeout))
            }
            Self::LocalStorage { volume } => write!(f, "keeps data on the node in its volume {volume}"),
        }
    }
}

/// Whether a drain has to evict the pod and wait for it to go.
pub(crate) fn must_evict(pod: &Pod, now: Timestamp) -> bool {
    pod.shape.role == PodRole::Workload && !pod.is_long_terminating(now)
}

/// Whether a controller will replace the pod, and the plan finds the replacement a node.
pub(super) fn will_be_replaced(pod: &Pod, rules: RuleContext) -> bool {
    let Some(owner) = &pod.shape.owner else { return false };
    !rules.options.is_expendable(pod) && find_controller(pod, owner, rules.snapshot) != Controller::Gone
}

/// Every rule that forbids evicting the pod.
pub(super) fn broken_rules(pod: &Pod, budgets: &Budgets, rules: RuleContext) -> Vec<DrainRule> {
    let mut broken = Vec::new();
    if pod.is_long_terminating(rules.now) {
        return broken;
    }
    let shape = &pod.shape;
    let options = &rules.options.scale_down;
    if shape.role == PodRole::Workload {
        broken.extend(why_device_claims_are_unknown(rules.snapshot, pod).map(DrainRule::ResourceClaims));
    }
    if shape.eviction.safe_to_evict == Some(SafeToEvict::No) {
        broken.push(DrainRule::NotSafeToEvict);
    }
    broken.extend(why_surge_is_unsafe(pod, budgets, rules).map(DrainRule::UnsafeSurge));
    if rules.options.replaces_nodes() {
        broken.extend(do_not_disrupt(pod, rules.now));
    }
    if rules.options.consolidation.enabled {
        // Its owner wanted it moved less readily, and how much less is unknown.
        let invalid_cost = shape.eviction.cost.clone().filter(|value| parse_eviction_cost(value).is_none());
        broken.extend(invalid_cost.map(|value| DrainRule::InvalidEvictionCost { value }));
    }
    if shape.role == PodRole::Mirror || rules.options.is_expendable(pod) {
        return broken;
    }
    broken.extend(gang_rule(pod, rules.snapshot));
    // As in upstream, this holds for DaemonSet pods and under safe-to-evict=true too.
    // A released pod has to go even if its ReplicaSet has been deleted since.
    if options.skip_custom_controllers && !pod.is_released() {
        broken.extend(controller_rule(pod, rules));
    }
    if shape.role == PodRole::Daemon || shape.eviction.safe_to_evict == Some(SafeToEvict::Yes) {
        return broken;
    }
    if shape.eviction.safe_to_evict == Some(SafeToEvict::OnCompletion) {
        broken.push(DrainRule::OnlyOnCompletion);
    }
    match &shape.owner {
        None => broken.push(DrainRule::NoController),
        Some(owner) if options.skip_custom_controllers && !STANDARD_CONTROLLERS.contains(&owner.kind_name()) => {
            broken.push(DrainRule::CustomController { kind: owner.kind.clone() });
        }
        Some(_) => {}
    }
    if options.skip_system_pods && pod.key.namespace == "kube-system" && budgets.covering(pod).next().is_none() {
        // As in upstream, such a pod may go once it is old enough, even if it has local storage.
        if younger_than(pod.created, options.system_pod_timeout, rules.now) {
            broken.push(DrainRule::YoungSystemPod { timeout: options.system_pod_timeout });
        }
    } else if options.skip_local_storage
        && let Some(volume) = &shape.eviction.local_storage
    {
        broken.push(DrainRule::LocalStorage { volume: volume.clone() });
    }
    broken
}

/// A member beyond the minimum is protected too, since most jobs restart or stall when they lose any.
fn gang_rule(pod: &Pod, snapshot: &Snapshot) -> Option<DrainRule> {
    let membership = GangMembership::of(pod, snapshot)?;
    // A gang has lost a member that is terminating, or whose node is down, already.
    let is_node_ready = snapshot.nodes.get(pod.node.as_ref()?).is_none_or(|node| node.ready);
    if pod.shape.role != PodRole::Workload || pod.deletion.is_some() || !is_node_ready {
        return None;
    }
    let id = pod.pod_group_id()?;
    match membership {
        GangMembership::Member(_) => Some(DrainRule::GangMember(id)),
        GangMembership::Unknown(_) if pod.shape.eviction.safe_to_evict == Some(SafeToEvict::Yes) => None,
        GangMembership::Unknown(kind) => {
            Some(DrainRule::UnknownPodGroup { id, is_kind_unavailable: snapshot.is_unavailable(kind) })
        }
    }
}

/// As in Karpenter, a value that is neither `true` nor a duration has no effect.
fn do_not_disrupt(pod: &Pod, now: Timestamp) -> Option<DrainRule> {
    let value = pod.shape.eviction.do_not_disrupt.as_deref()?;
    if value == "true" {
        return Some(DrainRule::DoNotDisrupt { until: None });
    }
    let protected_for = parse_duration(value).ok()?;
    let until = after(pod.started.as_deref().copied().or(pod.created)?, protected_for);
    (now < until).then_some(DrainRule::DoNotDisrupt { until: Some(until) })
}

/// The rule that the state of the pod's controller breaks, if any.
fn controller_rule(pod: &Pod, rules: RuleContext) -> Option<DrainRule> {
    let owner = pod.shape.owner.as_ref()?;
    let minimum = rules.options.scale_down.min_replica_count;
    match find_controller(pod, owner, rules.snapshot) {
        Controller::Gone => Some(DrainRule::ControllerGone(owner.clone())),
        Controller::Replicated { replicas } if replicas < minimum => {
            Some(DrainRule::TooFewReplicas { replicas, minimum })
        }
        Controller::Replicated { .. } | Controller::Exists => None,
    }
}

/// What a snapshot says of a pod's controller.
#[derive(PartialEq)]
enum Controller {
    Gone,
    Exists,
    /// A ReplicaSet or ReplicationController, the kinds that `--min-replica-count` applies to.
    Replicated {
        replicas: u32,
    },
}

/// A controller is taken to exist when the snapshot has no object of its kind, since a dump may leave kinds out.
/// That covers every third-party kind, which Bellows does not watch.
fn find_controller(pod: &Pod, owner: &Owner, snapshot: &Snapshot) -> Controller {
    let Some(kind) = Kind::named(&owner.kind) else { return Controller::Exists };
    let key = ObjectKey::new(pod.key.namespace.clone(), owner.name.clone());
    if kind == Kind::DaemonSet {
        let exists = snapshot.daemon_sets.is_empty() || snapshot.daemon_sets.contains_key(&key);
        return if exists { Controller::Exists } else { Controller::Gone };
    }
    let Some(of_kind) = snapshot.controllers.get(&kind).filter(|table| !table.is_empty()) else {
        return Controller::Exists;
    };
    let Some(controller) = of_kind.get(&key) else { return Controller::Gone };
    match (kind, controller.replicas) {
        (Kind::ReplicaSet | Kind::ReplicationController, Some(replicas)) => Controller::Replicated { replicas },
        _ => Controller::Exists,
    }
}

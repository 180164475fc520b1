//! Everything that can keep a node, as a value. Its message is built only when something prints it.

use super::budgets::Shortfall;
use super::drain_rules::DrainRule;
use super::recent_changes::RecentChange;
use super::utilization::Utilization;
use crate::limits::LimitViolation;
use bellows_fit::InFlightBinding;
use bellows_model::text::hourly;
use bellows_model::{
    DisruptionReason, LimitReached, ObjectKey, Pod, SimulatedOwner, Str, Timestamp, UnremovableReason, after, keys,
};
use std::fmt;
use std::sync::Arc;

/// One reason why a node stays. `Display` gives a clause in which "it" is the node.
#[derive(Clone, Debug)]
pub(crate) enum Cause {
    NotInGroup,
    InstanceDeleting,
    /// The cloud protects the instance, for the reason given.
    InstanceProtected(Str),
    ScaleDownDisabled,
    OptedOut,
    DoNotDisrupt,
    GroupBlocked {
        group: Str,
        why: Str,
    },
    UnreadyScaleDownDisabled,
    /// With what the node still lacks.
    Starting(String),
    Binding(InFlightBinding),
    /// A resource claim to its devices is reserved for something other than a pod.
    ReservedClaim(ObjectKey),
    LocalVolume {
        volume: Str,
        claim: ObjectKey,
        is_disposable: bool,
    },
    Utilization(Utilization),
    /// A volume is pinned to several nodes, and another of them is being removed.
    VolumeReplica {
        claim: ObjectKey,
        leaving: Str,
    },
    NoOtherReadyReplica {
        claim: ObjectKey,
    },
    MinSize {
        group: Str,
        min_size: u32,
    },
    ClusterMinimum(LimitViolation),
    /// So many nodes are unready that the fault may lie with the control plane or the network.
    TooManyUnready {
        unready: usize,
        managed: usize,
    },
    ImpairedZone(Str),
    DrainRule {
        pod: Arc<Pod>,
        rule: DrainRule,
    },
    /// The Eviction API refuses a pod that several budgets cover.
    TwoBudgets {
        pod: Arc<Pod>,
        first: Str,
        second: Str,
    },
    Budget(Shortfall),
    RecentChange(RecentChange),
    /// One of the node's own pods fits nowhere else. `detail` is appended to the message.
    NoPlaceToMove {
        pod: Arc<Pod>,
        detail: String,
    },
    /// A pending or moved pod that the plan puts on the node fits nowhere else.
    NeededAsTarget {
        pod: Arc<Pod>,
    },
    /// Its group goes whole or not at all. `staying` is a member that keeps it, unless one that is upcoming does.
    ZeroOrMax {
        group: Str,
        staying: Option<Str>,
    },
    /// Maintenance replaces one node at a time, which a group with `zeroOrMaxNodeScaling` does not allow.
    NotReplaceableAlone {
        group: Str,
    },
    /// Its pods fit elsewhere, and its whole price is less than their evictions cost.
    SavingTooSmall {
        price: f64,
        eviction_cost: f64,
        /// Clauses that say what has raised that cost, each after a semicolon.
        detail: String,
    },
    /// A budget or a backoff would hold its removal, so consolidation went on without it.
    Postponed,
    /// Its pods fit elsewhere, and consolidation's target does not have it.
    NotChosen,
    /// `step` counts the plan's `replace` from one.
    Replaced {
        step: usize,
        saves_per_hour: f64,
        reason: DisruptionReason,
    },
}

impl Cause {
    pub fn code(&self) -> UnremovableReason {
        match self {
            Self::NotInGroup | Self::InstanceDeleting => UnremovableReason::NotManaged,
            Self::InstanceProtected(_)
            | Self::ScaleDownDisabled
            | Self::OptedOut
            | Self::DoNotDisrupt
            | Self::GroupBlocked { .. }
            | Self::UnreadyScaleDownDisabled => UnremovableReason::Disabled,
            Self::Starting(_) => UnremovableReason::Starting,
            Self::Binding(_) => UnremovableReason::InFlightPod,
            Self::ReservedClaim(_) => UnremovableReason::DynamicResources,
            Self::LocalVolume { .. } | Self::VolumeReplica { .. } | Self::NoOtherReadyReplica { .. } => {
                UnremovableReason::LocalVolume
            }
            Self::Utilization(_) => UnremovableReason::Utilization,
            Self::MinSize { .. } => UnremovableReason::MinSize,
            Self::ClusterMinimum(_) | Self::TooManyUnready { .. } | Self::ImpairedZone(_) => {
                UnremovableReason::ClusterLimit
            }
            Self::DrainRule { rule, .. } => rule.code(),
            Self::TwoBudgets { .. } | Self::Budget(_) => UnremovableReason::DisruptionBudget,
            Self::NoPlaceToMove { .. } => UnremovableReason::NoPlaceToMove,
            Self::NeededAsTarget { .. } => UnremovableReason::NeededAsTarget,
            Self::ZeroOrMax { .. } | Self::NotReplaceableAlone { .. } => UnremovableReason::ZeroOrMax,
            Self::RecentChange(_) => UnremovableReason::RecentlyChanged,
            Self::Postponed => UnremovableReason::Postponed,
            Self::SavingTooSmall { .. } | Self::NotChosen => UnremovableReason::SavingTooSmall,
            Self::Replaced { .. } => UnremovableReason::Replaced,
        }
    }

    /// What an operator would change to let `node` go, such as `budget shop/db`.
    pub fn subject(&self, node: &str) -> String {
        match self {
            Self::NotInGroup
            | Self::InstanceDeleting
            | Self::InstanceProtected(_)
            | Self::OptedOut
            | Self::DoNotDisrupt
            | Self::Starting(_)
            | Self::Utilization(_)
            | Self::NotChosen
            | Self::Postponed
            | Self::Replaced { .. } => format!("node {node}"),
            Self::RecentChange(change) => change.subject(node),
            Self::SavingTooSmall { .. } => "--consolidate-eviction-cost".into(),
            Self::ScaleDownDisabled => "--scale-down-enabled".into(),
            Self::UnreadyScaleDownDisabled => "--scale-down-unready-enabled".into(),
            Self::GroupBlocked { group, .. }
            | Self::MinSize { group, .. }
            | Self::ZeroOrMax { group, .. }
            | Self::NotReplaceableAlone { group } => format!("group {group}"),
            Self::Binding(binding) => format!("pod {}", binding.pod),
            Self::ReservedClaim(claim) => format!("resource claim {claim}"),
            Self::LocalVolume { claim, .. }
            | Self::VolumeReplica { claim, .. }
            | Self::NoOtherReadyReplica { claim } => format!("claim {claim}"),
            Self::ClusterMinimum(_) | Self::TooManyUnready { .. } | Self::ImpairedZone(_) => "the cluster".into(),
            Self::Budget(shortfall) => format!("budget {}", shortfall.budget),
            Self::DrainRule { pod, .. }
            | Self::TwoBudgets { pod, .. }
            | Self::NoPlaceToMove { pod, .. }
            | Self::NeededAsTarget { pod } => {
                let kind = pod.shape.owner.as_ref().map_or("pod", |owner| &owner.kind);
                format!("{kind} {}", pod.workload())
            }
        }
    }

    /// The pod that its message names.
    pub fn pod(&self) -> Option<&ObjectKey> {
        match self {
            Self::DrainRule { pod, .. }
            | Self::TwoBudgets { pod, .. }
            | Self::NoPlaceToMove { pod, .. }
            | Self::NeededAsTarget { pod } => Some(&pod.key),
            Self::Binding(binding) => Some(&binding.pod),
            Self::Budget(shortfall) => Some(&shortfall.pod),
            Self::RecentChange(RecentChange::YoungPod { pod, .. }) => Some(pod),
            _ => None,
        }
    }

    /// The claim whose volume is on the node.
    pub fn claim(&self) -> Option<&ObjectKey> {
        match self {
            Self::LocalVolume { claim, .. }
            | Self::VolumeReplica { claim, .. }
            | Self::NoOtherReadyReplica { claim } => Some(claim),
            _ => None,
        }
    }

    /// When it stops applying by itself, if it does.
    pub fn until(&self) -> Option<Timestamp> {
        match self {
            Self::DrainRule { pod, rule: DrainRule::YoungSystemPod { timeout } } => Some(after(pod.created?, *timeout)),
            Self::DrainRule { rule: DrainRule::DoNotDisrupt { until }, .. } => *until,
            Self::RecentChange(change) => change.until(),
            _ => None,
        }
    }

    pub fn limit_reached(&self) -> Option<LimitReached> {
        match self {
            Self::ClusterMinimum(violation) => Some(violation.limit),
            _ => None,
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotInGroup => f.write_str("it is in no node group"),
            Self::InstanceDeleting => f.write_str("its instance is being deleted"),
            Self::InstanceProtected(why) | Self::GroupBlocked { why, .. } => f.write_str(why),
            Self::ScaleDownDisabled => f.write_str("--scale-down-enabled is false"),
            Self::OptedOut => f.write_str("it has the annotation cluster-autoscaler.kubernetes.io/scale-down-disabled"),
            Self::DoNotDisrupt => write!(f, "it has the annotation {}", keys::DO_NOT_DISRUPT),
            Self::UnreadyScaleDownDisabled => f.write_str("it is not ready, and --scale-down-unready-enabled is false"),
            Self::Starting(why) => f.write_str(why),
            Self::Binding(binding) => binding.fmt(f),
            Self::ReservedClaim(claim) => {
                write!(f, "resource claim {claim} has its devices, and is reserved for something other than a pod")
            }
            Self::LocalVolume { volume, claim, is_disposable } => {
                write!(f, "its local volume {volume} is bound to claim {claim}")?;
                if *is_disposable {
                    write!(f, "; {} needs --release-disposable-volumes to take effect", keys::DISPOSABLE_DATA)?;
                }
                Ok(())
            }
            Self::Utilization(utilization) => utilization.fmt(f),
            Self::VolumeReplica { claim, leaving } => {
                write!(
                    f,
                    "it holds a replica of the volume of claim {claim}, and so does node {leaving}, which goes first"
                )
            }
            Self::NoOtherReadyReplica { claim } => {
                write!(f, "it holds a replica of the volume of claim {claim}, and no other node with one is ready")
            }
            Self::MinSize { group, min_size } => write!(f, "group {group} is at its minimum size of {min_size}"),
            Self::ClusterMinimum(violation) => f.write_str(&violation.message),
            Self::TooManyUnready { unready, managed } => {
                write!(f, "{unready} of {managed} managed nodes are not ready, so none is removed")
            }
            Self::ImpairedZone(zone) => write!(f, "no ready node is removed while zone {zone} is impaired"),
            Self::DrainRule { pod, rule } => write!(f, "pod {} {rule}", pod.key),
            Self::TwoBudgets { pod, first, second } => {
                write!(f, "pod {} is under two budgets, {first} and {second}, so it cannot be evicted", pod.key)
            }
            Self::Budget(shortfall) => shortfall.fmt(f),
            Self::NoPlaceToMove { pod, detail } => match SimulatedOwner::of(&pod.key) {
                Some(owner) => write!(f, "the room that {owner} has there fits on no node that stays{detail}"),
                None => write!(f, "pod {} fits on no node that stays{detail}", pod.key),
            },
            Self::NeededAsTarget { pod } => match SimulatedOwner::of(&pod.key) {
                Some(owner) => write!(f, "{owner} needs its free capacity"),
                None => write!(f, "pod {} needs its free capacity", pod.key),
            },
            Self::ZeroOrMax { group, staying: Some(node) } => {
                write!(f, "group {group} shrinks only to zero, and its node {node} stays")
            }
            Self::ZeroOrMax { group, staying: None } => {
                write!(f, "group {group} shrinks only to zero, and some of its nodes have yet to register")
            }
            Self::NotReplaceableAlone { group } => {
                write!(f, "group {group} has zeroOrMaxNodeScaling, so its nodes are not replaced one by one")
            }
            Self::RecentChange(change) => change.fmt(f),
            Self::SavingTooSmall { price, eviction_cost, detail } => {
                write!(f, "it costs {}, and evicting its pods has to save {}{detail}", hourly(*price), hourly(*eviction_cost))
            }
            Self::Postponed => f.write_str(
                "a removal budget, its window or a backoff would hold its removal, so consolidation leaves it for later",
            ),
            Self::NotChosen => f.write_str(
                "the last search found no step with it that pays, if pods land where the scheduler puts them",
            ),
            Self::Replaced { step, reason: DisruptionReason::Preferred, .. } => {
                write!(f, "step {step} replaces it with nodes of a preferred group")
            }
            Self::Replaced { step, reason, .. } if reason.is_maintenance() => {
                write!(f, "step {step} replaces it, for the reason {reason:?}")
            }
            Self::Replaced { step, saves_per_hour, .. } => {
                write!(f, "step {step} replaces it, and saves {}", hourly(*saves_per_hour))
            }
        }
    }
}

//! The input of a scale-up: sets of pods that need nodes.

use super::Nomination;
use bellows_fit::{NodeId, PodId};
use bellows_model::{Str, UnschedulableReason};

#[derive(Debug, Default)]
pub(crate) struct Demand<'a> {
    /// Where all-or-nothing sets compete for capacity, the earlier one wins.
    pub pod_sets: Vec<PodSet>,
    /// Where an earlier plan put some of these pods.
    pub nominations: &'a [Nomination],
    /// Existing nodes that none of the pods may use, whatever they tolerate.
    pub excluded_nodes: &'a [NodeId],
    /// Whether groups that end up below their minimum size get empty nodes to reach it.
    pub enforce_min_size: bool,
}

#[derive(Debug)]
pub(crate) struct PodSet {
    /// Prepared in the simulation and not placed. No pod is in two sets.
    pub pods: Vec<DemandPod>,
    pub source: PodSource,
    /// If one of its pods gets no node, none of them does, and no node is planned for them.
    pub all_or_nothing: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct DemandPod {
    pub id: PodId,
    pub eligibility: ScaleUpEligibility,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum PodSource {
    /// The pods exist and are not running, so they lose nothing by waiting for any node that is to come.
    Pending,
    /// The pods replace running pods that would be evicted. They may use only ready nodes and nodes that are planned
    /// for this same demand, so that the caller knows exactly which nodes to wait for before it evicts.
    Displaced,
}

/// What a scale-up may do for a pod.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ScaleUpEligibility {
    /// It may use any node, and gets a new one if it needs one.
    Eligible,
    /// It may use existing and upcoming nodes, but triggers no scale-up, for the reason given.
    ExistingCapacityOnly { code: UnschedulableReason, message: String },
    /// The scheduler keeps rejecting it for the nodes that have started, so it may use only the others.
    NewNodeOnly,
    /// Its `Immediate` claims cannot be provisioned until some node runs these CSI drivers. One such node is planned,
    /// however many pods wait for it.
    FirstCsiNode { drivers: Vec<Str> },
}

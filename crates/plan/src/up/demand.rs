//! The input of a scale-up: sets of pods that need nodes.

use super::Nomination;
use bellows_fit::{NodeId, PodId};
use bellows_model::{AtomicSetId, Str, UnschedulableReason};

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

impl Demand<'_> {
    /// Each set, followed by its extra pods as a set of their own.
    pub(super) fn parts(&self) -> Vec<PodSet> {
        self.pod_sets.iter().flat_map(|set| [set.with_pods(set.pods.clone()), set.extras()]).collect()
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct PodSet {
    /// Prepared in the simulation and not placed. No pod is in two sets.
    pub pods: Vec<DemandPod>,
    pub source: PodSource,
    /// If one of its pods gets no node, none of them does, and no node is planned for them.
    /// The fields below are for such a set only.
    pub all_or_nothing: bool,
    /// With an id, its new nodes are also launched together, and are given back if the cloud gives only some.
    pub id: Option<AtomicSetId>,
    /// Ordinary pods, except that they get no node unless `pods` do.
    pub extra_pods: Vec<DemandPod>,
    /// All its pods need nodes with one value of this label. Copies with other ids are then placed in their stead.
    pub topology_key: Option<Str>,
}

impl PodSet {
    pub fn all_pods(&self) -> impl Iterator<Item = &DemandPod> {
        self.pods.iter().chain(&self.extra_pods)
    }

    /// The same set with other pods, and no extra ones.
    pub(super) fn with_pods(&self, pods: Vec<DemandPod>) -> Self {
        Self { pods, extra_pods: Vec::new(), id: self.id.clone(), topology_key: self.topology_key.clone(), ..*self }
    }

    pub(super) fn extras(&self) -> Self {
        Self { all_or_nothing: false, id: None, ..self.with_pods(self.extra_pods.clone()) }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct DemandPod {
    pub id: PodId,
    pub eligibility: ScaleUpEligibility,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum PodSource {
    /// The pods exist and are not running, so they lose nothing by waiting for any node that is to come.
    #[default]
    Pending,
    /// The pods replace running pods that would be evicted. They may use only ready nodes and nodes that are planned
    /// for this same demand, so that the caller knows exactly which nodes to wait for before it evicts.
    /// A check of capacity has the same rule, and plans no node.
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

//! How consolidation changes where a simulated drain puts its pods.

use bellows_fit::NodeId;
use bellows_model::{ObjectKey, Pod};
use rustc_hash::{FxHashMap, FxHashSet};

/// In comparing the sizes of pods, this much memory counts as one core. It is the ratio of general-purpose machines.
const BYTES_PER_CORE: i64 = 4 << 30;

/// The capacity that a pod takes, in millicores.
pub(crate) fn load_of(pod: &Pod) -> i64 {
    let requests = &pod.shape.requests;
    requests.cpu.saturating_add(requests.memory / (BYTES_PER_CORE / 1000))
}

/// Under `--consolidate` a drain evicts the highest first: the largest pods, and among those the ones with fewer nodes to
/// choose from. The workload settles the rest, so that the drain has the order of its simulation.
pub(crate) fn eviction_rank(pod: &Pod) -> (i64, bool, ObjectKey) {
    let shape = &pod.shape;
    let is_constrained = !(shape.spread.is_empty()
        && shape.affinity.is_empty()
        && shape.anti_affinity.is_empty()
        && pod.claims.is_empty());
    (load_of(pod), is_constrained, pod.workload())
}

/// By default each pod takes the first node that it fits.
#[derive(Clone, Debug, Default)]
pub(crate) struct Steering {
    /// Nodes that are to be drained later. A pod that moved there would be evicted twice.
    pub(super) leaving: FxHashSet<NodeId>,
    /// By pod: the node to try first.
    pub(super) preferred: FxHashMap<ObjectKey, NodeId>,
    /// Each pod takes the node that kube-scheduler would score highest.
    pub(super) is_by_score: bool,
    /// Each number stands for one outcome of the scheduler's random choices.
    pub(super) draw: u8,
}

impl Steering {
    pub fn by_score(leaving: FxHashSet<NodeId>) -> Self {
        Self { leaving, is_by_score: true, ..Self::default() }
    }

    pub fn as_packed(leaving: FxHashSet<NodeId>, preferred: FxHashMap<ObjectKey, NodeId>) -> Self {
        Self { leaving, preferred, ..Self::default() }
    }
}

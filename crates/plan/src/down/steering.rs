//! How consolidation changes where a simulated drain puts its pods.

use bellows_fit::NodeId;
use bellows_model::{ObjectKey, Pod};
use rustc_hash::{FxHashMap, FxHashSet};

/// In comparing the sizes of pods, this much memory counts as one core. It is the ratio of general-purpose machines.
const BYTES_PER_CORE: i64 = 4 << 30;

/// The capacity that a pod takes, in millicores. Under `--consolidate` a drain evicts the largest pods first.
pub(crate) fn load_of(pod: &Pod) -> i64 {
    let requests = &pod.shape.requests;
    requests.cpu.saturating_add(requests.memory / (BYTES_PER_CORE / 1000))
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
}

impl Steering {
    pub fn by_score(leaving: FxHashSet<NodeId>) -> Self {
        Self { leaving, preferred: FxHashMap::default(), is_by_score: true }
    }

    pub fn as_packed(leaving: FxHashSet<NodeId>, preferred: FxHashMap<ObjectKey, NodeId>) -> Self {
        Self { leaving, preferred, is_by_score: false }
    }
}

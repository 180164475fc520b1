//! Splits a large cluster into cells that are searched one by one, so that the work grows no faster than the cluster.

use crate::context::PlanningContext;
use bellows_fit::NodeId;
use bellows_model::{PodRole, Str, keys};
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;

/// A cell of this size has enough kinds of free capacity that a larger one finds next to nothing more.
const MAX_CELL_NODES: usize = 250;

/// The nodes that can take pods, in cells of about equal size. Nodes whose pods can share machines tend to share a cell.
pub(super) fn cells(context: &PlanningContext) -> Vec<Vec<NodeId>> {
    let usable =
        context.existing_nodes.iter().filter(|existing| existing.can_take_moved_pods() && !existing.is_avoided);
    let mut nodes: Vec<NodeId> = usable.map(|existing| existing.id).collect();
    if nodes.len() > MAX_CELL_NODES {
        nodes.sort_by_cached_key(|&node| CellOrder::of(context, node));
    }
    let cell_size = nodes.len().div_ceil(nodes.len().div_ceil(MAX_CELL_NODES).max(1)).max(1);
    nodes.chunks(cell_size).map(<[NodeId]>::to_vec).collect()
}

/// A sort key. Fields are compared from the top.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct CellOrder {
    taints: u64,
    architecture: Option<Str>,
    /// The highest hash among its pods' node selectors, and zero if they have none.
    selectors: u64,
    zone: Option<Str>,
    /// Mixes the machine types, whose nodes' names often sort together.
    name: u64,
}

impl CellOrder {
    fn of(context: &PlanningContext, id: NodeId) -> Self {
        let node = &context.existing_nodes[id.index()].node;
        let taints: Vec<_> = node.taints.iter().filter(|taint| taint.key != keys::CANDIDATE_TAINT).collect();
        let workloads = context.snapshot.pods_on(&node.name).iter().filter(|pod| pod.shape.role == PodRole::Workload);
        let selectors = workloads.map(|pod| &pod.shape.node_rules.selector).filter(|selector| !selector.0.is_empty());
        Self {
            taints: FxBuildHasher.hash_one(taints),
            architecture: node.labels.get(keys::ARCH).cloned(),
            selectors: selectors.map(|selector| FxBuildHasher.hash_one(selector)).max().unwrap_or(0),
            zone: node.zone().cloned(),
            name: FxBuildHasher.hash_one(&node.name),
        }
    }
}

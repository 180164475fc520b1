//! Which drains can run at the same time.

use super::removal_simulator::RemovedNode;
use crate::context::PlanningContext;
use bellows_fit::NodeId;
use bellows_model::{Owner, Str};
use petgraph::graph::{NodeIndex, UnGraph};
use rustc_hash::{FxHashMap, FxHashSet};

/// Something that only one drain at a time should use. The scheduler does not follow a plan, so where the order in
/// which pods arrive decides whether they fit, drains take turns.
///
/// A disruption budget is not one: drains that share a budget run together, and take turns pod by pod.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum SharedResource {
    /// A workload with affinity or spread, where the place of one pod depends on the others'.
    Workload { namespace: Str, owner: Option<Owner> },
    /// A target node's attachment slots, local disks and host ports.
    Target(NodeId),
}

/// A bipartite graph that links each node to be drained to the shared resources that its pods' moves use.
#[derive(Clone, Debug, Default)]
pub struct DrainGraph {
    graph: UnGraph<(), ()>,
    /// Each drain's vertex, by the name of its node.
    drains: FxHashMap<Str, NodeIndex>,
}

impl DrainGraph {
    pub(super) fn new(context: &PlanningContext, removed: &[RemovedNode]) -> Self {
        let mut graph = UnGraph::default();
        let mut drains = FxHashMap::default();
        let mut resources = FxHashMap::default();
        for removed in removed {
            let drain = graph.add_node(());
            drains.insert(context.existing_nodes[removed.candidate.node.index()].node.name.clone(), drain);
            for resource in shared_resources(context, removed) {
                let vertex = *resources.entry(resource).or_insert_with(|| graph.add_node(()));
                graph.add_edge(drain, vertex, ());
            }
        }
        Self { graph, drains }
    }

    /// Whether one of two nodes has to wait for the other's drain to end. False unless the plan removes both.
    pub fn conflict(&self, first: &str, second: &str) -> bool {
        let (Some(&first), Some(&second)) = (self.drains.get(first), self.drains.get(second)) else { return false };
        self.graph.neighbors(first).any(|resource| self.graph.contains_edge(second, resource))
    }
}

fn shared_resources(context: &PlanningContext, removed: &RemovedNode) -> FxHashSet<SharedResource> {
    let mut resources = FxHashSet::default();
    for &id in &removed.replacements {
        let pod = context.sim.pod(id);
        if pod.shape.has_topology_rules() {
            resources.insert(SharedResource::Workload {
                namespace: pod.key.namespace.clone(),
                owner: pod.shape.owner.clone(),
            });
        }
        if (pod.has_claims() || !pod.shape.host_ports.is_empty())
            && let Some(target) = context.sim.node_of(id)
        {
            resources.insert(SharedResource::Target(target));
        }
    }
    resources
}

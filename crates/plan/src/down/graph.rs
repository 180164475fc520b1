//! Which drains can run together.

use super::budgets::BudgetId;
use super::candidates::Candidate;
use crate::context::PlanningContext;
use bellows_fit::{NodeId, PodId};
use bellows_model::{Owner, Str};
use petgraph::graph::{NodeIndex, UnGraph};
use rustc_hash::{FxHashMap, FxHashSet};

/// Something that only one drain at a time should draw on. The scheduler does not follow a plan,
/// so where the order of arrivals matters, drains take turns.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Contested {
    Budget(BudgetId),
    /// Pods whose places depend on each other's.
    Workload(Str, Option<Owner>),
    /// A node's attachment slots, local disks and host ports.
    Target(NodeId),
}

/// Nodes to be drained, each linked to what its pods' moves draw on.
#[derive(Clone, Debug, Default)]
pub struct DrainGraph {
    graph: UnGraph<(), ()>,
    drains: FxHashMap<Str, NodeIndex>,
}

impl DrainGraph {
    pub(super) fn new<'a>(
        context: &PlanningContext,
        removed: impl Iterator<Item = (&'a Candidate, &'a [PodId])>,
    ) -> Self {
        let mut this = Self::default();
        let mut vertices = FxHashMap::default();
        for (candidate, successors) in removed {
            let drain = this.graph.add_node(());
            this.drains.insert(context.existing_nodes[candidate.node.index()].node.name.clone(), drain);
            let mut needs: FxHashSet<_> =
                candidate.charges.iter().flatten().map(|(id, _)| Contested::Budget(*id)).collect();
            for &id in successors {
                let pod = context.sim.pod(id);
                if pod.shape.has_topology_rules() {
                    needs.insert(Contested::Workload(pod.key.namespace.clone(), pod.shape.owner.clone()));
                }
                if pod.has_claims() || !pod.shape.host_ports.is_empty() {
                    needs.extend(context.sim.node_of(id).map(Contested::Target));
                }
            }
            for need in needs {
                let vertex = *vertices.entry(need).or_insert_with(|| this.graph.add_node(()));
                this.graph.add_edge(drain, vertex, ());
            }
        }
        this
    }

    /// Whether one of two nodes has to wait for the other's drain to end.
    pub fn conflict(&self, first: &str, second: &str) -> bool {
        let (Some(&first), Some(&second)) = (self.drains.get(first), self.drains.get(second)) else { return false };
        self.graph.neighbors(first).any(|contested| self.graph.contains_edge(second, contested))
    }
}

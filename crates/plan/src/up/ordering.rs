//! The order in which pod equivalence groups are placed.

use super::demand::ScaleUpEligibility;
use super::equivalence::PodEquivalenceGroup;
use super::fractions::{dominant_share, sort_key};
use crate::context::PlanningContext;
use bellows_model::Resources;
use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::unionfind::UnionFind;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// Lower goes first, and earlier fields count for more.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PlacementRank {
    has_limited_eligibility: bool,
    priority: Reverse<i32>,
    /// Pods that share a resource claim need room on one node for them all.
    shares_device_claim: Reverse<bool>,
    /// Pods with few options go first, and pods that fit anywhere then fill their nodes.
    fitting_templates: usize,
    /// Large pods go first, as in first-fit decreasing.
    size: Reverse<i64>,
}

/// Keeps groups that are linked by required affinity together, each after those that it must be near.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct AffinityRank {
    /// The position of the first group that is linked to this one, directly or not.
    first_linked: usize,
    topological_position: usize,
}

pub(super) fn sort_for_placement(
    context: &PlanningContext,
    mut pod_groups: Vec<PodEquivalenceGroup>,
) -> Vec<PodEquivalenceGroup> {
    let mut largest_node = Resources::default();
    for template in &context.template_nodes {
        if !context.groups[template.group].has_unknown_capacity() {
            largest_node.raise_to(&template.free_with_devices);
        }
    }
    pod_groups.sort_by_cached_key(|pod_group| PlacementRank {
        has_limited_eligibility: pod_group.eligibility != ScaleUpEligibility::Eligible,
        priority: Reverse(pod_group.shape.priority),
        shares_device_claim: Reverse(pod_group.shares_device_claim),
        fitting_templates: pod_group.fitting_templates().count(),
        size: Reverse(sort_key(dominant_share(&pod_group.size, &largest_node))),
    });
    if pod_groups.iter().all(|pod_group| pod_group.shape.affinity.is_empty()) {
        return pod_groups;
    }
    let mut ranked: Vec<_> = affinity_ranks(context, &pod_groups).into_iter().zip(pod_groups).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, pod_group)| pod_group).collect()
}

/// One for each group.
fn affinity_ranks(context: &PlanningContext, pod_groups: &[PodEquivalenceGroup]) -> Vec<AffinityRank> {
    let graph = affinity_graph(context, pod_groups);

    // Strongly connected components come out after those that they point to.
    let mut topological_positions = vec![0; graph.node_count()];
    for (position, component) in kosaraju_scc(&graph).iter().enumerate() {
        for vertex in component {
            topological_positions[vertex.index()] = position;
        }
    }
    let mut linked = UnionFind::new(graph.node_count());
    for edge in graph.raw_edges() {
        linked.union(edge.source().index(), edge.target().index());
    }
    let mut first_by_root = FxHashMap::default();
    let rank_of = |position: usize| AffinityRank {
        first_linked: *first_by_root.entry(linked.find(position)).or_insert(position),
        topological_position: topological_positions[position],
    };
    (0..pod_groups.len()).map(rank_of).collect()
}

/// A path leads from each group to those that it must be near. The first vertices are the groups, in order.
///
/// Each affinity term has a vertex too, between the groups that require it and those that match it. Direct edges would
/// number the product of the two.
fn affinity_graph(context: &PlanningContext, pod_groups: &[PodEquivalenceGroup]) -> DiGraph<(), ()> {
    let mut graph = DiGraph::new();
    let vertices: Vec<NodeIndex> = pod_groups.iter().map(|_| graph.add_node(())).collect();
    let mut term_vertices = FxHashMap::default();
    for (pod_group, &vertex) in pod_groups.iter().zip(&vertices) {
        let (required_terms, _) = context.sim.affinity_dependencies(pod_group.pods[0]);
        for term in required_terms {
            let term_vertex = *term_vertices.entry(term).or_insert_with(|| graph.add_node(()));
            graph.add_edge(vertex, term_vertex, ());
        }
    }
    for (pod_group, &vertex) in pod_groups.iter().zip(&vertices) {
        let (_, matched_terms) = context.sim.affinity_dependencies(pod_group.pods[0]);
        for &term_vertex in matched_terms.iter().filter_map(|term| term_vertices.get(term)) {
            graph.add_edge(term_vertex, vertex, ());
        }
    }
    graph
}

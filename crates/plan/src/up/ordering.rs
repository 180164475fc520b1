//! The order in which classes get their turn.

use super::demand::Entitlement;
use super::market::{Buyer, share};
use crate::context::PlanningContext;
use bellows_model::Resources;
use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::unionfind::UnionFind;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// Highest priority first, then those with the least choice, then the largest. Classes that are
/// linked by required affinity stay together, each after those that it must be near.
pub(super) fn placement_order(context: &PlanningContext, mut buyers: Vec<Buyer>) -> Vec<Buyer> {
    let mut largest = Resources::default();
    context
        .template_nodes
        .iter()
        .filter(|it| !context.groups[it.group].has_unknown_capacity())
        .for_each(|template_node| largest.raise_to(&template_node.free));
    buyers.sort_by_cached_key(|buyer| {
        let class = &buyer.class;
        let size = (share(&class.shape.requests, &largest) * 1e9) as u64;
        let choice = buyer.suits.iter().filter(|suits| **suits).count();
        (class.entitlement != Entitlement::Full, Reverse(class.shape.priority), choice, Reverse(size))
    });
    if buyers.iter().all(|buyer| buyer.class.shape.affinity.is_empty()) {
        return buyers;
    }

    // Classes are the first vertices. One more for each affinity rule keeps the edges few.
    let mut graph = DiGraph::<(), ()>::new();
    let classes: Vec<NodeIndex> = buyers.iter().map(|_| graph.add_node(())).collect();
    let mut rules = FxHashMap::default();
    for (buyer, &class) in buyers.iter().zip(&classes) {
        for wanted in context.sim.affinity_dependencies(buyer.class.pods[0]).0 {
            let rule = *rules.entry(wanted).or_insert_with(|| graph.add_node(()));
            graph.add_edge(class, rule, ());
        }
    }
    for (buyer, &class) in buyers.iter().zip(&classes) {
        for &rule in
            context.sim.affinity_dependencies(buyer.class.pods[0]).1.iter().filter_map(|offered| rules.get(offered))
        {
            graph.add_edge(rule, class, ());
        }
    }

    // Components come out with the ones that they point to first.
    let mut depth = vec![0; graph.node_count()];
    for (position, component) in kosaraju_scc(&graph).iter().enumerate() {
        component.iter().for_each(|vertex| depth[vertex.index()] = position);
    }
    let mut families = UnionFind::new(graph.node_count());
    for edge in graph.raw_edges() {
        families.union(edge.source().index(), edge.target().index());
    }
    let mut first_of_family = FxHashMap::default();
    let mut ranked: Vec<_> = buyers
        .into_iter()
        .enumerate()
        .map(|(index, buyer)| ((*first_of_family.entry(families.find(index)).or_insert(index), depth[index]), buyer))
        .collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, buyer)| buyer).collect()
}

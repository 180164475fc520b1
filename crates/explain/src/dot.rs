//! The move graph in Graphviz's language: an arrow from each node that goes to each node that takes its pods.

use bellows_model::text::{printable, some_of};
use bellows_model::{ObjectKey, Plan};
use petgraph::graph::{DiGraph, NodeIndex};
use std::collections::BTreeMap;
use std::io::{self, Write};

pub fn write(plan: &Plan, out: &mut impl Write) -> io::Result<()> {
    let mut graph: DiGraph<&str, Vec<&ObjectKey>> = DiGraph::new();
    let mut vertices: BTreeMap<&str, NodeIndex> =
        plan.scale_down.iter().map(|it| (&*it.node, graph.add_node(&it.node))).collect();
    for (from, planned) in plan.scale_down.iter().flat_map(|it| it.moves.iter().map(|planned| (&*it.node, planned))) {
        let to = *vertices.entry(&planned.to).or_insert_with(|| graph.add_node(&planned.to));
        let edge =
            graph.find_edge(vertices[from], to).unwrap_or_else(|| graph.add_edge(vertices[from], to, Vec::new()));
        graph[edge].push(&planned.pod);
    }
    writeln!(
        out,
        "digraph moves {{\n  rankdir=LR\n  node [shape=box, style=rounded, fontname=sans]\n  edge [fontname=sans, fontsize=10]"
    )?;
    for node in graph.node_indices() {
        let style =
            if node.index() < plan.scale_down.len() { ", style=\"rounded,dashed\", color=\"#c2410c\"" } else { "" };
        writeln!(out, "  n{} [label=\"{}\"{style}]", node.index(), escaped(graph[node]))?;
    }
    for edge in graph.raw_edges() {
        writeln!(
            out,
            "  n{} -> n{} [label=\"{}\"]",
            edge.source().index(),
            edge.target().index(),
            escaped(&some_of(&edge.weight, 2))
        )?;
    }
    writeln!(out, "}}")
}

/// Graphviz reads backslash sequences and HTML entities even in a quoted label.
fn escaped(text: &str) -> String {
    printable(text).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}

//! Writes the plan's pod moves in Graphviz's language: an arrow from each removed node to each node that takes its pods.

use bellows_model::text::{printable, some_of};
use bellows_model::{ObjectKey, Plan};
use petgraph::graph::{DiGraph, NodeIndex};
use std::collections::BTreeMap;
use std::io::{self, Write};

/// An arrow names this many pods and counts the rest, so that its label stays short.
const PODS_PER_LABEL: usize = 2;

struct Vertex<'a> {
    node: &'a str,
    is_removed: bool,
}

fn move_graph(plan: &Plan) -> DiGraph<Vertex<'_>, Vec<&ObjectKey>> {
    let mut graph = DiGraph::new();
    let mut vertices: BTreeMap<&str, NodeIndex> = BTreeMap::new();
    for removal in &plan.scale_down {
        vertices.insert(&removal.node, graph.add_node(Vertex { node: &removal.node, is_removed: true }));
    }
    for removal in &plan.scale_down {
        let from = vertices[removal.node.as_str()];
        for pod_move in &removal.moves {
            let target = Vertex { node: &pod_move.to, is_removed: false };
            let to = *vertices.entry(&pod_move.to).or_insert_with(|| graph.add_node(target));
            let edge = graph.find_edge(from, to).unwrap_or_else(|| graph.add_edge(from, to, Vec::new()));
            graph[edge].push(&pod_move.pod);
        }
    }
    graph
}

pub fn write(plan: &Plan, out: &mut impl Write) -> io::Result<()> {
    let graph = move_graph(plan);
    writeln!(out, "digraph moves {{")?;
    writeln!(out, "  rankdir=LR")?;
    writeln!(out, "  node [shape=box, style=rounded, fontname=sans]")?;
    writeln!(out, "  edge [fontname=sans, fontsize=10]")?;
    for index in graph.node_indices() {
        let vertex = &graph[index];
        let style = if vertex.is_removed { ", style=\"rounded,dashed\", color=\"#c2410c\"" } else { "" };
        writeln!(out, "  n{} [label=\"{}\"{style}]", index.index(), escape(vertex.node))?;
    }
    for edge in graph.raw_edges() {
        let label = escape(&some_of(&edge.weight, PODS_PER_LABEL));
        writeln!(out, "  n{} -> n{} [label=\"{label}\"]", edge.source().index(), edge.target().index())?;
    }
    writeln!(out, "}}")
}

/// Graphviz reads backslash sequences and HTML entities even in a quoted label.
fn escape(text: &str) -> String {
    printable(text).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}

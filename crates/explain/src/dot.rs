//! Writes the plan's pod moves in Graphviz's language: an arrow from each removed node to each node that takes its pods.

use bellows_model::text::{printable, some_of};
use bellows_model::{Move, ObjectKey, Plan};
use petgraph::graph::{DiGraph, NodeIndex};
use std::collections::BTreeMap;
use std::io::{self, Write};

/// An arrow names this many pods and counts the rest, so that its label stays short.
const PODS_PER_LABEL: usize = 2;
const NODES_PER_LABEL: usize = 3;

struct Vertex {
    node: String,
    is_removed: bool,
}

/// Each removed node with its moves. A step of `replace` does not say which of its nodes a pod leaves, so its nodes are
/// drawn as one.
fn sources(plan: &Plan) -> impl Iterator<Item = (String, &[Move])> {
    let removed = plan.scale_down.iter().map(|entry| (entry.node.to_string(), entry.moves.as_slice()));
    removed.chain(plan.replace.iter().map(|entry| (some_of(&entry.remove, NODES_PER_LABEL), entry.moves.as_slice())))
}

fn move_graph(plan: &Plan) -> DiGraph<Vertex, Vec<&ObjectKey>> {
    let mut graph = DiGraph::new();
    let mut vertices: BTreeMap<&str, NodeIndex> = BTreeMap::new();
    let removed: Vec<(NodeIndex, &[Move])> =
        sources(plan).map(|(node, moves)| (graph.add_node(Vertex { node, is_removed: true }), moves)).collect();
    for (from, moves) in removed {
        for pod_move in moves {
            let target = Vertex { node: pod_move.to.to_string(), is_removed: false };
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
        writeln!(out, "  n{} [label=\"{}\"{style}]", index.index(), escape(&vertex.node))?;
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

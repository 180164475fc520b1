//! What is asked about, named as kubectl names things.

use crate::{ExplainInput, NodeExplanation, PodExplanation};
use bellows_model::text::printable;
use bellows_model::{ObjectKey, Str};
use serde::Serialize;
use std::time::Duration;

const FORMS: &str = "expected pod/NAME, pod/NAMESPACE/NAME or node/NAME";

#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    Pod(ObjectKey),
    Node(Str),
}

#[derive(Debug, Serialize)]
#[serde(tag = "kind")]
pub enum Explanation {
    PodExplanation(PodExplanation),
    NodeExplanation(NodeExplanation),
}

impl Subject {
    /// Takes `pod/NAME` and `pod NAME` alike. `namespace` is for a pod that is named without one.
    pub fn parse(words: &[String], namespace: &str) -> Result<Self, &'static str> {
        let path = words.join("/");
        let parts: Vec<&str> = path.split('/').collect();
        match (parts[0].to_lowercase().as_str(), &parts[1..]) {
            _ if parts.contains(&"") => Err(FORMS),
            ("pod" | "pods" | "po", [name]) => Ok(Self::Pod(ObjectKey::new(namespace, *name))),
            ("pod" | "pods" | "po", [namespace, name]) => Ok(Self::Pod(ObjectKey::new(*namespace, *name))),
            ("node" | "nodes" | "no", [name]) => Ok(Self::Node((*name).into())),
            _ => Err(FORMS),
        }
    }
}

/// `waits` are how long a ready node and an unready one must be unneeded, where their group does not say.
pub fn explain(situation: &ExplainInput, subject: &Subject, waits: [Duration; 2]) -> Result<Explanation, String> {
    let snapshot = &situation.world.snapshot;
    match subject {
        Subject::Pod(key) => {
            let Some(pod) = snapshot.pods().find(|pod| pod.key == *key) else {
                // The right name in the wrong namespace is the likeliest slip.
                let others =
                    snapshot.pods().map(|pod| (&pod.key.name, pod.key.namespace != key.namespace, pod.key.to_string()));
                return Err(format!("there is no unfinished pod {key}{}", suggestion("pod", &key.name, others)));
            };
            Ok(Explanation::PodExplanation(PodExplanation::new(situation, pod)))
        }
        Subject::Node(name) => {
            NodeExplanation::new(situation, name, waits).map(Explanation::NodeExplanation).ok_or_else(|| {
                let others = snapshot.nodes.keys().map(|name| (name, false, name.to_string()));
                format!("there is no node {name}{}", suggestion("node", name, others))
            })
        }
    }
}

/// Each candidate is a name, whether it is in another namespace, and its full name.
pub(crate) fn suggestion<'a>(
    kind: &str,
    typed: &str,
    candidates: impl Iterator<Item = (&'a Str, bool, String)>,
) -> String {
    let tolerance = typed.len().div_ceil(3).min(6);
    let distance = |name: &str| match name.starts_with(typed) {
        true => usize::from(name != typed),
        false if name.len().abs_diff(typed.len()) > tolerance => usize::MAX,
        false => strsim::osa_distance(typed, name),
    };
    let nearest = candidates.map(|(name, is_elsewhere, full)| (distance(name), is_elsewhere, full)).min();
    nearest.filter(|it| it.0 <= tolerance).map(|it| format!("; did you mean {kind}/{}?", it.2)).unwrap_or_default()
}

impl Explanation {
    /// For a terminal.
    pub fn text(&self) -> String {
        let lines = match self {
            Self::PodExplanation(pod) => pod.lines(),
            Self::NodeExplanation(node) => node.lines(),
        };
        lines.iter().map(|line| printable(line) + "\n").collect()
    }
}

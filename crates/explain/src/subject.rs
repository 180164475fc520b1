//! The pod or node that `bellows explain` is asked about, and the answer.

use crate::{ExplainInput, NodeExplanation, PodExplanation, UnneededTimes, spelling};
use bellows_model::text::printable;
use bellows_model::{ObjectKey, Str};
use serde::Serialize;

const EXPECTED_FORMS: &str = "expected pod/NAME, pod/NAMESPACE/NAME or node/NAME";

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
    /// Takes both `pod/NAME` and `pod NAME`, as kubectl does. `namespace` is for a pod that is named without one.
    pub fn parse(args: &[String], namespace: &str) -> Result<Self, &'static str> {
        let path = args.join("/");
        let parts: Vec<&str> = path.split('/').collect();
        if parts.contains(&"") {
            return Err(EXPECTED_FORMS);
        }
        match (parts[0].to_lowercase().as_str(), &parts[1..]) {
            ("pod" | "pods" | "po", [name]) => Ok(Self::Pod(ObjectKey::new(namespace, *name))),
            ("pod" | "pods" | "po", [namespace, name]) => Ok(Self::Pod(ObjectKey::new(*namespace, *name))),
            ("node" | "nodes" | "no", [name]) => Ok(Self::Node((*name).into())),
            _ => Err(EXPECTED_FORMS),
        }
    }
}

impl Explanation {
    /// Fails, with a message for the user, if there is no such pod or node.
    pub fn new(input: &ExplainInput, subject: &Subject, unneeded_times: UnneededTimes) -> Result<Self, String> {
        let snapshot = &input.world.snapshot;
        match subject {
            Subject::Pod(key) => match snapshot.pods().find(|pod| pod.key == *key) {
                Some(pod) => Ok(Self::PodExplanation(PodExplanation::new(input, pod))),
                None => Err(format!("there is no unfinished pod {key}{}", spelling::pod_hint(snapshot, key))),
            },
            Subject::Node(name) => match NodeExplanation::new(input, name, unneeded_times) {
                Some(explanation) => Ok(Self::NodeExplanation(explanation)),
                None => Err(format!("there is no node {name}{}", spelling::node_hint(snapshot, name))),
            },
        }
    }

    /// The text for a terminal, with control characters escaped.
    pub fn text(&self) -> String {
        let lines = match self {
            Self::PodExplanation(pod) => pod.lines(),
            Self::NodeExplanation(node) => node.lines(),
        };
        lines.iter().map(|line| printable(line) + "\n").collect()
    }
}

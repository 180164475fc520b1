//! Suggests the pod or node that a mistyped name was meant to be.

use bellows_model::text::typing_errors;
use bellows_model::{ObjectKey, Snapshot};

/// The fields are in the order in which they rank candidates.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    edits: usize,
    is_in_other_namespace: bool,
    /// As it is written on the command line.
    subject: String,
}

/// "; did you mean pod/shop/db-3?", or nothing. Every namespace is searched, since a wrong one is a common mistake.
pub(crate) fn pod_hint(snapshot: &Snapshot, typed: &ObjectKey) -> String {
    hint(snapshot.pods().filter_map(|pod| {
        Some(Candidate {
            edits: typing_errors(&typed.name, &pod.key.name)?,
            is_in_other_namespace: pod.key.namespace != typed.namespace,
            subject: format!("pod/{}", pod.key),
        })
    }))
}

/// "; did you mean node/general-4?", or nothing.
pub(crate) fn node_hint(snapshot: &Snapshot, typed: &str) -> String {
    hint(snapshot.nodes.keys().filter_map(|name| {
        let edits = typing_errors(typed, name)?;
        Some(Candidate { edits, is_in_other_namespace: false, subject: format!("node/{name}") })
    }))
}

fn hint(candidates: impl Iterator<Item = Candidate>) -> String {
    match candidates.min() {
        Some(nearest) => format!("; did you mean {}?", nearest.subject),
        None => String::new(),
    }
}

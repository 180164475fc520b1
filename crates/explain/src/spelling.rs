//! Suggests the object that a mistyped name was meant to be.

use crate::Workload;
use bellows_model::text::typing_errors;
use bellows_model::{NodeGroup, ObjectKey, Snapshot};
use std::collections::BTreeSet;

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

/// "; did you mean statefulset/shop/db?", or nothing. Every kind and namespace is searched.
pub(crate) fn workload_hint(snapshot: &Snapshot, typed: &Workload) -> String {
    let workloads: BTreeSet<Workload> = snapshot.pods().filter_map(|pod| Workload::of(pod, snapshot)).collect();
    hint(workloads.iter().filter_map(|workload| {
        let kind = workload.kind.to_lowercase();
        // A third-party kind cannot be asked about.
        Workload::kind_named(&kind)?;
        Some(Candidate {
            edits: typing_errors(&typed.key.name, &workload.key.name)?,
            is_in_other_namespace: workload.key.namespace != typed.key.namespace,
            subject: format!("{kind}/{}", workload.key),
        })
    }))
}

/// "; did you mean group/gpu?", or nothing.
pub(crate) fn group_hint(groups: &[NodeGroup], typed: &str) -> String {
    let names = groups.iter().flat_map(|group| group.display_name.iter().chain([&group.name]));
    hint(names.filter_map(|name| {
        let edits = typing_errors(typed, name)?;
        Some(Candidate { edits, is_in_other_namespace: false, subject: format!("group/{name}") })
    }))
}

fn hint(candidates: impl Iterator<Item = Candidate>) -> String {
    match candidates.min() {
        Some(nearest) => format!("; did you mean {}?", nearest.subject),
        None => String::new(),
    }
}

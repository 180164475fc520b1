//! Finds pods for which the scheduler has chosen a node without yet saying so in `spec.nodeName`.

use crate::VolumeIndex;
use bellows_model::{ObjectKey, PersistentVolume, Pod, Snapshot, Str};
use std::fmt;

/// A pod that the scheduler is binding to a node.
#[derive(Clone, Debug, PartialEq)]
pub struct InFlightBinding {
    pub pod: ObjectKey,
    pub node: Str,
    evidence: BindingEvidence,
}

#[derive(Clone, Debug, PartialEq)]
enum BindingEvidence {
    SelectedNode { claim: Str },
    ReservedVolume { volume: Str },
    Nomination,
}

impl InFlightBinding {
    /// Whether the evidence is `status.nominatedNodeName`, and not a claim or a volume.
    pub fn is_nomination(&self) -> bool {
        self.evidence == BindingEvidence::Nomination
    }
}

impl fmt::Display for InFlightBinding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pod {} is being bound to it: ", self.pod)?;
        match &self.evidence {
            BindingEvidence::SelectedNode { claim } => write!(f, "its claim {claim} selects the node"),
            BindingEvidence::ReservedVolume { volume } => {
                write!(f, "the node's volume {volume} is reserved for its claim")
            }
            BindingEvidence::Nomination => f.write_str("it nominates the node"),
        }
    }
}

/// Every existing node that a pod is being bound to, with the evidence of its claims before its nomination.
///
/// Evidence can disagree, as when a nomination outlives a failed attempt. Each node named is then kept.
pub fn binding_in_progress(snapshot: &Snapshot, volumes: &VolumeIndex, pod: &Pod) -> Vec<InFlightBinding> {
    if !pod.awaits_binding() {
        return Vec::new();
    }
    let mut bindings = Vec::new();
    let mut add = |node: &Str, evidence: BindingEvidence| {
        if snapshot.nodes.contains_key(node) {
            bindings.push(InFlightBinding { pod: pod.key.clone(), node: node.clone(), evidence });
        }
    };
    let claims = pod.claim_keys().filter_map(|(key, _)| snapshot.claims.get(&key));
    for claim in claims.filter(|claim| claim.bound_volume().is_none()) {
        if let Some(node) = &claim.selected_node {
            add(node, BindingEvidence::SelectedNode { claim: claim.key.name.clone() });
        }
        for volume in volumes.reserved_for(claim) {
            if let Some(node) = only_node_with_access(snapshot, volumes, volume) {
                add(&node, BindingEvidence::ReservedVolume { volume: volume.name.clone() });
            }
        }
    }
    if let Some(node) = &pod.nominated_node {
        add(node, BindingEvidence::Nomination);
    }
    bindings
}

fn only_node_with_access(snapshot: &Snapshot, volumes: &VolumeIndex, volume: &PersistentVolume) -> Option<Str> {
    let with_access: Vec<&Str> = match volumes.pinned_nodes(volume) {
        Some(pinned_nodes) => pinned_nodes.iter().collect(),
        None => {
            let affinity = volume.affinity.as_ref()?;
            let nodes = snapshot.nodes.values().filter(|node| affinity.matches_labels(&node.labels));
            nodes.map(|node| &node.name).take(2).collect()
        }
    };
    match with_access[..] {
        [only] => Some(only.clone()),
        _ => None,
    }
}

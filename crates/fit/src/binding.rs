//! Finds pods for which the scheduler has chosen a node without yet saying so in `spec.nodeName`.

use crate::VolumeIndex;
use crate::devices::claims_of;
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
    SelectedNode {
        claim: Str,
    },
    ReservedVolume {
        volume: Str,
    },
    /// A resource claim is allocated for the node, and reserved for the pod.
    ReservedDevices {
        claim: Str,
    },
    /// A resource claim is allocated for the node, and reserved for no one, as after a binding that failed.
    UnreservedDevices {
        claim: Str,
    },
    Nomination,
}

impl InFlightBinding {
    /// Whether the evidence is `status.nominatedNodeName`, and not a claim or a volume.
    pub fn is_nomination(&self) -> bool {
        self.evidence == BindingEvidence::Nomination
    }

    /// Whether the scheduler gives this node up if the pod does not fit it, by freeing the pod's devices there.
    pub fn is_revocable(&self) -> bool {
        matches!(self.evidence, BindingEvidence::UnreservedDevices { .. })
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
            BindingEvidence::ReservedDevices { claim } | BindingEvidence::UnreservedDevices { claim } => {
                write!(f, "its resource claim {claim} is allocated for the node")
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
    for claim in claims_of(snapshot, pod) {
        // A claim that is reserved only for others says nothing about this pod.
        let evidence = if claim.reserved_for.iter().any(|consumer| consumer.is_pod(pod)) {
            BindingEvidence::ReservedDevices { claim: claim.key.name.clone() }
        } else if claim.reserved_for.is_empty() {
            BindingEvidence::UnreservedDevices { claim: claim.key.name.clone() }
        } else {
            continue;
        };
        if let Some(node) = claim.allocation.as_ref().and_then(|allocation| allocation.only_node(snapshot)) {
            add(node, evidence);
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

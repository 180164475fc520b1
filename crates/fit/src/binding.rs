//! Finds pods for which the scheduler has chosen a node without yet saying so in `spec.nodeName`.

use crate::VolumeIndex;
use bellows_model::{ObjectKey, PersistentVolume, Pod, Snapshot, Str};
use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub struct InFlightBinding {
    pub pod: ObjectKey,
    pub node: Str,
    trace: Trace,
}

#[derive(Clone, Debug, PartialEq)]
enum Trace {
    SelectedNode { claim: Str },
    ReservedVolume { volume: Str },
    Nomination,
}

impl fmt::Display for InFlightBinding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pod {} is being bound to it: ", self.pod)?;
        match &self.trace {
            Trace::SelectedNode { claim } => write!(f, "its claim {claim} selects the node"),
            Trace::ReservedVolume { volume } => write!(f, "the node's volume {volume} is reserved for its claim"),
            Trace::Nomination => f.write_str("it nominates the node"),
        }
    }
}

/// Every existing node that a pod is being bound to, the most binding trace first.
///
/// Traces can disagree, as when a nomination outlives a failed attempt. All of them keep their node.
pub fn binding_in_progress(snapshot: &Snapshot, volumes: &VolumeIndex, pod: &Pod) -> Vec<InFlightBinding> {
    if !pod.awaits_binding() {
        return Vec::new();
    }
    let mut traces = Vec::new();
    let claims = pod.claim_keys().filter_map(|(key, _)| snapshot.claims.get(&key));
    for claim in claims.filter(|claim| claim.bound_volume().is_none()) {
        if let Some(node) = &claim.selected_node {
            traces.push((node.clone(), Trace::SelectedNode { claim: claim.key.name.clone() }));
        }
        for volume in volumes.reserved_for(claim) {
            let trace = Trace::ReservedVolume { volume: volume.name.clone() };
            traces.extend(only_node_reaching(snapshot, volumes, volume).map(|node| (node, trace)));
        }
    }
    traces.extend(pod.nominated_node.clone().map(|node| (node, Trace::Nomination)));
    traces
        .into_iter()
        .filter(|(node, _)| snapshot.nodes.contains_key(node))
        .map(|(node, trace)| InFlightBinding { pod: pod.key.clone(), node, trace })
        .collect()
}

fn only_node_reaching(snapshot: &Snapshot, volumes: &VolumeIndex, volume: &PersistentVolume) -> Option<Str> {
    let reaching: Vec<&Str> = match volumes.pinned_nodes(volume) {
        Some(pinned_nodes) => pinned_nodes.iter().collect(),
        None => {
            let affinity = volume.affinity.as_ref()?;
            let nodes = snapshot.nodes.values().filter(|node| affinity.matches_labels(&node.labels));
            nodes.map(|node| &node.name).take(2).collect()
        }
    };
    match reaching[..] {
        [only] => Some(only.clone()),
        _ => None,
    }
}

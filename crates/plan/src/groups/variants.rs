//! Finds the labels that differ between a group's members because the cloud picks each one's machine.

use bellows_model::{Labels, Node, Str, keys};
use std::collections::BTreeSet;

/// Only these are taken to vary with the machine. Any other label on some members is those nodes' own.
const MACHINE_LABELS: [&str; 8] = [
    keys::INSTANCE_TYPE,
    keys::BETA_INSTANCE_TYPE,
    keys::ARCH,
    keys::BETA_ARCH,
    keys::ACCELERATOR,
    "nvidia.com/gpu.product",
    "eks.amazonaws.com/capacityType",
    "node.kubernetes.io/lifecycle",
];

/// Each combination of values among `nodes`, sorted. Empty if they all agree.
pub(super) fn variants_among(nodes: &[&Node]) -> Vec<Labels> {
    let varies = |key: &&str| nodes.windows(2).any(|pair| pair[0].labels.get(key) != pair[1].labels.get(key));
    // A node that lacks such a label has not been given it yet, and shows nothing about its machine.
    let is_on_all = |key: &&str| nodes.iter().all(|node| node.labels.get(key).is_some());
    let varying: Vec<&str> = MACHINE_LABELS.into_iter().filter(is_on_all).filter(varies).collect();
    if varying.is_empty() {
        return Vec::new();
    }
    let varying_labels = |node: &&Node| -> Vec<(Str, Str)> {
        node.labels.iter().filter(|(key, _)| varying.contains(&key.as_str())).cloned().collect()
    };
    let distinct: BTreeSet<Vec<(Str, Str)>> = nodes.iter().map(varying_labels).collect();
    distinct.into_iter().map(Labels::from_iter).collect()
}

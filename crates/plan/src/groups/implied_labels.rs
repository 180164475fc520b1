//! The labels that follow from a node's others, going by the cluster's nodes. Templates usually leave them out.

use bellows_model::{Labels, Node, Snapshot, Str, keys};
use rustc_hash::FxHashSet;

/// Current keys, each with the deprecated one that kubelets and cloud controllers set beside it.
const DEPRECATED_KEYS: [(&str, &str); 5] = [
    (keys::ZONE, keys::BETA_ZONE),
    (keys::REGION, keys::BETA_REGION),
    (keys::INSTANCE_TYPE, keys::BETA_INSTANCE_TYPE),
    (keys::OS, keys::BETA_OS),
    (keys::ARCH, keys::BETA_ARCH),
];

/// How many nodes are read to decide on one key, so that the cost does not grow with the cluster.
const SAMPLE_SIZE: usize = 50;

#[derive(Debug, Default)]
pub(crate) struct ImpliedLabels {
    /// Those of [`DEPRECATED_KEYS`] that this cluster's nodes get.
    deprecated_keys: Vec<(&'static str, &'static str)>,
    /// Keys by which volumes name a zone, besides the standard ones. CSI drivers put them on nodes.
    driver_zone_keys: Vec<Str>,
}

impl ImpliedLabels {
    pub fn new(snapshot: &Snapshot) -> Self {
        // With no node to go by, the deprecated key is assumed, as upstream does.
        let is_in_use = |&(current, deprecated): &(&str, &str)| {
            let nodes = sample_with(current, snapshot);
            nodes.is_empty() || nodes.iter().any(|node| node.labels.get(deprecated).is_some())
        };
        Self {
            deprecated_keys: DEPRECATED_KEYS.into_iter().filter(is_in_use).collect(),
            driver_zone_keys: topology_keys(snapshot)
                .into_iter()
                .filter(|key| names_zone(key, snapshot))
                .cloned()
                .collect(),
        }
    }

    /// A node whose drivers are unknown is assumed to run them all, and so to have these.
    pub fn driver_zone_keys(&self) -> &[Str] {
        &self.driver_zone_keys
    }

    /// `labels`, with the deprecated spelling of each that lacks one.
    pub fn with_deprecated_keys(&self, labels: &Labels) -> Labels {
        let copies = self
            .deprecated_keys
            .iter()
            .filter_map(|&(current, deprecated)| Some((Str::from(deprecated), labels.get(current)?.clone())));
        copies.chain(labels.iter().cloned()).collect()
    }
}

fn sample_with<'a>(key: &str, snapshot: &'a Snapshot) -> Vec<&'a Node> {
    let nodes = snapshot.nodes.values().filter(|node| node.ready && node.labels.get(key).is_some());
    nodes.map(|node| &**node).take(SAMPLE_SIZE).collect()
}

/// The keys that the node affinity of volumes and the allowed topologies of classes use, but for the standard ones.
fn topology_keys(snapshot: &Snapshot) -> FxHashSet<&Str> {
    let of_volumes = snapshot.volumes.values().filter_map(|volume| volume.affinity.as_deref());
    let of_classes = snapshot.storage_classes.values().filter_map(|class| class.allowed_topologies.as_ref());
    let requirements = of_volumes.chain(of_classes).flat_map(|selector| &selector.0).flat_map(|term| &term.labels.0);
    let mut in_use: FxHashSet<&Str> = requirements.map(|requirement| &requirement.key).collect();
    in_use.retain(|key| !keys::ZONE_AND_REGION.contains(&key.as_str()));
    in_use
}

/// Whether the key's value is the zone on the nodes that have it. If none has, its name decides.
fn names_zone(key: &str, snapshot: &Snapshot) -> bool {
    let nodes = sample_with(key, snapshot);
    if nodes.is_empty() {
        return key.ends_with("/zone");
    }
    nodes.iter().all(|node| node.labels.get(key) == node.zone())
}

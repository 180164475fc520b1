//! Seeded random clusters that use every filter. They are manifests that a real API server accepts.

mod devices;
mod nodes;
mod pods;
mod versions;
mod volumes;

pub use devices::{DeviceFeatures, cluster_with_devices, cluster_with_devices_for_version};

use bellows_model::{NodeGroup, ObjectKey};
use fastrand::Rng;
use serde_json::{Value, json};

/// The newest minor version of Kubernetes 1 whose rules Bellows follows.
const NEWEST_MINOR_VERSION: u32 = 36;

const ZONES: [&str; 3] = ["zone-a", "zone-b", "zone-c"];
const NAMESPACES: [&str; 2] = ["red", "blue"];
const APPS: [&str; 4] = ["web", "db", "cache", "batch"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// With priorities, nominations and DaemonSets, which only a plan has to account for.
    Planning,
    /// With nothing that a bare API server would refuse, and pending pods that are each judged alone.
    Scheduling,
}

pub struct RandomCluster {
    pub objects: Vec<Value>,
    pub groups: Vec<NodeGroup>,
}

/// A seed names a cluster only as long as the draws from `rng` keep their number and order.
struct Generator {
    rng: Rng,
    purpose: Purpose,
    /// How likely, in percent, each kind of rule is in this cluster. Some clusters have none of a kind.
    spread_odds: u8,
    affinity_odds: u8,
    storage_odds: u8,
    objects: Vec<Value>,
    nodes: Vec<NodeRef>,
    /// Bound claims that further pods may use.
    shared_claims: Vec<ObjectKey>,
}

#[derive(Clone)]
struct NodeRef {
    name: String,
    zone: &'static str,
}

/// The seeds that `BELLOWS_SEEDS=FROM..TO` names, or else the usual ones.
pub fn seeds(usual: std::ops::Range<u64>) -> std::ops::Range<u64> {
    let Ok(given) = std::env::var("BELLOWS_SEEDS") else { return usual };
    let range = given.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    range.expect("BELLOWS_SEEDS must be FROM..TO")
}

pub fn cluster(seed: u64, purpose: Purpose) -> RandomCluster {
    cluster_for_version(seed, purpose, NEWEST_MINOR_VERSION)
}

/// A cluster with what Kubernetes 1.`minor` offers, behind feature gates too.
pub fn cluster_for_version(seed: u64, purpose: Purpose, minor: u32) -> RandomCluster {
    let mut rng = Rng::with_seed(seed);
    let mut odds = || [0, 15, 40][rng.usize(..3)];
    let spread_odds = odds();
    let affinity_odds = odds();
    let storage_odds = odds() + 10;
    let mut generator = Generator {
        rng,
        purpose,
        spread_odds,
        affinity_odds,
        storage_odds,
        objects: Vec::new(),
        nodes: Vec::new(),
        shared_claims: Vec::new(),
    };
    for namespace in NAMESPACES {
        let labels = json!({"team": namespace, "kubernetes.io/metadata.name": namespace});
        generator.add("v1", "Namespace", json!({"metadata": {"name": namespace, "labels": labels}}));
    }
    generator.add(
        "node.k8s.io/v1",
        "RuntimeClass",
        json!({"metadata": {"name": "sandbox"}, "handler": "sandbox", "overhead": {"podFixed": {"cpu": "250m"}}}),
    );
    generator.add_storage_classes();
    let mut groups = generator.add_nodes();
    generator.add_workloads();
    generator.add_rules_of_version(minor, &mut groups);
    RandomCluster { objects: generator.objects, groups }
}

impl Generator {
    fn add(&mut self, api_version: &str, kind: &str, mut object: Value) {
        object["apiVersion"] = json!(api_version);
        object["kind"] = json!(kind);
        self.objects.push(object);
    }

    fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    fn random_node(&mut self) -> Option<NodeRef> {
        self.rng.choice(&self.nodes).cloned()
    }
}

fn one_of(key: &str, values: &[&str]) -> Value {
    json!({"key": key, "operator": "In", "values": values})
}

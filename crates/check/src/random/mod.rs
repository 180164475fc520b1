//! Seeded random clusters that use every filter. They are manifests that a real API server accepts.

mod nodes;
mod pods;
mod volumes;

use bellows_model::NodeGroup;
use fastrand::Rng;
use serde_json::{Value, json};

const ZONES: [&str; 3] = ["zone-a", "zone-b", "zone-c"];
const NAMESPACES: [&str; 2] = ["red", "blue"];
const APPS: [&str; 4] = ["web", "db", "cache", "batch"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// With priorities, nominations and DaemonSets, which only a plan has to account for.
    Planning,
    /// With nothing that a bare API server would refuse, and pending pods that leave each other alone.
    Scheduling,
}

pub struct RandomCluster {
    pub objects: Vec<Value>,
    pub groups: Vec<NodeGroup>,
}

struct Maker {
    rng: Rng,
    purpose: Purpose,
    /// How likely, in percent, each kind of rule is in this cluster. Some clusters have none of a kind.
    spread_odds: u8,
    affinity_odds: u8,
    storage_odds: u8,
    objects: Vec<Value>,
    /// Each node's name and zone.
    nodes: Vec<(String, &'static str)>,
    /// Claims that further pods may use, with their namespaces.
    shared_claims: Vec<(&'static str, String)>,
}

/// The seeds that `BELLOWS_SEEDS=FROM..TO` names, or else the usual ones.
pub fn seeds(usual: std::ops::Range<u64>) -> std::ops::Range<u64> {
    let Ok(given) = std::env::var("BELLOWS_SEEDS") else { return usual };
    let range = given.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    range.expect("BELLOWS_SEEDS must be FROM..TO")
}

pub fn cluster(seed: u64, purpose: Purpose) -> RandomCluster {
    let mut rng = Rng::with_seed(seed);
    let mut odds = || [0, 15, 40][rng.usize(..3)];
    let (spread_odds, affinity_odds, storage_odds) = (odds(), odds(), odds() + 10);
    let mut maker = Maker {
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
        maker.add("v1", "Namespace", json!({"metadata": {"name": namespace, "labels": labels}}));
    }
    maker.add(
        "node.k8s.io/v1",
        "RuntimeClass",
        json!({"metadata": {"name": "sandbox"}, "handler": "sandbox", "overhead": {"podFixed": {"cpu": "250m"}}}),
    );
    maker.add_storage_classes();
    let groups = maker.add_nodes();
    maker.add_workloads();
    RandomCluster { objects: maker.objects, groups }
}

impl Maker {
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

    fn some_node(&mut self) -> Option<(String, &'static str)> {
        self.rng.choice(&self.nodes).cloned()
    }
}

fn one_of(key: &str, values: &[&str]) -> Value {
    json!({"key": key, "operator": "In", "values": values})
}

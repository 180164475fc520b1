//! Seeded random clusters with devices. They are the usual ones, with slices, classes and claims added.
//!
//! For [`Purpose::Scheduling`] they leave out what kube-scheduler gets wrong. docs/testing.md lists it.

mod allocations;
mod claims;
mod slices;
mod workloads;

use super::{Generator, NEWEST_MINOR_VERSION, Purpose, RandomCluster, cluster_for_version};
use fastrand::Rng;

const GPU: &str = "gpu.example.com";
/// Publishes the partitions of cards.
const MIG: &str = "mig.example.com";
const NIC: &str = "nic.example.com";
/// Publishes devices that several nodes reach.
const FPGA: &str = "fpga.example.com";

/// Devices of several drivers have this attribute.
const ROOT: &str = "resource.kubernetes.io/pcieRoot";

/// The class `gpu` serves it, and some nodes have it allocatable.
const EXTENDED_RESOURCE: &str = "example.com/gpu";

/// Which of Kubernetes' features a cluster uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceFeatures {
    /// Those that are on by default in 1.34.
    Basic,
    /// Also extended resources, taints, partitions, consumable capacity and `bindsToNode`.
    All,
}

struct DeviceGenerator {
    base: Generator,
    has_all_features: bool,
    minor: u32,
    /// Whether some nodes have the extended resource allocatable.
    has_device_plugins: bool,
}

pub fn cluster_with_devices(seed: u64, purpose: Purpose, features: DeviceFeatures) -> RandomCluster {
    cluster_with_devices_for_version(seed, purpose, features, NEWEST_MINOR_VERSION)
}

/// For [`Purpose::Scheduling`], the pods named `gated-N` have a scheduling gate, so that a test can release them in turn.
pub fn cluster_with_devices_for_version(
    seed: u64,
    purpose: Purpose,
    features: DeviceFeatures,
    minor: u32,
) -> RandomCluster {
    let RandomCluster { mut objects, mut groups } = cluster_for_version(seed, purpose, minor);
    let mut rng = Rng::with_seed(!seed);
    if purpose == Purpose::Scheduling {
        // The other filters would refuse most nodes before their devices are looked at.
        objects.retain(|object| object["kind"] == "Namespace" || object["kind"] == "Node");
    } else if rng.bool() {
        // The usual pods and their volumes keep most nodes, so few pods with devices would ever be moved.
        let usual = ["Pod", "PersistentVolumeClaim", "PersistentVolume", "VolumeAttachment"];
        objects.retain(|object| usual.iter().all(|kind| object["kind"] != *kind));
    }
    let base = Generator {
        rng,
        purpose,
        spread_odds: 0,
        affinity_odds: 0,
        storage_odds: 0,
        objects,
        nodes: Vec::new(),
        shared_claims: Vec::new(),
    };
    let has_all_features = features == DeviceFeatures::All;
    let has_device_plugins = purpose == Purpose::Planning || seed.is_multiple_of(2);
    let mut generator = DeviceGenerator { base, has_all_features, minor, has_device_plugins };
    generator.add_classes();
    generator.add_slices(&mut groups);
    let placements = generator.add_workloads();
    generator.allocate_claims(&placements);
    RandomCluster { objects: generator.base.objects, groups }
}

impl DeviceGenerator {
    fn chance(&mut self, percent: u8) -> bool {
        self.base.chance(percent)
    }

    /// Never, without the later features.
    fn later_chance(&mut self, percent: u8) -> bool {
        self.has_all_features && self.chance(percent)
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        self.base.pick(choices)
    }

    fn is_for_scheduler(&self) -> bool {
        self.base.purpose == Purpose::Scheduling
    }

    fn add(&mut self, kind: &str, object: serde_json::Value) {
        self.base.add("resource.k8s.io/v1", kind, object);
    }

    fn names_of(&self, kind: &str) -> Vec<String> {
        let objects = self.base.objects.iter().filter(|object| object["kind"] == kind);
        objects.map(|object| name_of(object).to_owned()).collect()
    }

    fn object_mut(&mut self, kind: &str, name: &str) -> &mut serde_json::Value {
        let found = self.base.objects.iter_mut().find(|object| object["kind"] == kind && name_of(object) == name);
        found.expect("the generator asks only for what it has added")
    }
}

fn name_of(object: &serde_json::Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

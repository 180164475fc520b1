//! Sets Bellows' answers beside the scheduler's, and counts them.

use bellows_fit::{FilterFailure, NodeId, PodId, Simulation};
use bellows_model::{Allocation, NodeAccess, Pod, ResourceSlice, Snapshot};
use std::collections::BTreeMap;

/// What the scheduler made of a pod.
pub enum Outcome {
    /// These nodes passed its filters.
    Feasible(Vec<String>),
    /// It had an error on some node, which fails the pod on all.
    Error(String),
}

#[derive(Default)]
pub struct Tally {
    pub seed: u64,
    fits: usize,
    refusals: BTreeMap<String, usize>,
    /// The verdicts for pods with which the scheduler has an error.
    errors: usize,
    /// Bound pods whose devices come in a fixed order, and are the same.
    same_devices: usize,
    /// Bound pods that had several slices of one driver to choose from, which the scheduler tries in any order.
    unordered: usize,
    disagreements: Vec<String>,
}

impl Tally {
    pub fn compare_verdicts(
        &mut self,
        sim: &mut Simulation,
        pod: PodId,
        nodes: &BTreeMap<&str, NodeId>,
        theirs: &Outcome,
    ) {
        for (&name, &node) in nodes {
            let is_accepted = matches!(theirs, Outcome::Feasible(feasible) if feasible.iter().any(|node| node == name));
            match (sim.check(pod, node), is_accepted) {
                (Ok(()), true) => self.fits += 1,
                (Err(_), false) if matches!(theirs, Outcome::Error(_)) => self.errors += 1,
                (Err(failure), false) => *self.refusals.entry(kind_of(failure)).or_default() += 1,
                (Ok(()), false) if let Outcome::Error(error) = theirs => {
                    let pod = &sim.pod(pod).key;
                    self.disagreements
                        .push(format!("seed {}: {pod} fits {name}, but the scheduler has {error}", self.seed));
                }
                (ours, _) => self.disagreements.push(format!(
                    "seed {}: {} on {name}: Bellows alone says {ours:?}",
                    self.seed,
                    sim.pod(pod).key
                )),
            }
        }
    }

    /// Returns whether the two have allocated the same.
    pub fn compare_devices(
        &mut self,
        snapshot: &Snapshot,
        pod: &Pod,
        node: &str,
        ours: &[Allocation],
        theirs: &[Allocation],
    ) -> bool {
        let mut devices = ours.iter().chain(theirs).flat_map(|allocation| &allocation.devices);
        let has_fixed_order = devices.all(|device| count_slices(snapshot, &device.driver, node) == 1);
        let (ours, theirs) = (describe(snapshot, ours), describe(snapshot, theirs));
        if !has_fixed_order {
            self.unordered += 1;
        } else if ours == theirs {
            self.same_devices += 1;
        } else {
            let seed = self.seed;
            let both = format!("Bellows gives {ours:?}, and the scheduler {theirs:?}");
            self.disagreements.push(format!("seed {seed}: {} on {node}: {both}", pod.key));
        }
        ours == theirs
    }

    pub fn conclude(&self) {
        let refusals: usize = self.refusals.values().sum();
        println!("{} fit, {} failed with an error, {refusals} refused {:?}", self.fits, self.errors, self.refusals);
        println!("{} pods got the same devices, and {} had no fixed order", self.same_devices, self.unordered);
        assert!(self.disagreements.is_empty(), "{}", self.disagreements.join("\n"));
        assert!(self.fits.min(refusals) * 6 > self.fits + refusals, "one answer is too rare");
        assert!(self.same_devices > self.unordered / 2, "too few allocations were compared");
    }
}

fn kind_of(failure: FilterFailure) -> String {
    let text = match failure {
        FilterFailure::Devices(failure) => format!("{failure:?}"),
        other => format!("{other:?}"),
    };
    text.split(['(', ' ']).next().unwrap().into()
}

/// How many current slices of a driver offer devices to a node.
fn count_slices(snapshot: &Snapshot, driver: &str, node: &str) -> usize {
    let node = &snapshot.nodes[node];
    let slices = || snapshot.resource_slices.values().filter(|slice| slice.driver == driver);
    let is_current =
        |slice: &ResourceSlice| slices().all(|other| other.pool != slice.pool || other.generation <= slice.generation);
    let offers = |slice: &ResourceSlice| {
        let of_devices = slice.devices.iter().filter_map(|device| device.nodes.as_ref());
        of_devices.chain([&slice.nodes]).any(|access: &NodeAccess| access.includes(node))
    };
    slices().filter(|slice| is_current(slice) && offers(slice)).count()
}

/// Each claim's devices, and the nodes on which it can be used.
fn describe(snapshot: &Snapshot, allocations: &[Allocation]) -> Vec<String> {
    let mut lines = Vec::new();
    // A pod's extended resources need no claim on a node that has them allocatable.
    for allocation in allocations.iter().filter(|allocation| !allocation.devices.is_empty()) {
        for device in &allocation.devices {
            // For an extended resource the scheduler makes a request for each container, and Bellows one in all.
            let is_extended = device.request.starts_with("container-") || device.request == "example.com/gpu";
            let request = if is_extended { "extended resource" } else { &device.request };
            let (driver, pool, name) = (&device.driver, &device.pool, &device.device);
            lines.push(format!("{request}: {driver}/{pool}/{name}, admin {}, {:?}", device.admin_access, device.share));
        }
        let nodes = snapshot
            .nodes
            .values()
            .filter(|node| allocation.nodes.as_ref().is_none_or(|selector| selector.matches(&node.name, &node.labels)));
        lines.push(format!("on {}", Vec::from_iter(nodes.map(|node| node.name.as_str())).join(" ")));
    }
    lines
}

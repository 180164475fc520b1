//! Samples the cloud and the pods while an autoscaler runs, in the same way for every autoscaler.

use super::QUIET;
use super::harness::Harness;
use anyhow::{Context, Result, bail};
use bellows_e2e::name_of;
use bellows_testbed::Process;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

pub struct Recorder {
    pub first_price: f64,
    pub peak_price: f64,
    pub pod_seconds_down: f64,
    /// From the start until the last launch or deletion.
    pub last_change: Duration,
    pub reached_limit: bool,
    started: Instant,
    /// How many should be running.
    pods: usize,
    instances: BTreeSet<String>,
    bought: BTreeSet<String>,
    first_nodes: Vec<FirstNode>,
}

/// A node as it was at the start.
struct FirstNode {
    price: f64,
    pods: usize,
}

impl Recorder {
    pub async fn new(harness: &Harness, pods: usize) -> Result<Self> {
        let price = harness.cloud.price();
        let recorder = Self {
            first_price: price,
            peak_price: price,
            pod_seconds_down: 0.0,
            last_change: Duration::ZERO,
            reached_limit: false,
            started: Instant::now(),
            pods,
            instances: harness.cloud.instances(),
            bought: BTreeSet::new(),
            first_nodes: first_nodes(harness).await?,
        };
        recorder.print_progress(harness);
        Ok(recorder)
    }

    pub fn bought(&self) -> usize {
        self.bought.len()
    }

    pub fn bought_in_vain(&self) -> usize {
        self.bought.difference(&self.instances).count()
    }

    /// No autoscaler can bring the cluster down to this price with fewer evictions.
    pub fn fewest_evictions_for(&self, price: f64) -> f64 {
        fewest_evictions(&self.first_nodes, self.first_price - price)
    }

    /// Records until all pods have run for [`QUIET`], with no launch, deletion or eviction. Returns false if `limit`,
    /// which counts from the start, comes first.
    pub async fn until_quiet(&mut self, limit: Duration, harness: &Harness, autoscaler: &mut Process) -> Result<bool> {
        let mut quiet_since = Instant::now();
        let mut evictions = harness.kubelet.stopped();
        while quiet_since.elapsed() < QUIET {
            if let Some(status) = autoscaler.exit_status()? {
                bail!("the autoscaler ended with {status}:\n{}", autoscaler.log_tail(5));
            }
            if self.started.elapsed() > limit {
                self.reached_limit = true;
                return Ok(false);
            }
            let last_sample = Instant::now();
            tokio::time::sleep(Duration::from_millis(100)).await;
            let down = self.pods.saturating_sub(harness.kubelet.running());
            self.pod_seconds_down += down as f64 * last_sample.elapsed().as_secs_f64();
            let evictions_before = std::mem::replace(&mut evictions, harness.kubelet.stopped());
            if self.sample_instances(harness) || down > 0 || evictions > evictions_before {
                quiet_since = Instant::now();
            }
        }
        Ok(true)
    }

    /// Returns whether they have changed.
    fn sample_instances(&mut self, harness: &Harness) -> bool {
        let instances = harness.cloud.instances();
        if instances == self.instances {
            return false;
        }
        self.bought.extend(instances.difference(&self.instances).cloned());
        self.instances = instances;
        self.peak_price = self.peak_price.max(harness.cloud.price());
        self.last_change = self.started.elapsed();
        self.print_progress(harness);
        true
    }

    /// A run takes many minutes.
    fn print_progress(&self, harness: &Harness) {
        eprintln!(
            "{:4} s: {} nodes, ${:.2} an hour, {} evictions",
            self.last_change.as_secs(),
            self.instances.len(),
            harness.cloud.price(),
            harness.kubelet.stopped()
        );
    }
}

/// Karpenter's nodes are in no group, so a node's CPU tells its type.
async fn first_nodes(harness: &Harness) -> Result<Vec<FirstNode>> {
    let mut nodes = Vec::new();
    for node in harness.cluster.list("Node", "").await? {
        let name = name_of(&node);
        let mut groups = harness.cloud.group_indexes().map(|index| harness.cloud.group(index));
        let group = groups.find(|group| group.allocatable()["cpu"] == node["status"]["allocatable"]["cpu"]);
        let price = group.with_context(|| format!("node {name} is of no known type"))?.price;
        nodes.push(FirstNode { price, pods: harness.kubelet.pods_on(name) });
    }
    Ok(nodes)
}

/// Removes the nodes with the fewest pods for their price, and only a part of the last. It assumes that every pod fits
/// elsewhere and that nothing has to be launched, so the real number is higher.
fn fewest_evictions(nodes: &[FirstNode], saving: f64) -> f64 {
    let pods_per_dollar = |node: &FirstNode| node.pods as f64 / node.price;
    let mut nodes: Vec<&FirstNode> = nodes.iter().collect();
    nodes.sort_by(|a, b| pods_per_dollar(a).total_cmp(&pods_per_dollar(b)));
    let mut left_to_save = saving.max(0.0);
    let mut evictions = 0.0;
    for node in nodes {
        let saved = node.price.min(left_to_save);
        evictions += saved * pods_per_dollar(node);
        left_to_save -= saved;
    }
    evictions
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fewest_evictions_come_from_the_nodes_with_the_fewest_pods_for_their_price() {
        let nodes = [(1.0, 10), (2.0, 4), (0.5, 0), (1.0, 30)].map(|(price, pods)| FirstNode { price, pods });
        assert_eq!([-1.0, 0.5, 2.5, 3.0].map(|saving| fewest_evictions(&nodes, saving)), [0.0, 0.0, 4.0, 9.0]);
    }
}

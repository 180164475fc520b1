//! Samples the cloud and the pods while an autoscaler runs, in the same way for every autoscaler.

use super::QUIET;
use super::harness::Harness;
use anyhow::{Result, bail};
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
}

impl Recorder {
    pub fn new(harness: &Harness, pods: usize) -> Self {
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
        };
        recorder.print_progress(harness);
        recorder
    }

    pub fn bought(&self) -> usize {
        self.bought.len()
    }

    pub fn bought_in_vain(&self) -> usize {
        self.bought.difference(&self.instances).count()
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

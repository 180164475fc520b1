//! Samples the cloud and the pods while an autoscaler runs, in the same way for every autoscaler.

use super::harness::Harness;
use anyhow::{Result, bail, ensure};
use bellows_testbed::Process;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// Only there to end a run that is stuck, or never stops replacing nodes.
const TIMEOUT: Duration = Duration::from_mins(60);

pub struct Recorder {
    pub first_price: f64,
    pub peak_price: f64,
    pub pod_seconds_down: f64,
    /// From the start until the last launch or deletion.
    pub last_change: Duration,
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

    /// Records until all pods have run for this long, with no launch, deletion or eviction.
    pub async fn until_quiet_for(
        &mut self,
        quiet: Duration,
        harness: &Harness,
        autoscaler: &mut Process,
    ) -> Result<()> {
        let mut quiet_since = Instant::now();
        let mut evictions = harness.kubelet.stopped();
        while quiet_since.elapsed() < quiet {
            if let Some(status) = autoscaler.exit_status()? {
                bail!("the autoscaler ended with {status}:\n{}", autoscaler.log_tail(5));
            }
            ensure!(self.started.elapsed() < TIMEOUT, "timed out waiting until the cluster stops changing");
            let last_sample = Instant::now();
            tokio::time::sleep(Duration::from_millis(100)).await;
            let down = self.pods.saturating_sub(harness.kubelet.running());
            self.pod_seconds_down += down as f64 * last_sample.elapsed().as_secs_f64();
            let evictions_before = std::mem::replace(&mut evictions, harness.kubelet.stopped());
            if self.sample_instances(harness) || down > 0 || evictions > evictions_before {
                quiet_since = Instant::now();
            }
        }
        Ok(())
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

    /// A run can take half an hour.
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

//! A control plane, a cloud and its kubelets, ready for an autoscaler to be measured.

use super::cloud::Cloud;
use super::kubelet::Kubelet;
use crate::groups::Group;
use anyhow::{Context, Result, ensure};
use bellows_e2e::Cluster;
use bellows_testbed::{ControlPlane, Process, Setup, free_port};
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::task::JoinSet;

/// Only there to end a run that is stuck.
const TIMEOUT: Duration = Duration::from_mins(15);
const AUTOSCALER_LOG: &str = "autoscaler.log";

pub struct Harness {
    pub cluster: Cluster,
    pub cloud: Arc<Cloud>,
    pub kubelet: Arc<Kubelet>,
    tasks: JoinSet<()>,
    controllers: Vec<Process>,
    control_plane: ControlPlane,
}

impl Harness {
    /// Nothing schedules or runs pods.
    pub async fn bare(groups: Vec<Group>, boot: Duration) -> Result<Self> {
        let control_plane = ControlPlane::start(Setup { bare: true, ..Setup::default() })?;
        let cluster = Cluster::connect(&control_plane.kubeconfig(), "default").await?;
        let cloud = Arc::new(Cloud::new(groups, cluster.clone(), boot));
        let address = format!("127.0.0.1:{}", free_port());
        std::fs::write(control_plane.folder().join("cloud.yaml"), format!("address: {address}\n"))?;
        let mut tasks = JoinSet::new();
        tasks.spawn(super::protocol::serve(cloud.clone(), address.parse().map_err(anyhow::Error::msg)?));
        Ok(Self { cluster, cloud, kubelet: Arc::default(), tasks, controllers: Vec::new(), control_plane })
    }

    pub async fn with_scheduler(groups: Vec<Group>, boot: Duration) -> Result<Self> {
        Self::with_controllers(groups, boot, &[]).await
    }

    /// With the scheduler, and with `more` of kube-controller-manager's controllers than ReplicaSets need.
    pub async fn with_controllers(groups: Vec<Group>, boot: Duration, more: &[&str]) -> Result<Self> {
        let mut harness = Self::bare(groups, boot).await?;
        // Without podgc, a pod that is left on a deleted node would count as running.
        let controllers =
            [format!("--controllers={}", [&["replicaset", "disruption", "podgc"], more].concat().join(","))];
        harness.controllers.push(harness.control_plane.start_scheduler(&[])?);
        harness.controllers.push(harness.control_plane.start_client("kube-controller-manager", &controllers)?);
        harness.tasks.spawn(harness.kubelet.clone().run(harness.cluster.clone()));
        Ok(harness)
    }

    pub async fn create_all(&self, objects: impl IntoIterator<Item = Value>) -> Result<()> {
        let creations = futures::stream::iter(objects).map(|object| self.cluster.create(object));
        creations.buffer_unordered(16).try_for_each(async |_| Ok(())).await
    }

    /// Where autoscalers run. It has `kubeconfig` and `cloud.yaml`.
    pub fn folder(&self) -> &Path {
        self.control_plane.folder()
    }

    /// Its environment is empty, so that the autoscaler can reach no other cluster or cloud.
    pub fn command(&self, binary: &Path) -> Result<Command> {
        let mut command = Command::new(std::path::absolute(binary)?);
        command.current_dir(self.folder()).env_clear();
        Ok(command)
    }

    pub fn spawn(&self, command: &mut Command) -> Result<Process> {
        Process::spawn(command, &self.folder().join(AUTOSCALER_LOG))
    }

    /// Starts an autoscaler that takes upstream's flags.
    pub fn start(&self, binary: &Path, flags: &[&str]) -> Result<Process> {
        self.start_with_log(binary, flags, AUTOSCALER_LOG)
    }

    pub fn start_with_log(&self, binary: &Path, flags: &[&str], log: &str) -> Result<Process> {
        let mut command = self.command(binary)?;
        command.arg(format!("--address=127.0.0.1:{}", free_port()));
        command.args(["--kubeconfig=kubeconfig", "--leader-elect=false"]);
        command.args(["--cloud-provider=externalgrpc", "--cloud-config=cloud.yaml"]).args(flags);
        Process::spawn(&mut command, &self.folder().join(log))
    }

    /// How many evictions the API server has granted, by its own metrics.
    pub async fn granted_evictions(&self) -> Result<f64> {
        let metrics = self.cluster.client.request_text(axum::http::Request::get("/metrics").body(Vec::new())?).await?;
        let is_granted = |line: &&str| {
            line.starts_with("apiserver_request_total{code=\"201\"") && line.contains("subresource=\"eviction\"")
        };
        metrics
            .lines()
            .filter(is_granted)
            .map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?))
            .sum()
    }

    pub async fn until(&self, what: &str, holds: impl Fn() -> bool) -> Result<()> {
        let started = Instant::now();
        while !holds() {
            ensure!(started.elapsed() < TIMEOUT, "timed out waiting until {what}");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    pub async fn until_running(&self, pods: usize) -> Result<()> {
        self.until("the pods run", || self.kubelet.running() == pods).await
    }

    /// Seconds from a moment to the first request for a node after it.
    pub async fn until_scale_up(&self, since: Instant) -> Result<f64> {
        self.until("a node is asked for", || self.cloud.first_scale_up(since).is_some()).await?;
        Ok((self.cloud.first_scale_up(since).context("no node was asked for")? - since).as_secs_f64())
    }

    /// Does what the scheduler would, once the node that was launched for a pod is up.
    pub async fn bind_to_newest_node(&self, pod: &str) -> Result<()> {
        let node = self.cloud.newest_node().context("there is no node")?;
        bellows_e2e::eventually("the node is up", async || self.cluster.get("Node", &node).await.map(|_| true)).await?;
        let binding = json!({"kind": "Binding", "metadata": {"name": pod}, "target": {"kind": "Node", "name": node}});
        self.cluster.create(binding).await?;
        Ok(())
    }
}

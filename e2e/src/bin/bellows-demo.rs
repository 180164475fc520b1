//! Scales a real control plane up and down with the fake cloud, and prints what happens.

use anyhow::{Result, bail};
use bellows_e2e::{Bellows, Cluster, eventually, is_running, manifests, name_of};
use bellows_testbed::{ControlPlane, Setup};
use serde_json::Value;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};
use tokio::signal::unix::{SignalKind, signal};

/// Upstream's ten minutes, cut so that there is something to see.
const FLAGS: [&str; 8] = [
    "--cloud-provider=fake",
    "--cloud-config=config/demo/cloud.yaml",
    "--expander=price",
    "--scan-interval=1s",
    "--scale-down-unneeded-time=4s",
    "--scale-down-delay-after-add=4s",
    "--node-delete-delay-after-taint=1s",
    "--max-drain-parallelism=3",
];
const STAGE_TIMEOUT: Duration = Duration::from_secs(180);

#[tokio::main]
async fn main() -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    println!("Starting etcd, kube-apiserver, kube-scheduler and kube-controller-manager on loopback");
    let control_plane = ControlPlane::start(Setup::default())?;
    println!("To look around meanwhile: export KUBECONFIG={}", control_plane.kubeconfig().display());
    tokio::select! {
        biased;
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        outcome = demo(&control_plane) => outcome?,
    }
    println!("\nStopping the control plane and deleting its files");
    Ok(())
}

async fn demo(control_plane: &ControlPlane) -> Result<()> {
    let cluster = Cluster::connect(&control_plane.kubeconfig(), "default").await?;
    eventually("the controllers have started", async || cluster.get("ServiceAccount", "default").await.map(|_| true))
        .await?;
    println!("Starting bellows {}", FLAGS.join(" "));
    let start = |more_flags: &[&str]| {
        let mut command = Bellows::command()?;
        command.args(FLAGS).args(more_flags).arg("--kubeconfig").arg(control_plane.kubeconfig());
        Bellows::start(&mut command, control_plane.folder())
    };
    let mut narrator = Narrator {
        cluster: cluster.clone(),
        bellows: start(&[])?,
        started: Instant::now(),
        lines_printed: 0,
        nodes: BTreeSet::new(),
        pods: 0,
    };

    println!("\n1. A web Deployment of 12 pods arrives in a cluster with no nodes");
    narrator.apply("config/demo/web.yaml").await?;
    narrator.until(|narrator| narrator.pods == 12).await?;

    println!("\n2. Two StatefulSets arrive: db needs zonal volumes, cache needs local disks that do not exist yet");
    narrator.apply("config/demo/stateful.yaml").await?;
    narrator.until(|narrator| narrator.pods == 18).await?;

    println!("\n3. web is scaled to 2 pods and both StatefulSets to none; nodes that hold local data stay");
    for (kind, name, replicas) in [("Deployment", "web", 2), ("StatefulSet", "db", 0), ("StatefulSet", "cache", 0)] {
        cluster.scale(kind, name, replicas).await?;
    }
    narrator.until(|narrator| narrator.pods == 2 && narrator.nodes.len() == 3).await?;
    // Consolidation leaves pods alone that have just moved, so until then the dry run would have nothing to say of it.
    tokio::time::sleep(Duration::from_secs(5)).await;
    println!("\n   bellows --dry-run --once says why these stay, and what --consolidate would save:\n");
    let mut dry_run = Bellows::command()?;
    dry_run
        .args(FLAGS)
        .args(["--dry-run", "--once", "--kubeconfig"])
        .arg(control_plane.kubeconfig())
        .env("RUST_LOG", "warn")
        .status()?;

    println!(
        "\n4. Bellows is restarted with --consolidate; it launches a smaller node for web, and then drains the old one"
    );
    narrator.bellows.terminate().await?;
    narrator.print_changes().await?;
    (narrator.bellows, narrator.lines_printed) = (start(&["--consolidate"])?, 0);
    narrator.until(|narrator| !narrator.bellows.logged("a step of consolidation has paid").is_empty()).await?;

    println!("\n5. The claims and web are deleted");
    cluster.delete("Deployment", "web", 0).await?;
    cluster.delete_all("PersistentVolumeClaim", "").await?;
    narrator.until(|narrator| narrator.nodes.is_empty()).await
}

/// Prints Bellows' log and the cluster's changes as they come.
struct Narrator {
    cluster: Cluster,
    bellows: Bellows,
    started: Instant,
    lines_printed: usize,
    nodes: BTreeSet<String>,
    /// The number of running pods.
    pods: usize,
}

impl Narrator {
    async fn apply(&self, path: &str) -> Result<()> {
        for object in manifests::read(&std::fs::read_to_string(path)?)? {
            self.cluster.create(object).await?;
        }
        Ok(())
    }

    fn print(&self, who: &str, what: &str) {
        println!("   {:>3}s  {who:<8} {what}", self.started.elapsed().as_secs());
    }

    async fn until(&mut self, is_done: impl Fn(&Self) -> bool) -> Result<()> {
        let started = Instant::now();
        while !is_done(self) {
            if self.bellows.0.exit_status()?.is_some() || started.elapsed() > STAGE_TIMEOUT {
                bail!("the demo is stuck; Bellows' log ends:\n{}", self.bellows.0.log_tail(20));
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
            self.print_changes().await?;
        }
        Ok(())
    }

    async fn print_changes(&mut self) -> Result<()> {
        for line in self.bellows.0.log().lines().skip(self.lines_printed) {
            self.lines_printed += 1;
            let message =
                line.split_once(' ').map_or(line, |(_time, rest)| rest.trim_start().trim_start_matches("INFO "));
            self.print("bellows", &message.replace('"', ""));
        }
        let nodes: BTreeSet<String> =
            self.cluster.list("Node", "").await?.iter().map(|node| name_of(node).into()).collect();
        for node in nodes.difference(&self.nodes) {
            self.print("cluster", &format!("+ node {node}"));
        }
        for node in self.nodes.difference(&nodes) {
            self.print("cluster", &format!("- node {node}"));
        }
        let all: Vec<Value> = self.cluster.list("Pod", "").await?;
        let pods = all.iter().filter(|pod| is_running(pod)).count();
        if pods != self.pods {
            self.print("cluster", &format!("{pods} of {} pods run, on {} nodes", all.len(), nodes.len()));
        }
        self.nodes = nodes;
        self.pods = pods;
        Ok(())
    }
}

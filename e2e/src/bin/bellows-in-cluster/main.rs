//! Makes a cluster with a real node, runs the tests on it, and deletes it. `cargo xtask e2e` starts this.

mod kind;
mod kubelet;
mod network;
mod suite;

use anyhow::{Result, bail};
use bellows_e2e::xtask_variable;
use bellows_testbed::{Tool, output_of, run, target_dir};
use std::path::{Path, PathBuf};
use std::time::Duration;
use suite::Suite;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;
use xtask::Engine;

/// Dropping it deletes it.
trait RealCluster {
    fn start(&mut self) -> Result<()>;
    fn kubeconfig(&self) -> PathBuf;
    /// Gives the node an image that `docker save` or `podman save` wrote.
    fn load(&self, archive: &Path) -> Result<()>;
    fn save_logs(&self, folder: &Path) -> Result<()>;
}

#[tokio::main]
async fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [which, filter] = args.as_slice() else { bail!("run this through `cargo xtask e2e`") };
    // Ctrl-C ends the running child, whose failure leads to the clean-up.
    let mut interrupts = signal(SignalKind::interrupt())?;
    let has_kube_proxy = which != "kubelet";
    let suites = Suite::matching(filter, has_kube_proxy)?;

    let engine = Engine::find()?;
    let mut cluster: Box<dyn RealCluster> = match which.as_str() {
        "kind" => Box::new(kind::Kind::published(engine)?),
        "offline-kind" => Box::new(kind::Kind::offline(engine)?),
        "kubelet" => Box::new(kubelet::LocalNode::new()?),
        other => bail!("unknown cluster {other}"),
    };
    let outcome = cluster.start().and_then(|()| test(cluster.as_ref(), engine, &suites));
    if timeout(Duration::from_millis(100), interrupts.recv()).await.is_ok() {
        bail!("interrupted");
    }
    if outcome.is_err() {
        let logs = target_dir()?.join("e2e-logs");
        if logs.exists() {
            std::fs::remove_dir_all(&logs)?;
        }
        std::fs::create_dir_all(&logs)?;
        match cluster.save_logs(&logs).and_then(|()| save_objects(cluster.as_ref(), &logs)) {
            Ok(()) => eprintln!("The cluster's logs are in {}", logs.display()),
            Err(error) => eprintln!("Not all logs could be saved in {}: {error:#}", logs.display()),
        }
    }
    outcome
}

fn test(cluster: &dyn RealCluster, engine: Engine, suites: &[Suite]) -> Result<()> {
    for image in [xtask_variable("BELLOWS_E2E_IMAGE")?, xtask_variable("BELLOWS_E2E_EARLIER_IMAGE")?] {
        let archive = tempfile::NamedTempFile::new()?;
        run(engine.command().args(["save", &image]).stdout(archive.reopen()?))?;
        cluster.load(archive.path())?;
    }
    suites.iter().try_for_each(|suite| suite.run(&cluster.kubeconfig()))
}

fn save_objects(cluster: &dyn RealCluster, folder: &Path) -> Result<()> {
    let objects = kubectl(cluster, &["get", "nodes,pods,events", "--all-namespaces", "--output=wide"])?;
    Ok(std::fs::write(folder.join("objects.txt"), objects)?)
}

fn kubectl(cluster: &dyn RealCluster, args: &[&str]) -> Result<String> {
    output_of(Tool::KUBECTL.command()?.arg("--kubeconfig").arg(cluster.kubeconfig()).args(args))
}

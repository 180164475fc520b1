//! Makes a cluster with a real node, runs the tests on it, and deletes it. `cargo xtask e2e` starts this.

mod kind;
mod kubelet;
mod network;

use anyhow::{Context, Result, bail, ensure};
use bellows_testbed::target_dir;
use std::path::{Path, PathBuf};
use std::process::Command;
use tokio::signal::unix::{SignalKind, signal};

/// Dropping it deletes it.
trait RealCluster {
    fn start(&mut self) -> Result<()>;
    fn kubeconfig(&self) -> PathBuf;
    /// Gives the node an image that `docker save` wrote.
    fn load(&self, archive: &Path) -> Result<()>;
    fn save_logs(&self, folder: &Path) -> Result<()>;
}

#[tokio::main]
async fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [which, image, filter] = args.as_slice() else { bail!("run this through `cargo xtask e2e`") };
    // Ctrl-C ends the running child, whose failure leads to the clean-up.
    let _interrupts = signal(SignalKind::interrupt())?;

    let mut cluster: Box<dyn RealCluster> = match which.as_str() {
        "kind" => Box::new(kind::Kind::published()?),
        "offline-kind" => Box::new(kind::Kind::offline()?),
        "kubelet" => Box::new(kubelet::LocalNode::new()?),
        other => bail!("unknown cluster {other}"),
    };
    let outcome = cluster.start().and_then(|()| test(cluster.as_ref(), image, filter));
    if outcome.is_err() {
        let logs = target_dir()?.join("e2e-logs");
        if logs.exists() {
            std::fs::remove_dir_all(&logs)?;
        }
        std::fs::create_dir_all(&logs)?;
        match cluster.save_logs(&logs) {
            Ok(()) => eprintln!("The cluster's logs are in {}", logs.display()),
            Err(error) => eprintln!("Not all logs could be saved in {}: {error:#}", logs.display()),
        }
    }
    outcome
}

fn test(cluster: &dyn RealCluster, image: &str, filter: &str) -> Result<()> {
    let archive = tempfile::NamedTempFile::new()?;
    run(Command::new("docker").args(["save", image]).stdout(archive.reopen()?))?;
    cluster.load(archive.path())?;

    for selection in [&["deploy", "--", "--ignored", "--nocapture"][..], &["e2e", "--"]] {
        let mut tests = Command::new(env!("CARGO"));
        tests.args(["test", "--workspace", "--test"]).args(selection).arg(filter);
        run(tests.env("BELLOWS_E2E_KUBECONFIG", cluster.kubeconfig()).env("BELLOWS_E2E_IMAGE", image))?;
    }
    Ok(())
}

/// Runs a command whose output the user sees.
fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start {:?}", command.get_program()))?;
    ensure!(status.success(), "{command:?} failed with {status}");
    Ok(())
}

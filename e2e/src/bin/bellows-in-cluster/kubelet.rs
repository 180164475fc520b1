//! The local control plane with one real node: a kubelet and containerd on this host. It needs root, but no image and
//! no privileged container. It runs under `isolate.sh`, so the pods' bridge is the only network, and ends with the run.

use crate::{RealCluster, kubectl};
use anyhow::{Context, Result, ensure};
use bellows_testbed::{ControlPlane, Process, Setup, Tool, run};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

const START_TIMEOUT: Duration = Duration::from_secs(120);
const BRIDGE: &str = "bellows-pods";
const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 244, 0, 1);

/// The fields are dropped in this order.
pub struct LocalNode {
    node: Option<Process>,
    control_plane: ControlPlane,
}

impl LocalNode {
    pub fn new() -> Result<Self> {
        run(Command::new("ip").args(["link", "add", BRIDGE, "up", "type", "bridge"]))?;
        run(Command::new("ip").args(["address", "add", &format!("{GATEWAY}/24"), "dev", BRIDGE]))?;
        let control_plane = ControlPlane::start(Setup { pod_gateway: Some(GATEWAY), ..Setup::default() })?;
        Ok(Self { node: None, control_plane })
    }
}

impl RealCluster for LocalNode {
    fn start(&mut self) -> Result<()> {
        // With namespaces of its own, every mount and container ends with this one process.
        let mut command = Command::new("unshare");
        command.args(["--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "e2e/kubelet/run-node.sh"]);
        command.arg(self.control_plane.folder()).args([BRIDGE, &GATEWAY.to_string()]);
        command.args([Tool::KUBELET.path()?, Tool::COREDNS.path()?]);
        self.node = Some(Process::spawn(&mut command, &self.control_plane.folder().join("node.log"))?);

        let started = Instant::now();
        while kubectl(self, &["wait", "--for=condition=Ready", "--timeout=1s", "node/real"]).is_err() {
            let node = self.node.as_mut().context("the node was not started")?;
            let is_starting = node.exit_status()?.is_none() && started.elapsed() < START_TIMEOUT;
            ensure!(is_starting, "the node did not become ready; its log ends:\n{}", node.log_tail(15));
            std::thread::sleep(Duration::from_secs(1));
        }
        Ok(())
    }

    fn kubeconfig(&self) -> PathBuf {
        self.control_plane.kubeconfig()
    }

    fn load(&self, archive: &Path) -> Result<()> {
        let mut ctr = Command::new("ctr");
        ctr.arg("--address").arg(self.control_plane.folder().join("containerd.sock"));
        run(ctr.args(["--namespace=k8s.io", "images", "import"]).arg(archive))
    }

    fn save_logs(&self, folder: &Path) -> Result<()> {
        for entry in std::fs::read_dir(self.control_plane.folder())? {
            let path = entry?.path();
            if path.ends_with("pods") || path.extension().is_some_and(|extension| extension == "log") {
                run(Command::new("cp").arg("-r").arg(path).arg(folder))?;
            }
        }
        Ok(())
    }
}

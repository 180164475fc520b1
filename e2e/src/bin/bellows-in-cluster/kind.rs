//! A one-node kind cluster.

use crate::network::InternalNetwork;
use crate::{RealCluster, run};
use anyhow::Result;
use bellows_testbed::{Tool, output_of, target_dir};
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

const PUBLISHED_IMAGE: &str = "kindest/node:v1.34.3";
const OFFLINE_IMAGE: &str = "localhost/bellows-kind-node:offline";

pub struct Kind {
    name: String,
    /// `Some` for the offline image.
    network: Option<InternalNetwork>,
    folder: TempDir,
}

impl Kind {
    pub fn published() -> Result<Self> {
        Self::on(None)
    }

    pub fn offline() -> Result<Self> {
        let cache = target_dir()?.join("testbed/node-image");
        run(Command::new("e2e/kind/build-node-image.sh").arg(OFFLINE_IMAGE).arg(cache))?;
        Self::on(Some(InternalNetwork::create()?))
    }

    fn on(network: Option<InternalNetwork>) -> Result<Self> {
        Tool::KIND.path()?;
        Ok(Self { name: format!("bellows-{:06x}", fastrand::u32(..1 << 24)), network, folder: tempfile::tempdir()? })
    }

    fn kind(&self, args: &[&str]) -> Result<Command> {
        let mut command = Tool::KIND.command()?;
        command.args(args).args(["--name", &self.name]).env("KUBECONFIG", self.kubeconfig());
        if let Some(network) = &self.network {
            command.env("KIND_EXPERIMENTAL_DOCKER_NETWORK", &network.name);
        }
        Ok(command)
    }

    /// An internal network publishes no port, but the host reaches the node's own address.
    fn use_the_nodes_address(&self) -> Result<()> {
        let format = "--format={{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}";
        let node = format!("{}-control-plane", self.name);
        let address = output_of(Command::new("docker").args(["inspect", format, &node]))?;
        let cluster = format!("kind-{}", self.name);
        let server = format!("--server=https://{}:6443", address.trim());
        let mut kubectl = Tool::KUBECTL.command()?;
        run(kubectl.env("KUBECONFIG", self.kubeconfig()).args(["config", "set-cluster", &cluster, &server]))
    }
}

impl RealCluster for Kind {
    fn start(&mut self) -> Result<()> {
        // Kept on failure until its logs are saved.
        let mut create = self.kind(&["create", "cluster", "--retain", "--wait=3m"])?;
        if self.network.is_none() {
            return run(create.args(["--image", PUBLISHED_IMAGE]));
        }
        run(create.args(["--image", OFFLINE_IMAGE, "--config=e2e/kind/offline.yaml"]))?;
        self.use_the_nodes_address()
    }

    fn kubeconfig(&self) -> PathBuf {
        self.folder.path().join("kubeconfig")
    }

    fn load(&self, archive: &Path) -> Result<()> {
        run(self.kind(&["load", "image-archive"])?.arg(archive))
    }

    fn save_logs(&self, folder: &Path) -> Result<()> {
        output_of(self.kind(&["export", "logs"])?.arg(folder))?;
        Ok(())
    }
}

impl Drop for Kind {
    fn drop(&mut self) {
        if let Err(error) = self.kind(&["delete", "cluster"]).and_then(|mut delete| run(&mut delete)) {
            eprintln!("{error:#}");
        }
    }
}

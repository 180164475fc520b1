//! A one-node kind cluster.

use crate::network::InternalNetwork;
use crate::{RealCluster, kubectl};
use anyhow::Result;
use bellows_e2e::xtask_variable;
use bellows_testbed::{Tool, output_of, run};
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;
use xtask::Engine;

const PUBLISHED_IMAGE: &str = "kindest/node:v1.34.3";

pub struct Kind {
    engine: Engine,
    name: String,
    /// `Some` for the offline image.
    network: Option<InternalNetwork>,
    folder: TempDir,
}

impl Kind {
    pub fn published(engine: Engine) -> Result<Self> {
        let name = format!("bellows-{:06x}", fastrand::u32(..1 << 24));
        Ok(Self { engine, name, network: None, folder: tempfile::tempdir()? })
    }

    pub fn offline(engine: Engine) -> Result<Self> {
        let mut this = Self::published(engine)?;
        this.network = Some(InternalNetwork::create(engine, &this.name)?);
        Ok(this)
    }

    fn kind(&self, args: &[&str]) -> Result<Command> {
        let mut command = Tool::KIND.command()?;
        command.args(args).args(["--name", &self.name]).env("KUBECONFIG", self.kubeconfig());
        command.env("KIND_EXPERIMENTAL_PROVIDER", self.engine.name());
        if let Some(network) = &self.network {
            command.env(format!("KIND_EXPERIMENTAL_{}_NETWORK", self.engine.name().to_uppercase()), &network.name);
        }
        Ok(command)
    }

    /// An internal network publishes no port, so the kubeconfig gets the node's own address.
    fn use_the_nodes_address(&self, network: &InternalNetwork) -> Result<()> {
        let address = network.reach(&format!("{}-control-plane", self.name))?;
        let cluster = format!("kind-{}", self.name);
        let server = format!("--server=https://{address}:6443");
        kubectl(self, &["config", "set-cluster", &cluster, &server])?;
        Ok(())
    }
}

impl RealCluster for Kind {
    fn start(&mut self) -> Result<()> {
        // Kept on failure until its logs are saved.
        let mut create = self.kind(&["create", "cluster", "--retain", "--wait=3m"])?;
        let Some(network) = &self.network else {
            return run(create.args(["--image", PUBLISHED_IMAGE, "--config=e2e/kind.yaml"]));
        };
        run(create.args(["--image", &xtask_variable("BELLOWS_E2E_NODE_IMAGE")?, "--config=e2e/offline/kind.yaml"]))?;
        self.use_the_nodes_address(network)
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

//! The control plane's programs, and their versions.

use crate::installer::Installer;
use crate::process::output_of;
use crate::releases::{Program, Project};
use anyhow::{Context, Result, anyhow, ensure};
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

/// The kind node images, in `e2e/offline/build-node-image.sh` and `bellows-in-cluster`, should have this version too.
pub(crate) const KUBERNETES_VERSION: &str = "1.34.3";
const VERSION_VARIABLE: &str = "BELLOWS_KUBERNETES";
const SERVERS: [&str; 3] = ["kube-apiserver", "kube-scheduler", "kube-controller-manager"];
const ETCD: Program = Program { name: "etcd", project: Project::Etcd, conda_package: "etcd", version: "3.4.16" };

/// Where `etcd` and the Kubernetes servers are.
#[derive(Debug)]
pub struct Programs {
    paths: Vec<PathBuf>,
}

impl Programs {
    /// From `PATH`, else from conda-forge, else from the projects' own releases. `BELLOWS_KUBERNETES=1.30.3` asks for
    /// that version, and then `PATH` is not used for them.
    pub fn get() -> Result<&'static Self> {
        static FOUND: OnceLock<Result<Programs>> = OnceLock::new();
        let found = FOUND.get_or_init(|| {
            let version = std::env::var(VERSION_VARIABLE).ok();
            Self::provide(version.as_deref(), &Installer::from_environment()?)
        });
        found.as_ref().map_err(|error| anyhow!("cannot set up a control plane: {error:#}"))
    }

    /// The 34 of Kubernetes 1.34.3, as the scheduler itself reports it.
    pub fn minor_version(&self) -> Result<u32> {
        let printed = output_of(self.command("kube-scheduler").arg("--version"))?;
        let minor = printed.split('.').nth(1).and_then(|minor| minor.parse().ok());
        minor.with_context(|| format!("kube-scheduler --version printed no version: {printed}"))
    }

    pub(crate) fn provide(version: Option<&str>, installer: &Installer) -> Result<Self> {
        // All or none come from PATH, so that the servers are of one version.
        let on_path: Option<Vec<PathBuf>> =
            SERVERS.into_iter().chain([ETCD.name]).map(|name| installer.on_path(name)).collect();
        if let (None, Some(paths)) = (version, on_path) {
            return Ok(Self { paths });
        }
        let version = version.unwrap_or(KUBERNETES_VERSION);
        let is_full_version = version.split('.').map(|part| part.parse::<u32>().is_ok()).eq([true; 3]);
        ensure!(is_full_version, "{VERSION_VARIABLE} must be a version such as {KUBERNETES_VERSION}, not {version:?}");
        let servers = SERVERS.map(|name| Program {
            name,
            project: Project::Kubernetes,
            conda_package: "kubernetes-server",
            version,
        });
        let paths = servers.iter().chain([&ETCD]).map(|program| installer.install(program));
        Ok(Self { paths: paths.collect::<Result<_>>()? })
    }

    pub(crate) fn command(&self, name: &str) -> Command {
        let found = self.paths.iter().find(|path| path.ends_with(name));
        Command::new(found.cloned().unwrap_or_else(|| name.into()))
    }
}

//! Finds the control plane's programs, and installs pinned versions where they are missing.

use crate::download::{self, Origins};
use crate::process::run;
use anyhow::{Context, Result, anyhow};
use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

pub(crate) const KUBERNETES_VERSION: &str = "1.34.3";
pub(crate) const KUBERNETES_PROGRAMS: [&str; 3] = ["kube-apiserver", "kube-scheduler", "kube-controller-manager"];
const CONDA_ETCD: &str = "etcd=3.4.16";

/// Where `etcd` and the Kubernetes servers are.
#[derive(Debug)]
pub struct Programs {
    folders: Vec<PathBuf>,
}

/// Cargo's output folder, judging by where this program runs from.
pub fn target_dir() -> Result<PathBuf> {
    let program = std::env::current_exe()?;
    let profile = program.ancestors().find(|folder| folder.ends_with("debug") || folder.ends_with("release"));
    Ok(profile.and_then(Path::parent).context("this program must be run from Cargo's target folder")?.into())
}

/// Makes other processes that install into `home` wait until the returned file is dropped.
pub(crate) fn lock(home: &Path) -> Result<File> {
    std::fs::create_dir_all(home)?;
    let file = File::create(home.join("lock"))?;
    file.lock()?;
    Ok(file)
}

impl Programs {
    /// From `PATH`, else from conda-forge, else from the projects' own releases.
    pub fn get() -> Result<&'static Self> {
        static FOUND: OnceLock<Result<Programs>> = OnceLock::new();
        let path = std::env::var_os("PATH").unwrap_or_default();
        let found = FOUND.get_or_init(|| Self::provide(&path, &target_dir()?.join("testbed"), &Origins::official()));
        found.as_ref().map_err(|error| anyhow!("cannot set up a control plane: {error:#}"))
    }

    pub(crate) fn provide(path: &OsStr, home: &Path, origins: &Origins) -> Result<Self> {
        let on_path = Self { folders: std::env::split_paths(path).collect() };
        if on_path.is_complete() {
            return Ok(on_path);
        }
        let _lock = lock(home)?;
        let conda = home.join(format!("conda-{KUBERNETES_VERSION}"));
        let releases = home.join(KUBERNETES_VERSION);
        let installed = Self { folders: vec![releases.clone(), conda.join("bin")] };
        let manager = ["micromamba", "mamba", "conda"].into_iter().find_map(|name| on_path.find(name));
        if !installed.is_complete()
            && let Some(manager) = manager
            && let Err(error) = install_with(&manager, &conda)
        {
            eprintln!("conda-forge did not work ({error:#}); trying the official downloads");
        }
        if !installed.is_complete() {
            download::install(origins, &releases)?;
        }
        Ok(installed)
    }

    fn is_complete(&self) -> bool {
        KUBERNETES_PROGRAMS.into_iter().chain(["etcd"]).all(|name| self.find(name).is_some())
    }

    fn find(&self, name: &str) -> Option<PathBuf> {
        self.folders.iter().map(|folder| folder.join(name)).find(|path| path.is_file())
    }

    pub(crate) fn command(&self, name: &str) -> Command {
        Command::new(self.find(name).unwrap_or_else(|| name.into()))
    }
}

fn install_with(manager: &Path, prefix: &Path) -> Result<()> {
    eprintln!("Installing Kubernetes {KUBERNETES_VERSION} and etcd from conda-forge into {}", prefix.display());
    if prefix.exists() {
        std::fs::remove_dir_all(prefix)?;
    }
    let mut command = Command::new(manager);
    command.args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"]);
    run(command.arg(prefix).args([&format!("kubernetes-server={KUBERNETES_VERSION}"), CONDA_ETCD]))
}

//! Finds the control plane's programs, and installs pinned versions where they are missing.

use crate::download::{self, Origins};
use crate::process::run;
use crate::tools::output_of;
use anyhow::{Context, Result, anyhow, ensure};
use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

const DEFAULT_VERSION: &str = "1.34.3";
const VERSION_VARIABLE: &str = "BELLOWS_KUBERNETES";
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
    /// From `PATH`, else from conda-forge, else from the projects' own releases. `BELLOWS_KUBERNETES=1.30.3` asks for
    /// that version, and then `PATH` is not used for them.
    pub fn get() -> Result<&'static Self> {
        static FOUND: OnceLock<Result<Programs>> = OnceLock::new();
        let found = FOUND.get_or_init(|| {
            let path = std::env::var_os("PATH").unwrap_or_default();
            let version = std::env::var(VERSION_VARIABLE).ok();
            Self::provide(version.as_deref(), &path, &target_dir()?.join("testbed"), &Origins::official())
        });
        found.as_ref().map_err(|error| anyhow!("cannot set up a control plane: {error:#}"))
    }

    /// The 34 of Kubernetes 1.34.3, as the scheduler itself reports it.
    pub fn minor_version(&self) -> Result<u32> {
        let printed = output_of(self.command("kube-scheduler").arg("--version"))?;
        let minor = printed.split('.').nth(1).and_then(|minor| minor.parse().ok());
        minor.with_context(|| format!("kube-scheduler --version printed no version: {printed}"))
    }

    pub(crate) fn provide(version: Option<&str>, path: &OsStr, home: &Path, origins: &Origins) -> Result<Self> {
        let on_path = Self { folders: std::env::split_paths(path).collect() };
        if version.is_none() && on_path.is_complete() {
            return Ok(on_path);
        }
        let version = version.unwrap_or(DEFAULT_VERSION);
        let is_full_version = version.split('.').map(|part| part.parse::<u32>().is_ok()).eq([true; 3]);
        ensure!(is_full_version, "{VERSION_VARIABLE} must be a version such as {DEFAULT_VERSION}, not {version:?}");
        let _lock = lock(home)?;
        let conda = home.join(format!("conda-{version}"));
        let releases = home.join(version);
        let installed = Self { folders: vec![releases.clone(), conda.join("bin")] };
        let manager = ["micromamba", "mamba", "conda"].into_iter().find_map(|name| on_path.find(name));
        if !installed.is_complete()
            && let Some(manager) = manager
            && let Err(error) = install_with(&manager, version, &conda)
        {
            eprintln!("conda-forge did not work ({error:#}); trying the official downloads");
        }
        if !installed.is_complete() {
            download::install(origins, version, &releases)?;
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

fn install_with(manager: &Path, version: &str, prefix: &Path) -> Result<()> {
    eprintln!("Installing Kubernetes {version} and etcd from conda-forge into {}", prefix.display());
    if prefix.exists() {
        std::fs::remove_dir_all(prefix)?;
    }
    let mut command = Command::new(manager);
    command.args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"]);
    run(command.arg(prefix).args([&format!("kubernetes-server={version}"), CONDA_ETCD]))
}

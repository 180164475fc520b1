//! Programs beyond the control plane's, each from `PATH` or else from conda-forge.

use crate::process::run;
use crate::programs::{lock, target_dir};
use anyhow::{Context, Result, ensure};
use std::path::PathBuf;
use std::process::Command;

#[derive(Clone, Copy, Debug)]
pub struct Tool {
    name: &'static str,
    package: &'static str,
}

impl Tool {
    pub const COREDNS: Self = Self { name: "coredns", package: "coredns=1.8.4" };
    pub const HELM: Self = Self { name: "helm", package: "kubernetes-helm=4.2.0" };
    pub const KIND: Self = Self { name: "kind", package: "kubernetes-kind=0.31.0" };
    pub const KUBECTL: Self = Self { name: "kubectl", package: "kubernetes-client=1.34.3" };
    pub const KUBELET: Self = Self { name: "kubelet", package: "kubernetes-node=1.34.3" };
    pub const PROMETHEUS: Self = Self { name: "prometheus", package: "prometheus=2.34.0" };
    pub const FOR_THE_CHART: [Self; 3] = [Self::HELM, Self::KUBECTL, Self::PROMETHEUS];

    pub fn path(self) -> Result<PathBuf> {
        let Self { name, package } = self;
        if let Some(found) = on_path(name) {
            return Ok(found);
        }
        let home = target_dir()?.join("testbed");
        let _lock = lock(&home)?;
        let prefix = home.join(package.replace('=', "-"));
        // Written last, so that an interrupted install is done again.
        let done = prefix.join("installed");
        if !done.exists() {
            let manager = ["micromamba", "mamba", "conda"].into_iter().find_map(on_path);
            let manager = manager.with_context(|| format!("put {name} on PATH, or micromamba to install it with"))?;
            eprintln!("Installing {package} from conda-forge into {}", prefix.display());
            if prefix.exists() {
                std::fs::remove_dir_all(&prefix)?;
            }
            let mut command = Command::new(manager);
            command.args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"]);
            run(command.arg(&prefix).arg(package))?;
            std::fs::write(done, "")?;
        }
        Ok(prefix.join("bin").join(name))
    }

    pub fn command(self) -> Result<Command> {
        self.path().map(Command::new)
    }
}

fn on_path(name: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(name)).find(|path| path.is_file())
}

/// What a command prints. If it fails, the error has all that it said.
pub fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot start {:?}", command.get_program()))?;
    let printed = String::from_utf8_lossy(&output.stdout);
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed with {}:\n{printed}{errors}", output.status);
    Ok(printed.into_owned())
}

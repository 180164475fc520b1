//! Installs the programs that the tests run: from conda-forge where a conda client is at hand, or else by download.

#[cfg(test)]
mod tests;

use crate::download::download;
use crate::releases::Program;
use anyhow::{Context, Result};
use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use xtask::{run, target_dir};

pub(crate) struct Installer {
    /// The value of `PATH`.
    path: OsString,
    /// The folder to install in.
    pub home: PathBuf,
    mirror: Option<String>,
}

impl Installer {
    pub fn from_environment() -> Result<Self> {
        Ok(Self {
            path: std::env::var_os("PATH").unwrap_or_default(),
            home: target_dir()?.join("testbed"),
            mirror: std::env::var("BELLOWS_DOWNLOAD_MIRROR").ok(),
        })
    }

    pub fn on_path(&self, name: &str) -> Option<PathBuf> {
        std::env::split_paths(&self.path).map(|folder| folder.join(name)).find(|path| path.is_file())
    }

    /// Makes other processes that install wait until the returned file is dropped.
    pub fn lock(&self) -> Result<File> {
        std::fs::create_dir_all(&self.home)?;
        let file = File::create(self.home.join("lock"))?;
        file.lock()?;
        Ok(file)
    }

    /// Installs the program unless that is done already, and returns its path.
    pub fn install(&self, program: &Program) -> Result<PathBuf> {
        let Program { name, conda_package, version, .. } = *program;
        let _lock = self.lock()?;
        let downloaded = self.home.join(format!("downloads/{name}-{}/{name}", program.release_version()));
        if downloaded.exists() {
            return Ok(downloaded);
        }
        let prefix = self.home.join(format!("{conda_package}-{version}"));
        // Written last, so that an interrupted install is done again.
        let done = prefix.join("installed");
        if !done.exists()
            && let Some(client) = ["micromamba", "mamba", "conda"].into_iter().find_map(|name| self.on_path(name))
        {
            match install_with(&client, &format!("{conda_package}={version}"), &prefix) {
                Ok(()) => std::fs::write(&done, "")?,
                Err(error) => eprintln!("conda-forge did not work ({error:#}); trying the project's own release"),
            }
        }
        if done.exists() {
            return Ok(prefix.join("bin").join(name));
        }
        download(program, self.mirror.as_deref(), &downloaded)
            .with_context(|| format!("{name} could not be installed; put it or micromamba on PATH"))?;
        Ok(downloaded)
    }
}

fn install_with(client: &Path, package: &str, prefix: &Path) -> Result<()> {
    eprintln!("Installing {package} from conda-forge into {}", prefix.display());
    if prefix.exists() {
        std::fs::remove_dir_all(prefix)?;
    }
    let mut command = Command::new(client);
    command.args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"]);
    run(command.arg(prefix).arg(package))
}

use crate::eventually;
use anyhow::{Context, Result};
use bellows_testbed::{Process, target_dir};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

/// The binary under test, running. Dropping this is `kill -9`.
pub struct Bellows(pub Process);

impl Bellows {
    /// `BELLOWS_E2E_BINARY`, or else the debug build.
    pub fn command() -> Result<Command> {
        let given = std::env::var_os("BELLOWS_E2E_BINARY").map(PathBuf::from);
        Ok(Command::new(given.map_or_else(|| target_dir().map(|target| target.join("debug/bellows")), Ok)?))
    }

    pub fn start(command: &mut Command, folder: &Path) -> Result<Self> {
        Process::spawn(command, &folder.join(format!("bellows-{}.log", fastrand::u32(..)))).map(Self)
    }

    /// The lines of its log that contain `text`.
    pub fn logged(&self, text: &str) -> Vec<String> {
        self.0.log().lines().filter(|line| line.contains(text)).map(Into::into).collect()
    }

    pub async fn logs(&self, text: &str) -> Result<()> {
        eventually(&format!("Bellows logs {text:?}"), async || Ok(!self.logged(text).is_empty())).await
    }

    pub async fn exit_status(&mut self) -> Result<ExitStatus> {
        eventually("Bellows exits", async || Ok(self.0.exit_status()?.is_some())).await?;
        self.0.exit_status()?.context("it has no exit status")
    }

    pub async fn terminate(&mut self) -> Result<ExitStatus> {
        self.0.signal("TERM")?;
        self.exit_status().await
    }
}

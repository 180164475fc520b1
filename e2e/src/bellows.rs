//! Starts the binary under test, reads its log and stops it.

use crate::eventually;
use anyhow::{Context, Result};
use bellows_testbed::{Process, target_dir};
use std::path::Path;
use std::process::{Command, ExitStatus};

/// The binary under test, running. Dropping this is `kill -9`.
pub struct Bellows(pub Process);

impl Bellows {
    /// `BELLOWS_E2E_BINARY`, or else the debug build.
    pub fn command() -> Result<Command> {
        match std::env::var_os("BELLOWS_E2E_BINARY") {
            Some(binary) => Ok(Command::new(binary)),
            None => Ok(Command::new(target_dir()?.join("debug/bellows"))),
        }
    }

    pub fn start(command: &mut Command, folder: &Path) -> Result<Self> {
        Process::spawn(command, &folder.join(format!("bellows-{}.log", fastrand::u32(..)))).map(Self)
    }

    /// The lines of its log that contain `text`.
    pub fn logged(&self, text: &str) -> Vec<String> {
        self.0.log().lines().filter(|line| line.contains(text)).map(Into::into).collect()
    }

    /// Waits until its log contains `text`.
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

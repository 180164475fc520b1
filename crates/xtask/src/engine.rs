//! Docker or Podman, whichever this host has.

use anyhow::{Result, bail};
use std::process::Command;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Engine {
    Docker,
    Podman,
}

impl Engine {
    /// Names the engine to use. Scripts and programs that a task starts are told in the same way.
    pub const VARIABLE: &str = "BELLOWS_ENGINE";

    /// The engine that `BELLOWS_ENGINE` names, or else the first that answers.
    pub fn find() -> Result<Self> {
        let candidates: &[Self] = match std::env::var(Self::VARIABLE).unwrap_or_default().as_str() {
            "" => &[Self::Docker, Self::Podman],
            "docker" => &[Self::Docker],
            "podman" => &[Self::Podman],
            other => bail!("{} must be docker or podman, not {other:?}", Self::VARIABLE),
        };
        let mut failures = String::new();
        for engine in candidates {
            match engine.check() {
                Ok(()) => return Ok(*engine),
                Err(error) => failures += &format!("\n  {}: {error}", engine.name()),
            }
        }
        bail!("this needs Docker or Podman, and none answers:{failures}")
    }

    fn check(self) -> Result<()> {
        // Each has a field that the other lacks, which tells Docker from a `docker` that runs Podman.
        let format = match self {
            Self::Docker => "--format={{.Server.Platform.Name}}",
            Self::Podman => "--format={{.Client.OsArch}}",
        };
        let output = self.command().args(["version", format]).output()?;
        if !output.status.success() {
            bail!("{}", String::from_utf8_lossy(&output.stderr).trim());
        }
        Ok(())
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Docker => "docker",
            Self::Podman => "podman",
        }
    }

    pub fn command(self) -> Command {
        Command::new(self.name())
    }
}

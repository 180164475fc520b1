//! What `cargo xtask` shares with the tests and programs that it starts. The tasks are in the `xtask` binary.

mod engine;

pub use engine::Engine;

use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use std::process::Command;

/// Cargo's output folder, judging by where this program runs from.
pub fn target_dir() -> Result<PathBuf> {
    let program = std::env::current_exe()?;
    let profile = program.ancestors().find(|folder| folder.ends_with("debug") || folder.ends_with("release"));
    Ok(profile.and_then(Path::parent).context("this program must be run from Cargo's target folder")?.into())
}

/// Runs a command whose output the user sees.
pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start {:?}", command.get_program()))?;
    ensure!(status.success(), "{:?} failed with {status}", command.get_program());
    Ok(())
}

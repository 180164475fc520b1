//! Builds the release that the upgrade test starts from, out of this repository's history.

use crate::{cargo, image};
use anyhow::{Context, Result};
use std::path::PathBuf;
use std::process::Command;
use xtask::{Engine, run, target_dir};

/// Every commit of the main branch counts as a release. This is the oldest whose stored state today's must read.
const COMMIT: &str = "54331876c0658eb9404d12c95ad8f9d52f0a8077";

/// Builds its image as `tag`, and returns the folder of its chart.
pub fn build(engine: Engine, tag: &str) -> Result<PathBuf> {
    let source = target_dir()?.join(format!("testbed/bellows-{COMMIT:.7}"));
    let archive = source.with_extension("tar");
    std::fs::create_dir_all(&source)?;
    run(Command::new("git").args(["archive", COMMIT, "--output"]).arg(&archive)).with_context(|| {
        format!("the upgrade test needs a clone that has commit {COMMIT:.7}; try `git fetch --unshallow`")
    })?;
    run(Command::new("tar").arg("-xf").arg(&archive).arg("-C").arg(&source))?;

    eprintln!("Building commit {COMMIT:.7}, which the upgrade test starts from");
    // The test uses the fake cloud, and the AWS SDK would double the time.
    let mut build = cargo(&["build", "--quiet", "--locked", "--no-default-features", "-p", "bellows-autoscaler"]);
    run(build.current_dir(&source).args(["--target-dir=target", "--config=profile.dev.debug=false"]))?;
    image::build_last_stage(engine, &source, &source.join("target/debug/bellows"), tag)?;
    Ok(source.join("deploy/chart"))
}

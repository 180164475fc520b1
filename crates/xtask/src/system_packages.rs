//! What the tests need and only the system's package manager can install.

use anyhow::{Context, Result};
use std::process::Command;
use xtask::run;

/// The report page is tested in Chromium, and moto runs in a virtual environment, which Debian packages apart from Python.
pub fn ensure_for_the_tests() -> Result<()> {
    ensure("chromium", Command::new("chromium").arg("--version"))?;
    ensure("python3-venv", Command::new("python3").args(["-c", "import ensurepip, venv"]))
}

/// Installs Debian's package unless `check` succeeds.
fn ensure(package: &str, check: &mut Command) -> Result<()> {
    if check.output().is_ok_and(|output| output.status.success()) {
        return Ok(());
    }
    eprintln!("Installing {package} with apt-get");
    let is_root = Command::new("id").arg("-u").output().is_ok_and(|output| output.stdout.trim_ascii() == b"0");
    for args in [&["update"][..], &["install", "--yes", "--no-install-recommends", package]] {
        let mut command = Command::new(if is_root { "env" } else { "sudo" });
        run(command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get"]).args(args))
            .with_context(|| format!("the tests need {package}, and it could not be installed"))?;
    }
    Ok(())
}

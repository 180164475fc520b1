//! The report page is tested in Chromium, and that test does not skip.

use anyhow::{Context, Result};
use std::process::Command;

/// Installs Debian's package if there is no `chromium` on the path.
pub fn ensure_chromium() -> Result<()> {
    if Command::new("chromium").arg("--version").output().is_ok_and(|output| output.status.success()) {
        return Ok(());
    }
    eprintln!("installing chromium with apt-get, for the tests of the report page");
    let is_root = Command::new("id").arg("-u").output().is_ok_and(|output| output.stdout.trim_ascii() == b"0");
    for args in [&["update"][..], &["install", "--yes", "--no-install-recommends", "chromium"]] {
        let mut command = Command::new(if is_root { "env" } else { "sudo" });
        crate::run(command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get"]).args(args))
            .context("the tests need `chromium` on the PATH, and it could not be installed")?;
    }
    Ok(())
}

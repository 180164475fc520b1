//! `cargo xtask image`: the Dockerfile's last stage, around a binary that was built here.

use crate::{cargo, run};
use anyhow::{Context, Result, bail, ensure};
use std::path::{Path, PathBuf};
use std::process::Command;

pub enum Binary {
    Release,
    Debug,
    Given(PathBuf),
}

pub fn task(mut args: &[&str]) -> Result<()> {
    let mut binary = Binary::Release;
    let mut tag = concat!("bellows:", env!("CARGO_PKG_VERSION"));
    loop {
        args = match args {
            [] => break,
            ["--debug", rest @ ..] => {
                binary = Binary::Debug;
                rest
            }
            ["--binary", path, rest @ ..] => {
                binary = Binary::Given(path.into());
                rest
            }
            ["--tag", name, rest @ ..] => {
                tag = name;
                rest
            }
            [other, ..] => bail!("cannot use {other}; usage: cargo xtask image [--debug | --binary FILE] [--tag NAME]"),
        };
    }
    build(binary, tag)?;
    println!("Built {tag}");
    Ok(())
}

pub fn build(binary: Binary, tag: &str) -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "this takes the binary and its libraries from Linux; use deploy/Dockerfile");
    let program = std::env::current_exe()?;
    let target = program.ancestors().nth(2).context("xtask must be run from Cargo's target folder")?;
    let binary = match binary {
        Binary::Given(path) => path,
        // As the tests build it, so that nothing is built twice.
        Binary::Debug => {
            run(&mut cargo(&["build", "--workspace", "--all-targets"]))?;
            target.join("debug/bellows")
        }
        Binary::Release => {
            run(&mut cargo(&["build", "--release", "--locked", "-p", "bellows-autoscaler"]))?;
            target.join("release/bellows")
        }
    };
    let context = target.join(format!("image-{}", std::process::id()));
    std::fs::create_dir_all(&context)?;
    let built = assemble(&binary, &context, tag);
    std::fs::remove_dir_all(context)?;
    built
}

fn assemble(binary: &Path, context: &Path, tag: &str) -> Result<()> {
    run(Command::new("deploy/image/rootfs.sh").arg(binary).arg(context.join("rootfs")))?;
    let dockerfile = std::fs::read_to_string("deploy/Dockerfile")?;
    let (_, stage) =
        dockerfile.split_once("\nFROM scratch\n").context("deploy/Dockerfile has no stage from scratch")?;
    std::fs::write(context.join("Dockerfile"), format!("FROM scratch\n{}", stage.replace("--from=build /", "")))?;
    run(Command::new("docker").args(["build", "--quiet", "--tag", tag]).arg(context))
}

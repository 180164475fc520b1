//! `cargo xtask`. It has no heavy dependency, so that it builds nothing twice: each task builds
//! what it needs and runs that.

mod earlier_release;
mod image;
mod in_cluster;
mod system_packages;

use anyhow::{Result, bail};
use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use xtask::{run, target_dir};

const USAGE: &str = "usage: cargo xtask TASK

  bench [ARGS]... measure the release build; --help lists the benchmarks
  demo            scale a real control plane up and down with the fake cloud
  e2e (--kind [--offline] | --kubelet) [--binary FILE | --dockerfile] [-- FILTER]
                  run the chart and the image on a real node, then the other scenarios on that cluster
  image [--debug | --binary FILE | --dockerfile [--offline]] [--tag NAME]
                  build the image with Docker or Podman; only --dockerfile without --offline pulls anything
  manifests       render deploy/manifests from the chart
  instance-table  rewrite the built-in table of EC2 instance types from DescribeInstanceTypes
  test [ARGS]...  run every test that needs no container, end to end too; ARGS go to `cargo test`";

fn main() -> Result<()> {
    // Paths on the command line are relative to this.
    let users_folder = std::env::current_dir()?;
    std::env::set_current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."))?;
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
        ["bench", rest @ ..] => {
            let packages = ["-p", "bellows-autoscaler", "-p", "bellows-bench"];
            run(cargo(&["build", "--release", "--no-default-features"]).args(packages))?;
            bail!(Command::new(built("../release/bellows-bench")?).args(rest).exec())
        }
        ["demo"] => {
            // For a short first run, it leaves out AWS, debug information and incremental state.
            let mut build = cargo(&["build", "--no-default-features", "--config=profile.dev.debug=false"]);
            build.args(["-p", "bellows-autoscaler", "--bin=bellows", "-p", "bellows-e2e", "--bin=bellows-demo"]);
            run(build.arg("--config=profile.dev.incremental=false"))?;
            // It replaces this process, so that it gets the signals and can clean up.
            bail!(Command::new(built("bellows-demo")?).exec())
        }
        ["--help"] | ["e2e" | "image", "--help"] => {
            println!("{USAGE}");
            Ok(())
        }
        ["e2e", rest @ ..] => in_cluster::task(rest, &users_folder),
        ["image", rest @ ..] => image::task(rest, &users_folder),
        ["manifests"] => {
            run(cargo(&["test", "--workspace", "--test", "deploy", "plain::match"]).env("BELLOWS_REWRITE", "1"))
        }
        ["instance-table"] => {
            run(&mut cargo(&["run", "-p", "bellows-cloud-aws", "--", "crates/cloud-aws/data/instance-types.csv"]))
        }
        ["test", rest @ ..] => {
            system_packages::ensure_for_the_tests()?;
            run(&mut cargo(&["build", "--workspace", "--all-targets"]))?;
            run(&mut Command::new(built("bellows-test-setup")?))?;
            run(cargo(&["test", "--workspace", "--no-fail-fast"]).args(rest))
        }
        _ => {
            eprintln!("{USAGE}");
            std::process::exit(2)
        }
    }
}

fn cargo(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.args(args);
    // Some build scripts watch these, and would run again after a plain `cargo build`.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(&name);
        }
    }
    command
}

/// A program of this workspace.
fn built(name: &str) -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(name))
}

/// The command that runs `e2e/isolate.sh` with these arguments.
fn isolated(args: &[&OsStr]) -> Result<Command> {
    let mut command = Command::new("unshare");
    command.args(["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "e2e/isolate.sh"]);
    command.arg(target_dir()?.join("testbed/isolated")).args(args);
    Ok(command)
}

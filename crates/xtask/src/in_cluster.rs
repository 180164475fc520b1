//! `cargo xtask e2e`: builds the image, and hands over to the program that makes the cluster.

use crate::image::{self, Binary};
use crate::{built, cargo, run};
use anyhow::{Result, bail};
use std::os::unix::process::CommandExt;

const USAGE: &str = "usage: cargo xtask e2e --kind [--offline] | --kubelet [--binary FILE] [-- FILTER]";
const IMAGE: &str = "localhost/bellows:e2e";

pub fn task(mut args: &[&str]) -> Result<()> {
    let mut binary = Binary::Debug;
    let mut cluster = Vec::new();
    let mut filter = "";
    loop {
        args = match args {
            [] => break,
            ["--", given] => {
                filter = given;
                break;
            }
            ["--binary", path, rest @ ..] => {
                binary = Binary::Given(path.into());
                rest
            }
            [flag, rest @ ..] => {
                cluster.push(*flag);
                rest
            }
        };
    }
    cluster.sort_unstable();
    let cluster = match cluster[..] {
        ["--kind"] => "kind",
        ["--kind", "--offline"] => "offline-kind",
        ["--kubelet"] => "kubelet",
        _ => bail!(USAGE),
    };
    run(&mut cargo(&["build", "--workspace", "--all-targets"]))?;
    image::build(binary, IMAGE)?;

    let mut driver = built("bellows-in-cluster")?;
    // It runs Cargo too, and so must lose the same variables.
    for (name, _) in cargo(&[]).get_envs() {
        driver.env_remove(name);
    }
    // It replaces this process, so that it gets the signals and can clean up.
    bail!(driver.args([cluster, IMAGE, filter]).exec())
}

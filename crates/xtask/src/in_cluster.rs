//! `cargo xtask e2e`: builds the images and installs the programs, then hands over to the program that makes the cluster.

use crate::image::{self, Binary};
use crate::{built, cargo, earlier_release, isolated};
use anyhow::{Result, bail};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use xtask::{Engine, run};

const USAGE: &str =
    "usage: cargo xtask e2e (--kind [--offline] | --kubelet) [--binary FILE | --dockerfile] [-- FILTER]";

#[derive(Clone, Copy, PartialEq)]
enum Cluster {
    Kind,
    OfflineKind,
    Kubelet,
}

struct Options<'a> {
    cluster: Cluster,
    binary: Binary,
    filter: &'a str,
}

fn parse<'a>(mut args: &[&'a str], users_folder: &Path) -> Result<Options<'a>> {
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
            ["--", ..] => bail!("`--` takes one filter, which is part of a test's name; {USAGE}"),
            ["--binary", path, rest @ ..] => {
                binary = Binary::Given(users_folder.join(path));
                rest
            }
            ["--dockerfile", rest @ ..] => {
                binary = Binary::Dockerfile;
                rest
            }
            [flag @ ("--kind" | "--offline" | "--kubelet"), rest @ ..] => {
                cluster.push(*flag);
                rest
            }
            [other, ..] => bail!("cannot use {other}; {USAGE}"),
        };
    }
    cluster.sort_unstable();
    let cluster = match cluster[..] {
        ["--kind"] => Cluster::Kind,
        ["--kind", "--offline"] => Cluster::OfflineKind,
        ["--kubelet"] => Cluster::Kubelet,
        _ => bail!("choose one cluster; {USAGE}"),
    };
    if cluster == Cluster::OfflineKind && matches!(binary, Binary::Dockerfile) {
        binary = Binary::OfflineDockerfile;
    }
    Ok(Options { cluster, binary, filter })
}

pub fn task(args: &[&str], users_folder: &Path) -> Result<()> {
    let Options { cluster, binary, filter } = parse(args, users_folder)?;
    let engine = Engine::find()?;
    let current_image = image::local_tag("bellows")?;
    let earlier_image = image::local_tag("bellows-earlier")?;
    let node_image = image::local_tag("bellows-kind-node")?;
    // What the host lacks is reported before the long builds.
    match cluster {
        Cluster::Kind => {}
        Cluster::OfflineKind => image::assemble_base("e2e/offline/build-node-image.sh", engine, &node_image)?,
        Cluster::Kubelet => run(&mut Command::new("e2e/kubelet/check-host.sh"))?,
    }
    run(&mut cargo(&["build", "--workspace", "--all-targets"]))?;
    // The tests may run with no network, so their programs are installed now.
    run(Command::new(built("bellows-test-setup")?).arg(if cluster == Cluster::Kubelet { "kubelet" } else { "kind" }))?;
    image::build(engine, binary, &current_image)?;
    let earlier_chart = earlier_release::build(engine, &earlier_image)?;

    let program = built("bellows-in-cluster")?;
    let mut driver = match (cluster, engine) {
        // Docker's daemon makes the network in the host's namespace, so the tests must stay there.
        (Cluster::Kind, _) | (Cluster::OfflineKind, Engine::Docker) => Command::new(program),
        (Cluster::OfflineKind, Engine::Podman) => isolated(&["--own-containers".as_ref(), program.as_ref()])?,
        (Cluster::Kubelet, _) => isolated(&[program.as_ref()])?,
    };
    let which = match cluster {
        Cluster::Kind => "kind",
        Cluster::OfflineKind => "offline-kind",
        Cluster::Kubelet => "kubelet",
    };
    // It runs Cargo too, and so must lose the same variables.
    for (name, _) in cargo(&[]).get_envs() {
        driver.env_remove(name);
    }
    driver.env(Engine::VARIABLE, engine.name()).env("BELLOWS_E2E_NODE_IMAGE", &node_image);
    driver.env("BELLOWS_E2E_IMAGE", &current_image).env("BELLOWS_E2E_EARLIER_IMAGE", &earlier_image);
    driver.env("BELLOWS_E2E_EARLIER_CHART", earlier_chart);
    // It replaces this process, so that it gets the signals and can clean up.
    bail!(driver.args([which, filter]).exec())
}

//! `cargo xtask image`: builds the image, around a binary from this host or through the whole Dockerfile.

use crate::{cargo, isolated};
use anyhow::{Context, Result, bail, ensure};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use xtask::{Engine, run, target_dir};

const USAGE: &str = "usage: cargo xtask image [--debug | --binary FILE | --dockerfile [--offline]] [--tag NAME]";

/// Where the image's binary comes from.
pub enum Binary {
    Release,
    Debug,
    Given(PathBuf),
    /// The Dockerfile's build stage, on its published base image.
    Dockerfile,
    /// The same stage, on a base image that is assembled here.
    OfflineDockerfile,
}

pub fn task(mut args: &[&str], users_folder: &Path) -> Result<()> {
    let mut flags = Vec::new();
    let mut tag = concat!("bellows:", env!("CARGO_PKG_VERSION"));
    while let [first, rest @ ..] = args {
        args = rest;
        if let ("--tag", [name, rest @ ..]) = (*first, rest) {
            tag = name;
            args = rest;
        } else {
            flags.push(*first);
        }
    }
    let binary = match flags[..] {
        [] => Binary::Release,
        ["--debug"] => Binary::Debug,
        ["--binary", path] => Binary::Given(users_folder.join(path)),
        ["--dockerfile"] => Binary::Dockerfile,
        ["--dockerfile", "--offline"] | ["--offline", "--dockerfile"] => Binary::OfflineDockerfile,
        _ => bail!("`{}` is not one of the choices; {USAGE}", flags.join(" ")),
    };
    let engine = Engine::find()?;
    build(engine, binary, tag)?;
    println!("Built {tag} with {}", engine.name());
    Ok(())
}

pub fn build(engine: Engine, binary: Binary, tag: &str) -> Result<()> {
    let whole_dockerfile = ["build", "--file=deploy/Dockerfile", "--tag", tag, "."];
    let binary = match binary {
        Binary::Dockerfile => return run(engine.command().args(whole_dockerfile)),
        Binary::OfflineDockerfile => {
            let base = local_tag("bellows-rust")?;
            assemble_base("e2e/offline/build-rust-image.sh", engine, &base)?;
            let on_that_base = ["--network=none", &format!("--build-arg=BUILD_IMAGE={base}")];
            return run(isolated(&[engine.name().as_ref()])?.args(whole_dockerfile).args(on_that_base));
        }
        Binary::Given(path) => path,
        // As the tests build it, so that nothing is built twice.
        Binary::Debug => {
            run(&mut cargo(&["build", "--workspace", "--all-targets"]))?;
            target_dir()?.join("debug/bellows")
        }
        Binary::Release => {
            run(&mut cargo(&["build", "--release", "--locked", "-p", "bellows-autoscaler"]))?;
            target_dir()?.join("release/bellows")
        }
    };
    build_last_stage(engine, Path::new("."), &binary, tag)
}

/// A tag of this checkout's own, so that two checkouts on one host never test each other's images.
pub fn local_tag(name: &str) -> Result<String> {
    let mut hasher = DefaultHasher::new();
    target_dir()?.hash(&mut hasher);
    Ok(format!("localhost/{name}:e2e-{:08x}", hasher.finish() as u32))
}

/// Runs one of the scripts that make an image from packages, for hosts that can pull none.
pub fn assemble_base(script: &str, engine: Engine, tag: &str) -> Result<()> {
    run(Command::new(script).env(Engine::VARIABLE, engine.name()).arg(tag).arg(target_dir()?.join("testbed")))
}

/// Builds the last stage of the Dockerfile in the checkout `source`, around a binary from this host.
pub fn build_last_stage(engine: Engine, source: &Path, binary: &Path, tag: &str) -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "this takes the binary and its libraries from Linux; use --dockerfile");
    let context = target_dir()?.join(format!("image-{}", std::process::id()));
    std::fs::create_dir_all(&context).with_context(|| format!("cannot create {}", context.display()))?;
    let built = lay_out_context(source, binary, &context)
        .and_then(|()| run(engine.command().args(["build", "--quiet", "--tag", tag]).arg(&context)));
    std::fs::remove_dir_all(context)?;
    built
}

fn lay_out_context(source: &Path, binary: &Path, context: &Path) -> Result<()> {
    run(Command::new(source.join("deploy/image/rootfs.sh")).arg(binary).arg(context.join("rootfs")))?;
    let dockerfile = std::fs::read_to_string(source.join("deploy/Dockerfile"))?;
    let (_, stage) =
        dockerfile.split_once("\nFROM scratch\n").context("deploy/Dockerfile has no stage from scratch")?;
    Ok(std::fs::write(context.join("Dockerfile"), format!("FROM scratch\n{}", stage.replace("--from=build /", "")))?)
}

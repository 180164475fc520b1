//! Downloads a program from its project's release, and checks it against the published checksum.

use crate::releases::{Program, Release};
use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// A mirror serves `https://HOST/PATH` at `MIRROR/HOST/PATH`.
pub(crate) fn download(program: &Program, mirror: Option<&str>, destination: &Path) -> Result<()> {
    let Release { folder, file, checksums } = program.release()?;
    let folder = match mirror {
        Some(mirror) => format!("{}/{folder}", mirror.trim_end_matches('/')),
        None => format!("https://{folder}"),
    };
    let url = format!("{folder}/{file}");
    eprintln!("Downloading {url}");
    let listed = fetch(&format!("{folder}/{checksums}"))?;
    let listed = String::from_utf8_lossy(&listed);
    let digest =
        digest_of(&file, &listed).with_context(|| format!("{folder}/{checksums} has no checksum of {file}"))?;
    let mut bytes = fetch(&url)?;
    ensure!(digest == sha256(&bytes), "{url} does not match its checksum");
    if file.ends_with("gz") {
        bytes = unpack(&bytes, program.name).with_context(|| format!("cannot unpack {url}"))?;
    }
    place(&bytes, destination).with_context(|| format!("cannot write {}", destination.display()))
}

fn fetch(url: &str) -> Result<Vec<u8>> {
    let read = || ureq::get(url).call()?.into_body().into_with_config().limit(1 << 30).read_to_vec();
    read().with_context(|| format!("cannot download {url}"))
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

/// `listed` is the output of `sha256sum`, or a digest alone.
fn digest_of<'a>(file: &str, listed: &'a str) -> Option<&'a str> {
    listed.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [digest] => Some(digest),
        [digest, name] if name.ends_with(file) => Some(digest),
        _ => None,
    })
}

fn unpack(archive: &[u8], name: &str) -> Result<Vec<u8>> {
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(archive)).entries()? {
        let mut entry = entry?;
        if entry.header().entry_type().is_file() && entry.path()?.ends_with(name) {
            let mut program = Vec::new();
            entry.read_to_end(&mut program)?;
            return Ok(program);
        }
    }
    bail!("it holds no {name}")
}

/// Renames last, so that an interrupted install leaves nothing that looks whole.
fn place(program: &[u8], path: &Path) -> Result<()> {
    std::fs::create_dir_all(path.parent().context("it is in no folder")?)?;
    let partial = path.with_extension("partial");
    std::fs::write(&partial, program)?;
    std::fs::set_permissions(&partial, PermissionsExt::from_mode(0o755))?;
    Ok(std::fs::rename(partial, path)?)
}

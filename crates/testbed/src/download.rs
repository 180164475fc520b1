//! Installs the programs from the projects' own releases, checked against the published checksums.

use crate::programs::KUBERNETES_PROGRAMS;
use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

const ETCD_VERSION: &str = "3.6.5";

/// The folders that hold each project's releases.
pub(crate) struct Origins {
    kubernetes: String,
    etcd: String,
}

impl Origins {
    pub fn official() -> Self {
        Self {
            kubernetes: "https://dl.k8s.io/release".into(),
            etcd: "https://github.com/etcd-io/etcd/releases/download".into(),
        }
    }
}

fn architecture() -> Result<&'static str> {
    match (std::env::consts::OS, std::env::consts::ARCH) {
        ("linux", "x86_64") => Ok("amd64"),
        ("linux", "aarch64") => Ok("arm64"),
        (os, arch) => bail!("Kubernetes publishes no servers for {os} on {arch}; install micromamba and try again"),
    }
}

pub(crate) fn install(origins: &Origins, version: &str, folder: &Path) -> Result<()> {
    let arch = architecture()?;
    std::fs::create_dir_all(folder)?;
    for name in KUBERNETES_PROGRAMS.into_iter().filter(|name| !folder.join(name).exists()) {
        let url = format!("{}/v{version}/bin/linux/{arch}/{name}", origins.kubernetes);
        let checksum = String::from_utf8(fetch(&format!("{url}.sha256"))?)?;
        place(&fetch_checked(&url, &checksum)?, &folder.join(name))?;
    }

    let release = format!("{}/v{ETCD_VERSION}", origins.etcd);
    let archive = format!("etcd-v{ETCD_VERSION}-linux-{arch}.tar.gz");
    let sums = String::from_utf8(fetch(&format!("{release}/SHA256SUMS"))?)?;
    let checksum =
        sums.lines().find(|line| line.ends_with(&archive)).with_context(|| format!("{archive} has no checksum"))?;
    let packed = fetch_checked(&format!("{release}/{archive}"), checksum)?;
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(packed.as_slice())).entries()? {
        let mut entry = entry?;
        if entry.header().entry_type().is_file() && entry.path()?.ends_with("etcd") {
            let mut program = Vec::new();
            entry.read_to_end(&mut program)?;
            return place(&program, &folder.join("etcd"));
        }
    }
    bail!("{archive} holds no etcd")
}

fn fetch(url: &str) -> Result<Vec<u8>> {
    let read = || ureq::get(url).call()?.into_body().into_with_config().limit(1 << 30).read_to_vec();
    read().with_context(|| format!("cannot download {url}"))
}

fn sha256(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

/// `checksum` is a line that starts with the digest.
fn fetch_checked(url: &str, checksum: &str) -> Result<Vec<u8>> {
    eprintln!("Downloading {url}");
    let bytes = fetch(url)?;
    ensure!(checksum.split_whitespace().next() == Some(&sha256(&bytes)), "{url} does not match its checksum");
    Ok(bytes)
}

/// Renames last, so that an interrupted install leaves nothing that looks whole.
fn place(program: &[u8], path: &Path) -> Result<()> {
    let partial = path.with_extension("partial");
    std::fs::write(&partial, program)?;
    std::fs::set_permissions(&partial, PermissionsExt::from_mode(0o755))?;
    Ok(std::fs::rename(partial, path)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Programs;
    use std::collections::HashMap;
    use std::io::{BufRead, BufReader, Write};

    fn script(name: &str) -> Vec<u8> {
        format!("#!/bin/sh\necho {name}\n").into_bytes()
    }

    fn releases() -> HashMap<String, Vec<u8>> {
        let arch = architecture().unwrap();
        let mut files = HashMap::new();
        for name in KUBERNETES_PROGRAMS {
            files.insert(format!("/k/v1.34.3/bin/linux/{arch}/{name}.sha256"), sha256(&script(name)).into_bytes());
            files.insert(format!("/k/v1.34.3/bin/linux/{arch}/{name}"), script(name));
        }
        let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()));
        for name in ["etcdctl", "etcd"] {
            let mut header = tar::Header::new_gnu();
            header.set_size(script(name).len() as u64);
            archive.append_data(&mut header, format!("etcd-v3.6.5-linux-{arch}/{name}"), &*script(name)).unwrap();
        }
        let packed = archive.into_inner().unwrap().finish().unwrap();
        let name = format!("etcd-v3.6.5-linux-{arch}.tar.gz");
        files.insert(
            "/e/v3.6.5/SHA256SUMS".into(),
            format!("00  other.zip\n{}  {name}\n", sha256(&packed)).into_bytes(),
        );
        files.insert(format!("/e/v3.6.5/{name}"), packed);
        files
    }

    fn serve(files: HashMap<String, Vec<u8>>) -> Origins {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let root = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let head: Vec<_> =
                    BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
                let (status, body) =
                    files.get(head[0].split(' ').nth(1).unwrap()).map_or((404, &[][..]), |file| (200, file));
                write!(stream, "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len())
                    .unwrap();
                stream.write_all(body).unwrap();
            }
        });
        Origins { kubernetes: format!("{root}/k"), etcd: format!("{root}/e") }
    }

    #[test]
    fn with_nothing_on_the_path_the_releases_are_installed_once() {
        let home = tempfile::tempdir().unwrap();
        Programs::provide(None, "".as_ref(), home.path(), &serve(releases())).unwrap();
        let programs = Programs::provide(None, "".as_ref(), home.path(), &serve(HashMap::new())).unwrap();
        for name in KUBERNETES_PROGRAMS.into_iter().chain(["etcd"]) {
            let path = programs.command(name).get_program().to_owned();
            assert_eq!(std::fs::read(&path).unwrap(), script(name));
            assert_eq!(std::fs::metadata(&path).unwrap().permissions().mode() & 0o111, 0o111);
        }
    }

    #[test]
    fn another_version_is_looked_for_under_its_own_name() {
        let home = tempfile::tempdir().unwrap();
        let error_for = |version| {
            Programs::provide(Some(version), "".as_ref(), home.path(), &serve(releases())).unwrap_err().to_string()
        };
        assert!(error_for("1.30.3").contains("/k/v1.30.3/"));
        assert_eq!(error_for("1.30"), r#"BELLOWS_KUBERNETES must be a version such as 1.34.3, not "1.30""#);
    }

    #[test]
    fn a_file_that_fails_its_checksum_is_not_installed() {
        for (ending, program) in [("kube-scheduler", "kube-scheduler"), (".tar.gz", "etcd")] {
            let home = tempfile::tempdir().unwrap();
            let mut files = releases();
            files.iter_mut().find(|(path, _)| path.ends_with(ending)).unwrap().1.push(0);
            let error = Programs::provide(None, "".as_ref(), home.path(), &serve(files)).unwrap_err();
            assert!(error.to_string().ends_with(&format!("{ending} does not match its checksum")), "{error}");
            assert!(!home.path().join("1.34.3").join(program).exists());
        }
    }
}

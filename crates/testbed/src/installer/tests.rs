//! Installs from a mirror on loopback that has each project's own layout, with nothing on `PATH`.

use super::Installer;
use crate::download::sha256;
use crate::{Programs, Tool};
use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

const ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
const TOOLS: [(Tool, &str); 6] = [
    (Tool::COREDNS, "coredns"),
    (Tool::HELM, "helm"),
    (Tool::KIND, "kind"),
    (Tool::KUBECTL, "kubectl"),
    (Tool::KUBELET, "kubelet"),
    (Tool::PROMETHEUS, "prometheus"),
];

type Files = HashMap<String, Vec<u8>>;

fn script(name: &str) -> Vec<u8> {
    format!("#!/bin/sh\necho {name}\n").into_bytes()
}

fn archive(members: &[&str]) -> Vec<u8> {
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()));
    for member in members {
        let content = script(member.rsplit('/').next().unwrap());
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, member, &*content).unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

fn releases() -> Files {
    let mut files = Files::new();
    for name in ["kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubectl", "kubelet"] {
        let path = format!("/dl.k8s.io/release/v1.34.3/bin/linux/{ARCH}/{name}");
        files.insert(format!("{path}.sha256"), sha256(&script(name)).into_bytes());
        files.insert(path, script(name));
    }
    let mut publish = |folder: &str, file: &str, checksums: &str, content: Vec<u8>| {
        let file = file.replace("ARCH", ARCH);
        let listed = format!("00  other.zip\n{}  {file}\n", sha256(&content));
        files.insert(format!("{folder}/{}", checksums.replace("FILE", &file)), listed.into_bytes());
        files.insert(format!("{folder}/{file}"), content);
    };
    publish(
        "/github.com/coredns/coredns/releases/download/v1.8.4",
        "coredns_1.8.4_linux_ARCH.tgz",
        "FILE.sha256",
        archive(&["coredns"]),
    );
    publish(
        "/github.com/etcd-io/etcd/releases/download/v3.6.5",
        "etcd-v3.6.5-linux-ARCH.tar.gz",
        "SHA256SUMS",
        archive(&["etcd-v3.6.5/etcdctl", "etcd-v3.6.5/etcd"]),
    );
    publish(
        "/get.helm.sh",
        "helm-v4.2.0-linux-ARCH.tar.gz",
        "FILE.sha256sum",
        archive(&["linux/LICENSE", "linux/helm"]),
    );
    publish(
        "/github.com/kubernetes-sigs/kind/releases/download/v0.31.0",
        "kind-linux-ARCH",
        "FILE.sha256sum",
        script("kind"),
    );
    publish(
        "/github.com/prometheus/prometheus/releases/download/v2.34.0",
        "prometheus-2.34.0.linux-ARCH.tar.gz",
        "sha256sums.txt",
        archive(&["prometheus-2.34.0/prometheus.yml", "prometheus-2.34.0/prometheus"]),
    );
    files
}

fn installer(home: &Path, files: Files) -> Installer {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mirror = format!("http://{}/", listener.local_addr().unwrap());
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
    Installer { path: home.join("path").into(), home: home.into(), mirror: Some(mirror) }
}

#[track_caller]
fn assert_installed(path: &Path, name: &str) {
    assert_eq!(std::fs::read(path).unwrap(), script(name));
    assert_eq!(std::fs::metadata(path).unwrap().permissions().mode() & 0o111, 0o111);
}

#[test]
fn every_program_is_downloaded_once() {
    let home = tempfile::tempdir().unwrap();
    for files in [releases(), Files::new()] {
        let installer = installer(home.path(), files);
        let programs = Programs::provide(None, &installer).unwrap();
        for name in ["kube-apiserver", "kube-scheduler", "kube-controller-manager", "etcd"] {
            assert_installed(programs.command(name).get_program().as_ref(), name);
        }
        for (tool, name) in TOOLS {
            assert_installed(&tool.provide(&installer).unwrap(), name);
        }
    }
}

#[test]
fn a_conda_client_that_fails_leads_to_the_download() {
    let home = tempfile::tempdir().unwrap();
    std::fs::create_dir(home.path().join("path")).unwrap();
    std::os::unix::fs::symlink("/bin/false", home.path().join("path/micromamba")).unwrap();
    assert_installed(&Tool::HELM.provide(&installer(home.path(), releases())).unwrap(), "helm");
}

#[test]
fn another_version_is_looked_for_under_its_own_name() {
    let home = tempfile::tempdir().unwrap();
    let installer = installer(home.path(), releases());
    let error_for = |version| format!("{:#}", Programs::provide(Some(version), &installer).unwrap_err());
    assert!(error_for("1.30.3").contains("/release/v1.30.3/"));
    assert_eq!(error_for("1.30"), r#"BELLOWS_KUBERNETES must be a version such as 1.34.3, not "1.30""#);
}

#[test]
fn a_file_that_fails_its_checksum_is_not_installed() {
    let home = tempfile::tempdir().unwrap();
    let mut files = releases();
    for (path, content) in &mut files {
        if !path.to_lowercase().contains("sha256") {
            content.push(0);
        }
    }
    let installer = installer(home.path(), files);
    let errors = TOOLS.map(|(tool, _)| tool.provide(&installer).unwrap_err());
    for error in errors.into_iter().chain([Programs::provide(None, &installer).unwrap_err()]) {
        assert!(format!("{error:#}").ends_with("does not match its checksum"), "{error:#}");
    }
    assert!(!home.path().join("downloads").exists());
}

#[test]
fn a_file_with_no_checksum_is_not_installed() {
    let home = tempfile::tempdir().unwrap();
    let mut files = releases();
    *files.iter_mut().find(|(path, _)| path.ends_with("sha256sums.txt")).unwrap().1 = b"00  other.zip\n".into();
    let error = Tool::PROMETHEUS.provide(&installer(home.path(), files)).unwrap_err();
    assert!(format!("{error:#}").contains("sha256sums.txt has no checksum of prometheus-2.34.0"), "{error:#}");
}

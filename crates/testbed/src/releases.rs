//! Where each project publishes its programs and their checksums.

use anyhow::{Result, bail};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Project {
    CoreDns,
    Etcd,
    Helm,
    Kind,
    Kubernetes,
    Prometheus,
}

/// A program that the tests run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Program<'a> {
    pub name: &'static str,
    pub project: Project,
    pub conda_package: &'static str,
    pub version: &'a str,
}

/// One published file, which is a program or a gzipped tar archive that holds it.
pub(crate) struct Release {
    /// The host and the path, with no scheme.
    pub folder: String,
    pub file: String,
    /// The file in the same folder that has the SHA-256 digest of `file`.
    pub checksums: String,
}

impl Program<'_> {
    pub fn release_version(&self) -> &str {
        match self.project {
            // conda-forge has only an old etcd, and a download need not be that old.
            Project::Etcd => "3.6.5",
            _ => self.version,
        }
    }

    pub fn release(&self) -> Result<Release> {
        let (name, version) = (self.name, self.release_version());
        let arch = match (std::env::consts::OS, std::env::consts::ARCH) {
            ("linux", "x86_64") => "amd64",
            ("linux", "aarch64") => "arm64",
            (os, arch) => bail!("no download of {name} is known for {os} on {arch}; install micromamba and try again"),
        };
        let github = |repository: &str| format!("github.com/{repository}/releases/download/v{version}");
        Ok(match self.project {
            Project::CoreDns => Release {
                folder: github("coredns/coredns"),
                file: format!("coredns_{version}_linux_{arch}.tgz"),
                checksums: format!("coredns_{version}_linux_{arch}.tgz.sha256"),
            },
            Project::Etcd => Release {
                folder: github("etcd-io/etcd"),
                file: format!("etcd-v{version}-linux-{arch}.tar.gz"),
                checksums: "SHA256SUMS".into(),
            },
            Project::Helm => Release {
                folder: "get.helm.sh".into(),
                file: format!("helm-v{version}-linux-{arch}.tar.gz"),
                checksums: format!("helm-v{version}-linux-{arch}.tar.gz.sha256sum"),
            },
            Project::Kind => Release {
                folder: github("kubernetes-sigs/kind"),
                file: format!("kind-linux-{arch}"),
                checksums: format!("kind-linux-{arch}.sha256sum"),
            },
            Project::Kubernetes => Release {
                folder: format!("dl.k8s.io/release/v{version}/bin/linux/{arch}"),
                file: name.into(),
                checksums: format!("{name}.sha256"),
            },
            Project::Prometheus => Release {
                folder: github("prometheus/prometheus"),
                file: format!("prometheus-{version}.linux-{arch}.tar.gz"),
                checksums: "sha256sums.txt".into(),
            },
        })
    }
}

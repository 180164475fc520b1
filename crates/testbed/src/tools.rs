//! Programs beyond the control plane's, and their versions.

use crate::installer::Installer;
use crate::programs::KUBERNETES_VERSION;
use crate::releases::{Program, Project};
use anyhow::Result;
use std::path::PathBuf;
use std::process::Command;

#[derive(Clone, Copy, Debug)]
pub struct Tool(Program<'static>);

impl Tool {
    pub const COREDNS: Self = Self::new("coredns", Project::CoreDns, "coredns", "1.8.4");
    pub const HELM: Self = Self::new("helm", Project::Helm, "kubernetes-helm", "4.2.0");
    pub const KIND: Self = Self::new("kind", Project::Kind, "kubernetes-kind", "0.31.0");
    pub const KUBECTL: Self = Self::new("kubectl", Project::Kubernetes, "kubernetes-client", KUBERNETES_VERSION);
    pub const KUBELET: Self = Self::new("kubelet", Project::Kubernetes, "kubernetes-node", KUBERNETES_VERSION);
    pub const PROMETHEUS: Self = Self::new("prometheus", Project::Prometheus, "prometheus", "2.34.0");
    pub const FOR_THE_CHART: [Self; 3] = [Self::HELM, Self::KUBECTL, Self::PROMETHEUS];

    const fn new(name: &'static str, project: Project, conda_package: &'static str, version: &'static str) -> Self {
        Self(Program { name, project, conda_package, version })
    }

    /// From `PATH`, else from conda-forge, else from the project's own release.
    pub fn path(self) -> Result<PathBuf> {
        self.provide(&Installer::from_environment()?)
    }

    pub fn command(self) -> Result<Command> {
        self.path().map(Command::new)
    }

    pub(crate) fn provide(self, installer: &Installer) -> Result<PathBuf> {
        match installer.on_path(self.0.name) {
            Some(found) => Ok(found),
            None => installer.install(&self.0),
        }
    }
}

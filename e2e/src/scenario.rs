//! One test's cluster, namespace and files.

use crate::manifests::merged;
use crate::{Bellows, Cluster, Proxy, eventually, is_running, name_of, status_of};
use anyhow::{Context, Result, ensure};
use bellows_testbed::{ControlPlane, Setup};
use futures::FutureExt;
use serde_json::{Value, json};
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

pub(crate) const SCENARIO_LABEL: &str = "bellows.dev/e2e";

/// Upstream's timers, cut to seconds, and nothing that two runs could contend for.
const QUICK: [&str; 9] = [
    "--leader-elect=false",
    "--address=127.0.0.1:0",
    "--load-balancer-drain-time=1s",
    "--scan-interval=1s",
    "--scale-down-unneeded-time=2s",
    "--scale-down-delay-after-add=2s",
    "--scale-down-delay-after-failure=2s",
    "--node-delete-delay-after-taint=1s",
    "--max-drain-parallelism=10",
];

pub struct Scenario {
    pub cluster: Cluster,
    /// Bellows reaches the cluster through this, unless a test gives it another `--kubeconfig`.
    pub proxy: Proxy,
    pub kubeconfig: PathBuf,
    /// `None` on a cluster that was given.
    pub control_plane: Option<ControlPlane>,
    folder: TempDir,
    failed_steps: Vec<&'static str>,
}

impl Scenario {
    /// Runs a test on the cluster of `BELLOWS_E2E_KUBECONFIG`, or else on a control plane of its own.
    pub async fn run(test: impl AsyncFnOnce(&mut Self) -> Result<()>) -> Result<()> {
        static ONE_AT_A_TIME: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        let Some(kubeconfig) = std::env::var_os("BELLOWS_E2E_KUBECONFIG") else {
            return Self::run_on_own(Setup::default(), test).await;
        };
        let _turn = ONE_AT_A_TIME.lock().await;
        Self::run_on_shared(kubeconfig.into(), test).await
    }

    /// For tests that restart or configure the control plane.
    pub async fn run_on_own(setup: Setup, test: impl AsyncFnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let has_controllers = !setup.bare;
        let control_plane = ControlPlane::start(setup)?;
        Self::run_on(control_plane.kubeconfig(), Some(control_plane), async |s| {
            if has_controllers {
                s.until_namespace_is_ready().await?;
            }
            test(s).await
        })
        .await
    }

    /// Runs a test as a scenario of its own on this one's cluster, which saves starting a control plane. If it fails, later
    /// steps still run, and this scenario fails at its end.
    pub async fn step<F: AsyncFnOnce(&mut Self) -> Result<()>>(&mut self, test: F) {
        let name = std::any::type_name::<F>();
        eprintln!("--- step {name}");
        match AssertUnwindSafe(Self::run_on_shared(self.kubeconfig.clone(), test)).catch_unwind().await {
            Ok(Ok(())) => return,
            Ok(Err(error)) => eprintln!("--- step {name} failed: {error:#}"),
            Err(_) => eprintln!("--- step {name} panicked"),
        }
        self.failed_steps.push(name);
    }

    async fn run_on_shared(kubeconfig: PathBuf, test: impl AsyncFnOnce(&mut Self) -> Result<()>) -> Result<()> {
        Self::run_on(kubeconfig, None, async |s| {
            s.until_namespace_is_ready().await?;
            test(s).await
        })
        .await
    }

    /// No pod can be created until a controller has given the namespace its default ServiceAccount.
    async fn until_namespace_is_ready(&self) -> Result<()> {
        let has_account = async || self.cluster.get("ServiceAccount", "default").await.map(|_| true);
        eventually("the controllers have started", has_account).await
    }

    async fn run_on(
        kubeconfig: PathBuf,
        control_plane: Option<ControlPlane>,
        test: impl AsyncFnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let cluster = Cluster::connect(&kubeconfig, &format!("e2e-{:06x}", fastrand::u32(..1 << 24))).await?;
        let proxy = Proxy::start(cluster.client.clone()).await?;
        let mut this =
            Self { cluster, proxy, kubeconfig, control_plane, folder: tempfile::tempdir()?, failed_steps: Vec::new() };
        this.create(json!({"kind": "Namespace", "metadata": {"name": this.id()}})).await?;

        let outcome = AssertUnwindSafe(test(&mut this)).catch_unwind().await;
        if let Ok(Err(error)) = &outcome {
            // The test harness prints it last, where a log that is cut short loses it.
            eprintln!("--- failed: {error:#}");
        }
        if !matches!(outcome, Ok(Ok(()))) {
            this.print_logs()?;
            this.print_objects().await;
        }
        let cleaned = if this.control_plane.is_none() { this.clean_up().await } else { Ok(()) };
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        ensure!(this.failed_steps.is_empty(), "steps failed: {:?}", this.failed_steps);
        cleaned
    }

    /// Its namespace, and the value of the label on all that it makes.
    pub fn id(&self) -> &str {
        &self.cluster.namespace
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    fn selector(&self) -> String {
        format!("{SCENARIO_LABEL}={}", self.id())
    }

    pub async fn create(&self, object: Value) -> Result<Value> {
        self.cluster.create(merged(object, json!({"metadata": {"labels": {SCENARIO_LABEL: self.id()}}}))).await
    }

    /// The command for Bellows with short timers and no provider yet.
    pub fn command(&self) -> Result<Command> {
        let mut command = Bellows::command()?;
        command
            .args(QUICK)
            .args(["--namespace", self.id(), "--kubeconfig"])
            .arg(self.proxy.kubeconfig(self.folder(), None)?);
        Ok(command)
    }

    /// Writes a file whose name ends in `name`. Each call makes a new one, since a process that is starting may be
    /// reading the last.
    pub fn new_file(&self, name: &str, text: impl ToString) -> Result<PathBuf> {
        let path = self.folder().join(format!("{}-{name}", fastrand::u32(..)));
        std::fs::write(&path, text.to_string())?;
        Ok(path)
    }

    pub fn cloud_file(&self, groups: &[Value]) -> Result<PathBuf> {
        self.new_file("cloud.json", json!({"nodeGroups": groups}))
    }

    /// Starts Bellows with the fake cloud.
    pub fn bellows(&self, groups: &[Value], flags: &[&str]) -> Result<Bellows> {
        let mut command = self.command()?;
        command.args(["--cloud-provider=fake", "--cloud-config"]).arg(self.cloud_file(groups)?);
        Bellows::start(command.args(flags), self.folder())
    }

    pub async fn nodes(&self) -> Result<Vec<Value>> {
        self.cluster.list("Node", &self.selector()).await
    }

    pub async fn node_names(&self) -> Result<Vec<String>> {
        Ok(self.nodes().await?.iter().map(|node| name_of(node).into()).collect())
    }

    pub async fn pods(&self, app: &str) -> Result<Vec<Value>> {
        self.cluster.list("Pod", &format!("app={app}")).await
    }

    pub async fn node_of(&self, pod: &str) -> Result<String> {
        Ok(self.cluster.get("Pod", pod).await?["spec"]["nodeName"].as_str().context("the pod is not bound")?.into())
    }

    pub async fn volumes(&self, class: &str) -> Result<Vec<Value>> {
        let all = self.cluster.list("PersistentVolume", "").await?;
        Ok(all.into_iter().filter(|volume| volume["spec"]["storageClassName"] == class).collect())
    }

    /// The status that Bellows keeps in its ConfigMap.
    pub async fn status(&self) -> Result<Value> {
        status_of(&self.cluster).await
    }

    pub async fn until_nodes(&self, count: usize) -> Result<()> {
        eventually(&format!("there are {count} nodes"), async || Ok(self.nodes().await?.len() == count)).await
    }

    pub async fn until_running(&self, app: &str, count: usize) -> Result<()> {
        let running = async || Ok(self.pods(app).await?.iter().filter(|pod| is_running(pod)).count() == count);
        eventually(&format!("{count} pods of {app} run"), running).await
    }

    fn print_logs(&self) -> Result<()> {
        for entry in std::fs::read_dir(self.folder())? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "log") {
                eprintln!("--- {}\n{}", path.display(), std::fs::read_to_string(&path)?);
            }
        }
        Ok(())
    }

    /// The clean-up deletes these, so a failed test prints them first.
    async fn print_objects(&self) {
        for kind in ["Node", "Pod", "PersistentVolumeClaim", "PersistentVolume"] {
            eprintln!("--- {kind} objects");
            match self.cluster.list(kind, "").await {
                Ok(objects) => {
                    for object in objects {
                        eprintln!("{} spec={} status={}", name_of(&object), object["spec"], object["status"]);
                    }
                }
                // Some tests stop the API server, and this error must not hide the test's own.
                Err(error) => eprintln!("{error:#}"),
            }
        }
    }

    async fn clean_up(&self) -> Result<()> {
        let cluster = &self.cluster;
        let nodes = self.node_names().await?;
        for kind in ["Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Pod", "PersistentVolumeClaim"] {
            cluster.delete_all(kind, "").await?;
        }
        for kind in ["VolumeAttachment", "CSINode", "PersistentVolume"] {
            for object in cluster.list(kind, "").await? {
                let is_of_a_node =
                    nodes.iter().any(|node| object["spec"]["nodeName"] == *node || name_of(&object) == node);
                if is_of_a_node
                    || object["spec"]["storageClassName"].as_str().is_some_and(|class| class.starts_with(self.id()))
                {
                    cluster.delete(kind, name_of(&object), 0).await?;
                }
            }
        }
        for kind in ["Node", "StorageClass", "ClusterRoleBinding", "ClusterRole"] {
            cluster.delete_all(kind, &self.selector()).await?;
        }
        cluster.delete("Namespace", self.id(), 0).await
    }
}

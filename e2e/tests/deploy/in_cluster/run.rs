//! One test's namespaces and Helm releases on the cluster that `cargo xtask e2e` made.

use crate::helm::{install_chart, items, uninstall_all};
use crate::installs::{admit_only_locked_down_pods, quick_flags};
use anyhow::{Context, Result, ensure};
use bellows_e2e::manifests::merged;
use bellows_e2e::{Cluster, eventually, is_running, name_of, sum_of_series, xtask_variable};
use bellows_testbed::Tool;
use serde_json::{Value, json};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

pub const FAKE: &str = "bellows.dev/fake-cloud";
pub const ADDED: &str = "cluster_autoscaler_scaled_up_nodes_total";
pub const REMOVED: &str = "cluster_autoscaler_scaled_down_nodes_total";
/// Long enough for a rolling upgrade to finish while the instances boot.
pub const SLOW_BOOT: &str = "60s";

/// True from the beginning of a run until its end, which a test that fails does not reach.
static IS_CLUSTER_IN_USE: AtomicBool = AtomicBool::new(false);

/// A chart, and the image that goes with it.
pub struct Version {
    chart: PathBuf,
    pub image: String,
}

pub struct Run {
    /// In the namespace of the releases, which admits only pods of the `restricted` standard.
    pub cluster: Cluster,
    pub workloads: Cluster,
    kubeconfig: PathBuf,
    real_node: String,
}

pub fn is_ready(object: &Value) -> bool {
    items(&object["status"]["conditions"])
        .any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

/// A fake group of four-core nodes with the label `pool=NAME`.
pub fn group(name: &str, changes: Value) -> Value {
    let template = json!({"allocatable": {"cpu": "4", "memory": "16Gi", "pods": "110"}, "labels": {"pool": name}});
    merged(json!({"name": name, "maxSize": 10, "zones": ["zone-a"], "template": template}), changes)
}

/// Its pods run only on the nodes of the group `pool`.
pub fn workload(kind: &str, name: &str, pool: &str, cpu: &str) -> Value {
    let container = json!({"name": "main", "image": "app", "resources": {"requests": {"cpu": cpu}}});
    let pod = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container], "nodeSelector": {"pool": pool}}});
    json!({"kind": kind, "metadata": {"name": name}, "spec": {"selector": {"matchLabels": {"app": name}}, "template": pod}})
}

pub fn deployment(name: &str, pool: &str, replicas: u32, cpu: &str) -> Value {
    merged(workload("Deployment", name, pool, cpu), json!({"spec": {"replicas": replicas}}))
}

impl Version {
    pub fn current() -> Result<Self> {
        Ok(Self { chart: crate::deploy("chart"), image: xtask_variable("BELLOWS_E2E_IMAGE")? })
    }

    pub fn earlier() -> Result<Self> {
        Ok(Self {
            chart: xtask_variable("BELLOWS_E2E_EARLIER_CHART")?.into(),
            image: xtask_variable("BELLOWS_E2E_EARLIER_IMAGE")?,
        })
    }
}

impl Run {
    pub async fn begin(namespace: &str) -> Result<Self> {
        let kubeconfig = PathBuf::from(xtask_variable("BELLOWS_E2E_KUBECONFIG")?);
        let was_in_use = IS_CLUSTER_IN_USE.swap(true, Ordering::SeqCst);
        ensure!(!was_in_use, "not run, since another test has failed or is running, and its releases are in the way");
        let cluster = Cluster::connect(&kubeconfig, namespace).await?;
        let workloads = cluster.within(&format!("{namespace}-workloads"));
        for name in [namespace, &workloads.namespace] {
            cluster.create(json!({"kind": "Namespace", "metadata": {"name": name}})).await?;
        }
        admit_only_locked_down_pods(&cluster).await?;
        let real_nodes = cluster.list("Node", &format!("!{FAKE}")).await?;
        let real_node = name_of(real_nodes.first().context("the cluster has no real node")?).into();
        Ok(Self { cluster, workloads, kubeconfig, real_node })
    }

    /// Installs or upgrades.
    pub fn install(&self, version: &Version, release: &str, values: Value) -> Result<()> {
        let (repository, tag) = version.image.rsplit_once(':').context("the image has no tag")?;
        let image = json!({"repository": repository, "tag": tag, "pullPolicy": "Never"});
        let values = merged(json!({"image": image, "extraArgs": quick_flags()}), values);
        install_chart(&version.chart, &self.kubeconfig, &self.cluster.namespace, release, &values)
    }

    /// Runs a command in a pod of the Deployment, and returns its standard output.
    pub fn exec(&self, deployment: &str, command: &[&str]) -> Result<Vec<u8>> {
        let mut kubectl = Tool::KUBECTL.command()?;
        kubectl.env("KUBECONFIG", &self.kubeconfig).args(["--namespace", &self.cluster.namespace, "exec"]);
        let output = kubectl.arg(format!("deployment/{deployment}")).arg("--").args(command).output()?;
        ensure!(output.status.success(), "kubectl exec failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(output.stdout)
    }

    /// Selects the one node where containers run.
    pub fn real_node(&self) -> Value {
        json!({"kubernetes.io/hostname": self.real_node})
    }

    /// The values for a release that uses the fake cloud behind another release's Service.
    pub fn client_of(&self, service: &str) -> Value {
        let link = json!({"address": format!("{service}.{}.svc:8086", self.cluster.namespace)});
        json!({"cloudProvider": "externalgrpc", "cloudConfig": link, "nodeSelector": self.real_node()})
    }

    pub async fn pods(&self, release: &str) -> Result<Vec<Value>> {
        self.cluster.list("Pod", &format!("app.kubernetes.io/name=bellows,app.kubernetes.io/instance={release}")).await
    }

    /// Waits until the release `bellows` has two ready pods with this `revision` label and no other, and one leads.
    pub async fn until_rolled_out(&self, revision: &str) -> Result<()> {
        eventually(&format!("only two ready pods of revision {revision} are left"), async || {
            let pods = self.pods("bellows").await?;
            Ok(pods.len() == 2
                && pods.iter().all(|pod| is_ready(pod) && pod["metadata"]["labels"]["revision"] == revision))
        })
        .await?;
        self.until_leaders_metric("bellows_leader", 1.0).await
    }

    /// Reads from under a pod's path in the API, as in `/log`.
    pub async fn read(&self, pod: &Value, suffix: &str) -> Result<String> {
        let path = format!("/api/v1/namespaces/{}/pods/{}{suffix}", self.cluster.namespace, name_of(pod));
        Ok(self.cluster.client.request_text(http::Request::get(path).body(Vec::new())?).await?)
    }

    /// The sum of a metric's series on one pod.
    pub async fn metric(&self, pod: &Value, name: &str) -> Result<f64> {
        sum_of_series(&self.read(pod, ":8085/proxy/metrics").await?, name)
            .with_context(|| format!("pod {}", name_of(pod)))
    }

    pub async fn leader(&self) -> Result<Value> {
        let lease = self.cluster.get("Lease", "cluster-autoscaler").await?;
        let holder = lease["spec"]["holderIdentity"].as_str().unwrap_or_default();
        let found = self.pods("bellows").await?.into_iter().find(|pod| holder.starts_with(name_of(pod)));
        found.with_context(|| format!("the Lease is held by {holder:?}, which is no pod of the release"))
    }

    pub async fn leaders_metric(&self, name: &str) -> Result<f64> {
        self.metric(&self.leader().await?, name).await
    }

    pub async fn until_leaders_metric(&self, name: &str, value: f64) -> Result<()> {
        eventually(&format!("the leader's {name} is {value}"), async || Ok(self.leaders_metric(name).await? == value))
            .await
    }

    /// The fake ones.
    pub async fn nodes(&self) -> Result<Vec<Value>> {
        self.cluster.list("Node", FAKE).await
    }

    pub async fn running(&self, app: &str) -> Result<usize> {
        Ok(self.workloads.list("Pod", &format!("app={app}")).await?.iter().filter(|pod| is_running(pod)).count())
    }

    pub async fn until_running(&self, app: &str, count: usize) -> Result<()> {
        eventually(&format!("{count} pods of {app} run"), async || Ok(self.running(app).await? == count)).await
    }

    /// Checks that no probe or crash has restarted a container, and removes what the test made.
    pub async fn end(&self) -> Result<()> {
        for pod in self.cluster.list("Pod", "").await? {
            assert!(is_ready(&pod) && pod["status"]["containerStatuses"][0]["restartCount"] == 0, "{pod}");
        }
        uninstall_all(&self.kubeconfig, &self.cluster.namespace)?;
        for name in [&self.cluster.namespace, &self.workloads.namespace] {
            self.cluster.delete("Namespace", name, 0).await?;
        }
        eventually("the pods have ended", async || Ok(self.cluster.list("Pod", "").await?.is_empty())).await?;
        IS_CLUSTER_IN_USE.store(false, Ordering::SeqCst);
        Ok(())
    }
}

//! The chart and the image on a real node.

use crate::helm::{install, items, uninstall};
use crate::installs::{admit_only_locked_down_pods, quick_flags};
use anyhow::{Context, Result};
use bellows_e2e::manifests::merged;
use bellows_e2e::{Cluster, eventually, is_running, name_of, sum_of_series, throughout};
use serde_json::{Value, json};
use std::path::PathBuf;

const NAMESPACE: &str = "bellows-e2e";
const FAKE: &str = "bellows.dev/fake-cloud";
const ADDED: &str = "cluster_autoscaler_scaled_up_nodes_total";
/// Long enough for a rolling upgrade to finish while the instances boot.
const BOOT: &str = "60s";
/// The node-lifecycle controller gives up on a silent node after 50 seconds.
const LONGER_THAN_NODE_GRACE: u64 = 60;

struct Run {
    cluster: Cluster,
    workloads: Cluster,
    kubeconfig: PathBuf,
    image: Value,
}

fn is_ready(object: &Value) -> bool {
    items(&object["status"]["conditions"])
        .any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

fn workload(kind: &str, name: &str, cpu: &str) -> Value {
    let container = json!({"name": "main", "image": "app", "resources": {"requests": {"cpu": cpu}}});
    let pod = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container], "nodeSelector": {"pool": "web"}}});
    json!({"kind": kind, "metadata": {"name": name}, "spec": {"selector": {"matchLabels": {"app": name}}, "template": pod}})
}

impl Run {
    async fn begin() -> Result<Self> {
        let variable = |name: &str| std::env::var(name).with_context(|| format!("{name}: use `cargo xtask e2e`"));
        let kubeconfig = PathBuf::from(variable("BELLOWS_E2E_KUBECONFIG")?);
        let image = variable("BELLOWS_E2E_IMAGE")?;
        let (repository, tag) = image.rsplit_once(':').context("the image has no tag")?;
        let cluster = Cluster::connect(&kubeconfig, NAMESPACE).await?;
        let workloads = cluster.within("bellows-e2e-workloads");
        for name in [NAMESPACE, &workloads.namespace] {
            cluster.create(json!({"kind": "Namespace", "metadata": {"name": name}})).await?;
        }
        admit_only_locked_down_pods(&cluster).await?;
        Ok(Self {
            cluster,
            workloads,
            kubeconfig,
            image: json!({"repository": repository, "tag": tag, "pullPolicy": "Never"}),
        })
    }

    fn install(&self, release: &str, values: Value) -> Result<()> {
        let common = json!({"image": self.image, "extraArgs": quick_flags()});
        install(&self.kubeconfig, NAMESPACE, release, &merged(common, values))
    }

    fn install_bellows(&self, revision: &str) -> Result<()> {
        let template = json!({"allocatable": {"cpu": "4", "memory": "16Gi", "pods": "110"}, "labels": {"pool": "web"}});
        let group =
            json!({"name": "web", "maxSize": 10, "zones": ["zone-a"], "template": template, "delays": {"boot": BOOT}});
        let values =
            json!({"cloudProvider": "fake", "fakeCloud": {"nodeGroups": [group]}, "podLabels": {"revision": revision}});
        self.install("bellows", values)
    }

    async fn pods(&self, release: &str) -> Result<Vec<Value>> {
        self.cluster.list("Pod", &format!("app.kubernetes.io/name=bellows,app.kubernetes.io/instance={release}")).await
    }

    async fn until_rolled_out(&self, revision: &str) -> Result<()> {
        eventually(&format!("only two ready pods of revision {revision} are left"), async || {
            let pods = self.pods("bellows").await?;
            Ok(pods.len() == 2
                && pods.iter().all(|pod| is_ready(pod) && pod["metadata"]["labels"]["revision"] == revision))
        })
        .await
    }

    /// The sum of a metric's series on one pod.
    async fn metric(&self, pod: &Value, name: &str) -> Result<f64> {
        let path = format!("/api/v1/namespaces/{NAMESPACE}/pods/{}:8085/proxy/metrics", name_of(pod));
        let text = self.cluster.client.request_text(http::Request::get(path).body(Vec::new())?).await?;
        sum_of_series(&text, name).with_context(|| format!("pod {}", name_of(pod)))
    }

    async fn leader(&self) -> Result<Value> {
        let lease = self.cluster.get("Lease", "cluster-autoscaler").await?;
        let holder = lease["spec"]["holderIdentity"].as_str().unwrap_or_default();
        let found = self.pods("bellows").await?.into_iter().find(|pod| holder.starts_with(name_of(pod)));
        found.with_context(|| format!("the Lease is held by {holder:?}, which is no pod of the release"))
    }

    async fn leaders_metric(&self, name: &str) -> Result<f64> {
        self.metric(&self.leader().await?, name).await
    }

    async fn nodes(&self) -> Result<Vec<Value>> {
        self.cluster.list("Node", FAKE).await
    }

    async fn running(&self, app: &str) -> Result<usize> {
        Ok(self.workloads.list("Pod", &format!("app={app}")).await?.iter().filter(|pod| is_running(pod)).count())
    }

    /// Returns the shadow's pod. It is started as upstream's chart starts its container.
    async fn start_shadow(&self) -> Result<Value> {
        let link = json!({"address": format!("bellows-fake-cloud.{NAMESPACE}.svc:8086")});
        let real = json!({"kubernetes.io/hostname": name_of(&self.cluster.list("Node", "").await?[0])});
        let values = json!({"cloudProvider": "externalgrpc", "cloudConfig": link, "dryRun": true, "nodeSelector": real, "replicaCount": 0});
        self.install("shadow", values)?;
        let mut spec = self.cluster.get("Deployment", "shadow-bellows").await?["spec"].take();
        spec["template"]["spec"]["containers"][0]["command"] = json!(["./cluster-autoscaler"]);
        spec["replicas"] = json!(1);
        self.cluster.patch("Deployment", "shadow-bellows", json!({"spec": spec})).await?;
        eventually("the shadow is ready", async || Ok(self.pods("shadow").await?.iter().any(is_ready))).await?;
        Ok(self.pods("shadow").await?.remove(0))
    }

    async fn check_that_fake_nodes_stay_healthy(&self) -> Result<()> {
        eventually("every DaemonSet runs on the new nodes", async || {
            let sets = self.cluster.within("kube-system").list("DaemonSet", "").await?;
            let is_whole = |set: &Value| set["status"]["numberReady"] == set["status"]["desiredNumberScheduled"];
            Ok(sets.iter().all(is_whole) && self.running("agent").await? == 3)
        })
        .await?;
        throughout(LONGER_THAN_NODE_GRACE, "three nodes stay ready and untainted", async || {
            let nodes = self.nodes().await?;
            Ok(nodes.len() == 3 && nodes.iter().all(|node| is_ready(node) && node["spec"]["taints"].is_null()))
        })
        .await
    }

    async fn end(&self) -> Result<()> {
        for release in ["shadow", "bellows"] {
            uninstall(&self.kubeconfig, NAMESPACE, release)?;
        }
        for name in [NAMESPACE, &self.workloads.namespace] {
            self.cluster.delete("Namespace", name, 0).await?;
        }
        eventually("the pods have ended", async || Ok(self.cluster.list("Pod", "").await?.is_empty())).await
    }
}

/// On failure it leaves everything in place, for the logs to be saved.
#[tokio::test]
#[ignore = "needs a real node: `cargo xtask e2e` runs it"]
async fn in_cluster_it_scales_up_from_zero_through_an_upgrade_and_back_down() -> Result<()> {
    let run = Run::begin().await?;
    run.install_bellows("first")?;
    run.until_rolled_out("first").await?;
    eventually("one replica leads", async || Ok(run.leaders_metric("bellows_leader").await? == 1.0)).await?;
    let shadow = run.start_shadow().await?;
    eprintln!("Two replicas and a shadow are ready");

    run.workloads.create(workload("DaemonSet", "agent", "100m")).await?;
    run.workloads.create(merged(workload("Deployment", "web", "3"), json!({"spec": {"replicas": 3}}))).await?;
    eventually("three nodes are asked for", async || Ok(run.leaders_metric(ADDED).await? == 3.0)).await?;
    let sees_the_pods = async || Ok(run.metric(&shadow, "bellows_pods_waiting").await? == 3.0);
    eventually("the shadow sees three pods waiting for upcoming nodes", sees_the_pods).await?;

    run.install_bellows("second")?;
    run.until_rolled_out("second").await?;
    let has_taken_over = async || Ok(run.leaders_metric("bellows_pods_waiting").await? == 3.0);
    eventually("a new leader waits for the same nodes", has_taken_over).await?;
    assert!(run.nodes().await?.is_empty(), "the upgrade was meant to finish in mid-scale-up");
    eprintln!("Both replicas were replaced while three instances booted");

    eventually("the workload runs", async || Ok(run.running("web").await? == 3)).await?;
    run.check_that_fake_nodes_stay_healthy().await?;
    assert_eq!(run.leaders_metric(ADDED).await?, 0.0, "the new leader launched nothing more");
    eprintln!("The workload runs on three nodes");

    run.workloads.scale("Deployment", "web", 0).await?;
    eventually("the nodes are gone", async || Ok(run.nodes().await?.is_empty())).await?;
    let removed = async || Ok(run.leaders_metric("cluster_autoscaler_scaled_down_nodes_total").await? == 3.0);
    eventually("the leader counts three removals", removed).await?;
    assert_eq!(run.metric(&shadow, ADDED).await?, 0.0);
    for pod in run.cluster.list("Pod", "").await? {
        assert!(is_ready(&pod) && pod["status"]["containerStatuses"][0]["restartCount"] == 0, "{pod}");
    }
    eprintln!("The group is back at zero");
    run.end().await
}

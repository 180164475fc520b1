//! Runs Karpenter with its kwok provider, on the instance types of the benchmark's cloud.
//!
//! That provider calls no cloud and creates each Node itself. So here the NodeClaims are the cloud's instances.

use super::BOOT;
use super::cloud::{Cloud, GroupIndex};
use super::harness::Harness;
use super::kubelet::make_nodes_ready;
use crate::groups::{Group, ZONE};
use anyhow::{Context, Result, bail, ensure};
use bellows_e2e::{Cluster, eventually, name_of};
use bellows_testbed::{Process, free_port};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tokio::task::JoinSet;

/// Of both the NodePool and its KWOKNodeClass.
const NAME: &str = "default";
const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
const CAPACITY_TYPE: &str = "karpenter.sh/capacity-type";
/// Karpenter waits this long before it validates a command, and counts the wait as part of the search.
const VALIDATION_DELAY: Duration = Duration::from_secs(15);

pub struct Karpenter {
    pub process: Process,
    cluster: Cluster,
    metrics_port: u16,
    _tasks: JoinSet<()>,
}

/// The time that Karpenter has spent in searches for nodes to disrupt, since it started.
#[derive(Clone, Copy)]
pub struct SearchSeconds(f64);

impl Karpenter {
    /// It disrupts no node until [`Self::allow_disruption`].
    pub async fn start(harness: &Harness, binary: &Path, crds: &Path, policy: &str) -> Result<Self> {
        let cluster = harness.cluster.clone();
        install_crds(&cluster, crds).await.with_context(|| format!("cannot install the CRDs in {}", crds.display()))?;
        let class = json!({"nodeRegistrationDelay": format!("{}s", BOOT.as_secs())});
        cluster.create(json!({"kind": "KWOKNodeClass", "metadata": {"name": NAME}, "spec": class})).await?;
        // The CRD requires consolidateAfter beside the other fields. This is its default.
        let disruption = json!({"consolidationPolicy": policy, "consolidateAfter": "0s", "budgets": [{"nodes": "0"}]});
        let pool = json!({"template": {"spec": claim_spec(&[(CAPACITY_TYPE, "on-demand")])}, "disruption": disruption});
        cluster.create(json!({"kind": "NodePool", "metadata": {"name": NAME}, "spec": pool})).await?;

        std::fs::write(harness.folder().join("instance-types.json"), instance_types(&harness.cloud).to_string())?;
        let metrics_port = free_port();
        let mut command = harness.command(binary)?;
        command.env("KUBECONFIG", "kubeconfig").args([
            "--instance-types-file-path=instance-types.json",
            "--disable-leader-election=true",
            "--log-output-paths=stderr",
            &format!("--metrics-port={metrics_port}"),
            &format!("--health-probe-port={}", free_port()),
        ]);
        let process = harness.spawn(&mut command)?;
        let mut tasks = JoinSet::new();
        tasks.spawn(make_nodes_ready(cluster.clone()));
        tasks.spawn(copy_claims_to_cloud(cluster.clone(), harness.cloud.clone()));
        Ok(Self { process, cluster, metrics_port, _tasks: tasks })
    }

    /// Adds the starting nodes. Karpenter has to launch them, because it disrupts only nodes that have a NodeClaim.
    pub async fn launch(&mut self, harness: &Harness, nodes: &[GroupIndex]) -> Result<()> {
        let pool = self.cluster.get("NodePool", NAME).await?;
        let owner =
            json!({"apiVersion": pool["apiVersion"], "kind": "NodePool", "name": NAME, "uid": pool["metadata"]["uid"]});
        // Without the annotation that has the NodePool's hash, a claim never counts as drifted from the template.
        let labels = json!({"karpenter.sh/nodepool": NAME, "karpenter.kwok.sh/kwoknodeclass": NAME});
        let metadata = json!({"generateName": format!("{NAME}-"), "labels": labels, "ownerReferences": [owner]});
        let claim = |group: &Group| {
            let pinned = [(CAPACITY_TYPE, "on-demand"), (INSTANCE_TYPE, group.instance_type()), (ZONE, group.zone)];
            json!({"kind": "NodeClaim", "metadata": metadata, "spec": claim_spec(&pinned)})
        };
        harness.create_all(nodes.iter().map(|&group| claim(harness.cloud.group(group)))).await?;
        let initialized = eventually("Karpenter has initialized the starting nodes", async || {
            Ok(self.cluster.list("Node", "karpenter.sh/initialized=true").await?.len() == nodes.len())
        });
        initialized.await.with_context(|| format!("Karpenter's log ends:\n{}", self.process.log_tail(5)))
    }

    /// Puts the default budget, 10% of the nodes, in place of the budget of none.
    pub async fn allow_disruption(&self) -> Result<()> {
        let claims = self.cluster.list("NodeClaim", "").await?;
        ensure!(!claims.iter().any(|claim| has_condition(claim, "Drifted")), "a starting node counts as drifted");
        self.cluster.patch("NodePool", NAME, json!({"spec": {"disruption": {"budgets": null}}})).await?;
        Ok(())
    }

    pub async fn forbid_disruption(&self) -> Result<()> {
        self.cluster.patch("NodePool", NAME, json!({"spec": {"disruption": {"budgets": [{"nodes": "0"}]}}})).await?;
        Ok(())
    }

    /// Any change to a NodePool's spec ends Karpenter's rest. The weight of the only NodePool has no other effect.
    pub async fn search_again(&self) -> Result<SearchSeconds> {
        let before = self.search_seconds()?;
        let weight = if self.cluster.get("NodePool", NAME).await?["spec"]["weight"] == 1 { 2 } else { 1 };
        self.cluster.patch("NodePool", NAME, json!({"spec": {"weight": weight}})).await?;
        Ok(before)
    }

    /// Whether it has searched and found no command, not even one that then failed its validation.
    pub fn found_nothing_since(&self, before: SearchSeconds) -> Result<bool> {
        let seconds = self.search_seconds()?.0 - before.0;
        Ok(seconds > 0.0 && seconds < VALIDATION_DELAY.as_secs_f64())
    }

    fn search_seconds(&self) -> Result<SearchSeconds> {
        const METRIC: &str = "karpenter_voluntary_disruption_decision_evaluation_duration_seconds_sum";
        let config = ureq::Agent::config_builder().proxy(None).timeout_global(Some(Duration::from_secs(30)));
        let request = config.build().new_agent().get(format!("http://127.0.0.1:{}/metrics", self.metrics_port));
        let metrics = request.call().context("cannot read Karpenter's metrics")?.body_mut().read_to_string()?;
        let series = metrics.lines().filter(|line| line.starts_with(METRIC));
        let seconds = series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).reduce(|a, b| a + b);
        seconds.map(SearchSeconds).with_context(|| format!("Karpenter has no metric {METRIC}"))
    }
}

async fn install_crds(cluster: &Cluster, folder: &Path) -> Result<()> {
    let mut names = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "yaml") {
            let crd: Value = serde_saphyr::from_str(&std::fs::read_to_string(&path)?)?;
            if crd["kind"] != "CustomResourceDefinition" {
                bail!("{} is not a CustomResourceDefinition", path.display());
            }
            names.push(name_of(&cluster.create(crd).await?).to_owned());
        }
    }
    for needed in ["nodepools.karpenter.sh", "nodeclaims.karpenter.sh", "kwoknodeclasses.karpenter.kwok.sh"] {
        ensure!(names.iter().any(|name| name == needed), "{needed} is missing");
    }
    for name in names {
        eventually("the CRD is established", async || {
            Ok(has_condition(&cluster.get("CustomResourceDefinition", &name).await?, "Established"))
        })
        .await?;
    }
    Ok(())
}

fn has_condition(object: &Value, name: &str) -> bool {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == name && condition["status"] == "True")
}

fn requirements(labels: &[(&str, &str)]) -> Value {
    labels.iter().map(|(key, value)| json!({"key": key, "operator": "In", "values": [value]})).collect()
}

fn claim_spec(labels: &[(&str, &str)]) -> Value {
    let class = json!({"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": NAME});
    json!({"nodeClassRef": class, "requirements": requirements(labels)})
}

/// The kwok provider's file. Each group is an on-demand offering of its instance type.
fn instance_types(cloud: &Cloud) -> Value {
    let mut types: BTreeMap<&str, Vec<&Group>> = BTreeMap::new();
    for group in cloud.group_indexes().map(|index| cloud.group(index)) {
        types.entry(group.instance_type()).or_default().push(group);
    }
    let offering = |group: &&Group| json!({"Price": group.price, "Requirements": requirements(&[(CAPACITY_TYPE, "on-demand"), (ZONE, group.zone)])});
    let entry = |(name, groups): (&str, Vec<&Group>)| {
        // The provider reserves 100m and 10Mi of these, which leaves the group's allocatable resources.
        let capacity =
            Group { millicores: groups[0].millicores + 100, mebibytes: groups[0].mebibytes + 10, ..groups[0].clone() };
        json!({
            "name": name, "architecture": "amd64", "operatingSystems": ["linux"], "resources": capacity.allocatable(),
            "offerings": groups.iter().map(offering).collect::<Value>(),
        })
    };
    types.into_iter().map(entry).collect()
}

/// A claim gets its type and zone labels when it is launched, and goes once its node has gone.
async fn copy_claims_to_cloud(cluster: Cluster, cloud: Arc<Cloud>) {
    let instance = |claim: &Value| {
        let labels = &claim["metadata"]["labels"];
        let matches = |group: &Group| labels[INSTANCE_TYPE] == group.instance_type() && labels[ZONE] == group.zone;
        Some((name_of(claim).to_owned(), cloud.group_indexes().find(|&index| matches(cloud.group(index)))?))
    };
    loop {
        // A list that fails is made again at the next tick.
        if let Ok(claims) = cluster.list("NodeClaim", "").await {
            cloud.set_instances(claims.iter().filter_map(instance).collect());
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

//! `helm upgrade` from the earlier release to this one, while a node is half drained, two instances boot and a group is
//! backed off.

use super::run::{ADDED, FAKE, REMOVED, Run, SLOW_BOOT, Version, deployment, group, workload};
use crate::helm::items;
use anyhow::{Context, Result};
use bellows_e2e::manifests::{DRIVER, claim_spec, drivers, merged};
use bellows_e2e::{Cluster, DELETION_TAINT, eventually, has_taint, is_running, name_of, status_of, while_repeating};
use serde_json::{Value, json};
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

const STATEFUL: &str = "app in (cache,db)";
const CLASS: &str = "upgrade-disks";

/// What the cluster has shown, whichever replica caused it.
#[derive(Default)]
struct History {
    nodes: BTreeSet<String>,
    /// The UIDs that each pod of the StatefulSets has had. An eviction leads to a new one.
    stateful_pods: BTreeMap<String, BTreeSet<String>>,
}

/// The cloud is a release of its own, since a real one is not restarted by an upgrade of Bellows.
fn install_cloud(run: &Run) -> Result<()> {
    let groups = [
        // Its pods stop when the test says so, which keeps a drain open for as long as the test needs.
        group("db", json!({"template": {"csiDrivers": drivers(25)}, "delays": {"podStop": "1h"}})),
        group("batch", json!({"delays": {"boot": SLOW_BOOT}})),
        // A second request would be granted, so a lost backoff shows as a node.
        group("spot", json!({"faults": {"growErrors": 1}})),
    ];
    let values = json!({"cloudProvider": "fake", "fakeCloud": {"nodeGroups": groups}, "replicaCount": 0});
    run.install(&Version::current()?, "cloud", values)
}

async fn roll_out(run: &Run, version: &Version, revision: &str) -> Result<()> {
    let template = json!({"nodeGroups": [{"name": "db", "template": {"csiDrivers": drivers(25)}}]});
    // A pod of `db` is evicted only once the pods of lower priority have left its node.
    let flags = json!({"drain-priority-config": "0:600,1000:600"});
    let values = json!({"podLabels": {"revision": revision}, "config": template, "extraArgs": flags});
    run.install(version, "bellows", merged(run.client_of("cloud-bellows-fake-cloud"), values))?;
    run.until_rolled_out(revision).await?;
    assert_eq!(run.leader().await?["spec"]["containers"][0]["image"], version.image);
    Ok(())
}

/// Two pods with a volume each, under a budget that allows one disruption.
async fn start_stateful_set(run: &Run, name: &str, cpu: &str, priority_class: &str) -> Result<()> {
    let spec = json!({
        "replicas": 2, "serviceName": name, "podManagementPolicy": "Parallel",
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim_spec(CLASS)}],
        "template": {"spec": {"terminationGracePeriodSeconds": 600, "priorityClassName": priority_class}},
    });
    run.workloads.create(merged(workload("StatefulSet", name, "db", cpu), json!({"spec": spec}))).await?;
    let budget = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"app": name}}});
    run.workloads.create(json!({"kind": "PodDisruptionBudget", "metadata": {"name": name}, "spec": budget})).await?;
    run.until_running(name, 2).await
}

/// Two nodes. Each has a filler, which leaves room for just one pod of `cache` and one of `db`.
async fn start_stateful_sets(run: &Run) -> Result<()> {
    let class = json!({"kind": "StorageClass", "metadata": {"name": CLASS}, "provisioner": DRIVER, "volumeBindingMode": "WaitForFirstConsumer"});
    run.cluster.create(class).await?;
    run.workloads.create(deployment("fill", "db", 2, "3")).await?;
    run.until_running("fill", 2).await?;
    start_stateful_set(run, "cache", "600m", "").await?;
    start_stateful_set(run, "db", "300m", "system-cluster-critical").await
}

async fn terminating(workloads: &Cluster, labels: &str) -> Result<Vec<Value>> {
    let pods = workloads.list("Pod", labels).await?;
    Ok(pods.into_iter().filter(|pod| !pod["metadata"]["deletionTimestamp"].is_null()).collect())
}

async fn let_terminating_pods_stop(workloads: &Cluster, labels: &str) -> Result<()> {
    for pod in terminating(workloads, labels).await? {
        workloads.delete("Pod", name_of(&pod), 0).await?;
    }
    Ok(())
}

async fn volumes_of_claims(run: &Run) -> Result<Vec<Value>> {
    let claims = run.workloads.list("PersistentVolumeClaim", "").await?;
    Ok(claims
        .iter()
        .map(|claim| json!([name_of(claim), claim["status"]["phase"], claim["spec"]["volumeName"]]))
        .collect())
}

async fn status_of_group(run: &Run, name: &str) -> Result<Value> {
    let status = status_of(&run.cluster).await?;
    items(&status["nodeGroups"]).find(|group| group["name"] == name).cloned().context("the status lacks the group")
}

async fn record(run: &Run, history: &RefCell<History>) -> Result<()> {
    let nodes = run.nodes().await?;
    let pods = run.workloads.list("Pod", STATEFUL).await?;
    let mut history = history.borrow_mut();
    history.nodes.extend(nodes.iter().map(|node| name_of(node).into()));
    for pod in pods {
        history.stateful_pods.entry(name_of(&pod).into()).or_default().insert(pod["metadata"]["uid"].to_string());
    }
    Ok(())
}

/// Brings the earlier release to the middle of its work, and returns the node that it is draining.
async fn start_work(run: &Run) -> Result<String> {
    run.workloads.create(deployment("spot", "spot", 1, "3")).await?;
    let is_backed_off = async || Ok(status_of_group(run, "spot").await?["scaleUp"]["status"] == "Backoff");
    eventually("spot is backed off", is_backed_off).await?;

    run.workloads.scale("Deployment", "fill", 0).await?;
    eventually("a pod of cache is evicted", async || {
        let_terminating_pods_stop(&run.workloads, "app=fill").await?;
        Ok(terminating(&run.workloads, "app=cache").await?.len() == 1)
    })
    .await?;
    let evicted = terminating(&run.workloads, "app=cache").await?.remove(0);
    let node = evicted["spec"]["nodeName"].as_str().context("the evicted pod has no node")?;

    run.workloads.create(deployment("batch", "batch", 2, "3")).await?;
    // Two for db and two for batch.
    run.until_leaders_metric(ADDED, 4.0).await?;
    assert!(has_taint(&run.cluster.get("Node", node).await?, DELETION_TAINT), "the drain is under way");
    Ok(node.into())
}

async fn upgrade_and_finish(run: &Run, draining: &str) -> Result<()> {
    roll_out(run, &Version::current()?, "current").await?;
    run.until_leaders_metric("bellows_pods_waiting", 2.0).await?;
    assert_eq!(run.nodes().await?.len(), 2, "the upgrade was meant to finish before the drain and the boot");
    assert_eq!((run.running("cache").await?, run.running("db").await?), (1, 2), "the node is half drained");
    eprintln!("The current release has taken over");

    eventually("the drain is finished", async || {
        let_terminating_pods_stop(&run.workloads, STATEFUL).await?;
        Ok(run.cluster.list("Node", "pool=db").await?.len() == 1)
    })
    .await?;
    let kept = run.cluster.list("Node", "pool=db").await?.remove(0);
    assert_ne!(name_of(&kept), draining, "the pod that was evicted before the upgrade was evicted in vain");
    assert!(kept["spec"]["taints"].is_null(), "{kept}");
    for app in ["cache", "db", "batch"] {
        run.until_running(app, 2).await?;
    }
    run.until_leaders_metric(REMOVED, 1.0).await
}

#[tokio::test]
#[ignore = "needs a real node: `cargo xtask e2e` runs it"]
async fn an_upgrade_from_the_earlier_release_in_mid_drain_loses_nothing_and_launches_nothing_twice() -> Result<()> {
    let run = Run::begin("upgrade").await?;
    install_cloud(&run)?;
    roll_out(&run, &Version::earlier()?, "earlier").await?;
    start_stateful_sets(&run).await?;
    let volumes = volumes_of_claims(&run).await?;

    let history = RefCell::default();
    while_repeating(async || record(&run, &history).await, async {
        let draining = start_work(&run).await?;
        eprintln!("The earlier release is draining {draining}, and has launched two instances");
        upgrade_and_finish(&run, &draining).await
    })
    .await?;
    record(&run, &history).await?;
    let history = history.into_inner();

    assert_eq!(history.nodes.len(), 4, "two for db and two for batch: {:?}", history.nodes);
    assert_eq!(run.leaders_metric(ADDED).await?, 0.0);
    assert_eq!(status_of_group(&run, "batch").await?["health"]["cloudProviderTarget"], 2);
    assert_eq!(status_of_group(&run, "spot").await?["scaleUp"]["status"], "Backoff");
    assert!(!run.workloads.list("Pod", "app=spot").await?.iter().any(is_running));

    let mut evictions: Vec<usize> = history.stateful_pods.values().map(|uids| uids.len() - 1).collect();
    evictions.sort_unstable();
    assert_eq!(evictions, [0, 0, 1, 1], "the drained node's pods were evicted once each, and no others");
    assert_eq!(volumes_of_claims(&run).await?, volumes);
    let stored = run.cluster.get("ConfigMap", "cluster-autoscaler-status").await?;
    assert!(stored["data"]["bellows.v1.unreadable"].is_null(), "{stored}");
    eprintln!("The drain was finished, and nothing was launched twice");

    // The fake cloud is still there to release the volumes.
    for kind in ["Deployment", "StatefulSet", "Pod", "PersistentVolumeClaim"] {
        run.workloads.delete_all(kind, "").await?;
    }
    eventually("the nodes and volumes are gone", async || {
        let_terminating_pods_stop(&run.workloads, "").await?;
        Ok(run.cluster.list("Node", FAKE).await?.is_empty()
            && run.cluster.list("PersistentVolume", "").await?.is_empty())
    })
    .await?;
    run.cluster.delete("StorageClass", CLASS, 0).await?;
    run.end().await
}

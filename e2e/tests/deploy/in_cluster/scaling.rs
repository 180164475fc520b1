//! The chart scales a workload up from zero and back, and its pods are replaced on the way.

use super::run::{ADDED, REMOVED, Run, SLOW_BOOT, Version, deployment, group, is_ready, workload};
use anyhow::Result;
use bellows_e2e::manifests::merged;
use bellows_e2e::{Bellows, eventually, throughout};
use bellows_testbed::output_of;
use serde_json::{Value, json};

/// The node-lifecycle controller gives up on a silent node after 50 seconds.
const LONGER_THAN_NODE_GRACE: u64 = 60;

async fn roll_out(run: &Run, revision: &str) -> Result<()> {
    let groups = [group("web", json!({"delays": {"boot": SLOW_BOOT}}))];
    let values =
        json!({"cloudProvider": "fake", "fakeCloud": {"nodeGroups": groups}, "podLabels": {"revision": revision}});
    run.install(&Version::current()?, "bellows", values)?;
    run.until_rolled_out(revision).await
}

/// Returns the shadow's pod. It is started as upstream's chart starts its container.
async fn start_shadow(run: &Run) -> Result<Value> {
    let values = merged(
        run.client_of("bellows-fake-cloud"),
        json!({"dryRun": true, "replicaCount": 0, "recording": {"enabled": true}}),
    );
    run.install(&Version::current()?, "shadow", values)?;
    let mut spec = run.cluster.get("Deployment", "shadow-bellows").await?["spec"].take();
    spec["template"]["spec"]["containers"][0]["command"] = json!(["./cluster-autoscaler"]);
    spec["replicas"] = json!(1);
    run.cluster.patch("Deployment", "shadow-bellows", json!({"spec": spec})).await?;
    eventually("the shadow is ready", async || Ok(run.pods("shadow").await?.iter().any(is_ready))).await?;
    Ok(run.pods("shadow").await?.remove(0))
}

async fn check_that_fake_nodes_stay_healthy(run: &Run) -> Result<()> {
    eventually("every DaemonSet runs on the new nodes", async || {
        let sets = run.cluster.within("kube-system").list("DaemonSet", "").await?;
        let is_whole = |set: &Value| set["status"]["numberReady"] == set["status"]["desiredNumberScheduled"];
        Ok(sets.iter().all(is_whole) && run.running("agent").await? == 3)
    })
    .await?;
    throughout(LONGER_THAN_NODE_GRACE, "three nodes stay ready and untainted", async || {
        let nodes = run.nodes().await?;
        Ok(nodes.len() == 3 && nodes.iter().all(|node| is_ready(node) && node["spec"]["taints"].is_null()))
    })
    .await
}

/// With the README's commands.
fn backtest_the_shadows_recording(run: &Run) -> Result<Value> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, run.exec("shadow-bellows", &["bellows", "recording", "/recording"])?)?;
    Ok(serde_json::from_str(&output_of(Bellows::command()?.args(["backtest", "--output=json"]).arg(file.path()))?)?)
}

#[tokio::test]
#[ignore = "needs a real node: `cargo xtask e2e` runs it"]
async fn it_scales_up_from_zero_through_a_rolling_upgrade_and_back_down() -> Result<()> {
    let run = Run::begin("scaling").await?;
    roll_out(&run, "first").await?;
    let shadow = start_shadow(&run).await?;
    eprintln!("Two replicas and a shadow are ready");

    run.workloads.create(workload("DaemonSet", "agent", "web", "100m")).await?;
    run.workloads.create(deployment("web", "web", 3, "3")).await?;
    run.until_leaders_metric(ADDED, 3.0).await?;
    let sees_the_pods = async || Ok(run.metric(&shadow, "bellows_pods_waiting").await? == 3.0);
    eventually("the shadow sees three pods waiting for upcoming nodes", sees_the_pods).await?;

    roll_out(&run, "second").await?;
    run.until_leaders_metric("bellows_pods_waiting", 3.0).await?;
    assert!(run.nodes().await?.is_empty(), "the upgrade was meant to finish in mid-scale-up");
    eprintln!("Both replicas were replaced while three instances booted");

    run.until_running("web", 3).await?;
    check_that_fake_nodes_stay_healthy(&run).await?;
    assert_eq!(run.leaders_metric(ADDED).await?, 0.0, "the new leader launched nothing more");
    eprintln!("The workload runs on three nodes");

    run.workloads.scale("Deployment", "web", 0).await?;
    eventually("the nodes are gone", async || Ok(run.nodes().await?.is_empty())).await?;
    run.until_leaders_metric(REMOVED, 3.0).await?;
    assert_eq!(run.metric(&shadow, ADDED).await?, 0.0);
    eprintln!("The group is back at zero");

    // Three pods have each waited for a boot of a minute.
    let report = backtest_the_shadows_recording(&run)?;
    for side in ["recorded", "simulated"] {
        assert!(
            report[side]["pendingPodSeconds"].as_f64().is_some_and(|seconds| (150.0..300.0).contains(&seconds)),
            "{report}"
        );
    }
    run.end().await
}

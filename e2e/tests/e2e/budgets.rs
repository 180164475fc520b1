//! Drains under `maxUnavailable: 1`, with the real disruption controller refilling the budget.

use crate::ROLLED_BACK;
use crate::drains::{hold_eviction, tainted_nodes};
use crate::fixtures::{ProxiedCloud, add_budget, granted_evictions, nodes_of, place_web_pods, rolled_back};
use anyhow::Result;
use bellows_e2e::provider_proxy::Timing;
use bellows_e2e::{Scenario, eventually, is_running, throughout};
use serde_json::json;

#[tokio::test]
async fn drains_that_share_a_budget() -> Result<()> {
    Scenario::run(async |s| {
        s.step(pods_are_evicted_in_turn_as_the_budget_refills).await;
        s.step(a_workload_whose_replacements_never_turn_ready_loses_one_pod).await;
        Ok(())
    })
    .await
}

/// Puts two pods on each node of the group `web`, all under one budget.
async fn two_pods_a_node_under_a_budget(s: &Scenario) -> Result<()> {
    let nodes = nodes_of(s, "web").await?;
    place_web_pods(s, &[nodes.as_slice(), &nodes].concat(), json!({})).await?;
    add_budget(s, "web", json!({"maxUnavailable": 1})).await?;
    eventually("the budget allows one disruption", async || {
        Ok(s.cluster.get("PodDisruptionBudget", "web").await?["status"]["disruptionsAllowed"] == 1)
    })
    .await
}

async fn running_pods(s: &Scenario) -> Result<usize> {
    Ok(s.pods("web").await?.iter().filter(|pod| is_running(pod)).count())
}

async fn pods_are_evicted_in_turn_as_the_budget_refills(s: &mut Scenario) -> Result<()> {
    // Pods take a second to start, so a second missing pod would show in the polling below.
    let group = s.group("web", json!({"targetSize": 4, "delays": {"podStart": "1s"}}));
    let cloud = ProxiedCloud::start(s, &[group], Timing::default()).await?;
    two_pods_a_node_under_a_budget(s).await?;
    let mut eviction = hold_eviction(s);
    let _bellows = cloud.autoscale(&[])?;
    eviction.reached().await?;
    eventually("three drains share the budget at once", async || Ok(tainted_nodes(s).await? == 3)).await?;
    drop(eviction);

    let mut fewest_running = 8;
    eventually("one node is left", async || {
        fewest_running = fewest_running.min(running_pods(s).await?);
        Ok(s.nodes().await?.len() == 1)
    })
    .await?;
    s.until_running("web", 8).await?;
    assert_eq!(fewest_running, 7);
    assert_eq!(granted_evictions(s).len(), 6);
    assert_eq!(cloud.deleted().len(), 3);
    assert_eq!(rolled_back(s), [""; 0]);
    assert_eq!(cloud.launched(), 0);
    Ok(())
}

async fn a_workload_whose_replacements_never_turn_ready_loses_one_pod(s: &mut Scenario) -> Result<()> {
    let groups = [
        s.group("web", json!({"targetSize": 2})),
        s.group("stuck", json!({"minSize": 1, "targetSize": 1, "delays": {"podStart": "1h"}})),
    ];
    let cloud = ProxiedCloud::start(s, &groups, Timing::default()).await?;
    two_pods_a_node_under_a_budget(s).await?;
    let mut eviction = hold_eviction(s);
    let bellows = cloud.autoscale(&["--max-pod-eviction-time=8s"])?;
    eviction.reached().await?;
    eventually("only the stuck node takes pods", async || Ok(tainted_nodes(s).await? == 2)).await?;
    drop(eviction);

    bellows.logs(ROLLED_BACK).await?;
    eventually("both drains are rolled back", async || Ok(tainted_nodes(s).await? == 0)).await?;
    throughout(8, "the workload is left alone", async || {
        Ok(running_pods(s).await? == 3 && tainted_nodes(s).await? == 0)
    })
    .await?;
    assert_eq!(granted_evictions(s).len(), 1);
    assert_eq!(cloud.deleted(), [""; 0]);
    Ok(())
}

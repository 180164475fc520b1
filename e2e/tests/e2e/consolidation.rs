//! Replacing nodes with cheaper ones.

use crate::fixtures::{add_budget, granted_evictions, nodes_of, stored_state};
use crate::{REMOVED, SCALING_UP};
use anyhow::Result;
use bellows_e2e::manifests::{DRIVER, drivers, merged};
use bellows_e2e::{Endpoints, Scenario, eventually, has_taint, throughout};
use serde_json::{Value, json};

const CONSOLIDATE: &str = "--consolidate";
const PAID: &str = "a step of consolidation has paid";

/// Runs the workload on nodes of the group `dear`, and returns that group with one that costs a tenth.
async fn on_dear_nodes(s: &Scenario, workload: Value, cheap: Value) -> Result<[Value; 2]> {
    let dear = s.group("dear", json!({"pricePerHour": 1.0, "template": {"csiDrivers": drivers(25)}}));
    let (app, replicas) = (bellows_e2e::name_of(&workload).to_owned(), workload["spec"]["replicas"].as_u64());
    let mut bellows = s.bellows(std::slice::from_ref(&dear), &[])?;
    s.create(workload).await?;
    s.until_running(&app, replicas.unwrap() as usize).await?;
    bellows.terminate().await?;
    Ok([dear, s.group("cheap", merged(json!({"pricePerHour": 0.1}), cheap))])
}

async fn stored_phase(s: &Scenario) -> Result<Value> {
    Ok(stored_state(s).await?["replacements"]["active"][0]["phase"].clone())
}

#[tokio::test]
async fn a_stateful_pod_moves_only_once_the_cheaper_node_runs_its_driver_even_across_a_restart() -> Result<()> {
    Scenario::run(async |s| {
        let class = s.storage_class(DRIVER, json!({})).await?;
        // The template does not tell of the driver, so only the pod's own needs can make Bellows wait for it.
        let cheap = json!({"machine": {"csiDrivers": drivers(25)}, "delays": {"csiDrivers": "12s"}});
        let groups = on_dear_nodes(s, s.stateful_set("db", 1, "1", &class), cheap).await?;

        let first = s.bellows(&groups, &[CONSOLIDATE])?;
        eventually("the new node has registered", async || Ok(nodes_of(s, "cheap").await?.len() == 1)).await?;
        eventually("the replacement is stored", async || {
            Ok(stored_state(s).await?["replacements"]["active"][0]["newNodes"][0]["name"].is_string())
        })
        .await?;
        throughout(3, "nothing is evicted", async || {
            Ok(granted_evictions(s).is_empty() && stored_phase(s).await? == "Launching")
        })
        .await?;
        assert_eq!(first.logged(SCALING_UP).len(), 1);
        drop(first);

        let endpoints = Endpoints::on_free_port();
        let second = s.bellows(&groups, &[CONSOLIDATE, &endpoints.flag()])?;
        second.logs(PAID).await?;
        s.until_running("db", 1).await?;
        assert_eq!(s.node_names().await?, [s.node_of("db-0").await?]);
        assert_eq!(nodes_of(s, "cheap").await?.len(), 1);
        assert_eq!((granted_evictions(s), second.logged(SCALING_UP)), (vec!["db-0".to_owned()], vec![]));
        assert_eq!(endpoints.metric("bellows_cluster_price_per_hour").await?, 0.1);
        assert_eq!(endpoints.metric("bellows_consolidation_steps_total").await?, 1.0);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn nothing_is_evicted_for_a_launch_that_fails() -> Result<()> {
    Scenario::run(async |s| {
        let groups = on_dear_nodes(s, s.deployment("web", 2, "1"), json!({"faults": {"capacity": 0}})).await?;
        let bellows = s.bellows(&groups, &[CONSOLIDATE])?;
        bellows.logs("a step of consolidation was cancelled").await?;
        let is_untainted = async || Ok(!has_taint(&s.nodes().await?[0], "DeletionCandidateOfClusterAutoscaler"));
        eventually("the old node's soft taint is lifted", is_untainted).await?;
        throughout(5, "the group is not tried again", async || Ok(bellows.logged(SCALING_UP).len() == 1)).await?;
        assert_eq!((granted_evictions(s), bellows.logged(REMOVED)), (vec![], vec![]));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn busy_nodes_are_replaced_with_each_pod_evicted_once_and_then_nothing_moves() -> Result<()> {
    Scenario::run(async |s| {
        let groups = on_dear_nodes(s, s.deployment("web", 6, "1200m"), json!({})).await?;
        add_budget(s, "web", json!({"maxUnavailable": 1})).await?;
        let bellows = s.bellows(&groups, &[CONSOLIDATE])?;
        eventually("the dear nodes have gone", async || Ok(nodes_of(s, "dear").await?.is_empty())).await?;
        s.until_running("web", 6).await?;
        throughout(12, "the cluster stays as it is", async || {
            Ok(granted_evictions(s).len() == 6 && nodes_of(s, "cheap").await?.len() == 2)
        })
        .await?;
        assert_eq!(bellows.logged("saved less than planned"), Vec::<String>::new());
        Ok(())
    })
    .await
}

//! Replacing drifted, old and unhealthy nodes.

use crate::drains::tainted_nodes;
use crate::fixtures::{
    add_budget, fake_event, granted_evictions, nodes_of, until_event, until_gone, until_running_off,
};
use crate::storage::{create_pending, disks};
use crate::{LOCAL, REMOVED, SCALING_UP};
use anyhow::Result;
use bellows_e2e::{Bellows, Endpoints, Scenario, eventually, is_running, name_of, throughout};
use serde_json::{Value, json};

const DRIFT: &str = "--replace-drifted-nodes";

/// Runs `count` pods of `web`, each of which fills a node of the group.
async fn one_pod_a_node(s: &Scenario, group: Value, count: u32, flags: &[&str]) -> Result<(Bellows, Vec<String>)> {
    create_pending(s, s.deployment("web", count, "3")).await?;
    let bellows = s.bellows(&[group], flags)?;
    s.until_running("web", count as usize).await?;
    Ok((bellows, s.node_names().await?))
}

/// The pods for which the scheduler has at some time found no node.
async fn pods_that_waited(s: &Scenario) -> Result<Vec<String>> {
    let events = s.cluster.list("Event", "").await?;
    let failures = events.iter().filter(|event| event["reason"] == "FailedScheduling");
    Ok(failures.filter_map(|event| event["involvedObject"]["name"].as_str()).map(Into::into).collect())
}

#[tokio::test]
async fn a_drifted_group_of_ten_under_load_breaks_no_budget_and_no_pod_waits_for_a_node() -> Result<()> {
    Scenario::run(async |s| {
        let config = s.new_file("config.json", json!({"removalBudgets": [{"maxNodes": 3}]}))?;
        // Nodes and pods take a while to start, so that an early eviction would show.
        let group = s.group("web", json!({"maxSize": 14, "delays": {"boot": "2s", "podStart": "500ms"}}));
        create_pending(s, s.deployment("web", 30, "1200m")).await?;
        add_budget(s, "web", json!({"maxUnavailable": 3})).await?;
        let endpoints = Endpoints::on_free_port();
        let _bellows = s.bellows(&[group], &[DRIFT, &endpoints.flag(), &format!("--config={}", config.display())])?;
        s.until_running("web", 30).await?;
        let old = s.node_names().await?;
        let first_pods: Vec<String> = s.pods("web").await?.iter().map(|pod| name_of(pod).into()).collect();
        assert_eq!(old.len(), 10);
        for node in &old {
            fake_event(s, node, "drift").await?;
        }

        let (mut fewest_running, mut most_drains, mut most_nodes_at_first) = (30, 0, 0);
        for left in (0..10).rev() {
            eventually(&format!("at most {left} drifted nodes are left"), async || {
                fewest_running = fewest_running.min(s.pods("web").await?.iter().filter(|pod| is_running(pod)).count());
                most_drains = most_drains.max(tainted_nodes(s).await?);
                let nodes = s.node_names().await?;
                let drifted = nodes.iter().filter(|node| old.contains(node)).count();
                if drifted == 10 {
                    most_nodes_at_first = most_nodes_at_first.max(nodes.len());
                }
                Ok(drifted <= left)
            })
            .await?;
        }
        until_running_off(s, "web", 30, &old).await?;
        assert_eq!(most_nodes_at_first, 11, "it starts with one node");
        assert!(fewest_running >= 27 && most_drains <= 3, "{fewest_running} pods ran, {most_drains} nodes drained");
        let waited = pods_that_waited(s).await?;
        assert!(!waited.is_empty() && waited.iter().all(|pod| first_pods.contains(pod)), "{waited:?}");
        assert_eq!((granted_evictions(s).len(), s.nodes().await?.len()), (30, 10));
        let has_counted = async || Ok(endpoints.metric("bellows_maintenance_steps_total").await? == 10.0);
        eventually("ten replacements are counted", has_counted).await
    })
    .await
}

#[tokio::test]
async fn replacements_that_stop() -> Result<()> {
    Scenario::run(async |s| {
        s.step(a_group_whose_new_node_has_drifted_too_is_stopped).await;
        s.step(a_group_whose_launch_fails_is_stopped).await;
        Ok(())
    })
    .await
}

async fn a_group_whose_new_node_has_drifted_too_is_stopped(s: &mut Scenario) -> Result<()> {
    let group = s.group("endless", json!({"faults": {"launchesDrifted": true}}));
    let (mut first, old) = one_pod_a_node(s, group.clone(), 3, &[]).await?;
    first.terminate().await?;
    for node in &old {
        fake_event(s, node, "drift").await?;
    }
    let bellows = s.bellows(&[group], &[DRIFT])?;
    assert!(until_event(s, &old[2], "ReplacementStopped").await?.contains("counts as drifted too"));
    s.until_nodes(3).await?;
    throughout(5, "no other node is launched", async || Ok(bellows.logged(SCALING_UP).len() == 1)).await?;
    assert_eq!((granted_evictions(s), s.node_names().await?), (vec![], old));
    Ok(())
}

async fn a_group_whose_launch_fails_is_stopped(s: &mut Scenario) -> Result<()> {
    let (bellows, old) = one_pod_a_node(s, s.group("full", json!({"faults": {"capacity": 2}})), 2, &[DRIFT]).await?;
    for node in &old {
        fake_event(s, node, "drift").await?;
    }
    assert!(until_event(s, &old[1], "ReplacementStopped").await?.contains("a launch in group full failed"));
    throughout(3, "no other node is launched", async || Ok(bellows.logged(SCALING_UP).len() == 2)).await?;
    assert_eq!((granted_evictions(s), s.node_names().await?), (vec![], old));
    Ok(())
}

#[tokio::test]
async fn an_old_node_is_replaced_unless_it_has_local_data() -> Result<()> {
    Scenario::run(async |s| {
        let class = s.storage_class(LOCAL, json!({})).await?;
        let nvme = json!({"pricePerHour": 0.4, "template": {"localVolumes": disks(&class, 1)}});
        let groups = [s.group("plain", json!({"pricePerHour": 0.1})), s.group("nvme", nvme)];
        create_pending(s, s.stateful_set("db", 1, "3", &class)).await?;
        create_pending(s, s.deployment("web", 1, "3")).await?;
        let _bellows = s.bellows(&groups, &["--max-node-age=25s", "--expander=price"])?;
        s.until_running("db", 1).await?;
        s.until_running("web", 1).await?;
        let (old, with_data) = (nodes_of(s, "plain").await?, s.node_of("db-0").await?);

        until_gone(s, &old).await?;
        until_running_off(s, "web", 1, &old).await?;
        assert!(until_event(s, &old[0], "Replacing").await?.contains("Expired"));
        let advice = until_event(s, &with_data, "ReplacementBlocked").await?;
        assert!(advice.contains("--max-node-age=25s") && advice.contains("its owner has to"), "{advice}");
        assert_eq!(nodes_of(s, "nvme").await?, [with_data]);
        assert!(granted_evictions(s).iter().all(|pod| pod.starts_with("web")));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn one_unhealthy_node_is_repaired_and_many_are_not() -> Result<()> {
    Scenario::run(async |s| {
        let mut web = s.deployment("web", 5, "3");
        // No kubelet ends an evicted pod on such a node, so its drain waits for the whole grace period.
        web["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 1.into();
        create_pending(s, web).await?;
        let bellows = s.bellows(&[s.group("ailing", json!({}))], &["--repair-nodes", "--repair-after=3s"])?;
        s.until_running("web", 5).await?;
        let old = s.node_names().await?;

        // A node that Bellows has never seen ready would count as still starting.
        let counts =
            async || anyhow::Ok(s.status().await?["nodeGroups"][0]["health"]["nodeCounts"]["registered"].clone());
        eventually("Bellows has seen the nodes ready", async || Ok(counts().await?["ready"] == 5)).await?;
        fake_event(s, &old[0], "hang").await?;
        until_gone(s, &old[..1]).await?;
        until_running_off(s, "web", 5, &old[..1]).await?;
        bellows.logs("replaced a node").await?;

        for node in &old[1..4] {
            fake_event(s, node, "hang").await?;
        }
        assert!(until_event(s, &old[3], "ReplacementStopped").await?.contains("3 of the 5 nodes of group ailing"));
        throughout(5, "no further node is launched or removed", async || {
            Ok(bellows.logged(SCALING_UP).len() == 2 && bellows.logged(REMOVED).len() == 1)
        })
        .await
    })
    .await
}

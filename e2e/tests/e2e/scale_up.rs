//! Scaling up, also while the cloud or the API server fails.

use crate::SCALING_UP;
use anyhow::Result;
use bellows_e2e::{Scenario, eventually, throughout};
use bellows_testbed::Setup;
use serde_json::json;

#[tokio::test]
async fn scales_up_from_zero_and_down_to_zero() -> Result<()> {
    Scenario::run(async |s| {
        let mut bellows = s.bellows(&[s.group("web", json!({"delays": {"boot": "4s"}}))], &[])?;
        let mut agent =
            json!({"selector": {"matchLabels": {"app": "agent"}}, "template": s.pod_template("agent", "500m")});
        // Without it, waiting pods can fill a new node before the DaemonSet's pod is made.
        agent["template"]["spec"]["priorityClassName"] = "system-node-critical".into();
        s.create(json!({"kind": "DaemonSet", "metadata": {"name": "agent"}, "spec": agent})).await?;
        // Four fit a bare node, but only three beside the DaemonSet's pod.
        s.create(s.deployment("web", 12, "1")).await?;
        s.until_running("web", 12).await?;
        s.until_running("agent", 4).await?;
        assert_eq!(s.nodes().await?.len(), 4);

        s.cluster.scale("Deployment", "web", 0).await?;
        s.until_nodes(0).await?;
        assert_eq!(bellows.logged("removing a node").len(), 4, "no node was launched beyond those four");
        assert!(bellows.terminate().await?.success());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn pods_move_on_from_groups_that_cannot_deliver() -> Result<()> {
    Scenario::run(async |s| {
        let groups = [
            s.group("refusing", json!({"pricePerHour": 0.1, "faults": {"growErrors": 100}})),
            s.group("spot", json!({"pricePerHour": 0.2, "faults": {"capacity": 1}})),
            s.group("on-demand", json!({"pricePerHour": 0.3})),
        ];
        let bellows = s.bellows(&groups, &["--expander=price"])?;
        s.create(s.deployment("web", 3, "3")).await?;
        s.until_running("web", 3).await?;

        let names = s.node_names().await?;
        let groups: Vec<_> = names.iter().map(|name| name.rsplit_once('-').unwrap().0).collect();
        assert_eq!(groups, ["on-demand", "on-demand", "spot"]);
        assert!(bellows.logged("backing a group off").iter().any(|line| line.contains("no capacity")));
        bellows.logs("deleting an instance that never became a node").await
    })
    .await
}

#[tokio::test]
async fn an_instance_that_never_registers_is_removed_by_id() -> Result<()> {
    Scenario::run(async |s| {
        let flags = ["--max-node-provision-time=8s", "--initial-node-group-backoff-duration=2s"];
        let bellows = s.bellows(&[s.group("web", json!({"faults": {"neverJoin": 1}}))], &flags)?;
        s.create(s.deployment("web", 2, "3")).await?;
        s.until_nodes(1).await?;
        let healthy = s.node_names().await?.remove(0);

        s.until_running("web", 2).await?;
        let deleted = bellows.logged("deleting an instance that never became a node");
        assert!(deleted.len() == 1 && !deleted[0].contains(&healthy), "{deleted:?}");
        assert!(s.node_names().await?.contains(&healthy));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_instance_that_never_registers_is_force_deleted_from_a_group_at_its_minimum() -> Result<()> {
    Scenario::run(async |s| {
        let flags = [
            "--max-node-provision-time=8s",
            "--initial-node-group-backoff-duration=2s",
            "--force-delete-unregistered-nodes",
        ];
        let group = s.group("web", json!({"minSize": 1, "maxSize": 1, "faults": {"neverJoin": 1}}));
        let bellows = s.bellows(&[group], &flags)?;
        // The group has room for a working node only once the first instance has gone.
        s.create(s.deployment("web", 1, "3")).await?;
        s.until_running("web", 1).await?;
        assert_eq!(bellows.logged("deleting an instance that never became a node").len(), 1);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_request_that_timed_out_but_took_effect_is_not_repeated() -> Result<()> {
    Scenario::run(async |s| {
        let bellows =
            s.bellows(&[s.group("web", json!({"faults": {"growTimeouts": 1}, "delays": {"boot": "5s"}}))], &[])?;
        s.create(s.deployment("web", 1, "3")).await?;
        s.until_running("web", 1).await?;
        assert_eq!(bellows.logged("may or may not have taken effect").len(), 1);
        assert_eq!((bellows.logged(SCALING_UP).len(), bellows.logged("backing a group off").len()), (1, 0));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn survives_a_restart_of_the_api_server() -> Result<()> {
    Scenario::run_on_own(Setup::default(), async |s| {
        let direct = format!("--kubeconfig={}", s.kubeconfig.display());
        let bellows = s.bellows(&[s.group("web", json!({}))], &[&direct, "--scale-down-unneeded-time=8s"])?;
        s.create(s.deployment("web", 2, "3")).await?;
        s.until_running("web", 2).await?;
        s.cluster.scale("Deployment", "web", 1).await?;
        eventually("a pod has gone", async || Ok(s.pods("web").await?.len() == 1)).await?;
        bellows.logs("a node is unneeded").await?;

        s.control_plane.as_mut().unwrap().stop_api_server();
        bellows.logs("a watch is failing").await?;
        throughout(10, "nothing is removed on a stale view", async || Ok(bellows.logged("removing a node").is_empty()))
            .await?;
        s.control_plane.as_mut().unwrap().start_api_server()?;

        s.until_nodes(1).await?;
        s.cluster.scale("Deployment", "web", 3).await?;
        s.until_running("web", 3).await?;
        assert_eq!(s.nodes().await?.len(), 3);
        Ok(())
    })
    .await
}

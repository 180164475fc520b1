//! In upstream's place: its RBAC, Lease, Events, status and metrics, and being killed.

use crate::SCALING_UP;
use crate::drains::{hold_eviction, tainted_nodes, two_idle_nodes};
use crate::grpc::GrpcCloud;
use anyhow::Result;
use bellows_e2e::{Endpoints, Scenario, eventually, throughout};
use serde_json::json;
use std::collections::BTreeSet;

const UPSTREAM_RBAC: &str = include_str!("../../../deploy/rbac/upstream-equivalent.yaml");

async fn kubeconfig_under(s: &Scenario, manifest: &str) -> Result<String> {
    Ok(format!("--kubeconfig={}", s.proxy.kubeconfig(s.folder(), Some(&s.grant(manifest).await?))?.display()))
}

#[tokio::test]
async fn a_whole_cycle_under_upstreams_rbac_with_its_events_status_and_metrics() -> Result<()> {
    Scenario::run(async |s| {
        let cloud = GrpcCloud::new(s, "externalgrpc", json!({"nodeGroups": [s.group("web", json!({}))]}));
        let _provider = cloud.serve()?;
        let endpoints = Endpoints::on_free_port();
        let account = kubeconfig_under(s, UPSTREAM_RBAC).await?;
        let mut bellows = cloud.autoscale(&[
            &account,
            &endpoints.flag(),
            "--leader-elect",
            "--emit-per-nodegroup-metrics",
            "--logging-format=json",
            // On a shared cluster, kube-proxy's pod would count among the evictions.
            "--daemonset-eviction-for-occupied-nodes=false",
        ])?;
        s.create(s.deployment("fill", 2, "3")).await?;
        s.create(s.deployment("huge", 1, "64")).await?;
        s.until_running("fill", 2).await?;
        s.create(s.deployment("web", 2, "600m")).await?;
        s.until_running("web", 2).await?;
        assert!(endpoints.get("/readyz").await?.body == "OK" && endpoints.get("/health-check").await?.body == "OK");
        let is_counted =
            async || Ok(s.status().await?["nodeGroups"][0]["health"]["nodeCounts"]["registered"]["ready"] == 2);
        eventually("the status counts both nodes", is_counted).await?;

        s.cluster.scale("Deployment", "fill", 0).await?;
        s.until_nodes(1).await?;
        s.cluster.scale("Deployment", "web", 0).await?;
        s.until_nodes(0).await?;
        let series = [
            "cluster_autoscaler_scaled_up_nodes_total{dra_drivers=\"\",gpu_name=\"\",gpu_resource_name=\"\"} 2",
            "cluster_autoscaler_evicted_pods_total{eviction_result=\"succeeded\"} 1",
            "cluster_autoscaler_node_group_target_count{node_group=\"web\"} 0",
            "cluster_autoscaler_max_nodes_count 10",
            "cluster_autoscaler_function_duration_seconds_count{function=\"main\"}",
            "bellows_pods_refused{code=\"InsufficientResources\"} 1",
            "bellows_pending_to_request_seconds_count 2",
        ];
        eventually("the metrics report the cycle", async || {
            endpoints.get("/metrics").await.map(|page| series.iter().all(|line| page.body.contains(line)))
        })
        .await?;
        let events = s.cluster.list("Event", "").await?;
        let ours = events.iter().filter(|event| event["source"]["component"] == "cluster-autoscaler");
        let reasons: BTreeSet<_> = ours.map(|event| event["reason"].as_str().unwrap()).collect();
        assert_eq!(
            Vec::from_iter(reasons),
            ["NotTriggerScaleUp", "ScaleDown", "ScaleDownEmpty", "ScaledUpGroup", "TriggeredScaleUp"]
        );
        assert_eq!(events.iter().filter(|event| event["reason"] == "NotTriggerScaleUp").count(), 1);

        assert!(bellows.terminate().await?.success());
        assert_eq!(s.cluster.get("Lease", "cluster-autoscaler").await?["spec"]["holderIdentity"], "");
        assert_eq!(s.status().await?["autoscalerStatus"], "Running");
        assert!(bellows.0.log().lines().all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok()));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_missing_permission_is_named_and_nothing_is_removed_without_it() -> Result<()> {
    Scenario::run(async |s| {
        let cloud =
            GrpcCloud::new(s, "externalgrpc", json!({"nodeGroups": [s.group("web", json!({"targetSize": 1}))]}));
        let _provider = cloud.serve()?;
        let endpoints = Endpoints::on_free_port();
        let account = kubeconfig_under(s, &UPSTREAM_RBAC.replace(", volumeattachments]", "]")).await?;
        s.until_nodes(1).await?;
        let _bellows = cloud.autoscale(&[&account, &endpoints.flag()])?;
        let names_it = async || {
            endpoints
                .get("/readyz")
                .await
                .map(|answer| answer.status == 503 && answer.body.contains("cannot list volumeattachments"))
        };
        eventually("readiness names what is missing", names_it).await?;
        throughout(6, "the idle node stays untainted", async || Ok(tainted_nodes(s).await? == 0)).await
    })
    .await
}

#[tokio::test]
async fn a_kill_in_mid_scale_up_launches_nothing_twice_and_forgets_no_backoff() -> Result<()> {
    Scenario::run(async |s| {
        let groups = [
            s.group("spot", json!({"pricePerHour": 0.1, "faults": {"growErrors": 1}})),
            s.group("web", json!({"pricePerHour": 0.2, "delays": {"boot": "10s"}})),
        ];
        let cloud = GrpcCloud::new(s, "externalgrpc", json!({"nodeGroups": groups}));
        let _provider = cloud.serve()?;
        let first = cloud.autoscale(&["--expander=price"])?;
        s.create(s.deployment("web", 2, "3")).await?;
        eventually("both nodes are upcoming", async || {
            Ok(s.status().await?["nodeGroups"][1]["health"]["cloudProviderTarget"] == 2)
        })
        .await?;
        drop(first);

        let second = cloud.autoscale(&["--expander=price"])?;
        s.until_running("web", 2).await?;
        assert!(second.logged(SCALING_UP).is_empty());
        second.logs("the cluster's cost per_hour=0.4 after_plan=0.4 estimated_part=0.0").await?;
        s.cluster.scale("Deployment", "web", 3).await?;
        second.logs("scaling up a group group=\"web\" from=2 to=3").await
    })
    .await
}

#[tokio::test]
async fn after_a_kill_in_mid_drain_the_next_run_finishes_it_on_the_old_timer() -> Result<()> {
    Scenario::run(async |s| {
        let groups = two_idle_nodes(s, json!({})).await?;
        let mut eviction = hold_eviction(s);
        let first = s.bellows(&groups, &["--scale-down-unneeded-time=4s"])?;
        eviction.reached().await?;
        let stored = async || {
            anyhow::Ok(s.cluster.get("ConfigMap", "cluster-autoscaler-status").await?["data"]["bellows.v1"].to_string())
        };
        eventually("the timer is stored", async || Ok(stored().await?.contains("web-"))).await?;
        drop(first);

        let second = s.bellows(&groups, &["--scale-down-unneeded-time=4s"])?;
        s.until_nodes(1).await?;
        s.until_running("web", 2).await?;
        assert!(!second.logged("a node is unneeded")[0].contains("not_before"));
        assert_eq!(tainted_nodes(s).await?, 0);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_standby_takes_over_from_a_killed_leader_and_never_acts_beside_one() -> Result<()> {
    Scenario::run(async |s| {
        let cloud = GrpcCloud::new(s, "externalgrpc", json!({"nodeGroups": [s.group("web", json!({}))]}));
        let flags = ["--leader-elect", "--leader-elect-lease-duration=8s", "--leader-elect-renew-deadline=6s", "--leader-elect-retry-period=1s"];
        // Upstream's Lease, whose holder has stopped renewing it.
        s.create(json!({"kind": "Lease", "metadata": {"name": "cluster-autoscaler"}, "spec": {"holderIdentity": "upstream", "leaseDurationSeconds": 3}})).await?;
        let _provider = cloud.serve()?;
        let leader = cloud.autoscale(&flags)?;
        leader.logs("took the lease").await?;
        assert_eq!(leader.logged("holder=\"upstream\"").len(), 1);
        let standby = cloud.autoscale(&flags)?;
        standby.logs("the cache is in sync").await?;
        s.create(s.deployment("web", 1, "3")).await?;
        s.until_running("web", 1).await?;
        assert!(standby.logged(SCALING_UP).is_empty());

        drop(leader);
        s.cluster.scale("Deployment", "web", 2).await?;
        s.until_running("web", 2).await?;
        assert_eq!((standby.logged(SCALING_UP).len(), s.nodes().await?.len()), (1, 2));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn corrupt_and_newer_state_is_set_aside() -> Result<()> {
    Scenario::run(async |s| {
        let data = json!({"bellows.v1": "{\"groups\": 7", "bellows.v2": "later"});
        s.create(json!({"kind": "ConfigMap", "metadata": {"name": "cluster-autoscaler-status"}, "data": data})).await?;
        let bellows = s.bellows(&[s.group("web", json!({}))], &[])?;
        eventually("it runs", async || Ok(s.status().await?["autoscalerStatus"] == "Running")).await?;
        let kept = &s.cluster.get("ConfigMap", "cluster-autoscaler-status").await?["data"];
        assert_eq!((&kept["bellows.v1.unreadable"], &kept["bellows.v2"]), (&data["bellows.v1"], &data["bellows.v2"]));
        assert_eq!(
            (bellows.logged("the stored state cannot be read").len(), bellows.logged("newer release").len()),
            (1, 1)
        );
        Ok(())
    })
    .await
}

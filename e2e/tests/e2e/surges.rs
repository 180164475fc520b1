//! Moving a single replica, with the real ReplicaSet, disruption and EndpointSlice controllers.

use crate::fixtures::{ProxiedCloud, add_budget, fake_event, granted_evictions, until_event, until_gone};
use anyhow::{Context, Result};
use bellows_e2e::manifests::merged;
use bellows_e2e::provider_proxy::Timing;
use bellows_e2e::{Scenario, eventually, is_running, name_of};
use futures::TryStreamExt;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{Api, ListParams, WatchEvent, WatchParams};
use serde_json::{Value, json};

const FLAGS: [&str; 2] = ["--surge-before-eviction", "--replace-drifted-nodes"];
const RELEASED: &str = "released a pod";

/// Runs the one pod of `web`, which opts in, and returns it.
async fn single_replica(s: &Scenario, spec: Value) -> Result<Value> {
    let opt_in = json!({"template": {"metadata": {"annotations": {"bellows.dev/surge": "true"}}}});
    s.create(merged(s.deployment("web", 1, "3"), json!({"spec": merged(opt_in, spec)}))).await?;
    s.until_running("web", 1).await?;
    Ok(s.pods("web").await?.remove(0))
}

async fn drift_node_of(s: &Scenario, pod: &Value) -> Result<String> {
    let node = s.node_of(name_of(pod)).await?;
    fake_event(s, &node, "drift").await?;
    Ok(node)
}

/// Waits until the workload is just this pod again, as its ReplicaSet made it.
async fn until_restored(s: &Scenario, pod: &Value) -> Result<()> {
    eventually("the pod is its ReplicaSet's only one again", async || {
        let pods = s.pods("web").await?;
        let is_same = |field: &str| pods[0]["metadata"][field] == pod["metadata"][field];
        Ok(pods.len() == 1 && ["uid", "labels", "annotations", "ownerReferences"].into_iter().all(is_same))
    })
    .await
}

fn ready_endpoints(slice: &EndpointSlice) -> usize {
    let endpoints = slice.endpoints.iter();
    endpoints.filter(|endpoint| endpoint.conditions.as_ref().is_some_and(|state| state.ready == Some(true))).count()
}

#[tokio::test]
async fn a_single_replica_is_moved_with_a_ready_endpoint_at_every_moment() -> Result<()> {
    Scenario::run(async |s| {
        let _bellows = s.bellows(&[s.group("single", json!({"delays": {"podStart": "3s"}}))], &FLAGS)?;
        let pod = single_replica(s, json!({})).await?;
        add_budget(s, "web", json!({"minAvailable": 1})).await?;
        let spec = json!({"selector": {"app": "web"}, "ports": [{"port": 80}]});
        s.create(json!({"kind": "Service", "metadata": {"name": "web"}, "spec": spec})).await?;
        let slices: Api<EndpointSlice> = Api::namespaced(s.cluster.client.clone(), s.id());
        let mut version = None;
        eventually("the Service has its endpoint", async || {
            let list = slices.list(&ListParams::default()).await?;
            version = list.metadata.resource_version;
            Ok(list.items.iter().map(ready_endpoints).eq([1]))
        })
        .await?;

        let old = drift_node_of(s, &pod).await?;
        until_gone(s, &[old]).await?;
        let pods = s.pods("web").await?;
        assert!(pods.len() == 1 && is_running(&pods[0]), "{pods:?}");
        assert_eq!(granted_evictions(s), [name_of(&pod)]);

        // A watch from the earlier version replays every state that the Service has been in since.
        let watch =
            slices.watch(&WatchParams::default().timeout(2), &version.context("the list has no version")?).await?;
        let mut counts = Vec::new();
        for event in watch.try_collect::<Vec<_>>().await? {
            match event {
                WatchEvent::Modified(slice) => counts.push(ready_endpoints(&slice)),
                WatchEvent::Bookmark(_) => {}
                other => panic!("the Service did not keep its one slice: {other:?}"),
            }
        }
        counts.dedup();
        assert!(counts.ends_with(&[2, 1]) && !counts.contains(&0), "{counts:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn surges_that_do_not_finish() -> Result<()> {
    Scenario::run(async |s| {
        s.step(a_pod_that_a_crash_left_released_is_restored_even_without_the_flag).await;
        s.step(a_successor_that_a_quota_refuses_costs_no_eviction).await;
        s.step(a_deployment_that_must_not_run_twice_keeps_its_node).await;
        s.step(a_missing_permission_is_named).await;
        Ok(())
    })
    .await
}

async fn a_pod_that_a_crash_left_released_is_restored_even_without_the_flag(s: &mut Scenario) -> Result<()> {
    let group = |pod_start: &str| s.group("crashing", json!({"delays": {"podStart": pod_start}}));
    let mut quick = s.bellows(&[group("0s")], &[])?;
    let pod = single_replica(s, json!({})).await?;
    quick.terminate().await?;

    // With nothing stored, the next leader has only the pod itself to go by.
    let first = s.bellows(&[group("1h")], &[FLAGS[0], FLAGS[1], "--write-status-configmap=false"])?;
    drift_node_of(s, &pod).await?;
    first.logs(RELEASED).await?;
    eventually("the successor exists", async || Ok(s.pods("web").await?.len() == 2)).await?;
    drop(first);

    let _second = s.bellows(&[group("1h")], &["--scale-down-enabled=false"])?;
    until_restored(s, &pod).await?;
    assert_eq!(granted_evictions(s), [""; 0]);
    Ok(())
}

async fn a_successor_that_a_quota_refuses_costs_no_eviction(s: &mut Scenario) -> Result<()> {
    let bellows = s.bellows(&[s.group("stalling", json!({}))], &[FLAGS[0], FLAGS[1], "--surge-timeout=3s"])?;
    let pod = single_replica(s, json!({})).await?;
    s.create(json!({"kind": "ResourceQuota", "metadata": {"name": "one"}, "spec": {"hard": {"pods": "1"}}})).await?;
    // Admission goes by the quota's status, which a controller writes.
    let is_used_up = async || Ok(s.cluster.get("ResourceQuota", "one").await?["status"]["used"]["pods"] == "1");
    eventually("the quota is in force", is_used_up).await?;
    drift_node_of(s, &pod).await?;
    bellows.logs("was not ready within --surge-timeout=3s").await?;
    until_restored(s, &pod).await?;
    assert_eq!(granted_evictions(s), [""; 0]);
    Ok(())
}

async fn a_deployment_that_must_not_run_twice_keeps_its_node(s: &mut Scenario) -> Result<()> {
    let bellows = s.bellows(&[s.group("recreating", json!({}))], &FLAGS)?;
    let pod = single_replica(s, json!({"strategy": {"type": "Recreate"}})).await?;
    drift_node_of(s, &pod).await?;
    assert!(until_event(s, name_of(&pod), "SurgeRefused").await?.contains("its Deployment's strategy is Recreate"));
    until_restored(s, &pod).await?;
    assert_eq!((granted_evictions(s), bellows.logged(RELEASED)), (vec![], vec![]));
    Ok(())
}

async fn a_missing_permission_is_named(s: &mut Scenario) -> Result<()> {
    let cloud = ProxiedCloud::start(s, &[s.group("denied", json!({"targetSize": 1}))], Timing::default()).await?;
    let pod = single_replica(s, json!({})).await?;
    let account = s.grant(include_str!("../../../deploy/rbac/upstream-equivalent.yaml")).await?;
    let kubeconfig = format!("--kubeconfig={}", s.proxy.kubeconfig(s.folder(), Some(&account))?.display());
    let _bellows = cloud.autoscale(&[FLAGS[0], "--max-node-age=1s", &kubeconfig])?;
    let message = until_event(s, name_of(&pod), "SurgeRefused").await?;
    assert!(message.contains("lacks a permission") && message.contains("get Deployment"), "{message}");
    assert_eq!(granted_evictions(s), [""; 0]);
    Ok(())
}

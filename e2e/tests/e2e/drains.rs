//! Removing nodes that have pods on them.

use crate::fixtures::evicted_pod;
use crate::{DELETION_TAINT, REMOVED, ROLLED_BACK, is_deletion_taint};
use anyhow::Result;
use bellows_e2e::manifests::merged;
use bellows_e2e::{Bellows, Hold, Scenario, eventually, has_taint, name_of, throughout};
use serde_json::{Value, json};

/// Two nodes with one small pod of `web` each, so that one node can go once scale-down is on.
pub async fn two_idle_nodes(s: &Scenario, group: Value) -> Result<[Value; 1]> {
    let groups = [s.group("web", merged(group, json!({"targetSize": 2})))];
    let mut bellows = s.bellows(&groups, &["--scale-down-enabled=false"])?;
    let are_untainted =
        async || Ok(s.nodes().await?.iter().filter(|node| node["spec"]["taints"].is_null()).count() == 2);
    eventually("two nodes take pods", are_untainted).await?;
    let apart = json!({"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"});
    let affinity = json!({"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": apart}]}});
    s.create(merged(s.deployment("web", 2, "500m"), json!({"spec": {"template": {"spec": {"affinity": affinity}}}})))
        .await?;
    s.until_running("web", 2).await?;
    let pods = s.pods("web").await?;
    assert_ne!(pods[0]["spec"]["nodeName"], pods[1]["spec"]["nodeName"]);
    bellows.terminate().await?;
    Ok([merged(groups[0].clone(), json!({"targetSize": 0}))])
}

pub fn hold_eviction(s: &Scenario) -> Hold {
    s.proxy.hold(|request| evicted_pod(request).is_some())
}

pub async fn tainted_nodes(s: &Scenario) -> Result<usize> {
    Ok(s.nodes()
        .await?
        .iter()
        .filter(|node| has_taint(node, DELETION_TAINT) || node["spec"]["unschedulable"] == true)
        .count())
}

async fn add_budget(s: &Scenario, min_available: u32) -> Result<()> {
    let spec = json!({"minAvailable": min_available, "selector": {"matchLabels": {"app": "web"}}});
    s.create(json!({"kind": "PodDisruptionBudget", "metadata": {"name": "web"}, "spec": spec})).await?;
    let is_counted = async || Ok(s.cluster.get("PodDisruptionBudget", "web").await?["status"]["currentHealthy"] == 2);
    eventually("the budget has counted its pods", is_counted).await
}

async fn uids(s: &Scenario) -> Result<Vec<Value>> {
    Ok(s.pods("web").await?.iter().map(|pod| pod["metadata"]["uid"].clone()).collect())
}

#[tokio::test]
async fn a_budget_holds_a_drain_until_it_allows_it() -> Result<()> {
    Scenario::run(async |s| {
        let groups = two_idle_nodes(s, json!({})).await?;
        let before = uids(s).await?;
        let mut eviction = hold_eviction(s);
        let bellows = s.bellows(&groups, &["--max-pod-eviction-time=4s"])?;

        // The budget comes after the last live check, so that only the Eviction API can uphold it.
        eviction.reached().await?;
        add_budget(s, 2).await?;
        drop(eviction);
        bellows.logs(ROLLED_BACK).await?;
        assert!(s.proxy.seen().iter().any(|request| evicted_pod(request).is_some() && request.status == 429));
        throughout(
            8,
            "both nodes and pods stay",
            async || Ok(tainted_nodes(s).await? == 0 && uids(s).await? == before),
        )
        .await?;

        s.cluster.patch("PodDisruptionBudget", "web", json!({"spec": {"minAvailable": 1}})).await?;
        s.until_nodes(1).await?;
        s.until_running("web", 2).await?;
        assert_eq!(uids(s).await?.iter().filter(|uid| before.contains(uid)).count(), 1);
        Ok(())
    })
    .await
}

async fn in_mid_drain(s: &Scenario, groups: &[Value]) -> Result<(Bellows, Hold)> {
    let mut eviction = hold_eviction(s);
    let bellows = s.bellows(groups, &[])?;
    eviction.reached().await?;
    assert_eq!(tainted_nodes(s).await?, 1);
    Ok((bellows, eviction))
}

#[tokio::test]
async fn an_unfinished_drain_is_rolled_back_on_sigterm_or_by_the_next_run() -> Result<()> {
    Scenario::run(async |s| {
        let groups = two_idle_nodes(s, json!({})).await?;
        let (mut bellows, _eviction) = in_mid_drain(s, &groups).await?;
        assert!(bellows.terminate().await?.success());
        assert_eq!(tainted_nodes(s).await?, 0);

        let (bellows, _eviction) = in_mid_drain(s, &groups).await?;
        drop(bellows);
        let _bellows = s.bellows(&groups, &["--scale-down-enabled=false"])?;
        eventually("the node is untainted", async || Ok(tainted_nodes(s).await? == 0)).await?;
        assert_eq!(s.nodes().await?.len(), 2);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_deletion_that_the_cloud_refuses_is_rolled_back_and_tried_again() -> Result<()> {
    Scenario::run(async |s| {
        let group = s.group("web", json!({"targetSize": 1, "faults": {"deleteErrors": 1}}));
        let bellows = s.bellows(&[group], &[])?;
        bellows.logs(ROLLED_BACK).await?;
        assert!(bellows.logged(ROLLED_BACK)[0].contains("the cloud did not delete its instance"));
        assert_eq!((s.nodes().await?.len(), tainted_nodes(s).await?), (1, 0));
        s.until_nodes(0).await
    })
    .await
}

#[tokio::test]
async fn even_an_empty_node_gets_two_last_live_checks_two_seconds_apart() -> Result<()> {
    Scenario::run(async |s| {
        let _bellows =
            s.bellows(&[s.group("web", json!({"targetSize": 1}))], &["--node-delete-delay-after-taint=0s"])?;
        s.until_nodes(1).await?;
        let node = s.node_names().await?.remove(0);
        s.until_nodes(0).await?;

        let seen = s.proxy.seen();
        let since_taint = seen.iter().skip_while(|request| !is_deletion_taint(request));
        let checks: Vec<_> =
            since_taint.filter(|request| request.uri.ends_with(&format!("spec.nodeName%3D{node}"))).collect();
        let [.., second_last, last] = checks[..] else { panic!("{checks:?}") };
        assert!((last.at - second_last.at).as_secs() >= 2);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_fake_cloud_leaves_nodes_that_it_did_not_make() -> Result<()> {
    Scenario::run(async |s| {
        let labels = json!({"bellows.dev/node-group": "web"});
        let foreign = s.create(json!({"kind": "Node", "metadata": {"name": s.id(), "labels": labels}})).await?;
        let flags = ["--scale-down-unready-time=1s", "--max-node-startup-time=1s"];
        let bellows = s.bellows(&[s.group("web", json!({"targetSize": 2}))], &flags)?;
        bellows.logs(REMOVED).await?;
        s.until_nodes(1).await?;
        assert_eq!(s.node_names().await?, [name_of(&foreign)]);
        assert!(
            s.proxy
                .seen()
                .iter()
                .all(|request| request.method == "GET" || !request.uri.contains(&format!("/nodes/{}", s.id())))
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn load_balancers_get_time_to_deregister_a_node() -> Result<()> {
    Scenario::run(async |s| {
        s.create(json!({"kind": "Service", "metadata": {"name": "web"}, "spec": {"type": "NodePort", "ports": [{"port": 80}]}})).await?;
        let _bellows = s.bellows(&[s.group("web", json!({"targetSize": 1}))], &["--load-balancer-drain-time=8s"])?;
        s.until_nodes(1).await?;
        s.until_nodes(0).await?;
        let seen = s.proxy.seen();
        let tainted = seen.iter().find(|request| is_deletion_taint(request)).unwrap();
        let deleted = seen.iter().find(|request| request.method == "DELETE" && request.uri.contains("/nodes/")).unwrap();
        assert!(tainted.body.contains("node.kubernetes.io/exclude-from-external-load-balancers") && (deleted.at - tainted.at).as_secs() >= 8);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_pod_that_is_slow_to_stop_gets_its_bands_grace_and_holds_up_no_other_drain() -> Result<()> {
    Scenario::run(async |s| {
        let slow = s.group("slow", json!({"delays": {"podStop": "1h"}}));
        let mut first = s.bellows(std::slice::from_ref(&slow), &["--scale-down-enabled=false"])?;
        s.create(merged(
            s.deployment("web", 2, "3"),
            json!({"spec": {"template": {"spec": {"terminationGracePeriodSeconds": 3600}}}}),
        ))
        .await?;
        s.until_running("web", 2).await?;
        first.terminate().await?;

        let groups = [slow, s.group("spare", json!({"minSize": 2, "targetSize": 2}))];
        let bellows = s.bellows(
            &groups,
            &[
                "--max-drain-parallelism=1",
                "--scale-down-utilization-threshold=0.9",
                "--drain-priority-config=1000:5,0:1800",
            ],
        )?;
        let evictions =
            || s.proxy.seen().into_iter().filter(|request| evicted_pod(request).is_some()).collect::<Vec<_>>();
        eventually("both pods are evicted", async || Ok(evictions().len() == 2)).await?;
        assert!(evictions()[0].body.contains("\"gracePeriodSeconds\":1800") && bellows.logged(REMOVED).is_empty());
        Ok(())
    })
    .await
}

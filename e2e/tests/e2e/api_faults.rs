//! An API server that fails for a while, what Bellows keeps in it, and how much a removal reads from it.

use crate::REMOVED;
use crate::drains::{hold_eviction, tainted_nodes};
use crate::fixtures::{
    ProxiedCloud, STATUS_CONFIG_MAP, granted_evictions, is_live_check, nodes_of, place_web_pods, rolled_back,
};
use anyhow::Result;
use bellows_e2e::manifests::{DRIVER, claim_spec, merged};
use bellows_e2e::provider_proxy::{INCREASE_SIZE, Timing};
use bellows_e2e::{Scenario, Seen, eventually, throughout};
use bellows_testbed::Setup;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

#[tokio::test]
async fn passing_faults_and_stored_objects() -> Result<()> {
    Scenario::run(async |s| {
        s.step(failed_reads_after_an_eviction_pause_the_drain).await;
        s.step(state_of_version_1_is_honoured_after_reads_of_it_have_failed).await;
        s.step(the_lease_keeps_its_labels_and_annotations).await;
        Ok(())
    })
    .await
}

async fn failed_reads_after_an_eviction_pause_the_drain(s: &mut Scenario) -> Result<()> {
    let cloud = ProxiedCloud::start(s, &[s.group("web", json!({"targetSize": 2}))], Timing::default()).await?;
    place_web_pods(s, &s.node_names().await?, json!({})).await?;
    let mut eviction = hold_eviction(s);
    let _bellows = cloud.autoscale(&[])?;
    eviction.reached().await?;
    let throttling = s.proxy.fail(429, is_live_check);
    let outage = s.proxy.fail(500, is_live_check);
    drop(eviction);
    throttling.until_hits(1).await?;
    drop(throttling);

    outage.until_hits(1).await?;
    throughout(8, "the node stays, with its taint", async || {
        Ok(tainted_nodes(s).await? == 1 && cloud.deleted().is_empty())
    })
    .await?;
    drop(outage);
    s.until_nodes(1).await?;
    s.until_running("web", 2).await?;
    assert_eq!(rolled_back(s), [""; 0]);
    assert_eq!(granted_evictions(s).len(), 1);
    assert_eq!(cloud.deleted().len(), 1);
    Ok(())
}

/// The state that version 1 stored, with its times moved so that 12:01 is now. By then its cooldown of all groups is
/// over. `spot` is backed off for four more minutes, and `nvme` is in cooldown for eight.
fn state_of_version_1() -> Result<Value> {
    let offset = Timestamp::now().duration_since("2026-01-01T12:01:00Z".parse()?);
    let shift = |text: &str| match text.parse::<Timestamp>() {
        Ok(time) => (time + offset).to_string(),
        Err(_) => text.to_owned(),
    };
    let fixture = include_str!("../../../crates/actors/fixtures/state-v1.json");
    Ok(serde_json::from_str(&fixture.split('"').map(shift).collect::<Vec<_>>().join("\""))?)
}

fn reads_the_state(request: &Seen) -> bool {
    request.method == "GET" && request.uri.contains(&format!("/configmaps/{STATUS_CONFIG_MAP}"))
}

async fn state_of_version_1_is_honoured_after_reads_of_it_have_failed(s: &mut Scenario) -> Result<()> {
    let general = json!({"labels": {"pool": "general"}});
    let groups = [
        s.group("idle", json!({"targetSize": 2})),
        s.group("nvme", json!({"targetSize": 1})),
        s.group("spot", json!({"pricePerHour": 0.1, "template": general})),
        s.group("on-demand", json!({"pricePerHour": 0.3, "template": general})),
    ];
    let cloud = ProxiedCloud::start(s, &groups, Timing::default()).await?;
    let overdue = nodes_of(s, "idle").await?.remove(0);
    let in_cooldown = nodes_of(s, "nvme").await?.remove(0);
    let mut state = state_of_version_1()?;
    let nine_minutes_ago = state["unneeded"]["nvme-3"].clone();
    state["unneeded"][&overdue] = nine_minutes_ago.clone();
    state["unneeded"][&in_cooldown] = nine_minutes_ago;
    let data = json!({"bellows.v1": state.to_string()});
    s.create(json!({"kind": "ConfigMap", "metadata": {"name": STATUS_CONFIG_MAP}, "data": data})).await?;

    let server_errors = s.proxy.fail(500, reads_the_state);
    let denials = s.proxy.fail(403, reads_the_state);
    let _bellows = cloud.autoscale(&["--expander=price", "--scale-down-unneeded-time=8m", "--max-startup-time=2s"])?;
    let probes = async || {
        let liveness = cloud.endpoints.get("/health-check").await?;
        let readiness = cloud.endpoints.get("/readyz").await?;
        anyhow::Ok([liveness.status, readiness.status])
    };
    server_errors.until_hits(1).await?;
    eventually("both probes fail", async || Ok(probes().await? == [500, 503])).await?;
    let readiness = cloud.endpoints.get("/readyz").await?.body;
    assert!(readiness.contains(STATUS_CONFIG_MAP), "{readiness}");
    drop(server_errors);
    denials.until_hits(1).await?;
    drop(denials);
    eventually("both probes pass", async || Ok(probes().await? == [200, 200])).await?;

    s.until_nodes(2).await?;
    let in_general = json!({"spec": {"template": {"spec": {"nodeSelector": {"pool": "general"}}}}});
    s.create(merged(s.deployment("web", 1, "3"), in_general)).await?;
    s.until_running("web", 1).await?;
    let increases = cloud.provider.calls(INCREASE_SIZE);
    assert!(increases.len() == 1 && increases[0].group == "on-demand", "spot is backed off: {increases:?}");
    assert_eq!(cloud.deleted(), [overdue]);
    assert_eq!(tainted_nodes(s).await?, 0);
    Ok(())
}

async fn the_lease_keeps_its_labels_and_annotations(s: &mut Scenario) -> Result<()> {
    let metadata = json!({"name": "cluster-autoscaler", "labels": {"team": "infra"}, "annotations": {"note": "kept"}});
    let before = s.create(json!({"kind": "Lease", "metadata": metadata, "spec": {}})).await?;
    let mut bellows = s.bellows(&[s.group("web", json!({}))], &["--leader-elect"])?;
    let is_lease_update =
        |request: &Seen| request.method != "GET" && request.uri.contains("/leases/") && request.status == 200;
    eventually("the Lease has been taken and renewed", async || {
        Ok(s.proxy.seen().into_iter().filter(is_lease_update).count() >= 2)
    })
    .await?;
    bellows.terminate().await?;

    let after = s.cluster.get("Lease", "cluster-autoscaler").await?;
    assert_eq!(after["spec"]["holderIdentity"], "");
    for field in ["labels", "annotations"] {
        assert_eq!(after["metadata"][field], before["metadata"][field]);
    }
    Ok(())
}

/// Creates a claim and the volume that it is bound to.
async fn create_bound_claim(s: &Scenario, number: usize) -> Result<()> {
    let name = format!("data-{number}");
    let volume = json!({
        "storageClassName": "disk", "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "100Gi"},
        "csi": {"driver": DRIVER, "volumeHandle": name}, "claimRef": {"namespace": s.id(), "name": name},
    });
    s.create(json!({"kind": "PersistentVolume", "metadata": {"name": name}, "spec": volume})).await?;
    let metadata = json!({"name": name, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}});
    let claim = merged(claim_spec("disk"), json!({"volumeName": name}));
    s.create(json!({"kind": "PersistentVolumeClaim", "metadata": metadata, "spec": claim})).await?;
    Ok(())
}

/// It runs without controllers, which would spend minutes on so many claims.
#[tokio::test]
async fn removing_a_node_reads_under_1_mb_on_a_cluster_with_10_000_claims() -> Result<()> {
    const CLAIMS: usize = 10_000;
    const DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
    Scenario::run_on_own(Setup { bare: true, ..Setup::default() }, async |s| {
        let cloud = ProxiedCloud::start(s, &[s.group("web", json!({"targetSize": 1}))], Timing::default()).await?;
        let node = s.node_names().await?.remove(0);
        s.cluster.patch("Node", &node, json!({"metadata": {"annotations": {DISABLED: "true"}}})).await?;
        let claims = futures::stream::iter(0..CLAIMS).map(Ok);
        claims.try_for_each_concurrent(16, |number| create_bound_claim(s, number)).await?;
        let bellows = cloud.autoscale(&[])?;
        eventually("it runs", async || Ok(s.status().await?["autoscalerStatus"] == "Running")).await?;
        let at_start = s.proxy.response_bytes();

        s.cluster.patch("Node", &node, json!({"metadata": {"annotations": {DISABLED: null}}})).await?;
        bellows.logs(REMOVED).await?;
        let for_removal = s.proxy.response_bytes() - at_start;
        println!("With {CLAIMS} claims and volumes, the start read {at_start} bytes and removing a node {for_removal}");
        assert!(at_start > 10_000_000, "the proxy has counted the first lists");
        assert!(for_removal < 1_000_000);
        assert_eq!(cloud.deleted(), [node]);
        Ok(())
    })
    .await
}

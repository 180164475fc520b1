//! A leader is killed in each phase of a disruption, and the next one carries on from the stored state.

use crate::drains::tainted_nodes;
use crate::fixtures::{
    ProxiedCloud, bind_tolerant_pod, evicted_pod, granted_evictions, nodes_of, place_web_pods, rolled_back,
    stored_disruptions, until_stored_phase, updated_node,
};
use crate::{REMOVED, RESUMING, is_deletion_taint};
use anyhow::Result;
use bellows_e2e::provider_proxy::{DELETE_NODES, Timing, WrongAnswer};
use bellows_e2e::{Bellows, Scenario, eventually};
use serde_json::{Value, json};
use tonic::Code;

const DELAY_DELETION: &str = "delay-deletion.cluster-autoscaler.kubernetes.io/test";
/// A leader with this flag finds no node due, so any disruption that it works on is one that it resumed.
const STARTS_NONE: &str = "--scale-down-unneeded-time=1h";

#[tokio::test]
async fn a_killed_leaders_disruption_is_finished_by_the_next() -> Result<()> {
    Scenario::run(async |s| {
        s.step(a_removal_outlives_a_kill_in_each_of_its_phases).await;
        s.step(a_rollback_outlives_a_kill).await;
        Ok(())
    })
    .await
}

async fn until_no_disruption_is_stored(s: &Scenario) -> Result<()> {
    eventually("no disruption is stored", async || Ok(stored_disruptions(s).await?.is_empty())).await
}

#[track_caller]
fn assert_resumed(leader: &Bellows, id: u64, phase: &str) {
    let lines = leader.logged(RESUMING);
    assert!(
        lines.len() == 1 && lines[0].contains(&format!("disruption-{id}")) && lines[0].contains(phase),
        "{lines:?}"
    );
}

async fn set_deletion_delay(s: &Scenario, node: &str, value: Value) -> Result<()> {
    s.cluster.patch("Node", node, json!({"metadata": {"annotations": {DELAY_DELETION: value}}})).await?;
    Ok(())
}

/// Each leader is kept in one phase until that phase is stored. Dropping it is the kill.
async fn a_removal_outlives_a_kill_in_each_of_its_phases(s: &mut Scenario) -> Result<()> {
    let groups = [
        s.group("web", json!({"targetSize": 1, "delays": {"podStop": "1h"}})),
        s.group("spare", json!({"minSize": 1, "targetSize": 1})),
    ];
    let cloud = ProxiedCloud::start(s, &groups, Timing::default()).await?;
    let node = nodes_of(s, "web").await?.remove(0);
    place_web_pods(s, &[node.clone(), node.clone()], json!({"terminationGracePeriodSeconds": 600})).await?;
    let agent = json!({"selector": {"matchLabels": {"app": "agent"}}, "template": s.pod_template("agent", "10m")});
    s.create(json!({"kind": "DaemonSet", "metadata": {"name": "agent"}, "spec": agent})).await?;
    s.until_running("agent", 2).await?;
    set_deletion_delay(s, &node, json!("true")).await?;

    // Tainting lasts as long as its flag says.
    let leader = cloud.autoscale(&["--node-delete-delay-after-taint=1h"])?;
    let ids = until_stored_phase(s, 1, "Tainting").await?;
    eventually("the node is tainted", async || Ok(tainted_nodes(s).await? == 1)).await?;
    drop(leader);

    // Evicting: one pod is terminating, and the eviction of the other never reaches the API server.
    let refusals = s.proxy.fail(429, |request| evicted_pod(request) == Some("web-1"));
    let leader = cloud.autoscale(&[STARTS_NONE])?;
    eventually("one pod is evicted", async || Ok(granted_evictions(s) == ["web-0"])).await?;
    assert_eq!(until_stored_phase(s, 1, "Evicting").await?, ids);
    assert_resumed(&leader, ids[0], "Tainting");
    drop(leader);
    drop(refusals);

    // Detaching lasts while the node has the annotation.
    let leader = cloud.autoscale(&[STARTS_NONE, "--node-deletion-delay-timeout=1h"])?;
    eventually("the other pod is evicted", async || Ok(granted_evictions(s).contains(&"web-1".into()))).await?;
    for pod in ["web-0", "web-1"] {
        s.cluster.delete("Pod", pod, 0).await?;
    }
    assert_eq!(until_stored_phase(s, 1, "Detaching").await?, ids);
    assert_resumed(&leader, ids[0], "Evicting");
    drop(leader);
    set_deletion_delay(s, &node, Value::Null).await?;

    // Verifying is where DaemonSet pods are evicted. The hold is never released, so the next leader has to ask again.
    let mut eviction = s.proxy.hold(|request| evicted_pod(request).is_some_and(|pod| pod.starts_with("agent-")));
    let leader = cloud.autoscale(&[STARTS_NONE])?;
    eviction.reached().await?;
    assert_eq!(until_stored_phase(s, 1, "Verifying").await?, ids);
    assert_resumed(&leader, ids[0], "Detaching");
    drop(leader);

    // Deleting: the call has left, and never takes effect.
    let mut deletion = cloud.provider.hold(DELETE_NODES);
    let leader = cloud.autoscale(&[STARTS_NONE])?;
    deletion.reached().await?;
    assert_eq!(until_stored_phase(s, 1, "Deleting").await?, ids);
    assert_resumed(&leader, ids[0], "Verifying");
    drop(leader);
    let outage = cloud.provider.fail(WrongAnswer::Status(Code::Unavailable), |call| call.method == DELETE_NODES);
    drop(deletion);
    outage.until_hits(1).await?;
    drop(outage);

    let leader = cloud.autoscale(&[STARTS_NONE, "--cloud-lag-timeout=4s"])?;
    leader.logs(REMOVED).await?;
    assert_resumed(&leader, ids[0], "Deleting");
    let removals = leader.logged(REMOVED);
    assert!(removals.len() == 1 && removals[0].contains(&format!("disruption-{}", ids[0])), "{removals:?}");
    until_no_disruption_is_stored(s).await?;
    s.until_nodes(1).await?;
    s.until_running("web", 2).await?;

    let evictions = granted_evictions(s);
    assert!(evictions[0].starts_with("agent-") && evictions[1..] == ["web-0", "web-1"], "{evictions:?}");
    assert_eq!(rolled_back(s), [""; 0]);
    assert!(cloud.deleted().iter().all(|deleted| *deleted == node));
    assert_eq!(cloud.launched(), 0);
    Ok(())
}

async fn a_rollback_outlives_a_kill(s: &mut Scenario) -> Result<()> {
    let cloud = ProxiedCloud::start(s, &[s.group("web", json!({"targetSize": 1}))], Timing::default()).await?;
    let node = s.node_names().await?.remove(0);
    let mut taint = s.proxy.hold(is_deletion_taint);
    let leader = cloud.autoscale(&[])?;
    taint.reached().await?;
    bind_tolerant_pod(s, &node).await?;
    let outage = s.proxy.fail(500, |request| updated_node(request).is_some() && !is_deletion_taint(request));
    drop(taint);
    outage.until_hits(1).await?;
    let ids = until_stored_phase(s, 1, "RollingBack").await?;
    drop(leader);
    drop(outage);
    assert_eq!(tainted_nodes(s).await?, 1);

    // The node is empty again, so only the stored phase says that it is not to be deleted.
    s.cluster.delete_all("Pod", "").await?;
    let leader = cloud.autoscale(&[STARTS_NONE])?;
    until_no_disruption_is_stored(s).await?;
    assert_resumed(&leader, ids[0], "RollingBack");
    assert_eq!(tainted_nodes(s).await?, 0);
    assert_eq!(s.node_names().await?, [node]);
    assert_eq!(cloud.deleted(), [""; 0]);
    Ok(())
}

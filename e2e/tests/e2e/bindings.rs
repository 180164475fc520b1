//! Nodes that look empty while a pod is being bound to them.

use crate::drains::tainted_nodes;
use crate::storage::disks;
use crate::{LOCAL, REMOVED, ROLLED_BACK, SCALING_UP, is_deletion_taint};
use anyhow::Result;
use bellows_e2e::manifests::{DRIVER, drivers};
use bellows_e2e::{Scenario, eventually};
use bellows_testbed::Setup;
use serde_json::json;

async fn until_selected(s: &Scenario) -> Result<String> {
    let selected = async || {
        let claim = s.cluster.get("PersistentVolumeClaim", "data-db-0").await?;
        anyhow::Ok(claim["metadata"]["annotations"]["volume.kubernetes.io/selected-node"].as_str().map(String::from))
    };
    eventually("the scheduler picks a node", async || Ok(selected().await?.is_some())).await?;
    Ok(selected().await?.unwrap())
}

async fn slow_volume(s: &mut Scenario, nominates: bool) -> Result<()> {
    let class = s.storage_class(DRIVER, json!({})).await?;
    s.create(s.stateful_set("db", 1, "3", &class)).await?;
    let group = json!({"targetSize": 2, "template": {"csiDrivers": drivers(25)}, "delays": {"provision": "30s"}});
    let bellows = s.bellows(&[s.group("ebs", group)], &["--scale-down-unneeded-time=8s"])?;
    let chosen = until_selected(s).await?;

    s.until_nodes(1).await?;
    assert_eq!(s.node_names().await?, std::slice::from_ref(&chosen));
    let pod = s.cluster.get("Pod", "db-0").await?;
    assert!(pod["spec"]["nodeName"].is_null(), "the neighbour went while the volume was still being made");
    assert_eq!(pod["status"]["nominatedNodeName"] == chosen, nominates);

    s.until_running("db", 1).await?;
    assert_eq!(s.node_of("db-0").await?, chosen);
    assert!(bellows.logged(SCALING_UP).is_empty());
    Ok(())
}

fn with_gate(is_on: bool) -> Setup {
    Setup {
        scheduler_flags: vec![format!("--feature-gates=NominatedNodeNameForExpectation={is_on}")],
        ..Setup::default()
    }
}

#[tokio::test]
async fn a_slow_volume_keeps_its_node_while_an_idle_neighbour_goes() -> Result<()> {
    Scenario::run_on_own(with_gate(false), async |s| slow_volume(s, false).await).await
}

#[tokio::test]
async fn a_slow_volume_keeps_its_node_when_the_scheduler_nominates_it() -> Result<()> {
    Scenario::run_on_own(with_gate(true), async |s| slow_volume(s, true).await).await
}

/// Holds the taint back until the scheduler has chosen the node, which Bellows has just found empty.
async fn race_with_the_taint(s: &Scenario, provisioner: &str, frozen: &[&'static str]) -> Result<()> {
    let class = s.storage_class(provisioner, json!({})).await?;
    let local = disks(&class, (provisioner == LOCAL).into());
    let group = json!({"targetSize": 1, "template": {"csiDrivers": drivers(25), "localVolumes": local}, "delays": {"provision": "12s"}});
    let mut taint = s.proxy.hold(is_deletion_taint);
    let bellows = s.bellows(&[s.group("ebs", group)], &["--node-delete-delay-after-taint=0s"])?;
    taint.reached().await?;
    let node = s.node_names().await?.remove(0);

    s.proxy.freeze_watches(frozen);
    s.create(s.stateful_set("db", 1, "3", &class)).await?;
    if provisioner == LOCAL {
        eventually("the disk is reserved", async || Ok(s.volumes(&class).await?[0]["spec"]["claimRef"].is_object()))
            .await?;
    } else {
        until_selected(s).await?;
    }
    drop(taint);
    // It is logged as cancelled if a plan shows the binding before a live check does.
    let endings = [ROLLED_BACK, "cancelled a removal", REMOVED];
    eventually("the removal ends", async || Ok(endings.iter().any(|ending| !bellows.logged(ending).is_empty())))
        .await?;
    s.proxy.freeze_watches(&[]);

    s.until_running("db", 1).await?;
    assert_eq!((s.node_of("db-0").await?, tainted_nodes(s).await?), (node, 0));
    assert!(bellows.logged(REMOVED).is_empty() && bellows.logged(SCALING_UP).is_empty());
    Ok(())
}

/// The resources on which a binding in progress shows.
const BINDING_EVIDENCE: [&str; 3] = ["pods", "persistentvolumeclaims", "persistentvolumes"];

#[tokio::test]
async fn a_binding_that_begins_just_before_the_taint_rolls_the_removal_back() -> Result<()> {
    Scenario::run(async |s| race_with_the_taint(s, DRIVER, &[]).await).await
}

#[tokio::test]
async fn such_a_binding_is_found_though_no_watch_shows_it() -> Result<()> {
    Scenario::run(async |s| race_with_the_taint(s, DRIVER, &BINDING_EVIDENCE).await).await
}

#[tokio::test]
async fn such_a_binding_to_a_local_disk_is_found_too() -> Result<()> {
    Scenario::run(async |s| race_with_the_taint(s, LOCAL, &BINDING_EVIDENCE).await).await
}

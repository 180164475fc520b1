//! Scaling up and down for volumes.

use crate::{LOCAL, SCALING_UP};
use anyhow::Result;
use bellows_e2e::manifests::{DRIVER, DRIVER_ZONE, claim_spec, drivers, merged};
use bellows_e2e::{Bellows, Scenario, eventually, name_of, throughout};
use serde_json::{Value, json};

pub fn disks(class: &str, count: u32) -> Value {
    json!([{"storageClass": class, "count": count, "capacity": "400Gi"}])
}

/// Creates a workload and lets all its pods turn pending, so that Bellows sees the whole need at once.
pub async fn create_pending(s: &Scenario, workload: Value) -> Result<()> {
    let name = name_of(&workload).to_owned();
    let replicas = workload["spec"]["replicas"].as_u64().unwrap() as usize;
    s.create(workload).await?;
    let is_unschedulable = |pod: &&Value| pod["status"]["conditions"][0]["reason"] == "Unschedulable";
    eventually("its pods are pending", async || {
        Ok(s.pods(&name).await?.iter().filter(is_unschedulable).count() == replicas)
    })
    .await
}

/// Gives pod db-0 a volume in a zone.
pub async fn add_bound_claim(s: &Scenario, class: &str, driver: &str, zone_key: &str, zone: &str) -> Result<()> {
    let zone = json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [{"key": zone_key, "operator": "In", "values": [zone]}]}]}});
    let source = json!({"capacity": {"storage": "100Gi"}, "csi": {"driver": driver, "volumeHandle": "vol-1"}, "nodeAffinity": zone});
    let spec = merged(source, json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"]}));
    s.create(json!({"kind": "PersistentVolume", "metadata": {"name": s.id()}, "spec": spec})).await?;
    let spec = merged(claim_spec(class), json!({"volumeName": s.id()}));
    s.create(json!({"kind": "PersistentVolumeClaim", "metadata": {"name": "data-db-0"}, "spec": spec})).await?;
    Ok(())
}

#[track_caller]
fn assert_one_scale_up(bellows: &Bellows, expected: &str) {
    let scale_ups = bellows.logged(SCALING_UP);
    assert!(scale_ups.len() == 1 && scale_ups[0].contains(expected), "{scale_ups:?}");
}

#[tokio::test]
async fn local_disks_scale_up_from_zero_exactly_and_keep_their_nodes() -> Result<()> {
    Scenario::run(async |s| {
        let class = s.storage_class(LOCAL, json!({})).await?;
        let nvme = json!({"pricePerHour": 0.4, "template": {"localVolumes": disks(&class, 2)}, "delays": {"boot": "1s", "localVolumes": "6s"}});
        create_pending(s, s.stateful_set("db", 5, "100m", &class)).await?;
        let bellows = s.bellows(&[s.group("plain", json!({"pricePerHour": 0.1})), s.group("nvme", nvme)], &["--expander=price"])?;
        s.until_running("db", 5).await?;
        assert_one_scale_up(&bellows, "group=\"nvme\" from=0 to=3");
        assert_eq!(s.volumes(&class).await?.len(), 6, "there is no placeholder volume");

        s.cluster.scale("StatefulSet", "db", 0).await?;
        eventually("the pods have gone", async || Ok(s.pods("db").await?.is_empty())).await?;
        throughout(8, "nodes with data stay", async || Ok(bellows.logged("removing a node").is_empty())).await?;
        s.cluster.delete_all("PersistentVolumeClaim", "").await?;
        s.until_nodes(0).await
    })
    .await
}

#[tokio::test]
async fn a_hundred_volumes_at_25_a_node_take_one_round() -> Result<()> {
    Scenario::run(async |s| {
        let class = s.storage_class(DRIVER, json!({})).await?;
        create_pending(s, s.stateful_set("db", 100, "10m", &class)).await?;
        // Without the driver's taint, the scheduler would overfill a node that reports no limit yet.
        let taints = json!([{"key": format!("{DRIVER}/agent-not-ready"), "effect": "NoExecute"}]);
        let group = json!({"template": {"csiDrivers": drivers(25)}, "machine": {"taints": taints}, "delays": {"csiDrivers": "3s"}});
        let bellows = s.bellows(&[s.group("ebs", group)], &[])?;
        s.until_running("db", 100).await?;
        assert_one_scale_up(&bellows, "from=0 to=4");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_volume_in_a_zone_with_no_node_scales_that_zone_up() -> Result<()> {
    Scenario::run(async |s| {
        let class = s.storage_class(DRIVER, json!({})).await?;
        add_bound_claim(s, &class, DRIVER, DRIVER_ZONE, "zone-b").await?;
        let group = |zone: &str, size: u32| {
            s.group(
                zone,
                json!({"zones": [zone], "minSize": size, "targetSize": size, "template": {"csiDrivers": drivers(25)}}),
            )
        };
        let bellows = s.bellows(&[group("zone-a", 1), group("zone-b", 0), group("zone-c", 0)], &[])?;
        s.create(s.stateful_set("db", 1, "100m", &class)).await?;
        s.until_running("db", 1).await?;
        assert_one_scale_up(&bellows, "group=\"zone-b\" from=0 to=1");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn drivers_and_disks_are_remembered_across_zero_and_a_restart() -> Result<()> {
    Scenario::run(async |s| {
        let local = s.storage_class(LOCAL, json!({})).await?;
        let zonal = s.storage_class(DRIVER, json!({})).await?;
        // The template says nothing of storage.
        let group = s.group("nvme", json!({"machine": {"csiDrivers": drivers(2), "localVolumes": disks(&local, 1)}}));
        let mut first = s.bellows(std::slice::from_ref(&group), &[])?;
        s.create(s.deployment("web", 1, "3")).await?;
        s.until_running("web", 1).await?;
        eventually("the disk is published", async || Ok(s.volumes(&local).await?.len() == 1)).await?;
        s.cluster.scale("Deployment", "web", 0).await?;
        s.until_nodes(0).await?;
        first.terminate().await?;

        create_pending(s, s.stateful_set("cache", 2, "100m", &local)).await?;
        let second = s.bellows(std::slice::from_ref(&group), &[])?;
        s.until_running("cache", 2).await?;
        assert_one_scale_up(&second, "from=0 to=2");
        drop(second);

        s.cluster.delete("StatefulSet", "cache", 0).await?;
        s.cluster.delete_all("PersistentVolumeClaim", "").await?;
        let mut third = s.bellows(std::slice::from_ref(&group), &[])?;
        s.until_nodes(0).await?;
        third.terminate().await?;
        create_pending(s, s.stateful_set("db", 6, "100m", &zonal)).await?;
        let fourth = s.bellows(&[group], &[])?;
        s.until_running("db", 6).await?;
        assert_one_scale_up(&fourth, "from=0 to=3");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn disks_that_never_come_stop_the_scale_ups() -> Result<()> {
    Scenario::run(async |s| {
        let class = s.storage_class(LOCAL, json!({})).await?;
        let group =
            s.group("nvme", json!({"template": {"localVolumes": disks(&class, 1)}, "machine": {"localVolumes": []}}));
        let bellows = s.bellows(&[group], &["--max-node-startup-time=6s"])?;
        s.create(s.stateful_set("db", 1, "100m", &class)).await?;
        bellows.logs(&format!("never got the local volumes of class {class}")).await?;
        s.until_nodes(0).await?;
        throughout(5, "no second node is launched", async || Ok(bellows.logged(SCALING_UP).len() == 1)).await
    })
    .await
}

#[tokio::test]
async fn an_instance_is_deleted_only_after_its_volumes_have_detached() -> Result<()> {
    Scenario::run(async |s| {
        let class = s.storage_class(DRIVER, json!({})).await?;
        let group = s.group("ebs", json!({"template": {"csiDrivers": drivers(25)}, "delays": {"detach": "14s"}}));
        let bellows = s.bellows(&[group], &["--daemonset-eviction-for-empty-nodes"])?;
        let driver =
            json!({"selector": {"matchLabels": {"app": "csi-node"}}, "template": s.pod_template("csi-node", "10m")});
        s.create(json!({"kind": "DaemonSet", "metadata": {"name": "csi-node"}, "spec": driver})).await?;
        s.create(s.stateful_set("db", 1, "100m", &class)).await?;
        s.until_running("db", 1).await?;
        let node = s.node_of("db-0").await?;
        s.cluster.scale("StatefulSet", "db", 0).await?;
        s.until_nodes(0).await?;

        let seen = s.proxy.seen();
        let position = |method: &str, part: &str| {
            seen.iter().position(|request| request.method == method && request.uri.contains(part)).unwrap()
        };
        let steps = [
            position("DELETE", "/volumeattachments/"),
            position("POST", "/pods/csi-node-"),
            position("DELETE", &format!("/nodes/{node}")),
        ];
        assert!(
            steps.is_sorted(),
            "the volume detaches, then the CSI pod is evicted, then the instance is deleted: {steps:?}"
        );
        assert!(bellows.logged("still attached").is_empty());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn disposable_data_is_released_only_behind_the_flag() -> Result<()> {
    Scenario::run(async |s| {
        let class = s
            .storage_class(LOCAL, json!({"metadata": {"annotations": {"bellows.dev/disposable-data": "true"}}}))
            .await?;
        let groups = [s.group("nvme", json!({"template": {"localVolumes": disks(&class, 2)}}))];
        let mut cautious = s.bellows(&groups, &[])?;
        s.create(s.deployment("fill", 2, "3")).await?;
        s.until_running("fill", 2).await?;
        // Beside the filler only one fits each node.
        s.create(s.stateful_set("cache", 2, "600m", &class)).await?;
        s.until_running("cache", 2).await?;
        s.cluster.scale("Deployment", "fill", 0).await?;
        throughout(8, "the annotation alone removes nothing", async || {
            Ok(cautious.logged("removing a node").is_empty())
        })
        .await?;
        cautious.terminate().await?;

        let bellows = s.bellows(&groups, &["--release-disposable-volumes"])?;
        s.until_nodes(1).await?;
        s.until_running("cache", 2).await?;
        assert_eq!(bellows.logged("releasing a claim").len(), 1);
        eventually("the removed node's volumes are gone", async || Ok(s.volumes(&class).await?.len() == 2)).await
    })
    .await
}

//! Groups whose nodes publish devices, which the real scheduler allocates.

use crate::SCALING_UP;
use anyhow::Result;
use bellows_e2e::manifests::merged;
use bellows_e2e::{Scenario, eventually};
use bellows_testbed::{Programs, Setup};
use serde_json::{Value, json};

const DRIVER: &str = "gpu.bellows.dev";
/// The first minor version that serves `resource.k8s.io/v1`.
const FIRST_WITH_DEVICES: u32 = 34;

fn two_gpus() -> Value {
    json!([{"driver": DRIVER, "count": 2, "attributes": {"model": {"string": "a100"}}, "capacity": {"memory": "40Gi"}}])
}

fn class(name: &str) -> Value {
    let selector = json!({"cel": {"expression": format!("device.driver == '{DRIVER}'")}});
    json!({"kind": "DeviceClass", "metadata": {"name": name}, "spec": {"selectors": [selector]}})
}

async fn slice_count(s: &Scenario) -> Result<usize> {
    let slices = s.cluster.list("ResourceSlice", "").await?;
    Ok(slices.iter().filter(|slice| slice["spec"]["driver"] == DRIVER).count())
}

/// An older server has no devices to wait for, so the group's nodes come and go like any others.
async fn scales_without_devices(s: &mut Scenario) -> Result<()> {
    let _bellows = s.bellows(&[s.group("gpu", json!({"template": {"devices": two_gpus()}}))], &[])?;
    s.create(s.deployment("web", 1, "1")).await?;
    s.until_running("web", 1).await?;
    s.cluster.scale("Deployment", "web", 0).await?;
    s.until_nodes(0).await
}

#[tokio::test]
async fn pods_with_claims_get_nodes_from_zero_once_and_the_slices_go_with_the_nodes() -> Result<()> {
    Scenario::run_on_own(Setup::default(), async |s| {
        if Programs::get()?.minor_version()? < FIRST_WITH_DEVICES {
            return scales_without_devices(s).await;
        }
        // The slices come well after a node would have been removed as empty.
        let gpu = s.group("gpu", json!({"template": {"devices": two_gpus()}, "delays": {"devices": "6s"}}));
        let bellows = s.bellows(&[s.group("general", json!({})), gpu], &["--batch-idle-duration=1s"])?;
        s.create(class("gpu")).await?;
        let expression = format!("device.capacity['{DRIVER}'].memory.isGreaterThan(quantity('32Gi'))");
        let exactly = json!({"deviceClassName": "gpu", "selectors": [{"cel": {"expression": expression}}]});
        let claim = json!({"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}});
        s.create(json!({"kind": "ResourceClaimTemplate", "metadata": {"name": "gpu"}, "spec": {"spec": claim}}))
            .await?;
        let claims = json!({"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]});
        s.create(merged(s.deployment("train", 3, "100m"), json!({"spec": {"template": {"spec": claims}}}))).await?;

        s.until_running("train", 3).await?;
        let nodes = s.node_names().await?;
        assert!(nodes.len() == 2 && nodes.iter().all(|node| node.starts_with("gpu-")), "{nodes:?}");
        assert_eq!(slice_count(s).await?, 2);

        s.cluster.scale("Deployment", "train", 0).await?;
        s.until_nodes(0).await?;
        assert_eq!(bellows.logged("removing a node").len(), 2, "no node was launched beyond those two");
        eventually("the slices have gone", async || Ok(slice_count(s).await? == 0)).await
    })
    .await
}

#[tokio::test]
async fn a_group_that_promises_gpus_keeps_growing_when_they_come_as_devices() -> Result<()> {
    if Programs::get()?.minor_version()? < FIRST_WITH_DEVICES {
        return Scenario::run(scales_without_devices).await;
    }
    let setup = Setup { feature_gates: vec!["DRAExtendedResource".into()], ..Setup::default() };
    Scenario::run_on_own(setup, async |s| {
        let group = json!({
            "template": {"allocatable": {"nvidia.com/gpu": "2"}},
            "machine": {"allocatable": {"nvidia.com/gpu": "0"}, "devices": two_gpus()},
            "delays": {"devices": "3s"},
        });
        let bellows = s.bellows(&[s.group("gpu", group)], &["--batch-idle-duration=1s"])?;
        s.create(merged(class("gpu"), json!({"spec": {"extendedResourceName": "nvidia.com/gpu"}}))).await?;
        let mut deployment = s.deployment("train", 2, "100m");
        deployment["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] = json!({"nvidia.com/gpu": "1"});
        s.create(deployment).await?;
        s.until_running("train", 2).await?;

        s.cluster.scale("Deployment", "train", 4).await?;
        s.until_running("train", 4).await?;
        assert_eq!((s.nodes().await?.len(), bellows.logged(SCALING_UP).len()), (2, 2));
        // Neither node is taken to be still starting, which would keep it.
        s.cluster.scale("Deployment", "train", 0).await?;
        s.until_nodes(0).await
    })
    .await
}

//! ProvisioningRequests and CapacityBuffers, with the test in the place of Kueue.

use crate::SCALING_UP;
use anyhow::Result;
use bellows_e2e::manifests::merged;
use bellows_e2e::{Scenario, eventually, name_of, throughout};
use bellows_testbed::Setup;
use serde_json::{Value, json};

/// The object's condition of this type, or null.
async fn condition(s: &Scenario, kind: &str, name: &str, condition: &str) -> Result<Value> {
    let object = s.cluster.get(kind, name).await?;
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    Ok(conditions.find(|found| found["type"] == condition).cloned().unwrap_or_default())
}

async fn until_reason(s: &Scenario, request: &str, name: &str, reason: &str) -> Result<()> {
    let has_reason = async || Ok(condition(s, "ProvisioningRequest", request, name).await?["reason"] == reason);
    eventually(&format!("{name} of {request} has the reason {reason}"), has_reason).await
}

#[tokio::test]
async fn a_request_is_provisioned_once_its_nodes_are_ready_and_its_pods_run_on_them() -> Result<()> {
    Scenario::run_on_own(Setup::default(), async |s| {
        s.define_batch_kinds().await?;
        let group = s.group("gpu", json!({"maxSize": 4, "delays": {"boot": "3s"}}));
        let bellows = s.bellows(&[group], &["--enable-provisioning-requests"])?;
        s.create(s.pod_template_object("worker", "3")).await?;
        s.create(s.atomic_request("too-large", "worker", 5)).await?;
        s.create(merged(
            s.atomic_request("foreign", "worker", 1),
            json!({"spec": {"provisioningClassName": "other.example"}}),
        ))
        .await?;
        s.create(merged(s.atomic_request("malformed", "worker", 1), json!({"spec": {"podSets": "many"}}))).await?;
        s.create(s.atomic_request("job", "worker", 3)).await?;

        until_reason(s, "job", "Provisioned", "CapacityIsProvisioned").await?;
        let nodes = s.node_names().await?;
        assert_eq!(nodes.len(), 3);
        let waiting = condition(s, "ProvisioningRequest", "too-large", "Provisioned").await?;
        assert!(
            waiting["status"] == "False" && waiting["message"].to_string().contains("maximum size of 4"),
            "{waiting}"
        );
        // That is longer than the unneeded time and the cooldown together.
        throughout(5, "the booking keeps its empty nodes", async || Ok(s.node_names().await? == nodes)).await?;

        let mut workers = s.deployment("worker", 3, "3");
        workers["spec"]["template"]["metadata"]["annotations"] =
            json!({"autoscaling.x-k8s.io/consume-provisioning-request": "job"});
        s.create(workers).await?;
        s.until_running("worker", 3).await?;
        until_reason(s, "job", "BookingExpired", "CapacityBookingConsumed").await?;
        assert_eq!(bellows.logged(SCALING_UP).len(), 1);
        assert!(s.cluster.get("ProvisioningRequest", "foreign").await?["status"].is_null());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_nodes_of_a_request_that_the_cloud_fills_in_part_are_given_back() -> Result<()> {
    Scenario::run_on_own(Setup::default(), async |s| {
        s.define_batch_kinds().await?;
        let flags =
            ["--enable-provisioning-requests", "--scale-down-unneeded-time=1h", "--scale-down-delay-after-add=1h"];
        let bellows = s.bellows(&[s.group("gpu", json!({"faults": {"capacity": 2}}))], &flags)?;
        s.create(s.pod_template_object("worker", "3")).await?;
        s.create(s.atomic_request("job", "worker", 3)).await?;

        until_reason(s, "job", "Provisioned", "CapacityIsNotFound").await?;
        eventually("both nodes are removed", async || Ok(bellows.logged(crate::REMOVED).len() == 2)).await?;
        let waiting = condition(s, "ProvisioningRequest", "job", "Provisioned").await?;
        assert!(waiting["status"] == "False" && waiting["message"].to_string().contains("no capacity"), "{waiting}");
        assert_eq!(bellows.logged(SCALING_UP).len(), 1);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_buffer_gives_its_room_to_real_pods_and_refills() -> Result<()> {
    Scenario::run_on_own(Setup::default(), async |s| {
        s.define_batch_kinds().await?;
        // Both pods are bound before a node that refills the buffer could take one.
        let groups = [s.group("web", json!({"delays": {"boot": "3s"}}))];
        let flags = ["--capacity-buffer-controller-enabled", "--capacity-buffer-pod-injection-enabled"];
        s.create(s.deployment("web", 0, "3")).await?;
        let spec = json!({"scalableRef": {"apiGroup": "apps", "kind": "Deployment", "name": "web"}, "replicas": 2});
        s.create(json!({"kind": "CapacityBuffer", "metadata": {"name": "spare"}, "spec": spec})).await?;

        let shadow = s.bellows(&groups, &[&flags[..], &["--dry-run"]].concat())?;
        eventually("a dry run plans for the buffer", async || Ok(shadow.0.output().contains("capacitybuffer:spare:1")))
            .await?;
        let has_no_status = async || Ok(s.cluster.get("CapacityBuffer", "spare").await?["status"].is_null());
        throughout(1, "a dry run writes no status", has_no_status).await?;
        drop(shadow);

        let bellows = s.bellows(&groups, &flags)?;
        let is_full = async || {
            let provisioning = condition(s, "CapacityBuffer", "spare", "Provisioning").await?;
            Ok(provisioning["message"] == "ready nodes have room for 2 of 2 pods")
        };
        eventually("the buffer is full", is_full).await?;
        let spare_nodes = s.node_names().await?;
        assert_eq!(spare_nodes.len(), 2);

        s.cluster.scale("Deployment", "web", 2).await?;
        s.until_running("web", 2).await?;
        for pod in s.pods("web").await? {
            assert!(spare_nodes.contains(&s.node_of(name_of(&pod)).await?));
        }
        s.until_nodes(4).await?;
        throughout(5, "the buffer keeps its empty nodes", async || Ok(s.nodes().await?.len() == 4)).await?;
        assert_eq!(s.cluster.list("Pod", "").await?.len(), 2);
        let events = s.cluster.list("Event", "").await?;
        let triggers: Vec<&Value> = events.iter().filter(|event| event["reason"] == "TriggeredScaleUp").collect();
        assert!(
            !triggers.is_empty() && triggers.iter().all(|event| event["involvedObject"]["kind"] == "CapacityBuffer")
        );

        s.cluster.delete("CapacityBuffer", "spare", 0).await?;
        s.until_nodes(2).await?;
        assert!(bellows.logged("evicted a pod").is_empty());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_evicted_pod_is_steered_away_from_a_buffers_node() -> Result<()> {
    Scenario::run_on_own(Setup::default(), async |s| {
        s.define_batch_kinds().await?;
        let flags = ["--capacity-buffer-controller-enabled", "--capacity-buffer-pod-injection-enabled"];
        let bellows = s.bellows(&[s.group("web", json!({}))], &flags)?;
        s.create(s.deployment("fill", 2, "3")).await?;
        s.until_running("fill", 2).await?;
        // Beside the filler only one fits each node.
        s.create(s.deployment("small", 2, "600m")).await?;
        s.until_running("small", 2).await?;
        s.create(s.pod_template_object("whole-node", "4")).await?;
        let spec = json!({"podTemplateRef": {"name": "whole-node"}, "replicas": 1});
        s.create(json!({"kind": "CapacityBuffer", "metadata": {"name": "spare"}, "spec": spec})).await?;
        s.until_nodes(3).await?;
        let scale_ups = bellows.logged(SCALING_UP).len();

        s.cluster.scale("Deployment", "fill", 0).await?;
        bellows.logs(crate::REMOVED).await?;
        s.until_running("small", 2).await?;
        let pods = s.pods("small").await?;
        assert_eq!(pods[0]["spec"]["nodeName"], pods[1]["spec"]["nodeName"]);
        assert_eq!(bellows.logged(SCALING_UP).len(), scale_ups);
        Ok(())
    })
    .await
}

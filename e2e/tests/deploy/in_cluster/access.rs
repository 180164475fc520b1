//! How a pod reaches the API server, and how the kubelet and a Service reach the pod.

use super::run::{Run, Version, group, is_ready};
use anyhow::Result;
use bellows_e2e::{eventually, is_running, name_of, throughout};
use serde_json::{Value, json};

fn install(run: &Run, has_roles: bool) -> Result<()> {
    let values = json!({
        "cloudProvider": "fake", "fakeCloud": {"nodeGroups": [group("web", json!({}))]}, "dryRun": true,
        "rbac": {"create": has_roles}, "readinessProbe": {"periodSeconds": 1},
    });
    run.install(&Version::current()?, "bellows", values)
}

async fn the_pod(run: &Run) -> Result<Value> {
    Ok(run.pods("bellows").await?.pop().unwrap_or_default())
}

#[tokio::test]
#[ignore = "needs a real node: `cargo xtask e2e` runs it"]
async fn a_pod_is_ready_only_once_its_service_account_has_its_role() -> Result<()> {
    let run = Run::begin("account").await?;
    install(&run, false)?;
    eventually("the pod runs", async || Ok(is_running(&the_pod(&run).await?))).await?;
    let pod = the_pod(&run).await?;
    eventually("the kubelet reports that /readyz answers 503", async || {
        let is_refusal = |message: &str| message.starts_with("Readiness probe failed") && message.contains("503");
        Ok(run.cluster.list("Event", "").await?.iter().filter_map(|event| event["message"].as_str()).any(is_refusal))
    })
    .await?;
    throughout(5, "the pod is alive and not ready", async || {
        run.read(&pod, ":8085/proxy/health-check").await?;
        Ok(!is_ready(&the_pod(&run).await?))
    })
    .await?;

    install(&run, true)?;
    eventually("the pod is ready", async || Ok(is_ready(&the_pod(&run).await?))).await?;
    assert_eq!(name_of(&the_pod(&run).await?), name_of(&pod), "the same process recovers");
    run.end().await
}

#[tokio::test]
#[ignore = "needs a real node: `cargo xtask e2e` runs it"]
async fn the_metrics_answer_at_the_services_address_through_kube_proxy() -> Result<()> {
    let run = Run::begin("service").await?;
    install(&run, true)?;
    eventually("the pod is ready", async || Ok(is_ready(&the_pod(&run).await?))).await?;
    let service = run.cluster.get("Service", "bellows").await?["spec"].take();

    // The image has no HTTP client, so the kubelet makes the request: it probes the Service on behalf of a copy of the
    // pod, which has none of the labels that the Service selects.
    let target = json!({"host": service["clusterIP"], "port": service["ports"][0]["port"], "path": "/metrics"});
    let mut client = the_pod(&run).await?["spec"].take();
    client["containers"][0]["readinessProbe"]["httpGet"] = target;
    // The `restricted` standard forbids a probe of another host.
    let labels = json!({"pod-security.kubernetes.io/enforce": "privileged"});
    run.cluster.patch("Namespace", &run.cluster.namespace, json!({"metadata": {"labels": labels}})).await?;
    let client = json!({"kind": "Pod", "metadata": {"name": "client"}, "spec": client});
    eventually("the client is admitted", async || run.cluster.create(client.clone()).await.map(|_| true)).await?;

    let reaches_the_service = async || Ok(is_ready(&run.cluster.get("Pod", "client").await?));
    eventually("the Service answers", reaches_the_service).await?;
    run.cluster.scale("Deployment", "bellows", 0).await?;
    eventually("a Service with no pod does not answer", async || Ok(!reaches_the_service().await?)).await?;
    run.cluster.scale("Deployment", "bellows", 1).await?;
    eventually("the Service leads to the new pod", reaches_the_service).await?;
    eventually("the new pod is ready", async || Ok(is_ready(&the_pod(&run).await?))).await?;
    run.end().await
}

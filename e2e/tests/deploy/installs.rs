//! The chart on a real API server with no node, where the test runs what the pods would.

use crate::helm::{args, everything, install};
use anyhow::Result;
use bellows_e2e::manifests::{DRIVER, drivers};
use bellows_e2e::{Bellows, Cluster, Scenario, eventually};
use bellows_testbed::{Setup, Tool, output_of};
use serde_json::{Value, json};

pub async fn admit_only_locked_down_pods(cluster: &Cluster) -> Result<()> {
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    cluster.patch("Namespace", &cluster.namespace, json!({"metadata": {"labels": labels}})).await?;
    Ok(())
}

/// Stands in for the Prometheus Operator's definitions, without their schemas.
fn define_monitoring_kinds(s: &Scenario) -> Result<()> {
    let definitions = ["ServiceMonitor", "PrometheusRule"].map(|kind| {
        let plural = format!("{}s", kind.to_lowercase());
let group = "monitoring.coreos.com";
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let versions = [json!({"name": "v1", "served": true, "storage": true, "schema": schema})];
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions},
        })
    });
    let file = s.new_file("definitions.json", json!({"apiVersion": "v1", "kind": "List", "items": definitions}))?;
    for verb in [&["create"][..], &["wait", "--for=condition=Established"]] {
        output_of(Tool::KUBECTL.command()?.env("KUBECONFIG", &s.kubeconfig).args(verb).arg("--filename").arg(&file))?;
    }
    Ok(())
}

#[tokio::test]
async fn every_part_installs_and_the_pods_pass_the_restricted_standard() -> Result<()> {
    Scenario::run_on_own(Setup::default(), async |s| {
        define_monitoring_kinds(s)?;
        admit_only_locked_down_pods(&s.cluster).await?;
        install(&s.kubeconfig, s.id(), "bellows", &everything())?;
        let budget = async || Ok(s.cluster.get("PodDisruptionBudget", "bellows").await?["status"]["expectedPods"] == 2);
        eventually("the budget covers two pods", budget).await
    })
    .await
}

/// Runs a Deployment's command line as its service account. `replacements` are for the pod's own paths and ports.
async fn run_as_its_pod(s: &Scenario, name: &str, replacements: &[String]) -> Result<Bellows> {
    let deployment = s.cluster.get("Deployment", name).await?;
    let account = deployment["spec"]["template"]["spec"]["serviceAccountName"].as_str().unwrap();
    let kubeconfig = s.proxy.kubeconfig(s.folder(), Some(&format!("system:serviceaccount:{}:{account}", s.id())))?;
    let is_kept =
        |arg: &&str| !replacements.iter().any(|replacement| replacement.split('=').next() == arg.split('=').next());
    let mut command = Bellows::command()?;
    command.args(args(&deployment).into_iter().filter(is_kept)).args(replacements).arg("--kubeconfig").arg(kubeconfig);
    Bellows::start(&mut command, s.folder())
}

/// Runs the fake cloud of the release `bellows`. Also returns the flags with which a Bellows on this host reaches it.
async fn serve_fake_cloud(s: &Scenario, group: Value) -> Result<(Bellows, [String; 2])> {
    let address = format!("127.0.0.1:{}", bellows_testbed::free_port());
    let client_config = s.new_file("client.yaml", format!("address: {address}"))?;
    let serving = [format!("--cloud-config={}", s.cloud_file(&[group])?.display()), format!("--listen={address}")];
    let cloud = run_as_its_pod(s, "bellows-fake-cloud", &serving).await?;
    cloud.logs("serving the fake cloud").await?;
    Ok((cloud, [format!("--cloud-config={}", client_config.display()), "--address=127.0.0.1:0".into()]))
}

pub fn quick_flags() -> Value {
    json!({
        "scan-interval": "1s", "scale-down-unneeded-time": "2s", "scale-down-delay-after-add": "2s",
        "node-delete-delay-after-taint": "1s", "expander": "priority,least-waste",
    })
}

#[tokio::test]
async fn the_roles_are_enough_to_scale_up_drain_and_shadow() -> Result<()> {
    Scenario::run_on_own(Setup::default(), async |s| {
        let group = s.group("ebs", json!({"template": {"csiDrivers": drivers(25)}}));
        let values = json!({
            "cloudProvider": "fake", "fakeCloud": {"nodeGroups": [group]},
            "extraArgs": quick_flags(), "expanderPriorities": {"10": ["ebs"]},
        });
        install(&s.kubeconfig, s.id(), "bellows", &values)?;
        let shadow = json!({"cloudProvider": "externalgrpc", "cloudConfigPath": "/file", "dryRun": true, "replicaCount": 0, "extraArgs": quick_flags()});
        install(&s.kubeconfig, s.id(), "shadow", &shadow)?;

        let (_cloud, local) = serve_fake_cloud(s, group).await?;
        let shadow = run_as_its_pod(s, "shadow-bellows", &local).await?;
        eventually("the shadow prints a plan", async || Ok(!shadow.0.output().is_empty())).await?;

        let _bellows = run_as_its_pod(s, "bellows", &local).await?;
        let class = s.storage_class(DRIVER, json!({})).await?;
        s.create(s.deployment("fill", 2, "3")).await?;
        s.until_running("fill", 2).await?;
        // Beside the filler only one fits each node.
        s.create(s.stateful_set("db", 2, "600m", &class)).await?;
        s.until_running("db", 2).await?;
        s.cluster.scale("Deployment", "fill", 0).await?;
        s.until_nodes(1).await?;
        s.until_running("db", 2).await?;

        let seen = s.proxy.seen();
        for part in ["/eviction", "/events", "/leases", "/configmaps", "/volumeattachments"] {
            let was_created = seen.iter().any(|request| request.uri.contains(part) && request.status == 201);
            assert!(was_created, "nothing was created in {part}");
        }
        let refused: Vec<_> = seen.iter().filter(|request| request.status == 403).collect();
        assert!(refused.is_empty(), "{refused:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_roles_are_enough_for_a_surge() -> Result<()> {
    Scenario::run_on_own(Setup::default(), async |s| {
        let group = s.group("web", json!({}));
        let flags = json!({"surge-before-eviction": true, "max-node-age": "5s", "scan-interval": "1s"});
        let values = json!({"cloudProvider": "fake", "fakeCloud": {"nodeGroups": [group]}, "extraArgs": flags});
        install(&s.kubeconfig, s.id(), "bellows", &values)?;
        let (_cloud, local) = serve_fake_cloud(s, group).await?;
        let bellows = run_as_its_pod(s, "bellows", &local).await?;
        let mut web = s.deployment("web", 1, "3");
        web["spec"]["template"]["metadata"]["annotations"] = json!({"bellows.dev/surge": "true"});
        s.create(web).await?;
        bellows.logs("released a pod").await?;
        bellows.logs("evicted a pod").await?;
        assert!(s.proxy.seen().iter().all(|request| request.status != 403));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_roles_are_enough_for_requests_and_buffers() -> Result<()> {
    Scenario::run_on_own(Setup::default(), async |s| {
        s.define_batch_kinds().await?;
        let group = s.group("web", json!({}));
        let flags = json!({
            "enable-provisioning-requests": true,
            "capacity-buffer-controller-enabled": true,
            "capacity-buffer-pod-injection-enabled": true,
        });
        let values = json!({"cloudProvider": "fake", "fakeCloud": {"nodeGroups": [group]}, "extraArgs": flags});
        install(&s.kubeconfig, s.id(), "bellows", &values)?;
        let (_cloud, local) = serve_fake_cloud(s, group).await?;
        let bellows = run_as_its_pod(s, "bellows", &local).await?;
        s.create(s.pod_template_object("worker", "3")).await?;
        s.create(s.atomic_request("job", "worker", 1)).await?;
        let spec = json!({"podTemplateRef": {"name": "worker"}, "replicas": 1});
        s.create(json!({"kind": "CapacityBuffer", "metadata": {"name": "spare"}, "spec": spec})).await?;
        bellows.logs("Provisioned=True").await?;
        bellows.logs("Provisioning=True").await?;
        assert!(s.proxy.seen().iter().all(|request| request.status != 403));
        Ok(())
    })
    .await
}

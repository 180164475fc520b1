//! What the tests of faults share: a provider behind a proxy, placed workloads, and records of what Bellows did.

use crate::is_deletion_taint;
use anyhow::{Context, Result};
use bellows_e2e::manifests::merged;
use bellows_e2e::provider_proxy::{DELETE_NODES, INCREASE_SIZE, ProviderProxy, REFRESH, Timing};
use bellows_e2e::{Bellows, Endpoints, Scenario, Seen, eventually, is_running};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::sync::Arc;

pub const SCALED_DOWN: &str = "cluster_autoscaler_scaled_down_nodes_total";
pub const ERRORS: &str = "cluster_autoscaler_errors_total";
pub const FAILED_SCALE_UPS: &str = "cluster_autoscaler_failed_scale_ups_total";
pub const STATUS_CONFIG_MAP: &str = "cluster-autoscaler-status";

/// The fake cloud as an externalgrpc server of its own, which Bellows reaches through a proxy.
pub struct ProxiedCloud<'a> {
    s: &'a Scenario,
    _server: Bellows,
    pub provider: Arc<ProviderProxy>,
    /// Those of the Bellows that [`Self::autoscale`] starts.
    pub endpoints: Endpoints,
    /// Bellows' timeout for one call.
    pub timeout: &'static str,
}

impl<'a> ProxiedCloud<'a> {
    /// Returns once the nodes of each group's `targetSize` take pods.
    pub async fn start(s: &'a Scenario, groups: &[Value], timing: Timing) -> Result<Self> {
        let address = format!("127.0.0.1:{}", bellows_testbed::free_port());
        let mut command = Bellows::command()?;
        command.args(["fake-cloud", "--protocol=externalgrpc", "--listen", &address]);
        command.arg("--kubeconfig").arg(&s.kubeconfig).arg("--cloud-config").arg(s.cloud_file(groups)?);
        let server = Bellows::start(&mut command, s.folder())?;
        eventually("the provider listens", async || Ok(tokio::net::TcpStream::connect(&address).await.is_ok())).await?;

        let size: u64 = groups.iter().filter_map(|group| group["targetSize"].as_u64()).sum();
        eventually("the first nodes take pods", async || {
            Ok(s.nodes().await?.iter().filter(|node| node["spec"]["taints"].is_null()).count() as u64 == size)
        })
        .await?;
        let provider = ProviderProxy::start(&address, s.cluster.clone(), timing)?;
        Ok(Self { s, _server: server, provider, endpoints: Endpoints::on_free_port(), timeout: "100s" })
    }

    pub fn autoscale(&self, flags: &[&str]) -> Result<Bellows> {
        let settings = json!({"address": self.provider.address, "grpc_timeout": self.timeout});
        let config = self.s.new_file("grpc-config.json", settings)?;
        let mut command = self.s.command()?;
        command.args(["--cloud-provider=externalgrpc", &self.endpoints.flag(), "--cloud-config"]).arg(config);
        Bellows::start(command.args(flags), self.s.folder())
    }

    /// How many instances Bellows has asked for.
    pub fn launched(&self) -> i32 {
        self.provider.calls(INCREASE_SIZE).iter().map(|call| call.delta).sum()
    }

    /// The node of each deletion that Bellows has asked for, sorted. Fails if any had a pod on it.
    #[track_caller]
    pub fn deleted(&self) -> Vec<String> {
        let calls = self.provider.calls(DELETE_NODES);
        assert!(calls.iter().all(|call| call.pods.is_empty()), "a node was deleted under a pod: {calls:?}");
        let mut nodes: Vec<String> = calls.into_iter().flat_map(|call| call.nodes).collect();
        nodes.sort();
        nodes
    }

    /// Waits until Bellows has read the whole cloud so many more times.
    pub async fn until_refreshed(&self, times: usize) -> Result<()> {
        // Each inventory starts with this call, so only the next one shows that it has ended.
        let target = self.provider.calls(REFRESH).len() + times + 1;
        eventually("Bellows has read the cloud again", async || Ok(self.provider.calls(REFRESH).len() >= target)).await
    }

    pub async fn until_metric(&self, name: &str, value: f64) -> Result<()> {
        eventually(&format!("{name} is {value}"), async || Ok(self.endpoints.metric(name).await? == value)).await
    }
}

pub async fn nodes_of(s: &Scenario, group: &str) -> Result<Vec<String>> {
    let mut names = s.node_names().await?;
    names.retain(|name| name.rsplit_once('-').is_some_and(|(prefix, _)| prefix == group));
    Ok(names)
}

/// Runs one pod of the ReplicaSet `web` for each entry of `nodes`, on that node. `spec` is laid over the pods' spec.
pub async fn place_web_pods(s: &Scenario, nodes: &[String], spec: Value) -> Result<()> {
    // The pods are bound here and adopted afterwards, since the scheduler cannot be told where to put each.
    let template = merged(s.pod_template("web", "100m"), json!({"spec": spec}));
    for (number, node) in nodes.iter().enumerate() {
        let pod = json!({"kind": "Pod", "metadata": {"name": format!("web-{number}")}, "spec": {"nodeName": node}});
        s.create(merged(template.clone(), pod)).await?;
    }
    s.until_running("web", nodes.len()).await?;
    let replica_set = json!({"kind": "ReplicaSet", "spec": {"template": template}});
    s.create(merged(s.deployment("web", nodes.len() as u32, "100m"), replica_set)).await?;
    eventually("the ReplicaSet owns just those pods", async || {
        let pods = s.pods("web").await?;
        Ok(pods.len() == nodes.len() && pods.iter().all(|pod| pod["metadata"]["ownerReferences"].is_array()))
    })
    .await
}

/// Binds a pod to a node past the scheduler. It tolerates every taint, and has no controller to replace it.
pub async fn bind_tolerant_pod(s: &Scenario, node: &str) -> Result<()> {
    let spec = json!({"nodeName": node, "tolerations": [{"operator": "Exists"}]});
    let pod = json!({"kind": "Pod", "metadata": {"name": format!("on-{node}")}, "spec": spec});
    s.create(merged(s.pod_template("tolerant", "100m"), pod)).await?;
    Ok(())
}

/// The node that a request updates.
pub fn updated_node(request: &Seen) -> Option<&str> {
    if request.method != "PUT" {
        return None;
    }
    request.uri.strip_prefix("/api/v1/nodes/")?.split('?').next()
}

/// The nodes on which Bellows has set the deletion taint and then tried to lift it.
pub fn rolled_back(s: &Scenario) -> Vec<String> {
    let mut tainted = BTreeSet::new();
    let mut untainted = BTreeSet::new();
    for request in s.proxy.seen() {
        let Some(node) = updated_node(&request) else { continue };
        if is_deletion_taint(&request) && request.status == 200 {
            tainted.insert(node.to_owned());
        } else if !is_deletion_taint(&request) && tainted.contains(node) {
            untainted.insert(node.to_owned());
        }
    }
    untainted.into_iter().collect()
}

/// The pod that a request evicts.
/// Leaves out `kube-system`: on a shared cluster its DaemonSets, such as kube-proxy, have a pod on every node.
pub fn evicted_pod(request: &Seen) -> Option<&str> {
    if request.uri.contains("/namespaces/kube-system/") {
        return None;
    }
    request.uri.split_once("/eviction")?.0.rsplit('/').next()
}

/// The pod of each eviction that the API server has granted, sorted.
pub fn granted_evictions(s: &Scenario) -> Vec<String> {
    let seen = s.proxy.seen();
    let granted = seen.iter().filter(|request| (200..300).contains(&request.status));
    let mut pods: Vec<String> = granted.filter_map(evicted_pod).map(Into::into).collect();
    pods.sort();
    pods
}

/// Whether a request is a live check's list of the pods on one node.
pub fn is_live_check(request: &Seen) -> bool {
    let node = request.uri.split_once("spec.nodeName%3D").map_or("", |(_, rest)| rest);
    request.method == "GET" && node.starts_with(char::is_alphanumeric)
}

/// The JSON that Bellows keeps for its next run.
pub async fn stored_state(s: &Scenario) -> Result<Value> {
    let config_map = s.cluster.get("ConfigMap", STATUS_CONFIG_MAP).await?;
    Ok(serde_json::from_str(config_map["data"]["bellows.v1"].as_str().context("no state is stored")?)?)
}

pub async fn stored_disruptions(s: &Scenario) -> Result<Vec<Value>> {
    Ok(stored_state(s).await?["disruptions"].as_array().cloned().unwrap_or_default())
}

/// Waits until exactly `count` disruptions are stored, all in one phase, and returns their ids.
pub async fn until_stored_phase(s: &Scenario, count: usize, phase: &str) -> Result<Vec<u64>> {
    let mut disruptions = Vec::new();
    let outcome = eventually(&format!("{count} disruptions are stored in the phase {phase}"), async || {
        disruptions = stored_disruptions(s).await?;
        Ok(disruptions.len() == count && disruptions.iter().all(|disruption| disruption["phase"] == phase))
    })
    .await;
    outcome.with_context(|| format!("stored: {}", json!(disruptions)))?;
    disruptions.iter().map(|disruption| disruption["id"].as_u64().context("a disruption has no id")).collect()
}

/// Makes something happen to a node's instance in the fake cloud.
pub async fn fake_event(s: &Scenario, node: &str, event: &str) -> Result<()> {
    s.cluster.patch("Node", node, json!({"metadata": {"annotations": {"bellows.dev/fake-event": event}}})).await?;
    Ok(())
}

/// Waits for an Event of this reason about a node or pod, and returns its message.
pub async fn until_event(s: &Scenario, object: &str, reason: &str) -> Result<String> {
    let mut message = None;
    eventually(&format!("{object} has the event {reason}"), async || {
        // A node's Events are in the default namespace.
        let mut events = s.cluster.within("default").list("Event", "").await?;
        events.extend(s.cluster.list("Event", "").await?);
        let event = events.iter().find(|event| event["involvedObject"]["name"] == object && event["reason"] == reason);
        message = event.and_then(|event| event["message"].as_str()).map(Into::into);
        Ok(message.is_some())
    })
    .await?;
    message.context("the event has no message")
}

/// Waits until `count` pods of a workload run, none of them on one of these nodes.
pub async fn until_running_off(s: &Scenario, app: &str, count: usize, nodes: &[String]) -> Result<()> {
    let has_moved = |pod: &&Value| is_running(pod) && nodes.iter().all(|node| pod["spec"]["nodeName"] != *node);
    eventually(&format!("{count} pods of {app} run elsewhere"), async || {
        Ok(s.pods(app).await?.iter().filter(has_moved).count() == count)
    })
    .await
}

pub async fn until_gone(s: &Scenario, nodes: &[String]) -> Result<()> {
    eventually(&format!("{nodes:?} have gone"), async || {
        Ok(s.node_names().await?.iter().all(|node| !nodes.contains(node)))
    })
    .await
}

/// Creates a PodDisruptionBudget with this spec for a workload's pods.
pub async fn add_budget(s: &Scenario, app: &str, spec: Value) -> Result<()> {
    let spec = merged(spec, json!({"selector": {"matchLabels": {"app": app}}}));
    s.create(json!({"kind": "PodDisruptionBudget", "metadata": {"name": app}, "spec": spec})).await?;
    Ok(())
}

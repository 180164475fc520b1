//! Runs the API client alone against a real API server.

use anyhow::{Context, Result};
use bellows_cluster::live::{
    ClusterApi, Event, EventSeries, Eviction, KubeApi, Lease, ListScope, NodeEdit, Target, WatchEvent, connect, watch,
};
use bellows_e2e::{Cluster, Proxy, eventually};
use bellows_model::{Kind, Object, ObjectKey, Timestamp};
use bellows_testbed::{ControlPlane, Setup};
use serde_json::{Value, json};
use std::cell::RefCell;
use std::time::Duration;

const CLAIM: &str = "PersistentVolumeClaim";
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

fn claim(name: &str) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    json!({"kind": CLAIM, "metadata": {"name": name}, "spec": spec})
}

async fn start() -> Result<(ControlPlane, Cluster)> {
    let control_plane = ControlPlane::start(Setup { bare: true, ..Setup::default() })?;
    let cluster = Cluster::connect(&control_plane.kubeconfig(), "default").await?;
    eventually("the default namespace exists", async || Ok(cluster.get("Namespace", "default").await.is_ok())).await?;
    Ok((control_plane, cluster))
}

/// A client that may only get, list and watch claims, and whose requests `proxy` records.
async fn read_only_api(control_plane: &ControlPlane, cluster: &Cluster, proxy: &Proxy) -> Result<KubeApi> {
    let rule = json!({"apiGroups": [""], "resources": ["persistentvolumeclaims"], "verbs": ["get", "list", "watch"]});
    cluster.create(json!({"kind": "ClusterRole", "metadata": {"name": "reader"}, "rules": [rule]})).await?;
    let binding = json!({
        "kind": "ClusterRoleBinding",
        "metadata": {"name": "reader"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "reader"},
        "subjects": [{"kind": "User", "name": "reader"}],
    });
    cluster.create(binding).await?;
    let kubeconfig = proxy.kubeconfig(control_plane.folder(), Some("reader"))?;
    let api = KubeApi(connect(Target { kubeconfig: Some(&kubeconfig), ..Target::default() }).await?);
    let claims = ListScope::all(Kind::PersistentVolumeClaim);
    eventually("the role applies", async || Ok(api.list(&claims).await.is_ok())).await?;
    Ok(api)
}

/// Stops a watch at its first `Progress`, as if it had stalled there, and returns that version.
async fn version_of_a_stalled_watch(api: &KubeApi) -> Result<String> {
    let version = RefCell::new(None);
    let deliver = async |events: Vec<WatchEvent>| {
        version.replace(last_progress(&events));
        version.borrow().is_none()
    };
    watch(api.0.clone(), ListScope::all(Kind::PersistentVolumeClaim), deliver).await;
    version.into_inner().context("the watch reported no progress")
}

fn last_progress(events: &[WatchEvent]) -> Option<String> {
    match events.last() {
        Some(WatchEvent::Progress(version)) => Some(version.clone()),
        _ => None,
    }
}

/// The events besides `Progress`, in words.
fn summarize(events: &[WatchEvent]) -> Vec<String> {
    let mut lines = Vec::new();
    for event in events {
        match event {
            WatchEvent::Applied(key, object) => match &**object {
                Object::Claim(claim) if let Some(node) = &claim.selected_node => {
                    lines.push(format!("{} selects {node}", key.name));
                }
                _ => lines.push(format!("{} exists", key.name)),
            },
            WatchEvent::Deleted(key) => lines.push(format!("{} is deleted", key.name)),
            WatchEvent::Listed(keys) => lines.push(format!("{} listed", keys.len())),
            WatchEvent::Progress(_) => {}
            other => lines.push(format!("{other:?}")),
        }
    }
    lines
}

#[tokio::test(flavor = "multi_thread")]
async fn changes_since_returns_what_a_stalled_watch_missed_and_nothing_else() -> Result<()> {
    let (mut control_plane, cluster) = start().await?;
    let proxy = Proxy::start(cluster.client.clone()).await?;
    let api = read_only_api(&control_plane, &cluster, &proxy).await?;
    let changes_since = async |version: &str| api.changes_since(Kind::PersistentVolumeClaim, version).await;
    for index in 0..50 {
        cluster.create(claim(&format!("old-{index}"))).await?;
    }
    let stalled_at = version_of_a_stalled_watch(&api).await?;
    let requests_before = proxy.seen().len();

    // A write of another kind moves etcd's revision, which a quiet watch of claims never reaches.
    cluster.create(json!({"kind": "ConfigMap", "metadata": {"name": "first"}})).await?;
    assert_eq!(summarize(&changes_since(&stalled_at).await?), [""; 0]);

    cluster.patch(CLAIM, "old-1", json!({"metadata": {"annotations": {SELECTED_NODE: "node-1"}}})).await?;
    cluster.delete(CLAIM, "old-2", 0).await?;
    cluster.create(claim("new")).await?;
    cluster.create(json!({"kind": "ConfigMap", "metadata": {"name": "second"}})).await?;
    let missed = changes_since(&stalled_at).await?;
    assert_eq!(summarize(&missed), ["old-1 selects node-1", "old-2 is deleted", "new exists"]);

    // A write that has only just finished is included, and a call can go on from where the last one ended.
    let mut version = last_progress(&missed).context("no progress")?;
    for node in ["node-2", "node-3", "node-4"] {
        cluster.patch(CLAIM, "new", json!({"metadata": {"annotations": {SELECTED_NODE: node}}})).await?;
        let changes = changes_since(&version).await?;
        assert_eq!(summarize(&changes), [format!("new selects {node}")]);
        version = last_progress(&changes).context("no progress")?;
    }
    for request in &proxy.seen()[requests_before..] {
        assert!(request.uri.contains("watch=true") || request.uri.contains("metadata.name"), "{}", request.uri);
    }

    // A restarted API server has no history from before its start.
    control_plane.stop_api_server();
    control_plane.start_api_server()?;
    let relisted = summarize(&changes_since(&stalled_at).await?);
    assert!(relisted.contains(&"new selects node-4".to_owned()), "{relisted:?}");
    assert_eq!(relisted.last().map(String::as_str), Some("50 listed"));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_server_accepts_events_and_a_renewed_lease_keeps_its_metadata() -> Result<()> {
    let (_control_plane, cluster) = start().await?;
    let api = KubeApi(cluster.client.clone());
    let key = ObjectKey::new("default", "leader");
    assert_eq!(api.read_lease(&key).await?, None);
    api.write_lease(&key, &Lease { holder: "one".into(), duration: Duration::from_secs(15), ..Lease::default() })
        .await?;
    let metadata = json!({"labels": {"team": "platform"}, "annotations": {"note": "kept"}});
    cluster.patch("Lease", "leader", json!({"metadata": metadata})).await?;

    let lease = api.read_lease(&key).await?.context("no Lease")?;
    api.write_lease(&key, &Lease { holder: "two".into(), renewed: Some(Timestamp::now()), ..lease.clone() }).await?;
    let stored = cluster.get("Lease", "leader").await?;
    assert_eq!(stored["spec"]["holderIdentity"], "two");
    assert_eq!(stored["metadata"]["labels"], metadata["labels"]);
    assert_eq!(stored["metadata"]["annotations"], metadata["annotations"]);
    assert_eq!(api.write_lease(&key, &lease).await.unwrap_err().status, Some(409));

    let event = Event {
        kind: Kind::Node,
        object: ObjectKey::global("node-1"),
        uid: "uid-1".into(),
        is_warning: true,
        reason: "ScaleDownFailed",
        message: "x".repeat(5000),
    };
    api.post_event(&event, Timestamp::now()).await?;
    let events = cluster.list("Event", "").await?;
    let posted = events.iter().find(|posted| posted["reason"] == "ScaleDownFailed").context("no Event")?;
    assert_eq!(posted["involvedObject"], json!({"apiVersion": "v1", "kind": "Node", "name": "node-1", "uid": "uid-1"}));
    assert_eq!(posted["type"], "Warning");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repeated_event_raises_the_count_of_one_object() -> Result<()> {
    let (control_plane, cluster) = start().await?;
    let proxy = Proxy::start(cluster.client.clone()).await?;
    let kubeconfig = proxy.kubeconfig(control_plane.folder(), None)?;
    let api = KubeApi(connect(Target { kubeconfig: Some(&kubeconfig), ..Target::default() }).await?);
    let event = Event {
        kind: Kind::Pod,
        object: ObjectKey::new("default", "big"),
        uid: "uid-1".into(),
        is_warning: false,
        reason: "NotTriggerScaleUp",
        message: "it fits nowhere".into(),
    };
    let minute = |number: i32| format!("2026-01-01T12:{number:02}:00Z");
    let first: Timestamp = minute(1).parse()?;
    let repeat =
        async |count| anyhow::Ok(api.repeat_event(&event, EventSeries { first, count }, minute(count).parse()?).await?);
    let stored = async || {
        let events = cluster.list("Event", "").await?;
        let own = events.iter().filter(|posted| posted["reason"] == event.reason);
        anyhow::Ok(Vec::from_iter(own.map(|own| json!([own["count"], own["firstTimestamp"], own["lastTimestamp"]]))))
    };
    api.post_event(&event, first).await?;
    repeat(2).await?;
    repeat(3).await?;
    assert_eq!(stored().await?, [json!([3, minute(1), minute(3)])]);

    cluster.delete_all("Event", "").await?;
    repeat(4).await?;
    assert_eq!(stored().await?, [json!([4, minute(1), minute(4)])]);

    let _denial = proxy.fail(403, |request| request.method == "PATCH");
    repeat(5).await?;
    assert!(stored().await?.contains(&json!([1, minute(5), minute(5)])));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn only_one_nodes_pods_are_listed_and_only_the_pod_meant_is_evicted() -> Result<()> {
    let (_control_plane, cluster) = start().await?;
    let api = KubeApi(cluster.client.clone());
    for node in ["node-1", "node-2"] {
        cluster.create(json!({"kind": "Node", "metadata": {"name": node}})).await?;
        let spec = json!({"nodeName": node, "containers": [{"name": "app", "image": "app"}]});
        cluster.create(json!({"kind": "Pod", "metadata": {"name": format!("on-{node}")}, "spec": spec})).await?;
    }
    let node = ObjectKey::global("node-1");
    let nodes = api.list(&ListScope::one(Kind::Node, &node)).await?;
    assert_eq!(nodes.iter().map(Object::key).collect::<Vec<_>>(), [node]);
    let pods = api.list(&ListScope::pods_on("node-1")).await?;
    let [Object::Pod(pod)] = pods.as_slice() else { panic!("{pods:?}") };

    let mut earlier_pod = pod.clone();
    earlier_pod.uid = "an-earlier-uid".into();
    assert_eq!(api.evict(&earlier_pod, 7).await?, Eviction::Granted);
    assert!(cluster.get("Pod", "on-node-1").await?["metadata"]["deletionTimestamp"].is_null());

    assert_eq!(api.evict(pod, 7).await?, Eviction::Granted);
    assert_eq!(cluster.get("Pod", "on-node-1").await?["metadata"]["deletionGracePeriodSeconds"], 7);

    cluster.delete("Pod", "on-node-1", 0).await?;
    assert_eq!(api.evict(pod, 7).await?, Eviction::Granted);
    Ok(())
}

#[tokio::test]
async fn the_out_of_service_taint_is_set_only_on_the_unready_node_that_is_meant() -> Result<()> {
    let (control_plane, cluster) = start().await?;
    let api = KubeApi(connect(Target { kubeconfig: Some(&control_plane.kubeconfig()), ..Target::default() }).await?);
    let mark = NodeEdit::MarkOutOfService { at: Timestamp::now() };
    for (name, ready, is_tainted) in [("running", "True", false), ("dead", "Unknown", true)] {
        let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
        cluster.create(json!({"kind": "Node", "metadata": {"name": name}, "status": status})).await?;
        let node = cluster.get("Node", name).await?;
        let uid = node["metadata"]["uid"].as_str().context("no uid")?;
        assert!(api.edit_node(name, "an-earlier-node", mark).await.is_err());
        assert_eq!(api.edit_node(name, uid, mark).await.is_ok(), is_tainted);
        let taints = cluster.get("Node", name).await?["spec"]["taints"].to_string();
        assert_eq!(taints.contains("out-of-service"), is_tainted);
    }
    assert!(api.edit_node("deleted", "uid", mark).await.is_err());
    api.edit_node("deleted", "uid", NodeEdit::Reopen).await?;
    Ok(())
}

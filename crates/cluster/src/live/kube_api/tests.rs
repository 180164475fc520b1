//! Which requests are retried, which answers are accepted, and what the writes contain.

use super::super::mock_server::{MockServer, Reply, claim};
use super::*;
use std::time::Duration;

fn key() -> ObjectKey {
    ObjectKey::new("kube-system", "autoscaler")
}

fn config_map(data: Value) -> Reply {
    Reply::ok(json!({"metadata": {"name": "autoscaler"}, "data": data}))
}

#[tokio::test(start_paused = true)]
async fn reads_are_retried_after_transient_failures_and_no_sooner_than_asked() {
    let failures = || [Reply::throttled(2), Reply::status(503, "ServiceUnavailable"), Reply::broken_connection()];

    let server = MockServer::new(failures().into_iter().chain([Reply::list(7, [claim("a", 1)])]));
    let claims = KubeApi(server.client()).list(&ListScope::all(Kind::PersistentVolumeClaim)).await.unwrap();
    assert_eq!(claims.len(), 1);
    let requests = server.requests();
    assert!(requests[1].at - requests[0].at >= Duration::from_secs(2));

    let server = MockServer::new(failures().into_iter().chain([config_map(json!({"a": "b"}))]));
    assert_eq!(KubeApi(server.client()).read_config(&key()).await.unwrap()["a"], "b");
}

#[tokio::test(start_paused = true)]
async fn retries_of_a_read_are_bounded() {
    let cases = [
        (500, Vec::from_iter((0..5).map(|_| Reply::status(500, "InternalError")))),
        (429, vec![Reply::throttled(5), Reply::throttled(5)]),
        (429, vec![Reply::throttled(u32::MAX)]),
        (403, vec![Reply::status(403, "Forbidden")]),
    ];
    for (status, replies) in cases {
        let server = MockServer::new(replies);
        let error = KubeApi(server.client()).list(&ListScope::pods_on("node-1")).await.unwrap_err();
        assert_eq!(error.status, Some(status));
        server.assert_finished();
    }
}

#[tokio::test(start_paused = true)]
async fn writes_and_requests_about_the_lease_are_sent_once() {
    let unavailable = || Reply::status(503, "ServiceUnavailable");
    let server = MockServer::new([
        Reply::throttled(1),
        unavailable(),
        Reply::broken_connection(),
        config_map(json!({})),
        unavailable(),
        unavailable(),
        unavailable(),
    ]);
    let api = KubeApi(server.client());
    let pod = Pod { key: key(), uid: "uid-1".into(), ..Pod::default() };
    assert_eq!(api.evict(&pod, 30).await.unwrap(), Eviction::Refused("Too many requests".into()));
    assert!(api.evict(&pod, 30).await.is_err());
    assert!(api.delete(Kind::Pod, &key(), "uid-1").await.is_err());
    assert!(api.write_config(&key(), &[("a", "b")], Timestamp::UNIX_EPOCH).await.is_err());
    assert!(api.read_lease(&key()).await.is_err());
    assert!(api.write_lease(&key(), &Lease::default()).await.is_err());
    server.assert_finished();

    let eviction = &server.requests()[0].body;
    assert_eq!(eviction["apiVersion"], "policy/v1");
    assert_eq!(eviction["deleteOptions"], json!({"gracePeriodSeconds": 30, "preconditions": {"uid": "uid-1"}}));
}

#[tokio::test(start_paused = true)]
async fn only_a_missing_or_empty_config_map_reads_as_empty() {
    for reply in [Reply::status(404, "NotFound"), config_map(Value::Null)] {
        let server = MockServer::new([reply]);
        assert_eq!(KubeApi(server.client()).read_config(&key()).await.unwrap(), BTreeMap::new());
    }
    let malformed = [
        Reply::ok("null"),
        Reply::ok("{}"),
        Reply::ok("[]"),
        Reply::ok("<html>"),
        Reply::plain(404, "no such backend"),
        config_map(json!({"a": 1})),
        config_map(json!("text")),
    ];
    for (index, reply) in malformed.into_iter().enumerate() {
        let server = MockServer::new([reply]);
        assert!(KubeApi(server.client()).read_config(&key()).await.is_err(), "reply {index}");
    }
}

#[tokio::test(start_paused = true)]
async fn renewing_the_lease_keeps_all_that_others_put_in_it() {
    let mut stored = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {
            "name": "autoscaler",
            "namespace": "kube-system",
            "resourceVersion": "7",
            "labels": {"team": "platform"},
            "annotations": {"note": "kept"},
            "finalizers": ["example.com/hold"],
        },
        "spec": {
            "holderIdentity": "one",
            "leaseDurationSeconds": 15,
            "leaseTransitions": 3,
            "acquireTime": "2026-01-01T00:00:00.000001Z",
            "renewTime": "2026-01-01T00:00:01.000000Z",
            "fromALaterVersion": true,
        },
    });
    let server = MockServer::new([Reply::ok(&stored), Reply::ok(&stored)]);
    let api = KubeApi(server.client());
    let lease = api.read_lease(&key()).await.unwrap().unwrap();
    let renewed = Some("2026-01-01T00:00:03Z".parse().unwrap());
    api.write_lease(&key(), &Lease { renewed, ..lease }).await.unwrap();

    let write = &server.requests()[1];
    stored["spec"]["renewTime"] = json!("2026-01-01T00:00:03.000000Z");
    assert_eq!(write.method, "PUT");
    assert_eq!(write.body, stored);
}

//! Each test scripts the API server's answers in order: etcd's revision, the watch cache's, and then the watches.

use super::super::mock_server::{MockServer, Reply, bookmark, claim, event, expired, summarize};
use super::*;
use serde_json::json;

const FULL_LIST: &str = "Applied listed, Listed 1, Progress 99";

fn revision(number: u64) -> Reply {
    Reply::list(number, [])
}

fn full_list() -> Reply {
    Reply::list(99, [claim("listed", 5)])
}

/// The changes after `version`, in words. Every reply has to be used.
async fn changes(server: &MockServer, version: &str) -> String {
    let events = changes_since(&server.client(), Kind::PersistentVolumeClaim, version).await.unwrap();
    server.assert_finished();
    summarize(&events).join(", ")
}

#[tokio::test(start_paused = true)]
async fn a_bookmark_at_the_current_revision_ends_the_replay() {
    let undecodable = json!({"metadata": {"name": "odd", "resourceVersion": "13"}, "spec": "text"});
    let history = [
        event("MODIFIED", claim("a", 11)),
        event("DELETED", claim("b", 12)),
        event("ADDED", undecodable),
        bookmark(20),
    ];
    let server = MockServer::new([revision(20), revision(20), Reply::watch(history).then_silence()]);
    assert_eq!(changes(&server, "10").await, "Applied a, Deleted b, Unreadable odd, Progress 20");

    let requests = server.requests();
    assert!(requests[0].uri.contains("/namespaces/default/") && requests[0].uri.contains("metadata.name"));
    assert!(!requests[0].uri.contains("resourceVersion="), "the first read must be consistent");
    assert!(requests[1].uri.ends_with("resourceVersion=0"));
    assert!(requests[2].uri.contains("allowWatchBookmarks=true") && requests[2].uri.ends_with("resourceVersion=10"));
}

#[tokio::test(start_paused = true)]
async fn one_request_is_enough_if_nothing_was_written() {
    assert_eq!(changes(&MockServer::new([revision(10)]), "10").await, "Progress 10");
}

#[tokio::test(start_paused = true)]
async fn a_cache_without_progress_notifications_gets_time_to_catch_up() {
    let late_change = Reply::watch([event("MODIFIED", claim("a", 15))]).then_silence();
    let server = MockServer::new([revision(20), revision(10), revision(15), late_change]);
    assert_eq!(changes(&server, "10").await, "Applied a, Progress 15");
    let requests = server.requests();
    assert!(requests[2].at - requests[0].at >= MAX_SERVER_CACHE_LAG);

    let quiet = MockServer::new([revision(20), revision(8), revision(8)]);
    assert_eq!(changes(&quiet, "10").await, "Progress 10");
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_ends_or_breaks_early_is_resumed() {
    let server = MockServer::new([
        revision(20),
        revision(20),
        Reply::watch([event("ADDED", claim("a", 11)), bookmark(12)]),
        revision(25),
        Reply::ok(format!("{}\n{{\"type\":\"ADD", event("ADDED", claim("b", 13)))),
        revision(26),
        Reply::watch([event("ADDED", claim("c", 21))]),
    ]);
    assert_eq!(changes(&server, "10").await, "Applied a, Applied b, Applied c, Progress 21");
    assert!(server.requests()[4].uri.ends_with("resourceVersion=12"));
    assert!(server.requests()[6].uri.ends_with("resourceVersion=13"));
}

#[tokio::test(start_paused = true)]
async fn without_proof_of_a_complete_replay_the_whole_kind_is_listed() {
    let partial = || Reply::watch([event("ADDED", claim("a", 11))]);
    let ended = || Reply::watch([]);
    let cases = [
        ("history is gone", vec![revision(20), revision(20), Reply::watch([expired()])]),
        ("the watch is refused", vec![revision(20), revision(20), Reply::status(410, "Expired")]),
        ("the watch goes silent", vec![revision(20), revision(20), partial().then_silence()]),
        (
            "no bookmark comes",
            vec![revision(20), revision(20), partial(), revision(20), ended(), revision(20), ended()],
        ),
        ("the server's cache is stalled", vec![revision(20).after(SERVER_CACHE_TIMEOUT), revision(10)]),
        ("etcd was restored", vec![revision(9)]),
    ];
    for (case, replies) in cases {
        let server = MockServer::new(replies.into_iter().chain([full_list()]));
        assert_eq!(changes(&server, "10").await, FULL_LIST, "{case}");
    }
    for version in ["", "0", "opaque"] {
        assert_eq!(changes(&MockServer::new([full_list()]), version).await, FULL_LIST, "{version:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_overloaded_server_is_not_asked_for_a_full_list() {
    let server = MockServer::new([revision(20), revision(20), Reply::throttled(1), Reply::throttled(60)]);
    let error = changes_since(&server.client(), Kind::PersistentVolumeClaim, "10").await.unwrap_err();
    assert_eq!(error.status, Some(429));
    server.assert_finished();
}

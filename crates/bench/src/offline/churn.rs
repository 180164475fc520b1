//! Replays pod churn and relists at a live dry run, faster than a real API server could.

use crate::apps::App;
use crate::groups::{Group, ZONES, cloud_file};
use crate::print_heading;
use crate::usage::mebibytes;
use anyhow::{Context, Result};
use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::Uri;
use bellows_testbed::Process;
use futures::StreamExt;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::convert::Infallible;
use std::ops::Range;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use tokio::sync::{Mutex, mpsc};

const PODS_PER_NODE: usize = 30;
const PODS_PER_APP: usize = 50;
const PAGE: usize = 1000;

/// An API server with nodes, and a window of pods that slides over ever new names.
struct Replay {
    group: Group,
    nodes: usize,
    oldest_pod: AtomicUsize,
    /// Lines for the watch of pods.
    events: Arc<Mutex<mpsc::Receiver<String>>>,
    pod_watches: AtomicUsize,
}

impl Replay {
    fn window(&self) -> Range<usize> {
        self.oldest_pod.load(SeqCst)..self.oldest_pod.load(SeqCst) + self.nodes * PODS_PER_NODE
    }

    fn pod(&self, number: usize, is_bound: bool) -> Value {
        let app = App::plain(format!("app-{}", number / PODS_PER_APP), 200, 700);
        let mut pod = app.stored_pod(number, is_bound.then(|| format!("node-{}", number % self.nodes)).as_deref());
        if !is_bound {
            pod["status"] = json!({"phase": "Pending"});
        }
        pod
    }
}

async fn answer(State(replay): State<Arc<Replay>>, uri: Uri, Query(query): Query<HashMap<String, String>>) -> Body {
    let resource = uri.path().rsplit('/').next().unwrap_or_default();
    if query.contains_key("watch") && resource == "pods" {
        let events = replay.events.clone().lock_owned().await;
        replay.pod_watches.fetch_add(1, SeqCst);
        let lines = futures::stream::unfold(events, async |mut events| Some((events.recv().await?, events)));
        return Body::from_stream(
            lines.take_until(tokio::time::sleep(Duration::from_mins(1))).map(Ok::<_, Infallible>),
        );
    } else if query.contains_key("watch") {
        let silence = futures::stream::pending::<Result<String, Infallible>>();
        return Body::from_stream(silence.take_until(tokio::time::sleep(Duration::from_mins(1))));
    }
    let all = match resource {
        "pods" => replay.window(),
        "nodes" => 0..replay.nodes,
        _ => 0..0,
    };
    let first = query.get("continue").and_then(|token| token.parse().ok()).unwrap_or(all.start);
    let end = all.end.min(first + PAGE);
    let item = |number: usize| {
        if resource == "pods" { replay.pod(number, true) } else { replay.group.node(&format!("node-{number}")) }
    };
    let metadata = json!({"resourceVersion": "1", "continue": (end < all.end).then(|| end.to_string())});
    json!({"metadata": metadata, "items": (first..end).map(item).collect::<Vec<_>>()}).to_string().into()
}

pub async fn churn(binary: &Path, nodes: usize) -> Result<()> {
    let (sender, events) = mpsc::channel(64);
    let group = Group::new("any", 8, 4, ZONES[0]);
    let events = Arc::new(Mutex::new(events));
    let replay = Arc::new(Replay { group, nodes, events, oldest_pod: 0.into(), pod_watches: 0.into() });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let scratch = tempfile::tempdir()?;
    let server = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer).with_state(replay.clone())).into_future());

    let kubeconfig = json!({
        "current-context": "replay", "contexts": [{"name": "replay", "context": {"cluster": "replay"}}],
        "clusters": [{"name": "replay", "cluster": {"server": server}}],
    });
    std::fs::write(scratch.path().join("kubeconfig"), kubeconfig.to_string())?;
    std::fs::write(scratch.path().join("cloud.yaml"), cloud_file(std::slice::from_ref(&replay.group)))?;
    let mut command = Command::new(std::path::absolute(binary)?);
    command.current_dir(&scratch).args(["--dry-run", "--kubeconfig=kubeconfig", "--address=127.0.0.1:0"]);
    command.args(["--cloud-provider=fake", "--cloud-config=cloud.yaml", "--scan-interval=2s"]);
    let bellows = Process::spawn(&mut command, &scratch.path().join("bellows.log"))?;

    print_heading(&format!("{} pods", nodes * PODS_PER_NODE), &["Memory", "Peak so far"]);
    // With `watches_before`, it first waits for one more watch of pods, which shows that a list has been read.
    let report = async |moment: &str, watches_before: Option<usize>| {
        let usage = |field| mebibytes(bellows.id(), field).with_context(|| bellows.log_tail(5));
        while Some(replay.pod_watches.load(SeqCst)) == watches_before {
            usage("VmRSS")?;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        // Long enough for a plan or two.
        tokio::time::sleep(Duration::from_secs(5)).await;
        println!("| {moment} | {:.0} MiB | {:.0} MiB |", usage("VmRSS")?, usage("VmHWM")?);
        anyhow::Ok(())
    };
    report("After the first list", Some(0)).await?;
    let event = |kind: &str, object: Value| format!("{}\n", json!({"type": kind, "object": object}));
    for turnover in 1..=3 {
        let window = replay.window();
        for (old, new) in window.clone().zip(window.end..) {
            let lines = [
                event("ADDED", replay.pod(new, false)),
                event("MODIFIED", replay.pod(new, true)),
                event("DELETED", replay.pod(old, true)),
            ];
            sender.send(lines.concat()).await?;
        }
        replay.oldest_pod.store(window.end, SeqCst);
        report(&format!("After every pod is replaced, {turnover}×"), None).await?;
    }
    let watches = replay.pod_watches.load(SeqCst);
    sender.send(event("ERROR", json!({"code": 410, "message": "too old resource version"}))).await?;
    report("After a relist", Some(watches)).await
}

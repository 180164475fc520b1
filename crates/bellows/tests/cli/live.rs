//! The running process against a mock API server: its probes, its log and the snapshot that it serves.

use crate::{bellows, items, plan_of, with_stdin};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

/// Generous, since it only bounds a test that is going to fail.
const TIMEOUT: Duration = Duration::from_mins(1);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Serves a cluster of one empty node, in which nothing ever changes. A GET of a ConfigMap gets `config_map_status`.
fn mock_api_server(config_map_status: u16) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        let mut open_watches = Vec::new();
        for mut stream in listener.incoming().flatten() {
            let head: Vec<String> =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let Some(request) = head.first() else { continue };
            // Bellows may have gone already, so a failed write is no error.
            if request.contains("watch=") {
                let _ = write!(stream, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n");
                open_watches.push(stream);
            } else if request.contains("/configmaps/") {
                let reason = if config_map_status == 404 { "NotFound" } else { "InternalError" };
                let status =
                    json!({"kind": "Status", "status": "Failure", "code": config_map_status, "reason": reason});
                let _ = write!(stream, "HTTP/1.1 {config_map_status} Error\r\nConnection: close\r\n\r\n{status}");
            } else {
                let objects = if request.contains("/api/v1/nodes") { vec![empty_node()] } else { Vec::new() };
                let list = json!({"metadata": {"resourceVersion": "1"}, "items": objects});
                let _ = write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{list}");
            }
        }
    });
    address
}

fn empty_node() -> Value {
    json!({
        "metadata": {"name": "idle", "uid": "1", "resourceVersion": "1", "labels": {"bellows.dev/node-group": "web"}},
        "status": {
            "allocatable": {"cpu": "4", "memory": "16Gi", "pods": "58"},
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    })
}

/// A running Bellows, which is killed when this is dropped.
struct Process {
    child: Child,
    folder: tempfile::TempDir,
}

impl Process {
    fn start(api_server: SocketAddr, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let kubeconfig = json!({
            "current-context": "mock",
            "contexts": [{"name": "mock", "context": {"cluster": "mock", "user": "mock"}}],
            "clusters": [{"name": "mock", "cluster": {"server": format!("http://{api_server}")}}],
            "users": [{"name": "mock", "user": {}}],
        });
        let template = json!({"allocatable": empty_node()["status"]["allocatable"]});
        let cloud = json!({"nodeGroups": [{"name": "web", "maxSize": 3, "template": template}]});
        std::fs::write(folder.path().join("kubeconfig"), kubeconfig.to_string()).unwrap();
        std::fs::write(folder.path().join("cloud.json"), cloud.to_string()).unwrap();
        let mut command = bellows();
        command.current_dir(folder.path()).env_clear();
        command.args(["--kubeconfig=kubeconfig", "--cloud-provider=fake", "--cloud-config=cloud.json"]);
        command.args(flags).stdout(Stdio::null()).stderr(std::fs::File::create(folder.path().join("log")).unwrap());
        Self { child: command.spawn().unwrap(), folder }
    }

    fn log(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    fn await_log_line(&self, text: &str) -> String {
        let started = Instant::now();
        loop {
            let log = self.log();
            if let Some(line) = log.split_inclusive('\n').find(|line| line.contains(text) && line.ends_with('\n')) {
                return line.into();
            }
            assert!(started.elapsed() < TIMEOUT, "{log}");
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// Asks until the response has this status and its body contains `text`, and returns the body.
    fn await_response(&self, address: SocketAddr, path: &str, status: u16, text: &str) -> String {
        let started = Instant::now();
        loop {
            let response = get(address, path).unwrap_or_default();
            let (head, body) = response.split_once("\r\n\r\n").unwrap_or_default();
            if head.starts_with(&format!("HTTP/1.0 {status}")) && body.contains(text) {
                return body.into();
            }
            assert!(started.elapsed() < TIMEOUT, "{path} answers: {response}\n{}", self.log());
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn get(address: SocketAddr, path: &str) -> std::io::Result<String> {
    let mut stream = TcpStream::connect(address)?;
    write!(stream, "GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n")?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    Ok(response)
}

fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

#[test]
fn both_probes_fail_while_the_stored_state_cannot_be_read() {
    let probes = free_address();
    let process =
        Process::start(mock_api_server(500), &["--dry-run", &format!("--address={probes}"), "--max-startup-time=1s"]);
    process.await_response(probes, "/readyz", 503, "the stored state cannot be read");
    process.await_response(probes, "/health-check", 500, "the stored state cannot be read");
}

#[test]
fn a_served_snapshot_replays_to_the_served_holds() {
    let report = free_address();
    let flags = ["--dry-run", &format!("--report-address={report}")];
    let process = Process::start(mock_api_server(404), &flags);
    let served: Value =
        serde_json::from_str(&process.await_response(report, "/plan.json", 200, "UnneededTime")).unwrap();
    assert_eq!(served["holds"][0]["node"], "idle");
    assert_eq!(served["holds"][0]["until"], served["scaleDown"][0]["notBefore"]);

    let snapshot = process.await_response(report, "/snapshot.json", 200, "");
    let replay = plan_of(with_stdin(bellows().args(["--dry-run", "--snapshot=-", "-ojson"]), snapshot.as_bytes()));
    assert_eq!(replay["holds"], served["holds"]);
    assert_eq!(replay["scaleDown"], served["scaleDown"]);
}

#[test]
fn the_controllers_log_names_the_round_in_both_formats() {
    let line_of_a_round = |format: &str| {
        let flags =
            ["--leader-elect=false", "--write-status-configmap=false", "--address=127.0.0.1:0", "--v=5", format];
        Process::start(mock_api_server(404), &flags).await_log_line("a node stays")
    };
    let text = line_of_a_round("--logging-format=text");
    assert!(text.contains(" round{id="), "{text}");
    let event: Value = serde_json::from_str(&line_of_a_round("--logging-format=json")).unwrap();
    assert!(items(&event["spans"]).any(|span| span["name"] == "round" && !span["id"].is_null()), "{event}");
}

//! Bad input gets exit status 2, no plan, and a message with the place and the cause.

use crate::{bellows, case_folder, dry_run, with_stdin};
use serde_json::json;
use std::process::Output;

#[track_caller]
pub fn assert_refused(output: Output, parts: &[&str]) {
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0), "{message}");
    assert!(parts.iter().all(|part| message.contains(part)), "{parts:?} are not all in: {message}");
}

fn with_file(name: &str, text: &str) -> Output {
    let (folder, case) = (tempfile::tempdir().unwrap(), case_folder("local-from-zero"));
    std::fs::write(folder.path().join(name), text).unwrap();
    let path = |wanted: &str| if wanted == name { folder.path().join(name) } else { case.join(wanted) };
    dry_run(&path("cluster.yaml"), &path("cloud.yaml")).output().unwrap()
}

#[test]
fn a_malformed_snapshot() {
    let pod = "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\n";
    for (text, parts) in [
        (format!("{pod}spec: {{containers: [}}\n"), &["cluster.yaml:4:"][..]),
        (
            format!("{pod}---\n{pod}spec: {{containers: [{{resources: {{requests: {{cpu: 1GB}}}}}}]}}"),
            &["cluster.yaml:5:", "Pod default/a", "requests", "\"1GB\""],
        ),
        (format!("{pod}spec: {{containers: 3}}"), &["cluster.yaml:1:", "spec.containers"]),
        ("apiVersion: v1\nkind: Node\n".into(), &["cluster.yaml:1:", "metadata"]),
        (
            "{\"kind\": \"List\", \"items\": [\n{\"kind\": \"Pod\", \"metadata\": {\"name\": \"a\"".into(),
            &["cluster.yaml:2:"],
        ),
        (format!("{pod}spec: {{nodeName: a, nodeName: b}}"), &["cluster.yaml:4:", "\"nodeName\" is repeated"]),
        ("- {kind: Pod, metadata: {name: a, name: b}}".into(), &["cluster.yaml:1:", "repeated"]),
        ("items: [{metadata: {name: a, name: b}}]\nkind: PodList".into(), &["cluster.yaml:1:", "repeated"]),
        (format!("{pod}kind: Widget\n"), &["cluster.yaml:4:", "`---` missing"]),
        ("- {kind: Pod, metadata: {name: a}, kind: Widget}".into(), &["cluster.yaml:1:", "repeated"]),
        ("items: [{metadata: {name: a}}]".into(), &["cluster.yaml:1:", "no kind"]),
        ("NAME READY STATUS\nweb-1 1/1 Running\n".into(), &["cluster.yaml:1:"]),
    ] {
        assert_refused(with_file("cluster.yaml", &text), parts);
    }
}

#[test]
fn a_snapshot_past_a_limit() {
    let pod = "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\n";
    let doublings = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect::<String>();
    for (text, cause) in [
        (format!("{pod}a0: &a0 [x]\n{doublings}"), "alias"),
        (format!("{pod}a:\n{}x", "- ".repeat(100_000)), "200"),
        (format!("{{\"kind\": \"Pod\", \"metadata\": {{\"name\": \"{}\"}}}}", "a".repeat(70 << 20)), "32 MiB"),
    ] {
        assert_refused(with_file("cluster.yaml", &text), &["cluster.yaml:", cause]);
    }
}

#[test]
fn a_wrong_cloud_file() {
    let group = "nodeGroups:\n  - name: a\n    maxSize: 3\n";
    for (text, parts) in [
        (format!("{group}    maxsize: 4\n"), &["cloud.yaml:4:5", "maxsize"][..]),
        (format!("{group}    minSize: 4\n"), &["cloud.yaml:3:", "below minSize"]),
        (format!("{group}    template: {{allocatable: {{memory: 4GB}}}}\n"), &["cloud.yaml:4:", "4GB"]),
        (format!("{group}    template: {{allocatable: {{cpus: 4}}}}\n"), &["cloud.yaml:4:", "cpus"]),
        (format!("{group}    delays: {{boot: 5}}\n"), &["cloud.yaml:4:"]),
        (format!("{group}  - {{name: a, maxSize: 1}}\n"), &["cloud.yaml:4:", "repeated"]),
        (format!("{group}---\n{group}"), &["cloud.yaml:", "a second YAML document"]),
        (String::new(), &["cloud.yaml", "nodeGroups"]),
    ] {
        assert_refused(with_file("cloud.yaml", &text), parts);
    }
}

#[test]
fn wrong_flags() {
    let case = case_folder("local-from-zero");
    for (flag, part) in [
        ("--expander=cheapest", "least-waste"),
        ("--expander=random,price", "after random"),
        ("--cores-total=5:1", "--cores-total"),
        ("--scale-down-unneeded-time=10", "10m"),
        ("--scale-down-enabled=maybe", "true or false"),
        ("--max-node-total=3", "--max-nodes-total"),
        ("--snapshot=no-such-file.yaml", "no-such-file.yaml"),
        ("--dry-run=false", "needs --dry-run"),
    ] {
        assert_refused(
            dry_run(&case.join("cluster.yaml"), &case.join("cloud.yaml")).arg(flag).output().unwrap(),
            &[part],
        );
    }
}

#[test]
fn a_broken_kubeconfig_is_not_quoted() {
    let mut command = bellows();
    command
        .args(["--cloud-provider=fake", "--kubeconfig=/dev/stdin", "--cloud-config"])
        .arg(case_folder("local-from-zero/cloud.yaml"));
    let output = with_stdin(&mut command, b"users:\n- user: {token: hunter2]\n");
    assert!(!String::from_utf8_lossy(&output.stderr).contains("hunter2"));
    assert_refused(output, &["--kubeconfig", "/dev/stdin:2:"]);
}

#[test]
fn unusable_credentials_are_named_and_not_quoted() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("two-lines"), "hunter2\nhunter2\n").unwrap();
    std::fs::write(folder.path().join("empty"), "\n").unwrap();
    let exec = |script: &str| json!({"exec": {"command": "/bin/sh", "args": ["-c", script]}});
    for (user, cause) in [
        (json!({"token": "hunter2\nhunter2"}), "the token has a line break"),
        (json!({"tokenFile": "two-lines"}), "two-lines: the token has a line break"),
        (json!({"tokenFile": "empty"}), "empty: the token is empty"),
        (json!({"tokenFile": "missing"}), "missing: No such file"),
        (exec("echo hunter2; exit 3"), "the exec plugin /bin/sh failed with exit status: 3"),
        (json!({"exec": {"command": "no-such-plugin"}}), "the exec plugin no-such-plugin cannot be run"),
        (exec("echo hunter2"), "the exec plugin did not print an ExecCredential"),
    ] {
        let kubeconfig = json!({
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": {"server": "http://127.0.0.1:1"}}],
            "users": [{"name": "a", "user": user}],
        });
        std::fs::write(folder.path().join("kubeconfig"), kubeconfig.to_string()).unwrap();
        let mut command = bellows();
        command.args(["--dry-run", "--once", "--cloud-provider=fake", "--cloud-config"]);
        command.arg(case_folder("local-from-zero/cloud.yaml"));
        let output = command.arg("--kubeconfig").arg(folder.path().join("kubeconfig")).output().unwrap();
        assert!(!String::from_utf8_lossy(&output.stderr).contains("hunter2"));
        assert_refused(output, &["/kubeconfig: ", cause]);
    }
}

#[test]
fn an_empty_file_in_place_of_a_saved_snapshot() {
    let output = with_stdin(bellows().args(["--dry-run", "--snapshot=-"]), b"");
    assert_refused(output, &["--cloud-provider is needed", "standard input holds no Kubernetes objects"]);
}

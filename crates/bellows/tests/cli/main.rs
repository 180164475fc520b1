//! The binary, on files and against a mock API server.
#![cfg(test)]

mod bad_input;
mod cases;
mod file_forms;
mod live;
mod output;
mod partial_input;
mod upstream_flags;

use serde_json::Value;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

const NOW: &str = "2026-01-01T12:00:00Z";

fn case_folder(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases").join(name)
}

fn bellows() -> Command {
    Command::new(env!("CARGO_BIN_EXE_bellows"))
}

fn dry_run(snapshot: &Path, cloud: &Path) -> Command {
    let mut command = bellows();
    command.args(["--dry-run", "--cloud-provider=fake", "--now", NOW, "--output=json", "--snapshot"]);
    command.arg(snapshot).arg("--cloud-config").arg(cloud);
    command
}

fn with_stdin(command: &mut Command, input: &[u8]) -> Output {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // Bad input may be refused before it has all been read.
    let _ = child.stdin.take().unwrap().write_all(input);
    child.wait_with_output().unwrap()
}

/// The plan without its timings.
#[track_caller]
fn plan_of(output: Output) -> Value {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let mut plan: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(plan["stats"].take()["planMs"].is_number());
    plan
}

fn objects_of(path: &Path) -> Vec<Value> {
    serde_saphyr::from_multiple(&std::fs::read_to_string(path).unwrap()).unwrap()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

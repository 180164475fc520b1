//! Explanations, saved snapshots, what-if plans and the report, through the binary.
#![cfg(test)]

mod backtest_page;
mod batch;
mod consolidation;
mod devices;
mod gangs;
mod holds;
mod maintenance;
mod page;
mod platform;
mod prices;
mod reasons;
mod removal_budgets;
mod scheduler_config;
mod snapshots;
mod subjects;
mod what_if;
mod what_if_groups;
mod what_if_kinds;
mod what_if_loss;

use serde_json::Value;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Output, Stdio};

const NOW: &str = "--now=2026-01-01T12:00:00Z";
const DEMO: &str = "--snapshot=../../config/demo/snapshot.json";
const DEMO_CLOUD: [&str; 2] = ["--cloud-provider=fake", "--cloud-config=../../config/demo/cloud.yaml"];

fn bellows(args: &[&str], input: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_bellows"));
    command.current_dir(env!("CARGO_MANIFEST_DIR")).args(args);
    // Tables wrap at this width.
    command.env_remove("COLUMNS");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // Bad input may be refused before it has all been read.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    child.wait_with_output().unwrap()
}

#[track_caller]
fn printed(args: &[&str], input: &str) -> String {
    let output = bellows(args, input);
    assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A dry run's plan, without its timings.
#[track_caller]
fn plan(args: &[&str], input: &str) -> Value {
    let mut plan: Value = serde_json::from_str(&printed(&[&["--dry-run", "-ojson"], args].concat(), input)).unwrap();
    plan["stats"].take();
    plan
}

#[track_caller]
fn assert_refused(args: &[&str], input: &str, cause: &str) {
    let output = bellows(args, input);
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(2) && error.contains(cause) && output.stdout.is_empty(), "{args:?}: {error}");
}

/// `BELLOWS_BLESS=1` rewrites the file.
#[track_caller]
fn assert_golden(path: &str, actual: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    if std::env::var_os("BELLOWS_BLESS").is_some() {
        std::fs::write(&path, actual).unwrap();
    }
    let expected = std::fs::read_to_string(&path).unwrap();
    let difference = expected.lines().zip(actual.lines()).find(|(a, b)| a != b);
    assert!(expected == actual, "{} differs; BELLOWS_BLESS=1 rewrites it: {difference:#?}", path.display());
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn file(text: &str) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

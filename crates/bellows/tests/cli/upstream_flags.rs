//! Upstream's command lines work as they stand.

use crate::bad_input::assert_refused;
use crate::{bellows, case_folder, dry_run, plan_of};
use std::process::Output;

fn with(flags: &[&str]) -> Output {
    let case = case_folder("local-from-zero");
    dry_run(&case.join("cluster.yaml"), &case.join("cloud.yaml")).args(flags).output().unwrap()
}

#[test]
fn every_flag_parses_with_upstreams_default_and_none_of_those_warns() {
    let table = include_str!("upstream-flags.txt");
    let output = with(&table.lines().collect::<Vec<_>>());
    let log = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(plan_of(output), plan_of(with(&[])));
    assert_eq!(log.matches("these flags are accepted and have no effect").count(), 1);
    assert!(
        log.lines().filter(|line| line.contains("WARN")).all(|line| line.contains("capacity-buffer-pod-dry-run")),
        "{log}"
    );
}

#[test]
fn go_spellings_are_accepted() {
    for flags in [
        &["--max_nodes_total", "0x1"][..],
        &["--max-nodes-total=9", "-v4", "-v=4", "--max-nodes-total=01"],
        &[
            "--expendable-pods-priority-cutoff",
            "-10",
            "--scale-down-enabled",
            "false",
            "--max-nodes-total=1",
            "--",
            "--max-nodes-total=9",
        ],
    ] {
        assert_eq!(plan_of(with(flags))["scaleUp"][0]["delta"], 1, "{flags:?}");
    }
}

#[test]
fn a_feature_that_bellows_lacks_warns_when_switched_on() {
    let log = String::from_utf8(
        with(&[
            "--capacity-buffer-pod-dry-run-enabled",
            "--log-file=x",
            "--expander=grpc,price",
            "--enable-proactive-scaleup=false",
        ])
        .stderr,
    )
    .unwrap();
    assert_eq!(log.lines().filter(|line| line.contains("WARN") && line.contains("has no effect")).count(), 3, "{log}");
}

#[test]
fn what_is_fatal_upstream_is_fatal_here() {
    assert_refused(
        with(&["--drain-priority-config=0:60", "--max-graceful-termination-sec=1"]),
        &["--drain-priority-config"],
    );
    assert_refused(
        with(&["--allowed-scheduler-names=a", "--bypassed-scheduler-names=b"]),
        &["--bypassed-scheduler-names"],
    );
    assert_refused(with(&["--max-binpacking-time=5"]), &["--max-binpacking-time"]);
    assert_refused(with(&["--scale-down-unready-tim=1m"]), &["--scale-down-unready-time"]);
    assert_refused(with(&["--cloud-provider=aws"]), &["--live-groups"]);
}

fn printed(args: &[&str]) -> String {
    String::from_utf8(bellows().args(args).output().unwrap().stdout).unwrap()
}

#[test]
fn help_is_short_and_completions_know_every_flag() {
    assert!(printed(&["--help"]).lines().filter(|line| line.trim_start().starts_with('-')).count() < 45);
    assert!(printed(&["completions", "bash"]).contains("--max-pod-eviction-time"));
}

#[test]
fn the_references_in_the_docs_are_current() {
    assert!(printed(&["flags"]) == include_str!("../../../../docs/flags.md"), "run `bellows flags > docs/flags.md`");
    let metrics = bellows_actors::Metrics::reference();
    assert!(
        include_str!("../../../../docs/operations.md").contains(&metrics),
        "docs/operations.md should hold:\n{metrics}"
    );
}

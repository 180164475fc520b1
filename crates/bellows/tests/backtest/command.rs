//! The command line, the outputs, and files that are not whole.

use crate::script::{MINUTE, Script, pod};
use crate::{assert_minutes, has_warning};
use serde_json::{Value, json};
use std::process::{Command, Output};

fn bellows() -> Command {
    Command::new(env!("CARGO_BIN_EXE_bellows"))
}

/// An empty node that stays for half an hour.
fn idle_node(flags: &[&str]) -> Script {
    let mut script = Script::recorded_with(flags, false);
    script.add_node("a", []);
    script.wait(30 * MINUTE);
    script
}

#[track_caller]
fn assert_refused(output: Output, cause: &str) {
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(2) && error.contains(cause) && output.stdout.is_empty(), "{error}");
}

#[test]
fn flags_come_from_the_recording_then_the_command_line_then_each_comparison() {
    let mut script = idle_node(&["--scale-down-unneeded-time=20m", "--expander=price"]);
    assert_minutes(&script.backtest(&[])["simulated"]["cost"], 20.0);
    let report = script.backtest(&[
        "--scale-down-unneeded-time=15m",
        "--compare",
        "--scale_down_unneeded_time 5m",
        "--compare=--scan-interval=20s",
    ]);
    assert_minutes(&report["simulated"]["cost"], 15.0);
    assert_minutes(&report["compared"][0]["cost"], 5.0);
    assert_minutes(&report["compared"][1]["cost"], 15.0);
    assert_eq!(report["compared"][0]["flags"], json!(["--expander=price", "--scale-down-unneeded-time=5m"]));
}

#[test]
fn the_controllers_whole_command_line_is_accepted_and_nothing_in_it_is_opened() {
    let output =
        idle_node(&[]).run(&["--cloud-provider=fake", "--cloud-config=/missing", "--kubeconfig=/missing", "--dry-run"]);
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && log.contains("no effect on a backtest") && log.contains("--kubeconfig"),
        "{log}"
    );
    assert!(!log.contains("removed a node"), "{log}");
}

#[test]
fn wrong_flags_are_refused_by_name() {
    let mut script = idle_node(&[]);
    for (flags, cause) in [
        (&["--compare=--kubeconfig=x"][..], "--kubeconfig is no scaling flag"),
        (&["--compare=--consolidate false"], "false is no scaling flag"),
        (&["--compare=--expander=cheapest"], "--compare='--expander=cheapest': invalid value"),
        (&["--compare="], "it names no flag"),
        (&["--output=dot"], "table, json, yaml or html"),
        (&["another"], "takes one recording"),
    ] {
        assert_refused(script.run(flags), cause);
    }
    assert_refused(idle_node(&["--kubeconfig=/other"]).run(&[]), "it was saved with --kubeconfig");
    let record = |flags: &[&str]| bellows().args(["--cloud-provider=fake", "--record=x"]).args(flags).output().unwrap();
    assert_refused(record(&["--dry-run", "--once"]), "--record needs a run that keeps going");
    assert_refused(record(&["--record-max-size=1Ki"]), "of at least 16Ki");
}

#[test]
fn the_table_has_the_figures_the_verdict_and_the_limits() {
    let table = String::from_utf8(idle_node(&[]).run(&["--compare=--scale-down-enabled=false"]).stdout).unwrap();
    let words = table.split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in [
        "What a replay cannot know - Demand is as recorded.",
        "Recorded Bellows Bellows --scale-down-enabled=false Cost 0.50 0.1693 (-66.1%) 0.50 (+0.0%)",
        "Bellows would have saved 0.3307 of 0.50 (66.1%) in 30m, a difference of 0.6614 an hour. It makes 0 evictions against 0, and pods wait 0s in total against 0s.",
        "Bellows --scale-down-enabled=false would have cost the same, 0.50 in 30m.",
    ] {
        assert!(words.contains(expected), "{table}");
    }
}

#[test]
fn names_stay_text_in_the_terminal() {
    let mut script = Script::new();
    let mut other = pod("web-0", "ReplicaSet/web\u{1b}[2J", 1);
    other["spec"]["schedulerName"] = "volcano".into();
    script.add_node("a", [other]);
    script.wait(MINUTE);
    let table = String::from_utf8(script.run(&[]).stdout).unwrap();
    assert!(table.contains("pods that name another") && !table.contains('\u{1b}'), "{table}");
}

#[test]
fn a_replay_repeats_exactly() {
    let mut script = Script::new();
    script.group.max_size = 30;
    for number in 0..30 {
        script.wait(20);
        script.apply(pod(&format!("web-{number}"), &format!("ReplicaSet/web-{}", number % 3), 1 + number % 3));
    }
    for number in 0..20 {
        script.delete_pod(&format!("web-{number}"));
        script.wait(MINUTE);
    }
    let flags = ["--expander=random", "--consolidate", "--replays=3"];
    let first = script.backtest(&flags);
    assert_ne!(first["simulated"]["evictions"], 0);
    let [least, typical, most] =
        ["/costRange/0", "/cost", "/costRange/1"].map(|path| first["simulated"].pointer(path).unwrap().as_f64());
    assert!(first["simulated"]["replays"] == 3 && least <= typical && typical <= most && least < most, "{first}");
    assert_eq!(first, script.backtest(&flags));
}

#[test]
fn a_damaged_file_is_named_and_what_is_whole_is_used() {
    let whole = std::fs::read(idle_node(&[]).path()).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().display();
    let backtest = |bytes: &[u8]| {
        std::fs::write(&file, bytes).unwrap();
        bellows().args(["backtest", "-ojson"]).arg(file.path()).output().unwrap()
    };
    let output = backtest(&whole[..whole.len() / 2]);
    assert!(String::from_utf8_lossy(&output.stderr).contains(&format!("{path}: it is truncated")));
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(
        (600.0..1200.0).contains(&report["seconds"].as_f64().unwrap()) && has_warning(&report, "truncated"),
        "{report}"
    );

    assert_refused(backtest(&whole[..100]), &format!("{path}: it is truncated in the block at byte 0, and no part"));
    assert_refused(backtest(b""), &format!("{path}: it is empty"));
    assert_refused(backtest(b"{}"), &format!("{path}: it is not a recording"));
    assert_refused(bellows().args(["backtest", "/missing"]).output().unwrap(), "/missing: No such file");
}

#[test]
fn a_recording_is_copied_out_of_its_folder_and_read_from_standard_input() {
    let mut script = idle_node(&[]);
    let folder = tempfile::tempdir().unwrap();
    std::fs::copy(script.path(), folder.path().join("recording.gz")).unwrap();
    let mut copying =
        bellows().arg("recording").arg(folder.path()).stdout(std::process::Stdio::piped()).spawn().unwrap();
    let output = bellows()
        .args(["backtest", "-", "-ojson", "--replays=1"])
        .stdin(copying.stdout.take().unwrap())
        .output()
        .unwrap();
    assert!(copying.wait().unwrap().success());
    assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap(), script.backtest(&[]));
}

#[test]
fn copies_that_overlap_count_once() {
    let mut script = idle_node(&[]);
    let earlier = std::fs::read(script.path()).unwrap();
    script.wait(10 * MINUTE);
    let joined = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&joined, [earlier, std::fs::read(script.path()).unwrap()].concat()).unwrap();
    let output = bellows().args(["backtest", "-ojson"]).arg(joined.path()).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["seconds"], 2400.0);
    assert!(has_warning(&report, "some time twice") && !has_warning(&report, "gaps"), "{report}");
}

#[test]
fn a_long_recording_is_scanned_less_often_unless_the_flag_is_given() {
    let mut script = idle_node(&[]);
    script.wait(48 * 60 * MINUTE);
    assert!(has_warning(&script.backtest(&[]), "Bellows scans only every 30s"));
    assert!(!has_warning(&script.backtest(&["--scan-interval=25s"]), "scans only"));
}

/// Bellows ran the demo recording's workload too, on a real control plane of its own. These are that run's figures.
#[test]
fn the_demo_recording_predicts_what_bellows_really_did() {
    let demo = concat!(env!("CARGO_MANIFEST_DIR"), "/../../config/demo/recording.gz");
    let output = bellows().args(["backtest", demo, "-ojson", "--replays=4"]).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    for (name, real, tolerance) in
        [("cost", 13.51, 0.05), ("pendingPodSeconds", 29270.0, 0.15), ("evictions", 200.0, 0.15)]
    {
        let predicted = report["simulated"][name].as_f64().unwrap();
        assert!((predicted / real - 1.0).abs() < tolerance, "{name}: {predicted}");
    }
    // As the API server counted them.
    assert_eq!(report["recorded"]["evictions"], 131);
}

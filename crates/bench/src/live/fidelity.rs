//! How well a backtest predicts a real run. Bellows and the peer each get a control plane, and the same workload at
//! the same time. Bellows records its own run, and a shadow records the peer's.

use super::contestant::{Autoscaler, Contestant};
use super::half_hour::Workload;
use super::harness::Harness;
use super::{BOOT, GroupIndex};
use crate::backtest::{Totals, backtest, recording_path};
use crate::groups::{Group, ZONES};
use crate::print_heading;
use anyhow::{Context, Result};
use bellows_testbed::Process;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use tokio::time::sleep;

/// With the default ten minutes, half an hour would see few removals.
const TIMERS: [&str; 4] = [
    "--scale-down-unneeded-time=2m",
    "--scale-down-delay-after-add=1m",
    "--unremovable-node-recheck-timeout=1m",
    "--max-drain-parallelism=10",
];
const SLOW_BOOT: Duration = Duration::from_secs(40);
const CONTROLLERS: [&str; 4] = ["deployment", "job", "statefulset", "persistentvolume-binder"];

struct Run {
    /// As the benchmark's own cloud and kubelets saw it.
    real: Totals,
    recording: PathBuf,
}

pub async fn fidelity(contestants: &[Contestant], flags: &[String], minutes: usize, seed: u64) -> Result<()> {
    let binary_of =
        |autoscaler| contestants.iter().find(|other| other.autoscaler == autoscaler).map(|found| &found.binary);
    let bellows = binary_of(Autoscaler::Bellows).context("fidelity needs Bellows itself")?;
    let length = Duration::from_mins(minutes as u64);
    let workload = Workload::new(length, seed);
    let beside_peer = async {
        match binary_of(Autoscaler::Peer) {
            Some(peer) => run(bellows, Some(peer), flags, &workload, length).await.map(Some),
            None => Ok(None),
        }
    };
    let (own, peer) = tokio::try_join!(run(bellows, None, flags, &workload, length), beside_peer)?;

    print_heading("Fidelity", &["Cost", "Node hours", "Pending pod seconds", "Evictions"]);
    print_row("Bellows, real", &own.real, None);
    let result = backtest(bellows, &own.recording, &[])?.result;
    print_row("Its recording", &result.recorded, Some(&own.real));
    print_row("The replay of its recording", &result.simulated, Some(&own.real));
    if let Some(peer) = peer {
        let result = backtest(bellows, &peer.recording, &[])?.result;
        print_row("The replay of the peer's recording", &result.simulated, Some(&own.real));
        print_row("Peer, real", &peer.real, None);
        print_row("The peer's recording", &result.recorded, Some(&peer.real));
    }
    Ok(())
}

fn print_row(name: &str, totals: &Totals, real: Option<&Totals>) {
    print!("| {name} |");
    for (index, value) in totals.values().into_iter().enumerate() {
        match real {
            Some(real) => print!(" {value:.2} ({:+.1}%) |", (value / real.values()[index] - 1.0) * 100.0),
            None => print!(" {value:.2} |"),
        }
    }
    println!();
}

async fn run(
    bellows: &Path,
    peer: Option<&Path>,
    flags: &[String],
    workload: &Workload,
    length: Duration,
) -> Result<Run> {
    let mut groups = Vec::new();
    for (cores, gibibytes_per_core) in [(8, 2), (8, 4), (16, 8)] {
        groups.extend(ZONES.map(|zone| Group::new("general", cores, gibibytes_per_core, zone)));
    }
    let harness = Harness::with_controllers(groups, SLOW_BOOT, &CONTROLLERS).await?;
    // Spread counts only zones that have a node.
    for group in 0..ZONES.len() {
        harness.cloud.add_members(GroupIndex(group), 2).await?;
    }

    let recording = recording_path(if peer.is_some() { "peer.gz" } else { "bellows.gz" })?;
    let record = format!("--record={}", recording.display());
    let mut own_flags: Vec<&str> =
        TIMERS.into_iter().chain(flags.iter().map(String::as_str)).chain([record.as_str()]).collect();
    own_flags.extend(peer.map(|_| "--dry-run"));
    let _peer = peer.map(|peer| harness.start(peer, &TIMERS)).transpose()?;
    let mut recorder = harness.start_with_log(bellows, &own_flags, "recorder.log")?;

    let play = async {
        // Upstream makes its first plan one scan interval after it starts.
        sleep(BOOT).await;
        workload.play(&harness, length).await
    };
    let mut real = Totals::default();
    tokio::select! {
        played = play => played?,
        () = measure(&harness, &mut real) => {}
    }
    real.evictions = harness.granted_evictions().await?;
    stop(&harness, &mut recorder).await?;
    eprintln!("recorded {}", recording.display());
    Ok(Run { real, recording })
}

/// Adds to `totals` until it is dropped.
async fn measure(harness: &Harness, totals: &mut Totals) {
    let mut last_sample = Instant::now();
    loop {
        sleep(Duration::from_millis(100)).await;
        let seconds = std::mem::replace(&mut last_sample, Instant::now()).elapsed().as_secs_f64();
        totals.cost += harness.cloud.price() * seconds / 3600.0;
        totals.node_hours += harness.cloud.size() as f64 * seconds / 3600.0;
        totals.pending_pod_seconds += harness.kubelet.unbound() as f64 * seconds;
    }
}

/// At SIGTERM the recording gets its last block.
async fn stop(harness: &Harness, recorder: &mut Process) -> Result<()> {
    recorder.signal("TERM").with_context(|| recorder.log_tail(5))?;
    let recorder = std::cell::RefCell::new(recorder);
    harness.until("the recorder has ended", || !matches!(recorder.borrow_mut().exit_status(), Ok(None))).await
}

//! The command `backtest`: reads a recording, replays it under each set of flags, and prints the result.

use crate::failure::Failure;
use crate::flags::{BacktestArgs, Flags};
use crate::output;
use crate::progress::Progress;
use crate::providers::read_file;
use bellows_backtest::{Candidate, History, Ledger, Report, replay};
use bellows_cloud::Overlay;
use bellows_model::text::printable;
use bellows_recording::file_at;
use std::io::{self, Read};
use std::num::NonZero;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tracing::subscriber::NoSubscriber;

/// From this `--v` on, the replayed actors write their log.
const VERBOSITY_FOR_ACTORS: u8 = 5;
/// In node time. How ties fall moves the cost of a short recording by a percent or two, and evens out over a long one.
const LONGEST_NOISY_RECORDING: Duration = Duration::from_hours(500);
const REPLAYS_OF_NOISY_RECORDING: u32 = 8;

pub fn run(args: &BacktestArgs, flags: &Flags) -> Result<(), Failure> {
    if !args.ignored.is_empty() {
        tracing::info!(flags = ?args.ignored, "these flags have no effect on a backtest");
    }
    let overlay = match &flags.cloud.config {
        Some(path) => read_file(path, Overlay::parse_for_provider)?,
        None => Overlay::default(),
    };
    let path = file_at(&args.recording);
    let about_file = |cause: String| Failure::Input(format!("{}: {cause}", path.display()));
    let history = Arc::new(read_history(&path).map_err(about_file)?);
    for warning in history.warnings() {
        tracing::warn!("{}", printable(&format!("{}: {warning}", path.display())));
    }

    let recorded_args = history.source().map(|source| source.flags.as_slice()).unwrap_or_default();
    let base = flags.over_saved(recorded_args).map_err(about_file)?;
    let candidate = |name: String, flags: &Flags| Candidate {
        name,
        flags: flags.planning_args.clone(),
        settings: flags.settings(),
        overlay: overlay.clone(),
        scans_less_often: false,
    };
    let mut candidates = vec![candidate("Bellows".into(), &base)];
    for (text, added) in &args.compared {
        let flags =
            base.with_planning_args(added).map_err(|cause| Failure::Input(format!("--compare='{text}': {cause}")))?;
        candidates.push(candidate(format!("Bellows {text}"), &flags));
    }

    let mut given_args = flags.planning_args.iter().chain(args.compared.iter().flat_map(|(_, added)| added));
    if !given_args.any(|arg| arg.starts_with("--scan-interval=")) {
        for candidate in &mut candidates {
            candidate.scan_less_often_if_long(&history);
        }
    }

    let actors_log = flags.process.verbosity >= VERBOSITY_FOR_ACTORS;
    // The logs of several replays would be mixed up.
    let is_once_enough = actors_log || history.node_time() > LONGEST_NOISY_RECORDING;
    let count = args.replays.unwrap_or(if is_once_enough { 1 } else { REPLAYS_OF_NOISY_RECORDING });
    let ledgers = replay_all(&history, &candidates, count, actors_log);
    let mut replays: Vec<(Candidate, Vec<Ledger>)> = candidates.into_iter().zip(ledgers).collect();
    let first = replays.remove(0);
    output::print_backtest(&Report::new(&history, first, replays), flags.dry_run.output)
}

fn read_history(path: &Path) -> Result<History, String> {
    let mut bytes = Vec::new();
    let read = if path.as_os_str() == "-" {
        io::stdin().read_to_end(&mut bytes)
    } else {
        std::fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes))
    };
    read.map_err(|error| error.to_string())?;
    let progress = Progress::of_bytes(Some(bytes.len() as u64));
    History::read(&bytes, |offset| progress.set(offset as u64))
}

/// Returns the ledgers of each candidate's replays. One replay runs on each core at a time.
fn replay_all(history: &Arc<History>, candidates: &[Candidate], replays: u32, actors_log: bool) -> Vec<Vec<Ledger>> {
    let runs: Vec<(&Candidate, u64)> =
        candidates.iter().flat_map(|candidate| (1..=replays.into()).map(move |seed| (candidate, seed))).collect();
    let progress = Progress::of_replay(history.length() * runs.len() as u32);
    let replay_one = |&(candidate, seed): &(&Candidate, u64)| {
        // The actors would report launches and removals as if they were real.
        let _quiet = if actors_log { None } else { Some(tracing::subscriber::set_default(NoSubscriber::new())) };
        replay(history, candidate, seed, |replayed| progress.advance_replay(replayed))
    };
    let mut ledgers = Vec::new();
    for batch in runs.chunks(std::thread::available_parallelism().map_or(1, NonZero::get)) {
        std::thread::scope(|scope| {
            let threads: Vec<_> = batch.iter().map(|run| scope.spawn(|| replay_one(run))).collect();
            // A panic ends the process, so every thread returns.
            ledgers.extend(threads.into_iter().filter_map(|thread| thread.join().ok()));
        });
    }
    let mut ledgers = ledgers.into_iter();
    candidates.iter().map(|_| ledgers.by_ref().take(replays as usize).collect()).collect()
}

//! Runs a range of seeds on every core.

use crate::{Run, simulate};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

/// Calls `report` with each seed and its run as soon as that ends, in no set order.
/// A panic in the simulation is reported as that seed's violation, so that it does not end a long sweep.
pub fn simulate_seeds(seeds: Range<u64>, report: impl Fn(u64, Run) + Sync) {
    let next_seed = AtomicU64::new(seeds.start);
    let work = || {
        loop {
            let seed = next_seed.fetch_add(1, Ordering::Relaxed);
            if seed >= seeds.end {
                return;
            }
            let run = std::panic::catch_unwind(|| simulate(seed, None))
                .unwrap_or_else(|_| Run { violation: Some("the simulation panicked".into()), journal: Vec::new() });
            report(seed, run);
        }
    };
    let threads = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(work);
        }
    });
}

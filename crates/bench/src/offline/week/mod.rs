//! The backtest of a generated week.

mod cluster;
mod demand;

use crate::backtest::{backtest, recording_path};
use crate::print_heading;
use anyhow::Result;
use bellows_recording::{Source, Writer};
use cluster::Cluster;
use demand::{Demand, WEEK_SECONDS};
use std::path::Path;
use std::time::Duration;

/// The pod starts of a week, for each node.
const STARTS_PER_NODE: usize = 200;
const SIZE_LIMIT: u64 = 256 << 20;

pub fn week(binary: &Path, nodes: usize, flags: &[String], seed: u64) -> Result<()> {
    let path = recording_path("week.gz")?;
    let demand = Demand::new(nodes, nodes * STARTS_PER_NODE, seed);
    let source = Source {
        written_by: "bellows-bench".into(),
        flags: Vec::new(),
        scan_interval: Duration::from_secs(10),
        acts: false,
    };
    let mut writer = Writer::new(&path, source, SIZE_LIMIT)?;
    let mut cluster = Cluster::new(&demand);
    let mut changes = demand.changes.iter().peekable();
    for second in 0..=WEEK_SECONDS {
        while let Some((_, change)) = changes.next_if(|(at, _)| *at <= second) {
            cluster.apply(*change);
        }
        writer.record(&cluster.step(second))?;
    }
    writer.pause()?;

    let run = backtest(binary, &path, flags)?;
    let hours = f64::from(WEEK_SECONDS) / 3600.0;
    let columns =
        ["Pod starts", "Mean nodes, recorded", "Mean nodes, replayed", "Evictions", "File, MiB", "Seconds", "Peak MiB"];
    print_heading("Week", &columns);
    println!(
        "| {} | {} | {:.0} | {:.0} | {} | {:.1} | {:.1} | {:.0} |",
        flags.join(" "),
        demand.starts(),
        run.result.recorded.node_hours / hours,
        run.result.simulated.node_hours / hours,
        run.result.simulated.evictions,
        std::fs::metadata(&path)?.len() as f64 / f64::from(1 << 20),
        run.seconds,
        run.peak_mebibytes,
    );
    Ok(())
}

//! One timed backtest.

use crate::usage::{Measured, measure};
use anyhow::Result;
use serde::Deserialize;
use std::path::Path;
use std::process::Command;

#[derive(Deserialize)]
pub struct Backtest {
    pub recorded: Totals,
    pub simulated: Totals,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Totals {
    pub cost: f64,
    pub node_hours: f64,
    pub pending_pod_seconds: f64,
    pub evictions: f64,
}

impl Totals {
    pub fn values(&self) -> [f64; 4] {
        [self.cost, self.node_hours, self.pending_pod_seconds, self.evictions]
    }
}

pub fn backtest(binary: &Path, recording: &Path, flags: &[String]) -> Result<Measured<Backtest>> {
    measure(Command::new(binary).args(["backtest", "--output=json"]).arg(recording).args(flags))
}

/// Where the benchmarks leave their recordings, so that they can be replayed under other flags.
pub fn recording_path(name: &str) -> Result<std::path::PathBuf> {
    let folder = std::path::absolute(bellows_testbed::target_dir()?.join("recordings"))?;
    std::fs::create_dir_all(&folder)?;
    let path = folder.join(name);
    // A recording that exists would be continued.
    std::fs::write(&path, "")?;
    Ok(path)
}

//! What a process has used, as Linux reports it.

use anyhow::{Result, ensure};
use bellows_testbed::Process;
use serde::de::DeserializeOwned;
use std::fs::read_to_string;
use std::process::Command;
use std::time::{Duration, Instant};

pub struct Measured<T> {
    pub seconds: f64,
    pub peak_mebibytes: f64,
    pub result: T,
}

/// Runs a command that prints JSON.
pub fn measure<T: DeserializeOwned>(command: &mut Command) -> Result<Measured<T>> {
    let scratch = tempfile::tempdir()?;
    let started = Instant::now();
    let mut process = Process::spawn(command, &scratch.path().join("bellows.log"))?;
    let mut peak_mebibytes = 0.0;
    let status = loop {
        peak_mebibytes = mebibytes(process.id(), "VmHWM").unwrap_or(peak_mebibytes);
        match process.exit_status()? {
            Some(status) => break status,
            None => std::thread::sleep(Duration::from_millis(3)),
        }
    };
    let seconds = started.elapsed().as_secs_f64();
    ensure!(status.success(), "Bellows failed: {}", process.log_tail(5));
    Ok(Measured { seconds, peak_mebibytes, result: serde_json::from_str(&process.output())? })
}

/// `field` is `VmRSS` for the resident memory now, or `VmHWM` for the peak.
pub fn mebibytes(process: u32, field: &str) -> Option<f64> {
    let status = read_to_string(format!("/proc/{process}/status")).ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix(field))?.split_whitespace().nth(1)?;
    Some(kibibytes.parse::<f64>().ok()? / 1024.0)
}

pub fn cpu_seconds(process: u32) -> Option<f64> {
    const TICKS_PER_SECOND: f64 = 100.0;
    let stat = read_to_string(format!("/proc/{process}/stat")).ok()?;
    let user_and_system = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    user_and_system.map(|ticks| Some(ticks.parse::<f64>().ok()? / TICKS_PER_SECOND)).sum()
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples.get(samples.len() / 2).copied().unwrap_or(f64::NAN)
}

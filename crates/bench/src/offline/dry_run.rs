//! One timed dry run.

use crate::groups::Group;
use crate::usage::mebibytes;
use anyhow::{Result, ensure};
use bellows_testbed::Process;
use serde::Deserialize;
use serde::de::IgnoredAny;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

pub struct Run {
    pub seconds: f64,
    pub peak_mebibytes: f64,
    pub plan: Plan,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    scale_up: Vec<ScaleUp>,
    scale_down: Vec<IgnoredAny>,
    kept: Vec<IgnoredAny>,
    pub unschedulable: Vec<IgnoredAny>,
    pub stats: Stats,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ScaleUp {
    node_group: String,
    delta: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stats {
    pub plan_ms: f64,
}

impl Plan {
    pub fn nodes(&self) -> usize {
        self.scale_down.len() + self.kept.len()
    }

    pub fn price(&self, groups: &[Group]) -> f64 {
        let price = |name: &str| groups.iter().find(|group| group.name == name).map_or(f64::NAN, |group| group.price);
        self.scale_up.iter().map(|scale_up| price(&scale_up.node_group) * f64::from(scale_up.delta)).sum()
    }
}

pub fn dry_run(binary: &Path, input: &Path) -> Result<Run> {
    let mut command = Command::new(binary);
    command.args(["--dry-run", "--cloud-provider=fake", "--expander=price", "--output=json"]);
    command.arg("--snapshot").arg(input.join("cluster.json")).arg("--cloud-config").arg(input.join("cloud.yaml"));
    let scratch = tempfile::tempdir()?;
    let started = Instant::now();
    let mut process = Process::spawn(&mut command, &scratch.path().join("bellows.log"))?;
    let mut peak_mebibytes = 0.0;
    let status = loop {
        peak_mebibytes = mebibytes(process.id(), "VmHWM").unwrap_or(peak_mebibytes);
        match process.exit_status()? {
            Some(status) => break status,
            None => std::thread::sleep(Duration::from_millis(3)),
        }
    };
    let seconds = started.elapsed().as_secs_f64();
    ensure!(status.success(), "the dry run failed: {}", process.log_tail(5));
    Ok(Run { seconds, peak_mebibytes, plan: serde_json::from_str(&process.output())? })
}

//! One timed dry run.

use crate::groups::Group;
use crate::usage::{Measured, measure};
use anyhow::{Result, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;
use std::path::{Path, PathBuf};
use std::process::Command;

pub type Run = Measured<Plan>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    scale_up: Vec<ScaleUp>,
    scale_down: Vec<ScaleDown>,
    #[serde(default)]
    pub replace: Vec<Replace>,
    kept: Vec<IgnoredAny>,
    pub unschedulable: Vec<IgnoredAny>,
    #[serde(default)]
    pub prices: Prices,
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
struct ScaleDown {
    node_group: String,
    moves: Vec<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Replace {
    add: Vec<IgnoredAny>,
    remove: Vec<IgnoredAny>,
    moves: Vec<IgnoredAny>,
    saves_per_hour: f64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Prices {
    pub lower_bound_per_hour: f64,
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

    pub fn nodes_added(&self) -> usize {
        let replacements = self.replace.iter().map(|step| step.add.len());
        self.scale_up.iter().map(|scale_up| scale_up.delta as usize).chain(replacements).sum()
    }

    pub fn nodes_removed(&self) -> usize {
        self.scale_down.len() + self.replace.iter().map(|step| step.remove.len()).sum::<usize>()
    }

    pub fn price(&self, groups: &[Group]) -> f64 {
        self.scale_up.iter().map(|scale_up| price_of(groups, &scale_up.node_group) * f64::from(scale_up.delta)).sum()
    }

    pub fn saving(&self, groups: &[Group]) -> f64 {
        let removals = self.scale_down.iter().map(|removal| price_of(groups, &removal.node_group));
        removals.chain(self.replace.iter().map(|step| step.saves_per_hour)).sum()
    }

    pub fn moves(&self) -> usize {
        let removals = self.scale_down.iter().map(|removal| removal.moves.len());
        removals.chain(self.replace.iter().map(|step| step.moves.len())).sum()
    }
}

fn price_of(groups: &[Group], name: &str) -> f64 {
    groups.iter().find(|group| group.name == name).map_or(f64::NAN, |group| group.price)
}

pub fn dry_run(binary: &Path, input: &Path, flags: &[&str]) -> Result<Run> {
    let mut command = Command::new(binary);
    command.args(["--dry-run", "--cloud-provider=fake", "--expander=price", "--output=json"]).args(flags);
    measure(add_input(&mut command, input))
}

/// Saves the input as a snapshot of a running cluster, whose plan places evicted pods by the scheduler's scores.
pub fn save_as_running(binary: &Path, input: &Path) -> Result<PathBuf> {
    let mut command = Command::new(binary);
    let output = add_input(command.args(["snapshot", "--cloud-provider=fake"]), input).output()?;
    ensure!(output.status.success(), "the snapshot failed: {}", String::from_utf8_lossy(&output.stderr));
    let saved = String::from_utf8(output.stdout)?;
    ensure!(saved.contains(r#""live":false"#), "the snapshot does not say whether it is of a running cluster");
    let path = input.join("running.json");
    std::fs::write(&path, saved.replacen(r#""live":false"#, r#""live":true"#, 1))?;
    Ok(path)
}

pub fn replay(binary: &Path, snapshot: &Path, flags: &[&str]) -> Result<Run> {
    measure(Command::new(binary).args(["--dry-run", "--output=json", "--snapshot"]).arg(snapshot).args(flags))
}

fn add_input<'a>(command: &'a mut Command, input: &Path) -> &'a mut Command {
    command.arg("--snapshot").arg(input.join("cluster.json")).arg("--cloud-config").arg(input.join("cloud.yaml"))
}

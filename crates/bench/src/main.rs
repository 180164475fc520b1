//! `cargo xtask bench`. It treats Bellows and any peer as black boxes, and prints Markdown tables.

mod apps;
mod backtest;
mod groups;
mod live;
mod offline;
mod usage;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use live::{Autoscaler, Contestant};
use std::path::PathBuf;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Benchmark {
    /// A dry run of a large cluster, beside a bare JSON pass
    Large,
    /// The price of a plan, over a proven lower bound
    Packing,
    /// The time and memory of the search for cheaper nodes, in a fragmented cluster
    Search,
    /// Awkward inputs, each at two sizes
    Hard,
    /// A dry run of nodes with devices, and pending resource claims
    Devices,
    /// Memory through pod churn and relists
    Churn,
    /// The backtest of a generated week
    Week,
    /// Live: from a pending pod to the request
    React,
    /// Live: many pods at once, and what their nodes cost
    Burst,
    /// Live: scaling half-empty nodes down
    Shrink,
    /// Live: replacing a poor mix of nodes, and the evictions that it takes
    Consolidate,
    /// Live: a large cluster with nothing to do
    Steady,
    /// Live: half an hour, recorded, beside its backtest. It runs only when named
    Fidelity,
}

#[derive(Parser)]
#[command(name = "cargo xtask bench")]
struct Args {
    /// [default: the offline ones, with --peer the live ones, or with only --karpenter consolidate]
    benchmarks: Vec<Benchmark>,
    /// Another autoscaler that takes upstream's flags and speaks externalgrpc
    #[arg(long, value_name = "FILE")]
    peer: Option<PathBuf>,
    /// For consolidate: Karpenter, built with its kwok provider. It runs once with each of two policies
    #[arg(long, value_name = "FILE", requires = "karpenter_crds")]
    karpenter: Option<PathBuf>,
    /// The CRDs of that Karpenter and its provider: kwok/charts/crds in its source
    #[arg(long, value_name = "FOLDER", requires = "karpenter")]
    karpenter_crds: Option<PathBuf>,
    /// Run only these autoscalers in the live benchmarks
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    only: Vec<Autoscaler>,
    /// [default: the release build]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Nodes for large, search, devices, churn, week, shrink and steady; minutes for fidelity; pods for the others
    #[arg(long)]
    size: Option<usize>,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// For large: a folder with cluster.json and cloud.yaml, in place of the generated ones
    #[arg(long, value_name = "FOLDER")]
    input: Option<PathBuf>,
    /// For consolidate, fidelity and week: more flags for Bellows
    #[arg(long = "flag", value_name = "FLAG", allow_hyphen_values = true)]
    flags: Vec<String>,
}

#[tokio::main]
async fn main() -> Result<()> {
    use Benchmark::*;
    let Args { mut benchmarks, peer, karpenter, karpenter_crds, only, binary, size, seed, input, flags } =
        Args::parse();
    if benchmarks.is_empty() {
        benchmarks = match (&peer, &karpenter) {
            (Some(_), _) => vec![React, Burst, Shrink, Consolidate, Steady],
            (None, Some(_)) => vec![Consolidate],
            (None, None) => vec![Large, Packing, Search, Hard, Devices, Churn, Week],
        };
    }
    let bellows = match binary {
        Some(binary) => binary,
        None => bellows_testbed::target_dir()?.join("release/bellows"),
    };
    let contestants = contestants(bellows.clone(), peer, karpenter, &only)?;
    let without_karpenter: Vec<Contestant> =
        contestants.iter().filter(|contestant| contestant.autoscaler.karpenter_policy().is_none()).cloned().collect();
    for benchmark in benchmarks {
        match benchmark {
            Large => offline::large(&bellows, size.unwrap_or(5000), seed, input.as_deref())?,
            Packing => offline::packing(&bellows, size.unwrap_or(3000), seed)?,
            Search => offline::search(&bellows, size.unwrap_or(5000), seed)?,
            Hard => offline::hard(&bellows, size.unwrap_or(10_000), seed)?,
            Devices => offline::devices(&bellows, size.unwrap_or(1000), seed)?,
            Churn => offline::churn(&bellows, size.unwrap_or(5000)).await?,
            Week => offline::week(&bellows, size.unwrap_or(500), &flags, seed)?,
            Fidelity => live::fidelity(&contestants, &flags, size.unwrap_or(30), seed).await?,
            React => live::react(&without_karpenter, size.unwrap_or(9), seed).await?,
            Burst => live::burst(&without_karpenter, size.unwrap_or(3000), seed).await?,
            Shrink => live::scale_down(&without_karpenter, size.unwrap_or(30), seed).await?,
            Consolidate => {
                live::consolidate(&contestants, karpenter_crds.as_deref(), &flags, size.unwrap_or(600), seed).await?
            }
            Steady => live::steady(&without_karpenter, size.unwrap_or(5000)).await?,
        }
    }
    Ok(())
}

fn contestants(
    bellows: PathBuf,
    peer: Option<PathBuf>,
    karpenter: Option<PathBuf>,
    only: &[Autoscaler],
) -> Result<Vec<Contestant>> {
    let binaries = [
        (Autoscaler::Bellows, Some(bellows), "--binary"),
        (Autoscaler::Peer, peer, "--peer"),
        (Autoscaler::Karpenter, karpenter.clone(), "--karpenter"),
        (Autoscaler::KarpenterBalanced, karpenter, "--karpenter"),
    ];
    let mut contestants = Vec::new();
    for (autoscaler, binary, flag) in binaries {
        ensure!(binary.is_some() || !only.contains(&autoscaler), "--only names an autoscaler that needs {flag}");
        if only.is_empty() || only.contains(&autoscaler) {
            contestants.extend(binary.map(|binary| Contestant { autoscaler, binary }));
        }
    }
    Ok(contestants)
}

fn print_heading(title: &str, columns: &[&str]) {
    println!("\n| {title} | {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len() + 1));
}

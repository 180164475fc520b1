//! `cargo xtask bench`. It treats Bellows and any peer as black boxes, and prints Markdown tables.

mod apps;
mod groups;
mod live;
mod offline;
mod usage;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use std::path::PathBuf;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Benchmark {
    /// A dry run of a large cluster, beside a bare JSON pass
    Large,
    /// The price of a plan, over a proven lower bound
    Packing,
    /// Awkward inputs, each at two sizes
    Hard,
    /// Memory through pod churn and relists
    Churn,
    /// Live: from a pending pod to the request
    React,
    /// Live: many pods at once, and what their nodes cost
    Burst,
    /// Live: scaling half-empty nodes down
    Shrink,
    /// Live: a large cluster with nothing to do
    Steady,
}

#[derive(Parser)]
#[command(name = "cargo xtask bench")]
struct Args {
    /// [default: the offline ones, or with --peer the live ones]
    benchmarks: Vec<Benchmark>,
    /// Another autoscaler that takes upstream's flags and speaks externalgrpc
    #[arg(long, value_name = "FILE")]
    peer: Option<PathBuf>,
    /// [default: the release build]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Nodes for large, churn, shrink and steady; pods for the others
    #[arg(long)]
    size: Option<usize>,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// For large: a folder with cluster.json and cloud.yaml, in place of the generated ones
    #[arg(long, value_name = "FOLDER")]
    input: Option<PathBuf>,
}

#[tokio::main]
async fn main() -> Result<()> {
    use Benchmark::*;
    let Args { mut benchmarks, peer, binary, size, seed, input } = Args::parse();
    if benchmarks.is_empty() {
        benchmarks = if peer.is_some() { [React, Burst, Shrink, Steady] } else { [Large, Packing, Hard, Churn] }.into();
    }
    let bellows = match binary {
        Some(binary) => binary,
        None => bellows_testbed::target_dir()?.join("release/bellows"),
    };
    let autoscalers: Vec<PathBuf> = std::iter::once(bellows.clone()).chain(peer).collect();
    for benchmark in benchmarks {
        match benchmark {
            Large => offline::large(&bellows, size.unwrap_or(5000), seed, input.as_deref())?,
            Packing => offline::packing(&bellows, size.unwrap_or(3000), seed)?,
            Hard => offline::hard(&bellows, size.unwrap_or(10_000), seed)?,
            Churn => offline::churn(&bellows, size.unwrap_or(5000)).await?,
            React => live::react(&autoscalers, size.unwrap_or(9), seed).await?,
            Burst => live::burst(&autoscalers, size.unwrap_or(3000), seed).await?,
            Shrink => live::scale_down(&autoscalers, size.unwrap_or(30), seed).await?,
            Steady => live::steady(&autoscalers, size.unwrap_or(5000)).await?,
        }
    }
    Ok(())
}

fn print_heading(title: &str, columns: &[&str]) {
    println!("\n| {title} | {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len() + 1));
}

//! Benchmarks that need no control plane.

mod bare;
mod bound;
mod churn;
mod clusters;
mod devices;
mod dry_run;
mod fragmented;
mod week;

pub use churn::churn;
pub use devices::devices;
pub use week::week;

use crate::apps::{App, Constraint, Demand, uneven};
use crate::groups::{Group, ZONES};
use crate::print_heading;
use crate::usage::median;
use anyhow::{Result, ensure};
use clusters::Input;
use dry_run::{dry_run, replay, save_as_running};
use fastrand::Rng;
use fragmented::Fragmented;
use std::path::Path;

/// Odd, so that the median is one of the runs.
const REPEATS: usize = 5;

pub fn large(binary: &Path, nodes: usize, seed: u64, given: Option<&Path>) -> Result<()> {
    let generated = match given {
        Some(_) => Vec::new(),
        None => vec![clusters::busy(nodes / 10, seed)?, clusters::busy(nodes, seed)?],
    };
    print_heading("Nodes", &["Bare JSON pass", "Whole dry run", "Planning", "Peak memory"]);
    for folder in generated.iter().map(Input::folder).chain(given) {
        // In turns, so that a busy moment slows both.
        let mut bare = Vec::new();
        let mut runs = Vec::new();
        for _ in 0..REPEATS {
            bare.push(bare::seconds(&folder.join("cluster.json"))?);
            runs.push(dry_run(binary, folder, &[])?);
        }
        let bare = median(bare);
        let median_of = |figure: fn(&dry_run::Run) -> f64| median(runs.iter().map(figure).collect());
        let whole = median_of(|run| run.seconds);
        let planning = median_of(|run| run.result.stats.plan_ms);
        println!(
            "| {} | {bare:.2} s | {whole:.2} s ({:.2}×) | {planning:.0} ms ({:.2}×) | {:.0} MiB |",
            runs[0].result.nodes(),
            whole / bare,
            planning / 1000.0 / bare,
            median_of(|run| run.peak_mebibytes)
        );
    }
    Ok(())
}

pub fn packing(binary: &Path, pods: usize, first_seed: u64) -> Result<()> {
    print_heading("Seed", &["Price", "Lower bound", "Above it", "Planning"]);
    let groups = Group::catalog("any", &[4, 8, 16], &ZONES[..1]);
    for seed in first_seed..first_seed + 6 {
        let mut rng = Rng::with_seed(seed);
        let app = |number| {
            App::random(format!("app-{number}"), &[250, 500, 750, 1000, 1500, 2000, 3000, 4000, 6000], &mut rng)
        };
        let apps: Vec<App> = (0..30).map(app).collect();
        let demand: Vec<Demand> =
            apps.into_iter().zip(uneven(pods, 30, &mut rng)).map(|(app, replicas)| Demand { app, replicas }).collect();
        let plan = dry_run(binary, clusters::pending(&groups, &demand)?.folder(), &[])?.result;
        ensure!(plan.unschedulable.is_empty(), "seed {seed}: {} pods got no node", plan.unschedulable.len());
        let price = plan.price(&groups);
        let bound = bound::lowest_price(&groups, &demand)?;
        let above = (price / bound - 1.0) * 100.0;
        println!("| {seed} | ${price:.2} | ${bound:.2} | {above:.2}% | {:.0} ms |", plan.stats.plan_ms);
    }
    Ok(())
}

pub fn search(binary: &Path, nodes: usize, seed: u64) -> Result<()> {
    print_heading(
        "Nodes",
        &[
            "Placement",
            "Pods",
            "Price before",
            "Price after",
            "Lower bound",
            "Moves",
            "Steps",
            "Planning",
            "Peak memory",
        ],
    );
    for nodes in [nodes.div_ceil(25), nodes] {
        let cluster = Fragmented::new(nodes, seed);
        let input = cluster.write()?;
        // Saved with the flag, it would hold the search's answer already.
        let running = save_as_running(binary, input.folder())?;
        let packed = (0..REPEATS).map(|_| dry_run(binary, input.folder(), &["--consolidate"]));
        let packed = packed.collect::<Result<Vec<_>>>()?;
        let scored = (0..REPEATS).map(|_| replay(binary, &running, &["--consolidate"])).collect::<Result<Vec<_>>>()?;
        for (placement, runs) in [("Packed", packed), ("By score", scored)] {
            let plan = &runs[0].result;
            println!(
                "| {nodes} | {placement} | {} | ${:.2} | ${:.2} | ${:.2} | {} | {} | {:.0} ms | {:.0} MiB |",
                cluster.pods(),
                cluster.price(),
                cluster.price() - plan.saving(&cluster.groups),
                plan.prices.lower_bound_per_hour,
                plan.moves(),
                plan.replace.len(),
                median(runs.iter().map(|run| run.result.stats.plan_ms).collect()),
                median(runs.iter().map(|run| run.peak_mebibytes).collect())
            );
        }
    }
    Ok(())
}

pub fn hard(binary: &Path, pods: usize, seed: u64) -> Result<()> {
    fn unique(number: usize, rng: &mut Rng) -> App {
        let millicores = rng.u32(100..4000);
        App::plain(format!("app-{number}"), millicores, rng.u32(millicores..millicores * 8))
    }
    type Maker = fn(usize, &mut Rng) -> App;
    struct Case<'a> {
        title: &'a str,
        groups: &'a [Group],
        make: Maker,
        replicas: usize,
    }
    let apart: Maker = |number, rng| App { constraint: Constraint::OnePerNode, ..unique(number, rng) };
    let unschedulable: Maker = |number, rng| App { pool: Some("none"), ..unique(number, rng) };
    let usual = Group::catalog("any", &[8, 16, 32], &ZONES);
    let sizes: Vec<u32> = (4..60).collect();
    let many = &Group::catalog("any", &sizes, &ZONES)[..500];
    let cases = [
        Case { title: "Every pod a different shape", groups: &usual, make: unique, replicas: 1 },
        Case { title: "Hostname anti-affinity, 10 pods to an app", groups: &usual, make: apart, replicas: 10 },
        Case { title: "Hostname anti-affinity, all one app", groups: &usual, make: apart, replicas: usize::MAX },
        Case { title: "500 groups", groups: many, make: unique, replicas: 100 },
        Case { title: "Pods that can never run, 100 to an app", groups: &usual, make: unschedulable, replicas: 100 },
        Case { title: "Pods that can never run, all different", groups: &usual, make: unschedulable, replicas: 1 },
    ];
    print_heading("Planning time", &[&format!("{} pods", pods / 10), &format!("{pods} pods")]);
    for Case { title, groups, make, replicas } in cases {
        let milliseconds = |pods: usize| {
            let mut rng = Rng::with_seed(seed);
            let replicas = replicas.min(pods).max(1);
            let demand: Vec<_> =
                (0..pods / replicas).map(|number| Demand { app: make(number, &mut rng), replicas }).collect();
            let input = clusters::pending(groups, &demand)?;
            let runs = (0..3).map(|_| Ok(dry_run(binary, input.folder(), &[])?.result.stats.plan_ms));
            runs.collect::<Result<_>>().map(median)
        };
        println!("| {title} | {:.0} ms | {:.0} ms |", milliseconds(pods / 10)?, milliseconds(pods)?);
    }
    Ok(())
}

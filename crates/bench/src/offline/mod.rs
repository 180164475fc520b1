//! Benchmarks that need no control plane.

mod bare;
mod bound;
mod churn;
mod clusters;
mod dry_run;

pub use churn::churn;

use crate::apps::{App, Habit, uneven};
use crate::machines::{Group, ZONES};
use crate::print_heading;
use crate::usage::median;
use anyhow::{Result, ensure};
use clusters::Input;
use dry_run::dry_run;
use fastrand::Rng;
use std::path::Path;

const REPEATS: usize = 5;

pub fn large(binary: &Path, nodes: usize, seed: u64, given: Option<&Path>) -> Result<()> {
    let generated = if given.is_some() { vec![] } else { vec![nodes / 10, nodes] };
    let generated: Vec<Input> =
        generated.into_iter().map(|nodes| clusters::busy(nodes, seed)).collect::<Result<_>>()?;
    print_heading("Nodes", &["Bare JSON pass", "Whole dry run", "Planning", "Peak memory"]);
    for folder in generated.iter().map(Input::folder).chain(given) {
        // In turns, so that a busy moment slows both.
        let pair = |_| Ok((bare::seconds(&folder.join("cluster.json"))?, dry_run(binary, folder)?));
        let (bare, runs): (Vec<f64>, Vec<_>) = (0..REPEATS).map(pair).collect::<Result<_>>()?;
        let bare = median(bare);
        let of = |figure: fn(&dry_run::Run) -> f64| median(runs.iter().map(figure).collect());
        let (whole, planning) = (of(|it| it.seconds), of(|it| it.plan.stats.plan_ms));
        println!(
            "| {} | {bare:.2} s | {whole:.2} s ({:.2}×) | {planning:.0} ms ({:.2}×) | {:.0} MiB |",
            runs[0].plan.nodes(),
            whole / bare,
            planning / 1000.0 / bare,
            of(|it| it.peak_mebibytes)
        );
    }
    Ok(())
}

pub fn packing(binary: &Path, pods: usize, first_seed: u64) -> Result<()> {
    print_heading("Seed", &["Price", "Lower bound", "Above it", "Planning"]);
    let groups = Group::catalog("any", &[4, 8, 16], &ZONES[..1]);
    for seed in first_seed..first_seed + 6 {
        let mut rng = Rng::with_seed(seed);
        let app = |it| App::random(format!("app-{it}"), &[250, 500, 750, 1000, 1500, 2000, 3000, 4000, 6000], &mut rng);
        let apps: Vec<App> = (0..30).map(app).collect();
        let demand: Vec<(App, usize)> = apps.into_iter().zip(uneven(pods, 30, &mut rng)).collect();
        let plan = dry_run(binary, clusters::pending(&groups, &demand)?.folder())?.plan;
        ensure!(plan.unschedulable.is_empty(), "seed {seed}: {} pods got no node", plan.unschedulable.len());
        let (price, bound) = (plan.price(&groups), bound::lowest_price(&groups, &demand)?);
        let above = (price / bound - 1.0) * 100.0;
        println!("| {seed} | ${price:.2} | ${bound:.2} | {above:.2}% | {:.0} ms |", plan.stats.plan_ms);
    }
    Ok(())
}

pub fn hard(binary: &Path, pods: usize, seed: u64) -> Result<()> {
    fn unique(number: usize, rng: &mut Rng) -> App {
        let millicores = rng.u32(100..4000);
        App::plain(format!("app-{number}"), millicores, rng.u32(millicores..millicores * 8))
    }
    type Maker = fn(usize, &mut Rng) -> App;
    let apart: Maker = |number, rng| App { habit: Habit::OnePerNode, ..unique(number, rng) };
    let homeless: Maker = |number, rng| App { pool: Some("none"), ..unique(number, rng) };
    let usual = Group::catalog("any", &[8, 16, 32], &ZONES);
    let sizes: Vec<u32> = (4..60).collect();
    let many = &Group::catalog("any", &sizes, &ZONES)[..500];
    let situations: [(&str, &[Group], Maker, usize); 6] = [
        ("Every pod a different shape", &usual, unique, 1),
        ("Hostname anti-affinity, 10 pods to an app", &usual, apart, 10),
        ("Hostname anti-affinity, all one app", &usual, apart, usize::MAX),
        ("500 groups", many, unique, 100),
        ("Pods that can never run, 100 to an app", &usual, homeless, 100),
        ("Pods that can never run, all different", &usual, homeless, 1),
    ];
    print_heading("Planning time", &[&format!("{} pods", pods / 10), &format!("{pods} pods")]);
    for (title, groups, make, replicas) in situations {
        let milliseconds = |pods: usize| {
            let (mut rng, replicas) = (Rng::with_seed(seed), replicas.min(pods).max(1));
            let demand: Vec<_> = (0..pods / replicas).map(|it| (make(it, &mut rng), replicas)).collect();
            let input = clusters::pending(groups, &demand)?;
            let runs = (0..3).map(|_| Ok(dry_run(binary, input.folder())?.plan.stats.plan_ms));
            runs.collect::<Result<_>>().map(median)
        };
        println!("| {title} | {:.0} ms | {:.0} ms |", milliseconds(pods / 10)?, milliseconds(pods)?);
    }
    Ok(())
}

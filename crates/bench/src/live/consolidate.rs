//! Pods that the scheduler has spread over too many nodes, of types that do not suit them.

use super::cloud::GroupIndex;
use super::contestant::{Autoscaler, Contestant, Figure, compare};
use super::harness::Harness;
use super::karpenter::Karpenter;
use super::recorder::Recorder;
use super::{BOOT, SHORT_TIMERS};
use crate::apps::{App, Constraint, Demand};
use crate::groups::{Group, ZONES};
use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use microlp::{ComparisonOp, OptimizationDirection, Problem};
use std::path::Path;
use std::time::Duration;

/// An autoscaler may never rest: it deletes a node, the scheduler places the pods otherwise than it expected, and it
/// launches a node for the pod that is left over.
const TIME_LIMIT: Duration = Duration::from_mins(20);
const APPS: usize = 30;
/// The share of the starting nodes' CPU that the pods request, before the numbers of nodes are rounded up.
const CPU_LOAD: f64 = 0.55;
/// Cores, GiB for each core and dollars an hour of EC2's c6i.xlarge, m6i.2xlarge, r6i.4xlarge and c6i.8xlarge.
const INSTANCE_TYPES: [(u32, u32, f64); 4] = [(4, 2, 0.17), (8, 4, 0.384), (16, 8, 1.008), (32, 2, 1.36)];

struct Scenario {
    groups: Vec<Group>,
    /// The group of each node that exists at the start.
    nodes: Vec<GroupIndex>,
    demands: Vec<Demand>,
}

pub async fn consolidate(
    contestants: &[Contestant],
    karpenter_crds: Option<&Path>,
    bellows_flags: &[String],
    pods: usize,
    seed: u64,
) -> Result<()> {
    ensure!(pods > 0, "consolidate needs at least one pod");
    let scenario = Scenario::new(pods, seed);
    let floor = scenario.price_floor()?;
    compare("Consolidate", contestants, async |contestant| {
        let harness = Harness::with_scheduler(scenario.groups.clone(), BOOT).await?;
        let recorder = match contestant.autoscaler.karpenter_policy() {
            None => run_with_node_groups(&scenario, &harness, contestant, bellows_flags).await?,
            Some(policy) => {
                let crds = karpenter_crds.context("Karpenter needs --karpenter-crds")?;
                let karpenter = Karpenter::start(&harness, &contestant.binary, crds, policy).await?;
                run_karpenter(&scenario, &harness, karpenter).await?
            }
        };
        let price = harness.cloud.price();
        let evictions = harness.kubelet.stopped() as f64;
        Ok(vec![
            Figure { name: "Price before, dollars an hour", value: recorder.first_price },
            Figure { name: "Peak price", value: recorder.peak_price },
            Figure { name: "Price after", value: price },
            Figure { name: "Above the CPU and memory floor, percent", value: (price / floor - 1.0) * 100.0 },
            Figure { name: "Evictions", value: evictions },
            Figure { name: "Fewest evictions for that price", value: recorder.fewest_evictions_for(price) },
            Figure { name: "Evictions for each pod", value: evictions / pods as f64 },
            Figure { name: "Seconds down for each eviction", value: recorder.pod_seconds_down / evictions.max(1.0) },
            Figure { name: "Nodes bought", value: recorder.bought() as f64 },
            Figure { name: "Nodes bought and deleted again", value: recorder.bought_in_vain() as f64 },
            Figure { name: "Until the last launch or deletion, seconds", value: recorder.last_change.as_secs_f64() },
            Figure { name: "Stopped at the time limit, 1 if so", value: u8::from(recorder.reached_limit).into() },
        ])
    })
    .await
}

async fn run_with_node_groups(
    scenario: &Scenario,
    harness: &Harness,
    contestant: &Contestant,
    bellows_flags: &[String],
) -> Result<Recorder> {
    for &group in &scenario.nodes {
        harness.cloud.add_members(group, 1).await?;
    }
    let mut recorder = scenario.run_pods(harness).await?;
    let mut flags = SHORT_TIMERS.to_vec();
    if contestant.autoscaler == Autoscaler::Bellows {
        flags.push("--consolidate");
        flags.extend(bellows_flags.iter().map(String::as_str));
    }
    let mut process = harness.start(&contestant.binary, &flags)?;
    recorder.until_quiet(TIME_LIMIT, harness, &mut process).await?;
    Ok(recorder)
}

async fn run_karpenter(scenario: &Scenario, harness: &Harness, mut karpenter: Karpenter) -> Result<Recorder> {
    karpenter.launch(harness, &scenario.nodes).await?;
    let mut recorder = scenario.run_pods(harness).await?;
    karpenter.allow_disruption().await?;
    // A quiet time does not show that Karpenter has finished. After a search that finds nothing it rests for up to five
    // minutes, even if that search skipped nodes whose pods' budgets were used up just then.
    let mut last_search = None;
    while recorder.until_quiet(TIME_LIMIT, harness, &mut karpenter.process).await? {
        if let Some(search) = last_search
            && karpenter.found_nothing_since(search)?
        {
            return Ok(recorder);
        }
        eprintln!("having Karpenter search again");
        last_search = Some(karpenter.search_again().await?);
    }
    // It may finish what it has begun, so that its price does not count both a node and its replacement.
    karpenter.forbid_disruption().await?;
    recorder.until_quiet(2 * TIME_LIMIT, harness, &mut karpenter.process).await?;
    Ok(recorder)
}

impl Scenario {
    fn new(pods: usize, seed: u64) -> Self {
        let groups = INSTANCE_TYPES.iter().flat_map(|&(cores, gibibytes_per_core, price)| {
            ZONES.map(|zone| Group { price, ..Group::new("any", cores, gibibytes_per_core, zone) })
        });
        let mut scenario = Self { groups: groups.collect(), nodes: Vec::new(), demands: demands(pods, seed) };
        // The smallest type starts with no node, and the other groups have equal shares of the CPU.
        let in_use = ZONES.len()..scenario.groups.len();
        let share = scenario.requested(|app| app.millicores) / CPU_LOAD / in_use.len() as f64;
        for index in in_use {
            let count = (share / f64::from(scenario.groups[index].millicores)).ceil() as usize;
            scenario.nodes.extend(std::iter::repeat_n(GroupIndex(index), count));
        }
        scenario
    }

    fn requested(&self, request: fn(&App) -> u32) -> f64 {
        self.demands.iter().map(|demand| demand.replicas as f64 * f64::from(request(&demand.app))).sum()
    }

    /// The price of the cheapest fractions of nodes that have the pods' total CPU and memory.
    fn price_floor(&self) -> Result<f64> {
        let mut problem = Problem::new(OptimizationDirection::Minimize);
        let counts: Vec<_> =
            self.groups.iter().map(|group| problem.add_var(group.price, (0.0, f64::INFINITY))).collect();
        let offered = |size: fn(&Group) -> u32| {
            counts.iter().zip(&self.groups).map(move |(&count, group)| (count, f64::from(size(group))))
        };
        problem.add_constraint(
            offered(|group| group.millicores),
            ComparisonOp::Ge,
            self.requested(|app| app.millicores),
        );
        problem.add_constraint(offered(|group| group.mebibytes), ComparisonOp::Ge, self.requested(|app| app.mebibytes));
        Ok(problem.solve()?.into_solution().ok().context("the solver was interrupted")?.objective())
    }

    /// Has the scheduler place the pods on the starting nodes, and begins the record once they all run.
    async fn run_pods(&self, harness: &Harness) -> Result<Recorder> {
        let pods = self.demands.iter().map(|demand| demand.replicas).sum();
        harness.create_all(self.demands.iter().map(|demand| demand.app.replica_set(demand.replicas))).await?;
        harness.create_all(self.demands.iter().step_by(3).map(|demand| demand.app.disruption_budget(1))).await?;
        harness.until_running(pods).await?;
        // The disruption controller needs a moment to count the last pods as healthy.
        tokio::time::sleep(Duration::from_secs(5)).await;
        ensure!(harness.cloud.size() == self.nodes.len(), "the nodes changed before the start");
        Recorder::new(harness, pods).await
    }
}

/// Five apps spread over zones and four keep one pod to a node. Those nine have about a third of the others' pods.
fn demands(pods: usize, seed: u64) -> Vec<Demand> {
    let mut rng = Rng::with_seed(seed);
    let mut demands = Vec::new();
    let mut weights = Vec::new();
    for number in 0..APPS {
        let millicores = [100, 250, 250, 500, 500, 750, 1000, 1500, 2000][rng.usize(..9)];
        let mebibytes = millicores * [1, 2, 2, 4, 4, 8][rng.usize(..6)];
        let (constraint, scale) = match number {
            0..5 => (Constraint::SpreadsOverZones, 0.35),
            5..9 => (Constraint::OnePerNode, 0.35),
            _ => (Constraint::None, 1.0),
        };
        let app = App { constraint, ..App::plain(format!("app-{number}"), millicores, mebibytes) };
        demands.push(Demand { app, replicas: 0 });
        weights.push(scale * (0.6 * standard_normal(&mut rng)).exp());
    }
    // Each app takes its share of the pods that are left, so that rounding loses none.
    let mut left = pods;
    for (number, demand) in demands.iter_mut().enumerate() {
        demand.replicas = (weights[number] / weights[number..].iter().sum::<f64>() * left as f64).round() as usize;
        left -= demand.replicas;
    }
    demands
}

/// By the Box-Muller transform.
fn standard_normal(rng: &mut Rng) -> f64 {
    (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pods_fill_about_half_of_the_starting_nodes() {
        for seed in 1..20 {
            let scenario = Scenario::new(600, seed);
            assert_eq!(scenario.demands.iter().map(|demand| demand.replicas).sum::<usize>(), 600);
            let millicores: u32 = scenario.nodes.iter().map(|group| scenario.groups[group.0].millicores).sum();
            let load = scenario.requested(|app| app.millicores) / f64::from(millicores);
            assert!((0.4..=CPU_LOAD).contains(&load), "seed {seed}: {load}");
        }
    }

    #[test]
    fn the_floor_of_pods_that_need_only_cpu_is_that_of_the_cheapest_cores() {
        let demands = vec![Demand { app: App::plain("app".into(), 3190, 1), replicas: 15 }];
        let floor = Scenario { demands, ..Scenario::new(1, 1) }.price_floor().unwrap();
        assert!((floor - 1.5 * 1.36).abs() < 1e-6, "{floor}");
    }
}

//! Runs each autoscaler in turn against a real control plane, with a cloud that speaks externalgrpc.

mod cloud;
mod consolidate;
mod contestant;
mod fidelity;
mod half_hour;
mod harness;
mod karpenter;
mod kubelet;
mod protocol;
mod recorder;

pub use consolidate::consolidate;
pub use contestant::{Autoscaler, Contestant};
pub use fidelity::fidelity;

use crate::apps::{App, Constraint, Demand, uneven, unschedulable_status};
use crate::groups::{Group, ZONES};
use crate::usage::{cpu_seconds, mebibytes, median};
use anyhow::{Context, Result};
use cloud::GroupIndex;
use contestant::{Figure, compare};
use fastrand::Rng;
use harness::Harness;
use serde_json::json;
use std::time::{Duration, Instant};
use tokio::time::sleep;

/// For benchmarks whose figures do not include an instance's boot.
const QUICK_BOOT: Duration = Duration::from_secs(2);
/// Longer than upstream's scan interval, so that both autoscalers plan while nodes are upcoming.
const BOOT: Duration = Duration::from_secs(15);
/// CPU requests, in millicores.
const SMALL_PODS: [u32; 8] = [100, 250, 250, 500, 500, 1000, 1500, 2000];
/// A run is over once the cluster has not changed for this long.
const QUIET: Duration = Duration::from_secs(75);
const SHORT_TIMERS: [&str; 4] = [
    "--scale-down-unneeded-time=20s",
    "--scale-down-delay-after-add=20s",
    "--scale-down-delay-after-failure=20s",
    "--unremovable-node-recheck-timeout=20s",
];

fn general(pool: &'static str, zone: &'static str) -> Group {
    Group::new(pool, 8, 4, zone)
}

fn fills_a_node() -> App {
    App::plain("large".into(), 7800, 1024)
}

pub async fn react(contestants: &[Contestant], pods: usize, seed: u64) -> Result<()> {
    compare("React", contestants, async |Contestant { binary, .. }| {
        let harness = Harness::with_scheduler(vec![general("web", ZONES[0])], QUICK_BOOT).await?;
        harness.cloud.add_members(GroupIndex(0), 1).await?;
        harness.create_all([fills_a_node().pod(0, None)]).await?;
        let _autoscaler = harness.start(binary, &[])?;
        sleep(BOOT).await;
        // Moments that are spread evenly over a scan interval of ten seconds.
        let mut pauses: Vec<f64> = (0..pods).map(|pod| (pod as f64 + 0.5) * 10.0 / pods as f64).collect();
        Rng::with_seed(seed).shuffle(&mut pauses);
        let mut delays = Vec::new();
        for (number, pause) in (1..).zip(pauses) {
            sleep(Duration::from_secs_f64(pause)).await;
            let created = Instant::now();
            harness.create_all([fills_a_node().pod(number, None)]).await?;
            delays.push(harness.until_scale_up(created).await?);
            harness.until_running(number + 1).await?;
        }
        Ok(vec![Figure { name: "From a pending pod to the request, median seconds", value: median(delays) }])
    })
    .await
}

pub async fn burst(contestants: &[Contestant], pods: usize, seed: u64) -> Result<()> {
    let mut rng = Rng::with_seed(seed);
    let mut replicas = uneven(pods, 30, &mut rng);
    replicas.sort();
    let constraints =
        [[Constraint::OnePerNode; 4].as_slice(), &[Constraint::SpreadsOverZones; 5], &[Constraint::None; 21]].concat();
    let app = |index: usize| App {
        constraint: constraints[index],
        ..App::random(format!("app-{index}"), &SMALL_PODS, &mut rng)
    };
    let mut sets: Vec<_> = (0..30).map(app).zip(replicas).map(|(app, replicas)| app.replica_set(replicas)).collect();
    rng.shuffle(&mut sets);
    let mut groups = Vec::new();
    for (cores, gibibytes_per_core) in [(4, 2), (8, 4), (16, 8), (32, 2)] {
        groups.extend(ZONES.map(|zone| Group::new("any", cores, gibibytes_per_core, zone)));
    }
    compare("Burst", contestants, async |Contestant { binary, .. }| {
        let harness = Harness::with_scheduler(groups.clone(), BOOT).await?;
        // Spread counts only zones that have a node.
        for group in 0..ZONES.len() {
            harness.cloud.add_members(GroupIndex(group), 1).await?;
        }
        harness.create_all(sets.clone()).await?;
        harness.until("the scheduler has attempted every pod", || harness.kubelet.attempted() == pods).await?;
        let started = Instant::now();
        let _autoscaler = harness.start(binary, &["--expander=price"])?;
        harness.until_running(pods).await?;
        let seconds = started.elapsed().as_secs_f64();
        sleep(BOOT).await;
        Ok(vec![
            Figure { name: "Until all run, seconds", value: seconds },
            Figure { name: "Dollars an hour", value: harness.cloud.price() },
        ])
    })
    .await
}

pub async fn scale_down(contestants: &[Contestant], nodes: usize, seed: u64) -> Result<()> {
    let flags = [SHORT_TIMERS.as_slice(), &["--max-drain-parallelism=10"]].concat();
    compare("Shrink", contestants, async |Contestant { binary, .. }| {
        let mut rng = Rng::with_seed(seed);
        let group = general("web", ZONES[0]);
        let mut demands = Vec::new();
        for number in 0..12 {
            demands.push(Demand { app: App::random(format!("app-{number}"), &SMALL_PODS, &mut rng), replicas: 0 });
        }
        let harness = Harness::with_scheduler(vec![group.clone()], BOOT).await?;
        let mut pods = Vec::new();
        for node in harness.cloud.add_members(GroupIndex(0), nodes).await? {
            let mut free = group.percent_of_a_node(40);
            for _ in 0..rng.u32(..8) {
                let demand = &mut demands[rng.usize(..12)];
                if free.reserve(&demand.app) {
                    demand.replicas += 1;
                    pods.push(demand.app.pod(pods.len(), Some(&node)));
                }
            }
        }
        harness.create_all(pods.clone()).await?;
        harness.until_running(pods.len()).await?;
        harness.create_all(demands.iter().map(|demand| demand.app.replica_set(demand.replicas))).await?;
        harness.until("the ReplicaSets have adopted their pods", || harness.kubelet.owned() == pods.len()).await?;
        let started = Instant::now();
        let _autoscaler = harness.start(binary, &flags)?;
        let last_deletion = || harness.cloud.last_deletion().unwrap_or(started);
        harness.until("the deletions have stopped", || last_deletion().elapsed() > QUIET).await?;
        harness.until_running(pods.len()).await?;
        Ok(vec![
            Figure { name: "Nodes left", value: harness.cloud.size() as f64 },
            Figure { name: "Evictions", value: harness.kubelet.stopped() as f64 },
            Figure { name: "Until the last deletion, seconds", value: (last_deletion() - started).as_secs_f64() },
        ])
    })
    .await
}

/// The autoscalers share one cluster, which takes minutes to fill. Each adds two nodes to it.
pub async fn steady(contestants: &[Contestant], nodes: usize) -> Result<()> {
    let groups: Vec<Group> =
        ["a", "b", "c", "d"].iter().flat_map(|pool| ZONES.map(|zone| general(pool, zone))).collect();
    let harness = Harness::bare(groups.clone(), QUICK_BOOT).await?;
    let mut names = Vec::new();
    for group in 0..groups.len() {
        names.extend(harness.cloud.add_members(GroupIndex(group), (nodes + group) / groups.len()).await?);
    }
    let app = |pod: usize| App::plain(format!("app-{}", pod / 100), 200, 700);
    harness.create_all((0..nodes * 30).map(|pod| app(pod).pod(pod, Some(&names[pod % nodes])))).await?;
    let mut numbers = 0..;
    compare("Steady", contestants, async |Contestant { binary, .. }| {
        let mut add_pending_pod = async || {
            let pod = fills_a_node().pod(numbers.next().unwrap_or_default(), None);
            let name = bellows_e2e::name_of(&harness.cluster.create(pod).await?).to_owned();
            harness.cluster.patch("Pod", &format!("{name}/status"), json!({"status": unschedulable_status()})).await?;
            anyhow::Ok(name)
        };
        let pod = add_pending_pod().await?;
        let started = Instant::now();
        let autoscaler = harness.start(binary, &[])?;
        let first = harness.until_scale_up(started).await?;
        harness.bind_to_newest_node(&pod).await?;
        sleep(BOOT).await;
        let cpu = || cpu_seconds(autoscaler.id()).with_context(|| autoscaler.log_tail(5));
        let before = cpu()?;
        sleep(Duration::from_mins(2)).await;
        let idle = (cpu()? - before) / 2.0;
        let created = Instant::now();
        let pod = add_pending_pod().await?;
        let warm = harness.until_scale_up(created).await?;
        harness.bind_to_newest_node(&pod).await?;
        Ok(vec![
            Figure { name: "Peak memory, MiB", value: mebibytes(autoscaler.id(), "VmHWM").context("it has ended")? },
            Figure { name: "CPU in an idle minute, seconds", value: idle },
            Figure { name: "From start to the first decision, seconds", value: first },
            Figure { name: "A decision once warm, seconds", value: warm },
        ])
    })
    .await
}

//! Each contender in turn against a real control plane, with a cloud that speaks externalgrpc.

mod cloud;
mod kubelet;
mod protocol;
mod ring;

use crate::apps::{App, Habit, refused_status, uneven};
use crate::machines::{Group, ZONES};
use crate::print_heading;
use crate::usage::{cpu_seconds, mebibytes, median};
use anyhow::{Context, Result};
use fastrand::Rng;
use ring::Ring;
use serde_json::json;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use tokio::time::sleep;

const QUICK_BOOT: Duration = Duration::from_secs(2);
const BOOT: Duration = Duration::from_secs(15);
const SMALL_PODS: [u32; 8] = [100, 250, 250, 500, 500, 1000, 1500, 2000];

type Figures = Vec<(&'static str, f64)>;

async fn compare(
    title: &str,
    contenders: &[PathBuf],
    mut run: impl AsyncFnMut(&Path) -> Result<Figures>,
) -> Result<()> {
    let mut results = Vec::new();
    for binary in contenders {
        results.push(run(binary).await.with_context(|| format!("{title}, with {}", binary.display()))?);
    }
    print_heading(title, &["Bellows", "Peer", "Ratio"][..2 * results.len() - 1]);
    for (index, (name, own)) in results[0].iter().enumerate() {
        let peer = results.get(1).map(|peer| format!(" {:.2} | {:.3} |", peer[index].1, own / peer[index].1));
        println!("| {name} | {own:.2} |{}", peer.unwrap_or_default());
    }
    Ok(())
}

fn general(pool: &'static str, zone: &'static str) -> Group {
    Group::new(pool, 8, 4, zone)
}

fn fills_a_node() -> App {
    App::plain("large".into(), 7800, 1024)
}

pub async fn react(contenders: &[PathBuf], pods: usize, seed: u64) -> Result<()> {
    compare("React", contenders, async |binary| {
        let ring = Ring::with_scheduler(vec![general("web", ZONES[0])], QUICK_BOOT).await?;
        ring.cloud.add_members(0, 1).await?;
        ring.create_all([fills_a_node().pod(0, None)]).await?;
        let _autoscaler = ring.start(binary, &[])?;
        sleep(BOOT).await;
        // Moments that are spread evenly over a scan interval of ten seconds.
        let mut pauses: Vec<f64> = (0..pods).map(|it| (it as f64 + 0.5) * 10.0 / pods as f64).collect();
        Rng::with_seed(seed).shuffle(&mut pauses);
        let mut delays = Vec::new();
        for (number, pause) in (1..).zip(pauses) {
            sleep(Duration::from_secs_f64(pause)).await;
            let created = Instant::now();
            ring.create_all([fills_a_node().pod(number, None)]).await?;
            delays.push(ring.until_growth(created).await?);
            ring.until_running(number + 1).await?;
        }
        Ok(vec![("From a pending pod to the request, median seconds", median(delays))])
    })
    .await
}

pub async fn burst(contenders: &[PathBuf], pods: usize, seed: u64) -> Result<()> {
    let mut rng = Rng::with_seed(seed);
    let mut replicas = uneven(pods, 30, &mut rng);
    replicas.sort();
    let habits = [[Habit::OnePerNode; 4].as_slice(), &[Habit::SpreadsOverZones; 5], &[Habit::Plain; 21]].concat();
    let app = |it: usize| App { habit: habits[it], ..App::random(format!("app-{it}"), &SMALL_PODS, &mut rng) };
    let mut sets: Vec<_> = (0..30).map(app).zip(replicas).map(|(app, replicas)| app.replica_set(replicas)).collect();
    rng.shuffle(&mut sets);
    let kinds = [(4, 2), (8, 4), (16, 8), (32, 2)];
    let groups: Vec<Group> =
        kinds.iter().flat_map(|it| ZONES.map(|zone| Group::new("any", it.0, it.1, zone))).collect();
    compare("Burst", contenders, async |binary| {
        let ring = Ring::with_scheduler(groups.clone(), BOOT).await?;
        // Spread counts only zones that have a node.
        for group in 0..ZONES.len() {
            ring.cloud.add_members(group, 1).await?;
        }
        ring.create_all(sets.clone()).await?;
        ring.until("the scheduler has judged every pod", || ring.kubelet.judged() == pods).await?;
        let (started, _autoscaler) = (Instant::now(), ring.start(binary, &["--expander=price"])?);
        ring.until_running(pods).await?;
        let seconds = started.elapsed().as_secs_f64();
        sleep(BOOT).await;
        Ok(vec![("Until all run, seconds", seconds), ("Dollars an hour", ring.cloud.price())])
    })
    .await
}

pub async fn plan_scale_down(contenders: &[PathBuf], nodes: usize, seed: u64) -> Result<()> {
    const FLAGS: [&str; 5] = [
        "--max-drain-parallelism=10",
        "--scale-down-unneeded-time=20s",
        "--scale-down-delay-after-add=20s",
        "--scale-down-delay-after-failure=20s",
        "--unremovable-node-recheck-timeout=20s",
    ];
    compare("Shrink", contenders, async |binary| {
        let (mut rng, group) = (Rng::with_seed(seed), general("web", ZONES[0]));
        let mut apps: Vec<_> = (0..12).map(|it| (App::random(format!("app-{it}"), &SMALL_PODS, &mut rng), 0)).collect();
        let (ring, mut pods) = (Ring::with_scheduler(vec![group.clone()], BOOT).await?, Vec::new());
        for node in ring.cloud.add_members(0, nodes).await? {
            let mut room = (group.millicores * 2 / 5, group.mebibytes * 2 / 5);
            for _ in 0..rng.u32(..8) {
                let (app, replicas) = &mut apps[rng.usize(..12)];
                if let Some(left) = room.0.checked_sub(app.millicores).zip(room.1.checked_sub(app.mebibytes)) {
                    (room, *replicas) = (left, *replicas + 1);
                    pods.push(app.pod(pods.len(), Some(&node)));
                }
            }
        }
        ring.create_all(pods.clone()).await?;
        ring.until_running(pods.len()).await?;
        ring.create_all(apps.iter().map(|(app, replicas)| app.replica_set(*replicas))).await?;
        ring.until("the ReplicaSets have adopted their pods", || ring.kubelet.owned() == pods.len()).await?;
        let (started, _autoscaler) = (Instant::now(), ring.start(binary, &FLAGS)?);
        let last_deletion = || ring.cloud.last_deletion().unwrap_or(started);
        ring.until("it has settled", || last_deletion().elapsed() > Duration::from_secs(75)).await?;
        ring.until_running(pods.len()).await?;
        Ok(vec![
            ("Nodes left", ring.cloud.size() as f64),
            ("Evictions", ring.kubelet.stopped() as f64),
            ("Until the last deletion, seconds", (last_deletion() - started).as_secs_f64()),
        ])
    })
    .await
}

/// The contenders share one cluster, which takes minutes to fill. Each adds two nodes to it.
pub async fn steady(contenders: &[PathBuf], nodes: usize) -> Result<()> {
    let groups: Vec<Group> =
        ["a", "b", "c", "d"].iter().flat_map(|pool| ZONES.map(|zone| general(pool, zone))).collect();
    let (ring, mut names) = (Ring::bare(groups.clone(), QUICK_BOOT).await?, Vec::new());
    for group in 0..groups.len() {
        names.extend(ring.cloud.add_members(group, (nodes + group) / groups.len()).await?);
    }
    let app = |pod: usize| App::plain(format!("app-{}", pod / 100), 200, 700);
    ring.create_all((0..nodes * 30).map(|pod| app(pod).pod(pod, Some(&names[pod % nodes])))).await?;
    let mut numbers = 0..;
    compare("Steady", contenders, async |binary| {
        let mut refuse = async || {
            let pod = fills_a_node().pod(numbers.next().unwrap_or_default(), None);
            let name = bellows_e2e::name_of(&ring.cluster.create(pod).await?).to_owned();
            ring.cluster.patch("Pod", &format!("{name}/status"), json!({"status": refused_status()})).await?;
            anyhow::Ok(name)
        };
        let pod = refuse().await?;
        let (started, autoscaler) = (Instant::now(), ring.start(binary, &[])?);
        let first = ring.until_growth(started).await?;
        ring.settle_on_newest_node(&pod).await?;
        sleep(BOOT).await;
        let cpu = || cpu_seconds(autoscaler.id()).with_context(|| autoscaler.log_tail(5));
        let before = cpu()?;
        sleep(Duration::from_mins(2)).await;
        let (idle, created) = ((cpu()? - before) / 2.0, Instant::now());
        let pod = refuse().await?;
        let warm = ring.until_growth(created).await?;
        ring.settle_on_newest_node(&pod).await?;
        Ok(vec![
            ("Peak memory, MiB", mebibytes(autoscaler.id(), "VmHWM").context("it has ended")?),
            ("CPU in an idle minute, seconds", idle),
            ("From start to the first decision, seconds", first),
            ("A decision once warm, seconds", warm),
        ])
    })
    .await
}

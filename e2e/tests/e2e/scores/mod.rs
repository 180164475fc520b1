//! Compares Bellows' scores with the real scheduler's, pod by node, on seeded random clusters.
//!
//! The scheduler binds every pending pod and logs each score. Bellows then scores the same pods in the same order, and
//! places each where the scheduler did, so that later scores also depend on the simulation's own placements.

mod clusters;
mod scheduler_log;

use crate::differential::{NAMESPACES, all_pods, clear, load, read, simulate};
use anyhow::Result;
use bellows_check::random;
use bellows_e2e::{Cluster, eventually};
use bellows_fit::{PodOrigin, Scorer};
use bellows_model::{Kind, Snapshot, Store};
use bellows_testbed::{ControlPlane, Programs, Setup};
use scheduler_log::Attempt;
use serde_json::json;
use std::collections::BTreeMap;

/// Other versions differ, above all in NodeResourcesBalancedAllocation.
const MINOR_VERSION: u32 = 34;

const PLUGINS: [&str; 6] = [
    "InterPodAffinity",
    "NodeAffinity",
    "NodeResourcesBalancedAllocation",
    "NodeResourcesFit",
    "PodTopologySpread",
    "TaintToleration",
];

#[derive(Debug, Default)]
struct Tally {
    pods: usize,
    totals: usize,
    with_one_best_node: usize,
    /// By plugin: the pods that would have gone to another node without it.
    decided: BTreeMap<&'static str, usize>,
    wrong_totals: Vec<String>,
    wrong_nodes: Vec<String>,
}

impl Tally {
    /// `before` and `after` are the cluster before the scheduler started, and once it had bound every pod.
    fn compare(&mut self, seed: u64, before: &Snapshot, after: &Store, attempts: &[Attempt]) {
        assert_eq!(
            attempts.len(),
            before.unbound_pods.len(),
            "seed {seed}: the log should have one attempt for each pod"
        );
        let (mut sim, nodes) = simulate(before);
        let mut scorer = Scorer::new(&mut sim);
        for attempt in attempts {
            let pod = sim.prepare(&before.unbound_pods[&attempt.pod], PodOrigin::Pending);
            let (names, feasible): (Vec<&str>, Vec<_>) =
                nodes.iter().filter(|(_, node)| sim.check(pod, **node).is_ok()).unzip();
            let ours = names.into_iter().zip(scorer.scores(&mut sim, pod, &feasible).iter().copied()).collect();
            let bound_to = after.pod(&attempt.pod).unwrap().node.as_deref().unwrap();
            self.compare_pod(seed, attempt, bound_to, &ours);
            sim.place(pod, nodes[bound_to]);
        }
    }

    fn compare_pod(&mut self, seed: u64, attempt: &Attempt, bound_to: &str, ours: &BTreeMap<&str, i64>) {
        let pod = &attempt.pod;
        let best = ours.values().max();
        if ours.get(bound_to).is_none_or(|total| Some(total) != best) {
            self.wrong_nodes.push(format!("seed {seed}: {pod} was bound to {bound_to}, and Bellows has {ours:?}"));
        }
        // The scheduler does not score a pod's only feasible node.
        if attempt.nodes.is_empty() && ours.len() == 1 {
            return;
        }
        assert!(attempt.nodes.keys().eq(ours.keys()), "seed {seed}: {pod} has other feasible nodes in Bellows");
        for ((node, theirs), total) in attempt.nodes.iter().zip(ours.values()) {
            if theirs.total != *total {
                self.wrong_totals.push(format!("seed {seed}: {pod} on {node}: Bellows has {total}, not {theirs:?}"));
            }
        }
        self.pods += 1;
        self.totals += ours.len();
        self.with_one_best_node += usize::from(ours.values().filter(|total| Some(*total) == best).count() == 1);
        for plugin in PLUGINS {
            let of_bound = attempt.nodes[bound_to].without(plugin);
            let has_decided = attempt.nodes.values().any(|other| other.without(plugin) > of_bound);
            *self.decided.entry(plugin).or_default() += usize::from(has_decided);
        }
    }
}

fn first_lines(lines: &[String]) -> String {
    lines[..lines.len().min(5)].join("\n")
}

/// `BELLOWS_SEEDS=FROM..TO` runs other seeds.
#[tokio::test]
async fn scores_are_the_real_schedulers() -> Result<()> {
    if Programs::get()?.minor_version()? != MINOR_VERSION {
        println!("skipped: Bellows follows the scores of Kubernetes 1.{MINOR_VERSION} only");
        return Ok(());
    }
    let control_plane = ControlPlane::start(Setup { bare: true, ..Setup::default() })?;
    let cluster = Cluster::connect(&control_plane.kubeconfig(), "default").await?;
    for name in NAMESPACES {
        cluster.create(json!({"kind": "Namespace", "metadata": {"name": name, "labels": {"team": name}}})).await?;
    }
    let mut tally = Tally::default();
    for seed in random::seeds(0..3) {
        load(&cluster, clusters::random_objects(seed)).await?;
        let before = read(&cluster, Kind::ALL).await?;
        // A new scheduler lists everything before it starts, so none of its caches can lag.
        let scheduler = control_plane.start_scheduler(&[scheduler_log::VERBOSITY.into()])?;
        let are_all_bound =
            async || Ok(all_pods(&cluster).await?.iter().all(|pod| pod["spec"]["nodeName"].is_string()));
        eventually("the scheduler has bound every pod", are_all_bound).await?;
        let attempts = scheduler_log::attempts(&scheduler.log());
        drop(scheduler);
        tally.compare(seed, &before, &Store::from(&read(&cluster, &[Kind::Pod]).await?), &attempts);
        clear(&cluster).await?;
    }
    let Tally { pods, totals, with_one_best_node, decided, wrong_totals, wrong_nodes } = tally;
    println!("{totals} totals for {pods} pods, of which {with_one_best_node} have one best node");
    println!("pods decided by each plugin: {decided:?}");
    println!("{} totals differ, and {} pods are not on a best node", wrong_totals.len(), wrong_nodes.len());
    assert!(wrong_totals.is_empty(), "{}", first_lines(&wrong_totals));
    assert!(wrong_nodes.is_empty(), "{}", first_lines(&wrong_nodes));
    assert!(with_one_best_node * 4 > pods * 3, "too many pods have several best nodes");
    assert!(decided.values().all(|count| count * 50 > pods), "a plugin decides too few pods");
    Ok(())
}

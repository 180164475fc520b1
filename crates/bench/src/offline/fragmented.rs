//! A running cluster whose nodes were bought for a load that has since fallen and changed.

use super::clusters::{Input, Placement};
use crate::apps::{App, Constraint};
use crate::groups::{Capacity, Group, ZONES};
use anyhow::Result;
use fastrand::Rng;
use serde_json::json;

/// CPU requests in millicores, each with how often it occurs.
const POD_SIZES: [(u32, usize); 7] = [(50, 6), (100, 12), (250, 12), (500, 10), (1000, 6), (2000, 3), (4000, 1)];
/// Of the apps.
const SHARE_WITH_VOLUMES: f64 = 0.12;
/// Of the pods.
const SHARE_NOT_SAFE_TO_EVICT: f64 = 0.02;

/// Lists to draw from, of GiB for each core.
struct History {
    nodes: &'static [u32],
    old_pods: &'static [u32],
    new_pods: &'static [u32],
}

/// The load changes a little, turns to memory, or turns to CPU. The seed picks one.
const HISTORIES: [History; 3] = [
    History { nodes: &[2, 2, 4, 4, 4, 8], old_pods: &[1, 2, 2, 4, 4, 8], new_pods: &[2, 4, 8] },
    History { nodes: &[2, 2, 2, 2, 4], old_pods: &[1, 2, 2, 2, 4], new_pods: &[4, 8, 8] },
    History { nodes: &[4, 4, 8, 8, 8], old_pods: &[4, 4, 8, 8], new_pods: &[1, 1, 2] },
];

pub struct Fragmented {
    pub groups: Vec<Group>,
    nodes: Vec<Node>,
    apps: Vec<App>,
    rng: Rng,
}

struct Node {
    group: Group,
    /// Each pod's position in `apps`. DaemonSet pods are left out.
    pods: Vec<usize>,
}

fn daemon_sets() -> [App; 3] {
    [("network", 125, 128), ("logs", 100, 256), ("storage", 30, 120)]
        .map(|(name, millicores, mebibytes)| App::plain(name.into(), millicores, mebibytes))
}

fn pick<T: Copy>(items: &[T], rng: &mut Rng) -> T {
    items[rng.usize(..items.len())]
}

impl Fragmented {
    pub fn new(nodes: usize, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let history = &HISTORIES[(seed % HISTORIES.len() as u64) as usize];
        let node = |_| {
            let cores = pick(&[2, 4, 4, 4, 8, 8, 8, 8, 16, 16], &mut rng);
            let group = Group::new("any", cores, pick(history.nodes, &mut rng), pick(&ZONES, &mut rng));
            Node { group, pods: Vec::new() }
        };
        let nodes = (0..nodes).map(node).collect();
        let mut cluster = Self { groups: Group::catalog("any", &[2, 4, 8, 16], &ZONES), nodes, apps: Vec::new(), rng };
        cluster.add_apps(85, history.old_pods);
        cluster.scale_apps_down();
        cluster.add_apps(60, history.new_pods);
        cluster
    }

    pub fn price(&self) -> f64 {
        self.nodes.iter().map(|node| node.group.price).sum()
    }

    /// Without DaemonSet pods.
    pub fn pods(&self) -> usize {
        self.nodes.iter().map(|node| node.pods.len()).sum()
    }

    fn free(&self, node: &Node) -> Capacity {
        let mut free = node.group.percent_of_a_node(100);
        for app in daemon_sets().iter().chain(node.pods.iter().map(|&app| &self.apps[app])) {
            free.reserve(app);
        }
        free
    }

    /// Adds apps until they ask for this share of the cluster's CPU or memory. A pod that finds no node is left out.
    fn add_apps(&mut self, percent: u32, gibibytes_per_core: &[u32]) {
        let mut free: Vec<Capacity> = self.nodes.iter().map(|node| self.free(node)).collect();
        let (mut millicores, mut mebibytes) = (0, 0);
        for (node, free) in self.nodes.iter().zip(&free) {
            let spare = node.group.percent_of_a_node(100 - percent);
            millicores += i64::from(free.millicores) - i64::from(spare.millicores);
            mebibytes += i64::from(free.mebibytes) - i64::from(spare.mebibytes);
        }
        let sizes: Vec<u32> = POD_SIZES.iter().flat_map(|&(size, times)| std::iter::repeat_n(size, times)).collect();
        while millicores > 0 && mebibytes > 0 {
            let cpu = pick(&sizes, &mut self.rng);
            let memory = (cpu * pick(gibibytes_per_core, &mut self.rng)).min(16_000);
            let mut app = App::plain(format!("app-{}", self.apps.len()), cpu, memory);
            let replicas = if self.rng.f64() < SHARE_WITH_VOLUMES {
                app.constraint = Constraint::HasVolume;
                pick(&[1, 3, 3, 5, 9], &mut self.rng)
            } else {
                // Most apps have a few pods, and a few have a pod for every third node.
                ((3.0 / (1.0 - self.rng.f64())) as usize - 2).min(self.nodes.len() / 3 + 1)
            };
            for _ in 0..replicas {
                if let Some(node) = self.schedule(&app, &mut free) {
                    self.nodes[node].pods.push(self.apps.len());
                }
                millicores -= i64::from(cpu);
                mebibytes -= i64::from(memory);
            }
            self.apps.push(app);
        }
    }

    /// Takes room on the least allocated of a sample of the nodes, as kube-scheduler does.
    fn schedule(&mut self, app: &App, free: &mut [Capacity]) -> Option<usize> {
        let free_share = |index: usize| {
            let group = &self.nodes[index].group;
            free[index].millicores * 1000 / group.millicores + free[index].mebibytes * 1000 / group.mebibytes
        };
        let sample = (0..20).map(|_| self.rng.usize(..free.len()));
        let node = sample.filter(|&index| free[index].fits(app)).max_by_key(|&index| free_share(index))?;
        free[node].reserve(app).then_some(node)
    }

    /// Each app without volumes keeps 15% to 60% of its pods.
    fn scale_apps_down(&mut self) {
        let share =
            |app: &App| if app.constraint == Constraint::HasVolume { 1.0 } else { 0.15 + 0.45 * self.rng.f64() };
        let kept: Vec<f64> = self.apps.iter().map(share).collect();
        for node in &mut self.nodes {
            node.pods.retain(|&app| self.rng.f64() < kept[app]);
        }
    }

    pub fn write(&self) -> Result<Input> {
        let mut rng = self.rng.clone();
        let mut input = Input::new(&self.groups)?;
        let daemon_sets = daemon_sets();
        for app in &daemon_sets {
            input.add(&app.daemon_set())?;
        }
        for (number, node) in self.nodes.iter().enumerate() {
            let name = format!("node-{number}");
            input.add_node(&node.group, &name)?;
            let placement = Some(Placement { node: &name, zone: node.group.zone });
            for app in &daemon_sets {
                input.add_edited_pod(app, placement, |pod| {
                    pod["metadata"]["ownerReferences"][0]["kind"] = "DaemonSet".into();
                })?;
            }
            for &app in &node.pods {
                input.add_edited_pod(&self.apps[app], placement, |pod| {
                    if rng.f64() < SHARE_NOT_SAFE_TO_EVICT {
                        pod["metadata"]["annotations"] =
                            json!({"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"});
                    }
                })?;
            }
        }
        input.finish()
    }
}

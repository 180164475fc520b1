//! Chooses which nodes stay, which go and which are launched, by simulated annealing.
//!
//! Each round removes or restores a few nodes, lifts some of the moved pods, puts them all back, and launches nodes for
//! those that are left. A round that lowers the cost is kept. So, now and then, is one that raises it, less and less
//! often as the search goes on. The random numbers have a fixed seed, so the same problem gives the same answer.

mod layout;
mod problem;
#[cfg(test)]
mod tests;

pub(crate) use problem::*;

use fastrand::Rng;
use layout::Layout;

fn tune(name: &str, default: f64) -> f64 {
    std::env::var(name).ok().and_then(|text| text.parse().ok()).unwrap_or(default)
}

struct T {
    hot: f64,
    cold: f64,
    smooth: f64,
    best_fit: f32,
    skip: f64,
    restore: f64,
    enlarge: f64,
    lifts: usize,
    new_penalty: f32,
    p1: f64,
    p2: f64,
    noise: f32,
    dissolve: f64,
}

/// Sums of prices differ by this much from rounding alone.
const ROUNDING: f64 = 1e-9;

pub(crate) fn search(problem: &Problem, rounds: usize) -> Answer {
    let mut search = Search::new(problem);
    let mut best = search.layout.answer();
    let gains: Vec<f64> = problem.nodes.iter().filter_map(|node| node.gain).collect();
    if gains.is_empty() {
        return best;
    }
    let mut best_cost = 0.0;
    let mean_gain = gains.iter().sum::<f64>() / gains.len() as f64;
    let mut temperature = mean_gain * search.t.hot;
    let cooling = (search.t.cold / search.t.hot).powf(1.0 / rounds as f64);
    let mut unused = 0.0;
    for round in 0..rounds {
        temperature *= cooling;
        let cost_before = search.layout.cost;
        let tolerance = -temperature * (1.0 - search.rng.f64()).ln();
        if !search.change() {
            search.layout.undo();
            continue;
        }
        let unused_after = search.unused_value_of_new_nodes();
        let credit = search.t.smooth * (1.0 - round as f64 / rounds as f64) * (unused_after - unused);
        if search.layout.cost - cost_before - credit > tolerance {
            search.layout.undo();
            continue;
        }
        search.layout.commit();
        unused = unused_after;
        if search.layout.cost < best_cost - ROUNDING {
            best_cost = search.layout.cost;
            best = search.layout.answer();
        }
    }
    best
}

struct Search<'a> {
    t: T,
    problem: &'a Problem,
    layout: Layout<'a>,
    rng: Rng,
    /// The existing nodes that may go.
    removable: Vec<usize>,
    /// The inverse of the mean pod's CPU and memory, which makes the two comparable.
    per_cpu: f32,
    per_memory: f32,
    /// The pods that this round has still to place.
    lifted: Vec<usize>,
    /// The new nodes that this round may have left too large.
    to_shrink: Vec<usize>,
}

impl<'a> Search<'a> {
    fn new(problem: &'a Problem) -> Self {
        let per_mean = |dimension: usize| {
            let total: f64 = problem.pods.iter().map(|pod| f64::from(pod.size.0[dimension])).sum();
            if total > 0.0 { (problem.pods.len() as f64 / total) as f32 } else { 0.0 }
        };
        Self {
            t: T {
                hot: tune("HOT", 0.1),
                cold: tune("COLD", 0.005),
                smooth: tune("SMOOTH", 0.5),
                best_fit: tune("BESTFIT", 0.05) as f32,
                skip: tune("SKIP", 0.02),
                restore: tune("RESTORE", 0.4),
                enlarge: tune("ENLARGE", 0.2),
                lifts: tune("LIFTS", 3.0) as usize,
                new_penalty: tune("NEWPEN", 1.0) as f32,
                p1: tune("P1", 0.6),
                p2: tune("P2", 0.2),
                noise: tune("NOISE", 0.0) as f32,
                dissolve: tune("DISSOLVE", 0.2),
            },
            problem,
            layout: Layout::new(problem),
            rng: Rng::with_seed(tune("SEED", 0.0) as u64),
            removable: (0..problem.nodes.len()).filter(|&node| problem.nodes[node].gain.is_some()).collect(),
            per_cpu: per_mean(CPU),
            per_memory: per_mean(MEMORY),
            lifted: Vec::new(),
            to_shrink: Vec::new(),
        }
    }

    /// One round. False if it leaves a pod without a node.
    fn change(&mut self) -> bool {
        self.lifted.clear();
        self.to_shrink.clear();
        if self.rng.f64() < self.t.restore {
            self.restore_a_node();
        }
        if self.rng.f64() < self.t.p1 {
            self.remove_a_node();
            if self.rng.f64() < self.t.p2 {
                self.remove_a_node();
            }
        }
        if self.rng.f64() < self.t.dissolve {
            self.cancel_a_launch();
        }
        if self.rng.f64() < self.t.enlarge {
            self.change_a_launch();
        }
        for _ in 0..self.rng.usize(..=self.t.lifts) {
            self.lift_from_a_node();
        }
        if !self.place_lifted() {
            return false;
        }
        while let Some(node) = self.to_shrink.pop() {
            self.shrink(node);
        }
        true
    }

    /// A few draws find such a node unless there are hardly any.
    fn draw_removable(&mut self, is_wanted: impl Fn(&Layout, usize) -> bool) -> Option<usize> {
        (0..8).find_map(|_| {
            let node = self.removable[self.rng.usize(..self.removable.len())];
            is_wanted(&self.layout, node).then_some(node)
        })
    }

    fn draw_launched(&mut self) -> Option<usize> {
        let node = self.rng.choice(self.problem.nodes.len()..self.layout.free.len())?;
        self.layout.is_open(node).then_some(node)
    }

    fn restore_a_node(&mut self) {
        let Some(node) = self.draw_removable(|layout, node| !layout.is_open(node)) else { return };
        self.to_shrink.extend(self.problem.nodes[node].pods.clone().filter_map(|pod| self.layout.node_of(pod)));
        self.layout.restore(node);
    }

    fn remove_a_node(&mut self) {
        let Some(node) = self.draw_removable(|layout, node| layout.may_remove(node)) else { return };
        self.lift_all(node);
        self.layout.remove(node);
        self.lifted.extend(self.problem.nodes[node].pods.clone());
    }

    fn cancel_a_launch(&mut self) {
        let Some(node) = self.draw_launched() else { return };
        self.lift_all(node);
        self.layout.set_offer(node, None);
    }

    /// Gives a new node another size, so that it may take more pods.
    fn change_a_launch(&mut self) {
        let Some(node) = self.draw_launched() else { return };
        let first = self.rng.usize(..self.problem.offers.len());
        let used = self.layout.used(node);
        let mut offers = (first..self.problem.offers.len()).chain(0..first);
        if let Some(offer) = offers.find(|&offer| self.could_be(node, &used, offer)) {
            self.layout.set_offer(node, Some(offer));
            self.to_shrink.push(node);
        }
    }

    /// Draws by pod, so that a node with many moved pods is drawn more often.
    fn lift_from_a_node(&mut self) {
        let Some(source) = self.draw_removable(|layout, node| !layout.is_open(node)) else { return };
        let pod = self.rng.choice(self.problem.nodes[source].pods.clone());
        let Some(node) = pod.and_then(|pod| self.layout.node_of(pod)) else { return };
        for _ in 0..self.rng.usize(1..=6) {
            let Some(&pod) = self.rng.choice(&self.layout.moved_to[node]) else { break };
            self.layout.lift(pod);
            self.lifted.push(pod);
        }
        self.to_shrink.push(node);
    }

    fn lift_all(&mut self, node: usize) {
        while let Some(&pod) = self.layout.moved_to[node].last() {
            self.layout.lift(pod);
            self.lifted.push(pod);
        }
    }

    fn bulk(&self, amounts: &Amounts) -> f32 {
        amounts.0[CPU] as f32 * self.per_cpu + amounts.0[MEMORY] as f32 * self.per_memory
    }

    /// The largest pods go first.
    fn place_lifted(&mut self) -> bool {
        let mut lifted = std::mem::take(&mut self.lifted);
        let bulk = |pod: usize| self.bulk(&self.problem.pods[pod].size);
        lifted.sort_by(|&a, &b| bulk(b).total_cmp(&bulk(a)));
        let is_all_placed = lifted.iter().all(|&pod| {
            let node = self.best_node_for(pod).or_else(|| self.launch_for(pod));
            node.inspect(|&node| self.layout.place(pod, node)).is_some()
        });
        self.lifted = lifted;
        is_all_placed
    }

    /// Spare CPU is of no use without spare memory, nor the reverse. So the best node is the one whose two come closer
    /// to the mean pod's ratio, and among those a full one.
    fn best_node_for(&mut self, pod: usize) -> Option<usize> {
        let size = &self.problem.pods[pod].size;
        let allowed = &self.problem.allowed[self.problem.pods[pod].class];
        let own_imbalance = size.0[CPU] as f32 * self.per_cpu - size.0[MEMORY] as f32 * self.per_memory;
        let mut best = None;
        let mut lowest = f32::INFINITY;
        for (node, free) in self.layout.free.iter().enumerate() {
            if !free.covers(size) {
                continue;
            }
            let cpu = free.0[CPU] as f32 * self.per_cpu;
            let memory = free.0[MEMORY] as f32 * self.per_memory;
            let mut badness =
                (cpu - memory - own_imbalance).abs() - (cpu - memory).abs() + self.t.best_fit * (cpu + memory);
            if self.layout.is_new(node) {
                badness += self.t.new_penalty * self.bulk(size);
            }
            if self.t.noise > 0.0 {
                badness += self.t.noise * self.rng.f32() * self.bulk(size);
            }
            if badness < lowest
                && allowed[self.layout.column[node]]
                && !self.layout.excludes(node, pod)
                && (best.is_none() || self.rng.f64() >= self.t.skip)
            {
                lowest = badness;
                best = Some(node);
            }
        }
        best
    }

    /// Launches any node that the pod fits. It is shrunk once it has its pods.
    fn launch_for(&mut self, pod: usize) -> Option<usize> {
        let offers = &self.problem.offers;
        let first = self.rng.choice(0..offers.len())?;
        let offer = (first..offers.len()).chain(0..first).find(|&offer| {
            offers[offer].free.covers(&self.problem.pods[pod].size)
                && self.problem.allows_offer(pod, offer)
                && self.layout.may_launch(offer, None)
        })?;
        let node = self.layout.launch(offer);
        self.to_shrink.push(node);
        Some(node)
    }

    /// Gives a new node the cheapest offer that holds its pods, and cancels it if it has none.
    fn shrink(&mut self, node: usize) {
        let Some(current) = self.layout.offer_of(node) else { return };
        if self.layout.moved_to[node].is_empty() {
            return self.layout.set_offer(node, None);
        }
        let used = self.layout.used(node);
        if let Some(cheaper) = (0..current).find(|&offer| self.could_be(node, &used, offer)) {
            self.layout.set_offer(node, Some(cheaper));
        }
    }

    fn could_be(&self, node: usize, used: &Amounts, offer: usize) -> bool {
        self.problem.offers[offer].free.covers(used)
            && self.layout.may_launch(offer, Some(node))
            && self.layout.moved_to[node].iter().all(|&pod| self.problem.allows_offer(pod, offer))
    }

    /// The price of the share of the new nodes that no pod uses. Most rounds change no price, and crediting a part of
    /// this favours those that move pods into existing nodes' free capacity, until a new node can shrink.
    fn unused_value_of_new_nodes(&self) -> f64 {
        let mut total = 0.0;
        for node in self.problem.nodes.len()..self.layout.free.len() {
            let Some(offer) = self.layout.offer_of(node).map(|offer| &self.problem.offers[offer]) else { continue };
            let unused_share = |dimension: usize| {
                f64::from(self.layout.free[node].0[dimension]) / f64::from(offer.free.0[dimension].max(1))
            };
            total += offer.cost * unused_share(CPU).min(unused_share(MEMORY));
        }
        total
    }
}

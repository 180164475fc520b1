//! Chooses which nodes stay, which go and which are launched, by simulated annealing.
//!
//! Each round removes or restores a few nodes, lifts some of the moved pods, puts them all back, and launches nodes for
//! those that are left. A round that lowers the cost is kept. So, now and then, is one that raises it, less and less
//! often as the search goes on. The same problem and seed give the same answer.

mod layout;
mod problem;
mod surplus;
#[cfg(test)]
mod tests;

pub(crate) use problem::*;

use fastrand::Rng;
use layout::Layout;

/// The temperature at the first and the last round, as shares of the mean gain of a node. A round that raises the cost by
/// the temperature is kept about one time in three.
const FIRST_TEMPERATURE: f64 = 0.05;
const LAST_TEMPERATURE: f64 = 0.003;
/// The weight of [`Search::unused_value_of_new_nodes`] in the first round. It falls to zero by the last.
const FIRST_UNUSED_WEIGHT: f64 = 1.5;

/// How often a round does each thing. These figures and the next were tuned on the clusters of the `search` benchmark.
mod chance {
    pub const RESTORE: f64 = 0.4;
    pub const REMOVE: f64 = 0.4;
    pub const REMOVE_ANOTHER: f64 = 0.1;
    pub const CANCEL_LAUNCH: f64 = 0.4;
    pub const CHANGE_LAUNCH: f64 = 0.6;
    /// That a pod which fits no node takes the place of smaller ones.
    pub const EJECT: f64 = 0.7;
    /// The other rounds fail if a pod fits no node, which is quicker.
    pub const MAY_LAUNCH: f64 = 0.5;
    /// That a pod passes over the best node so far, so that the same pods can end up packed another way.
    pub const PASS_OVER: f64 = 0.15;
}

/// The node to remove or restore is the likeliest of this many that are drawn.
const DRAWS_TO_REMOVE: usize = 3;
const DRAWS_TO_RESTORE: usize = 2;
/// A round lifts moved pods from at most this many nodes, and at most this many from each.
const MAX_NODES_LIFTED_FROM: usize = 3;
const MAX_PODS_LIFTED: usize = 6;
const MAX_EJECTIONS: usize = 3;
/// How much an existing node, whose free capacity is paid for already, is preferred to a new one.
const EXISTING_NODE_WEIGHT: f32 = 0.3;
/// How much a full node is preferred to one with a better balance of CPU and memory.
const BEST_FIT_WEIGHT: f32 = 0.05;

/// Sums of prices differ by this much from rounding alone.
const ROUNDING: f64 = 1e-9;

pub(crate) fn search(problem: &Problem, rounds: usize, seed: u64) -> Answer {
    let mut search = Search::new(problem, seed);
    let mut best = search.layout.answer();
    let gains: Vec<f64> = problem.nodes.iter().filter_map(|node| node.gain).collect();
    if gains.is_empty() {
        return best;
    }
    let mut best_cost = 0.0;
    let mean_gain = gains.iter().sum::<f64>() / gains.len() as f64;
    let mut temperature = mean_gain * FIRST_TEMPERATURE;
    let cooling = (LAST_TEMPERATURE / FIRST_TEMPERATURE).powf(1.0 / rounds as f64);
    let mut unused = 0.0;
    for round in 0..rounds {
        temperature *= cooling;
        let cost_before = search.layout.cost();
        let tolerance = -temperature * (1.0 - search.rng.f64()).ln();
        if !search.change() {
            search.layout.undo();
            continue;
        }
        // The credit below may reject a change that gives the best answer so far.
        if search.layout.cost() < best_cost - ROUNDING {
            best_cost = search.layout.cost();
            best = search.layout.answer();
        }
        let unused_after = search.unused_value_of_new_nodes();
        let credit = FIRST_UNUSED_WEIGHT * (1.0 - round as f64 / rounds as f64) * (unused_after - unused);
        if search.layout.cost() - cost_before - credit > tolerance {
            search.layout.undo();
            continue;
        }
        search.layout.commit();
        unused = unused_after;
    }
    best
}

struct Search<'a> {
    problem: &'a Problem,
    layout: Layout<'a>,
    rng: Rng,
    /// The existing nodes that may go.
    removable: Vec<usize>,
    /// By existing node. The higher, the likelier it should go.
    surplus: Vec<f64>,
    /// By pod: its CPU plus its memory, each in units of the mean pod's.
    bulks: Vec<f32>,
    /// The offer that this round's launches try first. It is one for all of them, so that a large node can become many
    /// small ones. `None` if the round may launch nothing.
    first_offer: Option<usize>,
    /// The inverse of the mean pod's CPU and memory, which makes the two comparable.
    per_cpu: f32,
    per_memory: f32,
    /// The pods that this round has still to place.
    lifted: Vec<usize>,
    /// The new nodes that this round may have left too large.
    to_shrink: Vec<usize>,
    /// Kept so that placing a pod need not allocate.
    node_buffer: Vec<usize>,
}

impl<'a> Search<'a> {
    fn new(problem: &'a Problem, seed: u64) -> Self {
        let per_mean = |dimension: usize| {
            let total: f64 = problem.pods.iter().map(|pod| f64::from(pod.size.0[dimension])).sum();
            if total > 0.0 { (problem.pods.len() as f64 / total) as f32 } else { 0.0 }
        };
        let (per_cpu, per_memory) = (per_mean(CPU), per_mean(MEMORY));
        let bulk = |pod: &MovablePod| pod.size.0[CPU] as f32 * per_cpu + pod.size.0[MEMORY] as f32 * per_memory;
        Self {
            bulks: problem.pods.iter().map(bulk).collect(),
            problem,
            layout: Layout::new(problem),
            rng: Rng::with_seed(seed),
            removable: (0..problem.nodes.len()).filter(|&node| problem.nodes[node].gain.is_some()).collect(),
            surplus: surplus::surplus_shares(problem),
            first_offer: None,
            per_cpu,
            per_memory,
            lifted: Vec::new(),
            to_shrink: Vec::new(),
            node_buffer: Vec::new(),
        }
    }

    /// One round. False if it leaves a pod without a node.
    fn change(&mut self) -> bool {
        self.lifted.clear();
        self.to_shrink.clear();
        self.first_offer =
            self.rng.choice(0..self.problem.offers.len()).filter(|_| self.rng.f64() < chance::MAY_LAUNCH);
        if self.rng.f64() < chance::RESTORE {
            self.restore_a_node();
        }
        if self.rng.f64() < chance::REMOVE {
            self.remove_a_node();
            if self.rng.f64() < chance::REMOVE_ANOTHER {
                self.remove_a_node();
            }
        }
        if self.rng.f64() < chance::CANCEL_LAUNCH {
            self.cancel_a_launch();
        }
        if self.rng.f64() < chance::CHANGE_LAUNCH {
            self.change_a_launch();
        }
        for _ in 0..self.rng.usize(..=MAX_NODES_LIFTED_FROM) {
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
        let drawn = [(); DRAWS_TO_RESTORE].map(|()| self.draw_removable(|layout, node| !layout.is_open(node)));
        let by_surplus = |a: &usize, b: &usize| self.surplus[*a].total_cmp(&self.surplus[*b]);
        let Some(node) = drawn.into_iter().flatten().min_by(by_surplus) else { return };
        self.to_shrink.extend(self.problem.nodes[node].pods.clone().filter_map(|pod| self.layout.node_of(pod)));
        self.layout.restore(node);
    }

    fn remove_a_node(&mut self) {
        let drawn = [(); DRAWS_TO_REMOVE].map(|()| self.draw_removable(|layout, node| layout.may_remove(node)));
        let by_surplus = |a: &usize, b: &usize| self.surplus[*a].total_cmp(&self.surplus[*b]);
        let Some(node) = drawn.into_iter().flatten().max_by(by_surplus) else { return };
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
        for _ in 0..self.rng.usize(1..=MAX_PODS_LIFTED) {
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

    /// The largest pods go first.
    fn place_lifted(&mut self) -> bool {
        self.sort_lifted();
        let mut ejections = 0;
        while let Some(pod) = self.lifted.pop() {
            let mut node = self.best_node_for(pod);
            if node.is_none() && ejections < MAX_EJECTIONS && self.rng.f64() < chance::EJECT {
                ejections += 1;
                node = self.make_room_for(pod);
            }
            let Some(node) = node.or_else(|| self.launch_for(pod)) else { return false };
            self.layout.place(pod, node);
        }
        true
    }

    fn sort_lifted(&mut self) {
        let bulks = &self.bulks;
        self.lifted.sort_unstable_by(|&a, &b| bulks[a].total_cmp(&bulks[b]).then(a.cmp(&b)));
    }

    /// Lifts smaller pods from some node until this one fits there. They have more gaps to choose from than it has.
    fn make_room_for(&mut self, pod: usize) -> Option<usize> {
        let pods = &self.problem.pods;
        let is_smaller = |other: &usize| self.bulks[*other] < self.bulks[pod];
        let first = self.rng.usize(..self.layout.free.len());
        let node = (first..self.layout.free.len()).chain(0..first).find(|&node| {
            let smaller = || self.layout.moved_to[node].iter().copied().filter(is_smaller);
            !self.layout.moved_to[node].is_empty()
                && self.problem.allowed[pods[pod].class][self.layout.column[node]]
                && smaller()
                    .fold(self.layout.free[node], |free, other| free.plus(&pods[other].size))
                    .covers(&pods[pod].size)
                && !self.layout.excludes(node, pod)
        })?;
        while !self.layout.free[node].covers(&pods[pod].size) {
            let other = self.layout.moved_to[node].iter().copied().find(is_smaller)?;
            self.layout.lift(other);
            self.lifted.push(other);
        }
        self.sort_lifted();
        Some(node)
    }

    /// Spare CPU is of no use without spare memory, nor the reverse. So the best node is the one whose two come closer
    /// to the mean pod's ratio, and among those a full one.
    fn best_node_for(&mut self, pod: usize) -> Option<usize> {
        let size = &self.problem.pods[pod].size;
        let allowed = &self.problem.allowed[self.problem.pods[pod].class];
        let own_imbalance = size.0[CPU] as f32 * self.per_cpu - size.0[MEMORY] as f32 * self.per_memory;
        let mut best = None;
        let mut lowest = f32::INFINITY;
        for &node in self.layout.nodes_that_cover(size, &mut self.node_buffer) {
            let free = &self.layout.free[node];
            let cpu = free.0[CPU] as f32 * self.per_cpu;
            let memory = free.0[MEMORY] as f32 * self.per_memory;
            let mut badness =
                (cpu - memory - own_imbalance).abs() - (cpu - memory).abs() + BEST_FIT_WEIGHT * (cpu + memory);
            if self.layout.is_new(node) {
                badness += EXISTING_NODE_WEIGHT * self.bulks[pod];
            }
            if badness < lowest
                && allowed[self.layout.column[node]]
                && !self.layout.excludes(node, pod)
                && (best.is_none() || self.rng.f64() >= chance::PASS_OVER)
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
        let first = self.first_offer?;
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

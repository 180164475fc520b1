//! The expander chain, applied to single nodes and to whole packings.

use super::buying::Fill;
use super::market::{ClassId, copies};
use super::packer::Packer;
use crate::Expander;
use crate::groups::GroupId;
use bellows_model::Resources;
use std::cmp::Ordering;

/// After the operator's chain, these settle what it leaves open.
const TIE_BREAKS: [Expander; 3] = [Expander::LeastWaste, Expander::Price, Expander::LeastNodes];

/// A whole packing's merit. Lower is better, and earlier entries count for more.
#[derive(Debug)]
pub(super) struct Verdict {
    /// The priorities of the pods left without a place, highest first.
    unplaced: Vec<i32>,
    costs: Vec<f64>,
}

impl Verdict {
    pub fn is_better_than(&self, other: &Self) -> bool {
        let costs = self.costs.iter().zip(&other.costs).map(|(&a, &b)| compare(a, b));
        costs.fold(self.unplaced.cmp(&other.unplaced), Ordering::then).is_lt()
    }
}

fn compare(a: f64, b: f64) -> Ordering {
    if a == b || (a - b).abs() <= 1e-9 * a.abs().min(b.abs()).max(1.0) { Ordering::Equal } else { a.total_cmp(&b) }
}

fn keep_lowest(fills: &mut Vec<&Fill>, cost: impl Fn(&Fill) -> f64) {
    if fills.len() > 1 {
        let lowest = fills.iter().map(|fill| cost(fill)).fold(f64::INFINITY, f64::min);
        fills.retain(|fill| compare(cost(fill), lowest).is_eq());
    }
}

/// The idle fraction of CPU plus that of memory.
fn waste(load: &Resources, capacity: &Resources) -> f64 {
    2.0 - load.cpu as f64 / capacity.cpu.max(1) as f64 - load.memory as f64 / capacity.memory.max(1) as f64
}

impl Packer<'_> {
    /// The fills that are equally good, with those of groups that balancing puts on a par with them.
    pub fn shortlist<'f>(&self, fills: &'f [Fill], anchor: ClassId, favourite: Option<GroupId>) -> Vec<&'f Fill> {
        let group_of = |fill: &Fill| self.context.template_nodes[fill.template_node].group;
        let mut best: Vec<&Fill> = fills.iter().collect();
        for &expander in self.context.options.expanders.iter().chain(&TIE_BREAKS) {
            if TIE_BREAKS.contains(&expander) {
                keep_lowest(&mut best, |fill| f64::from(Some(group_of(fill)) != favourite));
            }
            keep_lowest(&mut best, |fill| self.cost(expander, fill, anchor));
        }
        // An accelerator that nobody asked for is the last thing to pay for.
        keep_lowest(&mut best, |fill| self.context.template_nodes[fill.template_node].free.extended().count() as f64);

        let spreads = !self.market.classes[anchor].class.shape.spread.is_empty();
        let is_peer = |fill: &Fill, of: &Fill| {
            self.market.similar[group_of(of)].contains(&group_of(fill))
                && (spreads || fill.pattern.len() >= of.pattern.len())
        };
        fills
            .iter()
            .filter(|fill| best.iter().any(|it| it.template_node == fill.template_node || is_peer(fill, it)))
            .collect()
    }

    fn cost(&self, expander: Expander, fill: &Fill, anchor: ClassId) -> f64 {
        let template_node = &self.context.template_nodes[fill.template_node];
        let group = template_node.group;
        match expander {
            Expander::LeastWaste => waste(&fill.load, &template_node.node_spec.node.capacity),
            Expander::Price => {
                self.context.groups[group].spec.price_per_hour.map_or(f64::INFINITY, |it| it / fill.worth)
            }
            Expander::LeastNodes => {
                // In units of the anchor pod, so that one large pod weighs as much as several small ones.
                let unit = &self.market.classes[anchor].class.shape.requests;
                let units = [(fill.load.cpu, unit.cpu), (fill.load.memory, unit.memory), (fill.load.pods, unit.pods)];
                -units.iter().filter(|(_, unit)| *unit > 0).map(|&(load, unit)| load as f64 / unit as f64).sum::<f64>()
            }
            Expander::MostPods => -self.reach(fill),
            Expander::Priority => self.demerit(group),
            Expander::Random => (self.market.lottery[group] >> 40) as f64,
        }
    }

    pub fn demerit(&self, group: GroupId) -> f64 {
        self.market.priorities[group].map_or(2.0, |priority| -(priority as f64))
    }

    /// How many of the pods in line the fill's group could take, grown to its maximum.
    fn reach(&self, fill: &Fill) -> f64 {
        let template_node = &self.context.template_nodes[fill.template_node];
        let headroom =
            self.context.groups[template_node.group].spec.max_size - self.totals.by_group[template_node.group];
        let (mut nodes_left, mut pods) = (f64::from(headroom), 0.0);
        for (buyer, queue) in
            self.market.classes.iter().zip(&self.queues).filter(|(it, _)| it.suits[fill.template_node])
        {
            let per_node = copies(&buyer.class.shape.requests, &template_node.free).max(1) as f64;
            let taken = (queue.pods.len() as f64).min((nodes_left * per_node + 1e-9).floor());
            nodes_left -= taken / per_node;
            pods += taken;
        }
        pods
    }

    pub fn verdict(&self) -> Verdict {
        let queues = self.market.classes.iter().zip(&self.queues);
        let mut unplaced: Vec<i32> =
            queues.flat_map(|(buyer, queue)| queue.pods.iter().map(|_| buyer.class.shape.priority)).collect();
        unplaced.sort_by(|a, b| b.cmp(a));

        let sim = &self.context.sim;
        let (mut load, mut capacity) = <(Resources, Resources)>::default();
        for purchase in &self.bought {
            capacity.add(&sim.node(purchase.node).capacity);
            sim.placed_on(purchase.node).for_each(|pod| load.add(&sim.pod(pod).shape.requests));
        }
        let groups = || self.bought.iter().map(|purchase| self.context.template_nodes[purchase.template_node].group);
        let costs = self.context.options.expanders.iter().chain(&TIE_BREAKS).map(|expander| match expander {
            Expander::LeastWaste => waste(&load, &capacity),
            Expander::Price => {
                groups().map(|it| self.context.groups[it].spec.price_per_hour.unwrap_or(f64::INFINITY)).sum()
            }
            Expander::LeastNodes => self.bought.len() as f64,
            Expander::Priority => groups().map(|group| self.demerit(group)).fold(f64::MIN, f64::max),
            // These choose between groups, and have no view of a packing.
            Expander::MostPods | Expander::Random => 0.0,
        });
        Verdict { unplaced, costs: costs.collect() }
    }
}

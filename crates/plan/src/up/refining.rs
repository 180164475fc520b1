//! Turns greedy purchases into a plan: one that holds with every new node present, has no node to
//! spare, and is the best of those that the work allowed could try.

use super::limits::Totals;
use super::market::{ClassId, share};
use super::packer::{Packer, Purchase, Queue};
use crate::groups::GroupId;
use bellows_fit::{Checkpoint, NodeId, PodId};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// Fit checks that may go on second thoughts. Work is counted, not time, so that plans repeat.
const SEARCH_BUDGET: u64 = 300_000;
/// A node in a new domain can unseat spread pods, which need more nodes. This ends that chase.
const MAX_ROUNDS: usize = 8;
/// With this many nodes, rounding costs the mix too little for choosing node by node to beat it.
const MIX_IS_TRUSTED_FROM: usize = 200;

/// The packer before anything was bought.
pub(super) struct Outset {
    checkpoint: Checkpoint,
    queues: Vec<Queue>,
    open: usize,
    totals: Totals,
}

/// A packing, in a form that can be set up again.
struct Layout {
    bought: Vec<Purchase>,
    placements: Vec<(PodId, NodeId)>,
}

/// By class, the nodes that might take another of its pods. While nodes are only given up, none joins them.
type Havens = FxHashMap<ClassId, VecDeque<NodeId>>;

impl Packer<'_> {
    pub fn buy_best(&mut self) {
        if self.unplaced() == 0 {
            return;
        }
        let outset = self.outset();
        let wanted = |id: &usize| {
            self.market.classes.iter().zip(&self.queues).any(|(it, queue)| it.suits[*id] && !queue.pods.is_empty())
        };
        let mut favourites: Vec<GroupId> = (0..self.context.template_nodes.len())
            .filter(wanted)
            .map(|id| self.context.template_nodes[id].group)
            .collect();
        favourites.dedup();

        let is_borne_out = self.buy_mix();
        let mixed = (!self.bought.is_empty()).then(|| {
            let is_whole = is_borne_out
                && self
                    .market
                    .classes
                    .iter()
                    .zip(&self.queues)
                    .all(|(it, queue)| queue.pods.is_empty() || !it.suits.contains(&true));
            self.pack(&outset, None);
            (is_whole, (self.verdict(), self.layout()))
        });
        // In a live burst, a packing that is cheaper on paper is dearer once the scheduler has had its way.
        let is_trusted = self.bought.len() >= MIX_IS_TRUSTED_FROM || self.is_live_burst();
        if is_trusted && mixed.as_ref().is_some_and(|(is_whole, _)| *is_whole) {
            return;
        }
        self.reset(&outset);
        let start = self.context.sim.work();
        self.pack(&outset, None);
        let cost = self.context.sim.work() - start + self.log.len() as u64 * 4;
        // Choosing node by node can end badly, as with a large node for the last few pods.
        favourites.truncate(if favourites.len() < 2 { 0 } else { (SEARCH_BUDGET / cost.max(1)) as usize });
        let mut best = (self.verdict(), self.layout());
        let mixed = mixed.map(|(_, mixed)| mixed).filter(|(verdict, _)| verdict.is_better_than(&best.0));
        if favourites.is_empty() && mixed.is_none() {
            return;
        }
        for favourite in favourites {
            self.reset(&outset);
            self.pack(&outset, Some(favourite));
            let verdict = self.verdict();
            if verdict.is_better_than(&best.0) {
                best = (verdict, self.layout());
            }
        }
        let best = mixed.filter(|(verdict, _)| verdict.is_better_than(&best.0)).unwrap_or(best);
        self.restore(&outset, &best.1);
    }

    fn pack(&mut self, outset: &Outset, favourite: Option<GroupId>) {
        let mut queues = self.market.classes.iter().zip(&outset.queues);
        let spreads = queues.any(|(buyer, queue)| !queue.pods.is_empty() && !buyer.class.shape.spread.is_empty());
        for _ in 0..MAX_ROUNDS {
            self.buy_greedily(favourite);
            let after_buying = (self.unplaced(), self.bought.len());
            if spreads && self.domains_at_first != self.context.sim.domain_generation() {
                // The new nodes come up together, and each is a domain for pods placed "before" it.
                self.restore(outset, &self.layout());
            }
            self.drop_spare_nodes(outset);
            if self.unplaced() == 0 || (self.unplaced(), self.bought.len()) == after_buying {
                return;
            }
        }
    }

    fn layout(&self) -> Layout {
        let placed = |pod: PodId| Some((pod, self.context.sim.node_of(pod)?));
        Layout {
            bought: self.bought.clone(),
            placements: self.placement_order().into_iter().filter_map(placed).collect(),
        }
    }

    pub fn outset(&self) -> Outset {
        Outset {
            checkpoint: self.context.sim.checkpoint(),
            queues: self.queues.clone(),
            open: self.open.len(),
            totals: self.totals.clone(),
        }
    }

    pub fn reset(&mut self, outset: &Outset) {
        self.context.sim.rollback(outset.checkpoint);
        let nodes = self.context.sim.node_count();
        self.unsure.retain(|node, _| node.index() < nodes);
        self.queues.clone_from(&outset.queues);
        self.open.truncate(outset.open);
        self.totals.clone_from(&outset.totals);
        self.bought.clear();
        self.log.clear();
    }

    /// Adds all of a layout's nodes, then its pods: where it had them if they fit, else anywhere.
    fn restore(&mut self, outset: &Outset, layout: &Layout) {
        self.reset(outset);
        let existing = self.context.sim.node_count();
        let rebuilt: FxHashMap<NodeId, NodeId> =
            layout.bought.iter().map(|it| (it.node, self.buy(it.template_node, it.is_bet))).collect();
        let now_at = |node: NodeId| if node.index() < existing { Some(node) } else { rebuilt.get(&node).copied() };
        self.place_as_planned(layout.placements.iter().filter_map(|&(pod, node)| Some((pod, now_at(node)?))).collect());
        self.use_free_room();
    }

    /// Gives up each new node whose pods have room on the others, emptiest first.
    fn drop_spare_nodes(&mut self, outset: &Outset) {
        let mut replays = SEARCH_BUDGET / (self.log.len() as u64 + 1);
        'scan: loop {
            let sim = &self.context.sim;
            let (mut suspects, mut havens) = (self.bought.clone(), Havens::default());
            suspects.reverse();
            suspects.sort_by_cached_key(|it| -(share(sim.free(it.node), &sim.node(it.node).allocatable) * 1e9) as i64);
            for suspect in suspects {
                let sim = &self.context.sim;
                let pods: Vec<PodId> = sim.placed_on(suspect.node).collect();
                // Other placements may rest on these pods, so the whole layout has to be tried again.
                let needs_replay = pods.iter().any(|&pod| sim.is_order_dependent(pod));
                let (checkpoint, logged) = (sim.checkpoint(), self.log.len());
                if (needs_replay && replays == 0)
                    || !pods.iter().all(|&pod| self.has_haven(pod, suspect.node, &mut havens))
                {
                    continue;
                }
                let is_spare = self.rehouse(suspect.node, &pods, &havens);
                if is_spare && !needs_replay {
                    self.forget(suspect);
                    continue;
                }
                let without = is_spare.then(|| self.layout());
                self.context.sim.rollback(checkpoint);
                self.log.truncate(logged);
                if let Some(mut without) = without {
                    replays -= 1;
                    without.bought.retain(|it| it.node != suspect.node);
                    let (with, unplaced) = (self.layout(), self.unplaced());
                    self.restore(outset, &without);
                    if self.unplaced() > unplaced {
                        self.restore(outset, &with);
                    }
                    // Either way the nodes have been numbered afresh.
                    if self.bought.len() < with.bought.len()
                        || with.bought.last().map(|it| it.node) != self.bought.last().map(|it| it.node)
                    {
                        continue 'scan;
                    }
                }
            }
            return self.restart_searches();
        }
    }

    fn has_haven(&mut self, pod: PodId, home: NodeId, havens: &mut Havens) -> bool {
        let (sim, class) = (&mut self.context.sim, self.class_of[&pod]);
        let requests = &self.market.classes[class].class.shape.requests;
        let mut might_take = |node: &NodeId| sim.free(*node).covers(requests) && sim.might_take(pod, *node);
        let nodes = havens.entry(class).or_insert_with(|| self.open.iter().copied().filter(&mut might_take).collect());
        nodes.drain(..nodes.iter().take_while(|node| !might_take(node)).count());
        nodes.iter().any(|node| *node != home)
    }

    fn rehouse(&mut self, node: NodeId, pods: &[PodId], havens: &Havens) -> bool {
        pods.iter().for_each(|&pod| self.context.sim.unplace(pod));
        self.context.sim.remove_node(node);
        pods.iter().all(|&pod| {
            let class = self.class_of[&pod];
            havens[&class].iter().any(|&haven| self.try_place(class, pod, haven).is_ok())
        })
    }

    fn forget(&mut self, purchase: Purchase) {
        self.bought.retain(|it| it.node != purchase.node);
        self.unsure.remove(&purchase.node);
        self.totals.add(self.context, purchase.template_node, -1);
    }
}

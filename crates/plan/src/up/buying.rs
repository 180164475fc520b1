//! Buys nodes one at a time: the first pod in line decides which are eligible, each of those is
//! filled on trial, and the expanders choose among the fills.

use super::demand::Entitlement;
use super::market::{ClassId, TemplateNodeId, copies};
use super::packer::Packer;
use crate::groups::GroupId;
use bellows_fit::{FilterFailure, NodeId};
use bellows_model::{Owner, Resources, Str, keys};
use rustc_hash::{FxHashMap, FxHashSet};

/// One new node and what would go on it.
#[derive(Clone, Debug)]
pub(super) struct Fill {
    pub template_node: TemplateNodeId,
    pub is_bet: bool,
    /// How many pods of each class.
    pub pattern: Vec<(ClassId, usize)>,
    /// What it will hold in the end, which includes spread pods that must wait for other zones' nodes.
    pub load: Resources,
    pub worth: f64,
}

/// A class with pods in line, kept small since thousands may be scanned for each node.
struct InLine {
    class: ClassId,
    cpu: i64,
    memory: i64,
}

/// How many of one controller's pods each zone has.
type ZoneCounts = FxHashMap<Option<Str>, usize>;

impl Packer<'_> {
    /// Buys until no node would help. With `favourite`, that group wins wherever cost would decide.
    pub fn buy_greedily(&mut self, favourite: Option<GroupId>) {
        loop {
            let before = self.log.len();
            (0..self.queues.len()).for_each(|class| self.buy_for(class, favourite));
            // Only affinity and spread can turn a refusal into a fit.
            let may_fit_now = |(buyer, queue): (&super::market::Buyer, &super::packer::Queue)| {
                !queue.pods.is_empty() && buyer.class.shape.has_topology_rules()
            };
            if self.log.len() == before || !self.market.classes.iter().zip(&self.queues).any(may_fit_now) {
                return;
            }
        }
    }

    fn buy_for(&mut self, anchor: ClassId, favourite: Option<GroupId>) {
        let mut previous: Option<(Vec<TemplateNodeId>, Fill)> = None;
        let mut zones: Option<ZoneCounts> = None;
        loop {
            self.place_on_open(anchor);
            if self.queues[anchor].pods.is_empty() || self.has_its_first_node(anchor) {
                return;
            }
            // While the last winners still hold the same pods, no other group can have overtaken them.
            let repeat = previous.take().and_then(|(shortlist, last)| {
                let fills = self.trial_fills(&shortlist, anchor);
                fills.iter().any(|fill| fill.pattern == last.pattern && fill.load == last.load).then_some(fills)
            });
            let everything: Vec<TemplateNodeId> = (0..self.context.template_nodes.len()).collect();
            let fills = repeat.unwrap_or_else(|| self.trial_fills(&everything, anchor));
            let shortlist = self.shortlist(&fills, anchor, favourite);

            let spreads = self.market.classes[anchor].prefers_spread;
            let zones =
                zones.get_or_insert_with(|| if spreads { self.count_siblings(anchor) } else { ZoneCounts::default() });
            let winner = shortlist.iter().min_by_key(|fill| {
                (
                    zones.get(&self.context.template_nodes[fill.template_node].zone).copied().unwrap_or(0),
                    self.crowding(fill.template_node),
                )
            });
            let Some(&winner) = winner else { return };
            if spreads {
                *zones.entry(self.context.template_nodes[winner.template_node].zone.clone()).or_default() +=
                    winner.pattern[0].1;
            }
            self.commit(winner);
            previous = Some((shortlist.iter().map(|fill| fill.template_node).collect(), winner.clone()));
        }
    }

    /// Among equals the lowest wins: the size of a group that is balanced with others, then how many of its
    /// nodes are in the zone. Clouds fill the emptiest.
    pub fn crowding(&self, id: TemplateNodeId) -> (u32, u32) {
        let group = self.context.template_nodes[id].group;
        let balance = if self.market.similar[group].is_empty() { 0 } else { self.totals.by_group[group] };
        (
            balance,
            if self.context.groups[group].resolved.zones.len() < 2 { 0 } else { self.totals.by_template_node[id] },
        )
    }

    pub fn has_its_first_node(&self, class: ClassId) -> bool {
        let Entitlement::FirstNode(drivers) = &self.market.classes[class].class.entitlement else { return false };
        self.bought.iter().any(|purchase| {
            let csi = &self.context.template_nodes[purchase.template_node].node_spec.csi;
            csi.as_ref().is_none_or(|csi| drivers.iter().all(|driver| csi.driver(driver).is_some()))
        })
    }

    fn count_siblings(&self, class: ClassId) -> ZoneCounts {
        let sim = &self.context.sim;
        let pod = sim.pod(self.market.classes[class].class.pods[0]);
        let owner: Option<&Owner> = pod.shape.owner.as_ref();
        let mut counts = ZoneCounts::default();
        for &node in &self.open {
            let siblings = sim
                .pods_on(node)
                .filter(|it| it.shape.owner.as_ref() == owner && it.key.namespace == pod.key.namespace);
            *counts.entry(sim.node(node).zone().cloned()).or_default() += siblings.count();
        }
        counts
    }

    /// Whether a group that spans zones already has a node coming on which pods may bet.
    pub fn has_open_bet(&self, group: GroupId) -> bool {
        self.unsure.values().any(|&(other, is_bet)| other == group && is_bet)
    }

    fn in_line_besides(&self, anchor: ClassId) -> Vec<InLine> {
        let classes = self.market.classes.iter().zip(&self.queues).enumerate();
        classes
            .filter(|(class, (_, queue))| *class != anchor && !queue.pods.is_empty())
            .map(|(class, (it, _))| InLine {
                class,
                cpu: it.class.shape.requests.cpu,
                memory: it.class.shape.requests.memory,
            })
            .collect()
    }

    fn trial_fills(&mut self, template_nodes: &[TemplateNodeId], anchor: ClassId) -> Vec<Fill> {
        let buyer = &self.market.classes[anchor];
        let (mut fills, mut others) = (Vec::new(), None);
        for &id in template_nodes.iter().filter(|&&id| buyer.suits[id]) {
            let template_node = &self.context.template_nodes[id];
            let is_bet = buyer.zone_bound.contains(&template_node.group);
            let is_barred = is_bet && (buyer.has_sure_offer || self.has_open_bet(template_node.group));
            if !is_barred && self.totals.refusal(self.context, template_node).is_none() {
                let before = self.context.sim.checkpoint();
                let node = template_node.build(&mut self.context.sim);
                // Not before it is needed, since each of thousands of classes may fit nowhere.
                if others.is_none() && self.context.sim.check(self.queues[anchor].pods[0], node).is_ok() {
                    others = Some(self.in_line_besides(anchor));
                }
                fills.extend(others.as_ref().and_then(|others| self.fill(node, id, is_bet, anchor, others)));
                self.context.sim.rollback(before);
            }
        }
        let is_known = |fill: &Fill| {
            !self.context.groups[self.context.template_nodes[fill.template_node].group].has_unknown_capacity()
        };
        if fills.iter().any(is_known) {
            fills.retain(is_known);
        }
        // A pod that spreads or gathers by zone is better served by a group whose zone is certain.
        let shape = &buyer.class.shape;
        let terms = shape.affinity.iter().chain(&shape.anti_affinity).map(|term| &term.topology_key);
        let minds_zones = terms.chain(shape.spread.iter().map(|it| &it.topology_key)).any(|key| key != keys::HOSTNAME);
        let is_sure =
            |fill: &Fill| !self.context.groups[self.context.template_nodes[fill.template_node].group].spans_zones();
        if minds_zones && fills.iter().any(is_sure) {
            fills.retain(is_sure);
        }
        fills
    }

    /// Fills an empty node with the anchor's class and then with whatever else fits.
    fn fill(
        &mut self,
        node: NodeId,
        template_node: TemplateNodeId,
        is_bet: bool,
        anchor: ClassId,
        others: &[InLine],
    ) -> Option<Fill> {
        let group = self.context.template_nodes[template_node].group;
        let mut fill = Fill { template_node, is_bet, pattern: Vec::new(), load: Resources::default(), worth: 0.0 };
        let mut held_back = Vec::new();
        let (mut first, mut others) = (Some(anchor), others.iter());
        let mut next = |free: &Resources| {
            let (cpu, memory) = (free.cpu.max(0), free.memory.max(0));
            first.take().or_else(|| Some(others.find(|it| it.cpu <= cpu && it.memory <= memory)?.class))
        };
        while let Some(class) = next(self.context.sim.free(node)) {
            let buyer = &self.market.classes[class];
            if !buyer.suits[template_node] || !self.may_count_on(class, group, is_bet) {
                continue;
            }
            let (sim, shape) = (&mut self.context.sim, &buyer.class.shape);
            let mut count = 0;
            for &pod in &self.queues[class].pods {
                match if sim.free(node).covers(&shape.requests) {
                    sim.try_place(pod, node)
                } else {
                    Err(FilterFailure::Resources)
                } {
                    Ok(()) => count += 1,
                    Err(FilterFailure::Skew(rule)) if shape.spread[rule].topology_key != keys::HOSTNAME => {
                        held_back.push((class, count));
                        break;
                    }
                    Err(_) => break,
                }
                fill.load.add(&shape.requests);
                fill.worth += buyer.worth;
            }
            if count > 0 {
                fill.pattern.push((class, count));
            } else if class == anchor {
                return None;
            }
        }
        self.count_latecomers(&mut fill, node, &held_back);
        Some(fill)
    }

    /// Credits a fill with the spread pods that can follow once the other zones have nodes too.
    fn count_latecomers(&self, fill: &mut Fill, node: NodeId, held_back: &[(ClassId, usize)]) {
        let mut free = self.context.sim.free(node).clone();
        for &(class, placed) in held_back {
            let buyer = &self.market.classes[class];
            let shape = &buyer.class.shape;
            if !shape.anti_affinity.is_empty() || !shape.host_ports.is_empty() {
                continue;
            }
            let offers = self.context.template_nodes.iter().zip(&buyer.suits).filter(|(_, suits)| **suits);
            let zones = offers.map(|(template_node, _)| &template_node.zone).collect::<FxHashSet<_>>().len();
            let fair_share = self.queues[class].pods.len().div_ceil(zones).saturating_sub(placed);
            for _ in 0..fair_share.min(copies(&shape.requests, &free)) {
                free.subtract(&shape.requests);
                fill.load.add(&shape.requests);
                fill.worth += buyer.worth;
            }
        }
    }

    fn commit(&mut self, fill: &Fill) {
        let node = self.buy(fill.template_node, fill.is_bet);
        for &(class, count) in &fill.pattern {
            for pod in self.queues[class].pods.drain(..count).collect::<Vec<_>>() {
                self.context.sim.place(pod, node);
                self.record(pod);
            }
        }
    }

    /// With `--enforce-node-group-min-size`, grows groups that are still below their minimum.
    pub fn meet_minimums(&mut self) {
        for id in
            (0..self.context.template_nodes.len()).filter(|_| self.context.options.enforce_min_size).collect::<Vec<_>>()
        {
            let group = self.context.template_nodes[id].group;
            while self.totals.by_group[group] < self.context.groups[group].spec.min_size
                && self.totals.refusal(self.context, &self.context.template_nodes[id]).is_none()
            {
                self.buy(id, false);
            }
        }
    }
}

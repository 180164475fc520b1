//! Chooses the mix of machines for all the pods at once, as a cutting-stock problem.
//!
//! The search sees only sizes, so it merely proposes. Every placement still has to pass the
//! simulation, and what does not is left in line.

mod blend;
mod columns;
mod knapsack;
mod objective;
mod rows;
mod simplex;

use super::buying::Fill;
use super::market::TemplateNodeId;
use super::packer::Packer;
use bellows_fit::{NodeId, PodId};
use bellows_model::{Resources, Str};
use columns::{Machine, cheapest_cover};
use knapsack::DIMENSIONS;
use objective::Objective;
use rows::Row;
use rustc_hash::FxHashMap;

/// A group that reaches its maximum, or a pod that does not fit as proposed, calls for another search.
const MAX_SEARCHES: usize = 4;

/// Rows, and how many pods of each go on one node.
type Counts = [(usize, u32)];

/// What this mix has put in each zone so far.
#[derive(Default)]
struct ZoneLoads {
    /// The scheduler gives other pods the spread pods' room, unless each zone has its part of the rest.
    are_evened: bool,
    cpu: FxHashMap<Option<Str>, i64>,
    pods: FxHashMap<(usize, Option<Str>), u32>,
}

impl Packer<'_> {
    /// Returns whether the simulation bore out nearly all that the first search proposed.
    pub fn buy_mix(&mut self) -> bool {
        let Some(objective) = Objective::of(self) else { return false };
        let are_evened = self.market.classes.iter().any(|buyer| !buyer.class.shape.spread.is_empty());
        let mut is_borne_out = None;
        for _ in 0..MAX_SEARCHES {
            let costs = objective.costs(self);
            let (rows, unplaced) = (self.rows(objective, &costs), self.unplaced());
            if rows.is_empty() {
                break;
            }
            let demand: Vec<u32> = rows.iter().map(|row| row.demand).collect();
            let mut cover = cheapest_cover(&self.machines(&rows, costs), &demand);
            // Patterns with a choice of zone come last, and even the zones out.
            cover.sort_by_key(|(pattern, _)| pattern.counts.iter().map(|&(row, _)| rows[row].offers().len()).min());
            let (mut existing_nodes, mut zones) =
                (vec![Vec::new(); rows.len()], ZoneLoads { are_evened, ..ZoneLoads::default() });
            for (pattern, uses) in cover {
                for node in self.buy_for_pattern(&pattern.counts, uses, &rows, &mut zones) {
                    pattern
                        .counts
                        .iter()
                        .for_each(|&(row, count)| existing_nodes[row].extend((0..count).map(|it| (it, node))));
                }
            }
            self.place_as_planned(self.deal(&rows, existing_nodes));
            is_borne_out.get_or_insert(self.unplaced() * 5 < unplaced);
            self.use_free_room();
            if self.unplaced() == unplaced {
                break;
            }
        }
        is_borne_out.unwrap_or(false)
    }

    /// One for each kind of node that the rows can tell apart.
    fn machines(&self, rows: &[Row], costs: Vec<f64>) -> Vec<Machine> {
        let mut offered: Vec<Machine> = costs.into_iter().map(|cost| Machine { cost, pieces: Vec::new() }).collect();
        for (index, row) in rows.iter().enumerate() {
            row.offers()
                .iter()
                .for_each(|&id| offered[id].pieces.push(row.piece(index, &self.context.template_nodes[id])));
        }
        offered.sort_by(|a, b| a.cost.total_cmp(&b.cost));
        let mut machines: Vec<Machine> = Vec::new();
        for machine in offered.into_iter().filter(|machine| !machine.pieces.is_empty()) {
            if machines.iter().all(|cheaper| cheaper.pieces != machine.pieces) {
                machines.push(machine);
            }
        }
        machines
    }

    /// Up to `uses` nodes, from the groups that the expanders like best of those that can hold the pattern.
    fn buy_for_pattern(&mut self, counts: &Counts, uses: u32, rows: &[Row], zones: &mut ZoneLoads) -> Vec<NodeId> {
        let fills = self.fills_holding(counts, rows);
        let Some(anchor) = fills.first().map(|fill| fill.pattern[0].0) else { return Vec::new() };
        let shortlist = self.shortlist(&fills, anchor, None);
        let buyer = |row: &Row| &self.market.classes[row.lots[0].class];
        let goes_round = counts.iter().map(|it| it.0).find(|&row| buyer(&rows[row]).prefers_spread);
        let mut nodes = Vec::new();
        for _ in 0..uses {
            let template_nodes = &self.context.template_nodes;
            let open = shortlist
                .iter()
                .filter(|it| self.totals.refusal(self.context, &template_nodes[it.template_node]).is_none());
            let winner = open.min_by_key(|fill| {
                let zone = &template_nodes[fill.template_node].zone;
                let siblings = goes_round.and_then(|row| zones.pods.get(&(row, zone.clone())));
                (siblings, self.crowding(fill.template_node), zones.cpu.get(zone).filter(|_| zones.are_evened))
            });
            let Some(winner) = winner else { break };
            let zone = &template_nodes[winner.template_node].zone;
            let cpu = zones.cpu.entry(zone.clone()).or_default();
            *cpu = cpu.saturating_add(winner.load.cpu);
            counts.iter().for_each(|&(row, count)| *zones.pods.entry((row, zone.clone())).or_default() += count);
            nodes.push(self.buy(winner.template_node, false));
        }
        nodes
    }

    fn fills_holding(&self, counts: &Counts, rows: &[Row]) -> Vec<Fill> {
        let holds = |id: &&TemplateNodeId| {
            let mut used = [0.0; DIMENSIONS];
            counts.iter().all(|&(row, count)| {
                let shares = rows[row].shares(&self.context.template_nodes[**id]);
                used = std::array::from_fn(|it| used[it] + shares[it] * f64::from(count));
                rows[row].offers().binary_search(id).is_ok() && used.iter().all(|&used| used < 1.0 + 1e-9)
            })
        };
        let mut load = Resources::default();
        counts.iter().for_each(|&(row, count)| (0..count).for_each(|_| load.add(&rows[row].size)));
        let pattern: Vec<_> = counts.iter().map(|&(row, count)| (rows[row].lots[0].class, count as usize)).collect();
        let fill = |&template_node| Fill {
            template_node,
            is_bet: false,
            pattern: pattern.clone(),
            load: load.clone(),
            worth: 1.0,
        };
        counts.first().into_iter().flat_map(|&(row, _)| rows[row].offers()).filter(holds).map(fill).collect()
    }

    /// Gives each row's pods its seats, which are numbered within each node.
    fn deal(&self, rows: &[Row], existing_nodes: Vec<Vec<(u32, NodeId)>>) -> Vec<(PodId, NodeId)> {
        let mut planned = Vec::new();
        for (index, (row, mut existing_nodes)) in rows.iter().zip(existing_nodes).enumerate() {
            // Going round the nodes keeps a class's pods apart. Turning about keeps any node from getting
            // the largest pod of every row.
            existing_nodes
                .sort_by_key(|&(existing, node)| (existing, if index % 2 == 0 { node.index() } else { !node.index() }));
            let turns = row.lots.iter().flat_map(|lot| {
                let spreads = !self.market.classes[lot.class].class.shape.spread.is_empty();
                lot.pods.iter().enumerate().map(move |(turn, &pod)| (if spreads { turn } else { 0 }, lot.class, pod))
            });
            planned.extend(turns.zip(existing_nodes).map(|((turn, class, pod), (_, node))| ((turn, class), pod, node)));
        }
        // Spread pods fit only if their zones take turns.
        planned.sort_by_key(|(turn, ..)| *turn);
        planned.into_iter().map(|(_, pod, node)| (pod, node)).collect()
    }
}

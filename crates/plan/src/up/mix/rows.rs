//! The pods in line as a few rows of like pods, which is all that the search for a mix sees of them.

use super::blend::BlendCosts;
use super::knapsack::{Piece, Shares};
use super::objective::Objective;
use crate::groups::TemplateNodeInfo;
use crate::up::demand::Entitlement;
use crate::up::market::{ClassId, TemplateNodeId};
use crate::up::packer::Packer;
use bellows_fit::{FilterFailure, NodeId, PodId};
use bellows_model::{CPU, MEMORY, PODS, Resources, Str, keys};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

const MAX_ROWS: usize = 160;
/// While there are too many rows, sizes within each of these ratios in turn count as one.
const COARSENESS: [f64; 7] = [1.0, 1.1, 1.2, 1.3, 1.45, 1.7, 2.0];

/// What the pods of a row have in common, size aside.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Needs {
    /// Sorted.
    offers: Vec<TemplateNodeId>,
    /// Two pods of one class may not share a node.
    keeps_apart: bool,
    /// One for each volume to attach.
    drivers: Vec<Str>,
    /// One storage class for each claim that needs a local disk.
    disks: Vec<Str>,
}

/// Pods of one class. A class that spreads has one lot for each zone.
pub(super) struct Lot {
    pub class: ClassId,
    pub pods: Vec<PodId>,
    needs: Needs,
}

pub(super) struct Row {
    /// The longest first.
    pub lots: Vec<Lot>,
    /// The mean of its pods' requests.
    pub size: Resources,
    pub demand: u32,
}

impl Row {
    fn new(mut lots: Vec<Lot>, packer: &Packer) -> Self {
        lots.sort_by_key(|lot| std::cmp::Reverse(lot.pods.len()));
        let demand: usize = lots.iter().map(|lot| lot.pods.len()).sum();
        let mean = |name: &str| {
            let total = |lot: &Lot| i128::from(packer.requests(lot.class).get(name)) * lot.pods.len() as i128;
            (lots.iter().map(total).sum::<i128>() / demand as i128) as i64
        };
        let size = packer.requests(lots[0].class).iter().map(|(name, _)| (name, mean(name))).collect();
        Self { size, demand: demand as u32, lots }
    }

    pub fn offers(&self) -> &[TemplateNodeId] {
        &self.lots[0].needs.offers
    }

    pub fn shares(&self, template_node: &TemplateNodeInfo) -> Shares {
        let (needs, host) = (&self.lots[0].needs, &template_node.node_spec);
        let of = |name: &str| self.size.get(name) as f64 / template_node.free.get(name).max(1) as f64;
        let others = self.size.iter().filter(|(name, _)| ![CPU, MEMORY, PODS].contains(name)).map(|(name, _)| of(name));
        let slots = needs.drivers.iter().filter_map(|driver| {
            let limit = host.csi.as_ref()?.driver(driver)?.attach_limit?;
            Some(needs.drivers.iter().filter(|it| *it == driver).count() as f64 / f64::from(limit))
        });
        let disks = needs.disks.iter().map(|class| {
            let published = host.future_volumes.iter().filter(|volume| volume.class == *class).count();
            needs.disks.iter().filter(|it| *it == class).count() as f64 / published as f64
        });
        // One pod is known to fit, whatever these sums say.
        [of(CPU), of(MEMORY), of(PODS), others.fold(0.0, f64::max), slots.chain(disks).fold(0.0, f64::max)]
            .map(|share| share.clamp(0.0, 1.0))
    }

    pub fn piece(&self, row: usize, template_node: &TemplateNodeInfo) -> Piece {
        let shares = self.shares(template_node);
        let fitting = (1.0 / shares.iter().copied().fold(0.0, f64::max) + 1e-9) as u32;
        let allowed = self.demand / if self.lots[0].needs.keeps_apart { self.lots[0].pods.len() as u32 } else { 1 };
        Piece { row, shares, most: fitting.min(allowed) }
    }
}

impl Packer<'_> {
    fn requests(&self, class: ClassId) -> &Resources {
        &self.market.classes[class].class.shape.requests
    }

    /// Pods whose rules a row cannot express are left out.
    pub(super) fn rows(&mut self, objective: Objective, costs: &[f64]) -> Vec<Row> {
        let is_open = |it: &TemplateNodeInfo| {
            let group = &self.context.groups[it.group];
            !group.has_unknown_capacity() && !group.is_proposed() && self.totals.refusal(self.context, it).is_none()
        };
        let open: Vec<bool> = self.context.template_nodes.iter().map(is_open).collect();
        let blend = self.is_live_burst().then(|| BlendCosts::new(self, costs));
        let (spreading, mut lots): (Vec<Lot>, Vec<Lot>) = (0..self.queues.len())
            .filter_map(|class| self.lot(class, &open, objective))
            .partition(|lot| !self.market.classes[lot.class].class.shape.spread.is_empty());
        lots.extend(self.split_by_zone(spreading));
        for Lot { needs, .. } in &mut lots {
            blend.iter().for_each(|blend| blend.narrow(&mut needs.offers));
        }

        let mut kinds = FxHashMap::default();
        let kinds: Vec<usize> = lots.iter().map(|lot| number(&mut kinds, &lot.needs)).collect();
        let numbered = |ratio: f64| {
            let step = |amount: i64| if ratio > 1.0 { (amount as f64).log(ratio) as i64 } else { amount };
            let mut rows = FxHashMap::default();
            let row = |(lot, kind): (&Lot, &usize)| {
                let size: Vec<_> = self.requests(lot.class).iter().map(|(name, amount)| (name, step(amount))).collect();
                Some(number(&mut rows, (*kind, size))).filter(|&row| row < MAX_ROWS)
            };
            lots.iter().zip(&kinds).map(row).collect::<Option<Vec<usize>>>()
        };
        let mut rows: BTreeMap<usize, Vec<Lot>> = BTreeMap::new();
        for (row, lot) in COARSENESS.into_iter().find_map(numbered).into_iter().flatten().zip(lots) {
            rows.entry(row).or_default().push(lot);
        }
        rows.into_values().map(|lots| Row::new(lots, self)).collect()
    }

    fn lot(&self, class: ClassId, open: &[bool], objective: Objective) -> Option<Lot> {
        let (buyer, sim) = (&self.market.classes[class], &self.context.sim);
        let (shape, &pod) = (&buyer.class.shape, self.queues[class].pods.front()?);
        let is_expressible = matches!(buyer.class.entitlement, Entitlement::Full | Entitlement::NewNodeOnly)
            && shape.affinity.is_empty()
            && shape.anti_affinity.iter().all(|term| term.topology_key == keys::HOSTNAME)
            && shape.spread.iter().all(|rule| rule.topology_key == keys::ZONE);
        let is_sure = |id: &TemplateNodeId| {
            let group = self.context.template_nodes[*id].group;
            !buyer.zone_bound.contains(&group) && (shape.spread.is_empty() || !self.context.groups[group].spans_zones())
        };
        let offers = (0..open.len()).filter(|&id| is_expressible && open[id] && buyer.suits[id]);
        let mut offers = objective.preferred(self, offers.collect());
        offers.retain(is_sure);
        let needs = Needs {
            offers,
            keeps_apart: !shape.host_ports.is_empty() || sim.has_self_anti_affinity(pod),
            drivers: sim.drivers_needed(pod).cloned().collect(),
            disks: sim.waiting_classes(pod).filter(|it| it.is_static()).map(|it| it.name.clone()).collect(),
        };
        (!needs.offers.is_empty()).then(|| Lot {
            class,
            pods: self.queues[class].pods.iter().copied().collect(),
            needs,
        })
    }

    /// Deals spread pods out to zones as their constraints allow, on trial nodes with no limit of room.
    fn split_by_zone(&mut self, lots: Vec<Lot>) -> Vec<Lot> {
        let (sim, template_nodes) = (&mut self.context.sim, &self.context.template_nodes);
        let before = sim.checkpoint();
        let mut nodes: FxHashMap<TemplateNodeId, NodeId> = FxHashMap::default();
        let mut deals = Vec::new();
        for Lot { class, pods, needs } in lots {
            let mut by_zone: BTreeMap<&Option<Str>, Vec<TemplateNodeId>> = BTreeMap::new();
            needs.offers.iter().for_each(|&id| by_zone.entry(&template_nodes[id].zone).or_default().push(id));
            let hands = by_zone.into_values().map(|offers| {
                let node = *nodes.entry(offers[0]).or_insert_with(|| template_nodes[offers[0]].build(sim));
                (node, Lot { class, pods: Vec::new(), needs: Needs { offers, ..needs.clone() } })
            });
            deals.push((pods, hands.collect::<Vec<_>>()));
        }
        // One class may have to wait for another that counts toward the same constraint.
        let mut is_moving = true;
        while std::mem::take(&mut is_moving) {
            for (pods, hands) in &mut deals {
                while let Some(&pod) = pods.last() {
                    let is_allowed = |(node, _): &&mut (NodeId, Lot)| {
                        !matches!(
                            sim.run_topology_filters(pod, *node),
                            Err(FilterFailure::Skew(_) | FilterFailure::SpreadKeyMissing(_))
                        )
                    };
                    let Some((node, lot)) = hands.iter_mut().filter(is_allowed).min_by_key(|it| it.1.pods.len()) else {
                        break;
                    };
                    sim.place(pod, *node);
                    lot.pods.extend(pods.pop());
                    is_moving = true;
                }
            }
        }
        sim.rollback(before);
        deals.into_iter().flat_map(|(_, hands)| hands).map(|(_, lot)| lot).filter(|lot| !lot.pods.is_empty()).collect()
    }
}

/// Numbers keys in the order in which they first appear.
fn number<K: std::hash::Hash + Eq>(numbers: &mut FxHashMap<K, usize>, key: K) -> usize {
    let next = numbers.len();
    *numbers.entry(key).or_insert(next)
}

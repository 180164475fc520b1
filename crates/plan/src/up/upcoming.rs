//! Nodes that are on their way, and keeping pods on the nodes that were bought for them.

use super::market::BlueprintId;
use super::packer::Packer;
use crate::groups::GroupId;
use bellows_fit::{NodeId, PodId};
use bellows_model::{ObjectKey, PodRole, Str};
use rustc_hash::FxHashMap;

/// A pod that a plan put on a node that was not ready for it yet.
///
/// Packing the same pods afresh can need more nodes than the packing that chose those nodes, and
/// the difference would be bought a second time.
#[derive(Clone, Debug)]
pub struct Expected {
    pod: ObjectKey,
    group: Str,
    /// Equal for pods that share a node.
    node: usize,
}

impl Packer<'_> {
    pub fn add_upcoming(&mut self) {
        let pods = self.unplaced();
        for id in 0..self.stage.groups.len() {
            let of_group = (0..self.stage.blueprints.len()).filter(|&it| self.stage.blueprints[it].group == id);
            let blueprints: Vec<BlueprintId> = of_group.collect();
            let members = &self.stage.groups[id].members;
            let in_zone = |it: &BlueprintId| {
                members.iter().filter(|node| node.zone() == self.stage.blueprints[*it].zone.as_ref()).count()
            };
            let mut population: Vec<usize> = blueprints.iter().map(in_zone).collect();
            let mut bet = self.wanted_zone(id, &blueprints);
            // More nodes than pods change nothing, once every zone has one.
            for _ in 0..(self.stage.groups[id].upcoming as usize).min(pods + blueprints.len()) {
                // Clouds launch into the zone that has the fewest.
                let Some(zone) = bet.or((0..blueprints.len()).min_by_key(|&zone| population[zone])) else { break };
                population[zone] += 1;
                let purchase = self.add(blueprints[zone], bet.take().is_some());
                self.upcoming.push(purchase);
            }
        }
    }

    /// The zone that the first pod with no surer offer hopes a node of this group lands in.
    fn wanted_zone(&self, group: GroupId, blueprints: &[BlueprintId]) -> Option<usize> {
        let buyer = self.market.classes.iter().find(|it| it.zone_bound.contains(&group) && !it.has_sure_offer)?;
        blueprints.iter().position(|&blueprint| buyer.suits[blueprint])
    }

    /// Puts pods that were to share a node on one empty node of the same group.
    pub fn follow(&mut self, expected: &[Expected]) {
        if expected.is_empty() {
            return;
        }
        let sim = &self.stage.sim;
        let pods: FxHashMap<ObjectKey, PodId> =
            self.class_of.keys().map(|&pod| (sim.pod(pod).key.clone(), pod)).collect();
        let mut vacant: FxHashMap<Str, Vec<NodeId>> = FxHashMap::default();
        for &node in &self.open {
            if let Some(group) =
                self.group_of(node).filter(|_| sim.pods_on(node).all(|pod| pod.shape.role != PodRole::Workload))
            {
                vacant.entry(self.stage.groups[group].spec.name.clone()).or_default().push(node);
            }
        }
        let mut chosen: FxHashMap<usize, Option<NodeId>> = FxHashMap::default();
        let mut planned = Vec::new();
        for entry in expected {
            let Some(&pod) = pods.get(&entry.pod) else { continue };
            let node = *chosen.entry(entry.node).or_insert_with(|| {
                let nodes = vacant.get_mut(&entry.group)?;
                let position = nodes.iter().position(|&node| self.stage.sim.check_alone(pod, node).is_ok())?;
                Some(nodes.remove(position))
            });
            planned.extend(node.map(|node| (pod, node)));
        }
        self.place_as_planned(planned);
    }

    pub fn expectations<'p>(&self, pods: impl Iterator<Item = &'p PodId>) -> Vec<Expected> {
        let expectation = |&pod: &PodId| {
            let node = self.stage.sim.node_of(pod)?;
            let group = self.stage.groups[self.group_of(node)?].spec.name.clone();
            let is_new = self.stage.seats.get(node.index()).is_none_or(|seat| self.stage.around().is_young(&seat.node));
            is_new.then(|| Expected { pod: self.stage.sim.pod(pod).key.clone(), group, node: node.index() })
        };
        pods.filter_map(expectation).collect()
    }

    fn group_of(&self, node: NodeId) -> Option<GroupId> {
        if let Some(seat) = self.stage.seats.get(node.index()) {
            return seat.membership.as_ref().map(|membership| membership.group);
        }
        let purchases = if self.is_new(node) { &self.bought } else { &self.upcoming };
        let position = purchases.binary_search_by_key(&node, |purchase| purchase.node).ok()?;
        Some(self.stage.blueprints[purchases[position].blueprint].group)
    }
}

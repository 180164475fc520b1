//! Nodes that are on their way, and keeping pods on the nodes that were bought for them.

use super::market::{Buyer, TemplateNodeId};
use super::nomination::{NewNodeRef, Nomination, Place};
use super::packer::Packer;
use crate::groups::GroupId;
use bellows_fit::{NodeId, PodId};
use bellows_model::{ObjectKey, PodRole, Str};
use rustc_hash::FxHashMap;

impl Packer<'_> {
    fn add_upcoming(&mut self) {
        let pods = self.class_of.len();
        for id in 0..self.context.groups.len() {
            let of_group =
                (0..self.context.template_nodes.len()).filter(|&it| self.context.template_nodes[it].group == id);
            let template_nodes: Vec<TemplateNodeId> = of_group.collect();
            let mut bet = self.wanted_zone(id, &template_nodes);
            let position = |zone: &Str| {
                template_nodes.iter().position(|&it| self.context.template_nodes[it].zone.as_ref() == Some(zone))
            };
            let mut placed =
                self.context.groups[id].upcoming_zones.iter().filter_map(position).collect::<Vec<_>>().into_iter();
            let most = pods + template_nodes.len() + placed.len();
            // More nodes than pods change nothing, once every zone has one.
            for _ in 0..(self.context.groups[id].upcoming as usize).min(most) {
                if let Some(zone) = placed.next() {
                    self.totals.by_template_node[template_nodes[zone]] += 1;
                    let purchase = self.add(template_nodes[zone], false);
                    self.unsure.remove(&purchase.node);
                    self.upcoming.push(purchase);
                    continue;
                }
                // Clouds launch into the zone that has the fewest.
                let Some(zone) = bet
                    .or((0..template_nodes.len())
                        .min_by_key(|&zone| self.totals.by_template_node[template_nodes[zone]]))
                else {
                    break;
                };
                self.totals.by_template_node[template_nodes[zone]] += 1;
                let purchase = self.add(template_nodes[zone], bet.take().is_some());
                self.upcoming.push(purchase);
            }
        }
    }

    /// The zone that the first pod with no surer offer hopes a node of this group lands in.
    fn wanted_zone(&self, group: GroupId, template_nodes: &[TemplateNodeId]) -> Option<usize> {
        let buyer = self.market.classes.iter().find(|it| it.zone_bound.contains(&group) && !it.has_sure_offer)?;
        template_nodes.iter().position(|&template_node| buyer.suits[template_node])
    }

    /// Uses the room that exists or is on its way. As the scheduler departs from the previous plan, what is
    /// left of that plan can pack worse than a fresh start, so then both are tried.
    pub fn fill_room(&mut self, expected: &[Nomination]) {
        // While more pods keep arriving, a fresh start would leave over only those that pack worst.
        let is_draining = self.is_live_burst() && self.hopefuls().map(|(_, pods)| pods).sum::<usize>() < expected.len();
        let outset = self.outset();
        let fill = |packer: &mut Self, expected: &[Nomination]| {
            packer.upcoming.clear();
            packer.reset(&outset);
            packer.resume(expected);
            packer.use_free_room();
            packer.hopefuls().map(|(buyer, pods)| buyer.worth * pods as f64).sum::<f64>()
        };
        let shortfall = fill(self, expected);
        if shortfall > 0.0 && is_draining && fill(self, &[]) >= shortfall {
            fill(self, expected);
        }
    }

    /// The classes that some new node would suit, and how many pods each has in line.
    fn hopefuls(&self) -> impl Iterator<Item = (&Buyer, usize)> {
        let classes = self.market.classes.iter().zip(&self.queues);
        classes.filter(|(it, _)| it.suits.contains(&true)).map(|(it, queue)| (it, queue.pods.len()))
    }

    /// Adds the nodes that are on their way, and puts pods where the previous plan had them.
    fn resume(&mut self, expected: &[Nomination]) {
        let sim = &self.context.sim;
        let known = self.class_of.keys().filter(|_| !expected.is_empty());
        let pods: FxHashMap<&ObjectKey, PodId> = known.map(|&pod| (&sim.pod(pod).key, pod)).collect();
        let expected: Vec<(PodId, &Place)> =
            expected.iter().filter_map(|it| Some((*pods.get(&it.pod)?, &it.place))).collect();

        // The scheduler gets to these before the other nodes exist, and so before they count as domains.
        let named = expected.iter().filter_map(|&(pod, place)| match place {
            Place::Existing(node) => Some((pod, *self.context.node_ids.get(node)?)),
            Place::New(_) => None,
        });
        self.place_as_planned(named.collect());

        self.add_upcoming();
        let mut vacant = if expected.is_empty() { FxHashMap::default() } else { self.vacant_nodes() };
        let mut chosen: FxHashMap<(&Str, usize), Option<NodeId>> = FxHashMap::default();
        // In the order that the plan had, since a spread pod may fit only at its turn.
        let mut planned = Vec::new();
        for (pod, place) in expected {
            let (group, number) = match place {
                _ if self.context.sim.node_of(pod).is_some() => continue,
                Place::Existing(node) => {
                    planned.extend(self.context.node_ids.get(node).map(|&node| (pod, node)));
                    continue;
                }
                Place::New(NewNodeRef(group, number)) => (group, number),
            };
            let node = *chosen.entry((group, *number)).or_insert_with(|| {
                let nodes = vacant.get_mut(group)?;
                let position = nodes.iter().position(|&node| self.context.sim.run_node_filters(pod, node).is_ok())?;
                Some(nodes.remove(position))
            });
            planned.extend(node.map(|node| (pod, node)));
        }
        self.place_as_planned(planned);
    }

    /// By group, the new nodes that have no workload yet.
    fn vacant_nodes(&self) -> FxHashMap<Str, Vec<NodeId>> {
        let mut vacant: FxHashMap<Str, Vec<NodeId>> = FxHashMap::default();
        let is_vacant = |node: &&NodeId| {
            self.is_within_startup_time(**node)
                && self.context.sim.pods_on(**node).all(|pod| pod.shape.role != PodRole::Workload)
        };
        for &node in self.open.iter().filter(is_vacant) {
            if let Some(group) = self.group_of(node) {
                vacant.entry(self.context.groups[group].spec.name.clone()).or_default().push(node);
            }
        }
        vacant
    }

    fn is_within_startup_time(&self, node: NodeId) -> bool {
        self.context
            .existing_nodes
            .get(node.index())
            .is_none_or(|existing| self.context.rules_for_node(existing).is_within_startup_time(&existing.node))
    }

    pub fn expectations<'p>(&self, pods: impl Iterator<Item = &'p PodId> + Clone) -> Vec<Nomination> {
        let placed = pods.filter_map(|&pod| Some((pod, self.context.sim.node_of(pod)?)));
        if !placed.clone().any(|(_, node)| self.is_within_startup_time(node)) {
            return Vec::new();
        }
        let mut counts = vec![0; self.context.groups.len()];
        let mut new_nodes = FxHashMap::default();
        for purchase in self.bought.iter().chain(&self.upcoming) {
            let group = self.context.template_nodes[purchase.template_node].group;
            new_nodes.insert(purchase.node, NewNodeRef(self.context.groups[group].spec.name.clone(), counts[group]));
            counts[group] += 1;
        }
        let expectation = |(pod, node): (PodId, NodeId)| {
            let place = match self.context.existing_nodes.get(node.index()) {
                Some(existing) => Place::Existing(existing.node.name.clone()),
                None => Place::New(new_nodes.get(&node)?.clone()),
            };
            Some(Nomination { pod: self.context.sim.pod(pod).key.clone(), place, launch: None })
        };
        placed.filter_map(expectation).collect()
    }

    fn group_of(&self, node: NodeId) -> Option<GroupId> {
        if let Some(existing) = self.context.existing_nodes.get(node.index()) {
            return existing.membership.as_ref().map(|membership| membership.group);
        }
        let purchases = if self.is_new(node) { &self.bought } else { &self.upcoming };
        let position = purchases.binary_search_by_key(&node, |purchase| purchase.node).ok()?;
        Some(self.context.template_nodes[purchases[position].template_node].group)
    }
}

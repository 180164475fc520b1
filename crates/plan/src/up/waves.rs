//! Which of a large plan's nodes to ask for first.
//!
//! The scheduler spreads pods evenly, whatever the plan says. Given room for all of them it leaves
//! gaps that no remaining pod fits, and given less it fills every node. So it pays to let it fill
//! the first nodes, and to plan again for the pods that are then left.

use super::packer::Purchase;
use super::{Estimate, scale_ups};
use crate::groups::GroupId;
use bellows_model::{Resources, ScaleUp, Str};
use petgraph::unionfind::UnionFind;
use std::collections::{BTreeMap, BTreeSet};

/// From this many nodes, a wave is left to settle before a little more is added to it.
const NOTABLE: u32 = 20;
/// From this many, its tail is held back.
const LARGE: u32 = 50;
/// The part of the cores that comes before the tail.
const HEAD: f64 = 2.0 / 3.0;

/// Nodes that were asked for, and that the scheduler has yet to fill.
#[derive(Clone, Debug, Default)]
pub struct Wave {
    /// By group.
    pub nodes: BTreeMap<Str, u32>,
    /// It is for pods that were held back once already.
    pub is_tail: bool,
}

impl Estimate {
    /// How many pending pods have room on nodes that exist or are on their way.
    pub fn pods_with_room(&self) -> usize {
        self.order[0].len()
    }

    /// The part of `scale_up` that should not wait for the wave.
    pub fn due_now(&self, wave: &Wave) -> Vec<ScaleUp> {
        if wave.nodes.values().sum::<u32>() + (self.bought.len() as u32) < NOTABLE {
            return self.scale_up.clone();
        }
        // Groups that can take the same pods form a pool. One pool never waits for another.
        let mut pools = UnionFind::new(self.stage.groups.len());
        for class in 0..self.market.classes.len() {
            self.groups_for(class).reduce(|first, other| {
                pools.union(first, other);
                first
            });
        }
        let mut by_pool: BTreeMap<GroupId, Vec<Purchase>> = BTreeMap::new();
        self.bought.iter().for_each(|it| by_pool.entry(pools.find(self.group_of(it))).or_default().push(*it));
        let due = by_pool.into_iter().flat_map(|(pool, wanted)| {
            let asked = |group: GroupId| Some((group, *wave.nodes.get(&self.stage.groups[group].spec.name)?));
            let asked = (0..self.stage.groups.len()).filter(|&group| pools.find(group) == pool).filter_map(asked);
            self.head(wanted, asked.collect(), wave.is_tail)
        });
        scale_ups(&self.stage, &due.collect::<Vec<_>>())
    }

    fn group_of(&self, purchase: &Purchase) -> GroupId {
        self.stage.blueprints[purchase.blueprint].group
    }

    fn groups_for(&self, class: usize) -> impl Iterator<Item = GroupId> {
        let offers = self.stage.blueprints.iter().zip(&self.market.classes[class].suits);
        offers.filter(|(_, suits)| **suits).map(|(blueprint, _)| blueprint.group)
    }

    fn head(&self, mut wanted: Vec<Purchase>, asked: BTreeMap<GroupId, u32>, is_tail: bool) -> Vec<Purchase> {
        let cores = |group: GroupId| {
            self.stage.blueprints.iter().find(|it| it.group == group).map_or(0.0, |it| it.size.0 as f64)
        };
        let asked_nodes: u32 = asked.values().sum();
        let asked_cores: f64 = asked.iter().map(|(&group, &nodes)| cores(group) * f64::from(nodes)).sum();
        let wanted_cores: f64 = wanted.iter().map(|it| self.stage.blueprints[it.blueprint].size.0 as f64).sum();
        let mut allowance = HEAD * (asked_cores + wanted_cores) - asked_cores;
        let has_tail = !is_tail && asked_nodes + wanted.len() as u32 >= LARGE;
        if !has_tail && (asked_nodes < NOTABLE || allowance > 0.0) {
            return wanted;
        }
        self.sort_by_fit_to_the_blend(&mut wanted);
        let mut coming: BTreeSet<GroupId> = asked.into_keys().collect();
        wanted.retain(|purchase| {
            // Only a pod that could land on one of the wave's nodes can gain by waiting for them.
            let gains = |pod| self.groups_for(self.class_of[&pod]).any(|group| coming.contains(&group));
            let mut pods = self.stage.sim.placed_on(purchase.node).peekable();
            let is_due = allowance > 0.0 || pods.peek().is_none() || !pods.all(gains);
            if is_due {
                allowance -= self.stage.blueprints[purchase.blueprint].size.0 as f64;
                coming.insert(self.group_of(purchase));
            }
            is_due
        });
        wanted
    }

    /// Each node gets much the same blend of pods, so first come the kinds that it would fill best, zone by zone.
    fn sort_by_fit_to_the_blend(&self, wanted: &mut Vec<Purchase>) {
        let (sim, mut blend) = (&self.stage.sim, Resources::default());
        wanted.iter().flat_map(|it| sim.placed_on(it.node)).for_each(|pod| blend.add(&sim.pod(pod).shape.requests));
        let mut turns = vec![0; self.stage.blueprints.len()];
        let rank = |purchase: Purchase| {
            let free = &self.stage.blueprints[purchase.blueprint].free;
            let shares = [(blend.cpu, free.cpu), (blend.memory, free.memory), (blend.pods, free.pods)];
            let [cpu, memory, pods] = shares.map(|(part, whole)| part as f64 / whole.max(1) as f64);
            let percent_used = 50.0 * (cpu + memory) / cpu.max(memory).max(pods);
            turns[purchase.blueprint] += 1;
            ((-percent_used as i32, turns[purchase.blueprint]), purchase)
        };
        let mut ranked: Vec<_> = wanted.drain(..).map(rank).collect();
        ranked.sort_by_key(|(rank, _)| *rank);
        wanted.extend(ranked.into_iter().map(|(_, purchase)| purchase));
    }
}

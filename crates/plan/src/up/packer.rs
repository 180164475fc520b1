//! The state of a packing in progress, and placing pods on nodes that it already has.

use super::demand::Entitlement;
use super::limits::Totals;
use super::market::{ClassId, Market, TemplateNodeId, share};
use crate::context::PlanningContext;
use crate::groups::GroupId;
use bellows_fit::{FilterFailure, NodeId, PodId};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;

/// A node that does not exist yet.
#[derive(Clone, Copy, Debug)]
pub(super) struct Purchase {
    pub node: NodeId,
    pub template_node: TemplateNodeId,
    /// Its group spans zones, and it is the one node on which pods may bet on the zone.
    pub is_bet: bool,
}

/// A class's pods that have no place yet, and how far the search for one has got.
#[derive(Clone, Debug, Default)]
pub(super) struct Queue {
    pub pods: VecDeque<PodId>,
    /// How many of the open nodes it has been tried on.
    searched: usize,
    /// Nodes that refused it for a reason that other placements can lift.
    retry: Vec<NodeId>,
}

pub(super) struct Packer<'a> {
    pub context: &'a mut PlanningContext,
    pub market: &'a Market,
    pub class_of: FxHashMap<PodId, ClassId>,
    pub queues: Vec<Queue>,
    /// The nodes that pods may be put on, in order of preference.
    pub open: Vec<NodeId>,
    pub upcoming: Vec<Purchase>,
    pub bought: Vec<Purchase>,
    /// Nodes whose zone the cloud will pick.
    pub unsure: FxHashMap<NodeId, (GroupId, bool)>,
    pub totals: Totals,
    /// Placements in the order made. A pod that was moved stands in it again.
    pub log: Vec<PodId>,
    /// How many spread domains had been founded when the first of those was made.
    pub domains_at_first: u64,
}

impl<'a> Packer<'a> {
    pub fn new(context: &'a mut PlanningContext, market: &'a Market) -> Self {
        let existing_nodes = context
            .existing_nodes
            .iter()
            .filter(|existing| !market.classes.is_empty() && !existing.draining && !existing.is_being_deleted());
        let mut open: Vec<_> = existing_nodes.collect();
        // The fullest first, so that idle nodes stay free to go.
        open.sort_by_cached_key(|existing| {
            let idle = share(context.sim.free(existing.id), &context.sim.node(existing.id).allocatable);
            (existing.starting.is_some(), !existing.ready, (idle * 1e9) as i64)
        });
        let classes = market.classes.iter().map(|buyer| &buyer.class.pods);
        Self {
            open: open.into_iter().map(|existing| existing.id).collect(),
            class_of: classes
                .clone()
                .enumerate()
                .flat_map(|(id, pods)| pods.iter().map(move |&pod| (pod, id)))
                .collect(),
            queues: classes.map(|pods| Queue { pods: pods.iter().copied().collect(), ..Queue::default() }).collect(),
            totals: Totals::new(context),
            upcoming: Vec::new(),
            bought: Vec::new(),
            unsure: FxHashMap::default(),
            log: Vec::new(),
            domains_at_first: 0,
            context,
            market,
        }
    }

    /// Adds a node to the simulation and opens it to pods.
    pub fn add(&mut self, template_node: TemplateNodeId, is_bet: bool) -> Purchase {
        let group = self.context.template_nodes[template_node].group;
        let node = self.context.template_nodes[template_node].build(&mut self.context.sim);
        if self.context.groups[group].spans_zones() {
            self.unsure.insert(node, (group, is_bet));
        }
        self.open.push(node);
        Purchase { node, template_node, is_bet }
    }

    pub fn buy(&mut self, template_node: TemplateNodeId, is_bet: bool) -> NodeId {
        let purchase = self.add(template_node, is_bet);
        self.totals.add(self.context, template_node, 1);
        self.bought.push(purchase);
        purchase.node
    }

    pub fn is_new(&self, node: NodeId) -> bool {
        node.index() >= self.context.existing_nodes.len() + self.upcoming.len()
    }

    /// Whether a class may count on a node of this group, given that the zone may be another.
    pub fn may_count_on(&self, class: ClassId, group: GroupId, is_bet: bool) -> bool {
        let buyer = &self.market.classes[class];
        !buyer.zone_bound.contains(&group) || (is_bet && !buyer.has_sure_offer)
    }

    /// `Err(true)` means that the node may take the pod after other placements.
    #[inline]
    pub fn try_place(&mut self, class: ClassId, pod: PodId, node: NodeId) -> Result<(), bool> {
        let details = &self.market.classes[class].class;
        if !self.context.sim.free(node).covers(&details.shape.requests) {
            return Err(false);
        }
        let is_entitled = match details.entitlement {
            Entitlement::Full => true,
            Entitlement::Withheld(..) => !self.is_new(node),
            Entitlement::NewNodeOnly => {
                self.context.existing_nodes.get(node.index()).is_none_or(|existing| existing.starting.is_some())
            }
            Entitlement::FirstNode(_) => self.is_new(node),
        };
        if !is_entitled
            || self.unsure.get(&node).is_some_and(|&(group, is_bet)| !self.may_count_on(class, group, is_bet))
        {
            return Err(false);
        }
        self.context
            .sim
            .try_place(pod, node)
            .map_err(|misfit| matches!(misfit, FilterFailure::Skew(_) | FilterFailure::Affinity(_)))?;
        self.record(pod);
        Ok(())
    }

    pub fn record(&mut self, pod: PodId) {
        if self.log.is_empty() {
            self.domains_at_first = self.context.sim.domain_generation();
        }
        self.log.push(pod);
    }

    /// Places as many of a class as fit the open nodes. Returns whether any did.
    pub fn place_on_open(&mut self, class: ClassId) -> bool {
        let mut queue = std::mem::take(&mut self.queues[class]);
        let waiting = queue.pods.len();
        if waiting > 0 {
            queue.retry.extend(&self.open[queue.searched..]);
            queue.searched = self.open.len();
        }
        while !queue.pods.is_empty() {
            let before = queue.pods.len();
            queue.retry.retain(|&node| {
                while let Some(&pod) = queue.pods.front() {
                    match self.try_place(class, pod, node) {
                        Ok(()) => queue.pods.pop_front(),
                        Err(may_change) => return may_change,
                    };
                }
                false
            });
            if queue.pods.len() == before {
                break;
            }
        }
        let placed_any = queue.pods.len() < waiting;
        self.queues[class] = queue;
        placed_any
    }

    pub fn use_free_room(&mut self) {
        while (0..self.queues.len()).filter(|&class| self.place_on_open(class)).count() > 0 {}
    }

    /// Puts pods on the nodes named, in whatever order works. Those that do not fit stay queued.
    pub fn place_as_planned(&mut self, mut planned: Vec<(PodId, NodeId)>) {
        loop {
            let placed = self.log.len();
            planned.retain(|&(pod, node)| self.try_place(self.class_of[&pod], pod, node) == Err(true));
            if self.log.len() == placed {
                break;
            }
        }
        for queue in &mut self.queues {
            queue.pods.retain(|&pod| self.context.sim.node_of(pod).is_none());
        }
    }

    /// The log with each pod at its last placement.
    pub fn placement_order(&self) -> Vec<PodId> {
        let mut seen = FxHashSet::default();
        let mut order: Vec<PodId> = self.log.iter().rev().copied().filter(|&pod| seen.insert(pod)).collect();
        order.reverse();
        order
    }

    pub fn unplaced(&self) -> usize {
        self.queues.iter().map(|queue| queue.pods.len()).sum()
    }

    /// Forgets how far each search had got, for when the open nodes have changed.
    pub fn restart_searches(&mut self) {
        for queue in &mut self.queues {
            *queue = Queue { pods: std::mem::take(&mut queue.pods), ..Queue::default() };
        }
    }
}

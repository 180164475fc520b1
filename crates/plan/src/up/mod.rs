//! Scale-up: which pending pods have room, what to buy for the rest, and why some get nothing.

mod balance;
mod buying;
mod demand;
mod expanders;
mod limits;
mod market;
mod mix;
mod nomination;
mod ordering;
mod packer;
mod priorities;
mod reasons;
mod refining;
mod upcoming;

pub use nomination::{LaunchAssignment, Nomination};

use crate::context::PlanningContext;
use crate::status::{ClusterStatus, stuck_on_attachment};
use crate::{LearnedTemplate, Options, PlanningInput};
use bellows_fit::{InFlightBinding, NodeId, PodId};
use bellows_model::{NewNode, Origin, Pod, ScaleUp, Str, Unschedulable, Warning};
use demand::Demand;
use market::Market;
use packer::{Packer, Purchase};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The first half of a plan, with the cluster as it will be once that is carried out.
#[derive(Debug)]
pub struct Estimate {
    pub scale_up: Vec<ScaleUp>,
    /// For the next [`PlanningInput`].
    pub memory: BTreeMap<Str, LearnedTemplate>,
    /// For the next [`PlanningInput`].
    pub expected: Vec<Nomination>,
    /// Members that are still coming up, with the reason.
    pub starting: BTreeMap<Str, String>,
    /// Members that are not ready and are past their time to start, with their groups.
    pub unready: BTreeMap<Str, Str>,
    /// Pods that the scheduler has refused, though they seem to fit a node that is ready.
    pub doubted: Vec<Arc<Pod>>,
    pub(crate) census: ClusterStatus,
    pub(crate) context: PlanningContext,
    pub(crate) unschedulable: Vec<Unschedulable>,
    pub(crate) bindings: Vec<InFlightBinding>,
    /// Pods that are being bound.
    pub(crate) in_flight: Vec<PodId>,
    /// Pods with room on a node that exists or is on its way.
    pub(crate) waiting: Vec<PodId>,
    /// An order in which the scheduler could place the pending pods: some now, some once the new nodes exist.
    pub(crate) order: [Vec<PodId>; 2],
}

pub fn estimate(world: &PlanningInput, options: &Arc<Options>) -> Estimate {
    let mut context = PlanningContext::new(world, Arc::new(options.within(&world.fleet.terms)));
    let Demand { classes, bindings, in_flight, mut unschedulable } = Demand::new(&mut context, world);
    let census = ClusterStatus::take(&context, in_flight.len());
    context.warnings.extend(stuck_on_attachment(&context));
    let market = Market::new(&mut context, classes, world.seed);

    let mut packer = Packer::new(&mut context, &market);
    packer.fill_room(&world.expected);
    let at_once = std::mem::take(&mut packer.log);
    packer.buy_best();
    packer.meet_minimums();
    unschedulable.extend(packer.explain_leftovers());
    unschedulable.sort_by(|a, b| a.pod.cmp(&b.pod));
    let warnings = packer.warnings();
    let order = [at_once, packer.placement_order()];
    let expected = packer.expectations(order.iter().flatten());
    let bought = packer.bought;
    context.warnings.extend(warnings);

    let first_new = bought.iter().map(|it| it.node).min();
    let is_waiting = |node: NodeId| first_new.is_none_or(|first| node < first);
    let waiting: Vec<PodId> =
        order.iter().flatten().copied().filter(|&pod| context.sim.node_of(pod).is_some_and(is_waiting)).collect();
    let starting = context
        .existing_nodes
        .iter()
        .filter_map(|existing| Some((existing.node.name.clone(), existing.starting.clone()?)))
        .collect();
    let unready = context
        .existing_nodes
        .iter()
        .filter(|existing| !existing.ready && existing.starting.is_none())
        .filter_map(|existing| {
            Some((existing.node.name.clone(), context.groups[existing.membership.as_ref()?.group].spec.name.clone()))
        });
    Estimate {
        doubted: doubted(&context, &order),
        census,
        unready: unready.collect(),
        scale_up: scale_ups(&context, &bought),
        memory: context
            .groups
            .iter()
            .filter(|group| !group.is_proposed())
            .map(|group| (group.spec.name.clone(), group.resolved.memory.clone()))
            .collect(),
        expected,
        starting,
        context,
        unschedulable,
        bindings,
        in_flight,
        waiting,
        order,
    }
}

impl Estimate {
    /// By group, the nodes that were bought before this plan and cannot take pods yet.
    pub fn on_their_way(&self) -> BTreeMap<Str, u32> {
        let mut counts: Vec<u32> = self.context.groups.iter().map(|group| group.upcoming).collect();
        let starting = self.context.existing_nodes.iter().filter(|existing| existing.starting.is_some());
        starting.filter_map(|existing| existing.membership.as_ref()).for_each(|it| counts[it.group] += 1);
        self.context.groups.iter().map(|group| group.spec.name.clone()).zip(counts).collect()
    }

    pub fn warn(&mut self, warning: impl Into<Warning>) {
        self.context.warnings.push(warning.into());
    }
}

fn doubted(context: &PlanningContext, order: &[Vec<PodId>; 2]) -> Vec<Arc<Pod>> {
    let is_on_ready_node = |pod: &PodId| {
        context
            .sim
            .node_of(*pod)
            .and_then(|node| context.existing_nodes.get(node.index()))
            .is_some_and(|it| it.ready && it.starting.is_none())
    };
    // A pod with affinity or spread may be waiting for others, whose nodes are still to come.
    let are_all_there = order.iter().flatten().all(is_on_ready_node);
    let pods = order[0].iter().filter(|pod| is_on_ready_node(pod)).map(|&pod| context.sim.pod(pod));
    pods.filter(|pod| pod.marked_unschedulable && (are_all_there || !pod.shape.has_topology_rules())).cloned().collect()
}

fn scale_ups(context: &PlanningContext, bought: &[Purchase]) -> Vec<ScaleUp> {
    let mut by_group: BTreeMap<&Str, ScaleUp> = BTreeMap::new();
    for purchase in bought {
        let template_node = &context.template_nodes[purchase.template_node];
        let group = &context.groups[template_node.group];
        let mut pods: Vec<_> =
            context.sim.placed_on(purchase.node).map(|pod| context.sim.pod(pod).key.clone()).collect();
        pods.sort();
        let zone = template_node.zone.clone().filter(|_| !group.spans_zones());
        let entry = by_group.entry(&group.spec.name).or_insert_with(|| {
            let create = if let Origin::Proposed(recipe) = &group.spec.origin { Some(recipe.clone()) } else { None };
            ScaleUp { node_group: group.spec.name.clone(), delta: 0, nodes: Vec::new(), create }
        });
        entry.delta += 1;
        entry.nodes.push(NewNode { zone, pods });
    }
    by_group.into_values().collect()
}

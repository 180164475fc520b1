//! Describes one cell of the simulated cluster to the search.
//!
//! The search cannot run the filters, which would take a hundred times as long. So they run here, once for each class of
//! pods and each node. Rules between moved pods are simplified: a pod with a rule about zones stays in its zone, and pods
//! of one workload with a rule about hosts do not move to the same node.

use super::dimensions::Dimensions;
use super::round::Round;
use super::search::{Allowance, ExistingNode, MovablePod, Offer, Problem, Surcharge};
use crate::context::PlanningContext;
use crate::down::{headroom_on, pod_that_needs, prepare_replacements};
use crate::steps::NodeOffer;
use crate::up::TemplateId;
use bellows_fit::{EquivalenceKey, NodeId, PodId, Simulation};
use bellows_model::{ObjectKey, Pod, PodRole, PodShape, Str, keys};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Fewer moves than this are no upheaval, however small the cluster.
const FEW_MOVES: usize = 100;

/// A problem, and what its positions stand for.
pub(super) struct CellProblem<'a> {
    pub problem: Problem,
    pub nodes: Vec<NodeId>,
    pub pods: Vec<PodId>,
    pub offers: Vec<&'a NodeOffer>,
}

/// Pods with equal keys may run on the same nodes.
#[derive(PartialEq, Eq, Hash)]
struct ClassKey {
    filters: EquivalenceKey,
    /// The topology domains, other than hosts, that it has to stay in.
    domains: Vec<(Str, Option<Str>)>,
    may_use_new_nodes: bool,
}

/// The simulation is left as it was.
pub(super) fn describe_cell<'a>(
    cell: &[NodeId],
    allowance: Allowance,
    round: &'a Round,
    context: &mut PlanningContext,
) -> CellProblem<'a> {
    let Round { blockers, gains, offers, .. } = round;
    // A node that a pending pod is to run on stays.
    let may_go = |node: NodeId, sim: &Simulation| round.is_searched(node) && pod_that_needs(sim, node).is_none();
    let mut pods = Vec::new();
    let mut ranges = Vec::new();
    for &node in cell {
        let first = pods.len();
        if may_go(node, &context.sim) {
            let evicted = &blockers.evictions(context, &context.existing_nodes[node.index()]).pods;
            pods.extend(prepare_replacements(context, node, evicted));
            pods.extend(headroom_on(&context.sim, node));
        }
        ranges.push(first..pods.len());
    }
    let dimensions = Dimensions::for_pods(&context.sim, &pods);
    let mut problem = Problem { allowance, surcharge: surcharge(cell, context), ..Problem::default() };
    for (&node, range) in cell.iter().zip(&ranges) {
        let membership = context.existing_nodes[node.index()].membership.as_ref();
        problem.nodes.push(ExistingNode {
            free: dimensions.free(&mut context.sim, node),
            gain: may_go(node, &context.sim).then(|| gains[&node].net()),
            price: gains.get(&node).and_then(|gain| gain.price).unwrap_or(0.0),
            group: membership.map_or(0, |membership| membership.group.0),
            pods: range.clone(),
        });
    }

    let mut classes: Vec<Class> = Vec::new();
    let mut class_ids: FxHashMap<ClassKey, usize> = FxHashMap::default();
    let mut exclusions: FxHashMap<ObjectKey, usize> = FxHashMap::default();
    let sim = &context.sim;
    for (&source, range) in cell.iter().zip(ranges) {
        for &pod in &pods[range] {
            let key = ClassKey {
                filters: sim.equivalence_key(pod, |_| false),
                domains: domains_to_stay_in(sim, pod, source),
                may_use_new_nodes: round.may_launch_for(source),
            };
            let class = *class_ids.entry(key).or_insert_with_key(|key| {
                classes.push(Class {
                    pod,
                    source,
                    domains: key.domains.clone(),
                    may_use_new_nodes: key.may_use_new_nodes,
                });
                classes.len() - 1
            });
            let exclusion = has_rule_about_hosts(sim, pod).then(|| {
                let next = exclusions.len();
                *exclusions.entry(sim.pod(pod).workload()).or_insert(next)
            });
            problem.pods.push(MovablePod { size: dimensions.requested(sim, pod), class, exclusion });
        }
    }

    let available: Vec<&NodeOffer> = offers.available().collect();
    for offer in &available {
        let before = context.sim.checkpoint();
        let node = context.build_node(offer.templates[0]);
        problem.offers.push(Offer {
            free: dimensions.free(&mut context.sim, node),
            cost: offer.cost(),
            group: offer.group.0,
        });
        context.sim.rollback(before);
    }
    let priorities: Vec<Option<i64>> = available.iter().map(|offer| offers.priorities[offer.group]).collect();
    for (class, fits) in classes.iter().zip(offers_that_fit(context, &classes, &available)) {
        let mut allowed = class.fits(&mut context.sim, cell);
        // As in a scale-up, only the groups with the highest priority among those that fit get nodes.
        let highest = fits.iter().zip(&priorities).filter(|(fits, _)| **fits).map(|(_, priority)| priority).max();
        allowed.extend(fits.iter().zip(&priorities).map(|(&fits, priority)| fits && Some(priority) == highest));
        problem.allowed.push(allowed);
    }
    CellProblem { problem, nodes: cell.to_vec(), pods, offers: available }
}

/// Moving most of a cluster's pods is a greater risk than the sum of its evictions, so those beyond half
/// cost half as much again.
fn surcharge(cell: &[NodeId], context: &PlanningContext) -> Surcharge {
    let pods = cell.iter().flat_map(|&node| context.sim.pods_on(node));
    let half = pods.filter(|pod| pod.shape.role == PodRole::Workload).count() / 2;
    Surcharge { after_moves: half.max(FEW_MOVES), per_move: context.options.consolidation.eviction_cost / 2.0 }
}

/// The first pod with some [`ClassKey`], which stands for all of them.
struct Class {
    pod: PodId,
    source: NodeId,
    domains: Vec<(Str, Option<Str>)>,
    may_use_new_nodes: bool,
}

impl Class {
    /// For each node, whether the pod could go there if it alone were evicted, with the pods that share its resource claims.
    fn fits(&self, sim: &mut Simulation, nodes: &[NodeId]) -> Vec<bool> {
        let before = sim.checkpoint();
        let pod = sim.pod(self.pod).clone();
        let goes_too = |other: &&Arc<Pod>| {
            other.key == pod.key || pod.named_device_claims().any(|claim| other.names_claim(&pod.key.namespace, claim))
        };
        for original in sim.pods_on(self.source).filter(goes_too).cloned().collect::<Vec<_>>() {
            sim.evict(self.source, &original);
        }
        // Headroom is no copy of a pod, and is itself on the node.
        sim.unplace(self.pod);
        // For the rest of the class, this pod is still on its node.
        let excluded = has_rule_about_hosts(sim, self.pod).then_some(self.source);
        let fits = |&node: &NodeId| {
            Some(node) != excluded
                && self.domains.iter().all(|(label, value)| sim.node(node).labels.get(label) == value.as_ref())
                && sim.check(self.pod, node).is_ok()
        };
        let fitting = nodes.iter().map(fits).collect();
        sim.rollback(before);
        fitting
    }
}

/// By class, and then by offer. The zones are tried one at a time, since a node in a zone that has none yet is an empty
/// domain, which would keep pods with a spread constraint out of all the others.
fn offers_that_fit(context: &mut PlanningContext, classes: &[Class], offers: &[&NodeOffer]) -> Vec<Vec<bool>> {
    let mut by_zone: BTreeMap<Option<Str>, Vec<(usize, TemplateId)>> = BTreeMap::new();
    for (position, offer) in offers.iter().enumerate() {
        for &template in &offer.templates {
            by_zone.entry(context.template_nodes[template].zone.clone()).or_default().push((position, template));
        }
    }
    let mut by_class: Vec<Vec<bool>> =
        classes.iter().map(|class| vec![class.may_use_new_nodes; offers.len()]).collect();
    for templates in by_zone.values() {
        let before = context.sim.checkpoint();
        let nodes: Vec<NodeId> = templates.iter().map(|&(_, template)| context.build_node(template)).collect();
        for (class, fits_offer) in classes.iter().zip(&mut by_class) {
            for (&(offer, _), fits) in templates.iter().zip(class.fits(&mut context.sim, &nodes)) {
                fits_offer[offer] &= fits;
            }
        }
        context.sim.rollback(before);
    }
    by_class
}

/// The topology keys of its anti-affinity and spread.
fn keys_that_separate(shape: &PodShape) -> impl Iterator<Item = &Str> {
    let anti_affinity = shape.anti_affinity.iter().map(|term| &term.topology_key);
    anti_affinity.chain(shape.spread.iter().map(|constraint| &constraint.topology_key))
}

fn domains_to_stay_in(sim: &Simulation, pod: PodId, source: NodeId) -> Vec<(Str, Option<Str>)> {
    let wider_than_hosts = keys_that_separate(&sim.pod(pod).shape).filter(|key| *key != keys::HOSTNAME);
    wider_than_hosts.map(|key| (key.clone(), sim.node(source).labels.get(key).cloned())).collect()
}

/// Whether the pod may well refuse to share a node with another of its workload.
fn has_rule_about_hosts(sim: &Simulation, pod: PodId) -> bool {
    let shape = &sim.pod(pod).shape;
    !shape.host_ports.is_empty()
        || keys_that_separate(shape).any(|key| key == keys::HOSTNAME)
        || sim.waiting_classes(pod).any(|class| class.is_static())
}

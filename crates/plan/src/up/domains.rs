//! Keeps a set's pods within one topology domain, by giving them a node selector for it.

use super::demand::{DemandPod, PodSet};
use super::fractions::times_fitting;
use super::nomination::{Nomination, Place};
use crate::context::PlanningContext;
use bellows_fit::{NodeId, PodId, PodOrigin};
use bellows_model::{ObjectKey, Pod, PodShape, Requirement, Str, keys};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// Each domain that is tried takes a packing, and a cluster can have hundreds of racks. So of the domains in which no
/// group can add a node, only this many are tried.
const MAX_FIXED_DOMAINS: usize = 16;

/// The values of `key` under which the set might fit, in the order in which to try them.
///
/// The domain of the previous plan comes first, so that a set stays with the nodes that were launched for it. Those
/// with room follow, the fullest first, which leaves the emptier ones to larger sets.
pub(super) fn candidate_domains(
    context: &mut PlanningContext,
    set: &PodSet,
    key: &Str,
    nominations: &[Nomination],
) -> Vec<Str> {
    let growable = growable_domains(context, key);
    let nominated = nominated_domain(context, set, key, nominations);
    let mut room = room_by_domain(context, set, key);
    for domain in &growable {
        room.entry(domain.clone()).or_default();
    }
    let mut domains: Vec<(Str, usize)> = room.into_iter().collect();
    domains.retain(|(domain, room)| *room >= set.pods.len() || growable.contains(domain));
    let all_pods = set.all_pods().count();
    domains
        .sort_by_key(|(domain, room)| (Some(domain) != nominated.as_ref(), *room < all_pods, room.abs_diff(all_pods)));

    let mut fixed = 0;
    domains.retain(|(domain, _)| {
        fixed += usize::from(!growable.contains(domain));
        growable.contains(domain) || fixed <= MAX_FIXED_DOMAINS
    });
    domains.into_iter().map(|(domain, _)| domain).collect()
}

/// A new node has a host name of its own, so no group adds a node to a domain of that key.
fn growable_domains(context: &PlanningContext, key: &Str) -> BTreeSet<Str> {
    if key == keys::HOSTNAME {
        return BTreeSet::new();
    }
    context.template_nodes.iter().filter_map(|template| template.node_spec.node.labels.get(key)).cloned().collect()
}

fn nominated_domain(context: &PlanningContext, set: &PodSet, key: &Str, nominations: &[Nomination]) -> Option<Str> {
    let pods: FxHashSet<&ObjectKey> = set.pods.iter().map(|pod| &context.sim.pod(pod.id).key).collect();
    let node_of = |nomination: &Nomination| match &nomination.place {
        Place::Existing(name) => context.node_ids.get(name).copied(),
        Place::New(_) => {
            let launch = nomination.launch?;
            context.future_nodes.upcoming.iter().find(|node| node.launch == Some(launch)).map(|node| node.id)
        }
    };
    let node = nominations.iter().filter(|nomination| pods.contains(&nomination.pod)).find_map(node_of)?;
    context.sim.node(node).labels.get(key).cloned()
}

/// At most how many of the set's pods fit the existing, upcoming and planned nodes of each domain.
fn room_by_domain(context: &mut PlanningContext, set: &PodSet, key: &Str) -> BTreeMap<Str, usize> {
    let mut shapes = FxHashSet::default();
    let mut samples: Vec<PodId> = set.pods.iter().map(|pod| pod.id).collect();
    samples.retain(|&pod| shapes.insert(Arc::as_ptr(&context.sim.pod(pod).shape)));

    let existing = context.existing_nodes.iter().map(|existing| existing.id);
    let nodes: Vec<NodeId> = existing.chain(context.future_nodes.iter().map(|node| node.id)).collect();
    let sim = &mut context.sim;
    let mut room: BTreeMap<Str, usize> = BTreeMap::new();
    for node in nodes {
        for &pod in &samples {
            if sim.free(node).covers(&sim.pod(pod).shape.requests)
                && sim.check_node_rules(pod, node).is_ok()
                && let Some(domain) = sim.node(node).labels.get(key)
            {
                let room = room.entry(domain.clone()).or_default();
                *room = room.saturating_add(times_fitting(&sim.pod(pod).shape.requests, sim.free(node)));
            }
        }
    }
    room
}

/// The set with copies of its pods that fit only nodes with this label. The copies have ids of their own.
pub(super) fn confine_to_domain(context: &mut PlanningContext, set: &PodSet, key: &Str, value: &Str) -> PodSet {
    // Pods are packed together only if they share a shape.
    let mut shapes: FxHashMap<*const PodShape, Arc<PodShape>> = FxHashMap::default();
    let mut confine = |pod: &DemandPod| {
        let original = context.sim.pod(pod.id);
        let shape = shapes.entry(Arc::as_ptr(&original.shape)).or_insert_with(|| {
            let mut shape = PodShape::clone(&original.shape);
            shape.node_rules.selector.0.push(Requirement::equals(key.clone(), value.clone()));
            Arc::new(shape)
        });
        let copy = Arc::new(Pod { shape: shape.clone(), ..Pod::clone(original) });
        DemandPod { id: context.sim.prepare(&copy, PodOrigin::Pending), ..pod.clone() }
    };
    let pods = set.pods.iter().map(&mut confine).collect();
    PodSet { extra_pods: set.extra_pods.iter().map(confine).collect(), ..set.with_pods(pods) }
}

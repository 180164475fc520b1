//! Resource claims that outlast a single pod, and so can keep a node.

use crate::placement::{OnFailure, place_pods};
use bellows_fit::{NodeId, PodId, Simulation};
use bellows_model::{ClaimConsumer, ObjectKey, Snapshot, Str};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Continues "fits on no node that stays" for a pod that shares a claim.
pub(crate) const MAY_BE_STRANDED: &str = ", or might not once another pod that shares its resource claim is placed";

/// By ready node: a claim to its devices that is reserved for something other than a pod, such as a PodGroup.
/// Nothing would free that claim if the node went, so its later pods could never start.
pub(super) fn claims_reserved_for_others(snapshot: &Snapshot) -> FxHashMap<Str, ObjectKey> {
    let mut by_node = FxHashMap::default();
    for claim in snapshot.resource_claims.values() {
        if claim.reserved_for.contains(&ClaimConsumer::Other)
            && let Some(name) = claim.allocation.as_ref().and_then(|allocation| allocation.only_node(snapshot))
            && snapshot.nodes.get(name).is_some_and(|node| node.ready)
        {
            by_node.entry(name.clone()).or_insert_with(|| claim.key.clone());
        }
    }
    by_node
}

/// One of the `moved` pods that could be left without a node for good. They are all placed, and stay so.
///
/// The scheduler places the first pod of a shared claim without regard to the others, which then have to follow it. No
/// new node can make up for a bad choice, so each of the `targets` that takes one of them has to leave room for all.
pub(super) fn strandable_sharer(sim: &mut Simulation, moved: &[PodId], targets: &[NodeId]) -> Option<PodId> {
    let mut by_claim: BTreeMap<ObjectKey, Vec<PodId>> = BTreeMap::new();
    for &id in moved.iter().filter(|&&id| sim.shares_device_claim(id)) {
        let pod = sim.pod(id);
        for name in pod.named_device_claims() {
            let sharers = by_claim.entry(pod.key.sibling(name)).or_default();
            if !sharers.contains(&id) {
                sharers.push(id);
            }
        }
    }
    by_claim.values().filter(|sharers| sharers.len() > 1).find_map(|sharers| {
        let placed = sim.checkpoint();
        for &pod in sharers {
            sim.unplace(pod);
        }
        let mut one_of_each_shape = sharers.clone();
        one_of_each_shape.dedup_by_key(|pod| Arc::as_ptr(&sim.pod(*pod).shape));
        let mut choices = one_of_each_shape.iter().flat_map(|&first| targets.iter().map(move |&node| (first, node)));
        let stranded = choices.find_map(|(first, node)| stranded_if_placed(sim, first, node, sharers, targets));
        sim.rollback(placed);
        stranded
    })
}

/// Changes nothing.
fn stranded_if_placed(
    sim: &mut Simulation,
    first: PodId,
    node: NodeId,
    sharers: &[PodId],
    targets: &[NodeId],
) -> Option<PodId> {
    sim.check(first, node).ok()?;
    let before = sim.checkpoint();
    sim.place(first, node);
    let others = sharers.iter().copied().filter(|&pod| pod != first);
    let placement =
        place_pods(sim, others, OnFailure::Stop, |_, _| std::iter::once(node).chain(targets.iter().copied()));
    sim.rollback(before);
    placement.unplaced.first().copied()
}

//! The rules for pending pods and new nodes.

use crate::cluster::Cluster;
use crate::{Case, require};
use bellows_model::{NodeGroup, ObjectKey, Pod, PodRole, UnschedulableReason};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The default of `--expendable-pods-priority-cutoff`.
const EXPENDABLE_BELOW: i32 = -10;

/// A node that a plan adds.
#[derive(Clone, Copy)]
pub(crate) struct AddedNode<'a> {
    pub group: &'a NodeGroup,
    pub pods: &'a [ObjectKey],
}

/// Checks the scale-up, and leaves `cluster` as it is afterwards.
pub(crate) fn check(case: &Case, cluster: &mut Cluster) -> Result<(), String> {
    each_pending_pod_is_listed_once(case)?;
    let first_new = cluster.nodes.len();
    let added = added_nodes(case)?;
    apply(case, cluster, &added)?;
    require(added.is_empty() || is_within_node_limit(case, cluster.nodes.len()), || {
        "--max-nodes-total is passed".into()
    })?;
    no_node_is_spare(case, cluster, first_new)?;
    for entry in &case.plan.unschedulable {
        if entry.reasons.iter().all(|reason| reason.code != UnschedulableReason::Expendable) {
            nothing_would_help(case, cluster, pending_pod(case, &entry.pod)?)?;
        }
    }
    Ok(())
}

fn each_pending_pod_is_listed_once(case: &Case) -> Result<(), String> {
    let unbound = case.snapshot.unbound_pods.values();
    let pending = unbound.filter(|pod| pod.awaits_binding() && pod.shape.role == PodRole::Workload);
    let mut pending: Vec<&ObjectKey> = pending.map(|pod| &pod.key).collect();
    pending.sort();

    let mut listed = Vec::new();
    listed.extend(case.plan.scale_up.iter().flat_map(|entry| &entry.nodes).flat_map(|node| &node.pods));
    listed.extend(case.plan.waiting.iter().map(|entry| &entry.pod));
    listed.extend(case.plan.unschedulable.iter().map(|entry| &entry.pod));
    listed.sort();
    require(listed == pending, || format!("the pods listed are not the pending ones, once each: {listed:?}"))
}

pub(crate) fn pending_pod<'a>(case: &Case<'a>, key: &ObjectKey) -> Result<&'a Arc<Pod>, String> {
    case.snapshot.unbound_pods.get(key).ok_or_else(|| format!("{key} is not pending"))
}

/// The plan's new nodes, if each has pods and stays within its group's zone and maximum size.
pub(crate) fn added_nodes<'a>(case: &Case<'a>) -> Result<Vec<AddedNode<'a>>, String> {
    let mut added = Vec::new();
    for entry in &case.plan.scale_up {
        let group = case.groups.iter().find(|group| group.name == entry.node_group);
        let group = group.ok_or("an unknown group is scaled up")?;
        require(size_after(case, group) <= group.max_size, || format!("{} passes its maximum", group.name))?;
        for node in &entry.nodes {
            require(!node.pods.is_empty() && node.zone.as_ref() == group.zones.first(), || {
                format!("{} gets a needless node", group.name)
            })?;
            added.push(AddedNode { group, pods: &node.pods });
        }
    }
    Ok(added)
}

/// Places the plan's waiting pods, and adds these nodes with their pods, in the planner's order. Fails if a pod does
/// not pass the filters at its turn.
pub(crate) fn apply(case: &Case, cluster: &mut Cluster, added: &[AddedNode]) -> Result<(), String> {
    // The position of the node that each pod is still to be put on.
    let mut targets: BTreeMap<&ObjectKey, usize> = BTreeMap::new();
    for entry in &case.plan.waiting {
        let pod = pending_pod(case, &entry.pod)?;
        let position = cluster.position(entry.node.as_deref().unwrap_or_default())?;
        if let Some(node) = cluster.binding_targets(pod).first() {
            // The scheduler has chosen already, so the filters no longer matter.
            require(entry.node.as_ref() == Some(node), || format!("{} is being bound to {node}", pod.key))?;
            let taken_volumes = cluster.serve_claims(pod, &cluster.nodes[position], false).unwrap_or_default();
            cluster.book(pod, position, false, taken_volumes);
        } else {
            targets.insert(&entry.pod, position);
        }
    }
    let [before_scale_up, after_scale_up, _moved] = case.order;
    place_in_order(case, cluster, &mut targets, before_scale_up)?;
    for node in added {
        let position = cluster.launch(node.group);
        targets.extend(node.pods.iter().map(|pod| (pod, position)));
    }
    place_in_order(case, cluster, &mut targets, after_scale_up)?;
    require(targets.is_empty(), || format!("these have a node but are not in the order: {targets:?}"))
}

fn place_in_order(
    case: &Case,
    cluster: &mut Cluster,
    targets: &mut BTreeMap<&ObjectKey, usize>,
    order: &[ObjectKey],
) -> Result<(), String> {
    for key in order {
        let position = targets.remove(key).ok_or_else(|| format!("{key} is in the order but has no node"))?;
        let pod = pending_pod(case, key)?;
        require(pod.shape.priority >= EXPENDABLE_BELOW, || format!("{key} is expendable"))?;
        cluster.place(pod, position, false)?;
    }
    Ok(())
}

fn size_after(case: &Case, group: &NodeGroup) -> u32 {
    let entries = case.plan.scale_up.iter().filter(|entry| entry.node_group == group.name);
    group.target_size + entries.map(|entry| entry.delta).sum::<u32>()
}

fn is_within_node_limit(case: &Case, nodes: usize) -> bool {
    case.max_nodes_total.is_none_or(|max| nodes <= max as usize)
}

/// A node that the plan keeps and that the pod fits. One that it removes may have capacity that its waiting pods had
/// not yet left when the scale-up was planned.
fn fitting_node_that_stays<'c>(case: &Case, cluster: &'c Cluster, pod: &Pod) -> Option<&'c str> {
    for (position, info) in cluster.nodes.iter().enumerate() {
        let stays = case.plan.scale_down.iter().all(|entry| entry.node != info.node.name);
        if stays && cluster.fits(pod, position, false).is_ok() {
            return Some(&info.node.name);
        }
    }
    None
}

fn nothing_would_help(case: &Case, cluster: &Cluster, pod: &Pod) -> Result<(), String> {
    if let Some(node) = fitting_node_that_stays(case, cluster, pod) {
        return Err(format!("{} is called unschedulable but fits {node}", pod.key));
    }
    // Another node may be another domain, and so break the spread constraints of pods that have been placed.
    let has_spread_pods = case.snapshot.unbound_pods.values().any(|pod| !pod.shape.spread.is_empty());
    if has_spread_pods || !is_within_node_limit(case, cluster.nodes.len() + 1) {
        return Ok(());
    }
    for group in case.groups.iter().filter(|group| size_after(case, group) < group.max_size) {
        let mut scaled_up = cluster.clone();
        let position = scaled_up.launch(group);
        require(scaled_up.fits(pod, position, false).is_err(), || {
            format!("{} would fit a new node of {}", pod.key, group.name)
        })?;
    }
    Ok(())
}

/// A new node with one pod, on which no other pod depends, is spare if that pod fits another node.
fn no_node_is_spare(case: &Case, cluster: &Cluster, first_new: usize) -> Result<(), String> {
    if case.snapshot.unbound_pods.values().any(|pod| !pod.shape.spread.is_empty() || !pod.shape.affinity.is_empty()) {
        return Ok(());
    }
    for position in first_new..cluster.nodes.len() {
        let mut without = cluster.clone();
        let mut pods = without.nodes.remove(position).pods;
        pods.retain(|placed| placed.pod.shape.role == PodRole::Workload);
        let [only] = &pods[..] else { continue };
        require(fitting_node_that_stays(case, &without, &only.pod).is_none(), || {
            format!("the node for {} is spare", only.pod.key)
        })?;
    }
    Ok(())
}

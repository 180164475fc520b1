//! The rules for pending pods and new nodes.

use crate::cluster::Cluster;
use crate::{Case, require};
use bellows_model::{NodeGroup, ObjectKey, Pod, PodRole, UnschedulableReason};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Checks the scale-up, and leaves `cluster` as it is afterwards.
pub(crate) fn check(case: &Case, cluster: &mut Cluster) -> Result<(), String> {
    let plan = case.plan;
    let pending =
        case.snapshot.unbound_pods.values().filter(|pod| pod.awaits_binding() && pod.shape.role == PodRole::Workload);
    let pending: BTreeMap<&ObjectKey, &Arc<Pod>> = pending.map(|pod| (&pod.key, pod)).collect();
    let on_new_nodes = plan.scale_up.iter().flat_map(|it| &it.nodes).flat_map(|node| &node.pods);
    let mut listed: Vec<_> = on_new_nodes
        .chain(plan.waiting.iter().map(|it| &it.pod))
        .chain(plan.unschedulable.iter().map(|it| &it.pod))
        .collect();
    listed.sort();
    require(listed.iter().eq(pending.keys()), || {
        format!("the pods listed are not the pending ones, once each: {listed:?}")
    })?;

    let mut places = BTreeMap::new();
    for entry in &plan.waiting {
        let (pod, machine) = (pending[&entry.pod], cluster.position(entry.node.as_deref().unwrap_or_default())?);
        match cluster.binding_targets(pod).first() {
            None => drop(places.insert(&entry.pod, machine)),
            Some(target) => {
                require(entry.node.as_ref() == Some(target), || format!("{} is being bound to {target}", pod.key))?;
                let took = cluster.serve_claims(pod, &cluster.nodes[machine], false).unwrap_or_default();
                cluster.book(pod, machine, false, took);
            }
        }
    }
    let place_in_order = |cluster: &mut Cluster, places: &mut BTreeMap<&ObjectKey, usize>, order: &[ObjectKey]| {
        order.iter().try_for_each(|key| {
            let machine = places.remove(key).ok_or_else(|| format!("{key} is in the order but has no place"))?;
            require(pending[key].shape.priority >= -10, || format!("{key} is expendable"))?;
            cluster.place(pending[key], machine, false)
        })
    };
    place_in_order(cluster, &mut places, &case.order[0])?;
    let first_new = cluster.nodes.len();
    for entry in &plan.scale_up {
        let group = case.groups.iter().find(|it| it.name == entry.node_group).ok_or("an unknown group grows")?;
        require(size_after(case, group) <= group.max_size, || format!("{} passes its maximum", group.name))?;
        for node in &entry.nodes {
            require(!node.pods.is_empty() && node.zone.as_ref() == group.zones.first(), || {
                format!("{} gets a needless node", group.name)
            })?;
            let machine = cluster.launch(group);
            places.extend(node.pods.iter().map(|pod| (pod, machine)));
        }
    }
    require(cluster.nodes.len() == first_new || has_room_for(case, cluster, 0), || {
        "--max-nodes-total is passed".into()
    })?;
    place_in_order(cluster, &mut places, &case.order[1])?;
    require(places.is_empty(), || format!("these have a place but no turn: {places:?}"))?;

    no_node_is_spare(case, cluster, first_new)?;
    // A removal may have moved waiting pods, which opens room that the scale-up did not have.
    let removed = |machine: &usize| plan.scale_down.iter().any(|it| it.node == cluster.nodes[*machine].node.name);
    let staying: Vec<usize> = (0..cluster.nodes.len()).filter(|machine| !removed(machine)).collect();
    let owed = plan
        .unschedulable
        .iter()
        .filter(|it| it.reasons.iter().all(|reason| reason.code != UnschedulableReason::Expendable));
    owed.into_iter().try_for_each(|entry| nothing_would_help(case, cluster, &staying, pending[&entry.pod]))
}

fn size_after(case: &Case, group: &NodeGroup) -> u32 {
    group.target_size
        + case.plan.scale_up.iter().filter(|it| it.node_group == group.name).map(|it| it.delta).sum::<u32>()
}

fn has_room_for(case: &Case, cluster: &Cluster, more: usize) -> bool {
    case.max_nodes_total.is_none_or(|max| cluster.nodes.len() + more <= max as usize)
}

fn nothing_would_help(case: &Case, cluster: &Cluster, staying: &[usize], pod: &Arc<Pod>) -> Result<(), String> {
    if let Some(&machine) = staying.iter().find(|&&machine| cluster.fits(pod, machine, false).is_ok()) {
        return Err(format!("{} is called unschedulable but fits {}", pod.key, cluster.nodes[machine].node.name));
    }
    // Another node is also another domain, which may unseat spread pods that have a place.
    if case.snapshot.unbound_pods.values().any(|pod| !pod.shape.spread.is_empty()) {
        return Ok(());
    }
    case.groups
        .iter()
        .filter(|group| size_after(case, group) < group.max_size && has_room_for(case, cluster, 1))
        .try_for_each(|group| {
            let mut grown = cluster.clone();
            let machine = grown.launch(group);
            require(grown.fits(pod, machine, false).is_err(), || {
                format!("{} would fit a new node of {}", pod.key, group.name)
            })
        })
}

/// A node bought for one pod that nothing else depends on is spare if that pod fits another.
fn no_node_is_spare(case: &Case, cluster: &Cluster, first_new: usize) -> Result<(), String> {
    if case.snapshot.unbound_pods.values().any(|pod| !pod.shape.spread.is_empty() || !pod.shape.affinity.is_empty()) {
        return Ok(());
    }
    for index in first_new..cluster.nodes.len() {
        let mut without = cluster.clone();
        let mut pods = without.nodes.remove(index).pods;
        pods.retain(|tenant| tenant.pod.shape.role == PodRole::Workload);
        let [only] = &pods[..] else { continue };
        let stays =
            |machine: &usize| case.plan.scale_down.iter().all(|it| it.node != without.nodes[*machine].node.name);
        let fits_elsewhere =
            (0..without.nodes.len()).filter(stays).any(|machine| without.fits(&only.pod, machine, false).is_ok());
        require(!fits_elsewhere, || format!("the node for {} is spare", only.pod.key))?;
    }
    Ok(())
}

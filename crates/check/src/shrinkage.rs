//! The rules for removing nodes.

use crate::cluster::Cluster;
use crate::storage::lives_on;
use crate::{Case, require};
use bellows_model::{Node, NodeGroup, Phase, Pod, PodRole, SafeToEvict, Taint, VolumePhase, keys};
use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) fn check(case: &Case, cluster: &mut Cluster) -> Result<(), String> {
    let (plan, snapshot) = (case.plan, case.snapshot);
    let mut listed: Vec<_> =
        plan.scale_down.iter().map(|it| &it.node).chain(plan.kept.iter().map(|it| &it.node)).collect();
    listed.sort();
    require(listed.into_iter().eq(snapshot.nodes.keys()), || {
        "the nodes listed are not the cluster's, once each".into()
    })?;

    for kept in &plan.kept {
        let node = &snapshot.nodes[&kept.node];
        let is_empty = cluster.machines[cluster.position(&node.name)?]
            .pods
            .iter()
            .all(|it| it.pod.shape.role != PodRole::Workload);
        let is_target = plan.scale_down.iter().flat_map(|it| &it.moves).any(|it| it.to == node.name);
        let has_one_to_spare = group_of(case, node).is_some_and(|group| size_after(case, group) > group.min_size);
        let could_go = is_empty && !is_target && has_one_to_spare && may_go(cluster, node).is_ok();
        require(!could_go, || format!("{} is empty and could go, but is kept: {}", node.name, kept.message))?;
    }

    let mut evicted: Vec<Arc<Pod>> = Vec::new();
    let mut places = BTreeMap::new();
    for entry in &plan.scale_down {
        let node = &snapshot.nodes[&entry.node];
        let group = group_of(case, node).ok_or_else(|| format!("{} is in no group", node.name))?;
        require(size_after(case, group) >= group.min_size, || format!("{} falls below its minimum", group.name))?;
        require(plan.waiting.iter().all(|it| it.node.as_ref() != Some(&node.name)), || {
            format!("a pod waits for {}", node.name)
        })?;
        may_go(cluster, node)?;
        let leaving = snapshot.pods_on(&node.name).iter().filter(|pod| pod.shape.role == PodRole::Workload);
        let owed = leaving.clone().filter(|pod| pod.shape.priority >= -10).map(|pod| &pod.key);
        require(owed.eq(entry.moves.iter().map(|it| &it.pod)), || {
            format!("the moves of {} are not its pods", node.name)
        })?;
        evicted.extend(leaving.cloned());
        places.extend(entry.moves.iter().map(|it| (&it.pod, &it.to)));
    }
    budgets_hold(case, &evicted)?;

    for entry in &plan.scale_down {
        let position = cluster.position(&entry.node)?;
        cluster.machines[position].pods.retain(|tenant| tenant.pod.shape.role != PodRole::Workload);
        cluster.machines[position].node.taints.push(Taint::no_schedule(keys::DELETION_TAINT));
    }
    for key in &case.order[2] {
        let (pod, to) = evicted
            .iter()
            .find(|pod| pod.key == *key)
            .zip(places.remove(key))
            .ok_or_else(|| format!("{key} has no move"))?;
        let stays = plan.scale_down.iter().all(|it| it.node != *to) && snapshot.nodes[to].ready;
        require(stays, || format!("{key} moves to {to}, which goes or is not ready"))?;
        cluster.place(pod, cluster.position(to)?, true)?;
    }
    require(places.is_empty(), || format!("these have a move but no turn: {places:?}"))
}

fn group_of<'a>(case: &Case<'a>, node: &Node) -> Option<&'a NodeGroup> {
    case.groups.iter().find(|group| group.instances.iter().any(|it| it.node.as_ref() == Some(&node.name)))
}

fn size_after(case: &Case, group: &NodeGroup) -> u32 {
    group
        .target_size
        .saturating_sub(case.plan.scale_down.iter().filter(|it| it.node_group == group.name).count() as u32)
}

/// What keeps a node, wherever its pods might go.
fn may_go(cluster: &Cluster, node: &Node) -> Result<(), String> {
    let (snapshot, pods) = (cluster.snapshot, cluster.snapshot.pods_on(&node.name));
    let holds = |holds: bool, otherwise: &str| require(holds, || format!("{} goes though {otherwise}", node.name));
    holds(!node.scale_down_disabled, "it opted out")?;
    let mut unbound = snapshot.unbound_pods.values().filter(|pod| pod.awaits_binding());
    holds(!unbound.any(|pod| cluster.binding_targets(pod).contains(&node.name)), "a pod is being bound to it")?;
    for volume in snapshot.volumes.values().filter(|it| it.phase == VolumePhase::Bound && lives_on(node, it)) {
        let mut ephemeral = pods.iter().flat_map(|pod| pod.claim_keys()).filter(|(_, template)| template.is_some());
        holds(
            ephemeral.any(|(key, _)| volume.claim.as_ref().is_some_and(|it| it.key == key)),
            "a bound volume lives on it",
        )?;
    }
    let counted = || pods.iter().filter(|pod| pod.shape.priority >= -10);
    let measures = if node.allocatable.gpu().is_some() { &["nvidia.com/gpu"][..] } else { &["cpu", "memory"] };
    let is_idle = measures
        .iter()
        .all(|name| counted().map(|it| it.shape.requests.get(name)).sum::<i64>() * 2 <= node.allocatable.get(name));
    holds(is_idle || counted().all(|pod| pod.shape.role != PodRole::Workload), "it is busy")?;
    for shape in pods.iter().map(|pod| &pod.shape) {
        let is_exempt = shape.role != PodRole::Workload
            || shape.priority < -10
            || shape.eviction.safe_to_evict == Some(SafeToEvict::Yes);
        holds(shape.eviction.safe_to_evict != Some(SafeToEvict::No), "a pod is not safe to evict")?;
        holds(
            is_exempt || (shape.owner.is_some() && shape.eviction.local_storage.is_none()),
            "a pod may not be evicted",
        )?;
    }
    Ok(())
}

fn budgets_hold(case: &Case, evicted: &[Arc<Pod>]) -> Result<(), String> {
    let mut used = BTreeMap::new();
    for pod in evicted.iter().filter(|pod| pod.phase == Phase::Running && pod.deletion.is_none()) {
        let budgets = case.snapshot.budgets.values().filter(|it| it.key.namespace == pod.key.namespace);
        let budgets: Vec<_> =
            budgets.filter(|it| it.selector.as_ref().is_some_and(|it| it.matches(&pod.labels))).collect();
        require(budgets.len() < 2, || format!("{} is under two budgets", pod.key))?;
        for budget in budgets.into_iter().filter(|budget| pod.ready || !budget.waives_unhealthy) {
            let used = used.entry(&budget.key).or_insert(0);
            *used += 1;
            require(*used <= budget.disruptions_allowed, || format!("budget {} is overdrawn", budget.key))?;
        }
    }
    Ok(())
}

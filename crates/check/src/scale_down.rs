//! The rules for removing nodes.

use crate::cluster::Cluster;
use crate::devices::{has_busy_pool, shares_devices_of_its_node};
use crate::replace::EVICTION_COST;
use crate::storage::is_local_to;
use crate::{Case, require};
use bellows_model::{
    Kept, Node, NodeGroup, ObjectKey, Phase, Pod, PodDisruptionBudget, PodRole, SafeToEvict, ScaleDown, Snapshot, Str,
    Taint, UnremovableReason, VolumePhase, keys,
};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The default of `--expendable-pods-priority-cutoff`.
const EXPENDABLE_BELOW: i32 = -10;

/// Checks the scale-down against `cluster`, which is as the scale-up leaves it.
pub(crate) fn check(case: &Case, cluster: &mut Cluster) -> Result<(), String> {
    let plan = case.plan;
    let mut listed: Vec<&Str> = plan.scale_down.iter().map(|entry| &entry.node).collect();
    listed.extend(plan.kept.iter().map(|kept| &kept.node));
    listed.sort();
    require(listed.into_iter().eq(case.snapshot.nodes.keys()), || {
        "the nodes listed are not the cluster's, once each".into()
    })?;

    let mut evicted: Vec<Arc<Pod>> = Vec::new();
    for entry in &plan.scale_down {
        check_removal(case, cluster, entry)?;
        evicted.extend(workload_pods(case.snapshot, &entry.node).cloned());
    }
    check_budgets(case.snapshot, &evicted)?;
    for kept in &plan.kept {
        check_kept(case, cluster, kept, &evicted)?;
    }
    check_moves(case, cluster, &evicted)
}

/// The rule that `--consolidate` lifts.
pub(crate) fn check_utilization(case: &Case) -> Result<(), String> {
    for ScaleDown { node, .. } in &case.plan.scale_down {
        require(!is_busy(&case.snapshot.nodes[node], case.snapshot.pods_on(node)), || {
            format!("{node} goes though it is busy")
        })?;
        require(!has_busy_pool(case.snapshot, node), || format!("{node} goes though most of its devices are in use"))?;
    }
    Ok(())
}

/// The rule that takes its place. An unready node's pods move at any price.
pub(crate) fn check_drains_pay(case: &Case) -> Result<(), String> {
    for ScaleDown { node, moves, .. } in &case.plan.scale_down {
        let node = &case.snapshot.nodes[node];
        let price = group_of(case, node).and_then(|group| group.price_per_hour).unwrap_or(0.0);
        let pays = moves.is_empty() || !node.ready || price > EVICTION_COST * moves.len() as f64;
        require(pays, || format!("removing {} does not pay for its evictions", node.name))?;
    }
    Ok(())
}

fn check_removal(case: &Case, cluster: &Cluster, entry: &ScaleDown) -> Result<(), String> {
    let node = &case.snapshot.nodes[&entry.node];
    let group = group_of(case, node).ok_or_else(|| format!("{} is in no group", node.name))?;
    require(size_after(case, group) >= group.min_size, || format!("{} falls below its minimum", group.name))?;
    let is_awaited = case.plan.waiting.iter().any(|waiting| waiting.node.as_ref() == Some(&node.name));
    require(!is_awaited, || format!("a pod waits for {}", node.name))?;
    check_removable(cluster, node)?;
    let must_move = workload_pods(case.snapshot, &node.name).filter(|pod| !is_expendable(pod)).map(|pod| &pod.key);
    let moved = entry.moves.iter().map(|planned| &planned.pod);
    require(must_move.eq(moved), || format!("the moves of {} are not its pods", node.name))
}

/// Catches a node that is kept for no reason, where that is plain without trying to place its pods.
fn check_kept(case: &Case, cluster: &Cluster, kept: &Kept, evicted: &[Arc<Pod>]) -> Result<(), String> {
    use UnremovableReason::{DisruptionBudget, MinSize, Replaced};
    let node = &case.snapshot.nodes[&kept.node];
    // The steps of `replace` use up budgets and minimum sizes too.
    if !case.plan.replace.is_empty() && matches!(kept.code, DisruptionBudget | MinSize | Replaced) {
        return Ok(());
    }
    if kept.code == DisruptionBudget {
        let with_its_pods: Vec<Arc<Pod>> =
            evicted.iter().chain(workload_pods(case.snapshot, &node.name)).cloned().collect();
        require(check_budgets(case.snapshot, &with_its_pods).is_err(), || {
            format!("every budget allows {} to go, but it is kept: {}", node.name, kept.message)
        })?;
    }
    let pods = &cluster.nodes[cluster.position(&node.name)?].pods;
    let is_empty = pods.iter().all(|placed| placed.pod.shape.role != PodRole::Workload);
    let moves = case.plan.scale_down.iter().flat_map(|entry| &entry.moves);
    let mut moves = moves.chain(case.plan.replace.iter().flat_map(|entry| &entry.moves));
    let is_target = moves.any(|planned| planned.to == node.name);
    let is_above_minimum = group_of(case, node).is_some_and(|group| size_after(case, group) > group.min_size);
    let could_go = is_empty && !is_target && is_above_minimum && check_removable(cluster, node).is_ok();
    require(!could_go, || format!("{} is empty and could go, but is kept: {}", node.name, kept.message))
}

/// Drains all the removed nodes at once, and places the moved pods in the planner's order.
fn check_moves(case: &Case, cluster: &mut Cluster, evicted: &[Arc<Pod>]) -> Result<(), String> {
    let mut targets: BTreeMap<&ObjectKey, &Str> = BTreeMap::new();
    for entry in &case.plan.scale_down {
        let position = cluster.position(&entry.node)?;
        let drained = &mut cluster.nodes[position];
        drained.pods.retain(|placed| placed.pod.shape.role != PodRole::Workload);
        drained.node.taints.push(Taint::no_schedule(keys::DELETION_TAINT));
        targets.extend(entry.moves.iter().map(|planned| (&planned.pod, &planned.to)));
    }
    let [_, _, move_order] = case.order;
    for key in move_order {
        let (Some(pod), Some(target)) = (evicted.iter().find(|pod| pod.key == *key), targets.remove(key)) else {
            return Err(format!("{key} has no move"));
        };
        let stays = case.plan.scale_down.iter().all(|entry| entry.node != *target);
        let position = cluster.position(target)?;
        require(stays && cluster.nodes[position].node.ready, || {
            format!("{key} moves to {target}, which goes or is not ready")
        })?;
        place_preempting(cluster, &case.snapshot.replacement_of(pod), position)?;
    }
    require(targets.is_empty(), || format!("these have a move but no turn: {targets:?}"))
}

/// Takes expendable pods off the node, lowest priority first, until the moved pod fits.
pub(crate) fn place_preempting(cluster: &mut Cluster, pod: &Arc<Pod>, position: usize) -> Result<(), String> {
    loop {
        let Err(refusal) = cluster.place(pod, position, true) else { return Ok(()) };
        // The scheduler preempts no pod for its devices.
        if cluster.allocate(pod, &cluster.nodes[position], true).is_none() {
            return Err(refusal);
        }
        let pods = &mut cluster.nodes[position].pods;
        let expendable = (0..pods.len()).filter(|&index| {
            let victim = &pods[index].pod;
            victim.node.is_some() && victim.shape.role == PodRole::Workload && is_expendable(victim)
        });
        match expendable.min_by_key(|&index| pods[index].pod.shape.priority) {
            Some(victim) if !pod.shape.never_preempts => pods.remove(victim),
            _ => return Err(refusal),
        };
    }
}

/// Checks what would keep a node wherever its pods might go.
pub(crate) fn check_removable(cluster: &Cluster, node: &Node) -> Result<(), String> {
    let snapshot = cluster.snapshot;
    let pods = snapshot.pods_on(&node.name);
    let forbid = |is_so: bool, what: &str| require(!is_so, || format!("{} goes though {what}", node.name));
    forbid(node.scale_down_disabled, "it opted out")?;
    for pod in snapshot.unbound_pods.values().filter(|pod| pod.awaits_binding()) {
        forbid(cluster.binding_targets(pod).contains(&node.name), "a pod is being bound to it")?;
    }
    let claims = pods.iter().chain(snapshot.finished_pods.values()).flat_map(|pod| pod.claim_keys());
    let ephemeral_claims: Vec<ObjectKey> =
        claims.filter(|(_, template)| template.is_some()).map(|(key, _)| key).collect();
    for volume in snapshot.volumes.values().filter(|volume| volume.phase == VolumePhase::Bound) {
        let is_ephemeral = volume.claim.as_ref().is_some_and(|claim| ephemeral_claims.contains(&claim.key));
        forbid(is_local_to(node, volume) && !is_ephemeral, "a bound volume lives on it")?;
    }
    for pod in pods {
        let eviction = &pod.shape.eviction;
        forbid(eviction.safe_to_evict == Some(SafeToEvict::No), "a pod is not safe to evict")?;
        let is_exempt = pod.shape.role != PodRole::Workload
            || is_expendable(pod)
            || eviction.safe_to_evict == Some(SafeToEvict::Yes);
        forbid(
            !is_exempt && (pod.shape.owner.is_none() || eviction.local_storage.is_some()),
            "a pod may not be evicted",
        )?;
    }
    Ok(())
}

/// Whether it runs a workload and is above the default utilization threshold, which is a half.
fn is_busy(node: &Node, pods: &[Arc<Pod>]) -> bool {
    let counted: Vec<&Arc<Pod>> = pods.iter().filter(|pod| !is_expendable(pod)).collect();
    let resources = if node.allocatable.gpu().is_some() { &["nvidia.com/gpu"][..] } else { &["cpu", "memory"] };
    let is_above_half = |resource: &&str| {
        let requested: i64 = counted.iter().map(|pod| pod.shape.requests.get(resource)).sum();
        requested * 2 > node.allocatable.get(resource)
    };
    counted.iter().any(|pod| pod.shape.role == PodRole::Workload) && resources.iter().any(is_above_half)
}

/// Evicts the pods one by one in the worst order: first those that get no replacement, whose disruptions never
/// come back. Each of the others takes a disruption and gives it back when its replacement is ready.
pub(crate) fn check_budgets(snapshot: &Snapshot, evicted: &[Arc<Pod>]) -> Result<(), String> {
    let is_replaced =
        |pod: &Pod| pod.shape.owner.is_some() && !is_expendable(pod) && !shares_devices_of_its_node(snapshot, pod);
    let mut running: Vec<&Arc<Pod>> =
        evicted.iter().filter(|pod| pod.phase == Phase::Running && pod.deletion.is_none()).collect();
    running.sort_by_key(|pod| is_replaced(pod));

    let mut allowed: BTreeMap<&ObjectKey, u32> = BTreeMap::new();
    for pod in running {
        let budgets: Vec<_> = snapshot.budgets.values().filter(|budget| covers(budget, pod)).collect();
        require(budgets.len() < 2, || format!("{} is under two budgets", pod.key))?;
        let Some(budget) = budgets.first() else { continue };
        if !pod.ready && budget.waives_unhealthy {
            continue;
        }
        let allowed = allowed.entry(&budget.key).or_insert(budget.disruptions_allowed);
        require(*allowed > 0, || format!("budget {} refuses the eviction of {}", budget.key, pod.key))?;
        if !is_replaced(pod) {
            *allowed -= 1;
        }
    }
    Ok(())
}

fn covers(budget: &PodDisruptionBudget, pod: &Pod) -> bool {
    budget.key.namespace == pod.key.namespace
        && budget.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
}

pub(crate) fn is_expendable(pod: &Pod) -> bool {
    pod.shape.priority < EXPENDABLE_BELOW
}

pub(crate) fn workload_pods<'a>(snapshot: &'a Snapshot, node: &str) -> impl Iterator<Item = &'a Arc<Pod>> {
    snapshot.pods_on(node).iter().filter(|pod| pod.shape.role == PodRole::Workload)
}

pub(crate) fn group_of<'a>(case: &Case<'a>, node: &Node) -> Option<&'a NodeGroup> {
    case.groups.iter().find(|group| group.instances.iter().any(|instance| instance.node.as_ref() == Some(&node.name)))
}

fn size_after(case: &Case, group: &NodeGroup) -> u32 {
    let removed = case.plan.scale_down.iter().filter(|entry| entry.node_group == group.name).count();
    group.target_size.saturating_sub(removed as u32)
}

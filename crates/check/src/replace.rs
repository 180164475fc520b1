//! The rules for replacing nodes.

use crate::cluster::Cluster;
use crate::scale_down::{check_budgets, check_removable, group_of, is_expendable, place_preempting, workload_pods};
use crate::{Case, require};
use bellows_model::{Move, NodeGroup, Pod, PodRole, Replace, Str, Taint, UnremovableReason, keys};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// The default of `--consolidate-eviction-cost`, which is the least that any pod's eviction has to save.
pub(crate) const EVICTION_COST: f64 = 0.0075;

/// Checks each entry of `replace` in turn against `cluster`, which is as the scale-down leaves it.
pub(crate) fn check(case: &Case, cluster: &mut Cluster) -> Result<(), String> {
    let plan = case.plan;
    let mut removed: Vec<&Str> = plan.replace.iter().flat_map(|entry| &entry.remove).collect();
    removed.sort();
    let replaced = plan.kept.iter().filter(|kept| kept.code == UnremovableReason::Replaced).map(|kept| &kept.node);
    require(replaced.eq(removed.iter().copied()), || {
        "the nodes kept as Replaced are not those removed, once each".into()
    })?;

    let moves = plan.scale_down.iter().flat_map(|entry| &entry.moves);
    let moves = moves.chain(plan.replace.iter().flat_map(|entry| &entry.moves));
    let awaited = plan.waiting.iter().filter_map(|waiting| waiting.node.as_ref());
    for target in moves.map(|planned| &planned.to).chain(awaited) {
        require(!removed.contains(&target), || format!("a pod goes to {target}, and would have to move again"))?;
    }

    let mut state = Steps { case, new_nodes: BTreeMap::new(), sizes: BTreeMap::new(), evicted: Vec::new() };
    for group in case.groups {
        let scaled_up = plan.scale_up.iter().filter(|entry| entry.node_group == group.name).map(|entry| entry.delta);
        let scaled_down = plan.scale_down.iter().filter(|entry| entry.node_group == group.name).count();
        state
            .sizes
            .insert(&group.name, (group.target_size + scaled_up.sum::<u32>()).saturating_sub(scaled_down as u32));
    }
    for entry in &plan.scale_down {
        state.evicted.extend(workload_pods(case.snapshot, &entry.node).cloned());
    }
    for (index, entry) in plan.replace.iter().enumerate() {
        state.take(entry, cluster).map_err(|broken| format!("replace[{index}]: {broken}"))?;
    }
    Ok(())
}

/// What the steps so far have done.
struct Steps<'a> {
    case: &'a Case<'a>,
    /// Their positions in the cluster, by the plan's names for them.
    new_nodes: BTreeMap<&'a Str, usize>,
    /// By group.
    sizes: BTreeMap<&'a Str, u32>,
    evicted: Vec<Arc<Pod>>,
}

impl<'a> Steps<'a> {
    fn take(&mut self, entry: &'a Replace, cluster: &mut Cluster) -> Result<(), String> {
        let snapshot = self.case.snapshot;
        let mut saving = 0.0;
        for added in &entry.add {
            let group = self.case.groups.iter().find(|group| group.name == added.node_group);
            let group = group.ok_or_else(|| format!("there is no group {}", added.node_group))?;
            require(added.zone.as_ref() == group.zones.first(), || format!("{} is in the wrong zone", added.name))?;
            require(self.resize(group, 1) <= group.max_size, || format!("{} passes its maximum", group.name))?;
            let is_name_free = self.new_nodes.insert(&added.name, cluster.launch(group)).is_none();
            require(is_name_free && !snapshot.nodes.contains_key(&added.name), || format!("{} is taken", added.name))?;
            require(entry.moves.iter().any(|planned| planned.to == added.name), || {
                format!("{} gets no pod", added.name)
            })?;
            saving -= price_of(group)?;
        }
        let total: u32 = self.sizes.values().sum();
        let is_within_limit = entry.add.is_empty() || self.case.max_nodes_total.is_none_or(|max| total <= max);
        require(is_within_limit, || "it passes --max-nodes-total".into())?;

        let mut moves: Vec<&Move> = entry.moves.iter().collect();
        for name in &entry.remove {
            let node = snapshot.nodes.get(name).ok_or_else(|| format!("there is no node {name}"))?;
            let group = group_of(self.case, node).ok_or_else(|| format!("{name} is in no group"))?;
            require(self.resize(group, -1) >= group.min_size, || format!("{} falls below its minimum", group.name))?;
            check_removable(cluster, node)?;
            self.evicted.extend(workload_pods(snapshot, name).cloned());
            self.drain(name, &mut moves, cluster)?;
            saving += price_of(group)?;
        }
        require(moves.is_empty(), || format!("these pods are on none of its nodes, or move twice: {moves:?}"))?;
        check_budgets(snapshot, &self.evicted)?;
        require((saving - entry.saves_per_hour).abs() < 1e-5, || {
            format!("it saves {saving}, not {}", entry.saves_per_hour)
        })?;
        require(saving > EVICTION_COST * entry.moves.len() as f64, || "it does not pay for its evictions".into())
    }

    /// Returns the group's new size.
    fn resize(&mut self, group: &'a NodeGroup, change: i32) -> u32 {
        let size = self.sizes.entry(&group.name).or_default();
        *size = size.saturating_add_signed(change);
        *size
    }

    /// Takes the moves of the node's pods out of `moves`. As with the scheduler, a pod that does not fit is tried again
    /// after the others.
    fn drain(&self, name: &Str, moves: &mut Vec<&Move>, cluster: &mut Cluster) -> Result<(), String> {
        let snapshot = self.case.snapshot;
        let position = cluster.position(name)?;
        cluster.nodes[position].pods.retain(|placed| placed.pod.shape.role != PodRole::Workload);
        cluster.nodes[position].node.taints.push(Taint::no_schedule(keys::DELETION_TAINT));

        let pods: BTreeMap<_, _> =
            workload_pods(snapshot, name).filter(|pod| !is_expendable(pod)).map(|pod| (&pod.key, pod)).collect();
        let mut queue: Vec<&Move> = moves.extract_if(.., |planned| pods.contains_key(&planned.pod)).collect();
        let moved: BTreeSet<_> = queue.iter().map(|planned| &planned.pod).collect();
        require(moved.len() == pods.len() && queue.len() == pods.len(), || {
            format!("the moves of {name} are not its pods")
        })?;
        while !queue.is_empty() {
            let mut refusals = Vec::new();
            let tried = queue.len();
            for planned in std::mem::take(&mut queue) {
                let target = self.target(&planned.to, cluster)?;
                let mut attempt = cluster.clone();
                match place_preempting(&mut attempt, &snapshot.replacement_of(pods[&planned.pod]), target) {
                    Ok(()) => *cluster = attempt,
                    Err(refusal) => {
                        refusals.push(refusal);
                        queue.push(planned);
                    }
                }
            }
            require(queue.len() < tried, || refusals.join("; "))?;
        }
        Ok(())
    }

    fn target(&self, name: &Str, cluster: &Cluster) -> Result<usize, String> {
        if let Some(&position) = self.new_nodes.get(name) {
            return Ok(position);
        }
        let is_there = self.case.snapshot.nodes.get(name).is_some_and(|node| node.ready)
            && self.case.plan.scale_down.iter().all(|entry| entry.node != *name);
        require(is_there, || format!("a pod moves to {name}, which is not there or not ready"))?;
        cluster.position(name)
    }
}

fn price_of(group: &NodeGroup) -> Result<f64, String> {
    group.price_per_hour.ok_or_else(|| format!("{} has no price", group.name))
}

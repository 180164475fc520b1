//! What consolidation leaves alone for a while: young nodes, pods that have just started, and workloads that are changing.

use super::Cause;
use crate::StartedReplacement;
use crate::context::{ExistingNode, PlanningContext};
use bellows_model::text::duration;
use bellows_model::{
    Instance, Kind, LaunchPurpose, NodesByInstance, ObjectKey, Pod, PodRole, Str, Timestamp, after, younger_than,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// A workload is being scaled up if more than one in this many of its pods is new. A few restarts in a large workload
/// must not keep all its nodes.
const PODS_PER_NEW_POD: usize = 10;

/// `Display` gives a clause in which "it" is the node.
#[derive(Clone, Debug)]
pub(crate) enum RecentChange {
    /// It was launched for a replacement that has old nodes left.
    AwaitsPods,
    ReplacementNode,
    YoungNode {
        created: Timestamp,
        quiet_time: Duration,
    },
    YoungPod {
        pod: ObjectKey,
        created: Timestamp,
        quiet_time: Duration,
    },
    Workload {
        workload: ObjectKey,
        change: WorkloadChange,
    },
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum WorkloadChange {
    RollingOut,
    ScalingUp,
    BackedOff,
}

impl RecentChange {
    pub fn until(&self) -> Option<Timestamp> {
        match self {
            Self::YoungNode { created, quiet_time } | Self::YoungPod { created, quiet_time, .. } => {
                Some(after(*created, *quiet_time))
            }
            Self::AwaitsPods | Self::ReplacementNode | Self::Workload { .. } => None,
        }
    }

    pub fn subject(&self, node: &str) -> String {
        match self {
            Self::AwaitsPods | Self::ReplacementNode | Self::YoungNode { .. } => format!("node {node}"),
            Self::YoungPod { pod, .. } => format!("pod {pod}"),
            Self::Workload { workload, .. } => format!("workload {workload}"),
        }
    }
}

impl fmt::Display for RecentChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AwaitsPods => f.write_str("it was launched for the pods of a replacement that is under way"),
            Self::ReplacementNode => f.write_str("it replaced other nodes less than an hour ago"),
            Self::YoungNode { quiet_time, .. } => {
                write!(f, "it is younger than --consolidate-after={}", duration(*quiet_time))
            }
            Self::YoungPod { pod, quiet_time, .. } => {
                write!(f, "pod {pod} is younger than --consolidate-after={}", duration(*quiet_time))
            }
            Self::Workload { workload, change } => match change {
                WorkloadChange::RollingOut => write!(f, "workload {workload} is in the middle of a rollout"),
                WorkloadChange::ScalingUp => write!(f, "workload {workload} is being scaled up"),
                WorkloadChange::BackedOff => write!(f, "workload {workload} is backed off after an earlier eviction"),
            },
        }
    }
}

/// The workloads that are changing. Empty without `--consolidate`.
#[derive(Debug, Default)]
pub(crate) struct RecentChanges {
    workloads: FxHashMap<ObjectKey, WorkloadChange>,
}

impl RecentChanges {
    pub fn new(context: &PlanningContext) -> Self {
        let mut workloads = FxHashMap::default();
        if context.options.consolidation.enabled {
            let backed_off = context.consolidation.backed_off_workloads.iter().cloned();
            workloads.extend(backed_off.map(|workload| (workload, WorkloadChange::BackedOff)));
            workloads.extend(scaling_up(context).into_iter().map(|workload| (workload, WorkloadChange::ScalingUp)));
            workloads.extend(rolling_out(context).into_iter().map(|workload| (workload, WorkloadChange::RollingOut)));
        }
        Self { workloads }
    }

    /// `pods` are those that a drain of the node would evict.
    pub fn on(&self, context: &PlanningContext, existing: &ExistingNode, pods: &[Arc<Pod>]) -> Vec<Cause> {
        let name = &existing.node.name;
        let state = &context.consolidation;
        // An unready node's pods gain by moving, and a drain that is under way or paid for is better finished.
        if !context.options.replaces_nodes() || !existing.ready || state.is_removal_under_way(existing) {
            return Vec::new();
        }
        let mut changes = Vec::new();
        // A replacement learns that its node has registered only from the first plan that has the node.
        let may_have_just_registered = pods.is_empty() && state.replacement_nodes.contains(name);
        let is_for = |started: &StartedReplacement| {
            started.registered.contains(name) || (may_have_just_registered && !started.awaited.is_empty())
        };
        let awaits_pods = state.replacements.iter().any(is_for) || has_open_replacement_launch(context, existing);
        if !context.options.consolidation.enabled {
            return Vec::from_iter(awaits_pods.then_some(Cause::RecentChange(RecentChange::AwaitsPods)));
        }
        if awaits_pods {
            changes.push(RecentChange::AwaitsPods);
        } else if !pods.is_empty() && state.replacement_nodes.contains(name) {
            changes.push(RecentChange::ReplacementNode);
        }
        let quiet_time = context.options.consolidation.quiet_time;
        let if_young = |created: Option<Timestamp>| created.filter(|_| younger_than(created, quiet_time, context.now));
        if let Some(created) = if_young(existing.node.created).filter(|_| !pods.is_empty()) {
            changes.push(RecentChange::YoungNode { created, quiet_time });
        }
        // A batch cluster always has young pods, so a Job's count only where they may stand for evicted ones.
        let may_have_moved = |pod: &&Arc<Pod>| !is_of_job(pod) || state.evicted_workloads.contains(&pod.workload());
        if let Some(pod) = pods.iter().filter(may_have_moved).max_by_key(|pod| pod.created)
            && let Some(created) = if_young(pod.created)
        {
            changes.push(RecentChange::YoungPod { pod: pod.key.clone(), created, quiet_time });
        }
        let mut seen = FxHashSet::default();
        for workload in pods.iter().map(|pod| pod.workload()) {
            if let Some(&change) = self.workloads.get(&workload)
                && seen.insert(workload.clone())
            {
                changes.push(RecentChange::Workload { workload, change });
            }
        }
        changes.into_iter().map(Cause::RecentChange).collect()
    }
}

/// A launch ends only once an inventory shows its instance, which can be long after its node has registered.
fn has_open_replacement_launch(context: &PlanningContext, existing: &ExistingNode) -> bool {
    let mut launches = context.launches.iter().filter(|launch| launch.purpose == LaunchPurpose::Replacement);
    launches.any(|launch| {
        let Some(id) = launch.instance.clone() else { return false };
        let this_node = NodesByInstance::new(std::iter::once(&existing.node));
        this_node.node_of(&Instance { id, ..Instance::default() }).is_some()
    })
}

fn is_of_job(pod: &Pod) -> bool {
    pod.shape.has_owner_kind_named("Job")
}

/// StatefulSets in a rolling update, and ReplicaSets that share their Deployment with another that has replicas.
fn rolling_out(context: &PlanningContext) -> Vec<ObjectKey> {
    let of_kind = |kind: Kind| context.snapshot.controllers.get(&kind).into_iter().flat_map(|table| table.values());
    let mut by_owner: FxHashMap<(&Str, &Str), Vec<&ObjectKey>> = FxHashMap::default();
    for set in of_kind(Kind::ReplicaSet) {
        if let Some(owner) = &set.owner {
            by_owner.entry((&set.key.namespace, owner)).or_default().push(&set.key);
        }
    }
    let replica_sets = by_owner.into_values().filter(|sets| sets.len() > 1).flatten();
    let stateful_sets = of_kind(Kind::StatefulSet).filter(|set| set.is_updating).map(|set| &set.key);
    replica_sets.chain(stateful_sets).cloned().collect()
}

/// A pod is new if it is young, or pending with a node in this plan. One that is stuck for good is neither.
fn scaling_up(context: &PlanningContext) -> Vec<ObjectKey> {
    let is_replica = |pod: &&Arc<Pod>| pod.shape.role == PodRole::Workload && !is_of_job(pod) && pod.deletion.is_none();
    let is_young = |pod: &Pod| younger_than(pod.created, context.options.consolidation.quiet_time, context.now);
    let nodes = context.existing_nodes.iter().map(|existing| existing.id);
    let nodes = nodes.chain(context.future_nodes.iter().map(|node| node.id));
    let placed = nodes.flat_map(|node| context.sim.placed_on(node)).map(|pod| context.sim.pod(pod));
    let placed = placed.filter(|pod| !pod.is_simulated());

    let mut new_pods: FxHashMap<ObjectKey, usize> = FxHashMap::default();
    let young = context.snapshot.pods().filter(|pod| is_young(pod));
    for pod in young.chain(placed.filter(|pod| !is_young(pod))).filter(is_replica) {
        *new_pods.entry(pod.workload()).or_default() += 1;
    }
    new_pods.retain(|workload, _| !context.consolidation.evicted_workloads.contains(workload));
    if new_pods.is_empty() {
        return Vec::new();
    }
    let mut all_pods: FxHashMap<ObjectKey, usize> = FxHashMap::default();
    for pod in context.snapshot.pods().filter(is_replica) {
        *all_pods.entry(pod.workload()).or_default() += 1;
    }
    new_pods.retain(|workload, new| *new * PODS_PER_NEW_POD > all_pods.get(workload).copied().unwrap_or(0));
    new_pods.into_keys().collect()
}

//! What must hold of interruptions, drift, age, repair and surges besides the promises.

use super::LONGEST_VIEW_LAG;
use crate::cloud::{CloudInstance, InstancePhase, ScaleUpRequest};
use crate::scenario::{MAX_NODE_AGE, Revision, WorkloadKind};
use crate::world::World;
use bellows_model::{DisruptionReason, DueAction, Node, Plan, Pod, ReplacementPhase, Str, younger_than};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// After this many replacements that came to nothing, Bellows leaves a node for a day.
const MAX_ATTEMPTS: usize = 3;

/// A warning that came to nothing is believed for seven minutes.
const LONGEST_INTERRUPTION: Duration = Duration::from_mins(7);

#[derive(Default)]
pub(crate) struct MaintenanceRecord {
    /// By node: each replacement that has had its new nodes for it, by its leader and id.
    attempts: BTreeMap<Str, BTreeSet<(Str, u64)>>,
    pub out_of_service_nodes: BTreeSet<Str>,
}

impl World {
    pub fn check_maintenance_in_plan(&mut self, process: &str, plan: &Plan) {
        for due in plan.due.iter().filter(|due| matches!(due.action, DueAction::Drain | DueAction::MakeRoom)) {
            let instance = &self.instances[&due.node];
            if instance.interrupted.is_none() && !instance.has_ended() {
                self.violate(format!("false notice: {} counts as interrupted, since {}", due.node, due.cause));
            }
        }
        let mut repaired_groups = BTreeSet::new();
        for replacement in &plan.replacements {
            for node in &replacement.remove {
                if replacement.phase == ReplacementPhase::Draining {
                    self.maintenance
                        .attempts
                        .entry(node.clone())
                        .or_default()
                        .insert((process.into(), replacement.id.0));
                }
                let group = self.instances[node].group.clone();
                if replacement.reason == DisruptionReason::Unhealthy && !repaired_groups.insert(group.clone()) {
                    self.violate(format!("repair: two nodes of {group} are repaired at a time"));
                }
            }
        }
    }

    pub fn check_out_of_service_taint(&mut self, node: &str) {
        self.maintenance.out_of_service_nodes.insert(node.into());
        if self.instances[node].phase != InstancePhase::Gone {
            self.violate(format!("promise 3: {node} got the out-of-service taint before its instance had terminated"));
        }
    }

    /// A change of demand, or the loss of another pod, may come too late for Bellows to know of it.
    pub fn check_successor_is_ready(&mut self, kind: WorkloadKind, pod: &Pod) {
        let is_serving = |other: &&std::sync::Arc<Pod>| other.ready && other.deletion.is_none() && !other.is_released();
        let serving = self.pods_of(kind).filter(is_serving).filter(|other| other.uid != pod.uid).count() as u32;
        // A pod that has only just turned ready still looks as if it served nobody.
        let has_served =
            self.workloads[&kind].ready_since.get(&pod.key).is_some_and(|at| *at + LONGEST_VIEW_LAG < self.age());
        if pod.ready && (pod.is_released() || has_served) && serving == 0 && self.workloads[&kind].replicas > 0 {
            self.violate(format!("surge: {} was evicted with no successor ready", pod.key));
        }
    }

    pub fn stray_pod(&self) -> Option<String> {
        let is_drained = |pod: &Pod| pod.node.as_ref().is_some_and(|node| self.drains.contains_key(node));
        let pod = self.cluster().pods().find(|pod| pod.is_released() && pod.deletion.is_none() && !is_drained(pod))?;
        Some(format!("pod {} is released with no drain behind it", pod.key))
    }

    /// Whether Bellows may take the node to be due for any reason.
    pub fn may_be_due(&self, instance: &CloudInstance) -> bool {
        let spec = self.scenario.maintenance;
        (spec.expires && instance.origin.is_none())
            || (spec.repairs && instance.has_been_unhealthy)
            || instance.has_scheduled_change
            || self.has_drifted_at(instance, self.age())
    }

    pub fn has_attempts_left(&self, node: &Node) -> bool {
        self.maintenance.attempts.get(&node.name).map_or(0, BTreeSet::len) < MAX_ATTEMPTS
    }

    fn is_surely_due(&self, node: &Node) -> bool {
        let instance = &self.instances[&node.name];
        let group = &self.groups[&instance.group];
        let is_stopped = group.revisions.iter().any(|(_, revision)| *revision == Revision::AlwaysDrifted);
        let has_expired = self.scenario.maintenance.expires && !younger_than(node.created, MAX_NODE_AGE, self.now());
        let is_outdated = has_expired || self.has_drifted_at(instance, self.age());
        instance.has_scheduled_change || (is_outdated && node.ready && !is_stopped)
    }

    /// Judged only for the web pods, which fit on any node of their pool.
    pub fn unreplaced_due_node(&self, node: &Node) -> Option<String> {
        let group = &self.groups[&self.instances[&node.name].group];
        // An instance that has failed is cleared away only above the minimum size, and may leave no room to make up for it.
        let members = self.instances_of(&group.spec.name).filter(|member| member.has_registered && !member.has_ended());
        let could_be_replaced = group.spec.pool == WorkloadKind::Web
            && self.budget_refills(group.spec.pool)
            && self.can_scale_up(group)
            && members.count() as u32 >= group.spec.min_size
            && self.has_attempts_left(node);
        (could_be_replaced && self.is_surely_due(node)).then(|| format!("{} is due, and could be replaced", node.name))
    }

    /// The pods that Bellows may have made room for since `since`, because their nodes were interrupted.
    pub fn interrupted_pods(&self, pool: WorkloadKind, since: Duration) -> u32 {
        let is_recent = |instance: &&CloudInstance| {
            instance.interrupted.is_some_and(|at| at + LONGEST_INTERRUPTION >= since)
                && instance.milestones.gone.is_none_or(|gone| gone + self.scenario.provider.inventory_lag >= since)
        };
        let interrupted = self.instances.values().filter(|instance| instance.pool == pool).filter(is_recent);
        interrupted.map(|instance| self.slots_per_node(&self.groups[&instance.group].spec)).sum()
    }

    /// Whether a launch that no pending pod needs can be the replacement of a due node that has none on its way.
    pub fn may_replace_due_node(&self, request: &ScaleUpRequest, upcoming: &[&CloudInstance], since: Duration) -> bool {
        let pool = self.groups[&request.group].spec.pool;
        let was_there = |instance: &&CloudInstance| {
            (instance.pool == pool || instance.has_had_tolerant_pod)
                && instance.has_registered
                && instance
                    .milestones
                    .removed_from_target
                    .is_none_or(|at| at + self.scenario.provider.inventory_lag >= since)
        };
        // A node may go only once its group has its minimum size without it.
        let launches_for = |instance: &CloudInstance| self.groups[&instance.group].spec.min_size.max(1) as usize;
        let due = self.instances.values().filter(was_there).filter(|instance| self.may_be_due(instance));
        let launches: usize = due.map(launches_for).sum();
        // A replacement is given up, and its launch left to itself, if its leader could not store it or another of its launches fails.
        let is_awaited = |instance: &&&CloudInstance| {
            instance.origin.as_ref().is_some_and(|origin| origin.is_for_due_node && origin.process == request.process)
        };
        launches > upcoming.iter().filter(is_awaited).count()
    }
}

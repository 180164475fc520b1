//! What must hold under `--consolidate` besides the promises.

use crate::scenario::{FAULT_PHASE, GroupSpec, WorkloadKind};
use crate::world::World;
use bellows_model::{Node, Plan, Pod, PodRole, ReplacementPhase};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

/// Once the faults have stopped, the workloads stay as they are, and each pod is evicted about once. The scheduler here
/// ignores soft taints, so a pod may land on the next node to go. With maintenance, twice as many nodes can go.
const MAX_EVICTIONS_PER_POD: u32 = 4;

#[derive(Default)]
pub(crate) struct ConsolidationRecord {
    /// The lines that have been written to the journal.
    noted: BTreeSet<String>,
    evictions_after_faults: BTreeMap<WorkloadKind, u32>,
}

impl World {
    /// The pods that a new node of this group may be for, besides pending ones, as far as Bellows can have known `since`.
    pub fn replaceable_pods(&self, spec: &GroupSpec, since: Duration) -> u32 {
        let workload = &self.workloads[&spec.pool];
        if !self.scenario.consolidates {
            return 0;
        }
        if workload.last_scale_in.is_some_and(|at| at >= since) {
            return workload.peak_replicas;
        }
        // A pod that tolerates every taint fits a node of any pool.
        let may_move_there = |pod: &&Arc<Pod>| self.workload_of(pod).is_none_or(|kind| kind == spec.pool);
        let pods = self.cluster().pods().filter(|pod| pod.shape.role == PodRole::Workload).filter(may_move_there);
        let nodes = pods.filter_map(|pod| pod.node.as_ref());
        let groups = nodes.map(|node| &self.groups[&self.instances[node].group].spec);
        groups.filter(|group| group.price_per_hour() > spec.price_per_hour()).count() as u32
    }

    pub fn note_replacements(&mut self, plan: &Plan) {
        for replacement in &plan.replacements {
            let what = match replacement.phase {
                ReplacementPhase::Launching => "waits for its new nodes",
                ReplacementPhase::Draining => "has its new nodes",
                ReplacementPhase::Settling => "is over",
            };
            let line = format!("{} {what}", replacement.id);
            if self.consolidation.noted.insert(line.clone()) {
                self.note(line);
            }
        }
    }

    pub fn check_eviction_is_not_churn(&mut self, kind: WorkloadKind) {
        let is_maintained = self.scenario.maintenance.replaces_nodes();
        if !(self.scenario.consolidates || is_maintained) || self.age() < FAULT_PHASE {
            return;
        }
        let evictions = self.consolidation.evictions_after_faults.entry(kind).or_default();
        *evictions += 1;
        if *evictions > self.workloads[&kind].replicas.max(1) * MAX_EVICTIONS_PER_POD * (1 + u32::from(is_maintained)) {
            self.violate(format!("churn: the pods of {} are evicted again and again", kind.name()));
        }
    }

    /// Judged only for the web pods, which fit on any node of their pool. The node must be one that may go.
    pub fn could_be_replaced(&self, node: &Node) -> bool {
        let group = &self.groups[&self.instances[&node.name].group].spec;
        let mut discounted =
            self.groups.values().filter(|other| other.spec.pool == group.pool && other.spec.is_discounted);
        group.pool == WorkloadKind::Web
            && !group.is_discounted
            && self.has_attempts_left(node)
            && self.budget_refills(group.pool)
            && discounted.any(|discounted| self.can_scale_up(discounted))
    }
}

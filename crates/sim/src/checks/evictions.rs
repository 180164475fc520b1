//! No pod is evicted in vain (promise 10): there is free capacity for it, and no passing fault undoes its drain.

use super::LONGEST_VIEW_LAG;
use crate::process::{MAX_DRAIN_PAUSE, MAX_EVICTION_TIME};
use crate::scenario::{SURGE_TIMEOUT, WorkloadKind};
use crate::world::World;
use bellows_model::{Kind, Node, Pod, Str};
use std::time::Duration;

/// How long the scheduler may take to see a taint. It is under `--node-delete-delay-after-taint`.
const LONGEST_SCHEDULER_LAG: Duration = Duration::from_millis(800);

/// What has happened to a node since it got the deletion taint.
pub(crate) struct Drain {
    pub tainted_by: Str,
    pub tainted_at: Duration,
    pub scheduler_sees_taint: Duration,
    /// Of the workloads' pods.
    evictions: u32,
    /// Something other than a passing fault has happened that justifies a rollback.
    may_roll_back: bool,
}

impl World {
    pub fn begin_drain(&mut self, process: &Str, node: &Str) {
        self.reads.removal_attempts += 1;
        let drain = Drain {
            tainted_by: process.clone(),
            tainted_at: self.age(),
            scheduler_sees_taint: self.age() + self.up_to(LONGEST_SCHEDULER_LAG),
            evictions: 0,
            may_roll_back: false,
        };
        self.drains.insert(node.clone(), drain);
    }

    pub fn allow_rollback(&mut self, node: &str) {
        if let Some(drain) = self.drains.get_mut(node) {
            drain.may_roll_back = true;
        }
    }

    /// Any step of a binding to a tainted node is a reason to roll its drain back.
    pub fn note_binding_to(&mut self, node: &str) {
        self.allow_rollback(node);
    }

    /// A silent watch can hide that a pod has taken the room that a due node's pods were to have. Bellows expects the
    /// successor of an evicted pod, so that is no excuse.
    pub fn note_pod_start(&mut self, kind: WorkloadKind, pod: &Pod) {
        let may_be_successor = !pod.marked_unschedulable
            && self.drains.iter().any(|(node, drain)| drain.evictions > 0 && self.instances[node].pool == kind);
        let is_hidden = self.processes.values().any(|process| process.is_watch_silent(Kind::Pod, self.age()));
        if self.scenario.maintenance.replaces_nodes() && is_hidden && !may_be_successor {
            self.note_capacity_loss(kind);
        }
    }

    /// Whether demand rose or a node was lost at `time` or later, or so shortly before that Bellows may not have known.
    fn has_lost_capacity_around(&self, pool: WorkloadKind, time: Duration) -> bool {
        self.workloads[&pool].last_capacity_loss.is_some_and(|loss| loss + LONGEST_VIEW_LAG >= time)
    }

    pub fn check_eviction(&mut self, pod: &Pod) {
        let Some(kind) = self.workload_of(pod) else { return };
        let Some(node) = &pod.node else { return };
        self.record_action(node);
        self.check_gang_eviction(pod, node);
        let Some(drain) = self.drains.get_mut(node) else {
            return self.violate(format!("promise 10: {} was evicted from {node}, which is not tainted", pod.key));
        };
        drain.evictions += 1;
        if self.instances[node].interrupted.is_some() {
            // Its pods take the capacity that other drains may have counted on.
            return self.note_capacity_loss(kind);
        }
        self.check_eviction_against_budget(node);
        self.check_eviction_is_not_churn(kind);
        // A pod under a dead kubelet is not running, so it loses nothing.
        if !self.is_node_ready(node) || self.has_lost_capacity_around(kind, self.age()) {
            return;
        }
        if self.wants_surge(kind) {
            self.check_successor_is_ready(kind, pod);
        }
        if !pod.is_released() && !self.has_capacity_for(kind, pod) {
            self.violate(format!("promise 10: {} was evicted from {node} with no free capacity for it", pod.key));
        }
    }

    /// Whether the ready, untainted nodes take this pod. Pods that need no particular zone, and that are pending or
    /// have been evicted before it, come first.
    fn has_capacity_for(&self, kind: WorkloadKind, pod: &Pod) -> bool {
        let mut free_slots = 0;
        for node in self.nodes_of(kind) {
            if node.ready && !self.drains.contains_key(&node.name) && self.volumes_fit(kind, pod, node) {
                free_slots += self.free_slots(node, |other| other.deletion.is_none());
            }
        }
        if kind.is_stateful_set() {
            return free_slots > 0;
        }
        let is_placed = |other: &Pod| other.node.is_some() || self.bindings.contains_key(&other.key);
        let placed = self
            .pods_of(kind)
            .filter(|other| other.deletion.is_none() && !other.is_released() && is_placed(other))
            .count() as u32;
        free_slots > self.workloads[&kind].replicas.saturating_sub(placed)
    }

    pub fn check_rollback(&mut self, process: &Str, node: &Node) {
        let Some(drain) = self.drains.remove(&node.name) else { return };
        let now = self.age();
        self.instance_mut(&node.name).last_rollback = Some((process.clone(), now));
        if drain.evictions > 0 && !self.is_rollback_justified(process, node, &drain) {
            self.violate(format!(
                "promise 10: {} was untainted after {} evictions, for no more than a passing fault",
                node.name, drain.evictions
            ));
        }
    }

    fn is_rollback_justified(&self, process: &Str, node: &Node, drain: &Drain) -> bool {
        let pool = self.instances[&node.name].pool;
        let duration = self.age() - drain.tainted_at;
        let was_never_stored =
            *process != drain.tainted_by && self.processes[&drain.tainted_by].has_failed_to_store(drain.tainted_at);
        let has_surge_timed_out = self.wants_surge(pool) && duration >= SURGE_TIMEOUT;
        drain.may_roll_back
            || has_surge_timed_out
            || was_never_stored
            || duration >= MAX_DRAIN_PAUSE
            || self.has_lost_capacity_around(pool, drain.tainted_at)
            || (duration >= MAX_EVICTION_TIME && self.is_blocked_by_budget(pool, node))
    }

    /// Whether the node still has a pod under a budget that, as far as Bellows can know, allows no eviction.
    fn is_blocked_by_budget(&self, pool: WorkloadKind, node: &Node) -> bool {
        let Some(allowed) = self.disruptions_allowed(pool) else { return false };
        let has_just_refilled = self.workloads[&pool].budget_refilled + LONGEST_VIEW_LAG >= self.age();
        let mut pods = self.cluster().pods_on(&node.name).iter();
        (allowed == 0 || has_just_refilled) && pods.any(|pod| pod.deletion.is_none() && self.workload_of(pod).is_some())
    }
}
